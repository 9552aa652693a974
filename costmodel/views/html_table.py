"""Tables as HTML, in which a name stays text."""

from collections.abc import Sequence
from html import escape
from itertools import chain, repeat
from typing import NamedTuple

from costmodel.views.merged import counted, times

_MOST_UNROLLED = 128
_LONGEST_WORD = 20


class Unrollable(NamedTuple):
    """A cell that opens on a click, to list what its row stands for."""

    label: str
    members: Sequence[str]
    repeats: int = 1


Cell = str | Unrollable


def html_table(rows: Sequence[Sequence[Cell]], left: int = 1) -> str:
    """The first row is the heading. text.css styles it."""
    lines = (
        "".join(f"<{tag}{_class_of(cell) if at < left else ''}>{_content(cell)}</{tag}>" for at, cell in enumerate(row))
        for tag, row in zip(chain(["th"], repeat("td")), rows, strict=False)
    )
    return f'<table class="figures">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'


def _class_of(cell: Cell) -> str:
    words = cell if isinstance(cell, str) else " ".join([cell.label, *cell.members[:1]])
    is_long = any(len(word) > _LONGEST_WORD for word in words.split())
    return ' class="words long"' if is_long else " class=words"


def _content(cell: Cell) -> str:
    if isinstance(cell, str):
        return escape(cell)
    if set(cell.members) <= {"", cell.label}:
        return escape(counted(cell.label, cell.repeats) if any(cell.members) else cell.label)
    members = [escape(member) for member in cell.members[:_MOST_UNROLLED]]
    if rest := len(cell.members) - len(members):
        members.append(f"and {rest:,} more")
    badge = f" <b>{times(cell.repeats)}</b>" if cell.repeats > 1 else ""
    summary = f"<summary>{escape(cell.label)}{badge}</summary>"
    return f"<details class=unroll>{summary}<div class=quiet>{'<br>'.join(members)}</div></details>"
