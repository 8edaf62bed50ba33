"""Resolve names and attributes: variables, globals, imports, class members and what `__init__` stored."""

from __future__ import annotations

import builtins
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import libcst as cst

from numlint.ir.kinds import (
    Apply,
    Builtin,
    ClassRef,
    Const,
    Deferred,
    Finfo,
    FunctionRef,
    GetItem,
    Input,
    LayerObject,
    ModuleRef,
    Name,
    Object,
    Parameter,
    Py,
    Supplier,
)
from numlint.ir.node import Node
from numlint.ir.paths import Condition, Context
from numlint.ir.unfollowed import Attribute
from numlint.lower import calls, effects, expressions, libraries
from numlint.lower.builder import Builder, Frame
from numlint.lower.syntax import definition_of
from numlint.ops.table import Op
from numlint.project.files import ANY_ATTRIBUTE, SourceFile
from numlint.project.outline import Block

_NUMBERS = {"inf": math.inf, "pi": math.pi, "e": math.e, "nan": math.nan}
_KEYWORDS = {"True": True, "False": False, "None": None}
_TENSOR_ATTRIBUTES = {"shape": Op.shape, "ndim": Op.ndim, "real": Op.real, "imag": Op.imag}
_TENSOR_ATTRIBUTES |= dict.fromkeys(("T", "mT", "H", "mH"), Op.t)
# The positions of the fields in the named tuples that operations return.
_FIELDS = {
    **{op: {"values": 0, "indices": 1} for op in (Op.max, Op.min, Op.sort, Op.topk, Op.median, Op.kthvalue)},
    Op.eigh: {"eigenvalues": 0, "eigenvectors": 1},
    Op.svd: {"U": 0, "S": 1, "Vh": 2, "V": 2},
}
_PLAIN_BASES = (
    "torch.nn.Module",
    "torch.nn.modules.Module",
    "torch.nn.modules.module.Module",
    "torch.nn.modules.loss._Loss",
    "abc.ABC",
    "typing.Generic",
    "typing.NamedTuple",
)
# Through these, code can repair a tensor's gradient or replace a module's attributes.
_BACK_DOORS = ("grad", "grad_fn", "__dict__", "_parameters", "_buffers", "_modules")
_MOST_REEXPORTS = 6
_MOST_STAR_IMPORTS = 24


@dataclass(eq=False)
class Function:
    file: SourceFile
    block: Block | None  # None for a nested function or lambda, which has `syntax` and `closure` instead
    syntax: cst.FunctionDef | cst.Lambda | None = None
    closure: Frame | None = None
    bound: list[Node] = field(default_factory=list)  # `self`
    called: bool = False
    path: Condition | None = None  # on which a closure is defined

    @property
    def name(self) -> str:
        if self.block is not None:
            return self.block.name
        return self.syntax.name.value if isinstance(self.syntax, cst.FunctionDef) else "lambda"

    @property
    def changes_its_arguments(self) -> bool:
        return self.block is not None and effects.changes_its_arguments(self.file.code_of(self.block))

    def is_decorated(self, pattern: str) -> bool:
        head = self.file.code_of(self.block).partition("def ")[0] if self.block else ""
        return re.search(pattern, head) is not None


@dataclass(eq=False)
class Instance:
    file: SourceFile
    block: Block
    arguments: tuple[list[Node], dict[str, Node]] | None  # None if the code that builds it is not in view
    attributes: dict[str, Node] | None = None
    passes: Node | None = None  # true if the constructor does not raise
    constructor_inputs: list[Input] = field(default_factory=list)


def lookup(b: Builder, name: str, syntax: cst.CSTNode) -> Node:
    frame: Frame | None = b.frame
    while frame is not None:
        if name in frame.variables:
            return frame.variables[name]
        frame = frame.outer
    if name in _KEYWORDS:
        return b.const(_KEYWORDS[name], syntax)
    return global_name(b, b.frame.definition.file, name, syntax) or b.add(Name(dotted=name), syntax)


def _once(b: Builder, key: tuple[object, str], syntax: cst.CSTNode, origin: Supplier) -> Node:
    """The input that stands for a global or attribute whose value the source does not show."""
    if (*key, origin) not in b.shared:
        node = b.add(Input(name=key[1], origin=origin, owner=key[0] if isinstance(key[0], Node) else None), syntax)
        node.label, node.loop, node.path = key[1], None, None
        b.shared[*key, origin] = node
    return b.shared[*key, origin]


def global_name(b: Builder, file: SourceFile, name: str, syntax: cst.CSTNode, hops: int = 0) -> Node | None:
    node = _global_name(b, file, name, syntax, hops)
    if node is not None:
        b.unfollowed.globals.setdefault((file, name), node)
    return node


