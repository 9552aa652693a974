"""Tables of ops: with repeats merged, one by one, by module and by type."""

from collections.abc import Sequence

import pandas as pd

from costmodel.analysis import merging
from costmodel.analysis.merging import ModuleRow, Row
from costmodel.analysis.modules import Cost, module_tree
from costmodel.pricing.grouping import group
from costmodel.pricing.saved import AnyEstimate, AnyOp
from costmodel.views.merged import bound_of, shortened, times

_INDENT = "\N{EM SPACE}"  # a table drops ordinary spaces


def matching(estimate: AnyEstimate, ops: Sequence[AnyOp], words: str, categories: Sequence[str]) -> list[AnyOp]:
    """The ops that are in one of the categories, if any are given, and match every word. The longest comes first.

    A word is looked for in the op's id, its module (`layers.*.mlp` or `layers.3.mlp`), its type, its bound
    (`memory-bound`), its category and its status.
    """
    found = [op for op in ops if not categories or op.category in categories]
    if wanted := words.lower().split():
        tree = module_tree(estimate)
        own_label = {op.id: module.label for module in tree.root.walk(unroll=True) for op in module.ops}

        def text(op: AnyOp) -> str:
            modules = f"{tree.module_of(op.id).label} {own_label[op.id]} {tree.phase_of(op.id)}"
            return f"{op.id} {modules} {op.op} {op.bound}-bound {op.category} {op.status}".lower()

        found = [op for op in found if all(word in text(op) for word in wanted)]
    return sorted(found, key=lambda op: -op.time_s)


def by_op(rows: Sequence[Row], estimate: AnyEstimate) -> pd.DataFrame:
    """Figures are floats here, for sorting and display. Exact integers are in the CSV."""
    fused = group((op for op in estimate.ops if op.group), lambda op: op.group)
    records = []
    for row in rows:
        op = row.ops[0]
        records.append(
            {
                "Node": shortened(row.label, 46),
                "Op": _kernel_name(op, len(fused.get(op.id, [op])) - 1),
                "Repeats": float(row.repeats) if row.repeats > 1 else None,
                **_figures(row.cost, estimate.time_s),
                "Bound": bound_of(op),
                "Status": op.status,
                "Runs": float(op.count),
                "Output": ", ".join(op.outputs[:1]),
            }
        )
    return pd.DataFrame(records)


def _kernel_name(op: AnyOp, others: int) -> str:
    """Short, so that the figures stay in sight. The op's panel lists what was fused."""
    name = op.op.removeprefix("stablehlo.")
    return f"{name} + {others:,}" if others else name


def by_module(rows: Sequence[ModuleRow], whole_s: float) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Module": f"{_INDENT * row.depth}{shortened(row.name, 38)} {times(row.repeats)}".rstrip(),
            "Nodes": len(row.ops),
            **_figures(row.cost, whole_s),
            "Status": merging.least_sure(row.ops),
        }
        for row in rows
    )


def by_type(ops: Sequence[AnyOp], whole_s: float) -> pd.DataFrame:
    return pd.DataFrame(
        {"Op": row.label, "Nodes": len(row.ops), **_figures(row.cost, whole_s), "Status": row.status}
        for row in merging.by_type(ops)
    )


def _figures(cost: Cost, whole_s: float) -> dict[str, float | None]:
    times: dict[str, float | None] = {"Time": cost.time_s * 1e6, "Share": 100 * cost.time_s / (whole_s or 1)}
    if cost.time_s and not cost.roofline_s:  # a wait has no counts, and those of a trace's kernel may be unknown
        return times | dict.fromkeys(("MACs", "FLOPs", "Bytes", "Intensity"))
    return times | {
        "MACs": cost.macs / 1e6,
        "FLOPs": cost.flops / 1e6,
        "Bytes": cost.bytes / 1e6,
        "Intensity": cost.flops / cost.bytes if cost.bytes else None,
    }
