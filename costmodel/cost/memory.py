"""Live memory over one step, from the lifetimes of tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from itertools import accumulate
from operator import add

from msgspec.structs import replace

from costmodel.cost.buffers import RESIDENT, Buffer, Place, Use
from costmodel.cost.counts import free_transpose
from costmodel.cost.runs import Runs, loops_around, region_runs
from costmodel.cost.training_buffers import Views, with_what_training_keeps
from costmodel.graph.graph import Graph, once_per_graph
from costmodel.graph.node import Node
from costmodel.graph.work import Free, Host, Movement, Role, Stored, contracts

__all__ = ["Buffer", "Memory", "Use", "live_memory"]

_USES = dict.fromkeys(Role, Use.WEIGHTS) | {
    Role.OPTIMISER_STATE: Use.OPTIMISER_STATE,
    Role.MASTER_WEIGHT: Use.MASTER_WEIGHTS,
    Role.CACHE: Use.CACHE,
    Role.INPUT: Use.ACTIVATIONS,
}


@dataclass(frozen=True)
class Memory:
    resident: Mapping[Use, int]
    """The bytes that stay for the whole step, for each use but activations and gradients."""
    activations: tuple[int, ...]
    gradients: tuple[int, ...]
    """The bytes of each that are alive while each node runs, in the graph's order."""
    buffers: tuple[Buffer, ...]

    @cached_property
    def varying(self) -> tuple[int, ...]:
        """Activations and gradients together."""
        return tuple(map(add, self.activations, self.gradients))

    @property
    def saved_activations(self) -> int:
        """What a training step's forward pass keeps for its backward pass."""
        return sum(buffer.bytes for buffer in self.buffers if buffer.is_saved)

    @property
    def weights(self) -> int:
        """Parameters, buffers and literals."""
        return self.resident[Use.WEIGHTS]

    @property
    def resident_bytes(self) -> int:
        return sum(self.resident.values())

    @property
    def peak(self) -> int:
        return self.resident_bytes + max(self.varying, default=0)

    @property
    def peak_index(self) -> int:
        return self.varying.index(max(self.varying))

    def alive_at(self, index: int) -> list[Buffer]:
        """The activations and gradients alive while a node runs, largest first. A tensor's copies count as one."""
        alive: dict[Place, Buffer] = {}
        for buffer in self.buffers:
            if buffer.use not in RESIDENT and buffer.first <= index <= buffer.last:
                other = alive.get(buffer.place)
                alive[buffer.place] = replace(other, bytes=other.bytes + buffer.bytes) if other else buffer
        return sorted(alive.values(), key=lambda buffer: -buffer.bytes)


@once_per_graph
def live_memory(graph: Graph) -> Memory:
    """Nodes run one at a time in the graph's order, and what they compute is freed after its last reader."""
    lifetimes = _Lifetimes(graph, region_runs(graph))
    buffers = lifetimes.buffers
    if graph.training:
        buffers = with_what_training_keeps(graph, buffers, lifetimes.views())
    changes = {use: [0] * (len(graph.nodes) + 1) for use in (Use.ACTIVATIONS, Use.GRADIENTS)}
    resident = dict.fromkeys(RESIDENT, 0)
    for buffer in buffers:
        if change := changes.get(buffer.use):
            change[buffer.first] += buffer.bytes
            change[buffer.last + 1] -= buffer.bytes
        else:
            resident[buffer.use] += buffer.bytes
    activations, gradients = (tuple(accumulate(change[:-1])) for change in changes.values())
    return Memory(resident, activations, gradients, tuple(buffers))


