"""Nests an estimate's ops in layers, and rolls up the layers that repeat. `modules` presents the result.

Ops go by their positions in the estimate.
"""

import re
import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from costmodel.analysis.module_paths import OPTIMIZER, Places, forward_ops
from costmodel.analysis.paths import WHOLE, Paths
from costmodel.analysis.repeats import IDLE, Outline, Structure, are_alike, numbered, runs
from costmodel.pricing.saved import AnyEstimate

BLOCK = "(block "
"""How the name starts of a layer that was found by its structure alone."""
_MANY_OPS = 32  # a module with more ops of its own, or more children, is searched for stretches that repeat
_MANY_CHILDREN = 12
_NUMBER = re.compile(r"(\d+[a-z]?(?![a-z]))")  # the 3 of `layers.3`, and the 7a of `block7a`
_NEVER = sys.maxsize  # the start of a layer that does no work, so that it comes last
_START = attrgetter("start")


class Layer(Struct, eq=False):
    """One module of the file, or a run of `copies` that are alike."""

    name: str
    start: int
    """The position of its first op that does work."""
    ops: list[int] = []
    """Its own."""
    working: list[int] = []
    """The ops that do work in it or anywhere inside it, without those that --train added."""
    children: list["Layer"] = []
    copies: list["Layer"] = []
    stacked: int = 1
    """How many layers each of its ops sums: more than 1 in a stack, and in the modules inside one."""

    def all_ops(self) -> list[int]:
        found, pending = [], [self]
        while pending:
            layer = pending.pop()
            found += layer.ops
            pending += layer.children + layer.copies
        return found


class LayerBuilder:
    def __init__(
        self, estimate: AnyEstimate, working: Sequence[int], position: Mapping[str, int], layers_of: Mapping[str, int]
    ) -> None:
        """`layers_of` has, by id, how many layers each op in a stack sums."""
        self._structure = Structure(estimate, working)
        self._layers_of = {position[op_id]: layers for op_id, layers in layers_of.items()}
        self._later: dict[int, list[int]] = {}
        """For a forward op, its gradient and recomputed ops. They go wherever it does."""
        for op_id, forward_id in forward_ops(estimate).items():
            self._later.setdefault(position[forward_id], []).append(position[op_id])

    def build(self, places: Places) -> Layer:
        layers = self._as_named(places)
        for layer in reversed(layers):  # children before their parents
            own = len(layer.working)
            if layer.children:
                layer.children.sort(key=_START)
                layer.start = min(layer.start, layer.children[0].start)
                for child in layer.children:
                    layer.working += child.working
                layer.children = self._rolled(layer.children)
            if self._layers_of and layer.name:
                layer.stacked = min((self._layers_of.get(op, 1) for op in layer.working), default=1)
            is_whole_model = not layer.name and not layer.children
            if (own > _MANY_OPS or len(layer.children) > _MANY_CHILDREN or is_whole_model) and layer.name != OPTIMIZER:
                self._find_blocks(layer, layer.working[:own])
        pending = layers[:1] if self._later else []
        while pending:
            layer = pending.pop()
            layer.ops += sorted([later for op in layer.ops for later in self._later.get(op, ())])
            pending += layer.children + layer.copies
        return layers[0]

    def _as_named(self, places: Places) -> list[Layer]:
        """A layer for each module, parents first. So far each lists only its own ops as `working`."""
        paths, kind = places.paths, self._structure.kind
        layers = {WHOLE: Layer("", _NEVER)}
        following = {op for ops in self._later.values() for op in ops}
        for op, module in enumerate(places.modules):
            if op in following:
                continue
            layer = layers.get(module) or _added(layers, paths, module)
            layer.ops.append(op)
            if kind[op] != IDLE:
                if not layer.working:
                    layer.start = op
                layer.working.append(op)
        return list(layers.values())

    def _outline(self, layer: Layer) -> Outline:
        if not self._later:
            return Outline(self._structure, layer.working)
        later = (one for op in layer.all_ops() for one in self._later.get(op, ()))
        return Outline(self._structure, layer.working + [op for op in later if self._structure.kind[op] != IDLE])

    def _rolled(self, siblings: list[Layer]) -> list[Layer]:
        """Each run of neighbours that are alike becomes one. In a graph with stacks, its builder has done that."""
        if len(siblings) < 2 or self._layers_of:
            return siblings
        outlines = list(map(self._outline, siblings))
        groups = [siblings[:1]]
        for layer, before, outline in zip(siblings[1:], outlines, outlines[1:], strict=False):
            if are_alike(before, outline) and self._is_next(groups[-1][-1], layer, outline):
                groups[-1].append(layer)
            else:
                groups.append([layer])
        if len(groups) == len(siblings):
            return siblings
        names = distinct_names([[layer.name for layer in group] for group in groups])
        return [_run_of(group, name) if len(group) > 1 else group[0] for name, group in zip(names, groups, strict=True)]

    def _is_next(self, previous: Layer, layer: Layer, outline: Outline) -> bool:
        """`k_proj` and `v_proj` are alike too, but neither numbered as a series nor stacked on one another."""
        if _stem(previous.name) == _stem(layer.name):
            return True
        if not self._structure.has_edges:
            return outline.contractions > 3  # without edges: more than one projection with its two gradients
        return self._structure.feeds(previous.working, layer.working)

    def _find_blocks(self, layer: Layer, own: list[int]) -> None:
        """Makes a module of each copy of a stretch that repeats among its children and its `own` ops that do work."""
        items: list[int | Layer] = sorted([*own, *layer.children], key=_start)
        repeats: list[list[Layer]] = []
        block_of: dict[int, Layer] = {}
        moved: set[Layer] = set()
        count = 0
        for run in runs(numbered(list(map(self._signature, items)))):
            if run.period == 1 and isinstance(items[run.start], Layer):
                continue  # `_rolled` has kept these apart
            if layer.name and 4 * (run.stop - run.start) < len(items):
                continue  # a small part of a module that its author has named
            blocks = [_block(items[start : start + run.period]) for start in range(run.start, run.stop, run.period)]
            if self._structure.has_contractions and not self._structure.contractions(blocks[0].working):
                continue  # a few small ops in a row are no layer
            for group in self._wired_alike(blocks):
                repeats.append(group)
                for block in group:
                    block.name = f"{BLOCK}{count})"
                    count += 1
                    moved.update(block.children)
                    block_of.update(dict.fromkeys(block.ops, block))
        if not repeats:
            return
        self._move_ops(layer, block_of)
        names = distinct_names([[block.name for block in group] for group in repeats])
        layer.children = [child for child in layer.children if child not in moved]
        layer.children += map(_run_of, repeats, names)
        layer.children.sort(key=_START)

    def _move_ops(self, layer: Layer, block_of: dict[int, Layer]) -> None:
        """Moves ops into their blocks. A weight, constant or view goes with the first op that reads it."""
        for op in reversed(layer.ops):
            if block := block_of.get(op):
                for operand in self._structure.idle_operands(op):
                    block_of[operand] = block
        for block in set(block_of.values()):
            block.ops = []
        ops, layer.ops = layer.ops, []
        for op in ops:
            block_of.get(op, layer).ops.append(op)

    def _wired_alike(self, blocks: list[Layer]) -> list[list[Layer]]:
        """The runs of two or more among blocks that have the same ops."""
        groups: list[list[Layer]] = []
        previous = None
        for block in blocks:
            outline = self._outline(block)
            if not (previous and outline.equals(previous)):
                groups.append([])
            groups[-1].append(block)
            previous = outline
        return [group for group in groups if len(group) > 1]

    def _signature(self, item: int | Layer) -> Hashable:
        kind = self._structure.kind
        if isinstance(item, Layer):
            return tuple(sorted(map(kind.__getitem__, item.working))) or item
        return kind[item]