def _global_name(b: Builder, file: SourceFile, name: str, syntax: cst.CSTNode, hops: int) -> Node | None:
    outline = file.outline
    if name in outline.rebound or name in file.declared_global:
        return _once(b, (file, name), syntax, "global")
    if name in outline.names:
        return defined(b, file, outline.names[name], syntax)
    if hops > _MOST_REEXPORTS:
        return None
    if name in outline.imports:
        return imported(b, file, outline.imports[name], syntax, hops)
    # A package that star-imports hundreds of modules would have them all parsed for one name.
    is_searched = len(outline.star_imports) <= _MOST_STAR_IMPORTS and not hasattr(builtins, name)
    for package in outline.star_imports if is_searched else ():
        module = b.project.module(package, file)
        if module is not None and (found := global_name(b, module, name, syntax, hops + 3)):
            return found
        if package.startswith("torch") and libraries.is_torch_function(name):
            return external(b, f"{package}.{name}", syntax)
    return None


def external(b: Builder, dotted: str, syntax: cst.CSTNode) -> Node:
    library, _, name = dotted.partition(".")
    if library in ("math", "torch", "numpy") and name in _NUMBERS:
        return b.const(_NUMBERS[name], syntax)
    return b.add(Name(dotted=dotted), syntax)


def imported(b: Builder, file: SourceFile, dotted: str, syntax: cst.CSTNode, hops: int = 0) -> Node:
    if not b.project.may_hold(dotted):
        return external(b, dotted, syntax)

    def find() -> Node:
        package, _, name = dotted.rpartition(".")
        package += "." * (not package.strip(".") and dotted.startswith("."))
        home = b.project.module(package, file) if package else None
        if home is not None and home is not file and (found := global_name(b, home, name, syntax, hops + 1)):
            return found
        module = b.project.module(dotted, file)
        return (
            b.add(ModuleRef(file=module, dotted=dotted, importer=file), syntax)
            if module
            else external(b, dotted, syntax)
        )

    node = b.defer(syntax, [], find)
    b.imports.add(node)
    return node


def defined(b: Builder, file: SourceFile, block: Block, syntax: cst.CSTNode) -> Node:
    if block.kind == "function":
        return b.add(FunctionRef(function=Function(file, block)), syntax)
    if block.kind == "class":
        return b.add(ClassRef(file=file, block=block), syntax)
    if block not in b.shared:
        b.shared[block] = b.defer(syntax, [], lambda: _assigned_value(b, file, block, syntax))
        b.shared[block].label = block.name
    return b.shared[block]


def _assigned_value(b: Builder, file: SourceFile, block: Block, syntax: cst.CSTNode) -> Node:
    line = file.lines[block.first - 1].lstrip()
    if not line.startswith(block.name) or block.last - block.first > 40:
        return _once(b, (file, block.name), syntax, "global")
    definition = definition_of(file, block)
    match definition.body[0]:
        case cst.SimpleStatementLine(
            body=[cst.Assign(targets=[cst.AssignTarget(target=cst.Name())]) | cst.AnnAssign() as assignment]
        ) if assignment.value is not None:
            b.frame = Frame(definition, b.frame.depth + 1, None, assignment)
            b.path, b.loop, b.context = None, None, Context()
            return expressions.lower(b, assignment.value)
    return _once(b, (file, block.name), syntax, "global")


def resolve(b: Builder, file: SourceFile, dotted: str) -> Node | None:
    """What a dotted name stands for at the top of a file; None if the file does not bind it."""
    head, *rest = dotted.split(".")
    node = global_name(b, file, head, b.frame.statement)
    for name in rest:
        node = node and attribute(b, node.settled(), name, b.frame.statement)
    return node and node.settled()


def ancestry(b: Builder, file: SourceFile, block: Block, depth: int = 0) -> Iterator[tuple[SourceFile, Block]]:
    """A class, then those of its bases that are in the project, in the order in which Python searches them."""
    yield file, block
    bases: list[tuple[SourceFile, Block]] = []
    for base in block.bases if depth < _MOST_REEXPORTS else ():
        if (found := resolve(b, file, base)) and isinstance(found, ClassRef) and found.block is not block:
            bases += ancestry(b, found.file, found.block, depth + 1)
    # A base that several share comes after them all.
    yield from (base for position, base in enumerate(bases) if base not in bases[position + 1 :])


def has_unseen_base(b: Builder, file: SourceFile, block: Block) -> bool:
    """Whether a class inherits from something that is neither in the project nor known to do nothing."""
    bases = [(base, resolve(b, home, base)) for home, owner in ancestry(b, file, block) for base in owner.bases]
    return any(not _is_seen_or_plain(base, found) for base, found in bases)


def _is_seen_or_plain(written: str, base: Node | None) -> bool:
    if base is None:
        return written == "object"
    return isinstance(base, ClassRef) or (isinstance(base, Name) and base.dotted in _PLAIN_BASES)


