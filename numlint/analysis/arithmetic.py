"""Ranges and events through elementwise operations on two operands."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from numlint.analysis import relations, stock_values
from numlint.analysis.pointwise import magnitude, operands_of, set_range
from numlint.analysis.values import Cause, Kind, Origin, Point, Value, Why, event, pruned
from numlint.ir.hints import LEGAL_MAGNITUDE, Hint, Role
from numlint.ir.kinds import Apply, Const, GetItem, Input, Unknown
from numlint.ir.node import Node
from numlint.ops.dtypes import FLOATS, WHOLE, rounded
from numlint.ops.operation import Family, Operation
from numlint.ops.table import Op

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges, Transfer


_ROUNDED_BELOW_ZERO = -1e-4
_OVERSHOOTING = (Why.SIGNED, Why.SCALED)


def pairs(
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
                if a.value != 0 or b.value != 0 or function is not operator.add:
                    continue
                possible = a.joined(b, node, 0.0)
                if possible is not None and not _is_matching_prediction(*sorted((a, b), key=lambda p: not p.cause)):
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


def _is_matching_prediction(evident: Point, possible: Point) -> bool:
    """Where a target is empty, a right prediction is too."""
    return evident.source.node.suggests(Hint.TARGET) and possible.source.node.suggests(Hint.PREDICTION)


def _absorbing(node: Node, op: Operation, left: Value, right: Value) -> Iterator[Point]:
    """The points of one operand that decide the result whatever the other holds."""
    for position, (own, other) in enumerate(((left, right), (right, left))):
        if other.typical is not None:
            continue
        for point in own.points:
            if not point.events and math.isfinite(point.value):
                continue
            is_large = abs(point.value) >= LEGAL_MAGNITUDE
            if op in (Op.add, Op.sub):
                if is_large:
                    yield point.moved(node, -point.value if position and op is Op.sub else None)
                elif point.cause and point.cause.why in _OVERSHOOTING and other.origin is Origin.FIXED and op is Op.add:
                    yield point.moved(node)
            elif (op is Op.mul or position == 0) and (
                point.value == 0 or (is_large and other.low >= 0 and other.high > 1)
            ):
                if op is Op.div and any(p.value == 0 and p.events and p.events <= point.events for p in other.points):
                    continue  # 0/0, which is the division's own finding
                # Multiplying by a fixed pattern can remove the elements that kept a row from being all zero.
                clears = other.origin is Origin.FIXED and other.dtype == "bool"
                yield point.moved(node, partial=point.partial and not clears)


def _as_met(operand: Value, result: Value) -> Value:
    """An operand's range once it meets a tensor, which rounds a Python number to float32: `1 + 1e-9` is then 1."""
    if operand.kind is not Kind.NUMBER or result.dtype in (None, "float64"):
        return operand
    ends = (operand.low, operand.high, rounded(operand.low, "float32"), rounded(operand.high, "float32"))
    return Value(min(ends), max(ends)) if operand.low <= operand.high else operand


