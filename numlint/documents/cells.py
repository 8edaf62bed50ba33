"""One code cell of a notebook: whose code it holds, and that code as plain Python."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from numlint.documents.magics import without_magics
from numlint.documents.prompts import without_margins

_IN_THE_NOTEBOOK = {"capture", "debug", "ipytest", "prun", "time", "timeit"}
_IN_ANOTHER_PROCESS = {"pypy", "python", "python3"}
_WRITERS = {"writefile", "file"}
_CELL_MAGIC = re.compile(r"%%(?P<name>\w+)(?![\w?])(?P<arguments>.*)")


class Cell(NamedTuple):
    lines: list[str]  # as IPython runs them: without a pasted indentation or prompts
    code: list[str]  # for each line, the Python that the passes read
    is_separate: bool = False  # it is a program of its own, and shares no names with the notebook
    file_name: str = ""  # the file that it writes
    appends: bool = False


def read_cell(typed: list[str]) -> Cell | None:
    """None for a cell that holds no Python. The last of the `typed` lines must be blank."""
    lines = without_margins(typed)
    first = next((index for index, line in enumerate(lines) if line.strip()), 0)
    magic = _CELL_MAGIC.match(lines[first])
    if magic is None:
        return Cell(lines, without_magics("\n".join(lines)).split("\n"))
    header, body = lines[: first + 1], lines[first + 1 :]
    inner = _body(magic["name"], magic["arguments"], body)
    return inner and inner._replace(lines=header + inner.lines, code=[""] * len(header) + inner.code)


def _body(magic: str, arguments: str, lines: list[str]) -> Cell | None:
    if magic in _IN_THE_NOTEBOOK:
        return read_cell(lines)
    if magic in _IN_ANOTHER_PROCESS:
        return Cell(lines, lines, is_separate=True)
    if magic not in _WRITERS:
        return None
    try:
        words = [word.strip("\"'") for word in shlex.split(arguments, posix=False)]
    except ValueError:
        return None
    file_name = next((word for word in words if word.lower().endswith(".py")), None)
    if file_name is None:
        return None
    return Cell(lines, lines, is_separate=True, file_name=file_name, appends="-a" in words or "--append" in words)
