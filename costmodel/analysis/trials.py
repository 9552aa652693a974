"""The what-ifs behind the findings. Each gives None where it doesn't apply to the graph or the device."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from math import fsum
from typing import Any

from costmodel import units
from costmodel.analysis.finding import Finding, does_not_fit
from costmodel.analysis.layout import MARGIN, hidden_s, layout_of, transpose_count
from costmodel.cost.memory import Use
from costmodel.cost.training import is_training_step
from costmodel.errors import CostModelError
from costmodel.graph.graph import Graph
from costmodel.graph.tensor import BFLOAT16
from costmodel.hardware.catalog import devices
from costmodel.hardware.device import precision_of
from costmodel.pricing.alignment import misaligned
from costmodel.pricing.estimate import Estimate, total
from costmodel.pricing.grouping import time_by
from costmodel.pricing.rewrite import has_transposes
from costmodel.pricing.run import before_layout, run, varied
from costmodel.pricing.scenario import phrases
from costmodel.transforms import padding
from costmodel.transforms.cancelling import undone_casts, with_fewer_transposes
from costmodel.transforms.layout.plan import FORMATS, directions

LEAST_SHARE = 0.01
"""A change that saves less of the time than this isn't reported."""
BATCH_FACTOR = 8
_HALVES = ("fp16", "bf16")
AtBatch = Callable[[int], Graph]


def lower_precision(base: Estimate) -> Finding | None:
    if (name := _next_precision(base)) is None or (base.scenario.train and name == base.scenario.mixed_precision):
        return None
    after = varied(base, **_in_precision(base, name))
    reasons = []
    moved, then_moved = total(base, "bytes"), total(after, "bytes")
    if then_moved < 0.9 * moved:
        reasons.append(f"bytes moved fall from {units.si(moved, 'B')} to {units.si(then_moved, 'B')}")
    busiest = max(base.launched, key=lambda op: op.macs)
    old, new = busiest.timing.peak, after.by_id[busiest.id].timing.peak
    if busiest.macs and old and new and new.flops_per_s > old.flops_per_s:
        peaks = (f"{units.si(peak.flops_per_s, 'FLOP/s')} ({peak.label})" for peak in (old, new))
        reasons.append(f"the peak for {busiest.op} rises from {' to '.join(peaks)}")
    why = ", and ".join(reasons) or f"every floating-point tensor becomes {name}"
    caveat = "A best case: real quantised models keep some ops in 16 bits and add scales. Accuracy isn't checked."
    if name in _HALVES:
        caveat = "Casts that mixed precision adds aren't counted, and accuracy isn't checked."
    if name == "fp16" and busiest.counts.dtype == BFLOAT16:
        caveat = "fp16 has a narrower range than bf16, and accuracy isn't checked."
        if ("bf16", "matrix") not in base.device.peaks:
            caveat = f"{base.device.name} has no matrix unit for bf16. {caveat}"
    title = f"Run in {name}"
    if base.graph.training:
        title, caveat = f"Train in mixed {name}", "Master weights and gradients stay in fp32. Accuracy isn't checked."
    elif is_training_step(base.graph):
        caveat += " A training step would keep its weights and its optimiser's state in fp32, and so save less."
    why = f"{why[0].upper()}{why[1:]}."
    finding = Finding("precision", title, why, base, after, caveat, _in_precision(base, name))
    return _advising(finding, phrases(finding.options)[0])


def _advising(finding: Finding, change: str) -> Finding:
    """The finding in the words of the graph's framework, if that has any for this change."""
    if (advice := finding.before.source.dialect.advice.get(change)) is None:
        return finding
    return replace(finding, title=advice.title.format(title=finding.title), why=f"{finding.why} {advice.how}")


def _in_precision(base: Estimate, name: str) -> dict[str, Any]:
    """A step that --train made can keep its master weights."""
    return {"mixed_precision" if base.graph.training else "precision": name}


