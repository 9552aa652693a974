"""Merged rows and roll-ups add up to what they stand for."""

import json
from math import fsum

import pytest

import costmodel
from costmodel import ops
from costmodel.analysis import merging
from costmodel.analysis.contractions import Contractions
from costmodel.analysis.merged_changes import merged_changes
from costmodel.analysis.merged_contractions import merged_contractions
from costmodel.graph.builder import GraphBuilder
from costmodel.views import findings, operations, treemap
from tests.traces import graph_samples


def priced(sample, fusion="none"):
    return costmodel.estimate(costmodel.what_if(costmodel.load(sample), fusion=fusion))


def assert_adds_up(rows, estimate):
    assert sorted(op.id for row in rows for op in row.ops) == sorted(op.id for op in estimate.launched)
    for key in ("macs", "useful_macs", "flops", "bytes"):
        assert sum(getattr(row.cost, key) for row in rows) == getattr(estimate.totals, key)
    assert fsum(row.cost.time_s for row in rows) == pytest.approx(estimate.time_s)


@pytest.mark.slow
@pytest.mark.parametrize("sample", graph_samples())
def test_merged_rows_sum_to_the_unmerged_totals(sample):
    plain, fused = priced(sample), priced(sample, "auto")
    saved = costmodel.load_estimate(json.dumps(fused.to_json()).encode())
    for estimate in (plain, fused, saved):
        assert_adds_up(merging.by_type(estimate.launched), estimate)
        for unroll in (False, True):
            assert_adds_up(merging.merged(estimate, estimate.launched, unroll=unroll), estimate)
            modules = merging.by_module(estimate, estimate.launched, unroll=unroll)
            assert_adds_up([row for row in modules if row.depth == 0], estimate)
            next_depths = [row.depth for row in modules[1:]] + [0]
            innermost = [row for row, depth in zip(modules, next_depths, strict=True) if depth <= row.depth]
            assert_adds_up(innermost, estimate)
            tiles = treemap.treemap(estimate, "time_s", unroll=unroll).data[0]
            assert sum(tiles.values) == pytest.approx(estimate.time_s)
            assert set(tiles.parents) - {""} <= set(tiles.ids)
    for estimate in (plain, fused):
        found = Contractions(estimate)
        assert sum(row.macs for row in merged_contractions(found)) == sum(op.macs for op in found.ops)
    for a, b in ((plain, fused), (saved, plain)):
        changes = merged_changes(costmodel.compare(a, b))
        assert fsum(row.delta_s for row in changes) == pytest.approx(b.time_s - a.time_s)


def test_a_projection_of_twelve_layers_is_one_row():
    estimate = costmodel.estimate(costmodel.load("bert_base", dims={"batch": 1, "sequence": 128}))
    rows = {(row.label, row.ops[0].op): row for row in merging.merged(estimate, estimate.launched)}
    row = rows["encoder.layer.*.intermediate.dense", "MatMul"]
    assert (len(row.ops), row.cost.macs) == (12, 12 * 128 * 768 * 3072)


def test_weights_of_different_shapes_keep_their_own_rows_though_they_cost_the_same():
    g = GraphBuilder()
    with g.scope("mlp"):
        hidden = g.apply(ops.matmul, g.input("x", (1, 8)), g.parameter("up", (8, 32)))
        result = g.apply(ops.matmul, hidden, g.parameter("down", (32, 8)))
    estimate = costmodel.estimate(g.build(result))
    assert [len(row.ops) for row in merging.merged(estimate, estimate.ops)] == [1] * 5


def test_rows_that_take_equally_long_keep_the_order_of_the_graph():
    g = GraphBuilder()
    cases = {"a": ("neg", (2, 8)), "b": ("abs", (16,)), "c": ("neg", (8, 2))}
    made = [g.apply(ops.pointwise, op, g.input("x", shape), name=name) for name, (op, shape) in cases.items()]
    estimate = costmodel.estimate(g.build(*made))
    assert len({op.time_s for op in estimate.launched}) == 1
    assert [row.label for row in merging.merged(estimate, estimate.launched)] == ["a", "b", "c"]


@pytest.mark.parametrize("unroll", [False, True])
def test_the_longest_rows_are_the_first_of_all_rows(unroll):
    estimate = priced("resnet50")
    every = merging.merged(estimate, estimate.launched, unroll=unroll)
    longest, total = merging.longest_merged(estimate, estimate.launched, 5, unroll=unroll)
    assert ([row.ops for row in longest], total) == ([row.ops for row in every[:5]], len(every))
    assert longest[-1].cost.time_s >= max(row.cost.time_s for row in every[5:])


def test_ops_that_are_fused_away_share_one_row():
    plain, fused = priced("resnet50"), priced("resnet50", "auto")
    for result, label in (
        (costmodel.compare(plain, fused), "(fused into other kernels)"),
        (costmodel.compare(fused, plain), "(taken out of fused kernels)"),
    ):
        (gone,) = [row for row in merged_changes(result) if 0 in row.times_s]
        assert (gone.label, gone.nodes) == (label, 54 + 53 + 49 + 16)  # biases, batch norms, ReLUs and residual sums


def test_a_findings_rows_save_what_its_ops_do():
    finding = next(one for one in costmodel.findings(priced("llama_decoder")).found if one.kind == "precision")
    gains = findings.gains(finding)
    assert fsum(saved for _, saved in gains) == pytest.approx(fsum(saved for _, saved in finding.ops))
    assert "model.layers.*.mlp.up_proj <b>×8</b>" in findings.finding_html("", finding)


def test_the_filter_finds_a_module_in_every_layer_or_in_one():
    estimate = priced("llama_decoder")
    found = [operations.matching(estimate, estimate.launched, f"layers.{n}.mlp.up_proj", ()) for n in ("*", 3)]
    assert [len(ops) for ops in found] == [8, 1]


def test_the_frame_has_each_nodes_scope():
    frame = priced("resnet50").to_frame().set_index("id")
    assert frame.loc["resnet50/conv1_conv/Conv2D", "scope"] == "resnet50/conv1_conv"
