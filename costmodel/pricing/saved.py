"""An estimate read back from its JSON. It holds the figures as they were saved, and no graph."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from costmodel import pipes, units
from costmodel.cost.counts import Category
from costmodel.errors import CostModelError
from costmodel.files import readable_name
from costmodel.formats.pytorch.trace import recognises as is_trace
from costmodel.graph.record import record
from costmodel.graph.tensor import FLOAT32
from costmodel.hardware import catalog
from costmodel.hardware.device import Device
from costmodel.pricing.estimate import (
    COUNTS,
    SCHEMA,
    Estimate,
    Hardware,
    OpCost,
    Totals,
    TraceSummary,
    records,
    to_frame,
)
from costmodel.pricing.plans import Plan, Training
from costmodel.source import open_source

if TYPE_CHECKING:
    import pandas as pd

    from costmodel.pricing import saved_schema

_BEFORE_JSON = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"  # white space and byte order marks, in UTF-8 and UTF-16
_CATEGORIES = frozenset(Category)
_LARGEST_COUNT = 1e100  # so that sums and ratios of figures stay finite
_SMALLEST_FIGURE = 1e-100  # anything less is read as 0, for the same reason


@record
class SavedOp:
    """What the JSON keeps of an `OpCost`, under the same names."""

    id: str
    name: str
    op: str
    count: int
    macs: int
    useful_macs: int
    flops: int
    bytes: int
    roofline_s: float
    time_s: float
    hidden_s: float
    bound: str
    status: str
    category: str
    scope: str
    phase: str
    group: str
    roof: str
    outputs: list[str]
    formulas: dict[str, str]
    note: str
    measured_s: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class SavedEstimate:
    name: str
    format: str
    version: str
    device_id: str
    device_is_bundled: bool
    """Whether `device_id` names the bundled device that it was priced on, and not a user's file of the same name."""
    hardware: Hardware
    """Its figures are 0 where the file doesn't record them."""
    batch: int | None
    settings: dict[str, Any]
    totals: Totals
    time_error: float | None
    ops: tuple[SavedOp, ...]
    warnings: list[str]
    _document: dict[str, Any]
    trace: TraceSummary | None = None
    plan: Plan | None = None
    stacks: dict[str, int] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<SavedEstimate of {self.name!r} on {self.hardware.name}: {units.seconds(self.time_s)}>"

    @property
    def time_s(self) -> float:
        return self.totals.time_s

    @cached_property
    def by_id(self) -> dict[str, SavedOp]:
        return {op.id: op for op in self.ops}

    @cached_property
    def launched(self) -> list[SavedOp]:
        return [op for op in self.ops if op.count and op.bound not in ("free", "host")]

    def to_json(self) -> dict[str, Any]:
        return self._document

    def records(self) -> list[dict[str, Any]]:
        return records(self.ops)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each node."""
        return to_frame(self.ops, self.totals)


AnyOp = OpCost | SavedOp
AnyEstimate = Estimate | SavedEstimate


def samples_of(estimate: AnyEstimate) -> int | None:
    """How many samples its time is for. A training plan's batch is only its micro-batch."""
    return estimate.plan.global_batch if isinstance(estimate.plan, Training) else estimate.batch


def load_estimate(source: str | os.PathLike[str] | bytes, *, name: str | None = None) -> SavedEstimate:
    """Read what `Estimate.to_json` or `costmodel estimate --format json` wrote, from a path or its bytes."""
    if saved := _read(source, name):
        return saved
    raise CostModelError(
        f"{_label(source, name)}: it is not a saved estimate; `costmodel estimate FILE --format json` writes one"
    )


def saved_in(source: str | bytes, name: str | None = None) -> SavedEstimate | None:
    """The saved estimate in a file that is named as JSON or a pipe that holds JSON. None for what may be a graph."""
    is_json = ".json" in Path(_label(source, name).lower()).suffixes[-2:]
    if isinstance(source, str) and pipes.is_pipe(source):
        with suppress(CostModelError):  # `load` reports it
            is_json = open_source(source).read()[:100].lstrip(_BEFORE_JSON).startswith(b"{")
    return _read(source, name) if is_json else None


def _label(source: str | os.PathLike[str] | bytes, name: str | None) -> str:
    return name or ("estimate" if isinstance(source, bytes) else pipes.label(source))


def _read(source: str | os.PathLike[str] | bytes, name: str | None) -> SavedEstimate | None:
    label = _label(source, name)
    try:
        if not isinstance(source, bytes) and not (Path(source).is_file() or pipes.is_pipe(source)):
            raise CostModelError("no such file")
        if not (content := open_source(source, name).read()).strip():
            raise CostModelError("the file is empty")
        if is_trace(content):  # which may be far too large to parse whole
            return None
        document = json.loads(content)
        is_ours = isinstance(document, dict) and {"schema", "totals"} & document.keys()
        return _estimate(document, readable_name(Path(label).name)) if is_ours else None
    except (ValueError, RecursionError) as error:
        raise CostModelError(f"{label}: it is not valid JSON: {error}") from None
    except CostModelError as error:
        raise CostModelError(f"{label}: {error}") from None


