"""Tells by their structure which layers are alike, and finds the stretches of a sequence that repeat."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from costmodel.analysis.module_paths import is_model_input
from costmodel.pricing.estimate import Estimate
from costmodel.pricing.saved import AnyEstimate, AnyOp

IDLE = -1
"""The kind of an op that does no work."""
_WINDOWS = (1, 4, 16, 64)  # lengths of the patterns whose next occurrence suggests a period
_MOST_EXTRA = 0.25  # of a layer's ops


class Structure:
    """Gives each op that does work a number for its kind: the operation, its shapes and how often it runs.

    Ops go by their positions in the estimate. A layer is given as those of its ops that do work.
    """

    def __init__(self, estimate: AnyEstimate, working: Sequence[int]) -> None:
        ops: Sequence[AnyOp] = estimate.ops
        self.kind = [IDLE] * len(ops)
        self._contractions = {at for at in working if ops[at].macs}
        self.has_contractions = bool(self._contractions)
        self.has_edges = isinstance(estimate, Estimate)
        if isinstance(estimate, Estimate):
            self._nodes, self._sources = estimate.graph.nodes, estimate.graph.wiring.sources
            kinds = _kinds(estimate, working)
        else:
            self._nodes, self._sources = (), [()] * len(ops)
            kinds = numbered([(op.op, op.count, *op.outputs) for op in map(ops.__getitem__, working)])
        for at, kind in zip(working, kinds, strict=True):
            self.kind[at] = kind
        self._behind = list(range(len(ops)))
        """For a view, the op whose result it shows. For any other op, itself."""
        for at, sources in enumerate(self._sources):
            if sources and self.kind[at] == IDLE:
                self._behind[at] = self._behind[sources[0]]

    def idle_operands(self, op: int) -> list[int]:
        """The weights, constants and views that it reads."""
        return [at for at in self._sources[op] if self.kind[at] == IDLE and not is_model_input(self._nodes[at])]

    def contractions(self, layer: Sequence[int]) -> int:
        return len(self._contractions.intersection(layer))

    def edges(self, layer: Sequence[int]) -> list[tuple[int, int, int]]:
        """The edges inside it, sorted. Each is the kinds of its two ops, and which operand of the second it is."""
        inside, kind, behind, found = set(layer), self.kind, self._behind, []
        for op in layer:
            for place, source in enumerate(self._sources[op]):
                if behind[source] in inside:
                    found.append((kind[behind[source]], kind[op], place))
        found.sort()
        return found

    def feeds(self, first: Sequence[int], second: Sequence[int]) -> bool:
        """Whether an op of the second layer reads the work of one of the first, perhaps through views."""
        return not set(first).isdisjoint(self._behind[source] for op in second for source in self._sources[op])


def _kinds(estimate: Estimate, working: Sequence[int]) -> list[int]:
    tensors, wiring = estimate.graph.tensors, estimate.graph.wiring
    numbers: dict[Hashable, int] = {}
    of_counts: dict[tuple[int, str], int] = {}  # ops that were priced together share their counts, and their shapes
    found = []
    for at in working:
        op = estimate.ops[at]
        if (kind := of_counts.get(key := (id(op.counts), op.op))) is None:
            described: list[Hashable] = [op.op, op.count]
            for result in op.node.operation.outputs:
                described += result.dtype.name, result.shape
            for operand in wiring.reads[at]:
                described.append(tensors[operand].shape)
            kind = of_counts[key] = numbers.setdefault(tuple(described), len(numbers))
        found.append(kind)
    return found


def numbered(items: Sequence[Hashable]) -> list[int]:
    """A number for each item. Equal items get the same."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(item, len(numbers)) for item in items]


class Outline:
    """What a layer does, without names: the kinds of its ops, and the edges between them."""

    __slots__ = ("_edges", "_layer", "_structure", "kinds")

    def __init__(self, structure: Structure, layer: Sequence[int]) -> None:
        self._structure, self._layer = structure, layer
        self.kinds = sorted(map(structure.kind.__getitem__, layer))
        self._edges: list[tuple[int, int, int]] | None = None

    @property
    def contractions(self) -> int:
        return self._structure.contractions(self._layer)

    @property
    def edges(self) -> list[tuple[int, int, int]]:
        """Only worked out when needed, since most layers that differ do so in their kinds."""
        if self._edges is None:
            self._edges = self._structure.edges(self._layer)
        return self._edges

    def equals(self, other: "Outline") -> bool:
        return self.kinds == other.kinds and self.contractions == other.contractions and self.edges == other.edges


def are_alike(first: Outline, second: Outline) -> bool:
    """The same ops and edges, though one layer may have a few small ops more.

    An exporter computes a mask or a table of positions once for all layers, and counts it as part of the first.
    """
    smaller, larger = (first, second) if len(first.kinds) <= len(second.kinds) else (second, first)
    extra = len(larger.kinds) - len(smaller.kinds)
    if not smaller.kinds or extra > _MOST_EXTRA * len(larger.kinds):
        return False
    if not extra:
        return first.equals(second)
    if not 0 < first.contractions == second.contractions:
        return False
    return Counter(smaller.kinds) <= Counter(larger.kinds) and Counter(smaller.edges) <= Counter(larger.edges)


class Run(NamedTuple):
    """`copies` stretches of `period` items each, one straight after another."""

    start: int
    period: int
    copies: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.copies


def runs(items: Sequence[int]) -> list[Run]:
    """The repeats in a sequence, in order and without overlap. Those that save the most items are taken first."""
    taken, found = bytearray(len(items)), []
    stretches = sorted(set(_periodic(items)), key=lambda span: (span[2] - (span[1] - span[0]), span[2], span[0]))
    for start, stop, period in stretches:
        start = taken.find(0, start, stop)
        if start < 0:
            continue
        if (clash := taken.find(1, start, stop)) >= 0:
            stop = clash
        run = Run(start, period, (stop - start) // period)
        if run.copies >= 2 and run.stop - run.start >= 4:
            taken[run.start : run.stop] = b"\1" * (run.stop - run.start)
            found.append(run)
    return sorted(found)


def _periodic(items: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Stretches (start, stop, period) in which each item equals the one a period later.

    The distance between two occurrences of a short pattern is tried as a period. No item is compared twice for one
    period and pattern length, which keeps this close to linear.
    """
    for window in _WINDOWS:
        last_seen: dict[int, int] = {}
        checked_to: dict[int, int] = {}
        for index in range(len(items) - window + 1):
            pattern = hash(tuple(items[index : index + window]))
            start = last_seen.get(pattern)
            last_seen[pattern] = index
            if start is None or start < checked_to.get(period := index - start, 0):
                continue
            end = start
            while start and items[start - 1] == items[start - 1 + period]:
                start -= 1
            while end + period < len(items) and items[end] == items[end + period]:
                end += 1
            checked_to[period] = end
            if end - start >= period:
                yield start, end + period, period
