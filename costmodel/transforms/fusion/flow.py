"""Who makes and who reads each tensor, looking through the nodes that launch no kernel."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from costmodel.graph.graph import Graph
from costmodel.graph.node import Node, Port
from costmodel.graph.operation import Operation
from costmodel.graph.work import Free, Host, Stored
from costmodel.transforms.fusion import patterns
from costmodel.transforms.fusion.patterns import Pattern, Spread

_NODE = attrgetter("node")


class Flow:
    def __init__(self, graph: Graph, known_patterns: dict[Operation, Pattern] | None = None) -> None:
        self.graph = graph
        self.reading: list[Node] = []
        """The nodes that need their operands' elements: no views, nor ops that only take a shape."""
        self.sources: dict[str, Sequence[Port]] = {}
        """By the id of each of those nodes, the `root` of each of its operands."""
        self.readers: dict[tuple[str, int], list[Node]] = {}
        self._roots: dict[tuple[str, int], Port] = {}
        self._spreads: dict[tuple[str, int], Spread] = {}
        self._patterns = {} if known_patterns is None else known_patterns
        roots, on_host = self._roots, set[str]()
        for node in graph.nodes:
            operation = node.operation
            if not node.inputs and type(operation.work) is Stored:
                continue
            if type(operation.work) is Host:
                is_aside = on_host.issuperset(map(_NODE, node.inputs))
                on_host.add(node.id)
                if is_aside:  # it reads nothing of the step
                    continue
            if not isinstance(operation.work, Free) or (operation.views and not self._is_plain_view(node)):
                self.reading.append(node)
            else:
                for result, place in operation.views:
                    self._add_view(node, result, place)
        views = roots.keys()
        for node in self.reading:
            sources = node.inputs
            if not views.isdisjoint(sources):
                sources = tuple(map(roots.get, sources, sources))
            self.sources[node.id] = sources
            for port in sources:
                self.readers.setdefault(port, []).append(node)
        self.results = {self.root(port) for name in graph.outputs for port in graph.by_id[name].ports}

    def with_nodes(self, new: Mapping[str, Node]) -> "Flow":
        return Flow(self.graph.with_nodes(new), self._patterns) if new else self

    def root(self, port: Port) -> Port:
        """The tensor that this one is a view of, or else itself."""
        return self._roots.get(port, port)

    def spread(self, port: Port) -> Spread:
        """How the elements of its root meet those of a view."""
        return self._spreads.get(port, Spread.ONE_TO_ONE)

    def maker(self, port: Port) -> Node:
        return self.graph.by_id[self.root(port).node]

    def readers_of(self, node: Node) -> list[Node]:
        if len(node.operation.outputs) == 1:
            return self.readers.get((node.id, 0), [])
        return [reader for port in node.ports for reader in self.readers.get(port, ())]

    def pattern(self, node: Node) -> Pattern:
        if (found := self._patterns.get(node.operation)) is None:
            found = self._patterns[node.operation] = patterns.pattern_of(node.operation)
        return found

    def _is_plain_view(self, node: Node) -> bool:
        """Each result is a view of one operand. What is read from a variable or a list is a tensor in its own right."""
        if node.input_regions or node.output_regions:
            return False
        views = node.operation.views
        for _, place in views:
            if self.graph.tensor(node.inputs[place]).dtype.family == "opaque":
                return False
        return len(views) == len(node.operation.outputs) and (len(views) == 1 or len(dict(views)) == len(views))

    def _add_view(self, node: Node, result: int, place: int) -> None:
        port = (node.id, result)
        source, operation = node.inputs[place], node.operation
        self._roots[port] = self._roots.get(source, source)
        own = _spread_of_inlined(operation, place) if operation.writes else Spread.ONE_TO_ONE
        if own or source in self._spreads:
            self._spreads[port] = max(own, self.spread(source))


@lru_cache(maxsize=1024)
def _spread_of_inlined(copy: Operation, place: int) -> Spread:
    """A copy that was inlined may repeat or move elements."""
    if copy.indices and copy.indices.is_pointwise:
        return patterns.spread(copy, place, patterns.domain(copy, ()))
    return Spread.REARRANGED
