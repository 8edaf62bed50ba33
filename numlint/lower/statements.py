"""Lower statements: assignments, in-place changes and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import libcst as cst

from numlint.ir.constants import truth
from numlint.ir.control import conditions
from numlint.ir.kinds import (
    CHANGED,
    Apply,
    Bounds,
    Branch,
    Builtin,
    Const,
    Deferred,
    Entries,
    Exit,
    GetItem,
    Items,
    LayerObject,
    Mark,
    Object,
    Py,
    Sink,
    Store,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Attribute, Scope
from numlint.lower import calls, effects, expressions, handlers, loops, names, wrappers
from numlint.lower.builder import Builder, State
from numlint.ops.layers import LAYERS
from numlint.ops.table import Op


def run(b: Builder, body: Sequence[cst.CSTNode]) -> None:
    for statement in body:
        if not b.alive:
            return
        if type(statement) is cst.SimpleStatementLine:  # `isinstance` is slow on libcst's classes
            run(b, statement.body)
        elif handler := _HANDLERS.get(type(statement)):
            b.frame.statement = statement
            handler(b, statement)


def assign(b: Builder, target: cst.CSTNode, value: Node) -> None:
    match target:
        case cst.Name(value=name) if name in b.frame.declared_global:
            b.add(Sink([value], way=Exit.STORED), target)
            b.gap(target, [value])  # any call may replace or mend it, so it is not kept
        case cst.Name(value=name):
            value.name_as(name)
            b.frame.variables[name] = value
            b.frame.assigned.append(name)
            b.frame.unbound.pop((name, value), None)
            if (holder := b.frame.declared_nonlocal.get(name)) and name in holder.variables:
                either = b.select(b.unknown(target), value, holder.variables[name])  # this line may not be reached
                holder.variables[name] = b.unknown(target, [either], CHANGED)
        case cst.Tuple(elements=elements) | cst.List(elements=elements):
            _unpack(b, elements, value)
        case cst.Attribute(value=tensor, attr=cst.Name(value="data")):
            effects.write_back(b, tensor, value)
            if not b.is_constructing:  # autograd keeps the old tensor's history and shape, and the graph does not
                b.gap(target, scope=Scope.SWITCH)
        case cst.Attribute(value=written, attr=cst.Name(value=name)):
            owner = expressions.lower(b, written)
            store_attribute(b, owner, name, value, target)
            if name == "requires_grad" and value.literal(True):
                _start_gradient(b, written, owner)
        case cst.Subscript(value=container):
            old, index = expressions.lower(b, container), expressions.subscript_index(b, target)
            is_key = isinstance(index, Builtin) and index.function not in (Py.INT, Py.MIN, Py.MAX)
            is_text = is_key or (isinstance(index, Const) and isinstance(index.value, str))
            is_keyed = isinstance(old, Entries) or is_text
            if is_keyed:
                _store_entry(b, old, index, value, target)
            else:
                effects.write_back(b, container, b.add(Store([old, index, value]), target))


def _start_gradient(b: Builder, written: cst.BaseExpression, tensor: Node) -> None:
    """`tensor.requires_grad = True`, for one that is computed here and so may have been detached."""
    if isinstance(written, cst.Name | cst.Attribute) and isinstance(tensor, (Apply, Branch, GetItem, Store)):
        assign(b, written, b.add(Apply([tensor], op=Op.requires_grad, spelling="requires_grad"), written))


def _store_entry(b: Builder, mapping: Node, key: Node, value: Node, syntax: cst.CSTNode) -> None:
    sink = b.add(Sink([value], way=Exit.STORED), syntax)
    b.unfollowed.stores[sink] = Attribute(mapping, str(key.value) if isinstance(key, Const) else "", value)
    b.defer(syntax, [], partial(wrappers.note_store, b, mapping, "__setitem__", value, syntax))
    if isinstance(key, Const):
        b.set_attribute(mapping.settled(), str(key.value), wrappers.as_kept(b, mapping, "__setitem__", value, syntax))
    elif isinstance(mapping, Entries):
        effects.disturb(b, mapping, syntax)
    else:
        b.gap(syntax, [mapping])


def store_attribute(b: Builder, owner: Node, name: str, value: Node, syntax: cst.CSTNode) -> None:
    value.name_as(name)
    b.set_attribute(owner, name, wrappers.as_kept(b, owner, name, value, syntax))
    if isinstance(owner, LayerObject) and name not in ("weight", "bias") and _is_an_option(owner, name, value):
        effects.disturb(
            b, owner, syntax, b.add(LayerObject(owner.raw, owner.named | {name: value}, layer=owner.layer), syntax)
        )
    if isinstance(owner, (Object, Deferred)):
        b.defer(syntax, [], partial(wrappers.note_store, b, owner, name, value, syntax))
    if name == "requires_grad" and value.literal() is not True:
        b.gap(syntax, scope=Scope.SWITCH)
    b.unfollowed.stores[b.add(Sink([value], way=Exit.STORED), syntax)] = Attribute(owner, name, value)


def _is_an_option(layer: LayerObject, name: str, value: Node) -> bool:
    """Whether setting an attribute of a layer is like passing that value to its constructor."""
    return isinstance(value, Const) or (layer.layer in LAYERS and name in LAYERS[layer.layer].params)


def _unpack(b: Builder, targets: Sequence[cst.BaseElement], value: Node) -> None:
    star = next((i for i, target in enumerate(targets) if isinstance(target, cst.StarredElement)), None)
    for position, target in enumerate(targets):
        if position == star:
            bounds = (position, position + 1 - len(targets) or None, None)
            index: Node = b.add(Bounds([b.const(bound, target) for bound in bounds]), target)
        else:
            index = b.const(position if star is None or position < star else position - len(targets), target)
        assign(
            b, target.value, expressions.element(b, value, index, target.value, len(targets) if star is None else None)
        )


def _assign(b: Builder, statement: cst.Assign) -> None:
    value = expressions.lower(b, statement.value)
    for target in statement.targets:
        assign(b, target.target, value)


def _annotated(b: Builder, statement: cst.AnnAssign) -> None:
    if statement.value is not None:
        assign(b, statement.target, expressions.lower(b, statement.value))


def _augmented(b: Builder, statement: cst.AugAssign) -> None:
    old, change = expressions.lower(b, statement.target), expressions.lower(b, statement.value)
    new = expressions.binary(b, statement.operator, old, change, statement)
    if not isinstance(old, Const) and (isinstance(statement.target, cst.Name) or _is_held_by_a_variable(b, old)):
        # On a tensor this is in place and on a number it is not, so other names for it could hold either value.
        effects.disturb(b, old, statement)
        if b.context.no_grad:  # as for `p -= step`, which on a parameter is allowed only there
            b.updates.append((old, new))
    elif not isinstance(old, Const):
        effects.note_write(b, old, statement)
    assign(b, statement.target, new)


def _is_held_by_a_variable(b: Builder, value: Node) -> bool:
    """Whether an attribute or an entry, as it has just been read, is what one of the function's variables holds."""
    return (value.settled() if b.heap else value) in b.frame.variables.values()


