"""A stand-in for an iterator that cannot be turned back, such as a generator."""

from __future__ import annotations

import copy
import gc
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Self

from numlint.live.parts import Part, instance_dict


class Rewindable:
    """Gives every trial the same items. If it has to take them from the original, it keeps them for the user."""

    def __init__(self, original: Iterator[Any], on_draw: Callable[[object], None]) -> None:
        self._original = original
        self._source: Any = _independent_copy(original)
        self._on_draw: Callable[[object], None] | None = on_draw
        self._drawn: list[Any] = []
        self._position = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._on_draw is None:  # the probe is over
            return self._drawn.pop(0) if self._drawn else next(self._source)
        if self._position == len(self._drawn):
            self._drawn.append(next(self._source))
            self._on_draw(self._drawn[-1])
        self._position += 1
        return self._drawn[self._position - 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_source"), name)

    def position_part(self) -> Part:
        return Part(lambda: self._position, lambda saved: setattr(self, "_position", saved))

    def successor(self) -> Iterator[Any]:
        """What the user gets back: the original if it has not moved, or else this, which goes on where that stood."""
        self._on_draw = None
        return self if self._drawn and self._source is self._original else self._original


def _independent_copy(iterator: Iterator[Any]) -> Iterator[Any]:
    """A copy of an iterator over a list, a range or the like. Any other iterator is returned as it is."""
    held = [one for item in gc.get_referents(iterator) for one in (item if type(item) is tuple else [item])]
    # A copy of `map(f, source)` or `iter(f, None)` would draw from the same source.
    draws_on_another = any(isinstance(one, Iterator) or (callable(one) and one is not type(iterator)) for one in held)
    if not draws_on_another and instance_dict(iterator) is None:
        with suppress(TypeError):
            return copy.copy(iterator)
    return iterator
