"""The time model: from a kernel's data-sheet times and its shape to the time to expect. docs/time.md explains it.

Only arithmetic operators are used, so that the fit can pass arrays of kernels through the same formulas.
"""

from costmodel.graph.record import record
from costmodel.hardware.parameters import Parameters

MOST_ROUNDING = 2
"""Libraries have narrow tiles for thin matrices, so rounding up to whole tiles at most doubles the rows or columns."""
SPLIT_DEPTH = 1024
"""Libraries split a sum of more terms than this among several cores (split-K)."""
PATCH, TRANSFORMED = 4, 6
"""Winograd's F(4×4, 3×3) makes a 4×4 patch of the result from 6×6 products, not from 4×4×9."""


@record
class Kernel:
    """One run of a node. A contraction is seen as `matrices` matmuls (rows × depth)(depth × columns).

    Its times are at the data sheet's rates.
    """

    compute_s: float
    memory_s: float
    launch_s: float = 0.0
    launches: float = 1
    eager: float = 0
    """1 if Python dispatches it, and else 0."""
    rows: float = 1
    columns: float = 1
    depth: float = 1
    matrices: float = 1
    cores: float = 0
    """How many cores its tiles are dealt out to; 0 where they don't run in waves."""
    vector_s: float = 0.0
    """One FLOP on the vector units for each score of attention, or each time that a weight is widened."""
    prepared_s: float = 0.0
    """One pass over the tensors that other kernels prepare for it: an input in fp8, or a prompt's heads."""
    unread_s: float = 0.0
    """The part of `memory_s` that is for experts that no token is expected to pick."""
    patches: float = 0
    """How many patches Winograd's method would make; 0 where it doesn't apply."""
    transformed_s: float = 0.0
    """Writing and reading its transformed tensors once, at the data sheet's bandwidth."""
    relayout_launch_s: float = 0.0
    """Launching the transposes that a library adds around a convolution in the wrong layout."""
    relayout_s: float = 0.0
    """Reading and writing the images of a convolution in the wrong layout once, at the data sheet's bandwidth."""


def time_s(kernel: Kernel, p: Parameters) -> float:
    """The time of a kernel that is called alone, so that nothing hides the host's time."""
    return work_s(kernel, p) + launch_s(kernel, p) + hidden_s(kernel, p) + dispatch_s(kernel, p)


def work_s(kernel: Kernel, p: Parameters) -> float:
    """The time of the work itself: by the direct method or by Winograd's, whichever is faster."""
    direct = direct_s(kernel, p) + preparation_s(kernel, p)
    if not p.winograd_efficiency:
        return direct
    return _where(kernel.patches > 0, _least(direct, winograd_s(kernel, p)), direct)


def direct_s(kernel: Kernel, p: Parameters) -> float:
    """Arithmetic and traffic overlap in part: their sum if `p.overlap` is 1, and nearer the longer as it grows."""
    both: float = (arithmetic_s(kernel, p) ** p.overlap + traffic_s(kernel, p) ** p.overlap) ** (1 / p.overlap)
    return both


def arithmetic_s(kernel: Kernel, p: Parameters) -> float:
    return _arithmetic_s(kernel, p, p.compute_efficiency)


def _arithmetic_s(kernel: Kernel, p: Parameters, efficiency: float) -> float:
    multiplying_s = kernel.compute_s / efficiency * rounding(kernel, p) * ramping(kernel, p)
    return multiplying_s + vector_s(kernel, p) + serial_s(kernel, p) + starting_s(kernel, p)


def vector_s(kernel: Kernel, p: Parameters) -> float:
    """The time that the matrix units wait for the vector units: for a softmax, or for weights to be widened."""
    return p.vector_flops * kernel.vector_s


def preparation_s(kernel: Kernel, p: Parameters) -> float:
    return p.preparation_passes * kernel.prepared_s


def traffic_s(kernel: Kernel, p: Parameters) -> float:
    return (kernel.memory_s - kernel.unread_s) / p.memory_efficiency


