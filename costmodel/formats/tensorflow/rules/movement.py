"""Ops that copy, join, split, pad and rearrange whole tensors."""

from collections.abc import Sequence
from math import prod

from costmodel import ops
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.registry import VARIANT
from costmodel.formats.tensorflow.values import Value, foldable
from costmodel.graph.record import changed
from costmodel.graph.tensor import Shape
from costmodel.graph.work import Reduction
from costmodel.interpreter.arrays import array, broadcast, padded
from costmodel.interpreter.assumed import derived_from, is_assumed
from costmodel.interpreter.rules import Result
from costmodel.ops import layouts
from costmodel.ops.shapes import ShapeError, with_item


@rule("Transpose ConjugateTranspose")
def transpose(op: Op) -> Result:
    given = op.ints(1)
    if is_assumed(*given):
        shape = tuple(derived_from(size, *given) for size in op.x.shape)
        return Result(ops.rearrange("rearrange", op.x, shape=shape), assumed="its permutation isn't known")
    operation = ops.transpose(op.x, permutation=[op.axis(axis, op.x.rank) for axis in given])
    if op.name == "ConjugateTranspose" and op.x.dtype.family == "complex":
        operation = changed(operation, kind="conjugate_transpose", work=ops.pointwise("conjugate", op.x).work)
    return Result(operation)


@rule("Concat ConcatV2 QuantizedConcat QuantizedConcatV2")
def concat(op: Op) -> Result:
    count = op.attr("N", len(op.inputs) - 1)
    axis_index, data = (count, range(count)) if op.name.endswith("V2") else (0, range(1, count + 1))
    shapes = [op[index].shape for index in data]
    shape = max(shapes, key=len)
    axis = op.axis(op.scalar(axis_index), len(shape))
    for other in shapes:
        if len(other) != len(shape):
            raise ShapeError(f"its operands have ranks {len(shape)} and {len(other)}")
        shape = op.same_shape(shape, with_item(other, axis, shape[axis]), "its operands")
    layout = layouts.agnostic(len(shape), data, args=op.arguments("axes", axis_index))
    operation = ops.concat(*[op[index] for index in data], axis=axis).on(*data)
    outputs = [op[data[0]] if count == 1 else with_item(shape, axis, sum(other[axis] for other in shapes))]
    return Result(operation, outputs, None if "Quantized" in op.name else layout)


@rule("Pack")
def stack(op: Op) -> Result:
    shape = op.x.shape
    for value in op.inputs[1:]:
        shape = op.same_shape(shape, value.shape, "its operands")
    axis = op.axis(op.attr("axis"), len(shape) + 1)
    return Result(ops.stack(*op.inputs, axis=axis), [(*shape[:axis], len(op.inputs), *shape[axis:])])


@rule("Unpack")
def unstack(op: Op) -> Result:
    x, axis = op.x, op.axis(op.attr("axis"), op.x.rank)
    count = op.agree(x.shape[axis], op.attr("num"), "the axis's size and the number of results")
    return Result(ops.unstack(x, axis=axis, count=count))


