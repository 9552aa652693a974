"""The one way from a graph and a scenario to an estimate.

Plans and the larger what-ifs are imported where they are needed, since most of a small model's time goes to importing.
"""

import os
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from costmodel.cost.training import is_training_step
from costmodel.errors import CostModelError, pick
from costmodel.graph.graph import Graph
from costmodel.hardware.catalog import DEFAULT_DEVICE, load_device
from costmodel.hardware.device import Device
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.nodes import priced
from costmodel.pricing.scenario import OPTIONS, Scenario
from costmodel.pricing.schedule import scheduled
from costmodel.pricing.traces import own_device, price_trace
from costmodel.transforms.integer_kernels import with_integer_kernels
from costmodel.transforms.operand_types import OPERAND_TYPES, with_cache_type, with_operand_types
from costmodel.transforms.precision import PRECISIONS, with_precision
from costmodel.transforms.recipe import Recipe
from costmodel.transforms.unit_weights import with_unit_weights

_IN_USE: WeakKeyDictionary[Graph, WeakValueDictionary[Scenario, Graph]] = WeakKeyDictionary()
"""For each source graph, its transformed graphs while an estimate holds them. Another device then reuses them."""
_RECENT: deque[Graph] = deque(maxlen=64)
"""Keeps configurations' graphs in `_IN_USE`. They are small, and searches and sliders ask for the same ones again."""
_MIXED_PRECISION_DECIDES = "Mixed precision decides the model's type, so --precision has no effect."


def estimate(graph: Graph, device: str | os.PathLike[str] | Device | None = None) -> Estimate:
    """Price every node of `graph` on a device, given by its id, the path of its file, or itself.

    The default is the A100 SXM 80GB or, for a profiler's trace, the device that it names.
    """
    device = own_device(graph) if device is None else load_device(device)
    return run(graph, Scenario.of(graph, device), device)


def serving(
    graph: Graph,
    device: str | os.PathLike[str] | Device = DEFAULT_DEVICE,
    *,
    prompt: int,
    generate: int,
    arrival: str = "together",
    engine: str | None = None,
    tp: int | None = None,
    pp: int | None = None,
    ep: int | None = None,
) -> Estimate:
    """Price a request to the language model that `graph` was loaded from. Its batch is the requests in flight.

    The result's rows add up to the request's latency, and its `plan` has the figures of `costmodel serving`.
    """
    device = load_device(device)
    options = {"prompt": prompt, "generate": generate, "arrival": arrival, "engine": engine}
    return run(graph, Scenario.of(graph, device).changed(**options, tp=tp, pp=pp, ep=ep).served(), device)


def training(graph: Graph, device: str | os.PathLike[str] | Device = DEFAULT_DEVICE, **options: Any) -> Estimate:
    """Price a training step of a forward graph, whose batch is the micro-batch.

    `options` are those of `costmodel training`, with `_` for `-`: `dp`, `tp`, `pp`, `ep`, `interleave`, `accumulate`,
    `zero`, `sequence_parallel`, `optimizer`, `mixed_precision`, `recompute`, `freeze`, `lora_rank` and `network_gbit`.
    The result's rows add up to the step's time, and its `plan` has the figures of that command.
    """
    device = load_device(device)
    known = [name for name, one in OPTIONS.items() if one.needs == "train" or "training" in one.plans]
    named = {pick("option", name, [*known, "network_gbit"]): value for name, value in options.items()}
    return run(graph, Scenario.of(graph, device).changed(**named).planned(), device)


def varied(base: Estimate, *, device: Device | None = None, **what_ifs: Any) -> Estimate:
    """The same graph with other what-ifs, or on another device."""
    return run(base.source, base.scenario.changed(**what_ifs), device or base.device)


def run(graph: Graph, scenario: Scenario, device: Device) -> Estimate:
    """Price a graph under a scenario's what-ifs, in this order: cancelling, types, training, layout, fusion, padding.

    Its sizes were applied when the graph was read: see `Scenario.load`.
    """
    scenario = Scenario.of(graph).only("load").changed(**scenario.only("graph", "device").settings)
    device = scenario.drive(device)
    if scenario.is_serving:
        from costmodel.pricing.serving import serve

        scenario = scenario.served()

        def price(built: Graph, device: Device) -> Estimate:
            return _price(graph, scenario, _after_layout(_after_types(built, scenario), scenario), device)

        return serve(graph, scenario, device, price)
    if graph.recording and not (scenario.is_training_plan or scenario.splits_model):
        return price_trace(graph, scenario, device)
    if scenario.is_training_plan:
        from costmodel.pricing.training import train

        step, whole = training_steps(graph, scenario, device)
        return train(graph, step, whole, scenario, device, partial(_price, graph, scenario))
    transformed = _transformed(graph, scenario, device)
    result = _price(graph, scenario, transformed, device)
    if scenario.padded or scenario.padding_copies:
        from costmodel.pricing.alignment import misaligned
        from costmodel.transforms.padding import padded

        grown = padded(transformed, misaligned(result), by_copying=scenario.padding_copies)
        return _price(graph, scenario, grown, device)
    return result


