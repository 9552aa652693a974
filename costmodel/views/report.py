"""One HTML file that holds a whole review, with its scripts and styles, and asks nothing of the network."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from html import escape
from itertools import starmap, zip_longest
from typing import Any, NamedTuple

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from costmodel import __version__, units
from costmodel.analysis import explain, explain_trace, merging
from costmodel.analysis.compare import Comparison, compare, description
from costmodel.analysis.findings import Findings
from costmodel.analysis.layout import layout_of, without_best_layout
from costmodel.analysis.losses import losses
from costmodel.analysis.training_plans import duration
from costmodel.pricing.as_measured import as_measured
from costmodel.pricing.estimate import Estimate, expected_error
from costmodel.pricing.plans import Training
from costmodel.pricing.saved import AnyEstimate, AnyOp, SavedEstimate
from costmodel.pricing.scenario import phrases, usual_fusion
from costmodel.pricing.totals import HEADLINE, MEASURES
from costmodel.transforms.layout.plan import directions
from costmodel.views import (
    change_story,
    comparison,
    comparison_text,
    layout,
    overview,
    plan_memory,
    plans,
    roofline,
    tables,
    theme,
    trace,
    training_memory,
    training_text,
    treemap,
)
from costmodel.views.change_story import Names
from costmodel.views.detail import op_detail
from costmodel.views.findings import finding_html
from costmodel.views.html_table import Cell, Unrollable, html_table
from costmodel.views.merged import STATUS_MARKS, bound_of, counted, shortened
from costmodel.views.rewrite_drawing import RewritePicture

_LISTED_OPS = 10
_LISTED_CHANGES = 6
_LISTED_MODULES = 8
_FLAT_MEMORY = 0.97  # where this share of the peak is always held, its chart would be one grey block
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_LESS_THAN = r"\u003c"  # so that no name can end the script element
_REMEDY = re.compile(r"(?<=\.) [^.]*\(--[^)]*\)\.$")  # "Give the real size (--dim NAME=N)." is for the author
_METHOD = (
    "Counts come from the graph's shapes, and times from a model of the device.",
    "Kernels run one after another. Only launches from Python and asynchronous collectives overlap with them.",
)
DEFAULT_NAMES = ("Baseline", "Candidate")


class Wording(NamedTuple):
    """The author's own words and figures. Any may be empty."""

    title: str = ""
    note: str = ""
    name_a: str = ""
    name_b: str = ""
    price_an_hour: float | None = None
    """Of one device."""
    tokens: float | None = None
    samples: float | None = None
    """The length of a whole training run: of a language model's configuration, and of any other graph."""

    @property
    def names(self) -> Names:
        return self.name_a.strip() or DEFAULT_NAMES[0], self.name_b.strip() or DEFAULT_NAMES[1]


def report(
    estimate: AnyEstimate,
    findings: Findings | None = None,
    baseline: AnyEstimate | None = None,
    wording: Wording | None = None,
) -> str:
    """The page for an estimate. With a `baseline`, it opens on what changed since that.

    The findings may be those of either side. A section that has nothing to say is left out.
    """
    wording = wording or Wording()
    page, names = _Page(estimate), wording.names
    result = compare(baseline, estimate) if baseline else None
    sections = {"What changed": page.changes(result, names)} if result else {}
    view, name = plans.view_of(estimate), names[1] if result else ""
    sections[view.title if view else "Summary"] = page.summary(name, view, wording)
    sections |= {
        "Where time is lost": page.lost_time(),
        "What to change": _findings(findings, estimate, name),
        "Where the time goes": page.breakdown(),
        "Memory": page.memory(),
        "Roofline": page.roofline(result, names),
        "Layout, before and after": page.rewrite(findings),
        "Settings and assumptions": page.settings(result, names),
    }
    filled = {title: html for title, parts in sections.items() if (html := "".join(parts))}
    links = "".join(f'<a href="#s{number}">{title}</a>' for number, title in enumerate(filled))
    body = "".join(
        f'<section id="s{number}"><h2>{title}</h2>{html}</section>'
        for number, (title, html) in enumerate(filled.items())
    )
    data = json.dumps({"charts": page.charts, "details": page.details, "config": theme.PLOTLY_CONFIG, **page.drawing})
    title = wording.title.strip() or estimate.name
    head = "".join([f"<h1>{escape(title)}</h1>", *_front_matter(estimate, result, wording), f"<nav>{links}</nav>"])
    drawing_script = _asset("graph_view.js").replace("export default function", "function graphView")
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=1100">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><link rel="icon" href="data:,">'
        f"<title>{escape(wording.title.strip() or description(estimate))}</title>"
        f"<style>{_asset('text.css')}{_asset('report.css')}</style></head><body><header>{head}</header>{body}"
        f'<script type="application/json" id="data">{data.replace("<", _LESS_THAN)}</script>'
        f"<script>{get_plotlyjs()}</script><script>{drawing_script}{_asset('report.js')}</script></body></html>"
    )


