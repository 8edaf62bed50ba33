"""Work out a node's value on demand, from the values of what it is computed from."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from numlint.analysis import (
    arithmetic,
    choices,
    comparisons,
    counting,
    pointwise,
    reductions,
    shaping,
    stock_values,
    supports,
)
from numlint.analysis.assumptions import Assumptions
from numlint.analysis.values import Kind, Origin, Point, Value, Why, pruned
from numlint.ir.densities import Evaluation, Made
from numlint.ir.hints import Hint, Role
from numlint.ir.kinds import (
    CHANGED,
    IMAGINARY,
    After,
    And,
    Apply,
    Branch,
    Builtin,
    Carried,
    Checked,
    Const,
    Element,
    Entries,
    Finfo,
    GetItem,
    Input,
    Items,
    LayerCall,
    Name,
    Or,
    Parameter,
    Py,
    Refilled,
    Star,
    Store,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ops.dtypes import DTYPES, FLOATS, HALVES, NARROW_INTEGERS, WHOLE, casts_to_half, promoted, wrapped
from numlint.ops.layers import LAYERS
from numlint.ops.operation import Family
from numlint.ops.table import MAKE_COMPLEX, MAKE_REAL, SHARED_METHODS, Op

Transfer = Callable[["Ranges", Apply], Value]

_FROM_OTHER_MEMORY = ("torch.from_numpy", "torch.frombuffer", "torch.from_dlpack")
_AUTOCAST_INPUTS = (*HALVES, "float32")
_ELEMENTWISE = frozenset({Family.POINTWISE, Family.EVEN, Family.ARITHMETIC, Family.POWER, Family.BOUND, Family.CAST})


class Ranges:
    def __init__(
        self, dtype: str, assumptions: Assumptions, stated: dict[int, tuple[float, float]] | None = None
    ) -> None:
        self.assumptions = assumptions
        self.dtype = dtype  # of tensors whose dtype the code does not show
        self._stated = stated  # ranges that the code asserts, by node identity
        self._values: dict[Node, Value] = {}

    def of(self, node: Node) -> Value:
        value = self._values.get(node)
        if value is None:
            target = node.settled()
            value = self._values.get(target) or self._compute(target)
            self._values[node] = self._values[target] = value
        return value

    def _compute(self, node: Node) -> Value:
        self._values[node] = Value()  # what a cycle through an object's attributes sees
        if isinstance(node, Evaluation):
            value = supports.transfer(self, node)
        elif isinstance(node, Apply):
            value = _FAMILIES[node.op.family](self, node)
            if value.dtype in NARROW_INTEGERS:
                value = _wrapped_round(node, value, value.dtype)
            elif value.is_complex:
                value = replace(value, low=-inf, high=inf)
        else:
            value = _STRUCTURES.get(type(node), _foreign)(self, node)
        if node.label:
            value = self.assumptions.refined(node, value)
        if self._stated and (bounds := self._stated.get(node.identity())):
            low, high = max(value.low, bounds[0]), min(value.high, bounds[1])
            return replace(value, low=low, high=high, points=tuple(p for p in value.points if low <= p.value <= high))
        return value

    def keeps_its_sign(self, variable: Carried, first: Value) -> bool:
        """Whether a loop's variable that is not negative before a pass is not negative after it."""
        supposed = _OnePass(self, variable, replace(first, low=0, high=inf, points=(), form=""))
        return all(supposed.of(after).low >= 0 for after in variable.of.updates(variable))

    def excludes(self, test: Node, holds: bool, point: Point) -> bool:
        return choices.excludes(self, test, holds, point)

    def result(self, node: Node, operands: Sequence[Value], points: Sequence[Point | None] = ()) -> Value:
        """What follows for a table operation from its operands alone. Its family then narrows the range."""
        op = node.traits
        kind, origin, has_gradient, empty, is_complex = Kind.NUMBER, Origin.FIXED, False, None, False
        dtype, is_scalar = _common_dtype(operands)
        for operand in operands:
            kind, origin = max(kind, operand.kind), max(origin, operand.origin)
            has_gradient, empty = has_gradient or operand.has_gradient, empty or operand.empty
            is_complex = is_complex or operand.is_complex
        namespace = node.namespace
        if namespace == "math":
            kind, dtype, has_gradient = Kind.NUMBER, None, False
        elif namespace.startswith("torch"):
            kind = Kind.TENSOR
        elif namespace == "method" and kind is not Kind.FOREIGN:
            is_torch = node.spelling not in SHARED_METHODS or "dim" in node.named or "keepdim" in node.named
            kind = Kind.TENSOR if is_torch else max(kind, Kind.UNSURE)
        if kind is not Kind.NUMBER:
            dtype = self._dtype(node, op.dtype, dtype)
        has_gradient = has_gradient and not node.context.no_grad and dtype in FLOATS
        is_scalar = is_scalar and op.family in _ELEMENTWISE
        if is_complex or op in MAKE_COMPLEX:
            is_complex = _gives_complex(node, dtype)
        return Value(
            op.low, op.high, pruned(points), kind, dtype, origin, has_gradient, "", empty, is_scalar, is_complex
        )

    def _dtype(self, node: Node, rule: str | None, operands: str | None) -> str:
        if node.spelling.startswith("float_power"):
            return "float64"
        autocast = node.context.autocast if operands in _AUTOCAST_INPUTS else None
        if autocast and not node.is_in_place and (chosen := node.traits.autocast.dtype(*autocast)):
            return chosen
        if rule == "float":
            return operands if operands in FLOATS else "float32"
        return rule or operands or self.dtype

    def dtype_named_by(self, node: Node | None) -> str | None:
        """The dtype that a `dtype=` argument or `to`'s argument stands for."""
        node = node and node.settled()
        if node is None:
            return None
        if isinstance(node, Name):
            name = "float64" if node.dotted == "float" else node.dotted.rpartition(".")[2]
            return DTYPES.get(name.removesuffix("Tensor").lower())
        if isinstance(node, Builtin) and node.function is Py.DTYPE:
            # Without a cast to half in sight, working out the whole value just for its dtype is not worth it.
            return (casts_to_half(node.site.contents.attributes) and self.of(node.raw[0]).dtype) or self.dtype
        if isinstance(node, Input) and node.default is not None:
            return self.dtype_named_by(node.default)
        return None

    def union(self, node: Node, values: Sequence[Value]) -> Value:
        """A value that may be any one of `values`."""
        if not values:
            return Value()
        dtype = None
        for value in values:
            dtype = promoted(dtype, value.dtype)
        return Value(
            min(value.low for value in values),
            max(value.high for value in values),
            pruned(point.moved(node) for value in values for point in value.points),
            max(value.kind for value in values),
            dtype,
            max(value.origin for value in values),
            any(value.has_gradient for value in values),
            values[0].form if len({value.form for value in values}) == 1 else "",
            next((value.empty for value in values if value.empty), None),
            is_complex=any(value.is_complex for value in values),
        )


