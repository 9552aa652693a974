"""The figures of each node of a graph on a device: its counts, its time, and how sure they are."""

from collections.abc import Hashable
from operator import attrgetter
from weakref import WeakKeyDictionary

from costmodel.cost.counts import Category, Counts, count
from costmodel.cost.runs import Runs, region_runs
from costmodel.errors import CostModelError
from costmodel.graph.graph import Graph
from costmodel.graph.operation import Operation
from costmodel.graph.tensor import Tensor
from costmodel.graph.work import Stored
from costmodel.hardware import timing
from costmodel.hardware.device import Device
from costmodel.pricing.estimate import OpCost

Figures = tuple[int, int, int, int, int, float, float, str, str, str, str, Counts, timing.Timing]
"""The fields of an `OpCost` from `count` on."""

_ABSURD = 10**40
"""FLOPs or bytes in one step. Not far beyond, the floats of the time model overflow."""
_Known = dict[Hashable, Figures]
_OF_CONFIGURATIONS: WeakKeyDictionary[Device, _Known] = WeakKeyDictionary()
_OF_FILES: WeakKeyDictionary[Graph, tuple[Device, _Known]] = WeakKeyDictionary()
_MOST_KNOWN = 20_000
_NAMES = {category: category.value for category in Category}
_IS_ASSUMED = attrgetter("assumed")


def priced(graph: Graph, device: Device, source: Graph) -> list[OpCost]:
    """A row for each node. Nodes that are alike are priced once. `source` is the graph before its what-ifs.

    A model repeats its layers, and a what-if leaves many of its ops as they were.
    """
    runs = region_runs(graph)
    known, ops, tensor = _known(source, device), [], graph.tensors.__getitem__
    for node, reads in zip(graph.nodes, graph.wiring.reads, strict=True):
        operation = node.operation
        key: Hashable
        if reads or type(operation.work) is not Stored:
            key = (operation, runs[node.region], *map(tensor, reads))
        else:  # a stored tensor costs nothing, whatever its size
            key = (operation.work, runs[node.region], operation.assumed, *map(_IS_ASSUMED, operation.outputs))
        if (figures := known.get(key)) is None:
            try:
                figures = known[key] = price(operation, list(map(tensor, reads)), runs[node.region], device)
            except OverflowError:
                problem = "its sizes or trip counts are too large to be real"
                raise CostModelError(f"node {node.id!r} ({node.op}): {problem}") from None
        ops.append(OpCost(node.id, node.name, node.op, node, *figures))
    return ops


def _known(source: Graph, device: Device) -> _Known:
    """What has been priced on this device so far.

    Configurations share theirs, since a search builds hundreds of small graphs that have most ops in common.
    A file has its own, for the last device only.
    """
    if source.architecture:
        known = _OF_CONFIGURATIONS.setdefault(device, {})
    else:
        last_device, known = _OF_FILES.get(source, (None, {}))
        if last_device is not device:
            _OF_FILES[source] = device, (known := {})
    if len(known) > _MOST_KNOWN + 3 * len(source.nodes):
        known.clear()
    return known


def price(operation: Operation, operands: list[Tensor], runs: Runs, device: Device) -> Figures:
    counts, times = count(operation, operands), int(runs.times)
    if (times or 1) * max(counts.flops.value, counts.bytes.value, counts.network_bytes.value, 1) > _ABSURD:
        raise OverflowError
    once = timing.time(operation, operands, counts, device)
    category = _NAMES[counts.category]
    if counts.category is Category.HOST or not (times or runs.assumed):
        status, why = "exact", ""
    elif counts.category is Category.UNKNOWN:
        status, why = "unknown", counts.remark
    else:
        shapes = any(map(_IS_ASSUMED, (*operands, *operation.outputs)))
        why = operation.assumed or runs.assumed or ("its shapes rest on an assumed size" if shapes else "")
        status = "approximate" if why else "exact"
    if once.peak is None:  # it launches no kernel, as most nodes don't
        return times, 0, 0, 0, 0, 0.0, 0.0, once.bound, status, category, why, counts, once
    return (
        times,
        counts.macs.value * times,
        counts.useful_macs.value * times,
        counts.flops.value * times,
        counts.bytes.value * times,
        once.roofline_s * times,
        once.busy_s * times,
        once.bound,
        status,
        category,
        why,
        counts,
        once,
    )
