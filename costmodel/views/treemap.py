"""A treemap of ops by module."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import plotly.graph_objects as go

from costmodel import units
from costmodel.analysis.merging import Row, merged
from costmodel.analysis.modules import module_tree
from costmodel.analysis.paths import Path
from costmodel.cost.counts import Category
from costmodel.pricing.saved import AnyEstimate
from costmodel.views import theme
from costmodel.views.merged import counted, shortened

MEASURES = {"Time": "time_s", "FLOPs": "flops", "MACs": "macs", "Bytes": "bytes"}
_UNITS = {"flops": "FLOP", "macs": "MAC", "bytes": "B"}
_MOST_TILES = 600
_FEW_TILES = 16
_SMALLEST_FRAME = 4  # tiles; around fewer, a frame takes more room than it explains
_FRAME_COLOUR = "#D5D8DE"  # opaque, so that its label can be read in either theme


class _Tile(NamedTuple):
    id: str
    parent: str
    label: str
    name: str
    size: float
    colour: str
    is_frame: bool = False
    op_id: str = ""
    """The op that a click selects."""


def treemap(estimate: AnyEstimate, measure: str, height: int = 420, *, unroll: bool = False) -> go.Figure:
    tiles = _tiles(estimate, measure, unroll)
    amounts = [_amount(tile.size, measure) for tile in tiles]
    shares = [
        f"{amount} · {units.percent(tile.size / tiles[0].size)}" for tile, amount in zip(tiles, amounts, strict=True)
    ]
    labels, tips = [], []
    for tile, share in zip(tiles, shares, strict=True):
        label = theme.plain(shortened(tile.label, 40))
        labels.append(f"{label}  {share}" if tile.is_frame else label)
        tips.append(f"{theme.plain(shortened(tile.name, 80))}<br>{share}")
    chart = go.Treemap(
        ids=[tile.id for tile in tiles],
        parents=[tile.parent for tile in tiles],
        labels=labels,
        values=[0.0 if tile.is_frame else float(tile.size) for tile in tiles],
        text=amounts,
        hovertext=tips,
        customdata=[[tile.op_id] for tile in tiles],
        hoverinfo="text",
        textinfo="label+text",
        textfont_size=12,
        outsidetextfont_color="#333",
        marker={"colors": [tile.colour for tile in tiles], "line_width": 0.5, "pad": {"t": 18, "l": 2, "r": 2, "b": 2}},
        tiling={"pad": 1},
    )
    return theme.styled(go.Figure(chart), height=height, margin={"l": 0, "r": 0, "t": 20, "b": 0})


def _amount(size: float, measure: str) -> str:
    return units.seconds(size) if measure == "time_s" else units.si(size, _UNITS[measure])


def _tiles(estimate: AnyEstimate, measure: str, unroll: bool) -> list[_Tile]:
    """The whole comes first. Past a limit, the smallest ops of a frame share one tile."""
    modules = list(module_tree(estimate).root.walk(unroll=unroll))
    path_of = {op.id: module.path for module in modules for op in module.ops}
    repeats = {module.path: module.repeats for module in modules}

    def size_of(row: Row) -> float:
        size: float = sum(getattr(op, measure) for op in row.ops)
        return size

    rows = merged(estimate, (op for op in estimate.launched if getattr(op, measure)), unroll=unroll)
    if not rows:
        return []
    rows.sort(key=size_of, reverse=True)
    top, frames = _frames([path_of[row.ops[0].id] for row in rows[:_MOST_TILES]])

    def frame_around(path: Path) -> Path:
        return next((path[:depth] for depth in range(len(path), 0, -1) if path[:depth] in frames), top)

    leaves, held = [], defaultdict[Path, float](float)
    spare, spare_ops = defaultdict[Path, float](float), Counter[Path]()
    for rank, row in enumerate(rows):
        op, size = row.ops[0], size_of(row)
        frame = frame_around(path := path_of[op.id])
        for depth in range(len(frame) + 1):
            held[frame[:depth]] += size
        if rank >= _MOST_TILES:
            spare[frame] += size
            spare_ops[frame] += len(row.ops)
            continue
        inner_name = path[-1] if len(path) > len(frame) else ""
        kind = op.op.removeprefix("stablehlo.")  # a tile has little room
        if op.category == Category.WAITING:  # `engine scheduling` reads better than `scheduling engine`
            inner_name, kind = kind, op.name.rpartition("/")[2]
        label = counted(inner_name if kind in inner_name.split() else f"{inner_name} {kind}".strip(), row.repeats)
        name = counted(f"{op.op} {row.label}", row.repeats)
        leaves.append(_Tile(f"op:{op.id}", repr(frame), label, name, size, theme.COLOURS[op.category], op_id=op.id))
    for frame, size in spare.items():
        label = units.plural(spare_ops[frame], "smaller op")
        leaves.append(_Tile(f"rest {frame!r}", repr(frame), label, label, size, theme.GREY))

    def frame_tile(path: Path, outer: Path, parent_id: str) -> _Tile:
        names = [counted(path[depth], repeats[path[: depth + 1]]) for depth in range(len(outer), len(path))]
        label, name = " › ".join(names) or "all", ".".join(path) or "all"
        return _Tile(repr(path), parent_id, label, name, held[path], _FRAME_COLOUR, is_frame=True)

    inner = [frame_tile(path, outer := frame_around(path[:-1]), repr(outer)) for path in sorted(frames)]
    return [frame_tile(top, (), ""), *inner, *leaves]


def _frames(paths: Sequence[Path]) -> tuple[Path, set[Path]]:
    """For the tiles with these paths: the module that holds them all, and the others that get a frame.

    A module that holds only one thing gets none.
    """
    tiles, contents = Counter[Path](), dict[Path, set[str | int]]()
    for number, path in enumerate(paths):
        for depth in range(len(path) + 1):
            tiles[path[:depth]] += 1
            contents.setdefault(path[:depth], set()).add(path[depth] if depth < len(path) else number)
    forks = [path for path, things in contents.items() if len(things) > 1]
    top = min(forks, key=len, default=())
    return top, {path for path in forks if tiles[path] >= _SMALLEST_FRAME or len(paths) <= _FEW_TILES} - {top}
