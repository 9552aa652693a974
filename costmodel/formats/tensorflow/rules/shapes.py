"""Ops that read a shape, or give the same memory another one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from math import prod

from costmodel import ops, units
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.values import Value, holding
from costmodel.graph.layout import IMAGE_RANKS, LayoutRule, PortGroup
from costmodel.graph.record import changed
from costmodel.graph.tensor import Shape
from costmodel.interpreter.arrays import array
from costmodel.interpreter.assumed import Assumed, Rebatched, Varying, batch_axis, derived_from, is_assumed, is_varying
from costmodel.interpreter.rebatching import rebatched_target
from costmodel.interpreter.rules import Result
from costmodel.ops import layouts
from costmodel.ops.shapes import ShapeError, without

_METADATA = ops.shape_of()
_ON_SHAPES = ops.free("shape_arithmetic", "it only works on lists of sizes or axes")


def known(op: Op, *numbers: int | Sequence[int]) -> list[Value]:
    """The op's results, with these elements. If an operand's rank was guessed, they are marked as guesses too."""
    values = [holding(dtype, items) for dtype, items in zip(op.dtypes, numbers, strict=True)]
    return [replace(value, unknown_rank=value.rank > 0).marked() for value in values] if op.unknown_rank else values


@rule("Shape ShapeN VariableShape")
def shape(op: Op) -> Result:
    operands = [op.x.variable or op.x] if op.name == "VariableShape" else op.inputs
    found = tuple(
        PortGroup(value.rank, (index,), (), per_axis_outputs=(index,), sources=(index,))
        for index, value in enumerate(op.inputs)
        if value.rank in IMAGE_RANKS
    )
    layout = LayoutRule(found, sources=tuple(range(len(operands))))
    return Result(_METADATA, known(op, *(value.shape for value in operands)), layout=layout)


@rule("Size Rank")
def size(op: Op) -> Result:
    layout = layouts.agnostic(op.x.rank, outputs=(), grappler=False)
    return Result(_METADATA, known(op, op.x.elements if op.name == "Size" else op.x.rank), layout=layout)


def _view(op: Op, new: Shape, layout: LayoutRule | None = None, *, unknown_rank: bool) -> Result:
    numbers = op.x.numbers if op.x.elements == prod(new) else None
    value = replace(op.x, shape=new, numbers=numbers, unknown_rank=unknown_rank)
    return Result(ops.reshape(op.x, shape=new), [value], layout)


@rule("Reshape QuantizedReshape")
def reshape(op: Op) -> Result:
    x, target = op.x, op.ints(1)
    if target.count(-1) > 1 or any(size < -1 for size in target):
        raise ShapeError(f"its target shape {target} may hold one -1 and no other negative size")
    target = _following_batch(op, target)
    # A size that the data decides must still make up the operand's elements.
    open_axes = [axis for axis, size in enumerate(target) if size == -1] or [
        axis for axis, size in enumerate(target) if is_varying(size) and prod(target) != x.elements
    ]
    elements = derived_from(x.elements, Varying()) if x.unknown_rank else x.elements
    if open_axes:
        rest = prod(size for axis, size in enumerate(target) if axis != open_axes[0])
        target[open_axes[0]] = derived_from(max(elements // rest, min(elements, 1)) if rest else 0, elements, *target)
    problem = f"{x.tensor()} can't be reshaped to {units.shape(op.ints(1))}"
    op.check(prod(target) == elements, problem, elements, *target)
    return _view(op, tuple(target), unknown_rank=op[1].assumed)


def _following_batch(op: Op, target: list[int]) -> list[int]:
    """The target for a new batch size, if the operand has that and the target was written for the file's."""
    axis = batch_axis(op.x.shape)
    if axis is None or not (op.replaced_batch and op.batch) or op.x.assumed or is_assumed(*target):
        return target
    is_computed = op.literal(1) is None and (op.batch in target if -1 in target else prod(target) == op.x.elements)
    if is_computed or batch_axis(target) is not None:
        return target
    return rebatched_target(op.x.tensor().shape, target, old=op.replaced_batch, new=Rebatched(op.batch), axis=axis)


@rule("ExpandDims")
def expand_dims(op: Op) -> Result:
    axis = op.axis(op.scalar(1), op.x.rank + 1)
    return _view(op, (*op.x.shape[:axis], 1, *op.x.shape[axis:]), unknown_rank=op.unknown_rank)


