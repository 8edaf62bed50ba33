"""Decorators and context managers: what the known ones do to gradients and precision, and gaps for the rest."""

from __future__ import annotations

import re

import libcst as cst

from numlint.ir.kinds import CHANGED, ClassRef, Const, FunctionRef, Input, Name, Object, Unknown
from numlint.ir.node import Node
from numlint.ir.unfollowed import Scope
from numlint.lower import calls, effects, expressions, names
from numlint.lower.builder import Builder
from numlint.lower.registries import only_registers
from numlint.ops.dtypes import DTYPES
from numlint.project.classes import ancestry, as_class, has_unseen_base, member
from numlint.project.contents import names_in_annotation
from numlint.project.files import SourceFile, Symbol
from numlint.project.outline import Block

_GRADIENT_SWITCHES = ("no_grad", "inference_mode", "enable_grad", "set_grad_enabled")
SWITCHES = (*_GRADIENT_SWITCHES, "autocast")
# By dotted name: those that change no value and let every call through.
_INERT = frozenset(
    "staticmethod classmethod property functools.cached_property functools.lru_cache functools.cache functools.wraps "
    "functools.total_ordering abc.abstractmethod typing.override typing.final typing.no_type_check "
    "typing_extensions.override typing_extensions.final dataclasses.dataclass typing.runtime_checkable "
    "overrides.overrides overrides.override "
    "torch.compile torch.compiler.disable torch._dynamo.disable torch.fx.wrap "
    "torch.jit.script torch.jit.script_if_tracing torch.jit.export torch.jit.unused torch.jit.ignore "
    "open contextlib.nullcontext torch.device torch.cuda.device torch.cuda.stream torch.cuda.nvtx.range "
    "torch.profiler.record_function torch.autograd.profiler.record_function torch.random.fork_rng".split()
)
# The special methods that run only when asked for. Any other takes a hand in how the class or its objects work.
_ON_REQUEST = re.compile(
    r"__(init|post_init|del|repr|str|len|iter|next|[gs]etitem|contains|bool|hash|enter|exit|[gs]etstate|(deep)?copy"
    r"|reduce|eq|ne|[gl][te]|neg|pos|inv|invert|abs|getnewargs|[ri]?(add|sub|mul|(true|floor)?div|matmul|pow|mod|and|or|xor))__"
)
# What `nn.Module` calls unasked, when it is given a member or is called.
_MODULE_MACHINERY = frozenset(
    "register_parameter register_buffer register_module add_module _call_impl _wrapped_call_impl".split()
)


def _dotted(node: Node) -> str:
    return node.dotted if isinstance(node, Name) else node.called


def is_switch(node: Node) -> bool:
    """Whether the node is one of torch's switches for gradients or precision, or a call of one."""
    dotted = _dotted(node)
    return dotted.startswith("torch.") and dotted.rpartition(".")[2] in SWITCHES


def enter(b: Builder, wrapper: cst.BaseExpression) -> Node | None:
    """Apply a `with` item or a decorator. Returns its value if it is not understood, and may do anything."""
    written = wrapper.func if isinstance(wrapper, cst.Call) else wrapper
    function = expressions.lower(b, written)
    imported = effects.looked_up(b, function)
    if isinstance(imported, Name) and imported.dotted in _INERT:
        return None
    if is_switch(function):
        # A switch that was made earlier, and kept in a variable, has lost its keywords.
        is_exact = isinstance(function, Name) or (function.called.endswith("_grad") and written is wrapper)
        args, named = calls.lower_arguments(b, wrapper) if isinstance(wrapper, cst.Call) else (function.raw, {})
        if not switch(b, _dotted(function), args, named) or not is_exact:
            b.gap(wrapper, scope=Scope.SWITCH)
        return None
    args, named = calls.lower_arguments(b, wrapper) if isinstance(wrapper, cst.Call) else ([], {})
    name = written.attr.value if isinstance(written, cst.Attribute) else getattr(written, "value", "")
    if name in SWITCHES:  # a library's own, such as `accelerator.autocast()`, most likely does as torch's
        switch(b, name, args, named)
    manager = b.unknown(wrapper, [*args, *named.values()], name, callee=function)
    code = _code_of(imported) if manager.raw else []
    if any(effects.may_write(b, each, for_effect=True) for each in code):
        for argument in manager.raw:
            effects.disturb(b, argument, wrapper)
    return manager


def is_the_projects(b: Builder, decorator: cst.BaseExpression) -> bool:
    """Whether a decorator, or what is called to make it, is a function or a class of the project."""
    written = decorator.func if isinstance(decorator, cst.Call) else decorator
    return isinstance(effects.looked_up(b, expressions.lower(b, written)), (FunctionRef, ClassRef))


def _code_of(manager: Node) -> list[Symbol]:
    """The functions in view that run when a context manager is entered or left."""
    if isinstance(manager, FunctionRef) and manager.function.block is not None:
        return [Symbol(manager.function.file, manager.function.block)]
    if not isinstance(manager, ClassRef):
        return []
    return [Symbol(manager.file, block) for name, block in manager.block.members.items() if name != "__init__"]


