"""What a graph costs on a device: a row for each node, and the totals."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from math import fsum
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from costmodel import __version__, units
from costmodel.cost.counts import Counts
from costmodel.cost.memory import Memory, Use, live_memory
from costmodel.cost.training import is_training_step, model_macs
from costmodel.graph.graph import Graph
from costmodel.graph.node import Node
from costmodel.graph.record import record
from costmodel.graph.tensor import FLOAT32
from costmodel.hardware import links, timing
from costmodel.hardware.catalog import is_bundled
from costmodel.hardware.device import Device
from costmodel.pricing.grouping import time_by
from costmodel.pricing.plans import Plan
from costmodel.pricing.scenario import Scenario
from costmodel.pricing.warnings import warnings_of

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1
COUNTS = ("macs", "useful_macs", "flops", "bytes")
TIMES = ("roofline_s", "time_s")
_TIME_S = attrgetter("time_s")


@record
class OpCost:
    """One node's cost over a whole step: the figures include `count`."""

    id: str
    name: str
    op: str
    node: Node
    count: int
    macs: int
    useful_macs: int
    flops: int
    bytes: int
    roofline_s: float
    time_s: float
    """The part of the step that it exposes. `timing` has the duration of one run."""
    bound: str
    status: str
    category: str
    why: str
    """Why the status isn't `exact`."""
    counts: Counts
    timing: timing.Timing
    measured_s: float | None = None
    """What it took in a step of a trace."""

    @property
    def scope(self) -> str:
        return self.node.scope

    @property
    def phase(self) -> str:
        return self.node.phase

    @property
    def group(self) -> str:
        return self.node.group

    @property
    def outputs(self) -> list[str]:
        return [str(tensor) for tensor in self.node.outputs]

    @property
    def roof(self) -> str:
        """The label of the peak that applies. Empty for an op without a kernel, such as shape arithmetic."""
        return self.timing.peak.label if self.timing.peak and not self.node.operation.folded else ""

    @property
    def hidden_s(self) -> float:
        return self.timing.hidden_s * self.count

    @property
    def waiting_s(self) -> float:
        """How long the device waits for the host to launch it."""
        return 0.0 if self.timing.is_asynchronous else max(0.0, self.time_s - self.timing.busy_s * self.count)

    @property
    def launch_s(self) -> float:
        """The part of its time that goes to launching it."""
        return self.timing.launch_s * self.count + self.waiting_s

    def to_json(self, formulas: dict[str, str] | None = None) -> dict[str, Any]:
        """`formulas` are those of its counts, if they have been spelled out already."""
        node, remarks = self.node, (self.why, self.counts.remark, self.node.operation.note)
        found = {
            "id": self.id,
            "name": self.name,
            "op": self.op,
            "outputs": [{"dtype": out.dtype.name, "shape": list(out.shape)} for out in node.outputs],
            "count": self.count,
            "macs": self.macs,
            "useful_macs": self.useful_macs,
            "flops": self.flops,
            "bytes": self.bytes,
            "roofline_s": self.roofline_s,
            "time_s": self.time_s,
            "bound": self.bound,
            "status": self.status,
            "category": self.category,
        }
        if self.measured_s is not None:
            found["measured_s"] = self.measured_s
        if node.scope:
            found["scope"] = node.scope
        if node.phase:
            found["phase"] = node.phase
        if node.group:
            found["group"] = node.group
        if roof := self.roof:
            found["roof"] = roof
        if hidden_s := self.hidden_s:
            found["hidden_s"] = hidden_s
        found["formulas"] = _spelled(self.counts) if formulas is None else formulas.copy()
        found["note"] = (
            "; ".join(dict.fromkeys(filter(None, remarks))) if self.why or node.operation.note else self.counts.remark
        )
        return found


def _spelled(counts: Counts) -> dict[str, str]:
    found: dict[str, str] = {}
    for key in COUNTS:
        if (formula := getattr(counts, key)).terms:
            found[key] = found["macs"] if found and formula is counts.macs else str(formula)
    return found


class Hardware(NamedTuple):
    """As much of a device as it takes to draw an estimate's roofline. `roofs` are FLOP/s by label."""

    name: str
    memory_bytes: float
    bandwidth: float
    roofs: dict[str, float]


@record
class TraceSummary:
    """What an estimate keeps of the trace that it was made from. The first five fields are those of its `Recording`."""

    device: str
    kind: str
    steps: int
    step_s: float
    idle_s: float
    times: Literal["expected", "scaled", "measured"]
    """What `time_s` holds. A what-if scales each measured time by the ratio by which it changes the expected one."""
    device_is_listed: bool
    """If it isn't, the estimate's device stands in for it."""


