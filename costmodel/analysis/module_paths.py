"""Which of the author's modules each op belongs to, and whether it is part of the forward or the backward pass."""

from collections.abc import Container, Mapping, Sequence, Set
from operator import attrgetter
from typing import Literal, NamedTuple

from costmodel.analysis.paths import WHOLE, Paths, shortened
from costmodel.analysis.scopes import Scope, ScopeParser
from costmodel.cost.counts import Category
from costmodel.graph.graph import Graph
from costmodel.graph.node import Node
from costmodel.graph.work import Stored
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.plans import Training
from costmodel.pricing.saved import AnyEstimate, AnyOp

Phase = Literal["forward", "recomputation", "backward", "update", "waiting"]

OPTIMIZER = "(optimizer)"
"""The module of the ops that update the weights, where the file gives them none."""

_LATER_PHASES: dict[str, Phase] = {"backward": "backward", "recomputation": "recomputation", "optimiser": "update"}
_SCOPE = attrgetter("scope")


class Places(NamedTuple):
    paths: Paths
    modules: list[int]
    """For each op in the estimate's order, the number of its module among the `paths`."""
    phases: list[Phase]


def forward_ops(estimate: AnyEstimate) -> dict[str, str]:
    """In a step that --train made, the forward op that each gradient or recomputed op belongs to. Both by their ids.

    Such an op has the id of that forward op, with further levels.
    """
    if not _may_have_phases(estimate):
        return {}
    found, by_id = {}, estimate.by_id
    for op in estimate.ops:
        if op.phase in ("backward", "recomputation"):
            owner = op.id.rpartition("/")[0]
            while owner and not (owner in by_id and by_id[owner].phase == "forward"):
                owner = owner.rpartition("/")[0]
            if owner:
                found[op.id] = owner
    return found


def _may_have_phases(estimate: AnyEstimate) -> bool:
    return not isinstance(estimate, Estimate) or bool(estimate.graph.training or estimate.plan or estimate.trace)


def layers_of_ops(estimate: AnyEstimate) -> dict[str, int]:
    """For each op of a layer that was built once for several, by its id: how many layers its row sums."""
    found = {}
    for op in estimate.ops if estimate.stacks else ():
        scope = op.scope
        while scope and scope not in estimate.stacks:
            scope = scope.rpartition("/")[0]
        if estimate.stacks.get(scope, 1) > 1:
            found[op.id] = estimate.stacks[scope]
    return found


def does_work(op: AnyOp) -> bool:
    """Whether it runs in a kernel, alone or fused. Weights, views and arithmetic on shapes don't."""
    return bool(op.macs or op.group or (op.time_s and op.roof))


def is_model_input(node: Node) -> bool:
    work = node.operation.work
    return type(work) is Stored and work.role == "input"


def positions(estimate: AnyEstimate) -> dict[str, int]:
    """Each op's position in the estimate, by its id."""
    if isinstance(estimate, Estimate):
        return estimate.graph.wiring.position
    return {op.id: position for position, op in enumerate(estimate.ops)}


def places(estimate: AnyEstimate, working: Sequence[int], position_of: Mapping[str, int]) -> Places:
    """`working` are the positions of its ops that do work. A saved estimate has no edges, so only its scopes count."""
    ops: Sequence[AnyOp] = estimate.ops
    paths = Paths()
    graph = estimate.graph if isinstance(estimate, Estimate) else None
    later = {}
    if _may_have_phases(estimate):
        later = {at: _LATER_PHASES[op.phase] for at, op in enumerate(ops) if op.phase in _LATER_PHASES}
        working = [at for at in working if at not in later and ops[at].category != Category.WAITING]

    scopes, parser = list(map(_SCOPE, graph.nodes if graph else ops)), ScopeParser(paths)
    parsed = _parsed(parser, scopes, {scopes[at] for at in working}, position_of)
    modules = [place.module for place in parsed]
    phases: list[Phase] = ["backward" if place.is_backward else "forward" for place in parsed]
    gradient_of = _forward_namesakes(paths, parsed, position_of) if "backward" in phases else {}
    for at, phase in later.items():
        phases[at] = phase
        if phase == "update":
            modules[at] = paths.inside(WHOLE, OPTIMIZER)
    found = Places(paths, modules, phases)

    if graph:
        if not graph.training and "backward" in phases:
            _mark_updates(graph, found)
        _place_by_weights(graph, working, found)
    for at, forward in gradient_of.items():
        modules[at] = modules[forward]
    paths, modules = shortened(paths, modules, {modules[at] for at in working} - {paths.find(WHOLE, OPTIMIZER)})
    found = Places(paths, modules, phases)
    if graph:
        _place_with_readers(graph, working, later, found)
    for at, op in enumerate(ops) if estimate.plan else ():
        if op.category == Category.WAITING:  # only its name says what the device waits for
            modules[at] = ScopeParser(paths).parse(op.id).module
            if isinstance(estimate.plan, Training):  # its waits belong to neither pass
                phases[at] = "waiting"
    return found


