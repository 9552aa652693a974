"""Runs the rules over a program: every shape, the small values that shapes depend on, trips and branches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

from costmodel import limits, ops
from costmodel.formats.tensorflow import frames
from costmodel.formats.tensorflow.frames import origin
from costmodel.formats.tensorflow.op import Op
from costmodel.formats.tensorflow.program import FlatNode, Loop, Program
from costmodel.formats.tensorflow.results import Results
from costmodel.formats.tensorflow.rules import rule_for
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.node import Node, Port
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed
from costmodel.graph.tensor import Shape
from costmodel.graph.work import Stored, parts_of
from costmodel.interpreter.assumed import Assumed, guessed, is_varying
from costmodel.interpreter.base import Interpreter, Outcome
from costmodel.interpreter.binding import Binding
from costmodel.interpreter.control import LoopNumbers, taken_arm
from costmodel.interpreter.counters import Counters
from costmodel.interpreter.rules import Result, apply_rule
from costmodel.ops.shapes import ShapeError

_FEW_OUTPUTS = 8


def infer(
    program: Program, binding: Binding, trips: Mapping[str, int], new_builder: Callable[[], GraphBuilder]
) -> "Inference":
    """If a loop's first trip changes a value's shape, infer again with the shape that it settles at."""
    settled: dict[Port, Shape] = {}
    latest = Inference(new_builder(), program, binding, trips, {})
    while latest.changes:
        if settled.keys() & latest.changes.keys():  # it keeps growing
            return Inference(new_builder(), program, binding, trips, {})
        settled |= latest.changes
        latest = Inference(new_builder(), program, binding, trips, settled)
    return latest


class Inference(Interpreter[Value]):
    def __init__(
        self,
        builder: GraphBuilder,
        program: Program,
        binding: Binding,
        trips: Mapping[str, int],
        settled: Mapping[Port, Shape],
    ) -> None:
        super().__init__(builder, trips)
        self.program = program
        self.binding = binding
        self._settled = settled
        self.outcomes: dict[str, Outcome[Value]] = {}
        self.outputs: dict[str, tuple[Value, ...]] = {}
        """Each node's results as its readers see them. Those of a loop differ from its outcome's once it has ended."""
        self.operations: list[Operation] = []
        """Those that the rules gave. Many nodes share each."""
        self.changes: dict[Port, Shape] = {}
        """The values whose shape a loop's first trip changes, and their next shapes."""
        self.shape_errors: dict[str, str] = {}
        """Why a node's operands don't fit, though their shapes are certain. A reason to refuse, if the node runs."""
        self.batch_reads: dict[str, tuple[int, int]] = {}
        """For each node that takes a fixed part of a new batch, how many entries it takes, and of how many."""
        self._counts: dict[str, int] = {}
        self.results = Results(program)
        self._listed_outputs = 0
        builder.settings += binding.settings
        builder.regions |= program.regions

        choices: dict[str, list[str]] = {}
        for owner, branch in program.branches.items():
            choices.setdefault(branch.choice.node, []).append(owner)
        for item in program.schedule:
            if isinstance(item, Loop):
                self._finish(item)
                continue
            self._infer(item)
            for owner in choices.get(item.id, ()):
                self._decide(owner)

    def runs(self, region: str, seen_from: str = "") -> int:
        """How often a region runs for each run of another, by the loops finished and the branches decided so far."""
        outer = self.program.enclosing(seen_from)
        return prod(self._counts.get(inner, 1) for inner in self.program.enclosing(region) if inner not in outer)

    def value(self, reader: FlatNode, port: Port) -> Value:
        outputs = self.outputs[port.node]
        if port.output >= len(outputs):
            raise reader.error(f"it reads output {port.output} of {port.node!r}, which has {len(outputs)}")
        return outputs[port.output]

    def _infer(self, node: FlatNode) -> None:
        operands = []
        for port in frames.forward_inputs(self.program, node) if node.inputs else ():
            operands.append(self.value(node, port))
        outcome = self.outcomes[node.id] = self.outcome((node.attributes, *operands), self._evaluate, node, operands)
        values = outcome.values
        if len(values) > _FEW_OUTPUTS:
            self._listed_outputs += len(values)
            if self._listed_outputs > limits.NODES:
                raise node.error(f"with it, the graph's lists of outputs pass the limit of {limits.NODES:,} tensors")
        if self._settled:
            shapes = (self._settled.get(Port(node.id, index)) for index in range(len(values)))
            values = tuple(
                replace(value, shape=shape, numbers=None) if shape else value
                for value, shape in zip(values, shapes, strict=True)
            )
        self.outputs[node.id] = values

    def _evaluate(self, node: FlatNode, operands: list[Value]) -> Outcome[Value]:
        if node.attributes.weight and not operands:  # most of a frozen graph's nodes, so they skip the rules
            weight = self.results.weight(node)
            return Outcome(ops.constant(changed(weight.tensor(), constant=True)), (weight,))
        op = Op(node, operands, self)
        _check_arity(op)
        try:
            result = apply_rule(rule_for(op), op)
            for part in parts_of(result.operation.work):
                if getattr(part, "elements", 0) < 0:
                    raise ShapeError("one of its sizes is negative")
            values = self.results.of(op, result)
        except ShapeError as problem:
            if not op.unknown_rank and not any(is_varying(*value.shape) for value in operands):
                self.shape_errors[node.id], op.is_reusable = str(problem), False
            result = Result(ops.unknown(f"its operands' shapes are guesses that don't fit: {problem}"))
            values = self.results.of(op, result)
        is_reusable = op.is_reusable and node.construct in ("", "call") and node.signature is not None
        self.operations.append(operation := _operation(op, result, values))
        return Outcome(operation, values, is_reusable)

    def _followed(self, port: Port) -> Value | None:
        """A value that may be a loop's counter. One that has a single element only by an assumed size is none."""
        values = self.outputs.get(port.node, ())[port.output :]
        return values[0] if values and (values[0].number() or not values[0].assumed) else None

    def _maker(self, port: Port) -> Node:
        flat = self.program.nodes[port.node]
        return Node(flat.id, flat.id, flat.op, tuple(flat.inputs), self.outcomes[flat.id].operation)

    def _finish(self, loop: Loop) -> None:
        counters = Counters(LoopNumbers(loop.carried, self._followed, self._maker).describe)
        owner = self.program.nodes.get(loop.name)
        name = owner.proto.name if owner and owner.construct == "loop" else loop.name
        trips = self.trips(loop.name, name, lambda: counters.trips(loop.name, loop.condition))
        count = Assumed(trips.runs) if trips.assumed else int(trips.runs)
        assumed = trips.assumed
        finals: dict[Port, Value] = {}
        for head, (_, following) in loop.carried.items():
            node = self.program.nodes[head.node]
            before = self.value(node, head)
            after = self.value(node, following)
            line = counters.line(head) if before.numbers is not None else None
            finals[head] = replace(before, numbers=(line.start + count * line.step,) if line else before.numbers)
            if before.rank != after.rank:
                self._keep_layout(head)
            if head in self._settled and not assumed:
                assumed = f"the first trip of loop {loop.name!r} has smaller tensors, but counts as the others"
            if before.shape != after.shape and not (before.assumed or after.assumed):
                if not assumed:
                    assumed = f"shapes change from trip to trip of loop {loop.name!r}; the first is counted for all"
                self.changes[head] = after.shape
                finals[head] = replace(after, shape=guessed(after.shape), numbers=None)
        self._hand_over(loop, finals)
        self._counts[loop.body] = count
        parent = self.program.regions[loop.body].parent
        self.add_region(loop.body, parent, "body", loop.name, int(count), assumed)
        self.add_region(loop.test, parent, "test", loop.name, int(count) + 1, assumed)

    def _keep_layout(self, head: Port) -> None:
        """A loop's value whose rank changes between trips can't take part in a change of layout."""
        outcome = self.outcomes[head.node]
        if layout := outcome.operation.layout:
            groups = tuple(group for group in layout.groups if head.output not in group.outputs)
            outcome.operation = changed(outcome.operation, layout=changed(layout, groups=groups))

    def _hand_over(self, loop: Loop, finals: Mapping[Port, Value]) -> None:
        """What follows a loop sees its last values: at a While's outputs, or at the false output of a Switch."""
        exits = [self.program.nodes[name].inputs[0] for name in loop.exits]
        for port in exits or finals:
            final = finals.get(origin(self.program, port))
            if final and (switch := self.outputs.get(port.node)):
                self.outputs[port.node] = (*switch[: port.output], final, *switch[port.output + 1 :])

    def _decide(self, owner: str) -> None:
        """Any true value takes an If's second arm."""
        branch = self.program.branches[owner]
        outputs = self.outputs[branch.choice.node][branch.choice.output :]
        if outputs and (choice := outputs[0].number()):
            taken = taken_arm(outputs[0], len(branch.arms), true_first=False)
            assumed = f"branch {owner!r} is decided by an assumed size or a default" if choice.assumed else ""
            self.add_arms(owner, self.program.regions[branch.arms[0]].parent, branch.arms, taken, assumed)
            self._counts |= {arm: int(number == taken) for number, arm in enumerate(branch.arms)}


def _check_arity(op: Op) -> None:
    node, arity = op.node, op.node.attributes.arity
    if arity not in (None, len(op.inputs)) and not node.construct and node.op not in frames.MERGES:
        raise node.error(f"it takes {arity} inputs, but has {len(op.inputs)}")


def _operation(op: Op, result: Result, values: Sequence[Value]) -> Operation:
    result.assumed = result.assumed or op.assumed
    folded = bool(values) and values[0].numbers is not None and None not in [v.numbers for v in (*values, *op.inputs)]
    operation = result.finished([value.tensor() for value in values], folded=folded)
    if operation.is_stateful != (is_stateful := _is_stateful(op, operation)):
        operation = changed(operation, is_stateful=is_stateful)
    if operation.indices and (op.assumed or op.unknown_rank or op.guessed_argument):
        return ops.without_indices(operation)
    return ops.with_fitting_indices(operation, op.inputs)


def _is_stateful(op: Op, operation: Operation) -> bool:
    """As the registry says. But it also says so of every op on a variable, which for us is one of the operands."""
    if not (op.node.signature and op.node.signature.stateful) or isinstance(operation.work, Stored):
        return False
    return not (operation.views or operation.updates or op.name.startswith("ResourceGather"))