class _OnePass(Ranges):
    """The values in a loop's body, supposing a value for one of its variables."""

    def __init__(self, outside: Ranges, variable: Carried, value: Value) -> None:
        super().__init__(outside.dtype, outside.assumptions)
        self._outside, self._loop = outside, variable.of
        self._values[variable] = value

    def _compute(self, node: Node) -> Value:
        loop = node.loop
        while loop is not None and loop is not self._loop:
            loop = loop.outer
        return self._outside.of(node) if loop is None else super()._compute(node)

    def keeps_its_sign(self, variable: Carried, first: Value) -> bool:
        return False  # one variable at a time, which keeps the work in proportion to the loop


def _common_dtype(operands: Sequence[Value]) -> tuple[str | None, bool]:
    """The dtype that the operands are promoted to, and whether none of them has dimensions."""
    with_dimensions = without = None
    for operand in operands:
        if operand.is_scalar:
            without = promoted(without, operand.dtype)
        elif operand.dtype != with_dimensions:
            with_dimensions = promoted(with_dimensions, operand.dtype)
    if without is None or with_dimensions is None:
        return without or with_dimensions, with_dimensions is None
    # A tensor with no dimensions widens another no more than a Python number does.
    changes_category = with_dimensions == "bool" or (without in FLOATS and with_dimensions not in FLOATS)
    return without if changes_category else with_dimensions, False