def _added(layers: dict[int, Layer], paths: Paths, module: int) -> Layer:
    """A new, empty layer for a module, inside that of its parent, which may be new too."""
    parent = layers.get(paths.parents[module]) or _added(layers, paths, paths.parents[module])
    layer = layers[module] = Layer(paths.names[module], _NEVER)
    parent.children.append(layer)
    return layer


def _start(item: int | Layer) -> int:
    return item.start if isinstance(item, Layer) else item


def _block(items: Sequence[int | Layer]) -> Layer:
    block = Layer("", _start(items[0]))
    for item in items:
        if isinstance(item, Layer):
            block.children.append(item)
            block.working += item.working
        else:
            block.ops.append(item)
            block.working.append(item)
    return block


def _run_of(copies: list[Layer], name: str) -> Layer:
    return Layer(name, copies[0].start, working=[op for copy in copies for op in copy.working], copies=copies)


@lru_cache(maxsize=2**15)
def _stem(name: str) -> str:
    return _NUMBER.sub("*", name)


def distinct_names(groups: Sequence[Sequence[str]]) -> list[str]:
    """A name for each group of names: `layers.*` if it has all that are numbered so, or else `layers.1–31`."""
    firsts = [group[0] for group in groups]
    if all(len(group) == 1 for group in groups) and len(set(firsts)) == len(firsts):
        return firsts
    stems = Counter(stem for group in groups for stem in {_stem(name) for name in group})
    found, uses = [], Counter[str]()
    for group in groups:
        name = _shared_name(group, is_whole_series=stems[_stem(group[0])] == 1)
        uses[name] += 1
        found.append(name if uses[name] == 1 else f"{name} #{uses[name]}")
    return found


def _shared_name(names: Sequence[str], *, is_whole_series: bool) -> str:
    first, last = names[0], names[-1]
    if first == last:
        return first
    if _stem(first) != _stem(last):
        return f"{first} … {last}"
    parts = []
    for start, end in zip(_NUMBER.split(first), _NUMBER.split(last), strict=False):
        if start == end:
            parts.append(start)
        else:
            parts.append("*" if is_whole_series else f"{start}–{end}")
    return "".join(parts)