def _front_matter(estimate: AnyEstimate, result: Comparison | None, wording: Wording) -> Iterator[str]:
    """What is estimated, the author's note, and how far to trust the figures."""
    if result:
        yield _terms(zip(wording.names, map(description, (result.a, result.b)), strict=True))
    else:
        name = [estimate.name] if wording.title.strip() else []
        yield _p(" · ".join([*name, estimate.format, estimate.hardware.name, *phrases(estimate.settings)]), "quiet")
    if wording.note.strip():
        yield _p(wording.note.strip(), "note")

    if estimate.trace:
        basis = result.basis if result else explain_trace.basis(estimate.trace)
        yield _p(" ".join([basis, *(_REMEDY.sub("", first) for first in estimate.warnings[:1])]), "warning")
        return
    sides = (result.a, result.b) if result else (estimate,)
    errors = [_checked_error(side) for side in sides]
    trust = "How far off the times may be isn't known: check them with a profile."
    if None not in errors:
        trust = f"Expect the times to be off by about {explain.margin(max(filter(None, errors), default=0.0))}."
    if not result and (view := plans.view_of(estimate)):
        trust = view.trust
    if isinstance(estimate, Estimate) and usual_fusion(estimate.source) not in ("none", estimate.scenario.fusion):
        trust = "Its ops are priced one by one. XLA fuses them, so the real time may be several times shorter."
    if assumed := _assumptions(estimate, result, wording.names):
        trust += f" {_REMEDY.sub('', assumed[0])}"
    if len(assumed) > 1:
        trust += f" All {len(assumed):,} assumptions are listed at the end."
    yield f'<p class="text warning"><b>These are estimates, not measurements.</b> {escape(trust)}</p>'


def _checked_error(estimate: AnyEstimate) -> float | None:
    """None unless most of the time is in ops like those that were timed."""
    if isinstance(estimate, SavedEstimate) or estimate.plan:
        return estimate.time_error
    error, unchecked = expected_error(estimate)
    return error if unchecked <= 0.5 else None


def _assumptions(estimate: AnyEstimate, result: Comparison | None, names: Names) -> list[str]:
    if result is None:
        return estimate.warnings
    prefixes = {"A: ": f"{names[0]}: ", "B: ": f"{names[1]}: "}
    return [prefixes.get(text[:3], text[:3]) + text[3:] for text in result.warnings]


