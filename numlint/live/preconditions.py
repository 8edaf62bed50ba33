"""Refuse arguments that a kernel does not survive: on CUDA they poison the context, and `ctc_loss` crashes a CPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

Arguments = Mapping[str, Any]  # those that the operator reads


def _within(values: Tensor, low: float, high: float) -> bool:
    return bool(((values >= low) & (values <= high)).all())


def _along_dim(a: Arguments) -> bool:
    return _within(a["index"], 0, (a["self"].size(a["dim"]) if a["self"].dim() else 1) - 1)


def _subscripts(a: Arguments) -> bool:
    dim = 0
    for index in a["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask and not _within(index, -a["self"].size(dim), a["self"].size(dim) - 1):
            return False
        dim += index.dim() if is_mask else 1
    return True


def _classes(a: Arguments) -> bool:
    target, scores = a["target"], a["self"]
    kept = target.masked_fill(target == a["ignore_index"], 0) if "ignore_index" in a else target
    return _within(kept, 0, scores.size(min(1, scores.dim() - 1)) - 1)


def _labels(a: Arguments) -> bool:
    targets = a["targets"]
    if targets.dim() == 2:  # padding may hold anything
        lengths = torch.as_tensor(a["target_lengths"], device=targets.device).view(-1, 1)
        targets = targets.masked_fill(torch.arange(targets.size(1), device=targets.device) >= lengths, 0)
    return _within(targets, 0, a["log_probs"].size(-1) - 1)


def _chances(a: Arguments) -> bool:
    chances = a.get("p", a.get("self"))
    return not isinstance(chances, Tensor) or _within(chances, 0, 1)


_ALONG_DIM = [
    "gather",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "index_select",
    "index_add",
    "index_copy",
    "index_reduce",
]
PRECONDITIONS: dict[str, Callable[[Arguments], bool]] = {
    **dict.fromkeys(_ALONG_DIM, _along_dim),
    **dict.fromkeys(("index", "index_put", "index_put_impl"), _subscripts),
    **dict.fromkeys(("embedding", "embedding_bag"), lambda a: _within(a["indices"], 0, len(a["weight"]) - 1)),
    **dict.fromkeys(("nll_loss", "multi_margin_loss"), _classes),
    **dict.fromkeys(("ctc_loss", "cudnn_ctc_loss"), _labels),
    "index_fill": lambda a: _within(a["index"], -a["self"].size(a["dim"]), a["self"].size(a["dim"]) - 1),
    "take": lambda a: _within(a["index"], -a["self"].numel(), a["self"].numel() - 1),
    "binary_cross_entropy": lambda a: _within(a["self"], 0, 1) and _within(a["target"], 0, 1),
    "bernoulli": _chances,
    "multinomial": lambda a: _within(a["self"], 0, torch.finfo(a["self"].dtype).max) and bool(a["self"].sum(-1).all()),
    "poisson": lambda a: _within(a["self"], 0, torch.inf),
    "assert_async": lambda a: bool(a["self"]),
}
