"""Find everything that a callable can reach, and save its state.

The walk follows attributes, items, closures and bound objects anywhere. It follows globals and class attributes only
in the user's own code: a library's are its caches and registries, which would break if they were turned back.
"""

from __future__ import annotations

import asyncio
import gc
import io
import logging
import socket
import subprocess
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import _GeneratorContextManager
from contextvars import ContextVar
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch import Tensor

from numlint.live import parts
from numlint.live.mode import Observer
from numlint.live.parts import Part, References
from numlint.live.sites import is_users
from numlint.live.tensor_parts import memory_part, tensor_parts
from numlint.live.tensors import has_storage, unobserved
from numlint.live.training import leaves_of, nodes_below

_CROWD = 1000  # the items of a container this large, such as a data set, wait until all else has been seen
_MOST_PARTS, _MOST_PARTS_WITH_CROWDS = 500_000, 50_000
_MOST_BYTES_OF_A_TENSOR, _MOST_BYTES_OF_TENSORS = 16 << 20, 128 << 20  # for `memory_part`

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, object, torch.dtype, torch.device})
_WORKERS = (threading.Thread, BaseProcess, subprocess.Popen)
# What these hold is shared with the system or with other threads, so it cannot be turned back.
_OUTSIDE = (
    *_WORKERS,
    threading.Condition,
    Executor,
    asyncio.AbstractEventLoop,
    socket.socket,
    logging.Logger,
    logging.Handler,
    types.FrameType,
    types.TracebackType,
    types.CodeType,
    Observer,
)
_READS_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_DEFAULTS = [vars(types.FunctionType)[name] for name in ("__defaults__", "__kwdefaults__")]


