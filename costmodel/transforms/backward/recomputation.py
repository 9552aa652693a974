"""Which stretches of the forward pass save nothing of their own, and run again when the backward pass reaches them."""

import re
from collections.abc import Iterable, Sequence
from math import isqrt

from costmodel.graph.graph import Graph
from costmodel.graph.node import ROOT, Node
from costmodel.graph.training import TRIP_INPUT
from costmodel.graph.work import Attention, Host, Stored, contracts
from costmodel.transforms.backward.attention import spelled_out_attention

Segment = list[Node]
"""In the graph's order, and all in one region."""

_NUMBERED_MODULE = re.compile(r"(.*?[./_A-Za-z]\d+[a-z]?)(?=[./_]|$)")  # `model/layers.3`, `h/3`, `block7a`


def segments(graph: Graph, recompute: str) -> list[Segment]:
    if recompute == "none":
        return []
    heads = {region.owner for region in graph.regions.values()}
    nodes = [node for node in graph.nodes if _can_run_again(node) and node.id not in heads]
    if recompute == "attention":
        return [*([node] for node in nodes if isinstance(node.work, Attention)), *spelled_out_attention(graph)]
    return _layers(graph, nodes)


def _can_run_again(node: Node) -> bool:
    is_at_a_border = node.input_regions or node.output_regions or node.operation.kind in (TRIP_INPUT, "merge")
    return not isinstance(node.work, (Stored, Host)) and not is_at_a_border and node.group in ("", node.id)


def _layers(graph: Graph, nodes: Iterable[Node]) -> list[Segment]:
    """The bodies of loops, and the modules that are numbered as a series. Without either, about √n stretches."""
    by_region: dict[str, Segment] = {}
    for node in nodes:
        by_region.setdefault(node.region, []).append(node)
    outside = by_region.pop(ROOT, [])
    bodies = [body for region, body in by_region.items() if graph.regions[region].kind == "body" and _products(body)]
    return [*bodies, *_numbered_modules(outside)] or _stretches(outside)


def _numbered_modules(nodes: Sequence[Node]) -> list[Segment]:
    """They count as layers if they hold most of the contractions, and more than one each."""
    modules: dict[str, Segment] = {}
    for node in nodes:
        if numbered := _NUMBERED_MODULE.match(node.scope):
            modules.setdefault(numbered[1], []).append(node)
    found = [module for module in modules.values() if _products(module) > 1]
    return found if len(found) > 1 and 2 * sum(map(_products, found)) >= _products(nodes) else []


def _stretches(nodes: Sequence[Node]) -> list[Segment]:
    """Each has about the square root of the number of contractions, which keeps the least (Chen et al., 2016)."""
    each = isqrt(_products(nodes))
    found: list[Segment] = [[]]
    products = 0
    for node in nodes:
        if contracts(node.work):
            if products == each:
                found.append([])
                products = 0
            products += 1
        found[-1].append(node)
    return found if len(found) > 1 else []


def _products(nodes: Iterable[Node]) -> int:
    return sum(contracts(node.work) for node in nodes)