def rounding(kernel: Kernel, p: Parameters) -> float:
    """The slowdown from rounding the result up to whole tiles, and the tiles up to whole waves."""
    in_tiles = tiling(kernel, p)
    if not p.wave_waste:
        return in_tiles
    occupied = waves(kernel, p) * kernel.cores * p.tile**2 / (kernel.matrices * kernel.rows * kernel.columns)
    in_waves = _where(kernel.cores > 0, _least(occupied, MOST_ROUNDING**2), in_tiles)
    return in_tiles + p.wave_waste * (in_waves - in_tiles)


def waves(kernel: Kernel, p: Parameters) -> float:
    """How many tiles the busiest core makes."""
    tiles = kernel.matrices * _ceiling(kernel.rows / p.tile) * _ceiling(kernel.columns / p.tile)
    return (kernel.cores > 0) * _ceiling(tiles / _where(kernel.cores > 0, kernel.cores, 1))


def starting_s(kernel: Kernel, p: Parameters) -> float:
    """The time of starting and finishing each wave, however little its tiles hold."""
    return p.wave_us * 1e-6 * waves(kernel, p) if p.wave_us else 0.0


def tiling(kernel: Kernel, p: Parameters) -> float:
    """The slowdown from rounding the result up to whole tiles."""
    if not p.tile_waste:
        return 1.0
    return 1 + p.tile_waste * (_padding(kernel.rows, p.tile) * _padding(kernel.columns, p.tile) - 1)


def ramping(kernel: Kernel, p: Parameters) -> float:
    """The slowdown from starting and finishing each sum, which matters for short ones."""
    return 1 + p.ramp / kernel.depth


def serial_s(kernel: Kernel, p: Parameters) -> float:
    """The time of one tile's sum, during which most cores are idle: at the end of a kernel, or all of a small one."""
    return p.step_ns * 1e-9 * _least(kernel.depth, (kernel.depth * SPLIT_DEPTH) ** 0.5) if p.step_ns else 0.0


def winograd_s(kernel: Kernel, p: Parameters) -> float:
    """Transform, multiply, transform back: 36 matmuls (patches × input channels)(input × output channels)."""
    patches, channels = _where(kernel.patches > 0, kernel.patches, 1), kernel.depth / 9
    share = TRANSFORMED**2 * patches / (9 * kernel.rows)
    products = Kernel(kernel.compute_s * share, 0.0, rows=patches, columns=kernel.columns, depth=channels)
    multiplying = _arithmetic_s(products, p, p.winograd_efficiency)
    return multiplying + traffic_s(kernel, p) + p.winograd_passes * kernel.transformed_s


def launch_s(kernel: Kernel, p: Parameters) -> float:
    """The device's time for a kernel that does next to nothing."""
    return kernel.launches * (kernel.launch_s + p.setup_us * 1e-6)


def dispatch_s(kernel: Kernel, p: Parameters) -> float:
    """The host's time, in a Python framework."""
    return kernel.launches * kernel.eager * p.dispatch_us * 1e-6


def hidden_s(kernel: Kernel, p: Parameters) -> float:
    """What a convolution pays extra in the layout that the device doesn't prefer."""
    slower = _where(kernel.relayout_s > 0, p.relayout_slowdown * kernel.compute_s, 0)
    return kernel.relayout_launch_s + p.relayout_passes * kernel.relayout_s + slower


def _padding(length: float, tile: float) -> float:
    return _least(_ceiling(length / tile) * tile / length, MOST_ROUNDING)


def _ceiling(number: float) -> float:
    """`math.ceil`, written so that it works on arrays too."""
    return -(-number // 1)


def _least(first: float, second: float) -> float:
    """`min`, written so that it works on arrays too."""
    return (first < second) * first + (first >= second) * second


def _where(condition: bool, then: float, otherwise: float) -> float:
    """`then if condition else otherwise`, written so that it works on arrays too."""
    return condition * then + (1 - condition) * otherwise
