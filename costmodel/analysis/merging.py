"""Rows for tables: like ops of layers that repeat as one row, and sums by module and by type."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from operator import attrgetter
from typing import NamedTuple

from costmodel.analysis.module_paths import layers_of_ops
from costmodel.analysis.modules import Cost, Module, ModuleTree, cost_of, module_tree
from costmodel.models.requests import DECODE, PREFILL
from costmodel.pricing.estimate import OpCost
from costmodel.pricing.grouping import group
from costmodel.pricing.saved import AnyEstimate, AnyOp

OWN_OPS = "(other ops)"
"""In a roll-up, what a module does outside its children."""
_TYPE = attrgetter("dtype", "shape")
_TIME_S = attrgetter("time_s")
_FIGURES = attrgetter("op", "count", "macs", "useful_macs", "flops", "bytes", "bound", "status")


@dataclass(frozen=True, eq=False)
class Row:
    """Ops under one label, with their summed cost."""

    label: str
    ops: Sequence[AnyOp]
    repeats: int
    """How many ops of the model it sums. In a stack of layers, that is more than it has `ops`."""

    @cached_property
    def cost(self) -> Cost:
        return cost_of(self.ops)

    @property
    def status(self) -> str:
        return least_sure(self.ops)


def least_sure(ops: Iterable[AnyOp]) -> str:
    """A sum is only as sure as its least sure term."""
    statuses = {op.status for op in ops}
    return next((status for status in ("unknown", "approximate") if status in statuses), "exact")


def merged(estimate: AnyEstimate, ops: Iterable[AnyOp], *, unroll: bool = False) -> list[Row]:
    """A row for each set of ops that have the same module, pass, shapes and cost, longest first.

    Unrolled, each op has a row of its own, under its id.
    """
    return longest_merged(estimate, ops, None, unroll=unroll)[0]


def longest_merged(
    estimate: AnyEstimate, ops: Iterable[AnyOp], most: int | None, *, unroll: bool = False
) -> tuple[list[Row], int]:
    """The first rows of `merged`, and how many it has in all. The others aren't labelled, which saves time."""
    if unroll:
        layers_of, by_time = layers_of_ops(estimate), sorted(ops, key=_TIME_S, reverse=True)
        return [Row(op.id, (op,), layers_of.get(op.id, 1)) for op in by_time[:most]], len(by_time)
    tree = module_tree(estimate)
    groups = sorted(_alike(tree, ops), key=lambda alike: fsum(map(_TIME_S, alike)), reverse=True)
    return [Row(label_of(tree, alike), alike, tree.repeats(alike)) for alike in groups[:most]], len(groups)


def _alike(tree: ModuleTree, ops: Iterable[AnyOp]) -> list[list[AnyOp]]:
    """Groups ops by `likeness`, in order. That is slow, so it is only worked out where a shorter key leaves a doubt."""
    position, modules, phases = tree.position, tree.modules, tree.phases
    groups: list[list[AnyOp]] = []
    by_part: dict[Hashable, list[AnyOp]] = {}
    by_whole: dict[Hashable, list[AnyOp]] = {}
    for op in ops:
        at = position[op.id]
        members = by_part.setdefault((modules[at], phases[at], op.op, op.bytes, op.flops), [])
        if members and not _were_priced_together(op, members[0]):
            if (whole := likeness(tree, op)) not in by_whole:
                by_whole[whole] = members if whole == likeness(tree, members[0]) else []
            members = by_whole[whole]
        if not members:
            groups.append(members)
        members.append(op)
    return groups


def _were_priced_together(first: AnyOp, second: AnyOp) -> bool:
    """A quick test that is enough for two ops to be alike: they share their counts and their results.

    A schedule or a plan may have changed the figures of one of them since, so those are compared too.
    """
    if type(first) is not OpCost or type(second) is not OpCost or first.counts is not second.counts:
        return False
    is_same = first.time_s == second.time_s and first.count == second.count and first.bound == second.bound
    return is_same and first.status == second.status and first.node.operation.outputs is second.node.operation.outputs


def by_type(ops: Iterable[AnyOp]) -> list[Row]:
    rows = [Row(name, members, len(members)) for name, members in group(ops, lambda op: op.op).items()]
    return sorted(rows, key=lambda row: -row.cost.time_s)


def likeness(tree: ModuleTree, op: AnyOp) -> Hashable:
    outputs = map(_TYPE, op.node.outputs) if isinstance(op, OpCost) else op.outputs
    return tree.module_of(op.id), tree.phase_of(op.id), _FIGURES(op), time_to_match(op), *outputs


def time_to_match(op: AnyOp) -> float:
    """A time that like ops share. No two measured times are equal, so for a trace it is the roofline bound."""
    return op.time_s if op.measured_s is None else op.roofline_s


def label_of(tree: ModuleTree, alike: Sequence[AnyOp]) -> str:
    """The module's path. Where the file gives none, the first op's id."""
    first = alike[0]
    module = tree.module_of(first.id)
    if not module.is_named:
        return first.id if len(alike) == 1 else f"{first.id}, …"
    if tree.has_passes and module.path[0].startswith((PREFILL, DECODE)):  # a long label is cut at its start
        return f"{'.'.join(module.path[1:])} ({module.path[0]})" if module.path[1:] else module.label
    phase = tree.phase_of(first.id)
    return f"{module.label} ({phase})" if phase in ("backward", "recomputation") else module.label


class ModuleRow(NamedTuple):
    """A line of the roll-up. The lines one level below it add up to it."""

    depth: int
    name: str
    label: str
    repeats: int
    ops: Sequence[AnyOp]
    """Its children's included."""
    cost: Cost


def by_module(estimate: AnyEstimate, ops: Iterable[AnyOp], *, unroll: bool = False) -> list[ModuleRow]:
    """The modules that hold any of these ops, each followed by those inside it."""
    ids = {op.id for op in ops}
    rows: list[ModuleRow] = []

    def add_inside(module: Module, depth: int) -> None:
        rows_before = len(rows)
        for child in module.unrolled_children if unroll else module.children:
            if held := [op for op in child.all_ops() if op.id in ids]:
                rows.append(ModuleRow(depth, child.name, child.label, child.repeats, held, cost_of(held)))
                add_inside(child, depth + 1)
        has_children = len(rows) > rows_before
        own = [op for op in module.ops if op.id in ids]
        if own and (has_children or not depth):
            name = OWN_OPS if has_children else "(no module)"
            rows.append(ModuleRow(depth, name, f"{module.label} {name}".strip(), 1, own, cost_of(own)))

    add_inside(module_tree(estimate).root, 0)
    return rows


def longest(rows: Sequence[ModuleRow], most: int | None) -> list[ModuleRow]:
    """In their order. A parent takes at least as long as its children and comes first, so it is kept with them."""
    kept = sorted(range(len(rows)), key=lambda index: -rows[index].cost.time_s)[:most]
    return [rows[index] for index in sorted(kept)]
