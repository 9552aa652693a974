"""TensorLists, TensorFlow 1's TensorArrays and stacks, and optionals: what loops and branches keep tensors in."""

from dataclasses import replace

from costmodel import ops
from costmodel.formats.tensorflow.op import RULES, Op, rule
from costmodel.formats.tensorflow.rules.sources import declared
from costmodel.formats.tensorflow.values import Handle, Value, holding
from costmodel.graph.operation import Access, Operation
from costmodel.graph.tensor import DType, Shape
from costmodel.interpreter.assumed import Varying, derived_from, is_assumed
from costmodel.interpreter.rules import Result
from costmodel.ops.movement import COPY

_CREATES = ops.free("new_list", "it only creates an empty collection")
_BY_REFERENCE = "a collection holds its elements by reference, so nothing is copied"
_WRITES = ops.free("list_write", _BY_REFERENCE, views=[(0, 0)])
_READS = ops.free("list_read", _BY_REFERENCE, views=[(0, 0)])


def _arrays(*stems: str) -> str:
    return " ".join(f"TensorArray{stem}{version}" for stem in stems for version in ("", "V2", "V3"))


def _handle(op: Op) -> Handle:
    return op.x.handle or Handle(length=Varying(1))


def _length(op: Op, handle: Handle) -> int:
    return handle.length if handle.grows_in is None else op.runs(handle.grows_in)


def _hinted(op: Op, dtype: DType) -> Value:
    """An element of the shape that the op's `element_shape` gives, as an operand or an attribute."""
    index = op.index("element_shape")
    if index is None:
        return declared(dtype, op.attr("element_shape", None))
    sizes = op.ints(index) if op[index].rank else None
    return Value(dtype, tuple(Varying(1) if size < 0 else size for size in sizes or ()), unknown_rank=sizes is None)


def _element(op: Op, dtype: DType) -> Value:
    """The element that was written, unless its shape is assumed and the op's own `element_shape` is certain."""
    written, hinted = _handle(op).element, _hinted(op, dtype)
    if written is None or written.unknown_rank or (written.assumed and not hinted.assumed):
        return hinted
    return replace(written, dtype=dtype)


def _store(handle: Handle, item: Value) -> None:
    if not item.unknown_rank or handle.element is None:
        handle.element = item


def _holder(op: Op, handle: Handle) -> Value:
    return Value(op.dtypes[0], (2,) if op.name.startswith("TensorArray") else (), handle=handle)


def _copying(kind: str, elements: Value, *, in_place: bool = False) -> Operation:
    """Copies elements into or out of a list. There they lie behind a handle, so no tensor of the node holds them."""
    traffic = (Access("elements", elements.tensor(), 2),)
    return Operation(kind, COPY, (), traffic=traffic, views=((0, 0),) if in_place else ())


@rule("TensorListReserve EmptyTensorList Stack StackV2", _arrays(""))
def create(op: Op) -> Result:
    code = op.attr("element_dtype", None) or op.attr("dtype", None) or op.attr("elem_type")
    size = op.index("num_elements", "size")
    handle = Handle(_hinted(op, op.node.dtype(code)), 0 if size is None else op.scalar(size))
    return Result(_CREATES, [_holder(op, handle)])


def _written(op: Op, handle: Handle) -> list[Value | Shape]:
    """A list op gives the list back; a TensorArray op gives only a scalar that orders it."""
    return [()] if op.name.startswith("TensorArray") else [Value(op.dtypes[0], (), handle=handle)]


@rule("TensorListSetItem TensorListPushBack StackPush StackPushV2", _arrays("Write"))
def write(op: Op) -> Result:
    handle = _handle(op)
    item = op[op.index("item", "tensor", "elem", "value") or 0]
    _store(handle, item)
    if "Push" in op.name and not op.node.region:
        handle.length += 1
    elif op.node.region and ("Push" in op.name or (handle.length == 0 and handle.grows_in is None)):
        handle.grows_in = op.node.region
    if op.name.startswith("Stack"):
        return Result(_WRITES.on(1), [item])
    return Result(_WRITES, _written(op, handle))


@rule("TensorListGetItem StackPop StackPopV2", _arrays("Read"))
def read(op: Op) -> Result:
    op.reads_of_batch(1, _handle(op).length)
    return Result(_READS, [_element(op, op.dtypes[0])])


