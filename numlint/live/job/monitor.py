"""Meet a script wherever a NaN can do harm, and find where that NaN began.

A healthy step is only recorded, on a tape. A bad one is replayed from that tape under the tracker.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch._C import DisableTorchFunction, _DisableTorchDispatch

from numlint.live.aten import Operator, tensors_in
from numlint.live.job.history import History
from numlint.live.job.logbook import Logbook
from numlint.live.job.shortcut import Shortcut
from numlint.live.nesting import named_leaves
from numlint.live.origins import HarmSink, NanOrigin
from numlint.live.rerun import cells_written, replay, sinks_of
from numlint.live.sites import ModelCall, RunSite, calling_site, is_called_by_torch
from numlint.live.step_tape import StepTape, TapeEntry, views_read
from numlint.live.storage_cells import Batch, Held, StorageCell, attach, cell_of
from numlint.live.tensors import can_be_non_finite, checked_parts, holds_nan, non_finite, norms, unobserved
from numlint.live.tracker import Harm, OperatorCall, Tracker
from numlint.live.training import BackwardCall, BackwardPass, BadTensor, TrainingObserver

if TYPE_CHECKING:
    from numlint.live.job.updates import Update

# "fatal" stops the run unless it is to keep going. "error" lets it go on, and fails it at its end.
Gravity = Literal["fatal", "error", "warning"]

# A NaN that does not stop the run may come at every step. So one place gets only this many replays.
_MOST_LOOKS: dict[Gravity, int] = {"fatal": 1, "error": 64, "warning": 1}
_MOST_LOOKS_AT_SURVIVORS = 2
_MOST_TESTED = 4


class Sighting(NamedTuple):
    harms: list[Harm]  # the cause first
    failures: Sequence[BadTensor]
    gravity: Gravity
    remark: str = ""  # why the run goes on
    update: Update | None = None  # the optimizer step after which it was seen
    is_crash: bool = False  # it was among the variables when the script failed


class Monitor(TrainingObserver):
    """`report` returns whether any of the sighting was shown, if it does not raise to stop the run."""

    def __init__(self, report: Callable[[Sighting], bool], logbook: Logbook) -> None:
        super().__init__()
        self.report, self.logbook = report, logbook
        self.tape = StepTape(when_full=self.review)
        self.history = History()
        self.shortcut = Shortcut(self, self.tape)
        self.first_step = 0  # the number of the first optimizer step that this process sees
        self.last_batch: Batch | None = None
        self.is_examining_pass = False  # the history's last reading is the one that failed
        self.bad_pass = False  # the last backward pass failed, or overflowed for a GradScaler to skip
        self.accounted_for = False  # and the user has been told why
        self.model_inputs: tuple[Any, ...] | None = None  # of this step's first model, if `keeps_inputs`
        self.keeps_inputs = False
        self._weights_are_lost = False  # so every pass fails, and examining it would show nothing new
        self._evaluated = False  # a model has been evaluated on this tape
        self._tested: deque[Tensor] = deque(maxlen=_MOST_TESTED)  # for NaN, with no answer read yet
        self._looks: Counter[object] = Counter()
        self._left_behind: dict[object, tuple[NanOrigin, ...]] = {}  # the last origins of each writer's survivors

    def before(self, operator: Operator, site: RunSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.tape.before(operator, site, args, kwargs)

    def after(self, note: Any, args: tuple[Any, ...], result: Any) -> None:
        self.tape.after(note, args, result)
        if type(result) is not Tensor or note[0].tests:
            self._heed(note[0], args, result)

    @contextmanager
    def hooks(self) -> Iterator[None]:
        with super().hooks(), self.shortcut.hooks(), _skipping_profiler_marks():
            yield

    def trace(self, failures: Sequence[BadTensor], *, excuse_scaling: bool = True) -> list[Harm] | None:
        """The origins of the failures. None if they cannot be found."""
        return replay(self.tape, sinks_of(self.tape, failures), calling_site(), excuse_scaling=excuse_scaling)

    def harms_in(self, tensors: Sequence[Tensor], sink: HarmSink) -> tuple[list[Harm], list[BadTensor]]:
        """What is new about the bad ones of these tensors, and which those are."""
        with unobserved():
            failures = [BadTensor(tensor, sink) for tensor in non_finite(checked_parts(tensors))]
        harms = (self.trace(failures) or []) if failures else []
        return [] if _follow_from_weights(harms) else harms, failures

    def records(self, optimizer_is_users: bool) -> bool:
        """Whether to watch an optimizer's own operations. They are many and small, and those of torch are known."""
        return optimizer_is_users

    def take_as_input(self, storage: UntypedStorage, site: RunSite) -> StorageCell:
        """Give the storage a new cell, so that the step's faults are traced no further back than to it."""
        return attach(storage, StorageCell(0, "data", site))

    def before_backward(self) -> None:
        self.history.clearing.before_backward()

    def run_unobserved(self, call: BackwardCall) -> BackwardPass | None:
        return self.shortcut.take(call, is_wanted=self.meter is None and not self.bad_pass)

    def after_backward(self, done: BackwardPass) -> None:
        ledger = self.logbook.ledger
        ledger.backward_passes += 1
        if ledger.backward_passes.bit_count() == 1:  # now and then, in case this process is killed
            self.logbook.send()
        self.history.add(done, ledger.optimizer_steps, self.loss_scale, calling_site().position, self.last_batch)
        follows_bad_pass, self.bad_pass = self.bad_pass, bool(done.failures)
        try:
            if not done.failures:
                self.accounted_for = self._weights_are_lost = False
            elif not self._weights_are_lost:
                self.is_examining_pass = True
                self._examine_pass(done.failures, follows_bad_pass)
        finally:
            self.is_examining_pass = False
            if not done.graph_kept:
                self.turn_page()

    def _examine_pass(self, failures: list[BadTensor], follows_bad_pass: bool) -> None:
        excuse = self.scale_can_overflow
        first = [failure for failure in failures if failure.sink == "loss"] or failures  # the shorter replay
        harms = self.trace(first, excuse_scaling=excuse)
        if harms is None:
            if first[0].sink == "gradient" and (excuse or follows_bad_pass):  # the latter still holds the last one's
                return
            harms = [Harm(NanOrigin("untraced", calling_site()), first[0].sink, masked_too_late=False)]
        if _follow_from_weights(harms):
            self.accounted_for = self._weights_are_lost = True
            return
        self.accounted_for = bool(harms) and self.report(Sighting(harms, first, "fatal"))
        if self.accounted_for:  # what the script goes on to make of these is no new cause
            with unobserved():
                left = [*(tensor for tensor, _ in failures), *non_finite(self.tape.survivors())]
            for cell in filter(None, (cell_of(tensor.untyped_storage()) for tensor in left)):
                cell.origins = tuple(harm.origin for harm in harms)

    def after_model(self, call: ModelCall) -> None:
        if self.keeps_inputs and self.model_inputs is None:
            self.model_inputs = call.args, call.kwargs
        if torch.is_grad_enabled() or not self._is_plain_execution():
            return
        with self.contained():
            self._evaluated = True
            self.logbook.ledger.evaluations += 1
            outputs = [leaf for _, leaf in named_leaves(call.output, "") if isinstance(leaf, Tensor)]
            self._look_at(outputs, "evaluation", "error", "this was in evaluation")

    def _is_plain_execution(self) -> bool:
        """False inside a backward pass, a custom Function such as a checkpoint, a tracer or a CUDA graph's capture."""
        if not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()):
            return False
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return False
        return torch._C._current_autograd_node() is None and not self.aside

    def _heed(self, operator: Operator, args: tuple[Any, ...], result: Any) -> None:
        """Notice a NaN that the script reads as a number, or tests for and then branches on."""
        if type(result) is Tensor:
            # `isfinite` compares a tensor with itself.
            if args[-1] is args[0] and args[0].is_floating_point() and not self.bad_pass:
                self._tested.append(args[0])
        elif type(result) is float and not math.isfinite(result) and not self.bad_pass:
            tensors = tensors_in(args)
            if any(tensor.requires_grad for tensor in tensors):
                self._look_at(tensors, "loss" if math.isnan(result) else "number", "fatal")
            elif self._evaluated and self._comes_from_weights(tensors[0]):
                self._look_at(tensors, "number", "error", "this was in evaluation")
            else:  # perhaps a metric that is undefined for this batch
                self._look_at(tensors, "number", "warning", "no gradient depends on this")
        elif self._tested and type(result) in (bool, int):
            tested = list(self._tested)
            self._tested.clear()
            if not is_called_by_torch():  # torch's own tests raise, and the error is then explained
                for tensor in tested:
                    is_loss = tensor.requires_grad and tensor.numel() == 1
                    self._look_at([tensor], "test", "error" if is_loss else "warning", "the script tests for this")

    def _look_at(self, tensors: Sequence[Tensor], sink: HarmSink, gravity: Gravity, remark: str = "") -> None:
        """Report what is wrong with these tensors, if anything is and this place has a replay left."""
        with unobserved():
            bad = non_finite(checked_parts(tensors))
            if not bad:
                return
            place = calling_site().position, sink, gravity, any(map(holds_nan, bad))
        if self._looks[place] < _MOST_LOOKS[gravity]:
            harms, failures = self.harms_in(bad, sink)
            self._looks[place] += not (harms and gravity == "fatal")
            if harms:
                self.report(Sighting(harms, failures, gravity, remark))

    def turn_page(self) -> None:
        """Start a new tape."""
        try:
            self.review()
        finally:
            self.forget_page()

    def forget_page(self) -> None:
        """Start a new tape, with no last look at the old one."""
        self.tape.restart()
        self._tested.clear()
        self._evaluated, self.model_inputs = False, None

    def review(self, *, is_last: bool = False) -> None:
        """Note the origins of the bad values that outlive this tape, which may do their harm many steps later."""
        if self._weights_are_lost or (self.bad_pass and not self.accounted_for and not self._evaluated):
            return
        with unobserved():
            alive = list(filter(can_be_non_finite, self.tape.survivors()))
            sizes = norms(alive)
        for tensor, size in zip(alive, sizes, strict=True):
            cell = None if math.isfinite(size) else cell_of(tensor.untyped_storage())
            if cell and cell.site and cell.kind == "earlier" and not (cell.part or cell.origins):
                self._review_survivor(tensor, cell, held_by(size), is_last)

    def _review_survivor(self, tensor: Tensor, cell: StorageCell, held: Held, is_last: bool) -> None:
        place = cell.site and cell.site.position, held
        is_weight = is_last and cell.differentiable and cell in self.tape.pasts
        if is_weight or self._looks[place] < _MOST_LOOKS_AT_SURVIVORS:
            self._looks[place] += 1
            harms, failures = self.harms_in([tensor], "state" if is_weight else "evaluation")
            self._left_behind[place] = tuple(harm.origin for harm in harms)
            if harms and is_weight:
                self.report(Sighting(harms, failures, "error", "no step came after it"))
            elif harms and self._evaluated and tensor.numel() == 1 and self._comes_from_weights(tensor):
                self.report(Sighting(harms, failures, "error", "this was in evaluation"))
        cell.origins, cell.held = self._left_behind[place], held

    def _comes_from_weights(self, tensor: Tensor) -> bool:
        """Whether floats lead from a weight to this tensor, as for a loss. For a count or an accuracy they do not."""
        reached = {cell_of(tensor.untyped_storage())}
        for entry in reversed(self.tape.entries):
            if not reached.isdisjoint(cells_written(entry)):
                reached.update(view[0] for view in views_read(entry) if view[1].is_floating_point)
        return any(cell and cell.differentiable for cell in reached)


