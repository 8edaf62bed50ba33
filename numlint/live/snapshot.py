"""The state that a callable can reach, saved so that it can be put back after each trial."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from numlint.live.iterators import Rewindable
from numlint.live.mode import observers_aside
from numlint.live.parts import Part, References
from numlint.live.patches import Function, wrapping
from numlint.live.reachable import Reach
from numlint.live.tensors import unobserved

_QUICK_COST = 20_000  # of the parts that are checked after every trial. The others are checked now and then.


class Snapshot:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self._often: set[Part] = set()  # the near and cheap parts, and any that has been seen to change
        self._quick: list[Part] = []  # the same, in order
        self._sorted = 0  # how many of the parts have been considered for that
        self._cost = 0.0
        self._importing = False
        self._absent: set[str] = set()  # modules whose import has failed

    @property
    def exact(self) -> bool:
        """Whether `restore` can put back all that was reached."""
        return self.reach.complete and not self.reach.iterators

    def restore(self, *, thorough: bool) -> None:
        """Put back what has changed. Unless `thorough`, do not look at far or costly parts that never have."""
        self._sort_new_parts()
        changed = restore_parts(self.reach.parts if thorough else self._quick)
        if not self._often.issuperset(changed):
            self._often.update(changed)
            self._quick = [part for part in self.reach.parts if part in self._often]

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For all the trials. However the block ends, everything is put back."""
        with ExitStack() as stack:
            stack.enter_context(self._standing_in())
            stack.enter_context(_read_only(self.reach.large_arrays))
            stack.callback(self.restore, thorough=True)
            yield

    @contextmanager
    def keeping_imports(self) -> Iterator[None]:
        """A module runs only once, so what its import changes, such as a registry, must stay changed."""
        thread = threading.get_ident()

        def keeping(load: Function) -> Function:
            def loaded(name: str, *args: Any) -> Any:
                if self._importing or name in sys.modules or name in self._absent or threading.get_ident() != thread:
                    return load(name, *args)
                with self._as_if_before_the_trial(name):
                    return load(name, *args)

            return loaded

        with wrapping(importlib._bootstrap, "_find_and_load", keeping):
            yield

    @contextmanager
    def _as_if_before_the_trial(self, module: str) -> Iterator[None]:
        self._importing = True
        try:
            with unobserved():
                untouched = [part for part in self.reach.parts if not part.changed()]
            with observers_aside():
                yield
        except ImportError:
            self._absent.add(module)
            raise
        else:
            with unobserved():
                changed = [part for part in untouched if part.changed()]
                for part in changed:
                    part.save()
            arrivals = [item for part in changed if isinstance(part, References) for item in part.saved]
            self.reach.add([sys.modules.get(module), *arrivals])
        finally:
            self._importing = False

    def _sort_new_parts(self) -> None:
        for part in self.reach.parts[self._sorted :]:
            if self._cost + part.cost <= _QUICK_COST:
                self._cost += part.cost
                self._often.add(part)
                self._quick.append(part)
        self._sorted = len(self.reach.parts)

    @contextmanager
    def _standing_in(self) -> Iterator[None]:
        stand_ins = {id(one): Rewindable(one, lambda item: self.reach.add([item])) for one in self.reach.iterators}
        self.reach.seen.update((id(stand_in), stand_in) for stand_in in stand_ins.values())
        self.reach.parts[:0] = [stand_in.position_part() for stand_in in stand_ins.values()]
        try:
            self._replace(stand_ins)
            yield
        finally:
            self._replace({id(stand_in): stand_in.successor() for stand_in in stand_ins.values()})

    def _replace(self, replacements: Mapping[int, object]) -> None:
        """Wherever one of the objects with these ids is held, hold its replacement."""

        def replaced(item: object) -> object:
            if type(item) is not tuple:
                return replacements.get(id(item), item)
            items = tuple(map(replaced, item))
            return item if all(new is old for new, old in zip(items, item, strict=True)) else items

        if not replacements:
            return
        with unobserved():
            for part in self.reach.parts:
                if isinstance(part, References):
                    part.saved = list(map(replaced, part.saved))
                    if part.changed():
                        part.restore()


def restore_parts(parts: Iterable[Part]) -> list[Part]:
    """Put back those that have changed, and return them. One that fails does not hold up the others."""
    changed, errors = [], []
    with unobserved():
        for part in parts:
            try:
                if part.changed():
                    part.restore()
                    changed.append(part)
            except Exception as error:
                errors.append(error)
    if errors:
        raise RestoreError(f"numlint.probe could not undo a change that the callable made: {errors[0]}") from errors[0]
    return changed


class RestoreError(RuntimeError):
    """Some state is not as it was, so the trials cannot go on."""


@contextmanager
def _read_only(arrays: Iterable[Any]) -> Iterator[None]:
    """NumPy then refuses a write, which could not have been undone."""
    # A view can be made writable only after the array that owns its memory.
    locked = sorted((array for array in arrays if array.flags.writeable), key=lambda array: not array.flags.owndata)
    try:
        for array in locked:
            array.flags.writeable = False
        yield
    finally:
        for array in locked:
            array.flags.writeable = True
