import re
from dataclasses import replace

import pytest

import costmodel
from costmodel import CostModelError
from costmodel.formats.tensorflow.functions import Expander
from tests.graphs import DATA


def image(g, batch=1):
    return g.input(batch, 8, 8, 3)


CASES = {
    "Stride must be > 0 for Height and Width, but got (2, 0)": lambda g: g.conv(
        image(g, -1), 3, 3, 3, 4, strides=(1, 2, 0, 1), name="n"
    ),
    "strides must have 4 entries, but has 2": lambda g: g.conv(image(g), 3, 3, 3, 4, strides=(2, 2), name="n"),
    "ksize must have 4 entries, but has 3": lambda g: g.op(
        "MaxPool", image(g), ksize=[1, 2, 2], strides=[1] * 4, padding="SAME", name="n"
    ),
    "3 channels are not a multiple of the filter's 2": lambda g: g.conv(image(g, -1), 3, 3, 2, 4, name="n"),
    "window spans 11 positions": lambda g: g.conv(image(g), 11, 11, 3, 4, padding="VALID", name="n"),
    "differ: 8 and 7": lambda g: g.op("MatMul", g.input(-1, 8), g.weights(7, 2), name="n"),
    "shapes 4×3 and 2 don't broadcast": lambda g: g.op("AddV2", g.input(4, 3), g.input(2), name="n"),
    "can't be reshaped to 5×5": lambda g: g.op("Reshape", g.input(4, 3), [5, 5], name="n"),
    "operand 0 must have rank 1, but is 2×2": lambda g: g.op("ListDiff", g.input(2, 2), g.input(1), name="n"),
    "its step must each be one number": lambda g: g.op("Range", [0, 1], 4, 1, name="n"),
    "takes 2 inputs, but has 1": lambda g: g.op("MatMul", g.input(4, 3), name="n"),
    "attribute 'padding' is missing": lambda g: g.op(
        "Conv2D", image(g), g.weights(1, 1, 3, 1), strides=[1] * 4, name="n"
    ),
    "input 'nothing' is not in the graph": lambda g: g.op("Relu", "nothing", name="n"),
    "reads output 2 of": lambda g: g.op("Relu", g.input(3) + ":2", name="n"),
    "33 axes, past the limit of 32": lambda g: g.input(*[1] * 33, name="n"),
    "elements, past the limit of 2⁶³ − 1": lambda g: g.input(2**40, 2**40, name="n"),
    "a negative size (-4)": lambda g: g.op("Fill", [3, -4], g.weights(), name="n"),
    "datatype 99 is not one": lambda g: g.op("Relu", g.input(3), T=99, name="n"),
    "past the limit of 1,048,576 along": lambda g: g.op("LRN", g.input(1, 1, 1, 2**40), depth_radius=2**40, name="n"),
    "has more than 65,536 outputs": lambda g: g.op("Unpack", g.input(10**6), num=10**6, name="n"),
    "negative size": lambda g: g.input(-5, name="n"),
}


@pytest.mark.parametrize("message", CASES)
def test_a_refusal_names_the_file_the_node_and_the_cause(g, message):
    CASES[message](g)
    with pytest.raises(CostModelError, match=rf"^net\.pb: node 'n' .*{re.escape(message)}"):
        g.load(name="net.pb")


def test_a_cycle_is_refused(g):
    g.op("Relu", g.op("Tanh", "b", name="a"), name="b")
    with pytest.raises(CostModelError, match="cycle that is not a loop: 'a', 'b'"):
        g.load()


def test_a_repeated_name_is_refused(g):
    g.op("Relu", g.input(3, name="a"), name="a")
    with pytest.raises(CostModelError, match="two nodes are named 'a'"):
        g.load()


def test_a_syntax_error_names_its_line():
    with pytest.raises(CostModelError, match=r"line 3: .*inptu"):
        costmodel.load(b'node {\n name: "a" op: "Relu"\n inptu: "b"\n}')


