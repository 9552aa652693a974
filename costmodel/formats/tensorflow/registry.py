"""TensorFlow's datatypes and op signatures. `scripts/make_op_table.py` generates the table."""

import gzip
from collections.abc import Collection
from functools import cache, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto import op_def_pb2, types_pb2

from costmodel.graph.tensor import DType, dtype_named

Proto = Any
"""A protocol buffer message. The generated classes carry no types."""

RESOURCE = DType("resource", 0, "opaque")
VARIANT = DType("variant", 0, "opaque")
_DTYPE_NAMES = {number: name for name, number in types_pb2.DataType.items() if number}

_REFERENCE = 100  # DT_FLOAT_REF is DT_FLOAT + 100
_OPAQUE = {dtype.name: dtype for dtype in (RESOURCE, VARIANT)}
# Ops of private builds, which no public registry has, and the op that each one is a copy of.
_STAND_INS = {"QuantizedSigmoid": "QuantizedRelu", "QuantizedMatMulV2": "QuantizedMatMul"}


class Argument(NamedTuple):
    """The fields of an `OpDef.ArgDef` that we read."""

    name: str
    type: int
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool


class Signature(NamedTuple):
    inputs: list[Argument]
    outputs: list[Argument]
    defaults: dict[str, Proto]
    stateful: bool


@lru_cache(maxsize=256)
def dtype_of(code: int) -> DType | None:
    if code % _REFERENCE not in _DTYPE_NAMES:
        return None
    name = _DTYPE_NAMES[code % _REFERENCE].removeprefix("DT_").lower()
    dtype = _OPAQUE.get(name) or dtype_named(name)
    return dtype._replace(family="quantised") if name.startswith("q") else dtype


@cache
def code_of(dtype: DType) -> int:
    return next(int(code) for code in types_pb2.DataType.values() if code and dtype_of(code) == dtype)


@cache
def _table() -> dict[str, Proto]:
    content = gzip.decompress((Path(__file__).parent / "op_table.pb.gz").read_bytes())
    return {op.name: op for op in op_def_pb2.OpList.FromString(content).op}


def op_names() -> Collection[str]:
    return _table().keys()


@lru_cache(maxsize=4096)
def signature(op: str) -> Signature | None:
    found = _table().get(_STAND_INS.get(op, op))
    return None if found is None else signature_of(found)


def signature_of(op_def: Proto) -> Signature:
    defaults = {attr.name: attr.default_value for attr in op_def.attr if attr.HasField("default_value")}
    inputs, outputs = (
        [Argument(*attrgetter(*Argument._fields)(argument)) for argument in arguments]
        for arguments in (op_def.input_arg, op_def.output_arg)
    )
    return Signature(inputs, outputs, defaults, op_def.is_stateful)


def plain(attr: Proto) -> Any:
    """An attribute as a Python value: text for bytes, a list for a list, messages as they are."""
    kind = attr.WhichOneof("value")
    if kind == "list":
        values = [item for _, items in attr.list.ListFields() for item in items]
        return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in values]
    return attr.s.decode(errors="replace") if kind == "s" else getattr(attr, kind) if kind else None


def dims_of(shape: Proto) -> tuple[int | None, ...] | None:
    """A TensorShapeProto's sizes, with None for an unknown one. None altogether for an unknown rank."""
    if shape is None or getattr(shape, "unknown_rank", True):
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)
