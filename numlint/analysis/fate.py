"""Follow a bad value forward: does it leave the function, is it masked first, and does a gradient come back?"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from numlint.analysis import rows, shaping
from numlint.analysis.ranges import Ranges
from numlint.analysis.relations import base, family, picks_by_content
from numlint.analysis.values import Point
from numlint.ir.control import conditions
from numlint.ir.densities import Evaluation, Made
from numlint.ir.graph import upstream
from numlint.ir.kinds import (
    CHANGED,
    After,
    Bounds,
    Branch,
    Builtin,
    Checked,
    Const,
    Deferred,
    Exit,
    Finfo,
    GetItem,
    In,
    Input,
    Is,
    Items,
    Name,
    Not,
    Object,
    Partial,
    Py,
    Refilled,
    Sink,
    Store,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ops.distributions import Method, Need
from numlint.ops.dtypes import DTYPES, INTEGERS
from numlint.ops.operation import Family
from numlint.ops.table import FILLED, Op

_EXITS = frozenset({Sink, Unknown, Made, Object, Partial})
_NO_VALUE = frozenset(
    {Family.SIZE, Family.COMPARISON, Family.TEST, Family.LOGIC, Family.PROGRESSION, Not, Is, In, Bounds, Finfo}
)


@dataclass
class Fate:
    escapes: bool = False  # the value is returned, stored or passed on
    enters_softmax: bool = False  # as -inf, which is harmless unless it fills a row
    masked_by: Node | None = None
    mask: Node | None = None  # with which the code drops, or tries to drop, some of the result
    kept_if: bool = True  # the mask's value where the result is kept
    is_expected: bool = False  # the code tests the result for NaN or Inf, and does more than raise
    is_dropped: bool = False  # its only use is on a branch that the event does not take


def is_exit(node: Node) -> bool:
    """Whether a value that gets here is returned, stored or passed on."""
    return node.op in _EXITS and node.called != CHANGED


def carries_value(user: Node, operand: Node) -> bool:
    """Whether `user`'s elements come from `operand`'s, rather than from its shape or from a test of it."""
    kind = family(user)
    if kind in _NO_VALUE or user.traits.gives_positions or user.op is Method.construction:
        return False
    if isinstance(user, Builtin):
        return user.function not in (Py.DTYPE, Py.DEVICE, Py.ISINSTANCE, Py.IS_TENSOR, Py.BOOL, Py.FINFO)
    if kind is Family.CREATION:
        return user.op in FILLED and user.get("fill_value") is operand
    if kind is Family.OVERWRITE:
        return user[0] is not operand
    if shaping.is_positions(user):
        return False
    if kind is Family.CAST or user.traits.name.endswith("_as") or isinstance(user, (GetItem, Checked, After)):
        return user[0] is operand
    if user.op in (Branch, Op.where):
        return any(option is operand for option in user.operands[1:])
    return not isinstance(user, Refilled)


def onward(node: Node) -> list[Node]:
    return [user for user in node.graph.users(node) if carries_value(user, node)]


def is_finiteness_test(node: Node) -> bool:
    if family(node) is Family.TEST:
        return node.op is not Op.logical_not
    if family(node) is not Family.COMPARISON or len(node.raw) != 2:
        return False
    limit = node[1].literal()
    return node[0].identity() == node[1].identity() or (isinstance(limit, float) and math.isinf(limit))


def mask_of(ranges: Ranges, user: Node) -> Node | None:
    """The mask by which `user` drops some of its operand's elements."""
    if family(user) in (Family.CHOICE, Family.SELECTION):
        return user.get("condition" if user.op is Op.where else "mask")
    if isinstance(user, (Store, GetItem)):
        parts = user[1].args if isinstance(user[1], Items) else [user[1]]
        return next((p for p in parts if not isinstance(p, (Const, Bounds, Name)) and shaping.is_mask(ranges, p)), None)
    return None


def _keeps_where_true(user: Node, operand: Node) -> bool:
    if user.op is Op.where:
        return user.get("input") is operand
    return (user[0] is operand) != (user.op in (Op.masked_fill, Store))


def _shares_source(first: Node, second: Node) -> bool:
    return not {*upstream(first, most=4)}.isdisjoint(step for step in upstream(second, most=4) if step.op is Op.exp)


def passed_through(ranges: Ranges, user: Node, operand: Node, bad: float) -> float:
    """What becomes of the bad value in `user`."""
    kind = family(user)
    if kind is Family.REPAIR or (
        math.isnan(bad) and kind in (Family.SUM, Family.MEAN) and user.spelling.startswith("nan")
    ):
        return 0.0
    if (kind is Family.CAST and ranges.of(user).dtype in INTEGERS) or _is_pythons_int(user):
        return 0.0
    if math.isnan(bad):
        return 0.0 if kind is Family.BOUND and user.spelling in ("fmax", "fmin") else bad
    if kind is Family.POINTWISE and (function := user.traits.function):
        return function(bad)
    if kind is Family.BOUND:
        limit = user.get("max" if bad > 0 else "min")
        return 0.0 if limit is not None else bad
    if user.op is Op.div and user[0] is not operand and not _shares_source(user[0], operand):
        return 0.0
    if user.op in (Op.min, Op.amin) and bad > 0:
        return 0.0
    if user.op in (Op.mul, Op.sub, Op.div):
        other = ranges.of(user.operands[0] if user[0] is not operand else user.operands[-1])
        flips = user[0] is not operand if user.op is Op.sub else other.high < 0
        return -bad if flips else bad if user.op is Op.sub or other.typical else math.nan
    return bad


def _is_pythons_int(node: Node) -> bool:
    return isinstance(node, Builtin) and node.function is Py.INT


