"""Any float16 layer overflows if its input is large enough, so that alone is no finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from numlint.live.inputs import DISCRETE, ProbeInput
from numlint.live.origins import NanOrigin
from numlint.live.survey import LAYER_PRODUCTS
from numlint.live.tracker import Harm

# A little past the square root of float16's largest number, so that a square still overflows.
_LARGEST_HALF_INPUT = 300.0


def within_half_range(item: ProbeInput) -> ProbeInput:
    """The input of a model with float16 layers. Its example may be larger than the limit."""
    domain = item.domain
    if domain.role in DISCRETE or not domain.ordinary.is_floating_point() or not domain.ordinary.numel():
        return item
    limit = max(_LARGEST_HALF_INPUT, _magnitude(domain.ordinary))
    return replace(item, domain=replace(domain, low=max(domain.low, -limit), high=min(domain.high, limit)))


def only_too_large(harms: Sequence[Harm], values: Sequence[Tensor], examples: Sequence[Tensor]) -> bool:
    """Whether the cause is an overflow in a float16 layer, on values larger than the examples."""
    origin = harms[0].origin if harms else None
    if origin is None or origin.dtype is not torch.float16 or not origin.overflowed or not _in_a_layer(origin):
        return False
    pairs = zip(values, examples, strict=True)
    return any(value.is_floating_point() and _magnitude(value) > _magnitude(example) for value, example in pairs)


def _in_a_layer(origin: NanOrigin) -> bool:
    """Whether it lies in one of torch's own modules with parameters, or in a product with a weight."""
    site = origin.site
    module = site.modules[0]() if site.modules else None
    if module is not None and type(module).forward.__module__.startswith("torch.nn.") and list(module.parameters()):
        return True
    if site.operator is None or site.operator.overload._opname not in LAYER_PRODUCTS:
        return False
    # Attention scores are a product too, but of two computed values.
    return site.node is not None or () in origin.lineage.values()


def _magnitude(tensor: Tensor) -> float:
    return tensor.detach().float().nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() else 0.0
