"""Resolve names and attributes: variables, globals, imports, class members and what `__init__` stored."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, field, replace
from functools import partial

import libcst as cst

from numlint.ir.control import Condition, Context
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
    Mark,
    ModuleRef,
    Name,
    Object,
    Parameter,
    Py,
    Supplier,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Attribute, Scope
from numlint.lower import calls, effects, expressions, libraries, outsiders, probabilistic, wrappers
from numlint.lower.builder import Builder, Frame
from numlint.lower.syntax import definition_of
from numlint.model.finding import SourceError
from numlint.ops.distributions import EXPORTS, PACKAGE
from numlint.ops.layers import MODEL_LOSS
from numlint.ops.table import UNWRITTEN, WITH_POSITIONS, Op
from numlint.project.classes import member
from numlint.project.contents import ANY_ATTRIBUTE
from numlint.project.files import SourceFile, Symbol
from numlint.project.index import Hops, ImportedModule, Meaning, Variable, may_be_in_project
from numlint.project.outline import Block

_NUMBERS = {"inf": math.inf, "pi": math.pi, "e": math.e, "nan": math.nan}
_KEYWORDS = {"True": True, "False": False, "None": None}
_TENSOR_ATTRIBUTES = {"shape": Op.shape, "ndim": Op.ndim, "real": Op.real, "imag": Op.imag}
_TENSOR_ATTRIBUTES |= dict.fromkeys(("T", "mT", "H", "mH"), Op.t)
# The positions of the fields in the named tuples that operations return.
_FIELDS = {
    **{op: {"values": 0, "indices": 1} for op in WITH_POSITIONS},
    Op.eigh: {"eigenvalues": 0, "eigenvectors": 1},
    Op.svd: {"U": 0, "S": 1, "Vh": 2, "V": 2},
}
# Through these, code can repair a tensor's gradient or replace a module's attributes.
_BACK_DOORS = ("grad", "grad_fn", "__dict__", "_parameters", "_buffers", "_modules")
_LARGEST_VALUE = 600  # in pieces of syntax. A larger one is a table of data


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

    def is_decorated(self, word: str) -> bool:
        return self.block is not None and self.block.is_decorated(word)


@dataclass(eq=False)
class Instance:
    file: SourceFile
    block: Block
    arguments: tuple[list[Node], dict[str, Node]] | None  # None if the code that builds it is not in view
    attributes: dict[str, Node] | None = None
    passes: Node | None = None  # true if the constructor does not raise
    constructor_inputs: list[Input] = field(default_factory=list)

    @property
    def symbol(self) -> Symbol:
        """Its class."""
        return Symbol(self.file, self.block)


def lookup(b: Builder, name: str, syntax: cst.CSTNode) -> Node:
    frame: Frame | None = b.frame
    while frame is not None:
        if name in frame.variables:
            value = frame.variables[name]
            if frame.unbound and (name, value) in frame.unbound:
                with b.back_on(Condition(*frame.unbound[name, value], False, b.path)):
                    b.unfollowed.raises.append(b.add(Mark(), syntax))
            if value in frame.deleted:
                b.gap(syntax, scope=Scope.EVERYTHING, what=f"del {name}")
            return value
        frame = frame.outer
    if name in _KEYWORDS:
        return b.const(_KEYWORDS[name], syntax)
    return global_name(b, b.frame.definition.file, name, syntax) or b.add(Name(dotted=name), syntax)


def _once(b: Builder, key: tuple[object, str], syntax: cst.CSTNode, origin: Supplier) -> Input:
    """The input that stands for a global or attribute whose value the source does not show."""
    node = b.shared.get((*key, origin))
    if not isinstance(node, Input):
        node = b.add(Input(name=key[1], origin=origin, owner=key[0] if isinstance(key[0], Node) else None), syntax)
        node.label, node.loop, node.path = key[1], None, None
        b.shared[*key, origin] = node
    return node


def global_name(b: Builder, file: SourceFile, name: str, syntax: cst.CSTNode) -> Node | None:
    """The node for a name at the top of a file; None if the file does not bind it."""
    outline, hops = file.outline, [(file, name)]
    is_own = name in outline.names or name in file.declared_global
    if name in outline.imports and not is_own:
        node: Node | None = imported(b, file, outline.imports[name], syntax)
    elif (meaning := b.project.lookup(file, name, hops := [])) is not None:
        node = _node_for(b, meaning, syntax)
    else:
        starred = [package for package in outline.star_imports if package.startswith("torch")]
        node = external(b, f"{starred[0]}.{name}", syntax) if starred and libraries.is_torch_function(name) else None
        if PACKAGE in starred and name in EXPORTS:
            node = external(b, f"{PACKAGE}.{name}", syntax)
        hops = [(file, name)]
    for hop in hops if node is not None else ():
        b.unfollowed.globals.setdefault(hop, node)
    return node


def _node_for(b: Builder, meaning: Meaning, syntax: cst.CSTNode) -> Node:
    match meaning:
        case Symbol(file, block):
            return defined(b, file, block, syntax)
        case Variable(file, name):
            return _once(b, (file, name), syntax, "global")
        case ImportedModule(file, dotted, importer):
            return b.add(ModuleRef(file=file, dotted=dotted, importer=importer), syntax)
    return external(b, meaning, syntax)


def external(b: Builder, dotted: str, syntax: cst.CSTNode) -> Node:
    library, _, name = dotted.partition(".")
    if library in ("math", "torch", "numpy") and name in _NUMBERS:
        return b.const(_NUMBERS[name], syntax)
    return b.add(Name(dotted=dotted), syntax)


def imported(b: Builder, file: SourceFile, dotted: str, syntax: cst.CSTNode) -> Node:
    if not may_be_in_project(dotted):
        return external(b, dotted, syntax)

    def find() -> Node:
        hops: Hops = []
        found = _node_for(b, b.project.imported(file, dotted, hops), syntax)
        for hop in hops:
            b.unfollowed.globals.setdefault(hop, found)
        return found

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
    has_its_line = not file.lines[block.first - 1][: block.syntax.col_offset].strip()
    if block.value is None or not has_its_line or file.contents_of(block).size > _LARGEST_VALUE:
        return _once(b, (file, block.name), syntax, "global")
    try:
        definition = definition_of(file, block)
    except SourceError:  # a statement that starts on its last line goes on below
        return _once(b, (file, block.name), syntax, "global")
    match definition.body[0]:
        case cst.SimpleStatementLine(
            body=[cst.Assign(targets=[cst.AssignTarget(target=cst.Name())]) | cst.AnnAssign() as assignment, *_]
        ) if assignment.value is not None:
            b.frame = Frame(definition, b.frame.depth + 1, None, assignment, call=b.site(syntax))
            b.path, b.loop, b.context = None, None, Context()
            return expressions.lower(b, assignment.value)
    return _once(b, (file, block.name), syntax, "global")


def bind(b: Builder, found: Symbol, receiver: Node, syntax: cst.CSTNode) -> Node:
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
            found = member(b.project, Symbol(owner.file, owner.block), name)
            return bind(b, found, owner, syntax) if found else b.unknown(syntax, what=name)
        case Object(instance=instance):
            own = instance.block.members.get(name)
            if own is not None and own.kind == "function":
                return bind(b, Symbol(instance.file, own), owner, syntax)
            node = b.defer(syntax, [], partial(_stored, b, owner, name, syntax))
            node.label = name
            method = member(b.project, instance.symbol, name) if b.heap and not b.is_constructing else None
            return node.settled() if name in b.eager or (method and effects.may_write(b, method)) else node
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
    if name == MODEL_LOSS.name and (labels := outsiders.labels_behind(b, owner)):
        return outsiders.model_loss(b, _once(b, (owner.settled(), name), syntax, "attribute"), labels, syntax)
    if isinstance(owner, Deferred):
        return b.defer(syntax, [owner], lambda: attribute(b, owner.settled(), name, syntax))
    if derived := probabilistic.attribute_of(b, owner, name, syntax):
        return derived
    if name in _FIELDS.get(owner.traits, ()):
        return b.add(GetItem([owner, b.const(_FIELDS[owner.traits][name], syntax)]), syntax)
    if isinstance(owner, Input) and owner.default is not None and isinstance(owner.default.settled(), Object):
        return attribute(b, owner.default.settled(), name, syntax)
    if isinstance(owner, LayerObject) and name in ("weight", "bias"):
        return b.shared.setdefault((owner, name), b.add(Parameter(), syntax))
    node = _once(b, (owner, name), syntax, "attribute")
    if isinstance(owner, Input) and owner.annotation and node.default is None:
        node.default = _field_default(b, owner, name, syntax)
    return node


def _field_default(b: Builder, owner: Input, name: str, syntax: cst.CSTNode) -> Node | None:
    """The number that a field defaults to, in the class of settings that a parameter is annotated with."""
    for settings in wrappers.annotated_classes(b, owner).values():
        found = member(b.project, settings, name)
        if found is not None and isinstance(value := found.block.value, ast.Constant) and type(value.value) is float:
            return b.const(value.value, syntax)
    return None


def _is_only_used_by_the_entry(b: Builder, instance: Instance, name: str) -> bool:
    """Whether the entry point is the one method of the class, besides its constructor, that names an attribute."""
    methods = (each for each in instance.block.members.values() if each.kind == "function" and each.name != "__init__")
    users = [each.qualified_name for each in methods if instance.file.contents_of(each).mentions(name)]
    return users == [b.graph.entry]


def _stored(b: Builder, owner: Object, name: str, syntax: cst.CSTNode) -> Node:
    """An attribute that this method has not written: what the constructor left there, unless it changes later."""
    instance = owner.instance
    calls.construct(b, owner)
    value = (instance.attributes or {}).get(name)
    changes = not instance.file.changing_attributes(instance.block).isdisjoint((name, ANY_ATTRIBUTE))
    if value is None:
        found = member(b.project, instance.symbol, name)
        if found is None or (isinstance(found.block.syntax, ast.AnnAssign) and found.block.value is None):
            node = _once(b, (owner, name), syntax, "state" if changes else "attribute")
            if changes:
                b.unfollowed.stateful.add(node)
            return node
        value = bind(b, found, owner, syntax)
        if found[1].kind != "value":
            return value
    value = value.settled()
    if value.op in UNWRITTEN and _is_only_used_by_the_entry(b, instance, name):
        return value  # as its first call finds it
    is_record = all(each.kind == "value" for each in instance.block.members.values())
    is_set_later = value.is_none and not (is_record and owner is not b.graph.instance)
    if is_set_later or (changes and not isinstance(value, (Parameter, LayerObject, FunctionRef, Object))):
        node = _once(b, (owner, name), syntax, "state" if changes and not isinstance(value, Const) else "attribute")
        b.unfollowed.stateful.add(node)
        return node
    if changes:
        b.unfollowed.stateful.add(value)
    return value
