"""Turns a program's computations into one flat list of nodes: calls are inlined, loops and branches become regions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from costmodel import ops
from costmodel.formats.xla import control, dynamic, offloading, scopes
from costmodel.formats.xla.op import Op
from costmodel.formats.xla.ops import rule_for
from costmodel.formats.xla.program import Computation, Instruction, Program, Use, arrays
from costmodel.formats.xla.values import Value, holding, on_host, value_of, with_contents
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.layout import keeps_order
from costmodel.graph.node import ROOT, Node, Port
from costmodel.graph.record import changed
from costmodel.graph.work import Free, Stored
from costmodel.interpreter.base import Interpreter, Outcome
from costmodel.interpreter.control import taken_arm
from costmodel.interpreter.rules import Result, Rule, apply_rule
from costmodel.ops.kernels import Body, fused
from costmodel.ops.shapes import ShapeError, check

_STEERS = "it only steers; the ops inside it have rows of their own"
_MISFIT = "expected what this op takes, but "
_GUESSED = "the size of its result can't be worked out from the file, so 1 is assumed"


@dataclass(frozen=True)
class Frame:
    """Where a computation is being run."""

    prefix: str = ""
    region: str = ROOT
    path: scopes.Path = ()
    ports: dict[Instruction, list[Port]] = field(default_factory=dict)
    """Each instruction's results. Shared with the frames around it: an MLIR region may use any earlier value."""

    def read(self, uses: Sequence[Use]) -> list[Port]:
        ports: list[Port] = []
        for use in uses:
            if (found := self.ports.get(use.source)) is None:
                raise use.source.error("expected it to run before the ops that use it")
            ports += found[use.span()] if use.path else found
        return ports

    def entering(self, caller: Instruction, prefix: str, region: str) -> "Frame":
        path = scopes.full_path(self.path, caller.path) if caller.path else self.path
        return Frame(f"{prefix}/", region, path, self.ports)


