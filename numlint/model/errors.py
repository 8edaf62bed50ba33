"""Mistakes in how numlint was called or configured."""

from __future__ import annotations

import os
from collections.abc import Iterable


class UsageError(Exception):
    """Ends the run with its message and exit status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Says that `name` is not one of `known`, and suggests the nearest."""
    from difflib import get_close_matches

    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1, cutoff=0.5)
    hint = f"Did you mean `{nearest[0]}`?" if nearest else f"Choose from: {', '.join(choices)}."
    return f"unknown {kind} `{name}`. {hint}"


def debugging() -> bool:
    """Whether to let tracebacks, and whatever workers print, reach stderr."""
    return bool(os.environ.get("NUMLINT_DEBUG"))


def describe(error: BaseException) -> str:
    """An unexpected exception in one line."""
    if debugging():
        import traceback

        traceback.print_exception(error)
    first_line = str(error).partition("\n")[0][:300]
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
