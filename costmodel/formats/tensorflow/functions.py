"""Expands calls, While, If and Case into one flat set of nodes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from costmodel import limits
from costmodel.errors import CostModelError
from costmodel.formats.tensorflow.attributes import AttributeCache, Attributes
from costmodel.formats.tensorflow.frames import SWITCHES
from costmodel.formats.tensorflow.program import Branch, FlatNode, Loop, Program
from costmodel.formats.tensorflow.registry import Proto
from costmodel.graph.node import Port, Region, new_port
from costmodel.interpreter.calls import Inlining, NestingError

CALLS = ("PartitionedCall", "StatefulPartitionedCall", "TPUPartitionedCall", "BatchFunction")
LOOPS = ("While", "StatelessWhile")
IFS = ("If", "StatelessIf")
CASES = ("Case", "StatelessCase")
_CALLERS = frozenset((*CALLS, *LOOPS, *IFS, *CASES))
_TOO_MANY = f"with its calls expanded, the graph passes the limit of {limits.NODES:,} nodes"
_TOO_DEEP = f"calls are nested past the limit of {limits.NESTING}"


class _BodyNode(Struct):
    """A node of a function, with its references as the function writes them."""

    name: str
    op: str
    proto: Proto
    attributes: Attributes
    inputs: list[str]
    after: list[str]
    starts: bool
    """It needs no other node of the function."""


def port_of(reference: str) -> Port:
    """`node` or `node:1`, as a GraphDef's inputs and a signature's tensors are written."""
    if ":" not in reference:
        return Port(reference)
    name, _, index = reference.rpartition(":")
    return Port(name, int(index)) if name and _is_index(index) else Port(reference)


def _is_index(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10


class Expander:
    """Holds a graph's own nodes at first, and expands each function as it is reached."""

    def __init__(self, graph_def: Proto) -> None:
        self.program = Program({})
        self._library = {function.signature.name: function for function in graph_def.library.function}
        self._attributes = AttributeCache(self._library)
        self._inlining = Inlining(partial(_contents, self._library), limits.NESTING)
        self._bodies: dict[str, list[_BodyNode]] = {}
        if len(graph_def.node) > limits.NODES:
            raise CostModelError(f"its {len(graph_def.node):,} nodes pass the limit of {limits.NODES:,}")
        nodes, unbound = self.program.nodes, dict[str, Proto]()
        ports: dict[str, Port] = {}
        """Each node's first result. Its readers share that, and with it the name, which is then quick to look up."""
        self.needed: set[str] = set()
        """The names that the graph's own nodes read or wait for."""
        self.is_in_order = True
        """Whether each node follows all that it needs, as TensorFlow lists them unless there are calls or loops."""
        for proto in graph_def.node:
            name, op = proto.name, proto.op
            if not name or not op:
                raise CostModelError(f"a node lacks its {'op' if name else 'name'} ({name or op!r})")
            if name in nodes:
                raise CostModelError(f"two nodes are named {name!r}")
            inputs, after = [], []
            for reference in proto.input[:]:
                if port := ports.get(reference):
                    inputs.append(port)
                    self.needed.add(port.node)
                elif reference.startswith("^"):
                    after.append(reference[1:])
                    self.needed.add(after[-1])
                    self.is_in_order &= after[-1] in nodes
                else:
                    inputs.append(port_of(reference))
                    self.needed.add(inputs[-1].node)
                    self.is_in_order &= inputs[-1].node in nodes
            if ":" not in name and name[0] != "^":
                ports[name] = new_port(name, 0)
            nodes[name] = FlatNode(name, op, proto, self._attributes.of(proto, op, unbound), inputs, after)
        ops = self.program.ops = {node.op for node in nodes.values()}
        self._has_frames = not ops.isdisjoint(SWITCHES)
        has_calls = self._library or not ops.isdisjoint(_CALLERS)
        self._is_self_contained = not has_calls and (self.is_in_order or self.needed <= nodes.keys())

    def reach(self, wanted: Collection[str]) -> Collection[str]:
        """The wanted nodes and all that they need. Their number is checked before any call is expanded."""
        nodes = self.program.nodes
        if self._is_self_contained and list(nodes) == list(wanted):
            return nodes.keys()  # there is nothing to expand or to leave out
        if self._library:
            size = len(self.program.nodes)
            for node in self._walk(wanted, set()):
                if not node.construct:
                    size += sum(self._size(node, name) for name in _called(self._library, node.proto))
                if size > limits.NODES:
                    raise node.error(_TOO_MANY)
        found: set[str] = set()
        for node in self._walk(wanted, found):
            if not node.construct and (node.op in _CALLERS or node.op in self._library):
                self._expand(node)
        return found

    def _walk(self, wanted: Collection[str], found: set[str]) -> Iterator[FlatNode]:
        """Gives each node before it follows the node's inputs, so the node may be expanded meanwhile."""
        nodes = self.program.nodes
        found.update(wanted)
        pending = sorted(found, reverse=True)
        while pending:
            yield (node := nodes[pending.pop()])
            needed = [port.node for port in node.inputs] + node.after
            if node.effects or node.region:
                needed += (*node.effects, *([self.program.regions[node.region].owner] if node.region else ()))
            for name in needed:
                if name not in found:
                    if name not in nodes:
                        raise node.error(f"its input {name!r} is not in the graph")
                    found.add(name)
                    pending.append(name)

    def _expand(self, node: FlatNode) -> None:
        self.is_in_order = False
        if node.op in self._library:
            node.inputs = self._inline(node, node.op, node.proto.attr, node.inputs, node.id, node.region)
            node.construct = "call"
        elif node.op in CALLS:
            operands = node.inputs[:-1] if node.op == "TPUPartitionedCall" else node.inputs  # the last picks a core
            node.construct, node.inputs = "call", self._call(node, node.attr("f"), operands, node.id, node.region)
        elif node.op in LOOPS:
            self._expand_loop(node)
        elif node.op in IFS:
            self._expand_branch(node, {"else": node.attr("else_branch"), "then": node.attr("then_branch")})
        elif node.op in CASES:
            self._expand_branch(node, {f"branch{index}": arm for index, arm in enumerate(node.listed("branches"))})

    def _expand_loop(self, node: FlatNode) -> None:
        heads = [Port(node.id, index) for index in range(len(node.inputs))]
        test = self._region(node, "cond", "test")
        body = self._region(node, "body", "body")
        condition = self._call(node, node.attr("cond"), heads, test, test)
        results = self._call(node, node.attr("body"), heads, body, body)
        if len(condition) != 1 or len(results) != len(heads):
            raise node.error(f"its test must give 1 result and its body {len(heads)}")
        carried = dict(zip(heads, zip(node.inputs, results, strict=True), strict=True))
        self.program.loops[node.id] = Loop(node.id, test, body, carried, condition[0])
        node.input_regions = (*[node.region] * len(heads), *[body] * len(heads), test)
        node.construct, node.inputs = "loop", node.inputs + results + condition

    def _expand_branch(self, node: FlatNode, functions: Mapping[str, Proto]) -> None:
        if not node.inputs or not functions:
            raise node.error("it needs a choice and at least one arm")
        choice, *operands = node.inputs
        arms = {self._region(node, label, "arm"): function for label, function in functions.items()}
        results = {arm: self._call(node, function, operands, arm, arm) for arm, function in arms.items()}
        if len({len(ports) for ports in results.values()}) > 1:
            raise node.error("its arms give different numbers of results")
        self.program.branches[node.id] = Branch(choice, list(arms))
        node.input_regions = (node.region, *(arm for arm, ports in results.items() for _ in ports))
        node.construct = "branch"
        node.inputs = [choice, *(port for ports in results.values() for port in ports)]

    def _region(self, node: FlatNode, label: str, kind: Literal["test", "body", "arm"]) -> str:
        region = Region(f"{node.id}/{label}", node.region, kind, node.id, None)
        self.program.regions[region.id] = region
        return region.id

    def _call(
        self, caller: FlatNode, function: Proto, operands: Sequence[Port], prefix: str, region: str
    ) -> list[Port]:
        name = getattr(function, "name", "")
        attrs = getattr(function, "attr", {})
        return self._inline(caller, name, attrs, operands, prefix, region)

    def _inline(
        self,
        caller: FlatNode,
        name: str,
        attrs: Mapping[str, Proto],
        operands: Sequence[Port],
        prefix: str,
        region: str,
    ) -> list[Port]:
        """Add a function's nodes to the program, and return its results."""
        if name not in self._library:
            raise caller.error(f"its function {name!r} is not in the file")
        # A function that is passed on as an attribute is only known now.
        if len(self.program.nodes) + self._size(caller, name) > limits.NODES:
            raise caller.error(_TOO_MANY)
        if (depth := caller.depth + 1) > limits.NESTING:
            raise caller.error(_TOO_DEEP)
        function = self._library[name]
        arguments = [argument.name for argument in function.signature.input_arg]
        if len(arguments) != len(operands):
            raise caller.error(f"function {name!r} takes {len(arguments)} operands, but is given {len(operands)}")
        bound = dict(zip(arguments, operands, strict=True))
        bindings = {key: caller.attributes.bindings.get(value.placeholder, value) for key, value in attrs.items()}

        local: dict[str, FlatNode] = {}
        if bindings or (body := self._bodies.get(name)) is None:
            body = self._body(caller, name, bindings)
        for entry in body:
            node_id = f"{prefix}/{entry.name}"
            while node_id in self.program.nodes:
                node_id += "_"
            node = FlatNode(node_id, entry.op, entry.proto, entry.attributes, [], [], region, name, depth)
            local[entry.name] = self.program.nodes[node_id] = node
        caller.members += tuple([node.id for node in local.values()])

        resolve = _resolver(caller, name, bound, local)
        for entry, node in zip(body, local.values(), strict=True):
            node.inputs += map(resolve, entry.inputs)
            for reference in entry.after:
                node.after.append(resolve(reference).node)
            if entry.starts and region == caller.region:
                # It waits for what the call waits for, and stays in the call's TensorFlow 1 frame or arm.
                node.after += caller.after + ([operands[0].node] if self._has_frames and operands else [])
        stateful = [
            key
            for key, node in local.items()
            if node.signature and node.signature.stateful and not node.signature.outputs
        ]
        effects = dict.fromkeys((*sorted(function.control_ret.values()), *stateful))
        caller.effects += tuple(resolve(key).node for key in effects)
        return [resolve(function.ret.get(result.name, result.name)) for result in function.signature.output_arg]

    def _body(self, caller: FlatNode, name: str, bindings: Mapping[str, Proto]) -> list[_BodyNode]:
        """A function's nodes. They are read only once, unless a call gives it attributes."""
        protos: dict[str, Proto] = {}
        for proto in self._library[name].node_def:
            if proto.name in protos:
                raise caller.error(f"two nodes of function {name!r} are named {proto.name!r}")
            protos[proto.name] = proto
        body = []
        for key, proto in protos.items():
            op, references = proto.op, proto.input[:]
            inputs = [reference for reference in references if not reference.startswith("^")]
            after = [reference[1:] for reference in references if reference.startswith("^")]
            starts = not any(reference.partition(":")[0] in protos for reference in inputs + after)
            body.append(_BodyNode(key, op, proto, self._attributes.of(proto, op, bindings), inputs, after, starts))
        self.program.ops.update(entry.op for entry in body)
        if not bindings:
            self._bodies[name] = body
        return body

    def _size(self, caller: FlatNode, function: str) -> int:
        """How many nodes a function expands to."""
        try:
            return self._inlining.nodes(function)
        except NestingError as error:
            recursion = f"function {error.path[-1]!r} calls itself, so its cost has no bound"
            raise caller.error(recursion if error.is_recursive else _TOO_DEEP) from None


