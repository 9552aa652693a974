"""Text on a page. Streamlit reads Markdown nearly everywhere, and names from a user's file must stay text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import streamlit as st

from costmodel.ui.messages import in_page_words, sentence
from costmodel.views import tables
from costmodel.views.html_table import html_table

ASSETS = Path(__file__).parent / "assets"


def paragraph(text: str, kind: str = "") -> None:
    """`kind` is a class of text.css: lead, quiet, neutral, good, warning or error."""
    role = " role=alert" if kind == "error" else ""
    st.html(f'<p class="text {kind}"{role}>{escape(text)}</p>')


def error(message: object, then: str = "") -> None:
    paragraph(f"{in_page_words(sentence(message))} {then}".strip(), "error")


def bullets(items: Iterable[str]) -> None:
    st.html(f'<ul class="text">{"".join(f"<li>{escape(item)}</li>" for item in items)}</ul>')


def table(columns: Mapping[str, Sequence[str]]) -> None:
    """A small table that isn't for sorting or selecting. All columns but the first are figures."""
    st.html(html_table(tables.by_row(columns)))
