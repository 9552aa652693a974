"""The counts of one run of an operation."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache

from costmodel.cost import arithmetic, traffic
from costmodel.cost.formula import ZERO, Formula, total
from costmodel.graph import work as kinds
from costmodel.graph.layout import Permutation, keeps_order
from costmodel.graph.operation import Operation
from costmodel.graph.record import changed, record
from costmodel.graph.tensor import FLOAT32, DType, Tensor


class Category(StrEnum):
    """A fused op takes the first of these that any of its parts has."""

    CONVOLUTION = "convolution"
    MATMUL = "matmul"
    NORMALISATION = "normalisation"
    POOLING = "pooling"
    REDUCTION = "reduction"
    ELEMENTWISE = "elementwise"
    MOVEMENT = "data movement"
    COMMUNICATION = "communication"
    WAITING = "waiting"
    """For a serving engine, or for a pipeline's other stages."""
    UNKNOWN = "unknown"
    FREE = "free"
    HOST = "host"


@record
class Counts:
    category: Category
    dtype: DType = FLOAT32
    """The type that the arithmetic runs in."""
    macs: Formula = ZERO
    useful_macs: Formula = ZERO
    flops: Formula = ZERO
    bytes: Formula = ZERO
    network_bytes: Formula = ZERO
    remark: str = ""
    """Why something isn't counted."""
    host_bytes: Formula = ZERO
    """What it reads from and writes to the host's memory."""


_STORED = {
    kinds.Role.PARAMETER: "a parameter",
    kinds.Role.BUFFER: "a part of the model that isn't trained",
    kinds.Role.CACHE: "a cache that one step hands to the next",
    kinds.Role.OPTIMISER_STATE: "optimiser state",
    kinds.Role.MASTER_WEIGHT: "a master weight",
    kinds.Role.INPUT: "an input of the graph",
    kinds.Role.LITERAL: "a literal",
}
_CATEGORIES: dict[type, Category] = {
    kinds.Collective: Category.COMMUNICATION,
    kinds.Normalisation: Category.NORMALISATION,
    kinds.Pooling: Category.POOLING,
    kinds.Reduction: Category.REDUCTION,
    kinds.Elementwise: Category.ELEMENTWISE,
    kinds.Unknown: Category.UNKNOWN,
}
_RANKING = [Category.COMMUNICATION, *Category]
"""A node with several kinds of work goes by the first of these. An all-reduce adds too, but is communication."""


def count(operation: Operation, operands: Sequence[Tensor]) -> Counts:
    work = operation.work
    if type(work) is kinds.Stored:
        return _of_stored(work.role)
    if isinstance(work, kinds.Free):
        return Counts(Category.FREE, remark=work.reason)
    if type(work) is kinds.Host:
        return Counts(Category.HOST, remark=work.reason)
    permutation = work.permutation if isinstance(work, kinds.Movement) else None
    if permutation is not None and (why := free_transpose(operands[0], permutation)):
        return Counts(Category.FREE, remark=why)

    touched = traffic.accesses(operation, operands)
    category, dtype, remark, flops = None, None, "", []
    macs = useful_macs = sent = ZERO
    for part in kinds.parts_of(work):
        category = min(category, _category(part), key=_RANKING.index) if category else _category(part)
        if isinstance(part, kinds.Contraction):
            every, useful, twice = arithmetic.contraction(part)
            dtype, macs, useful_macs = dtype or part.dtype, macs + every, useful_macs + useful
            flops.append(twice)
        elif isinstance(part, kinds.Collective):
            sent += traffic.network_bytes(part)
        elif isinstance(part, kinds.Unknown):
            remark = remark or part.reason
        else:
            flops.append(arithmetic.flops(part))
    moved, dtype = traffic.memory_bytes(touched), dtype or _dtype_of_largest(touched)
    counts = Counts(category or Category.MOVEMENT, dtype, macs, useful_macs, total(flops), moved, sent, remark)
    if len(moved.terms) < len(touched):
        return changed(counts, host_bytes=traffic.memory_bytes(touched, "host"))
    return counts


@cache
def _of_stored(role: kinds.Role) -> Counts:
    return Counts(Category.FREE, remark=f"{_STORED[role]}; the ops that read it pay for that")


def _dtype_of_largest(touched: Sequence[traffic.Accessed]) -> DType:
    dtype = touched[0][1].dtype if touched else FLOAT32
    for _, tensor, _ in touched:
        if tensor.dtype != dtype:
            return max(touched, key=lambda access: access[1].bytes)[1].dtype
    return dtype


def free_transpose(tensor: Tensor, permutation: Permutation) -> str:
    """Why transposing this tensor costs nothing, or "" if it does cost."""
    if tensor.constant:
        return "it transposes a constant, which is done once, before the step"
    if keeps_order(permutation, [axis for axis, size in enumerate(tensor.shape) if size == 1]):
        return "it moves only axes of size 1, so no element changes place"
    return ""


def _category(work: kinds.Work) -> Category:
    if isinstance(work, kinds.Contraction):
        return Category.CONVOLUTION if work.is_convolution else Category.MATMUL
    return _CATEGORIES.get(type(work), Category.MOVEMENT)