def training_steps(graph: Graph, scenario: Scenario, device: Device) -> tuple[Graph, Graph]:
    """The step of one micro-batch on a device of a tensor-parallel group, and on a device alone."""
    if graph.recording:
        raise CostModelError(f"{graph.name} is a trace, which has no edges, so a training plan can't be made of it")
    alone = scenario.without_plan()
    sliced = replace(alone, tp=scenario.tp, ep=scenario.ep, sequence_parallel=scenario.sequence_parallel)
    return _transformed(graph, sliced, device), _transformed(graph, alone, device)


def _transformed(graph: Graph, scenario: Scenario, device: Device) -> Graph:
    if scenario.best_layout and not graph.dialect.fixed_layout:
        from costmodel.pricing.rewrite import rewrite_layout
        from costmodel.transforms.layout.plan import directions

        if directions(graph):
            return rewrite_layout(run(graph, replace(scenario, best_layout=False), device)).estimate.graph
    known, what_ifs = _IN_USE.setdefault(graph, WeakValueDictionary()), scenario.only("graph")
    if (found := known.get(what_ifs)) is None:
        found = known[what_ifs] = _after_layout(before_layout(graph, scenario), scenario)
        if graph.architecture:
            _RECENT.append(found)
    return found


def before_layout(graph: Graph, scenario: Scenario) -> Graph:
    """The graph that a layout rewrite is planned on."""
    if scenario.cancelled:
        from costmodel.transforms.cancelling import with_fewer_transposes

        graph = with_fewer_transposes(graph)
    graph = Scenario().on(graph)
    if graph.architecture or scenario.splits_model:
        from costmodel.pricing.language import rebuilt

        return _after_types(rebuilt(graph, scenario), scenario)
    if graph.dialect.has_integer_kernels or scenario.fusion == "auto":
        graph = with_integer_kernels(graph)
    if precision := _precision(graph, scenario):
        graph = with_precision(graph, PRECISIONS[precision])
    if scenario.weights or scenario.activations:
        weights, activations = (OPERAND_TYPES.get(name or "") for name in (scenario.weights, scenario.activations))
        graph = with_operand_types(graph, weights, activations, is_training=scenario.train)
    if scenario.kv_cache:
        graph = with_cache_type(graph, OPERAND_TYPES[scenario.kv_cache])
    return _after_types(graph, scenario)


def _after_types(graph: Graph, scenario: Scenario) -> Graph:
    if scenario.train:
        from costmodel.transforms.backward import training_step

        graph = training_step(graph, recipe_of(scenario))
    if graph.training and scenario.mixed_precision and scenario.precision not in (None, scenario.mixed_precision):
        graph = replace(graph, warnings=(*graph.warnings, _MIXED_PRECISION_DECIDES))
    if scenario.unit_weights:
        graph = with_unit_weights(graph)
    if scenario.cancelled:
        from costmodel.transforms.cancelling import without_undone_casts

        graph = without_undone_casts(graph)
    return graph


def _precision(graph: Graph, scenario: Scenario) -> str | None:
    """Under mixed precision, the model runs in that type, whatever other precision is given."""
    if scenario.train and scenario.mixed_precision and not is_training_step(graph):
        return scenario.mixed_precision
    return scenario.precision


def recipe_of(scenario: Scenario) -> Recipe:
    return Recipe(
        optimiser=scenario.optimizer,
        has_master_weights=bool(scenario.mixed_precision),
        recompute=scenario.recompute,
        freeze=scenario.freeze,
        lora_rank=scenario.lora_rank,
        fuses_attention=scenario.fusion == "auto" or scenario.fused_attention,
    )


def _after_layout(graph: Graph, scenario: Scenario) -> Graph:
    if scenario.fusion != "auto" and not scenario.fused_attention:
        return graph
    from costmodel.transforms.fusion import fuse, fuse_attention

    return fuse(graph) if scenario.fusion == "auto" else fuse_attention(graph)


def price_rewritten(graph: Graph, scenario: Scenario, device: Device) -> Estimate:
    """Price what a layout rewrite made of the graph that `before_layout` gave."""
    return _price(graph, scenario, _after_layout(graph, scenario), device)


def _price(source: Graph, scenario: Scenario, graph: Graph, device: Device) -> Estimate:
    return Estimate(source, scenario, graph, device, tuple(scheduled(graph, priced(graph, device, source), device)))
