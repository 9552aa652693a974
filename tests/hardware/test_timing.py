import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

import costmodel
from costmodel import devices, load_device, ops
from costmodel.analysis import explain
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.layout import DataFormat
from costmodel.graph.record import changed
from costmodel.graph.tensor import FLOAT16, FLOAT32, INT8, Tensor
from costmodel.hardware import catalog, probes, timing
from costmodel.hardware.parameters import Evidence
from costmodel.transforms.precision import PRECISIONS
from tests.built import conv, cost_of, relu

SHEET = """
memory_gb = 1
memory_bandwidth_gbs = 100
launch_overhead_us = 2
layout.vector = "channels_first"
peak_tflops.vector.fp32 = 1
"""
NCHW = DataFormat.CHANNELS_FIRST
PLAIN = {"compute_efficiency": 0.5, "memory_efficiency": 0.8, "overlap": 1}


def device(kind, **parameters):
    """1 TFLOP/s and 100 GB/s, of which it sustains 50% and 80%; arithmetic and traffic add."""
    lines = "".join(f"{key} = {value}\n" for key, value in (PLAIN | parameters).items())
    return catalog.parse_device(f"{SHEET}[time.{kind}]\n{lines}".encode(), "round.toml")


def test_a_matmul_step_by_step():
    on = device("matmul_vector", tile=128, tile_waste=0.5, ramp=25, step_ns=10, setup_us=1)
    once = probes.matmul(1, 100, 256, 100, on)
    compute = 2 * 100 * 256 * 100 / 1e12
    memory = 4 * (100 * 100 + 100 * 256 + 100 * 256) / 100e9
    # 100 rows round up to 128, half of which is paid: 1.14. The ramp adds 25 steps to 100: 1.25.
    arithmetic = compute / 0.5 * 1.14 * 1.25 + 100 * 10e-9
    assert once.roofline_s == approx(compute)
    assert once.time_s == approx(arithmetic + memory / 0.8 + 3e-6)


def test_overlap_is_a_norm_of_the_two_times():
    once = probes.matmul(1, 60, 60, 60, device("matmul_vector", overlap=2))
    # 2 × 60³ FLOP at 0.5 TFLOP/s is 864 ns, and 3 × 60² × 4 B at 80 GB/s is 540 ns.
    assert once.work_s == approx((864**2 + 540**2) ** 0.5 * 1e-9)
    assert once.bound == "overhead"


def test_eager_adds_dispatch_and_nothing_else():
    on = device("matmul_vector", dispatch_us=30)
    compiled, eager = (probes.matmul(1, 8, 8, 8, on.under(runtime=runtime)) for runtime in ("compiled", "eager"))
    assert eager.time_s - compiled.time_s == approx(30e-6)
    assert eager.roofline_s == compiled.roofline_s


def test_scaling_moves_the_bound():
    before, after = (probes.matmul(1, 64, 64, 64, load_device().scaled(*by)) for by in ((1, 1), (2, 4)))
    assert (before.compute_s / after.compute_s, before.memory_s / after.memory_s) == approx((2, 4))


def test_winograd_is_only_for_3x3_at_stride_1_and_the_panel_says_so():
    on = device("convolution_vector", winograd_efficiency=0.5, winograd_passes=0)
    g = GraphBuilder()
    x = g.input("x", (1, 256, 32, 32))
    plain, strided = (cost_of(g, conv(g, x, 3, 256, stride=stride, data_format=NCHW), on) for stride in (1, 2))
    once, other = plain.timing, strided.timing
    # 36 products for a patch in place of 4 × 4 × 9 = 144: a quarter.
    assert once.work_s == approx(once.compute_s / 4 / 0.5 + once.memory_s / 0.8)
    assert other.work_s == approx(other.compute_s / 0.5 + other.memory_s / 0.8)
    assert "or Winograd" in [name for name, *_ in explain.time_rows(plain, on)]


