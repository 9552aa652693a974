"""From a TensorFlow file's content to a graph."""

from functools import partial

from costmodel.formats.options import Options
from costmodel.formats.tensorflow import containers, inputs
from costmodel.formats.tensorflow.assemble import add_nodes
from costmodel.formats.tensorflow.flatten import flatten, signature_inputs
from costmodel.formats.tensorflow.inference import infer
from costmodel.formats.tensorflow.node_defs import ADAPTER_OPS
from costmodel.graph import roles
from costmodel.graph.builder import GraphBuilder
from costmodel.graph.graph import Dialect, Graph
from costmodel.interpreter.binding import bind_inputs
from costmodel.source import Source


def read_model(content: bytes, source: Source, options: Options) -> Graph:
    model = containers.parse(content)
    entry = model.entry_point(options.signature)
    signature = model.signatures[entry] if entry else None
    program = flatten(model.graph_def, signature, options.fetch)
    inputs.classify_placeholders(program)
    version = model.graph_def.versions.producer
    binding = bind_inputs(
        inputs.declared_inputs(program, signature_inputs(signature), version, options.inputs), options
    )
    dialect = Dialect(f"TensorFlow {model.kind}", ADAPTER_OPS, has_grappler=True)
    # Without any input, some constant stands for the data, and what is computed from it is the step.
    new_builder = partial(GraphBuilder, source.name, dialect, folds=bool(binding.inputs))
    inference = infer(program, binding, options.trips, new_builder)
    add_nodes(inference)

    warnings = [*model.warnings, *binding.warnings]
    if inference.results.overruled and any(one[1:] == ("batch", 1, "assumed") for one in binding.settings):
        node, size = inference.results.overruled
        warnings.append(
            f"From node {node!r} on, the file's recorded leading size of {size:,} is used, not a batch of 1."
        )
    if entry and entry != containers.DEFAULT_SIGNATURE and not options.signature and len(model.signatures) > 1:
        warnings.append(f"The model has no {containers.DEFAULT_SIGNATURE}; this is signature {entry!r} (--signature).")
    graph = inference.graph(
        *program.outputs,
        signatures=tuple(sorted(model.signatures, key=lambda name: name != entry)),
        warnings=tuple(warnings),
        writer=partial(_write, source, options),
    )
    # A frozen graph's weights are all its constants. One in a function counts once, however often that is called.
    inlined = (node for node in program.nodes.values() if node.function and node.op == "Const")
    copies = {node.id: (node.function, node.proto.name) for node in inlined}
    return roles.assign(graph, weight_op="Const", same_as=copies)


def _write(source: Source, options: Options, graph: Graph, text: bool) -> bytes:
    from costmodel.formats.tensorflow.writer import write

    return write(source, options, graph, text)
