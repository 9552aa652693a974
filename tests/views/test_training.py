"""The pictures and the sentences of a training plan."""

from dataclasses import replace
from itertools import pairwise

import pytest

import costmodel
from costmodel.analysis.modules import module_tree
from costmodel.analysis.sweep import over_sizes
from costmodel.analysis.training_plans import duration, scaling, training_plans
from costmodel.views import training, training_memory, training_text
from costmodel.views.plans import view_of
from costmodel.views.report import Wording, report

OPTIONS = {"mixed_precision": "bf16", "dp": 4, "pp": 2, "accumulate": 8, "recompute": "full"}


def gpt2(batch=2):
    return costmodel.load("gpt2-124m", batch=batch, dims={"sequence": 512})


@pytest.fixture(scope="module")
def step():
    return costmodel.training(gpt2(), "h100-sxm", **OPTIONS)


def test_the_timelines_parts_follow_one_another_to_the_end_of_the_step(step):
    (bars,) = training.timeline(step.plan).data
    assert list(bars.y) == list(training_text.PARTS.values())
    spans = [(start, start + length) for start, length in zip(bars.base, bars.x, strict=True)]
    assert all(first[1] == pytest.approx(second[0]) for first, second in pairwise(spans))
    assert (spans[0][0], spans[-1][1]) == (0, pytest.approx(step.time_s))


def test_waits_are_no_part_of_the_forward_pass(step):
    tree = module_tree(step)
    assert {tree.phase_of(op.id) for op in step.launched if op.category == "waiting"} == {"waiting"}


def test_a_whole_run_takes_its_tokens_over_the_throughput(step):
    plan = replace(step.plan, tokens_per_s=1e6, step_s=2.0)
    figures = training_text.run_figures(duration(plan, tokens=864e9), price_an_hour=2.5)
    # 864,000 s are 10 days, in which 8 devices work 1,920 hours.
    assert [value for _, value, _ in figures] == ["10 days", "1,920", "432,000", "4,800"]


def test_the_report_has_the_whole_run_if_it_is_given_a_length(step):
    day_of_tokens = 86_400 * step.plan.tokens_per_s
    page = report(step, wording=Wording(tokens=10 * day_of_tokens, samples=1))
    assert "<b>10 days</b>" in page
    assert "Device-hours</span><b>1,920</b>" in page  # 8 devices × 240 hours


def test_the_plans_of_a_small_model_spread_over_their_chart(step):
    figure = training.time_against_memory(training_plans(step, 2, 4, keeps_batch=True))
    left, right = figure.layout.xaxis.range
    peaks = [peak for marks in figure.data for peak in marks.x]
    assert left <= min(peaks) < max(peaks) <= right
    assert max(peaks) - min(peaks) > (right - left) / 2


def test_only_a_mask_gives_a_second_mfu_and_only_a_configuration_has_tokens(step):
    def labels(result):
        return [label for label, _, _ in view_of(result).key_figures(price_an_hour=1)]

    assert {"Tokens/s", "Unmasked MFU", "A billion tokens"} <= set(labels(step))
    dense = costmodel.training(costmodel.load("dense_layer"))
    assert labels(dense) == ["Step", "Samples/s", "MFU", "Memory", "A million samples"]
    assert "unknown error" in view_of(dense).trust


def test_the_modules_together_hold_18_bytes_a_parameter_whatever_the_plan(step):
    bars = [trace for trace in training_memory.of_whole_model(step).data if trace.name != "saved activations"]
    assert sum(sum(trace.x) for trace in bars) == pytest.approx(18 * 124.4e6, rel=0.01)


def test_the_scaling_curve_ends_where_a_replica_has_one_sample(step):
    curves = {trace.name: trace for trace in training.scaling_curves(scaling(step), step.plan).data}
    assert curves["the batch stays 64"].x[-1] == 64 * 2  # replicas of two stages
    assert (curves["this plan"].x, curves["this plan"].y) == ((8,), (step.plan.tokens_per_s,))


def test_a_sweep_counts_the_samples_of_the_whole_plan(step):
    found = over_sizes("batch", lambda size: step.scenario.on(gpt2(size)), step.device)
    assert found.points[1].per_s == pytest.approx(2 * 4 * 8 / step.time_s)


def test_the_search_has_a_mark_for_each_plan_that_fits(step):
    found = costmodel.training_plans(step, devices=4, global_batch=8)
    *kinds, fastest = training.time_against_memory(found).data
    assert sorted(time_s for trace in kinds for time_s in trace.y) == [one.plan.step_s for one in found.plans]
    assert fastest.y == (found.plans[0].plan.step_s,)


def test_the_report_leads_with_the_plan(step):
    page = report(step)
    assert "<h2>Training</h2>" in page
    assert "a step of 64 samples takes" in page
    assert "PaLM" in page  # the convention of its MFU
