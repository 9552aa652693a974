"""A contraction drawn with its dimensions coloured by role, its table of dimensions, and its scaling curve."""

from collections.abc import Iterable, Sequence
from html import escape
from math import log2

import pandas as pd
import plotly.graph_objects as go

from costmodel import units
from costmodel.analysis.contractions import ROLE_NAMES, ContractionOp, window_text
from costmodel.analysis.merged_contractions import ContractionRow
from costmodel.analysis.sharding import Splits
from costmodel.graph.work import Axis, AxisRole
from costmodel.transforms.sharding import SIDES, extents
from costmodel.views import theme

COLOURS = {
    AxisRole.BATCH: theme.GREEN,
    AxisRole.LHS: theme.BLUE,
    AxisRole.RHS: theme.ORANGE,
    AxisRole.CONTRACTING: theme.PINK,
    AxisRole.SPATIAL: theme.SKY,
}
_MATRICES = {"lhs": ("m", "k"), "rhs": ("k", "n"), "output": ("m", "n")}
_EDGES = {"m": AxisRole.LHS, "n": AxisRole.RHS, "k": AxisRole.CONTRACTING}
_TITLES = {"lhs": "Left operand", "rhs": "Right operand", "output": "Result"}
_DASHES = ("solid", "dash", "dot", "dashdot")
_STYLE = """<style>
.contraction { display: grid; grid-template-columns: 1fr auto 1fr auto 1fr; gap: .6rem .4rem; place-items: center; }
.contraction .sign { font-size: 1.4rem; opacity: .68; }
.contraction .axes { display: flex; flex-wrap: wrap; justify-content: center; gap: 3px; align-self: start; }
.contraction .axis { padding: .1rem .4rem; border-top: 4px solid; border-radius: 3px; text-align: center; }
.contraction .axis i { display: block; min-height: 1.5em; }
.contraction .matrix { display: grid; place-items: center; margin: 8px; font-size: .85rem; text-align: center;
  border: 1px solid #8A8F9866; border-top: 5px solid; border-left: 5px solid; background: #8A8F981F; }
table.figures.worded :is(th, td) { text-align: left; vertical-align: baseline; }
table.figures.worded :is(th, td):first-child { white-space: nowrap; }
table.figures.worded td:nth-child(n+4) { white-space: normal; }
.worded i { display: inline-block; width: .65rem; height: .65rem; margin-right: .4rem; border-radius: 50%; }
@media (max-width: 640px) {
  .contraction { zoom: .75; }
  table.figures.worded td:last-child { min-width: 14rem; }
}
.einsum { font-family: monospace; font-size: 1.35rem; overflow-wrap: anywhere; }
</style>"""


def listing(rows: Sequence[ContractionRow]) -> pd.DataFrame:
    """Figures are floats, which sort as numbers and don't wrap."""
    records = []
    for row in rows:
        op = row.ops[0]
        records.append(
            {
                "Node": row.label,
                "Repeats": float(row.repeats) if row.repeats > 1 else None,
                "Kind": op.kind,
                "Einsum": op.einsum,
                **{key.capitalize(): float(size) for key, size in op.sizes.items()},
                "MACs": row.macs / 1e6,
                "Runs": float(op.cost.count),
            }
        )
    return pd.DataFrame(records).dropna(axis="columns", how="all")


def heading(op: ContractionOp) -> str:
    sizes = ", ".join(f"{key if key == 'batch' else key.upper()} = {size:,}" for key, size in op.sizes.items())
    remarks = " The dimensions are those of the forward op." if op.work.gradient else ""
    if op.parts > 1:
        remarks += f" It is part {op.part} of an op that holds {op.parts}."
    return f'<div class="einsum">{escape(op.einsum)}</div>{op.kind.capitalize()}: {sizes}.{remarks}'