def _next_precision(base: Estimate) -> str | None:
    """One step down from the type that takes most of the time, to one that the device has a peak for.

    Before 8 bits comes the other 16-bit type, if only that one has a matrix unit.
    """
    peaks = base.device.peaks
    times = time_by((op for op in base.launched if op.counts.dtype.family == "float"), lambda op: op.counts.dtype)
    dtype = next(iter(times), None)
    if dtype is None or dtype.bits < 16:
        return None
    on_matrix = [name for name in _HALVES if (name, "matrix") in peaks]
    if dtype.bits == 16 and on_matrix and precision_of(dtype) not in on_matrix:
        return on_matrix[0]
    if base.graph.training and dtype.bits == 16:
        return None
    rates = {name: rate for (name, _), rate in sorted(peaks.items(), key=lambda item: item[1])}
    lower = _HALVES if dtype.bits > 16 else ("fp8",) if is_training_step(base.graph) else ("fp8", "int8")
    # Of two types that are as fast, it is the one that the model's matmuls have already. bf16 needs no loss scaling.
    in_use = {"bf16"} if base.graph.training else {precision_of(op.counts.dtype) for op in base.launched if op.macs}
    return max((name for name in lower if name in rates), key=lambda name: (rates[name], name in in_use), default=None)


def together(base: Estimate, gaining: Collection[str]) -> Finding | None:
    """The fastest combination of a 16-bit type, cancelling, fusion and layout. `gaining` are those that gain alone.

    A layout may pay only in another precision, and a precision only in another layout.
    """

    def combined(precision: str | None) -> tuple[Estimate, dict[str, Any]]:
        options = _in_precision(base, precision) if precision else {}
        options |= {"cancelled": True} if "cancelling" in gaining else {}
        options |= {"fusion": "auto"} if "fusion" in gaining else {}
        tried = varied(base, **options) if options else base
        rewrite = layout(tried) if options and has_transposes(tried) else None
        return (
            (rewrite.after, options | rewrite.options) if rewrite and rewrite.share >= LEAST_SHARE else (tried, options)
        )

    precision = _next_precision(base)
    after, options = combined(precision if precision in _HALVES else None)
    if precision in _HALVES and "precision" not in gaining:
        plain = combined(None)
        after, options = (after, options) if after.time_s < (1 - LEAST_SHARE) * plain[0].time_s else plain
    if len(options) < 2:
        return None
    why = "Savings overlap, so they don't add up. This is one run with these changes at once."
    caveat = "Accuracy in 16 bits isn't checked." if options.keys() & {"precision", "mixed_precision"} else ""
    return Finding("together", f"Together: {', '.join(phrases(options))}", why, base, after, caveat, options)


def fusion(base: Estimate) -> Finding | None:
    if base.scenario.fusion == "auto" or base.graph.dialect.is_always_fused:
        return None
    after = varied(base, fusion="auto")
    old, new = _kernels(base), _kernels(after)
    spared = units.si(total(base, "bytes") - total(after, "bytes"), "B")
    why = f"{old:,} kernels become {new:,}, and {spared} no longer pass through memory."
    caveat = "If a compiler such as XLA, TensorRT or torch.compile runs the graph, you have this gain already."
    return _advising(Finding("fusion", "Fuse ops", why, base, after, caveat, {"fusion": "auto"}), "fusion")


def attention(base: Estimate) -> Finding | None:
    """Only where the framework has a kernel for it that the user can call without a compiler."""
    if base.scenario.fusion == "auto" or "attention" not in base.source.dialect.advice:
        return None
    after = varied(base, fused_attention=True)
    if not (layers := len({op.group for op in after.ops if op.group})):
        return None
    spared = units.si(total(base, "bytes") - total(after, "bytes"), "B")
    why = (
        f"Attention is spelled out as matmuls and a softmax in {units.plural(layers, 'place')}. "
        f"As one kernel it keeps its scores on the chip, and {spared} no longer pass through memory."
    )
    caveat = "Fusing ops includes this gain. With is_causal=True, a causal mask saves more."
    return _advising(Finding("attention", "Fuse attention", why, base, after, caveat), "attention")


def _kernels(of: Estimate) -> int:
    return sum(op.count for op in of.launched if op.roof)


