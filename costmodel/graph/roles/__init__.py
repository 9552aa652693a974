"""Gives each stored tensor its role, and counts the parameters from those. docs/counting.md has the rules."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from costmodel.graph.graph import Graph
from costmodel.graph.node import Node, Port
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.roles import arguments
from costmodel.graph.roles.names import names_a_buffer
from costmodel.graph.roles.uses import Packing, Uses
from costmodel.graph.tensor import DType, Shape
from costmodel.graph.work import Role, Stored, contracts

_NONE: Mapping[str, Any] = MappingProxyType({})
_COUNTED = (Role.PARAMETER, Role.BUFFER)
_STATISTICS = (3, 4)
"""Which of a batch norm's operands are its stored mean and variance."""


def assign(
    graph: Graph,
    *,
    weight_op: str = "",
    labels: Mapping[str, str] | None = None,
    donated: Mapping[str, Port | None] = _NONE,
    same_as: Mapping[str, Hashable] = _NONE,
) -> Graph:
    """The graph with roles and a count of parameters. Nodes are named by their ids.

    `weight_op` is the op of the constants that the file marks as weights, as ONNX's initialisers; variables always are.
    `labels` are the framework's names for the arguments, in a format whose weights are arguments too. `donated` has the
    result that takes each donated argument's place, or None. `same_as` gives inlined copies of a node one key.
    """
    uses = Uses(graph)
    if labels is None:
        told = arguments.by_name(uses.arguments, uses, _NONE)
    else:
        told = arguments.by_name_and_use(graph, uses.arguments, uses, labels, donated)
    values = _values_held(uses)
    held = _held_weights(uses, values, weight_op, has_others=Role.PARAMETER in told.roles.values())
    roles = told.roles | _roles_of_held(held, uses)
    successors = _successors(graph, uses.arguments, donated)
    overwritten = donated.keys() - uses.handed_back_unchanged if donated else set()

    changes: dict[Hashable, Operation] = {}  # nodes that shared an operation and got the same role still share one
    nodes = list(graph.nodes)
    for position, node in uses.stored.items():
        name, operation = node.id, node.operation
        key = (id(operation), roles.get(name), name in overwritten, uses.packing.get(name), successors.get(name))
        if (settled := changes.get(key)) is None:
            work = _settled(operation.work, *key[1:])
            settled = changes[key] = operation if work == operation.work else changed(operation, work=work)
        if settled is not operation:
            nodes[position] = changed(node, operation=settled)

    weights = [node for node in (*uses.arguments, *held) if roles.get(node.id) in _COUNTED]
    counts = {same_as.get(node.id, node.id): values[node.id] for node in weights}
    if uses.generated and all(_stored(node).source == "constant" for node in weights):
        counts |= {node.id: _values(node, uses) for node in generated_weights(uses)}
    count = sum(counts.values())
    is_known = not told.hides_weights and (count or not uses.contractions)
    return replace(
        graph.with_same_edges(tuple(nodes)),
        parameters=count if is_known else None,
        warnings=(*graph.warnings, told.warning) if told.warning else graph.warnings,
    )


@lru_cache(maxsize=64)
def _settled(
    old: Stored, role: Role | None, is_overwritten: bool, packing: Packing | None, successor: Port | None
) -> Stored:
    role = role or (Role.BUFFER if old.source == "variable" else old.role)
    values, scales = packing or (None, ())
    return Stored(role, old.source, old.updated or is_overwritten, values, scales, successor)


def _stored(node: Node) -> Stored:
    work = node.operation.work
    assert isinstance(work, Stored)
    return work


def _values(node: Node, uses: Uses) -> int:
    """How many weights it holds. Single values don't count, nor do integers that no op takes as quantised weights."""
    tensor, use = node.operation.outputs[0].contents, uses.as_weight.get(node.id)
    if use and (use[1].values or use[1].scales or tensor.is_narrow):
        count = use[1].values or tensor.elements
    else:
        count = tensor.elements if tensor.dtype.family in ("float", "quantised") else 0
    return int(count) if count > 1 else 0


def _values_held(uses: Uses) -> dict[str, int]:
    """`_values` of each stored node. It is worked out once for nodes that share their operation and their use."""
    known: dict[tuple[int, int], int] = {}
    found = {}
    for node in uses.stored.values():
        use = uses.as_weight.get(node.id)
        key = id(node.operation), id(use and use[1])
        if (count := known.get(key)) is None:
            count = known[key] = _values(node, uses) if node.operation.outputs else 0
        found[node.id] = count
    return found


def _held_weights(uses: Uses, values: Mapping[str, int], weight_op: str, *, has_others: bool) -> list[Node]:
    """The weights that the model holds: its variables, or else the constants marked as such, or else any."""
    held = [node for node in uses.constants if values[node.id]]
    found = [node for node in uses.variables if values[node.id]] or [node for node in held if node.op == weight_op]
    if found or has_others:
        return found
    used = [node for node in held if node.id in uses.as_weight]
    vectors = [
        node
        for node in held
        if node.id not in uses.as_weight and max(node.outputs[0].shape) == node.outputs[0].elements
    ]
    return used + vectors if used else []


def _roles_of_held(held: Sequence[Node], uses: Uses) -> dict[str, Role]:
    scales = {name for packing in uses.packing.values() for name in packing.scales}
    statistics = {
        name
        for name, (reader, weight) in uses.as_weight.items()
        if weight.place in _STATISTICS and reader.operation.kind == "batch_norm"
    }
    named = {node.id for node in held if node.id not in uses.as_weight and names_a_buffer(node.name)}
    roles = dict.fromkeys([node.id for node in held], Role.PARAMETER)
    roles |= dict.fromkeys(roles.keys() & (scales | statistics | named), Role.BUFFER)
    return roles | dict.fromkeys(roles.keys() & uses.optimiser_variables(), Role.OPTIMISER_STATE)


def generated_weights(uses: Uses) -> list[Node]:
    """The fills and broadcasts that stand for the weights of a model that was saved without them.

    Such a model is recognised by a matmul or a convolution whose kernel is made that way.
    """
    made = {name: uses.as_weight[name] for name in uses.generated if name in uses.as_weight}
    is_stripped = any(
        contracts(reader.work) and weight.place == reader.operation.place(1) for reader, weight in made.values()
    )
    return [uses.generated[name] for name in made] if is_stripped else []


def _successors(graph: Graph, passed: Sequence[Node], donated: Mapping[str, Port | None]) -> dict[str, Port]:
    """The result that reuses each donated argument's memory: as the file says, or else one of its type and shape."""
    found = {name: port for name, port in donated.items() if port and port.node in graph.wiring.position}
    if None not in donated.values():
        return found
    free: dict[tuple[DType, Shape], list[Port]] = {}
    taken = set(found.values())
    for name in graph.outputs:
        for port in graph.by_id[name].ports:
            if port not in taken:
                free.setdefault((graph.tensor(port).dtype, graph.tensor(port).shape), []).append(port)
    for node in reversed(passed):
        alike = free.get((node.outputs[0].dtype, node.outputs[0].shape))
        if alike and node.id in donated and node.id not in found:
            found[node.id] = alike.pop()
    return found
