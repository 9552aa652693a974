"""Completes what a rule says of a node's results: their types, the shapes that the file records, and small values."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from costmodel import limits
from costmodel.formats.tensorflow import registry
from costmodel.formats.tensorflow.op import Op
from costmodel.formats.tensorflow.program import FlatNode, Program
from costmodel.formats.tensorflow.values import Value, foldable
from costmodel.graph.tensor import FLOAT32, DType, Shaped, impossible
from costmodel.graph.work import Elementwise, Movement, Reduction
from costmodel.interpreter.arrays import Numbers, folded
from costmodel.interpreter.assumed import Assumed, Varying, derived_from, guessed, is_assumed
from costmodel.interpreter.rules import Result
from costmodel.ops.shapes import ShapeError

_STAND_IN_ELEMENTS = 16  # an integer tensor up to this size may be part of a shape
_FOLDED_IN_ALL = 1_000_000  # elements; after that, only tensors that could be shapes are folded


class Results:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.overruled: tuple[str, int] | None = None
        """The first node whose recorded leading size replaced an assumed one, and that size."""
        self._folded_elements = 0
        self._plain_values: dict[Hashable, Value] = {}

    def of(self, op: Op, result: Result) -> tuple[Value, ...]:
        given = [tensor.shape for tensor in result.operation.outputs] if result.outputs is None else result.outputs
        count = max(len(op.dtypes), len(given))
        if op.node.signature is None:
            count = max(count, 1, len(_recorded(op)), min(self._used.get(op.node.id, 0), limits.FOLDED_ELEMENTS))
        values: list[Value] = []
        for index in range(count):
            dtype = op.dtypes[index] if index < len(op.dtypes) else _likely_dtype(op)
            if index < len(given):
                value = _as_value(op, given[index], dtype)
            elif given or dtype in (registry.RESOURCE, registry.VARIANT):
                value = Value(dtype, ())
            else:
                value = Value(dtype, guessed(op.x.shape if op.inputs else ()), unknown_rank=True)
            value = self._shared(value)
            if value.assumed and index < len(recorded := _recorded(op)):
                ours = value
                value = self._shared(_reconciled(op, value, registry.dims_of(recorded[index])))
                if not self.overruled and _is_overruled(ours, value):
                    self.overruled = op.node.id, value.shape[0]
            if value.handle:
                op.is_reusable = False
            values.append(replace(value, is_literal=False) if value.is_literal and op.name != "Const" else value)
        for operand in op.inputs:
            if operand.numbers is not None:
                return tuple(self._folded(op, result, values))
        return tuple(values)

    def weight(self, constant: FlatNode) -> Value:
        """The value of a constant that is too large to fold."""
        assert constant.attributes.weight
        try:
            return self._shared(Value(*constant.attributes.weight))
        except ShapeError as problem:
            raise constant.error(str(problem)) from None

    def _shared(self, value: Value) -> Value:
        """Equal values become one object, so that the nodes that read them have the same key in the cache."""
        is_plain = value.numbers is None and not (value.handle or value.variable)
        key = (value.dtype, value.shape, value.unknown_rank, *map(type, value.shape))
        if is_plain and (found := self._plain_values.get(key)):
            return found
        if problem := impossible(value.tensor().shape):
            raise ShapeError(f"its result has {problem}")
        if is_plain:
            self._plain_values[key] = value
        return value

    @cached_property
    def _used(self) -> dict[str, int]:
        """How many outputs each node must have."""
        used: dict[str, int] = {}
        for node in self._program.nodes.values():
            for port in node.inputs:
                used[port.node] = max(used.get(port.node, 0), port.output + 1)
        return used

    def _folded(self, op: Op, result: Result, values: list[Value]) -> list[Value]:
        """The results with their elements, if they are small and enough of the operands are known."""
        if not (result.fold or isinstance(result.operation.work, Elementwise | Reduction | Movement)):
            return values
        if not all(value.numbers is None and foldable(value.dtype, value.shape) for value in values):
            return values
        known = [(numbers, value.shape) for value in op.inputs if (numbers := _elements(value)) is not None]
        if len(known) < len(op.inputs):
            return values
        if (size := sum(value.elements for value in (*op.inputs, *values))) > 4 * limits.RANK:
            self._folded_elements += int(size)
            if self._folded_elements > _FOLDED_IN_ALL:
                return values
        found = folded(result.operation.giving([value.tensor() for value in values]), known, result.fold)
        return [replace(value, numbers=one) for value, one in zip(values, found, strict=True)] if found else values


def _elements(value: Value) -> Numbers | None:
    if value.numbers is None and value.dtype.family == "int" and value.elements <= _STAND_IN_ELEMENTS:
        return (Varying(1),) * value.elements
    return value.numbers


def _as_value(op: Op, given: Sequence[int] | Shaped, dtype: DType) -> Value:
    if isinstance(given, Value):
        return given
    return Value(dtype, given.shape if isinstance(given, Shaped) else tuple(given), unknown_rank=op.unknown_rank)


def _recorded(op: Op) -> list[Any]:
    """The shapes that the file recorded for its results."""
    return op.node.listed("_output_shapes", "output_shapes")


def _reconciled(op: Op, value: Value, recorded: tuple[int | None, ...] | None) -> Value:
    """Where we had to assume or guess a size, the one that the file recorded replaces it."""
    if recorded is None or (len(recorded) != value.rank and not value.unknown_rank):
        return value
    ours = value.shape if len(recorded) == value.rank else (*value.shape[:1], *guessed([1] * len(recorded)))
    shape = list(ours[: len(recorded)])
    for axis, size in enumerate(recorded):
        if value.unknown_rank or is_assumed(shape[axis]):
            mine = derived_from(shape[axis], Assumed())
            shape[axis] = mine if size is None else op.recorded_size(size, axis, mine)
    numbers = value.numbers if tuple(shape) == value.shape else None
    return Value(value.dtype, tuple(shape), numbers, value.handle, variable=value.variable)


def _is_overruled(ours: Value, recorded: Value) -> bool:
    if not (ours.shape and recorded.shape) or ours.unknown_rank:
        return False
    return type(ours.shape[0]) is Assumed and ours.shape[0] != recorded.shape[0]


def _likely_dtype(op: Op) -> DType:
    """For an op that the registry doesn't list."""
    code = op.attr("T", None) or op.attr("dtype", None)
    if isinstance(code, int):
        return op.node.dtype(code)
    return op.x.dtype if op.inputs else FLOAT32