def _parsed(parser: ScopeParser, scopes: Sequence[str], working: Set[str], ids: Container[str]) -> list[Scope]:
    """A scope that only names another op, as TensorFlow's `conv/Conv2D/ReadVariableOp` does, is that op's scope."""
    known: dict[str, Scope] = {}
    found = []
    for scope in scopes:
        if (parsed := known.get(scope)) is None:
            outer = scope
            while outer and outer not in working and outer in ids:
                outer = outer.rpartition("/")[0]
            if (parsed := known.get(outer)) is None:
                parsed = known[outer] = parser.parse(outer)
            known[scope] = parsed
        found.append(parsed)
    return found


def _forward_namesakes(paths: Paths, parsed: Sequence[Scope], position_of: Mapping[str, int]) -> dict[int, int]:
    """The ops of a backward pass that are named after a forward op, and that op."""
    backward = {place.module for place in parsed if place.is_backward}
    named = {module: position_of.get("/".join(paths.path(module))) for module in backward}
    return {
        at: forward
        for at, place in enumerate(parsed)
        if place.is_backward and (forward := named[place.module]) is not None
    }


def _mark_updates(graph: Graph, places: Places) -> None:
    """The optimizer is what uses the gradients without being part of the backward pass, and what only serves that."""
    paths, modules, phases = places
    readers: dict[int, list[int]] = {}
    for at, sources in enumerate(graph.wiring.sources):
        if phases[at] == "forward" and modules[at] == WHOLE and any(phases[one] != "forward" for one in sources):
            phases[at] = "update"
        for source in sources:
            if modules[source] == WHOLE:
                readers.setdefault(source, []).append(at)
    for at in sorted(readers, reverse=True):
        reader_phases = {phases[reader] for reader in readers[at]}
        if phases[at] == "update" and "backward" in reader_phases:
            phases[at] = "backward"
        elif phases[at] != "backward" and reader_phases == {"update"}:
            phases[at] = "update"
    for at, phase in enumerate(phases):
        if phase == "update":
            modules[at] = paths.inside(WHOLE, OPTIMIZER)


def _place_by_weights(graph: Graph, working: Sequence[int], places: Places) -> None:
    """Where a file names its weights but not its ops, an op goes with its weights, or else with the op before it."""
    _, modules, phases = places
    all_sources = graph.wiring.sources
    if WHOLE not in map(modules.__getitem__, working):
        return
    if all(module == WHOLE for module, sources in zip(modules, all_sources, strict=True) if not sources):
        return
    forward = {at for at in working if phases[at] == "forward"}
    weights: dict[int, int] = {}  # the modules of weights, and of views of them
    with_weights: dict[int, int] = {}
    for at, (node, sources) in enumerate(zip(graph.nodes, all_sources, strict=True)):
        work = node.operation.work
        if type(work) is Stored:
            if modules[at] != WHOLE and work.role == "parameter":
                weights[at] = modules[at]
        elif weights and (held := [weights[source] for source in sources if source in weights]):
            if at in forward:
                with_weights[at] = held[0]
            elif len(sources) == 1:
                weights[at] = held[0]
    others = forward - with_weights.keys()
    if not with_weights or sum(modules[at] != WHOLE for at in others) > len(others) / 4:
        return
    for at, sources in enumerate(all_sources):
        if modules[at] == WHOLE and phases[at] == "forward" and sources:
            modules[at] = with_weights.get(at, modules[max(sources)])


def _place_with_readers(graph: Graph, working: Sequence[int], later: Container[int], places: Places) -> None:
    """A weight, constant or view outside every module that works goes with the first op that reads it.

    `later` are the ops that --train added, which keep their places.
    """
    paths, modules, _ = places
    in_use = paths.with_parents({modules[at] for at in working})
    pathless = set()
    for at, module in enumerate(modules):
        if module in in_use or at in later:
            continue
        while module != WHOLE and module not in in_use:
            module = modules[at] = paths.parents[module]
        if module == WHOLE and not is_model_input(graph.nodes[at]):
            pathless.add(at)
    pathless.difference_update(working)
    first_reader: dict[int, int] = {}
    for at in reversed(range(len(modules))) if pathless else ():
        if at in first_reader:
            modules[at] = modules[first_reader[at]]
        for source in graph.wiring.sources[at]:
            if source in pathless and at not in later:
                first_reader[source] = at
