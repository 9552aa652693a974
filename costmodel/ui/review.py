"""The findings on the Overview, and the files that a review sends round."""

import json
import re
from functools import partial
from typing import Any

import streamlit as st

from costmodel.analysis.compare import compare, description
from costmodel.analysis.finding import Finding
from costmodel.analysis.findings import Findings, run_trials
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.saved import AnyEstimate
from costmodel.pricing.scenario import OPTIONS, phrases
from costmodel.ui import baselines, navigation, session, text
from costmodel.ui.comparing import BEFORE_ALL, BEFORE_LAST, NOW, PROPOSED
from costmodel.views.findings import finding_html
from costmodel.views.report import DEFAULT_NAMES, Wording, report


def findings(estimate: Estimate) -> Findings | None:
    """None while those of a large graph are being worked out."""
    return session.worked_out("findings", estimate, partial(run_trials, estimate, session.state().at_batch()))


def findings_for(a: AnyEstimate, b: AnyEstimate) -> Findings | None:
    """For a comparison's report: those of the sidebar's estimate, if it is one side or a finding of it is compared."""
    state = session.state()
    estimate, proposed = state.estimate, state.comparing.kept.get(PROPOSED)
    if not isinstance(estimate, Estimate):
        return None
    if not (estimate is a or estimate is b or (proposed and proposed.estimate is b)):
        return None
    if (found := findings(estimate)) is None:
        st.caption("The report will have the findings too, once these what-ifs have run.")
    return found


def show_findings(estimate: AnyEstimate) -> Findings | None:
    st.subheader("What to change", anchor=False)
    with st.container():
        _since_baseline(estimate)
        session.messages("findings")
    if not isinstance(estimate, Estimate):
        text.paragraph("Findings come from what-ifs on the graph, which a saved estimate doesn't hold.", "quiet")
        return None
    if (found := findings(estimate)) is None:
        return None
    with st.container(gap="xsmall"):
        for heading, finding in found.numbered:
            _card(heading, finding)
    if found.footnote:
        text.paragraph(found.footnote, "quiet")
    return found


def _since_baseline(estimate: AnyEstimate) -> None:
    """After a change, says at once whether it helped. After Apply, those are the figures of the finding's card."""
    state = session.state()
    if (baseline := state.sides.baseline) is None:
        return
    result = compare(baseline, estimate)
    applied = state.applied if state.comparing.baseline == BEFORE_LAST else []
    if applied:
        last = applied[-1]  # the title of a finding on memory names the problem, not the remedy
        change = ", ".join(phrases(last.options)) if last.kind == "memory" else f"“{last.title}”"
        said = f"Applied {change}. {result.outcome('this')}"
    else:
        said = f"{result.outcome('this')} The baseline is {description(baseline)}. {result.unlike}"
    before_s, after_s = result.per_sample_s or (result.a.time_s, result.b.time_s)
    text.paragraph(said, "good" if after_s < before_s or (applied and estimate.plan) else "neutral")

    links = {"See what changed": state.comparing.baseline}
    if len(applied) > 1:
        changes = "both changes" if len(applied) == 2 else f"all {len(applied)} changes"
        whole = compare(applied[0].before, estimate).outcome("this")
        text.paragraph(f"With {changes}, {whole[0].lower()}{whole[1:]}", "quiet")
        links[f"See {changes}"] = BEFORE_ALL
    with st.container(horizontal=True, gap="medium"):
        for label, side in links.items():
            if st.button(label, type="tertiary", icon=":material/arrow_forward:"):
                session.propose(baselines.pick_sides, state, side, NOW)
                st.switch_page(navigation.page("Compare"))
        st.button("Dismiss", type="tertiary", **session.on_click(baselines.dismiss_baseline, state))


def report_button(estimate: AnyEstimate, found: Findings | None, baseline: AnyEstimate | None) -> None:
    """The download, and beside it the words that head the report."""
    button, view = st.container(width="content"), session.state().view
    with st.popover("Title and note", icon=":material/edit_note:", help="Your own words at the top of the report."):
        kept: dict[str, Any] = {"persist_state": "session"}
        wording = Wording(
            title=st.text_input("Title", placeholder=estimate.name, key="report title", **kept),
            note=st.text_area("Note", key="report note", **kept),
            price_an_hour=view.price,
            tokens=view.tokens,
            samples=view.samples,
        )
        if baseline:
            name_a = st.text_input("Name for A", placeholder=DEFAULT_NAMES[0], key="report a", **kept)
            name_b = st.text_input("Name for B", placeholder=DEFAULT_NAMES[1], key="report b", **kept)
            wording = wording._replace(name_a=name_a, name_b=name_b)
    button.download_button(
        "Report", lambda: report(estimate, found, baseline, wording), f"{file_stem(estimate)}.html", "text/html",
        icon=":material/download:", on_click="ignore", help="One HTML file that works offline, and prints.",
    )  # fmt: skip


def file_buttons(estimate: AnyEstimate, found: Findings | None) -> None:
    """The report, against the baseline if there is one, and the saved estimate."""
    report_button(estimate, found, session.state().sides.baseline)
    st.download_button(
        "Save estimate", lambda: json.dumps(estimate.to_json()), f"{file_stem(estimate)}.json", "application/json",
        icon=":material/save:", on_click="ignore", help="JSON that opens here again, and in `compare` and `check`.",
    )  # fmt: skip


def _card(heading: str, finding: Finding) -> None:
    state = session.state()
    with st.container(border=True, horizontal=True, key=f"finding-{finding.kind}"):
        st.container().html(finding_html(heading, finding))
        with st.container(width=90, gap=None, key=f"buttons-{finding.kind}"):
            if finding.options and all(OPTIONS[name].flag for name in finding.options):
                st.button(
                    "Apply",
                    f"apply-{finding.kind}",
                    width="stretch",
                    **session.on_click(baselines.apply_finding, state, finding),
                )
            if finding.after is not finding.before and st.button(
                "Compare", f"compare {finding.kind}", width="stretch", type="tertiary"
            ):
                session.propose(baselines.preview_finding, state, finding)
                st.switch_page(navigation.page("Compare"))


def file_stem(estimate: AnyEstimate) -> str:
    words = re.findall("[a-z0-9]+", description(estimate).lower())
    return "-".join(word for word in words if word != "nvidia")[:100] or "estimate"
