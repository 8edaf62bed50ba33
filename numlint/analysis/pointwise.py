"""Ranges and events through elementwise operations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from math import inf
from typing import TYPE_CHECKING

from numlint.analysis import leaves, relations
from numlint.analysis.roles import LEGAL_MAGNITUDE
from numlint.analysis.values import Cause, Kind, Origin, Point, Value, Why, event, pruned
from numlint.ops import scalar
from numlint.ops.dtypes import FLOATS, rounded
from numlint.ops.table import OPERATIONS
from numlint.source.graph import Node

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges, Transfer

_SATURATING = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0), "softplus": (0.0,), "elu": (-1.0,)}
_EXACT = frozenset({"neg", "sign", "floor", "ceil", "round", "relu", "relu6", "abs", "square"})
_ROUNDED_BELOW_ZERO = -1e-4
_OPPOSITE_TESTS = {"ne": "eq", "ge": "lt", "le": "gt"}


def set_range(value: Value, ends: list[float], slack: int = 0) -> None:
    """Narrow `value` to the span of `ends`, widened by `slack` roundings."""
    if any(map(math.isnan, ends)):
        return
    low, high = rounded(min(ends), value.dtype), rounded(max(ends), value.dtype)
    if slack and value.dtype in FLOATS:
        error = slack * FLOATS[value.dtype].eps
        floor = FLOATS[value.dtype].tiny
        low = (
            low if math.isinf(low) or min(ends) == 0 else low - abs(low) * error - floor * (low < 0 or 0 < low < floor)
        )
        high = high if math.isinf(high) or max(ends) == 0 else high + abs(high) * error + floor
        low = max(low, 0.0) if min(ends) >= 0 else low
        high = min(high, 0.0) if max(ends) <= 0 else high
    value.low, value.high = low, high


def _mapped(node: Node, source: Value, function: Callable[[float], float], dtype: str | None) -> list[Point]:
    """Points through `function`. One that it makes infinite is dropped: that is this operation's own finding."""
    moved = [(point, point.moved(node, rounded(function(point.value), dtype))) for point in source.points]
    return [after for before, after in moved if math.isfinite(after.value) or not math.isfinite(before.value)]


def _pointwise(ranges: Ranges, node: Node) -> Value:
    op, source = OPERATIONS[node.op], ranges.of(node.raw[0])
    assert op.function is not None
    value = ranges.result(node, [source])
    if len(node.raw) + len(node.named.keys() - {"inplace"}) > 1 and node.op in ("softplus", "elu", "logit", "round"):
        value.low, value.high = (0 if node.op == "softplus" else -inf), inf
        return value
    low, high = max(source.low, op.domain[0]), min(source.high, op.domain[1])
    if low <= high and (op.slope or low == high):
        set_range(value, [op.function(low), op.function(high)], 0 if node.op in _EXACT else 4)
    elif node.op == "reciprocal" and low >= 0:
        set_range(value, [op.function(high), op.function(low)], 2)
    value.low = max(value.low, min(op.low, rounded(op.low, value.dtype)))
    value.high = min(value.high, max(op.high, rounded(op.high, value.dtype)))
    points = _mapped(node, source, op.function, value.dtype)
    if source.origin is not Origin.FIXED and value.kind is not Kind.NUMBER:
        if node.op in _SATURATING:
            points = _saturation(node, source, points, op.function, value.dtype)
        elif node.op in ("relu", "relu6") and source.low < 0:
            points = [
                event(node, 0.0, Why.ZERO, "is 0 wherever its input is negative"),
                *(p for p in points if p.value),
            ]
        elif node.op == "exp":
            for point in points:
                if point.value == 0 and source.form == "square" and point.events and not point.cause:
                    point.because(Why.SATURATED, "underflows to exactly 0 far from its centre")
                elif point.value == 0 and point.cause and point.cause.why is Why.UNBOUNDED:
                    point.because(Why.SATURATED, "underflows to exactly 0").partial = True
    value.points = pruned(points)
    value.form = source.form if node.op == "neg" and source.form != "unit" else ""
    return value


