"""A graph's edges as numbers, for the passes that visit every node of a large graph.

Most of such a pass's time would go to looking up nodes by their ids. Here that is done once, and a pass keeps what it
knows of nodes and tensors in lists.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate

from costmodel.graph.node import Node, Port


class Wiring:
    """A node's number is its position in the graph. Tensors are numbered in the order of the nodes that make them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self.position = position = {node.id: number for number, node in enumerate(nodes)}
        """Each node's number, by its id."""
        self.first_result = first_result = [0, *accumulate([len(node.operation.outputs) for node in nodes])]
        """For each node, the number of its first result. The last entry is how many tensors there are."""
        self.sources: list[tuple[int, ...]] = [()] * len(nodes)
        """For each node, the nodes that it reads."""
        self.reads = self.sources.copy()
        """For each node, the tensors that it reads."""
        for number, node in enumerate(nodes):
            if inputs := node.inputs:
                sources, reads = [], []
                for port in inputs:
                    sources.append(source := position[port.node])
                    reads.append(tensor := first_result[source] + port.output)
                    if tensor >= first_result[source + 1]:  # it would be another node's
                        raise IndexError(f"{node.id} reads a result that {port.node} doesn't have")
                self.sources[number], self.reads[number] = tuple(sources), tuple(reads)

    @cached_property
    def makers(self) -> list[int]:
        """For each tensor, the node that makes it."""
        return [node for node in range(len(self._nodes)) for _ in self.results(node)]

    @property
    def tensor_count(self) -> int:
        return self.first_result[-1]

    def results(self, node: int) -> range:
        return range(self.first_result[node], self.first_result[node + 1])

    def number(self, port: tuple[str, int]) -> int:
        return self.results(self.position[port[0]])[port[1]]

    def port(self, tensor: int) -> Port:
        maker = self.makers[tensor]
        return Port(self._nodes[maker].id, tensor - self.first_result[maker])

    def fits(self, nodes: Sequence[Node]) -> bool:
        """Whether these nodes have the same edges, as they do after a change of types or of roles."""
        return nodes is self._nodes or (len(nodes) == len(self._nodes) and all(map(_wired_alike, nodes, self._nodes)))

    def moved_to(self, nodes: Sequence[Node]) -> "Wiring":
        """For other nodes that the caller knows to have the same edges."""
        moved = copy(self)
        moved._nodes = nodes
        return moved


def _wired_alike(new: Node, old: Node) -> bool:
    if new is old:
        return True
    return new.inputs == old.inputs and new.id == old.id and len(new.operation.outputs) == len(old.operation.outputs)