@dataclass(frozen=True)
class Totals:
    macs: int
    useful_macs: int
    flops: int
    bytes: int
    roofline_s: float
    time_s: float
    parameters: int | None
    peak_memory_bytes: int | None
    """None for a trace, which doesn't say how long a tensor lives."""
    measured_s: float | None = None
    model_macs: int | None = None
    saved_activations_bytes: int | None = None
    kv_cache_bytes: int | None = None

    def to_json(self) -> dict[str, Any]:
        """Without the totals that only some estimates have, where they don't apply."""
        optional = {one.name for one in fields(self) if one.default is None}
        return {key: value for key, value in asdict(self).items() if value is not None or key not in optional}


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    source: Graph
    """The graph as it was read."""
    scenario: Scenario
    graph: Graph
    """The graph that was priced: the source under the scenario's what-ifs."""
    device: Device
    ops: tuple[OpCost, ...]
    """One for each node of `graph`, in the same order."""
    trace: TraceSummary | None = None
    plan: Plan | None = None
    """The figures of a served request, or of a training step on many devices, if the scenario is one."""
    plan_error: float | None = None
    """The mean error on whole runs like that one, if any were measured."""
    step_graphs: tuple[Graph, ...] = ()
    """The training steps that a plan was made from. While it holds them, a plan for another device reuses them."""

    def __repr__(self) -> str:
        return f"<Estimate of {self.graph.name!r} on {self.device.id}: {units.seconds(self.time_s)}>"

    def _repr_html_(self) -> str:
        """What a notebook displays."""
        from costmodel.views.notebook import summary

        return summary(self)

    @property
    def name(self) -> str:
        return self.graph.name

    @property
    def format(self) -> str:
        return self.graph.dialect.name

    @property
    def batch(self) -> int | None:
        """The batch size, whether it was given, assumed or is the file's own. None if the file names none."""
        setting = self.graph.batch
        return setting.value if setting and isinstance(setting.value, int) and setting.value else None

    @cached_property
    def hardware(self) -> Hardware:
        used = {op.timing.peak for op in self.launched} - {None} or {self.device.peak(FLOAT32, "vector")}
        roofs = dict(sorted((peak.label, peak.flops_per_s) for peak in used if peak))
        return Hardware(self.device.name, self.device.memory_bytes, self.device.bandwidth, roofs)

    @property
    def settings(self) -> dict[str, Any]:
        return self.scenario.settings

    @cached_property
    def stacks(self) -> dict[str, int]:
        """By its scope, each layer that was built once for several, with their number. Its rows sum all of them."""
        return {region.owner: region.runs or 0 for region in self.graph.regions.values() if region.is_stack}

    @cached_property
    def time_error(self) -> float | None:
        return self.plan_error if self.plan else expected_error(self)[0]

    @cached_property
    def time_s(self) -> float:
        return fsum(map(_TIME_S, self.ops))

    @cached_property
    def by_id(self) -> dict[str, OpCost]:
        return {op.id: op for op in self.ops}

    @cached_property
    def launched(self) -> list[OpCost]:
        """The ops that do work on the device."""
        return [op for op in self.ops if op.count and op.timing.peak]

    @cached_property
    def memory(self) -> Memory:
        return live_memory(self.graph)

    @cached_property
    def totals(self) -> Totals:
        return Totals(
            **{key: total(self, key) for key in COUNTS},
            roofline_s=fsum(map(attrgetter("roofline_s"), self.launched)),
            time_s=self.time_s,
            model_macs=self._model_macs() if is_training_step(self.graph) else None,
            saved_activations_bytes=self.memory.saved_activations if self.graph.training else None,
            parameters=self.graph.parameters,
            peak_memory_bytes=self._peak_memory_bytes(),
            measured_s=fsum(op.measured_s or 0.0 for op in self.ops) if self.trace else None,
            kv_cache_bytes=(self.memory.resident[Use.CACHE] or None) if self.graph.architecture else None,
        )

    def _model_macs(self) -> int:
        return sum(model_macs(op.node, op.macs) for op in self.launched if op.macs)

    @property
    def usable_memory_bytes(self) -> float:
        """The device's memory, or the part of it that a plan's software can use."""
        return self.plan.memory.usable_bytes if self.plan else self.device.memory_bytes

    @property
    def fits(self) -> bool:
        return (self._peak_memory_bytes() or 0) <= self.usable_memory_bytes

    def _peak_memory_bytes(self) -> int | None:
        if self.trace:
            return None
        return self.plan.memory.peak_bytes if self.plan else self.memory.peak

    @cached_property
    def warnings(self) -> list[str]:
        """Everything that was assumed or isn't known, a sentence each."""
        return warnings_of(self)

    def to_json(self) -> dict[str, Any]:
        return json_of(self, list(ops_json(self.ops)))

    def records(self) -> list[dict[str, Any]]:
        return records(self.ops)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each node."""
        return to_frame(self.ops, self.totals)


Price = Callable[[Graph, Device], Estimate]
"""Prices a graph that a plan has built, under the plan's scenario."""


