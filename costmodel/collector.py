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
    """Keeps a command's result from being freed, since the operating system frees it at once when the process ends.

    Freeing a large graph object by object would add a twentieth to the command's time. Python frees its modules'
    variables as it exits, but not a list that holds itself, as `__main__` has frozen all objects by then. Only the
    latest result is kept.
    """
    _KEPT[:] = result, _KEPT
