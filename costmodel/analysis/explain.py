"""Sentences that say what limits a model or an op."""

from collections.abc import Sequence
from functools import cache
from math import fsum
from operator import attrgetter
from typing import Any, NamedTuple

from costmodel import units
from costmodel.analysis import collectives, explain_trace, kernel_time
from costmodel.cost.counts import Category
from costmodel.hardware.device import Device
from costmodel.hardware.link_fits import LinkFit, link_fit
from costmodel.hardware.parameters import KINDS, SPECIAL_MATMULS, Fit
from costmodel.pricing.estimate import OpCost, expected_error, op_error
from costmodel.pricing.grouping import time_by
from costmodel.pricing.saved import AnyEstimate, AnyOp, SavedEstimate

STATUSES = {
    "exact": "the file and your settings fix the counts",
    "approximate": "a size, a trip count or a branch was assumed",
    "unknown": "no rule, so only the bytes are counted",
}
_STANDINGS = {
    "own": "fitted on this device",
    "relative": "borrowed from {}",
    "distant": "borrowed from the unrelated {}",
    "stand-in": "borrowed from another kind of op",
    "guess": "guessed",
}
_WAITING = Category.WAITING.value
_LIMITS = {
    "compute": "Arithmetic limits this model on {device}: compute-bound ops take {share} of the time",
    "memory": "Memory bandwidth limits this model on {device}: memory-bound ops take {share} of the time",
    "network": "The interconnect limits this model on {device}: communication takes {share} of the time",
    "overhead": "Launch overhead limits this model on {device}: ops too small to outlast their own launch "
    "take {share} of the time",
    "waiting": "Waiting limits this model on {device}: the device has nothing to run for {share} of the time",
    "hidden": "Its layout limits this model on {device}: transposes hidden in convolutions take {share} of the time",
}


class TimeRow(NamedTuple):
    """A row of the table that shows how an op's time is worked out."""

    name: str
    working: str
    seconds: float


def time_by_limit(estimate: AnyEstimate) -> dict[str, float]:
    """The total time of the ops with each bound, longest first. Hidden transposes have an entry of their own."""
    times = dict.fromkeys(_LIMITS, 0.0)
    for op in estimate.launched:
        if op.bound == "unknown":
            continue
        if hidden_s := op.hidden_s:
            hidden_s = min(hidden_s, op.time_s)  # a trace's measured time may be the shorter
            times["hidden"] += hidden_s
        times[_limit_of(op)] += op.time_s - hidden_s
    return {limit: time for limit, time in sorted(times.items(), key=lambda item: -item[1]) if time}


def _limit_of(op: AnyOp) -> str:
    return _WAITING if op.category == _WAITING else op.bound


def time_by_category(estimate: AnyEstimate) -> dict[str, float]:
    launched: Sequence[AnyOp] = estimate.launched
    return time_by(launched, lambda op: op.category)


def headline(estimate: AnyEstimate) -> str:
    """One sentence on what limits the model."""
    if estimate.trace:
        return explain_trace.headline(estimate)
    if not (estimate.time_s and (limits := time_by_limit(estimate))):
        return "This graph does no work on the device."
    limit, time = next(iter(limits.items()))
    sentence = _LIMITS[limit].format(device=estimate.hardware.name, share=units.percent(time / estimate.time_s))
    by_op_type = time_by([op for op in estimate.launched if _limit_of(op) == limit], attrgetter("op"))
    if limit == "waiting":
        return f"{sentence}, mostly because of the {next(iter(by_op_type))}."
    return f"{sentence}, led by {next(iter(by_op_type))}." if by_op_type else f"{sentence}."


def coverage(estimate: AnyEstimate) -> dict[str, tuple[int, float]]:
    """For each status, how many of the ops that do work have it, and their share of the time."""
    times: dict[str, list[float]] = {status: [] for status in STATUSES}
    for op in estimate.launched:
        times[op.status].append(op.time_s)
    whole = estimate.time_s or 1.0
    return {status: (len(terms), fsum(terms) / whole) for status, terms in times.items()}


