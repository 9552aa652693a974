"""Works out from its counters how often a loop runs, in any format.

A reader describes the single numbers that the loop's condition depends on. Counters that move by a constant step are
solved in closed form, and any others are followed trip by trip.
"""

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from costmodel.interpreter.loops import ENDLESS, Trips, counted, uncounted

K = TypeVar("K", bound=Hashable)
"""However the reader names a value: by a port, say."""

_DEPTH = 64
"""How deep we look into an expression."""
_MOST_OPERATIONS = 20_000
"""The most operations that are evaluated to follow one loop trip by trip."""
_PASSING = ("identity", "reshape", "copy", "broadcast")
_NEGATED = {"less": "greater_equal", "less_equal": "greater", "equal": "not_equal"}
_NEGATED |= {after: before for before, after in _NEGATED.items()}


class Constant(NamedTuple):
    """A number that is the same on every trip. It is `assumed` if it rests on a size that was."""

    value: float
    assumed: bool = False


class TripNumber(NamedTuple):
    """0 on the first trip, 1 on the second, and so on."""


class Carried(Struct, Generic[K], frozen=True):
    """What the loop carries: `first` on the first trip, and afterwards what `following` was on the trip before."""

    first: K
    following: K


class Applied(Struct, Generic[K], frozen=True):
    """The result of an op, by its kind in `costmodel.ops`. A cast from a float to an integer is not described."""

    kind: str
    operands: Sequence[K]
    is_integer: bool = True


Description = Constant | TripNumber | Carried[K] | Applied[K] | None
"""None is for a value that the data decides."""


class Line(NamedTuple):
    """A number that is `start + trip × step`."""

    start: float
    step: float


class _Stop(NamedTuple):
    """The condition fails after `most` trips at the latest, if that is known. If `certain`, it can't fail earlier."""

    most: int | None
    certain: bool


_UNKNOWN = _Stop(None, certain=False)


