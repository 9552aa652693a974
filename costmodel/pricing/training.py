"""Prices a training step on many devices: replicas, stages of a pipeline, and a language model's slices and experts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import fsum
from typing import NamedTuple

from costmodel import limits, ops, units
from costmodel.cost.counts import Category
from costmodel.cost.training import model_counts
from costmodel.errors import CostModelError
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.graph import Graph
from costmodel.graph.record import changed
from costmodel.graph.tensor import INT8
from costmodel.graph.work import Attention
from costmodel.hardware.device import Device
from costmodel.hardware.frameworks import USABLE_MEMORY, Framework, Overheads, framework_id, frameworks
from costmodel.models.architecture import Architecture
from costmodel.models.decoder import stack_of_each_layer
from costmodel.models.one_pass import size_of
from costmodel.models.parallel import nearest
from costmodel.pricing import stages, training_memory
from costmodel.pricing.estimate import COUNTS, Estimate, OpCost, Price
from costmodel.pricing.plans import Timeline, Training, TrainingMemory
from costmodel.pricing.scenario import Scenario
from costmodel.pricing.stages import Pipeline, units_of
from costmodel.pricing.waits import Wait, with_rows, with_waits
from costmodel.transforms.data_parallel import Replicas, as_a_replica, with_overlapped_sums

BUBBLE, FRAMEWORK = "pipeline bubble", "framework"
"""The ops of the rows in which the device waits."""


class Degrees(NamedTuple):
    """A plan's sizes. Ranks count through a tensor-parallel group first, then the replicas, and last the stages."""

    dp: int
    tp: int
    pp: int
    ep: int
    interleave: int
    accumulate: int
    zero: int

    @classmethod
    def of(cls, scenario: Scenario) -> "Degrees":
        sizes = {name: getattr(scenario, name) or 1 for name in cls._fields}
        return cls(**sizes | {"zero": int(scenario.zero)})

    @property
    def devices(self) -> int:
        return self.dp * self.tp * self.pp

    @property
    def replicas(self) -> Replicas:
        return Replicas(self.dp, self.zero, self.tp, self.ep, accumulates=self.accumulate > 1)

    def check(self) -> None:
        if self.devices > limits.DEVICES:
            raise CostModelError(f"the plan has {self.devices:,} devices, past the limit of {limits.DEVICES:,}")
        if self.dp == 1 and self.ep > 1:
            raise CostModelError(f"--ep spreads the experts over replicas, so it needs --dp {self.ep} too")
        if self.dp % self.ep:
            problem = f"the experts are spread over replicas, of which there are {self.dp:,} (--dp)"
            others = nearest(self.ep, lambda ep: self.dp % ep == 0)
            raise CostModelError(f"--ep {self.ep} doesn't work, since {problem}. Try {others}")
        if self.interleave > 1 and self.pp == 1:
            raise CostModelError("--interleave deals a pipeline's stages in turn, so it needs --pp too")
        if self.interleave > 1 and self.accumulate % self.pp:
            problem = f"an interleaved pipeline takes its micro-batches {self.pp} at a time"
            others = nearest(self.accumulate, lambda size: size % self.pp == 0, limits.TOKENS) or str(self.pp)
            raise CostModelError(f"--accumulate {self.accumulate} doesn't work, since {problem}. Try {others}")


class _Stage(NamedTuple):
    """One device of the pipeline."""

    shares: Mapping[str, Fraction]
    sends: Sequence[OpCost]
    """Of one micro-batch."""
    passes_s: float
    """The forward and the backward pass of one micro-batch, with its sends and with what the framework adds."""
    framework_s: float
    once_s: float
    """The last exchange of gradients, and the optimiser."""


