"""A forward graph's training step: its loss, its backward pass and its optimiser. docs/training.md has the rules."""

from collections.abc import Sequence
from dataclasses import replace

from costmodel import units
from costmodel.cost.training import is_training_step
from costmodel.errors import CostModelError
from costmodel.graph.graph import Graph
from costmodel.graph.node import Node
from costmodel.graph.training import Training
from costmodel.graph.work import Contraction, Normalisation, parts_of
from costmodel.transforms.backward.attention import with_flash_attention
from costmodel.transforms.backward.dependence import Dependence
from costmodel.transforms.backward.forward import in_training_mode, with_loss
from costmodel.transforms.backward.loops import with_trip_inputs
from costmodel.transforms.backward.lora import with_adapters
from costmodel.transforms.backward.optimiser import add_optimiser
from costmodel.transforms.backward.parameters import contents, frozen_by, parameters_of, with_generated_weights_stored
from costmodel.transforms.backward.recomputation import segments
from costmodel.transforms.backward.reverse import add_backward_pass
from costmodel.transforms.backward.step import StepBuilder
from costmodel.transforms.recipe import Recipe

_TRAINS_ALREADY = (
    "This graph has a backward pass or an optimiser already, so it is priced as it is: --train and its options add "
    "nothing."
)
_NARROW_STATE = (
    "The trained weights have fewer than 32 bits, and so do their gradients and the optimiser's state. "
    "Mixed precision (--mixed-precision) keeps those in fp32, and needs more memory."
)
_UNDER_16_BITS = (
    "The trained weights have fewer than 16 bits. Real training in such a type keeps wider copies of them, and scales "
    "its tensors. That isn't modelled, so take these figures as a best case."
)
_NO_BATCH_NORM = (
    "The graph has convolutions but no norm op. If the exporter folded its batch norms into the weights or spelled "
    "them out, they take no statistics here, and the real step differs in time and in what it saves."
)
_FEWEST_CONVOLUTIONS = 8
"""A network with fewer may well have no norms."""
_ALL_QUANTISED = (
    "quantised weights can't be trained; give the float model with no integer type for --precision or --weights, "
    "or give --lora-rank"
)
_NO_EXPORT = "the training step is only a what-if, so there is no such graph to write; leave --train out"


def training_step(graph: Graph, recipe: Recipe) -> Graph:
    """The forward graph's nodes keep their ids and their order. The backward pass and the optimiser follow them."""
    if is_training_step(graph):
        return replace(graph, warnings=(*graph.warnings, _TRAINS_ALREADY))
    graph, trained, warnings = _trained_parameters(with_generated_weights_stored(graph), recipe)
    if recipe.fuses_attention:
        graph = with_flash_attention(graph)
    graph, trips = with_trip_inputs(graph)
    dependence = Dependence(graph, trips, trained)
    graph, loss, results = with_loss(graph, dependence.on_parameters)
    active = Dependence(graph, trips, trained).leading_to(loss)

    forward = in_training_mode(graph, trained, active)
    step = StepBuilder(forward)
    recomputed = segments(forward, recipe.recompute)
    gradients = add_backward_pass(step, loss, active, trips, recomputed)
    learning = [name for name in trained if (name, 0) in gradients]
    parameters = add_optimiser(step, learning, gradients, recipe.optimiser, has_masters=recipe.has_master_weights)

    if unreached := [name for name in trained if (name, 0) not in gradients and (name, 0) in graph.consumers]:
        warnings.append(f"No gradient reaches {units.some(unreached)}, so the optimiser leaves those weights alone.")
    fewest_bits = min((contents(graph.by_id[name]).dtype.bits for name in learning), default=32)
    if fewest_bits < 16:
        warnings.append(_UNDER_16_BITS)
    elif fewest_bits < 32 and not recipe.has_master_weights:
        warnings.append(_NARROW_STATE)
    if recipe.recompute != "none" and not recomputed:
        what = "attention" if recipe.recompute == "attention" else "layers"
        warnings.append(f"Nothing is recomputed: no {what} could be found in this graph.")
    if graph.parameters is None:
        warnings.append(f"Only {units.some(learning)} could be told to hold weights, so nothing else is trained.")
    if _lacks_norms(forward.nodes):
        warnings.append(_NO_BATCH_NORM)
    return replace(
        forward,
        nodes=step.nodes(),
        regions=step.regions,
        outputs=(*results, *(parameter.update for parameter in parameters)),
        training=Training(loss, parameters),
        warnings=(*forward.warnings, *warnings),
        writer=None,
        dialect=forward.dialect._replace(no_export=_NO_EXPORT),
    )


def _trained_parameters(graph: Graph, recipe: Recipe) -> tuple[Graph, list[str], list[str]]:
    """The graph with any adapters, the ids of the parameters to train, and warnings."""
    parameters = parameters_of(graph)
    if not parameters:
        raise CostModelError(
            f"{graph.name}: --train needs weights, and this graph has none that the file marks as such"
        )
    frozen = frozen_by(graph, parameters, recipe.freeze)
    if len(frozen) == len(parameters):
        raise CostModelError(f"{graph.name}: --freeze {units.some(recipe.freeze)} leaves no weights to train")
    if recipe.lora_rank is not None:
        return *with_adapters(graph, recipe.lora_rank, frozen), []

    chosen = [node for node in parameters if node.id not in frozen]
    quantised = dict.fromkeys(node.id for node in chosen if contents(node).dtype.family not in ("float", "complex"))
    if len(quantised) == len(chosen):
        raise CostModelError(f"{graph.name}: {_ALL_QUANTISED}")
    warnings = [f"Quantised weights aren't trained: {units.some(list(quantised))}."] if quantised else []
    return graph, [node.id for node in chosen if node.id not in quantised], warnings


def _lacks_norms(nodes: Sequence[Node]) -> bool:
    parts = [part for node in nodes for part in parts_of(node.work)]
    convolutions = sum(isinstance(part, Contraction) and part.is_convolution for part in parts)
    has_norm = any(isinstance(part, Normalisation) and "softmax" not in part.method for part in parts)
    return convolutions >= _FEWEST_CONVOLUTIONS and not has_norm
