"""Slices, gathers, scatters and segment sums: ops that touch only part of an operand."""

from collections.abc import Callable
from math import prod
from typing import Any

from costmodel import ops
from costmodel.formats.names import named_alike
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.registry import op_names
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import Shape
from costmodel.graph.work import Elementwise, Gather
from costmodel.interpreter.arrays import Array, array
from costmodel.interpreter.assumed import Rebatched, Varying, batch_axis, derived_from, is_assumed, not_empty_if_assumed
from costmodel.interpreter.loops import ENDLESS
from costmodel.interpreter.rules import Result
from costmodel.ops import layouts
from costmodel.ops.shapes import ShapeError, differing_axes

_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
_SEGMENTS_ASSUMED = "how many segments there are depends on the data"
_COMBINERS = named_alike("Add Sub Mul Div Min Max") | {"Sum": "add", "Prod": "mul"}


def combiner(op: Op) -> tuple[str, ...]:
    """The step by which a scatter or a segment op merges values, as its name says."""
    return tuple(step for word, step in _COMBINERS.items() if word in op.name)[:1]


def _picking(pick: Callable[..., Any]) -> Callable[..., list[Array]]:
    """Folds an op that picks from its first operand. If one of its indices is assumed, so is all that it picks."""

    def fold(data: Array, *operands: Array) -> list[Array]:
        indices = [index for operand in operands for index in operand.flat]
        return [array([derived_from(item, *indices) for item in array(pick(data, *operands)).flat])]

    return fold


@rule("Slice")
def box_slice(op: Op) -> Result:
    x, begins, sizes = op.x, op.ints(1), op.ints(2)
    if not len(begins) == len(sizes) == x.rank:
        raise ShapeError(f"its begin and size must have one entry for each axis of {x.tensor()}")
    shape = tuple(
        whole - begin if size == -1 else size for whole, begin, size in zip(x.shape, begins, sizes, strict=True)
    )
    for whole, begin, size in zip(x.shape, begins, shape, strict=True):
        if not is_assumed(begin):
            op.check(
                0 <= begin <= begin + size <= whole, f"it takes {size} from {begin} of a size of {whole}", whole, size
            )
        op.reads_of_batch(size, whole)
    shape = tuple(derived_from(max(size, 1), size) if is_assumed(size) else size for size in shape)
    box = tuple(slice(begin, begin + size) for begin, size in zip(begins, shape, strict=True))
    layout = layouts.agnostic(x.rank, args=op.arguments("per_axis", 1, 2))
    return Result(ops.slice_of(x, shape=shape), layout=layout, fold=_picking(lambda data, *_: data[box]))


def _length(op: Op, size: int, part: slice) -> int:
    """Of a part of an axis. It follows a new batch size unless both of its ends stay where they were."""
    bounds = (size, part.start, part.stop, part.step)
    length = not_empty_if_assumed(len(range(size)[part]), *bounds)
    first, last = (part.start, part.stop) if part.step > 0 else (part.stop, part.start)
    moves_with_size = (first is None or first >= 0) and (last is None or last < 0 or last >= ENDLESS)
    if not is_assumed(length) and batch_axis([first, last, size if moves_with_size else 0]) is not None:
        return Rebatched(length)
    op.reads_of_batch(length, size)
    return length


def _strided(op: Op, shape: Shape) -> tuple[Shape, tuple[Any, ...]]:
    """The result's shape, and the same slice as NumPy writes it."""
    begins, ends, strides = op.ints(1), op.ints(2), op.ints(3)
    if not len(begins) == len(ends) == len(strides):
        raise ShapeError("its begin, end and strides differ in length")
    bits = [{mask for mask in _MASKS if op.attr(f"{mask}_mask") >> place & 1} for place in range(len(begins))]
    spare = len(shape) - sum(not masks & {"ellipsis", "new_axis"} for masks in bits)
    if spare < 0:
        raise ShapeError(f"it has more indices than the operand has axes ({len(shape)})")

    sizes, result, index = list(shape), list[int](), list[Any]()
    for masks, begin, end, stride in zip(bits, begins, ends, strides, strict=True):
        if "ellipsis" in masks:
            result += sizes[:spare]
            sizes = sizes[spare:]
            index.append(Ellipsis)
        elif "new_axis" in masks:
            result.append(1)
            index.append(None)
        elif "shrink_axis" in masks:
            size = sizes.pop(0)
            if not is_assumed(begin):
                op.check(-size <= begin < size, f"index {begin} is out of range for a size of {size}", size)
            op.reads_of_batch(1, size)
            index.append(int(begin))
        elif stride == 0:
            raise ShapeError("a stride is 0")
        else:
            part = slice(None if "begin" in masks else begin, None if "end" in masks else end, stride)
            result.append(_length(op, sizes.pop(0), part))
            index.append(part)
    return (*result, *sizes), tuple(index)


