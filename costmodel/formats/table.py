"""The formats that can be read. A new one is one more row of `FORMATS`."""

import os
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from msgspec import Struct

from costmodel.errors import CostModelError
from costmodel.formats import config, foreign, onnx, pytorch, tensorflow, xla
from costmodel.formats.options import Options
from costmodel.formats.pytorch import trace
from costmodel.graph.graph import Graph
from costmodel.source import Source, open_source


class Format(Struct, frozen=True, kw_only=True):
    name: str
    recognises: Callable[[bytes], bool]
    """Whether a file's content is in this format."""
    read: Callable[[bytes, Source, Options], Graph]
    """Imports the format's libraries when it is called, since they are slow to load."""
    is_graph_file: Callable[[PurePosixPath], bool] = lambda member: False
    """Whether a member of a zip or folder is named like one of this format's graphs."""
    main_members: Callable[[Sequence[PurePosixPath]], list[PurePosixPath]] = lambda members: []
    """For a format whose models are whole folders: the graph of each such model among the members."""
    last_members: Callable[[Sequence[PurePosixPath]], list[PurePosixPath]] = lambda members: []
    """The members that stand for the model only if none is a graph."""
    companions: Mapping[str, tuple[str, ...]] = {}
    """Glob patterns: from the name of a graph's file to the other files of its model, which no output may replace."""


FORMATS = (
    Format(name="PyTorch", recognises=pytorch.recognises, read=pytorch.read, main_members=pytorch.main_members),
    Format(name="PyTorch trace", recognises=trace.recognises, read=trace.read, is_graph_file=trace.is_graph_file),
    Format(name="configuration", recognises=config.recognises, read=config.read, last_members=config.configurations),
    Format(name="XLA", recognises=xla.recognises, read=xla.read, is_graph_file=xla.is_graph_file),
    Format(
        name="ONNX",
        recognises=onnx.recognises,
        read=onnx.read,
        is_graph_file=onnx.is_graph_file,
        companions={"*.onnx": ("*.data", "*.onnx_data")},
    ),
    Format(  # last: its files have no signature, so it is tried on whatever no other format recognises
        name="TensorFlow",
        recognises=lambda content: True,
        read=tensorflow.read,
        is_graph_file=tensorflow.is_graph_file,
        main_members=tensorflow.main_members,
        companions={
            "saved_model.pb*": ("saved_model.pb*", "fingerprint.pb", "keras_metadata.pb", "variables/*", "assets/*"),
            "*.meta": ("*.index", "*.data-*"),
        },
    ),
)


def format_of(content: bytes) -> Format:
    return next(candidate for candidate in FORMATS if candidate.recognises(content))


def open_graph(source: str | os.PathLike[str] | bytes, name: str | None = None) -> Source:
    """The graph's own file, which for a zip or folder is one of its members."""
    return open_source(source, name, choose=_graph_members)


def model_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files on disk that make up a model: its graph's file and that one's companions."""
    try:
        path = open_graph(source).path
    except CostModelError:  # `load` reports it
        return []
    if path is None:
        return []
    found = [path]
    for candidate in FORMATS:
        for name, patterns in candidate.companions.items():
            if fnmatch(path.name.lower(), name):
                found += [file for pattern in patterns for file in path.parent.glob(pattern)]
    return found


def _graph_members(members: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    """The members that are graphs. Files that only look like graphs are ignored beside a whole model."""
    for candidate in FORMATS:
        if found := candidate.main_members(members):
            return found
    foreign.refuse_archive([str(member) for member in members])
    graphs = [member for member in members if any(candidate.is_graph_file(member) for candidate in FORMATS)]
    return graphs or [member for candidate in FORMATS for member in candidate.last_members(members)]
