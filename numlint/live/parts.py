"""Save one piece of an object's state, and put it back. None of this calls the object's own Python methods."""

from __future__ import annotations

import array
import functools
import io
import operator
import queue
import random
import sys
import threading
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

MISSING: Any = object()  # stands for a name, a slot or a cell that has no value
_BYTES_AN_ITEM = 1024  # comparing this many costs about as much as comparing two references
_MOST_ARRAY_BYTES = 256 << 20  # a larger array is not copied


class Part:
    """Reads a value now, and can later tell whether it has changed and write it back."""

    __slots__ = ("_read", "_same", "_write", "cost", "saved")

    def __init__(
        self,
        read: Callable[[], Any],
        write: Callable[[Any], object],
        same: Callable[[Any, Any], bool] = operator.eq,
        cost: float = 1,
    ) -> None:
        self._read, self._write, self._same = read, write, same
        self.cost = cost  # of `changed`, in references compared
        self.saved = read()

    def save(self) -> None:
        self.saved = self._read()

    def changed(self) -> bool:
        return not self._same(self._read(), self.saved)

    def restore(self) -> None:
        self._write(self.saved)


class References(Part):
    """A part that is a list of other objects, such as a list's items or a dictionary's keys and values."""

    __slots__ = ()

    def __init__(self, read: Callable[[], list[Any]], write: Callable[[list[Any]], object]) -> None:
        super().__init__(read, write, _same_objects)
        self.cost = 1 + len(self.saved)


