"""Follow the optimizers: count their steps, and check the weights that each one leaves."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from numlint.live.job.monitor import Monitor, Sighting, held_by
from numlint.live.job.updates import Update
from numlint.live.origins import NanOrigin
from numlint.live.sites import calling_site, is_users
from numlint.live.storage_cells import Held, StorageCell
from numlint.live.tensors import checked_parts, norms, unobserved
from numlint.live.tracker import Harm
from numlint.live.training import BadTensor

_WORSE: tuple[Held, ...] = ("", "Inf", "NaN")


@dataclass
class _Followed:
    is_recorded: bool  # its own operations go on the tape
    norm: float = 0.0  # of all its weights, after its last step
    weights: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # as `_weights` gave them for this step
    copies: list[Tensor] = field(default_factory=list)  # of its weights, from before its last step


class Stepping:
    def __init__(self, monitor: Monitor, say_once: Callable[[str], object], *, keeps_weights: bool) -> None:
        self._monitor, self._say_once, self._keeps_weights = monitor, say_once, keeps_weights
        self._followed: WeakKeyDictionary[Optimizer, _Followed] = WeakKeyDictionary()

    @contextmanager
    def hooks(self) -> Iterator[None]:
        before, after = register_optimizer_step_pre_hook(self._before), register_optimizer_step_post_hook(self._after)
        self._monitor.shortcut.excuse(before, after)
        with before, after:
            yield

    def _before(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        monitor = self._monitor
        if not monitor.on_own_thread or monitor.aside or _is_inner_step():
            return args, kwargs
        is_recorded = False
        with monitor.contained():
            is_recorded = self._prepare(optimizer).is_recorded
        if is_recorded:
            return args, kwargs
        monitor.pause()

        def recorded(closure: Any) -> Any:  # it holds a whole step
            def call(*args: Any, **kwargs: Any) -> Any:
                monitor.resume()
                try:
                    return closure(*args, **kwargs)
                finally:
                    monitor.pause()

            return call if callable(closure) else closure

        args = (*args[:1], *map(recorded, args[1:2]), *args[2:])
        return args, {name: recorded(value) if name == "closure" else value for name, value in kwargs.items()}

    def _prepare(self, optimizer: Optimizer) -> _Followed:
        monitor = self._monitor
        if monitor.accounted_for:
            monitor.review()
        followed = self._followed.get(optimizer)
        with unobserved():
            weights = _weights(optimizer)
            parts = [part for _, part in weights]
            if followed is None:
                step = inspect.unwrap(type(optimizer).step)
                followed = self._followed[optimizer] = _Followed(monitor.records(is_users(step.__code__.co_filename)))
                monitor.note_shards(optimizer, optimizer.param_groups)
                sizes = norms(parts)
                followed.norm = math.hypot(*sizes)
                for part, size in zip(parts, sizes, strict=True):
                    if held := held_by(size):  # as a table of forbidden transitions does, on purpose
                        self._cell(part).held = held
            if self._keeps_weights:
                followed.copies = _copied(parts, followed.copies)
        followed.weights = weights
        return followed

    def _after(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        monitor = self._monitor
        if not monitor.on_own_thread or monitor.aside or _is_inner_step():
            return
        try:
            with monitor.contained():
                self._check(optimizer, self._followed[optimizer])
        finally:
            monitor.forget_page()  # it cannot be replayed with these weights
            monitor.resume()

    def _check(self, optimizer: Optimizer, followed: _Followed) -> None:
        monitor = self._monitor
        with unobserved():
            if monitor.bad_pass and getattr(optimizer, "found_inf", False):  # a fused optimizer skips by itself
                return
            weights = followed.weights
            sizes = norms([part for _, part in weights])
            earlier, followed.norm = followed.norm, math.hypot(*sizes)
            monitor.history.note_update(optimizer, earlier, followed.norm)
        if not math.isfinite(followed.norm):
            self._examine(optimizer, followed, weights, sizes)
        monitor.logbook.ledger.optimizer_steps += 1

    def _examine(
        self, optimizer: Optimizer, followed: _Followed, weights: list[tuple[Tensor, Tensor]], sizes: list[float]
    ) -> None:
        monitor, site = self._monitor, calling_site()
        bad = [(index, self._cell(weights[index][1])) for index, size in enumerate(sizes) if held_by(size)]
        pasts = {cell: monitor.tape.past_of(cell) for _, cell in bad}
        worse = [index for index, cell in bad if _WORSE.index(held_by(sizes[index])) > _WORSE.index(pasts[cell].held)]
        if worse and monitor.accounted_for:
            self._say_once("the optimizer has stepped with that NaN, so what follows from its weights is not reported")
        elif worse:
            before = dict(zip((id(parameter) for parameter, _ in weights), followed.copies, strict=False))
            self._report(Update(optimizer, *weights[worse[0]], len(worse), before), followed.is_recorded)
        for index, cell in bad:
            cell.held = held_by(sizes[index])
            if index in worse or pasts[cell].kind == "optimizer":
                cell.kind, cell.site, cell.origins = "optimizer", site, ()

    def _report(self, update: Update, is_recorded: bool) -> None:
        """Name the operation if it is on the tape: one of the optimizer's, or one that changed the gradient."""
        monitor = self._monitor
        if is_recorded:
            harms, failures = monitor.harms_in([update.values], "state")
        else:
            harms, failures = monitor.harms_in(update.gradients, "gradient")
        if not any(harm.origin.kind in ("computed", "written") for harm in harms):
            with unobserved():
                origin = NanOrigin.found("optimizer", calling_site(), update.values, self._cell(update.values))
            harms, failures = [Harm(origin, "state", masked_too_late=False)], [BadTensor(update.values, "state")]
        monitor.report(Sighting(harms, failures, "fatal", update=update))

    def _cell(self, tensor: Tensor) -> StorageCell:
        with unobserved():
            cell: StorageCell = self._monitor.tape.encode(tensor)[0]
        return cell


def _weights(optimizer: Optimizer) -> list[tuple[Tensor, Tensor]]:
    """Each parameter that it trains, with the ordinary tensor that holds this process's values of it."""
    trained = [
        parameter for group in optimizer.param_groups for parameter in group["params"] if parameter.requires_grad
    ]
    return [(parameter, part) for parameter in trained for part in checked_parts([parameter])]


def _copied(tensors: list[Tensor], spare: list[Tensor]) -> list[Tensor]:
    """Copies of the tensors, in the memory of `spare` if that fits."""
    if [(t.shape, t.dtype, t.device) for t in tensors] != [(t.shape, t.dtype, t.device) for t in spare]:
        return [tensor.clone() for tensor in tensors]
    if tensors:
        torch._foreach_copy_(spare, tensors)
    return spare


def _is_inner_step() -> bool:
    """For a hook: whether another optimizer's `step`, such as a wrapper's or a subclass's, called this one."""
    wrapper = sys._getframe(2)  # torch's, around every `step`
    frame = wrapper.f_back
    while frame is not None and frame.f_code is not wrapper.f_code:
        frame = frame.f_back
    return frame is not None