def fit(estimate: AnyEstimate) -> str:
    """Whether the model fits in the device's memory, as the rest of a sentence that starts with "it"."""
    peak, capacity = estimate.totals.peak_memory_bytes, estimate.hardware.memory_bytes
    if peak is None:
        return "may or may not fit: a trace has no edges, so it doesn't say how long a tensor lives"
    if not capacity:
        return "may or may not fit: the device's memory wasn't recorded"
    if estimate.plan and peak <= capacity and not estimate.plan.fits:
        return f"does not fit the {units.si(estimate.plan.memory.usable_bytes, 'B')} of the device that can be used"
    if peak <= capacity:
        return f"fits, in {units.percent(peak / capacity)} of the device's {units.capacity(capacity)}"
    return f"does not fit: {peak / capacity:.1f} times the device's {units.capacity(capacity)}"


def why_bound(op: OpCost, device: Device) -> str:
    once = op.timing
    if once.peak is None:
        return f"{'Host work' if op.bound == 'host' else 'Free'}: {op.counts.remark}."
    if op.category == Category.WAITING:
        return f"The device waits: {op.counts.remark}."
    if op.bound == "network" and once.host_s > once.network_s:
        moved_bytes = units.si(op.counts.host_bytes.value, "B")
        return f"Bound by the link to the host: {moved_bytes} cross it, which takes {units.seconds(once.host_s)}."
    if op.bound == "network":
        return collectives.why_bound(op, device)

    flops, moved = op.counts.flops.value, op.counts.bytes.value
    ridge = once.peak.flops_per_s / device.bandwidth
    if not flops or not moved:
        reason = "it only moves bytes" if moved else "it moves no bytes"
    else:
        relation = "above" if flops / moved > ridge else "below"
        reason = (
            f"it does {units.si(flops / moved)} FLOP a byte, {relation} the {units.si(ridge)} "
            f"at which the {once.peak.label} peak meets the memory bandwidth"
        )
    if op.bound != "overhead":
        return f"{op.bound.capitalize()}-bound: {reason}."
    launch_s = op.launch_s / op.count if op.count and op.measured_s is None else once.launch_s
    otherwise = "compute" if once.compute_s > once.memory_s else "memory"
    launching = "that the device waits for its launch" if op.measured_s is None else "expected of an empty kernel"
    return (
        f"Overhead-bound: its work takes {units.seconds(once.work_s)}, less than the "
        f"{units.seconds(launch_s)} {launching}. "
        f"Otherwise it would be {otherwise}-bound: {reason}."
    )


def time_rows(op: OpCost, device: Device) -> list[TimeRow]:
    """The calculation that leads from an op's counts to the data sheet's bound, and on to the expected time."""
    once, layout = op.timing, op.node.layout
    if once.peak is None:
        return []
    if op.category == Category.WAITING:
        return [TimeRow("Expected time", "for all passes together", op.time_s)]
    peak = f"{units.si(once.peak.flops_per_s, 'FLOP/s')} ({once.peak.label})"
    bandwidth = units.si(device.bandwidth, "B/s")
    rows = [
        TimeRow("Compute", f"{units.si(op.counts.flops.value, 'FLOP')} ÷ {peak}", once.compute_s),
        TimeRow("Memory", f"{units.si(op.counts.bytes.value, 'B')} ÷ {bandwidth}", once.memory_s),
    ]
    if once.network_s:
        rows += [TimeRow(*row) for row in collectives.bound_rows(op, device)]
    rows.append(TimeRow("Roofline bound", "the longest of these", once.roofline_s))
    if once.network_s:
        rows += [TimeRow(*row) for row in collectives.time_rows(op, device, whose(link_fit(device)))]
    else:
        fit = device.fit(once.kind)
        rows += [TimeRow(*row) for row in kernel_time.work_rows(once, fit.parameters, whose(fit, once.evidence.gap))]
        launches = int(once.kernel.launches)
        launching = units.plural(launches, "kernel") if launches else "none: shape arithmetic"
        rows.append(TimeRow("+ Launch", launching, once.launch_s))
    if once.hidden_s and layout and (data_format := layout.data_format):
        rank = layout.groups[0].rank
        conversion = f"{data_format.spelled(rank)} to {data_format.other.spelled(rank)}"
        rows.append(TimeRow("+ Hidden transposes", conversion, once.hidden_s))
    if op.measured_s is None:  # a trace's kernels aren't scheduled
        rows += [TimeRow(*row) for row in kernel_time.schedule_rows(op)]
    error = op_error(op, device)
    about = "error not known" if error is None else f"mean error {margin(error)}"
    if once.evidence.gap:
        about += f"; the timings don't cover {once.evidence.gap}"
    if op.count != 1:
        about = f"× {units.plural(op.count, 'run')}, {about}"
    return [*rows, TimeRow("Expected time", about, op.time_s if op.measured_s is None else once.time_s)]


