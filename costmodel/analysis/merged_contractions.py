"""Rows for tables of contractions: like ones of layers that repeat as one row."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from costmodel.analysis.contractions import ContractionOp, Contractions
from costmodel.analysis.merging import label_of
from costmodel.analysis.module_paths import layers_of_ops
from costmodel.analysis.modules import module_tree


class ContractionRow(NamedTuple):
    label: str
    ops: Sequence[ContractionOp]
    repeats: int

    @property
    def macs(self) -> int:
        return sum(op.macs for op in self.ops)


def merged_contractions(found: Contractions, *, unroll: bool = False) -> list[ContractionRow]:
    """A row for each set of contractions that have the same module, pass and dimensions, in the graph's order."""
    if unroll:
        layers_of = layers_of_ops(found.estimate)
        return [ContractionRow(op.label, (op,), layers_of.get(op.cost.id, 1)) for op in found.ops]
    tree = module_tree(found.estimate)
    groups: dict[Hashable, list[ContractionOp]] = {}
    for op in found.ops:
        cost = op.cost
        place = tree.module_of(cost.id), tree.phase_of(cost.id)
        groups.setdefault((place, cost.op, cost.count, cost.status, op.part, op.work), []).append(op)
    rows = []
    for ops in groups.values():
        costs = [op.cost for op in ops]
        label = label_of(tree, costs) if ops[0].parts == 1 else f"{label_of(tree, costs)} (part {ops[0].part})"
        rows.append(ContractionRow(label, ops, tree.repeats(costs)))
    return rows
