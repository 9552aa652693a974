"""The host, the device and the network run side by side. Each op's time is the part of the step that it exposes.

The host launches kernels in the graph's order, as fast as it can. The device runs each one when it has been launched
and the one before it is done. An asynchronous collective runs on the network meanwhile, and the device waits for it
only where it needs the result.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import inf, isclose
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from costmodel.graph.graph import Graph
from costmodel.graph.node import ROOT
from costmodel.graph.record import changed
from costmodel.hardware.device import Device
from costmodel.pricing.estimate import OpCost

_DEEPEST_LOOP = 3
"""A loop inside this many others counts as one trip of kernels that are that many times as long."""
_MOST_TRIPS = 10
"""No more trips of a loop are played. All others are like one of these."""
_ROUNDING = 1e-6
"""Trips whose times differ by less than this share are alike."""
_IS_ASYNCHRONOUS = attrgetter("timing.is_asynchronous")

Waits = defaultdict[int, float]
"""By the place of an op in the graph, how long the device stood idle for its launch or, if asynchronous, its result."""


def scheduled(graph: Graph, ops: Sequence[OpCost], device: Device) -> Sequence[OpCost]:
    """The ops with the times that they expose. They are given with the times for which they occupy the device."""
    if device.runtime != "eager" and not any(map(_IS_ASYNCHRONOUS, ops)):
        return ops
    if device.runtime == "eager" and (device.kind == "cpu" or _are_separate_calls(graph, ops)):
        return [_after_waiting(op, op.timing.dispatch_s * op.count) for op in ops]
    waits, found = _Timeline().play_loop(_program(graph, ops)), list(ops)
    for place, op in enumerate(ops):
        if op.timing.is_asynchronous:  # its bound shrinks too, so that the rows' bounds still add up to a bound
            found[place] = changed(op, time_s=waits[place], roofline_s=min(op.roofline_s, waits[place]))
        elif place in waits:
            found[place] = _after_waiting(op, waits[place])
    return found


def _after_waiting(op: OpCost, wait_s: float) -> OpCost:
    if not wait_s:
        return op
    is_overhead = wait_s / op.count + op.timing.launch_s > op.timing.work_s
    return changed(op, time_s=op.time_s + wait_s, bound="overhead" if is_overhead else op.bound)


def _are_separate_calls(graph: Graph, ops: Sequence[OpCost]) -> bool:
    """Whether every kernel goes straight from the graph's inputs to its outputs, as in a list of benchmarks.

    Such a graph isn't one step. The caller waits for each result, so the host can't run ahead.
    """
    computed: set[str] = set()
    for op in ops:
        reads_a_result = any(port.node in computed for port in op.node.inputs)
        if op.timing.peak and (reads_a_result or op.count > 1):
            return False
        if op.timing.peak or reads_a_result:
            computed.add(op.id)
    returned = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.id in returned:
            returned.update(port.node for port in node.inputs)
    return computed <= returned


class _Launch(NamedTuple):
    """One run of an op that does work."""

    place: int
    dispatch_s: float
    busy_s: float
    is_asynchronous: bool
    needs: frozenset[int]
    """The places of the asynchronous collectives whose results it reads."""


class _Loop(Struct):
    trips: int = 1
    runs: int = 1
    """How often its body runs in a whole step."""
    depth: int = 0
    body: list["_Launch | _Loop"] = []
    parent: "_Loop | None" = None


def _program(graph: Graph, ops: Sequence[OpCost]) -> _Loop:
    """The step as a loop of one trip. A loop inside it stands where its first kernel does."""
    loops = {ROOT: _Loop()}
    for region in graph.regions.values():
        outer, trips = loops[region.parent], int(region.runs or 1)
        is_played = trips > 1 and outer.depth < _DEEPEST_LOOP
        loops[region.id] = _Loop(trips, outer.runs * trips, outer.depth + 1, parent=outer) if is_played else outer

    in_flight: dict[str, frozenset[int]] = {}
    """For an asynchronous collective, and for the views of its result, the collectives that a reader waits for."""
    nothing = frozenset[int]()
    for place, op in enumerate(ops):
        once, needs = op.timing, nothing
        if in_flight:
            needs = needs.union(*(in_flight[port.node] for port in op.node.inputs if port.node in in_flight))
        if not (op.count and once.peak):
            if needs:
                in_flight[op.id] = needs
            continue
        if once.is_asynchronous:
            in_flight[op.id] = frozenset([place])
        loop = loops[op.node.region]
        times = op.count / loop.runs
        _append(loop, _Launch(place, once.dispatch_s * times, once.busy_s * times, once.is_asynchronous, needs))
    return loops[ROOT]


def _append(loop: _Loop, item: "_Launch | _Loop") -> None:
    if not loop.body and loop.parent:
        _append(loop.parent, loop)
    loop.body.append(item)


class _Trip(NamedTuple):
    """How far one trip of a loop moves each clock."""

    host_s: float
    device_s: float
    network_s: float

    def is_like(self, other: "_Trip") -> bool:
        return all(isclose(mine, theirs, rel_tol=_ROUNDING) for mine, theirs in zip(self, other, strict=True))


class _Timeline(Struct):
    """When the host, the device and the network are next free, in seconds from the start of the step."""

    host: float = 0.0
    device: float = 0.0
    network: float = 0.0
    in_flight: dict[int, float] = {}
    """When each asynchronous collective that nothing has waited for is done, earliest first."""
    least_lead: float = inf
    """The least by which the host has been ahead of the device in the current trip."""

    def play_loop(self, loop: _Loop) -> Waits:
        """Play trips until they are all alike, and skip those. The loop ends when its own collectives are done."""
        waits: Waits = defaultdict(float)
        left, played, least_lead = loop.trips, 0, self.least_lead
        previous = _Trip(inf, inf, inf)
        while left:
            host, device, network, in_flight = self.host, self.device, self.network, self.in_flight.copy()
            self.least_lead = inf
            in_trip = self._play_trip(loop)
            trip = _Trip(self.host - host, self.device - device, self.network - network)
            left, played, least_lead = left - 1, played + 1, min(least_lead, self.least_lead)
            skipped = max(0, left - 1)  # the last trip is played, for what comes after it
            if played < _MOST_TRIPS:
                skipped = self._trips_like(trip, skipped) if trip.is_like(previous) else 0
            self._skip(skipped, trip, in_flight)
            left, previous = left - skipped, trip
            for place, wait_s in in_trip.items():
                waits[place] += wait_s * (1 + skipped)
        self.least_lead = least_lead
        for item in loop.body:
            if isinstance(item, _Launch):
                self._wait_for(item.place, waits)
        return waits

    def _play_trip(self, loop: _Loop) -> Waits:
        waits: Waits = defaultdict(float)
        for item in loop.body:
            if isinstance(item, _Loop):
                for place, wait_s in self.play_loop(item).items():
                    waits[place] += wait_s
                continue
            self.host += item.dispatch_s
            if item.is_asynchronous:
                self._wait_for(item.place, waits)  # its run of the previous trip still holds the buffers
                self.network = max(self.host, self.device, self.network) + item.busy_s
                self.in_flight[item.place] = self.network
                continue
            for place in item.needs:
                self._wait_for(place, waits)
            lead = self.device - self.host
            if lead < 0:
                waits[item.place] -= lead
                self.device, lead = self.host, 0.0
            self.least_lead = min(self.least_lead, lead)
            self.device += item.busy_s
        return waits

    def _wait_for(self, collective: int, waits: Waits) -> None:
        """The network works in order, so the wait is first for the collectives that are ahead of this one."""
        while collective in self.in_flight:
            earliest = next(iter(self.in_flight))
            done = self.in_flight.pop(earliest)
            waits[earliest] += max(0.0, done - self.device)
            self.device = max(self.device, done)

    def _trips_like(self, trip: _Trip, most: int) -> int:
        """A host that is slower than the device loses some of its lead in each trip, until the device has to wait."""
        loss = trip.host_s - trip.device_s
        if loss <= _ROUNDING * trip.host_s or self.least_lead >= most * loss:
            return most
        return int(self.least_lead / loss)

    def _skip(self, times: int, trip: _Trip, in_flight_before: dict[int, float]) -> None:
        """Move every clock on as a trip did, that many times. Collectives from before the trip stay as they are."""
        self.host += times * trip.host_s
        self.device += times * trip.device_s
        self.network += times * trip.network_s
        for place, done in self.in_flight.items():
            if done != in_flight_before.get(place):
                self.in_flight[place] = done + times * trip.network_s