def drawing(op: ContractionOp) -> str:
    """The three tensors as the matrices that they flatten to, each above its own axes."""
    rows = (
        [f'<div class="quiet">{_TITLES[side]}</div>' for side in SIDES],
        [_matrix(op, side) for side in SIDES],
        [f'<div class="axes">{"".join(_axis(op, axis, side) for axis in op.axes_of(side))}</div>' for side in SIDES],
    )
    between = [("", ""), ("×", "="), ("", "")]
    cells = (
        f'{left}<div class="sign">{times}</div>{right}<div class="sign">{equals}</div>{result}'
        for (left, right, result), (times, equals) in zip(rows, between, strict=True)
    )
    return f'{_STYLE}<div class="contraction">{"".join(cells)}</div>'


def _window(axis: Axis) -> str:
    return window_text(axis.window) if axis.window else ""


def _matrix(op: ContractionOp, side: str) -> str:
    """Its edges grow with the logarithm of their sizes, and a batch of them is a stack."""
    rows, columns = _MATRICES[side]
    longest = log2(2 + max(op.sizes[key] for key in "mnk"))
    height, width = (56 + 76 * (log2(1 + op.sizes[key]) / longest) ** 2 for key in (rows, columns))
    green = COLOURS[AxisRole.BATCH]
    stack = f"box-shadow:4px 4px {green}99,8px 8px {green}55;" if op.sizes["batch"] > 1 else ""
    edges = f"border-left-color:{COLOURS[_EDGES[rows]]};border-top-color:{COLOURS[_EDGES[columns]]}"
    label = f"{rows} × {columns}".upper()
    return f'<div class="matrix" style="width:{width:.0f}px;height:{height:.0f}px;{stack}{edges}">{label}</div>'


def _axis(op: ContractionOp, axis: Axis, side: str) -> str:
    colour, length = COLOURS[axis.role], extents(op.work, axis)[SIDES.index(side)]
    return (
        f'<span class="axis" title="{ROLE_NAMES[axis.role]}" style="border-color:{colour};background:{colour}26">'
        f"<i>{op.index(axis, side)}</i>{length:,}</span>"
    )


def dimensions(op: ContractionOp) -> str:
    """Each dimension's role, and what gives it that role."""
    has_windows = any(axis.window for axis in op.work.axes)
    head = ["Index", "Role", "Size", "Window", "Why"] if has_windows else ["Index", "Role", "Size", "Why"]
    rows = (
        [
            f'<i style="background:{COLOURS[axis.role]}"></i>{op.letters[axis]}',
            ROLE_NAMES[axis.role],
            f"{axis.size:,}",
            *([_window(axis)] if has_windows else []),
            escape(op.why(axis)),
        ]
        for axis in op.work.axes
    )
    body = "".join(_cells("td", row) for row in rows)
    return f'{_STYLE}<table class="figures worded">{_cells("th", head)}{body}</table>'


def _cells(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{cell}</{tag}>' for cell in cells)}</tr>"


def scaling_curve(curve: Sequence[Splits], chosen: int) -> go.Figure:
    """The speed-up of each split against the number of devices, both on logarithmic axes."""
    counts = [splits.devices for splits in curve]
    figure = go.Figure()
    figure.add_scatter(
        x=counts, y=counts, name="ideal", mode="lines", hoverinfo="skip", line={"color": theme.GREY, "width": 1}
    )
    axes = [axis for axis in curve[0].op.work.axes if any(way.axis == axis for way in curve[0].ways)]
    for number, axis in enumerate(axes):
        ways = [next(way for way in splits.ways if way.axis == axis) for splits in curve]
        figure.add_scatter(
            x=counts,
            y=[way.speed_up for way in ways],
            name=ways[0].label,
            mode="lines+markers",
            line={"color": COLOURS[axis.role], "dash": _DASHES[number % len(_DASHES)]},
            text=[units.seconds(way.time_s) for way in ways],
            hovertemplate="%{x} devices: %{text}, %{y:.2f}×",
        )
    figure.add_vline(chosen, line={"color": theme.GREY, "width": 1, "dash": "dot"})
    return theme.styled(
        figure,
        340,
        xaxis={"title": "Devices", "type": "log", "tickvals": counts},
        yaxis={"title": "Speed-up over one device", "type": "log", "dtick": "D2", "minorloglabels": "complete"},
    )
