"""Meet a training loop where a NaN does its harm: at the loss and the gradients of each backward pass."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.autograd.graph import Node
from torch.optim import Optimizer

from numlint.live.aten import Operator, tensors_in
from numlint.live.compilers import uncompiled
from numlint.live.mode import Observer
from numlint.live.origins import HarmSink
from numlint.live.patches import Function, wrapping
from numlint.live.rounding import usual_rounding
from numlint.live.sites import Locator, ModelCall, RunSite, following_modules
from numlint.live.tensors import checked_parts, has_storage, norms, unobserved
from numlint.report.plain import counted

if TYPE_CHECKING:
    from numlint.live.margins.meter import Meter

_AccumulateGrad = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]


class BadTensor(NamedTuple):
    tensor: Tensor
    sink: HarmSink


class BackwardCall(NamedTuple):
    """A call of autograd's engine that is about to be made."""

    run: Function
    roots: Sequence[Any]
    args: tuple[Any, ...]  # the roots' gradients, `retain_graph`, `create_graph` and `inputs`
    kwargs: dict[str, Any]
    nodes: set[Node]
    leaves: list[Tensor]


class BackwardPass(NamedTuple):
    """What one backward pass left. Its numbers include the loss scale."""

    failures: list[BadTensor]  # the losses and gradients that are not finite
    loss: float | None  # if there is just one number
    gradients: list[tuple[Tensor | None, float]]  # each one's norm, after the leaf in which it was accumulated
    graph_kept: bool


