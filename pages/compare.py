"""Two estimates side by side: two graphs, one graph under two settings, or a saved estimate against today's."""

from functools import partial
from typing import Any

import streamlit as st

from costmodel.analysis.compare import compare
from costmodel.analysis.merged_changes import merged_changes
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.run import varied
from costmodel.ui import browser, compare_controls, parts, review, session, text
from costmodel.ui.loading import QUICK_NODES
from costmodel.views import comparison, comparison_text, tables
from costmodel.views.html_table import html_table

COLUMNS = {
    "Op": st.column_config.TextColumn(width=110),
    "Node": st.column_config.TextColumn("Module or node", width=230),
    "A": st.column_config.NumberColumn("A (µs)", format="%,.2f"),
    "B": st.column_config.NumberColumn("B (µs)", format="%,.2f"),
    "Difference": st.column_config.NumberColumn(format="%+,.2f"),
}
Example = tuple[str, dict[str, Any]]
FUSED: Example = "its ops fused", {"fusion": "auto"}
QUANTISED: Example = "int4 weights", {"weights": "int4"}  # for a configuration, whose graph is fused already

now = parts.require_estimate("Compare")
title_row = parts.title("Compare", "Two graphs, one graph under two settings, or a saved estimate against today's")
pair = compare_controls.choose()
if pair is None or pair[0] is pair[1]:
    start = "A and B are the same so far. Now" if pair else "Keep the sidebar's estimate as A, or open a file. Then"
    advice = f"{start} change the graph, the device or a what-if in the sidebar, and B follows it."
    if pair or not isinstance(now, Estimate) or now.trace or len(now.ops) > QUICK_NODES:
        text.paragraph(advice, "neutral")
        st.stop()
    what, what_if = QUANTISED if now.source.architecture and not now.scenario.train else FUSED
    text.paragraph(f"{advice} Until then, here is an example: B is this graph with {what}.", "neutral")
    pair = now, session.remembered("example", now, partial(varied, now, **what_if))

a, b = pair
result = session.remembered("comparison", pair, lambda: compare(a, b))
parts.assumptions(result.warnings, opened=True)
text.paragraph(result.verdict, "lead")
with st.container():
    findings = review.findings_for(a, b)
with title_row:
    review.report_button(b, findings, a)
    with st.popover("Markdown", icon=":material/content_copy:", help="A table for a pull request."):
        browser.copy_box(comparison_text.as_markdown(result))

left, right = st.columns(2, gap="large")
with left:
    st.subheader("Totals", anchor=False)
    st.html(html_table(comparison_text.total_rows(result)))
with right:
    st.subheader("What changed the time", anchor=False)
    parts.chart(comparison.waterfall(result), "changes")
if not result.changed:
    text.paragraph("No op changed.", "quiet")
    st.stop()

left, right = st.columns([5, 3])
with left:
    if moved := comparison.movement(result):
        st.subheader("On the roofline", anchor=False)
        parts.chart(moved, "movement")
        st.caption("An arrow runs from A to B: for the whole model, and for the ops that changed most.")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader("Op by op", anchor=False)
        changes = merged_changes(result, unroll=parts.unroll_toggle())
        st.download_button(
            "CSV", lambda: tables.to_csv(result.records()), "comparison.csv", "text/csv",
            icon=":material/download:", on_click="ignore",
        )  # fmt: skip
    rows = changes[: parts.MOST_ROWS]
    ids = [(row.changes[0].b or row.changes[0].a)[0].id for row in rows]
    st.caption(f"{parts.row_count(len(changes), 'change')}. Ops are matched by id; the rest are summed by type.")
    parts.op_table(comparison.changes(rows), ids, "changed", column_config=COLUMNS)
with right:
    chosen = session.selected_id()
    chosen = chosen if chosen in a.by_id or chosen in b.by_id else ids[0]
    holders = {name: side for name, side in (("In A", a), ("In B", b)) if chosen in side.by_id}
    last = list(holders)[-1]
    holder = holders[
        st.segmented_control("Estimate", holders, default=last, required=True, label_visibility="collapsed") or last
    ]
    parts.op_panel(holder, holder.by_id[chosen])