class _Page:
    """The sections' HTML, and the data that report.js fills it with."""

    def __init__(self, estimate: AnyEstimate) -> None:
        self.estimate = estimate
        self.charts: list[Any] = []
        self.details: list[tuple[str, str]] = []
        self.drawing: dict[str, object] = {}

    def chart(self, figure: go.Figure) -> str:
        figure.update_layout(template="plotly_white", font={"family": "system-ui, sans-serif", "size": 12})
        figure.update_xaxes(automargin=True).update_yaxes(automargin=True)
        self.charts.append(json.loads(figure.to_json()))
        return f'<div class="chart" style="height:{figure.layout.height}px"></div>'

    def changes(self, result: Comparison, names: Names) -> Iterator[str]:
        yield _p(change_story.outcome(result, names), "lead verdict")
        yield _p(f"{change_story.what_differs(result)} {change_story.where_time_changed(result)}".strip())
        if not result.changed:
            return
        heading, *totals = comparison_text.total_rows(result, names)
        changed = [row for row in totals if row[-1] or row[1] != row[2]]
        table = html_table([heading, *changed])
        if unchanged := [row[0] for row in totals if row not in changed and row[1] != "not known"]:
            table += _p(f"Unchanged: {', '.join(unchanged)}.", "quiet")
        yield _halves(table, self.chart(comparison.waterfall(result, names)))
        rows: list[list[Cell]] = [["Op", "Where it changed most", *heading[1:]]]
        sides = dict(zip("AB", names, strict=True))
        for op, nodes, cells in comparison_text.change_rows(result, _LISTED_CHANGES):
            if not any(nodes.members):  # such as "2 only in A"
                nodes = nodes._replace(label=re.sub(r"(?<=only in )[AB]", lambda side: sides[side[0]], nodes.label))
            rows.append([op, nodes, *cells])
        yield html_table(rows, left=2)

    def summary(self, name: str, view: plans.PlanView | None, wording: Wording) -> Iterator[str]:
        """`name` is that of the estimate, if the report has two."""
        estimate = self.estimate
        if name:
            yield _p(f"From here on, the figures are those of “{name}”.", "quiet")
        if view:
            yield from self.plan(view, wording)
            return
        yield _p(explain.headline(estimate), "lead")
        figures = {MEASURES[key]: getattr(estimate.totals, key) for key in (*HEADLINE, "peak_memory_bytes")}
        shown = {measure.label: measure.spelled(value) for measure, value in figures.items() if value}
        if estimate.trace:
            shown = {label: value for label, value, _ in explain_trace.key_figures(estimate)}
        yield _cards(shown)

    def plan(self, view: plans.PlanView, wording: Wording) -> Iterator[str]:
        estimate, price_an_hour = self.estimate, wording.price_an_hour
        assert estimate.plan
        yield _p(view.answer, "lead" if estimate.plan.fits else "lead warning")
        yield _cards({label: value for label, value, _ in view.key_figures(price_an_hour)})
        if isinstance(estimate.plan, Training):
            yield from _whole_run(estimate.plan, wording)
        if price_an_hour:
            yield _p(f"The cost is at a price of {price_an_hour:g} an hour for each device.", "quiet")
        bar = plan_memory.memory_bar(estimate.plan, estimate.hardware.memory_bytes)
        pictures = [
            f"<h3>{title}</h3>{self.chart(figure)}{_p(caption, 'quiet small')}"
            for title, figure, caption in (("Memory of a device", bar, view.memory_remark), *view.pictures())
        ]
        yield from starmap(_halves, zip_longest(pictures[::2], pictures[1::2], fillvalue=""))
        yield _p(f"The sections below show {view.subject}. {explain.headline(estimate)}")

    def lost_time(self) -> Iterator[str]:
        if self.estimate.trace and (advice := explain_trace.idle_advice(self.estimate.trace)):
            yield _p(advice)
        if losing := trace.losing(losses(self.estimate)):
            yield _p(trace.LEGEND)
            yield self.chart(trace.loss_chart(losing))

    def roofline(self, result: Comparison | None, names: Names) -> Iterator[str]:
        estimate = self.estimate
        marks = roofline.marks(estimate)[: roofline.MOST_MARKS]
        if not (marks and roofline.has_roofs(estimate)):
            return
        self.details = [(mark[0].id, op_detail(estimate, estimate.by_id[mark[0].id])) for mark in marks]
        yield _p(
            "Each mark is an op, and its size is its time. The lines are the most that the device can do: "
            "memory bandwidth limits the ops on the left, and arithmetic those on the right."
        )
        if as_measured(estimate) is not estimate:
            yield _p("The marks lie at their measured rates, each tied to a dash at its expected rate.")
        hint = _p("Click a mark to see its op; drag to zoom.", "quiet screen")
        yield self.chart(roofline.roofline(estimate))
        yield f'{hint}<div id="panel" class="screen">{self.details[0][1]}</div>'
        if result and result.changed and (moved := comparison.movement(result)):
            yield _p(f"An arrow runs from “{names[0]}” (A) to “{names[1]}” (B), for the ops that changed most.")
            yield self.chart(moved)

    def breakdown(self) -> Iterator[str]:
        estimate = as_measured(self.estimate)
        if not (estimate.time_s and estimate.launched):
            return
        launched: Sequence[AnyOp] = estimate.launched
        categories = self.chart(overview.time_by_category(estimate))
        modules = merging.by_module(estimate, launched)
        yield _halves(categories, _module_table(modules, estimate.time_s)) if len(modules) > 1 else categories
        legend = theme.legend(explain.time_by_category(estimate))
        yield f'<div class="figure">{self.chart(treemap.treemap(estimate, "time_s", height=380))}{legend}</div>'
        rows: list[list[Cell]] = [
            ["Op", "The longest, with repeats summed", "Bound", "FLOPs", "Bytes", "Time", "Share"]
        ]
        longest = merging.longest_merged(estimate, launched, _LISTED_OPS)[0]
        for row in longest:
            op, cost = row.ops[0], row.cost
            kind = f"{op.op} {STATUS_MARKS[op.status]}".rstrip()
            counts = [units.si(cost.flops, "FLOP"), units.si(cost.bytes, "B")]
            time = [units.seconds(cost.time_s), units.percent(cost.time_s / estimate.time_s)]
            label = Unrollable(row.label, [one.id for one in row.ops], row.repeats)
            rows.append([kind, label, bound_of(op), *counts, *time])
        yield html_table(rows, left=2)
        for status in dict.fromkeys(row.status for row in longest if row.status != "exact"):
            yield _p(f"{STATUS_MARKS[status]} {status}: {explain.STATUSES[status]}.", "quiet")

    def memory(self) -> Iterator[str]:
        estimate = self.estimate
        if plans.view_of(estimate):  # whose own section has it
            return
        if estimate.totals.peak_memory_bytes is None:
            yield _p(explain_trace.NO_MEMORY)
            return
        yield _p(
            f"At its peak it needs {units.si(estimate.totals.peak_memory_bytes, 'B')}. It {explain.fit(estimate)}."
        )
        if not (isinstance(estimate, Estimate) and estimate.launched):
            return
        memory = estimate.memory
        if estimate.graph.training:
            yield _halves(*map(self.chart, (overview.memory_timeline(estimate), training_memory.by_module(estimate))))
        elif memory.resident_bytes < _FLAT_MEMORY * memory.peak:
            yield self.chart(overview.memory_timeline(estimate))
        else:
            held = ", ".join(f"{use} {units.si(size, 'B')}" for use, size in memory.resident.items() if size)
            yield _p(f"Nearly all of it is held throughout the step: {held}.")

    def rewrite(self, findings: Findings | None) -> Iterator[str]:
        """Only where a rewrite pays."""
        if not isinstance(self.estimate, Estimate):
            return
        before = without_best_layout(self.estimate)
        graph = before.graph
        if graph.dialect.fixed_layout or not directions(graph):
            return
        results = {name: layout_of(before, strategy=name) for name in ("Optimal", "Grappler")}
        best = results["Optimal"]
        if not best.pays:
            return
        yield _p(best.verdict, "good")
        if self.estimate.plan:
            yield _p("These times are of one micro-batch on one device, and not of the plan's whole step.", "quiet")
        yield html_table(tables.by_row(layout.comparison(best.before, results)))
        picture = RewritePicture(best.before, best.after, can_open=False)
        drawing, titles = picture.draw(), picture.titles("Before", "After (Optimal)")
        self.drawing = {
            "drawing": drawing.data("rewrite", "layout", titles=titles),
            "frame": f"<style>{_asset('graph_view.css')}</style>{_asset('graph_view.html')}",
        }
        yield '<div id="drawing"></div>' + _p("Drag to pan; Ctrl and scroll to zoom.", "quiet screen")

    def settings(self, result: Comparison | None, names: Names) -> Iterator[str]:
        estimate, hardware = self.estimate, self.estimate.hardware
        sheet = [f"{label} {units.si(rate, 'FLOP/s')}" for label, rate in hardware.roofs.items()]
        if hardware.bandwidth:
            sheet += [units.si(hardware.bandwidth, "B/s"), units.si(hardware.memory_bytes, "B")]
        saved = ", from a saved estimate" if isinstance(estimate, SavedEstimate) else ""
        yield _terms(
            [
                ("Graph", " · ".join([estimate.name, estimate.format, units.plural(len(estimate.ops), "node")])),
                ("Device", " · ".join([hardware.name, *sheet])),
                ("Settings", ", ".join(phrases(estimate.settings)) or "none: the graph as it is written"),
                ("Made by", f"costmodel {__version__} on {date.today()}{saved}"),
            ]
        )
        assumed = _assumptions(estimate, result, names) or ["No size was assumed, and every op has a rule."]
        method = [explain_trace.basis(estimate.trace)] if estimate.trace else _METHOD
        yield _list([*assumed, *method, explain.time_error(estimate)])
        if any(op.status != "exact" for op in estimate.launched):
            yield html_table(overview.coverage_rows(estimate))


