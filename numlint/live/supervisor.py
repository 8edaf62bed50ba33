"""One `numlint run`, from the script's import of torch to its end."""

from __future__ import annotations

import os
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import torch
from torch import Tensor

from numlint.live.aten import map_tensors
from numlint.live.findings import LiveFinding, findings_of
from numlint.live.logbook import Logbook
from numlint.live.monitor import CloseMonitor, TapeMonitor
from numlint.live.ranks import for_this_rank, on_rank
from numlint.live.tensors import dense_parts, unobserved
from numlint.live.tracker import Harm
from numlint.policy.silencer import BY_THE_BASELINE
from numlint.report.plain import printable
from numlint.report.style import stdout_takes_colour
from numlint.report.text import render_entry

# A launcher ends every rank when one exits, so an innocent rank lets the guilty one report first.
_GRACE_SECONDS = 30


class Stopped(BaseException):
    """Not an `Exception`, so that a loop which skips failing batches does not swallow it."""


class Supervisor(ExitStack):
    def __init__(self, *, every_operation: bool, save_to: Path | None, logbook: Logbook) -> None:
        super().__init__()
        self.found_nan = False
        self._save_to, self._logbook = save_to, logbook
        self._said: set[str] = set()
        self._monitor = CloseMonitor(self._stop) if every_operation else TapeMonitor(self._stop, self._warn)
        self.callback(self._admit_lapses)
        self.enter_context(self._monitor.hooks())
        self.enter_context(self._monitor)
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            os.register_at_fork(after_in_child=self._monitor.pause)  # a DataLoader's workers

    def explain(self, error: BaseException) -> None:
        """When the script fails, say where the NaNs in its variables began: they may be why."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        values = [value for frame in frames for value in frame.f_locals.values() if issubclass(type(value), Tensor)]
        with self._monitor.contained(), suppress(RuntimeError):  # the failure may have left the device unusable
            with unobserved():
                tensors = [part for value in values for part in dense_parts(value)]
            harms = [h for h in self._monitor.harms_in(tensors) if h.origin.kind not in ("untraced", "uninitialised")]
            if harms:
                self._warn(harms, "the script failed while this was in its variables")

    def _admit_lapses(self) -> None:
        if self._monitor.lapses:
            print(f"numlint: {self._monitor.lapse_notice}", file=sys.stderr)

    def _warn(self, harms: list[Harm], outcome: str = "no gradient depends on this, so the run goes on") -> None:
        if findings := self._unsilenced(harms):
            self._report(findings, outcome, is_warning=True)

    def _stop(self, harms: list[Harm]) -> None:
        outcome = f"stopped the run{on_rank()}"
        was_stopped, self.found_nan = self.found_nan, True
        try:
            if not (findings := self._unsilenced(harms)):
                self.found_nan = was_stopped
                return
            saved = self._save(findings[0], self._save_to) if self._save_to else ""
            self._report(findings, outcome + saved, is_warning=False)
        except Exception as error:
            self._monitor.note_lapse(error)
            print(f"numlint: {outcome} at a NaN or Inf in a {harms[0].sink}", file=sys.stderr)
        if harms[0].origin.kind == "remote":
            time.sleep(_GRACE_SECONDS)
        raise Stopped

    def _unsilenced(self, harms: list[Harm]) -> list[LiveFinding]:
        """The findings to report. Each of the others gets one line, the first time."""
        findings = findings_of(harms, self._logbook.silencer)
        self._say_once(printable(self._logbook.silencer.notice))
        for finding in findings:
            if finding.silenced_by and self._say_once(finding.silence_notice(self._logbook.names)):
                self._logbook.baselined += finding.silenced_by == BY_THE_BASELINE
        return [finding for finding in findings if not finding.silenced_by]

    def _say_once(self, sentence: str) -> bool:
        """Returns whether it was new."""
        if not sentence or sentence in self._said:
            return False
        self._said.add(sentence)
        _write(f"numlint: {sentence}\n")
        return True

    def _report(self, findings: list[LiveFinding], outcome: str, *, is_warning: bool) -> None:
        entries = [finding.entry(self._logbook.names)._replace(is_warning=is_warning) for finding in findings]
        self._logbook.entries += entries
        colour = sys.stderr.isatty() and stdout_takes_colour()
        _write("\n\n".join([*(render_entry(entry, colour=colour) for entry in entries), f"numlint: {outcome}\n"]))

    @staticmethod
    def _save(finding: LiveFinding, path: Path) -> str:
        path = for_this_rank(path)
        with unobserved():
            inputs = {name: map_tensors(Tensor.cpu, value) for name, value in finding.inputs.items()}
            inputs = {name: value for name, value in inputs.items() if not isinstance(value, torch.Generator)}
            try:
                torch.save({"operator": finding.operator, "inputs": inputs}, path)
            except (OSError, RuntimeError) as error:
                return f"; could not save the operation's inputs: {error}"
        return f"; the operation's inputs are in {path}"


def _write(text: str) -> None:
    sys.stdout.flush()
    sys.stderr.write(text)  # one write: ranks share the stream
    sys.stderr.flush()
