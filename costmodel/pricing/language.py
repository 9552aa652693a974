"""A scenario's types and split, for a graph that was built from a language model's configuration.

Such a graph is built again, not transformed: the builder knows which weights a quantised checkpoint leaves in 16 bits,
and how engines deal out heads and experts.
"""

from collections.abc import Iterator
from dataclasses import replace

from costmodel.errors import CostModelError
from costmodel.graph.graph import Graph
from costmodel.hardware.device import precision_of
from costmodel.models.architecture import Architecture, Types
from costmodel.models.one_pass import one_pass
from costmodel.models.parallel import Split
from costmodel.pricing.scenario import Scenario
from costmodel.transforms.operand_types import OPERAND_TYPES
from costmodel.transforms.precision import PRECISIONS


def architecture_of(graph: Graph, needed_by: str) -> Architecture:
    if not isinstance(graph.architecture, Architecture):
        raise CostModelError(
            f"{graph.name}: {needed_by} needs a language model's config.json, such as the sample llama-3.1-8b"
        )
    return graph.architecture


def types_of(model: Architecture, scenario: Scenario) -> Types:
    """A precision replaces all the checkpoint's types. A type for the weights replaces that of the activations too."""
    precision = (scenario.train and scenario.mixed_precision) or scenario.precision
    types = Types(PRECISIONS[precision]) if precision else model.types
    if scenario.train and not scenario.lora_rank:  # quantised weights can't be trained
        types = Types(types.base)
    if scenario.weights:
        types = Types(types.base, OPERAND_TYPES[scenario.weights], cache=types.cache, is_checkpoint=False)
    if scenario.activations:
        types = types._replace(activations=OPERAND_TYPES[scenario.activations])
    return types._replace(cache=OPERAND_TYPES[scenario.kv_cache]) if scenario.kv_cache else types


def split_of(scenario: Scenario) -> Split:
    tp, pp, ep = scenario.model_split
    return Split(tp, pp, ep, splits_sequence=scenario.train and scenario.sequence_parallel and tp > 1)


def rebuilt(graph: Graph, scenario: Scenario) -> Graph:
    """One device's share of one pass."""
    model, split = (
        architecture_of(graph, "--tp or --ep" if scenario.train else "--tp, --pp or --ep, without --train,"),
        split_of(scenario),
    )
    types = types_of(model, scenario)
    if split == Split() and types == model.types and not scenario.train:
        return graph
    found = one_pass(model, graph.name, graph.settings, split=split, types=types, is_training=scenario.train)
    warnings = list(_training_warnings(model, types, scenario)) if scenario.train else share_warnings(split)
    return replace(found, warnings=(*found.warnings, *warnings, *routing_warnings(split)))


def _training_warnings(model: Architecture, types: Types, scenario: Scenario) -> Iterator[str]:
    if model.types.weights and not types.weights:
        yield f"The checkpoint is quantised, but is trained in {precision_of(types.base)}."
    if scenario.kv_cache:
        yield "The cache's type has no effect: a training step has no cache."


def with_batch(graph: Graph, batch: int) -> Graph:
    """The graph of a configuration at another batch size, without reading its file again."""
    settings = [one._replace(value=batch, origin="given") if one.name == "batch" else one for one in graph.settings]
    return one_pass(architecture_of(graph, "another batch"), graph.name, tuple(settings))


def share_warnings(split: Split) -> list[str]:
    if split.tp * split.pp == 1:
        return []
    which = ", of the pipeline's last stage" if split.pp > 1 else ""
    return [f"Ops, parameters and memory are those of one of the {split.tp * split.pp} devices{which}."]


def routing_warnings(split: Split) -> list[str]:
    if split.ep == 1:
        return []
    return ["Each device's experts are assumed to get equally many tokens. Really, all devices wait for the busiest."]
