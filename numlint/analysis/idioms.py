"""Formulas whose shape shows that a singular point is reached, where no name or operation upstream does."""

from __future__ import annotations

from numlint.analysis.facts import Facts
from numlint.analysis.fate import onward
from numlint.analysis.leaves import is_scale_name
from numlint.analysis.relations import base, family
from numlint.analysis.roles import Role, role_of, words_of
from numlint.analysis.values import Origin, Point, Why, event
from numlint.source.graph import CHANGED, Node, upstream

_LARGEST_EPSILON = 1e-4


def evident_points(facts: Facts, node: Node, operand: Node, points: list[Point]) -> list[Point]:
    """`points`, or where none of them is evidence, the event that the formula around `node` shows."""
    value = facts.of(operand)
    if (points and points[0].cause) or value.origin is Origin.FIXED:
        return points
    if node.op in ("asin", "acos", "atanh"):
        is_edge_possible = value.low <= -1 and value.high >= 1
        return [*_at_the_edge(facts, node, operand), *points] if is_edge_possible else points
    if node.op == "pow" and value.low < 0 and "weights" in words_of(base(node.operands[-1]).label):
        return [event(operand, -1.0, Why.SIGNED, "can be negative")]
    if (edge := _complement_at_its_edge(facts, node, operand)) is not None:
        return [edge, *points] if facts.can_happen(node, edge) else points
    zero = next((point for point in points if point.value == 0), None)
    if zero is not None and _is_own_coordinate(node, operand):
        text = "is 0 for a point in the camera's plane or at infinity"
    elif zero is not None and _is_normalised_difference(node, operand):
        text = "is 0 where both terms are"
    elif value.low <= 0 <= value.high and _has_epsilon_outside(facts, node):
        zero, text = zero or event(operand, 0.0), "can be 0, as the eps shows"
    else:
        return points
    return [zero.moved(operand).because(Why.ZERO, text), *points] if facts.can_happen(node, zero) else points


def _complement_of(node: Node) -> Node | None:
    """`x` in `1 - x`."""
    return node[1] if node.op == "sub" and len(node.raw) == 2 and node[0].literal() == 1 else None


def _complement_at_its_edge(facts: Facts, node: Node, operand: Node) -> Point | None:
    """`log(1 - x)` is written of a probability, and `sqrt(1 - x ** 2)` of a cosine. Either can be exactly 1."""
    is_logged = node.op == "log" or (node.op == "div" and any(user.op == "log" for user in onward(node)))
    share = _complement_of(operand)
    if share is None or not facts.of(operand).low <= 0 <= facts.of(operand).high:
        return None
    is_square = facts.of(share).form == "square" and share.op in ("pow", "square", "mul")
    source = base(share[0] if is_square else share)
    # What is computed in view has events of its own, and a schedule stays inside its range.
    if source.op not in ("input", "unknown") or source.data == CHANGED or is_scale_name(source.label):
        return None
    if is_logged:
        return event(
            operand, 0.0, Why.PROBABILITY, "is 0 where a probability or a squashed value reaches 1", partial=True
        )
    return event(operand, 0.0, Why.ALIGNED, "is 0 for a cosine of 1") if is_square and node.op == "sqrt" else None


def _at_the_edge(facts: Facts, node: Node, operand: Node) -> list[Point]:
    steps = upstream(operand, stop=lambda step: family(step) not in ("arithmetic", "getitem", "view"), most=20)
    if node.op == "atanh":
        is_action = any("act" in step.label.split("_") or "action" in step.label for step in steps[:3])
        return [event(operand, 1.0, Why.SATURATED, "is 1 for an action at its bound")] * (
            is_action and operand.op == "input"
        )
    if any(facts.of(step).form == "unit" for step in steps):
        return [event(operand, 1.0, Why.ALIGNED, "is made of a unit vector's entries, and reaches 1")]
    is_cosine = any(
        step.op == "trace" or facts.of(step).form == "product" or _is_diagonal_entry(step) for step in steps
    )
    return [event(operand, 1.0, Why.ALIGNED, "is a cosine, and reaches 1")] * is_cosine


def _is_diagonal_entry(node: Node) -> bool:
    indices = (
        [part.literal() for part in node[1].args[-2:]] if node.op == "getitem" and node[1].op == "sequence" else []
    )
    return len(indices) == 2 and isinstance(indices[0], int) and indices[0] == indices[1]


def _is_own_coordinate(node: Node, divisor: Node) -> bool:
    """`p / p[..., 2:]`: dividing a homogeneous point by its depth."""
    if node.op != "div" or divisor.op != "getitem" or divisor[1].op != "sequence" or base(divisor) is not base(node[0]):
        return False
    *leading, last = divisor[1].args
    if any(part.op != "name" and any(end.literal() is not None for end in part.args or [part]) for part in leading):
        return False
    return (last[0] if last.op == "slice" else last).literal() in (2, 3, -1)


def _is_normalised_difference(node: Node, divisor: Node) -> bool:
    """`(a - b) / (a + b)`, and an F-score's `precision * recall / (precision + recall)`."""
    if node.op != "div" or divisor.op != "add":
        return False
    if {"precision", "recall"} <= {step.label for step in upstream(divisor, most=6)}:
        return True
    return node[0].op == "sub" and {*map(Node.identity, node[0].args)} == {*map(Node.identity, divisor.args)}


def _has_epsilon_outside(facts: Facts, node: Node) -> bool:
    """`log(x) + eps`. After a division or a root, an eps may be meant for the next operation."""
    totals = [user for user in onward(node) if user.op == "add"] if node.op in ("log", "log2", "log10", "rsqrt") else []
    return any(
        role_of(term.label) is Role.EPSILON or 0 < (facts.of(term).constant or 0) <= _LARGEST_EPSILON
        for total in totals
        for term in total.args
    )
