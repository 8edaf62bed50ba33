"""The part of a file that can bear on a finding's verdict, so that edits to the rest need no new run in torch."""

from __future__ import annotations

import re
from collections import defaultdict

from numlint.finding import Finding
from numlint.source.files import SourceFile
from numlint.workflow.cache import digest

_WORD = re.compile(r"\w+")
_ELSEWHERE = ""  # stands for the imports, and the other top-level statements that define no name


class Surroundings:
    """Top-level definitions are tied when one mentions the other, whichever way round and by however many steps."""

    def __init__(self, file: SourceFile) -> None:
        blocks = file.outline.names
        owners = {line: name for name, block in blocks.items() for line in range(block.first, block.last + 1)}
        self._lines: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._ties: dict[str, set[str]] = defaultdict(set)
        self._digests: dict[str, str] = {}
        for number, line in enumerate(file.lines, 1):
            owner = owners.get(number, _ELSEWHERE)
            if owner == _ELSEWHERE and line.lstrip()[:1] in ("", "#"):
                continue
            self._lines[owner].append((number, line))
            for name in blocks.keys() & _WORD.findall(line):
                self._ties[owner].add(name)
                self._ties[name].add(owner)

    def of(self, finding: Finding) -> str:
        """A digest of all that is tied to the finding's function and entries, or to the file's other statements."""
        names = {name.partition(".")[0].rstrip("'") for name in (finding.function, *finding.entries, _ELSEWHERE)}
        return digest(" ".join(sorted(set(map(self._group, names)))).encode())

    def _group(self, name: str) -> str:
        """A digest of the lines of `name` and of all that is tied to it, in the file's order."""
        if name not in self._digests:
            members, seen = [name], {name}
            for member in members:
                members += self._ties[member] - seen
                seen |= self._ties[member]
            lines = sorted(line for member in members for line in self._lines[member])
            self._digests |= dict.fromkeys(members, digest(ascii([text for _, text in lines]).encode()))
        return self._digests[name]
