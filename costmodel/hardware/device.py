"""A device's data sheet, and which of its peaks applies to a piece of work."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from costmodel.errors import CostModelError, pick
from costmodel.graph.layout import DataFormat
from costmodel.graph.tensor import DType
from costmodel.hardware.parameters import Fit

Unit = Literal["matrix", "vector"]
UNITS: tuple[Unit, ...] = ("matrix", "vector")
PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8")
RUNTIMES = ("compiled", "eager", "cuda-graph")
TOPOLOGIES = ("switch", "pcie", "mesh", "torus-2d", "torus-3d")
GBIT = 1e9 / 8
"""In bytes."""


class Peak(NamedTuple):
    precision: str
    unit: Unit
    flops_per_s: float
    fallback: str = ""
    """Set where the data sheet has no figure for the work, and says what stands in."""

    @property
    def label(self) -> str:
        return f"{self.precision} {self.unit}"


@dataclass(frozen=True, eq=False)
class Device:
    """A device in base units: bytes, seconds and operations. docs/devices.md describes the file."""

    id: str
    name: str
    kind: str
    memory_bytes: float
    bandwidth: float
    interconnect: float | None
    """Bytes a second over all of one chip's links, both directions added."""
    launch_s: float
    peaks: Mapping[tuple[str, Unit], float]
    layouts: Mapping[Unit, DataFormat] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    relatives: tuple[str, ...] = ()
    """The ids of the bundled devices whose timings stand in for those that it lacks, nearest first."""
    fits: Mapping[str, Fit] = field(default_factory=dict)
    """The time model's parameters that its own file gives, by kind of kernel."""
    borrowed: Mapping[str, Fit] = field(default_factory=dict)
    """Those that come from the catalog."""
    runtime: str = "compiled"
    tf32: bool = True
    host_link: float | None = None
    """Bytes a second between its memory and the host's, both directions added."""
    cores: int | None = None
    """The units that a kernel's tiles are dealt out to: NVIDIA's SMs, AMD's CUs, or their like."""
    cache_bytes: float | None = None
    """The size of its last-level cache."""
    node_size: int = 1
    """How many devices the interconnect joins: a server, an NVLink rack, or a TPU slice."""
    stated_topology: str | None = None
    """One of `TOPOLOGIES`, if its file says how the devices of a node are joined."""
    network: float | None = None
    """Bytes a second, one way, between a whole node and the others."""
    network_gbit: int | None = None
    """The network that the user has set, which takes the place of `network`."""
    dispatch_s: float | None = None
    """The host's time for each kernel under the `eager` runtime. None stands for PyTorch's, as fitted."""

    def has_fit(self, kind: str) -> bool:
        return kind in self.fits or kind in self.borrowed

    @property
    def topology(self) -> str:
        """As its file says, or else as is usual for its kind and the speed of its interconnect."""
        if self.stated_topology:
            return self.stated_topology
        if self.kind == "tpu":
            return "torus-2d"
        return "switch" if self.interconnect and self.interconnect > _FASTEST_PCIE else "pcie"

    def fit(self, kind: str) -> Fit:
        return self.fits.get(kind) or self.borrowed.get(kind) or Fit()

    def under(self, *, runtime: str = "compiled", tf32: bool = True, network_gbit: int | None = None) -> "Device":
        """The device as a runtime drives it, with or without TF32 for fp32 work, and on another network if given."""
        runtime = pick("runtime", runtime, RUNTIMES)
        if network_gbit is not None and not 1 <= network_gbit <= _FASTEST_NETWORK_GBIT:
            raise CostModelError(f"the network must have 1 to {_FASTEST_NETWORK_GBIT:,} Gbit/s, not {network_gbit}")
        if (runtime, tf32, network_gbit) == (self.runtime, self.tf32, self.network_gbit):
            return self
        return _variant(self, runtime=runtime, tf32=tf32, network_gbit=network_gbit)

    def with_host(self, dispatch_s: float) -> "Device":
        """The device under a framework whose host takes this long for each kernel."""
        return _variant(self, dispatch_s=dispatch_s)

    def scaled(self, peak: float, bandwidth: float) -> "Device":
        """The device with every peak, and its memory bandwidth, multiplied."""
        if not (peak > 0 and bandwidth > 0):
            raise CostModelError(f"a device can only be scaled by positive factors, not by {peak} and {bandwidth}")
        peaks = {key: rate * peak for key, rate in self.peaks.items()}
        return replace(self, peaks=peaks, bandwidth=self.bandwidth * bandwidth)

    def peak(self, dtype: DType, unit: Unit) -> Peak:
        """The peak for work in `dtype` that could run on `unit`. Matrix work can also run on the vector units."""
        if (found := self._chosen.get((dtype, unit))) is None:
            found = self._chosen[dtype, unit] = self._choose(precision_of(dtype), unit)
        return found

    @cached_property
    def _chosen(self) -> dict[tuple[DType, Unit], Peak]:
        return {}

    def _choose(self, precision: str, unit: Unit) -> Peak:
        key: tuple[str, Unit]
        if self.kind == "tpu" and (peak := self._on_a_tpu(precision, unit)):
            return peak
        as_tf32 = self.tf32 and (precision, unit) == ("fp32", "matrix")
        native: list[tuple[str, Unit]] = [("tf32", unit)] if as_tf32 else []
        for key in (*native, (precision, unit), (precision, "vector")):
            if key in self.peaks:
                return Peak(*key, self.peaks[key])

        missing = f"{self.name} lists no {precision} peak for {unit} work"
        wider: list[tuple[str, Unit]] = [(wide, unit) for wide in _WIDER.get(precision, ()) if unit == "matrix"]
        for key in (*wider, ("fp32", "vector")):
            if key in self.peaks:
                return Peak(*key, self.peaks[key], f"{missing}; its {' '.join(key)} peak stands in")
        if ("fp64", "vector") in self.peaks:
            doubled = 2 * self.peaks["fp64", "vector"]
            return Peak("fp32", "vector", doubled, f"{missing}; twice its fp64 peak stands in, as for fp32 SIMD")
        key = min(self.peaks, key=self.peaks.__getitem__)
        return Peak(*key, self.peaks[key], f"{missing}; its {' '.join(key)} peak stands in, which may be optimistic")

    def _on_a_tpu(self, precision: str, unit: Unit) -> Peak | None:
        """For work without a peak of its own. The matrix unit multiplies in bf16, and the vector unit is far slower."""
        if (precision, unit) in self.peaks or not (bf16 := self.peaks.get(("bf16", "matrix"))):
            return None
        if unit == "matrix" and precision == "fp32" and not self.tf32:
            why = f"{self.name} needs {_FP32_PASSES} passes in bf16 for full fp32, so that share of its peak stands in"
            return Peak("bf16", "matrix", bf16 / _FP32_PASSES, why)
        if unit == "matrix" and precision in ("fp32", "fp16"):
            why = f"{self.name} multiplies {precision} in bf16 at XLA's default precision, so that peak stands in"
            return Peak("bf16", "matrix", bf16, why)
        if unit == "vector" and not any(listed == "vector" for _, listed in self.peaks):
            if self.cores:
                why = f"{self.name} lists no vector peak; that of a v5p's core stands in for each of its cores"
                return Peak("fp32", "vector", self.cores * _VECTOR_PEAK_OF_A_CORE, why)
            why = f"{self.name} lists no vector peak; 1/{_MATRIX_TO_VECTOR} of its matrix peak stands in, as on a v5p"
            return Peak("fp32", "vector", bf16 / _MATRIX_TO_VECTOR, why)
        return None

    def preferred_format(self, dtype: DType) -> DataFormat | None:
        """The image layout that its convolutions in `dtype` run in, if one is known to be preferred."""
        return self.layouts.get(self.peak(dtype, "matrix").unit)

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.name,
            "kind": self.kind,
            "memory_gb": round(self.memory_bytes / 1e9, 9),
            "memory_bandwidth_gbs": round(self.bandwidth / 1e9, 9),
            "interconnect_gbs": self.interconnect and self.interconnect / 1e9,
            "host_link_gbs": self.host_link and self.host_link / 1e9,
            "node_size": self.node_size,
            "topology": self.topology,
            "network_gbit": self.network and round(self.network / GBIT, 9),
            "cores": self.cores,
            "cache_mib": self.cache_bytes and self.cache_bytes / 2**20,
            "launch_overhead_us": round(self.launch_s * 1e6, 9),
            "relatives": list(self.relatives),
            "peak_tflops": {
                unit: {name: round(peak / 1e12, 9) for (name, of), peak in self.peaks.items() if of == unit}
                for unit in UNITS
            },
            "layout": {unit: data_format.value for unit, data_format in self.layouts.items()},
            "sources": dict(self.sources),
        }


_FASTEST_PCIE = 256e9  # PCIe 6.0 x16, both directions added
_FASTEST_NETWORK_GBIT = 10**9
_FP32_PASSES = 6  # `jax.lax.Precision.HIGHEST`
_MATRIX_TO_VECTOR = 32  # a v5p's core: 4 × 128 × 128 multiply-adds a cycle, against 8 × 128 × 4 vector operations
_VECTOR_PEAK_OF_A_CORE = 8 * 128 * 4 * 1.75e9  # a v5p's. Later TPUs' matrix units grew far more than their clock

# The matrix precisions that can hold a narrower one's values.
_WIDER = {"fp4": ("fp8", "fp16", "bf16"), "fp8": ("fp16", "bf16"), "int4": ("int8",), "int2": ("int8",)}


@lru_cache(maxsize=64)
def _variant(device: Device, **changes: Any) -> Device:
    """The same object each time, so that what was priced on it can be used again."""
    return replace(device, **changes)


def precision_of(dtype: DType) -> str:
    if dtype.name == "bfloat16":
        return "bf16"
    if dtype.family in ("float", "complex"):
        return f"fp{dtype.bits // 2 if dtype.family == 'complex' else dtype.bits}"
    return f"int{dtype.bits or 8}"
