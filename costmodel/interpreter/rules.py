"""What a reader's rule is given, what it answers, and the table that holds a format's rules.

A rule parses a node's attributes and says which op of `costmodel.ops` the node is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from msgspec import Struct

from costmodel import units
from costmodel.graph.layout import LayoutRule
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import Shape, Shaped, Tensor
from costmodel.interpreter.base import V
from costmodel.ops.shapes import MALFORMED, ShapeError

REQUIRED: Any = object()


class Op(ABC, Generic[V]):
    """A node of the file with its operands, as a rule sees it. Each format adds how its attributes are parsed."""

    name: str
    inputs: Sequence[V | None]
    """An optional operand that is left out is None."""

    @abstractmethod
    def attr(self, name: str, default: Any = REQUIRED) -> Any: ...

    def __getitem__(self, index: int) -> V:
        if (value := self.get(index)) is None:
            raise ShapeError(f"operand {index} is missing")
        return value

    def get(self, index: int) -> V | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def x(self) -> V:
        return self[0]

    @property
    def operands(self) -> list[V]:
        """Those that are given."""
        return [value for value in self.inputs if value is not None]

    def places(self, *indices: int) -> list[int]:
        """For `Operation.on`: where the graph's node has those of these operands that are given."""
        given = [index for index, value in enumerate(self.inputs) if value is not None]
        return [given.index(index) for index in indices if index in given]

    def ranked(self, index: int, *ranks: int) -> Shape:
        """An operand's shape, which must have one of these ranks."""
        shape = self[index].shape
        if len(shape) not in ranks:
            expected = " or ".join(map(str, ranks))
            raise ShapeError(f"operand {index} must have rank {expected}, but is {units.shape(shape)}")
        return shape

    def matrix(self, index: int) -> V:
        """An operand that must have rank 2."""
        self.ranked(index, 2)
        return self[index]


class Result(Struct):
    """Which op a node is, and what its format knows besides."""

    operation: Operation
    outputs: Sequence[Shape | Shaped] | None = None
    """The results, where the format's own shape rules give them: each a shape, or one of the reader's values."""
    layout: LayoutRule | None = None
    fold: Callable[..., Any] | None = None
    """Computes small results from all the operands' elements, for an op that `ops.folding` can't, as a slice."""
    guess: str = ""
    """What the sizes of the results assume, where the data decides them."""
    assumed: str = ""
    note: str = ""

    def finished(
        self, outputs: Sequence[Tensor], *, results: Sequence[int] | None = None, folded: bool = False
    ) -> Operation:
        """The node's operation, once the reader has settled its outputs. See `Operation.giving` for `results`."""
        operation = self.operation
        if results is not None or len(outputs) < len(operation.outputs):
            operation = operation.giving(outputs, results)
        return changed(
            operation,
            outputs=tuple(outputs),
            layout=self.layout,
            folded=folded,
            assumed=self.assumed or operation.assumed,
            note=self.note or operation.note,
        )


FormatOp = TypeVar("FormatOp", bound=Op[Any])
Rule = Callable[[FormatOp], Result]
Rows = Mapping[str, Callable[[FormatOp], Operation | Result]]
"""Rules that are one expression, each under the names of its ops."""


class Rules(dict[str, Rule[FormatOp]]):
    """A format's rules, by the op's name. An op of a domain or a library has that and a colon before its name."""

    def register(self, *names: str | Iterable[str], domain: str = "") -> Callable[[Rule[FormatOp]], Rule[FormatOp]]:
        """A decorator. Ops are named in strings with spaces between them, or in collections such as a table."""

        def decorate(rule: Rule[FormatOp]) -> Rule[FormatOp]:
            for group in names:
                for name in group.split() if isinstance(group, str) else group:
                    self[f"{domain}:{name}" if domain else name] = rule
            return rule

        return decorate

    def add(self, rows: Rows[FormatOp], *, domain: str = "", layout: LayoutRule | None = None) -> None:
        """`layout` is for the rows that give only an operation."""
        for names, row in rows.items():
            self.register(names, domain=domain)(partial(_as_result, row, layout))

    def find(self, name: str, domain: str = "") -> Rule[FormatOp] | None:
        return self.get(f"{domain}:{name}" if domain else name)


def _as_result(row: Callable[[FormatOp], Operation | Result], layout: LayoutRule | None, op: FormatOp) -> Result:
    found = row(op)
    return found if isinstance(found, Result) else Result(found, layout=layout)


def apply_rule(rule: Rule[FormatOp], op: FormatOp) -> Result:
    """Raises only `ShapeError` or `CostModelError`, however malformed the node is."""
    try:
        return rule(op)
    except MALFORMED as error:
        raise ShapeError(f"its operands or attributes are malformed ({error})") from None