def _contents(library: Mapping[str, Proto], function: str) -> tuple[int, list[str]]:
    """No method of `Expander`, since a cycle of references would keep the file's weights in memory."""
    nodes = library[function].node_def
    return len(nodes), [called for node in nodes for called in _called(library, node)]


def _called(library: Mapping[str, Proto], node: Proto) -> list[str]:
    if (op := node.op) in library:
        return [op]
    attrs = [attr for key, attr in node.attr.items() if not key.startswith("_")] if op in _CALLERS else []
    names = (function.name for attr in attrs for function in (attr.func, *attr.list.func))
    return [name for name in names if name in library]


def _resolver(
    caller: FlatNode, function: str, bound: Mapping[str, Port], local: Mapping[str, FlatNode]
) -> Callable[[str], Port]:
    """In a function, a tensor is an argument's name or `node:result:index`, where a result may be a list."""
    unregistered: dict[str, dict[str, int]] = {}

    def resolve(reference: str) -> Port:
        name, result, index = (*reference.split(":"), "", "")[:3]
        if name in bound and not index:
            return bound[name]
        if name not in local:
            raise caller.error(f"function {function!r} has no node {name!r}")
        node = local[name]
        position = int(index) if _is_index(index) else 0
        if not result:
            return Port(node.id)
        if node.signature is None:  # number its results as they are met
            met = unregistered.setdefault(name, {})
            return Port(node.id, met.setdefault(reference, len(met)))
        for output in node.signature.outputs:
            if output.name == result:
                return new_port(node.id, position)
            position += node.attributes.length(output) or 0
        raise node.error(f"it has no result named {result!r}")

    return resolve
