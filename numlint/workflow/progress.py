"""The progress bar."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")

_DELAY_SECONDS = 0.4  # a quick run shows no bar


def with_progress(items: Iterable[Item], total: int, doing: str, unit: str) -> Iterable[Item]:
    if total < 2 or not sys.stderr.isatty():  # hooks and CI are spared the import too
        return items
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # no thread may be running when a worker is forked
    bar: Iterable[Item] = tqdm(items, desc=doing, total=total, unit=unit, leave=False, delay=_DELAY_SECONDS)
    return bar
