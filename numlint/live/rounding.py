"""Under any dispatch mode, torch takes other formulas for a few gradients. Keep the usual ones, bit for bit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.utils.checkpoint import CheckpointError

from numlint.live.aten import tensors_in
from numlint.live.mode import Observer, observers_aside
from numlint.live.tensors import has_storage, non_finite, unobserved

Gradients = Sequence[Tensor | None]

_NODES: Any = torch._C._functions
_PRODUCTS = (_NODES.ProdBackward0, _NODES.ProdBackward1, _NODES.CumprodBackward0)


@contextmanager
def usual_rounding(nodes: Iterable[Node], observer: Observer) -> Iterator[None]:
    """For a backward pass through these nodes."""
    hooks = []
    for node in filter(_rounds_differently, nodes):
        detour = _Detour(node, observer)
        hooks += [node.register_prehook(detour.begin), node.register_hook(detour.end)]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def _rounds_differently(node: Node) -> bool:
    if type(node) is _NODES.MaskedFillBackward1:
        return node.next_functions[1][0] is not None  # only the gradient of the value that is filled in
    return type(node) in _PRODUCTS


class _Detour:
    """Runs one node unobserved. If there is a NaN or an Inf to follow through it, it also runs in sight."""

    def __init__(self, node: Any, observer: Observer) -> None:
        self._node, self._observer = node, observer
        self._aside: ExitStack | None = None

    def begin(self, incoming: Gradients) -> None:
        with self._observer.contained():
            if _finite(incoming):
                self._aside = ExitStack()
                self._aside.enter_context(observers_aside())

    def end(self, results: Gradients, incoming: Gradients) -> None:
        aside, self._aside = self._aside, None
        if aside is not None:
            aside.close()
        # A checkpoint gives out each saved tensor only once, and raises after that.
        with self._observer.contained(), torch.no_grad(), suppress(CheckpointError):
            if aside is not None:
                if _finite(results):
                    return
                self._repeat(results, incoming)
            with unobserved():
                self._repeat(results, incoming)

    def _repeat(self, results: Gradients, incoming: Gradients) -> None:
        again = self._node(*incoming)
        for result, new in zip(results, again if isinstance(again, tuple) else [again], strict=True):
            if result is not None and has_storage(result) and all(result.stride()):
                result.data.copy_(new.sum_to_size(result.shape))


def _finite(gradients: Gradients) -> bool:
    with unobserved():
        return not non_finite(tensors_in(gradients))
