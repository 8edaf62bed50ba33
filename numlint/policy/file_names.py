"""How a report names the files that it mentions."""

from __future__ import annotations

import os
from dataclasses import replace

from numlint.documents.paths import shown_from, working_root
from numlint.model.finding import Finding
from numlint.model.listing import Listing
from numlint.report.entries import Entry


class FileNames:
    """Names files from the folder that is the working one now, and from the root of its repository."""

    def __init__(self) -> None:
        self._folder, self._root = os.getcwd(), os.path.realpath(working_root())

    def shown(self, path: str) -> str:
        return shown_from(self._folder, path)

    def in_repository(self, path: str) -> str:
        return shown_from(self._root, os.path.realpath(path))

    def entry(self, finding: Finding, listing: Listing, code: str = "") -> Entry:
        """The entry for a finding whose paths are absolute."""
        notes = tuple(note._replace(path=self.shown(note.path)) for note in finding.notes)
        others = {self.shown(note.path): self.in_repository(note.path) for note in finding.notes if note.path}
        named = replace(finding, path=self.shown(finding.path), notes=notes)
        return Entry(named, listing, self.in_repository(finding.path), code, other_files=others)
