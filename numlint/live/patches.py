"""Wrap one of torch's functions for a while. Unlike `mock.patch`, blocks may end in any order, as threads' do."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]

_lock = threading.RLock()
# The original, which is None if it is inherited, and what is around it.
_patched: dict[tuple[object, str], tuple[Function | None, list[Wrap]]] = {}


@contextmanager
def wrapping(owner: object, name: str, wrap: Wrap) -> Iterator[None]:
    """Inside the block, `owner.name` is `wrap(what it was)`."""
    with _lock:
        _, wraps = _patched.setdefault((owner, name), (vars(owner).get(name), []))
        wraps.append(wrap)
        _install(owner, name)
    try:
        yield
    finally:
        with _lock:
            wraps.remove(wrap)
            _install(owner, name)


def _install(owner: object, name: str) -> None:
    original, wraps = _patched[owner, name]
    if not wraps:
        del _patched[owner, name]
    if original is None and name in vars(owner):
        delattr(owner, name)
    if original is not None or wraps:
        function = original or getattr(owner, name)
        for wrap in dict.fromkeys(wraps):
            function = functools.wraps(function)(wrap(function))
        setattr(owner, name, function)
