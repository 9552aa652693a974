"""The command line. Each command is a module with its `HELP`, `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from costmodel import __version__, pipes
from costmodel.cli import streams
from costmodel.errors import CostModelError
from costmodel.views.tables import printable

BAD_INPUT = 2
CRASHED = 70  # EX_SOFTWARE. Python's own status for a crash is 1, which here means a broken budget.
INTERRUPTED = 130
COMMANDS_BY_JOB = {
    "see what a model costs": {
        "dashboard": "open the dashboard in a browser",
        "estimate": "time, FLOPs, bytes and memory, in total and for each op",
        "contractions": "each matmul and convolution, written as an einsum",
        "profile": "a profiler's measured times beside the expected ones",
    },
    "find what would make it faster": {
        "findings": "what to change, ranked by the time that it would save",
        "compare": "two models, or one model under two settings",
        "sweep": "throughput and memory at each batch size, or on each device",
        "layout": "remove transposes, convert NHWC and NCHW, and write the result",
    },
    "plan for many devices": {
        "serving": "whether a language model fits, and how fast it answers",
        "training": "whether a training run fits, and how long it takes",
        "shard": "the ways to split one matmul or convolution",
    },
    "share a result, or guard it": {
        "report": "write one HTML file to send round",
        "check": "fail in CI when a model breaks a budget",
    },
    "samples and devices": {
        "samples": "list the bundled models",
        "devices": "list the bundled devices",
        "calibrate": "write a device file from measurements",
    },
}
_COMMANDS = [name for commands in COMMANDS_BY_JOB.values() for name in commands]
_ABOUT = """\
What each op of a model costs on a device, and why. It reads PyTorch, ONNX,
TensorFlow, JAX and XLA graphs, PyTorch traces, and language models' config.json."""
_EXAMPLES = """\
examples, on bundled samples (give your own file in their place):
  costmodel estimate resnet50 --batch 64 --device t4
  costmodel findings resnet50 --device t4
  costmodel compare resnet50 --b precision=fp16
  costmodel serving llama-3.1-70b --device h100-sxm --tp 4

`costmodel COMMAND --help` lists a command's options.
Exit status: 0 done, 1 a budget is broken, 2 bad input or a failed write."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CostModelError(f"{message} (see `{self.prog} --help`)")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    with streams.guarded(), pipes.remembered():
        try:
            try:
                return _run(sys.argv[1:] if arguments is None else arguments)
            finally:
                sys.stdout.flush()
        except CostModelError as error:
            _complain(f"error: {printable(str(error))}")
            return BAD_INPUT
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception:
            import traceback

            _complain("\n".join(map(printable, traceback.format_exc().splitlines())))
            return CRASHED


def _complain(message: str) -> None:
    with suppress(CostModelError):  # if standard error can't be written either, the exit status has to tell
        print(message, file=sys.stderr, flush=True)


def _overview() -> str:
    """The commands, grouped by job. argparse can only list them in one group."""
    width = max(map(len, _COMMANDS))
    groups = [
        "\n".join([f"{job}:", *(f"  {name:{width}}  {about}" for name, about in commands.items())])
        for job, commands in COMMANDS_BY_JOB.items()
    ]
    return "\n\n".join([_ABOUT, *groups])


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    """Only the command that the arguments name is imported, since importing all of them is slow."""
    parser = _Parser(
        prog="costmodel", usage="%(prog)s COMMAND [options]", description=_overview(), epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )  # fmt: skip
    parser.add_argument("--version", action="version", version=f"costmodel {__version__}")
    commands = parser.add_subparsers(prog="costmodel", metavar="COMMAND", required=True, help=argparse.SUPPRESS)
    chosen = next((argument for argument in arguments if argument in _COMMANDS), None)
    # The parsers of the other commands are only needed to list the choices when the first argument is none of them.
    for name in [chosen] if chosen and chosen == arguments[0] else _COMMANDS:
        subparser = commands.add_parser(name, formatter_class=argparse.RawDescriptionHelpFormatter)
        if name == chosen:
            command = import_module(f"{__name__}.{name}")
            subparser.usage, subparser.description, subparser.epilog = command.HELP
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def _run(arguments: Sequence[str]) -> int:
    options = _parser(arguments).parse_args(arguments)
    status: int = options.run(options) or 0
    return status