@rule("Squeeze")
def squeeze(op: Op) -> Result:
    x, listed = op.x, op.attr("squeeze_dims")
    axes = {op.axis(axis, x.rank) for axis in listed}
    for axis in axes:
        op.check(x.shape[axis] == 1, f"axis {axis} of {x.tensor()} is not of size 1", x.shape[axis])
    axes = axes or {axis for axis, size in enumerate(x.shape) if size == 1}
    layout = layouts.dropping_for_grappler(x.rank, axes, (), ("S", "NS"))
    if not listed:
        if is_assumed(*x.shape[1:]):
            layout = layouts.blocked("which axes it drops depends on an assumed size")
        # A batch of 1 that was assumed, or that replaces the file's, is kept as any other batch would be.
        axes = {axis for axis in axes if not isinstance(x.shape[axis], Assumed | Rebatched)}
    return _view(op, without(x.shape, axes), layout, unknown_rank=op.unknown_rank)


@rule("Bitcast")
def bitcast(op: Op) -> Result:
    x, bits = op.x, op.dtypes[0].bits
    operation = changed(ops.identity(x, reason="it gives the same memory another type"), kind="bitcast")
    if x.dtype.bits == bits:
        return Result(operation, layout=layouts.agnostic(x.rank))
    shape = (*x.shape, x.dtype.bits // bits) if x.dtype.bits > bits else x.shape[:-1]
    return Result(ops.without_indices(operation), [shape])


@rule("EnsureShape")
def ensure_shape(op: Op) -> Result:
    declared = op.attr("shape")
    if declared.unknown_rank or not op.x.assumed:
        return _view(op, op.x.shape, unknown_rank=op.unknown_rank)
    ours = op.x.shape if op.x.rank == len(declared.dim) else [Varying(1)] * len(declared.dim)
    sizes = tuple(
        op.recorded_size(dim.size, axis, derived_from(mine, Assumed()))
        if dim.size >= 0 and (op.x.unknown_rank or is_assumed(mine))
        else mine
        for axis, (mine, dim) in enumerate(zip(ours, declared.dim, strict=True))
    )
    return _view(op, sizes, unknown_rank=False)


@rule("BroadcastArgs")
def broadcast_arguments(op: Op) -> Result:
    return Result(_ON_SHAPES, known(op, op.broadcast(tuple(op.ints(0)), tuple(op.ints(1)))))


@rule("BroadcastGradientArgs")
def broadcast_gradient_arguments(op: Op) -> Result:
    """For each operand of a broadcast, the axes to sum its gradient over. Equal shapes need no sum."""
    first, second = op.ints(0), op.ints(1)
    columns = list(zip_longest(reversed(first), reversed(second), fillvalue=1))[::-1] if first != second else []
    stretched = [
        [axis for axis, sizes in enumerate(columns) if sizes[operand] == 1 and not is_assumed(sizes[operand])]
        for operand in (0, 1)
    ]
    return Result(_ON_SHAPES, known(op, *stretched))


@rule("ConcatOffset")
def concat_offset(op: Op) -> Result:
    shapes = [op.ints(index) for index in range(1, len(op.inputs))]
    axis = op.axis(op.scalar(0), len(shapes[0]))
    offsets = []
    start = 0
    for sizes in shapes:
        offsets.append([start if index == axis else 0 for index in range(len(sizes))])
        start += sizes[axis]
    return Result(_ON_SHAPES, known(op, *offsets))


@rule("InvertPermutation")
def invert_permutation(op: Op) -> Result:
    operation = ops.rearrange("invert_permutation", op.x, shape=op.ranked(0, 1))
    return Result(operation, fold=lambda data: [array(data.argsort().tolist())])


@rule("DataFormatVecPermute")
def permute_vector(op: Op) -> Result:
    source, target = op.attr("src_format"), op.attr("dst_format")
    if op.ranked(0, 1, 2)[0] == len(source) - 2:  # only the spatial sizes
        source, target = ([letter for letter in name if letter not in "NC"] for name in (source, target))
    rows = [source.index(letter) for letter in target]
    return Result(_ON_SHAPES, [op.x.shape], fold=lambda data: data[rows])


@rule("DataFormatDimMap")
def map_axes(op: Op) -> Result:
    source, target = op.attr("src_format"), op.attr("dst_format")
    mapped = [derived_from(target.index(source[axis]), axis) for axis in op.ints(0)]
    return Result(_ON_SHAPES, [op.x.shape], fold=lambda _: [array(mapped)])
