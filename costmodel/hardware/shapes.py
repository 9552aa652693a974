"""Which kind of kernel an op is on a device, and the sizes that the time model needs of it."""

from collections.abc import Sequence
from math import prod

from costmodel.cost.arithmetic import multiplied_taps
from costmodel.graph.operation import Operation
from costmodel.graph.record import record
from costmodel.graph.tensor import FLOAT32, DType, Tensor
from costmodel.graph.work import (
    Attention,
    AxisRole,
    Contraction,
    Elementwise,
    Normalisation,
    Pooling,
    Reduction,
    Window,
    Work,
    parts_of,
    pieces_of,
)
from costmodel.hardware.device import Device, Peak
from costmodel.hardware.kernel import PATCH, TRANSFORMED
from costmodel.ops.matrices import EXPERTS_ASSUMED, picked_at_random

DECODE_QUERIES = 8
"""Attention with at most this many queries a sequence runs as a decode kernel, which is built to stream the cache."""
ROWS_PER_WIDENING = 128
"""A kernel widens its narrow weights anew for each tile of this many rows."""
DEEPEST_TIMED_HEAD = 256

Sizes = dict[str, float]
"""Fields of a `Kernel`."""

_BATCH, _LHS, _RHS = AxisRole.BATCH, AxisRole.LHS, AxisRole.RHS  # an enum is slow to give its members
_SPATIAL, _CONTRACTING = AxisRole.SPATIAL, AxisRole.CONTRACTING
_NO_AXES = dict.fromkeys(AxisRole, 1)


@record
class Method:
    """How a device runs a piece of work."""

    peak: Peak
    kind: str
    main: Contraction | Attention | None = None
    """The part that gives the kernel its shape."""


def method_of(work: Work, dtype: DType, device: Device) -> Method:
    parts = parts_of(work)
    contractions = [part for part in parts if isinstance(part, Contraction)]
    if not contractions:
        return Method(device.peak(dtype, "vector"), _plain_kind(parts))
    largest = contractions[0] if len(contractions) == 1 else max(contractions, key=_products)
    if largest.is_depthwise:  # it sums over no channels, so a matrix unit has nothing to tile
        return Method(device.peak(dtype, "vector"), "depthwise", largest)
    peak = device.peak(dtype, "matrix")
    if largest.groups > 1 and peak.unit == "matrix":
        return Method(peak, "grouped", largest)
    if largest.is_convolution:
        return Method(peak, f"convolution_{peak.unit}", largest)
    special = _special_method(work, largest, peak) if peak.unit == "matrix" else None
    return special if special and device.has_fit(special.kind) else Method(peak, f"matmul_{peak.unit}", largest)


def _special_method(work: Work, largest: Contraction, peak: Peak) -> Method | None:
    """For the matmuls that have kernels of their own."""
    for piece in pieces_of(work):
        if isinstance(piece, Attention) and largest in piece.parts:
            is_decode = piece.queries <= DECODE_QUERIES and not piece.gradient
            return Method(peak, "attention_decode" if is_decode else "attention", piece)
    if largest.experts > 1:
        return Method(peak, "experts", largest)
    return Method(peak, "matmul_fp8", largest) if peak.precision in ("fp8", "fp4") else None


def _products(work: Contraction) -> int:
    return prod(axis.size for axis in work.axes)


def _plain_kind(parts: Sequence[Work]) -> str:
    # Batch norm has its statistics ready at inference, so it only scales and shifts.
    types = {
        Elementwise if isinstance(part, Normalisation) and part.method == "batch_inference" else type(part)
        for part in parts
    }
    if Pooling in types:
        return "pooling"
    if Reduction in types or Normalisation in types:
        return "reduction"
    return "elementwise" if Elementwise in types else "movement"


def sizes_of(method: Method, operation: Operation, operands: Sequence[Tensor], device: Device) -> Sizes:
    """The sizes of a kernel that does some arithmetic. Empty unless it has a contraction."""
    work = method.main
    if work is None:
        return {}
    # A TPU's or a CPU's few cores stream their tiles one after another, so only a GPU has waves.
    cores = {"cores": device.cores} if device.kind == "gpu" and device.cores else {}
    if isinstance(work, Attention):
        return _attention(work, method.kind, device) | cores
    if not (sizes := _contraction(work, device)):
        return {}
    if widened := _widened_weights(work, operation, operands):
        widenings = max(widened, _products(work) / ROWS_PER_WIDENING)
        sizes["vector_s"] = widenings / device.peak(FLOAT32, "vector").flops_per_s
    if method.kind == "experts":
        sizes |= _experts(work, sizes["rows"], operation, operands, device)
    elif method.kind == "matmul_fp8" and _scales_its_input_first(operation):
        input_bytes = sizes["matrices"] * sizes["rows"] * sizes["depth"] * work.dtype.bits / 8
        sizes["prepared_s"] = input_bytes / device.bandwidth
    return sizes | cores


def untimed_feature(method: Method, operation: Operation, operands: Sequence[Tensor]) -> str:
    """What sets a kernel apart from all the published timings of its kind, if anything does."""
    work = method.main
    if work is None:
        return ""
    if isinstance(work, Contraction):
        if work.gradient and work.is_convolution:
            return "a convolution's gradient"
        if work.experts > 1 and _gives_a_stack(work, operation):
            return "the gradient of experts' weights"
        return "weights that are widened in the kernel" if _widened_weights(work, operation, operands) else ""
    if work.gradient:
        return "attention's gradient"
    if work.depth > DEEPEST_TIMED_HEAD:
        return f"heads deeper than {DEEPEST_TIMED_HEAD}"
    if work.mask.before is not None and work.mask.before + 1 < work.keys:
        return "a sliding window"
    return "a quantised cache" if any(operand.is_narrow for operand in operands) else ""


