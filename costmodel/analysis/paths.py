"""The paths of a model's modules, kept as numbers, and how they are shortened for display."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from functools import lru_cache

Path = tuple[str, ...]

WHOLE = 0
"""The number of the whole model, whose path is empty."""
_CROWDED = 16  # modules side by side
_NUMBERED_PREFIX = re.compile(r"([A-Za-z].*?\d+[a-z]?)_(?!\d+$)(.+)")  # `conv2_…`, `block7a_…`, `block_1_…`


class Paths:
    """Gives each module a number, which is higher than that of the module around it."""

    def __init__(self) -> None:
        self.names = [""]
        self.parents = [WHOLE]
        self._numbers: dict[tuple[int, str], int] = {}

    def find(self, parent: int, name: str) -> int | None:
        return self._numbers.get((parent, name))

    def inside(self, parent: int, name: str) -> int:
        """The module of this name in another. It is added if it is new."""
        module = self._numbers.setdefault((parent, name), len(self.names))
        if module == len(self.names):
            self.names.append(name)
            self.parents.append(parent)
        return module

    def path(self, module: int) -> Path:
        names = []
        while module != WHOLE:
            names.append(self.names[module])
            module = self.parents[module]
        return tuple(reversed(names))

    def with_parents(self, modules: Set[int]) -> set[int]:
        """These modules and all that are around them, but for the whole model."""
        found: set[int] = set()
        while modules := modules - found - {WHOLE}:
            found |= modules
            modules = set(map(self.parents.__getitem__, modules))
        return found

    def children(self, modules: Set[int]) -> dict[int, list[int]]:
        """These modules and those around them, listed under their parents. Parents come before their children."""
        found: dict[int, list[int]] = {}
        for module in sorted(self.with_parents(modules)):
            found.setdefault(self.parents[module], []).append(module)
        return found


def shortened(paths: Paths, modules: list[int], working: Set[int]) -> tuple[Paths, list[int]]:
    """Drops the outer modules that hold all the `working` ones, and splits flat names into levels.

    Gives the new paths, and the new number of each of the `modules`.
    """
    children, outer = paths.children(working), WHOLE
    while len(inner := children.get(outer, [])) == 1 and inner[0] in children:
        outer = inner[0]
    if outer != WHOLE:
        paths, modules = _without(paths, modules, outer)
    split = {
        module: levels
        for siblings in paths.children(set(modules)).values()
        if len(siblings) > _CROWDED
        for module, levels in zip(siblings, _levels([paths.names[one] for one in siblings]), strict=True)
        if len(levels) > 1
    }
    return _with_levels(paths, modules, split) if split else (paths, modules)


def _without(paths: Paths, modules: list[int], outer: int) -> tuple[Paths, list[int]]:
    """Without `outer` and the modules around it. A module beside one of those keeps its whole path."""
    new, numbers = Paths(), [WHOLE]
    for module in range(1, len(paths.names)):
        parent = WHOLE if paths.parents[module] == outer else numbers[paths.parents[module]]
        numbers.append(new.inside(parent, paths.names[module]))
    for module in paths.with_parents({outer}):
        numbers[module] = WHOLE
    return new, list(map(numbers.__getitem__, modules))


def _with_levels(paths: Paths, modules: list[int], levels: dict[int, Path]) -> tuple[Paths, list[int]]:
    """With these levels in the place of each module's name."""
    new, numbers = Paths(), [WHOLE]
    for module in range(1, len(paths.names)):
        number = numbers[paths.parents[module]]
        for name in levels.get(module) or (paths.names[module],):
            number = new.inside(number, name)
        numbers.append(number)
    return new, list(map(numbers.__getitem__, modules))


def _levels(names: Sequence[str]) -> list[Path]:
    """Keras has `conv2_block1_1_conv` in one flat scope. The prefixes that such names share become levels."""
    parts = list(map(_parts, names))
    sharing = Counter([words[:length] for words in parts if len(words) > 1 for length in range(1, len(words))])
    if not sharing:
        return parts
    found = []
    for words in parts:
        shared = sum([sharing[words[:length]] > 1 for length in range(1, len(words))])
        found.append((*words[:shared], "_".join(words[shared:])))
    return found


@lru_cache(maxsize=4096)
def _parts(name: str) -> Path:
    """`conv2_block1_1_conv` is `conv2`, `block1` and `1_conv`."""
    prefixes: list[str] = []
    while len(prefixes) < 3 and (match := _NUMBERED_PREFIX.fullmatch(name)):
        prefixes.append(match[1])
        name = match[2]
    return (*prefixes, name)