def _for_effect(b: Builder, expression: cst.BaseExpression) -> None:
    """Lower an expression whose value is dropped. There `a and f()` is a way of writing `if a: f()`."""
    match expression:
        case cst.Call():
            calls.lower_call(b, expression, for_effect=True)
        case cst.BooleanOperation(left=left, operator=operator, right=right):
            sides = partial(_for_effect, b, right), lambda: None
            branch(b, expressions.lower(b, left), *(sides if isinstance(operator, cst.And) else sides[::-1]))
        case cst.IfExp(test=test, body=then, orelse=otherwise):
            branch(b, expressions.lower(b, test), partial(_for_effect, b, then), partial(_for_effect, b, otherwise))
        case cst.SimpleString():
            pass
        case _:
            expressions.lower(b, expression)


def leave(b: Builder, value: Node) -> None:
    """Return `value`. Inside a loop, that is a `break` with a flag which is tested after it."""
    if b.frame.loop_exits:
        b.frame.variables |= {"<returned>": b.const(True, b.frame.statement), "<result>": value}
        loops.exit_pass(b, stops=True)
    else:
        b.frame.returns.append((b.snapshot(), value))
        b.alive = False


def _return(b: Builder, statement: cst.Return) -> None:
    leave(b, expressions.lower(b, statement.value) if statement.value else b.const(None, statement))


