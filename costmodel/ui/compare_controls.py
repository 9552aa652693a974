"""The top of the Compare page: choosing A and B."""

from functools import partial

import streamlit as st

from costmodel.pricing.saved import AnyEstimate
from costmodel.ui import baselines, session


def choose() -> tuple[AnyEstimate, AnyEstimate] | None:
    """None while there is only one estimate."""
    state = session.state()
    sides = state.sides
    pair = sides.pair
    pickers = st.container(horizontal=True, vertical_alignment="bottom", key="sides")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Keep the sidebar's as A",
            icon=":material/keep:",
            help="Then change the graph, the device or a setting in the sidebar.",
            **session.on_click(baselines.keep_as_baseline, state),
        )
        # A new baseline gives a new key, which closes the popover so that it doesn't hide the verdict.
        name = f"file after {state.comparing.baseline}"
        with st.popover("Open a file as A", icon=":material/upload:", key=name):
            session.file_field("A saved estimate, or another graph", name, partial(baselines.open_baseline, state))
            session.messages("baseline file")
        if pair and any(map(sides.can_link, pair)):
            st.toggle(
                "Same settings for both",
                help="Both graphs follow the sidebar's device, sizes and what-ifs. Turn it off to change B alone.",
                **session.bound("linked", state.comparing.is_linked, partial(baselines.link_sides, state)),
            )
    with st.container():
        session.messages("baseline")
    if pair is None:
        return None

    labels = {name: sides.describe(name) for name in sides.names}
    for letter, side in zip("AB", pair, strict=True):
        # The key changes with the labels, or a closed list would go on showing an old one.
        key = f"side {letter} {hash(tuple(labels.values()))}"
        options = session.bound(key, side, partial(_pick, letter, pair))
        pickers.selectbox(letter, labels, format_func=labels.__getitem__, **options)
    if not any(map(sides.follows_sidebar, pair)):
        st.caption("Both sides are fixed. For one to follow the sidebar, choose *Now* for it.")
    return sides.estimate(pair[0]), sides.estimate(pair[1])


def _pick(letter: str, pair: tuple[str, str], name: str) -> None:
    a, b = (name, pair[1]) if letter == "A" else (pair[0], name)
    baselines.pick_sides(session.state(), a, b)