def _findings(findings: Findings | None, estimate: AnyEstimate, name: str) -> Iterator[str]:
    if findings is None:
        return
    if findings.estimate is not estimate:
        yield _p(f"These changes were tried on {description(findings.estimate)}, not on “{name}”.", "quiet")
    yield from starmap(finding_html, findings.numbered)
    if findings.footnote:
        yield _p(findings.footnote, "quiet")


def _whole_run(plan: Training, wording: Wording) -> Iterator[str]:
    unit = training_text.unit_of(plan)
    if length := getattr(wording, unit):
        figures = training_text.run_figures(duration(plan, **{unit: length}), wording.price_an_hour)
        yield f"<h3>The whole run, of {units.count(length)} {unit}</h3>"
        yield _cards({label: value for label, value, _ in figures})


def _module_table(modules: Sequence[merging.ModuleRow], whole_s: float) -> str:
    rows = [["The longest modules", "Time", "Share"]]
    for row in merging.longest(modules, _LISTED_MODULES):
        name = "\N{EM SPACE}" * row.depth + counted(shortened(row.name, 40), row.repeats)
        rows.append([name, units.seconds(row.cost.time_s), units.percent(row.cost.time_s / whole_s)])
    return html_table(rows)


def _cards(figures: Mapping[str, str]) -> str:
    cards = (f"<div><span class=quiet>{label}</span><b>{escape(value)}</b></div>" for label, value in figures.items())
    return f'<div class="cards">{"".join(cards)}</div>'


def _terms(pairs: Iterable[tuple[str, str]]) -> str:
    return f"<dl>{''.join(f'<dt>{escape(term)}</dt><dd>{escape(meaning)}</dd>' for term, meaning in pairs)}</dl>"


def _asset(name: str) -> str:
    return (theme.ASSETS / name).read_text(encoding="utf-8")


def _p(text: str, kind: str = "") -> str:
    return f'<p class="text {kind}">{escape(text)}</p>'


def _list(items: Iterable[str]) -> str:
    listed = "".join(f"<li>{escape(item)}</li>" for item in items)
    return listed and f'<ul class="text">{listed}</ul>'


def _halves(left: str, right: str) -> str:
    return f'<div class="halves"><div>{left}</div><div>{right}</div></div>'
