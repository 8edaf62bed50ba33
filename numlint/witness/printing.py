"""Print tensors so that a small value, a subnormal and an exact zero cannot be mistaken for one another."""

from __future__ import annotations

import torch
from torch import Tensor

_MOST_ELEMENTS = 36


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def format_number(value: float, dtype: torch.dtype) -> str:
    if not dtype.is_floating_point:
        return str(value)
    if value == 0:
        return "0"
    if abs(value) < torch.finfo(dtype).tiny:
        return f"{value:.1e} (subnormal)"
    if abs(value) < 1e-3:
        return f"{value:.1e}"
    short = f"{value:.5g}"
    # 0.99999994 must not pass for 1.
    return f"{value:.9g}" if float(short).is_integer() and float(short) != value else short


def format_tensor(tensor: Tensor) -> str:
    def nested(item: object) -> str:
        if isinstance(item, list):
            return f"[{', '.join(map(nested, item))}]"
        return format_number(item, tensor.dtype) if isinstance(item, int | float) else str(item)

    flat = tensor.detach().flatten().cpu()
    shape = "x".join(map(str, tensor.shape))
    if len(flat) > 6 and bool((flat == flat[0]).all()):
        return f"all {nested(flat[0].item())} (shape {shape})"
    if len(flat) > _MOST_ELEMENTS:
        return f"{nested(flat[:8].tolist())[:-1]}, ...] (shape {shape})"
    return nested(tensor.tolist())
