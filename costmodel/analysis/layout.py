"""What a layout rewrite would do: two estimates, before and after."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from costmodel import units
from costmodel.analysis.layout_file import IoChange, check_destination, file_notes, io_changes
from costmodel.analysis.sweep import Progress
from costmodel.errors import CostModelError, pick
from costmodel.files import replace_file
from costmodel.graph.graph import Graph, is_any_transpose, once_per_graph
from costmodel.graph.work import Contraction, parts_of
from costmodel.hardware.catalog import DEFAULT_DEVICE, load_device
from costmodel.hardware.device import Device
from costmodel.pricing.estimate import SCHEMA, Estimate, OpCost
from costmodel.pricing.rewrite import Rewrite, rewrite_layout, rewrite_transposes
from costmodel.pricing.run import run, varied
from costmodel.pricing.scenario import Scenario
from costmodel.transforms.layout import compiled, grappler
from costmodel.transforms.layout.apply import apply
from costmodel.transforms.layout.plan import Plan, Reason, Request, has_sensitive_ops, request_for
from costmodel.transforms.layout.pushing.views import copied_views
from costmodel.transforms.layout.reasons import reasons

if TYPE_CHECKING:
    import pandas as pd

STRATEGIES = ("optimal", "grappler")
MARGIN = 0.1
"""How far a measured speed-up is typically from the predicted one: see docs/time.md."""
_WORTH_SAYING = 0.01
"""The least share of the time that another runtime must save to be mentioned."""


@once_per_graph
def transpose_ids(graph: Graph) -> frozenset[str]:
    """Every transpose, even one that is fused or only a view. If a copy moves a view's elements, it is the copy."""
    copies = copied_views(graph)
    every = (node.id for node in graph.nodes if is_any_transpose(node))
    return frozenset(copies.get(name, name) for name in every)


def transposes(of: Estimate) -> list[OpCost]:
    ids = transpose_ids(of.graph)
    return [op for op in of.ops if op.id in ids]


def transpose_count(graph: Graph) -> int:
    return len(transpose_ids(graph))


def transposes_s(of: Estimate) -> float:
    return fsum(op.time_s for op in transposes(of))


def hidden_s(of: Estimate) -> float:
    """The time of the transposes that libraries run inside convolutions, which the graph doesn't show."""
    return fsum(op.timing.hidden_s * op.count for op in of.launched)


def summary(of: Estimate) -> dict[str, Any]:
    """The figures for before or after a rewrite. `transposed_bytes` is what the transposes read and write in a step."""
    found = transposes(of)
    return {
        "transposes": len(found),
        "transposed_bytes": sum(op.bytes for op in found),
        "time_s": of.time_s,
        "transposes_s": transposes_s(of),
        "hidden_transposes_s": hidden_s(of),
    }


