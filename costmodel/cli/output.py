"""Prints a result in the format that was asked for, and checks where an output file may go."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

from costmodel import pipes
from costmodel.collector import keep_until_exit
from costmodel.errors import CostModelError
from costmodel.formats.table import model_files
from costmodel.views.tables import printable, to_csv

_BATCH = 256
_encode = json.JSONEncoder(check_circular=False).encode


class Printable(Protocol):
    def to_json(self) -> dict[str, Any]: ...
    def records(self) -> Sequence[Mapping[str, Any]]: ...


def print_json(document: Mapping[str, Any]) -> None:
    """Print what `json.dumps` would. A value that is an iterator is printed as a list, a few items at a time."""
    write = sys.stdout.write
    write("{")
    for place, (key, value) in enumerate(document.items()):
        write(f"{', ' if place else ''}{_encode(key)}: ")
        if not isinstance(value, Iterator):
            write(_encode(value))
            continue
        write("[")
        separator = ""
        while batch := list(islice(value, _BATCH)):
            write(separator + _encode(batch)[1:-1])
            separator = ", "
        write("]")
    write("}\n")


def show(
    result: Printable, form: str, table: Callable[[], str], warnings: Sequence[str] = (), **more_json: object
) -> None:
    """Warnings are part of the JSON, follow a table, and go to standard error beside a CSV.

    `more_json` are keys to add to the JSON, unless they are None.
    """
    keep_until_exit(result)
    if form == "json":
        print_json(result.to_json() | {key: value for key, value in more_json.items() if value is not None})
        return
    if form == "csv":
        print(to_csv(result.records()), end="")
    else:
        print(table(), end="\n\n" if warnings else "\n")
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr if form == "csv" else sys.stdout)


def check_output(output: str | os.PathLike[str], graph: str | None, *other_inputs: str | None) -> None:
    """Refuse an output file that is one of the command's inputs, under any name, or a part of its model."""
    if pipes.is_standard_input(output):
        raise CostModelError("-o needs the name of a file, not -")
    if not os.path.isfile(output):
        return
    inputs = [path for path in (graph, *other_inputs) if path]
    if graph and not pipes.is_pipe(graph):
        inputs += map(str, model_files(graph))
    for path in inputs:
        path = "/dev/stdin" if pipes.is_standard_input(path) else path  # which may be redirected from the file
        if os.path.exists(path) and os.path.samefile(path, output):
            raise CostModelError(f"{output}: the command would replace its own input; give another name")