def _saturation(
    node: Node, source: Value, points: list[Point], function: Callable[[float], float], dtype: str | None
) -> list[Point]:
    edges = _SATURATING[node.op]
    found = [point for point in points if point.value not in edges]
    for end in (max(source.low, -LEGAL_MAGNITUDE), min(source.high, LEGAL_MAGNITUDE)):
        if (edge := rounded(function(end), dtype)) in edges:
            # Reaching 0 takes a far larger input than reaching 1, and not a whole row has one.
            found.append(event(node, edge, Why.SATURATED, f"saturates to exactly {edge:g}", partial=edge == 0))
    return found


def name_zero(point: Point) -> None:
    """A possible zero becomes evidence once its size is measured, if it is zero at its source too."""
    source = point.trail()[0]
    if source.value == 0 and source.node.op == "sub" and relations.shift(source.node) != "mean":
        point.cause = Cause(Why.EQUAL, source.node, "is 0 when the two sides are equal")
    elif source.value == 0:
        point.because(
            Why.ZERO,
            "is 0 for a constant input" if source.node.op == "sub" else "is 0 for a padded, silent or black input",
        )


def _magnitude(node: Node, source: Value, value: Value, function: Callable[[float], float], slack: int = 0) -> Value:
    ends = [function(source.low), function(source.high)] + [0.0] * (source.low < 0 < source.high)
    set_range(value, ends, slack)
    points = _mapped(node, source, function, value.dtype)
    for point in points:
        if point.value == 0 and point.events and not point.cause:
            name_zero(point)
    value.points = pruned(points)
    return value


def _even(ranges: Ranges, node: Node) -> Value:
    source, function = ranges.of(node.raw[0]), OPERATIONS[node.op].function
    assert function is not None
    value = _magnitude(node, source, ranges.result(node, [source]), function)
    value.form = "square" if node.op == "square" else ""
    return value


def _operands(ranges: Ranges, node: Node) -> tuple[Value, Value]:
    other = node.get("other")
    return ranges.of(node.raw[0]), ranges.of(other) if other else Value()


def _power(ranges: Ranges, node: Node) -> Value:
    base, exponent = _operands(ranges, node)
    value, power = ranges.result(node, [base, exponent]), exponent.constant
    if value.kind is not Kind.NUMBER and value.dtype not in FLOATS and not (power or 0.5).is_integer():
        value.dtype = "float32"
    if power is not None and power > 0 and power % 2 == 0:
        value.form = "square" if power == 2 else ""
        return _magnitude(node, base, value, lambda x: scalar.power(x, power), 2)
    if (
        power is not None
        and (base.low > 0 or (base.low == 0 and power > 0) or not power.is_integer())
        and base.high >= 0
    ):
        set_range(value, [scalar.power(max(base.low, 0.0), power), scalar.power(base.high, power)], 4)
    elif base.low >= 0 and (power is None or power >= 0):
        value.low, value.high = 0, 1 if base.high <= 1 and exponent.low >= 0 else inf
    if (typical := exponent.typical) is not None:
        value.points = pruned(_mapped(node, base, lambda x: scalar.power(x, typical.value), value.dtype))
    return value


def _pairs(
    node: Node, left: Value, right: Value, function: Callable[..., float], dtype: str | None
) -> Iterator[Point | None]:
    # A Python number meets a tensor in float32, whatever the tensor's own precision.
    working = "float32" if dtype in ("float16", "bfloat16") else dtype
    if not left.points or not right.points:
        return
    shared = {e for a in left.points for e in a.events} & {e for b in right.points for e in b.events}
    for a in left.points:
        for b in right.points:
            if (
                shared
                and a.events
                and b.events
                and a.events.isdisjoint(b.events)
                and not shared.isdisjoint(a.events | b.events)
            ):
                continue  # one of the two events has its own effect on the other operand
            # Two separate things that are merely possible are paired only when they are alike, as two zeros are.
            is_unrelated = a.events and b.events and a.events.isdisjoint(b.events)
            if is_unrelated and (bool(a.cause) != bool(b.cause) or (not a.cause and a.value != b.value)):
                if a.value != 0 or b.value != 0 or node.op != "add":
                    continue
                possible = a.joined(b, node, 0.0)
                if possible is not None:
                    possible.cause = None
                yield possible
                continue
            result = rounded(float(function(rounded(a.value, working), rounded(b.value, working))), dtype)
            if min(abs(a.value), abs(b.value)) >= LEGAL_MAGNITUDE > abs(result) and a.events and b.events:
                continue  # two large values stand for many, which do not cancel exactly
            if math.isfinite(result) or not (math.isfinite(a.value) and math.isfinite(b.value)):
                yield (
                    None if math.isnan(result) and not math.isnan(a.value + 0 * b.value) else a.joined(b, node, result)
                )


