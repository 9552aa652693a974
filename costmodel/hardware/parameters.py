"""The time model's parameters, their physical bounds, and where a set of them came from."""

from typing import Literal, NamedTuple

from costmodel.graph.record import record

KINDS = {
    "matmul_matrix": "matmuls on matrix units",
    "matmul_vector": "matmuls on vector units",
    "matmul_fp8": "fp8 and fp4 matmuls",
    "experts": "experts' matmuls on matrix units",
    "attention": "fused attention over a prompt",
    "attention_decode": "fused attention in decode",
    "convolution_matrix": "convolutions on matrix units",
    "convolution_vector": "convolutions on vector units",
    "grouped": "grouped convolutions on matrix units",
    "depthwise": "depthwise convolutions",
    "reduction": "norms and reductions",
    "pooling": "pooling",
    "elementwise": "elementwise ops",
    "movement": "data movement",
}
"""The kinds of kernel. A device has one set of parameters for each."""

SPECIAL_MATMULS = ("matmul_fp8", "experts", "attention", "attention_decode")
"""On a device without parameters for one of these, its kernels count as `matmul_matrix`."""
STAND_INS = {"grouped": "convolution_matrix", "pooling": "reduction", "movement": "elementwise"}
"""If a kind of kernel wasn't timed on a device, it takes the parameters of this similar kind."""
LAST_STAND_INS = {"convolution_vector": "matmul_vector", "depthwise": "elementwise"}
"""These kinds are less similar, so they are used only if no relative has timings of the kind either."""


class Parameters(NamedTuple):
    """How kernels of one kind fall short of the data sheet. The defaults are round guesses."""

    compute_efficiency: float = 0.75
    """The share of the peak that a large kernel sustains."""
    memory_efficiency: float = 0.8
    """The share of the bandwidth that a large kernel sustains."""
    overlap: float = 4.0
    """How well arithmetic hides memory traffic: at 1 their times add, and at 8 little but the longer counts."""
    tile: float = 128.0
    """A contraction's result is made in square tiles of this side."""
    tile_waste: float = 0.0
    """The share of the rounding up to whole tiles that is paid. Smaller tiles at the edge save the rest."""
    wave_waste: float = 0.0
    """The share of the rounding up to whole waves, of one tile on each core, that is paid."""
    wave_us: float = 0.0
    """Starting and finishing one wave."""
    ramp: float = 0.0
    """Filling and draining a tile's pipeline costs as much as this many steps of its sum."""
    step_ns: float = 0.0
    """One step of a sum when there is too little parallel work to hide it."""
    vector_flops: float = 0.0
    """The vector FLOPs that the matrix units wait for, for each score of attention or each weight that is widened."""
    preparation_passes: float = 0.0
    """The passes over memory of the kernels that scale an input to fp8, or that rotate and cache a prompt's heads."""
    winograd_efficiency: float = 0.0
    """The share of the peak in Winograd's method for 3×3 convolutions; 0 where the library doesn't use it."""
    winograd_passes: float = 1.0
    """How often Winograd's transformed tensors are written and read back."""
    relayout_passes: float = 1.0
    """How often a convolution in the wrong layout reads and writes its images again."""
    relayout_slowdown: float = 0.0
    """The share by which its arithmetic is slower too."""
    setup_us: float = 0.0
    """What the library adds on the device to every launch."""
    dispatch_us: float = 15.0
    """The host's time for every launch, in a Python framework."""


BOUNDS = {
    "compute_efficiency": (0.01, 1.0),
    "memory_efficiency": (0.01, 1.0),
    "overlap": (1.0, 8.0),
    "tile": (1.0, 512.0),
    "tile_waste": (0.0, 1.0),
    "wave_waste": (0.0, 1.0),
    "wave_us": (0.0, 100.0),
    "ramp": (0.0, 2048.0),
    "step_ns": (0.0, 1000.0),
    "vector_flops": (0.0, 100.0),
    "preparation_passes": (0.0, 30.0),
    "winograd_efficiency": (0.0, 1.0),
    "winograd_passes": (0.0, 4.0),
    "relayout_passes": (0.0, 3.0),
    "relayout_slowdown": (0.0, 1.0),
    "setup_us": (0.0, 100.0),
    "dispatch_us": (0.0, 250.0),
}
OPTIONAL = ("wave_waste", "wave_us", "vector_flops", "preparation_passes")
"""Few kinds of kernel have these terms, so a file leaves them out where they are 0."""

_BEYOND_THE_SMALLEST, _BEYOND_THE_LARGEST = 2, 10
"""A fit's error holds up to these factors outside the range that was timed. Large kernels only grow in proportion."""
_WIDE = ("fp64", "fp32", "tf32", "fp16", "bf16")
"""Timings in one of these say something of the others. Narrower types have kernels of their own."""

Standing = Literal["own", "relative", "distant", "stand-in", "guess"]


class Fit(NamedTuple):
    """Parameters for one kind of kernel, with what they were fitted on and how far they were off."""

    parameters: Parameters = Parameters()
    standing: Standing = "guess"
    """Fitted on this device, on a relative, on an unrelated device, on another kind of kernel, or not at all."""
    origin: str = ""
    """The name of the device that was timed."""
    precision: str = ""
    basis: str = ""
    """What was timed, and by whom."""
    error: float | None = None
    """The mean of |predicted / measured − 1| on timings that the fit didn't see."""
    borrowed_error: float | None = None
    """The mean error when parameters of this kind are used for a relative of the device that was timed."""
    smallest_us: float = 0.0
    largest_us: float | None = None
    """The roofline bounds of the smallest and the largest kernel that was timed. The errors hold in that range."""

    def evidence(self, precision: str, roofline_s: float, untimed_feature: str = "") -> "Evidence":
        """What the timings say of a kernel of this kind, in this precision and of this size."""
        if untimed_feature:
            return Evidence(None, untimed_feature)
        if roofline_s * 1e6 < self.smallest_us / _BEYOND_THE_SMALLEST:
            return Evidence(None, "so small a kernel")
        if self.largest_us and roofline_s * 1e6 > self.largest_us * _BEYOND_THE_LARGEST:
            return Evidence(None, "so large a kernel")
        if self.is_for(precision):
            return Evidence(self.expected_error(precision))
        return Evidence(self.expected_error(precision) if precision in _WIDE else None, precision)

    def expected_error(self, precision: str) -> float | None:
        """The mean error to expect in the range that was timed, or None if no comparable timings were checked."""
        if self.standing == "own" and self.is_for(precision):
            return self.error
        if self.standing in ("own", "relative") and self.borrowed_error is not None:
            return max(self.borrowed_error, self.error or 0)
        return None

    def is_for(self, precision: str) -> bool:
        """Kernels in fp16 and in bf16 run alike, so timings of either count for both."""
        return precision == self.precision or {precision, self.precision} == {"fp16", "bf16"}


@record
class Evidence:
    """How far the expected time of one kernel can be trusted."""

    error: float | None = None
    """The mean error on timings like it. None if there are none."""
    gap: str = ""
    """What it has that the timings behind its parameters don't cover: a type, a size, or a feature."""
