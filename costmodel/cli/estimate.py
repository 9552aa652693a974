"""`costmodel estimate`"""

from argparse import ArgumentParser, Namespace
from textwrap import fill

from costmodel import units
from costmodel.analysis import explain, explain_trace, merging
from costmodel.analysis.holders import by_kind, holders
from costmodel.analysis.losses import losses
from costmodel.analysis.modules import Cost
from costmodel.cli import arguments
from costmodel.cli.output import print_json, show
from costmodel.collector import keep_until_exit
from costmodel.errors import CostModelError
from costmodel.pricing.as_measured import as_measured
from costmodel.pricing.estimate import Estimate, json_of, ops_json
from costmodel.pricing.run import estimate
from costmodel.pricing.scenario import phrases, usual_fusion
from costmodel.pricing.totals import MEASURES
from costmodel.views.merged import STATUS_MARKS, bound_of, shortened, times
from costmodel.views.tables import aligned, printable

_NAME_WIDTH = 56
_LISTED_LOSSES = 5
_COST_HEADINGS = ("FLOPs", "Bytes", "Time", "Share")
Rows = list[list[str]]
HELP = arguments.Help(
    usage="%(prog)s FILE [options]",
    description="""\
Show what a model costs on a device: its time, FLOPs, bytes and memory, and the
ops that take longest. --format json saves the estimate for later comparisons.""",
    examples="""\
examples:
  costmodel estimate resnet50 --batch 64 --device t4
  costmodel estimate bert_base --batch 8 --dim sequence=128 --by module
  costmodel estimate resnet50 --batch 64 --train --mixed-precision bf16""",
)


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_graph(parser)
    parser.add_argument("--top", type=int, default=15, metavar="N", help="rows in the table, 0 for all (default: 15)")
    parser.add_argument("--by", choices=("module", "type"), help="sum the table's rows by module, or by type of op")
    arguments.add_unroll(parser)


def run(options: Namespace) -> None:
    if options.by and options.format != "table":
        raise CostModelError(f"--by sums the table's rows; --format {options.format} always has a row for each node")
    result = estimate(*arguments.load(options))
    if options.format == "json":
        keep_until_exit(result)
        print_json(json_of(result, ops_json(result.ops)))
    elif result.trace:
        show(result, options.format, lambda: _of_trace(result, options), result.warnings)
    else:
        show(result, options.format, lambda: f"{_summary(result)}\n\n{_table(result, options)}", result.warnings)


def _summary(result: Estimate) -> str:
    totals = result.totals
    coverage = ", ".join(f"{count:,} {status}" for status, (count, _) in explain.coverage(result).items())
    figures = [
        ["Time", f"{units.seconds(totals.time_s)} expected; the roofline bound is {units.seconds(totals.roofline_s)}"],
        ["MACs", units.si(totals.macs, "MAC")],
        ["FLOPs", units.si(totals.flops, "FLOP")],
        ["Bytes moved", units.si(totals.bytes, "B")],
        ["Parameters", MEASURES["parameters"].spelled(totals.parameters)],
        ["Peak memory", f"{MEASURES['peak_memory_bytes'].spelled(totals.peak_memory_bytes)} ({explain.fit(result)})"],
        *_of_training(result),
        ["Ops with work", coverage],
    ]
    if usual_fusion(result.source) == "auto" and result.scenario.fusion != "auto":
        figures.append(["Fusion", "none, but XLA fuses every program that it runs: try --fusion auto"])
    title = printable(" · ".join([f"{result.name} ({result.format})", *phrases(result.settings)]))
    lines = [title, printable(explain.headline(result)), "", aligned(figures, left=2)]
    lines.append(printable(explain.time_error(result)))
    return "\n".join(lines)


def _of_training(result: Estimate) -> Rows:
    rows = []
    if result.totals.model_macs not in (None, result.totals.macs):
        rows.append(
            ["Model MACs", f"{MEASURES['model_macs'].spelled(result.totals.model_macs)}, without recomputation"]
        )
    if result.graph.training:
        largest = [f"{shortened(one.label, _NAME_WIDTH)} {units.si(one.held.total(), 'B')}" for one in holders(result)]
        rows += [["Memory holds", by_kind(result)], ["Most of it in", ", ".join(largest[:3])]]
    return rows


