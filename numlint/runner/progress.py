"""The progress bar."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")

_DELAY_SECONDS = 0.4  # a quick run shows no bar


def with_progress(items: Iterable[Item], total: int, doing: str, unit: str) -> Iterable[Item]:
    if total < 2 or not sys.stderr.isatty():  # hooks and CI are spared the import too
        return items
    from tqdm import tqdm

    keep_tqdm_in_process()
    bar: Iterable[Item] = tqdm(items, desc=doing, total=total, unit=unit, leave=False, delay=_DELAY_SECONDS)
    return bar


@cache
def keep_tqdm_in_process() -> None:
    """By default it starts a thread, which a fork must not find, and a semaphore, which a quick exit leaves behind."""
    from threading import RLock

    from tqdm import tqdm

    tqdm.monitor_interval = 0
    tqdm.set_lock(RLock())
