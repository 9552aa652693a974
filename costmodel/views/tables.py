"""Tables as text: aligned for a terminal, Markdown or CSV. In each, a name stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CONTROLS = r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
"""What a terminal would obey, apart from tabs and newlines, and what UTF-8 can't encode."""


def printable(text: str) -> str:
    """Names come from files. A control character in one is shown, not obeyed."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def yes_or_no(answer: bool | None) -> str:
    return {True: "yes", False: "no", None: "not known"}[answer]


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are flush left, the others flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def code(text: str) -> str:
    """A Markdown code span, in which nothing is markup, a link, a mention or an emoji."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if fence != "`" or not text.strip() else ""
    return f"{fence}{pad}{printable(text)}{pad}{fence}"


def markdown(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first row is the heading. Cells are Markdown, so names must come through `code`."""
    rule = [":--" if at < left else "--:" for at in range(len(rows[0]))]
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (rows[0], rule, *rows[1:]))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def by_row(columns: Mapping[str, Sequence[str]]) -> list[Sequence[str]]:
    return [list(columns), *zip(*columns.values(), strict=True)]


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """A spreadsheet's formula gets an apostrophe in front, and a control character is shown as its escape."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows(list(record) for record in records[:1])
    for record in records:
        values = record.values()
        writer.writerow(f"'{v}" if isinstance(v, str) and v.startswith(_FORMULA_STARTS) else v for v in values)
    return re.sub(_CONTROLS, lambda control: printable(control[0]), out.getvalue())
