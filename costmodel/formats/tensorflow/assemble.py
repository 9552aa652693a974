"""Turns an inferred program into the nodes of a graph."""

import re
from functools import lru_cache

from costmodel import ops
from costmodel.formats.tensorflow.frames import is_invariant
from costmodel.formats.tensorflow.host import host_work
from costmodel.formats.tensorflow.inference import Inference
from costmodel.formats.tensorflow.program import FlatNode
from costmodel.formats.tensorflow.registry import RESOURCE
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.node import Node, Port
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import Tensor

_VARIABLE = ops.variable().work


def add_nodes(inference: Inference) -> None:
    """Only now is it known which nodes are host work, which variables the step writes, and how long each list gets."""
    program, add = inference.program, inference.builder.add
    order = [item for item in program.schedule if isinstance(item, FlatNode)]
    host = host_work(order, inference)
    _refuse_shape_errors(inference, order, host)
    written = _written_variables(inference, order, host)
    varying: dict[str, list[int]] = {}
    for loop in program.loops.values():
        for head in loop.carried:
            if not is_invariant(program, loop, head):
                varying.setdefault(head.node, []).append(head.output)

    for flat in order:
        node_id, operation = flat.id, _final_operation(inference, flat)
        if node_id in host:
            operation = _on_host(operation, host[node_id])
        elif node_id in written:
            operation = ops.variable(*operation.outputs, updated=True)
        node = Node(
            node_id,
            flat.proto.name if flat.function else node_id,
            flat.op,
            tuple(flat.inputs),
            operation,
            scope=node_id.rpartition("/")[0],
            after=(*flat.after, *flat.effects) if flat.construct == "call" else tuple(flat.after),
            region=flat.region,
            input_regions=flat.input_regions,
            output_regions=flat.output_regions,
            placement=_placement(flat.proto.device),
        )
        add(node, varying.get(node_id, ()))


@lru_cache(maxsize=1024)
def _on_host(operation: Operation, reason: str) -> Operation:
    return changed(ops.host(reason), outputs=operation.outputs, folded=operation.folded)


def _written_variables(inference: Inference, order: list[FlatNode], host: dict[str, str]) -> set[str]:
    """A variable reaches the op that overwrites it through views: identities, calls, loops and other updates."""
    if not any(operation.updates for operation in inference.operations):
        return set()
    pending: list[Port] = []
    for node in order:
        updates = inference.outcomes[node.id].operation.updates if node.id not in host else ()
        if updates and (node.takes_reference or inference.value(node, node.inputs[0]).dtype == RESOURCE):
            pending += [node.inputs[place] for place, _ in updates]
    reached: set[Port] = set()
    while pending:
        if (port := pending.pop()) not in reached:
            reached.add(port)
            inputs = inference.program.nodes[port.node].inputs
            views = inference.outcomes[port.node].operation.views
            pending += [inputs[place] for result, place in views if result == port.output]
    return {name for name, _ in reached if inference.outcomes[name].operation.work == _VARIABLE}


def _refuse_shape_errors(inference: Inference, order: list[FlatNode], host: dict[str, str]) -> None:
    """Only in nodes that run on the device. An arm that isn't taken may well be meant for other shapes."""
    program = inference.program
    regions = inference.builder.regions
    old = inference.binding.replaced_batch
    problems = inference.shape_errors | _partial_batches(inference)
    for node in order if problems else ():
        if node.id not in problems or node.id in host:
            continue
        if all(regions[region].runs != 0 for region in program.enclosing(node.region)[:-1]):
            remedy = f"; the file fixes the batch size at {old} here, so export the model with another"
            raise node.error(problems[node.id] + (remedy if old else ""))


def _partial_batches(inference: Inference) -> dict[str, str]:
    """The nodes that leave part of a new batch out, even over all the trips of their loop."""
    problems, program = {}, inference.program
    for node_id, (part, whole) in inference.batch_reads.items():
        around = (inference.builder.regions[name] for name in program.enclosing(program.nodes[node_id].region)[:-1])
        loop = next((region for region in around if region.kind == "body"), None)
        taken = part * (loop.runs or 0) if loop else part
        if taken != whole and not (loop and loop.assumed):
            problems[node_id] = f"it takes {taken:,} of the {whole:,} entries along the batch"
    return problems


def _final_operation(inference: Inference, node: FlatNode) -> Operation:
    """After a node was inferred, others may have filled in what its handles hold, or a loop changed its shapes."""
    outcome = inference.outcomes[node.id]
    values = inference.outputs[node.id]
    has_handle = not outcome.is_reusable and any(value.handle for value in values)
    if values is outcome.values and not (has_handle or inference.changes):
        return outcome.operation
    operation = changed(outcome.operation, outputs=tuple([_tensor(inference, value) for value in values]))
    return ops.with_fitting_indices(operation, [inference.value(node, port) for port in node.inputs])


def _tensor(inference: Inference, value: Value) -> Tensor:
    tensor, handle = value.tensor(), value.handle
    if not (handle and handle.element and value.dtype.family == "opaque"):
        return tensor
    length = handle.length if handle.grows_in is None else inference.runs(handle.grows_in)
    return changed(tensor, holds=int(length * handle.element.tensor().bytes), held=handle.element.dtype)


@lru_cache(maxsize=256)
def _placement(device: str) -> str:
    found = re.search(r"(cpu|gpu|tpu)\w{0,32}(:|$)", device.lower().rpartition("/")[2])
    return found[1] if found else ""
