"""Where in the user's code an operation runs. This is on the path of every operation, so it resolves little."""

from __future__ import annotations

import csv
import itertools
import linecache
import os
import sys
import sysconfig
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from numlint.live.aten import Operator
from numlint.live.patches import Function, wrapping
from numlint.model.finding import Span, StackFrame

Position = tuple[CodeType, int]  # and the offset of the instruction in it
Modules = tuple["weakref.ref[nn.Module]", "Modules"] | None  # the running modules, the innermost first

_INTERNAL, _LIBRARY, _USER, _CALLER = range(4)
_LIVE = os.path.dirname(__file__)
# The code that these call is what is being checked. The code that called them is not.
_CALLERS = tuple(os.path.join(_LIVE, name) for name in ("training.py", "trials.py", "run.py"))
_INTERNALS = tuple(folder + os.sep for folder in (os.path.dirname(torch.__file__), os.path.dirname(_LIVE)))
# A graph may wait for its backward pass while others have theirs. Its sites are kept for this long, or twice that.
_REMEMBERED_PASSES = 16
_REMEMBERED_NODES = 100_000
_ENGINE = torch.autograd.graph._engine_run_backward.__code__
_is_grad_enabled = torch.is_grad_enabled
_current_node = torch._C._current_autograd_node
_next_node_number = torch._C._autograd._get_sequence_nr


@dataclass(slots=True)
class RunSite:
    position: Position | None  # in the user's own code, if any is running
    library: Position | None  # in the installed package that it called
    modules: Modules
    operator: Operator | None  # of the forward pass
    node: str | None = None  # the autograd node, in a backward pass
    scaled: bool = False  # by a GradScaler
    callers: tuple[Position, ...] = ()  # the user's calls that led to `position`, the innermost first
    saved_module: str = ""  # in a step that was read from a file, the path of the module

    @property
    def module(self) -> str:
        return self.saved_module or module_path(self.modules)


class ModelCall(NamedTuple):
    """A finished call of an outermost module."""

    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any


class _Owners(dict[str, int]):
    def __missing__(self, path: str) -> int:
        spelling = os.path.normcase(path)  # Windows writes both `Lib` and `lib`
        if path in _CALLERS:
            owner = _CALLER
        elif spelling.startswith((*map(os.path.normcase, _INTERNALS), "<frozen")):
            owner = _INTERNAL
        elif "site-packages" in spelling or "dist-packages" in spelling or path.startswith("<eval_with_key>"):
            owner = _LIBRARY
        elif spelling.startswith(os.path.normcase(sysconfig.get_path("stdlib") + os.sep)):
            owner = _INTERNAL
        elif path == "<string>" and any(word.startswith("from multiprocessing.") for word in sys.orig_argv):
            owner = _INTERNAL  # the `python -c` with which a child process is spawned
        elif _was_installed(path):
            owner = _LIBRARY
        else:
            owner = _USER
        self[path] = owner
        return owner


def _was_installed(path: str) -> bool:
    """Whether an installer put this file in a folder of the import path, as `pip install --target` does."""
    path = os.path.abspath(path)
    folders = (os.path.join(os.path.abspath(entry), "") for entry in sys.path if isinstance(entry, str))
    return any(
        path.removeprefix(folder).replace(os.sep, "/") in _installed_in(folder)
        for folder in folders
        if path.startswith(folder)
    )


@cache
def _installed_in(folder: str) -> frozenset[str]:
    """The files that the folder's distributions list as theirs, relative to it."""
    records = [each.read_text("RECORD") or "" for each in distributions(path=[folder])]
    return frozenset(row[0] for record in records for row in csv.reader(record.splitlines()) if row)


_Stack = tuple[tuple[Position, ...], Position | None]  # the user's calls, the innermost first, and the library's