def _same_objects(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


def instance_dict(value: object) -> dict[str, Any] | None:
    """The object's `__dict__`, or None if it has none."""
    if issubclass(type(value), threading.local):
        return threading.local.__getattribute__(value, "__dict__")  # type: ignore[no-any-return, arg-type]
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if issubclass(type(attributes), dict) else None


def attribute_parts(value: object) -> Iterator[Part]:
    """An instance's class, attributes and slots."""
    if instance_dict(value) is not None:
        yield References(partial(_class_and_attributes, value), partial(_set_class_and_attributes, value))
    slots = [
        member
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for member in vars(kind).values()
        if type(member) is types.MemberDescriptorType
    ]
    if slots:
        yield descriptor_part(value, slots)


def _class_and_attributes(value: object) -> list[Any]:
    return [type(value), *_keys_and_values(instance_dict(value) or {})]


def _set_class_and_attributes(value: object, saved: list[Any]) -> None:
    if type(value) is not saved[0]:  # lazy modules and parametrizations change it
        object.__setattr__(value, "__class__", saved[0])
    _set_keys_and_values(instance_dict(value), saved[1:])


def descriptor_part(value: object, descriptors: Sequence[Any]) -> Part:
    """Attributes that are kept outside `__dict__`: slots, a cell's contents, a function's defaults."""

    def read_one(descriptor: Any) -> Any:
        try:
            return descriptor.__get__(value)
        except (AttributeError, ValueError):
            return MISSING

    def write(saved: list[Any]) -> None:
        for descriptor, item in zip(descriptors, saved, strict=True):
            if item is read_one(descriptor):
                continue
            if item is MISSING:
                descriptor.__delete__(value)
            else:
                descriptor.__set__(value, item)

    return References(lambda: [read_one(descriptor) for descriptor in descriptors], write)


def names_part(namespace: dict[str, Any], names: Sequence[str]) -> Part:
    """Only these globals, so that what a signal handler or another thread does to the others stands."""

    def write(saved: list[Any]) -> None:
        for name, item in zip(names, saved, strict=True):
            if item is MISSING:
                namespace.pop(name, None)
            else:
                namespace[name] = item

    return References(lambda: [namespace.get(name, MISSING) for name in names], write)


def namespace_part(namespace: dict[str, Any]) -> Part:
    """All of a module's globals, except the interpreter's own."""

    def ordinary() -> dict[str, Any]:
        return {name: item for name, item in list(namespace.items()) if not name.startswith("__")}

    def write(saved: list[Any]) -> None:
        wanted = _as_dict(saved)
        for name in ordinary().keys() - wanted.keys():
            del namespace[name]
        namespace.update(wanted)

    return References(lambda: _keys_and_values(ordinary()), write)


def class_part(kind: type) -> Part:
    def write(saved: list[Any]) -> None:
        wanted = _as_dict(saved)
        for name in vars(kind).keys() - wanted.keys():
            type.__delattr__(kind, name)
        for name, item in wanted.items():
            if vars(kind).get(name, MISSING) is not item:
                type.__setattr__(kind, name, item)

    return References(lambda: [*vars(kind), *vars(kind).values()], write)


def _keys_and_values(mapping: Any) -> list[Any]:
    base: Any = OrderedDict if issubclass(type(mapping), OrderedDict) else dict
    return [*base.keys(mapping), *base.values(mapping)] if dict.__len__(mapping) else []


def _as_dict(keys_and_values: list[Any]) -> dict[Any, Any]:
    count = len(keys_and_values) // 2
    return dict(zip(keys_and_values[:count], keys_and_values[count:], strict=True))


def _set_keys_and_values(mapping: Any, saved: list[Any]) -> None:
    base: Any = OrderedDict if issubclass(type(mapping), OrderedDict) else dict
    wanted = _as_dict(saved)
    if not _same_objects(list(base.keys(mapping)), list(wanted)):
        base.clear(mapping)
    for key, item in wanted.items():
        base.__setitem__(mapping, key, item)


def contents_part(value: Any) -> Part | None:
    """What an object of a built-in type holds. None if it holds nothing that can change, or the type is unknown."""
    kind = type(value)
    if issubclass(kind, dict):
        return References(partial(_keys_and_values, value), partial(_set_keys_and_values, value))
    for base, fill in ((list, list.extend), (deque, deque.extend), (set, set.update)):
        if issubclass(kind, base):
            return _collection_part(value, base, fill)
    if kind is types.CellType:
        return descriptor_part(value, [types.CellType.cell_contents])
    if issubclass(kind, partial):
        return _partial_part(value)
    if issubclass(kind, bytearray | array.array):
        return Part(lambda: value[:], partial(value.__setitem__, slice(None)), cost=len(value) / _BYTES_AN_ITEM)
    if kind is queue.SimpleQueue and value.empty():
        return Part(value.empty, lambda _: [value.get() for _ in range(value.qsize())])
    if kind is functools._lru_cache_wrapper and not value.cache_info().currsize:
        return Part(value.cache_info, lambda _: value.cache_clear())
    return _generator_part(value) or _file_part(value) or _array_part(value) or _script_module_part(value)


def _collection_part(value: Any, base: Any, fill: Callable[[Any, list[Any]], None]) -> Part:
    def write(saved: list[Any]) -> None:
        base.clear(value)
        fill(value, saved)

    return References(lambda: list(base.__iter__(value)), write)


def _partial_part(value: Any) -> Part:
    def write(saved: list[Any]) -> None:
        value.__setstate__((*saved, vars(value)))

    return References(lambda: [value.func, value.args, value.keywords], write)


def _generator_part(value: Any) -> Part | None:
    """The state of a random generator."""
    kind, numpy_random = type(value), sys.modules.get("numpy.random")
    if issubclass(kind, torch.Generator):
        return Part(value.get_state, value.set_state, torch.equal)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return Part(partial(random.Random.getstate, value), partial(random.Random.setstate, value))
    if numpy_random and issubclass(kind, numpy_random.RandomState):
        return Part(partial(value.get_state, legacy=False), value.set_state, _same_numpy_state)
    if numpy_random and issubclass(kind, numpy_random.Generator):
        return _generator_part(value.bit_generator)
    if numpy_random and issubclass(kind, numpy_random.BitGenerator):
        return Part(lambda: value.state, partial(setattr, value, "state"), _same_numpy_state)
    return None


def _same_numpy_state(this: Any, that: Any) -> bool:
    if isinstance(this, dict):
        return all(_same_numpy_state(item, that[name]) for name, item in this.items())
    return bool(sys.modules["numpy"].array_equal(this, that))


def _file_part(value: Any) -> Part | None:
    """A file in memory, or how far one on disk has been read."""
    kind = type(value)
    if kind in (io.StringIO, io.BytesIO) and not value.closed:

        def write(saved: tuple[Any, int]) -> None:
            value.seek(0)
            value.truncate()
            value.write(saved[0])
            value.seek(saved[1])

        return Part(lambda: (value.getvalue(), value.tell()), write)
    if kind in (io.TextIOWrapper, io.BufferedReader, io.FileIO) and not value.closed and not value.writable():
        with suppress(OSError):  # a pipe has no position, nor has a text file that is being iterated over
            return Part(value.tell, value.seek, same=lambda *_: False)
    return None


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(value), numpy.ndarray)


def is_too_large_to_copy(value: Any) -> bool:
    return is_array(value) and value.nbytes > _MOST_ARRAY_BYTES


def _array_part(value: Any) -> Part | None:
    if not is_array(value) or is_too_large_to_copy(value) or not value.flags.writeable:
        return None
    numpy = sys.modules["numpy"]
    plain = numpy.ndarray.view(value, numpy.ndarray)
    if plain.dtype == object:

        def write(saved: list[Any]) -> None:
            for index, item in zip(numpy.ndindex(plain.shape), saved, strict=True):
                plain[index] = item

        return References(lambda: list(plain.flat), write)

    def same(this: Any, that: Any) -> bool:
        return bool(this.tobytes() == that.tobytes())  # NaN equals itself here

    return Part(plain.copy, partial(numpy.copyto, plain), same, cost=1 + plain.nbytes / _BYTES_AN_ITEM)


def _script_module_part(value: Any) -> Part | None:
    """TorchScript keeps a module's parameters, buffers and flags in C++."""
    if type(value) is not getattr(torch._C, "ScriptModule", None):
        return None
    listed = torch._C._jit_debug_module_iterators(value)["named_attributes"]  # type: ignore[attr-defined]
    names = [name for name, item in listed if type(item) is not type(value)]

    def write(saved: list[Any]) -> None:
        for name, item in zip(names, saved, strict=True):
            value.setattr(name, item)

    return References(lambda: [value.getattr(name) for name in names], write)
