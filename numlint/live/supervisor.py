"""One `numlint run`, from the script's import of torch to its end."""

from __future__ import annotations

import os
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import torch
from torch import Tensor

from numlint.live.aten import map_tensors
from numlint.live.findings import LiveFinding, findings_of, rank
from numlint.live.monitor import CloseMonitor, TapeMonitor
from numlint.live.tensors import dense_parts, unobserved
from numlint.live.tracker import Harm
from numlint.model.finding import Level
from numlint.report.style import stdout_takes_colour

# A launcher ends every rank when one exits, so an innocent rank lets the guilty one report first.
_GRACE_SECONDS = 30


class Stopped(BaseException):
    """Not an `Exception`, so that a loop which skips failing batches does not swallow it."""


class Supervisor(ExitStack):
    def __init__(self, *, every_operation: bool, save_to: Path | None) -> None:
        super().__init__()
        self.found_nan = False
        self._save_to = save_to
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
                self._report(harms, "warning", "the script failed while this was in its variables")

    def _admit_lapses(self) -> None:
        if self._monitor.lapses:
            print(f"numlint: {self._monitor.lapse_notice}", file=sys.stderr)

    def _warn(self, harms: list[Harm]) -> None:
        self._report(harms, "warning", "no gradient depends on this, so the run goes on")

    def _stop(self, harms: list[Harm]) -> NoReturn:
        self.found_nan = True
        outcome = "stopped the run" + ("" if rank() is None else f" on rank {rank()}")
        try:
            self._report(harms, "error", outcome)
        except Exception as error:
            self._monitor.note_lapse(error)
            print(f"numlint: {outcome} at a NaN or Inf in a {harms[0].sink}", file=sys.stderr)
        if harms[0].origin.kind == "remote":
            time.sleep(_GRACE_SECONDS)
        raise Stopped

    def _report(self, harms: list[Harm], level: Level, outcome: str) -> None:
        findings = findings_of(harms)
        colour = sys.stderr.isatty() and stdout_takes_colour()
        blocks = [finding.render(colour=colour, level=level) for finding in findings]
        saved = self._save(findings[0], self._save_to) if self._save_to and level == "error" else ""
        sys.stdout.flush()
        sys.stderr.write("\n\n".join([*blocks, f"numlint: {outcome}{saved}\n"]))  # one write: ranks share the stream
        sys.stderr.flush()

    @staticmethod
    def _save(finding: LiveFinding, path: Path) -> str:
        if rank() is not None:
            path = path.with_stem(f"{path.stem}.rank{rank()}")
        with unobserved():
            inputs = {name: map_tensors(Tensor.cpu, value) for name, value in finding.inputs.items()}
            inputs = {name: value for name, value in inputs.items() if not isinstance(value, torch.Generator)}
            try:
                torch.save({"operator": finding.operator, "inputs": inputs}, path)
            except (OSError, RuntimeError) as error:
                return f"; could not save the operation's inputs: {error}"
        return f"; the operation's inputs are in {path}"