class Counters(Generic[K]):
    def __init__(self, describe: Callable[[K], Description[K]]) -> None:
        self._describe = describe
        self._resolved: dict[K, tuple[K, Description[K]]] = {}
        self._lines: dict[tuple[K, K | None], Line | None] = {}
        self._stops: dict[tuple[K, bool], _Stop] = {}
        self._work_left = _MOST_OPERATIONS
        self.assumed = False
        """Whether a number that was looked at rests on an assumed size."""

    def trips(self, loop: str, condition: K | None, limit: int | None = None) -> Trips:
        """For a loop that runs while `condition` holds as a trip starts, and at most `limit` times."""
        most, certain = _Stop(None, certain=True) if condition is None else self._stop(condition)
        bound = min((count for count in (most, limit) if count is not None), default=None)
        if not certain and condition is not None and (followed := self._follow(condition, bound)) is not None:
            bound, certain = followed, True
        is_endless = bound is None or (bound >= ENDLESS and bound == limit)
        if bound is not None and not is_endless and (certain or not bound):
            return counted(loop, bound, self.assumed)
        return uncounted(loop, bound)

    def line(self, value: K) -> Line | None:
        """How a number moves from trip to trip, if by a constant step."""
        return self._line(value, None, 0)

    def _resolve(self, value: K) -> tuple[K, Description[K]]:
        """Looks through the ops that only hand a number on."""
        if value not in self._resolved:
            source, found = value, self._describe(value)
            for _ in range(_MOST_OPERATIONS):
                if not (isinstance(found, Applied) and found.kind in _PASSING and found.operands):
                    break
                source, found = found.operands[0], self._describe(found.operands[0])
            if isinstance(found, Constant) and not abs(found.value) < inf:
                found = None
            self.assumed |= isinstance(found, Constant) and found.assumed
            self._resolved[value] = source, found
        return self._resolved[value]

    def _line(self, value: K, head: K | None, depth: int) -> Line | None:
        """As `line`. If a carried value is given as `head`, it takes the place of the trip's number in the line."""
        if (value, head) not in self._lines and depth < _DEPTH:
            self._lines[value, head] = None
            self._lines[value, head] = self._new_line(value, head, depth + 1)
        return self._lines.get((value, head))

    def _new_line(self, value: K, head: K | None, depth: int) -> Line | None:
        value, found = self._resolve(value)
        match found:
            case Constant():
                return Line(found.value, 0)
            case TripNumber() if head is None:
                return Line(0, 1)
            case Carried() if value == head:
                return Line(0, 1)
            case Carried():
                first, update = self._line(found.first, None, depth), self._line(found.following, value, depth)
                if first and update and not first.step and update.step == 1 and (head is None or not update.start):
                    return Line(first.start, update.start)
            case Applied():
                lines = [self._line(operand, head, depth) for operand in found.operands]
                return _combined(found.kind, [line for line in lines if line]) if all(lines) else None
        return None

    def _stop(self, condition: K, negated: bool = False, depth: int = 0) -> _Stop:
        if (condition, negated) not in self._stops and depth < _DEPTH:
            self._stops[condition, negated] = _UNKNOWN
            self._stops[condition, negated] = self._new_stop(condition, negated, depth + 1)
        return self._stops.get((condition, negated), _UNKNOWN)

    def _new_stop(self, condition: K, negated: bool, depth: int) -> _Stop:
        if (line := self.line(condition)) and not line.step:
            return _Stop(None if bool(line.start) != negated else 0, certain=True)
        match self._resolve(condition)[1]:
            case Carried(first, following):
                start = self._stop(first, negated, depth)
                if start.most == 0:
                    return start
                later = self._stop(following, negated, depth)
                return _Stop(None if later.most is None else later.most + 1, start.certain and later.certain)
            case Applied("logical_not", [operand]):
                return self._stop(operand, not negated, depth)
            case Applied(kind, operands) if kind == ("logical_or" if negated else "logical_and"):
                stops = [self._stop(operand, negated, depth) for operand in operands]
                most = min((stop.most for stop in stops if stop.most is not None), default=None)
                return _Stop(most, all(stop.certain for stop in stops))
            case Applied(kind, [one, other]) if kind in _NEGATED:
                if (left := self.line(one)) and (right := self.line(other)):
                    relation = _NEGATED[kind] if negated else kind
                    return _Stop(count_while(left.start, left.step - right.step, relation, right.start), certain=True)
        return _UNKNOWN

    def _follow(self, condition: K, bound: int | None) -> int | None:
        """The trips by running the condition's own ops, as for a counter that doubles. None if that doesn't tell."""
        heads = self._heads(condition)
        if heads is None:
            return None
        try:
            state = {head: self._number(carried.first, {}, 0) for head, carried in heads.items()}
            trip = 0
            while trip != bound and self._number(condition, known := dict(state), trip):
                state = {head: self._number(carried.following, known, trip) for head, carried in heads.items()}
                trip += 1
        except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
            return None
        return trip

    def _heads(self, condition: K) -> dict[K, Carried[K]] | None:
        """The carried values that the condition depends on, or None if it depends on the data too."""
        heads, seen, pending = {}, set[K](), [condition]
        while pending:
            value, found = self._resolve(pending.pop())
            if found is None or len(seen) > _MOST_OPERATIONS:
                return None
            if value not in seen and isinstance(found, Carried):
                heads[value] = found
                pending += found.first, found.following
            elif value not in seen and isinstance(found, Applied):
                pending += found.operands
            seen.add(value)
        return heads

    def _number(self, value: K, known: dict[K, Any], trip: int) -> Any:
        import numpy as np  # slow to import, and most loops never get here

        from costmodel.ops.folding import apply

        value, found = self._resolve(value)
        self._work_left -= 1
        if self._work_left < 0:
            raise OverflowError
        if isinstance(found, Constant | TripNumber):
            return found.value if isinstance(found, Constant) else trip
        if value not in known and isinstance(found, Applied):
            operands = [np.array([self._number(operand, known, trip)], dtype=object) for operand in found.operands]
            known[value] = apply(found.kind, operands, on_integers=found.is_integer).tolist()[0]
            if not abs(known[value]) < 2**64:
                raise OverflowError
        return known[value]


def _combined(kind: str, lines: Sequence[Line]) -> Line | None:
    match kind, lines:
        case "cast", [line]:
            return line
        case "add", [left, right]:
            return Line(left.start + right.start, left.step + right.step)
        case "sub", [left, right]:
            return Line(left.start - right.start, left.step - right.step)
        case "mul", [left, right] if not (left.step and right.step):
            return Line(left.start * right.start, left.step * right.start + left.start * right.step)
    return None


def count_while(start: float, step: float, relation: str, limit: float) -> int | None:
    """How many of start, start + step, … stand in the relation to the limit before one doesn't. None if all do."""
    distance = limit - start
    if relation in ("greater", "greater_equal"):
        distance, step = -distance, -step
    if relation == "equal":
        if distance:
            return 0
        return 1 if step else None
    if relation == "not_equal":
        if not distance:
            return 0
        reaches = distance * step > 0 and distance % step == 0
        return int(distance // step) if reaches else None
    includes_limit = relation in ("less_equal", "greater_equal")
    if distance < 0 or (distance == 0 and not includes_limit):
        return 0
    if step <= 0:
        return None
    count = distance // step + 1 if includes_limit else -(-distance // step)
    return int(count) if count < inf else None
