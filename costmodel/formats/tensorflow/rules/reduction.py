"""Reductions, scans, sorts and set operations."""

from itertools import compress, product

from costmodel import ops
from costmodel.formats.names import named_alike
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.rules.elementwise import bias_axis
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.layout import LayoutRule
from costmodel.graph.operation import Operation
from costmodel.graph.work import Reduction
from costmodel.interpreter.assumed import Varying, is_assumed
from costmodel.interpreter.rules import Result
from costmodel.ops import layouts
from costmodel.ops.shapes import without

_REDUCTIONS = named_alike("Sum Prod Max Min All Any Mean") | {"EuclideanNorm": "l2_norm"}
_SCANS = {"Cumsum": "cumsum", "Cumprod": "cumprod", "CumulativeLogsumexp": "log_cumsum_exp"}
_DATA_DEPENDENT = "how many results it has depends on the data; {} assumed"


@rule(_REDUCTIONS)
def reduction(op: Op) -> Result:
    axes = {op.axis(axis, op.x.rank) for axis in op.ints(1)} if op.x.rank else set()
    operation = ops.reduce(_REDUCTIONS[op.name], op.x, axes=axes, keep_axes=op.attr("keep_dims"))
    return Result(operation, layout=_layout(op, axes))


def _layout(op: Op, axes: set[int]) -> LayoutRule:
    rank = op.x.rank
    grappler = op.name != "EuclideanNorm"
    args = op.arguments("axes", 1)
    if op.attr("keep_dims"):
        return layouts.agnostic(rank, args=args, grappler=grappler)
    if is_assumed(*op.ints(1)):
        return layouts.blocked("the axes that it reduces aren't known")
    is_literal_vector = op.literal(1) is not None and op[1].rank == 1
    return layouts.dropping_for_grappler(
        rank, axes, args, ("NSC", "SC", "NS", "S", "C") if grappler and is_literal_vector else ()
    )


@rule("BiasAddGrad")
def bias_gradient(op: Op) -> Result:
    operation = ops.reduce("sum", op.x, axes=without(range(op.x.rank), [bias_axis(op)]))
    return Result(operation, layout=op.sensitive(outputs=()))


@rule(_SCANS)
def scan(op: Op) -> Result:
    layout = layouts.agnostic(op.x.rank, args=op.arguments("axes", 1), grappler=False)
    axis = op.scalar(1)
    return Result(ops.scan(_SCANS[op.name], op.x, axis=-1 if op.guessed_argument else axis), layout=layout)


@rule("TopK TopKV2")
def top_k(op: Op) -> Result:
    k = op.scalar(1) if op.name == "TopKV2" else op.attr("k")
    op.check(op.x.rank > 0 and k <= op.x.shape[-1], f"it can't pick {k} of {op.x.tensor()}", k, *op.x.shape[-1:])
    return Result(ops.top_k(op.x, k=k))


@rule("Bincount DenseBincount HistogramFixedWidth")
def histogram(op: Op) -> Result:
    rows = op.x.shape[:1] if op.name == "DenseBincount" and op.x.rank == 2 else ()
    finds_bins = op.name == "HistogramFixedWidth"
    return Result(ops.histogram(op.x, shape=(*rows, op.scalar(2 if finds_bins else 1)), finds_bins=finds_bins))


@rule("Where")
def where(op: Op) -> Result:
    x = op.x
    if x.numbers is None or is_assumed(*x.numbers):
        assumed = _DATA_DEPENDENT.format("one for every element is")
        return Result(ops.nonzero(x, count=Varying(x.elements)), assumed=assumed)
    found = list(compress(product(*map(range, x.shape)), x.numbers))
    indices = Value(op.dtypes[0], (len(found), x.rank), tuple([index for place in found for index in place]))
    return Result(ops.nonzero(x, count=len(found)), [indices])


@rule("Unique UniqueWithCounts")
def unique(op: Op) -> Result:
    count = Varying(op.ranked(0, 1)[0])
    outputs = [(count,), op.x.shape, (count,)][: len(op.dtypes)]
    return Result(ops.unique(op.x, count=count), outputs, assumed=_DATA_DEPENDENT.format("no repeats are"))


@rule("ListDiff")
def list_difference(op: Op) -> Result:
    first, second = op.inputs
    operation = Operation("set_difference", Reduction(("compare",), op.ranked(0, 1)[0] + op.ranked(1, 1)[0]), ())
    if first.numbers is None or second.numbers is None or is_assumed(*first.numbers, *second.numbers):
        return Result(operation, [(Varying(first.elements),)] * 2, assumed=_DATA_DEPENDENT.format("no match is"))
    dropped = set(second.numbers)
    places = [place for place, item in enumerate(first.numbers) if item not in dropped]
    found = (tuple([first.numbers[place] for place in places]), tuple(places))
    return Result(operation, [Value(dtype, (len(places),), one) for dtype, one in zip(op.dtypes, found, strict=True)])