def _estimate(document: dict[str, Any], filename: str) -> SavedEstimate:
    from costmodel.pricing import saved_schema  # imports msgspec

    if not isinstance(schema := document.get("schema"), int):
        raise CostModelError("schema must be a whole number" if "schema" in document else "schema is missing")
    if schema != SCHEMA:
        raise CostModelError(f"its schema is {schema}, and this version reads {SCHEMA}; a newer costmodel may read it")
    if "totals" not in document:
        raise CostModelError("it is the JSON of another command; `costmodel estimate FILE --format json` saves one")
    document = _without_surrogates(document)
    saved = saved_schema.validate(document)
    if not saved.ops:
        raise CostModelError("it has no ops")
    if len({op.id for op in saved.ops}) < len(saved.ops):
        raise CostModelError("two of its ops have the same id")
    return SavedEstimate(
        name=saved.graph or filename,
        format=saved.format,
        version=saved.version,
        device_id=saved.device,
        device_is_bundled=_is_bundled(saved),
        hardware=Hardware(
            name=saved.hardware.name or saved.device or "an unnamed device",
            memory_bytes=_figure(saved.hardware.memory_bytes),
            bandwidth=_figure(saved.hardware.bandwidth),
            roofs={label: rate for label, rate in saved.hardware.roofs.items() if _figure(rate)},
        ),
        batch=_count(saved.batch or 0) or None,
        settings=document.get("settings", {}),
        totals=_totals(saved.totals),
        time_error=saved.time_error,
        ops=tuple(map(_op, saved.ops)),
        warnings=saved.warnings,
        _document=document,
        trace=_trace(saved),
        plan=saved_schema.plan_in(document),
        stacks={scope: _count(layers) for scope, layers in saved.stacks.items()},
    )


def _trace(saved: "saved_schema.Document") -> TraceSummary | None:
    if (trace := saved.trace) is None:
        return None
    if not _figure(saved.totals.measured_s or 0.0):
        raise CostModelError("totals.measured_s must be above 0 in the estimate of a trace")
    if any(op.measured_s is None for op in saved.ops if op.bound not in ("free", "host")):
        raise CostModelError("in the estimate of a trace, each op that does work must have a measured_s")
    return TraceSummary(**{name: getattr(trace, name) for name in trace.__struct_fields__})


def _without_surrogates(document: dict[str, Any]) -> dict[str, Any]:
    """JSON can hold a lone surrogate, as it does for a file name that isn't UTF-8. Those can't be printed."""
    cleaned: dict[str, Any] = json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return cleaned


def _is_bundled(saved: "saved_schema.Document") -> bool:
    """Where the file doesn't say, the device's recorded figures are compared with the bundled ones."""
    if saved.device_is_bundled is False or saved.device not in catalog.bundled_ids():
        return False
    return saved.device_is_bundled or _has_figures_of(saved.hardware, catalog.bundled(saved.device))


def _has_figures_of(hardware: "saved_schema.Hardware", device: Device) -> bool:
    peaks = {f"{precision} {unit}": rate for (precision, unit), rate in device.peaks.items()}
    peaks.setdefault("fp32 vector", device.peak(FLOAT32, "vector").flops_per_s)
    rates = [(hardware.bandwidth, device.bandwidth)]
    rates += [(rate, peaks.get(label, 0)) for label, rate in hardware.roofs.items()]
    memory = hardware.memory_bytes or device.memory_bytes
    return (
        hardware.name in ("", device.name)
        and all(math.isclose(recorded, listed) for recorded, listed in rates if recorded)
        and math.isclose(memory, device.memory_bytes, rel_tol=0.1)  # versions differ on GB and GiB
    )


def _totals(totals: "saved_schema.Totals") -> Totals:
    return Totals(
        **{key: _count(getattr(totals, key)) for key in COUNTS},
        roofline_s=_figure(totals.roofline_s),
        time_s=_figure(totals.time_s),
        model_macs=None if totals.model_macs is None else _count(totals.model_macs),
        saved_activations_bytes=None if (kept := totals.saved_activations_bytes) is None else _count(kept),
        parameters=None if totals.parameters is None else _count(totals.parameters),
        peak_memory_bytes=None if totals.peak_memory_bytes is None else _count(totals.peak_memory_bytes),
        measured_s=totals.measured_s and _figure(totals.measured_s),
        kv_cache_bytes=None if totals.kv_cache_bytes is None else _count(totals.kv_cache_bytes),
    )


def _op(op: "saved_schema.Op") -> SavedOp:
    return SavedOp(
        id=op.id,
        name=op.name,
        op=op.op,
        count=_count(op.count),
        **{key: _count(getattr(op, key)) for key in COUNTS},
        roofline_s=_figure(op.roofline_s),
        time_s=_figure(op.time_s),
        hidden_s=_figure(op.hidden_s),
        bound=op.bound,
        status=op.status,
        category=op.category if op.category in _CATEGORIES else Category.UNKNOWN.value,
        scope=op.scope,
        phase=op.phase,
        group=op.group,
        roof=op.roof,
        outputs=[f"{output.dtype} {units.shape(output.shape)}" for output in op.outputs],
        formulas={key: text for key, text in op.formulas.items() if key in COUNTS},
        note=op.note,
        measured_s=op.measured_s and _figure(op.measured_s),
    )


def _count(value: float) -> int:
    """msgspec can't bound integers of more than 64 bits, which counts can be."""
    if value > _LARGEST_COUNT:
        raise CostModelError("a count must be a number from 0 to 10¹⁰⁰")
    return int(value)


def _figure(value: float) -> float:
    return value if value >= _SMALLEST_FIGURE else 0.0
