"""Follow a bad value forward: does it leave the function, is it masked first, and does a gradient come back?"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from numlint.analysis import shaping
from numlint.analysis.ranges import Ranges
from numlint.analysis.relations import base, family, picks_by_content
from numlint.ir.graph import CHANGED, Node, upstream
from numlint.ops.dtypes import DTYPES, INTEGERS
from numlint.ops.table import OPERATIONS

_EXITS = frozenset({"sink", "unknown", "instance", "partial"})
_NO_VALUE = frozenset({"size", "comparison", "test", "logic", "progression", "not", "is", "in", "slice", "finfo"})
_POSITIONS = frozenset({"argmax", "argmin", "argsort", "nonzero", "any", "all", "bucketize", "searchsorted"})
_NO_GRADIENT = frozenset(
    {"detach", "item", "tolist", "tensor", "sign", "floor", "ceil", "round", "long", "int", "bool"}
)


@dataclass
class Fate:
    escapes: bool = False  # the value is returned, stored or passed on
    enters_softmax: bool = False  # as -inf, which is harmless unless it fills a row
    masked_by: Node | None = None
    mask: Node | None = None  # with which the code drops, or tries to drop, some of the result
    kept_if: bool = True  # the mask's value where the result is kept
    is_expected: bool = False  # the code tests the result for NaN or Inf, and does more than raise
    choices: list[tuple[Node, bool]] = field(default_factory=list)  # tests that must give this for it to be kept


def is_exit(node: Node) -> bool:
    """Whether a value that gets here is returned, stored or passed on."""
    return node.op in _EXITS and node.data != CHANGED


def carries_value(user: Node, operand: Node) -> bool:
    """Whether `user`'s elements come from `operand`'s, rather than from its shape or from a test of it."""
    kind = family(user)
    if kind in _NO_VALUE or user.op in _POSITIONS:
        return False
    if user.op == "python":
        return user.data not in ("dtype", "device", "isinstance", "is_tensor", "bool", "finfo")
    if kind == "creation":
        return "full" in user.op and user.get("fill_value") is operand
    if kind == "overwrite":
        return user[0] is not operand
    if kind == "cast" or user.op.endswith("_as") or user.op in ("getitem", "checked", "after"):
        return user[0] is operand
    if user.op in ("branch", "where"):
        return any(option is operand for option in user.operands[1:])
    return user.op != "refilled"


def onward(node: Node) -> list[Node]:
    return [user for user in node.graph.users(node) if carries_value(user, node)]


def is_finiteness_test(node: Node) -> bool:
    if family(node) == "test":
        return node.op != "logical_not"
    if family(node) != "comparison" or len(node.raw) != 2:
        return False
    limit = node[1].literal()
    return node[0].identity() == node[1].identity() or (isinstance(limit, float) and math.isinf(limit))


def mask_of(ranges: Ranges, user: Node) -> Node | None:
    """The mask by which `user` drops some of its operand's elements."""
    if family(user) in ("choice", "selection"):
        return user.get("condition" if user.op == "where" else "mask")
    if user.op in ("store", "getitem"):
        parts = user[1].args if user[1].op == "sequence" else [user[1]]
        return next((p for p in parts if p.op not in ("const", "slice", "name") and shaping.is_mask(ranges, p)), None)
    return None


def _keeps_where_true(user: Node, operand: Node) -> bool:
    if user.op == "where":
        return user.get("input") is operand
    return (user[0] is operand) != (user.op in ("masked_fill", "store"))


def _shares_source(first: Node, second: Node) -> bool:
    return not {*upstream(first, most=4)}.isdisjoint(step for step in upstream(second, most=4) if step.op == "exp")


