"""A configuration's layer is built once, and shows as ×N like layers that a file lists one by one."""

import json

import pytest

import costmodel
from costmodel.analysis import merging
from costmodel.analysis.contractions import Contractions
from costmodel.analysis.merged_changes import merged_changes
from costmodel.analysis.merged_contractions import merged_contractions
from costmodel.analysis.modules import module_tree
from costmodel.pricing.run import varied
from costmodel.views import operations, treemap
from costmodel.views.detail import op_detail
from costmodel.views.model_drawing import ModelPicture

LAYERS = 32  # of Llama 3.1 8B


def priced(name="llama-3.1-8b", **options):
    return varied(costmodel.estimate(costmodel.load(name, batch=1), "h100-sxm"), **options)


def saved(estimate):
    return costmodel.load_estimate(json.dumps(estimate.to_json()).encode())


def repeating(estimate):
    return {module.label: module.repeats for module in module_tree(estimate).root.walk() if module.repeats > 1}


def boxes_in(box):
    for child in box.children:
        yield child
        yield from boxes_in(child)


@pytest.mark.parametrize(
    "options", [{}, {"train": True}, {"train": True, "dp": 2, "accumulate": 4}, {"fusion": "auto"}]
)
def test_only_the_layer_repeats_live_or_saved(options):
    estimate = priced(**options)
    assert repeating(estimate) == repeating(saved(estimate)) == {"model.layers.*": LAYERS}


def test_each_kind_of_layer_and_each_pass_has_its_own_count():
    assert repeating(priced("deepseek-v3")) == {"model.layers.0–2": 3, "model.layers.3–60": 58}
    assert list(repeating(priced("gpt-oss-120b")).values()) == [18, 18]  # alike but for the window
    request = priced(prompt=100, generate=11, pp=2)
    assert repeating(request) == {"prefill.model.layers.16–31": 16, "decode.model.layers.16–31": 16}


@pytest.mark.parametrize("unroll", [False, True])
def test_tables_and_the_treemap_count_the_layers_but_not_the_passes(unroll):
    request = priced(prompt=100, generate=11)
    rows = merging.merged(request, request.launched, unroll=unroll)
    longest = operations.by_op(rows, request).iloc[0]
    assert (longest["Repeats"], longest["Runs"]) == (LAYERS, 10 * LAYERS)
    assert unroll or longest["Node"] == "model.layers.*.mlp.gate_up_proj (decode)"
    assert {row.repeats for row in rows if "lm_head" in row.label} == {1}
    assert {row.repeats for row in merged_contractions(Contractions(request), unroll=unroll)} == {1, LAYERS}
    labels = treemap.treemap(request, "time_s", unroll=unroll).data[0].labels
    assert any(label.startswith("layers.* ×32") for label in labels)
    assert "320 times a request: 10 times in each of 32 layers" in op_detail(request, rows[0].ops[0])


def test_a_comparison_counts_the_layers():
    largest, *_ = merged_changes(costmodel.compare(priced(), priced(weights="int4")))
    assert largest.repeats == LAYERS


@pytest.mark.parametrize("options", [{"prompt": 100, "generate": 11}, {"train": True}, {"fusion": "auto"}])
def test_the_drawing_has_a_stack_and_no_loop(options):
    picture = ModelPicture(priced(**options))
    boxes = list(boxes_in(picture.root))
    assert "loop" not in {box.kind for box in boxes}
    assert {(box.title, box.repeats) for box in boxes if box.repeats > 1} == {("layers.*", LAYERS)}
    assert {box.copies for box in boxes if box.title == "down_proj"} == {LAYERS}
    assert ("decode, 10 passes" in {box.title for box in boxes}) == ("generate" in options)


@pytest.mark.parametrize("form", [lambda estimate: estimate, saved])
def test_a_wait_is_named_by_its_cause(form):
    request = form(priced(prompt=100, generate=11, pp=2))
    waits = operations.matching(request, request.launched, "waiting", ())
    table = operations.by_op(merging.merged(request, waits), request)
    assert {"pipeline bubble (decode)", "engine.scheduling (decode)"} <= set(table["Node"])
    assert set(table["Bound"]) == {"waiting"}
    assert table["FLOPs"].isna().all()
    assert "The device waits: the other stages" in op_detail(request, waits[0])
