"""Ranges and events through functions of one element, and powers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

from numlint.analysis import relations
from numlint.analysis.values import Cause, Kind, Origin, Point, Value, Why, event, pruned
from numlint.ir.graph import upstream
from numlint.ir.hints import LEGAL_MAGNITUDE
from numlint.ir.kinds import Apply, Branch, GetItem, Unknown
from numlint.ir.node import Node
from numlint.ops import scalar
from numlint.ops.dtypes import FLOATS, rounded
from numlint.ops.operation import Family
from numlint.ops.table import Op

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges, Transfer

_MIXING = frozenset({Op.matmul, Op.bmm, Op.cross, Op.einsum, Op.sum, Unknown})
_LINEAR = (Family.ARITHMETIC, Family.CONTRACTION, Family.VIEW, Family.CAST, GetItem, Branch)
_MOST_TERMS = 10
_LARGEST_COSINE = 1.1  # with room for rounding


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


def widen(value: Value, size: float = 1.0) -> None:
    """Allow for an error of a few roundings at `size`, which a result near 0 does not shrink."""
    error = 8 * size * FLOATS.get(value.dtype or "", FLOATS["float32"]).eps
    value.low, value.high = value.low - error, value.high + error


def _mapped(node: Node, source: Value, function: Callable[[float], float], dtype: str | None) -> list[Point]:
    """Points through `function`. One that it makes infinite is dropped: that is this operation's own finding."""
    moved = [(point, point.moved(node, rounded(function(point.value), dtype))) for point in source.points]
    return [after for before, after in moved if math.isfinite(after.value) or not math.isfinite(before.value)]


def _with_options(node: Apply) -> Callable[[float], float] | None:
    """The operation's function of one element, given its options; None if one of them is not understood."""
    op = node.op
    assert op.function is not None
    options: dict[str, object] = {
        param: node.option(param, None) for param in op.params[1:] if param != "inplace" and node.get(param)
    }
    if node.op is Op.logit and options:
        return None
    if "decimals" in node.named or not all(
        isinstance(x, int | float) and (x > 0 or op is Op.hardtanh) for x in options.values()
    ):
        return None
    return partial(op.function, **options) if options else op.function


def _pointwise(ranges: Ranges, node: Apply) -> Value:
    op, source, function = node.op, ranges.of(node.raw[0]), _with_options(node)
    value = ranges.result(node, [source])
    if function is None:
        is_positive = node.op is Op.softplus and node.option("beta", 1) is ... and node.get("threshold") is None
        value.low, value.high = (0 if is_positive else -inf), inf
        if node.op is Op.logit and isinstance(eps := node.option("eps", None), float) and 0 < eps < 0.5:
            set_range(value, [scalar.logit(rounded(end, value.dtype)) for end in (eps, 1 - eps)], 16)
        return value
    low, high = max(source.low, op.domain[0]), min(source.high, op.domain[1])
    is_among_poles = node.op in (Op.lgamma, Op.digamma) and low < 0
    if low <= high and (op.slope or op.turns or low == high) and not is_among_poles:
        extremes = [low, high, *(turn for turn in op.turns if low < turn < high)]
        set_range(value, [function(extreme) for extreme in extremes], 0 if op.is_exact else 4)
        if op.is_rough:
            widen(value)
    elif node.op is Op.reciprocal and low >= 0:
        set_range(value, [function(high), function(low)], 2)
    floor = function(-inf) if node.op is Op.elu else op.low
    value.low = max(value.low, min(floor, rounded(floor, value.dtype)))
    value.high = min(value.high, max(op.high, rounded(op.high, value.dtype)))
    points = _mapped(node, source, function, value.dtype)
    if source.origin is not Origin.FIXED and value.kind is not Kind.NUMBER:
        if op.saturates:
            points = _saturation(node, source, points, function, value.dtype)
        elif node.op in (Op.relu, Op.relu6) and source.low < 0:
            points = [
                event(node, 0.0, Why.ZERO, "is 0 wherever its input is negative"),
                *(p for p in points if p.value),
            ]
        elif node.op is Op.exp:
            for point in points:
                if point.value == 0 and source.form == "square" and point.events and not point.cause:
                    point.because(Why.SATURATED, "underflows to exactly 0 far from its centre")
                elif point.value == 0 and point.cause and point.cause.why is Why.UNBOUNDED:
                    point.because(Why.SATURATED, "underflows to exactly 0").partial = True
            points += _underflow(ranges, node, source, value, points)
    value.points = pruned(points)
    value.form = source.form if node.op is Op.neg and source.form != "unit" else ""
    return value


