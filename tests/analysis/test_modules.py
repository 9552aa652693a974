"""The tree of modules, and the layers that repeat in it."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import costmodel
from costmodel import ops
from costmodel.analysis.modules import module_tree
from costmodel.analysis.repeats import Run, runs
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.record import changed
from tests.traces import graph_samples


def priced(sample, fusion="none"):
    return costmodel.estimate(costmodel.what_if(costmodel.load(sample), fusion=fusion))


def saved(estimate):
    return costmodel.load_estimate(json.dumps(estimate.to_json()).encode())


def repeats(estimate):
    return {module.label: module.repeats for module in module_tree(estimate).root.walk() if module.repeats > 1}


def mlp(g, x, hidden=256, residual=True):
    y = g.apply(ops.matmul, x, g.parameter("up", (64, hidden)))
    y = g.apply(ops.matmul, g.apply(ops.pointwise, "relu", y), g.parameter("down", (hidden, 64)))
    return g.apply(ops.pointwise, "add", y, x if residual else y)


def stack(names, **options_by_name):
    g = GraphBuilder()
    x = g.input("x", (8, 64))
    for name in names:
        with g.scope(name):
            x = mlp(g, x, **options_by_name.get(name, {}))
    return g.build(x)


def without_scopes(graph):
    return replace(graph, nodes=tuple(changed(node, scope="") for node in graph.nodes))


@pytest.mark.slow
@pytest.mark.parametrize("fusion", ["none", "auto"])
@pytest.mark.parametrize("sample", graph_samples())
def test_every_op_is_in_the_tree_once_and_a_module_costs_what_it_holds(sample, fusion):
    live = priced(sample, fusion)
    for estimate in (live, saved(live)):
        root = module_tree(estimate).root
        assert sorted(op.id for op in root.all_ops()) == sorted(estimate.by_id)
        assert (root.cost.macs, root.cost.flops) == (live.totals.macs, live.totals.flops)
        assert root.cost.bytes == live.totals.bytes
        assert root.cost.time_s == pytest.approx(live.time_s)
        modules = list(root.walk())
        assert len({module.path for module in modules}) == len(modules)
        for module in modules:
            assert module.cost.bytes == sum(op.bytes for op in module.all_ops())
            if module.copies:
                unrolled = [op.id for copy in module.copies for op in copy.all_ops()]
                assert sorted(unrolled) == sorted(op.id for op in module.all_ops())


@pytest.mark.parametrize("fusion", ["none", "auto"])
@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("bert_base", {"encoder.layer.*": 12}),
        ("llama_decoder", {"model.layers.*": 8}),
        # ResNet-50's stages have 3, 4, 6 and 3 blocks, and the first of each has a projection.
        ("resnet50", {"conv2.block2–3": 2, "conv3.block2–4": 3, "conv4.block2–6": 5, "conv5.block2–3": 2}),
    ],
)
def test_the_layers_of_known_models(sample, expected, fusion):
    estimate = priced(sample, fusion)
    assert repeats(estimate) == repeats(saved(estimate)) == expected


def test_resnet_has_the_same_repeats_without_any_names():
    estimate = costmodel.estimate(without_scopes(costmodel.load("resnet50")))
    assert list(repeats(estimate).values()) == [2, 3, 5, 2]


def test_projections_of_one_shape_keep_their_names():
    labels = {module.label: module for module in module_tree(priced("llama_decoder")).root.walk()}
    assert labels["model.layers.*.self_attn.k_proj"].instances == 8
    assert labels["model.layers.*.self_attn.v_proj"].instances == 8


def test_layers_repeat_whatever_their_names():
    assert repeats(costmodel.estimate(stack(["red", "green", "blue"]))) == {"red … blue": 3}


@pytest.mark.parametrize("difference", [{"hidden": 128}, {"residual": False}])
def test_a_layer_with_other_shapes_or_wiring_stands_apart(difference):
    estimate = costmodel.estimate(stack([f"h{n}" for n in range(5)], h2=difference))
    assert repeats(estimate) == {"h0–1": 2, "h3–4": 2}


def test_a_long_graph_without_names_is_one_block_with_its_weights():
    estimate = costmodel.estimate(without_scopes(stack([f"h{n}" for n in range(500)])))
    (block,) = module_tree(estimate).root.children
    assert block.repeats == 500
    assert block.cost.macs == 500 * 2 * 8 * 64 * 256
    assert [op.op for op in block.copies[7].ops] == ["parameter", "matmul", "relu", "parameter", "matmul", "add"]


def test_repeats_inside_repeats_unroll_one_level_at_a_time():
    estimate = costmodel.estimate(stack([f"layers.{a}/experts.{b}" for a in range(3) for b in range(4)]))
    (layers,) = module_tree(estimate).root.children
    (experts,) = layers.children
    assert (experts.label, experts.repeats, experts.instances) == ("layers.*.experts.*", 4, 12)
    assert (experts.copies[1].label, experts.copies[1].instances) == ("layers.*.experts.1", 3)
    assert layers.copies[2].children[0].label == "layers.2.experts.*"


@pytest.mark.parametrize(
    ("scope", "label", "phase"),
    [
        ("jvp(Net)/while/body/mlp/bsd,df->bsf", "Net.mlp", "forward"),
        ("transpose(jvp(Net))/checkpoint/rematted_computation/mlp", "Net.mlp", "backward"),
        ("transpose(jvp(jit(take_along_axis)))", "", "backward"),
        ("StatefulPartitionedCall_1/Net/dense", "Net.dense", "forward"),
        ("gradient_tape/Net/dense", "Net.dense", "backward"),
    ],
)
def test_call_wrappers_are_no_modules(scope, label, phase):
    g = GraphBuilder()
    with g.scope("stem"):
        x = g.apply(ops.pointwise, "relu", g.input("x", (8, 64)))
    with g.scope(scope):
        y = g.apply(ops.pointwise, "exp", x)
    tree = module_tree(costmodel.estimate(g.build(y)))
    assert (tree.module_of(y.port.node).label, tree.phase_of(y.port.node)) == (label, phase)


def test_a_convolution_and_its_gradients_go_with_their_weights():
    tree = module_tree(priced("training_step"))
    ids = ["Conv2D", "gradients/Conv2D_grad/Conv2DBackpropFilter", "ResourceApplyGradientDescent"]
    assert [(tree.module_of(one).label, tree.phase_of(one)) for one in ids] == [
        ("stem", "forward"),
        ("stem", "backward"),
        ("(optimizer)", "update"),
    ]


def test_the_outer_repeat_wins():
    assert runs([9, *[1, 1, 1, 1, 2] * 3, 8]) == [Run(start=1, period=5, copies=3)]


@given(st.lists(st.integers(0, 2), max_size=80))
def test_runs_repeat_and_do_not_overlap(items):
    end = 0
    for run in runs(items):
        assert run.start >= end
        assert items[run.start : run.stop] == items[run.start : run.start + run.period] * run.copies
        end = run.stop
