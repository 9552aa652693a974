"""Graphs that TensorFlow built: `v1` with frames and Switch nodes, `v2` with While and If."""

import pytest

import costmodel
from tests.graphs import DATA, FLOAT, INT32

TAP = 2 * 8 * 6 * 4 * 4  # the multiply-adds of one filter position, for the test image
versions = pytest.mark.parametrize("version", ["v1", "v2"])


def estimate(name, **options):
    return costmodel.estimate(costmodel.load(DATA / f"{name}.pb.gz", **options))


def statuses(result):
    return {op.status for op in result.launched if op.macs}


def on_images(result):
    """The totals without the loop's own counter."""
    ops = [op for op in result.launched if not op.node.operation.folded]
    return [sum(getattr(op, key) for op in ops) for key in ("macs", "useful_macs", "flops", "bytes")]


@versions
def test_a_loop_costs_what_its_unrolled_twin_costs(version):
    loop, unrolled = estimate(f"loop_{version}"), estimate("unrolled")
    assert on_images(loop) == on_images(unrolled)
    assert loop.time_s == pytest.approx(unrolled.time_s, rel=1e-4)
    assert (loop.totals.macs, statuses(loop)) == ((1 + 5) * 9 * TAP, {"exact"})


@versions
@pytest.mark.parametrize(("name", "convolutions"), [("nested_loop", 1 + 5 * 3), ("loop_gradient", 5 * 3)])
def test_trips_multiply_and_carry_over_to_the_gradient(version, name, convolutions):
    result = estimate(f"{name}_{version}")
    assert (result.totals.macs, statuses(result)) == (convolutions * 9 * TAP, {"exact"})


@versions
def test_a_loop_that_the_data_ends_runs_once_unless_the_user_says(version):
    assumed, given = estimate(f"open_loop_{version}"), estimate(f"open_loop_{version}", trips={"loop": 10})
    assert (assumed.totals.macs, statuses(assumed)) == (2 * 9 * TAP, {"exact", "approximate"})
    assert any("'loop'" in warning and "--trips" in warning for warning in assumed.warnings)
    assert (given.totals.macs, statuses(given)) == (11 * 9 * TAP, {"exact"})


@versions
def test_a_scan_runs_once_for_each_row_and_stacks_its_results(version):
    result = estimate(f"scan_{version}", batch=7)
    assert (result.totals.macs, statuses(result)) == (7 * 2 * 4 * 4, {"exact"})
    assert result.by_id["y"].node.outputs[0].shape == (7, 2, 4)


@pytest.mark.parametrize(("name", "taps"), [("branch_v1", 9 + 25 + 9), ("branch_v2", 9 + 25 + 9), ("case_v2", 9 + 25)])
def test_an_undecided_branch_costs_its_dearest_arm_and_says_so(name, taps):
    result = estimate(name)
    assert result.totals.macs == taps * TAP
    assert any("dearest arm" in warning for warning in result.warnings)


@versions
def test_a_decided_branch_costs_the_arm_that_is_taken(version):
    result = estimate(f"decided_branch_{version}")
    assert (result.totals.macs, statuses(result)) == ((9 + 1 + 9) * TAP, {"exact"})
    assert [op.count for op in result.ops if op.op == "Conv2D"].count(0) == 1


@pytest.mark.parametrize(
    ("name", "taps"), [("if_after_frame", 5 * 9 + 1), ("if_in_frames", 5 * 3 * 1), ("while_in_frames", 5 * 3 * 2 * 9)]
)
def test_a_graph_may_have_if_and_while_as_well_as_frames(name, taps):
    result = estimate(name)
    assert (result.totals.macs, statuses(result)) == (taps * TAP, {"exact"})


@versions
def test_a_branchs_gradient_knows_the_shapes_that_the_forward_arm_saved(version):
    result = estimate(f"branch_gradient_{version}")
    assert result.by_id["y"].node.outputs[0].shape == (3, 3, 4, 4)
    assert result.totals.macs == 3 * 9 * TAP


@pytest.mark.parametrize(
    ("start", "test", "bound", "update", "step", "python"),
    [
        (2, "Less", 11, "AddV2", 3, range(2, 11, 3)),
        (2, "LessEqual", 11, "AddV2", 3, range(2, 12, 3)),
        (9, "Greater", 0, "Sub", 2, range(9, 0, -2)),
        (9, "GreaterEqual", 1, "Sub", 2, range(9, 0, -2)),
        (0, "NotEqual", 12, "AddV2", 4, range(0, 12, 4)),
        (5, "Less", 5, "AddV2", 1, range(0)),
    ],
)
def test_trip_counts_equal_pythons(g, start, test, bound, update, step, python):
    def enter(value, constant=True):
        return g.op("Enter", value, frame_name="loop", is_constant=constant, T=INT32)

    counter = g.op("Merge", enter(start, False), "next", N=2)
    switch = g.op("Switch", counter, g.op("LoopCond", g.op(test, counter, enter(bound))))
    g.op("NextIteration", g.op(update, switch + ":1", enter(step), name="step"), name="next")
    zeros = g.op("Fill", g.op("Pack", g.op("Abs", g.op("Exit", switch)), N=1), g.input(), T=FLOAT)
    assert g.cost("step").count == len(python)
    final = start + len(python) * step * (-1 if update == "Sub" else 1)
    assert g.cost(zeros).node.outputs[0].shape == (abs(final),)


def test_the_lstm_sample_counts_each_of_its_twenty_steps():
    result = costmodel.estimate(costmodel.load("lstm"))
    assert {op.count for op in result.ops if op.macs and op.node.region} == {20}
    assert result.totals.macs == 4_590_080  # TensorFlow's Grappler, on the same model unrolled


def test_a_state_that_the_first_trip_broadcasts_counts_at_its_settled_shape(g):
    def enter(value, constant=True):
        return g.op("Enter", value, frame_name="loop", is_constant=constant)

    counter, state = g.op("Merge", enter(0, False), "i", N=2), g.op("Merge", enter(g.weights(1, 4), False), "h", N=2)
    test = g.op("LoopCond", g.op("Less", counter, enter(10)))
    g.op("NextIteration", g.op("AddV2", g.op("Switch", counter, test) + ":1", enter(1)), name="i")
    product = g.op("MatMul", g.op("Switch", state, test) + ":1", enter(g.weights(4, 4)))
    g.op("NextIteration", g.op("AddV2", product, enter(g.input(8, 4))), name="h")
    assert (g.cost(product).macs, g.cost(product).status) == (10 * 8 * 4 * 4, "approximate")
