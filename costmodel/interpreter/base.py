"""The base of each format's reader. It evaluates a node once, and reuses the outcome for identical nodes."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from costmodel.graph.builder import GraphBuilder
from costmodel.graph.graph import Graph
from costmodel.graph.node import Node, Port, Region, new_port
from costmodel.graph.operation import Operation
from costmodel.graph.tensor import Shaped
from costmodel.interpreter.counters import Constant
from costmodel.interpreter.loops import GivenTrips, Trips, check_runs


class BaseValue(Shaped):
    """A base for what a reader knows of a tensor: a type, a shape, and whatever else its format needs."""

    __slots__ = ()

    def number(self) -> Constant | None:
        """Its one element, unless the data decides that or a loop changes it."""
        raise NotImplementedError

    def size(self, axis: int) -> Constant | None:
        """Its size along an axis, or a sequence's length. Only needed where a loop can extend a tensor."""
        return None


V = TypeVar("V", bound=BaseValue)


class Outcome(Struct, Generic[V]):
    """All of a node that doesn't depend on where it stands: its operation, and what is known of its results."""

    operation: Operation
    values: tuple[V, ...]
    is_reusable: bool = True
    """False if it holds for this node only, as when the rule looked beyond the node's attributes and operands."""


class Interpreter(Generic[V]):
    """A base for each format's reader: the graph so far, the outcomes so far, and the user's trip counts."""

    def __init__(self, builder: GraphBuilder, trips: Mapping[str, int]) -> None:
        self.builder = builder
        self.values: dict[Port, V] = {}
        """What is known of the results of the nodes that were given to `define`."""
        self._given_trips = GivenTrips(trips)
        self._outcomes: dict[Hashable, Outcome[V]] = {}

    def outcome(self, key: Hashable, evaluate: Callable[..., Outcome[V]], *arguments: Any) -> Outcome[V]:
        """`evaluate(*arguments)`, once for each key: an op with its attributes and operands.

        A model repeats its layers, so most nodes are like an earlier one. They then share its operation, too.
        """
        if (found := self._outcomes.get(key)) is None:
            found = evaluate(*arguments)
            if found.is_reusable:
                self._outcomes[key] = found
        return found

    def define(self, node: Node, values: Sequence[V], varying: Collection[int] = ()) -> list[Port]:
        """Add a node whose results are these values, and give its ports. See `GraphBuilder.add` for `varying`."""
        self.builder.add(node, varying)
        if len(values) == 1:  # as nearly all nodes have
            self.values[port := new_port(node.id, 0)] = values[0]
            return [port]
        ports = [Port(node.id, place) for place in range(len(values))]
        self.values.update(zip(ports, values, strict=True))
        return ports

    def trips(self, loop: str, name: str, find: Callable[[], Trips]) -> Trips:
        """How often a loop runs: as the user says under its id or its name, or else as `find` works out."""
        trips = self._given_trips.of(loop, name) or find()
        if trips.setting:
            self.builder.settings.append(trips.setting)
        return trips

    def add_region(
        self,
        region: str,
        parent: str,
        kind: Literal["body", "test", "arm"],
        owner: str,
        runs: int | None = 1,
        assumed: str = "",
    ) -> str:
        """Add a region before its children. Add it again once it is known how often it runs: it keeps its place."""
        self.builder.regions[region] = Region(region, parent, kind, owner, runs, assumed)
        return region

    def add_arms(self, branch: str, parent: str, arms: Sequence[str], taken: int | None, assumed: str) -> None:
        """Add the regions of a branch. `taken` is the number of the arm that runs, or None if the data decides."""
        for number, arm in enumerate(arms):
            self.add_region(arm, parent, "arm", branch, None if taken is None else int(number == taken), assumed)

    def graph(self, *outputs: Port | str, **fields: Any) -> Graph:
        """The finished graph. Trip counts for loops that it doesn't have, and absurd ones, are refused."""
        self._given_trips.refuse_unused()
        check_runs(self.builder.regions.values())
        return self.builder.build(*outputs, **fields)
