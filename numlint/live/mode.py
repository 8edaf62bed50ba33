"""The base of numlint's dispatch modes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack, _pop_mode, _push_mode

from numlint.live.aten import KNOWN, Operator, operator_of
from numlint.live.stopping import NonFiniteError
from numlint.live.tensors import PLAIN_TYPES
from numlint.model.errors import debugging

# Torch switches these off under a mode. But kernels such as `pinv` make lazily conjugated views of their own, and
# would then silently compute with the unconjugated values.
_LAZY_VALUES = (DispatchKey.Conjugate, DispatchKey.Negative, DispatchKey.ZeroTensor)
_set_excluded = torch._C._dispatch_tls_set_dispatch_key_excluded


class Observer(TorchDispatchMode):
    """Sees each operation that computes something, on ordinary tensors, below autograd and autocast."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.lapses = 0  # failures of numlint's own bookkeeping
        self.first_lapse = ""
        self.has_met_a_subclass = False  # with a `__torch_dispatch__` of its own
        self._paused_above: int | None = None  # how many modes lay under it

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def note_lapse(self, error: Exception) -> None:
        """Count a failure of numlint's own, which the user's program must not feel."""
        if isinstance(error, NonFiniteError) or debugging():  # the former is no failure, and is meant for the program
            raise error
        self.lapses += 1
        self.first_lapse = self.first_lapse or f"{type(error).__name__}: {error}".splitlines()[0]

    @contextmanager
    def contained(self) -> Iterator[None]:
        """For bookkeeping: an error in the block is counted, and goes no further."""
        try:
            yield
        except Exception as error:
            self.note_lapse(error)

    @property
    def aside(self) -> bool:
        """Whether this is inside `observers_aside`, as it is during a probe."""
        return self._paused_above is None and self not in _own_modes()

    def pause(self) -> None:
        """Step aside at no cost to the operations that follow."""
        modes = _own_modes()
        if self in modes:
            self._paused_above = modes.index(self)
            _set_modes([mode for mode in modes if mode is not self])

    def resume(self) -> None:
        if self._paused_above is not None:
            modes = _own_modes()
            modes.insert(self._paused_above, self)
            _set_modes(modes)
            self._paused_above = None

    def __enter__(self) -> Self:
        _push_mode(self)  # the base class would also set flags for the whole process, which torch.compile reads
        return self

    def __exit__(self, *_: Any) -> None:
        self.pause()
        self._paused_above = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's wrapper for that imports dynamo and slows every operation. See `compilers`.

    def __torch_dispatch__(
        self,
        func: Any,
        types: tuple[type[Tensor], ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        operator = KNOWN.get(id(func))
        if operator is None:
            if isinstance(func, OpOverload):
                with self.contained():
                    operator = operator_of(func)
            if operator is None:
                return func(*args, **(kwargs or {}))
        if types and any(kind not in PLAIN_TYPES for kind in types):
            # A subclass such as DTensor comes back as operations on what it wraps. A fake tensor has no values.
            self.has_met_a_subclass = True
            wraps = any(hasattr(kind, "__tensor_flatten__") for kind in types)
            return NotImplemented if wraps else func(*args, **(kwargs or {}))
        try:
            if operator.inert:
                return operator.call(*args, **kwargs) if kwargs else operator.call(*args)
            if not operator.pointwise:
                for key in _LAZY_VALUES:
                    _set_excluded(key, False)
            if operator.over_lists:  # these leave it to their inner operations to count each tensor's versions
                _set_excluded(DispatchKey.ADInplaceOrView, False)
            return self.run(operator, args, kwargs or {})
        except (RuntimeError, TypeError):
            tensors = operator.with_tensors_for_numbers(args)
            if tensors is None:
                raise
        return self.__torch_dispatch__(func, types, tensors, kwargs)


@contextmanager
def observers_aside() -> Iterator[None]:
    """Run the block under the program's own modes only."""
    modes = _own_modes()
    _set_modes([mode for mode in modes if not isinstance(mode, Observer)])
    try:
        yield
    finally:
        _set_modes(modes)


def _own_modes() -> list[TorchDispatchMode]:
    """This thread's stack, without the modes of torch's tracers, which have slots of their own below it."""
    return [mode for mode in _get_current_dispatch_mode_stack() if not hasattr(mode, "_mode_key")]


def _set_modes(modes: Sequence[TorchDispatchMode]) -> None:
    for _ in _own_modes():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)