def test_layout_changes_a_convolution_by_its_hidden_transposes_alone():
    on = device("convolution_vector", relayout_passes=0.5, relayout_slowdown=0.25)
    g = GraphBuilder()
    last = conv(g, g.input("x", (2, 10, 10, 8)), 1, 16).port.node
    first = conv(g, g.input("x", (2, 8, 10, 10)), 1, 16, data_format=NCHW).port.node
    result = costmodel.estimate(g.build(last, first), on)
    # Two launches, half a pass over 200 × (8 + 16) floats each way, and a quarter of 2 × 200 × 8 × 16 FLOP.
    hidden = 2 * 2e-6 + 0.5 * 2 * 4800 * 4 / 100e9 + 0.25 * 51200 / 1e12
    assert result.by_id[last].time_s - result.by_id[first].time_s == approx(hidden)
    for node in (result.by_id[last].node, result.by_id[first].node):
        operands = result.graph.operands(node)
        costs = [timing.hidden_transposes_s(node.operation, operands, data_format, on) for data_format in DataFormat]
        assert dict(zip(DataFormat, costs, strict=True)) == approx(
            {DataFormat.CHANNELS_FIRST: 0, DataFormat.CHANNELS_LAST: hidden}
        )


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda g, x: conv(g, x, 3, 8), "convolution_matrix"),
        (lambda g, x: conv(g, x, 3, 8, groups=2), "grouped"),
        (lambda g, x: conv(g, x, 3, 8, groups=8), "depthwise"),
        (lambda g, x: g.apply(ops.softmax, x), "reduction"),
        (lambda g, x: g.apply(ops.pool, x, reducer="max", windows=[ops.window(6, 2)] * 2, axes=(1, 2)), "pooling"),
        (lambda g, x: g.apply(relu, x), "elementwise"),
        (lambda g, x: g.apply(ops.transpose, x, permutation=(0, 3, 1, 2)), "movement"),
    ],
)
def test_kinds_of_kernel(build, kind):
    g = GraphBuilder()
    assert cost_of(g, build(g, g.input("x", (2, 6, 6, 8)))).timing.kind == kind


def test_an_empty_matmul_pays_only_its_launch():
    assert probes.matmul(1, 0, 0, 0, device("matmul_vector", step_ns=0)).time_s == approx(2e-6)


sides = st.integers(1, 20_000)


@given(st.sampled_from(devices()), st.sampled_from([FLOAT16, FLOAT32]), sides, sides, sides)
def test_a_matmul_never_beats_the_bound_and_never_gains_from_growing(on, dtype, m, n, k):
    once = probes.matmul(1, m, n, k, on, dtype)
    assert once.time_s > once.roofline_s
    for larger in ((2, m, n, k), (1, m + 1, n, k), (1, m, n + 1, k), (1, m, n, k + 1)):
        assert probes.matmul(*larger, on, dtype).time_s >= once.time_s * (1 - 1e-12)


@pytest.mark.parametrize(("name", "best"), [("a100-sxm-80gb", 0.87), ("h100-sxm", 0.80)])
def test_a_large_matmul_is_a_little_under_the_best_that_a_shape_search_found(name, best):
    """The shares of the peak are from Stas Bekman's ml-engineering, which the fit never saw."""
    once = probes.matmul(1, 8192, 8192, 8192, load_device(name), FLOAT16)
    assert 0.8 * best < once.roofline_s / once.time_s < best


WITH_TENSOR_CORES = f"{SHEET}cores = 4\npeak_tflops.matrix = {{fp16 = 10, fp8 = 20}}\n"
FP8 = PRECISIONS["fp8"]


def gpu(kind, **parameters):
    """The same device with four cores, 10 TFLOP/s in fp16 and 20 in fp8."""
    lines = "".join(f"{key} = {value}\n" for key, value in (PLAIN | parameters).items())
    return catalog.parse_device(f"{WITH_TENSOR_CORES}[time.{kind}]\n{lines}".encode(), "round.toml")


def test_a_fifth_tile_on_four_cores_takes_a_whole_second_wave():
    on = gpu("matmul_matrix", wave_waste=1, wave_us=3)
    for tiles, waves in ((4, 1), (5, 2), (8, 2)):
        once = probes.matmul(1, 128 * tiles, 128, 64, on, FLOAT16)
        wave_s = 4 * 2 * 128 * 128 * 64 / 5e12 + 3e-6
        assert once.work_s == approx(waves * wave_s + once.memory_s / 0.8)