def _span(op: Operation, left: Value, right: Value) -> list[float]:
    if op is Op.add:
        return [left.low + right.low, left.high + right.high]
    if op is Op.sub:
        return [left.low - right.high, left.high - right.low]
    if op is Op.mul:
        return [a * b if a and b else 0.0 for a in (left.low, left.high) for b in (right.low, right.high)]
    function = op.function
    assert function is not None
    if right.low > 0 or right.high < 0:
        ends = [function(a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
        if not any(map(math.isnan, ends)):
            return ends
    if right.low >= 0 and left.low >= 0:
        return [0.0, inf]
    return [-inf, 0.0] if right.low >= 0 and left.high <= 0 else [-inf, inf]


def step(node: Node, op: Operation, left: Value, right: Value, result: Value) -> Value:
    """`op` of two values, as one of the steps in which `node` computes a value like `result`."""
    assert op.function is not None
    points = [*pairs(node, left, right, op.function, result.dtype), *_absorbing(node, op, left, right)]
    value = replace(result, low=-inf, high=inf, points=pruned(points))
    set_range(value, _span(op, _as_met(left, result), _as_met(right, result)), 2)
    if value.dtype in FLOATS:  # a kernel may keep the step in a wider dtype, where it does not overflow
        largest = FLOATS[value.dtype].max
        value.low, value.high = min(value.low, largest), max(value.high, -largest)
    return value


def _arithmetic(ranges: Ranges, node: Apply) -> Value:
    left, right = operands_of(ranges, node)
    value, function = ranges.result(node, [left, right]), node.op.function
    assert function is not None
    if value.kind is not Kind.NUMBER and value.dtype in WHOLE:
        is_fractional = any(v.kind is Kind.NUMBER and v.typical and not _is_whole(v.typical) for v in (left, right))
        if is_fractional:
            value.dtype = "float32"
        elif value.dtype == "bool" and Kind.NUMBER in (left.kind, right.kind):
            value.dtype = "int64"
    if "alpha" in node.named:
        return step(node, node.op, left, step(node, Op.mul, right, ranges.of(node.named["alpha"]), value), value)
    if (shown := relations.straight_through(node)) is not None:
        return replace(ranges.of(shown), has_gradient=value.has_gradient)
    if node.op is Op.mul and node.raw[0].identity() == (node.get("other") or node).identity():
        value.form = "square"
        return magnitude(node, left, value, lambda x: x * x)
    is_exact = (
        value.dtype not in ("float16", "bfloat16")
        and node.op in (Op.add, Op.sub)
        and (
            left.dtype == right.dtype
            or all(rounded(end, value.dtype) == end for v in (left, right) for end in (v.low, v.high))
        )
    )
    set_range(
        value,
        _span(node.op, _as_met(left, value), _as_met(right, value)),
        0 if is_exact or node.op is Op.floor_divide else 2,
    )
    if value.high < 0 and node.option("rounding_mode", "floor") != "floor":
        value.high += 1  # it may round toward zero
    points = [*pairs(node, left, right, function, value.dtype), *_absorbing(node, node.op, left, right)]
    if node.op is Op.sub:
        points = _difference(node, left, right, value, points)
    elif node.op is Op.add:
        value.form = "square" if left.form == right.form == "square" else ""
        if {left.form, right.form} == {"square", "product"} and relations.has_negative_term(node):
            points = cancellation(node)
    elif node.op is Op.div and (whole := relations.normaliser(node)) is not None:
        return _normalised(node, left, value, whole)
    elif node.op is Op.div and left.form == "product" and relations.is_cosine(node):
        points = [*stock_values.cosine_points(node, value.dtype)]
    elif Kind.NUMBER in (left.kind, right.kind):
        scaled = left if right.kind is Kind.NUMBER else right
        value.form = scaled.form if scaled.form != "unit" and (node.op is Op.mul or scaled is left) else ""
    elif node.op is Op.mul:
        is_weighted_square = "square" in (left.form, right.form) and min(left.low, right.low) >= 0
        is_weighted_square |= len(node.raw) == 2 and relations.is_weighted_square(node)
        value.form = "aligned" if left.form == right.form == "unit" else "square" if is_weighted_square else "product"
    value.points = pruned(_of_a_product(node, left, right, points) if node.op is Op.mul else points)
    return value


def _of_a_product(node: Node, left: Value, right: Value, points: list[Point | None]) -> list[Point | None]:
    return [*padded_rows(node, left), *points, *_stretched(node, left, right), *_stretched(node, right, left)]


def _stretched(node: Node, squashed: Value, scale: Value) -> list[Point]:
    """The event in which a setting of unknown size takes a saturated `tanh` past 1, as an action's range does."""
    if scale.origin is not Origin.FIXED or scale.high < inf or squashed.high > 1:
        return []
    ends = [p for p in squashed.points if p.value == 1 and p.cause and p.cause.node.op is Op.tanh]
    return [point.moved(node, 2.0).because(Why.SCALED, "goes past 1 if its scale is above 1") for point in ends]


def padded_rows(node: Node, mask: Value) -> list[Point]:
    """A mask times its own transpose: one padded position empties a whole row."""
    is_mask = (
        mask.low >= 0
        and mask.high <= 1
        and (mask.dtype == "bool" or relations.base(node[0], Family.PADDING).role is Role.MASK)
    )
    is_outer = is_mask and mask.origin is not Origin.FIXED and relations.is_outer_square(node)
    return [event(node, 0.0, Why.EMPTY, "is 0 along the whole row of a padded position")] if is_outer else []


def _is_whole(point: Point) -> bool:
    return isinstance(point.node.value, int) if isinstance(point.node, Const) else point.value.is_integer()


def cancellation(node: Node) -> list[Point | None]:
    return [
        event(node, _ROUNDED_BELOW_ZERO, Why.ROUNDING, "cancels, and can round to below 0"),
        event(node, 0.0, Why.EQUAL, "is 0 for equal or constant inputs"),
    ]


def _difference(node: Node, left: Value, right: Value, value: Value, points: list[Point | None]) -> list[Point | None]:
    """The points of a subtraction whose operands are related. It narrows the range of `value` too."""
    if node.operands[-1].op is Op.detach and node.operands[-1][0].identity() == node[0].identity():
        value.low = value.high = 0
        return [Point(0.0, node)]
    if relations.is_step_of_running_total(node):
        return []  # the steps of a running total are its terms, of which nothing is kept
    if right.constant == 1 and relations.can_be_one(node[0]):
        return [
            p.because(Why.SINGLE, "is 0 for a size of one") if p and p.value == 0 and p.events else p for p in points
        ]
    if relations.counts_the_rest(node):
        everything = next(
            (p for p in right.points if p.value == 1 and p.parent and p.parent.cause and not p.parent.partial), None
        )
        return [everything and everything.moved(node, 0.0).because(Why.EMPTY, "is 0 when all are counted out"), *points]
    if relations.base(node.operands[-1]).op is Op.eye:
        # Taking the diagonal away removes what kept each row from being all zero.
        return [point.moved(node, partial=False) for point in left.points if point.value == 0]
    if (sign := relations.sign_of_shift(node)) > 0:
        value.low = max(value.low, 0)
    elif sign < 0:
        value.high = min(value.high, 0)
    return _shifted(node, left, right, value, points)


def _shifted(node: Node, left: Value, right: Value, value: Value, points: list[Point | None]) -> list[Point | None]:
    """The points of a subtraction by what is subtracted: a maximum, a mean, a square, or another input."""
    shift = relations.shift(node)
    if shift == "range":
        is_data = min(left.origin, right.origin) is not Origin.FIXED and not relations.are_given_limits(node)
        return [event(node, 0.0, Why.FLAT, "is 0 for a constant input")] if is_data else []
    if shift == "max":
        return [p.moved(node, partial=True) for p in left.points if p.value <= -LEGAL_MAGNITUDE]
    if shift == "min":
        return [event(node, 0.0, Why.FLAT, "is 0 at the minimum, and everywhere for a constant input")]
    if left.form == "square" and right.form in ("square", "product") and left.origin is not Origin.FIXED:
        factor = relations.factor(node.operands[-1])
        # A fraction of the squared mean leaves some of the mean square, and a discriminant is not a spread.
        return [] if 0 < factor < 1 or abs(factor) == 4 else cancellation(node)
    if shift == "union" and min(left.low, right.low) >= 0:
        return [*(point.moved(node) for point in left.points if point.value == 0), *points]
    if shift == "mean" and left.origin is Origin.DATA:
        flat = event(node, 0.0)
        return [flat, *(point for point in points if point and point.value)]
    if min(left.origin, right.origin) is Origin.FIXED or Kind.NUMBER in (left.kind, right.kind):
        return points
    if _is_between_chosen_pairs(node):
        return [point for point in points if point and point.value]
    if max(left.origin, right.origin) is Origin.DATA and value.low <= 0 <= value.high and shift != "union":
        why = Why.EQUAL if relations.is_extent(node) else None
        return [
            event(node, 0.0, why, "is 0 when the two sides are equal"),
            *(p for p in points if p and (p.value or (p.cause and p.cause.why is Why.SATURATED))),
        ]
    return points


def _is_between_chosen_pairs(difference: Node) -> bool:
    """`x[i] - x[j]`, where unseen code made the pairs. Whether it keeps a point from itself is not known."""
    indices = [side[1] for side in difference.args if isinstance(side, GetItem)]
    return len(indices) == 2 and all(isinstance(relations.base(index), Unknown) for index in indices)


def _normalised(node: Node, numerator: Value, value: Value, whole: Operation) -> Value:
    if whole is Op.norm:
        value.form = "unit"
        value.points = tuple(p.moved(node) for p in numerator.points if p.value == 0)
    else:
        zeros = [point for point in numerator.points if point.value == 0 == point.source.value]
        value.points = (
            tuple(stock_values.probability_points(node)[:1])
            if zeros and isinstance(relations.base(node[0]), Input)
            else ()
        )
    return value


def _bound(ranges: Ranges, node: Apply) -> Value:
    source, floor, ceiling = ranges.of(node.raw[0]), node.get("min"), node.get("max")
    if node.op in (Op.maximum, Op.minimum) and source.origin is Origin.FIXED and (other := floor or ceiling):
        source = ranges.of(other)
        floor, ceiling = (node[0], None) if floor else (None, node[0])
    limits = [(ranges.of(limit), pick) for limit, pick in ((floor, max), (ceiling, min)) if limit is not None]
    value = ranges.result(node, [source, *(limit for limit, _ in limits)])
    if value.dtype in WHOLE and any(limit.typical and not _is_whole(limit.typical) for limit, _ in limits):
        value.dtype = "float32"
    low, high, points = source.low, source.high, list(source.points)
    for limit, pick in limits:
        bites = low < limit.high if pick is max else high > limit.low
        low, high = (rounded(pick(own, its), value.dtype) for own, its in ((low, limit.low), (high, limit.high)))
        if node.spelling in ("fmax", "fmin"):  # where one side is NaN, these give the other
            low, high = min(source.low, limit.low), max(source.high, limit.high)
        if (typical := limit.typical) is None:
            both = pairs(node, Value(points=tuple(points)), limit, pick, value.dtype)
            points = [point for point in both if point is not None]
            continue
        edge = rounded(typical.value, value.dtype)
        points = [point.moved(node, pick(point.value, edge)) for point in points]
        bites = bites and not relations.is_enclosing_extent(node[0])
        if bites and source.origin is not Origin.FIXED and limit.constant is not None and abs(edge) < LEGAL_MAGNITUDE:
            cause = Cause(Why.CLAMPED, node, f"is clamped to exactly {edge:g}")
            at_edge = [point for point in points if point.value == edge and point.events] or [
                event(node, edge, partial=True)
            ]
            for point in at_edge:
                if not point.cause or (
                    point.parent and point.parent.value != edge and (point.parent.value or abs(edge) > 1e-3)
                ):
                    point.cause = cause
            points += at_edge
    value.low, value.high, value.points = low, high, pruned(points)
    return value


def _hypot(ranges: Ranges, node: Apply) -> Value:
    left, right = operands_of(ranges, node)
    return ranges.result(node, [left, right], list(pairs(node, left, right, math.hypot, left.dtype)))


FAMILIES: dict[Family, Transfer] = {Family.ARITHMETIC: _arithmetic, Family.BOUND: _bound, Family.HYPOT: _hypot}
