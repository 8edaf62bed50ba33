"""Where the command's text goes."""

from __future__ import annotations

import sys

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