def test_a_replayed_graph_halves_a_gpus_launch_and_has_no_host():
    once = probes.matmul(1, 8, 8, 8, device("matmul_vector", setup_us=3).under(runtime="cuda-graph"))
    assert (once.launch_s, once.dispatch_s) == (approx(1e-6 + 3e-6), 0)


def test_narrow_weights_are_widened_once_for_each_tile_of_rows():
    on = gpu("matmul_matrix", vector_flops=2)
    for rows, widenings in ((1, 1), (512, 4)):
        operands = Tensor(FLOAT16, (rows, 1000)), Tensor(INT8, (1000, 1000))
        once = probes.time(ops.matmul(*operands), operands, on)
        assert once.work_s == approx(once.compute_s / 0.5 + widenings * 2 * 10**6 / 1e12 + once.memory_s / 0.8)
        assert once.evidence == Evidence(None, "weights that are widened in the kernel")


def test_an_fp8_matmul_pays_for_scaling_its_input_unless_it_does_that_itself():
    on, g = gpu("matmul_fp8", preparation_passes=3), GraphBuilder()
    operands = Tensor(FP8, (100, 1000)), Tensor(FP8, (1000, 10))
    in_a_wide_model = ops.matmul(*operands).giving([Tensor(FLOAT16, (100, 10))])
    g.apply(ops.matmul, g.input("x", (100, 1000), FLOAT16), g.parameter("w", (1000, 10), FLOAT16), name="y")
    quantising = costmodel.estimate(costmodel.what_if(g.build("y"), weights="fp8", activations="fp8"), on)
    for once, extra_s in (
        (probes.time(in_a_wide_model, operands, on), 3 * 100 * 1000 / 100e9),
        (probes.time(ops.matmul(*operands), operands, on), 0),
        (quantising.by_id["y"].timing, 0),
    ):
        assert once.work_s == approx(once.compute_s / 0.5 + once.memory_s / 0.8 + extra_s)


def attention(on, queries, keys, **mask):
    """Two sequences, with eight heads of depth 64 that share two heads of keys."""
    operands = Tensor(FLOAT16, (2, 8, queries, 64)), *[Tensor(FLOAT16, (2, 2, keys, 64))] * 2
    return probes.time(ops.attention(*operands, **mask), operands, on)


def test_causal_attention_step_by_step():
    once = attention(gpu("attention", vector_flops=5, wave_us=2, preparation_passes=1), 256, 256, causal=True)
    scores = 2 * 8 * 256 * 257 // 2
    waves = 2 * 8 * 2 // 4  # each head has two tiles of 128 queries
    prepared_bytes = 2 * 256 * (8 + 2) * (64 + 64) * 2
    arithmetic_s = once.compute_s / 0.5 + 5 * scores / 1e12 + waves * 2e-6
    assert once.work_s == approx(arithmetic_s + once.memory_s / 0.8 + prepared_bytes / 100e9)


def test_in_decode_heads_that_share_keys_share_a_tile_and_a_window_shortens_the_sums():
    once = attention(load_device(), 1, 4096, causal=True, window=128)
    assert once.kind == "attention_decode"
    assert (once.kernel.matrices, once.kernel.rows, once.kernel.depth) == (2 * 2, 4, 128)


def test_only_the_experts_that_tokens_pick_at_random_are_read():
    operands = Tensor(FLOAT16, (4, 100)), Tensor(FLOAT16, (4, 100, 100))
    operation, on = ops.grouped_matmul(*operands), gpu("experts")
    # Four tokens miss an expert with a chance of (3/4)⁴. The rows and the results are 2 × 800 bytes.
    moved = (1 - 0.75**4) * 4 * 20_000 + 1600
    once = probes.time(operation, operands, on)
    assert once.work_s == approx(once.compute_s / 0.5 + moved / 80e9)
    assert probes.time(changed(operation, assumed=""), operands, on).kernel.unread_s == 0


def test_a_files_own_parameters_for_matmuls_hold_for_the_special_kinds_that_it_lacks():
    on = gpu("matmul_matrix")
    for once in (attention(on, 256, 256, causal=True), attention(on, 1, 256), probes.matmul(1, 9, 9, 9, on, FP8)):
        assert once.kind == "matmul_matrix"
        assert once.work_s == approx(once.compute_s / 0.5 + once.memory_s / 0.8)
