"""Rows for comparisons: like ops of layers that repeat, if they changed alike, as one row."""

from collections.abc import Hashable, Sequence
from math import fsum
from typing import NamedTuple

from costmodel import units
from costmodel.analysis.compare import Change, Comparison, difference
from costmodel.analysis.merging import label_of, likeness, time_to_match
from costmodel.analysis.modules import module_tree
from costmodel.pricing.saved import AnyOp


class MergedChange(NamedTuple):
    """Changes of a comparison under one label."""

    label: str
    op: str
    changes: Sequence[Change]
    layers: int = 1
    """How many layers each of the changes sums, in a stack."""

    @property
    def repeats(self) -> int:
        return len(self.changes) * self.layers

    @property
    def nodes(self) -> int:
        return sum(max(len(change.a), len(change.b)) for change in self.changes)

    @property
    def times_s(self) -> tuple[float, float]:
        a, b = zip(*(change.figures("time_s") for change in self.changes), strict=True)
        return fsum(a), fsum(b)

    @property
    def delta_s(self) -> float:
        return difference(*self.times_s)


def merged_changes(result: Comparison, *, unroll: bool = False) -> list[MergedChange]:
    """Like ops that changed alike share a row, and so do all that only one side fuses away. Largest change first."""
    if unroll:
        return [MergedChange(change.label, change.op, (change,)) for change in result.changed]
    tree = module_tree(result.b)

    def key(change: Change) -> Hashable:
        if not change.id:
            return "unmatched", change.op
        return _fusion(change) or (likeness(tree, change.b[0]), time_to_match(change.a[0]), change.a[0].bound)

    groups: dict[Hashable, list[Change]] = {}
    for change in result.changed:
        groups.setdefault(key(change), []).append(change)
    rows = []
    for changes in groups.values():
        first = changes[0]
        if not first.id:
            rows.append(MergedChange(first.label, first.op, changes))
        elif fusion := _fusion(first):
            types = list(dict.fromkeys(change.op for change in changes))
            rows.append(MergedChange(fusion, units.some(types, most=2), changes))
        else:
            label = label_of(tree, [change.b[0] for change in changes])
            rows.append(MergedChange(label, first.op, changes, tree.layers_of.get(first.b[0].id, 1)))
    return sorted(rows, key=lambda row: -abs(row.delta_s))


def _fusion(change: Change) -> str:
    """What to call an op that one side runs inside another op's kernel, and the other by itself."""
    before, after = change.a[0], change.b[0]
    if before.time_s and _is_fused_away(after):
        return "(fused into other kernels)"
    if after.time_s and _is_fused_away(before):
        return "(taken out of fused kernels)"
    return ""


def _is_fused_away(op: AnyOp) -> bool:
    return op.group not in ("", op.id)
