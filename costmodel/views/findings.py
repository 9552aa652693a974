"""A finding as HTML."""

from collections import Counter
from html import escape
from math import fsum

from costmodel import units
from costmodel.analysis.finding import Finding
from costmodel.analysis.merging import Row, merged
from costmodel.views.html_table import Cell, Unrollable, html_table
from costmodel.views.merged import counted

_MOST_ROWS = 8


def finding_html(heading: str, finding: Finding) -> str:
    gain = escape(finding.outcome)
    if finding.gain:
        meter = f'<span class="meter"><i style="width:{finding.share:.0%}"></i></span>'
        gain = f"{gain}{meter}<b>{escape(finding.gain)}</b>"
    return (
        f'<div class="finding {finding.kind}"><div class="head"><b>{escape(heading)}</b>'
        f'<span class="gain">{gain}</span></div>'
        f'<p>{escape(finding.why)} <span class="quiet">{escape(finding.caveat)}</span></p>{_ops(finding)}</div>'
    )


def gains(finding: Finding) -> list[tuple[Row, float]]:
    """Its ops, with those that repeat as one row, each with the time that it saves, most first."""
    saved_s = {op.id: saved for op, saved in finding.ops}
    rows = merged(finding.before, (op for op, _ in finding.ops))
    if finding.culprits:  # they save nothing each, and come in an order of their own
        place = {op_id: index for index, op_id in enumerate(saved_s)}
        rows.sort(key=lambda row: place[row.ops[0].id])
    return sorted(((row, fsum(saved_s[op.id] for op in row.ops)) for row in rows), key=lambda gain: -gain[1])


def ops_in_words(finding: Finding) -> str:
    """Such as `layers.*.mlp.up_proj MatMul ×32, lm_head MatMul and 9 more`."""
    repeats = Counter[str]()
    for row, _ in gains(finding):  # rows of unlike shapes may have one name
        repeats[f"{row.label} {row.ops[0].op}"] += row.repeats
    return units.some([counted(name, count) for name, count in repeats.items()])


def _ops(finding: Finding) -> str:
    if finding.kind == "together" or not finding.ops:
        return ""
    every = gains(finding)
    rows: list[list[Cell]] = [["Op", "Module or node", "Takes", "Result" if finding.culprits else "Saves"]]
    for row, saved_s in every[:_MOST_ROWS]:
        op = row.ops[0]
        last = ", ".join(op.outputs[:1]) if finding.culprits else units.seconds(saved_s)
        label = Unrollable(row.label, [op.id for op in row.ops], row.repeats)
        rows.append([op.op, label, units.seconds(row.cost.time_s), last])
    left_out = sum(len(row.ops) for row, _ in every[_MOST_ROWS:])
    rest = f"<p class=quiet>and {units.plural(left_out, 'more op')}</p>" if left_out else ""
    kinds = units.some(list(dict.fromkeys(row.ops[0].op for row, _ in every)))
    summary = f"{units.plural(len(finding.ops), 'op')}: {escape(kinds)}"
    return f"<details><summary>{summary}</summary>{html_table(rows, left=2)}{rest}</details>"