def train(source: Graph, step: Graph, whole: Graph, scenario: Scenario, device: Device, price: Price) -> Estimate:
    """The rows are those of one device of the slowest stage, and add up to the step's time.

    `step` is one micro-batch's step as one device of a tensor-parallel group runs it. `whole` is the same step on a
    single device, whose MACs the MFU counts.
    """
    degrees, framework = Degrees.of(scenario), _framework(source, device)
    degrees.check()
    if step.training is None:
        raise CostModelError(f"{source.name} has a backward pass of its own, which can't be planned; give the model")
    overheads = framework.overheads if framework else Overheads()
    driven = device.with_host(overheads.op_us * 1e-6) if overheads.op_us else device
    priced = price(as_a_replica(with_overlapped_sums(step), degrees.replicas), driven)
    by_units: dict[tuple[str, ...], list[OpCost]] = defaultdict(list)
    for op in priced.launched:
        by_units[units_of(step).of(op.node, step)].append(op)
    pipeline = _pipeline(step, by_units, degrees)
    every = _stages(step, pipeline, by_units, degrees, overheads, lambda graph: price(graph, driven))

    # Each stage is as slow as the slowest while the pipeline is full. It fills and drains a chunk at a time.
    slowest = max(every, key=lambda stage: stage.passes_s)
    bubble_s = (fsum(stage.passes_s for stage in every) - slowest.passes_s) / degrees.interleave
    bubble_s += max(0.0, every[0].once_s - slowest.once_s)  # the first stage is the last to update its weights
    result = _rows_of(slowest, priced, step, degrees.accumulate)
    added_s = degrees.accumulate * slowest.framework_s
    waits = [
        Wait("framework", "slower kernels", FRAMEWORK, added_s, "kernels take longer in it than when timed alone"),
        Wait(
            "pipeline", "bubble", BUBBLE, bubble_s, "the pipeline fills at the start of a step, and drains at its end"
        ),
    ]
    result = with_waits(result, waits)
    memory = _memory(step, pipeline, degrees, device)
    plan = _figures(source, whole, result, degrees, memory)
    graph = replace(
        result.graph, warnings=(*result.graph.warnings, *_warnings(source, degrees, plan, framework, device))
    )
    error = framework.error if framework and device.id in framework.devices else None
    return replace(result, graph=graph, device=device, plan=plan, plan_error=error, step_graphs=(step, whole))


def memory_without_times(step: Graph, degrees: Degrees, device: Device) -> TrainingMemory | None:
    """None where the ops' times decide how the stages are cut."""
    if degrees.pp > 1 and not step.architecture:
        return None
    degrees.check()
    return _memory(step, _pipeline(step, {}, degrees), degrees, device)


def _memory(step: Graph, pipeline: Pipeline, degrees: Degrees, device: Device) -> TrainingMemory:
    """An allocator holds on to memory that was freed, but gives that back before it would run out."""
    parts = training_memory.fullest(step, pipeline, degrees.replicas, degrees.accumulate)
    usable, framework = int(device.memory_bytes * USABLE_MEMORY), _framework(step, device)
    held_on = round(parts[-1] * framework.overheads.allocator_share) if framework else 0
    held_on = max(0, min(held_on, usable - sum(parts)))
    return TrainingMemory(*parts, allocator_bytes=held_on, peak_bytes=sum(parts) + held_on, usable_bytes=usable)


def _framework(source: Graph, device: Device) -> Framework | None:
    """Its numbers were fitted on the graphs of configurations, and hold for no others."""
    return frameworks()[framework_id(device)] if source.architecture else None


def _pipeline(step: Graph, by_units: Mapping[tuple[str, ...], Sequence[OpCost]], degrees: Degrees) -> Pipeline:
    if isinstance(step.architecture, Architecture):
        return stages.by_layers(step, step.architecture, degrees.pp, degrees.interleave)
    if degrees.pp == 1:
        return Pipeline([Counter(units_of(step).order)], 1)
    seconds: dict[str, float] = defaultdict(float)
    for owners, rows in by_units.items():
        seconds[owners[0]] += fsum(op.time_s for op in rows if op.node.phase != "optimiser")
    return stages.by_time(step, seconds, degrees.pp, degrees.interleave)


def _share(shares: Mapping[str, Fraction], owners: tuple[str, ...], is_once: bool) -> Fraction:
    """The share that a stage runs of an op which belongs to these units. `is_once` is for the optimiser's ops.

    A tied weight belongs to several units. Each stage that has one of them updates its own copy of the weight, and the
    stage with the first of them does any other work on it.
    """
    return max(shares.get(unit, Fraction()) for unit in (owners if is_once else owners[:1]))