def member(b: Builder, file: SourceFile, block: Block, name: str, skip: int = 0) -> tuple[SourceFile, Block] | None:
    for position, (home, owner) in enumerate(ancestry(b, file, block)):
        if position >= skip and name in owner.members:
            return home, owner.members[name]
    return None


def bind(b: Builder, found: tuple[SourceFile, Block], receiver: Node, syntax: cst.CSTNode) -> Node:
    """A class member as seen through an object or the class."""
    node = defined(b, *found, syntax)
    if not isinstance(node, FunctionRef) or node.function.is_decorated("staticmethod"):
        return node
    if isinstance(receiver, Object) or node.function.is_decorated("classmethod"):
        node.function = replace(node.function, bound=[receiver])
    if node.function.is_decorated("property"):
        return calls.call(b, node, [], {}, syntax, found[1].name)
    return node


def attribute(b: Builder, owner: Node, name: str, syntax: cst.CSTNode) -> Node:
    node = _attribute(b, owner, name, syntax)
    is_of_a_tensor = isinstance(node, (Apply, Builtin))
    if (owner, name) in b.heap or not (is_of_a_tensor or isinstance(owner, (Name, ModuleRef))):
        b.unfollowed.reads.append(Attribute(owner, name, node))
    if name in _BACK_DOORS:
        b.gap(syntax, [owner])
    return node


def _attribute(b: Builder, owner: Node, name: str, syntax: cst.CSTNode) -> Node:
    if (owner, name) in b.heap:
        return b.heap[owner, name]
    match owner:
        case Name():
            return external(b, f"{owner.dotted}.{name}", syntax)
        case ModuleRef():
            found_here = global_name(b, owner.file, name, syntax)
            return found_here or imported(b, owner.importer, f"{owner.dotted}.{name}", syntax)
        case ClassRef():
            found = member(b, owner.file, owner.block, name)
            return bind(b, found, owner, syntax) if found else b.unknown(syntax, what=name)
        case Object(instance=instance):
            own = instance.block.members.get(name)
            if own is not None and own.kind == "function":
                return bind(b, (instance.file, own), owner, syntax)
            node = b.defer(syntax, [], partial(_stored, b, owner, name, syntax))
            node.label = name
            return node.settled() if name in b.eager else node
        case Builtin(function=Py.FINFO):
            return b.add(Finfo(owner.raw, limit=name), syntax)
    return _attribute_of_a_value(b, owner, name, syntax)


def _attribute_of_a_value(b: Builder, owner: Node, name: str, syntax: cst.CSTNode) -> Node:
    if name in _TENSOR_ATTRIBUTES:
        return b.add(Apply([owner], op=_TENSOR_ATTRIBUTES[name], namespace="attribute", spelling=name), syntax)
    if name == "data":
        return b.add(Apply([owner], op=Op.detach, spelling="detach"), syntax)
    if name in ("dtype", "device"):
        return b.add(Builtin([owner], function=Py(name)), syntax)
    if isinstance(owner, Deferred):
        return b.defer(syntax, [owner], lambda: attribute(b, owner.settled(), name, syntax))
    if name in _FIELDS.get(owner.traits, ()):
        return b.add(GetItem([owner, b.const(_FIELDS[owner.traits][name], syntax)]), syntax)
    if isinstance(owner, Input) and owner.default is not None and isinstance(owner.default.settled(), Object):
        return attribute(b, owner.default.settled(), name, syntax)
    if isinstance(owner, LayerObject) and name in ("weight", "bias"):
        return b.shared.setdefault((owner, name), b.add(Parameter(), syntax))
    return _once(b, (owner, name), syntax, "attribute")


def _stored(b: Builder, owner: Object, name: str, syntax: cst.CSTNode) -> Node:
    """An attribute that this method has not written: what the constructor left there, unless it changes later."""
    instance = owner.instance
    calls.construct(b, owner)
    value = (instance.attributes or {}).get(name)
    changes = not instance.file.changing_attributes(instance.block).isdisjoint((name, ANY_ATTRIBUTE))
    if value is None:
        found = member(b, instance.file, instance.block, name)
        if found is None or (found[1].kind == "value" and "=" not in found[0].text_of(found[1])):
            node = _once(b, (owner, name), syntax, "state" if changes else "attribute")
            if changes:
                b.unfollowed.stateful.add(node)
            return node
        value = bind(b, found, owner, syntax)
        if found[1].kind != "value":
            return value
    value = value.settled()
    if value.is_none or (changes and not isinstance(value, (Parameter, LayerObject, FunctionRef, Object))):
        node = _once(b, (owner, name), syntax, "state" if changes and not isinstance(value, Const) else "attribute")
        b.unfollowed.stateful.add(node)
        return node
    if changes:
        b.unfollowed.stateful.add(value)
    return value
