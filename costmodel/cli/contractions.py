"""`costmodel contractions`"""

from argparse import ArgumentParser, Namespace

from costmodel import units
from costmodel.analysis.contractions import Contractions, contractions
from costmodel.analysis.merged_contractions import merged_contractions
from costmodel.cli import arguments
from costmodel.cli.output import show
from costmodel.views.merged import times
from costmodel.views.tables import aligned, printable

HELP = arguments.Help(
    usage="%(prog)s FILE [options]",
    description="""\
List each matmul and convolution as an einsum, with its batch, M, N and K.
A convolution that is really a matmul is named as such.""",
    examples="""\
example:
  costmodel contractions dot_as_convolution""",
)


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_graph(parser)
    arguments.add_unroll(parser)


def run(options: Namespace) -> None:
    result = contractions(*arguments.load(options))
    show(result, options.format, lambda: _table(result, options.unroll), result.estimate.warnings)


def _table(result: Contractions, unroll: bool) -> str:
    title = printable(f"{result.estimate.graph.name}. {result.summary}.")
    merged = merged_contractions(result, unroll=unroll)
    if not merged:
        return title
    rows = [
        ["Node" if unroll else "Module or node", "Kind", "Einsum", "Batch", "M", "N", "K", "Repeats", "Runs", "MACs"]
    ]
    for row in merged:
        op = row.ops[0]
        sizes = [f"{size:,}" for size in op.sizes.values()]
        macs = ("" if op.cost.status == "exact" else "~") + units.si(row.macs, "MAC")
        rows.append([row.label, op.kind, op.einsum, *sizes, times(row.repeats), f"{op.cost.count:,}", macs])
    note = "" if unroll else "\n  ×N is the sum of N alike; --unroll lists each node by the id that `shard --op` takes"
    return f"{title}\n\n{aligned(rows, left=3)}{note}"
