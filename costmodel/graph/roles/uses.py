"""How a graph uses its stored tensors, looking through the ops that only hand them on or rearrange them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from costmodel.graph.graph import Graph
from costmodel.graph.node import Node, Port
from costmodel.graph.operation import CONVERTING, REARRANGING, SCALING, Weight
from costmodel.graph.tensor import Shape
from costmodel.graph.work import AxisRole, Contraction, Elementwise, Free, Host, Stored, contracts

_KEEPING = REARRANGING | CONVERTING
_GENERATING = ("fill", "broadcast")


class Packing(NamedTuple):
    """How many weights are packed into a tensor, and the ids of its scales."""

    values: int | None
    scales: tuple[str, ...]


class Uses:
    """Tensors go by their numbers in the graph's wiring."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._wiring = graph, graph.wiring
        self.stored: dict[int, Node] = {}
        """By their positions in the graph."""
        self.generated: dict[str, Node] = {}
        """By id, the nodes that make a constant tensor from one value."""
        self._origins: list[Node | None] = [None] * self._wiring.tensor_count
        """For each tensor that only views, rearranges or casts a stored or generated one: the node of the latter."""
        self.as_weight: dict[str, tuple[Node, Weight]] = {}
        """For each such node that an op takes as a weight, the op and its operand."""
        self.packing: dict[str, Packing] = {}
        """The scales and the true size of each weight that is quantised or packed."""
        self.updates: list[Node] = []
        """The nodes that overwrite an operand."""
        self.contractions: list[Node] = []
        self._appending: list[Node] = []
        self._scaled_by: dict[str, tuple[str, ...]] = {}
        by_source: dict[str, list[Node]] = {"argument": [], "variable": [], "constant": []}
        for position, (node, reads, first) in enumerate(self._wired_nodes()):
            work = node.operation.work
            if type(work) is Stored:
                self.stored[position] = node
                by_source[work.source].append(node)
                if node.operation.outputs:
                    self._origins[first] = node
            elif type(work) is not Host:
                self._visit(node, reads, first)
        self.arguments = [node for node in by_source["argument"] if len(node.operation.outputs) == 1]
        self.variables, self.constants = by_source["variable"], by_source["constant"]

    def origin(self, node: Node, place: int) -> Node | None:
        return self._origins[self._wiring.number(node.inputs[place])] if place < len(node.inputs) else None

    def _wired_nodes(self) -> Iterator[tuple[Node, tuple[int, ...], int]]:
        """Each node, the tensors that it reads, and its first result."""
        return zip(self._graph.nodes, self._wiring.reads, self._wiring.first_result, strict=False)

    def _visit(self, node: Node, reads: tuple[int, ...], first: int) -> None:
        operation, origins = node.operation, self._origins
        kind, results = operation.kind, len(operation.outputs)
        if kind in _GENERATING and results and operation.outputs[0].constant:
            source = self.origin(node, operation.place(0)) if kind == "broadcast" else None
            if not source or source.outputs[0].elements <= 1:
                source = self.generated[node.id] = node
            origins[first] = source
        elif operation.views:
            for result, operand in operation.views:
                if result < results and not origins[first + result]:
                    origins[first + result] = origins[reads[operand]]
        elif kind in _KEEPING and (place := operation.place(0)) < len(reads):
            origins[first : first + results] = [origins[reads[place]]] * results
        elif kind in SCALING and len(reads) == 2 and results and origins[reads[0]]:
            self._note_scaling(reads, first)
        if operation.weights:
            self._note_weights(node, reads)
        if operation.updates:
            self.updates.append(node)
        if operation.updates or kind in ("concat", "attention"):
            self._appending.append(node)
        if contracts(operation.work):
            self.contractions.append(node)

    def _note_scaling(self, reads: tuple[int, ...], result: int) -> None:
        """Dequantising may be spelled out: stored integers are cast, and then shifted and scaled by smaller tensors."""
        sources = [source for tensor in reads if (source := self._origins[tensor])]
        if len(sources) == 2:
            scale, integers = sorted(sources, key=lambda source: source.outputs[0].elements)
            if integers.outputs[0].is_narrow and scale.outputs[0].elements < integers.outputs[0].elements:
                self._origins[result] = integers
                self._scaled_by[integers.id] = (*self._scaled_by.get(integers.id, ()), scale.id)

    def _note_weights(self, node: Node, reads: tuple[int, ...]) -> None:
        """The first use of a weight counts, unless a later one names its scales."""
        for weight in node.operation.weights:
            source = self._origins[reads[weight.place]] if weight.place < len(reads) else None
            if source and (weight.scales or source.id not in self.as_weight):
                self.as_weight[source.id] = node, weight
                if weight.scales or weight.values or source.id in self._scaled_by:
                    scales = [scale.id for place in weight.scales if (scale := self.origin(node, place))]
                    self.packing[source.id] = Packing(weight.values, (*scales, *self._scaled_by.get(source.id, ())))

    def feeds_a_contraction(self, node: Node) -> bool:
        """Whether some contraction's result depends on one of its results."""
        return not self._feeding.isdisjoint(self._wiring.results(self._wiring.position[node.id]))

    @cached_property
    def _feeding(self) -> set[int]:
        feeding = {self._wiring.number(port) for node in self.contractions for port in node.inputs}
        for node, reads, first in reversed(list(self._wired_nodes())):
            results = range(first, first + len(node.outputs))
            if isinstance(node.work, Free):
                fed = {result - first for result in results if result in feeding}
                feeding.update(reads[operand] for result, operand in node.views if result in fed)
            elif not feeding.isdisjoint(results):
                feeding.update(reads)
        return feeding

    @cached_property
    def appended_to(self) -> dict[str, Node]:
        """The arguments that a contraction reads after something was written or joined to them, and by which node."""
        found = {}
        for node in self._appending:
            for source in filter(None, (self.origin(node, place) for place in self._appended_places(node))):
                is_argument = type(source.work) is Stored and source.work.source == "argument"
                if is_argument and (contracts(node.work) or self.feeds_a_contraction(node)):
                    found[source.id] = node
        return found

    def _appended_places(self, node: Node) -> Iterable[int]:
        operation = node.operation
        if operation.kind == "concat":
            return [operation.place(0)]
        if operation.updates:
            return dict(operation.updates)
        # Attention takes its caches after the queries, keys and values, and gives them back longer along axis 2.
        places = (operation.places or range(len(node.inputs)))[3:5]
        pasts = [self._graph.tensor(node.inputs[place]).shape for place in places]
        presents = [tensor.shape for tensor in operation.outputs[1:3]]
        is_cached = len(pasts) == 2 and [*map(_without_length, pasts)] == [*map(_without_length, presents)]
        return places if is_cached else ()

    @cached_property
    def handed_back_unchanged(self) -> set[str]:
        """The stored tensors that are among the results as they are. A loop or a branch may change what it hands on."""
        pending = [port for name in self._graph.outputs for port in self._graph.by_id[name].ports]
        found, views = set[Port](), dict[str, dict[int, int]]()
        while pending:
            if (port := pending.pop()) not in found:
                found.add(port)
                node = self._graph.by_id[port.node]
                if isinstance(node.work, Free) and node.operation.kind not in ("loop", "branch"):
                    if node.id not in views:
                        views[node.id] = dict(node.views)
                    if port.output in views[node.id]:
                        pending.append(node.inputs[views[node.id][port.output]])
        return {port.node for port in found}

    @cached_property
    def results(self) -> set[str]:
        """The nodes whose results the caller gets, perhaps through views."""
        found, pending = set[str](), list(self._graph.outputs)
        while pending:
            if (node := self._graph.by_id[pending.pop()]).id not in found:
                found.add(node.id)
                pending += [node.inputs[place].node for _, place in node.views if isinstance(node.work, Free)]
        return found

    @cached_property
    def is_weight_at_first_use(self) -> dict[str, bool]:
        """Whether each stored tensor is a weight or data, where the first contraction or gather to read it shows that.

        A convolution's kernel is a weight, and so is a table, and a matrix that multiplies what another layer computed.
        Where two stored matrices meet, the right one is the weight, unless that product is all that the graph does.
        """
        verdicts: dict[str, bool] = {}
        tensors, scaled = self._graph.tensors, self._origins.copy()
        computed = [False] * len(tensors)
        for node, reads, first in self._wired_nodes():
            if not reads:
                continue
            is_computed = False
            for tensor in reads:
                is_computed |= computed[tensor]
            operation = node.operation
            work, kind, results = operation.work, operation.kind, len(operation.outputs)
            if is_computed and results == 1 and type(work) is Elementwise:  # most nodes, so they skip the tests below
                computed[first] = True
                continue
            if not results or type(work) is Stored:
                continue
            if isinstance(work, Free):
                for result, place in operation.views if is_computed else ():
                    if result < results and computed[reads[place]]:
                        computed[first + result] = True
                continue
            if isinstance(work, Elementwise):
                if not is_computed and operation.indices and operation.indices.is_pointwise:
                    varying = [tensor for tensor in reads if not tensors[tensor].constant]
                    if len(varying) == 1 and scaled[varying[0]]:
                        scaled[first] = scaled[varying[0]]
            elif kind == "gather" and operation.weights and (table := self.origin(node, operation.place(0))):
                if table.outputs[0].rank == 2:
                    verdicts.setdefault(table.id, True)
                    is_computed = True
            elif isinstance(work, Contraction) and kind in ("matmul", "convolution", "grouped_matmul"):
                factors = reads[operation.place(0)], reads[operation.place(1)]
                for side, factor in enumerate(factors):
                    if (source := scaled[factor]) and source.id not in verdicts:
                        verdict = self._verdict(work, side, computed[factors[1 - side]])
                        if verdict is not None:
                            verdicts[source.id] = verdict
            if is_computed or contracts(work):
                computed[first : first + results] = (True,) * results
        return verdicts

    def _verdict(self, work: Contraction, side: int, other_is_computed: bool) -> bool | None:
        if work.is_convolution:
            return side == 1
        if other_is_computed:  # with a batch axis, it may as well be attention's keys
            return None if AxisRole.BATCH in [axis.role for axis in work.axes] else True
        return side == 1 if len(self.contractions) > 1 else None

    def optimiser_variables(self) -> set[str]:
        """Variables that the step writes, and that lead only through pointwise ops into the updates of others."""
        written = {
            node.id: [source.id for place, _ in node.operation.updates if (source := self.origin(node, place))]
            for node in self.updates
        }
        if not any(written.values()):
            return set()
        updated_by: dict[str, set[str]] = {}
        escaping = set(self._graph.outputs)
        for node in reversed(self._graph.nodes):
            work = node.operation.work
            is_free = isinstance(work, Free)
            if not node.inputs or type(work) is Host:
                continue
            if is_free and node.id in escaping and self._is_unused_read(node):
                continue
            targets = written.get(node.id, [])[:1]
            passes = (is_free or isinstance(work, Elementwise)) and node.id not in escaping
            for port in node.inputs:
                if targets or passes:
                    updated_by.setdefault(port.node, set()).update(targets or updated_by.get(node.id, ()))
                else:
                    escaping.add(port.node)
        variables = {name for names in written.values() for name in names}
        return {name for name in variables - escaping if updated_by.get(name, set()) - {name}}

    @cached_property
    def _read(self) -> set[int]:
        return {tensor for reads in self._wiring.reads for tensor in reads}

    def _is_unused_read(self, node: Node) -> bool:
        """Whether it is a read of a variable that nothing uses. A TensorFlow graph has one for every variable."""
        first = self._wiring.results(self._wiring.position[node.id])[:1]
        return any(self._origins[result] and result not in self._read for result in first)


def _without_length(cache: Shape) -> Shape:
    return cache[:2] + cache[3:]
