import pytest

from costmodel import estimate, load_device, ops
from costmodel.analysis import explain
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.record import changed
from costmodel.graph.tensor import BFLOAT16, FLOAT16, FLOAT32, INT8, Tensor
from costmodel.hardware import catalog, probes
from costmodel.hardware.parameters import Evidence
from costmodel.pricing.estimate import op_error
from costmodel.pricing.run import run
from costmodel.pricing.scenario import Scenario
from tests.built import conv, cost_of, one_op, relu

FILE = b"""
memory_gb = 1
memory_bandwidth_gbs = 100
launch_overhead_us = 0
peak_tflops.vector.fp32 = 1e6
time.elementwise = {error = 0.1}
time.reduction = {error = 0.3}
"""


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("h100-sxm", "fitted on this device; expect an error of about ±"),
        ("h200-sxm", "borrowed from NVIDIA H100 SXM5 80GB; expect an error of about ±"),
        (
            "mi300x",
            "the unrelated NVIDIA A100 SXM4 80GB; few timings resemble these ops, so the error is not known",
        ),
        ("epyc-7763", "guessed; few timings resemble these ops, so the error is not known"),
    ],
)
def test_the_sentence_says_whose_parameters_and_what_error(device, words):
    graph = one_op(ops.matmul, (4096, 4096), (4096, 4096), dtype=FLOAT16)
    assert words in explain.time_error(estimate(graph, device))


def test_errors_are_averaged_by_time_and_unchecked_time_is_named():
    g = GraphBuilder()
    x = g.input("x", (1000, 1000))
    results = [g.apply(ops.pointwise, name, x) for name in ("relu", "neg", "abs")]
    graph = g.build(*results, g.apply(ops.softmax, x), g.apply(ops.transpose, x, permutation=(1, 0)))
    # Five ops that move the same bytes: (3 × 10% + 30%) / 4, and the transpose has no error of its own.
    sentence = explain.time_error(estimate(graph, catalog.parse_device(FILE, "mine.toml")))
    assert sentence.endswith("about ±15%, though 20% of the time is in ops unlike any that were timed.")


def test_the_steps_lead_from_the_bound_to_the_expected_time():
    g, device = GraphBuilder(), load_device("v100-sxm2")
    op = cost_of(g, conv(g, g.input("x", (8, 56, 56, 64)), 1, 256), device)
    steps = {name: time for name, _, time in explain.time_rows(op, device)}
    assert steps["Roofline bound"] == max(steps["Compute"], steps["Memory"])
    assert max(steps["Arithmetic"], steps["Traffic"]) < steps["Kernel"] < steps["Arithmetic"] + steps["Traffic"]
    assert steps["Expected time"] == pytest.approx(steps["Kernel"] + steps["+ Launch"] + steps["+ Hidden transposes"])


def test_no_error_is_claimed_for_kernels_far_smaller_than_any_timed():
    """NeuSight's elementwise timings start at 67 MB."""
    device = load_device("t4")
    small, large = (estimate(one_op(relu, (size,)), device).by_id["y"] for size in (1000, 10**8))
    assert op_error(small, device) is None
    assert op_error(large, device) == device.fit("elementwise").error


def matmul(side, dtype):
    return one_op(ops.matmul, (side, side), (side, side), dtype=dtype)


@pytest.mark.parametrize(
    ("graph", "gap", "is_known"),
    [
        (matmul(4096, FLOAT32), "tf32", True),
        (matmul(4096, INT8), "int8", False),
        (matmul(8, FLOAT16), "so small a kernel", False),
        (matmul(2**20, FLOAT16), "so large a kernel", False),
        (one_op(ops.attention, *[(1, 8, 4096, 128)] * 3, window=128, dtype=FLOAT16), "a sliding window", False),
        (one_op(ops.attention, *[(1, 8, 4096, 576)] * 3, dtype=FLOAT16), "heads deeper than 256", False),
    ],
)
def test_a_kernel_outside_the_timings_is_not_called_fitted(graph, gap, is_known):
    result = estimate(graph, "h100-sxm")
    panel = " ".join(working for _, working, _ in explain.time_rows(result.by_id["y"], result.device))
    assert f"the timings don't cover {gap}" in panel
    assert "fitted" not in panel + explain.time_error(result)
    assert (result.time_error is not None) == is_known


def test_attention_has_an_error_of_its_own_and_its_gradient_has_none():
    device, x = load_device("h100-sxm"), Tensor(BFLOAT16, (1, 8, 4096, 128))
    forward = ops.attention(x, x, x, causal=True)
    backward = changed(forward, work=changed(forward.work, gradient=True))
    assert probes.time(forward, [x] * 3, device).evidence == Evidence(device.fit("attention").error, "")
    assert probes.time(backward, [x] * 3, device).evidence == Evidence(None, "attention's gradient")


def test_the_gradient_of_experts_weights_has_no_error():
    g = GraphBuilder()
    y = g.apply(ops.grouped_matmul, g.input("x", (8192, 4096), BFLOAT16), g.parameter("w", (8, 4096, 2048), BFLOAT16))
    result = run(g.build(y), Scenario(train=True), load_device("h100-sxm"))
    gaps = [op.timing.evidence.gap for op in result.launched if op.macs]
    assert gaps == ["", "the gradient of experts' weights"]