def framework_amounts(rows: Sequence[OpCost]) -> tuple[float, float, float]:
    """The seconds of attention, of collectives and of all else, on which a framework's shares are taken."""
    attention_s = fsum(op.timing.busy_s * op.count for op in rows if isinstance(op.node.work, Attention))
    exchanges = [op for op in rows if op.category == Category.COMMUNICATION]
    others = (op for op in rows if op.category != Category.COMMUNICATION)
    exchanging_s = fsum(min(op.time_s, op.timing.busy_s * op.count) for op in exchanges)
    return attention_s, exchanging_s, fsum(op.timing.busy_s * op.count for op in others) - attention_s


def _stages(
    step: Graph,
    pipeline: Pipeline,
    by_units: Mapping[tuple[str, ...], Sequence[OpCost]],
    degrees: Degrees,
    overheads: Overheads,
    price: Callable[[Graph], Estimate],
) -> list[_Stage]:
    times = {owners: _times_of(rows, overheads) for owners, rows in by_units.items()}
    found = []
    for shares, sends in zip(pipeline.shares(), _sends(step, pipeline, degrees, price), strict=True):
        passes_s = fsum(_share(shares, owners, is_once=False) * own.passes_s for owners, own in times.items())
        slower_s = fsum(_share(shares, owners, is_once=False) * own.slower_s for owners, own in times.items())
        once_s = fsum(_share(shares, owners, is_once=True) * own.once_s for owners, own in times.items())
        framework_s = max(0.0, slower_s)
        passes_s += framework_s + fsum(op.time_s for op in sends)
        found.append(_Stage(shares, sends, passes_s, framework_s, once_s))
    return found


class _Times(NamedTuple):
    passes_s: float
    slower_s: float
    """What the framework's slower kernels add to the passes, less the time in which the device waits for its host."""
    once_s: float


def _times_of(rows: Sequence[OpCost], overheads: Overheads) -> _Times:
    """Slower kernels cost nothing while the device would wait for its host anyway."""
    passes = [op for op in rows if op.node.phase != "optimiser"]
    amounts = framework_amounts(passes)
    factors = (overheads.attention_share, overheads.communication_share, overheads.other_share)
    slower_s = fsum(amount * factor for amount, factor in zip(amounts, factors, strict=True))
    passes_s = fsum(op.time_s for op in passes)
    waiting_s = passes_s - fsum(amounts)
    return _Times(passes_s, slower_s - waiting_s, once_s=fsum(op.time_s for op in rows) - passes_s)