class CloseMonitor(Monitor):
    """Also checks every operation. Slower, but it finds an origin without running the step again."""

    def __init__(self, report: Callable[[Sighting], bool], logbook: Logbook) -> None:
        super().__init__(report, logbook)
        self._tracker = Tracker()

    def before(self, operator: Operator, site: RunSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with _DisableTorchDispatch(), DisableTorchFunction():
            call = self._tracker.before(operator, site, args, kwargs)
        return super().before(operator, site, args, kwargs), call

    def after(self, note: tuple[TapeEntry, OperatorCall], args: tuple[Any, ...], result: Any) -> None:
        with _DisableTorchDispatch(), DisableTorchFunction():
            self._tracker.after(note[1], args, result)
        super().after(note[0], args, result)

    def records(self, optimizer_is_users: bool) -> bool:
        return True

    def run_unobserved(self, call: BackwardCall) -> None:
        return None

    def take_as_input(self, storage: UntypedStorage, site: RunSite) -> StorageCell:
        self._tracker.forget(storage)
        return super().take_as_input(storage, site)

    def trace(self, failures: Sequence[BadTensor], *, excuse_scaling: bool = True) -> list[Harm]:
        self._tracker.take_harms()  # those that it noted by itself
        with unobserved():
            for tensor, sink in failures:
                self._tracker.blame(tensor, sink, calling_site(), excuse_scaling=excuse_scaling)
        return self._tracker.take_harms()


def held_by(norm: float) -> Held:
    """The worst value in a tensor with this norm."""
    if math.isfinite(norm):
        return ""
    return "NaN" if math.isnan(norm) else "Inf"


def _follow_from_weights(harms: Sequence[Harm]) -> bool:
    """Whether they come of weights that an optimizer step spoiled, which was dealt with at that step."""
    return any(harm.origin.kind == "optimizer" for harm in harms)


@contextmanager
def _skipping_profiler_marks() -> Iterator[None]:
    """Optimizers and DataLoaders leave these at every step. They hold no tensors, so no mode needs to see them."""
    with torch.library._scoped_library("profiler", "IMPL") as library:
        for name in ("_record_function_enter_new", "_record_function_exit._RecordFunction"):
            library.impl(name, torch.library.fallthrough_kernel, "Python")
        yield
