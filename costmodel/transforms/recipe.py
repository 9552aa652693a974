"""The choices that make a training step of a forward graph. `backward` carries them out."""

from typing import NamedTuple

OPTIMISERS = {"adam": ("first_moment", "second_moment"), "momentum": ("velocity",), "sgd": ()}
"""The tensors that each keeps beside a weight."""
RECOMPUTATIONS = ("none", "attention", "full")


class Recipe(NamedTuple):
    """How a model is trained."""

    optimiser: str = "adam"
    has_master_weights: bool = False
    """Gradients, the optimiser's state and a copy of each trained weight are in fp32, as in mixed precision."""
    recompute: str = "none"
    freeze: tuple[str, ...] = ()
    """Patterns for the modules whose parameters aren't trained."""
    lora_rank: int | None = None
    fuses_attention: bool = False
    """Attention that is spelled out runs as a flash kernel, in both passes."""
