"""What the pages of plans share: their controls, figures and memory, and the table of a search's plans."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from html import escape
from typing import Any, TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from costmodel.analysis import explain
from costmodel.analysis.findings import Findings
from costmodel.analysis.sweep import Progress
from costmodel.errors import CostModelError
from costmodel.pricing.saved import AnyEstimate
from costmodel.pricing.scenario import OPTIONS, phrases
from costmodel.samples import samples
from costmodel.ui import baselines, parts, session, sidebar, text
from costmodel.ui.link import LARGEST_FIGURE
from costmodel.views import plan_memory, plans
from costmodel.views.html_table import html_table

T = TypeVar("T")
MOST_RANKED = 10
"""How many of a search's plans get a bar and a button."""


def offer_samples(names: Iterable[str]) -> None:
    """Buttons that each open a sample."""
    with st.container(horizontal=True):
        for number, name in enumerate(names):
            action = session.on_click(sidebar.open_sample, name)
            st.button(f"Try {samples()[name].title}", type="secondary" if number else "primary", **action)


def sizes_up_to(largest: int) -> list[int]:
    """For a slider: 1, 2, 3, 4, 6, 8, 12, 16 and so on."""
    sizes = {factor << power for power in range(largest.bit_length()) for factor in (1, 3)}
    return sorted(size for size in sizes if size <= largest)


def slider(label: str, name: str, value: int, sizes: Iterable[int], about: str) -> None:
    """For the plan's option `name`, or "batch". A value that was typed, or came in a link, becomes a stop too."""
    stops = sorted({*sizes, value})
    st.select_slider(label, stops, format_func="{:,}".format, help=about, **_bound(f"plan slider {name}", name, value))


def typed_size(label: str, name: str, value: int, largest: int) -> None:
    st.number_input(label, 1, max(largest, value), **_bound(f"plan size {name}", name, value))


def count(name: str, sizes: Iterable[int], change: Callable[[int], object] | None = None) -> None:
    """A list for an option such as `tp`, which is 1 while it isn't set. `change` is the action, if it takes more."""
    state, option = session.state(), OPTIONS[name]
    value = getattr(state.scenario, name) or 1

    def set_alone(size: int) -> None:
        state.set_plan(**{name: size if size > 1 else None})

    bound = session.bound(f"plan count {name}", value, change or set_alone)
    st.selectbox(option.label, sorted({*sizes, value}), help=option.help, **bound)


def choice(name: str, spelled: Callable[[str], str] = str, *, can_unset: bool = True) -> None:
    option = OPTIONS[name]
    choices = ("", *option.choices) if can_unset and not option.default else option.choices
    bound = _bound(f"plan choice {name}", name, getattr(session.state().scenario, name) or "")
    st.selectbox(option.label, choices, format_func=lambda one: spelled(one) if one else option.unset,
                 help=option.help, **bound)  # fmt: skip


def price() -> None:
    view = session.state().view
    st.number_input(
        "Price of an hour", 0.0, LARGEST_FIGURE, None, step=0.5, format="%g", placeholder="for a device",
        help="What you pay for one device for an hour, in any currency. It stays as it is when the device changes.",
        **session.bound("price", view.price, partial(setattr, view, "price")),
    )  # fmt: skip


def _bound(key: str, name: str, value: object) -> dict[str, Any]:
    return session.bound(key, value, lambda new: session.state().set_plan(**{name: new}))


def answer(estimate: AnyEstimate, view: plans.PlanView) -> DeltaGenerator:
    """The sentence, the key figures, and how far to trust them. Gives the sentence's row, for the `remedy`."""
    assert estimate.plan
    with (row := st.container(horizontal=True, vertical_alignment="center", key="plan-answer")):
        text.paragraph(view.answer, "lead" if estimate.plan.fits else "lead warning")
    parts.metrics(view.key_figures(session.state().view.price))
    with st.container(horizontal=True, vertical_alignment="center", key="trust"):
        text.paragraph(view.trust, "quiet small")
        with st.popover("How sure is this?", type="tertiary"):
            text.paragraph(explain.time_error(estimate))
    return row


def remedy(found: Findings | None) -> None:
    """If the plan doesn't fit, a button for the first change that makes it."""
    for finding in found.found if found else ():
        if finding.kind == "memory" and finding.options:
            label = f"Make it fit: {', '.join(phrases(finding.options))}"
            st.button(
                label,
                "make it fit",
                type="primary",
                **session.on_click(baselines.apply_finding, session.state(), finding),
            )


def memory(estimate: AnyEstimate, view: plans.PlanView) -> None:
    assert estimate.plan
    with st.container(gap=None):
        parts.chart(plan_memory.memory_bar(estimate.plan, estimate.hardware.memory_bytes), "plan memory")
        text.paragraph(view.memory_remark, "quiet small")


def searched(key: Hashable, search: Callable[[Progress], T], *, is_asked: bool) -> T | None:
    """A search runs when it is asked for. Its result then stays on the page for as long as `key` is the same."""
    results, slot = session.remembered("search", key, list[T]), st.empty()
    if is_asked and not results:
        try:
            results.append(search(slot.progress))
        except CostModelError as error:
            text.error(error)
        slot.empty()
    return results[0] if results else None


def folded_table(label: str, rows: Sequence[Sequence[str]], left: int = 1, *, is_open: bool = False) -> None:
    with st.expander(label, expanded=is_open):
        st.html(html_table(rows, left))


def ranked(rows: Sequence[Sequence[str]], merits: Sequence[float], uses: Sequence[Callable[[], object] | None]) -> None:
    """`rows` start with their heading. Each other row has a bar as long as its merit, and a button.

    `uses` are the buttons' actions, with None for the plan that is in use.
    """
    heading, *plan_rows = rows
    with st.container(gap="xxsmall", key="ranked-plans"):
        with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
            st.html(_row(heading, "<span></span>", "quiet"))
            st.space(70)
        for number, (row, merit, use) in enumerate(zip(plan_rows, merits, uses, strict=True)):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                st.html(_row(row, f'<span class=meter><i style="width:{merit / max(merits):.0%}"></i></span>'))
                action = session.on_click(use) if use else {"disabled": True}
                st.button("Use" if use else "In use", f"use plan {number}", width=70, **action)


def _row(cells: Sequence[str], bar: str, kind: str = "") -> str:
    first, *figures = (f"<span>{escape(cell)}</span>" for cell in cells)
    return f'<div class="plan-row {kind}">{first}{bar}{"".join(figures)}</div>'
