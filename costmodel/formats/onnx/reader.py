"""From the bytes of a model to a graph."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, defs

from costmodel import limits, ops, units
from costmodel.errors import CostModelError, no_such, pick
from costmodel.formats.onnx.batch import PRODUCTS, SIZED_BY_LITERALS, NewBatch, refuse_time_as_batch
from costmodel.formats.onnx.control import expander
from costmodel.formats.onnx.inputs import Inputs
from costmodel.formats.onnx.interpreter import INITIALISER, TOO_DEEP, Frame, Functions, ModelInterpreter
from costmodel.formats.onnx.nodes import domain_of, nested
from costmodel.formats.onnx.values import text
from costmodel.formats.options import Options
from costmodel.graph import roles
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.graph import Dialect, Graph
from costmodel.graph.narrowing import narrowed
from costmodel.graph.node import Port
from costmodel.graph.tensor import Shape
from costmodel.interpreter.calls import Inlining, NestingError
from costmodel.ops.bookkeeping import graph_output

DIALECT = Dialect("ONNX", has_integer_kernels=True)
_OUTPUT = graph_output()
_LARGER_SIZE = 256
"""The size tried for open dimensions that 1 doesn't fit, as for an image that is pooled: it halves eight times."""


class _Reading(NamedTuple):
    """One pass over the model."""

    interpreter: ModelInterpreter
    tensors: Mapping[str, Port]
    outputs: list[Port]


def read_model(content: bytes, name: str, options: Options) -> Graph:
    if options.signature is not None:
        raise CostModelError("an ONNX model has one entry point, so there is no signature to choose (--signature)")
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        raise CostModelError("it starts as an ONNX model, but is cut short, damaged or nested too deep") from None
    if not model.graph.node and not model.graph.output:
        raise CostModelError("its graph has no nodes")
    keys = [(domain_of(one.domain), one.name, one.overload) for one in model.functions]
    functions = dict(zip(keys, model.functions, strict=True))
    if len(functions) < len(keys):
        raise CostModelError(f"it has several functions named {Counter(keys).most_common(1)[0][0][1]!r}")
    if _expanded_size(model, functions) > limits.NODES:
        raise CostModelError(f"with its calls inlined, it has more than the limit of {limits.NODES:,} nodes")

    reading = _read(name, model, functions, Inputs(model.graph, options), options)
    if reading.interpreter.has_mismatches and reading.interpreter.inputs.open:
        retry = _read(name, model, functions, Inputs(model.graph, options, _LARGER_SIZE), options)
        reading = reading if retry.interpreter.has_mismatches else retry
    interpreter = reading.interpreter
    inputs = reading.interpreter.inputs

    if options.batch and any(one.origin == "given" and one.value == options.batch for one in inputs.settings):
        resized = {name for name, value in inputs.values.items() if value.shape[:1] == (options.batch,)}
        refuse_time_as_batch(model.graph, resized)
    graph = interpreter.graph(
        *reading.outputs,
        settings=(*inputs.settings, *dict.fromkeys(interpreter.builder.settings)),
        warnings=(*inputs.warnings, *_warnings(model, interpreter)),
    )
    _refuse_unused_shapes(interpreter)
    if options.fetch:
        graph = narrowed(graph, [_fetched(graph, reading.tensors, wanted) for wanted in options.fetch])
    return roles.assign(graph, weight_op=INITIALISER, same_as=interpreter.origins)


def _opsets(model: ModelProto) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in model.opset_import}


def _read(name: str, model: ModelProto, functions: Functions, inputs: Inputs, options: Options) -> _Reading:
    if not model.opset_import:
        raise CostModelError("it names no opset: the file is cut short, or older than ONNX 1.0")
    builder = GraphBuilder(name, DIALECT, folds=bool(inputs.values))
    interpreter = ModelInterpreter(builder, options.trips, inputs, functions, expander)
    if inputs.replaced_batch and all(inputs.replaced_batch):
        interpreter.new_batch = NewBatch(
            *inputs.replaced_batch, lambda: _shapes(_read(name, model, functions, inputs.at_file_batch(), options))
        )
    frame = Frame({}, _opsets(model))
    for tensor, value in inputs.values.items():
        frame.tensors[tensor] = interpreter.add_value(frame, text(tensor), "Input", ops.argument(), value)
    try:
        results = interpreter.run_graph(model.graph, frame)
    except UnicodeDecodeError:
        raise CostModelError("it is damaged: one of its names is not UTF-8 text") from None
    outputs = [
        interpreter.add_value(frame, f"output:{text(info.name)}", "Output", _OUTPUT, interpreter.values[port], port)
        for info, port in zip(model.graph.output, results, strict=True)
    ]
    return _Reading(interpreter, frame.tensors, outputs)


def _shapes(reading: _Reading) -> dict[str, tuple[Shape, Shape]]:
    """Of the first operand and the result of each op that `NewBatch` asks about."""
    nodes = {node.id: node for node in reading.interpreter.builder.nodes}
    return {
        node.id: (nodes[node.inputs[0].node].outputs[node.inputs[0].output].shape, node.outputs[0].shape)
        for node in nodes.values()
        if node.op in SIZED_BY_LITERALS | PRODUCTS and node.inputs and node.outputs and node.operation.kind != "unknown"
    }


def _refuse_unused_shapes(interpreter: ModelInterpreter) -> None:
    inputs = interpreter.inputs
    nodes = [one.name for one in interpreter.builder.settings if one.option == "inputs"]
    if unused := inputs.node_shapes.keys() - set(map(inputs.node_key, nodes)):
        raise no_such("input", min(unused), [*map(text, inputs.values), *nodes])


def _expanded_size(model: ModelProto, functions: Functions) -> int:
    """Its nodes, counted before any call is expanded: each level of calls can double them."""
    if not functions or len(model.graph.node) > limits.NODES:
        return len(model.graph.node) + len(model.graph.initializer)
    names = {key: ".".join(filter(None, map(text, key))) for key in functions}
    bodies = {names[key]: function.node for key, function in functions.items()} | {"": model.graph.node}

    def contents(name: str) -> tuple[int, Iterable[str]]:
        callees = [names.get((domain_of(node.domain), node.op_type, node.overload)) for node in nested(bodies[name])]
        return len(callees), filter(None, callees)

    try:
        return Inlining(contents, 1 + limits.NESTING).nodes("")
    except NestingError as error:
        cycle = units.some([repr(name) for name in error.path[error.path.index(error.path[-1]) : -1]], most=5)
        raise CostModelError(f"its functions are recursive: {cycle}" if error.is_recursive else TOO_DEEP) from None


def _fetched(graph: Graph, tensors: Mapping[str, Port], name: str) -> str:
    """ONNX users know a place in a model by a tensor's name as often as by a node's."""
    name = pick("node", name, {*graph.by_id, *(node.name for node in graph.nodes), *map(text, tensors)})
    return tensors[name].node if name in tensors and name not in graph.by_id else graph.find(name).id


def _warnings(model: ModelProto, interpreter: ModelInterpreter) -> list[str]:
    found = []
    if (opset := _opsets(model).get("", 0)) > (latest := defs.onnx_opset_version()):
        found.append(f"The model uses opset {opset}; its ops are read as opset {latest} defines them.")
    if interpreter.external and any(node.operation.assumed for node in interpreter.builder.nodes):
        found.append(
            f"Shapes may depend on {units.some(interpreter.external)}, whose elements are not in this file. "
            "Save the model with small tensors inside it (size_threshold=1024)."
        )
    return found
