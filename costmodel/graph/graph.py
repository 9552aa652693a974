"""A whole model, in no particular file format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from costmodel.errors import CostModelError, pick
from costmodel.graph.node import ROOT, Node, Port, Region
from costmodel.graph.recording import Recording
from costmodel.graph.tensor import Shape, Tensor
from costmodel.graph.training import Training
from costmodel.graph.wiring import Wiring
from costmodel.graph.work import Movement, Stored
from costmodel.graph.writer_rules import WriterRules

T = TypeVar("T")


Slot = tuple[str, str]
"""Identifies a setting: the option of `load` and, if that option is a mapping, the key in it."""


class Setting(NamedTuple):
    """Something that the file leaves open and the user may give, named by its option of `load`."""

    option: Literal["batch", "dims", "inputs", "trips"]
    name: str
    value: int | Shape
    origin: Literal["assumed", "given", "file"]

    @property
    def slot(self) -> Slot:
        return self.option, "" if self.option == "batch" else self.name


class Advice(NamedTuple):
    """A finding in a framework's own words."""

    title: str
    """`{title}` stands for the finding's own title."""
    how: str


class Dialect(NamedTuple):
    """A file format: its name, and how it spells the nodes that a layout rewrite adds."""

    name: str
    ops: Mapping[str, str] = {}
    """The op for each kind of `Adapter`. A kind that is left out needs no node in this format."""
    fixed_layout: str = ""
    """Why the layout can't be rewritten, if it can't."""
    has_grappler: bool = False
    """Whether Grappler itself runs on it. Then its strategy keeps even the needless transposes that Grappler does."""
    has_integer_kernels: bool = False
    """Whether its runtimes run an op between dequantising and quantising on the integers, even without fusion."""
    no_export: str = ""
    """Why a rewritten graph can't be saved, if it can't."""
    is_always_fused: bool = False
    """Its programs run only through a compiler that fuses ops, so fusing them is no choice of the user's."""
    layout_is_strides: bool = False
    """An image's axes are N, C, H, W in either layout, and only their strides differ."""
    advice: Mapping[str, Advice] = {}
    """By the kind of finding. A change of layout goes by the format that it leads to."""
    has_one_layout: bool = False
    """Its convolutions and pools come in one layout, so a conversion to the other can be priced but not written."""


