"""Nodes that only hand values on: identities, calls, loops and branches. Their bodies are nodes of their own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from costmodel import ops
from costmodel.formats.tensorflow import frames
from costmodel.formats.tensorflow.frames import is_invariant
from costmodel.formats.tensorflow.op import Op, rule
from costmodel.formats.tensorflow.rules.sources import declared
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.layout import LayoutRule
from costmodel.graph.node import Port
from costmodel.interpreter.assumed import guessed
from costmodel.interpreter.control import STEERS, joining, taken_arm
from costmodel.interpreter.rules import Result, Rule
from costmodel.ops import layouts

_PASSES = "it only hands a value on"
_JAX_PROGRAM = (
    "it holds a JAX program as bytecode, so all of that program's arithmetic is missing from this estimate. "
    'For a Keras model, run model.save("model.keras"), and then with KERAS_BACKEND=tensorflow set: '
    'keras.models.load_model("model.keras", compile=False).export("saved_model"). '
    "For a JAX function, give a file with the text of jax.jit(function).lower(*arguments).as_text()"
)


@rule("Identity RefIdentity StopGradient PreventGradient Snapshot GuaranteeConst Print LoopCond DebugGradientIdentity")
@rule(frames.ENTERS, frames.EXITS, frames.NEXT_ITERATIONS)
def identity(op: Op) -> Result:
    layout = None if op.name.startswith("Ref") else layouts.agnostic(op.x.rank, grappler=op.name != "Print")
    operation = replace(ops.identity(op.x), kind="stop_gradient") if op.name == "StopGradient" else ops.identity(op.x)
    return Result(operation, [op.x], _rigid(layout, [0] if op.name in frames.EXITS else []))


def _rigid(layout: LayoutRule | None, inputs: Iterable[int]) -> LayoutRule | None:
    """TensorFlow knows a loop by its Enter, Merge, Switch, Exit and NextIteration nodes being directly connected."""
    return layout and replace(layout, rigid=tuple(inputs))


def _joining(op: Op, kind: str, outputs: Sequence[Value], sources: Sequence[Sequence[int]]) -> Result:
    """Output i is one of the operands at `sources[i]`. A variable's layout can't change."""
    ranks = [0 if value.variable else value.rank for value in outputs]
    operation = joining(kind, sources, ranks, op.inputs, STEERS if kind in EXPANDED else _PASSES)
    return Result(operation, outputs, operation.layout)


@rule("IdentityN")
def identities(op: Op) -> Result:
    result = _joining(op, op.node.construct or "identities", op.inputs, [[at] for at in range(len(op.inputs))])
    if result.layout and not op.node.construct:
        result.layout = replace(result.layout, sources=tuple(range(len(op.inputs))))
    return result


def _loop(op: Op) -> Result:
    loop, count = op.program.loops[op.node.id], len(op.inputs)
    heads = [
        value if is_invariant(op.program, loop, Port(op.node.id, index)) else value.marked()
        for index, value in enumerate(op.inputs)
    ]
    return _joining(op, "loop", heads, [[index, count + index] for index in range(count)])


def _branch(op: Op) -> Result:
    arms = len(op.program.branches[op.node.id].arms)
    count = (len(op.inputs) - 1) // arms
    inputs = [[1 + arm * count + index for arm in range(arms)] for index in range(count)]
    if (taken := taken_arm(op.x, arms, true_first=False)) is None:
        outputs = [_either([op[index] for index in indices]) for indices in inputs]
    else:
        outputs = [op.inputs[indices[taken]] for indices in inputs]
    return _joining(op, "branch", outputs, inputs)


def _either(options: Sequence[Value]) -> Value:
    """The largest of the values that a branch can give. An arm that has no use for a result gives a dummy."""
    real = [
        value
        for value in options
        if not value.unknown_rank and (not value.handle or value.handle.components or value.handle.element)
    ]
    chosen = max(real or options, key=lambda value: value.elements)
    if any(value.shape != chosen.shape for value in real):
        return replace(chosen, shape=guessed(chosen.shape), numbers=None)
    same = all(value.numbers is not None and value.numbers == chosen.numbers for value in real)
    return chosen if same and len(real) == len(options) else chosen.marked()


@rule(frames.SWITCHES)
def switch(op: Op) -> Result:
    outputs = range(len(op.dtypes))
    layout = None if op.name.startswith("Ref") else layouts.agnostic(op.x.rank, outputs=outputs)
    is_in_loop = op.program.nodes[op.node.inputs[1].node].op == "LoopCond"
    operation = ops.free("switch", _PASSES, views=[(output, 0) for output in outputs])
    return Result(operation, [op.x for _ in outputs], _rigid(layout, [0] if is_in_loop else []))


@rule(frames.MERGES)
def merge(op: Op) -> Result:
    head = Port(op.node.id)
    regions = (op.program.regions[region] for region in op.program.enclosing(op.node.region)[:-1])
    loops = (op.program.loops[region.owner] for region in regions if region.kind != "arm")
    loop = next((loop for loop in loops if head in loop.carried), None)
    if loop:
        value = op.x if is_invariant(op.program, loop, head) else op.x.marked()
    else:
        ports = frames.forward_inputs(op.program, op.node)
        live = [
            value for port, value in zip(ports, op.inputs, strict=True) if op.runs(frames.region_of(op.program, port))
        ]
        value = _either(live or op.inputs)
    every = range(len(op.node.inputs))
    result = _joining(op, "merge", [value], [every])
    result.layout = replace(result.layout, sources=tuple(every)) if result.layout and op.name == "Merge" else None
    result.layout = _rigid(result.layout, every if loop else ())
    return result


@rule("XlaCallModule")
def call_module(op: Op) -> Result:
    """Its program is MLIR bytecode in a versioned dialect, which only XLA's own libraries decode."""
    outputs = [declared(dtype, shape) for dtype, shape in zip(op.dtypes, op.attr("Sout"), strict=True)]
    return Result(ops.unknown(_JAX_PROGRAM), outputs)


@rule("ToBool")
def to_bool(op: Op) -> Result:
    operation = ops.free("to_bool", "it only tests a condition")
    return Result(operation, [()], fold=lambda data: data if data.ndim == 0 else data.size > 0)


EXPANDED: dict[str, Rule[Op]] = {"call": identities, "loop": _loop, "branch": _branch}