class Reach:
    """`home` names installed modules to treat as the user's own. `known` holds the ids of objects to leave out."""

    def __init__(self, home: Collection[str] = (), known: Collection[int] = ()) -> None:
        self.parts: list[Part] = []  # the nearest first
        self.iterators: list[Iterator[Any]] = []  # those whose position cannot be saved
        self.large_arrays: list[Any] = []  # NumPy's, too large to copy
        self.holds_graph = False  # some tensor has a backward pass still to come
        self.complete = True
        self.seen: dict[int, Any] = {}
        self._home, self._known = home, known
        self._storages: set[int] = set()
        self._bytes_left = _MOST_BYTES_OF_TENSORS

    def add(self, roots: Iterable[object]) -> None:
        near, far = deque(roots), deque[object]()
        with unobserved():
            while near or far:
                most = _MOST_PARTS if near else _MOST_PARTS_WITH_CROWDS
                value = (near or far).popleft()
                if type(value) in _ATOMS or id(value) in self.seen or id(value) in self._known:
                    continue
                if len(self.parts) > most:
                    self.complete = False
                    return
                self.seen[id(value)] = value
                try:
                    children = self._visit(value)
                except Exception:  # an object of a foreign type may refuse to be read, in any way
                    self.complete = False
                else:
                    (far if len(children) > _CROWD else near).extend(children)

    def _visit(self, value: Any) -> list[Any]:
        """Save the object's own state, and return the objects that it leads to."""
        kind = type(value)  # `isinstance` would ask the object, which may pretend
        if issubclass(kind, _OUTSIDE):
            return []
        if kind in weakref.ProxyTypes:
            return _proxied(value)
        if issubclass(kind, type):
            own = self._is_own(vars(value).get("__module__"))
            return [*value.__bases__, *self._keep([parts.class_part(value)])] if own else []
        if issubclass(kind, types.ModuleType):
            namespace = parts.instance_dict(value) or {}
            return self._keep([parts.namespace_part(namespace)]) if self._is_own(namespace.get("__name__")) else []
        if kind is types.FunctionType:
            return self._visit_function(value)
        if issubclass(kind, _GeneratorContextManager):  # as a decorator, it makes a new generator for each call
            return [vars(value).get(name) for name in ("func", "args", "kwds")]
        if issubclass(kind, Tensor):
            return self._visit_tensor(value)
        contents = parts.contents_part(value)
        if issubclass(kind, io.IOBase) and (contents or value.closed or value.writable()):
            return self._keep([contents] if contents else [])
        advance = next((vars(base)["__next__"] for base in kind.__mro__ if "__next__" in vars(base)), None)
        # An iterator that is written in C, as a generator is, keeps its position where it cannot be set.
        if type(advance) is types.WrapperDescriptorType or self._has_workers(value):
            if advance is not None:
                self.iterators.append(value)
            return []
        if parts.is_too_large_to_copy(value):
            self.large_arrays.append(value)
        attributes = list(parts.attribute_parts(value))
        children = self._keep([*attributes, contents] if contents else attributes)
        return [kind, *children, *_held_natively(value, isinstance(contents, References))]

    def _keep(self, found: Iterable[Part]) -> list[Any]:
        """Note the parts, and return the objects in them."""
        children = []
        for part in found:
            self.parts.append(part)
            if isinstance(part, References):
                children += part.saved
        return children

    def _visit_function(self, function: types.FunctionType) -> list[Any]:
        found = [*parts.attribute_parts(function), parts.descriptor_part(function, _DEFAULTS)]
        children: list[Any] = list(function.__closure__ or ())
        namespace = function.__globals__
        if is_users(function.__code__.co_filename) or namespace.get("__name__") in self._home:
            names = _names_in(function.__code__)
            anything = not _READS_ANY_GLOBAL.isdisjoint(names)
            found.append(parts.namespace_part(namespace) if anything else parts.names_part(namespace, names))
            # It may import a module that is already loaded.
            spellings = [*names, *(f"{namespace.get('__package__')}.{name}" for name in names)]
            children += [sys.modules[name] for name in spellings if name in sys.modules]
        return [*children, *self._keep(found)]

    def _visit_tensor(self, tensor: Tensor) -> list[Any]:
        children = self._keep([*tensor_parts(tensor), *parts.attribute_parts(tensor)])
        if has_storage(tensor):
            self._copy_if_small(tensor.untyped_storage())
        if tensor.grad_fn is not None:
            self.holds_graph = True
            children += leaves_of(nodes_below([tensor]))
        return [*children, tensor._base]

    def _copy_if_small(self, storage: torch.UntypedStorage) -> None:
        small = storage.nbytes() <= min(self._bytes_left, _MOST_BYTES_OF_A_TENSOR)
        shared = storage.device.type == "cpu" and storage.is_shared()  # what other processes write must stand
        if small and not shared and storage._cdata not in self._storages:
            self._storages.add(storage._cdata)
            self._bytes_left -= storage.nbytes()
            self.parts.append(memory_part(storage))

    def _is_own(self, module: object) -> bool:
        """Whether the module of this name is the user's code. A notebook's has no file."""
        if not isinstance(module, str):
            return False
        package = module.partition(".")[0]
        namespace = parts.instance_dict(sys.modules.get(package)) or {}
        path = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
        return module in self._home or (is_users(path) if path else package not in sys.stdlib_module_names)

    def _has_workers(self, value: object) -> bool:
        """Whether it is a library's object with threads or processes, as a DataLoader's iterator or a log writer is."""
        attributes = parts.instance_dict(value)
        if not attributes or issubclass(type(value), torch.nn.Module) or self._is_own(type(value).__module__):
            return False
        held = [item[0] if type(item) is list and item else item for item in list(attributes.values())]
        return any(issubclass(type(item), _WORKERS) for item in held)


def _names_in(code: types.CodeType) -> list[str]:
    """Every global that the code and its inner functions name, among the names of attributes."""
    inner = [name for constant in code.co_consts if type(constant) is types.CodeType for name in _names_in(constant)]
    return list(dict.fromkeys([*code.co_names, *inner]))


def _proxied(proxy: Any) -> list[Any]:
    try:
        return [proxy.__repr__.__self__]
    except ReferenceError:
        return []


def _held_natively(value: Any, listed: bool) -> list[Any]:
    """What a tuple, a bound method, a property or another object written in C refers to."""
    if issubclass(type(value), weakref.ref):
        return [weakref.ref.__call__(value)]
    if type(value) is ContextVar:
        return [value.get(None)]
    if listed:
        return []
    attributes = parts.instance_dict(value)
    return [item for item in gc.get_referents(value) if item is not attributes]
