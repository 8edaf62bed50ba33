"""Two ways to follow each torch call in a run: to see where NaN and Inf are born, and to vary its rounding."""

import math
import sys
from typing import NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from .program import MAIN
from .running import severity


class Birth(NamedTuple):
    """An operation made a value or a gradient worse: from finite to Inf, or from either to NaN."""

    line: int
    operation: str
    phase: str  # "value" or "gradient"
    dtype: torch.dtype | None = None


def _flat(value):
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list | tuple) else [value]


def _tensors(values):
    return [value for value in _flat(values) if isinstance(value, torch.Tensor)]


def _memory(tensor):
    return id(tensor) if tensor.is_sparse else tensor.untyped_storage().data_ptr()


def _program_line():
    """The line of the program's main file that is running, or 0."""
    frame = sys._getframe()
    while frame is not None and frame.f_code.co_filename != MAIN:
        frame = frame.f_back
    return frame.f_lineno if frame else 0


class Watch(TorchFunctionMode):
    """Lists the births in a run, and follows the bad values that come from `lines`.

    With `inherits`, a NaN that an operation on those lines was handed counts as coming from there.
    With `clears_memory`, fresh memory holds zeros, so that its NaN does not come before another hazard's.
    """

    def __init__(self, lines=(), inherits=False, clears_memory=False):
        super().__init__()
        self.lines, self.inherits, self.clears_memory = lines, inherits, clears_memory
        self.births = []
        self._tainted = {}  # tensors by their memory, which stays in use while they are held here
        self._hooked = set()
        self._left_torch = False  # a bad value from `lines` became a number or an array

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, line, name = kwargs or {}, _program_line(), getattr(function, "__name__", "")
        if not line:
            return function(*args, **kwargs)
        operands = _flat([args, [value for key, value in kwargs.items() if key != "out"]])
        before = severity(*operands)
        is_tainted = any(map(self.came_from_lines, _tensors(operands)))
        result = function(*args, **kwargs)
        if self.clears_memory and "empty" in name:
            result.detach().zero_()
        results = _flat(args[0] if name == "__setitem__" else result)
        after = severity(*results)
        is_worse = after > before and "empty" not in name  # every layer is built from unwritten memory
        if is_worse or (after and self.inherits and line in self.lines):
            self.births.append(Birth(line, name, "value", getattr(results[0], "dtype", None)))
            is_tainted = is_tainted or line in self.lines
        if after and is_tainted:
            self._tainted |= {_memory(tensor): tensor for tensor in _tensors(results)}
            self._left_torch |= not _tensors(results)
        for tensor in _tensors(results):
            self._hook(tensor.grad_fn, line, name)
        return result

    def _hook(self, node, line, name):
        """Watch the backward steps that the call on `line` has just added."""
        if node is None or node in self._hooked:
            return
        self._hooked.add(node)

        def compare(leaving, arriving):
            if severity(*leaving) > severity(*arriving):
                self.births.append(Birth(line, name, "gradient"))

        node.register_hook(compare)
        for earlier, _ in node.next_functions:
            self._hook(earlier, line, name)

    def came_from_lines(self, value):
        """Whether `value` holds a NaN or an Inf that goes back to a birth on the watched lines."""
        is_tainted = self._left_torch or (torch.is_tensor(value) and _memory(value) in self._tainted)
        return is_tainted and severity(value) > 0


class Jitter(TorchFunctionMode):
    """Moves each element that an operation computes to a neighbouring number, as another rounding could.

    Zeros and ones stay, since they are what masks, counts and saturated functions give exactly.
    """

    def __init__(self, seed):
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self.epsilon = 0.0  # of the coarsest dtype that was computed in

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        given = {_memory(tensor) for tensor in _tensors([args, list((kwargs or {}).values())])}
        for tensor in _tensors([result]) if _program_line() else ():
            if tensor.is_floating_point() and not tensor.is_sparse:
                self.epsilon = max(self.epsilon, torch.finfo(tensor.dtype).eps)
                if _memory(tensor) not in given:
                    self._move(tensor.data)
        return result

    def _move(self, data):
        toward = (torch.rand(data.shape, generator=self._generator) - 0.5).sign().to(data.dtype) * math.inf
        stays = (data == 0) | (data.abs() == 1) | ~data.isfinite()
        data.copy_(torch.where(stays, data, torch.nextafter(data, toward)))
