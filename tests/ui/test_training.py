"""Training plans in the dashboard's state, driven without Streamlit."""

import json

import pytest

import costmodel
from costmodel.analysis.compare import compare
from costmodel.analysis.findings import run_trials
from costmodel.analysis.layout import layout_of
from costmodel.ui import baselines, link
from costmodel.ui.comparing import PLAIN
from costmodel.ui.switching import leave_plan, serve, train
from costmodel.ui.training_sizes import Sizes, set_size
from costmodel.views import training_text
from tests.graphs import FLOAT, QUINT8, GraphDefWriter
from tests.ui.test_state import dense, opened, with_upload


def training(query):
    state = opened(query)
    train(state)
    return state


def said(state):
    return " ".join(f"{message.kind}: {message.text}" for message in state.messages)


def test_a_model_that_fits_starts_on_one_device_and_one_that_doesnt_on_more():
    small, large = training("sample=gpt2-124m"), training("sample=llama-3.1-8b")
    assert (small.estimate.plan.devices, said(small)) == (1, "")
    assert small.scenario.mixed_precision == large.scenario.mixed_precision == "bf16"
    # 8 billion × 18 bytes are 145 GB, which would leave two devices of 80 GiB hardly any room.
    assert (large.estimate.plan.devices, large.estimate.plan.fits) == (4, True)
    assert "starts with a plan for 4 devices" in said(large)