def _gives_complex(node: Node, dtype: str | None) -> bool:
    """For an operation that makes complex numbers or is given some: whether its result is complex."""
    if node.op is Op.stft:  # or else it has a last axis for the two parts
        return "return_complex" in node.named and node.named["return_complex"].literal() is True
    return node.op not in MAKE_REAL and dtype not in WHOLE and node.traits.family is not Family.SIZE


def _wrapped_round(node: Node, value: Value, dtype: str) -> Value:
    low, high = NARROW_INTEGERS[dtype]
    if low <= value.low and value.high <= high:
        return value
    points = [point for point in value.points if low <= point.value <= high]
    for point in value.points:
        if point.value == high + 1 and point.events:
            text = f"wraps round from {high} to {low} in {dtype}"
            points.append(point.moved(node, wrapped(point.value, dtype)).because(Why.ZERO, text))
    return replace(value, low=low, high=high, points=tuple(points))


def _leaf(ranges: Ranges, node: Node) -> Value:
    return ranges.assumptions.leaf(ranges, node)


def _unknown(ranges: Ranges, node: Unknown) -> Value:
    """What is assumed of it. A tensor that was changed in a way that cannot be followed still has its precision."""
    value = _leaf(ranges, node)
    if node.called == IMAGINARY:
        return replace(value, is_complex=True)
    if node.called == CHANGED and node.raw and (earlier := ranges.of(node.raw[0]).dtype) in FLOATS:
        return replace(value, dtype=earlier)
    if node.called != CHANGED and (node.context.no_grad or node.called in _FROM_OTHER_MEMORY):
        return replace(value, has_gradient=False)
    return value


def _foreign(_ranges: Ranges, _node: Node) -> Value:
    return Value(kind=Kind.FOREIGN)


def _const(_: Ranges, node: Const) -> Value:
    if not isinstance(node.value, int | float):
        return Value(kind=Kind.NUMBER if node.value is None else Kind.FOREIGN)
    value = float(node.value) if abs(node.value) < 1e308 or isinstance(node.value, float) else inf
    return stock_values.number(node, value) if math.isnan(value) else stock_values.number(node, value, value, value)


def _name(_: Ranges, node: Name) -> Value:
    is_epsilon = node.graph.names.role_of(node.dotted.rpartition(".")[2]) is Role.EPSILON
    return stock_values.number(node, stock_values.TYPICAL_EPSILON if is_epsilon else stock_values.TYPICAL_SETTING)


def _finfo(ranges: Ranges, node: Finfo) -> Value:
    dtype = ranges.dtype_named_by(node.raw[0] if node.raw else None) or ranges.dtype
    # One branch's float64 must not make `x.dtype`'s limit look too small for an `x` that is float32 in another.
    is_certain = dtype != "float64" or isinstance(node[0], Name)
    limits = FLOATS[dtype if dtype in FLOATS and is_certain else "float32"]
    value = {"max": limits.max, "min": -limits.max, "tiny": limits.tiny, "smallest_normal": limits.tiny}.get(
        node.limit, limits.eps
    )
    return stock_values.number(node, value, value, value)


def _sequence(ranges: Ranges, node: Node) -> Value:
    items = [ranges.of(item) for item in node.raw]
    return (
        ranges.union(node, [item for item in items if item.low <= item.high])
        if items
        else Value(inf, -inf, kind=Kind.NUMBER)
    )


def _carried(ranges: Ranges, node: Carried) -> Value:
    """The first pass sees the initial value. Of later ones, only whether it stays at or above 0 is worked out."""
    first = ranges.of(node.raw[0])
    if first.low > first.high:
        return first
    points = [point.moved(node) for point in first.points]
    low = 0 if first.low >= 0 and ranges.keeps_its_sign(node, first) else -inf
    return replace(first, low=low, high=inf, points=tuple(points), form="")


def _after(ranges: Ranges, node: After) -> Value:
    """What the last pass left, or the initial value if there was no pass."""
    last = ranges.of(node.raw[0])
    if len(node.raw) == 1:
        return last
    first = ranges.of(node[1].raw[0])
    value = replace(last, low=min(last.low, first.low), high=max(last.high, first.high))
    return counting.with_nothing_counted(ranges, node, value)