def whose(fit: Fit | LinkFit, gap: str = "") -> str:
    """Where the time model's parameters come from: "fitted on this device", "guessed" and so on.

    They don't count as fitted for a kernel with a `gap`: a type, a size or a feature that the timings lack.
    """
    if gap and fit.standing == "own":
        return "extrapolated from this device's timings"
    return _STANDINGS[fit.standing].format(fit.origin)


def time_error(estimate: AnyEstimate) -> str:
    """One sentence on whose parameters give the expected time, and how far off it may be."""
    if isinstance(estimate, SavedEstimate):
        by = f" by costmodel {estimate.version}" if estimate.version else ""
        return f"These are the figures as they were saved{by}. The error of the times is {margin(estimate.time_error)}."
    if estimate.plan:
        from costmodel.analysis import explain_plan  # which imports all that builds language models

        return explain_plan.time_error(estimate)
    device, ops = estimate.device, [op for op in estimate.launched if op.time_s]
    if not ops:
        return "No op takes time on the device."
    of_kernels = cache(lambda kind, gap: whose(device.fit(kind), gap))

    def origin(op: OpCost) -> str:
        return _whose_links(op, device) if op.timing.network_s else of_kernels(op.timing.kind, op.timing.evidence.gap)

    shares = time_by(ops, origin)
    sentence = f"Times use parameters {_origins(shares, estimate.time_s)}"

    mean, unchecked = expected_error(estimate)
    if mean is None:
        return f"{sentence}; few timings resemble these ops, so the error is not known: check it with a profile."
    sentence += f"; expect an error of about {margin(mean)}"
    if unchecked >= 0.005:
        sentence += f", though {units.percent(unchecked)} of the time is in ops unlike any that were timed"
    return f"{sentence}."


def _whose_links(op: OpCost, device: Device) -> str:
    return "assumed for the network" if collectives.spans_nodes(op, device) else whose(link_fit(device))


def _origins(times: dict[str, float], total_s: float) -> str:
    """Names the two main origins of the parameters. `times` has the seconds that rest on each, longest first."""
    if len(times) == 1:
        return next(iter(times))
    first, second, *others = (f"{how} ({units.percent(time / total_s)} of the time)" for how, time in times.items())
    return f"{first}, {second} and from other sources" if others else f"{first} and {second}"


def parameter_records(device: Device) -> list[dict[str, Any]]:
    """For each kind of kernel that the device can run: whose parameters it has, the main ones, and their error."""
    fits = {kind: device.fit(kind) for kind in KINDS if _runs(kind, device)}
    return [
        {
            "kind": KINDS[kind],
            "parameters": whose(fit),
            "basis": fit.basis and f"{fit.basis} ({fit.precision})",
            "compute_efficiency": fit.parameters.compute_efficiency,
            "memory_efficiency": fit.parameters.memory_efficiency,
            "error": fit.expected_error(fit.precision),
        }
        for kind, fit in fits.items()
    ]


def _runs(kind: str, device: Device) -> bool:
    on_matrix_units = {precision for precision, unit in device.peaks if unit == "matrix"}
    if kind == "matmul_fp8" and on_matrix_units.isdisjoint(("fp8", "fp4")):
        return False
    if kind in SPECIAL_MATMULS:
        return bool(on_matrix_units) and device.has_fit(kind)
    return bool(on_matrix_units) or "matrix" not in KINDS[kind]


def margin(error: float | None) -> str:
    return "not known" if error is None else f"±{max(error, 0.01):.0%}"