@rule("Split SplitV")
def split(op: Op) -> Result:
    data, axis_index = (1, 0) if op.name == "Split" else (0, 2)
    x, count = op[data], op.attr("num_split")
    axis = op.axis(op.scalar(axis_index), x.rank)
    whole = x.shape[axis]
    sizes = op.ints(1) if op.name == "SplitV" else [derived_from(max(whole // count, min(whole, 1)), whole)] * count
    sizes = [whole - sum(sizes) - 1 if size == -1 else size for size in sizes]
    op.check(
        sum(sizes) == whole and len(sizes) == count, f"a size of {whole} can't be split into {count}", whole, *sizes
    )
    layout = layouts.agnostic(x.rank, [data], range(count), op.arguments("axes", axis_index))
    shapes = [with_item(x.shape, axis, size) for size in sizes]
    return Result(ops.split(x, sizes=sizes, axis=axis).on(data), shapes, layout)


def _per_axis(op: Op, index: int, what: str, each: int = 1) -> list[int]:
    values = op.ints(index)
    if len(values) != each * op.x.rank:
        raise ShapeError(f"its {what} have {len(values)} entries, but {op.x.tensor()} needs {each * op.x.rank}")
    return values


@rule("Pad PadV2 MirrorPad MirrorPadGrad")
def pad(op: Op) -> Result:
    pads = _per_axis(op, 1, "paddings", each=2)
    sign = -1 if op.name == "MirrorPadGrad" else 1
    if min(pads, default=0) < 0:
        raise ShapeError(f"its paddings {pads} must not be negative")
    shape = tuple(size + sign * (pads[2 * axis] + pads[2 * axis + 1]) for axis, size in enumerate(op.x.shape))
    layout = layouts.agnostic(op.x.rank, args=op.arguments("per_axis", 1), pads=op.name.startswith("Pad"))
    operation = ops.pad(op.x, shape=shape)
    if op.name == "MirrorPadGrad":  # it adds the margins to what they mirror
        work = Reduction(("add",), op.x.elements - prod(shape), "padding")
        operation = changed(operation, kind="mirror_pad_gradient", work=work, reads=())
    return Result(operation, layout=layout, fold=padded if op.name == "Pad" else None)


@rule("Tile")
def tile(op: Op) -> Result:
    layout = layouts.agnostic(op.x.rank, args=op.arguments("per_axis", 1))
    return Result(ops.tile(op.x, multiples=_per_axis(op, 1, "multiples")), layout=layout)


@rule("BroadcastTo")
def broadcast_to(op: Op) -> Result:
    shape = op.broadcast(op.x.shape, tuple(op.ints(1)))
    return Result(ops.broadcast(op.x, shape=shape), [shape], fold=lambda x, _: broadcast(x, shape))


@rule("Fill")
def fill(op: Op) -> Result:
    shape = tuple(op.ints(0))
    return Result(
        ops.fill(shape=shape, dtype=op.dtypes[0]),
        layout=layouts.agnostic(len(shape), (), args=op.arguments("per_axis", 0), sources=[0]),
        fold=lambda _, value: [array([value.item()] * prod(shape))],
    )


@rule("ZerosLike OnesLike")
def fill_like(op: Op) -> Result:
    x = op.x
    if x.dtype == VARIANT:
        return Result(ops.free("new_list", "an empty list stands for zeros"), [x])
    whole = 1 if op.name == "OnesLike" else 0
    number = float(whole) if x.dtype.family == "float" else whole
    numbers = (number,) * x.elements if foldable(x.dtype, x.shape) else None
    value = Value(x.dtype, x.shape, numbers, unknown_rank=x.unknown_rank)
    return Result(ops.fill_like(x), [value], layouts.agnostic(x.rank))


@rule("ReverseV2")
def reverse(op: Op) -> Result:
    axes = op.ints(1)
    layout = layouts.agnostic(op.x.rank, args=op.arguments("axes", 1))
    operation = ops.rearrange("reverse", op.x) if op.guessed_argument else ops.reverse(op.x, axes=axes)
    return Result(operation, layout=layout)


@rule("Diag DiagPart MatrixDiag MatrixDiagPart MatrixDiagV2 MatrixDiagV3 MatrixDiagPartV2 MatrixDiagPartV3")
def diagonal(op: Op) -> Result:
    shape = _diagonal_shape(op)
    if "Part" in op.name:
        return Result(ops.take("diagonal", op.x, shape=shape))
    return Result(ops.rearrange("diagonal_matrix", op.x, shape=shape))


def _diagonal_shape(op: Op) -> Shape:
    shape = op.x.shape
    if not op.name.startswith("Matrix"):
        return shape * 2 if op.name == "Diag" else shape[: len(shape) // 2]
    low, high = (op.ints(1) * 2)[:2] if len(op.inputs) > 1 else (0, 0)
    if "Part" in op.name:
        length = derived_from(min(shape[-2] + min(high, 0), shape[-1] - max(low, 0)), *shape[-2:])
        return (*shape[:-2], *([high - low + 1] if high > low else []), length)
    least = shape[-1] - min(high, 0), shape[-1] + max(low, 0)
    given = (op.scalar(2), op.scalar(3)) if len(op.inputs) > 1 else (-1, -1)
    sizes = [max(least)] * 2 if max(given) < 0 else [max(pair) for pair in zip(given, least, strict=True)]
    return (*shape[: -2 if high > low else -1], *sizes)


@rule("SpaceToDepth DepthToSpace")
def space_and_depth(op: Op) -> Result:
    shape = op.ranked(0, 4)
    data_format = op.data_format
    block = op.attr("block_size")
    if op.name == "SpaceToDepth":
        for axis in data_format.spatial_axes(4):
            _divided(op, shape[axis], block)
    else:
        _divided(op, shape[data_format.channel_axis(4)], block * block)
    operation = ops.pixel_shuffle(op.x, block=block, data_format=data_format, inverse=op.name == "SpaceToDepth")
    return Result(operation, layout=op.sensitive())


@rule("SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND")
def space_and_batch(op: Op) -> Result:
    blocks: Sequence[int] = op.ints(1) if op.name.endswith("ND") else [op.attr("block_size")] * 2
    to_batch = op.name.startswith("Space")
    margins = op.ints(len(op.inputs) - 1)
    batch, *sizes = op.x.shape
    if len(sizes) < len(blocks):
        raise ShapeError(f"{op.x.tensor()} has fewer than the {len(blocks)} spatial axes that it has blocks for")
    for axis, block in enumerate(blocks):
        margin = margins[2 * axis] + margins[2 * axis + 1]
        size = _divided(op, sizes[axis] + margin, block) if to_batch else sizes[axis] * block - margin
        sizes[axis] = derived_from(max(1, size), size) if is_assumed(size) else size
    batch = batch * prod(blocks) if to_batch else _divided(op, batch, prod(blocks))
    name = "space_to_batch" if to_batch else "batch_to_space"
    return Result(ops.rearrange(name, op.x, shape=(batch, *sizes)))


def _divided(op: Op, size: int, block: int) -> int:
    op.check(size % block == 0, f"a size of {size} is not a multiple of its block, {block}", size, block)
    return -(-size // block)
