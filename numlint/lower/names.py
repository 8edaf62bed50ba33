"""Resolve names and attributes: variables, globals, imports, class members and what `__init__` stored."""

from __future__ import annotations

import builtins
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import libcst as cst

from numlint.ir.graph import Condition, Context, Input, Node
from numlint.ir.unfollowed import Attribute
from numlint.lower import calls, effects, expressions, libraries
from numlint.lower.builder import Builder, Frame
from numlint.lower.syntax import definition_of
from numlint.ops.table import OPERATIONS
from numlint.project.files import ANY_ATTRIBUTE, SourceFile
from numlint.project.outline import Block

_NUMBERS = {"inf": math.inf, "pi": math.pi, "e": math.e, "nan": math.nan}
_KEYWORDS = {"True": True, "False": False, "None": None}
_TENSOR_ATTRIBUTES = frozenset({"shape", "ndim", "real", "imag"})
_TRANSPOSES = frozenset({"T", "mT", "H", "mH"})
# The positions of the fields in the named tuples that operations return.
_FIELDS = {
    **{op: {"values": 0, "indices": 1} for op in ("max", "min", "sort", "topk", "median", "kthvalue")},
    "eigh": {"eigenvalues": 0, "eigenvectors": 1},
    "svd": {"U": 0, "S": 1, "Vh": 2, "V": 2},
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
    constructor_inputs: list[Node] = field(default_factory=list)


def lookup(b: Builder, name: str, syntax: cst.CSTNode) -> Node:
    frame: Frame | None = b.frame
    while frame is not None:
        if name in frame.variables:
            return frame.variables[name]
        frame = frame.outer
    if name in _KEYWORDS:
        return b.const(_KEYWORDS[name], syntax)
    return global_name(b, b.frame.definition.file, name, syntax) or b.node("name", syntax, data=name)


def _once(b: Builder, key: tuple[object, str], syntax: cst.CSTNode, origin: str) -> Node:
    """The input that stands for a global or attribute whose value the source does not show."""
    if (*key, origin) not in b.shared:
        node = b.node("input", syntax, data=Input(key[1], origin, owner=key[0] if isinstance(key[0], Node) else None))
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
    return b.node("name", syntax, data=dotted)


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
        return b.node("module", syntax, data=(module, dotted, file)) if module else external(b, dotted, syntax)

    node = b.defer(syntax, [], find)
    b.imports.add(node)
    return node


def defined(b: Builder, file: SourceFile, block: Block, syntax: cst.CSTNode) -> Node:
    if block.kind == "function":
        return b.node("function", syntax, data=Function(file, block))
    if block.kind == "class":
        return b.node("class", syntax, data=(file, block))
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
        if (found := resolve(b, file, base)) and found.op == "class" and found.data[1] is not block:
            bases += ancestry(b, found.data[0], found.data[1], depth + 1)
    # A base that several share comes after them all.
    yield from (base for position, base in enumerate(bases) if base not in bases[position + 1 :])


def has_unseen_base(b: Builder, file: SourceFile, block: Block) -> bool:
    """Whether a class inherits from something that is neither in the project nor known to do nothing."""
    bases = [(base, resolve(b, home, base)) for home, owner in ancestry(b, file, block) for base in owner.bases]
    return any(
        base != "object" if found is None else found.op != "class" and found.data not in _PLAIN_BASES
        for base, found in bases
    )


def member(b: Builder, file: SourceFile, block: Block, name: str, skip: int = 0) -> tuple[SourceFile, Block] | None:
    for position, (home, owner) in enumerate(ancestry(b, file, block)):
        if position >= skip and name in owner.members:
            return home, owner.members[name]
    return None


def bind(b: Builder, found: tuple[SourceFile, Block], receiver: Node, syntax: cst.CSTNode) -> Node:
    """A class member as seen through an object or the class."""
    node = defined(b, *found, syntax)
    if node.op != "function" or node.data.is_decorated("staticmethod"):
        return node
    if receiver.op == "instance" or node.data.is_decorated("classmethod"):
        node.data = replace(node.data, bound=[receiver])
    if node.data.is_decorated("property"):
        return calls.call(b, node, [], {}, syntax, found[1].name)
    return node


def attribute(b: Builder, owner: Node, name: str, syntax: cst.CSTNode) -> Node:
    node = _attribute(b, owner, name, syntax)
    is_of_a_tensor = node.op in OPERATIONS or node.op == "python"
    if (owner, name) in b.heap or not (is_of_a_tensor or owner.op in ("name", "module")):
        b.unfollowed.reads.append(Attribute(owner, name, node))
    if name in _BACK_DOORS:
        b.gap(syntax, [owner])
    return node


def _attribute(b: Builder, owner: Node, name: str, syntax: cst.CSTNode) -> Node:
    if (owner, name) in b.heap:
        return b.heap[owner, name]
    match owner.op:
        case "name":
            return external(b, f"{owner.data}.{name}", syntax)
        case "module":
            module, dotted, importer = owner.data
            return global_name(b, module, name, syntax) or imported(b, importer, f"{dotted}.{name}", syntax)
        case "class":
            found = member(b, owner.data[0], owner.data[1], name)
            return bind(b, found, owner, syntax) if found else b.unknown(syntax, what=name)
        case "instance":
            own = owner.data.block.members.get(name)
            if own is not None and own.kind == "function":
                return bind(b, (owner.data.file, own), owner, syntax)
            node = b.defer(syntax, [], lambda: _stored(b, owner, name, syntax))
            node.label = name
            return node.settled() if name in b.eager else node
        case "python" if owner.data == "finfo":
            return b.node("finfo", syntax, owner.raw, data=name)
    if name in _TENSOR_ATTRIBUTES or name in _TRANSPOSES:
        return b.node("t" if name in _TRANSPOSES else name, syntax, [owner], data=("attribute", name))
    if name == "data":
        return b.node("detach", syntax, [owner], data=("method", "detach"))
    if name in ("dtype", "device"):
        return b.node("python", syntax, [owner], data=name)
    if owner.op in ("lazy", "alias"):
        return b.defer(syntax, [owner], lambda: attribute(b, owner.settled(), name, syntax))
    if name in _FIELDS.get(owner.op, ()):
        return b.node("getitem", syntax, [owner, b.const(_FIELDS[owner.op][name], syntax)])
    if owner.op == "input" and owner.data.default is not None and owner.data.default.settled().op == "instance":
        return attribute(b, owner.data.default.settled(), name, syntax)
    if owner.op == "layer_object" and name in ("weight", "bias"):
        return b.shared.setdefault((owner, name), b.node("parameter", syntax))
    return _once(b, (owner, name), syntax, "attribute")


def _stored(b: Builder, owner: Node, name: str, syntax: cst.CSTNode) -> Node:
    """An attribute that this method has not written: what the constructor left there, unless it changes later."""
    instance: Instance = owner.data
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
    if value.is_none or (changes and value.op not in ("parameter", "layer_object", "function", "instance")):
        node = _once(b, (owner, name), syntax, "state" if changes and value.op != "const" else "attribute")
        b.unfollowed.stateful.add(node)
        return node
    if changes:
        b.unfollowed.stateful.add(value)
    return value