def passed_through(ranges: Ranges, user: Node, operand: Node, bad: float) -> float:
    """What becomes of the bad value in `user`."""
    kind = family(user)
    if kind == "repair" or (math.isnan(bad) and kind in ("sum", "mean") and user.data[1].startswith("nan")):
        return 0.0
    if kind == "cast" and ranges.of(user).dtype in INTEGERS:
        return 0.0
    if math.isnan(bad):
        return 0.0 if kind == "bound" and user.data[1] in ("fmax", "fmin") else bad
    if kind == "pointwise" and (function := OPERATIONS[user.op].function):
        return function(bad)
    if kind == "bound":
        limit = user.get("max" if bad > 0 else "min")
        return 0.0 if limit is not None else bad
    if (user.op == "div" and user[0] is not operand and not _shares_source(user[0], operand)) or user.op in (
        "min",
        "amin",
    )[: 2 * (bad > 0)]:
        return 0.0
    if user.op in ("mul", "sub", "div"):
        other = ranges.of(user.operands[0] if user[0] is not operand else user.operands[-1])
        flips = user[0] is not operand if user.op == "sub" else other.high < 0
        return -bad if flips else bad if user.op == "sub" or other.typical else math.nan
    return bad


def fate_of(ranges: Ranges, node: Node, bad: float) -> Fate:
    fate, pending, seen = Fate(), [(node, bad)], {node}
    while pending:
        current, value = pending.pop()
        tests = [user for user in current.graph.users(current) if is_finiteness_test(user)]
        fate.is_expected |= any(not test.site.only_checks for test in tests)
        for user in onward(current):
            if user in seen:
                continue
            seen.add(user)
            if value == -math.inf and (family(user) == "softmax" or str(user.data).endswith("Categorical")):
                fate.enters_softmax, fate.masked_by = True, fate.masked_by or user
            elif is_exit(user):
                fate.escapes |= not _is_skipped_when_bad(user, seen)
            elif (user.op == "branch" and _tests_finiteness(user[0], seen)) or _is_read_by_content(user):
                fate.masked_by = fate.masked_by or user
            elif (mask := mask_of(ranges, user)) is not None and not (
                user.op == "store" and user[2] is current and user[0].op == "store"
            ):
                if fate.masked_by is None:
                    fate.masked_by, fate.mask, fate.kept_if = user, mask, _keeps_where_true(user, current)
            elif math.isfinite(after := passed_through(ranges, user, current, value)):
                fate.masked_by = fate.masked_by or user
                fate.is_expected |= family(user) in ("repair", "sum", "mean")
            else:
                pending.append((user, after))
                if user.op == "branch" and onward(current) == [user] and current is node:
                    fate.choices.append((user[0], user[1] is current))
                factors = [other for other in user.args if other is not current] if user.op == "mul" else []
                fate.mask = fate.mask or next((other for other in factors if family(base(other)) == "comparison"), None)
    return fate


def _is_read_by_content(read: Node) -> bool:
    return read.op == "getitem" and read[1].op not in ("const", "name") and picks_by_content(read[0], read[1])


def _tests_finiteness(test: Node, tainted: set[Node]) -> bool:
    steps = upstream(test, stop=lambda step: step in tainted or step.op in ("input", "unknown"), most=8)
    return any(is_finiteness_test(step) and step[0] in tainted for step in steps)


def _is_skipped_when_bad(exit_node: Node, tainted: set[Node]) -> bool:
    link = exit_node.path
    while link is not None:
        if not link.is_check and link.test.op not in ("lazy", "alias") and _tests_finiteness(link.test, tainted):
            return True
        link = link.outer
    return False


def _names_an_integer_type(cast: Node) -> bool:
    return cast.op == "to" and any(
        given.op == "name" and DTYPES.get(given.data[6:]) in INTEGERS for given in cast.operands
    )


def gradient_returns(node: Node) -> bool:
    """Whether the result is used in a way that can send a gradient back to it."""
    pending, seen = [node], {node}
    while pending:
        for user in onward(pending.pop()):
            if (
                user in seen
                or user.context.no_grad
                or user.op in _NO_GRADIENT
                or _names_an_integer_type(user)
                or (user.op == "python" and user.data in ("format", "int"))
            ):
                continue
            if is_exit(user):
                if user.data not in ("numpy", "print"):
                    return True
            else:
                seen.add(user)
                pending.append(user)
    return False
