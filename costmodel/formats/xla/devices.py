"""What a program says of the devices that it is for: their kind, their number, and whose share its shapes are."""

import re
from math import prod

from costmodel.formats.xla.program import Computation, Instruction, Program

_WHOLE_ARRAYS = (
    "The program is meant for several devices but isn't partitioned yet: outside shard_map, figures are for whole "
    "arrays on one device, without the communication that XLA will add. The compiled HLO has one device's share."
)
_WHOLE_INPUTS = "Inside shard_map, figures are for one device. Peak memory also counts the whole, unsplit inputs."
_PARTLY_SPLIT = (
    "A shard_map leaves some of the mesh's axes to XLA, which hasn't split them yet: its figures are for all the "
    "devices along those axes together, without their communication. The compiled HLO has one device's share."
)
_BACKEND_MARKS = {
    "tpu": (":T(",),  # tiled layouts
    "gpu": ("operation_queue_id", "kind=kInput", "__cublas", "__cudnn", "__triton"),
    "cpu": ("outer_dimension_partitions", "__ynn_fusion", "__xnn_fusion", "__onednn", '"lapack_'),
}
"""What only one of XLA's backends writes. The CPU is last, since the others hand some work to it."""
_MESH = re.compile(r"sdy\.mesh(?: @[\w.$-]+ = )?<\[([^\]]*)")
_MESH_AXIS = re.compile(r'\\?"([^"\\]*)\\?"\s*=\s*([0-9]{1,9})')
_MANUAL_AXES = re.compile(r"manual_axes\s*=?\s*\{([^}]*)")
_AXIS_NAME = re.compile(r'"([^"\\,]+)\\?"')
_PARTLY_MANUAL = re.compile(r"last_tile_dims=\{[a-z, ]*manual")


def compiled_for(program: Program) -> str:
    """The kind of device whose backend compiled the program. Empty if none did, or if it left no mark."""
    if not program.compiled:
        return ""
    return next((kind for kind, marks in _BACKEND_MARKS.items() if any(mark in program.text for mark in marks)), "")


def sharding_warnings(program: Program, entry: Computation) -> list[str]:
    """Warnings that the figures aren't one device's share. A partitioned program has `_spmd` in its entry's name."""
    if program.compiled or "_spmd" in entry.name:
        return []
    meshes = [{name: int(size) for name, size in _MESH_AXIS.findall(axes)} for axes in _MESH.findall(program.text)]
    mesh = max(meshes, key=lambda axes: prod(axes.values()), default={})
    warnings = [_PARTLY_SPLIT] if _leaves_axes_to_the_compiler(program, mesh) else []
    has_shardings = "devices=" in program.text and any(
        "devices=" in one.attributes.get("sharding", "") for one in entry.instructions
    )
    is_distributed = has_shardings or (program.partitions or prod(mesh.values())) > 1
    if is_distributed and any(map(_works_on_whole_arrays, entry.instructions)):
        warnings.append(_WHOLE_ARRAYS)
    if not warnings and any(_runs_per_device(one) for one in entry.instructions if one.called):
        warnings.append(_WHOLE_INPUTS)
    return warnings


def _leaves_axes_to_the_compiler(program: Program, mesh: dict[str, int]) -> bool:
    """Shardy lists the axes that a `shard_map` splits itself. GSPMD writes a sharding that is only partly manual."""
    split = {name for name, size in mesh.items() if size > 1}
    if split and any(split - set(_AXIS_NAME.findall(axes)) for axes in _MANUAL_AXES.findall(program.text)):
        return True
    return bool(_PARTLY_MANUAL.search(program.text))


def _works_on_whole_arrays(instruction: Instruction) -> bool:
    only_hands_on = instruction.opcode in ("parameter", "tuple", "get-tuple-element", "constant", "custom-call")
    return not only_hands_on and not _runs_per_device(instruction)


def _runs_per_device(instruction: Instruction) -> bool:
    """Whether it calls the body of a `shard_map`."""
    bodies = ("manual_computation", "shmap_body")
    named = any(body in callee.name for callee in instruction.called for body in bodies)
    return named or instruction.opcode == "manual-computation"