class TrainingObserver(Observer):
    """Calls `after_backward` with the state of the loss and the gradients, at the cost of one wait for the device.

    It runs each operation exactly once, whatever goes wrong in `before`, `after` or `after_backward`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.locator = Locator()
        self.meter: Meter | None = None  # set it before `hooks`, to measure margins too
        self._thread = threading.get_ident()
        self._scaler: GradScaler | None = None
        self._leaves: list[Tensor] = []
        self._sharded: WeakSet[Optimizer] = WeakSet()  # FSDP hands out their gradients outside the graph

    def before(self, operator: Operator, site: RunSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return what `after` needs to know of the operation that is about to run."""
        raise NotImplementedError

    def after(self, note: Any, args: tuple[Any, ...], result: Any) -> None:
        raise NotImplementedError

    def after_backward(self, done: BackwardPass) -> None:
        raise NotImplementedError

    def before_backward(self) -> None:
        """A backward pass is about to start."""

    def run_unobserved(self, call: BackwardCall) -> BackwardPass | None:
        """What a healthy pass left, if it could be run out of sight. None if it is still to be run."""
        return None

    def after_model(self, call: ModelCall) -> None:
        """An outermost module has returned."""

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        note = None
        try:  # `contained` would do, but costs too much on every operation
            site = self.locator.locate(operator)
            note = self.before(operator, site, args, kwargs)
            if self.meter is not None and operator.written:
                self.meter.before(operator, site, args, kwargs)
        except Exception as error:
            self.note_lapse(error)
        result = operator.call(*args, **kwargs)
        if note is not None:
            try:
                self.after(note, args, result)
                if self.meter is not None:
                    self.meter.after(operator, site, args, kwargs, result)
            except Exception as error:
                self.note_lapse(error)
        return result

    @property
    def on_own_thread(self) -> bool:
        """Modes do not reach the user's other threads."""
        return threading.get_ident() == self._thread

    @property
    def lapse_notice(self) -> str:
        """A sentence that says what went unchecked, or empty if nothing did."""
        if not self.lapses:
            return ""
        skipped = counted(self.lapses, "check")
        return f"{skipped} could not be made ({self.first_lapse}). Set NUMLINT_DEBUG=1 for a traceback to report."

    @property
    def loss_scale(self) -> float | None:
        """That of the GradScaler that this step uses, if it uses one."""
        with unobserved():
            return self._scaler.get_scale() if self._scaler else None

    @property
    def scale_can_overflow(self) -> bool:
        """A scale that has sunk below 1 cannot be what makes the gradients too large."""
        return (self.loss_scale or 0) >= 1

    @contextmanager
    def hooks(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(uncompiled())
            stack.enter_context(following_modules(on_output=self._after_model))
            stack.enter_context(wrapping(torch.autograd, "_engine_run_backward", self._checking_backward))
            stack.enter_context(wrapping(GradScaler, "scale", self._noting_scale))
            stack.enter_context(wrapping(GradScaler, "update", self._noting_update))
            stack.enter_context(wrapping(Optimizer, "add_param_group", self._noting_shards))
            if self.meter is not None:
                stack.enter_context(self.meter.hooks(self._if_watching))
            yield

    def _if_watching(self, action: Callable[[], None]) -> None:
        if self.on_own_thread and not self.aside:
            with self.contained():
                action()

    def _after_model(self, call: ModelCall) -> None:
        self.after_model(call)
        if self.meter is not None and not torch.is_grad_enabled():
            self._if_watching(self.meter.end_call)

    def _noting_scale(self, scale: Function) -> Function:
        def noted(scaler: GradScaler, outputs: Any) -> Any:
            if not (self.on_own_thread and scaler.is_enabled()):
                return scale(scaler, outputs)
            self._scaler = scaler
            earlier, self.locator.scaled = self.locator.scaled, True
            try:
                return scale(scaler, outputs)
            finally:
                self.locator.scaled = earlier

        return noted

    def _noting_update(self, update: Function) -> Function:
        def noted(scaler: GradScaler, *args: Any, **kwargs: Any) -> None:
            if self.on_own_thread:
                self._scaler = None
            update(scaler, *args, **kwargs)

        return noted

    def _noting_shards(self, add_group: Function) -> Function:
        def noted(optimizer: Optimizer, param_group: dict[str, Any]) -> None:
            add_group(optimizer, param_group)
            self.note_shards(optimizer, [param_group])

        return noted

    def note_shards(self, optimizer: Optimizer, groups: Iterable[dict[str, Any]]) -> None:
        """Remember the optimizer if these groups of it hold sharded parameters."""
        with self.contained(), unobserved():
            # `swap_tensors`, which `Module.to` uses on subclasses, refuses a tensor that has a weak reference.
            if not all(has_storage(parameter) for group in groups for parameter in group["params"]):
                self._sharded.add(optimizer)

    def _checking_backward(self, run: Function) -> Function:
        def checked(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            nested = torch._C._current_autograd_node() is not None  # as a reentrant checkpoint's is
            if not (nested or (self.on_own_thread and not self.aside)):
                return run(roots, *args, **kwargs)
            call = done = result = None
            with ExitStack() as stack:
                with self.contained():
                    if not nested:
                        self._begin_backward(stack)
                    if self.meter is not None:
                        self.meter.note_losses(roots)
                    with unobserved():
                        nodes = nodes_below(tensors_in(roots))
                    self._leaves += leaves_of(nodes)
                    call = BackwardCall(run, roots, args, kwargs, nodes, self._leaves)
                if call and not nested:
                    done = self.run_unobserved(call)
                if done is None:
                    with self.contained():
                        stack.enter_context(usual_rounding(call.nodes if call else (), self))
                    result = run(roots, *args, **kwargs)
                leaves = self._leaves
            # Inside torch.func, tensors are wrappers with no values of their own.
            if not nested and torch._C._functorch.peek_interpreter_stack() is None:
                with self.contained():
                    accumulated = leaves if kwargs.get("accumulate_grad") else None
                    self.after_backward(done or measured(roots, accumulated, result, graph_kept=bool(args[1])))
                    if self.meter is not None:
                        self.meter.end("backward pass")
            return result

        return checked

    def _begin_backward(self, stack: ExitStack) -> None:
        def end() -> None:
            self.locator.scaled = False
            self.locator.end_pass()
            self._leaves = []

        stack.callback(end)
        self.resume()  # in case an optimizer step raised while the observer was paused
        self.locator.scaled = self._scaler is not None
        self._leaves = [p for optimizer in self._sharded for group in optimizer.param_groups for p in group["params"]]
        self.before_backward()


def measured(roots: Sequence[Any], leaves: list[Tensor] | None, result: Any, graph_kept: bool) -> BackwardPass:
    """The gradients are in `leaves` if they were accumulated, or else in `result`."""
    with unobserved():
        owned: list[tuple[Tensor | None, Tensor | None]]
        if leaves is None:
            owned = [(None, gradient) for gradient in tensors_in(result)]
        else:
            owned = [(leaf, leaf.grad) for leaf in leaves]
        gradients = [(leaf, part) for leaf, whole in owned if whole is not None for part in checked_parts([whole])]
        losses = checked_parts(tensors_in(roots))
        tensors = [*losses, *(part for _, part in gradients)]
        sizes = norms(tensors)
        is_number = len(losses) == 1 and losses[0].numel() == 1 and not losses[0].is_complex()
        loss = float(losses[0]) if is_number else None
    failures = [
        BadTensor(tensors[index], "loss" if index < len(losses) else "gradient")
        for index, size in enumerate(sizes)
        if not math.isfinite(size)
    ]
    by_leaf = [(leaf, size) for (leaf, _), size in zip(gradients, sizes[len(losses) :], strict=True)]
    return BackwardPass(failures, loss, by_leaf, graph_kept)


def nodes_below(tensors: Sequence[Tensor]) -> set[Node]:
    pending = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(pending)
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                pending.append(node)
    return seen


def leaves_of(nodes: Iterable[Node]) -> list[Tensor]:
    """The tensors that would get a gradient."""
    return [node.variable for node in nodes if isinstance(node, _AccumulateGrad)]
