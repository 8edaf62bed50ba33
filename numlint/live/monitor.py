"""What `numlint run` puts around a script: it stops the run at the first NaN in a loss or a gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from numlint.live.aten import Operator, tensors_in
from numlint.live.origins import NanOrigin
from numlint.live.rerun import replay
from numlint.live.sites import RunSite, calling_site
from numlint.live.step_tape import StepTape, TapeEntry, cell_of
from numlint.live.tensors import dense_parts, has_storage, non_finite, unobserved
from numlint.live.tracker import Harm
from numlint.live.training import BadTensor, TrainingObserver
from numlint.live.watch import CloseObserver

Stop = Callable[[list[Harm]], None]  # it returns only if all of them are silenced
Warn = Callable[[list[Harm]], None]


class CloseMonitor(CloseObserver):
    """Checks every operation. Slower, but it does not depend on running the step again."""

    def __init__(self, stop: Stop) -> None:
        super().__init__()
        self._stop = stop

    def after_backward(self, failures: list[BadTensor], graph_kept: bool) -> None:
        super().after_backward(failures, graph_kept)
        if failures and (harms := [harm for harm in self.tracker.harms if harm.sink in ("loss", "gradient")]):
            self._stop(harms)

    def harms_in(self, tensors: list[Tensor]) -> list[Harm]:
        with unobserved():
            for tensor in non_finite(tensors):
                self.tracker.blame(tensor, "error", calling_site())
        return self.tracker.harms


class TapeMonitor(TrainingObserver):
    """Checks only losses and gradients, and replays the step when one of them is bad."""

    def __init__(self, stop: Stop, warn: Warn) -> None:
        super().__init__()
        self._stop, self._warn = stop, warn
        self._tape = StepTape()
        self._skipping = False  # the GradScaler is about to skip this step, or has
        self._warned: set[object] = set()
        self._steps: WeakKeyDictionary[Optimizer, RunSite] = WeakKeyDictionary()  # where each last stepped

    def before(self, operator: Operator, site: RunSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TapeEntry:
        return self._tape.before(operator, site, args, kwargs)

    def after(self, note: TapeEntry, args: tuple[Any, ...], result: Any) -> None:
        self._tape.after(note, args, result)
        if type(result) is float and math.isnan(result) and not self._skipping:
            self._read_nan(tensors_in(args))

    def after_backward(self, failures: list[BadTensor], graph_kept: bool) -> None:
        self._skipping = bool(failures)
        if failures:
            excuse = self.scale_can_overflow
            failures = [failure for failure in failures if failure.sink == "loss"] or failures  # the shorter replay
            harms = self._replay(failures, excuse_scaling=excuse)
            if harms is None and not (excuse and failures[0].sink == "gradient"):
                harms = [Harm(NanOrigin("untraced", calling_site()), failures[0].sink, masked_too_late=False)]
            if harms:
                self._stop(harms)
        if not graph_kept:
            self._tape.restart()

    def harms_in(self, tensors: list[Tensor]) -> list[Harm]:
        with unobserved():
            failures = [BadTensor(tensor, "error") for tensor in non_finite(tensors)]
        if self._skipping or not failures:
            return []
        return self._replay(failures) or []

    @contextmanager
    def hooks(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(super().hooks())
            stack.enter_context(_skipping_profiler_marks())
            stack.enter_context(register_optimizer_step_pre_hook(self._before_step))
            stack.enter_context(register_optimizer_step_post_hook(self._after_step))
            yield

    def _read_nan(self, tensors: list[Tensor]) -> None:
        """One that carries a gradient is a loss. Another may be a metric that is undefined for this batch."""
        site = calling_site()
        is_loss = any(tensor.requires_grad for tensor in tensors)
        if is_loss or site.position not in self._warned:
            self._warned.add(site.position)
            failures = [BadTensor(tensor, "loss" if is_loss else "number") for tensor in tensors]
            if harms := self._replay(failures):
                (self._stop if is_loss else self._warn)(harms)

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """An optimizer's many small writes are not recorded. A closure, which holds a whole step, is."""
        if not self.on_own_thread:
            return args, kwargs
        self.pause()

        def recorded(closure: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                self._tape.restart()
                self.resume()
                try:
                    return closure(*args, **kwargs)
                finally:
                    self.pause()

            return call if callable(closure) else closure

        args = (*args[:1], *map(recorded, args[1:2]), *args[2:])
        return args, {name: recorded(value) if name == "closure" else value for name, value in kwargs.items()}

    def _after_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.on_own_thread:
            self._tape.restart()
            self.resume()
            with self.contained():
                self._steps[optimizer] = calling_site()

    def _replay(self, failures: list[BadTensor], *, excuse_scaling: bool = True) -> list[Harm] | None:
        for optimizer, site in self._steps.items():
            for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
                for part in filter(has_storage, dense_parts(parameter)):
                    if cell := cell_of(part.untyped_storage()):
                        cell.kind, cell.site = "optimizer", site
        return replay(self._tape, failures, calling_site(), excuse_scaling=excuse_scaling)


@contextmanager
def _skipping_profiler_marks() -> Iterator[None]:
    """Optimizers and DataLoaders leave these at every step. They hold no tensors, so no mode needs to see them."""
    with torch.library._scoped_library("profiler", "IMPL") as library:
        for name in ("_record_function_enter_new", "_record_function_exit._RecordFunction"):
            library.impl(name, torch.library.fallthrough_kernel, "Python")
        yield
