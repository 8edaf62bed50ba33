"""Events through comparisons and logic, which is how masks are made and guards are read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from numlint.analysis import relations
from numlint.analysis.arithmetic import padded_rows, pairs
from numlint.analysis.pointwise import operands_of
from numlint.analysis.values import Cause, Kind, Origin, Point, Value, Why, pruned
from numlint.ir.kinds import Apply, Const
from numlint.ir.node import Node
from numlint.ops.dtypes import INTEGERS
from numlint.ops.operation import Family
from numlint.ops.table import Op

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges, Transfer


_ORDERS = (Op.lt, Op.le, Op.gt, Op.ge)
_OPPOSITE_TESTS = {Op.ne: Op.eq, Op.ge: Op.lt, Op.le: Op.gt}


def _comparison(ranges: Ranges, node: Apply) -> Value:
    left, right = operands_of(ranges, node)
    value, test = ranges.result(node, [left, right]), node.op.function
    assert test is not None
    points = list(pairs(node, left, right, test, None))
    if node.op in _ORDERS:
        for own, other, order in ((left, right, 1), (right, left, -1)):
            for extreme in own.points if other.typical is None else ():
                answers = {test(*(extreme.value, end)[::order]) for end in (other.low, other.high)}
                if extreme.events and len(answers) == 1:
                    points.append(extreme.moved(node, float(answers.pop())))
    if node.op is Op.gt and right.typical is None:
        # A threshold on a count is not negative.
        points += [
            p.moved(node)
            for p in left.points
            if p.value == 0 and p.cause and p.cause.why is Why.EMPTY and p.node.op is Op.sum
        ]
    decided = {point.value for point in points if point and point.cause and point.cause.why is Why.EMPTY}
    for point in points:
        if point and point.cause and point.cause.why is not Why.EMPTY:
            point.cause = None
    if value.origin is not Origin.FIXED and value.kind is not Kind.NUMBER and not relations.is_position_test(node):
        # `a != b` and `a == b` are one event, so that a guard may be written either way.
        flipped = node.op in _OPPOSITE_TESTS
        operands = tuple(operand.identity() for operand in node.operands)
        key = node.graph.number((_OPPOSITE_TESTS.get(node.op, node.op), operands))
        is_inevitable = relations.always_matches_somewhere(node)
        for outcome in {0.0, 1.0} - decided:
            cause = Cause(Why.EMPTY, node, f"can be {bool(outcome)} everywhere")
            events = frozenset({(key, float(flipped != bool(outcome)))})
            # Where an all-zero operand gives this outcome too, a guard against that one covers both.
            if right.constant in (0, 1) and test(0, right.constant) == outcome and not outcome:
                events = events.union(*(p.events for p in left.points if _is_plain_zero(p)))
            points.insert(0, Point(outcome, node, events, cause, partial=is_inevitable))
    value.points = pruned(points)
    return value


def _is_plain_zero(point: Point) -> bool:
    return point.value == 0 and not point.partial and len(point.events) == 1 and point.cause is None


def bounds_set_by(ranges: Ranges, mask: Node, tensor: Node, holds: bool = True) -> Iterator[tuple[bool, float]]:
    """Each constant that bounds the tensor's elements where the mask is `holds`, after whether it is a floor."""
    if mask.op is Op.logical_not and ranges.of(mask).dtype == "bool":
        yield from bounds_set_by(ranges, mask[0], tensor, not holds)
    elif mask.op is (Op.logical_and if holds else Op.logical_or):
        for part in mask.args:
            yield from bounds_set_by(ranges, part, tensor, holds)
    elif mask.op in _ORDERS and len(mask.raw) == 2:
        for position, (subject, limit) in enumerate((mask.args, mask.args[::-1])):
            if subject.identity() == tensor.identity() and (bound := ranges.of(limit).constant) is not None:
                is_greater = mask.op in (Op.gt, Op.ge)
                yield (is_greater == holds) == (position == 0), bound


def _is_integer(ranges: Ranges, operand: Node) -> bool:
    dtype = ranges.of(operand).dtype
    if isinstance(operand, Const):
        return type(operand.value) is int
    return dtype in INTEGERS or (dtype != "bool" and ranges.assumptions.may_be_integer(operand))


def _on_integers(ranges: Ranges, node: Node) -> Value | None:
    """The value of `~`, `&` or `|` where they act on an integer's bits; None where they are logic."""
    if not node.traits.name.startswith("logical") or node.spelling.startswith("logical"):
        return None
    operands = [ranges.of(operand) for operand in node.args]
    integers = [ranges.of(operand) for operand in node.args if _is_integer(ranges, operand)]
    are_flags = node.op is not Op.logical_not and all(value.low >= 0 and value.high <= 1 for value in integers)
    if not integers or are_flags:
        return None
    return replace(ranges.result(node, operands), low=-inf, high=inf, dtype="int64")


def _test(ranges: Ranges, node: Apply) -> Value:
    source, test = ranges.of(node.raw[0]), node.op.function
    assert test is not None
    if (bits := _on_integers(ranges, node)) is not None:
        return bits
    return ranges.result(node, [source], [point.moved(node, float(test(point.value))) for point in source.points])


def _logic(ranges: Ranges, node: Apply) -> Value:
    left, right = operands_of(ranges, node)
    function = node.op.function
    if (bits := _on_integers(ranges, node)) is not None:
        return bits
    if function is None:
        return ranges.result(node, [left, right])
    decisive = float(node.op is Op.logical_or)
    points = list(pairs(node, left, right, function, None))
    for own, other in ((left, right), (right, left)):
        is_pattern = other.origin is Origin.FIXED
        points += [p.moved(node, partial=p.partial and not is_pattern) for p in own.points if p.value == decisive]
    return ranges.result(node, [left, right], points if decisive else [*padded_rows(node, left), *points])


FAMILIES: dict[Family, Transfer] = {Family.COMPARISON: _comparison, Family.TEST: _test, Family.LOGIC: _logic}
