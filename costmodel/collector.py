"""Pauses the garbage collector in our own processes: the command line and the dashboard. A library call never does."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_KEPT: list[object] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly all that a pass over a graph makes stays, and searching it for cycles again and again doubles the time.

    Only the thread that stops the collector starts it again, so passes that overlap can't keep it off.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def keep_until_exit(result: object) -> None:
    """Leaves a command's result for the operating system to free. Object by object, that adds a twentieth to its time.

    The list holds itself, so only the collector could free it, and `__main__` keeps that from running at the exit.
    Each result replaces the one before.
    """
    _KEPT[:] = result, _KEPT