def _underflow(ranges: Ranges, node: Node, source: Value, value: Value, points: list[Point]) -> list[Point]:
    """The event in which `exp` gives 0. A decay that adds up along a sequence gets there with ordinary inputs."""
    if value.low > 0 or source.low > -LEGAL_MAGNITUDE or any(point.value == 0 and point.cause for point in points):
        return []
    terms = upstream(
        node[0], stop=lambda step: step.op is not Op.neg and relations.family(step) not in _LINEAR, most=_MOST_TERMS
    )
    is_shifted = any(
        step.op is Op.log_softmax or (step.op is Op.sub and relations.shift(step) == "max") for step in terms
    )
    if any(step.op is Op.cumsum for step in terms):
        return [event(node, 0.0, Why.SATURATED, "underflows to exactly 0 once the decay has added up", partial=True)]
    if not ranges.assumptions.admits_rare_events or _is_bounded_both_ways(ranges, node[0]):
        return []
    return [event(node, 0.0, Why.SATURATED, "underflows to exactly 0 for a very negative input", partial=is_shifted)]


def is_a_tempered_cosine(ranges: Ranges, scores: Node) -> bool:
    """Whether these are cosines over a setting. In float32 their `exp` fails only for one below 0.012."""
    if scores.op is not Op.div or ranges.of(scores).dtype == "float16":
        return False
    return ranges.of(scores[0]).high < _LARGEST_COSINE and ranges.of(scores[1]).kind is Kind.NUMBER


def _is_bounded_both_ways(ranges: Ranges, scores: Node) -> bool:
    return is_a_tempered_cosine(ranges, scores) and ranges.of(scores[0]).low > -_LARGEST_COSINE


def _saturation(
    node: Node, source: Value, points: list[Point], function: Callable[[float], float], dtype: str | None
) -> list[Point]:
    edges = [rounded(edge, dtype) for edge in (function(-inf), function(inf)) if math.isfinite(edge)]
    found = [point for point in points if point.value not in edges]
    for end in (max(source.low, -LEGAL_MAGNITUDE), min(source.high, LEGAL_MAGNITUDE)):
        if (edge := rounded(function(end), dtype)) in edges:
            # Reaching 0 takes a far larger input than reaching 1, and not a whole row has one.
            found.append(event(node, edge, Why.SATURATED, f"saturates to exactly {edge:g}", partial=edge == 0))
    return found


def name_zero(point: Point) -> None:
    """A possible zero becomes evidence once its size is measured, if it is zero at its source too."""
    source = point.source
    if any(step.node.op in _MIXING for step in point.trail()[:-1]):
        return  # whatever it measures now, it is no longer a signal or a gap
    if source.value == 0 and source.node.op is Op.sub and relations.shift(source.node) != "mean":
        point.cause = Cause(Why.EQUAL, source.node, "is 0 when the two sides are equal")
    elif source.value == 0:
        point.because(Why.ZERO, "is 0 for a constant input" if source.node.op is Op.sub else "is 0 where its input is")


def magnitude(node: Node, source: Value, value: Value, function: Callable[[float], float], slack: int = 0) -> Value:
    ends = [function(source.low), function(source.high)] + [0.0] * (source.low < 0 < source.high)
    set_range(value, ends, slack)
    points = _mapped(node, source, function, value.dtype)
    for point in points:
        if point.value == 0 and point.events and not point.cause:
            name_zero(point)
    value.points = pruned(points)
    return value


def _even(ranges: Ranges, node: Apply) -> Value:
    source, function = ranges.of(node.raw[0]), node.op.function
    assert function is not None
    value = magnitude(node, source, ranges.result(node, [source]), function)
    value.form = "square" if node.op is Op.square else ""
    return value


def operands_of(ranges: Ranges, node: Node) -> tuple[Value, Value]:
    other = node.get("other")
    return ranges.of(node.raw[0]), ranges.of(other) if other else Value()


def _power(ranges: Ranges, node: Apply) -> Value:
    base, exponent = operands_of(ranges, node)
    value, power = ranges.result(node, [base, exponent]), exponent.constant
    if value.kind is not Kind.NUMBER and value.dtype not in FLOATS and not (power or 0.5).is_integer():
        value.dtype = "float32"
    if power is not None and power > 0 and power % 2 == 0:
        value.form = "square" if power == 2 else ""
        return magnitude(node, base, value, lambda x: scalar.power(x, power), 2)
    if (
        power is not None
        and (base.low > 0 or (base.low == 0 and power > 0) or not power.is_integer())
        and base.high >= 0
    ):
        set_range(value, [scalar.power(max(base.low, 0.0), power), scalar.power(base.high, power)], 4)
    elif power is not None and power > 0 and power % 2 == 1:
        set_range(value, [scalar.power(base.low, power), scalar.power(base.high, power)], 4)
    elif (number := base.constant) is not None and number > 0 and value.dtype in FLOATS:
        # torch may round the base to the tensor's dtype, and the exponent multiplies that error.
        bases = (number, rounded(number, value.dtype))
        set_range(value, [scalar.power(each, end) for each in bases for end in (exponent.low, exponent.high)], 4)
    elif base.low >= 0 and (power is None or power >= 0):
        value.low, value.high = 0, 1 if base.high <= 1 and exponent.low >= 0 else inf
    if (typical := exponent.typical) is not None:
        value.points = pruned(_mapped(node, base, lambda x: scalar.power(x, typical.value), value.dtype))
    return value


FAMILIES: dict[Family, Transfer] = {Family.POINTWISE: _pointwise, Family.EVEN: _even, Family.POWER: _power}
