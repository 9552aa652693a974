import pytest
from tensorboard.compat.proto import graph_pb2

import costmodel
from costmodel import CostModelError
from costmodel.analysis.layout import stages, transpose_count
from costmodel.pricing.rewrite import has_transposes
from costmodel.transforms.layout import optimal
from costmodel.transforms.layout.data_formats import find_data_formats
from costmodel.transforms.layout.plan import request_for
from tests.graphs import HALF
from tests.transforms.layout.evaluator import assert_same_values

V100, A100 = "v100-sxm2", "a100-sxm-80gb"
strategies = pytest.mark.parametrize("strategy", ["optimal", "grappler"])


def rewrite(model, device=V100, **options):
    graph = costmodel.load(model) if isinstance(model, str) else model.load()
    return costmodel.simulate_layout(graph, device, **options)


def transposes(result):
    return transpose_count(result.after.graph)


def chain(g, x, count=3, **attrs):
    for _ in range(count):
        x = g.op("Relu", g.conv(x, 1, 1, 8, 8, padding="VALID", **attrs))
    return x


def test_resnet50_converts_as_under_tensorflows_own_optimiser():
    result = rewrite("resnet50", strategy="grappler")
    assert (len(result.converted), transposes(result)) == (53 + 53 + 53 + 1, 1)  # convolutions, biases, norms, a pool
    assert result.after.totals.macs == result.before.totals.macs


def test_the_stages_wrap_push_and_cancel():
    counts = [transpose_count(graph) for graph in stages(rewrite("transposes_cancel", strategy="grappler")).values()]
    assert counts == [0, 2 * 5, 2 * (5 + 2), 2]  # five sensitive ops, then two Relus


def test_a_reshape_forces_a_pair_and_is_named_for_it():
    result = rewrite("reshape_blocks", strategy="grappler")
    assert [reason.forced_by for reason in result.reasons] == ["image", *["merge_columns/Reshape"] * 2, "output"]
    assert not result.pays
    assert rewrite("reshape_blocks").verdict.startswith("Leave it as it is")


def test_the_optimal_plan_shares_transposes_and_knows_more_ops():
    best, greedy = rewrite("optimal_wins"), rewrite("optimal_wins", strategy="grappler")
    assert (transposes(best), transposes(greedy)) == (2, 3 + 2 + 1)
    assert best.after.time_s < greedy.after.time_s


@pytest.mark.parametrize(("device", "dtype", "pays"), [(V100, None, False), (V100, HALF, True), (A100, None, True)])
def test_channels_last_is_advised_only_where_tensor_cores_run(g, device, dtype, pays):
    g.op("Identity", chain(g, g.input(8, 8, 32, 32, **({"dtype": dtype} if dtype else {})), data_format="NCHW"))
    result = rewrite(g, device)
    assert (result.target, result.pays, bool(result.converted)) == ("NHWC", pays, pays)


def test_the_optimal_plan_absorbs_the_transposes_that_a_converter_left(g):
    x = g.input(2, 6, 6, 8)
    for _ in range(3):
        inner = g.conv(g.op("Transpose", x, [0, 3, 1, 2]), 1, 1, 8, 8, padding="VALID", data_format="NCHW")
        x = g.op("Relu", g.op("Transpose", inner, [0, 2, 3, 1]))
    y = g.op("Identity", x)
    converting, pruning = rewrite(g, A100), rewrite(g, V100)
    assert (transposes(converting), len(converting.converted)) == (0, 3)
    assert (transposes(pruning), len(pruning.converted)) == (2, 0)
    for result in (converting, pruning):
        assert_same_values(g.binary(), result.to_bytes(), [y])


def test_grappler_cancels_the_graphs_own_transpose_around_a_pad(g):
    padded = g.op("Pad", g.op("Transpose", g.input(2, 8, 5, 6), [0, 2, 3, 1]), [[0, 0], [1, 2], [3, 0], [0, 0]])
    y = g.op("Identity", chain(g, padded, 1))
    result = rewrite(g, strategy="grappler")
    assert transposes(result) == 1
    assert_same_values(g.binary(), result.to_bytes(), [y])