Writer = Callable[["Graph", bool], bytes]
"""Gives a rewritten graph as a file, binary or (if the flag is set) text, with the weights of its source."""


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A model's ops in an order in which they can run.

    Calls are inlined. The nodes of loops and branches stand in the same list, each marked with its `Region`.
    An input names a later node only where a loop's head takes back what its body made.
    """

    name: str
    dialect: Dialect
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    """The ids of the nodes whose results the caller gets."""
    parameters: int | None = None
    regions: Mapping[str, Region] = field(default_factory=dict)
    """Parents come before their children."""
    settings: tuple[Setting, ...] = ()
    signatures: tuple[str, ...] = ()
    """The entry points that the file offers, the one in use first."""
    choices: Mapping[str, Any] = field(default_factory=dict)
    """What the user asked for besides sizes, by the names of `Scenario`: `fetch`, and the what-ifs to price it under.

    The nodes are always those of the file. The what-ifs are applied when the graph is priced.
    """
    warnings: tuple[str, ...] = ()
    writer: Writer | None = None
    writer_rules: WriterRules | None = None
    """Which ops the writer can give another order of axes, if it can rewrite their axis numbers."""
    path: Path | None = None
    """The file on disk that it was read from."""
    compiled_for: str = ""
    """The kind of device (`cpu`, `gpu`, `tpu`) for which a compiler chose its kernels, if the file shows that."""
    recording: Recording | None = None
    """Set if it was read from a profiler's trace."""
    training: Training | None = None
    """Set on a training step that was made from a forward graph."""
    architecture: object = None
    """The `models.Architecture` that it was built from, if its file is a language model's configuration."""
    _first_wiring: list[Wiring] = field(default_factory=list)
    """Holds the first `wiring` that was worked out. `replace` hands this list on to a copy of the graph, which reuses
    that wiring if its edges are still the same."""

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {self.dialect.name}, {len(self.nodes)} nodes>"

    @cached_property
    def by_id(self) -> dict[str, Node]:
        return {node.id: node for node in self.nodes}

    @cached_property
    def wiring(self) -> Wiring:
        if self._first_wiring and self._first_wiring[0].fits(self.nodes):
            return self._first_wiring[0]
        wiring = Wiring(self.nodes)
        if not self._first_wiring:
            self._first_wiring.append(wiring)
        return wiring

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Every node's results, by their numbers in the `wiring`."""
        return [tensor for node in self.nodes for tensor in node.operation.outputs]

    @cached_property
    def consumers(self) -> dict[Port, list[tuple[Node, int]]]:
        """For each output in use, the nodes that read it and at which input."""
        found: dict[Port, list[tuple[Node, int]]] = {}
        for node in self.nodes:
            for index, port in enumerate(node.inputs):
                found.setdefault(port, []).append((node, index))
        return found

    @cached_property
    def batch(self) -> Setting | None:
        """The file's own batch size, a dimension named like one, or else the first open one if it leads an input."""
        sizes = [setting for setting in self.settings if setting.option in ("batch", "dims")]
        for setting in sizes:
            if "batch" in setting.name.lower():
                return setting
        if not sizes or ":" in sizes[0].name:  # INPUT:AXIS names an axis that doesn't lead
            return None
        leading = {tensor.shape[:1] for node in self.nodes if is_input(node) for tensor in node.outputs}
        return sizes[0] if (sizes[0].value,) in leading else None

    def with_nodes(self, new: Mapping[str, Node]) -> "Graph":
        """The graph with these nodes in the places of those that have their ids."""
        return replace(self, nodes=tuple([new.get(node.id, node) for node in self.nodes])) if new else self

    def with_same_edges(self, nodes: tuple[Node, ...]) -> "Graph":
        """The graph with these nodes, which must have the ids, inputs and numbers of results of its own."""
        return replace(self, nodes=nodes, _first_wiring=[self.wiring.moved_to(nodes)])

    @property
    def output_nodes(self) -> list[Node]:
        return [self.nodes[self.wiring.position[node_id]] for node_id in self.outputs]

    def tensor(self, port: Port) -> Tensor:
        return self.by_id[port.node].operation.outputs[port.output]

    def operands(self, node: Node) -> list[Tensor]:
        by_id, found = self.by_id, []
        for source, output in node.inputs:  # for so few, quicker than a comprehension
            found.append(by_id[source].operation.outputs[output])
        return found

    def find(self, name: str) -> Node:
        """The node that a user means by an id or a name."""
        return self.by_id.get(name) or self.by_id[id_meant(name, {node.id: node.name for node in self.nodes})]

    def enclosing(self, region: str) -> list[Region]:
        """A region and those around it, innermost first."""
        chain = []
        while region != ROOT:
            chain.append(self.regions[region])
            region = chain[-1].parent
        return chain

    def layers(self, region: str) -> int:
        """How many layers have their own copy of a tensor that is stored in this region: 1, except in a stack."""
        return layers_of(region, self.regions)

    def edge_region(self, consumer: Node, index: int) -> str:
        """The region in which a node put on this input edge would run."""
        port = consumer.inputs[index]
        producer = self.by_id[port.node]
        if consumer.input_regions:
            return consumer.input_regions[index]
        if producer.output_regions:
            return producer.output_regions[port.output]
        if producer.region == consumer.region or producer.phase != consumer.phase:
            return consumer.region
        return max(producer.region, consumer.region, key=lambda region: len(self.enclosing(region)))


def layers_of(region: str, regions: Mapping[str, Region]) -> int:
    layers = 1
    while region != ROOT:
        around = regions[region]
        layers *= (around.runs or 0) if around.is_stack else 1
        region = around.parent
    return layers


def id_meant(name: str, names: Mapping[str, str]) -> str:
    """The id that a user means by an id or a name. `names` has the name of each id."""
    name = pick("node", name, {*names, *names.values()})
    found = [name] if name in names else [node_id for node_id, own in names.items() if own == name]
    if len(found) > 1:
        raise CostModelError(f"{len(found)} nodes are named {name!r}; give an id, such as {found[0]!r}")
    return found[0]


def once_per_graph(derive: Callable[[Graph], T]) -> Callable[[Graph], T]:
    """Keeps a function's result for as long as the graph lives. The result must not refer to the graph."""
    results: WeakKeyDictionary[Graph, T] = WeakKeyDictionary()

    @wraps(derive)
    def remembered(graph: Graph) -> T:
        if graph not in results:
            results[graph] = derive(graph)
        return results[graph]

    return remembered


def is_transpose(node: Node) -> bool:
    work = node.operation.work
    return isinstance(work, Movement) and work.permutation is not None


def is_any_transpose(node: Node) -> bool:
    """Unlike `is_transpose`, also true of a transpose that is fused, or that is only a view, as in PyTorch."""
    return node.operation.kind == "transpose" or is_transpose(node)


def is_input(node: Node) -> bool:
    """Whether the caller passes it in, whatever its role."""
    return isinstance(node.work, Stored) and node.work.source == "argument"