@rule("TensorListPopBack")
def pop(op: Op) -> Result:
    return Result(ops.free("list_read", _BY_REFERENCE, views=[(0, 0), (1, 0)]), [op.x, _element(op, op.dtypes[1])])


@rule("TensorListFromTensor TensorListScatter TensorListScatterV2 TensorListScatterIntoExistingList")
@rule(_arrays("Scatter"), "TensorArrayUnpack")
def unstack(op: Op) -> Result:
    source = op[op.index("tensor", "value") or 0]
    handle = op.x.handle or Handle(length=source.shape[0])
    _store(handle, Value(source.dtype, source.shape[1:], unknown_rank=source.unknown_rank))
    if handle.length == 0 or (is_assumed(handle.length) and not is_assumed(source.shape[0])):
        handle.length = source.shape[0]
    return Result(_copying("list_unstack", source, in_place=op.x.handle is not None), _written(op, handle))


@rule("TensorListSplit", _arrays("Split"))
def split(op: Op) -> Result:
    source = op[op.index("tensor", "value") or 0]
    parts = op[op.index("lengths") or 0].elements
    handle = op.x.handle or Handle(length=parts)
    _store(
        handle,
        Value(source.dtype, (Varying(source.shape[0] // parts), *source.shape[1:]), unknown_rank=source.unknown_rank),
    )
    return Result(_copying("list_split", source), _written(op, handle))


@rule(
    "TensorListStack TensorListGather TensorListConcat TensorListConcatV2 TensorArrayPack", _arrays("Gather", "Concat")
)
def stack(op: Op) -> Result:
    item, indices = _element(op, op.dtypes[0]), op.index("indices")
    length = _length(op, _handle(op)) if indices is None else op[indices].elements
    length = length if op.attr("num_elements", -1) < 0 else op.attr("num_elements")
    shape = (length * item.shape[0], *item.shape[1:]) if "Concat" in op.name and item.shape else (length, *item.shape)
    stacked = Value(item.dtype, shape, unknown_rank=item.unknown_rank)
    outputs: list[Value | Shape] = [stacked, (length,)]
    return Result(_copying("list_stack", stacked), outputs[: len(op.dtypes)])


@rule("TensorListLength", _arrays("Size"))
def length(op: Op) -> Result:
    handle = _handle(op)
    growing = handle.grows_in in op.program.enclosing(op.node.region) or (op.node.region and handle.length == 0)
    size = derived_from(_length(op, handle), Varying() if growing else 0)
    return Result(ops.shape_of(), [Value(op.dtypes[0], (), (size,))])


@rule("TensorListElementShape")
def element_shape(op: Op) -> Result:
    item = _element(op, op.dtypes[0])
    return Result(ops.shape_of(), [holding(op.dtypes[0], -1 if item.unknown_rank else item.shape)])


@rule("OptionalFromValue OptionalNone")
def wrap(op: Op) -> Result:
    views = tuple((0, index) for index in range(len(op.inputs)))
    return Result(ops.free("tuple", _BY_REFERENCE, views=views), [_holder(op, Handle(components=op.inputs))])


@rule("OptionalGetValue")
def unwrap(op: Op) -> Result:
    hints = [declared(dtype, shape) for dtype, shape in zip(op.dtypes, op.attr("output_shapes"), strict=True)]
    held = _handle(op).components
    operation = ops.free("tuple_elements", _BY_REFERENCE, views=[(output, 0) for output in range(len(hints))])
    return Result(operation, held if len(held) == len(hints) else hints)


_RELEASES = ops.free("release", "it only releases a collection")
RULES.add({
    "TensorListResize": lambda op: Result(_WRITES, _written(op, Handle(_handle(op).element, op.scalar(1)))),
    # The gradients have the shapes of the values.
    _arrays("Grad") + " TensorArrayGradWithShape": lambda op: Result(_CREATES, [_holder(op, _handle(op))]),
    _arrays("Close") + " StackClose StackCloseV2": lambda _: _RELEASES,
    "OptionalHasValue": lambda _: Result(ops.free("has_value", "it only tests a condition"), [()]),
})  # fmt: skip
