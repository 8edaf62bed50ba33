"""Ranges and events through branches, `where` and masked stores, and what a test rules out."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from numlint.analysis import counting, pointwise, shaping
from numlint.analysis.relations import base, family
from numlint.analysis.values import Kind, Origin, Point, Value, Why, event, pruned
from numlint.ir.constants import truth
from numlint.ir.kinds import (
    EXCEPTION,
    And,
    Apply,
    Bounds,
    Branch,
    Builtin,
    Checked,
    Const,
    In,
    Is,
    Items,
    Name,
    Not,
    Or,
    Py,
    Store,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ops.dtypes import rounded
from numlint.ops.operation import Family
from numlint.ops.table import Op

if TYPE_CHECKING:
    from numlint.analysis.ranges import Ranges, Transfer

_THRESHOLDS = (Op.lt, Op.le, Op.gt, Op.ge, Op.eq, Op.isclose)


def outcome(ranges: Ranges, test: Node, point: Point) -> bool | None:
    """What `test` gives when the point's event happens; None if the event does not bear on it."""
    test = test.settled()
    if isinstance(test, Not):
        inner = outcome(ranges, test.raw[0], point)
        return None if inner is None else not inner
    if isinstance(test, (And, Or, Branch)):
        options = test.raw
        if isinstance(test, Branch):
            taken = next((holds for choice, holds in point.choices if choice.identity() == options[0].identity()), None)
            if taken is None:
                taken = outcome(ranges, options[0], point)
            options = options[1:] if taken is None else [options[1 if taken else 2]]
            if taken is not None and (known := truth(options[0])) is not None:
                return known
        found = {outcome(ranges, option, point) for option in options} - {None}
        decisive = isinstance(test, Or)
        return decisive if decisive in found else next(iter(found), None)
    if isinstance(test, Checked):
        return outcome(ranges, test.raw[0], point)
    if isinstance(test, In) and _is_equal_nowhere(point, test):
        return False
    if isinstance(test, In) and (sought := ranges.of(test.raw[0]).constant) is not None:
        held = (other for other in ranges.of(test.raw[1]).points if not other.events.isdisjoint(point.events))
        return next((other.value == sought for other in held), None)
    if isinstance(test, (Is, In, Const)) or (
        isinstance(test, Builtin) and test.function not in (Py.ANY, Py.ALL, Py.BOOL, Py.INT)
    ):
        return None
    if family(test) is Family.COMPARISON and _are_equal_in(point, test):
        return test.op not in (Op.ne, Op.lt, Op.gt)
    empty = ranges.of(test).empty
    if empty and counting.is_of_a_list(empty) and not isinstance(test, Apply) and empty.events <= point.events:
        return False  # a list without items
    related = [other for other in ranges.of(test).points if not other.events.isdisjoint(point.events)]
    closest = max(related, key=lambda other: other.events <= point.events, default=None)
    return None if closest is None else bool(closest.value)


def _is_equal_nowhere(point: Point, membership: Node) -> bool:
    """For `item in tensor`: whether the point's event is that `tensor == item` holds nowhere."""
    source = point.source
    if source.node.op not in (Op.eq, Op.ne) or source.value != (source.node.op is Op.ne):
        return False
    return {*map(Node.identity, source.node.operands)} == {*map(Node.identity, membership.operands)}


def _are_equal_in(point: Point, comparison: Node) -> bool:
    """Whether the point's event is that the difference of the two compared values is 0."""
    if any(isinstance(side, Const) for side in comparison.args) or (source := point.source).node.op is not Op.sub:
        return False
    first, second = ({base(side).identity() for side in node.args[:2]} for node in (comparison, source.node))
    return source.value == 0 and first == second and len(first) == 2


def _affirmed(test: Node, holds: bool) -> tuple[int, bool]:
    test = test.settled()
    return _affirmed(test[0], not holds) if isinstance(test, Not) else (test.identity(), holds)


def excludes(ranges: Ranges, test: Node, holds: bool, point: Point) -> bool:
    """Whether the point's event cannot happen where `test` is `holds`."""
    if any(_affirmed(*choice) == _affirmed(test, not holds) for choice in point.choices):
        return True
    return bool(point.events) and outcome(ranges, test, point) == (not holds)


def select(ranges: Ranges, node: Node) -> Value:
    test = node[0]
    known = truth(test)
    if known is None:
        known = ranges.assumptions.outcome(test)
    if known is not None:
        return ranges.of(node.raw[1 if known else 2])
    if isinstance(test, Unknown) and test.called == EXCEPTION:
        handled, normal = ranges.of(node[1]), ranges.of(node[2])
        return replace(normal, low=min(normal.low, handled.low), high=max(normal.high, handled.high))
    options = [
        (holds, ranges.of(option)) for holds, option in ((True, node[1]), (False, node[2])) if not option.is_none
    ]
    passing = {
        holds: [p for p in (*value.points, *filter(None, [value.empty])) if not excludes(ranges, test, holds, p)]
        for holds, value in options
    }
    sides = []
    for holds, value in options:
        # An event that comes through either branch does not depend on which is taken.
        either_way = {(point.value, point.events) for point in passing.get(not holds, ())}
        moved = {point: point.moved(node) for point in passing[holds]}
        for point in moved.values():
            if (point.value, point.events) not in either_way:
                point.choices |= {(test, holds)}
        empty = moved.pop(value.empty, None) if value.empty else None
        sides.append(replace(value, points=tuple(moved.values()), empty=empty))
    value = ranges.union(node, sides)
    if value.kind is Kind.FOREIGN and any(side.kind is Kind.TENSOR for side in sides):
        value.kind = Kind.TENSOR
    return value


