"""The random generators of the CPU and of each accelerator."""

from __future__ import annotations

import torch


def default_generators() -> list[torch.Generator]:
    """Those of the devices in use. CUDA and XPU have none until they have started, and this starts neither."""
    generators = [torch.default_generator, *torch.cuda.default_generators, *torch.xpu.default_generators]
    if torch.backends.mps.is_available():
        generators.append(torch.mps._get_default_mps_generator())
    return generators


def default_generator(device: torch.device) -> torch.Generator | None:
    """The one that a random operation on this device draws from, or None if its state cannot be read."""
    if device.type == "cpu":
        return torch.default_generator
    if device.type == "mps":
        return torch.mps._get_default_mps_generator()
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return None
    if device.type in ("cuda", "xpu"):
        backend = torch.get_device_module(device.type)
        index = backend.current_device() if device.index is None else device.index
        generator: torch.Generator = backend.default_generators[index]
        return generator
    return None
