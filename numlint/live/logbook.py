"""What one `numlint run` has found, kept for the report at its end. It needs no torch."""

from __future__ import annotations

from numlint.policy.file_names import FileNames
from numlint.policy.silencer import Silencer
from numlint.report.entries import Entry, Report


class Logbook:
    """Make it before the script starts, since files are named from the working folder of that moment."""

    def __init__(self, silencer: Silencer) -> None:
        self.silencer = silencer
        self.names = FileNames()
        self.entries: list[Entry] = []
        self.baselined = 0

    def report(self) -> Report:
        files = {entry.finding.path for entry in self.entries}
        return Report(self.entries, files=max(1, len(files)), baselined=self.baselined)