def test_a_split_keeps_the_devices_and_the_global_batch():
    state = training("sample=gpt2-124m&train=1&dp=16&accumulate=4")
    for name, size in (("tp", 2), ("pp", 4), ("batch", 2)):
        set_size(state, name, size)
    assert (state.estimate.plan.devices, state.estimate.plan.global_batch, said(state)) == (16, 64, "")
    assert (state.scenario.dp, state.scenario.accumulate) == (16 // (2 * 4), 64 // (2 * 2))
    assert Sizes.of(state.estimate).summary == "2 replicas of 8 devices × 16 micro-batches × 2 samples"


def test_sizes_that_have_to_move_say_so():
    state = training("sample=gpt2-124m")
    set_size(state, "tp", 4)
    assert "the devices went from 1 to 4" in said(state)
    set_size(state, "devices", 32)
    assert "the global batch went from 1 to 8" in said(state)
    set_size(state, "tp", 1)
    set_size(state, "devices", 1)
    assert (state.estimate.plan.devices, state.estimate.plan.global_batch) == (1, 32)


@pytest.mark.parametrize(
    ("name", "size", "nearest"),
    [
        ("devices", 10, "Try 8 or 12."),  # groups of tp 4
        ("global_batch", 5, "Try 4 or 6."),  # 2 replicas
        ("tp", 8, "Try 6 or 12."),  # 12 heads
        ("pp", 5, "Try 4 or 6."),  # 12 layers
    ],
)
def test_a_size_that_doesnt_divide_is_refused_with_the_nearest(name, size, nearest):
    state = training("sample=gpt2-124m&train=1&dp=2&tp=4")
    before = state.estimate
    set_size(state, name, size)
    (message,) = state.messages
    assert (message.place, message.kind, state.estimate) == ("plan", "error", before)
    assert nearest in message.text
    assert "--" not in message.text


def test_serving_training_and_one_pass_each_keep_their_own_sizes():
    state = opened("sample=gpt2-124m&dim=sequence=256&dim=past=100")
    one_pass = state.scenario
    serve(state)
    state.set_plan(batch=64, weights="int4", tp=2)
    served = state.scenario
    train(state)
    assert state.scenario.sizes == {("dims", "batch"): 1, ("dims", "sequence"): 256}
    assert (state.scenario.weights, state.scenario.tp) == (None, None)
    set_size(state, "pp", 3)
    set_size(state, "batch", 4)
    trained = state.estimate.plan

    serve(state)
    assert state.scenario.settings == served.settings
    train(state)
    assert state.estimate.plan == trained
    leave_plan(state)
    assert state.scenario.settings == one_pass.resized({("dims", "batch"): 4}).settings
    train(state)
    assert state.estimate.plan == trained


def test_another_model_ends_the_plan():
    state = training("sample=gpt2-124m")
    set_size(state, "tp", 4)
    state.open_sample("dense_layer")
    assert (state.estimate.plan, state.scenario.train, state.has_error("sample")) == (None, False, False)


@pytest.mark.parametrize(
    ("sample", "reason"), [("training_step", "already trains"), ("transformer_cpu_trace", "is a profiler's trace")]
)
def test_what_cannot_be_planned_stays_as_it_is_and_is_told_why(sample, reason):
    state = training(f"sample={sample}")
    assert (state.estimate.plan, state.scenario.train, said(state)) == (None, False, "")
    assert reason in training_text.why_no_plan(state.estimate)


def test_a_link_holds_the_plan_of_any_graph_and_the_length_of_the_run():
    state = with_upload(dense(), "batch=4&train=1&dp=8&zero=2&accumulate=3&samples=2e6")
    assert (state.estimate.plan.global_batch, state.view.samples) == (4 * 8 * 3, 2e6)
    assert "samples=2000000" in link.query_of(state, "Training")

    state = training("sample=dense_layer")
    set_size(state, "devices", 8)
    assert opened(link.query_of(state, "Training")).estimate.plan == state.estimate.plan


def test_a_saved_plan_opens_with_its_figures():
    state = training("sample=gpt2-124m&train=1&dp=8")
    plan = state.estimate.plan
    state.open_file("plan.json", json.dumps(state.estimate.to_json()).encode())
    train(state)
    assert (state.graph, state.estimate.plan) == (None, plan)


def test_plans_are_compared_by_their_global_batch():
    state = training("sample=gpt2-124m&train=1&mixed-precision=bf16&dp=2&accumulate=4")
    assert state.sides.estimate(PLAIN).plan.global_batch == 8
    before = state.estimate
    found = run_trials(before, state.at_batch()).found
    baselines.apply_finding(state, next(finding for finding in found if finding.options.get("batch") == 2))
    assert compare(before, state.estimate).per_sample_s is None  # both steps have 8 samples

    set_size(state, "global_batch", 16)
    assert compare(before, state.estimate).per_sample_s == (before.time_s / 8, state.estimate.time_s / 16)


def test_the_remedy_for_a_pipeline_is_no_zero_stage_that_frameworks_lack():
    # Eight stages of 70 billion parameters: ZeRO 3 would make them fit, and ZeRO 1 doesn't.
    state = training("sample=llama-3.1-70b&train=1&mixed-precision=bf16&dp=4&pp=8&accumulate=8")
    too_large = run_trials(state.estimate, None).found[0]
    assert too_large.kind == "memory"
    assert too_large.options.get("zero") not in ("2", "3")


def test_a_layout_rewrite_isnt_credited_with_the_other_micro_batches():
    state = training("sample=transposes_cancel&train=1&dp=2&accumulate=8")
    alone = costmodel.estimate(state.scenario.without_plan().on(state.graph), state.device)
    assert layout_of(state.estimate).before.time_s == alone.time_s


def test_what_was_said_of_the_serving_plan_ends_with_it():
    state = opened("sample=llama-3.1-8b&device=t4&train=1&mixed-precision=fp16&dp=1&no-such=1")
    serve(state)
    assert "starts split" in said(state)
    train(state)
    assert [message.place for message in state.messages] == ["link"]


def test_a_quantised_model_is_trained_once_it_has_adapters():
    g = GraphDefWriter()
    g.op("MatMul", g.input(4, 20), g.op("Cast", g.weights(20, 30, dtype=QUINT8), SrcT=QUINT8, DstT=FLOAT))
    state = with_upload(g.binary())
    train(state)
    assert (state.estimate.plan, "“LoRA rank”" in said(state)) == (None, True)
    state.set_plan(lora_rank=8)  # as the field under the refusal does
    train(state)
    assert (state.estimate.plan.fits, state.scenario.lora_rank, said(state)) == (True, 8, "")