def _sends(step: Graph, pipeline: Pipeline, degrees: Degrees, price: Callable[[Graph], Estimate]) -> list[list[OpCost]]:
    """For each device, the rows that send a micro-batch's activations on, and their gradients back."""
    if pipeline.devices == 1:
        return [[]]
    if isinstance(model := step.architecture, Architecture):  # each device of a tensor-parallel group sends a part
        elements = size_of(step.settings, "batch") * size_of(step.settings, "sequence") * model.hidden
        stream = step.by_id[stack_of_each_layer(model)[0]]
        bits = next(
            node.outputs[0].dtype.bits for node in step.nodes if node.region.startswith(stream.id) and node.inputs
        )
        sizes = [elements * bits // 8 // degrees.tp] * (len(pipeline.chunks) - 1)
    else:
        sizes = stages.crossing_bytes(step, pipeline)
    g = GraphBuilder()
    for size in dict.fromkeys(sizes):
        sending = {"devices": degrees.pp, "stride": degrees.tp * degrees.dp}
        g.apply(ops.exchange, "permute", g.input("sent", (size,), INT8), name=str(size), **sending)
    priced = price(g.build()).by_id

    found: list[list[OpCost]] = [[] for _ in range(pipeline.devices)]
    for cut, size in enumerate(sizes):
        for chunk, what, phase in ((cut, "activations", "forward"), (cut + 1, "gradients", "backward")):
            name, op = f"pipeline/send_{what}_{chunk}", priced[str(size)]
            node = changed(op.node, id=name, name=name, op=f"send_{what}", inputs=(), scope="pipeline", phase=phase)
            found[chunk % pipeline.devices].append(changed(op, id=name, name=name, op=node.op, node=node))
    return found


def _rows_of(stage: _Stage, priced: Estimate, step: Graph, micro_batches: int) -> Estimate:
    """The stage's rows for a whole step. The ops of the other stages keep their rows, with a count of 0."""
    rows = []
    for op in priced.ops:
        is_once = op.node.phase == "optimiser"
        share = _share(stage.shares, units_of(step).of(op.node, step), is_once)
        rows.append(_repeated(op, share if is_once or not op.timing.peak else share * micro_batches))
    return with_rows(replace(priced, ops=tuple(rows)), [_repeated(op, Fraction(micro_batches)) for op in stage.sends])


def _repeated(op: OpCost, factor: Fraction) -> OpCost:
    if factor == 1:
        return op
    counts = {key: getattr(op, key) * factor.numerator // factor.denominator for key in ("count", *COUNTS)}
    return changed(op, **counts, roofline_s=op.roofline_s * float(factor), time_s=op.time_s * float(factor))


def _figures(source: Graph, whole: Graph, result: Estimate, degrees: Degrees, memory: TrainingMemory) -> Training:
    step_s, passes = result.time_s, degrees.accumulate * degrees.dp
    samples = (result.batch or 1) * passes
    macs, unmasked_macs, dtype = model_counts(whole)
    peak = result.device.peak(dtype, "matrix").flops_per_s
    possible_macs = step_s * degrees.devices * peak / 2
    return Training(
        step_s=step_s,
        samples_per_s=samples / step_s,
        tokens_per_s=samples * size_of(source.settings, "sequence") / step_s if source.architecture else None,
        mfu=macs * passes / possible_macs,
        unmasked_mfu=unmasked_macs * passes / possible_macs,
        peak_flops_per_s=peak,
        devices=degrees.devices,
        global_batch=samples,
        fits=memory.peak_bytes <= memory.usable_bytes,
        memory=memory,
        timeline=_timeline(result),
    )


def _timeline(result: Estimate) -> Timeline:
    seconds: dict[str, float] = defaultdict(float)
    for op in result.launched:
        if op.category == Category.WAITING:
            seconds["bubble" if op.op == BUBBLE else "framework"] += op.time_s
        elif op.category == Category.COMMUNICATION:
            seconds["communication"] += op.time_s
        else:
            seconds["optimizer" if op.node.phase == "optimiser" else op.node.phase] += op.time_s
    return Timeline(**{f"{part}_s": time_s for part, time_s in seconds.items()})


def _warnings(
    source: Graph, degrees: Degrees, plan: Training, framework: Framework | None, device: Device
) -> Iterator[str]:
    if not plan.fits:
        needed, usable = (units.si(size, "B") for size in (plan.memory.peak_bytes, plan.memory.usable_bytes))
        yield f"It doesn't fit: a device needs {needed}, and {usable} can be used. The times are as if it did."
    if not source.batch:
        yield "The file names no batch size, so a micro-batch counts as one sample."
    if degrees.zero and degrees.dp == 1:
        yield "ZeRO shards among the replicas, so with only one (--dp) it has no effect."
    if degrees.zero > 1 and degrees.dp > 1 and degrees.pp > 1:
        yield "Frameworks seldom run ZeRO 2 or 3 with a pipeline, since it communicates for every micro-batch."
    if degrees.pp > 1 and isinstance(source.architecture, Architecture) and source.architecture.is_tied:
        yield "The first and the last stage both hold the embedding. Summing its gradient between them isn't timed."
    if degrees.pp > 1:
        yield "The ops are those of a device of the slowest stage, and the memory is that of the fullest."
    if framework and device.id not in framework.devices:
        yield f"No training run was measured on {device.name}, so the framework's overheads on other devices stand in."
