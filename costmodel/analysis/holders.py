"""Which modules hold the most of a training step's memory, and for what."""

from collections import Counter
from typing import NamedTuple

from costmodel import units
from costmodel.analysis.modules import Module, module_tree
from costmodel.cost.buffers import Use
from costmodel.cost.training import holdings
from costmodel.pricing.estimate import Estimate

NAMES = {use: use.value for use in Use} | {Use.ACTIVATIONS: "saved activations"}
NO_MODULE, OTHERS = "(no module)", "(all others)"
_WORTH_OPENING = 0.3
"""A module that holds more than this share is shown as the modules inside it."""


class Holder(NamedTuple):
    label: str
    repeats: int
    """How many modules of the file it stands for."""
    held: Counter[Use]
    """Bytes. Its activations are those that it makes and the step saves."""


def by_kind(estimate: Estimate) -> str:
    """`weights 440 MB, optimiser state 880 MB, gradients 440 MB, saved activations 2 GB`"""
    memory = estimate.memory
    sizes = {**memory.resident, Use.GRADIENTS: max(memory.gradients), Use.ACTIVATIONS: memory.saved_activations}
    return ", ".join(f"{NAMES[use]} {units.si(size, 'B')}" for use, size in sizes.items() if size)


def holders(estimate: Estimate, most: int = 6) -> list[Holder]:
    """Largest first, and together all that a step which --train made stores, saves and has gradients of."""
    tree = module_tree(estimate)
    own: dict[Module, Counter[Use]] = {module: Counter() for module in tree.root.walk()}
    for use, node_id, size in holdings(estimate.graph):
        own[tree.module_of(node_id)][use] += size
    whole: dict[Module, Counter[Use]] = {}
    for module in reversed(own):  # children before their parents
        whole[module] = sum((whole[child] for child in module.children), own[module].copy())

    found, pending = [], [tree.root]
    while pending:
        module = pending.pop()
        is_opened = whole[module].total() > _WORTH_OPENING * whole[tree.root].total()
        pending += module.children if is_opened else ()
        if held := own[module] if is_opened else whole[module]:
            found.append(Holder(module.label or NO_MODULE, module.instances, held))
    found.sort(key=lambda holder: -holder.held.total())
    if len(found) <= most:
        return found
    return [*found[: most - 1], Holder(OTHERS, 1, sum((holder.held for holder in found[most - 1 :]), Counter()))]