def checked(ranges: Ranges, node: Node) -> Value:
    value = ranges.of(node.raw[0])
    return replace(value, points=tuple(p for p in value.points if not (p.cause and excludes(ranges, node[1], True, p))))


def _is_threshold_event(point: Point) -> bool:
    """For one comparison's outcome to fill a row of a `where`, the condition would have to hold all along it too."""
    return point.cause is not None and point.cause.why is Why.EMPTY and point.source.node.op in _THRESHOLDS


def _masked(ranges: Ranges, node: Node, mask: Node, where_set: Node, elsewhere: Node) -> Value:
    selector, sides = ranges.of(mask), [ranges.of(where_set), ranges.of(elsewhere)]
    value = ranges.union(node, sides)
    if node.op is not Op.where:
        value.dtype = sides[1].dtype
    value.dtype = value.dtype or "float32"
    value.kind = max(sides[1].kind, selector.kind) if isinstance(node, Store) else Kind.TENSOR
    value.low, value.high = rounded(value.low, value.dtype), rounded(value.high, value.dtype)
    value.origin, value.form = max(value.origin, selector.origin), ""
    value.empty = sides[1].empty
    value.has_gradient = value.has_gradient and not node.context.no_grad
    points: list[Point] = []
    for holds, side, other in ((True, sides[0], sides[1]), (False, sides[1], sides[0])):
        if (fill := side.typical) is not None:
            taken = [p for p in selector.points if bool(p.value) == holds and p.cause and not p.partial]
            filled = rounded(fill.value, value.dtype)
            if math.isfinite(filled):
                # Clearing what falls below a threshold is not meant to clear everything.
                taken = [point for point in taken if point.source.node.op not in _THRESHOLDS]
            fills = [p.moved(node, filled) for p in taken] or [
                fill.moved(node, filled, partial=True) if math.isfinite(filled) else event(node, filled, partial=True)
            ]
            points += [replace(point, choices=point.choices | fill.choices) for point in fills]
        # Filling in a non-zero number is how authors guard a zero, even where the mask's link to it is out of view.
        guard = other.typical
        is_guarded = (
            guard is not None
            and guard.value != 0
            and math.isfinite(guard.value)
            and selector.origin is not Origin.FIXED
        )
        for point in side.points:
            if (
                (point.events or point.partial)
                and not excludes(ranges, mask, holds, point)
                and not (is_guarded and point.value <= 0 and math.isfinite(point.value))
            ):
                keeps_row = selector.origin is not Origin.FIXED or (guard is not None and guard.value == point.value)
                keeps_row &= not (holds and side.dtype != "bool" and _is_threshold_event(point))
                points.append(point.moved(node, partial=point.partial or not keeps_row))
    value.points = pruned(points)
    return value


def _choice(ranges: Ranges, node: Apply) -> Value:
    params = ("condition", "input", "other") if node.op is Op.where else ("mask", "value", "input")
    mask, where_set, elsewhere = map(node.get, params)
    if mask is None or where_set is None or elsewhere is None:
        return ranges.result(node, [])
    return _masked(ranges, node, mask, where_set, elsewhere)


def store(ranges: Ranges, node: Node) -> Value:
    target, index, stored = node.args
    parts = index.args if isinstance(index, Items) else [index]
    mask = next((p for p in parts if not isinstance(p, (Const, Bounds, Name)) and shaping.is_mask(ranges, p)), None)
    if mask is not None:
        return _masked(ranges, node, mask, stored, target)
    old, new = ranges.of(target), ranges.of(stored)
    value = ranges.union(node, [old, new])
    value.dtype, value.kind, value.empty = old.dtype, old.kind, None
    # The new elements may well have replaced the old ones that were at fault.
    kept = [
        point
        for point in old.points
        if not point.cause or point.cause.why is Why.EMPTY or not math.isfinite(point.value)
    ]
    value.points = pruned(
        point.moved(node, partial=point.value != new.constant)
        for point in (*kept, *new.points)
        if point.events or not math.isfinite(point.value)
    )
    if new.constant:
        value.points = tuple(point for point in value.points if point.value != 0)
    return value


def _repair(ranges: Ranges, node: Apply) -> Value:
    source = ranges.of(node.raw[0])
    value = ranges.result(node, [source], [point.moved(node) for point in source.points if math.isfinite(point.value)])
    fills = [ranges.of(fill) for fill in node.operands[1:] if not fill.is_none]
    pointwise.set_range(value, [0.0, *(end for each in (source, *fills) for end in (each.low, each.high))])
    return value


FAMILIES: dict[Family, Transfer] = {Family.CHOICE: _choice, Family.REPAIR: _repair}