def switch(b: Builder, dotted: str, args: list[Node], named: dict[str, Node]) -> bool:
    """Apply one of `SWITCHES`. Returns whether its arguments are constants, so that the new state is certain."""
    name = dotted.rpartition(".")[2]
    if name == "autocast":
        return _autocast(b, dotted, args, named)
    flags = [*args, *named.values()] if name in ("inference_mode", "set_grad_enabled") else []
    flag = flags[0].literal() if flags else True
    if name == "set_grad_enabled":
        b.context = b.context._replace(no_grad=flag is False)
    elif flag is not False:
        b.context = b.context._replace(no_grad=name != "enable_grad")
    return all(isinstance(flag, Const) for flag in flags)


def _autocast(b: Builder, dotted: str, args: list[Node], named: dict[str, Node]) -> bool:
    takes_device = ".cuda." not in dotted and ".cpu." not in dotted
    params = ("device_type", "dtype", "enabled") if takes_device else ("enabled", "dtype")
    given = dict(zip(params, args, strict=False)) | named
    device, dtype, enabled = (given.get(param) for param in ("device_type", "dtype", "enabled"))
    is_cpu = ".cpu." in dotted or (device is not None and device.literal() == "cpu")
    half = "bfloat16" if is_cpu else "float16"
    if dtype is not None and not dtype.is_none:
        # Of a dtype that is not shown, the one with the fewer hazards is assumed.
        half = DTYPES.get(dtype.dotted.removeprefix("torch."), "bfloat16") if isinstance(dtype, Name) else "bfloat16"
    is_on = (enabled is None or enabled.literal() is not False) and half != "float32"
    b.context = b.context._replace(autocast=("cpu" if is_cpu else "cuda", half) if is_on else None)
    return all(isinstance(option, (Const, Name)) for option in given.values())


def around_methods(b: Builder, file: SourceFile, block: Block) -> list[str]:
    """The names of whatever stands between a caller and the methods of a class as they are written."""
    found = []
    has_forward = member(b.project, Symbol(file, block), "forward") is not None
    for home, owner in ancestry(b.project, Symbol(file, block)):
        b.unfollowed.globals[home, owner.name] = None
        methods = [name for name, each in owner.members.items() if each.kind == "function" or name == "__call__"]
        found += [
            f"{owner.name}.{name}"
            for name in methods
            if name in _MODULE_MACHINERY
            or (name.endswith("__") and not _ON_REQUEST.fullmatch(name) and (has_forward or name != "__call__"))
        ]
        for dotted in owner.wrappers:
            is_inert = b.project.resolve(home, dotted) in (*_INERT, "abc.ABCMeta")
            if not is_inert and not only_registers(b.project, Symbol(home, owner), dotted):
                found.append(dotted or "a class decorator")
    return found


def as_kept(b: Builder, owner: Node, name: str, value: Node, syntax: cst.CSTNode) -> Node:
    """What an object holds after a store: `value`, unless `name` is its class's property or `__setitem__`."""
    owner = owner.settled()
    if not isinstance(owner, Object) or (b.is_constructing and name not in owner.instance.block.members):
        return value  # a constructor's many stores are not worth reading the bases' files for
    found = member(b.project, owner.instance.symbol, name)
    if found is None or not (name == "__setitem__" or found.block.is_decorated("property")):
        return value
    return b.add(Unknown([value], called=CHANGED), syntax)


def note_store(b: Builder, owner: Node, name: str, value: Node, syntax: cst.CSTNode) -> Node:
    """Leave a gap if a store into an object replaces a method, or goes through a property or another descriptor."""
    owner = owner.settled()
    found = member(b.project, owner.instance.symbol, name) if isinstance(owner, Object) else None
    if found and isinstance(names.defined(b, *found, syntax).settled(), (FunctionRef, Object, Unknown)):
        b.gap(syntax, [owner, value], Scope.EVERYTHING if owner is b.graph.instance else Scope.HANDED, name)
    return b.const(None, syntax)


def note_annotation(b: Builder, argument: Input) -> Node:
    """Leave a gap if an argument is of one of the project's own classes, whose methods say what it can hold."""
    for written, owner in annotated_classes(b, argument).items():
        members = [each for _, block in ancestry(b.project, owner) for each in block.members.values()]
        if any(each.kind == "function" for each in members) or has_unseen_base(b.project, owner):
            b.gap(argument.site.syntax, [argument], what=written)
    return b.const(None, argument.site.syntax)


def annotated_classes(b: Builder, argument: Input) -> dict[str, Symbol]:
    """The project's classes that a parameter's annotation names, by how it writes them."""
    file = argument.site.definition.file
    found = {dotted: as_class(b.project.resolve(file, dotted)) for dotted in names_in_annotation(argument.annotation)}
    return {dotted: owner for dotted, owner in found.items() if owner is not None}