class ProgramInterpreter(Interpreter[Value]):
    def __init__(self, builder: GraphBuilder, program: Program, trips: Mapping[str, int]) -> None:
        super().__init__(builder, trips)
        self.program = program
        self._makers: dict[str, Node] = {}
        """By id, every node up to the last loop, those inside fusions too. Only loops look nodes up."""
        self._latest: list[Node] = []
        """The nodes that have been added since."""
        self._forwarded: dict[str, Sequence[Port]] = {}
        """For a fusion, or a branch whose arm is known: the inner results that it gives as its own."""
        self._frame = Frame()
        self._offloads = offloading.is_used(program)
        self._functions: dict[Computation, Body] = {}

    def run(self, entry: Computation, inputs: Mapping[Instruction, Sequence[Value]]) -> list[Port]:
        """Adds the entry computation's nodes, and gives its results. A parameter's node has its name as its id."""
        return self._run(entry, Frame(), inputs, {})

    def function(self, caller: Instruction, computation: Computation) -> Body:
        """The function that a reduction, a sort or the like applies, run on the types that it declares."""
        if computation not in self._functions:
            declared = {one: list(map(value_of, arrays(one.type))) for one in computation.parameters}
            self._functions[computation] = self._body(caller, computation, declared, {})
        return self._functions[computation]

    def _body(
        self,
        caller: Instruction,
        computation: Computation,
        inputs: Mapping[Instruction, Sequence[Value]],
        arguments: Mapping[Instruction, list[Port]],
    ) -> Body:
        """Runs a computation apart from the graph."""
        outer, inner = self.builder, GraphBuilder(folds=False)
        frame = replace(self._frame, prefix=f"{self._frame.prefix}{caller.name}/")
        self.builder = inner
        results = self._run(computation, frame, inputs, arguments)
        self.builder = outer
        parameters = frame.read(list(map(Use, computation.parameters)))
        working = [node for node in inner.nodes if not isinstance(node.operation.work, (Free, Stored))]
        return Body(inner.nodes, working, parameters, results, has_control_flow=bool(inner.regions))

    def _call(self, caller: Instruction, callee: Computation, arguments: Sequence[Port], frame: Frame) -> list[Port]:
        return self._run(callee, frame, {}, _bound(caller, callee, arguments))

    def _run(
        self,
        computation: Computation,
        frame: Frame,
        inputs: Mapping[Instruction, Sequence[Value]],
        arguments: Mapping[Instruction, list[Port]],
    ) -> list[Port]:
        """A parameter is one of the `inputs`, which come from outside, or else is bound to `arguments`."""
        for instruction in computation.instructions:
            self._frame, opcode = frame, instruction.opcode
            node_id = self.builder.new_id(frame.prefix + instruction.name, separator="~")
            if instruction in inputs:
                values = tuple(inputs[instruction])
                results = self._add(node_id, instruction, (), self.outcome(values, _argument, values), frame)
            elif opcode == "while":
                results = self._loop(node_id, instruction, frame)
            elif opcode == "conditional":
                results = self._branch(node_id, instruction, frame)
            elif opcode == "fusion":
                results = self._fusion(node_id, instruction, frame)
            elif opcode in ("call", "manual-computation") and instruction.called:
                results = self._inline(node_id, instruction, frame)
            else:
                ports = arguments.get(instruction) or frame.read(instruction.operands)
                results = self._add(node_id, instruction, ports, self._outcome_of(instruction, ports), frame)
            frame.ports[instruction] = results
        return frame.read(computation.results)

    def _outcome_of(self, instruction: Instruction, ports: Sequence[Port]) -> Outcome[Value]:
        if isinstance(instruction.type, list) or None in instruction.type.dims:
            return self._evaluate(instruction, ports)
        operands = map(self.values.__getitem__, ports)
        attributes = None if instruction.opcode == "parameter" else id(instruction.attributes)  # only its number
        key = (instruction.op, instruction.type, attributes, *instruction.called, *operands)
        return self.outcome(key, self._evaluate, instruction, ports)

    def _evaluate(
        self, instruction: Instruction, ports: Sequence[Port], rule: Rule[Op] | None = None
    ) -> Outcome[Value]:
        op = Op(instruction, [self.values[port] for port in ports], ports, self)
        try:
            op.outputs, is_guess = dynamic.results(op)
            result = apply_rule(rule or rule_for(op), op)
            if self._offloads:
                result = offloading.placed(op, result)
        except ShapeError as error:
            problem = str(error)  # the core's messages say only what is wrong
            raise instruction.error(problem if problem.startswith("expected") else f"{_MISFIT}{problem}") from None
        operation = result.finished([value.tensor for value in op.outputs])
        if is_guess and not operation.assumed:
            operation = changed(operation, assumed=_GUESSED)
        operation = ops.with_fitting_indices(operation, op.inputs)

        values = with_contents(instruction, operation, op.inputs, ports, op.outputs)
        contents = values[0].contents if len(values) == 1 else None
        if contents and values[0].numbers and not self.program.compiled:
            operation = changed(operation, folded=True)
        return Outcome(operation, values, is_reusable=not (contents and contents.added_to))

    def _add(
        self,
        node_id: str,
        instruction: Instruction,
        ports: Sequence[Port],
        outcome: Outcome[Value],
        frame: Frame,
        *,
        scope: str = "",
        varying: Collection[int] = (),
    ) -> list[Port]:
        """`scope` is for an instruction without a path of its own. See `GraphBuilder.add` for `varying`."""
        path = "" if instruction.opcode == "parameter" else instruction.path
        if path or not scope:
            scope = scopes.scope_of(frame.path, path)
        if self.program.compiled:  # what the compiler could fold, it has
            varying = range(len(outcome.values))
        node = Node(node_id, instruction.name, instruction.op, tuple(ports), outcome.operation, scope, (), frame.region)
        self._latest.append(node)
        return self.define(node, outcome.values, varying)

    def _maker(self, port: Port) -> Node:
        """A node whose results are those of other nodes counts as a tuple of these."""
        self._makers |= {node.id: node for node in self._latest}
        self._latest.clear()
        node = self._makers[port.node]
        if sources := self._forwarded.get(port.node):
            operation = ops.free("tuple", _STEERS, views=[(port.output, port.output)])
            return changed(node, inputs=tuple(sources), operation=operation)
        return node

    def _inline(self, node_id: str, call: Instruction, frame: Frame) -> list[Port]:
        inside = frame.entering(call, node_id, frame.region)
        results = _one_for_each_array(call, self._call(call, call.called[0], frame.read(call.operands), inside))
        outcome = self._evaluate(call, results, lambda op: Result(op.handing_on("call", _STEERS)))
        return self._add(node_id, call, results, outcome, frame)

    def _fusion(self, node_id: str, fusion: Instruction, frame: Frame) -> list[Port]:
        if len(fusion.called) != 1:
            raise fusion.error("expected `calls=` and the computation that it fuses")
        ports = frame.read(fusion.operands)
        body = self._body(fusion, fusion.called[0], {}, _bound(fusion, fusion.called[0], ports))
        outcome = self._evaluate(fusion, ports, partial(_fused, body))
        outcome.values = self._forward(node_id, outcome.values, body.results)
        scope = next((node.scope for node in reversed(body.working) if node.scope), "")
        return self._add(node_id, fusion, ports, outcome, frame, scope=scope)

    def _forward(self, node_id: str, values: Sequence[Value], sources: Sequence[Port]) -> tuple[Value, ...]:
        """Notes that a node's results are those of other nodes, and gives them with the contents of those."""
        self._forwarded[node_id] = sources
        originals = map(self.values.__getitem__, sources)
        return tuple(
            holding(value, original.contents) if value.shape == original.shape else value
            for value, original in zip(values, originals, strict=True)
        )

    def _loop(self, node_id: str, loop: Instruction, frame: Frame) -> list[Port]:
        """The loop's node stands first. It gives the carried values, and takes back what the body makes of them."""
        if len(loop.called) != 2:
            raise loop.error("expected a condition and a body")
        starts = _one_for_each_array(loop, frame.read(loop.operands))
        varying = set(range(len(starts))) - control.invariant_slots(loop)
        head = self._evaluate(loop, starts, lambda op: Result(op.handing_on("loop", _STEERS)))
        head.values = tuple(holding(one, None) if slot in varying else one for slot, one in enumerate(head.values))
        position = len(self.builder.nodes)
        carried = self._add(node_id, loop, starts, head, frame, varying=varying)

        test = self.add_region(f"{node_id}/test", frame.region, "test", node_id)
        body = self.add_region(f"{node_id}/body", frame.region, "body", node_id)
        condition = self._call(loop, loop.called[0], carried, frame.entering(loop, test, test))
        ends = _one_for_each_array(loop, self._call(loop, loop.called[1], carried, frame.entering(loop, body, body)))
        node = changed(self.builder.nodes[position], inputs=(*starts, *ends, *condition))
        self.builder.nodes[position] = node

        trips = self.trips(node_id, loop.name, lambda: control.trip_count(loop, node, self.values, self._maker))
        self.add_region(test, frame.region, "test", node_id, trips.runs + 1, trips.assumed)
        self.add_region(body, frame.region, "body", node_id, trips.runs, trips.assumed)
        values = self.values
        for port, end in zip(carried, ends, strict=True):
            if values[end].tensor.memory_space == "host":  # the body may have moved it there
                values[port] = on_host(values[port])
        return carried

    def _branch(self, node_id: str, branch: Instruction, frame: Frame) -> list[Port]:
        """In HLO each arm has an operand of its own. In MLIR it takes none, and uses the values around it."""
        selectors = frame.read(branch.operands[:1])
        if len(selectors) != 1 or not branch.called or len(branch.operands) - 1 not in (0, len(branch.called)):
            raise branch.error("expected a selector, its arms, and an operand for each arm or for none")
        selector = self.values[selectors[0]]
        taken = taken_arm(selector, len(branch.called), true_first=selector.dtype.family == "bool")
        assumed = f"branch {node_id!r} is decided by an assumed size" if selector.is_assumed else ""
        regions = [f"{node_id}/arm{number}" for number in range(len(branch.called))]
        self.add_arms(node_id, frame.region, regions, taken, assumed)
        arms = []
        for number, (region, arm) in enumerate(zip(regions, branch.called, strict=True)):
            arguments = frame.read(branch.operands[number + 1 : number + 2])
            results = self._call(branch, arm, arguments, frame.entering(branch, region, region))
            arms.append(_one_for_each_array(branch, results))

        count = len(arms[0])
        views = [(place % count, 1 + place) for place in range(count * len(arms))]
        operation = ops.free("branch", _STEERS, views=views)
        outcome = self._evaluate(branch, arms[taken or 0], lambda _: Result(operation))
        if taken is not None:
            outcome.values = self._forward(node_id, outcome.values, arms[taken])
        ports = [*selectors, *(port for arm in arms for port in arm)]
        return self._add(node_id, branch, ports, outcome, frame, varying=range(count))


def _fused(body: Body, op: Op) -> Result:
    check(len(body.results) == len(op.outputs), f"expected {len(body.results)} results, as its computation has")
    is_in_order = all(keeps_order(value.order, ()) for value in op.inputs[:1])
    return Result(fused(body, op.inputs, op.outputs, is_in_order=is_in_order))


def _argument(values: tuple[Value, ...]) -> Outcome[Value]:
    return Outcome(ops.argument(*[value.tensor for value in values]), values)


def _bound(caller: Instruction, callee: Computation, arguments: Sequence[Port]) -> dict[Instruction, list[Port]]:
    """Each parameter's share of the arguments: a tuple takes several."""
    bound, taken = {}, 0
    for parameter in callee.parameters:
        count = len(arrays(parameter.type))
        bound[parameter] = list(arguments[taken : taken + count])
        taken = taken + count
    if callee.parameters and taken != len(arguments):
        raise caller.error(f"expected {taken} arrays for {callee.name!r}, but found {len(arguments)}")
    return bound


def _one_for_each_array(instruction: Instruction, ports: list[Port]) -> list[Port]:
    if len(ports) != (count := len(arrays(instruction.type))):
        raise instruction.error(f"expected {count} arrays, as its type has, but found {len(ports)}")
    return ports
