"""Finds the GraphDef in whatever TensorFlow wrapped it in: a SavedModel, a MetaGraph, an event file, or nothing."""

import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2

from costmodel.errors import CostModelError, pick
from costmodel.formats.tensorflow import schema
from costmodel.formats.tensorflow.registry import Proto
from costmodel.formats.tensorflow.weightless import without_weights

DEFAULT_SIGNATURE = "serving_default"

_FIELD = re.compile(r"^[ \t]*+(\w++)\s*+:?\s*+[{<\[]|^(saved_model_schema_version)", re.MULTILINE)
_SAVED_MODEL_FIELDS = ("saved_model_schema_version", "meta_graphs")
_META_GRAPH_FIELDS = ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def")
_GRAPH_FIELDS = ("node", "library", "versions")
_NOT_A_GRAPH = "this is not a graph in a format that we read, or it is cut short"


class Model(NamedTuple):
    kind: str
    graph_def: Proto
    signatures: dict[str, Proto]
    warnings: tuple[str, ...] = ()

    def entry_point(self, wanted: str | None) -> str | None:
        """The name of the signature to estimate, if the file has any."""
        if wanted is not None:
            return pick("signature", wanted, self.signatures)
        return DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in self.signatures else min(self.signatures, default=None)


def parse(content: bytes, *, weights: bool = False) -> Model:
    """Without `weights`, the large constants of a text file may be left out."""
    if content[12:13] == b"\x09" and content[4:8] == b"\0\0\0\0":  # a record's 64-bit length, then an Event's wall time
        return _from_events(content)
    if not (control := re.search(rb"[\x00-\x08\x0e-\x1f]", content[:4096])):
        return _from_text(content if weights else without_weights(content))
    kinds = [meta_graph_pb2.MetaGraphDef, graph_pb2.GraphDef]
    if not content.startswith(b"\n"):  # no SavedModel starts so, and trying would copy the whole file
        kinds.insert(0, schema.saved_model())
    for kind in kinds:
        if model := _from_binary(kind, content):
            return model
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise CostModelError("this is UTF-16 text; save it as UTF-8")
    if re.search(rb"node\s*{", content[:4096]):
        line = content.count(b"\n", 0, control.start()) + 1
        raise CostModelError(f"line {line}: a text graph can't hold the control character {control[0][0]:#04x}")
    raise CostModelError(_NOT_A_GRAPH)


def _from_binary(kind: Proto, content: bytes) -> Model | None:
    try:
        model = _unwrap(kind.FromString(content))
    except DecodeError:
        return None
    first = model.graph_def.node[:100]  # another message may parse as a graph, but its nodes then have no ops
    return model if first and all(node.op for node in first) else None


def _from_text(content: bytes) -> Model:
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace").read()
    fields = (found[1] or found[2] for found in _FIELD.finditer(text))
    first = next((name for name in fields if name in _SAVED_MODEL_FIELDS + _META_GRAPH_FIELDS + _GRAPH_FIELDS), None)
    if first is None:
        raise CostModelError(f"{_NOT_A_GRAPH}; a text GraphDef is a list of entries like node {{ name: … op: … }}")
    kind = graph_pb2.GraphDef if first in _GRAPH_FIELDS else meta_graph_pb2.MetaGraphDef
    message = (schema.saved_model() if first in _SAVED_MODEL_FIELDS else kind)()
    try:
        text_format.MergeLines(text.split("\n"), message)
    except text_format.ParseError as error:
        cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error)).replace("tensorboard.", "")
        raise CostModelError(f"line {error.GetLine() or 1}: {cause[:200]}") from None
    except RecursionError:
        raise CostModelError("its messages are nested too deeply") from None
    model = _unwrap(message)
    if not model.graph_def.node:
        raise CostModelError("the graph has no nodes")
    return model


def _unwrap(message: Proto) -> Model:
    kind = message.DESCRIPTOR.name
    if kind == "GraphDef":
        return Model(kind, message, {})
    meta_graphs = list(message.meta_graphs) if kind == "SavedModel" else [message]
    if not meta_graphs:
        return Model(kind, graph_pb2.GraphDef(), {})
    chosen = next((meta for meta in meta_graphs if "serve" in meta.meta_info_def.tags), meta_graphs[0])
    tags = ", ".join(chosen.meta_info_def.tags)
    warning = f"The file holds {len(meta_graphs)} graphs; this is the one tagged {tags!r}."
    warnings = (warning,) if len(meta_graphs) > 1 else ()
    signatures = {name: entry for name, entry in chosen.signature_def.items() if not name.startswith("__")}
    return Model(kind.removesuffix("Def"), chosen.graph_def, dict(sorted(signatures.items())), warnings)


def _from_events(content: bytes) -> Model:
    """The last graph that was logged or traced."""
    from tensorboard.compat.proto import config_pb2, event_pb2  # slow to import

    graphs, plugins = [], set[str]()
    try:
        for record in _records(content):
            event = event_pb2.Event.FromString(record)
            if logged := event.graph_def:
                graphs = [graph_pb2.GraphDef.FromString(logged)]
            elif logged := event.meta_graph_def:
                graphs = [meta_graph_pb2.MetaGraphDef.FromString(logged).graph_def]
            for value in event.summary.value:
                plugins.add(plugin := value.metadata.plugin_data.plugin_name)
                if plugin.startswith("graph_run_metadata"):
                    traces = map(config_pb2.RunMetadata.FromString, value.tensor.string_val)
                    graphs = [one.pre_optimization_graph for trace in traces for one in trace.function_graphs] or graphs
    except DecodeError:
        raise CostModelError("this event file is damaged") from None
    if graphs:
        return Model("event file", max(graphs, key=lambda graph: graph.ByteSize()), {})
    if "graph_keras_model" in plugins:
        raise CostModelError('this event file holds Keras layers, not a graph. Export one: model.export("saved_model")')
    raise CostModelError(
        "this event file holds no graph, or it is cut short. "
        "Log one with tf.summary.graph(function.get_concrete_function(x).graph)"
    )


def _records(content: bytes) -> Iterator[memoryview]:
    """A TFRecord is a length, its checksum, the data, and its checksum. A log still being written may end early."""
    start = 0
    while start + 12 <= len(content):
        (length,) = struct.unpack_from("<Q", content, start)
        if start + 12 + length > len(content):
            return
        yield memoryview(content)[start + 12 : start + 12 + length]
        start += length + 16
