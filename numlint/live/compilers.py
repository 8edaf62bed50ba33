"""Run `torch.compile`d code as it is written: a fused kernel has no operations to see and no lines to name.

Some of torch works only through its compiler: `torch.cond` and the other higher-order operators, and exporting.
For those the compiler is switched back on, and numlint steps aside. It also steps aside for `torch.jit.trace`,
which under a dispatch mode would silently leave convolutions out of the trace.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode

from numlint.live.imports import once_imported
from numlint.live.mode import Observer, observers_aside
from numlint.live.patches import Function, wrapping

_NEED_THE_COMPILER = ("torch._higher_order_ops.", "torch.nn.attention.")
_JIT_TRACERS = (
    (torch._C, "_create_function_from_trace"),
    (torch._C, "_create_function_from_trace_with_dict"),
    (torch._C, "_create_graph_by_tracing"),
    (getattr(torch._C, "ScriptModule", None), "_create_method_from_trace"),
    (getattr(torch._C, "ScriptModule", None), "_create_method_from_trace_with_dict"),
)


class _Stance:
    """Dynamo has one stance for the whole process. This holds it at `force_eager` while any block asks for that."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._blocks = 0
        self._compiling = 0  # calls under way that need the compiler
        self._wanted: Any = None  # the program's own stance, once dynamo is loaded
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._blocks += 1
            if self._blocks == 1:
                self._undo.enter_context(once_imported("torch._dynamo", self._take_over))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            if self._blocks == 0:
                self._undo.close()
                self._apply()
                self._wanted = None

    @contextmanager
    def compiling(self) -> Iterator[None]:
        with self._lock:
            self._compiling += 1
            self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._compiling -= 1
                self._apply()

    def _take_over(self) -> None:
        dynamo = sys.modules["torch._dynamo"]
        self._wanted = dynamo.eval_frame._stance
        self._undo.enter_context(wrapping(dynamo.decorators, "_set_stance", self._only_noting))
        self._undo.enter_context(wrapping(torch, "compile", _compiling_for_torch))
        self._undo.enter_context(wrapping(dynamo, "export", _compiling))
        self._undo.enter_context(wrapping(dynamo, "explain", _compiling))
        self._apply()

    def _only_noting(self, _: Function) -> Function:
        def set_stance(stance: Any) -> Any:
            earlier, self._wanted = self._wanted, stance
            self._apply()
            return earlier

        return set_stance

    def _apply(self) -> None:
        if self._wanted is not None:
            frames: Any = sys.modules["torch._dynamo.eval_frame"]
            eager = self._blocks and not self._compiling
            frames._stance = frames.DynamoStance("force_eager") if eager else self._wanted


_stance = _Stance()


@contextmanager
def uncompiled() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_stance)
        for owner, name in _JIT_TRACERS:
            if hasattr(owner, name):  # TorchScript is being removed
                stack.enter_context(wrapping(owner, name, _out_of_sight))
        if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
            stack.enter_context(wrapping(HigherOrderOperator, "dispatch", _past_observers))
        yield


def _out_of_sight(function: Function) -> Function:
    return observers_aside()(function)


def _past_observers(dispatch: Function) -> Function:
    """An older torch refuses to run a higher-order operator under a mode that it has no rule for."""

    def dispatched(operator: HigherOrderOperator, /, key: DispatchKey, *args: Any, **kwargs: Any) -> Any:
        if key == DispatchKey.Python and isinstance(_get_current_dispatch_mode(), Observer):
            return _out_of_sight(operator.__call__)(*args, **kwargs)
        return dispatch(operator, key, *args, **kwargs)

    return dispatched


def _with_the_compiler(function: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with observers_aside(), _stance.compiling():
            return function(*args, **kwargs)

    return call


def _compiling(prepare: Function) -> Function:
    """For `export(f)(x)`, and for the older form `export(f, x)`."""

    def prepared(*args: Any, **kwargs: Any) -> Any:
        result = _with_the_compiler(prepare)(*args, **kwargs)
        return _with_the_compiler(result) if callable(result) else result

    return prepared


def _compiling_for_torch(compile_: Function) -> Function:
    def compiled(*args: Any, **kwargs: Any) -> Any:
        result = compile_(*args, **kwargs)
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return _with_the_compiler(result) if caller.startswith(_NEED_THE_COMPILER) else result

    return compiled