@rule("StridedSlice")
def strided_slice(op: Op) -> Result:
    x = op.x
    shape, index = _strided(op, x.shape)
    if any(part is None or isinstance(part, int) for part in index):
        operation = ops.take("slice", x, shape=shape)
    else:
        parts = list(index)
        if Ellipsis in parts:
            at = parts.index(Ellipsis)
            parts[at : at + 1] = [slice(None)] * (x.rank - len(parts) + 1)
        reversed_axes = [axis for axis, part in enumerate(parts) if (part.step or 1) < 0]
        operation = ops.slice_of(x, shape=shape, axes=[*reversed_axes, *differing_axes(x.shape, shape)])
    layout = layouts.agnostic(x.rank, args=op.arguments("per_axis", 1, 2, 3))
    if any(op.attr(f"{mask}_mask") for mask in _MASKS[2:]) or op[1].elements != op.x.rank:
        layout = layouts.blocked("it adds, drops or skips axes")
    return Result(operation, layout=layout, fold=_picking(lambda data, *_: data[index]))


@rule("Gather GatherV2 ResourceGather")
def gather(op: Op) -> Result:
    table = op.contents(0)
    positions = op[1]
    batch = op.attr("batch_dims", 0)
    batch += positions.rank if batch < 0 else 0
    axis = op.axis(op.scalar(2) if op.name == "GatherV2" else batch, table.rank)
    op.reads_of_batch(prod(positions.shape[batch:]), table.shape[axis])
    fold = None if batch else _picking(lambda data, places, *_: data.take(places.astype(int), axis))
    return Result(ops.gather(table, positions, axis=axis, batch_axes=batch), fold=fold)


@rule("DynamicStitch ParallelDynamicStitch")
def stitch(op: Op) -> Result:
    count = len(op.inputs) // 2
    indices, rest = op.inputs[:count], op[count].shape[op.x.rank :]
    if all(value.numbers is not None for value in indices):
        places = [place for index in range(count) for place in op.ints(index)]
        rows = derived_from(max(places, default=-1) + 1, *places)
    else:
        rows = Varying(sum(value.elements for value in indices))

    def fold(*operands: Array) -> Array:
        merged = array([0] * rows * prod(rest), (rows, *rest))
        for where, data in zip(operands[:count], operands[count:], strict=True):
            merged[where.astype(int).ravel()] = data.reshape(-1, *rest)
        return merged

    return Result(Operation("stitch", Gather(rows * prod(rest)), ()), [(rows, *rest)], fold=fold)


@rule("DynamicPartition")
def partition(op: Op) -> Result:
    parts, choices = op.attr("num_partitions"), op[1]
    shape = (Varying(-(-choices.elements // parts)), *op.x.shape[choices.rank :])
    assumed = "the parts depend on the data, and are taken as equal"
    return Result(Operation("partition", Gather(op.x.elements), ()), [shape] * parts, assumed=assumed)


@rule([name for name in op_names() if name.startswith(("Segment", "UnsortedSegment")) and "Join" not in name])
def segment_reduction(op: Op) -> Result:
    rows = op.scalar(2) if len(op.inputs) > 2 else Varying(op[1].elements)
    operation = ops.segment_reduce(op.x, op[1], segments=rows, steps=combiner(op) or ("add",))
    if "Mean" in op.name:  # the means of two parts of a segment don't add up to its mean
        operation = ops.without_indices(operation)
    return Result(operation, assumed=_SEGMENTS_ASSUMED if isinstance(rows, Varying) else "")


@rule([name for name in op_names() if name.startswith("SparseSegment")])
def sparse_segment_reduction(op: Op) -> Result:
    """An embedding bag. Its gradient does the same backwards."""
    rows = op.scalar(3) if len(op.inputs) > 3 and not op.name.endswith("GradV2") else Varying(op[1].elements)
    operation = ops.embedding_bag(op.x, op[1], bags=rows, averages="Sum" not in op.name)
    if "Grad" in op.name:
        operation = changed(operation, kind="embedding_bag_gradient", weights=())
    outputs = [operation.outputs[0].shape, (rows,)][: len(op.dtypes)]
    return Result(operation, outputs, assumed=_SEGMENTS_ASSUMED if isinstance(rows, Varying) else "")


@rule("SparseReshape")
def sparse_reshape(op: Op) -> Result:
    shape = (op.ranked(0, 2)[0], op[2].elements)
    work = Elementwise(("mul", "add", "div", "mod"), prod(shape))
    return Result(Operation("sparse_reshape", work, ()), [shape, shape[1:]])


@rule("SparseFillEmptyRows")
def sparse_fill_empty_rows(op: Op) -> Result:
    stored, rank = op.ranked(0, 2)
    shapes = [(Varying(stored), rank), (Varying(stored),), (op.ints(2)[0],), (stored,)]
    assumed = "how many rows are empty depends on the data; none is assumed"
    return Result(ops.rearrange("sparse_fill_empty_rows", op.x), shapes, assumed=assumed)
