"""Quantised weights are widened inside the kernel that uses them, so only they and their scales cross memory."""

from collections.abc import Sequence

from costmodel.graph.graph import Graph
from costmodel.graph.node import Node, Port
from costmodel.graph.operation import Operation
from costmodel.graph.tensor import DType, Tensor
from costmodel.graph.work import Elementwise, Movement, Role, Stored, contracts
from costmodel.ops.combining import including
from costmodel.transforms.tensor_paths import as_view, path_back, path_to_integers, readers_of_elements, retyped

_WIDENED = "the kernel that uses these weights widens them as it reads them"


def widened_in_kernels(graph: Graph) -> Graph:
    """The ops that dequantise a weight or a cache, as one op or spelled out, become part of the ops that read it."""
    stored = {node.operation.outputs[:1] for node in graph.nodes if type(node.operation.work) is Stored}
    if not any(tensor.is_narrow for first in stored for tensor in first):
        return graph
    uses = [(node, path) for node in graph.nodes if _can_widen(node) for path in _paths(graph, node)]
    served = {(port, reader) for node, path in uses for port, reader in zip(path, _readers(node, path), strict=True)}
    types: dict[Port, DType] = {}
    operations: dict[str, Operation] = {}
    for node, path in uses:
        steps = [graph.by_id[port.node] for port in path[:-1]]
        scaling = [step for step in steps if isinstance(step.work, Elementwise)]
        wide = path[: steps.index(scaling[-1]) + 1] if scaling else []
        if not wide or not all(_only_serves(graph, port, served) for port in wide):
            continue
        types |= dict.fromkeys(wide, _with_scales(graph, graph.tensor(path[-1]), scaling))
        for step, source in zip(steps[: len(wide)], path[1:], strict=False):
            if step in scaling or isinstance(step.work, Movement):
                operations[step.id] = as_view(step, _WIDENED, step.inputs.index(source))
        read = dict(node.operation.reads).get(node.inputs.index(path[0]), graph.tensor(path[0]).elements)
        arithmetic = tuple(name for step in scaling if isinstance(step.work, Elementwise) for name in step.work.steps)
        operations[node.id] = including(
            operations.get(node.id, node.operation), Elementwise(arithmetic, read, "weights")
        )
    return retyped(graph, types, operations)


def _can_widen(node: Node) -> bool:
    """A contraction can, and so can a look-up of rows in a table."""
    is_look_up = node.operation.kind == "gather" and node.outputs[0].dtype.family == "float"
    return node.operation.traffic is None and (contracts(node.work) or is_look_up)


def _paths(graph: Graph, node: Node) -> list[list[Port]]:
    """For each of its operands that comes from a narrow stored tensor, the way back to that."""
    paths = [path_to_integers(graph, port) for port in node.inputs if not graph.tensor(port).is_narrow]
    return [path for path in paths if path and _is_kept(graph.by_id[path[-1].node])]


def _is_kept(node: Node) -> bool:
    return type(node.work) is Stored and node.work.role is not Role.INPUT


def _readers(node: Node, path: Sequence[Port]) -> list[str]:
    return [node.id, *(port.node for port in path[:-1])]


def _only_serves(graph: Graph, port: Port, served: set[tuple[Port, str]]) -> bool:
    """Whether nothing else needs the wide tensor's elements."""
    readers = readers_of_elements(graph, port)
    return port.node not in graph.outputs and all((port, reader.id) in served for reader in readers)


def _with_scales(graph: Graph, stored: Tensor, scaling: Sequence[Node]) -> DType:
    """The stored type, with the scales and zero points that go with each block of its elements."""
    sources = {path_back(graph, port)[-1] for step in scaling for port in step.inputs}
    made = {step.id for step in scaling}
    scales = [graph.tensor(port) for port in sources if port.node not in made]
    scales = [tensor for tensor in scales if 1 < tensor.elements < stored.elements]
    dtype = stored.held or stored.dtype
    if not scales:
        return dtype
    blocks = max(tensor.elements for tensor in scales)
    bits = sum(tensor.elements * tensor.dtype.bits for tensor in scales) // blocks
    return dtype._replace(block=-(-stored.elements // blocks), scale_bits=bits)
