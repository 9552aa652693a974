"""A graph's edges as numbers."""

from dataclasses import replace

import pytest

import costmodel
from costmodel import ops
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.node import Port
from costmodel.graph.record import changed
from costmodel.graph.wiring import Wiring


@pytest.fixture
def graph():
    g = GraphBuilder()
    x = g.input("x", (4, 8))
    left, right = g.apply_all(ops.split, x, sizes=(4, 4), axis=1, name="halves")
    return g.build(g.apply(ops.pointwise, "sub", right, left, name="difference"))


def test_tensors_are_numbered_in_the_order_of_their_makers(graph):
    wiring = graph.wiring
    assert (wiring.reads, wiring.sources) == ([(), (0,), (2, 1)], [(), (0,), (1, 1)])
    assert (wiring.makers, list(wiring.results(1))) == ([0, 1, 1, 2], [1, 2])
    assert (wiring.port(2), wiring.number(Port("halves", 1))) == (Port("halves", 1), 2)


@pytest.mark.parametrize("sample", ["resnet50", "lstm"])
def test_the_numbers_lead_to_the_tensors_that_the_ids_do(sample):
    graph = costmodel.load(sample)
    for node, reads in zip(graph.nodes, graph.wiring.reads, strict=True):
        assert [graph.tensors[tensor] for tensor in reads] == graph.operands(node)
        assert tuple(map(graph.wiring.port, reads)) == node.inputs


def test_a_result_that_a_node_lacks_is_never_taken_from_the_next_node(graph):
    x, halves, difference = graph.nodes
    with pytest.raises(IndexError, match="halves reads a result that x doesn't have"):
        Wiring([x, changed(halves, inputs=(Port("x", 1),)), difference])
    with pytest.raises(IndexError):
        graph.wiring.number(Port("x", 1))


def test_a_copy_shares_the_wiring_only_while_its_edges_are_the_same(graph):
    wiring, (x, halves, difference) = graph.wiring, graph.nodes
    assert replace(graph, nodes=(x, changed(halves, scope="other"), difference)).wiring is wiring
    swapped = changed(difference, inputs=difference.inputs[::-1])
    assert replace(graph, nodes=(x, halves, swapped)).wiring.reads[2] == (1, 2)
    assert "renamed" in replace(graph, nodes=(x, halves, changed(difference, id="renamed"))).wiring.position
    with_more = x.doing(x.operation.giving(x.outputs * 2))
    assert replace(graph, nodes=(with_more, halves, difference)).wiring.reads[2] == (3, 2)
    assert graph.wiring.reads[2] == (2, 1)
