"""Where the command's text goes."""

from __future__ import annotations

import os
import sys

from numlint.model.errors import UsageError
from numlint.report.plain import printable, without_runner_commands


def say(message: str) -> None:
    """One line on stderr, which keeps stdout fit for a program to read."""
    sys.stderr.write(without_runner_commands(f"{printable(message)}\n"))


class Warnings:
    """Says each warning once."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(f"warning: {message}")


def write_stdout(content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(sys.stdout.encoding, errors="backslashreplace")
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def write_file(path: str, content: str | bytes, *, append: bool = False) -> None:
    """Not by replacing it, since `path` may be a pipe or a device."""
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(path, "ab" if append else "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