class _ModuleCall:
    """A call of a module that is under way. The stack above it stands still, so it is read at most once."""

    __slots__ = ("above", "frame", "modules", "outer")

    def __init__(self, modules: Modules, outer: _ModuleCall | None, frame: int) -> None:
        self.modules, self.outer = modules, outer
        self.frame = frame  # its id, since the frame holds this object
        self.above: _Stack | None = None


class _Running(threading.local):
    call = _ModuleCall(None, None, 0)


_owners = _Owners()
_running = _Running()


def is_users(path: str) -> bool:
    """Whether this source file is the user's own, and no part of Python or of an installed package."""
    return _owners[path] == _USER


def is_internal(path: str) -> bool:
    """Whether this source file is part of Python, torch or numlint."""
    return _owners[path] in (_INTERNAL, _CALLER)


def following_modules(
    on_call: Callable[[nn.Module], None] | None = None, on_output: Callable[[ModelCall], None] | None = None
) -> AbstractContextManager[None]:
    """Keep track of which modules are running. Hooks would do, but they turn off some of torch's fast paths.

    `on_output` hears only of the outermost ones.
    """
    thread = threading.get_ident()

    def follow(call: Function) -> Function:
        def followed(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # it would trace the lines below
                return call(module, *args, **kwargs)
            if on_call is not None and threading.get_ident() == thread:
                on_call(module)
            outer = _running.call
            _running.call = _ModuleCall((weakref.ref(module), outer.modules), outer, id(sys._getframe()))
            try:
                output = call(module, *args, **kwargs)
            finally:
                _running.call = outer
            if outer.modules is None and on_output is not None and threading.get_ident() == thread:
                on_output(ModelCall(module, args, kwargs, output))
            return output

        return followed

    return wrapping(nn.Module, "_call_impl", follow)


def _site_at(frame: FrameType | None, operator: Operator | None) -> RunSite:
    """The site of the code that runs in `frame`. With none of the user's code on the stack, a library's stands in."""
    call = _running.call
    users, library = _stack_from(frame, call)
    if not users:
        return RunSite(library, None, call.modules, operator)
    return RunSite(users[0], library, call.modules, operator, None, False, users[1:])


def _stack_from(frame: FrameType | None, call: _ModuleCall) -> _Stack:
    """The user's frames from `frame` outwards, and the innermost frame of a library that lies inside all of them."""
    users: list[Position] = []
    library = None
    while frame is not None:
        code = frame.f_code
        if owner := _owners[code.co_filename]:
            if owner == _USER:
                users.append((code, frame.f_lasti))
            elif owner == _CALLER:
                break
            elif not (library or users):
                library = code, frame.f_lasti
        elif id(frame) == call.frame and call.outer is not None:
            call.above = call.above or _stack_from(frame.f_back, call.outer)
            return ((*users, *call.above[0]), library) if users else (call.above[0], library or call.above[1])
        frame = frame.f_back
    return tuple(users), library


def calling_site() -> RunSite:
    """The user's line that led to the present call."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and _owners[frame.f_code.co_filename] in (_INTERNAL, _CALLER):
        frame = frame.f_back
    return _site_at(frame, None)


def is_called_by_torch() -> bool:
    """Whether the present operation comes from torch's own Python code, and not from the user's or a library's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIVE):
        frame = frame.f_back
    return frame is not None and is_internal(frame.f_code.co_filename)


class Locator:
    """Gives each operation its site. One in a backward pass gets that of the forward operation it belongs to."""

    def __init__(self) -> None:
        self.scaled = False
        self.default: Position | None = None  # for when only torch's own code is running
        self._thread = threading.get_ident()
        self._forward: dict[int, RunSite] = {}  # by the autograd node's sequence number
        self._older: dict[int, RunSite] = {}  # likewise, and soon forgotten
        self._recomputed: dict[int, RunSite] = {}  # autograd's device threads number their nodes separately
        self._passes = 0

    def locate(self, operator: Operator) -> RunSite:
        frame = sys._getframe(2).f_back  # past the mode. A device thread has no such frame.
        node = _current_node()
        if node is None:
            site = _site_at(frame, operator)
            site.scaled = self.scaled
            if site.position is None and frame is not None:
                inner = frame.f_code, frame.f_lasti
                site.position = self.default or inner
                site.library = inner if self.default and frame.f_code.co_filename not in _CALLERS else None
            return self._numbered(site)
        own = None if frame is None or frame.f_code is _ENGINE else _site_at(frame, operator)
        differentiable = _is_grad_enabled()
        if own and own.position and differentiable:  # a checkpoint is computing its forward pass again
            return self._numbered(own)
        name = node.name()
        forward = self._forward_site(node._sequence_nr(), name)
        site = RunSite(
            forward.position, forward.library, forward.modules, forward.operator, name, self.scaled, forward.callers
        )
        if own and own.position:  # a hook, or a backward pass that the user wrote
            site.position, site.library = own.position, own.library
            site.callers = own.callers + forward.callers
        return self._numbered(site) if differentiable else site

    def end_pass(self) -> None:
        """Call after each backward pass, so that the sites of old graphs do not pile up."""
        self._passes += 1
        self._recomputed.clear()
        if self._passes % _REMEMBERED_PASSES == 0:
            self._older, self._forward = self._forward, {}

    def _numbered(self, site: RunSite) -> RunSite:
        """Autograd has just numbered this operation's node, if it has one."""
        sites = self._forward if threading.get_ident() == self._thread else self._recomputed
        sites.setdefault(_next_node_number() - 1, site)
        if len(self._forward) > _REMEMBERED_NODES:
            self._older, self._forward = self._forward, {}
        return site

    def _forward_site(self, number: int, node: str) -> RunSite:
        site = self._recomputed.get(number)
        if site and site.operator and site.operator.name.replace("_", "") in node.lower():
            return site
        # The nodes of views, and of stores into views, have no site of their own.
        for earlier in range(number, number - 32, -1):
            if site := self._older.get(earlier) or self._forward.get(earlier):
                return site
        return calling_site()


def in_collective(site: RunSite) -> bool:
    return site.position is not None and site.position[0].co_filename.endswith("distributed_c10d.py")


def extent_of(position: Position) -> tuple[int, int, int, int]:
    """The first and last line, and the start and end in bytes, as Python records them."""
    code, offset = position
    line, end_line, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    line = line or code.co_firstlineno
    return line, end_line or line, start or 0, end or 0


def source_span(position: Position | None) -> tuple[str, Span]:
    if position is None:
        return "<unknown>", Span(1, 1, 1, 1)
    code = position[0]
    line, end_line, start, end = extent_of(position)

    def column(number: int, byte: int) -> int:
        text = linecache.getline(code.co_filename, number).encode()
        return 1 + (len(text[:byte].decode(errors="ignore")) if text else byte)

    return code.co_filename, Span(line, column(line, start), end_line, column(end_line, end))


def stack_of(site: RunSite) -> tuple[StackFrame, ...]:
    """The site's own line, and then those of its callers that have a source."""
    frames: list[StackFrame] = []
    for position in filter(None, (site.position, *site.callers)):
        path, span = source_span(position)
        source = linecache.getline(path, span.line).strip()
        if not frames or (source and frames[-1][:2] != (path, span.line)):
            frames.append(StackFrame(path, span.line, position[0].co_name, source))
    return tuple(frames)


def module_path(modules: Modules) -> str:
    """Such as `Net.blocks.0.attn (Attention)`, or empty outside any module."""
    running: list[nn.Module] = []
    while modules is not None:
        reference, modules = modules
        if (module := reference()) is not None:
            running.append(module)
    for owner in reversed(running):
        for name, module in owner.named_modules():
            if module is running[0]:
                return f"{type(owner).__name__}.{name} ({type(module).__name__})" if name else type(module).__name__
    return ""
