"""Ops that run on the host: input pipelines, text, tables, savers, summaries and checks. Only their shapes matter."""

import re
from functools import lru_cache
from operator import attrgetter

from costmodel import ops
from costmodel.formats.tensorflow import inputs
from costmodel.formats.tensorflow.op import RULES, Op, rule
from costmodel.formats.tensorflow.rules.sources import declared, fed
from costmodel.formats.tensorflow.values import Value
from costmodel.graph.record import changed
from costmodel.graph.tensor import STRING, Shape
from costmodel.graph.work import Free, Stored
from costmodel.interpreter.assumed import Varying, derived_from
from costmodel.interpreter.rules import Result, Rule

INITIALISER = "it only initialises or restores a variable"
PIPELINE = "it is part of the input pipeline"
_TEXT = "it works on strings, which only the host can"
_DTYPE = attrgetter("dtype")
_FAMILIES = {
    PIPELINE: r"Dataset|Iterator|Queue|Reader|Barrier|Stage$|Unstage|^Parse|^Decode|^Infeed|^RecordInput|SeedGenerator"
    r"|^Dummy|^AudioSpectrogram$|^Mfcc$|^ReadFile$|^MatchingFiles$|ThreadPoolHandle|StatsAggregator",
    "it saves or restores a checkpoint": r"^Save(V2|Slices)?$|^Restore|^MergeV2Checkpoints$|^Sharded|^LoadAndRemap",
    "it writes a summary": r"Summary|^ImportEvent$|^Timestamp$",
    "it looks up or fills a table on the host": r"Table",
    INITIALISER: r"^VarIsInitializedOp$|^IsVariableInitialized$",
    "it checks or prints on the host": r"^Assert$|^PrintV2$|^Abort$",
}
_SAME_SHAPE = (
    "AsString StringLower StringUpper StringStrip StringLength StringToNumber StringToHashBucket "
    "StringToHashBucketFast StringToHashBucketStrong RegexReplace StaticRegexReplace RegexFullMatch "
    "StaticRegexFullMatch Substr EncodeBase64 DecodeBase64"
)
_SCALAR = (
    "VarIsInitializedOp IsVariableInitialized ShardedFilename QueueSize QueueSizeV2 LookupTableSize LookupTableSizeV2 "
    "ScalarSummary HistogramSummary ImageSummary AudioSummaryV2 TensorSummaryV2 MergeSummary "
    "IteratorToStringHandle ReadFile"
)
_DECODING_IMAGES = "DecodeJpeg DecodePng DecodeBmp DecodeAndCropJpeg"


@lru_cache(maxsize=4096)
def _family(name: str) -> str:
    return next((reason for reason, pattern in _FAMILIES.items() if re.search(pattern, name)), "")


def wrap(op: Op, shapes: Rule[Op] | None) -> Rule[Op] | None:
    """The rule for an op, with its work turned to host work if that is where it runs."""
    reason = _family(op.name) if op.node.signature else ""
    if not reason and STRING not in op.dtypes and STRING not in map(_DTYPE, op.inputs):
        return shapes
    if not reason and shapes is None and not op.node.signature:
        return None  # a custom op: nothing says what it does besides reading strings

    def on_host(op: Op) -> Result:
        result = shapes(op) if shapes else _shapes()
        if not reason and isinstance(result.operation.work, Stored | Free):
            return result
        return changed(result, operation=ops.host(reason or _TEXT).giving(result.operation.outputs), layout=None)

    return on_host


def _shapes(*outputs: Shape | Value) -> Result:
    return Result(ops.host(""), outputs)


@rule("ParseExample ParseExampleV2 ParseSingleExample")
def parse(op: Op) -> Result:
    """Sparse and ragged features are taken to have one value for each example."""
    batch = op.x.shape
    sparse = len(op.attr("sparse_types"))
    stored = Varying(op.x.elements)
    dense = [batch + declared(STRING, shape).shape for shape in op.attr("dense_shapes")]
    ragged = len(op.attr("ragged_value_types", []))
    rank = len(batch) + 1
    return _shapes(
        *[(stored, rank)] * sparse, *[(stored,)] * sparse, *[(rank,)] * sparse, *dense,
        *[(stored,)] * ragged, *[(op.x.elements + 1,)] * ragged,
    )  # fmt: skip


@rule("DecodeWav")
def decode_audio(op: Op) -> Result:
    sizes = op.attr("desired_samples"), op.attr("desired_channels")
    return _shapes(tuple(size if size > 0 else Varying(1) for size in sizes))


@rule("AudioSpectrogram")
def spectrogram(op: Op) -> Result:
    samples, channels = op.ranked(0, 2)
    window = op.attr("window_size")
    least = 1 if isinstance(samples, Varying) else 0
    frames = derived_from(max(1 + (samples - window) // op.attr("stride"), least), samples)
    return _shapes((channels, frames, (1 << (window - 1).bit_length()) // 2 + 1))


RULES.add({
    " ".join(inputs.FEEDERS): lambda op: _shapes(*(fed(op, output) for output in range(len(op.dtypes)))),
    _SAME_SHAPE: lambda op: _shapes(op.x.shape),
    _SCALAR: lambda _: _shapes(()),
    "StringJoin": lambda op: _shapes(op.broadcast(*(value.shape for value in op.inputs))),
    "StringSplit StringSplitV2": lambda op: _shapes((Varying(op.x.elements), 2), (Varying(op.x.elements),), (2,)),
    "LookupTableFind LookupTableFindV2": lambda op: _shapes(op[1].shape + op[2].shape),
    _DECODING_IMAGES: lambda op: _shapes((Varying(1), Varying(1), op.attr("channels") or Varying(3))),
    "Mfcc": lambda op: _shapes((*op.ranked(0, 3)[:2], op.attr("dct_coefficient_count"))),
})  # fmt: skip