def _of_trace(result: Estimate, options: Namespace) -> str:
    assert result.trace
    title = " · ".join([f"{result.name} ({result.format})", *phrases(result.settings)])
    figures = [[label, value] for label, value, _ in explain_trace.key_figures(result)]
    head = [title, explain.headline(result), explain_trace.basis(result.trace)]
    sections = ["\n".join(map(printable, head)), aligned(figures, left=2), _table(as_measured(result), options)]
    if losing := [loss for loss in losses(result, unroll=options.unroll)[:_LISTED_LOSSES] if loss.lost_s > 0]:
        rows = [["Slower than expected", "Op", "Repeats", "Measured", "Expected", "Lost"]]
        for loss in losing:
            seconds = map(units.seconds, (loss.measured_s, loss.expected_s, loss.lost_s))
            rows.append([shortened(loss.label, _NAME_WIDTH), loss.ops[0].op, times(len(loss.ops)), *seconds])
        sections.append(aligned(rows, left=2))
    return "\n\n".join(filter(None, [*sections, fill(explain_trace.idle_advice(result.trace), 110)]))


def _table(result: Estimate, options: Namespace) -> str:
    most = options.top if options.top > 0 else None
    if options.by == "module":
        rows, total, left = *_module_rows(result, most, options.unroll), 2
    elif options.by == "type":
        rows, total, left = *_type_rows(result, most), 2
    else:
        rows, total, left = *_op_rows(result, most, options.unroll), 4
    heading, *shown = rows
    if result.trace:
        heading[heading.index("Time")] = result.trace.times.capitalize()
    notes = [f"{total - len(shown):,} more (--top 0 lists all)"] if total > len(shown) else []
    if "Repeats" in heading and any(row[heading.index("Repeats")] for row in shown):
        notes.append(f"×N is the sum of N alike{'' if result.stacks else ' (--unroll lists each)'}")
    marks = {row[0] for row in shown} - {""}
    notes += [f"{mark} {status}" for status, mark in STATUS_MARKS.items() if mark in marks]
    return aligned(rows, left=left) + (f"\n  {'; '.join(notes)}" if notes else "")


def _op_rows(result: Estimate, most: int | None, unroll: bool) -> tuple[Rows, int]:
    """The heading and the longest rows, and how many rows there are in all."""
    longest, total = merging.longest_merged(result, result.launched, most, unroll=unroll)
    rows = [["", "Node" if unroll else "Module or node", "Op", "Bound", "Repeats", "Runs", *_COST_HEADINGS]]
    for row in longest:
        op = row.ops[0]
        names = [STATUS_MARKS[op.status], shortened(row.label, _NAME_WIDTH), op.op, bound_of(op)]
        rows.append([*names, times(row.repeats), f"{op.count:,}", *_cost_cells(row.cost, result)])
    return rows, total


def _module_rows(result: Estimate, most: int | None, unroll: bool) -> tuple[Rows, int]:
    modules = merging.by_module(result, result.launched, unroll=unroll)
    rows = [["", "Module", "Repeats", "Ops", *_COST_HEADINGS]]
    for row in merging.longest(modules, most):
        names = [STATUS_MARKS[merging.least_sure(row.ops)], "  " * row.depth + shortened(row.name, _NAME_WIDTH)]
        rows.append([*names, times(row.repeats), f"{len(row.ops):,}", *_cost_cells(row.cost, result)])
    return rows, len(modules)


def _type_rows(result: Estimate, most: int | None) -> tuple[Rows, int]:
    types = merging.by_type(result.launched)
    rows = [["", "Op", "Nodes", *_COST_HEADINGS]]
    for row in types[:most]:
        rows.append([STATUS_MARKS[row.status], row.label, f"{len(row.ops):,}", *_cost_cells(row.cost, result)])
    return rows, len(types)


def _cost_cells(cost: Cost, result: Estimate) -> list[str]:
    share = units.percent(cost.time_s / (result.time_s or 1))
    if result.trace and not cost.bytes:  # kernels that have only a measured time
        return ["", "", units.seconds(cost.time_s), share]
    return [units.si(cost.flops, "FLOP"), units.si(cost.bytes, "B"), units.seconds(cost.time_s), share]
