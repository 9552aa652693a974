"""Where tensors start: inputs, constants, variables, ranges and random numbers."""

from dataclasses import replace
from math import ceil

from costmodel import ops
from costmodel.formats.tensorflow import inputs, registry
from costmodel.formats.tensorflow.op import RULES, Op, rule
from costmodel.formats.tensorflow.values import Value, literal
from costmodel.graph.node import Port
from costmodel.graph.tensor import DType, Shape
from costmodel.graph.work import Elementwise
from costmodel.interpreter.arrays import array
from costmodel.interpreter.assumed import Assumed, Rebatched, Varying, derived_from, not_empty_if_assumed
from costmodel.interpreter.rules import Result
from costmodel.ops.elementwise import NORMAL
from costmodel.ops.shapes import ShapeError

_UNIFORM = [name for name in registry.op_names() if "RandomUniform" in name and "Risc" not in name]
_NORMAL = [
    name for name in registry.op_names() if name.endswith(("Normal", "NormalV2")) and not name.startswith("Stateful")
]
_CONSTANT = ops.constant()
_DEVICE_INDEX = ops.free("device_index", "it only tells which kind of device runs the graph")
_UNFILLED = ops.free("empty", "it reserves memory without filling it")


def fed(op: Op, output: int = 0) -> Value:
    """An input, with the sizes that the user gave or that we assume."""
    bound = op.binding.inputs.get(str(Port(op.node.id, output)))
    if bound is None:
        return declared(op.dtypes[output], op.attr("shape", None))
    shape = tuple(Assumed(size) if axis in bound.assumed_axes else size for axis, size in enumerate(bound.shape))
    if op.batch and shape[:1] == (op.batch,):
        shape = (Rebatched(shape[0]), *shape[1:])
    return Value(op.dtypes[output], shape, unknown_rank=bound.assumed_rank)


def declared(dtype: DType, shape: registry.Proto) -> Value:
    """A tensor of a shape that an attribute gives, perhaps only in part."""
    dims = registry.dims_of(shape)
    return Value(dtype, tuple(Varying(1) if size is None else size for size in dims or ()), unknown_rank=dims is None)


@rule(inputs.PLACEHOLDERS)
def placeholder(op: Op) -> Result:
    captured = op.program.captured.get(op.node.id)
    return _variable(op, *captured) if captured else Result(ops.argument(), [fed(op)])


@rule("PlaceholderWithDefault")
def placeholder_with_default(op: Op) -> Result:
    if op.node.id in op.binding.inputs:
        return placeholder(op)
    return Result(ops.argument(), [op.x.marked(Assumed)], note="taken to have its default value")


@rule("Const HostConst")
def constant(op: Op) -> Result:
    tensor = op.attr("value")
    dtype = op.node.dtype(tensor.dtype) if tensor.dtype else op.dtypes[0]
    shape: Shape = tuple([dim.size for dim in tensor.tensor_shape.dim[:]])
    numbers = literal(tensor, dtype, shape)
    return Result(_CONSTANT, [Value(dtype, shape, numbers, is_literal=numbers is not None and op.name == "Const")])


def _variable(op: Op, code: int, shape: registry.Proto) -> Result:
    held = declared(op.node.dtype(code), shape)
    value = Value(op.dtypes[0], ()) if op.dtypes[0] == registry.RESOURCE else held
    return Result(ops.variable(), [replace(value, variable=held)])


@rule("ReadVariableOp")
def read_variable(op: Op) -> Result:
    value = op.contents(0)
    reason = "it hands on the variable's memory; the ops that read it pay for that"
    operation = ops.free("read_variable", reason, views=[(0, 0)])
    return Result(operation, [Value(op.dtypes[0], value.shape, unknown_rank=value.unknown_rank)])


@rule("Empty")
def empty(op: Op) -> Result:
    shape = tuple(op.ints(0))
    return Result(ops.fill(shape=shape, dtype=op.dtypes[0]) if op.attr("init") else _UNFILLED, [shape])


@rule("Range")
def number_range(op: Op) -> Result:
    if any(value.elements != 1 for value in op.inputs if value.numbers is not None):
        raise ShapeError("its start, its limit and its step must each be one number")
    start, limit, step = (
        Varying(stand_in) if value.numbers is None else value.numbers[0]
        for value, stand_in in zip(op.inputs, (0, 1, 1), strict=True)
    )
    if step == 0:
        raise ShapeError("its step is 0")
    length = derived_from(not_empty_if_assumed(ceil((limit - start) / step), start, limit), step)
    operation = ops.iota(shape=(length,), dtype=op.dtypes[0])
    return Result(operation, fold=lambda *_: [array([start + index * step for index in range(length)])])


@rule("LinSpace")
def linear_space(op: Op) -> Result:
    length = op.scalar(2)
    return Result(ops.including(ops.iota(shape=(length,), dtype=op.dtypes[0]), Elementwise(("mul", "add"), length)))


@rule(_UNIFORM, _NORMAL)
def random(op: Op) -> Result:
    return Result(ops.random(shape=tuple(op.ints(0)), dtype=op.dtypes[0], steps=NORMAL if op.name in _NORMAL else ()))


@rule("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomGetAlg RngReadAndSkip RngSkip")
def random_state(op: Op) -> Result:
    shapes: list[Shape] = [(3,) if op.name == "RngReadAndSkip" else ()]
    if "KeyCounter" in op.name:
        shapes = [(1,), (2,)]
    return Result(ops.free("random_state", "it only derives a random generator's state"), shapes[: len(op.dtypes)])


RULES.add({
    "Variable VariableV2 VarHandleOp": lambda op: _variable(op, op.attr("dtype"), op.attr("shape")),
    "ImmutableConst": lambda op: Result(_CONSTANT, [declared(op.dtypes[0], op.attr("shape"))]),
    "FakeParam TemporaryVariable": lambda op: Result(_UNFILLED, [declared(op.dtypes[0], op.attr("shape"))]),
    "DeviceIndex": lambda _: Result(_DEVICE_INDEX, [()]),
})  # fmt: skip
