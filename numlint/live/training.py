"""Meet a training loop where a NaN does its harm: at the loss and the gradients of each backward pass."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.autograd.graph import Node
from torch.optim import Optimizer
from torch.utils.checkpoint import CheckpointError

from numlint.live.aten import tensors_in
from numlint.live.mode import Observer, uncompiled
from numlint.live.origins import Sink
from numlint.live.sites import Locator, following_modules
from numlint.live.values import dense_parts, has_storage, non_finite, unobserved

_AccumulateGrad = torch._C._functions.AccumulateGrad  # type: ignore[attr-defined]
_ROUND_DIFFERENTLY = frozenset(
    getattr(torch._C._functions, name)
    for name in ("ProdBackward0", "ProdBackward1", "CumprodBackward0", "MaskedFillBackward1")
)


class Failure(NamedTuple):
    tensor: Tensor
    sink: Sink


class TrainingObserver(Observer):
    """Calls `after_backward` with what is not finite, at the cost of one wait for the device."""

    def __init__(self) -> None:
        super().__init__()
        self.locator = Locator()
        self._thread = threading.get_ident()
        self._scaler: GradScaler | None = None
        self._leaves: list[Tensor] = []
        self._shards: list[weakref.ref[Tensor]] = []  # FSDP hands them their gradients outside the graph

    def after_backward(self, failures: list[Failure], graph_kept: bool) -> None:
        raise NotImplementedError

    @property
    def scale_can_overflow(self) -> bool:
        """A scale that has sunk below 1 cannot be what makes the gradients too large."""
        return self._scaler is not None and self._scaler.get_scale() >= 1

    @contextmanager
    def hooks(self) -> Iterator[None]:
        run_backward = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
        scale, update = GradScaler.scale, GradScaler.update
        add_group = Optimizer.add_param_group

        def checked_backward(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != self._thread and torch._C._current_autograd_node() is None:
                return run_backward(roots, *args, **kwargs)  # modes do not reach the user's other threads
            return self._backward(run_backward, roots, args, kwargs)

        def noted_scale(scaler: GradScaler, outputs: Any) -> Any:
            if scaler.is_enabled():
                self._scaler = scaler
            with mock.patch.object(self.locator, "scaled", scaler.is_enabled()):
                return scale(scaler, outputs)

        def noted_update(scaler: GradScaler, *args: Any, **kwargs: Any) -> None:
            self._scaler = None
            update(scaler, *args, **kwargs)

        def noted_group(optimizer: Optimizer, param_group: dict[str, Any]) -> None:
            add_group(optimizer, param_group)
            self._shards += [weakref.ref(p) for p in param_group["params"] if not has_storage(p)]

        with ExitStack() as stack:
            stack.enter_context(uncompiled())
            stack.enter_context(following_modules())
            stack.enter_context(mock.patch.object(torch.autograd, "_engine_run_backward", checked_backward))
            stack.enter_context(mock.patch.object(GradScaler, "scale", noted_scale))
            stack.enter_context(mock.patch.object(GradScaler, "update", noted_update))
            stack.enter_context(mock.patch.object(Optimizer, "add_param_group", noted_group))
            yield

    def _backward(self, run: Any, roots: Sequence[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        losses = tensors_in(roots)
        nested = torch._C._current_autograd_node() is not None  # as a reentrant checkpoint's is
        nodes = nodes_below(losses)
        leaves = leaves_of(nodes)
        if nested:
            self._leaves += leaves
            return _with_usual_rounding(nodes, run, roots, *args, **kwargs)
        self._leaves = leaves + [shard for reference in self._shards if (shard := reference()) is not None]
        self.resume()  # in case an optimizer step raised while the observer was paused
        self.locator.scaled = self._scaler is not None
        try:
            result = _with_usual_rounding(nodes, run, roots, *args, **kwargs)
        finally:
            self.locator.scaled = False
            leaves, self._leaves = self._leaves, []
        if torch._C._functorch.peek_interpreter_stack() is not None:
            return result  # inside torch.func, tensors are wrappers with no values of their own
        gradients = tensors_in([leaf.grad for leaf in leaves] if kwargs.get("accumulate_grad") else result)
        with unobserved():
            losses = [part for loss in losses for part in dense_parts(loss)]
            bad = non_finite([*losses, *(part for gradient in gradients for part in dense_parts(gradient))])
        failures = [Failure(t, "loss" if any(t is loss for loss in losses) else "gradient") for t in bad]
        self.after_backward(failures, graph_kept=bool(args[1]))
        return result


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


def _with_usual_rounding(nodes: Iterable[Node], run: Any, *args: Any, **kwargs: Any) -> Any:
    """Under any dispatch mode, torch takes other formulas for a few gradients. Put the usual bits back."""
    hooks = [node.register_hook(partial(_redo, node)) for node in nodes if type(node) in _ROUND_DIFFERENTLY]
    try:
        return run(*args, **kwargs)
    finally:
        for hook in hooks:
            hook.remove()


def _redo(node: Any, results: Sequence[Tensor | None], incoming: Sequence[Tensor | None]) -> None:
    with unobserved(), suppress(CheckpointError):  # which gives out each saved tensor only once
        usual = node(*incoming)
        for result, exact in zip(results, usual if isinstance(usual, tuple) else [usual], strict=True):
            if result is not None and has_storage(result) and all(result.stride()):
                result.data.copy_(exact.sum_to_size(result.shape))
