"""Follows arrays to the host's memory and back, in a program that isn't compiled yet.

Compiled HLO gives each array's memory space. Before that, only arguments and the marks of `jax.device_put` do.
"""

import re

from costmodel import ops
from costmodel.formats.xla.op import Op
from costmodel.formats.xla.program import Program
from costmodel.formats.xla.values import on_host
from costmodel.graph.record import changed
from costmodel.graph.work import Free
from costmodel.interpreter.rules import Result

_MOVES = {"MoveToHost": "pinned_host", "MoveToDevice": "device"}
_PLACEMENT = re.compile(r'_xla_buffer_placement\s*=\s*"(\w+)')
_PART_OF_A_TRANSFER = Free("it only says which part of the host's memory a transfer reads or writes")
_FILLS_A_BUFFER = "the buffer that it fills will be on the host, but counts as the device's in peak memory"


def is_used(program: Program) -> bool:
    return not program.compiled and ("pinned_host" in program.text or "MoveTo" in program.text)


def placed(op: Op, result: Result) -> Result:
    """The rule's result, for operands that may be on the host. It also moves the op's outputs there."""
    operation = result.operation
    is_on_host = [value.tensor.memory_space == "host" for value in op.inputs]
    if destination := _destination(op):
        to_host = destination.endswith("_host")
        op.outputs = [on_host(op.y) if to_host else op.y]
        return result if is_on_host[0] == to_host else Result(ops.copy(op.x))

    shared = {place for place, operand in operation.views if is_on_host[operand]}
    if operation.kind in ("slice", "broadcast") and is_on_host[0]:
        shared = {0}
        result = Result(changed(operation, work=_PART_OF_A_TRANSFER))
    elif operation.kind == "update_slice" and is_on_host[1]:
        assumed = "" if is_on_host[0] else _FILLS_A_BUFFER
        shared = {0}
        result = Result(changed(operation, work=_PART_OF_A_TRANSFER), assumed=assumed)
    op.outputs = [on_host(value) if place in shared else value for place, value in enumerate(op.outputs)]
    return result


def _destination(op: Op) -> str:
    """The kind of memory that a mark puts its operand in. Empty for any other instruction."""
    target = op.attr("custom_call_target")
    if not len(op.inputs) == len(op.outputs) == 1:
        return ""
    if target == "annotate_device_placement":
        placement = _PLACEMENT.search(op.attr("frontend_attributes") or op.attr("backend_config"))
        return placement[1] if placement else ""
    return _MOVES.get(target, "")
