"""A profiler's trace in the dashboard's state."""

from urllib.parse import parse_qs

import pytest

from costmodel import findings
from costmodel.analysis.compare import compare
from costmodel.hardware.catalog import DEFAULT_DEVICE
from costmodel.ui import baselines, link
from costmodel.ui.comparing import NOW
from tests.traces import two_layers


@pytest.fixture
def state():
    return link.restore(parse_qs("sample=dense_layer&device=t4&fusion=auto"))


def test_a_trace_starts_on_its_own_device_without_the_what_ifs_that_need_edges(state):
    state.open_file("trace.json", two_layers().bytes())
    assert (state.device.id, state.scenario.settings, state.estimate.trace.times) == ("h100-sxm", {}, "expected")
    assert any("no edges" in message.text and "fused" in message.text for message in state.messages)


def test_the_chosen_device_stands_in_for_one_that_is_not_listed(state):
    state.open_file("trace.json", two_layers("NVIDIA Z9000").bytes())
    assert (state.device.id, state.estimate.trace.times) == ("t4", "expected")


def test_a_cpu_traces_device_ends_with_it(state):
    state.open_file("trace.json", two_layers(gpu=None).bytes())
    assert state.device.kind == "cpu"
    state.open_sample("dense_layer")
    assert state.device.id == DEFAULT_DEVICE


def test_a_link_keeps_its_device_for_the_trace_that_it_waits_for():
    state = link.restore(parse_qs("upload=1&device=t4"))
    state.open_file("trace.json", two_layers().bytes())
    assert (state.device.id, state.estimate.trace.times) == ("t4", "scaled")


def test_a_second_trace_is_compared_as_it_was_measured(state):
    state.open_file("a.json", two_layers().bytes())
    baselines.open_baseline(state, "b.json", two_layers("Tesla T4", slowness=2).bytes())
    result = compare(state.sides.baseline, state.sides.estimate(NOW))
    assert (result.a.time_s, result.b.time_s) == pytest.approx((1730e-6, 930e-6))


def test_a_finding_is_applied_to_the_measured_times(state):
    state.open_file("trace.json", two_layers().bytes())
    (finding,) = findings(state.estimate).found
    baselines.apply_finding(state, finding)
    result = compare(state.sides.baseline, state.estimate)
    assert (result.a.time_s, result.b.time_s) == pytest.approx((930e-6, finding.after.time_s))