@dataclass(frozen=True, eq=False, repr=False)
class LayoutResult:
    strategy: str
    before: Estimate
    _rewrite: Rewrite
    may_convert: bool = True
    """False for a plan in which every convolution keeps its layout."""

    def __repr__(self) -> str:
        return f"<LayoutResult {self.source} to {self.target} ({self.strategy}): {self.verdict}>"

    @property
    def after(self) -> Estimate:
        return self._rewrite.estimate

    @property
    def _request(self) -> Request:
        return self._rewrite.request

    @property
    def source(self) -> str:
        return self._request.source.spelled(self._request.ranks[0])

    @property
    def target(self) -> str:
        return self._request.target.spelled(self._request.ranks[0]) if self.may_convert else self.source

    @property
    def free_io(self) -> bool:
        """Whether the inputs and outputs were allowed to change their layout."""
        return self._request.free_io

    @property
    def changed(self) -> bool:
        return self.after.graph is not self.before.graph

    @property
    def pays(self) -> bool:
        """Whether it gains for certain: a conversion by more than the model's margin, or else by any amount."""
        return self.speedup >= 1 + MARGIN if self.converted else self._is_faster

    @property
    def _is_faster(self) -> bool:
        return self.after.time_s < self.before.time_s * (1 - 1e-9)

    @property
    def speedup(self) -> float:
        return self.before.time_s / self.after.time_s if self.after.time_s else 1.0

    @cached_property
    def converted(self) -> list[str]:
        """The layout-sensitive nodes whose format changed."""
        return [
            node.id
            for node in self.after.graph.nodes
            if node.converted_from and node.layout and node.layout.data_format
        ]

    @cached_property
    def reasons(self) -> list[Reason]:
        """One for each transpose of the rewritten graph."""
        graph, pushed = self._rewrite.graph, self._rewrite.pushed
        if self.before.graph.dialect.fixed_layout:
            source = self.before.source
            found = {name: compiled.reason(source, source.by_id[name]) for name in transpose_ids(source)}
        else:
            found = {reason.transpose: reason for reason in (pushed.reasons() if pushed else ())}
            added = reasons(self._request, graph, greedy=self.strategy == "grappler")
            found |= {reason.transpose: reason for reason in added}
        return [
            found.get(op.id) or Reason(op.id, "", op.counts.remark or "the graph has it already")
            for op in transposes(self.after)
        ]

    @cached_property
    def channels_last(self) -> "LayoutResult | None":
        """If a file format limits this plan to one layout: the plan of a runtime that has both, if it is faster."""
        request = self._request
        if self.may_convert or not request.graph.dialect.has_one_layout or not hidden_s(self.after):
            return None
        free = layout_of(self.before, keep=request.kept, free_io=request.free_io)
        return free if channels_last_gain(self, free) else None

    @cached_property
    def io_changes(self) -> list[IoChange]:
        """The inputs and outputs whose axes are in another order than they were."""
        return io_changes(self._request.graph, self._rewrite.graph) if self.free_io else []

    @property
    def no_export(self) -> str:
        """Why it can't be saved, or ""."""
        dialect = self._rewrite.graph.dialect
        if self._rewrite.graph.writer:
            return ""
        return dialect.no_export or self.before.graph.dialect.fixed_layout or f"{dialect.name} isn't written"

    @property
    def file_notes(self) -> list[str]:
        """How the written file differs from what a user may expect."""
        return [] if self.no_export else file_notes(self.before.source)

    @property
    def verdict(self) -> str:
        device, times = (
            self.before.device.name,
            f"{units.seconds(self.before.time_s)} to {units.seconds(self.after.time_s)}",
        )
        if self.before.graph.dialect.fixed_layout:
            return f"No rewrite: {self.before.graph.dialect.fixed_layout}."
        if self.changed and not self.converted and (self.pays or not self.may_convert):
            old, new = (transpose_count(one.graph) for one in (self.before, self.after))
            if new >= old:
                change = "Moving transposes to where they copy less"
            else:
                change = f"Removing {old - new:,} of {units.plural(old, 'transpose')}"
            return f"{change} pays on {device}: {times}." if self.pays else f"{change} saves no time on {device}."
        if self._is_faster:
            change, gain = f"Converting to {self.target}", f"{times}, a speed-up of {self.speedup:.2f} ± {MARGIN}"
            if self.pays:
                return f"{change} pays on {device}: {gain}."
            return f"{change} is too close to call on {device}: {gain}, which is within the model's margin."
        if self.changed:
            return f"Converting to {self.target} doesn't pay on {device}: {times}. {self._why_not()}"
        return f"Leave it as it is. {self._why_not()}"

    def _why_not(self) -> str:
        request, device = self._request, self.before.device
        if not self.may_convert or not has_sensitive_ops(request.graph):
            count = transpose_count(self.before.graph)
            if count == 1:
                return "Its one transpose can't be pushed away."
            return f"None of its {count:,} transposes can be pushed away." if count else "It has no transposes."
        nodes = [node for node in request.graph.nodes if node.layout and node.layout.data_format is request.source]
        dtypes = {part.dtype for node in nodes for part in parts_of(node.work) if isinstance(part, Contraction)}
        preferred = {device.preferred_format(dtype) for dtype in dtypes}
        movable = [node for node in nodes if any(group.valid_from for _, group in request.groups(node))]
        if not movable:
            return f"It has no {self.source} op that also comes in {self.target}."
        if all(map(request.pinned, movable)):
            return f"No {self.source} op may change. Of {movable[0].id}: {request.pinned(movable[0])}."
        if not dtypes:
            return "Only convolutions gain from a layout, and it has none."
        if preferred == {None}:
            return f"No layout is known to be faster on {device.name}."
        if request.target not in preferred:
            return (
                f"{device.name} prefers {self.source} for {' and '.join(sorted(d.name for d in dtypes))} convolutions."
            )
        return f"{self.target} needs transposes that cost at least as much as the hidden ones that it saves."

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "graph": self.before.graph.name,
            "device": self.before.device.id,
            "from": self.source,
            "to": self.target,
            "strategy": self.strategy,
            "converted": self.converted,
            "before": summary(self.before),
            "after": summary(self.after),
            "pays": self.pays,
            "verdict": self.verdict,
            "remaining": self.records(),
            "io_changes": [change.to_json() for change in self.io_changes],
            "channels_last": self.channels_last and summary(self.channels_last.after),
            "file_notes": self.file_notes,
            "warnings": self.before.warnings,
        }

    def records(self) -> list[dict[str, Any]]:
        """One for each transpose of the rewritten graph."""
        ops = self.after.by_id
        return [
            {
                "id": reason.transpose,
                "tensor": str(ops[reason.transpose].node.outputs[0]),
                "bytes": ops[reason.transpose].bytes,
                "time_s": ops[reason.transpose].time_s,
                "forced_by": reason.forced_by,
                "why": reason.why,
            }
            for reason in self.reasons
        ]

    def to_frame(self) -> "pd.DataFrame":
        """The transposes of the rewritten graph, each with the op that forces it and why."""
        import pandas as pd

        return pd.DataFrame(self.records(), columns=["id", "tensor", "bytes", "time_s", "forced_by", "why"])

    def to_bytes(self, *, text: bool = False) -> bytes:
        """The rewritten graph as a file. Its source is read again, for the weights."""
        graph = self._rewrite.graph
        if graph.writer is None:
            is_limited = self.may_convert and graph.dialect.has_one_layout
            remedy = ". Give no layout and no strategy to get the plan that can be saved" if is_limited else ""
            raise CostModelError(f"{graph.name}: {self.no_export}{remedy}")
        return graph.writer(graph, text)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rewritten graph: a GraphDef as text if the name ends in `.pbtxt`, and gzipped if `.gz` follows.

        No file of the model that it was read from is replaced.
        """
        path = Path(path)
        check_destination(self.before.source, path)
        replace_file(path, self.to_bytes(text=path.name.lower().removesuffix(".gz").endswith(".pbtxt")))


def channels_last_gain(written: LayoutResult, free: LayoutResult | None) -> str:
    """What a runtime with both layouts would gain over the plan that a file can express, or ""."""
    if free is None or not free.converted or free.after.time_s > (1 - _WORTH_SAYING) * written.after.time_s:
        return ""
    gain = written.after.time_s / free.after.time_s
    further = "a further " if written.changed else "a "
    margin = f" ± {MARGIN}" if gain >= 1 + MARGIN else f", which is within the model's margin of ±{MARGIN}"
    return (
        f"A runtime that runs convolutions in {free.target} would take {units.seconds(free.after.time_s)}, {further}"
        f"speed-up of {gain:.2f}{margin}. Standard {written.before.graph.dialect.name} can't express that."
    )


def simulate_layout(
    graph: Graph,
    device: str | os.PathLike[str] | Device = DEFAULT_DEVICE,
    *,
    source: str | None = None,
    target: str | None = None,
    strategy: str = "optimal",
    keep: str | Iterable[str] = (),
    free_io: bool = False,
) -> LayoutResult:
    """Rewrite a graph from one image layout (`NHWC`, `NCHW`, `NDHWC`, `NCDHW`) to the other, and price both.

    The layouts default to the graph's own and the other. An ONNX model gets the best plan that ONNX can express, unless
    a layout or Grappler's strategy is asked for. The nodes in `keep` stay as they are, and so do the graph's inputs and
    outputs without `free_io`.
    """
    if graph.recording:  # its transposes are copies like any other, so they can't even be listed
        raise CostModelError(f"{graph.name}: {graph.dialect.fixed_layout}")
    device, strategy = load_device(device), pick("strategy", strategy, STRATEGIES)
    scenario = Scenario.of(graph, device).changed(best_layout=False, cancelled=False)
    before = run(graph, scenario.without_plan() if scenario.train else scenario, device)
    keep = [keep] if isinstance(keep, str) else keep
    if graph.dialect.has_one_layout and strategy == "optimal" and not (source or target):
        return without_converting(before, keep=keep, free_io=free_io)
    return layout_of(before, source=source, target=target, strategy=strategy, keep=keep, free_io=free_io)


def layout_of(
    before: Estimate,
    *,
    source: str | None = None,
    target: str | None = None,
    strategy: str = "optimal",
    keep: Iterable[str] = (),
    free_io: bool = False,
) -> LayoutResult:
    """The plan that may convert ops. If the estimate has the what-if `best_layout`, it starts from before that."""
    strategy = pick("strategy", strategy, STRATEGIES)
    if before.scenario.is_training_plan:
        before = without_best_layout(before)
    if before.scenario.best_layout:
        before = varied(before, best_layout=False)
    if before.graph.dialect.fixed_layout:
        request = request_for(before.graph, before.device.kind, source, target, keep=keep)
        return LayoutResult(strategy, before, Rewrite(request, Plan(), before.graph, before), may_convert=False)
    rewrite = rewrite_layout(before, strategy=strategy, source=source, target=target, keep=keep, free_io=free_io)
    return LayoutResult(strategy, before, rewrite)


def without_converting(before: Estimate, *, keep: Iterable[str] = (), free_io: bool = False) -> LayoutResult:
    """The plan that only pushes, merges and cancels transposes."""
    return LayoutResult("optimal", before, rewrite_transposes(before, keep=keep, free_io=free_io), may_convert=False)


def plans(
    before: Estimate,
    progress: Progress = lambda share, doing: None,
    *,
    source: str | None = None,
    keep: Sequence[str] = (),
    free_io: bool = False,
) -> dict[str, LayoutResult]:
    """The plans worth comparing, by name. The first is the one to take."""
    dialect, found = before.graph.dialect, {}
    has_images = has_sensitive_ops(before.graph)
    if dialect.has_one_layout:
        progress(0.1, "Pushing transposes…")
        found[f"Standard {dialect.name}"] = without_converting(before, keep=keep, free_io=free_io)
    if has_images or not found:
        progress(0.3, "Planning the best layout…")
        best = layout_of(before, source=source, keep=keep, free_io=free_io)
        if not found:
            found["Optimal"] = best
        elif best.converted:
            found[f"{best.target} runtime"] = best
    if has_images and not dialect.fixed_layout:
        progress(0.7, "Planning it as Grappler would…")
        found["Grappler"] = layout_of(before, source=source, strategy="grappler", keep=keep)
    return found


def without_best_layout(of: Estimate) -> Estimate:
    """The estimate from before the what-ifs that rewrite transposes. Of a training plan, it is one micro-batch."""
    if of.scenario.is_training_plan:
        of = run(of.source, of.scenario.without_plan(), of.device)
    is_rewritten = of.scenario.best_layout or of.scenario.cancelled
    return varied(of, best_layout=False, cancelled=False) if is_rewritten else of


def stages(result: LayoutResult) -> dict[str, Graph]:
    """The graph at each stage of a rewrite, by the stage's title, from the original to the result."""
    request, graph, pushed = result._request, result.before.graph, result._rewrite.pushed
    if result.strategy == "grappler":
        final = grappler.push_through_agnostic(request, grappler.wrap_sensitive(request))
    else:
        final = result._rewrite.plan
    if pushed and not final.crossings:
        return {"Original": graph, "Pushed through agnostic ops": pushed.wrapped(), "Cancelled": result.after.graph}
    converted = set(result.converted)
    sensitive = {group: data_format for group, data_format in final.crossings.items() if group.node in converted}
    return {
        "Original": graph,
        "Sensitive ops wrapped": apply(request, Plan(sensitive), cancel=False),
        "Pushed through agnostic ops": apply(request, Plan(final.crossings), cancel=False),
        "Cancelled": result.after.graph,
    }
