"""The base of numlint's dispatch modes."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode, _push_mode

from numlint.live.aten import KNOWN, Operator, operator_of
from numlint.live.imports import once_imported
from numlint.live.values import PLAIN_TYPES


class Observer(TorchDispatchMode):
    """Sees each operation that computes something, on ordinary tensors, below autograd and autocast."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._paused = False

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def pause(self) -> None:
        """Step aside at no cost to the operations that follow. Under another mode, stay."""
        if _get_current_dispatch_mode() is self:
            _pop_mode()
            self._paused = True

    def resume(self) -> None:
        if self._paused:
            _push_mode(self)
            self._paused = False

    def __exit__(self, *error: Any) -> None:
        self.resume()
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # torch's wrapper for that imports dynamo and slows every operation. See `uncompiled`.

    def __torch_dispatch__(
        self,
        func: Any,
        types: tuple[type[Tensor], ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        operator = KNOWN.get(id(func))
        if operator is None:
            if not isinstance(func, OpOverload):
                return func(*args, **(kwargs or {}))
            operator = operator_of(func)
        if types and any(kind not in PLAIN_TYPES for kind in types):
            # A subclass such as DTensor comes back as operations on what it wraps. A fake tensor has no values.
            wraps = any(hasattr(kind, "__tensor_flatten__") for kind in types)
            return NotImplemented if wraps else func(*args, **(kwargs or {}))
        if operator.inert:
            return operator.call(*args, **kwargs) if kwargs else operator.call(*args)
        return self.run(operator, args, kwargs or {})


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run `torch.compile`d code as it is written: a fused kernel has no operations to see and no lines to name."""
    with ExitStack() as stack:

        def force_eager() -> None:
            stack.enter_context(sys.modules["torch._dynamo"].set_stance("force_eager"))

        stack.enter_context(once_imported("torch._dynamo", force_eager))
        yield
