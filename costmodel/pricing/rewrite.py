"""Plans a layout rewrite, and prices its result under the scenario of the estimate that it starts from."""

from collections.abc import Iterable
from typing import NamedTuple

from costmodel.graph.graph import Graph, is_any_transpose
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.run import before_layout, price_rewritten, run
from costmodel.transforms.layout import grappler, optimal
from costmodel.transforms.layout.apply import apply
from costmodel.transforms.layout.data_formats import find_data_formats
from costmodel.transforms.layout.plan import Plan, Request, as_rewritten, conversion_request, request_for
from costmodel.transforms.layout.pushing import Pushed, push_transposes

_SAME_TIME_S = 5e-8
"""Times that differ by less count as equal. Reordering a list of sizes takes a trace of time, though no kernel."""


class Rewrite(NamedTuple):
    """A layout rewrite that was planned and priced."""

    request: Request
    plan: Plan
    """The strategy's own plan for converting ops."""
    graph: Graph
    """The rewritten graph, before any fusion. It is the request's own if nothing changed."""
    estimate: Estimate
    pushed: Pushed | None = None
    """The last step of an optimal plan, in which transposes of any rank merge and cancel."""


def rewrite_layout(
    before: Estimate,
    *,
    strategy: str = "optimal",
    source: str | None = None,
    target: str | None = None,
    keep: Iterable[str] = (),
    free_io: bool = False,
) -> Rewrite:
    """Plan on the graph before fusion, and price the result under the same scenario."""
    scenario, device = before.scenario, before.device
    is_fused = scenario.fusion == "auto"
    written = before_layout(before.source, scenario) if is_fused else before.graph
    free_io &= strategy == "optimal"
    request = conversion_request(written, device.kind, source, target, keep, free_io=free_io)

    def priced_as(graph: Graph) -> Estimate:
        return before if graph is request.graph else price_rewritten(graph, scenario, device)

    if strategy == "grappler":
        plans = [grappler.plan(request)]
    elif not (is_fused or has_transposes(before)):
        plans = [Plan(shares=True)]
    else:
        data_formats = find_data_formats(request.graph)
        plans = [optimal.plan(request, device, data_formats)]
        # The cut doesn't see which fusions a transpose breaks, and leaves ops that disagree on a tensor's layout.
        if is_fused or data_formats.conflicts:
            plans += [Plan(), grappler.plan(request)]
    graphs = (apply(request, plan) for plan in plans)
    best = min((Rewrite(request, plans[0], one, priced_as(one)) for one in graphs), key=lambda one: one.estimate.time_s)
    if strategy == "grappler":
        return best

    def then_pushed(start: Rewrite) -> Rewrite:
        pushed = push_transposes(start.graph, kept=request.fixed, free_io=free_io)
        if pushed.graph is not start.graph:
            graph = as_rewritten(pushed.graph)
            if (after := priced_as(graph)).time_s < start.estimate.time_s - _SAME_TIME_S:
                return Rewrite(request, start.plan, graph, after, pushed)
        return start._replace(pushed=pushed.undone())

    starts = [best]
    if best.plan.crossings and best.plan.absorbed:  # it may convert ops to save transposes that pushing alone removes
        starts.append(Rewrite(request, Plan(), request.graph, before))
    return min(map(then_pushed, starts), key=lambda one: one.estimate.time_s)


def has_transposes(estimate: Estimate) -> bool:
    """Whether it has any, in the graph or hidden in convolutions. If not, converting ops can only add some."""
    return any(op.timing.hidden_s for op in estimate.launched) or any(map(is_any_transpose, estimate.graph.nodes))


def rewrite_transposes(before: Estimate, *, keep: Iterable[str] = (), free_io: bool = False) -> Rewrite:
    """The best plan in which no op changes its layout.

    It is made on the file's own nodes, before any what-if, so its time is that of the written file.
    """
    own = before.scenario.on(before.source)
    request = request_for(own, before.device.kind, keep=keep, free_io=free_io)
    pushed = push_transposes(own, kept=request.fixed, free_io=free_io)
    if pushed.graph is not own:
        graph = as_rewritten(pushed.graph)
        if (after := run(graph, before.scenario, before.device)).time_s <= before.time_s + _SAME_TIME_S:
            return Rewrite(request, Plan(), graph, after, pushed)
    return Rewrite(request, Plan(), own, before, pushed.undone())
