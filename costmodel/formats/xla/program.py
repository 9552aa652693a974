"""What both parsers give: computations of instructions, with HLO's opcodes and attribute names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Literal, NamedTuple

from msgspec import Struct

from costmodel.errors import CostModelError
from costmodel.graph.tensor import BFLOAT16, BOOL, DType, MemorySpace

TOKEN = DType("token", 0, "opaque")
_NAMED = {"pred": BOOL, "bf16": BFLOAT16, "token": TOKEN, "opaque": TOKEN, "tf32": DType("tf32", 32, "float")}
_INTEGER = re.compile(r"-?[0-9]{1,20}")
_STEMS = {"s": "int", "u": "uint", "f": "float", "c": "complex"}
_FAMILIES: dict[str, Literal["float", "complex"]] = {"f": "float", "c": "complex"}


class Array(NamedTuple):
    dtype: DType
    dims: tuple[int | None, ...]
    """None where the file leaves a size open."""
    order: tuple[int, ...] | None = None
    """The axes as they lie in memory, outermost first, if that isn't their own order."""
    bounded: bool = False
    """Some of the sizes are only upper bounds."""
    is_tiled: bool = False
    """Its elements lie in memory tile by tile, as on a TPU."""
    memory_space: MemorySpace = "device"


Type = Array | list["Type"]


class Use(Struct, frozen=True):
    """An instruction's result, or the element of it that a path of tuple indices leads to."""

    source: "Instruction"
    path: tuple[int, ...] = ()

    @property
    def type(self) -> Type:
        found = self.source.type
        for index in self.path:
            assert isinstance(found, list)
            found = found[index]
        return found

    def span(self) -> slice:
        """Where it lies among the arrays of the whole result."""
        if not self.path:
            return slice(None)
        start = self.source.start_of(self.path[0])
        for depth in range(1, len(self.path)):
            siblings = Use(self.source, self.path[:depth]).type
            assert isinstance(siblings, list)
            start += len(arrays(siblings[: self.path[depth]]))
        return slice(start, start + len(arrays(self.type)))


class Instruction(Struct, eq=False):
    name: str
    op: str
    """As the file spells it."""
    opcode: str
    line: int
    type: Type
    operands: list[Use] = []
    attributes: dict[str, str] = {}
    """Instructions that spell them alike share one dictionary."""
    called: list["Computation"] = []
    """A loop's test and then its body; a branch's arms in order, the true one first."""
    path: str = ""
    """The name that the framework gave it, such as `jit(f)/Dense_0/dot_general`."""
    _starts: list[int] | None = None

    def error(self, problem: str) -> CostModelError:
        return CostModelError(f"line {self.line}: {self.op} {self.name!r}: {problem}")

    def start_of(self, element: int) -> int:
        """How many arrays come before an element of its tuple."""
        if self._starts is None:
            assert isinstance(self.type, list)
            self._starts = [0, *accumulate(len(arrays(part)) for part in self.type)]
        return self._starts[element]

    def element(self, path: Sequence[int]) -> Use | None:
        """What a path of tuple indices leads to, if its type has that."""
        found = self.type
        for index in path:
            if not (isinstance(found, list) and 0 <= index < len(found)):
                return None
            found = found[index]
        return Use(self, tuple(path))

    def select_element(self) -> None:
        """Narrows the operand of a `get-tuple-element` to the element that it takes."""
        index = integers(self.attributes.get("index", ""))
        whole = self.operands[0] if self.operands else None
        if not (whole and index and isinstance(whole.type, list) and 0 <= index[0] < len(whole.type)):
            raise self.error("expected a tuple, and the index of one of its elements")
        self.operands = [Use(whole.source, (*whole.path, index[0]))]


@dataclass(eq=False)
class Computation:
    name: str
    parameters: list[Instruction] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    """In an order in which they can run, the parameters among them."""
    results: list[Use] = field(default_factory=list)
    donated: dict[Use, int | None] = field(default_factory=dict)
    """The arguments whose memory the caller gives up, each with the array of the results that takes it, if stated."""


@dataclass
class Program:
    dialect: str
    text: str
    """Without its weights and comments."""
    entries: dict[str, Computation]
    """Where a run can start, the usual place first."""
    replicas: int | None = None
    partitions: int | None = None
    compiled: bool = False
    """XLA has optimised and scheduled it, so every instruction runs as written."""


def arrays(type_: Type) -> list[Array]:
    if isinstance(type_, Array):
        return [type_]
    return [array for part in type_ for array in ((part,) if type(part) is Array else arrays(part))]


@cache
def dtype_named(name: str) -> DType | None:
    """From HLO's spelling: `pred`, `s4`, `u32`, `bf16`, `f8e4m3fn`, `c64`."""
    if name in _NAMED:
        return _NAMED[name]
    if not (found := re.fullmatch(r"([sufc])([1-9][0-9]{0,2})(e[0-9]m[0-9][a-z0-9]*)?", name)):
        return None
    kind, bits, variant = found.groups()
    full = f"{_STEMS[kind]}{bits}_{variant}" if variant else f"{_STEMS[kind]}{bits}"
    return DType(full, int(bits), _FAMILIES.get(kind, "int"))


def integers(text: str) -> list[int]:
    return list(map(int, _INTEGER.findall(text)))
