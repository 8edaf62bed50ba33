"""Refuse a torch that is too old, before its missing features give a traceback."""

from __future__ import annotations

from numlint.model.versions import OLDEST_SUPPORTED


class UnsupportedTorchError(RuntimeError):
    """The message is one sentence for the user."""


def require_supported_torch() -> None:
    import torch

    major, minor = torch.__version__.split(".")[:2]
    if (int(major), int(minor)) < OLDEST_SUPPORTED:
        oldest = ".".join(map(str, OLDEST_SUPPORTED))
        raise UnsupportedTorchError(f"numlint needs torch {oldest} or later, but this is torch {torch.__version__}")