def layout(base: Estimate) -> Finding | None:
    graph = base.graph
    if graph.dialect.fixed_layout or base.scenario.best_layout or not directions(graph):
        return None
    result = layout_of(base)
    after = replace(result.after, source=base.source, scenario=base.scenario.changed(best_layout=True))
    old, new = transpose_count(graph), transpose_count(after.graph)
    title, why = "Remove needless transposes", f"Its {units.plural(old, 'transpose')} become {new:,}."
    if result.converted:
        title = f"Convert to {result.target}"
        why = f"{units.plural(len(result.converted), 'op')} change layout, "
        why += f"and {units.plural(new, 'transpose')} {'stays' if new == 1 else 'stay'}."
        if hidden := hidden_s(base):
            why = f"Transposes hidden in its {result.source} convolutions take {units.seconds(hidden)}. {why}"
    caveats = []
    if result.converted and graph.dialect.has_one_layout:
        caveats.append(f"Standard {graph.dialect.name} can't express this: it takes a runtime that converts the model.")
    if result.speedup < 1 + MARGIN:
        caveats.append(f"The speed-up of {result.speedup:.2f} is within the model's margin of ±{MARGIN}.")
    finding = Finding("layout", title, why, base, after, " ".join(caveats), {"best_layout": True})
    return _advising(finding, FORMATS[result.target][0]) if result.converted else finding


def cancelling(base: Estimate) -> Finding | None:
    if base.scenario.cancelled:
        return None
    pushed, casts = with_fewer_transposes(base.source), len(undone_casts(before_layout(base.source, base.scenario)))
    if pushed is base.source and not casts:
        return None
    old, new = transpose_count(base.source), transpose_count(pushed)
    counts = {"transpose": max(0, old - new), "cast": casts}
    what = " and ".join(units.plural(count, noun) for noun, count in counts.items() if count)
    why, caveat = [], ""
    if pushed is not base.source:
        why.append(f"Pushed through the ops between them, its {units.plural(old, 'transpose')} become {new:,}.")
        why += ["The layout rewrite writes that graph."] if pushed.writer else []
    if casts:
        why.append("Each cast gives back the type that its tensor had just before, or is undone at once.")
        caveat = "Where the casts passed through a narrower type, results lose that rounding."
    title = f"Drop {what} that cancel" if what else "Move transposes to where they cost less"
    return Finding("cancelling", title, " ".join(why), base, varied(base, cancelled=True), caveat, {"cancelled": True})


def alignment(base: Estimate) -> Finding | None:
    if not (paddings := misaligned(base)):
        return None
    before, after = varied(base, padding_copies=True), varied(base, padded=True)
    names = sorted(paddings, key=lambda name: -base.by_id[name].time_s)
    grown_to: dict[int, int] = {}
    for axis, size in (item for name in names for item in paddings[name].items()):
        grown_to[axis.size] = max(size, grown_to.get(axis.size, 0))
    sizes = [f"{old:,} to {new:,}" for old, new in grown_to.items()]
    extra = units.seconds(fsum(op.time_s for op in before.ops if op.id not in base.by_id))
    why = (
        f"Tensor cores load rows in pieces of {padding.ALIGNMENT_BYTES} bytes, which this size doesn't fill. "
        f"Padding and slicing the tensors of {units.plural(len(names), 'matmul')} in every step takes {extra}."
    )
    caveat = (
        "The expected time takes matmuls to be aligned. "
        "A library that picks a slower kernel instead of copying may lose more."
    )
    return Finding("padding", f"Pad {units.some(sizes, 2)}", why, before, after, caveat, culprits=tuple(names))


