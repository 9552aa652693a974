"""A node of a graph, and the loops and branches that it can lie in."""

from typing import Literal, NamedTuple

from costmodel.graph.indices import IndexMap
from costmodel.graph.layout import Adapter, DataFormat, LayoutRule, Permutation, Reordering, permuted
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed, record
from costmodel.graph.tensor import Tensor
from costmodel.graph.work import Work

ROOT = ""
"""The region of nodes that lie in no loop or branch."""
Phase = Literal["", "forward", "backward", "recomputation", "optimiser"]


class Port(NamedTuple):
    """One output of a node."""

    node: str
    output: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.output}" if self.output else self.node


def new_port(node: str, output: int) -> Port:
    """Twice as quick as `Port(node, output)`, for where a port is made for each node."""
    return tuple.__new__(Port, (node, output))


@record
class Region:
    """A loop's body or test, or one arm of a branch. Regions with the same `owner` belong to one loop or branch."""

    id: str
    parent: str
    kind: Literal["body", "test", "arm"]
    owner: str
    runs: int | None
    """How often it runs each time that its parent does. None for an arm of a branch that the data decides."""
    assumed: str = ""
    """Why `runs` is an assumption, if it is."""
    is_stack: bool = False
    """Each run is another layer: a tensor that is stored inside it stands for one in each layer."""
    follows: str = ""
    """In a backward pass, the id of the forward loop whose trips this region goes through again."""


class Origin(NamedTuple):
    """Where the model's author wrote an op. Any of these may be empty."""

    module: str
    """The module's path as its framework spells it: `encoder.layers.0.linear1`."""
    module_type: str
    place: str
    """A file's name and a line's number: `model.py:12`."""
    code: str


@record
class Node:
    """An operation at a place in a graph."""

    id: str
    name: str
    op: str
    """The op as the file spells it."""
    inputs: tuple[Port, ...]
    operation: Operation
    scope: str = ""
    """The path of the module or name scope that it belongs to, with `/` between levels."""
    after: tuple[str, ...] = ()
    """Nodes that must run first though no value passes."""
    region: str = ROOT
    input_regions: tuple[str, ...] = ()
    output_regions: tuple[str, ...] = ()
    """Only on nodes that stand at the border of a region: the region that each port's edges lie in."""
    placement: str = ""
    """The kind of device (`cpu`, `gpu`, `tpu`) that the file pins it to."""
    group: str = ""
    """Under fusion, the id of the node whose kernel does this one's work."""
    adapter: Adapter | None = None
    """Set on a node that a layout rewrite made."""
    converted_from: DataFormat | None = None
    """Set on a node that a layout rewrite converted."""
    origin: Origin | None = None
    phase: Phase = ""
    """Its part of a training step that was made from a forward graph. Empty in any other graph."""
    reordered: Reordering | None = None
    """Set on a node that transposes were pushed through."""

    @property
    def work(self) -> Work:
        return self.operation.work

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.operation.outputs

    @property
    def indices(self) -> IndexMap | None:
        return self.operation.indices

    @property
    def views(self) -> tuple[tuple[int, int], ...]:
        return self.operation.views

    @property
    def layout(self) -> LayoutRule | None:
        return self.operation.layout

    @property
    def new_order(self) -> Permutation:
        """How layout rewrites have transposed its first result. Empty if none has."""
        order = self.reordered.result if self.reordered else ()
        if self.converted_from and self.layout and any(0 in group.outputs for group in self.layout.groups):
            crossing = self.converted_from.crossing(self.outputs[0].rank)
            order = permuted(crossing, order) if order else crossing
        return () if order == tuple(sorted(order)) else order

    @property
    def ports(self) -> list[Port]:
        """Its outputs, as other nodes name them."""
        return [Port(self.id, place) for place in range(len(self.operation.outputs))]

    def doing(self, operation: Operation) -> "Node":
        """The node at the same place, with another operation."""
        return changed(self, operation=operation)
