"""Run the user's code again and again from one state, and leave that state as it was."""

from __future__ import annotations

import copy
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, UntypedStorage, nn

from numlint.live.aten import INVERTS, Operator, tensors_in
from numlint.live.compilers import uncompiled
from numlint.live.mode import Observer
from numlint.live.preconditions import PRECONDITIONS
from numlint.live.sites import following_modules
from numlint.live.values import can_be_non_finite, has_storage, non_finite, unobserved

_CONTAINERS = (dict, OrderedDict, list, set, deque)
_WORK_OF_A_CALL = 20_000  # in elements: what an operation costs however small it is


class Sandbox(Observer):
    """Undoes writes to tensors that existed before, fills fresh memory with NaN, and refuses fatal arguments."""

    def __init__(self, owners: Iterable[object]) -> None:
        super().__init__()
        self.work = 0  # of the latest run
        self._divisors: list[Tensor] = []  # the largest magnitudes of its float16 ones
        self.written: list[Tensor] = []  # the older tensors that it has changed
        self._own: set[int] = set()  # storages that need no restoring, or are already saved
        self._undo: list[Callable[[], object]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._leaves: dict[int, tuple[Tensor, Tensor, Tensor | None, bool]] = {}
        self._owners: dict[int, object] = {}
        for owner in owners:
            self._remember(owner)

    @property
    def parameters(self) -> list[Tensor]:
        return [leaf for leaf, *_ in self._leaves.values() if isinstance(leaf, nn.Parameter)]

    @property
    def overflowed_half(self) -> bool:
        """Whether the latest run divided by a float16 Inf."""
        return bool(non_finite(self._divisors))

    @contextmanager
    def trial(self) -> Iterator[None]:
        self.work, self.written, self._divisors = 0, [], []
        with ExitStack() as stack:
            stack.callback(self._restore)
            stack.enter_context(_seeded())
            stack.enter_context(uncompiled())
            stack.enter_context(following_modules(self._remember))
            stack.enter_context(self)
            yield

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.written or operator.statistics or operator.random or operator.name in PRECONDITIONS:
            with unobserved():
                self._prepare(operator, operator.bind(args, kwargs))
        if operator.name in INVERTS:
            for operand in tensors_in(args):
                if operand.dtype is torch.float16 and can_be_non_finite(operand):
                    with unobserved():
                        self._divisors.append(operand.abs().max())
        result = operator.overload(*args, **kwargs)
        self.work += _WORK_OF_A_CALL + sum(operand.numel() for operand in tensors_in(args))
        for output in () if operator.written else filter(has_storage, tensors_in(result)):
            self._own.add(output.untyped_storage()._cdata)
            self.work += output.numel()
            if operator.allocates and can_be_non_finite(output):
                with unobserved():
                    output.fill_(torch.nan)
        return result

    def _prepare(self, operator: Operator, arguments: dict[str, Any]) -> None:
        precondition = PRECONDITIONS.get(operator.name)
        if precondition and not precondition({k: v for k, v in arguments.items() if k not in operator.unread}):
            raise RuntimeError(f"an argument of `{operator.name}` is out of range")
        if isinstance(generator := arguments.get("generator"), torch.Generator):
            self._undo.append(partial(generator.set_state, generator.get_state()))
        for tensor in filter(
            has_storage, tensors_in([arguments.get(n) for n in operator.written + operator.statistics])
        ):
            storage: UntypedStorage = tensor.untyped_storage()
            if storage._cdata not in self._own:
                self._own.add(storage._cdata)
                self.written.append(tensor)
                self._undo.append(partial(_copy_back, storage, storage.clone()))

    def _remember(self, owner: object) -> None:
        """Note an object's attributes, and for a module its parameters' gradients, when it is first met."""
        if id(owner) in self._owners or not isinstance(getattr(owner, "__dict__", None), dict):
            return
        self._owners[id(owner)] = owner
        attributes = vars(owner)
        held = [attributes, *(value for value in attributes.values() if type(value) in _CONTAINERS)]
        self._containers += [(container, copy.copy(container)) for container in held]
        for value in attributes.values():
            if isinstance(value, nn.Module):
                self._remember(value)
        if isinstance(owner, nn.Module):
            for leaf in (*owner.parameters(recurse=False), *owner.buffers(recurse=False)):
                if nn.parameter.is_lazy(leaf):
                    raise ValueError(f"{type(owner).__name__} has no parameters yet: call it once before probing it")
                if leaf.is_leaf:
                    with unobserved():
                        self._leaves.setdefault(id(leaf), (leaf, leaf.data, leaf.grad, leaf.requires_grad))
            for child in owner.children():
                self._remember(child)

    def _restore(self) -> None:
        with unobserved():
            while self._undo:
                self._undo.pop()()
            for leaf, data, gradient, requires_grad in self._leaves.values():
                if has_storage(leaf) and not leaf.is_set_to(data):
                    leaf.data = data
                leaf.grad, leaf.requires_grad = gradient, requires_grad
        self._own.clear()
        for container, contents in self._containers:
            if container or contents:
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(contents)


def _copy_back(storage: UntypedStorage, saved: UntypedStorage) -> None:
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)


@contextmanager
def _seeded() -> Iterator[None]:
    """The same input gives the same verdict, and the user's random streams go on as if nothing had run."""
    with ExitStack() as stack:
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(0)
        stack.callback(random.setstate, random.getstate())
        random.seed(0)
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state())
            numpy_random.seed(0)
        yield
