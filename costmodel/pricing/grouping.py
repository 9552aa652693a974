"""Groups ops by a key, and sums their times."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from math import fsum
from typing import Protocol, TypeVar


class _Timed(Protocol):
    @property
    def time_s(self) -> float: ...


Key = TypeVar("Key")
Op = TypeVar("Op", bound=_Timed)


def group(ops: Iterable[Op], key: Callable[[Op], Key]) -> dict[Key, list[Op]]:
    groups: dict[Key, list[Op]] = {}
    for op in ops:
        groups.setdefault(key(op), []).append(op)
    return groups


def time_by(ops: Iterable[Op], key: Callable[[Op], Key]) -> dict[Key, float]:
    """Seconds for each value of `key`, longest first."""
    times: defaultdict[Key, list[float]] = defaultdict(list)
    for op in ops:
        times[key(op)].append(op.time_s)
    return dict(sorted(((value, fsum(terms)) for value, terms in times.items()), key=lambda item: -item[1]))
