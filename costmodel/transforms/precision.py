"""What if every floating-point tensor had one type?"""

from dataclasses import replace
from typing import Any

from costmodel.cost.training import is_training_step
from costmodel.graph.graph import Graph
from costmodel.graph.node import Node
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import BFLOAT16, FLOAT8, FLOAT16, FLOAT32, INT8, DType, Tensor
from costmodel.graph.work import Collective, Fused, Work, parts_of
from costmodel.transforms.tensor_paths import as_view, with_type

PRECISIONS = {
    "fp32": FLOAT32,
    "fp16": FLOAT16,
    "bf16": BFLOAT16,
    "fp8": FLOAT8,
    "int8": INT8,
}
_NARROWED_STATE = (
    "This precision applies to the trained weights and the optimiser's state too. Mixed-precision training keeps those "
    "in fp32, and so needs more memory than is shown."
)


def with_precision(graph: Graph, dtype: DType) -> Graph:
    """No op is added: the scales of a real 8-bit model, and the casts of mixed precision, are not counted."""
    converted: dict[int, Operation] = {}
    """By the id of the old operation, the new one. Casts and collectives depend on their operands, so aren't kept."""

    def convert(node: Node) -> Node:
        operation = node.operation
        if found := converted.get(id(operation)):
            return node.doing(found)
        if operation.kind == "cast" and _is_float(operation.outputs[0]):
            if _is_float(graph.operands(node)[0]):
                operation = as_view(node, "both of its types are the same in this precision", operation.place(0))
            return node.doing(_operation(operation, dtype))
        if Collective in map(type, parts_of(operation.work)):
            tensors = (*graph.operands(node), *operation.outputs)
            before, after = sum(one.bytes for one in tensors), sum(_tensor(one, dtype).bytes for one in tensors)
            return node.doing(_operation(changed(operation, work=_shrunk(operation.work, before, after)), dtype))
        found = converted[id(operation)] = _operation(operation, dtype)
        return node.doing(found)

    warnings = (*graph.warnings, _NARROWED_STATE) if dtype.bits < 32 and is_training_step(graph) else graph.warnings
    return not_exportable(replace(graph.with_same_edges(tuple(map(convert, graph.nodes))), warnings=warnings))


def not_exportable(graph: Graph) -> Graph:
    no_export = "the precision is only a what-if, so there is no such graph to write; leave the precision as it is"
    return replace(graph, writer=None, dialect=graph.dialect._replace(no_export=graph.dialect.no_export or no_export))


def _operation(operation: Operation, dtype: DType) -> Operation:
    traffic = operation.traffic and tuple(one._replace(tensor=_tensor(one.tensor, dtype)) for one in operation.traffic)
    outputs = tuple([_tensor(tensor, dtype) for tensor in operation.outputs])
    return changed(operation, outputs=outputs, work=_work(operation.work, dtype), traffic=traffic)


def _is_float(tensor: Tensor) -> bool:
    return (tensor.held or tensor.dtype).family == "float"


def _tensor(tensor: Tensor, dtype: DType) -> Tensor:
    return with_type(tensor, dtype) if _is_float(tensor) else tensor


def _shrunk(work: Work, before: int, after: int) -> Work:
    """A collective's payload shrinks as the bytes of its node's tensors do."""
    if isinstance(work, Fused):
        return replace(work, parts=tuple(_shrunk(part, before, after) for part in work.parts))
    return changed(work, payload=work.payload * after // (before or 1)) if isinstance(work, Collective) else work


def _work(work: Work, dtype: DType) -> Work:
    if isinstance(work, Fused):
        return replace(work, parts=tuple(_work(part, dtype) for part in work.parts))
    for name in ("dtype", "statistics_dtype"):
        if (old := getattr(work, name, None)) and old.family == "float":
            change: dict[str, Any] = {name: dtype}
            work = changed(work, **change)
    return work
