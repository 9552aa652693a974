"""Ops that work element by element, with broadcasting."""

from functools import reduce

from costmodel import ops
from costmodel.formats.names import by_name, named_alike
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.registry import VARIANT
from costmodel.formats.tensorflow.rules import grappler
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.layout import DataFormat
from costmodel.graph.record import changed
from costmodel.interpreter.assumed import is_assumed
from costmodel.interpreter.rules import Result
from costmodel.ops import layouts
from costmodel.ops.shapes import ShapeError

# One data operand. Any others are ranges or the like.
_UNARY = named_alike(
    "Abs Acos Acosh Angle Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Floor Lgamma Log Log1p "
    "Neg Real Reciprocal Relu Relu6 Round Rsqrt Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Square Tan Tanh "
    "LeakyRelu LogicalNot PopulationCount IsFinite IsInf IsNan"
) | by_name({
    "QuantizedRelu QuantizedReluX": "relu",
    "QuantizedRelu6": "relu6",
    "QuantizedSigmoid": "sigmoid",
    "Inv": "reciprocal",
    "Rint": "round",
    "Imag": "imaginary",
    "Conj": "conjugate",
    "ComplexAbs": "abs",
    "Invert": "bitwise_not",
    "CheckNumerics CheckNumericsV2": "check_finite",
})  # fmt: skip

# Two data operands, or three, that broadcast.
_BINARY = named_alike(
    "Add Atan2 Complex Div Equal Greater Igamma Igammac Less Maximum Minimum Mul Polygamma Pow Sub Xdivy Xlog1py Xlogy "
    "Zeta MulNoNan FloorDiv DivNoNan TruncateMod SquaredDifference NextAfter "
    "NotEqual LessEqual GreaterEqual LogicalAnd LogicalOr BitwiseAnd BitwiseOr BitwiseXor"
) | by_name({
    "AddV2 QuantizedAdd UniformQuantizedAdd": "add",
    "QuantizedMul": "mul",
    "RealDiv TruncateDiv": "div",
    "FloorMod": "mod",
    "Mod": "truncate_mod",
    "ApproximateEqual": "is_close",
    "LeftShift": "shift_left",
    "RightShift": "shift_right",
    "InvGrad": "reciprocal_gradient",
    "Relu6Grad FakeQuantWithMinMaxArgsGradient": "clamp_gradient",
})  # fmt: skip
_WITH_GRADIENTS = named_alike("Relu Reciprocal LeakyRelu Elu Selu Sigmoid Tanh Sqrt Rsqrt Softplus Softsign")
_BINARY |= {f"{name}Grad": f"{ours}_gradient" for name, ours in _WITH_GRADIENTS.items()}
_TERNARY = {"SelectV2": "select", "ClipByValue": "clamp", "Betainc": "betainc"}

# What Grappler doesn't know to be layout-agnostic, though it is.
_NOT_FOR_GRAPPLER = (
    "Softsign FloorMod DivNoNan MulNoNan Xdivy Xlogy Xlog1py ClipByValue Invert PopulationCount BitwiseAnd BitwiseOr "
    "BitwiseXor LeftShift RightShift NextAfter CheckNumericsV2 FakeQuantWithMinMaxArgsGradient"
).split()


@rule(_UNARY)
def unary(op: Op) -> Result:
    name = _UNARY[op.name]
    is_known_to_grappler = op.name not in _NOT_FOR_GRAPPLER and op.x.dtype.family != "quantised"
    return Result(
        ops.pointwise(name, op.x, steps=grappler.STEPS.get(name)),
        layout=layouts.agnostic(op.x.rank, grappler=is_known_to_grappler),
    )


@rule("Cast")
def cast(op: Op) -> Result:
    x, dtype = op.x, op.dtypes[0]
    layout = layouts.agnostic(x.rank, grappler=x.dtype == dtype or "quantised" not in (x.dtype.family, dtype.family))
    return Result(ops.cast(x, dtype=dtype), [x] if x.dtype == dtype else None, layout)


@rule(_BINARY, _TERNARY)
def broadcasting(op: Op) -> Result:
    if op.x.dtype == VARIANT:
        return add_n(op)
    name, count = (_TERNARY[op.name], 3) if op.name in _TERNARY else (_BINARY[op.name], 2)
    operands = [op[index] for index in range(count)]
    if not op.attr("incompatible_shape_error", True) and op.x.shape != op[1].shape and op.x.rank == op[1].rank:
        return Result(ops.without_indices(ops.pointwise(name, *operands, shape=())))  # they are simply unequal
    shape = op.broadcast(*[operand.shape for operand in operands])
    if name == "pow":
        operation = ops.power(op.x, op[1], literal=_single_number(op[1]), shape=shape)
    else:
        operation = ops.pointwise(name, *operands, shape=shape)
    if "Quantized" in op.name:
        return Result(operation)
    ranks = {place: operand.rank for place, operand in enumerate(operands)}
    layout = layouts.broadcasting(len(shape), ranks, grappler=op.name not in _NOT_FOR_GRAPPLER)
    return Result(operation, layout=layout)


def _single_number(value: Value) -> float | None:
    """The number that fills a constant."""
    if value.numbers is None or is_assumed(*value.numbers) or len(numbers := set(value.numbers)) != 1:
        return None
    return float(numbers.pop())


@rule("Select")
def select(op: Op) -> Result:
    """The condition is a scalar, has the operands' shape, or has one value for each row."""
    condition, first, second = op.inputs
    shape = op.same_shape(first.shape, second.shape, "its two operands")
    layout = layouts.agnostic(len(shape), [0, 1, 2] if condition.rank == len(shape) else [1, 2], sources=[0, 1, 2])
    operation = ops.pointwise("select", condition, first, second, shape=shape)
    if 0 < condition.rank < len(shape) and (indices := operation.indices):
        dims = indices.result() or ()
        operation = changed(operation, indices=changed(indices, operands=(dims[:1], dims, dims)))
    return Result(operation, layout=layout)


@rule("AddN AccumulateNV2")
def add_n(op: Op) -> Result:
    if op.x.dtype == VARIANT:
        return Result(ops.unknown("it adds up lists, whose contents aren't counted"), [op.x])
    shape = reduce(lambda a, b: op.same_shape(a, b, "its operands"), (value.shape for value in op.inputs))
    layout = layouts.agnostic(len(shape), range(len(op.inputs)), grappler=op.name == "AddN")
    return Result(ops.accumulate("add", *op.inputs, shape=shape), op.inputs if len(op.inputs) == 1 else None, layout)


def bias_axis(op: Op) -> int:
    if op.x.rank < 2:
        raise ShapeError(f"its operand must have rank 2 or more, but is {op.x.tensor()}")
    return 1 if op.data_format is DataFormat.CHANNELS_FIRST else op.x.rank - 1


@rule("BiasAdd BiasAddV1 QuantizedBiasAdd")
def bias_add(op: Op) -> Result:
    shape, axis = list(op.x.shape), bias_axis(op)
    shape[axis] = op.agree(shape[axis], op.ranked(1, 1)[0], "the operand's channels and the bias's")
    return Result(ops.bias_add(Value(op.x.dtype, tuple(shape)), op[1], axis=axis), layout=op.sensitive())


@rule("Bucketize")
def bucketize(op: Op) -> Result:
    """A binary search among the boundaries."""
    return Result(ops.pointwise("bucketise", op.x, steps=("compare",) * len(op.attr("boundaries")).bit_length()))
