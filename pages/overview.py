"""What limits the model, its figures, where its time goes, what to change, and its memory."""

import streamlit as st

from costmodel import units
from costmodel.analysis import explain, explain_trace
from costmodel.pricing.estimate import Estimate
from costmodel.ui import navigation, parts, plans, review, session, text, trace, welcome
from costmodel.views import overview, roofline, training_memory
from costmodel.views.html_table import html_table
from costmodel.views.plans import view_of

with st.container(gap="xsmall"):
    welcome.introduction()
    estimate = parts.require_estimate("Overview")
    title_row = parts.header("Overview", estimate)
    text.paragraph(explain.headline(estimate), "lead")

    parts.metrics(overview.key_figures(estimate, session.state().view.price))
    with st.container(horizontal=True, vertical_alignment="center", key="trust"):
        text.paragraph(overview.trust(estimate), "quiet")
        with st.popover("How sure is this?", type="tertiary"):
            text.paragraph(explain.time_error(estimate))
            st.html(html_table(overview.coverage_rows(estimate)))
            label = "Check against a profile of your own"
            can_check = isinstance(estimate, Estimate) and not (estimate.trace or estimate.plan)
            if can_check and st.button(label, type="tertiary", icon=":material/arrow_forward:"):
                session.state().view.tab = "profile"
                st.switch_page(navigation.page("Devices"))

    left, right = st.columns([5, 4], gap="medium")
    with left, st.container(gap=None):
        st.page_link(navigation.page("Roofline"), label="**Every op on the roofline** :material/arrow_forward:")
        if estimate.trace and not estimate.totals.bytes:
            text.paragraph(explain_trace.NO_POINTS, "quiet")
        elif roofline.has_roofs(estimate):
            marks = session.remembered("marks", estimate, lambda: roofline.marks(estimate))
            parts.chart(overview.small_roofline(estimate, marks), "small roofline")
        else:
            text.paragraph("This saved estimate doesn't record its device's roofs.", "quiet")
    with right, st.container(gap=None):
        st.page_link(navigation.page("Operations"), label="**Where the time goes** :material/arrow_forward:")
        parts.chart(overview.time_by_category(estimate, overview.SMALL_HEIGHT), "categories")

    if estimate.trace:
        trace.lost_time(estimate)
    findings = review.show_findings(estimate)
with title_row:
    review.file_buttons(estimate, findings)

if (peak := estimate.totals.peak_memory_bytes) is None:
    st.subheader("Peak memory: not known", anchor=False)
    text.paragraph(explain_trace.NO_MEMORY, "quiet")
    st.stop()
st.subheader(f"Peak memory: {units.si(peak, 'B')}", anchor=False)
fits = estimate.plan.fits if estimate.plan else peak <= estimate.hardware.memory_bytes
text.paragraph(f"It {explain.fit(estimate)}.", "quiet" if fits else "warning")
if view := view_of(estimate):
    plans.memory(estimate, view)
elif isinstance(estimate, Estimate):
    left, right = st.columns(2, gap="large")
    with left:
        parts.chart(overview.memory_timeline(estimate), "memory")
    with right:
        if estimate.graph.training:
            parts.chart(training_memory.by_module(estimate), "holders")
        else:
            st.html(html_table(overview.alive_rows(estimate)))
