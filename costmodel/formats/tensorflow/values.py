"""What inference knows of a tensor: its type and shape, and for small ones the elements."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from msgspec import Struct

from costmodel import limits
from costmodel.formats.tensorflow.registry import Proto
from costmodel.graph.record import changed
from costmodel.graph.tensor import BFLOAT16, DType, Shape, Tensor
from costmodel.interpreter.arrays import Numbers
from costmodel.interpreter.assumed import Assumed, Varying, derived_from, is_assumed, is_varying
from costmodel.interpreter.base import BaseValue
from costmodel.interpreter.counters import Constant

FOLDED_FLOATS = 4  # enough for the scales of a resize; anything longer is a weight
_LITERALS = {  # the field of a TensorProto that lists such numbers, and their code in `struct`
    "bool": ("bool_val", "?"),
    "int8": ("int_val", "b"),
    "uint8": ("int_val", "B"),
    "int16": ("int_val", "h"),
    "int32": ("int_val", "i"),
    "int64": ("int64_val", "q"),
    "float16": ("half_val", "H"),
    "bfloat16": ("half_val", "H"),
    "float32": ("float_val", "f"),
    "float64": ("double_val", "d"),
}


class Handle(Struct, eq=False):
    """What a list, a stack or an optional holds. Every reference shares it, and writes fill it in."""

    element: "Value | None" = None
    length: int = 1
    grows_in: str | None = None
    """The region that appends to it, if its length is only known from how often that runs."""
    components: "list[Value]" = []


@dataclass(slots=True, eq=False)
class Value(BaseValue):
    """Never changed once it is made: nodes share it."""

    dtype: DType
    shape: Shape
    numbers: Numbers | None = None
    handle: Handle | None = None
    unknown_rank: bool = False
    """Its shape is a guess, and so is its rank."""
    is_literal: bool = False
    """It comes straight from a Const node."""
    variable: "Value | None" = None
    """If it is a variable itself, by a reference or a handle: the tensor in that."""
    _tensor: Tensor | None = field(default=None, init=False)

    @property
    def assumed(self) -> bool:
        return self.tensor().assumed

    def tensor(self) -> Tensor:
        """As the graph holds it."""
        if self._tensor is None:
            assumed = self.unknown_rank or is_assumed(*self.shape)
            self._tensor = Tensor(self.dtype, tuple(map(int, self.shape)), assumed)
            if self.variable and self.dtype.family == "opaque":
                self._tensor = changed(self._tensor, holds=self.variable.tensor().bytes, held=self.variable.dtype)
        return self._tensor

    def number(self) -> Constant | None:
        if self.numbers is None or len(self.numbers) != 1 or is_varying(number := self.numbers[0]):
            return None
        return Constant(number, is_assumed(number))

    def marked(self, kind: type[Assumed] = Varying) -> "Value":
        """The same, with its elements no longer certain."""
        if self.numbers is None:
            return self
        return replace(self, numbers=tuple([derived_from(item, kind()) for item in self.numbers]))


def holding(dtype: DType, numbers: int | Sequence[int]) -> Value:
    """A scalar or a vector with these elements."""
    return Value(dtype, (), (numbers,)) if isinstance(numbers, int) else Value(dtype, (len(numbers),), tuple(numbers))


def foldable(dtype: DType, shape: Shape) -> bool:
    most = FOLDED_FLOATS if dtype.family == "float" else limits.FOLDED_ELEMENTS
    if dtype.name not in _LITERALS or len(shape) > 2:
        return False
    return 0 <= prod(shape) <= most and all(size <= limits.FOLDED_ELEMENTS for size in shape)


def literal(proto: Proto, dtype: DType, shape: Shape) -> Numbers | None:
    """A small TensorProto's elements. A list that is too short repeats its last value; an empty one means zeros."""
    if not foldable(dtype, shape):
        return None
    size, (listing, code) = prod(shape), _LITERALS[dtype.name]
    if content := proto.tensor_content:
        if len(content) % struct.calcsize(code):
            raise ValueError(f"its value's {len(content)} bytes are no whole number of elements")
        items = [item for (item,) in struct.iter_unpack(f"<{code}", content)]
    else:
        items = getattr(proto, listing)[:size]
        items += (items[-1:] or [0]) * (size - len(items))
    if len(items) != size:
        raise ValueError(f"its value has {len(items)} elements, but its shape has {size}")
    return tuple([_from_bits(item, dtype) for item in items] if listing == "half_val" else items)


def _from_bits(bits: int, dtype: DType) -> Any:
    """16-bit floats are stored as their bits. Those of a bfloat16 are the upper half of a float32's."""
    stored = (bits & 0xFFFF).to_bytes(2, "little")
    return struct.unpack("<f", b"\0\0" + stored)[0] if dtype == BFLOAT16 else struct.unpack("<e", stored)[0]