def raise_error(b: Builder, syntax: cst.CSTNode) -> None:
    b.unfollowed.raises.append(b.add(Mark(), syntax))
    if not b.frame.loop_exits:
        b.frame.raises.append(b.branch_test(b.path, b.frame.entry_path))
    elif b.path is not None:
        b.frame.loop_checks.append(b.path.test)
    b.alive = False


def _nonlocal(b: Builder, statement: cst.Nonlocal) -> None:
    for item in statement.names:
        name, frame = item.name.value, b.frame.outer
        while frame is not None and name not in frame.variables:
            frame = frame.outer
        if frame is not None:
            b.frame.variables[name], b.frame.declared_nonlocal[name] = frame.variables[name], frame
            frame.variables[name] = b.unknown(statement, [frame.variables[name]], CHANGED)


def require(b: Builder, test: Node) -> None:
    """The code raises unless `test` holds."""
    path, holds = b.path, truth(test, force=False)
    if holds is not True:
        b.assume(test, False)
        raise_error(b, test.site.syntax)
        b.path, b.alive = path, holds is None
        b.assume(test, True, is_check=True)


def branch(b: Builder, test: Node, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    if (known := truth(test, force=False)) is not None:
        (then if known else otherwise)()
        return
    before, statement, context = b.snapshot(), b.frame.statement, b.context
    survivors: dict[bool, State] = {}
    only_raises = True
    for holds, body in ((True, then), (False, otherwise)):
        b.restore(before)
        b.assume(test, holds)
        exits = exit_count(b)
        body()
        if b.context != context:  # gradients were switched on this side only
            b.gap(statement, scope=Scope.SWITCH)
            b.context = context
        if b.alive:
            survivors[holds] = State(b.frame.variables, b.heap, b.path)
        else:
            only_raises = exit_count(b) == exits
    b.frame.statement = statement
    if len(survivors) == 2:
        _join(b, test, before, survivors[True], survivors[False])
    elif survivors:
        [(holds, state)] = survivors.items()
        b.restore(state._replace(path=before.path))
        b.assume(test, holds, is_check=only_raises)
        for link in reversed(list(conditions(state.path, before.path))[:-1]):
            b.assume(link.test, link.holds, link.is_check)


def exit_count(b: Builder) -> int:
    return len(b.frame.returns) + sum(map(len, b.frame.loop_exits))


def _join(b: Builder, test: Node, before: State, then: State, otherwise: State) -> None:
    b.path, b.alive = before.path, True
    b.frame.variables = b.merged(test, then.variables, otherwise.variables)
    for name in then.variables.keys() ^ otherwise.variables.keys():
        b.frame.unbound[name, b.frame.variables[name]] = test, name in otherwise.variables
    b.heap = effects.merged_heaps(b, test, then.heap, otherwise.heap)
    # What either branch went on to require, by raising or returning early, still holds.
    gained = [list(conditions(state.path, before.path))[:-1] for state in (then, otherwise)]
    for is_check in (True, False):
        links = [[link for link in side if link.is_check == is_check] for side in gained]
        if any(links):
            b.assume(b.select(test, b.conjunction(links[0]), b.conjunction(links[1])), True, is_check)


def _if(b: Builder, statement: cst.If) -> None:
    def otherwise() -> None:
        if statement.orelse is not None:
            run(b, [statement.orelse] if isinstance(statement.orelse, cst.If) else statement.orelse.body.body)

    branch(b, expressions.lower(b, statement.test), lambda: run(b, statement.body.body), otherwise)


def _match(b: Builder, statement: cst.Match) -> None:
    subject = expressions.lower(b, statement.subject)

    def cases(rest: Sequence[cst.MatchCase]) -> None:
        if not rest:
            return
        match pattern := rest[0].pattern:
            case cst.MatchValue(value=value) | cst.MatchSingleton(value=value) if rest[0].guard is None:
                test = expressions.binary(b, cst.Equal(), subject, expressions.lower(b, value), pattern)
            case cst.MatchAs(pattern=None, name=name) if rest[0].guard is None:
                test = b.const(True, pattern)
                if name is not None:
                    assign(b, name, subject)
            case _:
                test = b.unknown(pattern, what="a match pattern")
                b.gap(pattern, [subject, *b.frame.variables.values()])  # its guard is not lowered
                for target in _captures(pattern, *filter(None, [rest[0].guard])):
                    assign(b, target, b.unknown(target, [subject]))
        branch(b, test, lambda: run(b, rest[0].body.body), lambda: cases(rest[1:]))

    cases(statement.cases)


def _captures(*parts: cst.CSTNode) -> list[cst.CSTNode]:
    """The names that a `case` binds. They can stay bound even if it is not taken."""
    found: list[cst.CSTNode] = []
    for part in parts:
        match part:
            case cst.MatchAs(name=cst.Name() as name) | cst.MatchStar(name=cst.Name() as name):
                found.append(name)
            case cst.MatchMapping(rest=cst.Name() as name) | cst.NamedExpr(target=cst.Name() as name):
                found.append(name)
        found += _captures(*part.children)
    return found


def _delete(b: Builder, statement: cst.Del) -> None:
    targets = statement.target.elements if isinstance(statement.target, cst.Tuple | cst.List) else None
    for target in [element.value for element in targets] if targets else [statement.target]:
        if isinstance(target, cst.Subscript | cst.Attribute):
            b.gap(statement, [holder := expressions.lower(b, target.value)])
            if isinstance(holder, Items):
                effects.disturb(b, holder, statement)
        elif isinstance(target, cst.Name):
            gone = b.frame.variables[target.value] = b.unknown(target)
            b.frame.deleted.add(gone)


def _import(b: Builder, statement: cst.Import | cst.ImportFrom) -> None:
    if isinstance(statement.names, cst.ImportStar):
        return
    for alias in statement.names:
        local = alias.evaluated_alias or alias.evaluated_name.partition(".")[0]
        if local in b.frame.variables or b.frame.definition.block is not None:
            dotted = alias.evaluated_name if alias.asname or isinstance(statement, cst.ImportFrom) else local
            if isinstance(statement, cst.ImportFrom):
                package = b.frame.definition.module.code_for_node(statement.module) + "." if statement.module else ""
                dotted = "." * len(statement.relative) + package + dotted
            b.frame.variables[local] = names.imported(b, b.frame.definition.file, dotted, statement)


def _class(b: Builder, statement: cst.ClassDef) -> None:
    b.frame.variables[statement.name.value] = b.unknown(statement.name)
    for method in statement.body.body:
        if isinstance(method, cst.FunctionDef):
            expressions.closure(b, method)


_HANDLERS: dict[type, Callable[[Builder, Any], None]] = {
    cst.Assign: _assign,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.Expr: lambda b, s: _for_effect(b, s.value),
    cst.Return: _return,
    cst.Raise: raise_error,
    cst.Del: _delete,
    cst.Global: lambda b, s: b.frame.declared_global.update(item.name.value for item in s.names),
    cst.Nonlocal: _nonlocal,
    cst.Assert: lambda b, s: require(b, expressions.lower(b, s.test)),
    cst.If: _if,
    cst.Match: _match,
    cst.Try: lambda b, s: handlers.lower_try(b, s),
    cst.TryStar: lambda b, s: handlers.lower_try(b, s),
    cst.With: lambda b, s: handlers.lower_with(b, s),
    cst.For: lambda b, s: loops.lower_loop(b, s),
    cst.While: lambda b, s: loops.lower_loop(b, s),
    cst.Break: lambda b, _: loops.exit_pass(b, stops=True),
    cst.Continue: lambda b, _: loops.exit_pass(b, stops=False),
    cst.FunctionDef: lambda b, s: assign(b, s.name, expressions.closure(b, s)),
    cst.ClassDef: _class,
    cst.Import: _import,
    cst.ImportFrom: _import,
}
