"""Lower expressions."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from numlint.ir.constants import truth
from numlint.ir.kinds import (
    IMAGINARY,
    And,
    Apply,
    Bounds,
    Branch,
    Builtin,
    Checked,
    Const,
    Deferred,
    Entries,
    Exit,
    FunctionRef,
    GetItem,
    In,
    Is,
    Items,
    Mark,
    Name,
    Not,
    Or,
    Py,
    Sink,
    Star,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Scope
from numlint.lower import calls, loops, mappings, names, statements
from numlint.lower.builder import Builder, Frame
from numlint.ops.table import Op

# By the libcst operator's class name: the table's operation, and the function in Python's `operator` module.
_OPERATORS = {
    "Add": (Op.add, "add"),
    "Subtract": (Op.sub, "sub"),
    "Multiply": (Op.mul, "mul"),
    "Divide": (Op.div, "truediv"),
    "FloorDivide": (Op.floor_divide, "floordiv"),
    "Modulo": (Op.remainder, "mod"),
    "Power": (Op.pow, "pow"),
    "MatrixMultiply": (Op.matmul, "matmul"),
    "BitAnd": (Op.logical_and, "and_"),
    "BitOr": (Op.logical_or, "or_"),
    "BitXor": (Op.logical_xor, "xor"),
    "Equal": (Op.eq, "eq"),
    "NotEqual": (Op.ne, "ne"),
    "LessThan": (Op.lt, "lt"),
    "LessThanEqual": (Op.le, "le"),
    "GreaterThan": (Op.gt, "gt"),
    "GreaterThanEqual": (Op.ge, "ge"),
}
_FOLDED = frozenset({"add", "sub", "mul", "truediv", "floordiv", "pow"})
_LONGEST_SEQUENCE = 64
_MOST_OPTIONS = 16
_LARGEST_FOLDED = 2**63


def lower(b: Builder, expression: cst.CSTNode) -> Node:
    handler = _HANDLERS.get(type(expression))
    if handler is not None:
        return handler(b, expression)
    return b.unknown(expression, list(b.frame.variables.values()))


def binary(b: Builder, symbol: cst.CSTNode, left: Node, right: Node, syntax: cst.CSTNode) -> Node:
    entry = _OPERATORS.get(type(symbol).__name__.removesuffix("Assign"))
    if entry is None:
        return b.unknown(syntax, [left, right], type(symbol).__name__)
    op, function = entry
    if isinstance(left, Const) and isinstance(right, Const) and function in _FOLDED:
        folded = _fold(function, left.value, right.value)
        return b.unknown(syntax) if folded is None else b.const(folded, syntax)
    are_short = len(left.raw) + len(right.raw) <= _LONGEST_SEQUENCE
    if op is Op.add and isinstance(left, Items) and isinstance(right, Items) and are_short:
        return b.add(Items(left.raw + right.raw, is_tuple=left.is_tuple), syntax)
    return b.add(Apply([left, right], op=op, namespace="operator", spelling=function), syntax)


def _fold(function: str, left: object, right: object) -> float | None:
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        return None
    try:
        # In floats first, so that 9**9**9 overflows at once.
        size = getattr(operator, function)(float(left), float(right))
    except (OverflowError, ZeroDivisionError):
        return None
    if isinstance(size, complex):
        return None
    result: float = getattr(operator, function)(left, right) if abs(size) < _LARGEST_FOLDED else size
    return result


def _number(b: Builder, literal: cst.Integer | cst.Float) -> Node:
    if isinstance(literal, cst.Float):
        return b.const(float(literal.value), literal)
    return b.const(int(literal.value, 0) if len(literal.value) < 300 else math.inf, literal)


def _string(b: Builder, literal: cst.SimpleString) -> Node:
    if "b" in literal.prefix:
        return b.add(Builtin(function=Py.FORMAT), literal)
    if "\\" not in literal.value:
        return b.const(literal.raw_value, literal)
    with warnings.catch_warnings(action="ignore"):  # of an escape that Python does not know
        return b.const(str(literal.evaluated_value), literal)


def _formatted(b: Builder, text: cst.FormattedString) -> Node:
    shown = [lower(b, part.expression) for part in text.parts if isinstance(part, cst.FormattedStringExpression)]
    return b.add(Builtin(shown, function=Py.FORMAT), text)


def _unary(b: Builder, expression: cst.UnaryOperation) -> Node:
    operand = lower(b, expression.expression)
    match expression.operator:
        case cst.Not():
            return b.add(Not([operand]), expression)
        case cst.BitInvert():
            return b.add(Apply([operand], op=Op.logical_not, namespace="operator", spelling="invert"), expression)
        case cst.Minus() if isinstance(operand, Const) and isinstance(operand.value, int | float):
            return b.const(-operand.value, expression)
        case cst.Minus():
            return b.add(Apply([operand], op=Op.neg, namespace="operator", spelling="neg"), expression)
    return operand


def _boolean(b: Builder, expression: cst.BooleanOperation) -> Node:
    is_and = isinstance(expression.operator, cst.And)
    left, path = lower(b, expression.left), b.path
    b.assume(left, is_and)
    with b.expecting_no_change(expression):
        right = lower(b, expression.right)
    b.path = path
    return b.add(And([left, right]) if is_and else Or([left, right]), expression)


def _comparison(b: Builder, expression: cst.Comparison) -> Node:
    left = lower(b, expression.left)
    tests: list[Node] = []
    for target in expression.comparisons:
        right, symbol = lower(b, target.comparator), target.operator
        if type(symbol) in (cst.Is, cst.IsNot, cst.In, cst.NotIn):
            test = b.add(Is([left, right]) if type(symbol) in (cst.Is, cst.IsNot) else In([left, right]), expression)
            tests.append(b.add(Not([test]), expression) if type(symbol) in (cst.IsNot, cst.NotIn) else test)
        else:
            tests.append(binary(b, symbol, left, right, expression))
        left = right
    return tests[0] if len(tests) == 1 else b.add(And(tests), expression)


def _conditional(b: Builder, expression: cst.IfExp) -> Node:
    test, path = lower(b, expression.test), b.path
    if (known := truth(test, force=False)) is not None:
        return lower(b, expression.body if known else expression.orelse)
    values = []
    for holds, branch in ((True, expression.body), (False, expression.orelse)):
        b.assume(test, holds)
        with b.expecting_no_change(expression):
            values.append(lower(b, branch))
        b.path = path
    return b.add(Branch([test, *values]), expression)


def spread(b: Builder, value: Node, syntax: cst.CSTNode) -> list[Node]:
    """What `*value` stands for."""
    if value.is_pending and value.site.callee is not None and isinstance(value.settled(), Items):
        value = value.settled()
    return (
        value.raw
        if isinstance(value, Items) and len(value.raw) <= _LONGEST_SEQUENCE
        else [b.add(Star([value]), syntax)]
    )


def _sequence(b: Builder, display: cst.Tuple | cst.List | cst.Set) -> Node:
    items: list[Node] = []
    for element in display.elements:
        value = lower(b, element.value)
        items += spread(b, value, element) if isinstance(element, cst.StarredElement) else [value]
    return b.add(Items(items, is_tuple=isinstance(display, cst.Tuple)), display)


def _mapping(b: Builder, display: cst.Dict) -> Node:
    values = [lower(b, element.value) for element in display.elements]
    keys = [lower(b, element.key) for element in display.elements if isinstance(element, cst.DictElement)]
    if len(keys) < len(values):
        written = iter(keys)
        all_keys = [next(written) if isinstance(element, cst.DictElement) else None for element in display.elements]
        mappings.note_overrides(b, list(zip(all_keys, values, strict=True)), display)
    if len(keys) < len(values) or any(not isinstance(key, Const) for key in keys):
        return b.unknown(display, values, "dict")
    return b.add(Entries(values, keys=[key.literal() for key in keys]), display)


def subscript_index(b: Builder, subscript: cst.Subscript) -> Node:
    parts: list[Node] = []
    for element in subscript.slice:
        if isinstance(piece := element.slice, cst.Slice):
            bounds = [lower(b, end) if end else b.const(None, piece) for end in (piece.lower, piece.upper, piece.step)]
            parts.append(b.add(Bounds(bounds), piece))
        else:
            parts.append(lower(b, cst.ensure_type(piece, cst.Index).value))
    return parts[0] if len(parts) == 1 else b.add(Items(parts, is_tuple=True), subscript)


def _constant_bounds(index: Node) -> slice | None:
    """The slice that `index` is, if each of its ends is a whole number or left out."""
    ends = [end.value for end in index.raw if isinstance(end, Const) and type(end.value) in (int, type(None))]
    return slice(ends[0], ends[1], ends[2] or None) if isinstance(index, Bounds) and len(ends) == 3 else None


def element(b: Builder, container: Node, index: Node, syntax: cst.CSTNode, length: int | None = None) -> Node:
    """`container[index]`. `length` is how many elements an unpacking expects."""
    if isinstance(index, Const) and isinstance(container, Deferred):
        return b.defer(syntax, [container], lambda: element(b, container.settled(), index, syntax, length))
    is_plain = isinstance(container, Items) and all(not isinstance(item, Star) for item in container.raw)
    if isinstance(container, Items) and is_plain and (bounds := _constant_bounds(index)) is not None:
        return b.add(Items(container.raw[bounds], is_tuple=container.is_tuple), syntax)
    if isinstance(index, Const):
        if (container, str(index.value)) in b.heap:
            return names.attribute(b, container, str(index.value), syntax)
        if is_plain and isinstance(index.value, int) and -len(container.raw) <= index.value < len(container.raw):
            return container.raw[index.value]
        if isinstance(container, Entries) and index.value in container.keys:
            return container.raw[list(container.keys).index(index.value)]
        if isinstance(container, Branch) and _chooses_a_display(container):
            if container[2].is_none:
                with b.preserved():
                    b.assume(container.raw[0], False)
                    b.unfollowed.raises.append(b.add(Mark(), syntax))
            picks = [element(b, option, index, syntax, length) for option in container.raw[1:]]
            return b.select(container.raw[0], *picks)
        if isinstance(container, Checked):
            return b.add(Checked([element(b, container.raw[0], index, syntax, length), container.raw[1]]), syntax)
        if isinstance(index.value, str):
            if index.value.isidentifier():
                return names.attribute(b, container, index.value, syntax)
            return b.unknown(syntax, callee=container)
    elif isinstance(container, Entries) and any(owner is container for owner, _ in b.heap):
        return b.unknown(syntax, [container, index])  # it may be an entry that was stored later
    return b.add(GetItem([container, index], unpacked=length), syntax)


def _chooses_a_display(branch: Branch) -> bool:
    """Whether its first option is a tuple, a list or a dict that is written out, or a few branches lead to one."""
    if not isinstance(branch[1], Branch):
        return isinstance(branch[1], (Items, Entries))
    options: list[Node] = [branch]
    for option in options:
        if len(options) > _MOST_OPTIONS:  # branches share their options, so their number can double with each
            return False
        options += option.args[1:] if isinstance(option, Branch) else []
    return any(isinstance(option, (Items, Entries)) for option in options)


def closure(b: Builder, syntax: cst.Lambda | cst.FunctionDef) -> Node:
    function = names.Function(b.frame.definition.file, None, syntax, b.frame, path=b.path)
    if b.frame.depth == 0:
        b.closures.append(function)
    return b.add(FunctionRef(function=function), syntax)


def _walrus(b: Builder, expression: cst.NamedExpr) -> Node:
    value = lower(b, expression.value)
    if isinstance(expression.target, cst.Name) and "<items>" in b.frame.variables:
        # In a comprehension it binds the enclosing function's variable, which is left as it was.
        b.gap(expression, [names.lookup(b, expression.target.value, expression)])
    statements.assign(b, expression.target, value)
    b.changes += 1
    return value


def _yield(b: Builder, expression: cst.Yield) -> Node:
    if b.frame.depth:  # a generator's body does not run when it is called
        b.gap(expression, scope=Scope.EVERYTHING)
    if isinstance(expression.value, cst.From):
        b.unknown(expression, [lower(b, expression.value.item)])
    elif expression.value is not None:
        b.add(Sink([lower(b, expression.value)], way=Exit.RESULT), expression)
    return b.unknown(expression)


def _comprehension(b: Builder, expression: cst.ListComp | cst.GeneratorExp | cst.SetComp | cst.DictComp) -> Node:
    outer = b.frame
    b.frame = Frame(outer.definition, outer.depth, b.path, outer.statement, outer, outer.instance, outer.call)
    b.frame.variables["<items>"] = b.add(Items(), expression)

    def clause(generator: cst.CompFor | None, tests: Sequence[cst.CompIf]) -> None:
        if tests:
            statements.branch(b, lower(b, tests[0].test), lambda: clause(generator, tests[1:]), lambda: None)
        elif generator is not None:
            inner, filters = generator.inner_for_in, generator.ifs
            loops.iterate(b, generator, generator.target, lower(b, generator.iter), lambda: clause(inner, filters))
        else:
            item = lower(b, expression.value if isinstance(expression, cst.DictComp) else expression.elt)
            b.frame.variables["<items>"] = appended(b, b.frame.variables["<items>"], item, expression)

    start = len(b.graph.nodes)
    with b.expecting_no_change(expression):
        clause(expression.for_in, ())
    items, b.frame = b.frame.variables["<items>"], outer
    is_kept = isinstance(outer.statement, cst.Assign | cst.AnnAssign) and outer.statement.value is expression
    if is_kept and isinstance(expression, cst.GeneratorExp):  # its elements are computed later, when asked for
        b.gap(expression, b.graph.nodes[start:])
    return b.unknown(expression, [items], "dict") if isinstance(expression, cst.DictComp) else items


def appended(b: Builder, items: Node, item: Node, syntax: cst.CSTNode) -> Node:
    if isinstance(items, Items):
        return b.add(Items([*items.raw, item]), syntax)
    return b.add(Items([b.add(Star([items]), syntax), item]), syntax)


_HANDLERS: dict[type, Callable[[Builder, Any], Node]] = {
    cst.Name: lambda b, e: names.lookup(b, e.value, e),
    cst.Attribute: lambda b, e: names.attribute(b, lower(b, e.value), e.attr.value, e),
    cst.Call: lambda b, e: calls.lower_call(b, e),
    cst.BinaryOperation: lambda b, e: binary(b, e.operator, lower(b, e.left), lower(b, e.right), e),
    cst.Subscript: lambda b, e: element(b, lower(b, e.value), subscript_index(b, e), e),
    cst.Ellipsis: lambda b, e: b.add(Name(dotted="Ellipsis"), e),
    cst.Await: lambda b, e: lower(b, e.expression),
    cst.Integer: _number,
    cst.Float: _number,
    cst.Imaginary: lambda b, e: b.unknown(e, what=IMAGINARY),
    cst.SimpleString: _string,
    cst.ConcatenatedString: lambda b, e: b.add(Builtin(function=Py.FORMAT), e),
    cst.FormattedString: _formatted,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.Comparison: _comparison,
    cst.IfExp: _conditional,
    cst.Tuple: _sequence,
    cst.List: _sequence,
    cst.Set: _sequence,
    cst.Dict: _mapping,
    cst.Lambda: closure,
    cst.NamedExpr: _walrus,
    cst.Yield: _yield,
    cst.ListComp: _comprehension,
    cst.GeneratorExp: _comprehension,
    cst.SetComp: _comprehension,
    cst.DictComp: _comprehension,
}
