"""Builds a graph node by node. The readers of every format use it, and so do lessons and tests.

g = GraphBuilder("dense layer")
x = g.input("x", (8, 1024), FLOAT16)
y = g.apply(ops.matmul, x, g.parameter("kernel", (1024, 4096), FLOAT16))
graph = g.build(g.apply(ops.pointwise, "relu", y))
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

from costmodel import limits
from costmodel.errors import CostModelError
from costmodel.graph.graph import Dialect, Graph, Setting, layers_of
from costmodel.graph.layout import layout_from_indices
from costmodel.graph.node import ROOT, Node, Port, Region
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import FLOAT32, DType, Shape, Shaped, Tensor
from costmodel.graph.work import Collective, Free, Host, Role, Stored, Unknown, parts_of

BUILT = Dialect(
    "built in Python", {"transpose": "transpose", "identity": "identity"}, no_export="it has no file format"
)


@dataclass(frozen=True, slots=True)
class Value(Shaped):
    """A result of a node of the graph that is being built."""

    port: Port
    tensor: Tensor

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.tensor.shape


class GraphBuilder:
    """Lists nodes in the order in which they run, and marks the tensors that are known before the step.

    Without `folds`, what is computed from constants isn't a constant itself. That is for a graph with no inputs, in
    which some constant stands for the data, and for one that a compiler has folded already.
    """

    def __init__(self, name: str = "graph", dialect: Dialect = BUILT, *, folds: bool = True) -> None:
        self.name, self.dialect, self._folds = name, dialect, folds
        self.nodes: list[Node] = []
        self.regions: dict[str, Region] = {}
        self.settings: list[Setting] = []
        self._uses_of_name: dict[str, int] = {}
        self._constants: set[tuple[str, int]] = set()
        self._marked: dict[tuple[Operation, tuple[int, ...]], Operation] = {}
        """A cache: from an operation and which of its results are constant, to its copy with those marked."""
        self._scope, self._region = "", ROOT
        self._parameters: int | None = None
        """How many weights `stored` has added. None for a reader, which adds whole nodes and counts them later."""

    def new_id(self, name: str, separator: str = "#") -> str:
        """`name` itself the first time, and then with a number."""
        found = name
        while found in self._uses_of_name:
            self._uses_of_name[name] += 1
            found = f"{name}{separator}{self._uses_of_name[name]}"
        self._uses_of_name[found] = 1
        if len(self._uses_of_name) > limits.NODES:
            raise CostModelError(f"it has more than the limit of {limits.NODES:,} nodes")
        return found

    def add(self, node: Node, varying: Collection[int] = ()) -> Node:
        """Append a node, and give it back with its constant results marked.

        `varying` names results that only start as constants, such as what a loop carries and changes.
        """
        if constant := self._constant_results(node):
            constant = tuple([result for result in constant if result not in varying]) if varying else constant
            for result in constant:
                self._constants.add((node.id, result))
            if (marked := self._with_constants(node.operation, constant)) is not node.operation:
                node = node.doing(marked)
        self.nodes.append(node)
        return node

    def is_constant(self, port: Port) -> bool:
        return port in self._constants

    def stored(self, name: str, shape: Shape, dtype: DType, work: Stored) -> Value:
        weights = (work.values or prod(shape)) if work.role is Role.PARAMETER else 0
        self._parameters = (self._parameters or 0) + weights * layers_of(self._region, self.regions)
        return self._append(name, Operation("stored", work, (Tensor(dtype, shape),)), (), op=work.role.value)[0]

    def input(self, name: str, shape: Shape, dtype: DType = FLOAT32) -> Value:
        return self.stored(name, shape, dtype, Stored(Role.INPUT, "argument"))

    def parameter(self, name: str, shape: Shape, dtype: DType = FLOAT32) -> Value:
        return self.stored(name, shape, dtype, Stored(Role.PARAMETER, "constant"))

    def literal(self, shape: Shape = (), dtype: DType = FLOAT32) -> Value:
        return self.stored("literal", shape, dtype, Stored(Role.LITERAL, "constant"))

    def cache(self, name: str, shape: Shape, dtype: DType = FLOAT32) -> Value:
        return self.stored(name, shape, dtype, Stored(Role.CACHE, "argument", updated=True))

    def apply(self, op: Callable[..., Operation], *arguments: Any, name: str = "", **options: Any) -> Value:
        """Add a node for a function of `costmodel.ops`, and give its first result."""
        return self.apply_all(op, *arguments, name=name, **options)[0]

    def apply_all(self, op: Callable[..., Operation], *arguments: Any, name: str = "", **options: Any) -> list[Value]:
        """The same, giving all its results. The values among `arguments` become the node's operands."""
        if by_keyword := [key for key, option in options.items() if isinstance(option, Value)]:
            raise TypeError(f"pass {by_keyword[0]} by position, so that it becomes an operand of the node")
        operation = op(*arguments, **options)
        if operation.indices and not operation.layout and operation.kind != "reshape":
            operation = changed(operation, layout=layout_from_indices(operation.indices))
        operands = [argument for argument in arguments if isinstance(argument, Value)]
        if any(operand.tensor.assumed for operand in operands):
            operation = operation.giving([changed(tensor, assumed=True) for tensor in operation.outputs])
        return self._append(name or operation.kind, operation, operands, op=operation.kind)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """The nodes that are added meanwhile belong to this module."""
        outer, self._scope = self._scope, self.path(name)
        try:
            yield
        finally:
            self._scope = outer

    @contextmanager
    def stack(self, name: str, times: int) -> Iterator[None]:
        """The nodes that are added meanwhile are one of this many layers, each with weights and a cache of its own."""
        with self.repeat(name, times, is_stack=True), self.scope(name):
            yield

    @contextmanager
    def repeat(self, name: str, times: int, *, is_stack: bool = False) -> Iterator[None]:
        """The nodes that are added meanwhile run this many times."""
        self._append(name, Operation("loop", Free("the ops inside it have rows of their own"), ()), (), op="loop")
        outer, loop = self._region, self.nodes[-1].id
        self._region = f"{loop}/body"
        self.regions[self._region] = Region(self._region, outer, "body", loop, times, is_stack=is_stack)
        try:
            yield
        finally:
            self._region = outer

    def build(self, *outputs: Value | Port | str, **fields: Any) -> Graph:
        """The graph that gives these results, or those of these nodes. `fields` are other fields of `Graph`."""
        ports = [output.port if isinstance(output, Value) else output for output in outputs]
        ids = dict.fromkeys(port if isinstance(port, str) else port.node for port in ports)
        fields = {"regions": self.regions, "settings": tuple(self.settings), "parameters": self._parameters, **fields}
        return Graph(self.name, self.dialect, tuple(self.nodes), tuple(ids), **fields)

    def path(self, name: str) -> str:
        """The id that a node of this name would get in the current scope, if it were the first."""
        return f"{self._scope}/{name}" if self._scope else name

    def _append(self, name: str, operation: Operation, operands: Sequence[Value], op: str) -> list[Value]:
        node_id, inputs = self.new_id(self.path(name)), tuple(operand.port for operand in operands)
        node = self.add(Node(node_id, node_id, op, inputs, operation, self._scope, region=self._region))
        return [Value(Port(node_id, place), tensor) for place, tensor in enumerate(node.outputs)]

    def _constant_results(self, node: Node) -> tuple[int, ...]:
        operation, constants = node.operation, self._constants
        work = operation.work
        if type(work) is Stored:
            if not work.is_constant:
                return ()
            return (0,) if len(operation.outputs) == 1 else tuple(range(len(operation.outputs)))
        if constants.isdisjoint(node.inputs):
            return ()
        if isinstance(work, Free) and operation.views:
            if len(node.inputs) == len(operation.outputs) == 1:  # the usual case, and its operand is constant
                return (0,)
            changing = {result for result, operand in operation.views if node.inputs[operand] not in constants}
            return tuple(dict.fromkeys(result for result, _ in operation.views if result not in changing))
        if not self._folds or operation.is_stateful or not constants.issuperset(node.inputs):
            return ()
        if any(isinstance(part, (Unknown, Host, Collective)) for part in parts_of(work)):
            return ()
        return tuple(range(len(operation.outputs)))

    def _with_constants(self, operation: Operation, constant: tuple[int, ...]) -> Operation:
        if constant == (0,) and operation.outputs[0].constant:
            return operation
        if (found := self._marked.get((operation, constant))) is None:
            outputs = list(operation.outputs)
            for result in constant:
                outputs[result] = changed(outputs[result], constant=True)
            found = self._marked[operation, constant] = changed(operation, outputs=tuple(outputs))
        return found
