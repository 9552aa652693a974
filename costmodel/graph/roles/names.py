"""Tells a tensor's role from the name that its framework or its author gave it."""

import re
from functools import lru_cache

from costmodel.graph.work import Role

_WORDS = {  # the first that fits decides: `opt_state.mu['params']` is no parameter
    Role.OPTIMISER_STATE: r"opt_?state|optimi[sz]er|exp_avg|momentum_buffer|(?<=\.)(mu|nu|trace)(?=\[|$)",
    Role.CACHE: r"(kv_?)?caches?|past(_key(_values?)?|_values?)?|cached_(key|value)",
    Role.BUFFER: r"batch_stats|(running|moving)_(mean|var|variance)",
    Role.PARAMETER: r"params|parameters|kernel|weight|bias|embedding",
    Role.INPUT: r"x|y|data|inputs?|input_features|images?|pixel_values|labels?|targets?|batch|mask",
}
_PATTERNS = {role: rf"(?<![a-z])(?:{words})(?![a-z])" for role, words in _WORDS.items()}
_BUFFER = re.compile(_PATTERNS[Role.BUFFER])
_ANY_WORD = re.compile("|".join(_WORDS.values()))
_PARAMETER_TREE = re.compile(r"(?<![a-z])(params|parameters)(?![a-z])")
_DATA = re.compile(r"(sample|loss|class)_weight|(attention|attn|position)_bias$|(inputs?|image|speaker)_embedding$")
"""Inputs whose names have a parameter's word in them."""
_DIGITS = re.compile("[0-9]+")
_LONGEST = 500


def role_named(label: str) -> Role | None:
    """The role that a name such as `params['Dense_0']['kernel']` or `past_key_values.3.key` tells, if any."""
    return _role_named(_DIGITS.sub("0", label[-_LONGEST:].lower()))


@lru_cache(maxsize=1024)
def _role_named(label: str) -> Role | None:
    """Every number in the label is 0 by now, so that all layers share one entry of the cache."""
    if not _ANY_WORD.search(label):  # most names, and one search is quicker than six
        return None
    if _DATA.search(label) and not names_a_parameter_tree(label):
        return Role.INPUT
    return next((role for role, pattern in _PATTERNS.items() if re.search(pattern, label)), None)


def names_a_buffer(label: str) -> bool:
    """Whether it names a batch norm's statistics."""
    return bool(_BUFFER.search(label[-_LONGEST:].lower()))


def names_a_parameter_tree(label: str) -> bool:
    """Whether it is a leaf of a tree that holds all of a model's parameters, as Flax's `params` does."""
    return bool(_PARAMETER_TREE.search(label[-_LONGEST:].lower()))
