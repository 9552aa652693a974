"""A comparison as rows of text, for a terminal, a pull request or a page."""

from collections.abc import Callable

from costmodel import units
from costmodel.analysis import explain_trace
from costmodel.analysis.compare import Comparison, description, difference
from costmodel.analysis.merged_changes import MergedChange, merged_changes
from costmodel.pricing.totals import ALWAYS, MEASURES, OF_PLANS, RATES, Measure, figure
from costmodel.views.html_table import Unrollable
from costmodel.views.merged import counted
from costmodel.views.tables import aligned, code, markdown, printable

Rows = list[list[str]]
Pair = tuple[Measure, float | None, float | None]
_CAUTION = "Times are estimates from costmodel, not measurements."


def total_rows(result: Comparison, names: tuple[str, str] = ("A", "B")) -> Rows:
    totals = {
        key: (measure, figure(result.a, key), figure(result.b, key)) for key, measure in (MEASURES | RATES).items()
    }
    pairs = _of_traces(result, totals) if result.a.trace or result.b.trace else []
    of_some = [pair for key, pair in totals.items() if key not in (*ALWAYS, "measured_s") and any(pair[1:])]
    pairs += [*(pair for key, pair in totals.items() if key in ALWAYS), *of_some]
    pairs.sort(key=lambda pair: pair[0] not in OF_PLANS.values())  # those lead
    if result.per_sample_s:
        pairs.insert(0, (Measure("Time for a sample", "s", ""), *result.per_sample_s))
    return [
        ["", *names, "Difference", "Change"],
        *([measure.label, *_cells(measure, a, b)] for measure, a, b in pairs),
    ]


def _of_traces(result: Comparison, totals: dict[str, Pair]) -> list[Pair]:
    """The rows that lead a comparison with a trace. Those that they replace are taken out of `totals`."""
    a, b = result.a.trace, result.b.trace
    if not (a and b):
        return [totals["measured_s"]]
    del totals["parameters"], totals["peak_memory_bytes"]
    time = totals.pop("time_s")[1:]
    if "scaled" in (a.times, b.times):
        return [(Measure("Time of the ops", "s", ""), *time)]
    return [
        (MEASURES["measured_s"], *time),
        (Measure(explain_trace.idle_label(b), "s", ""), a.idle_s, b.idle_s),
        (Measure("Step", "s", ""), a.step_s, b.step_s),
    ]


def change_rows(result: Comparison, top: int, *, unroll: bool = False) -> list[tuple[str, Unrollable, list[str]]]:
    """The ops that changed most, and the rest in one row. A row has the op, the nodes, and the times."""
    changes = merged_changes(result, unroll=unroll)
    shown = changes[:top] if top > 0 else changes
    rows = [
        (
            row.op,
            Unrollable(row.label, [one.id for one in row.changes], row.repeats),
            _cells(MEASURES["time_s"], *row.times_s),
        )
        for row in shown
    ]
    if rest := [change for row in changes[len(shown) :] for change in row.changes]:
        others = MergedChange("", "", rest)
        rows.append(("", Unrollable(f"{others.nodes:,} more", ()), _cells(MEASURES["time_s"], *others.times_s)))
    return rows


def op_rows(result: Comparison, top: int, name: Callable[[str], str] = str, *, unroll: bool = False) -> Rows:
    """The same as text. `name` makes a name from a file safe for where the rows go."""
    rows = []
    for op, (label, ids, repeats), cells in change_rows(result, top, unroll=unroll):
        rows.append([name(op) if op else "", counted(name(label) if any(ids) else label, repeats), *cells])
    heading = ["Op", "Node" if unroll else "Module or node", "A", "B", "Difference", "Change"]
    return [heading, *rows] if rows else []


def as_table(result: Comparison, top: int, *, unroll: bool = False) -> str:
    head = map(printable, (f"A: {description(result.a)}", f"B: {description(result.b)}", result.verdict))
    ops = op_rows(result, top, unroll=unroll)
    return "\n\n".join(
        ["\n".join(head), aligned(total_rows(result)), aligned(ops, left=2) if ops else "No op changed."]
    )


def as_markdown(result: Comparison, top: int = 10, *, unroll: bool = False) -> str:
    ops = op_rows(result, top, code, unroll=unroll)
    caution = result.basis or _CAUTION
    sections = [
        f"**{result.outcome()}**",
        f"- A: {code(description(result.a))}\n- B: {code(description(result.b))}",
        markdown(total_rows(result)),
        markdown(ops, left=2) if ops else "No op changed.",
        f"{caution} Assumed or not known:" if result.warnings else caution,
        "\n".join(f"- {code(warning)}" for warning in result.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def _cells(measure: Measure, a: float | None, b: float | None) -> list[str]:
    if a is None or b is None:
        return [measure.spelled(a), measure.spelled(b), "", ""]
    delta = difference(a, b)
    changes = [units.signed(measure.spelled(abs(delta)), delta), units.change(a, b)] if delta else ["none", ""]
    return [measure.spelled(a), measure.spelled(b), *changes]
