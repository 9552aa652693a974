"""A TensorFlow node as a rule sees it, and the table of rules. The rules themselves are in `rules/`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from costmodel import limits
from costmodel.formats.tensorflow.program import FlatNode, Program
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.layout import IMAGE_RANKS, Argument, DataFormat, LayoutRule
from costmodel.graph.tensor import FLOAT32, DType
from costmodel.interpreter import rules
from costmodel.interpreter.assumed import Assumed, Matching, Rebatched, Varying, derived_from, is_varying
from costmodel.interpreter.binding import Binding
from costmodel.ops import layouts
from costmodel.ops.shapes import ShapeError, axis_of

if TYPE_CHECKING:
    from costmodel.formats.tensorflow.inference import Inference

MOST_OUTPUTS = 2**16
"""The most results that one node may have."""
_FORMATS = {data_format.spelled(rank): data_format for data_format in DataFormat for rank in IMAGE_RANKS} | {
    "CHANNELS_LAST": DataFormat.CHANNELS_LAST,
    "CHANNELS_FIRST": DataFormat.CHANNELS_FIRST,
}


class Op(rules.Op[Value], Matching):
    """A rule's answer also serves for every other node with the same attributes and operands, unless the rule looks at
    the node's surroundings (`program`, `binding`, `runs`) or a list is involved.

    An output that a rule gives as a shape takes its type from the op's signature. Outputs left out at the end are
    scalars.
    """

    inputs: list[Value]

    def __init__(self, node: FlatNode, inputs: list[Value], surroundings: "Inference") -> None:
        self.node = node
        self.name = node.op
        self.inputs = inputs
        self._surroundings = surroundings
        self.replaced_batch = surroundings.binding.replaced_batch
        self.batch = surroundings.binding.batch
        self.unknown_rank = False
        """Set where the rank of the result is a guess."""
        self.guessed_argument = False
        """Set where the data decides an operand that holds axes or sizes, so that the rule read stand-ins."""
        self.is_reusable = True
        """Cleared where the answer holds for this node only."""
        for value in inputs:
            self.unknown_rank |= value.unknown_rank
            if value.handle:
                self.is_reusable = False
            elif value.variable:
                self.unknown_rank |= value.variable.unknown_rank
        self.dtypes: list[DType] = self._dtypes() if node.attributes.dtypes is None else node.attributes.dtypes
        """Of its results. The list is shared, and must not be changed."""

    def attr(self, name: str, default: Any = rules.REQUIRED) -> Any:
        return self.node.attr(name, default)

    @property
    def program(self) -> Program:
        self.is_reusable = False
        return self._surroundings.program

    @property
    def binding(self) -> Binding:
        self.is_reusable = False
        return self._surroundings.binding

    def runs(self, region: str) -> int:
        """How often a region runs for each run of this node. Known for loops that have finished."""
        self.is_reusable = False
        return self._surroundings.runs(region, self.node.region)

    def reads_of_batch(self, part: int, whole: int) -> None:
        """Notes that the op takes only `part` of the `whole` entries of an axis, if that holds a new batch size."""
        if isinstance(whole, Rebatched) and not isinstance(part, Rebatched | Assumed):
            self.is_reusable = False
            self._surroundings.batch_reads[self.node.id] = part, int(whole)

    def recorded_size(self, size: int, axis: int, ours: int) -> int:
        """A size that the file records, in place of `ours`, which is assumed.

        If the user replaced the sizes that it was recorded for, it is only a guess, and no better than one of our own.
        """
        if not (replaced := self._surroundings.binding.replaced_sizes):
            return size
        if ours != 1 and not is_varying(ours):
            return ours
        return Assumed(replaced.get(size, size) if size != 1 or axis == 0 else size)

    @property
    def takes_variable(self) -> bool:
        """Whether its first operand is a variable itself, by a reference or a handle, and not a value read from one."""
        return self.node.takes_reference or self.x.dtype.name == "resource"

    def index(self, *names: str) -> int | None:
        """The position of the first operand that the signature calls by one of these names."""
        position = 0
        for argument in self.node.signature.inputs if self.node.signature else ():
            if argument.name in names:
                return position
            length = self.node.attributes.length(argument)
            position += len(self.inputs) - 1 if length is None else length
        return None

    def indices(self, *names: str) -> list[int]:
        """The positions of those of these operands that the op has."""
        return [index for name in names if (index := self.index(name)) is not None]

    def ints(self, index: int) -> list[int]:
        """An operand's elements, flattened. Where the data decides them, each is taken as 1."""
        value = self[index]
        if value.numbers is not None:
            items = [item if type(item) is Rebatched else derived_from(int(item), item) for item in value.numbers]
        elif value.elements > limits.FOLDED_ELEMENTS:
            raise ShapeError(f"operand {index} should be a short list of integers, but is {value.tensor()}")
        else:
            items = [Varying(1)] * value.elements
            self.unknown_rank |= value.assumed
        self.guessed_argument |= is_varying(*items)
        return items

    def contents(self, index: int) -> Value:
        """An operand or, if it is a variable's handle, the tensor behind it."""
        value = self[index]
        if value.dtype.name != "resource":
            return value
        if value.variable:
            return value.variable
        self.unknown_rank = True
        self.assumed = "the graph doesn't tell which variable it is given"
        return Value(value.dtype, (), unknown_rank=True)

    def scalar(self, index: int) -> int:
        items = self.ints(index)
        if len(items) != 1:
            raise ShapeError(f"operand {index} should be one integer, but is {self.inputs[index].tensor()}")
        return items[0]

    def literal(self, index: int) -> tuple[int, ...] | None:
        """An operand's elements, if it is a Const node. Others may change with the sizes of the inputs."""
        value = self.inputs[index]
        return value.numbers if value.is_literal else None

    def axis(self, axis: int, rank: int) -> int:
        self.unknown_rank |= isinstance(axis, Varying)
        return axis_of(axis, rank)

    @property
    def data_format(self) -> DataFormat:
        name = self.attr("data_format", "NHWC")
        if name not in _FORMATS:
            raise self.node.error(f"its data_format {name!r} is not one of {', '.join(list(_FORMATS)[:4])}")
        return _FORMATS[name]

    def arguments(self, kind: Literal["per_axis", "axes"], *indices: int) -> tuple[Argument, ...]:
        """These operands, as ones that change with the layout."""
        return tuple([Argument(index, kind, self.literal(index)) for index in indices])

    def sensitive(
        self,
        inputs: Sequence[int] = (0,),
        outputs: Sequence[int] = (0,),
        vectors: Sequence[int] = (),
        *,
        grappler: bool = True,
        fixed: str = "",
    ) -> LayoutRule | None:
        """The layout rule of an op with a `data_format`. `vectors` are its operands with an entry for each axis."""
        if (rank := self.inputs[inputs[0]].rank) not in IMAGE_RANKS:
            return None
        if self.attr("data_format", None) is None:
            fixed = fixed or "it has only one layout"
        per_axis = self.arguments("per_axis", *[at for at in vectors if self[at].elements == rank]) if vectors else ()
        ports = tuple(inputs), tuple(outputs)
        return layouts.sensitive(rank, self.data_format, *ports, per_axis, grappler=grappler, fixed=fixed)

    def _dtypes(self) -> list[DType]:
        """A hand-written graph may leave out `T`: the type of the first floating operand then stands for it."""
        node, by_operands = self.node, False
        found: list[DType] = []
        for output in node.signature.outputs if node.signature else ():
            if output.type_list_attr:
                codes = node.attr(output.type_list_attr, None)
                if not isinstance(codes, list | None):
                    raise node.error(f"its attribute {output.type_list_attr!r} is not a list of datatypes")
                found += [value.dtype for value in self.inputs] if codes is None else map(node.dtype, codes)
                by_operands |= codes is None
                continue
            if code := output.type or node.attr(output.type_attr, None):
                dtype = node.dtype(code)
            else:
                data = [value for value in self.inputs if value.dtype.family == "float"] or self.inputs
                dtype = data[0].dtype if data else FLOAT32
            length = node.attributes.length(output)
            if length is not None and length > MOST_OUTPUTS:
                raise node.error(f"it has more than {MOST_OUTPUTS:,} outputs")
            found += [dtype] * (len(self.inputs) if length is None else length)
            by_operands |= not code or length is None
        node.attributes.dtypes = None if by_operands else found
        return found


RULES = rules.Rules[Op]()
rule = RULES.register
