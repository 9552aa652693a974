"""The module tree as boxes, with more boxes for the passes of a training step, for loops and for fused kernels."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from costmodel import units
from costmodel.analysis.module_paths import Phase
from costmodel.analysis.modules import Module, module_tree
from costmodel.cost.counts import Category
from costmodel.graph.node import ROOT, Region
from costmodel.graph.work import Fused
from costmodel.pricing.estimate import Estimate, OpCost
from costmodel.pricing.grouping import group
from costmodel.views.boxes import Box, Flow, op_box, op_type
from costmodel.views.folding import folded

_MOST_AT_THE_TOP = 11
"""The top level has at most this many boxes, to fit on one screen. But a graph of `_FEW_OPS` is drawn whole."""
_FEW_OPS = 12
_MOST_IN_THE_BACKBONE = 8
"""The same for a module that holds most of the model, so that it can be open on that screen too."""
_LOOSE_ABOVE = 20
"""In a module with more boxes, the ops between its own modules are folded."""
_PASSES: dict[Phase, str] = {
    "forward": "Forward pass",
    "recomputation": "Recomputation",
    "backward": "Backward pass",
    "update": "Update",
    "waiting": "Waiting",
}


class ModuleBoxes:
    """A module's forward and backward ops have a box each, so that the data flows one way."""

    def __init__(self, estimate: Estimate, flow: Flow) -> None:
        self._estimate, self._flow, self._tree = estimate, flow, module_tree(estimate)
        self._kernels = group((op for op in estimate.ops if op.group), lambda op: op.group)
        """A kernel stands in the module of the op that carries its cost, with all that was fused into it."""
        graph = estimate.graph
        self._around = {region: graph.enclosing(region)[::-1] for region in (ROOT, *graph.regions)}
        """The loops and branches that get a box. A configuration's are its layers and passes, whose modules say so."""
        if graph.architecture:
            self._around = {region: [] for region in self._around}
        self._bodies = {region.owner: region for region in graph.regions.values() if region.kind == "body"}
        self.root = Box("root", "module", estimate.name, estimate.ops, fill=self._top)

    def alike_ops(self) -> Iterator[list[OpCost]]:
        """The ops that share a box: each op that is drawn, with its like in the other copies of its layer."""
        for module in self._tree.root.walk():
            for phase in _PASSES:
                yield from self._across_copies(module, self._own(module, phase))

    def kernel_of(self, op: OpCost) -> list[OpCost]:
        """The op and those that were fused into it."""
        return self._kernels.get(op.id, [op])

    def module_label(self, op: OpCost) -> str:
        return self._tree.module_of(op.id).label

    def _top(self) -> list[Box]:
        root, phases = self._tree.root, set(self._tree.phases)
        if len(phases) == 1:
            (phase,) = phases
            return self._contents(root, phase, self._modules(root, phase), depth=0)
        passes = (self._module(root, phase) for phase in _PASSES)
        return [box for box in passes if self._flow.drawn(box.ops)]

    def _own(self, module: Module, phase: Phase) -> list[OpCost]:
        """Without those that were fused into another."""
        ops = (self._estimate.by_id[op.id] for op in module.ops if self._tree.phase_of(op.id) == phase)
        return [op for op in ops if op.group in ("", op.id)]

    def _modules(self, parent: Module, phase: Phase) -> list[Box]:
        return [self._module(child, phase) for child in parent.children]

    def _module(self, module: Module, phase: Phase) -> Box:
        own, inner = self._own(module, phase), self._modules(module, phase)
        ops = [member for op in own for member in self.kernel_of(op)]
        ops += [op for box in inner for op in box.ops]
        title = module.name or _PASSES[phase]
        if self._estimate.plan and (passes := self._bodies.get(f"{module.name}/passes")):
            title += ", 1 pass" if passes.runs == 1 else f", {passes.runs:,} passes"
        own_drawn, inner_drawn = self._flow.drawn(own), [box for box in inner if self._flow.drawn(box.ops)]
        if module.repeats == 1 and not own_drawn and len(inner_drawn) == 1:  # it only wraps another
            (only,) = inner_drawn
            if module.name:
                return replace(only, title=f"{title}.{only.title}", ops=ops)
            if only.kind == "module" and only.repeats == 1:
                return replace(only, title=title, ops=ops)
        is_one_op = not inner_drawn and self._flow.repeats(own_drawn) == module.instances
        if module.name and is_one_op and not self._around[own_drawn[0].node.region]:
            only = self._op(own_drawn)
            subtitle = _waiting(ops) or (f"{only.title}, {only.subtitle}" if only.fill else only.title)
            return replace(only, title=title, subtitle=subtitle, ops=ops, styles=(*only.styles, "named"))

        def fill() -> list[Box]:
            return self._contents(module, phase, inner, self._depth(ops) if module.name else 0)

        key = repr((phase, *module.path))
        return Box(key, "module", title, ops, _waiting(ops), copies=module.instances, repeats=module.repeats, fill=fill)

    def _contents(self, module: Module, phase: Phase, inner: list[Box], depth: int) -> list[Box]:
        boxes = [self._op(ops) for ops in self._across_copies(module, self._own(module, phase))]
        boxes += [box for box in inner if self._flow.drawn(box.ops)]
        if len(self._flow.position) <= _FEW_OPS:
            return self._folded(boxes, depth)
        if not module.name:
            return folded(self._flow, self._with_loops(boxes, depth), _MOST_AT_THE_TOP, loose_above=1)
        if module.instances == 1 and sum(len(box.ops) for box in boxes) > len(self._estimate.ops) / 2:
            return folded(self._flow, self._with_loops(boxes, depth), _MOST_IN_THE_BACKBONE)
        return self._folded(boxes, depth)

    def _folded(self, boxes: list[Box], depth: int) -> list[Box]:
        return folded(self._flow, self._with_loops(boxes, depth), loose_above=_LOOSE_ABOVE)

    def _across_copies(self, module: Module, own: Sequence[OpCost]) -> Iterator[list[OpCost]]:
        """A module lists its ops copy by copy, so the n-th of a sort in one copy is the n-th in the next."""

        def sort(op: OpCost) -> Hashable:
            return op.op, *(tensor.shape for tensor in op.node.outputs)

        drawn = self._flow.drawn(own)
        copies = module.instances // self._flow.repeats(drawn[:1]) if drawn else 1  # a stack lists only one
        if copies <= 1:
            yield from ([op] for op in drawn)
            return
        for ops in group(drawn, sort).values():
            in_each, left_over = divmod(len(ops), copies)
            step = len(ops) if left_over else in_each
            yield from (ops[start::step] for start in range(step))

    def _op(self, ops: list[OpCost]) -> Box:
        first, kernels = ops[0], [self.kernel_of(op) for op in ops]
        if len(kernels[0]) == 1 or len(set(map(len, kernels))) > 1:
            is_kernel = isinstance(first.node.work, Fused) and first.node.operation.traffic is not None
            box = op_box(ops, first.name or first.id, ("kernel",) if is_kernel else ())
            if box.kind == "op":
                box.copies = self._flow.repeats(ops)
            return replace(box, ops=[op for kernel in kernels for op in kernel]) if first.group else box

        def fill() -> list[Box]:
            return folded(self._flow, [op_box(same, same[0].name or same[0].id) for same in zip(*kernels, strict=True)])

        held, about = [op for kernel in kernels for op in kernel], f"{len(kernels[0]):,} ops fused"
        copies = self._flow.repeats(ops)
        return Box(f"kernel {first.id}", "kernel", op_type(first), held, about, copies=copies, fill=fill)

    def _depth(self, ops: Sequence[OpCost]) -> int:
        """How many loops and branches lie around all of these."""
        if len(self._around) == 1:
            return 0
        return min(len(self._around[op.node.region]) for op in self._flow.drawn(ops))

    def _with_loops(self, boxes: list[Box], depth: int) -> list[Box]:
        """The boxes that lie wholly in a further loop or branch are put into a box for that."""
        found, inside = [], dict[str, tuple[Region, list[Box]]]()
        for box in boxes:
            if self._depth(box.ops) > depth:
                region = self._around[self._flow.drawn(box.ops)[0].node.region][depth]
                inside.setdefault(region.owner, (region, []))[1].append(box)
            else:
                found.append(box)
        for region, members in inside.values():
            ops, fill = [op for box in members for op in box.ops], partial(self._folded, members, depth + 1)
            key, copies = f"loop {depth} {members[0].key}", min(box.copies // box.repeats for box in members)
            found.append(Box(key, "loop", self._loop_title(region), ops, copies=copies, fill=fill))
        return found

    def _loop_title(self, region: Region) -> str:
        if region.kind == "arm":
            return "Branch"
        body = self._bodies.get(region.owner, region)
        return f"Loop, {units.plural(body.runs or 0, 'trip')}{' assumed' if body.assumed else ''}"


def _waiting(ops: Sequence[OpCost]) -> str:
    """The subtitle of a box that holds only waits, and otherwise empty."""
    return "the device waits" if ops and all(op.category == Category.WAITING for op in ops) else ""