def fate_of(ranges: Ranges, node: Node, bad: float, point: Point | None = None) -> Fate:
    """What becomes of the node's bad value. With the `point` that makes it, only on the branches that it takes."""
    fate, pending, seen = Fate(), [(node, bad)], {node}
    while pending:
        current, value = pending.pop()
        tests = [user for user in current.graph.users(current) if is_finiteness_test(user)]
        fate.is_expected |= any(not test.site.only_checks for test in tests)
        for user in onward(current):
            if user in seen or _is_tested_away(ranges, user, current, value):
                continue
            if point is not None and _is_not_taken(ranges, user, current, point):
                fate.is_dropped |= current is node and onward(node) == [user]
                continue
            seen.add(user)
            if value == -math.inf and _skips_masked_scores(user):
                fate.enters_softmax, fate.masked_by = True, fate.masked_by or user
            elif is_exit(user):
                fate.escapes |= not _is_skipped_when_bad(user, seen)
            elif isinstance(user, Branch) and _tests_finiteness(user[0], seen):
                continue  # unlike `where`, an `if` leaves no gradient to the side that it drops
            elif _is_read_by_content(user):
                fate.masked_by = fate.masked_by or user
            elif (mask := mask_of(ranges, user)) is not None and not (
                isinstance(user, Store) and user[2] is current and isinstance(user[0], Store)
            ):
                if fate.masked_by is None:
                    fate.masked_by, fate.mask, fate.kept_if = user, mask, _keeps_where_true(user, current)
            elif math.isfinite(after := passed_through(ranges, user, current, value)):
                fate.masked_by = fate.masked_by or user
                fate.is_expected |= family(user) in (Family.REPAIR, Family.SUM, Family.MEAN)
            else:
                pending.append((user, after))
                factors = [other for other in user.args if other is not current] if user.op is Op.mul else []
                fate.mask = fate.mask or next(
                    (other for other in factors if family(base(other)) is Family.COMPARISON), None
                )
    return fate


def _is_not_taken(ranges: Ranges, user: Node, operand: Node, point: Point) -> bool:
    """Whether the point's event rules out the branch on which `user` reads `operand`."""
    if isinstance(user, Branch) and user[1] is not user[2]:
        return rows.excludes(ranges, user[0], user[1] is operand, point)
    links = conditions(user.path, operand.path) if is_exit(user) and user.path is not operand.path else ()
    return any(not link.is_check and rows.excludes(ranges, link.test, link.holds, point) for link in links)


def _skips_masked_scores(user: Node) -> bool:
    """Whether it turns a score of -inf into a probability of 0."""
    objects = user.objects if isinstance(user, Evaluation) else [user] if isinstance(user, Made) else []
    if any(each.law and Need.SCORES in each.law.needs.values() for each in objects):
        return True
    return family(user) is Family.SOFTMAX or user.called.endswith("Categorical")


def _is_tested_away(ranges: Ranges, user: Node, tested: Node, bad: float) -> bool:
    """Whether `user` runs only under a test that an infinity fails, as in `if scale < 1: grad.mul_(scale)`."""
    for link in conditions(user.path, tested.path) if math.isinf(bad) and user.path is not tested.path else ():
        test = link.test
        if not link.is_check and family(test) is Family.COMPARISON and len(test.raw) == 2 and test.raw[0] is tested:
            limit, compare = ranges.of(test[1]).constant, test.traits.function
            if limit is not None and compare is not None and bool(compare(bad, limit)) != link.holds:
                return True
    return False


def _is_read_by_content(read: Node) -> bool:
    return isinstance(read, GetItem) and not isinstance(read[1], (Const, Name)) and picks_by_content(read[0], read[1])


def _tests_finiteness(test: Node, tainted: set[Node]) -> bool:
    steps = upstream(test, stop=lambda step: step in tainted or isinstance(step, (Input, Unknown)), most=8)
    return any(is_finiteness_test(step) and step[0] in tainted for step in steps)


def _is_skipped_when_bad(exit_node: Node, tainted: set[Node]) -> bool:
    link = exit_node.path
    while link is not None:
        if not link.is_check and not isinstance(link.test, Deferred) and _tests_finiteness(link.test, tainted):
            return True
        link = link.outer
    return False


def _names_an_integer_type(cast: Node) -> bool:
    return cast.op is Op.to and any(
        isinstance(given, Name) and DTYPES.get(given.dotted[6:]) in INTEGERS for given in cast.operands
    )


def gradient_sources(node: Node, is_dead_end: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """The exits from which a gradient could come back to the node."""
    pending, seen = [node], {node}
    while pending:
        for user in onward(pending.pop()):
            if user in seen or _ends_the_gradient(user) or is_dead_end(user):
                continue
            seen.add(user)
            if is_exit(user):
                yield user
            if not isinstance(user, Sink):
                pending.append(user)


def _ends_the_gradient(user: Node) -> bool:
    is_python_value = isinstance(user, Builtin) and user.function in (Py.FORMAT, Py.INT)
    is_converted = user.traits.stops_gradient or _names_an_integer_type(user) or user.called in ("numpy", "print")
    return user.context.no_grad or is_converted or is_python_value


def gradient_returns(node: Node) -> bool:
    """Whether the result is used in a way that can send a gradient back to it."""
    return any(True for _ in gradient_sources(node))


def reaches_backward(node: Node) -> bool:
    """Whether the code in view takes a gradient of something that is computed from the result."""
    return any(
        (isinstance(source, Sink) and source.way is Exit.LOSS)
        or source.called.rpartition(".")[2] in ("backward", "grad")
        for source in gradient_sources(node)
    )
