"""The figures of a training step: which of its multiply-adds are the model's own, and what its memory holds."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from costmodel.cost import arithmetic
from costmodel.cost.buffers import RESIDENT, Use
from costmodel.cost.memory import live_memory
from costmodel.cost.runs import region_runs
from costmodel.graph.graph import Graph, once_per_graph
from costmodel.graph.node import Node
from costmodel.graph.tensor import FLOAT32, DType, Tensor
from costmodel.graph.work import Attention, Contraction, Role, Stored, Work, parts_of, pieces_of

_BACKWARD_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)(/|$)|transpose\(.*jvp\(")
_RECOMPUTED_SCOPE = "rematted_computation"
"""How TensorFlow and JAX name those parts of the steps that they make."""
_GRADIENT_KINDS = frozenset(
    """convolution_gradient convolution_kernel_gradient matmul_kernel_gradient attention_gradient batch_norm_gradient
    layer_norm_gradient relu_gradient""".split()
)
"""An input gradient isn't among these, since it is also a transposed convolution."""


@once_per_graph
def is_training_step(graph: Graph) -> bool:
    """Whether it has a backward pass or an optimiser, be they the file's own."""
    if graph.training or not _GRADIENT_KINDS.isdisjoint([node.operation.kind for node in graph.nodes]):
        return True
    scopes = [scope for node in graph.nodes if "gradient" in (scope := node.scope) or "jvp(" in scope]
    return any(map(_BACKWARD_SCOPE.search, scopes)) or _renews_weights(graph)


def _renews_weights(graph: Graph) -> bool:
    """It has an optimiser's state, or overwrites most of its parameters, or has a result in the shape of most."""
    stored: dict[Role, list[tuple[Stored, Tensor]]] = {role: [] for role in Role}
    for node in graph.nodes:
        work, outputs = node.operation.work, node.operation.outputs
        if type(work) is Stored and outputs:
            stored[work.role].append((work, outputs[0]))
    if stored[Role.OPTIMISER_STATE]:
        return True
    parameters = stored[Role.PARAMETER]
    updated = sum(work.updated for work, _ in parameters)
    outside_loops = (node for node in graph.output_nodes if not node.region)
    results = Counter(tensor.shape for node in outside_loops for tensor in node.outputs if tensor.shape)
    given_back = (results & Counter([tensor.shape for _, tensor in parameters])).total()
    return 2 * updated > len(parameters) or (given_back > 1 and 2 * given_back > len(parameters))


def _is_recomputed(node: Node) -> bool:
    return node.phase == "recomputation" or _RECOMPUTED_SCOPE in node.scope


def model_macs(node: Node, macs: int) -> int:
    """Of a node's `macs` in a step, those that aren't computed for a second time.

    The gradient of fused attention starts by computing the scores again.
    """
    if _is_recomputed(node):
        return 0
    scores = [piece.parts[0] for piece in pieces_of(node.work) if isinstance(piece, Attention) and piece.gradient]
    return macs - macs * _macs(scores) // _macs(parts_of(node.work)) if scores and macs else macs


def _macs(parts: Iterable[Work]) -> int:
    return sum(arithmetic.macs(part).value for part in parts if isinstance(part, Contraction))


@once_per_graph
def model_counts(graph: Graph) -> tuple[int, int, DType]:
    """A step's `model_macs`, those among them that no mask hides, and the type that most of them have."""
    runs, by_type, unmasked = region_runs(graph), Counter[DType](), 0
    for node in graph.nodes:
        if _is_recomputed(node):
            continue
        for piece in pieces_of(node.work):
            is_gradient = isinstance(piece, Attention) and piece.gradient
            for part in parts_of(piece)[1 if is_gradient else 0 :]:
                if isinstance(part, Contraction):
                    every, useful, _ = arithmetic.contraction(part)
                    by_type[part.dtype] += runs[node.region].times * every.value
                    unmasked += runs[node.region].times * (every if part.visible_pairs is None else useful).value
    return by_type.total(), unmasked, max(by_type, key=by_type.__getitem__, default=FLOAT32)


def holdings(graph: Graph) -> Iterator[tuple[Use, str, int]]:
    """What a training step stores, saves and has gradients of: the use, the id of a forward node, and the bytes.

    A saved activation goes with the node that makes it, and all that serves a parameter with that parameter.
    """
    assert graph.training
    served = {name: one.parameter for one in graph.training.parameters for name in (one.master, *one.state)}
    for buffer in live_memory(graph).buffers:
        if buffer.use in RESIDENT or buffer.is_saved:
            yield buffer.use, served.get(buffer.place[0], buffer.place[0]), buffer.bytes
    for trained in graph.training.parameters:
        layers = graph.layers(graph.by_id[trained.update].region)
        yield Use.GRADIENTS, trained.parameter, layers * graph.tensor(trained.gradient).bytes
