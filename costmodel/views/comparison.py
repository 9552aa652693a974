"""Charts of a comparison: what changed the time, and how ops moved on the roofline."""

from collections.abc import Sequence
from math import fsum

import pandas as pd
import plotly.graph_objects as go

from costmodel import units
from costmodel.analysis.compare import Change, Comparison
from costmodel.analysis.merged_changes import MergedChange
from costmodel.pricing.estimate import Totals
from costmodel.pricing.saved import AnyOp
from costmodel.views import roofline, theme, waterfalls
from costmodel.views.merged import counted, shortened
from costmodel.views.roofline import Point

MOST_ARROWS = 30
_MOST_STEPS = 6


def changes(rows: Sequence[MergedChange]) -> pd.DataFrame:
    """In microseconds, as numbers, so that the columns sort."""
    records = [
        (
            row.op,
            counted(shortened(row.label, 34), row.repeats),
            *(time * 1e6 for time in (*row.times_s, row.delta_s)),
            _bounds(row.changes),
        )
        for row in rows
    ]
    return pd.DataFrame(records, columns=["Op", "Node", "A", "B", "Difference", "Bound"])


def _bounds(changes: Sequence[Change]) -> str:
    """Such as `memory → compute`. Empty unless that holds for all of them."""
    moves = {(change.a[0].bound, change.b[0].bound) for change in changes if change.id}
    return " → ".join(dict.fromkeys(*moves)) if len(moves) == 1 else ""


def waterfall(result: Comparison, names: tuple[str, str] = ("A", "B")) -> go.Figure:
    steps = [(theme.plain(shortened(kind, 32)), delta) for kind, delta in result.by_type.items()]
    if len(steps) > _MOST_STEPS + 1:
        rest = steps[_MOST_STEPS:]
        steps[_MOST_STEPS:] = [(f"{len(rest):,} other types", fsum(delta for _, delta in rest))]
    first, last = (theme.plain(shortened(name, 28)) for name in names)
    return waterfalls.waterfall((first, result.a.time_s), steps, (last, result.b.time_s), upright=False)


def movement(result: Comparison) -> go.Figure | None:
    """An arrow from A to B for the whole model and for the ops that changed most. None if nothing has a place."""
    pairs = [(row.a[0], row.b[0]) for row in result.changed if row.id]
    distinct = {(roofline.place(a), roofline.place(b)): (a, b) for a, b in pairs[::-1] if _placeable(a, b)}
    moved = sorted(distinct.values(), key=lambda pair: -abs(pair[0].time_s - pair[1].time_s))[:MOST_ARROWS]
    whole = (result.a.totals, result.b.totals)
    if not _placeable(*whole):
        return None
    figure = go.Figure()
    _add_roofs(figure, result, [roofline.place(one) for pair in (*moved, whole) for one in pair])
    for category in dict.fromkeys(b.category for _, b in moved):
        found = [pair for pair in moved if pair[1].category == category]
        titles = [f"<b>{theme.plain(b.op)}</b> {theme.plain(shortened(b.id))}" for _, b in found]
        _add_arrows(figure, category, list(found), titles, theme.COLOURS[category], 1.2)
    _add_arrows(figure, "whole model", [whole], ["<b>Whole model</b>"], roofline.SELECTED, 3)
    if result.a.trace or result.b.trace:  # whose times aren't expected ones
        figure.update_layout(yaxis_title="rate (FLOP/s)")
    legend = {"orientation": "h", "y": -0.2, "yanchor": "top", "x": 0}
    return theme.styled(figure, height=470, legend=legend, hovermode="closest")


def _placeable(a: AnyOp | Totals, b: AnyOp | Totals) -> bool:
    return roofline.placeable(a) and roofline.placeable(b)


def _add_arrows(
    figure: go.Figure,
    name: str,
    pairs: list[tuple[AnyOp | Totals, AnyOp | Totals]],
    titles: list[str],
    colour: str,
    width: float,
) -> None:
    points = [point for a, b in pairs for point in (roofline.place(a), roofline.place(b), (None, None))]
    tips = [
        f"{title}<br>{units.seconds(a.time_s)} → {units.seconds(b.time_s)}"
        for title, (a, b) in zip(titles, pairs, strict=True)
    ]
    figure.add_scatter(
        x=[x for x, _ in points],
        y=[y for _, y in points],
        mode="lines+markers",
        name=name,
        line={"color": colour, "width": width},
        marker={
            "symbol": ["circle-open", "arrow", "circle"] * len(pairs),
            "size": [5 + 2 * width, 7 + 3 * width, 0] * len(pairs),
            "angleref": "previous",
            "opacity": 1,
            "line": {"width": 0},
        },
        text=[text for tip in tips for text in (tip, tip, "")],
        hoverinfo="text",
    )


def _add_roofs(figure: go.Figure, result: Comparison, points: list[Point]) -> None:
    """Each side's roof for the ops that hold most of its FLOPs."""
    roofs: dict[Point, list[str]] = {}
    labels: dict[Point, str] = {}
    for name, side in (("A", result.a), ("B", result.b)):
        launched: list[AnyOp] = list(side.launched)
        roof = max(launched, key=lambda op: op.flops).roof if launched else ""
        if side.hardware.bandwidth and roof in side.hardware.roofs:
            key = side.hardware.roofs[roof] / side.hardware.bandwidth, side.hardware.roofs[roof]
            roofs.setdefault(key, []).append(name)
            labels[key] = theme.plain(roof)
    xs, ys = zip(*points, *roofs, strict=True)
    left, right = min(xs) / 2.5, max(xs) * 3
    for (ridge, height), names in roofs.items():
        figure.add_scatter(
            x=[left, ridge, right],
            y=[height * left / ridge, height, height],
            mode="lines",
            name=f"roof of {' and '.join(names)}: {labels[ridge, height]}",
            line={"color": theme.GREY, "width": 2, "dash": "solid" if "B" in names else "dash"},
            hoverinfo="skip",
        )
    figure.update_layout(roofline.axes(left, right, min(ys) / 2.5, max(ys) * 2))
