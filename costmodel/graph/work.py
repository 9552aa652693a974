"""The kinds of work. Each op is one of them, and `costmodel.cost` counts them."""

from enum import StrEnum
from functools import lru_cache
from math import gcd
from operator import attrgetter
from typing import Literal, final

from costmodel.graph.record import record
from costmodel.graph.tensor import DType

_WINDOW = attrgetter("window")


@record
class Window:
    """A window sliding along one axis of `input` positions, in XLA's terms."""

    input: int
    size: int
    stride: int = 1
    pad_low: int = 0
    pad_high: int = 0
    lhs_dilate: int = 1
    rhs_dilate: int = 1
    reversal: bool = False

    @property
    def extent(self) -> int:
        return (self.input - 1) * self.lhs_dilate + 1 if self.input else 0

    @property
    def output(self) -> int:
        """How many places the window stops at."""
        span = (self.size - 1) * self.rhs_dilate + 1
        room = self.extent + self.pad_low + self.pad_high - span
        return room // self.stride + 1 if room >= 0 else 0

    @property
    def useful_taps(self) -> int:
        """How many (stop, tap) pairs land on an input element, not on padding or a dilation hole."""
        return _useful_taps(self)


@lru_cache(maxsize=1024)
def _useful_taps(window: Window) -> int:
    shared = gcd(window.stride, window.lhs_dilate)
    period = window.lhs_dilate // shared
    total, last_stop = 0, window.output - 1
    for tap in range(window.size):
        offset = tap * window.rhs_dilate - window.pad_low  # at stop o, the tap is over position o × stride + offset
        first = max(0, -(offset // window.stride))
        last = min(last_stop, (window.extent - 1 - offset) // window.stride)
        if offset % shared == 0 and first <= last:
            phase = -offset // shared * pow(window.stride // shared, -1, period) % period
            total += (last - phase) // period - (first - 1 - phase) // period
    return total


class AxisRole(StrEnum):
    BATCH = "batch"
    CONTRACTING = "contracting"
    LHS = "lhs_non_contracting"
    RHS = "rhs_non_contracting"
    SPATIAL = "spatial"


@record
class Axis:
    """One index of a contraction, and its place in the operands and the result (-1 where it has none).

    A spatial axis stands for two loops: `size` stops, and `window.size` taps at each.
    """

    name: str
    role: AxisRole
    size: int
    lhs: int = -1
    rhs: int = -1
    output: int = -1
    window: Window | None = None
    spatial_dim: int = -1
    masked: bool = False
    """It is one of the two axes, queries and keys, over which a mask hides some pairs."""


@record
class Contraction:
    """A matmul, einsum or convolution: one multiply-add for every combination of its axes.

    A gradient (so also a transposed convolution) is described by the axes of its forward op.
    With `groups`, the contracting axis has the size of one group's input channels.
    """

    axes: tuple[Axis, ...]
    dtype: DType
    groups: int = 1
    gradient: Literal["lhs", "rhs"] | None = None
    visible_pairs: int | None = None
    """How many pairs of positions on its two `masked` axes aren't hidden. Kernels skip the others."""
    experts: int = 1
    """The right operand is a stack of this many matrices, and each row meets one of them."""

    @property
    def is_convolution(self) -> bool:
        return any(map(_WINDOW, self.axes))

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and all(axis.size == 1 for axis in self.axes if axis.role is AxisRole.CONTRACTING)


@record
class GeneralConvolution(Contraction):
    """XLA's convolution. Its windows may only encode a dot, and it may split its batch into groups."""

    batch_groups: int = 1
    """Each group of the left operand's batch meets its own share of the output features."""

    @property
    def is_convolution(self) -> bool:
        """A 1 × 1 convolution of an image has the roles of a dot, but is a convolution here as in every format."""
        roles = [axis.role for axis in self.axes if axis.window]
        is_one_by_one = len(roles) >= 2 and set(roles) == {AxisRole.LHS}
        return self.groups * self.batch_groups > 1 or AxisRole.SPATIAL in roles or is_one_by_one


@record
class Pooling:
    """A maximum or an average under sliding windows, on each of `planes` (batch × channels) images."""

    reducer: Literal["max", "average"]
    windows: tuple[Window, ...]
    planes: int
    dtype: DType
    gradient: bool = False


NormalisationMethod = Literal[
    "batch_training",
    "batch_inference",
    "batch_gradient",
    "layer",
    "layer_gradient",
    "rms",
    "rms_gradient",
    "softmax",
    "softmax_gradient",
    "log_softmax",
    "log_softmax_gradient",
]


@record
class Normalisation:
    """Scales `elements` values by statistics, of which there are `groups` (channels, or rows).

    `layer` also stands for instance and group norm, which differ only in what a row is.
    """

    method: NormalisationMethod
    elements: int
    groups: int
    dtype: DType
    statistics_dtype: DType


@record
class Elementwise:
    """Runs `steps`, named as in `cost.flop_weights`, on each of `elements` values.

    Which elements of its operands each value needs is not said here, but by the op's index map.
    """

    steps: tuple[str, ...]
    elements: int
    over: str = "output"
    """What the elements are called in its formula. Nothing else depends on it."""


@record
class Reduction:
    """Runs `steps` `elements` times to make results that each depend on many values: a sum, a sort, an FFT."""

    steps: tuple[str, ...]
    elements: int
    over: str = "input"


@final
@record
class Movement:
    """Copies values without arithmetic. A transpose gives its `permutation`."""

    permutation: tuple[int, ...] | None = None


@record
class Gather:
    """Picks or places `elements` values by index."""

    elements: int


@record
class Collective:
    """An exchange among `devices` devices. `payload` is the size in bytes of the whole, unsplit tensor."""

    operation: Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute", "broadcast"]
    payload: int
    devices: int
    stride: int = 1
    """The distance in rank between neighbours of the group. That many such groups exchange at once."""
    is_asynchronous: bool = False
    """The device goes on with other work until something needs the result."""
    library: Literal["nccl", "engine"] = "nccl"
    """Whose kernel runs it: the maker's library, or the all-reduce that a serving engine brings."""


@record
class Fused:
    """Several pieces of work in one kernel. Only the node's own operands and results cross memory."""

    parts: tuple["Work", ...]


@record
class Mask:
    """The keys that each query sees: a band around its own position. None leaves a side open."""

    offset: int = 0
    """The position of the first query among the keys: after a cache, the length of that."""
    before: int | None = None
    """How many earlier keys a query sees, under a sliding window."""
    after: int | None = None
    """How many later keys it sees: 0 if the mask is causal."""

    def visible_pairs(self, queries: int, keys: int) -> int:
        hidden = 0 if self.before is None else _pairs_up_to(self.offset - self.before - 1, queries, keys)
        reached = queries * keys if self.after is None else _pairs_up_to(self.offset + self.after, queries, keys)
        return reached - hidden

    def visible_keys(self, queries: int, keys: int) -> int:
        """How many keys at least one query sees."""
        first = 0 if self.before is None else max(0, self.offset - self.before)
        end = keys if self.after is None else min(keys, self.offset + queries + self.after)
        return max(0, end - first) if queries else 0


def _pairs_up_to(lead: int, queries: int, keys: int) -> int:
    """How many pairs (query i, key j) have j ≤ i + lead."""

    def staircase(rows: int) -> int:
        """1 + 2 + 3 + …, with `rows` terms that stop growing at `keys`."""
        growing = max(0, min(rows, keys))
        return growing * (growing + 1) // 2 + max(0, rows - keys) * keys

    return staircase(lead + queries) - staircase(lead)


@record
class Attention(Fused):
    """softmax(Q Kᵀ) V in one kernel, so that the scores never cross memory. `parts` has its products and its softmax.

    Each of the `key_heads` heads of keys and values serves `heads / key_heads` heads of queries.
    """

    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int
    mask: Mask
    gradient: bool = False


class Role(StrEnum):
    """What a stored tensor is for."""

    PARAMETER = "parameter"
    BUFFER = "buffer"
    """Part of the model, but not trained: a batch norm's statistics, a quantised weight's scales."""
    CACHE = "cache"
    """What one step hands to the next: attention's keys and values, or a recurrent state."""
    OPTIMISER_STATE = "optimiser state"
    MASTER_WEIGHT = "master weight"
    """Under mixed precision, the fp32 value of a parameter that the model reads in 16 bits."""
    INPUT = "input"
    LITERAL = "literal"
    """A number, a shape or a table that is part of the program."""


@final
@record
class Stored:
    """A value that is there before the step starts."""

    role: Role
    source: Literal["argument", "variable", "constant"]
    """Whether the caller passes it in, the runtime holds it, or the file does."""
    updated: bool = False
    """The step writes it, or gives back its next value."""
    values: int | None = None
    """How many weights it holds, if several are packed into each of its elements."""
    scales: tuple[str, ...] = ()
    """If it is quantised, the ids of the nodes that hold its scales and zero points."""
    successor: tuple[str, int] | None = None
    """For a donated argument, the port of the result that is written into its memory."""

    @property
    def is_constant(self) -> bool:
        """Whether a compiler can compute with it before the step. It never can with an argument, even a weight."""
        return self.source != "argument" and not self.updated


@record
class Free:
    reason: str


@record
class Replicated(Free):
    """Each of `devices` devices goes on with its own copy of a tensor, so their gradients of it must be summed."""

    devices: int


@final
@record
class Host:
    """Not part of a step on the device: input pipelines, initialisers, savers, summaries."""

    reason: str


@record
class Unknown:
    """An op without a rule. Its bytes alone are counted."""

    reason: str = "there is no rule for this op"


Work = (
    Contraction
    | Pooling
    | Normalisation
    | Elementwise
    | Reduction
    | Movement
    | Gather
    | Collective
    | Fused
    | Stored
    | Free
    | Host
    | Unknown
)


def parts_of(work: Work) -> list[Work]:
    """The work itself or, if it is fused, all the simple work in it. Attention is taken apart too."""
    if not isinstance(work, Fused):
        return [work]
    return [piece for part in work.parts for piece in parts_of(part)]


def pieces_of(work: Work) -> list[Work]:
    """As `parts_of`, but attention is kept whole."""
    return [piece for part in work.parts for piece in pieces_of(part)] if type(work) is Fused else [work]


def contracts(work: Work) -> bool:
    return any(map(contracts, work.parts)) if isinstance(work, Fused) else isinstance(work, Contraction)
