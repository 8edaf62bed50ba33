"""The state of the whole process that a callable can change without holding any object."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from numlint.live.devices import default_generators
from numlint.live.parts import Part


def _default_device() -> torch.device | None:
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return None if context is None else torch.device(context.device)


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _anomaly_mode() -> tuple[bool, bool]:
    return torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()


def _set_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)


def _attribute(owner: object, name: str) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], object]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (_default_device, torch.set_default_device),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (_determinism, lambda saved: torch.use_deterministic_algorithms(saved[0], warn_only=saved[1])),
    (_anomaly_mode, lambda saved: torch.set_anomaly_enabled(*saved)),
    *(_attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
    _attribute(torch.distributions.Distribution, "_validate_args"),
    (os.getcwd, os.chdir),
]


def setting_parts() -> list[Part]:
    parts = [Part(os.environ.copy, _set_environment, cost=float("inf"))]  # too slow to read after every trial
    for read, write in _SETTINGS:
        with suppress(RuntimeError, OSError):  # torch refuses some older getters once a newer setter has been used
            parts.append(Part(read, write))
    return parts


def global_objects() -> list[object]:
    """torch's hooks for all modules and all optimizers, and the seeds that it keeps for when CUDA starts."""
    homes = (sys.modules["torch.nn.modules.module"], sys.modules["torch.optim.optimizer"])
    hooks = [value for home in homes for name, value in vars(home).items() if name.startswith("_global_")]
    return [*hooks, torch.cuda._lazy_seed_tracker]


@contextmanager
def modes_kept() -> Iterator[None]:
    """Grad mode and autocast. They cannot be parts, which are read with both switched off."""
    with ExitStack() as stack:
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        for device in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        stack.callback(torch.clear_autocast_cache)  # it may hold casts of weights that are about to be put back
        yield


@contextmanager
def seeded() -> Iterator[None]:
    """The same input gives the same verdict, and the user's random streams go on as if nothing had run."""
    generators = default_generators()

    def rewind_newcomers() -> None:  # the block has started a device
        for generator in default_generators():
            if not any(generator is known for known in generators):
                generator.manual_seed(generator.initial_seed())

    with ExitStack() as stack:
        stack.callback(rewind_newcomers)
        for generator in generators:
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(0)
        stack.callback(random.setstate, random.getstate())
        random.seed(0)
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
            numpy_random.seed(0)
        yield
