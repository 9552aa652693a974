"""Computes with small tensors whose elements are known, and may each be marked as assumed.

NumPy is imported when it is first needed. That takes longer than pricing a small model, and many models fold nothing.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from costmodel.graph.operation import Operation
from costmodel.graph.tensor import Shape
from costmodel.graph.work import Movement
from costmodel.interpreter.assumed import Assumed, Rebatched, Varying, derived_from, is_assumed, is_varying
from costmodel.ops.shapes import MALFORMED

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MARKS = (0, Assumed(), Varying())
"""A certain, an assumed and a varying number. `folding.trace` works on their positions."""
_NUMBER_TYPES: dict[str, Callable[[Any], Any]] = {"float": float, "bool": bool}
Numbers = tuple[Any, ...]
"""A small tensor's elements, flattened. Each may be marked as assumed."""
Array: TypeAlias = "NDArray[Any]"
"""Holds Python numbers (dtype object), so that an assumed one stays marked."""


def array(items: Any, shape: Shape | None = None) -> Array:
    import numpy as np

    made = np.array(items, dtype=object)
    return made if shape is None else made.reshape(shape)


def broadcast(data: Array, shape: Shape) -> Array:
    import numpy as np

    return np.broadcast_to(data, shape)


def padded(data: Array, widths: Array) -> Array:
    """With zeros before and after each axis."""
    import numpy as np

    return np.pad(data, widths.tolist(), constant_values=0)


def folded(
    operation: Operation, operands: Sequence[tuple[Numbers, Shape]], fold: Callable[..., Any] | None = None
) -> list[Numbers] | None:
    """The elements of its results, or None if they can't be worked out. `fold` is that of the rule's `Result`."""
    try:
        arrays = [array(*operand) for operand in operands]
        if (found := fold(*arrays) if fold else _evaluate(operation, arrays)) is None:
            return None
        each = zip(found if isinstance(found, list) else [found], operation.outputs, strict=True)
        results = [tuple(array(data, tensor.shape).flat) for data, tensor in each]
    except MALFORMED:  # such as an index out of range
        return None
    is_too_large = any(isinstance(item, int) and abs(item) >= 2**64 for items in results for item in items)
    return None if is_too_large else results


def _evaluate(operation: Operation, operands: Sequence[Array]) -> list[Array] | None:
    """An element is assumed if one that it is computed from is. Elements that only move keep their own marks."""
    from costmodel.ops import folding

    found = folding.evaluate(operation, operands)
    if found is None or isinstance(operation.work, Movement):
        return found
    number = _NUMBER_TYPES.get(operation.outputs[0].dtype.family, int)
    items = [item if number is int and type(item) is Rebatched else number(item) for item in found[0].flat]
    if not all(abs(item) < 2**64 for item in items):
        return None
    if any(is_assumed(*data.flat) for data in operands):
        marks = [array([_mark_of(item) for item in data.flat], data.shape) for data in operands]
        if (traced := folding.trace(operation, marks)) is None:
            return None
        items = [derived_from(item, _MARKS[mark]) for item, mark in zip(items, traced[0].flat, strict=True)]
    return [array(items)]


def _mark_of(number: object) -> int:
    """Its position in `_MARKS`."""
    if is_varying(number):
        return 2
    return 1 if is_assumed(number) else 0