def test_a_terminals_colour_code_in_a_text_is_named():
    with pytest.raises(CostModelError, match=r"line 2: .* control character 0x1b"):
        costmodel.load(b'node {\n\x1b[1m name: "a" op: "NoOp"\n}')


def test_a_function_that_calls_itself_is_refused(g):
    g.op("again")
    g.proto.library.function.add(signature={"name": "again"}).node_def.add(name="inner", op="again")
    with pytest.raises(CostModelError, match="calls itself"):
        g.load()


def test_calls_that_multiply_past_the_limit_are_refused_before_they_are_expanded(g):
    g.op("f0")
    for level in range(40):
        function = g.proto.library.function.add(signature={"name": f"f{level}"})
        function.node_def.add(name="a", op=f"f{level + 1}"), function.node_def.add(name="b", op=f"f{level + 1}")
    with pytest.raises(CostModelError, match="limit of 2,000,000 nodes"):
        g.load()


def test_a_deep_graph_needs_no_recursion(g):
    x = g.input(4)
    for _ in range(5000):
        x = g.op("Relu", x)
    g.proto.node.reverse()
    assert g.estimate().totals.flops == 5000 * 4


def test_calls_that_pass_the_limit_only_together_are_refused_before_they_are_expanded(g, monkeypatch):
    monkeypatch.delattr(Expander, "_inline")
    function = g.proto.library.function.add(signature={"name": "large"})
    for index in range(1500):
        g.op("large"), function.node_def.add(name=f"n{index}", op="NoOp")
    with pytest.raises(CostModelError, match="limit of 2,000,000 nodes"):
        g.load()


@pytest.mark.parametrize("entries", [[0], range(0, 150, 10)])
def test_calls_nested_too_deeply_are_refused_wherever_the_search_starts(g, entries):
    for level in range(150):
        g.proto.library.function.add(signature={"name": f"f{level}"}).node_def.add(name="a", op=f"f{level + 1}")
    for level in entries:
        g.op(f"f{level}", name=f"call{999 - level}")
    with pytest.raises(CostModelError, match="nested past the limit of 100"):
        g.load()


def test_a_repeated_name_in_a_function_is_refused(g):
    g.op("f")
    g.proto.library.function.add(signature={"name": "f"}, node_def=[{"name": "a", "op": "NoOp"}] * 2)
    with pytest.raises(CostModelError, match="two nodes of function 'f' are named 'a'"):
        g.load()


def test_nested_loops_that_run_too_often_are_refused():
    loops = {region.owner for region in costmodel.load(DATA / "nested_loop_v2.pb.gz").regions.values()}
    with pytest.raises(CostModelError, match="limit of 10³⁰ trips"):
        costmodel.load(DATA / "nested_loop_v2.pb.gz", trips=dict.fromkeys(loops, 10**16))


def test_work_beyond_any_float_is_refused():
    graph = costmodel.load(DATA / "nested_loop_v2.pb.gz")
    endless = {name: replace(region, runs=10**200) for name, region in graph.regions.items()}
    with pytest.raises(CostModelError, match="too large to be real"):
        costmodel.estimate(replace(graph, regions=endless))


def test_a_huge_folded_constant_is_known_by_its_shape_only(g):
    total = g.op("Sum", g.op("Fill", [2**20, 2**20], g.ints(3)), [0, 1])
    assert g.cost(total).flops == 2**40


def test_too_many_outputs_in_all_are_refused(g):
    x = g.input(1000)
    for _ in range(2001):
        g.op("Unpack", x, num=1000)
    with pytest.raises(CostModelError, match="limit of 2,000,000 tensors"):
        g.load()


def test_endless_arithmetic_on_long_constants_stops_being_folded_but_shapes_still_are(g):
    x = g.ints(list(range(4096)))
    for _ in range(200):
        x = g.op("Neg", x)
    reshaped = g.op("Reshape", x, g.op("Mul", [32, 8], [2, 8]))
    nodes = g.load().by_id
    assert (nodes[x].operation.folded, nodes[reshaped].outputs[0].shape) == (False, (64, 64))