class _Lifetimes:
    """Notes who reads each tensor, then passes that on from each view to the tensors whose memory it shares.

    Nodes and tensors go by their numbers in the graph's wiring.
    """

    def __init__(self, graph: Graph, runs: Mapping[str, Runs]) -> None:
        self._graph, self._wiring, self._loops = graph, graph.wiring, loops_around(graph)
        self.buffers: list[Buffer] = []
        self._tensor_of_buffer: list[int] = []
        self._views: list[tuple[int, int]] = []
        self._followed = {region.owner: region.follows for region in graph.regions.values()}
        self._loop_end: dict[str, int] = {}
        self._last_read = [0] * self._wiring.tensor_count
        self._exists = [False] * self._wiring.tensor_count
        """Whether a tensor has been made on the device so far, or fed to it."""
        self._read_in: dict[int, set[str]] = {}
        """The loops around a tensor's readers."""
        self._fed_back: dict[int, int] = {}
        """A tensor's first reader, if that comes before it."""
        self._successors: dict[int, int] = {}
        """The results that are written into the memory of donated arguments, and those arguments."""

        skipped = {region for region, of_region in runs.items() if not of_region.times}
        for index, (node, reads) in enumerate(zip(graph.nodes, self._wiring.reads, strict=True)):
            work = node.operation.work
            if type(work) is Host or node.region in skipped:
                continue
            if reads or node.region:
                self._read(index, node, reads)
            if type(work) is Stored:
                self._store(index, node, work)
            else:
                self._make(index, node, reads)
        for name in graph.outputs:
            for tensor in self._wiring.results(self._wiring.position[name]):
                self._last_read[tensor] = len(graph.nodes) - 1
        self._pass_through_views()
        self._end_lifetimes()

    def views(self) -> Views:
        return [(self._wiring.port(view), self._wiring.port(source)) for view, source in self._views]

    def _read(self, index: int, node: Node, reads: tuple[int, ...]) -> None:
        loops, needs_elements = self._loops[node.region], node.group or not isinstance(node.operation.work, Free)
        for loop in loops:
            self._loop_end[loop] = index
        for tensor in reads:
            if needs_elements:
                self._last_read[tensor] = index
                if loops:
                    self._read_in.setdefault(tensor, set()).update(loops)
            if self._exists[tensor]:
                continue
            if isinstance(self._maker(tensor).work, Host):  # fed by the input pipeline
                self._exists[tensor] = True
                if size := self._graph.tensors[tensor].bytes:
                    self.buffers.append(Buffer(self._wiring.port(tensor), size, index, index))
                    self._tensor_of_buffer.append(tensor)
            else:
                self._fed_back.setdefault(tensor, index)

    def _make(self, index: int, node: Node, reads: tuple[int, ...]) -> None:
        operation, first = node.operation, self._wiring.first_result[index]
        work, views = operation.work, operation.views
        if type(work) is Movement and work.permutation is not None:
            views = ((0, 0),) if free_transpose(self._graph.tensors[reads[0]], work.permutation) else views
        shared = dict(views) if views else {}
        if operation.writes and isinstance(work, Free):  # never written
            shared.update(operation.writes)
        for output, operand in views:
            if self._exists[reads[operand]] and output < len(operation.outputs):
                self._views.append((first + output, reads[operand]))
        for output, tensor in enumerate(operation.outputs):
            self._exists[first + output] = True
            if output not in shared and tensor.memory_space == "device" and (size := tensor.bytes + tensor.holds):
                self.buffers.append(Buffer((node.id, output), size, index, index))
                self._tensor_of_buffer.append(first + output)

    def _store(self, index: int, node: Node, work: Stored) -> None:
        """An argument belongs to the caller, unless it is donated. Then it is freed, or a result takes its place."""
        is_freed = work.updated and work.role is Role.INPUT and not work.successor
        last, use = index if is_freed else len(self._graph.nodes) - 1, _USES[work.role]
        first = self._wiring.first_result[index]
        if work.successor and work.successor[0] in self._wiring.position:
            self._successors[self._wiring.number(work.successor)] = first
        for output, tensor in enumerate(node.operation.outputs):
            self._exists[first + output] = True
            if tensor.memory_space == "device" and (size := tensor.bytes + tensor.holds):
                layers = self._graph.layers(node.region) if node.region else 1
                self.buffers.append(Buffer((node.id, output), size * layers, 0, last, use))
                self._tensor_of_buffer.append(first + output)

    def _maker(self, tensor: int) -> Node:
        return self._graph.nodes[self._wiring.makers[tensor]]

    def _pass_through_views(self) -> None:
        last_read, read_in, fed_back = self._last_read, self._read_in, self._fed_back
        # Only the last loop to end that isn't around the tensor's maker matters, and that is among this many.
        enough = 1 + max(map(len, self._loops.values()))
        for view, source in reversed(self._views):
            if last_read[view] > last_read[source]:
                last_read[source] = last_read[view]
            if view in self._successors:
                self._successors[source] = self._successors[view]
            if view in read_in:
                read_in.setdefault(source, set()).update(nlargest(enough, read_in[view], self._loop_end.__getitem__))
            if view in fed_back:
                fed_back[source] = min(fed_back[view], fed_back.get(source, fed_back[view]))

    def _end_lifetimes(self) -> None:
        """Drops the buffers that take an argument's place, and keeps each of the others until its last reader."""
        made, self.buffers = self.buffers, []
        for buffer, tensor in zip(made, self._tensor_of_buffer, strict=True):
            if tensor in self._successors and self._replaces_argument(buffer, tensor):
                continue
            self.buffers.append(buffer)
            if self._last_read[tensor] > buffer.last:
                buffer.last = self._last_read[tensor]
            if tensor in self._read_in or tensor in self._fed_back:
                self._stretch_over_loops(buffer, tensor)

    def _replaces_argument(self, buffer: Buffer, tensor: int) -> bool:
        """An argument that is updated in place is its own successor, and stays. No contraction overwrites a factor."""
        work, argument = self._maker(tensor).work, self._successors[tensor]
        return type(work) is not Stored and not (contracts(work) and self._last_read[argument] == buffer.first)

    def _stretch_over_loops(self, buffer: Buffer, tensor: int) -> None:
        """What a loop reads from outside lasts through all its trips; what it feeds back, to the trip's end.

        A training step's later loops take what one trip of an earlier loop made in one trip of their own.
        """
        made_in = self._loops[self._maker(tensor).region]
        own = {self._followed[loop] or loop for loop in made_in}
        reading = self._read_in.get(tensor, ())
        ends = [self._loop_end[loop] for loop in reading if (self._followed[loop] or loop) not in own]
        if self._fed_back.get(tensor, buffer.first) < buffer.first:
            ends.append(min((self._loop_end[loop] for loop in made_in), default=0))
        buffer.last = max([buffer.last, *ends])