def larger_batch(base: Estimate, size: int, at_batch: AtBatch) -> Finding | None:
    for factor in (BATCH_FACTOR, 2) if base.memory.peak <= base.device.memory_bytes else ():
        after = run(at_batch(size * factor), base.scenario, base.device)
        if total(after, "flops") <= total(base, "flops") or _kernels(after) > 1.5 * _kernels(base):
            return None  # it is no batch: the work doesn't grow with it, or a loop runs over it
        if after.memory.peak <= base.device.memory_bytes:
            launches = fsum(op.launch_s for op in base.launched)
            weights = " and of reading weights" if base.graph.parameters else ""
            if base.graph.training:
                weights = ", of reading weights and of the optimiser"
            times = "twice" if factor == 2 else f"{factor} times"
            why = (
                f"The cost of launching kernels ({units.seconds(launches)}){weights} is shared among {times} "
                "the samples, and larger kernels fill the device better."
            )
            caveat = (
                f"This raises throughput, not latency: a step takes {units.seconds(after.time_s)} "
                f"and needs {units.si(after.memory.peak, 'B')}."
            )
            title = f"Raise the batch from {size:,} to {size * factor:,}"
            return Finding("batch", title, why, base, after, caveat, {"batch": size * factor}, steps=factor)
    return None


def too_large(base: Estimate, at_batch: AtBatch | None) -> Iterator[Finding]:
    memory, capacity = base.memory, base.device.memory_bytes
    if memory.peak <= capacity:
        return
    remedies = list(_remedies(base, at_batch))
    ways = [f"{how} it needs {units.si(after.memory.peak, 'B')} and fits." for how, _, after in remedies]
    maker = base.device.name.split()[:1]
    roomy = [device for device in devices() if device.name.split()[:1] == maker and device.memory_bytes >= memory.peak]
    roomy = [device for device in roomy if device.kind == base.device.kind]
    smallest = min(roomy, key=lambda device: device.memory_bytes, default=None)
    ways.append(f"The smallest listed device of that make to hold it is {smallest.name}." if smallest else "")
    if base.graph.training and not remedies:
        ways.insert(0, "A training plan can share this out among several devices, with ZeRO or a split of the model.")
    activations = max(memory.activations)
    held = [f"{units.si(size, 'B')} of {use}" for use, size in memory.resident.items() if size]
    if gradients := max(memory.gradients):
        held.append(f"up to {units.si(gradients, 'B')} of gradients")
    why = f"It holds {', '.join(held)}, and up to {units.si(activations, 'B')} of activations."
    if base.graph.parameters is None or not held:
        why = f"Its inputs, weights and activations take up to {units.si(memory.peak, 'B')} at once."
    _, options, after = remedies[0] if remedies else ("", {}, base)
    yield does_not_fit(base, [why, *ways], options, after, largest_tensors(base))


def largest_tensors(base: Estimate) -> tuple[str, ...]:
    """The ids of the ops that make them: at the peak, if activations are most of the memory."""
    memory = base.memory
    largest = sorted(memory.buffers, key=lambda buffer: -buffer.bytes)
    if max(memory.activations) > memory.resident_bytes:
        largest = memory.alive_at(memory.peak_index)
    return tuple(dict.fromkeys(buffer.port.node for buffer in largest[:20]))


def _remedies(base: Estimate, at_batch: AtBatch | None) -> Iterator[tuple[str, dict[str, Any], Estimate]]:
    """Changes that make it fit. Activations and caches grow with the batch, which gives a size to try."""
    memory, device = base.memory, base.device
    growing = max(memory.activations) + memory.resident[Use.CACHE]
    size, room = base.batch, device.memory_bytes - (memory.peak - growing)
    if at_batch and size and room > 0 and (smaller := int(size * room / max(1, growing))):
        smaller = 1 << smaller.bit_length() - 1
        try:
            after = run(at_batch(smaller), base.scenario, device)
        except CostModelError:  # its batch is fixed
            after = base
        if after.memory.peak <= device.memory_bytes:
            yield f"At batch {smaller:,}", {"batch": smaller}, after
    # Mixed precision keeps a training step's weights and state in fp32, which a plain change of precision doesn't.
    lower = None if is_training_step(base.graph) and not base.graph.training else lower_precision(base)
    if lower and lower.after.memory.peak <= device.memory_bytes:
        yield f"In {phrases(lower.options)[0]}", lower.options, lower.after
    if base.graph.training and base.scenario.recompute != "full":
        after = varied(base, recompute="full")
        if after.memory.peak <= device.memory_bytes:
            yield "With full recomputation", {"recompute": "full"}, after
