"""Run a small backward pass unobserved, and do it again in sight only if it goes wrong.

To record an operation takes longer than to run a small one, and most of a step's operations are in its backward pass.
A pass takes this shortcut only if the script could not tell a second run from the first.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, disable_saved_tensors_hooks, saved_tensors_hooks
from torch.utils.hooks import RemovableHandle

from numlint.live.mode import Observer
from numlint.live.patches import Function, wrapping
from numlint.live.sites import calling_site
from numlint.live.step_tape import StepTape
from numlint.live.storage_cells import StorageCell, attach, cell_of
from numlint.live.tensors import PLAIN_TYPES, has_storage, unobserved
from numlint.live.training import BackwardCall, BackwardPass, measured

# The graph keeps what it has saved until the pass has been checked, and so raises the peak of memory by up to this.
_MOST_KEPT_BYTES = 64 << 20

_NODES: Any = torch._C._functions
# `CopySlices` holds another node, which may be the script's own.
_TORCHS_OWN = frozenset(kind for kind in vars(_NODES).values() if isinstance(kind, type)) - {_NODES.CopySlices}


class Shortcut:
    def __init__(self, observer: Observer, tape: StepTape) -> None:
        self._observer, self._tape = observer, tape
        self._is_open = True
        self._own_hooks = 0

    @contextmanager
    def hooks(self) -> Iterator[None]:
        """Close the shortcut for good once the script asks to hear of gradients or of saved tensors."""
        try:
            with disable_saved_tensors_hooks("raised if there are any already"):
                pass
        except RuntimeError:
            self._is_open = False
        with ExitStack() as stack:
            stack.enter_context(wrapping(saved_tensors_hooks, "__enter__", self._closing))
            stack.enter_context(wrapping(torch._C._autograd.SavedTensor, "register_hooks", self._closing))
            stack.enter_context(wrapping(Tensor, "retain_grad", self._closing))
            yield

    def _closing(self, function: Function) -> Function:
        def closing(*args: Any, **kwargs: Any) -> Any:
            self._is_open = False
            return function(*args, **kwargs)

        return closing

    def excuse(self, *handles: RemovableHandle) -> None:
        """Say that these hooks are numlint's own."""
        self._own_hooks += len(handles)

    def take(self, call: BackwardCall, *, is_wanted: bool) -> BackwardPass | None:
        """The pass, if it ran and all is finite. Otherwise None, and it is still to be run."""
        observer, is_repeatable = self._observer, False
        with observer.contained():
            if call.kwargs.get("accumulate_grad") and call.args[3]:
                self._is_open = False  # its `inputs` retain their gradients from now on
            is_repeatable = is_wanted and self._is_repeatable(call) and self._is_small(call)
        if not is_repeatable:
            return None
        observer.pause()
        try:
            gradients, _, *others = call.args
            call.run(call.roots, gradients, True, *others, **call.kwargs)
            return self._settle(call)
        finally:
            observer.resume()

    def _is_repeatable(self, call: BackwardCall) -> bool:
        # A hook on a node cannot be seen, but torch numbers every hook of any kind that is ever registered.
        if not self._is_open or RemovableHandle.next_id != self._own_hooks or self._observer.has_met_a_subclass:
            return False
        is_plain_backward = call.kwargs.get("accumulate_grad") and not any(call.args[1:])
        if not is_plain_backward or _is_watched_by_others():
            return False
        if torch.is_inference_mode_enabled() or torch._C._functorch.peek_interpreter_stack() is not None:
            return False
        if not all(type(root) is Tensor and root.grad_fn is not None for root in call.roots):
            return False
        has_no_gradients = all(type(leaf) in PLAIN_TYPES and leaf.grad is None for leaf in call.leaves)
        return has_no_gradients and _TORCHS_OWN.issuperset(map(type, call.nodes))

    def _is_small(self, call: BackwardCall) -> bool:
        """Whether the whole graph was built on this tape, and from results that are small in all."""
        oldest = min(node._sequence_nr() for node in call.nodes)
        return self._tape.made_bytes <= _MOST_KEPT_BYTES and oldest >= self._tape.first_node

    def _settle(self, call: BackwardCall) -> BackwardPass | None:
        """Free the graph after a healthy pass, and undo any other."""
        done = None
        with self._observer.contained():
            done = measured(call.roots, call.leaves, None, graph_kept=False)
        if done is None or done.failures:
            for leaf in call.leaves:
                leaf.grad = None
            return None
        with self._observer.contained(), unobserved():
            _note_their_source(call.leaves)
            try:
                _free(call)
            except RuntimeError:  # a node insists on a gradient. What lies below it is freed with the loss
                self._is_open = False
        return done


def _is_watched_by_others() -> bool:
    """Whether a mode, a profiler, anomaly detection or a distributed wrapper's hooks in C++ would see the pass."""
    if (
        torch._C._len_torch_dispatch_stack() != 1
        or torch.is_anomaly_enabled()
        or torch._C._autograd._profiler_enabled()
    ):
        return True
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _note_their_source(leaves: list[Tensor]) -> None:
    """So that a NaN which the script makes of a gradient is traced back to this pass."""
    site = calling_site()
    for gradient in (leaf.grad for leaf in leaves):
        if gradient is not None and has_storage(gradient) and not cell_of(storage := gradient.untyped_storage()):
            attach(storage, StorageCell(0, "earlier", site))


def _free(call: BackwardCall) -> None:
    """Let go of the graph's saved tensors, by a pass in which no node is given a gradient to compute with."""
    with torch.enable_grad():
        roots = tuple(_NODES.UndefinedGrad()(root) for root in call.roots)
    ends = tuple(GradientEdge(node, 0) for node in call.nodes if type(node) is _NODES.AccumulateGrad)
    call.run(roots, call.args[0], False, False, ends, allow_unreachable=True, accumulate_grad=False)
