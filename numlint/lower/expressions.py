"""Lower expressions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from numlint.ir.constants import truth
from numlint.ir.graph import Node
from numlint.ir.unfollowed import Scope
from numlint.lower import calls, loops, names, statements
from numlint.lower.builder import Builder, Frame

# By the libcst operator's class name: the table's operation, and the function in Python's `operator` module.
_OPERATORS = {
    "Add": ("add", "add"),
    "Subtract": ("sub", "sub"),
    "Multiply": ("mul", "mul"),
    "Divide": ("div", "truediv"),
    "FloorDivide": ("floor_divide", "floordiv"),
    "Modulo": ("remainder", "mod"),
    "Power": ("pow", "pow"),
    "MatrixMultiply": ("matmul", "matmul"),
    "BitAnd": ("logical_and", "and_"),
    "BitOr": ("logical_or", "or_"),
    "BitXor": ("logical_xor", "xor"),
    "Equal": ("eq", "eq"),
    "NotEqual": ("ne", "ne"),
    "LessThan": ("lt", "lt"),
    "LessThanEqual": ("le", "le"),
    "GreaterThan": ("gt", "gt"),
    "GreaterThanEqual": ("ge", "ge"),
}
_FOLDED = frozenset({"add", "sub", "mul", "truediv", "floordiv", "pow"})
_LONGEST_SEQUENCE = 64
_LARGEST_FOLDED = 2**63


def lower(b: Builder, expression: cst.CSTNode) -> Node:
    handler = _HANDLERS.get(type(expression))
    if handler is not None:
        return handler(b, expression)
    return b.unknown(expression, [] if isinstance(expression, cst.Imaginary) else list(b.frame.variables.values()))


def binary(b: Builder, symbol: cst.CSTNode, left: Node, right: Node, syntax: cst.CSTNode) -> Node:
    entry = _OPERATORS.get(type(symbol).__name__.removesuffix("Assign"))
    if entry is None:
        return b.unknown(syntax, [left, right], type(symbol).__name__)
    op, function = entry
    if left.op == right.op == "const" and function in _FOLDED:
        folded = _fold(function, left.data, right.data)
        return b.unknown(syntax) if folded is None else b.const(folded, syntax)
    if op == "add" and left.op == right.op == "sequence" and len(left.raw) + len(right.raw) <= _LONGEST_SEQUENCE:
        return b.node("sequence", syntax, left.raw + right.raw, data=left.data)
    return b.node(op, syntax, [left, right], data=("operator", function))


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
    return b.const(literal.raw_value, literal)


def _formatted(b: Builder, text: cst.FormattedString) -> Node:
    shown = [lower(b, part.expression) for part in text.parts if isinstance(part, cst.FormattedStringExpression)]
    return b.node("python", text, shown, data="format")


def _unary(b: Builder, expression: cst.UnaryOperation) -> Node:
    operand = lower(b, expression.expression)
    match expression.operator:
        case cst.Not():
            return b.node("not", expression, [operand])
        case cst.BitInvert():
            return b.node("logical_not", expression, [operand], data=("operator", "invert"))
        case cst.Minus() if operand.op == "const" and isinstance(operand.data, int | float):
            return b.const(-operand.data, expression)
        case cst.Minus():
            return b.node("neg", expression, [operand], data=("operator", "neg"))
    return operand


def _boolean(b: Builder, expression: cst.BooleanOperation) -> Node:
    is_and = isinstance(expression.operator, cst.And)
    left, path = lower(b, expression.left), b.path
    b.assume(left, is_and)
    with b.expecting_no_change(expression):
        right = lower(b, expression.right)
    b.path = path
    return b.node("and" if is_and else "or", expression, [left, right])


def _comparison(b: Builder, expression: cst.Comparison) -> Node:
    left, tests = lower(b, expression.left), []
    for target in expression.comparisons:
        right, symbol = lower(b, target.comparator), target.operator
        if isinstance(symbol, cst.Is | cst.IsNot | cst.In | cst.NotIn):
            test = b.node("is" if isinstance(symbol, cst.Is | cst.IsNot) else "in", expression, [left, right])
            tests.append(b.node("not", expression, [test]) if isinstance(symbol, cst.IsNot | cst.NotIn) else test)
        else:
            tests.append(binary(b, symbol, left, right, expression))
        left = right
    return tests[0] if len(tests) == 1 else b.node("and", expression, tests)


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
    return b.node("branch", expression, [test, *values])


def spread(b: Builder, value: Node, syntax: cst.CSTNode) -> list[Node]:
    """What `*value` stands for."""
    return (
        value.raw
        if value.op == "sequence" and len(value.raw) <= _LONGEST_SEQUENCE
        else [b.node("star", syntax, [value])]
    )


def _sequence(b: Builder, display: cst.Tuple | cst.List | cst.Set) -> Node:
    items: list[Node] = []
    for element in display.elements:
        value = lower(b, element.value)
        items += spread(b, value, element) if isinstance(element, cst.StarredElement) else [value]
    return b.node("sequence", display, items, data=tuple if isinstance(display, cst.Tuple) else list)


def _mapping(b: Builder, display: cst.Dict) -> Node:
    values = [lower(b, element.value) for element in display.elements]
    keys = [lower(b, element.key) for element in display.elements if isinstance(element, cst.DictElement)]
    if len(keys) < len(values) or any(key.op != "const" for key in keys):
        return b.unknown(display, values, "dict")
    return b.node("mapping", display, values, data=[key.data for key in keys])


def subscript_index(b: Builder, subscript: cst.Subscript) -> Node:
    parts = []
    for element in subscript.slice:
        if isinstance(piece := element.slice, cst.Slice):
            bounds = [lower(b, end) if end else b.const(None, piece) for end in (piece.lower, piece.upper, piece.step)]
            parts.append(b.node("slice", piece, bounds))
        else:
            parts.append(lower(b, cst.ensure_type(piece, cst.Index).value))
    return parts[0] if len(parts) == 1 else b.node("sequence", subscript, parts, data=tuple)


def element(b: Builder, container: Node, index: Node, syntax: cst.CSTNode, length: int | None = None) -> Node:
    """`container[index]`. `length` is how many elements an unpacking expects."""
    if index.op == "const" and container.op in ("lazy", "alias"):
        return b.defer(syntax, [container], lambda: element(b, container.settled(), index, syntax, length))
    is_plain = container.op == "sequence" and all(item.op != "star" for item in container.raw)
    if (
        is_plain
        and index.op == "slice"
        and all(type(end.data) in (int, type(None)) and end.op == "const" for end in index.raw)
    ):
        start, stop, step = (end.data for end in index.raw)
        return b.node("sequence", syntax, container.raw[start : stop : step or None], data=container.data)
    if index.op == "const":
        if (container, str(index.data)) in b.heap:
            return names.attribute(b, container, str(index.data), syntax)
        if is_plain and isinstance(index.data, int) and -len(container.raw) <= index.data < len(container.raw):
            return container.raw[index.data]
        if container.op == "mapping" and index.data in container.data:
            return container.raw[list(container.data).index(index.data)]
        if container.op == "branch" and container[1].op in ("sequence", "mapping"):
            picks = [element(b, option, index, syntax, length) for option in container.raw[1:]]
            return b.select(container.raw[0], *picks)
        if container.op == "checked":
            return b.node("checked", syntax, [element(b, container.raw[0], index, syntax, length), container.raw[1]])
        if isinstance(index.data, str):
            if index.data.isidentifier():
                return names.attribute(b, container, index.data, syntax)
            return b.unknown(syntax, callee=container)
    return b.node("getitem", syntax, [container, index], data=length)


def closure(b: Builder, syntax: cst.Lambda | cst.FunctionDef) -> Node:
    function = names.Function(b.frame.definition.file, None, syntax, b.frame, path=b.path)
    if b.frame.depth == 0:
        b.closures.append(function)
    return b.node("function", syntax, data=function)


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
        b.node("sink", expression, [lower(b, expression.value)], data="the result")
    return b.unknown(expression)


def _comprehension(b: Builder, expression: cst.ListComp | cst.GeneratorExp | cst.SetComp | cst.DictComp) -> Node:
    outer = b.frame
    b.frame = Frame(outer.definition, outer.depth, b.path, outer.statement, outer, outer.instance)
    b.frame.variables["<items>"] = b.node("sequence", expression, data=list)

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
    if items.op == "sequence":
        return b.node("sequence", syntax, [*items.raw, item], data=list)
    return b.node("sequence", syntax, [b.node("star", syntax, [items]), item], data=list)


_HANDLERS: dict[type, Callable[[Builder, Any], Node]] = {
    cst.Name: lambda b, e: names.lookup(b, e.value, e),
    cst.Attribute: lambda b, e: names.attribute(b, lower(b, e.value), e.attr.value, e),
    cst.Call: lambda b, e: calls.lower_call(b, e),
    cst.BinaryOperation: lambda b, e: binary(b, e.operator, lower(b, e.left), lower(b, e.right), e),
    cst.Subscript: lambda b, e: element(b, lower(b, e.value), subscript_index(b, e), e),
    cst.Ellipsis: lambda b, e: b.node("name", e, data="Ellipsis"),
    cst.Await: lambda b, e: lower(b, e.expression),
    cst.Integer: _number,
    cst.Float: _number,
    cst.SimpleString: _string,
    cst.ConcatenatedString: lambda b, e: b.node("python", e, data="format"),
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
