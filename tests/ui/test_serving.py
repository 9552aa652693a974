import json
from urllib.parse import parse_qs

import pytest

import costmodel
from costmodel.analysis.findings import findings
from costmodel.ui import baselines, link
from costmodel.ui.switching import leave_plan, serve
from tests.language import DENSE

CONFIGURATION = json.dumps(DENSE).encode()


def visit(query):
    state = link.restore(parse_qs(query))
    serve(state)
    return state


def said(state):
    return " ".join(message.text for message in state.messages)


def test_a_model_that_is_too_large_starts_split_unless_a_link_gives_its_plan():
    assert visit("sample=llama-3.1-8b").estimate.plan.devices == 1
    split = visit("sample=llama-3.1-70b&device=h100-sxm")
    assert (split.scenario.tp, split.estimate.plan.fits) == (2, True)  # 141 GB of weights, and 77 GB on each device
    assert "tp 2" in said(split)
    assert not visit("sample=llama-3.1-70b&device=h100-sxm&prompt=2000&generate=300").estimate.plan.fits


def test_a_link_gives_the_figures_of_the_same_call_in_python():
    state = visit("sample=llama-3.1-8b&device=h200-sxm")
    state.set_plan(24, prompt=3000, generate=50, arrival="steady", engine="tensorrt-llm", tp=2)
    state.view.price, state.view.devices, state.view.tpot = 2.5, 16, 0.03
    restored = visit(link.query_of(state, "Serving"))
    options = {"prompt": 3000, "generate": 50, "arrival": "steady", "engine": "tensorrt-llm", "tp": 2}
    expected = costmodel.serving(costmodel.load("llama-3.1-8b", batch=24), "h200-sxm", **options)
    assert (restored.estimate.plan, restored.view, restored.messages) == (expected.plan, state.view, [])


@pytest.mark.parametrize("part", ["price=-1", "price=nan", "devices=1.5", "tpot=soon", "engine=mine", "tp=5"])
def test_a_bad_part_of_a_link_is_named_and_the_page_still_answers(part):
    state = visit(f"sample=llama-3.1-8b&prompt=100&generate=10&{part}")
    assert "left out" in said(state)
    assert state.estimate.plan.fits


def test_a_link_to_an_upload_keeps_its_plan_for_the_file():
    state = visit("upload=1&batch=4&prompt=100&generate=10&tp=2")
    state.open_file("config.json", CONFIGURATION)
    assert (state.estimate.batch, state.scenario.prompt, state.estimate.plan.devices) == (4, 100, 2)


def test_a_split_that_the_heads_refuse_leaves_the_figures():
    state = visit("sample=llama-3.1-8b")
    before = state.estimate
    state.set_plan(tp=64)
    assert state.estimate is before
    assert "“Tensor parallel” 64" in said(state)
    assert "32 heads" in said(state)


def test_the_next_model_keeps_the_requests_but_not_the_split():
    state = visit("sample=llama-3.1-70b&prompt=2000&generate=300&tp=4")
    state.open_file("tokenizer_config.json", b'{"tokenizer_class": "LlamaTokenizer"}')
    assert "tokenizer_class" in said(state)
    assert state.scenario.tp == 4
    state.open_sample("dense_layer")
    serve(state)
    assert state.estimate.plan is None
    state.open_file("config.json", CONFIGURATION)
    serve(state)
    assert (state.scenario.prompt, state.scenario.generate, state.scenario.tp) == (2000, 300, None)


def test_one_pass_and_the_request_each_come_back_as_they_were():
    state = link.restore(parse_qs("sample=llama-3.1-8b&dim=sequence=1&dim=past=500"))
    one_pass = state.estimate.time_s
    serve(state)
    state.set_plan(prompt=64, tp=2)
    request = state.estimate.plan
    leave_plan(state)
    assert (state.estimate.plan, state.estimate.time_s) == (None, one_pass)
    serve(state)
    assert state.estimate.plan == request


def test_applying_a_finding_gives_the_plan_that_it_promised():
    query = "sample=llama-3.1-70b&device=h100-sxm&batch=16&prompt=2000&generate=300"
    state = visit(query)
    for kind in ("memory", "batch", "weights"):
        finding = next(one for one in findings(state.estimate).found if one.kind == kind)
        baselines.apply_finding(state, finding)
        assert state.estimate.plan == finding.after.plan
        assert state.estimate.plan.fits


def test_a_saved_request_opens_with_its_figures():
    state = visit("sample=llama-3.1-8b&batch=8")
    plan = state.estimate.plan
    state.open_file("saved.json", json.dumps(state.estimate.to_json()).encode())
    serve(state)
    assert (state.graph, state.estimate.plan) == (None, plan)