def total(estimate: Estimate, count: str) -> int:
    """One of `COUNTS` over all ops. Unlike `Estimate.totals`, this needn't work out the peak memory."""
    return int(sum(map(attrgetter(count), estimate.launched)))


def json_of(result: Estimate, ops: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """An estimate's JSON around that of its ops, which may be made one by one as they are printed."""
    of_trace = {"steps": result.trace.steps, "trace": asdict(result.trace)} if result.trace else {}
    return {
        "schema": SCHEMA,
        "version": __version__,
        "graph": result.name,
        "format": result.format,
        "device": result.device.id,
        "device_is_bundled": is_bundled(result.device),
        "hardware": result.hardware._asdict(),
        "batch": result.batch,
        "settings": result.settings,
        **of_trace,
        **(asdict(result.plan) if result.plan else {}),
        **({"stacks": result.stacks} if result.stacks else {}),
        "totals": result.totals.to_json(),
        "time_error": result.time_error,
        "ops": ops,
        "warnings": result.warnings,
    }


def ops_json(ops: Iterable[OpCost]) -> Iterator[dict[str, Any]]:
    """Ops that were priced together share their counts, whose formulas are then spelled once."""
    spelled: dict[int, dict[str, str]] = {}
    for op in ops:
        if (formulas := spelled.get(id(op.counts))) is None:
            formulas = spelled[id(op.counts)] = _spelled(op.counts)
        yield op.to_json(formulas)


def records(ops: Sequence[Any]) -> list[dict[str, Any]]:
    """A flat record for each op, priced or saved, as `to_frame` and the CSV have them."""
    keys = ["id", "name", "op", "category", "outputs", "count", *COUNTS, *TIMES, "bound", "status", "group", "scope"]
    if any(op.measured_s is not None for op in ops):
        keys.append("measured_s")
    found = [dict(zip(keys, values, strict=True)) for values in map(attrgetter(*keys), ops)]
    for row in found:
        row["outputs"] = ", ".join(row["outputs"])
    return found


def to_frame(ops: Sequence[Any], totals: Totals) -> "pd.DataFrame":
    """A count whose sum would pass 2⁶³ is held as Python integers, which don't wrap."""
    import pandas as pd

    rows = records(ops)
    frame = pd.DataFrame(rows)
    for key in COUNTS:
        if getattr(totals, key) >= 2**63:
            frame[key] = pd.Series([row[key] for row in rows], dtype=object)
    return frame


def op_error(op: OpCost, device: Device) -> float | None:
    """The mean error on kernels like this one. None if none was checked, or if it mostly waits for the host."""
    once = op.timing
    if once.network_s:
        return links.expected_error(links.exchanges_in(op.node.operation.work)[0], device)
    if once.peak is None or once.host_s or op.status == "unknown" or (once.peak.fallback and op.bound == "compute"):
        return None
    is_host_bound = once.dispatch_s and device.kind != "cpu" and op.waiting_s > op.time_s / 2
    return None if is_host_bound else once.evidence.error


def expected_error(estimate: Estimate) -> tuple[float | None, float]:
    """The ops' errors averaged by their time, and the share of the time in ops that have none.

    The error is unknown if those take over half of the time.
    In a sum the ops' errors partly cancel, so this tends to overstate the error of a whole model.
    """
    by_error = time_by(estimate.launched, lambda op: op_error(op, estimate.device))
    known = {error: time for error, time in by_error.items() if error is not None}
    checked_s = fsum(known.values())
    mean = fsum(error * time for error, time in known.items()) / checked_s if checked_s > estimate.time_s / 2 else None
    return mean, by_error.get(None, 0.0) / (estimate.time_s or 1)
