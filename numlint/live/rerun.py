"""Run the part of a tape that leads to some bad tensors again, under the tracker. The user's tensors are only read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import UntypedStorage

from numlint.live.aten import tensors_in
from numlint.live.sites import RunSite
from numlint.live.step_tape import Blank, StepTape, StorageCell, TapeEntry, View
from numlint.live.tensors import non_finite, unobserved
from numlint.live.tracker import Harm, Tracker
from numlint.live.training import BadTensor


def replay(tape: StepTape, failures: Sequence[BadTensor], site: RunSite, *, excuse_scaling: bool) -> list[Harm] | None:
    """The origins of the failures. None when they do not come about again, as after a write that was not recorded."""
    with unobserved():
        sinks = [(tape.encode(tensor), sink) for tensor, sink in failures]
        player = _Player(tape)
        try:
            player.play(_slice(tape.entries, {cell for view, _ in sinks for cell in _cells(view)}))
            again = [BadTensor(player.decode(view), sink) for view, sink in sinks]
        except Exception:  # an operator may refuse its arguments in any way, if the record is incomplete
            return None
        again = [failure for failure in again if non_finite([failure.tensor])]
        for tensor, sink in again:
            player.tracker.blame(tensor, sink, site, excuse_scaling=excuse_scaling)
        return player.tracker.harms if again else None


def _cells(value: Any) -> Iterator[StorageCell]:
    if isinstance(value, View):
        yield value[0]
    elif isinstance(value, list):
        for item in value:
            yield from _cells(item)


def _changed(entry: TapeEntry, names: Sequence[str]) -> list[StorageCell]:
    operator, _, args, kwargs, _, _ = entry
    arguments = operator.bind(args, kwargs)
    return list(_cells([arguments.get(name) for name in names]))


def _slice(entries: Sequence[TapeEntry], needed: set[StorageCell]) -> list[tuple[TapeEntry, set[StorageCell]]]:
    """The entries that the needed cells depend on, each with the cells that are not used after it."""
    kept = []
    for entry in reversed(entries):
        operator, _, args, kwargs, results, _ = entry
        made = {cell for cell in results if cell is not None}
        if not needed.isdisjoint([*made, *_changed(entry, operator.written)]):
            used = set() if operator.allocates else set(_cells([args, list(kwargs.values())]))
            kept.append((entry, (used | made) - needed))
            needed |= used
    return kept[::-1]


class _Player:
    def __init__(self, tape: StepTape) -> None:
        self.tracker = Tracker()
        self._tape = tape
        self._storages: dict[StorageCell, UntypedStorage] = {}
        self._changing: set[StorageCell] = set()

    def play(self, steps: list[tuple[TapeEntry, set[StorageCell]]]) -> None:
        for entry, _ in steps:
            self._changing.update(_changed(entry, entry[0].written + entry[0].statistics))
        for entry, finished in steps:
            if entry[0].collective:
                self.tracker.send(self._storages[cell] for cell in _cells(entry[2]) if cell in self._storages)
            elif not entry[0].allocates:
                self._execute(entry)
            for cell in finished:  # so that the replay needs no more memory than the step did
                self._storages.pop(cell, None)

    def decode(self, value: Any) -> Any:
        if not isinstance(value, View):
            return [self.decode(item) for item in value] if isinstance(value, list) else value
        cell, dtype, offset, size, stride, conjugate = value
        storage = self._storage(cell)
        tensor = torch.empty(0, dtype=dtype, device=storage.device)
        extent = offset + sum((length - 1) * step for length, step in zip(size, stride, strict=True)) + 1
        if size.numel() and extent * dtype.itemsize > storage.nbytes() and storage is self._tape.sources.get(cell):
            raise RuntimeError("the storage has been freed")  # and `set_` would allocate it again
        tensor.set_(storage, offset, size, stride)
        return tensor.conj() if conjugate else tensor

    def _storage(self, cell: StorageCell) -> UntypedStorage:
        if cell not in self._storages:
            source = self._tape.sources[cell]
            if isinstance(source, Blank):
                storage = torch.zeros(source.size, dtype=torch.uint8, device=source.device).untyped_storage()
            else:
                storage = source.clone() if cell in self._changing else source
            kind, site = self._tape.first_writers.get(cell, (cell.kind, cell.site))
            self.tracker.declare(storage, kind, site)
            self._storages[cell] = storage
        return self._storages[cell]

    def _execute(self, entry: TapeEntry) -> None:
        operator, site, recorded, keywords, cells, random = entry
        args, kwargs = tuple(self.decode(recorded)), {name: self.decode(value) for name, value in keywords.items()}
        with ExitStack() as stack:
            if random is not None:
                generator, state = random
                stack.callback(generator.set_state, generator.get_state())
                generator.set_state(state)
            # No graph is built, but without grad mode an RNN kernel leaves out what its backward needs.
            stack.enter_context(torch.set_grad_enabled(site.node is None))
            call = self.tracker.before(operator, site, args, kwargs)
            result = operator.overload(*args, **kwargs)
            self.tracker.after(call, args, result)
        for cell, tensor in zip(cells, tensors_in(result), strict=False):
            if cell is not None:
                self._storages[cell] = tensor.untyped_storage()
