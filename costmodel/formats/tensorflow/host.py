"""Finds the nodes that aren't part of a step on the device: pipelines, initialisers, and what only they need."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial

from costmodel.formats.tensorflow import inputs
from costmodel.formats.tensorflow.inference import Inference
from costmodel.formats.tensorflow.program import FlatNode
from costmodel.formats.tensorflow.registry import op_names
from costmodel.formats.tensorflow.rules.host import INITIALISER, PIPELINE
from costmodel.graph.work import Free, Host, Stored, contracts

_RESTORING = {op for op in op_names() if op.startswith("Restore") or op.endswith(("Initialized", "InitializedOp"))}
_TAKING_SHAPES = {"Shape", "ShapeN", "VariableShape", "Size", "Rank", "ZerosLike", "OnesLike"}

# What a node's results depend on, as bits.
_NOTHING, _STEP, _VARIABLE, _ARITHMETIC_ON_VARIABLE = 0, 1, 2, 4


def host_work(order: Sequence[FlatNode], inference: Inference) -> dict[str, str]:
    """The reason for each node that is host work: by its op, as an initialiser, or because only such nodes need it."""
    program = inference.program
    outputs = set(program.outputs)
    sources = cache(partial(_sources, order, inference, program.loaders))
    enqueuing = {op for op in program.ops if "Enqueue" in op or "Dataset" in op}
    has_host_ops = any(isinstance(operation.work, Host) for operation in inference.operations)
    if not (has_host_ops or enqueuing or program.idle or program.ops.intersection(inputs.ASSIGNMENTS)):
        return {}
    uses = cache(lambda: Counter([name for node in order for name in node.needs()]))

    host: dict[str, str] = {}
    host_uses: dict[str, list[str]] = {}
    pipeline_uses: dict[str, int] = {}
    for node in reversed(order):
        name, work = node.id, inference.outcomes[node.id].operation.work
        only_for_pipeline = name in pipeline_uses and pipeline_uses[name] == uses()[name]
        if isinstance(work, Host):
            host[name] = work.reason
        elif name in program.idle:
            host[name] = "nothing reads it, so it is never fed"
        elif node.op in inputs.ASSIGNMENTS and not program.is_signature and not sources()[name] & ~_VARIABLE:
            host[name] = INITIALISER
        elif isinstance(work, Stored) and work.source != "constant" and name not in program.loaders:
            continue
        elif only_for_pipeline:
            host[name] = PIPELINE
        elif name not in host_uses and node.op not in enqueuing:
            continue
        elif sources()[name] & _STEP or name in outputs:
            continue  # it stays on the device, even if only a summary reads it
        elif name in host_uses and len(host_uses[name]) == uses()[name]:
            host[name] = host_uses[name][-1]
        for needed in node.needs():
            if name in host:
                host_uses.setdefault(needed, []).append(host[name])
            if only_for_pipeline or node.op in enqueuing:
                pipeline_uses[needed] = pipeline_uses.get(needed, 0) + 1
    return host


def _sources(order: Sequence[FlatNode], inference: Inference, loaders: set[str]) -> Mapping[str, int]:
    found: dict[str, int] = {}
    for node in order:
        work = inference.outcomes[node.id].operation.work
        source = work.source if isinstance(work, Stored) else ""
        sources = _NOTHING
        for port in node.inputs:
            sources |= found.get(port.node, _NOTHING)
        for name in node.after:
            sources |= found[name] & _STEP

        if node.op in _RESTORING or node.id in loaders:
            sources = _NOTHING
        elif node.op in inputs.FEEDERS or source == "argument":
            sources = _STEP
        elif source == "variable":
            sources = _VARIABLE
        elif node.op in _TAKING_SHAPES:
            sources &= _STEP
        elif sources & _VARIABLE and not isinstance(work, Free) and node.op not in inputs.ASSIGNMENTS:
            # A model may run on synthetic data, with no input at all.
            sources |= _STEP if contracts(work) else _ARITHMETIC_ON_VARIABLE
        found[node.id] = sources
    return found