def _element(ranges: Ranges, node: Element) -> Value:
    iterable = node.iterable.settled()
    is_batch = iterable.suggests(Hint.LOADER) or (
        isinstance(iterable, Name) and node.graph.names.suggests(iterable.dotted, Hint.LOADER)
    )
    if is_batch or isinstance(iterable, Builtin):
        return ranges.assumptions.item(ranges, node, is_data=is_batch)
    return shaping.element_of(ranges, node, iterable)


def _python(ranges: Ranges, node: Builtin) -> Value:
    if (
        node.function
        in (Py.INT, Py.BOOL, Py.LIST, Py.TUPLE, Py.REVERSED, Py.SORTED, Py.SUM, Py.ANY, Py.ALL, Py.MIN, Py.MAX)
        and node.raw
    ):
        inner = ranges.of(node.raw[0])
        if node.function in (Py.INT, Py.BOOL):
            kept = tuple(point.moved(node) for point in inner.points if not point.events or point.value in (0, 1))
            return Value(0 if inner.low >= 0 else -inf, inf, kept, Kind.NUMBER, origin=inner.origin)
        if node.function is Py.SUM:
            kept = tuple(point.moved(node) for point in inner.points if point.value == 0 and not point.partial)
            if inner.empty is not None and counting.is_of_a_list(inner.empty) and len(node.raw) == 1:
                kept += (inner.empty.moved(node, 0.0).because(Why.EMPTY, "is 0 when nothing is counted"),)
            is_positive = all(ranges.of(operand).low >= 0 for operand in node.operands)
            return replace(inner, low=0 if is_positive else -inf, high=inf, points=kept, empty=None)
        return inner
    return Value(kind=Kind.FOREIGN if node.function is Py.FORMAT else Kind.NUMBER)


def _either(ranges: Ranges, node: Node) -> Value:
    """`a or b` as a value: `a` is kept only when it is not zero."""
    values = [ranges.of(operand) for operand in node.raw]
    if isinstance(node, Or):
        values[:-1] = [replace(v, points=tuple(p for p in v.points if p.value != 0)) for v in values[:-1]]
    return ranges.union(node, values)


def _layer(ranges: Ranges, node: LayerCall) -> Value:
    dtype = ranges.dtype
    if node.context.autocast is not None:
        dtype = ranges.assumptions.weights_dtype or dtype
        follows_input = "Norm" in node.layer and len(node.raw) > 1
        dtype = (follows_input and ranges.of(node[1]).dtype) or dtype
        dtype = LAYERS[node.layer].autocast.dtype(*node.context.autocast) or dtype
    is_linear = node.layer.startswith(("Linear", "Conv"))
    points = (
        tuple(stock_values.unbounded_points(node, "is a layer's raw output, which nothing bounds")) if is_linear else ()
    )
    return Value(-inf, inf, points, Kind.TENSOR, dtype, Origin.LEARNED, not node.context.no_grad)


_STRUCTURES: dict[type[Node], Callable[[Ranges, Any], Value]] = {
    Const: _const,
    Name: _name,
    Finfo: _finfo,
    Input: _leaf,
    Unknown: _unknown,
    Made: _leaf,
    Parameter: _leaf,
    Refilled: lambda ranges, _: Value(kind=Kind.TENSOR, dtype=ranges.dtype),
    Items: _sequence,
    Entries: _sequence,
    Star: lambda ranges, node: ranges.of(node.raw[0]),
    After: _after,
    Carried: _carried,
    Element: _element,
    Builtin: _python,
    And: _either,
    Or: _either,
    LayerCall: _layer,
    GetItem: shaping.getitem,
    Store: choices.store,
    Branch: choices.select,
    Checked: choices.checked,
}
_FAMILIES: dict[Family, Transfer] = (
    pointwise.FAMILIES
    | arithmetic.FAMILIES
    | comparisons.FAMILIES
    | reductions.FAMILIES
    | shaping.FAMILIES
    | choices.FAMILIES
)