@strategies
def test_ncdhw_to_ndhwc(g, strategy):
    x = g.input(2, 4, 5, 6, 7)
    for _ in range(3):
        x = g.conv(x, 1, 2, 1, 4, 4, strides=(1, 1, 1, 1, 2), padding="VALID", data_format="NCDHW")
        x = g.op("Pad", g.op("BiasAdd", x, g.weights(4), data_format="NCHW"), [[0, 0], [0, 0], [0, 0], [1, 0], [0, 3]])
    y = g.op("Identity", g.op("Mul", x, g.weights(7)))  # this vector runs along W, not along the channels
    result = rewrite(g, A100, strategy=strategy)
    convolutions = [name for name in result.converted if name.startswith("Conv3D")]
    assert (result.source, result.target, len(convolutions), transposes(result)) == ("NCDHW", "NDHWC", 3, 2)
    assert_same_values(g.binary(), result.to_bytes(), [y])


@strategies
def test_a_node_on_another_device_is_left_alone_and_new_nodes_follow_their_neighbours(g, strategy):
    on_cpu = g.conv(chain(g, g.input(2, 6, 6, 8), device="/device:GPU:1"), 1, 1, 8, 8, padding="VALID", device="/cpu:0")
    y = g.op("Identity", chain(g, on_cpu, device="/device:GPU:1"))
    result = rewrite(g, strategy=strategy)
    assert len(result.converted) == 6
    assert on_cpu not in result.converted
    assert {reason.why for reason in result.reasons if reason.forced_by == on_cpu} >= {"it is placed on the CPU"}
    written = graph_pb2.GraphDef.FromString(result.to_bytes())
    assert "/cpu:0" not in {node.device for node in written.node if node.op == "Transpose"}
    assert_same_values(g.binary(), result.to_bytes(), [y])


@strategies
def test_a_kept_node_keeps_its_values(g, strategy):
    middle = chain(g, g.input(2, 6, 5, 8))
    y = g.op("Identity", chain(g, middle))
    result = rewrite(g, strategy=strategy, keep=middle)
    assert len(result.converted) == 6
    assert_same_values(g.binary(), result.to_bytes(), [middle, y])


def test_a_squeeze_after_global_pooling_needs_no_transpose(g):
    y = g.op(
        "Identity",
        g.op("Squeeze", g.op("Mean", chain(g, g.input(2, 6, 5, 8)), [1, 2], keep_dims=True), squeeze_dims=[1, 2]),
    )
    result = rewrite(g, strategy="grappler")
    assert transposes(result) == 1
    assert_same_values(g.binary(), result.to_bytes(), [y])


def test_the_input_graph_is_never_changed():
    graph = costmodel.load("transposes_cancel")
    before = costmodel.estimate(graph, V100).to_json()
    assert costmodel.simulate_layout(graph, V100).changed
    assert costmodel.estimate(graph, V100).to_json() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "NHWC", "target": "NCDHW"}, "only be converted to NCHW"),
        ({"keep": ["outptu"]}, "did you mean 'output'"),
    ],
)
def test_a_wrong_request_is_refused(options, message):
    with pytest.raises(CostModelError, match=message):
        rewrite("transposes_cancel", **options)


@pytest.mark.parametrize(
    ("sample", "device", "has_any"),
    [
        ("resnet50", "a100-sxm-80gb", False),  # NHWC, which its tensor cores prefer
        ("resnet50", "v100-sxm2", True),  # in fp32 it prefers NCHW
        ("mobilenet_v2", "v100-sxm2", False),  # NCHW
        ("bert_base", "a100-sxm-80gb", True),  # no convolution, but transposes of its own
        ("gpt_pytorch", "a100-sxm-80gb", True),  # whose transposes are views
    ],
)
def test_the_cut_is_skipped_only_where_it_would_change_nothing(sample, device, has_any):
    estimate = costmodel.estimate(costmodel.load(sample), device)
    plan = optimal.plan(request_for(estimate.graph, "gpu"), estimate.device, find_data_formats(estimate.graph))
    assert has_transposes(estimate) is has_any
    assert has_any or not (plan.crossings or plan.absorbed)
