"""Reads the author's module, and the pass, from a scope that a framework has added its own levels to."""

import re
from functools import lru_cache

from costmodel.analysis.paths import WHOLE, Paths
from costmodel.graph.record import record

_DEEPEST = 32  # levels of a path; deeper ones are dropped
_TRANSFORMATION = re.compile(r"(\w+)\((.*)\)")  # JAX wraps a level in each: `transpose(jvp(Decoder))`
_CALLS = ("jit", "pjit", "xla_computation", "pmap")  # these wrap a function's name, not a module's
_WRAPPER = re.compile(
    r"((Stateful)?PartitionedCall|while|body|cond|scan|checkpoint|remat|rematted_computation|shard_map"
    r"|custom_[jv][jv]p_call)(_\d+)?|.*->.*|"  # an einsum's equation is a level in JAX
)
_GRADIENTS = re.compile(r"gradients(_\d+)?|gradient_tape")
_GRADIENT_OF = re.compile(r"(.+)_grad(_\d+)?")


@record
class Scope:
    module: int = WHOLE
    is_backward: bool = False
    room: int = _DEEPEST
    """How many more levels its path may get."""


class ScopeParser:
    """`transpose(jvp(Net))/while/mlp` and `gradients/Net/mlp_grad` are both the backward pass of `Net/mlp`."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._outer = {"": Scope()}
        """Scopes without their last level, which many share."""

    def parse(self, scope: str) -> Scope:
        text, _, last = scope.rpartition("/")
        if (outer := self._outer.get(text)) is None:
            outer = Scope()
            for level in text.split("/"):
                outer = self._inside(outer, level)
            self._outer[text] = outer
        return self._inside(outer, last)

    def _inside(self, outer: Scope, level: str) -> Scope:
        name, starts_backward = _unwrapped(level)
        is_backward, room = outer.is_backward or starts_backward, outer.room - 1
        if is_backward and (gradient := _GRADIENT_OF.fullmatch(name)):
            name, room = gradient[1], 0  # the levels below are the gradient's own ops
        if not outer.room or _is_wrapper(name):
            return Scope(outer.module, is_backward, outer.room)
        return Scope(self._paths.inside(outer.module, name), is_backward, room)


@lru_cache(maxsize=4096)
def _unwrapped(level: str) -> tuple[str, bool]:
    """One level of a scope without JAX's transformations, and whether it marks the backward pass."""
    is_backward = False
    while wrapped := _TRANSFORMATION.fullmatch(level):
        is_backward |= wrapped[1] == "transpose"
        level = "" if wrapped[1] in _CALLS else wrapped[2]
    return ("", True) if _GRADIENTS.fullmatch(level) else (level, is_backward)


@lru_cache(maxsize=4096)
def _is_wrapper(name: str) -> bool:
    return bool(_WRAPPER.fullmatch(name))
