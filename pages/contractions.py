"""Every dot and convolution as an einsum, the role of each dimension, and the ways to split one over devices."""

import streamlit as st

from costmodel import units
from costmodel.analysis.contractions import Contractions
from costmodel.analysis.merged_contractions import merged_contractions
from costmodel.analysis.sharding import scaling
from costmodel.ui import parts, session, text
from costmodel.views import contractions as views
from costmodel.views.sharding import split_rows, time_alone

estimate = parts.with_graph("Contractions")

found = session.remembered("contractions", estimate, lambda: Contractions(estimate))
text.paragraph(f"{found.summary}.", "lead")
if not found.ops:
    st.stop()
if estimate.source.architecture:
    text.paragraph(
        "This page splits one contraction alone, as it is on one device. The Serving and Training pages split the "
        "whole model.",
        "quiet",
    )

whole_number = st.column_config.NumberColumn(format="%,d")
COLUMNS = {
    **dict.fromkeys(("Kind", "Einsum"), st.column_config.TextColumn(width=170)),
    "Node": parts.OP_COLUMNS["Node"],
    "Repeats": parts.OP_COLUMNS["Repeats"],
    **dict.fromkeys(("Batch", "M", "N", "K", "Runs"), whole_number),
    "MACs": st.column_config.NumberColumn("MMAC", format="%,.2f"),
}
table = st.container()
with st.container(horizontal=True, vertical_alignment="center"):
    every_row = merged_contractions(found, unroll=parts.unroll_toggle())
    st.caption(f"{parts.row_count(len(every_row), 'row')}, by multiply-adds. Click a row to see one contraction.")
listed = sorted(every_row, key=lambda row: -row.macs)[: parts.MOST_ROWS]
ops = [row.ops[0] for row in listed]
with table:
    ids, height = [op.cost.id for op in ops], 230 if len(ops) > 6 else "content"
    clicked = parts.op_table(
        views.listing(listed), ids, "contractions", column_config=COLUMNS, height=height, placeholder=""
    )

held = found.of(session.selected(estimate).id) or found.of(ops[0].cost.id)
op = held[0] if clicked is None else ops[clicked]

left, right = st.columns([5, 3])
with left:
    st.html(views.heading(op))
    st.html(views.drawing(op))
    st.html(views.dimensions(op))
with right:
    parts.op_panel(estimate, op.cost, height=560)

with st.container(horizontal=True, vertical_alignment="bottom"):
    st.subheader("Splitting it over devices", anchor=False, width="content")
    devices = st.number_input("Devices", min_value=2, max_value=65_536, value=8, width=140)
curve = scaling(estimate, op, devices)
splits = next(one for one in curve if one.devices == devices)
if difference := time_alone(splits):
    text.paragraph(difference)
text.paragraph(splits.verdict, "lead")
if splits.ways:
    rows = split_rows(splits)
    text.table({key: [row[key] for row in rows] for key in rows[0]})
    st.caption(
        f"For one run of the contraction alone, on one of {units.plural(devices, 'device')}. The operands are taken to "
        "be in place already: split along the dimension, or copied to every device if they lack it."
    )
    for warning in splits.warnings:
        text.paragraph(warning, "warning")
    parts.chart(views.scaling_curve(curve, devices), "scaling")
