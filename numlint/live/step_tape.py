"""Record a training step cheaply, so that it can be run again under the tracker if it turns out to be bad.

The tape checks nothing and keeps no intermediate result. It keeps only what it cannot compute again:
the storages that came from outside the step, and the state of the random generator.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from numlint.live.aten import Operator, tensors_in
from numlint.live.devices import default_generator
from numlint.live.origins import OriginKind
from numlint.live.sites import RunSite
from numlint.live.storage_cells import Past, StorageCell, attach, cell_of
from numlint.live.tensors import covers_storage, flat_view, has_storage, unobserved

# A loop with no backward pass never ends its step, so the tape starts again when it grows past these.
_MOST_ENTRIES = 100_000
_MOST_PINNED_BYTES = 256 << 20
_SCALARS = frozenset({int, float, bool, type(None)})  # `isinstance(value, Tensor)` is slow to say no
_steps = itertools.count(1)  # across tapes, since a storage keeps its cell


class View(tuple[StorageCell, torch.dtype, Any, torch.Size, tuple[int, ...], bool]):
    """A tensor argument: cell, dtype, offset, size, stride and conjugate bit. Views need no entries of their own."""

    __slots__ = ()


class Blank(NamedTuple):
    """A storage whose earlier contents do not matter."""

    size: int
    device: torch.device


# The operator, its site, its arguments, the cells of its results, and the generator's state.
TapeEntry = tuple[
    Operator, RunSite, list[Any], dict[str, Any], list[StorageCell | None], tuple[torch.Generator, Tensor] | None
]


class StepTape:
    def __init__(self, when_full: Callable[[], None] = lambda: None) -> None:
        self._when_full = when_full  # the last chance to look at it
        self.restart()

    def restart(self) -> None:
        self._step = next(_steps)
        self.entries: list[TapeEntry] = []
        self.sources: dict[StorageCell, UntypedStorage | Blank] = {}  # what each cell from outside held at first
        self.pasts: dict[StorageCell, Past] = {}  # of the sources that this step wrote to, as they were at first
        self._borrowed: set[StorageCell] = set()  # sources that are the user's own storage, not a copy
        self._written: list[tuple[weakref.ref[UntypedStorage], torch.dtype]] = []  # outside backward passes
        self._unweighed_bytes = 0
        self.first_node = torch._C._autograd._get_sequence_nr()  # the number of the next that autograd makes
        self.made_bytes = 0  # of all results outside backward passes, whether or not they are still in use

    def past_of(self, cell: StorageCell) -> Past:
        """How the storage came by what it held when this step began."""
        return self.pasts.get(cell) or cell.past

    def has_met(self, cell: StorageCell | None) -> bool:
        """Whether this step has read or written the storage."""
        return cell is not None and cell.step == self._step

    def survivors(self) -> list[Tensor]:
        """All that this step wrote outside its backward pass and that is still in use, a flat tensor a storage."""
        alive = [(storage, dtype) for held, dtype in self._written if (storage := held()) is not None]
        return [flat_view(storage, dtype) for storage, dtype in alive if dtype.is_floating_point]

    def before(self, operator: Operator, site: RunSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TapeEntry:
        """The entry of an operation that is about to run. `after` completes it and puts it on the tape."""
        if self._unweighed_bytes > _MOST_PINNED_BYTES or len(self.entries) > _MOST_ENTRIES:
            self._shed()
        encode = self.encode
        recorded = [value if type(value) in _SCALARS else encode(value) for value in args]
        keywords = {name: encode(value) for name, value in kwargs.items()} if kwargs else kwargs
        if operator.written or operator.statistics:
            self._before_writing(operator, site, args, kwargs)
        generator = _generator(args, kwargs) if operator.random else None
        state = None if generator is None else (generator, generator.get_state())
        return operator, site, recorded, keywords, [], state

    def after(self, entry: TapeEntry, args: tuple[Any, ...], result: Any) -> None:
        operator, site, recorded, _, cells, _ = entry
        if operator.collective or operator.allocates:
            # Neither can be done again, and a custom kernel may fill fresh memory unseen.
            kind: OriginKind = "remote" if operator.collective else "uninitialised"
            filled = tensors_in([*args, result] if operator.collective else result)
            cells += [self._borrow(tensor, kind, site) for tensor in filled]
        elif type(result) is Tensor:
            cells.append(cell := self._new_cell(result, site))
            if operator.copies and cell and type(view := recorded[0]) is View and view[0].part:
                cell.part = view[0].part.copied_to(result)
        else:
            cells += [self._new_cell(tensor, site) for tensor in tensors_in(result)]
        self.entries.append(entry)

    def encode(self, value: Any) -> Any:
        if type(value) is list:
            return [item if type(item) in _SCALARS else self.encode(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        try:
            storage, stride = value.untyped_storage(), value.stride()
        except RuntimeError:  # sparse or nested
            return value
        cell: StorageCell | None = getattr(storage, "_numlint_cell", None)
        if cell is None or cell.step != self._step:
            if cell is None:
                if not has_storage(value):
                    return value
                cell = attach(storage, StorageCell(0, "parameter" if isinstance(value, Parameter) else "data", None))
            self._hold(cell, storage)
        if value.requires_grad:
            cell.differentiable = True
        return View((cell, value.dtype, value.storage_offset(), value.shape, stride, value.is_conj()))

    def _hold(self, cell: StorageCell, storage: UntypedStorage) -> None:
        cell.step = self._step
        self.sources[cell] = storage
        self._borrowed.add(cell)
        self._unweighed_bytes += storage.nbytes()

    def _new_cell(self, tensor: Tensor, site: RunSite) -> StorageCell | None:
        try:
            storage: Any = tensor.untyped_storage()
        except RuntimeError:
            return None
        if hasattr(storage, "_numlint_cell") or tensor.is_meta:  # the former is an argument, changed in place
            return None
        storage._numlint_cell = cell = StorageCell(self._step, "earlier", site)
        if site.node is None:
            self._written.append((weakref.ref(storage), tensor.dtype))
            self.made_bytes += storage.nbytes()
        return cell

    def _borrow(self, tensor: Tensor, kind: OriginKind, site: RunSite) -> StorageCell | None:
        if not has_storage(tensor):
            return None
        cell = attach(tensor.untyped_storage(), StorageCell(0, kind, site))
        self._hold(cell, tensor.untyped_storage())
        return cell

    def _before_writing(self, operator: Operator, site: RunSite, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for name in operator.written + operator.updated_statistics(args, kwargs):
            index = operator.parameters.index(name)
            for tensor in tensors_in(args[index] if index < len(args) else kwargs.get(name)):
                try:
                    storage = tensor.untyped_storage()
                except RuntimeError:  # sparse or nested
                    continue
                if (cell := cell_of(storage)) is None:
                    continue
                if cell in self._borrowed:
                    self._borrowed.remove(cell)
                    # A backward pass adds to gradients, which the last check found finite.
                    forgettable = site.node is not None or (name in operator.unread and self._is_fresh(cell, tensor))
                    self.sources[cell] = Blank(storage.nbytes(), storage.device) if forgettable else _copy(storage)
                    self.pasts[cell] = cell.past
                    if site.node is None:
                        self._written.append((weakref.ref(storage), tensor.dtype))
                if cell.kind != "uninitialised" or covers_storage(tensor):
                    cell.kind, cell.site, cell.origins, cell.held = "earlier", site, (), ""

    @staticmethod
    def _is_fresh(cell: StorageCell, tensor: Tensor) -> bool:
        return cell.kind == "uninitialised" and covers_storage(tensor)

    def _is_pinned(self, cell: StorageCell, storage: UntypedStorage) -> bool:
        """Whether only the tape keeps this source in memory."""
        if not hasattr(torch._C, "_storage_Use_Count"):  # a CPU build of torch 2.6 cannot say
            return not cell.differentiable
        return torch._C._storage_Use_Count(storage._cdata) == 1

    def _shed(self) -> None:
        held = {cell: source for cell, source in self.sources.items() if isinstance(source, UntypedStorage)}
        pinned = sum(storage.nbytes() for cell, storage in held.items() if self._is_pinned(cell, storage))
        self._unweighed_bytes = min(pinned, _MOST_PINNED_BYTES // 2)
        if pinned > _MOST_PINNED_BYTES or len(self.entries) > _MOST_ENTRIES:
            try:
                self._when_full()
            finally:
                self.restart()


def views_in(value: Any) -> Iterator[View]:
    """The tensors in a recorded argument, or in a list of them."""
    if isinstance(value, View):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from views_in(item)


def views_read(entry: TapeEntry) -> Iterator[View]:
    """The tensors among an entry's arguments."""
    return views_in([entry[2], list(entry[3].values())])


def _copy(storage: UntypedStorage) -> UntypedStorage:
    with unobserved():
        copy: UntypedStorage = storage.clone()
    return copy


def _generator(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Generator | None:
    device = kwargs.get("device")
    for value in (*args, *kwargs.values()):
        if type(value) in _SCALARS:
            continue
        if isinstance(value, Tensor):
            device = device or value.device
        elif isinstance(value, torch.Generator):
            return value
    return default_generator(device or torch.device("cpu"))
