"""The command line as a program of its own: `costmodel`, or `python -m costmodel`."""

import atexit
import gc
import sys
from contextlib import nullcontext

from costmodel.collector import collector_paused


def main() -> int:
    """A command keeps nearly all that it makes until it ends, so the garbage collector would only slow it down."""
    atexit.register(gc.freeze)  # or Python would search everything for cycles as it exits
    with nullcontext() if sys.argv[1:2] == ["sweep"] else collector_paused():  # a sweep discards many graphs
        from costmodel import cli

        status = cli.main()
        # The collector would search all new objects as it resumes. Freezing and thawing makes them old at once, but
        # would also thaw what a program that calls this one has frozen.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
    return status


if __name__ == "__main__":
    sys.exit(main())
