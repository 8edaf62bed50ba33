"""The Python modules in a document: a script is one, and a notebook can write others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Part = Sequence[range]  # the lines that one syntax error takes out together: a script, a cell, or a written file


class Module(NamedTuple):
    text: str  # for the passes: LF line ends, no BOM, no magics, and the document's line numbers
    parts: Sequence[Part]
    file_name: str = ""  # from the document's folder; empty for the document itself

    def lines(self) -> Iterator[int]:
        return (line for part in self.parts for run in part for line in run)

    def part_at(self, line: int) -> Part | None:
        return next((part for part in self.parts for run in part if line in run), None)

    def without(self, broken_lines: Iterable[int]) -> Module:
        """The module with blank lines in place of each part that holds one of `broken_lines`."""
        broken = [part for line in broken_lines if (part := self.part_at(line))]
        if not broken:
            return self
        gone = {line for part in broken for run in part for line in run}
        text = "\n".join("" if number in gone else line for number, line in enumerate(self.text.split("\n"), 1))
        return Module(text, [part for part in self.parts if part[0].start not in gone], self.file_name)