def _contraction(work: Contraction, device: Device) -> Sizes:
    """A convolution is a matmul with a row for each place of its window, which sums over channels and taps."""
    size, windows, taps = _NO_AXES.copy(), [], 1.0
    for axis in work.axes:
        size[axis.role] *= int(axis.size)
        if axis.window and axis.role is _SPATIAL:
            windows.append(axis.window)
            taps *= _taps_at_a_stop(axis.window)
    places = size[_LHS] * size[_SPATIAL]
    inputs, outputs = size[_CONTRACTING], size[_RHS] / work.groups
    matrices = size[_BATCH] * work.groups
    if not places * outputs * inputs * taps * matrices:
        return {}
    if work.gradient == "rhs":
        return {"matrices": matrices, "rows": inputs * taps, "columns": outputs, "depth": places}
    if work.gradient == "lhs":
        outputs, inputs = inputs, int(max(1, outputs))
    sizes = {"matrices": matrices, "rows": places, "columns": outputs, "depth": inputs * taps}

    if taps != 9 or work.groups > 1 or work.dtype.bits != 32:
        return sizes
    if [(window.size, window.stride, window.lhs_dilate, window.rhs_dilate) for window in windows] != [(3, 1, 1, 1)] * 2:
        return sizes
    patches = size[_LHS] * prod([-(-window.output // PATCH) for window in windows])
    transformed = TRANSFORMED**2 * (patches * inputs + patches * outputs + inputs * outputs)
    return sizes | {"patches": patches, "transformed_s": 2 * transformed * work.dtype.bits / 8 / device.bandwidth}


def _taps_at_a_stop(window: Window) -> float:
    """On average. No kernel multiplies the holes of a dilated input."""
    return window.size if window.lhs_dilate == 1 else multiplied_taps(window) / max(1, window.output)


def _attention(work: Attention, kind: str, device: Device) -> Sizes:
    """Each head makes a result of queries × value depth, which sums over the keys that a query sees on average.

    In decode, the heads that share their keys are the rows of one matrix.
    """
    pairs = work.mask.visible_pairs(work.queries, work.keys)
    scores = work.batch * work.heads * pairs
    if not scores * work.value_depth:
        return {}
    matrices = work.batch * (work.key_heads if kind == "attention_decode" else work.heads)
    sizes = {
        "matrices": matrices,
        "rows": work.batch * work.heads * work.queries / matrices,
        "columns": work.value_depth,
        "depth": pairs / work.queries,
        "vector_s": scores / device.peak(FLOAT32, "vector").flops_per_s,
    }
    if kind == "attention" and work.mask.after == 0 and not work.gradient:
        elements = work.batch * work.queries * (work.heads + work.key_heads) * (work.depth + work.value_depth)
        bits = next(part.dtype.bits for part in work.parts if isinstance(part, Contraction))
        sizes["prepared_s"] = elements * bits / 8 / device.bandwidth
    return sizes


def _experts(
    work: Contraction, picks: float, operation: Operation, operands: Sequence[Tensor], device: Device
) -> Sizes:
    """Each expert that is picked makes one matrix of the result."""
    reads = dict(operation.reads)
    stacks = [(place, stack) for place, stack in _weights(operation, operands) if stack.rank == 3 and stack.elements]
    read = max((reads.get(place, stack.elements) / stack.elements for place, stack in stacks), default=1) * work.experts
    picked = max(1, min(read, picks))
    if operation.assumed == EXPERTS_ASSUMED:
        picked = min(picked, picked_at_random(work.experts, picks, tokens=prod(operands[0].shape[:-1])))
    unread_bytes = max(0, read - picked) / work.experts * sum(stack.bytes for _, stack in stacks)
    sizes = {"matrices": picked, "rows": picks / picked, "unread_s": unread_bytes / device.bandwidth}

    products = [part for part in parts_of(operation.work) if isinstance(part, Contraction) and part.experts > 1]
    if len(products) > 1:  # a whole layer is two kernels, up and down, and is as deep as their sums are on average
        results = sum(_size(part, _LHS) * _size(part, _RHS) for part in products)
        sizes |= {"launches": 2, "depth": sum(map(_products, products)) / results}
    return sizes


def _gives_a_stack(work: Contraction, operation: Operation) -> bool:
    """Whether its result has a whole matrix for each expert, as the gradient of their weights does."""
    matrix = _size(work, _LHS) * _size(work, _RHS)
    return any(result.elements == work.experts * matrix for result in operation.outputs)


def _size(work: Contraction, role: AxisRole) -> int:
    return prod(axis.size for axis in work.axes if axis.role is role)


def _weights(operation: Operation, operands: Sequence[Tensor]) -> list[tuple[int, Tensor]]:
    return [(weight.place, operands[weight.place]) for weight in operation.weights if weight.place < len(operands)]


def _widened_weights(work: Contraction, operation: Operation, operands: Sequence[Tensor]) -> int:
    """How many of the weights that it reads are quantised, and narrower than the type that it multiplies in."""
    widened = 0
    for weight in operation.weights:
        if weight.place < len(operands) and (tensor := operands[weight.place]).is_narrow:
            read = weight.values or dict(operation.reads).get(weight.place, tensor.elements)
            widened += read if tensor.dtype.bits < work.dtype.bits else 0
    return widened


def _scales_its_input_first(operation: Operation) -> bool:
    """An fp8 matmul with a wider result belongs to a 16-bit model, so other kernels first scale its input to fp8.

    The published timings include those kernels. An op that quantises its input as part of its own work needs none.
    """
    is_quantising = any(isinstance(part, Elementwise) and "quantise" in part.steps for part in parts_of(operation.work))
    return not is_quantising and not any(result.is_narrow for result in operation.outputs)
