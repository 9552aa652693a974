"""What is known of an array while a program is read: its type, and the elements of constants and small integers.

Those tell how often a loop runs, which arm a branch takes, what a computed shape is, and what a power's exponent is.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from costmodel import limits
from costmodel.formats.xla.program import Array, Instruction, integers
from costmodel.graph.node import Port
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import DType, Shape, Tensor
from costmodel.graph.work import Free
from costmodel.interpreter.arrays import folded
from costmodel.interpreter.base import BaseValue
from costmodel.interpreter.counters import Constant

_INTEGERS = re.compile(r"[-\d,\s{}\[\]]+")
_NUMBER = re.compile(r"\s*-?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?\s*")
_KEEPING_A_SPLAT = ("broadcast", "reshape", "transpose", "copy", "cast")


class Contents(NamedTuple):
    numbers: tuple[int, ...] | None = None
    """The elements of a small array of integers or booleans, flattened."""
    assumed: bool = False
    """The numbers rest on a size that was assumed."""
    added_to: Port | None = None
    """If set, the array is this unknown one plus `numbers`, as the end of a slice is its start plus its size."""
    splat: float | None = None
    """The one number that fills an array of floats."""


class Value(BaseValue):
    """Equal values are one object (see `value_of`), so they are quick to compare and hash."""

    __slots__ = ("contents", "dtype", "is_assumed", "numbers", "order", "shape", "tensor")
    dtype: DType
    shape: Shape

    def __init__(self, tensor: Tensor, order: tuple[int, ...], contents: Contents | None = None) -> None:
        self.tensor = tensor
        self.dtype = tensor.dtype
        self.shape = tensor.shape
        self.order = order
        """The axes as they lie in memory, outermost first."""
        self.contents = contents
        self.numbers = contents.numbers if contents and not contents.added_to else None
        self.is_assumed = tensor.assumed or bool(contents and contents.assumed)

    def number(self) -> Constant | None:
        return Constant(self.numbers[0], self.is_assumed) if self.numbers else None

    def __str__(self) -> str:
        return str(self.tensor)


@lru_cache(maxsize=4096)
def value_of(array: Array, assumed: bool = False) -> Value:
    """A size that is still open is taken to be 1."""
    shape = tuple([1 if size is None else size for size in array.dims])
    tensor = Tensor(array.dtype, shape, assumed or array.bounded, memory_space=array.memory_space)
    return Value(tensor, array.order or tuple(range(len(shape))))


@lru_cache(maxsize=4096)
def on_host(value: Value) -> Value:
    return Value(changed(value.tensor, memory_space="host"), value.order, value.contents)


@lru_cache(maxsize=4096)
def holding(value: Value, contents: Contents | None) -> Value:
    return value if contents == value.contents else Value(value.tensor, value.order, contents)


def _handed_on(operation: Operation) -> Sequence[tuple[int, int]]:
    """The pairs (result, operand) that have the same elements in the same order."""
    is_view = isinstance(operation.work, Free) and operation.kind not in ("bitcast", "transpose", "branch")
    return operation.views if is_view else ()


def with_contents(
    instruction: Instruction,
    operation: Operation,
    operands: Sequence[Value],
    ports: Sequence[Port],
    results: Sequence[Value],
) -> tuple[Value, ...]:
    """An instruction's results, with what is known of their elements."""
    found = list(results)
    if views := _handed_on(operation):
        for result, operand in views:
            if (contents := operands[operand].contents) and operands[operand].elements == results[result].elements:
                found[result] = holding(results[result], contents)
    elif len(results) == 1 and results[0].dtype.family == "float":
        if (splat := _splat(instruction, operation, operands)) is not None:
            found[0] = holding(results[0], Contents(splat=splat))
    elif len(results) == 1 and _is_small_integer(results[0]):
        contents = _integers(instruction, operation, operands, results[0]) or _offsets(operation, operands, ports)
        found[0] = holding(results[0], contents)
    return tuple(found)


def _splat(instruction: Instruction, operation: Operation, operands: Sequence[Value]) -> float | None:
    if instruction.opcode == "constant":
        literal = instruction.attributes["literal"]
        return float(literal) if _NUMBER.fullmatch(literal) else None
    if operation.kind not in _KEEPING_A_SPLAT or not (contents := operands[0].contents):
        return None
    numbers = operands[0].numbers
    return numbers[0] if numbers and len(set(numbers)) == 1 and not contents.assumed else contents.splat


def _is_small_integer(value: Value) -> bool:
    return value.dtype.family in ("int", "bool") and value.rank <= 2 and value.elements <= 2 * limits.RANK


def _integers(
    instruction: Instruction, operation: Operation, operands: Sequence[Value], result: Value
) -> Contents | None:
    if instruction.opcode == "constant":
        literal = instruction.attributes["literal"].replace("true", "1").replace("false", "0")
        numbers = integers(literal) if _INTEGERS.fullmatch(literal) else []
        numbers = numbers * result.elements if len(numbers) == 1 else numbers
    elif instruction.opcode == "shape-of":
        numbers = list(operands[0].shape) if operands else []
    elif instruction.opcode == "get-dimension-size":
        axes = operands[-1].numbers if len(operands) > 1 else integers(instruction.attributes.get("dimensions", ""))
        numbers = list(operands[0].shape[axes[0] : axes[0] + 1]) if axes and operands else []
    else:
        numbers = _folded(operation, operands)

    if result.dtype.family == "bool":
        numbers = [int(number != 0) for number in numbers]
    if not numbers or len(numbers) != result.elements or not all(_fits(number, result.dtype) for number in numbers):
        return None
    return Contents(tuple(numbers), assumed=any(operand.is_assumed for operand in operands))


def _folded(operation: Operation, operands: Sequence[Value]) -> list[int]:
    """Nothing, unless all the operands are known. The core's reductions have no initial value, so they are left out."""
    indices = operation.indices
    known = [(operand.numbers, operand.shape) for operand in operands if operand.numbers]
    if not known or len(known) < len(operands) or not indices or indices.reduced:
        return []
    return [int(number) for numbers in folded(operation, known) or () for number in numbers]


def _fits(number: int, dtype: DType) -> bool:
    least = 0 if dtype.name.startswith("u") else -(1 << dtype.bits - 1)
    return least <= number < least + (1 << dtype.bits)


def _offsets(operation: Operation, operands: Sequence[Value], ports: Sequence[Port]) -> Contents | None:
    if operation.kind == "add" and len(operands) == 2:
        for base, offsets in ((0, operands[1]), (1, operands[0])):
            if offsets.numbers and offsets.rank == 1 and not operands[base].numbers:
                return Contents(offsets.numbers, offsets.is_assumed, added_to=ports[base])
    return None
