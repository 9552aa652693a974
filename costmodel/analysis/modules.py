"""The model as nested modules, in which layers that repeat appear once.

    tree = module_tree(estimate)    # live or saved; built once for each estimate
    tree.root                       # a Module, with an empty path
    tree.module_of(op.id)           # the module whose own op it is, with every repeat rolled up
    tree.phase_of(op.id)            # "forward", "recomputation", "backward" or "update"

    module.name, module.path        # "q_proj", ("layers.*", "self_attn", "q_proj"); a path is unique in the tree
    module.label                    # "layers.*.self_attn.q_proj"
    module.ops, module.children     # its own ops, free ones too, and the modules inside it, both in running order
    module.cost                     # time_s, flops, macs, bytes… of all that it holds
    module.repeats, module.copies   # 32 and (layers.0, …, layers.31) for "layers.*"; otherwise 1 and ()
    module.walk(), module.all_ops() # everything inside it

A module that repeats holds the ops of all its copies, and so do the modules inside it: `q_proj` above has 32 matmuls.
So every op is in the tree once, and a module's cost is always that of its own ops plus that of its children. To unroll
a module, put its `copies` in its place. To draw one layer, draw one of them.

A language model's configuration has *stacks*: layers that were built once, whose rows already sum all that they stand
for. A stack `repeats` too, but has no `copies`. `tree.repeats(ops)` counts ops in either case.

Paths are the author's, without call wrappers (see `module_paths`). Neighbours repeat if their operations, shapes and
wiring agree (see `layers`). Where a long list of ops or modules has a stretch that repeats, each copy becomes a module
with a name in brackets, such as `(block 3)`.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import fsum
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from costmodel.analysis.layers import BLOCK, Layer, LayerBuilder, distinct_names
from costmodel.analysis.module_paths import Phase, does_work, layers_of_ops, places, positions
from costmodel.analysis.paths import Path
from costmodel.pricing.plans import Serving
from costmodel.pricing.saved import AnyEstimate, AnyOp


class Cost(NamedTuple):
    time_s: float
    roofline_s: float
    flops: int
    macs: int
    useful_macs: int
    bytes: int


_COST = attrgetter(*Cost._fields)


def cost_of(parts: Sequence[AnyOp | Cost]) -> Cost:
    time_s, roofline_s, *counts = zip(*map(_COST, parts), strict=True) if parts else [()] * len(Cost._fields)
    return Cost(fsum(time_s), fsum(roofline_s), *map(sum, counts))


class Module:
    """A module, or the same module of several layers that repeat."""

    def __init__(self, path: Path, layers: Sequence[Layer], all_ops: Sequence[AnyOp], parent_stacked: int = 1) -> None:
        """`all_ops` are those of the estimate, by whose positions the layers name theirs."""
        self.path = path
        self._all_ops = all_ops
        self._parent_stacked = parent_stacked
        self._layers = layers
        self._instances = [copy for layer in layers for copy in layer.copies or [layer]]

    def __repr__(self) -> str:
        return f"<Module {self.label!r} ×{self.repeats}>"

    @property
    def name(self) -> str:
        return self.path[-1] if self.path else ""

    @cached_property
    def label(self) -> str:
        return ".".join(self.path)

    @cached_property
    def is_named(self) -> bool:
        """Whether its path holds a name from the file, and not only blocks that were found by their structure."""
        return not all(name.startswith(BLOCK) for name in self.path)

    @property
    def repeats(self) -> int:
        """How many neighbours it stands for inside its parent."""
        return len(self._layers[0].copies) or max(self._layers[0].stacked // self._parent_stacked, 1)

    @property
    def instances(self) -> int:
        """How many modules of the file it stands for: its own repeats times those of the modules around it."""
        return sum(layer.stacked for layer in self._instances)

    @cached_property
    def copies(self) -> tuple["Module", ...]:
        columns = zip(*(layer.copies for layer in self._layers), strict=True)
        return self._modules(self.path[:-1], list(columns))

    @property
    def positions(self) -> list[int]:
        """Those of its own ops in the estimate."""
        return [op for layer in self._instances for op in layer.ops]

    @cached_property
    def ops(self) -> tuple[AnyOp, ...]:
        return tuple(map(self._all_ops.__getitem__, self.positions))

    @cached_property
    def children(self) -> tuple["Module", ...]:
        """The children of its instances correspond by name, or by place if they are numbered through the model."""
        families = [layer.children for layer in self._instances]
        if not any(families):
            return ()
        names = {child.name for child in families[0]}
        by_place = all(len(family) == len(families[0]) for family in families) and any(
            child.name not in names for family in families for child in family
        )
        columns: dict[Hashable, list[Layer]] = {}
        for family in families:
            for place, child in enumerate(family):
                columns.setdefault((place if by_place else child.name, len(child.copies)), []).append(child)
        return self._modules(self.path, list(columns.values()))

    @cached_property
    def cost(self) -> Cost:
        return cost_of([*self.ops, *(child.cost for child in self.children)])

    @property
    def unrolled_children(self) -> list["Module"]:
        return [copy for child in self.children for copy in child.copies or [child]]

    def walk(self, *, unroll: bool = False) -> Iterator["Module"]:
        """Itself and all modules inside it, parents first. Unrolled, the copies stand for each one that repeats."""
        pending = [self]
        while pending:
            module = pending.pop()
            yield module
            pending += reversed(module.unrolled_children if unroll else module.children)

    def all_ops(self) -> list[AnyOp]:
        return [op for module in self.walk() for op in module.ops]

    def _modules(self, parent: Path, columns: Sequence[Sequence[Layer]]) -> tuple["Module", ...]:
        names = distinct_names([[layer.name for layer in column] for column in columns])
        stacked = self._instances[0].stacked
        named = zip(names, columns, strict=True)
        return tuple([Module((*parent, name), column, self._all_ops, stacked) for name, column in named])


@dataclass(frozen=True, eq=False)
class ModuleTree:
    root: Module
    position: Mapping[str, int]
    """Each op's position in the estimate, by its id."""
    phases: Sequence[Phase]
    """Each op's, in the estimate's order."""
    layers_of: dict[str, int]
    """For the ops in stacks, how many layers each sums."""
    has_passes: bool
    """Whether the outermost modules are the passes of a served request."""

    def repeats(self, ops: Sequence[AnyOp]) -> int:
        """How many ops of the model these stand for."""
        return sum([self.layers_of.get(op.id, 1) for op in ops]) if self.layers_of else len(ops)

    @cached_property
    def modules(self) -> Sequence[Module]:
        """Each op's, in the estimate's order."""
        found = [self.root] * len(self.phases)
        for module in self.root.walk():
            for op in module.positions:
                found[op] = module
        return found

    def module_of(self, op_id: str) -> Module:
        return self.modules[self.position[op_id]]

    def phase_of(self, op_id: str) -> Phase:
        return self.phases[self.position[op_id]]


_TREES: WeakKeyDictionary[AnyEstimate, ModuleTree] = WeakKeyDictionary()


def module_tree(estimate: AnyEstimate) -> ModuleTree:
    if estimate not in _TREES:
        ops: Sequence[AnyOp] = estimate.ops
        working = [at for at, op in enumerate(ops) if does_work(op)]
        position, layers_of = positions(estimate), layers_of_ops(estimate)
        placed = places(estimate, working, position)
        root = Module((), [LayerBuilder(estimate, working, position, layers_of).build(placed)], ops)
        _TREES[estimate] = ModuleTree(root, position, placed.phases, layers_of, isinstance(estimate.plan, Serving))
    return _TREES[estimate]