def _absorbing(node: Node, left: Value, right: Value) -> Iterator[Point]:
    """The points of one operand that decide the result whatever the other holds."""
    for position, (own, other) in enumerate(((left, right), (right, left))):
        if other.typical is not None:
            continue
        for point in own.points:
            if not point.events and math.isfinite(point.value):
                continue
            is_large = abs(point.value) >= LEGAL_MAGNITUDE
            if node.op in ("add", "sub"):
                if is_large:
                    yield point.moved(node, -point.value if position and node.op == "sub" else None)
                elif (
                    point.cause and point.cause.why is Why.SIGNED and other.origin is Origin.FIXED and node.op == "add"
                ):
                    yield point.moved(node)
            elif (node.op == "mul" or position == 0) and (
                point.value == 0 or (is_large and other.low >= 0 and other.high > 1)
            ):
                # Multiplying by a fixed pattern can remove the elements that kept a row from being all zero.
                clears = other.origin is Origin.FIXED and other.dtype == "bool"
                yield point.moved(node, partial=point.partial and not clears)


def _span(node: Node, left: Value, right: Value) -> list[float]:
    if node.op == "add":
        return [left.low + right.low, left.high + right.high]
    if node.op == "sub":
        return [left.low - right.high, left.high - right.low]
    if node.op == "mul":
        return [a * b if a and b else 0.0 for a in (left.low, left.high) for b in (right.low, right.high)]
    function = OPERATIONS[node.op].function
    assert function is not None
    if right.low > 0 or right.high < 0:
        ends = [function(a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
        if not any(map(math.isnan, ends)):
            return ends
    return [0.0, inf] if left.low >= 0 and right.low >= 0 else [-inf, inf]


def _arithmetic(ranges: Ranges, node: Node) -> Value:
    left, right = _operands(ranges, node)
    value, function = ranges.result(node, [left, right]), OPERATIONS[node.op].function
    assert function is not None
    if value.kind is not Kind.NUMBER and value.dtype in ("bool", "int64"):
        is_fractional = any(v.kind is Kind.NUMBER and v.typical and not _is_whole(v.typical) for v in (left, right))
        value.dtype = "float32" if is_fractional else "int64" if Kind.NUMBER in (left.kind, right.kind) else value.dtype
    if "alpha" in node.named:
        return value
    if node.op == "mul" and node.raw[0].identity() == (node.get("other") or node).identity():
        value.form = "square"
        return _magnitude(node, left, value, lambda x: x * x)
    is_exact = (
        value.dtype not in ("float16", "bfloat16")
        and node.op in ("add", "sub")
        and (
            left.dtype == right.dtype
            or all(rounded(end, value.dtype) == end for v in (left, right) for end in (v.low, v.high))
        )
    )
    set_range(value, _span(node, left, right), 0 if is_exact or node.op == "floor_divide" else 2)
    points = [*_pairs(node, left, right, function, value.dtype), *_absorbing(node, left, right)]
    if node.op == "sub":
        points = _difference(node, left, right, value, points)
    elif node.op == "add":
        value.form = "square" if left.form == right.form == "square" else ""
        if {left.form, right.form} == {"square", "product"}:
            points = cancellation(node)
    elif node.op == "div" and (whole := relations.normaliser(node)) is not None:
        return _normalised(node, left, value, whole)
    elif node.op == "div" and left.form == "product" and relations.is_cosine(node):
        points = [*leaves.cosine_points(node, value.dtype)]
    elif Kind.NUMBER in (left.kind, right.kind):
        scaled = left if right.kind is Kind.NUMBER else right
        value.form = scaled.form if scaled.form != "unit" and (node.op == "mul" or scaled is left) else ""
    elif node.op == "mul":
        is_weighted_square = "square" in (left.form, right.form) and min(left.low, right.low) >= 0
        value.form = "aligned" if left.form == right.form == "unit" else "square" if is_weighted_square else "product"
    value.points = pruned(points)
    return value


def _is_whole(point: Point) -> bool:
    return isinstance(point.node.data, int) if point.node.op == "const" else point.value.is_integer()


def cancellation(node: Node) -> list[Point | None]:
    return [
        event(node, _ROUNDED_BELOW_ZERO, Why.ROUNDING, "cancels, and can round to below 0"),
        event(node, 0.0, Why.EQUAL, "is 0 for equal or constant inputs"),
    ]


def _difference(node: Node, left: Value, right: Value, value: Value, points: list[Point | None]) -> list[Point | None]:
    shift = relations.shift(node)
    if right.constant == 1 and relations.can_be_one(node[0]):
        return [
            p.because(Why.SINGLE, "is 0 for a size of one") if p and p.value == 0 and p.events else p for p in points
        ]
    if relations.base(node.operands[-1]).op == "eye":
        # Taking the diagonal away removes what kept each row from being all zero.
        return [point.moved(node, partial=False) for point in left.points if point.value == 0]
    if shift == "range":
        value.low = max(value.low, 0)
        is_data = min(left.origin, right.origin) is not Origin.FIXED
        return [event(node, 0.0, Why.FLAT, "is 0 for a constant input")] if is_data else []
    if shift == "max":
        value.high = min(value.high, 0)
        return [p.moved(node, partial=True) for p in left.points if p.value <= -LEGAL_MAGNITUDE]
    if shift == "min":
        value.low = max(value.low, 0)
        return [event(node, 0.0, Why.FLAT, "is 0 at the minimum, and everywhere for a constant input")]
    if left.form == "square" and right.form in ("square", "product") and left.origin is not Origin.FIXED:
        return cancellation(node)
    if shift == "union" and min(left.low, right.low) >= 0:
        return [*(point.moved(node) for point in left.points if point.value == 0), *points]
    if shift == "mean" and left.origin is Origin.DATA:
        flat = event(node, 0.0)
        return [flat, *(point for point in points if point and point.value)]
    if min(left.origin, right.origin) is Origin.FIXED or Kind.NUMBER in (left.kind, right.kind):
        return points
    if max(left.origin, right.origin) is Origin.DATA and value.low <= 0 <= value.high and shift != "union":
        why = Why.EQUAL if relations.is_extent(node) else None
        return [event(node, 0.0, why, "is 0 when the two sides are equal"), *(p for p in points if p and p.value)]
    return points


def _normalised(node: Node, numerator: Value, value: Value, whole: str) -> Value:
    if whole == "norm":
        value.form = "unit"
        value.points = tuple(p.moved(node) for p in numerator.points if p.value == 0)
    else:
        zeros = [point for point in numerator.points if point.value == 0 == point.trail()[0].value]
        value.points = tuple(leaves.probability_points(node)[:1]) if zeros else ()
    return value


def _bound(ranges: Ranges, node: Node) -> Value:
    source, floor, ceiling = ranges.of(node.raw[0]), node.get("min"), node.get("max")
    if node.op in ("maximum", "minimum") and source.origin is Origin.FIXED and (other := floor or ceiling):
        source = ranges.of(other)
        floor, ceiling = (node[0], None) if floor else (None, node[0])
    limits = [(ranges.of(limit), pick) for limit, pick in ((floor, max), (ceiling, min)) if limit is not None]
    value = ranges.result(node, [source, *(limit for limit, _ in limits)])
    if value.dtype in ("bool", "int64") and any(limit.typical and not _is_whole(limit.typical) for limit, _ in limits):
        value.dtype = "float32"
    low, high, points = source.low, source.high, list(source.points)
    for limit, pick in limits:
        bites = low < limit.high if pick is max else high > limit.low
        low, high = (rounded(pick(own, its), value.dtype) for own, its in ((low, limit.low), (high, limit.high)))
        if (typical := limit.typical) is None:
            both = _pairs(node, Value(points=tuple(points)), limit, pick, value.dtype)
            points = [point for point in both if point is not None]
            continue
        edge = rounded(typical.value, value.dtype)
        points = [point.moved(node, pick(point.value, edge)) for point in points]
        if bites and source.origin is not Origin.FIXED and limit.constant is not None:
            cause = Cause(Why.CLAMPED, node, f"is clamped to exactly {edge:g}")
            at_edge = [point for point in points if point.value == edge and point.events] or [event(node, edge)]
            for point in at_edge:
                if not point.cause or (point.parent and point.parent.value != edge):
                    point.cause = cause
            points += at_edge
    value.low, value.high, value.points = low, high, pruned(points)
    return value


def _hypot(ranges: Ranges, node: Node) -> Value:
    left, right = _operands(ranges, node)
    return ranges.result(node, [left, right], list(_pairs(node, left, right, math.hypot, left.dtype)))


def _comparison(ranges: Ranges, node: Node) -> Value:
    left, right = _operands(ranges, node)
    value, test = ranges.result(node, [left, right]), OPERATIONS[node.op].function
    assert test is not None
    points = list(_pairs(node, left, right, test, None))
    if node.op in ("lt", "le", "gt", "ge"):
        for own, other, order in ((left, right, 1), (right, left, -1)):
            for extreme in own.points if other.typical is None else ():
                answers = {test(*(extreme.value, end)[::order]) for end in (other.low, other.high)}
                if extreme.events and len(answers) == 1:
                    points.append(extreme.moved(node, float(answers.pop())))
    decided = {point.value for point in points if point and point.cause and point.cause.why is Why.EMPTY}
    for point in points:
        if point and point.cause and point.cause.why is not Why.EMPTY:
            point.cause = None
    if value.origin is not Origin.FIXED and value.kind is not Kind.NUMBER and not relations.is_position_test(node):
        # `a != b` and `a == b` are one event, so that a guard may be written either way.
        flipped = node.op in _OPPOSITE_TESTS
        operands = tuple(operand.identity() for operand in node.operands)
        key = node.graph.identities.setdefault(
            (_OPPOSITE_TESTS.get(node.op, node.op), operands), len(node.graph.identities)
        )
        is_inevitable = relations.always_matches_somewhere(node)
        for outcome in {0.0, 1.0} - decided:
            cause = Cause(Why.EMPTY, node, f"can be {bool(outcome)} everywhere")
            events = frozenset({(key, float(flipped != bool(outcome)))})
            points.insert(0, Point(outcome, node, events, cause, partial=is_inevitable))
    value.points = pruned(points)
    return value


def _test(ranges: Ranges, node: Node) -> Value:
    source, test = ranges.of(node.raw[0]), OPERATIONS[node.op].function
    assert test is not None
    return ranges.result(node, [source], [point.moved(node, float(test(point.value))) for point in source.points])


def _logic(ranges: Ranges, node: Node) -> Value:
    left, right = _operands(ranges, node)
    function = OPERATIONS[node.op].function
    assert function is not None
    decisive = float(node.op == "logical_or")
    points = list(_pairs(node, left, right, function, None))
    for own, other in ((left, right), (right, left)):
        is_pattern = other.origin is Origin.FIXED
        points += [p.moved(node, partial=p.partial and not is_pattern) for p in own.points if p.value == decisive]
    return ranges.result(node, [left, right], points)


FAMILIES: dict[str, Transfer] = {
    "pointwise": _pointwise,
    "even": _even,
    "power": _power,
    "arithmetic": _arithmetic,
    "bound": _bound,
    "hypot": _hypot,
    "comparison": _comparison,
    "test": _test,
    "logic": _logic,
}
