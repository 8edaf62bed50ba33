"""In-place changes. What can be followed exactly is; any other name for the same memory becomes unknown."""

from __future__ import annotations

from functools import partial

import libcst as cst

from numlint.ir.kinds import (
    CHANGED,
    After,
    Apply,
    Branch,
    Builtin,
    Carried,
    Checked,
    Const,
    Deferred,
    Element,
    Entries,
    Exit,
    FunctionRef,
    GetItem,
    Input,
    Items,
    Mark,
    Name,
    Object,
    Or,
    Parameter,
    Py,
    Refilled,
    Sink,
    Star,
    Store,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Write
from numlint.lower import expressions, names, statements
from numlint.lower.builder import Builder, Frame, Heap
from numlint.ops.operation import Family
from numlint.ops.table import Op
from numlint.project.files import Symbol

AUGMENTED = frozenset({"iadd", "isub", "imul", "itruediv", "ipow", "imod", "ifloordiv", "iand", "ior", "setitem"})
_SAME_MEMORY = frozenset(
    {CHANGED, "numpy", "as_strided", "as_subclass", "untyped_storage", "torch.as_strided", "torch.from_dlpack"}
    | {"copy.copy", "iter", "next", "max", "min"}
)
_HOLDERS = frozenset({Items, Entries, Star, Deferred, Carried, After, Builtin, Or})


def may_write(b: Builder, function: Symbol, *, for_effect: bool = False) -> bool:
    """Whether a function's text shows a change that its caller could see, so that a call of it cannot be put off.

    If it is called `for_effect`, and not for a result, any change in it is taken to be one.
    """
    contents = function.contents
    if for_effect:
        return contents.has_effects or not contents.keywords.isdisjoint(("out", "inplace"))
    overwrites = any(name in contents.attributes_written for _, name in b.heap)
    return overwrites or function.file.changes_its_arguments(function.block)


def _memory(node: Node, found: set[Node]) -> set[Node]:
    """`found`, with the nodes whose memory `node` may be, or hold, a view of."""
    if node in found or isinstance(node, Const):
        return found
    found.add(node)
    sources: list[Node] = []
    if (node.op in _HOLDERS and not node.is_pending) or isinstance(node, Branch):
        if not (isinstance(node, Builtin) and node.function in (Py.DTYPE, Py.DEVICE)):
            sources = node.raw[1:] if isinstance(node, Branch) else node.raw
    elif isinstance(node, Element):
        sources = [node.iterable]
    elif node.traits.shares_memory or (node.op is Op.einsum and len(node.raw) == 2):  # of one tensor, it may be a view
        sources = node.raw
    elif isinstance(node, Apply):
        is_view = (node.op.family is Family.VIEW and not node.op.copies) or node.op in (Op.real, Op.imag)
        if is_view or _may_not_copy(node) or (node.namespace != "operator" and node.spelling.endswith("_")):
            sources = node.raw[:1]
    elif isinstance(node, GetItem):
        if node.raw[0].op not in (Op.shape, Op.size) and not _is_advanced(node.raw[1]):
            sources = node.raw[:1]
    elif isinstance(node, (Store, Checked, Refilled, Parameter)) or node.called in _SAME_MEMORY:
        sources = node.raw[:1]
    for source in sources:
        _memory(source, found)
    return found


def _may_not_copy(node: Apply) -> bool:
    """A cast hands its operand back if that already has the dtype. The result of a test is taken not to."""
    if node.op.family is not Family.CAST or node.op in (Op.item, Op.tolist, Op.new_tensor) or node.spelling == "tensor":
        return False
    source = node.raw[0]
    return not isinstance(source, Items) and (source.traits.dtype != "bool" or node.op in (Op.to, Op.bool))


def _is_advanced(index: Node) -> bool:
    """Indexing by a computed mask copies."""
    return isinstance(index, Apply) and index.op.dtype == "bool"


def disturb(b: Builder, changed: Node, syntax: cst.CSTNode, exact: Node | None = None) -> None:
    """`changed` was written to. Its names now hold `exact`, if that is known, and what overlaps it is unknown."""
    memory = _memory(changed, set())
    while calls := [node for node in memory if node.is_pending]:  # a helper may have handed back its argument
        for call in sorted(calls, key=lambda node: node.id):
            call.settled()
        memory = _memory(changed, set())
    oldest = min((node.id for node in memory), default=0)  # nothing made before that can be a view of it
    replacements: dict[Node, Node] = {changed: exact} if exact else {}

    def updated(node: Node) -> Node:
        if node not in replacements:
            if node.is_pending and not memory.isdisjoint(node.raw):
                node.settled()
            overlaps = node is not exact and not memory.isdisjoint(_memory(node, set()))
            replacements[node] = b.add(Unknown([node, exact or changed], called=CHANGED), syntax) if overlaps else node
        return replacements[node]

    frame: Frame | None = b.frame
    is_certain = b.path is b.frame.entry_path and not b.frame.loop_exits
    while frame is not None:
        now_held = {name: updated(node) for name, node in frame.variables.items() if node.id >= oldest}
        if frame is not b.frame and not is_certain:  # only this function's own variables are merged after a branch
            b.gap(syntax, [node for name, node in now_held.items() if node is not frame.variables[name]])
        frame.variables.update(now_held)
        frame = frame.outer
    b.heap = {key: updated(node) for key, node in b.heap.items()}
    mutated = b.frame.mutated
    for argument in b.frame.arguments:
        if (now := updated(mutated.get(argument, argument))) is not argument:
            mutated[argument] = now
    b.unfollowed.withdrawn.update(old for old, new in replacements.items() if new is not old)
    note_write(b, changed, syntax, *(new for old, new in replacements.items() if new is not old))


def note_callback(b: Builder, handed: list[Node], syntax: cst.CSTNode) -> None:
    """Unseen code that is handed values, and a function that writes to its arguments, may apply it to them."""
    given = [looked_up(b, node) for node in handed] if len(handed) > 1 else []
    if any(_writes_when_called(b, node) for node in given):
        for node in given:
            if (tensor := written_by_calling(node)) is not None:
                disturb(b, tensor, syntax)
            elif not isinstance(node, (FunctionRef, Name, Const, Object)):
                disturb(b, node, syntax)


def _writes_when_called(b: Builder, node: Node) -> bool:
    """Whether it is a function in view that changes its arguments, or one of torch's that works in place."""
    if isinstance(node, FunctionRef):
        function = node.function
        return function.block is not None and may_write(b, Symbol(function.file, function.block))
    if isinstance(node, Name):
        return node.dotted.startswith("torch.") and writes_to_its_receiver(node.dotted.rpartition(".")[2])
    return written_by_calling(node) is not None


def written_by_calling(node: Node) -> Node | None:
    """`x` for a method such as `x.mul_` that is kept or handed on; None for any other node."""
    if isinstance(node, Input) and isinstance(node.owner, Apply) and writes_to_its_receiver(node.name):
        return node.owner
    return None


def writes_to_its_receiver(method: str) -> bool:
    """Whether a tensor's method of this name writes to the tensor."""
    return method.strip("_") in AUGMENTED if method.startswith("__") else method.endswith("_")


def looked_up(b: Builder, node: Node) -> Node:
    """What an imported name, or an attribute of one, stands for. Any other node is left as it is."""
    is_attribute = node.is_pending and node.site.callee is None and not b.imports.isdisjoint(node.raw)
    return node.settled() if is_attribute or node in b.imports else node


def note_write(b: Builder, changed: Node, syntax: cst.CSTNode, *updated: Node, is_container: bool = False) -> None:
    """Record a change in place, after which only `updated` stand for the memory of `changed`."""
    is_container = is_container or isinstance(changed, (Items, Entries))
    b.unfollowed.writes.append(Write(b.add(Mark(), syntax), changed, updated, is_container))
    b.changes += 1


def write_back(b: Builder, target: cst.CSTNode, new: Node) -> None:
    """Record that the tensor written as `target` was changed in place and now holds `new`."""
    match target:
        case cst.Attribute(value=tensor, attr=cst.Name(value="data")):
            write_back(b, tensor, new)
        case cst.Attribute(attr=cst.Name(value="T" | "mT" | "real" | "imag")):
            disturb(b, expressions.lower(b, target), target, new)
        case cst.Name() | cst.Attribute():
            old = expressions.lower(b, target)
            if isinstance(old.settled(), Parameter):
                b.add(Sink([new], way=Exit.STORED), target)
                # Training will change what a constructor writes, but not a clamp that is applied on every call.
                new = b.add(Parameter([new]), target) if b.is_constructing else new
            b.updates.append((old, new))
            disturb(b, old, target, new)
            statements.assign(b, target, new)
        case cst.Subscript(value=container):
            if isinstance(expressions.lower(b, container), (Entries, Items)):
                disturb(b, expressions.lower(b, target), target, new)
            else:
                statements.assign(b, target, new)
        case cst.Call(func=cst.Attribute(value=tensor, attr=cst.Name(value=method))) if method.endswith("_"):
            write_back(b, tensor, new)
        case cst.Call() if new.raw:
            disturb(b, new.raw[0], target, new)
        case cst.UnaryOperation(operator=cst.Plus(), expression=tensor):
            write_back(b, tensor, new)
        case cst.BinaryOperation() | cst.UnaryOperation() | cst.Comparison():
            pass  # a fresh tensor, which nothing else refers to
        case _:
            b.gap(target, [new, *new.raw])


def note_lasting_updates(b: Builder) -> None:
    """What is last written in place to an item of someone else's list, as in `p.add_(step)`, stays there."""
    updates = [(_memory(old, set()), new) for old, new in b.updates if not new.discarded and isinstance(new, Apply)]
    overwritten = set().union(*(memory for memory, _ in updates))
    for memory, new in updates:
        is_item = any(isinstance(node, Element) for node in memory)
        is_outside = any(isinstance(node, Input) or node.called.endswith("parameters") for node in memory)
        if is_item and is_outside and new not in overwritten:
            b.graph.add(Sink([new], way=Exit.STORED), new.site, new.path, new.loop, new.context).within = new


def merged_heaps(b: Builder, test: Node, then: Heap, otherwise: Heap) -> Heap:
    """The attributes after a branch. One that only one side stores keeps its earlier value on the other."""
    if then is otherwise or b.is_constructing:  # in a constructor there is no earlier value
        return b.merged(test, then, otherwise)
    return b.merged(test, completed(b, then, otherwise), completed(b, otherwise, then))


def completed(b: Builder, heap: Heap, other: Heap) -> Heap:
    """`heap`, with the earlier value of each attribute that only `other` has."""
    syntax, earlier = b.frame.statement, {}

    def read(owner: Node, name: str) -> Node:
        if isinstance(owner, Entries):
            return expressions.element(b, owner, b.const(name, syntax), syntax)
        return names.attribute(b, owner, name, syntax)

    with b.preserved():
        b.heap = heap
        for key in other:
            if key not in heap:
                earlier[key] = b.defer(syntax, [], partial(read, *key))
    return heap | earlier
