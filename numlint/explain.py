"""Put a hazard into words."""

from __future__ import annotations

import math
from itertools import takewhile

from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.fate import onward
from numlint.analysis.relations import family
from numlint.finding import MASKED_TOO_LATE, Note
from numlint.ops.dtypes import HALVES
from numlint.source.graph import Node

_LARGEST_EPSILON = 1e-3
_MOVING = ("cast", "view", "getitem", "join", "sequence", "element", "after", "branch", "checked")


def subject(node: Node) -> str:
    is_named = node.op in ("input", "element") or (node.label and len(node.site.quote) > 40)
    return f"`{node.label if is_named and node.label else node.site.quote}`"


def _epsilon(facts: Facts, node: Node) -> Node | None:
    """The small constant that an addition or a clamp applies."""
    for operand in node.operands if node.op in ("add", "sub") or family(node) == "bound" else ():
        size = facts.of(operand).constant
        if size is not None and 0 < min(abs(size), abs(abs(size) - 1) or 1) <= _LARGEST_EPSILON:
            return operand
    return None


def vanished_epsilon(facts: Facts, hazard: Hazard) -> tuple[Node, Node] | None:
    """The operation on the way whose epsilon changed nothing, and that epsilon."""
    trail = hazard.point.trail()
    for position, step in enumerate(trail):
        if (epsilon := _epsilon(facts, step.node)) is not None:
            if family(step.node) == "bound" and abs(step.value - (facts.of(epsilon).constant or 0)) > _LARGEST_EPSILON:
                continue  # a limit at the other end of the range
            only_moved = takewhile(lambda later: family(later.node) in _MOVING, trail[position + 1 :])
            if any(point.value.is_integer() for point in (step, *only_moved)):
                return step.node, epsilon
    return None


def _epsilon_remark(facts: Facts, hazard: Hazard) -> str:
    if hazard.point.value.is_integer() and (vanished := vanished_epsilon(facts, hazard)):
        return f"; `{vanished[1].site.quote}` is lost to rounding in {facts.of(hazard.operand).dtype}"
    for user in onward(hazard.node) if hazard.node.op not in ("div", "exp") else ():
        if user.op == "add" and (epsilon := _epsilon(facts, user)) is not None:
            written = user.site.argument(user.operands.index(epsilon), user.data[0] == "method")
            return f"; the `{written.text if written else 'eps'}` added outside the {hazard.node.op} guards nothing"
    dtype = facts.of(hazard.operand).dtype
    return f" in {dtype}" if dtype in HALVES else ""


def consequence(hazard: Hazard, value: str, gradient: str = "the gradient is infinite") -> str:
    """What goes wrong: `value` if the result itself escapes, or else what is left for the gradient."""
    if hazard.phase == "value":
        return value
    return value + masking_remark(hazard) if hazard.masked_by is not None else gradient


def masking_remark(hazard: Hazard) -> str:
    """The part of a message that says that the bad value itself does not get out."""
    assert hazard.masked_by is not None
    is_absorbed = family(hazard.masked_by) in ("arithmetic", "pointwise", "softmax", "extreme")
    remedy = "the next operations make" if is_absorbed else "masking it afterwards keeps"
    return f"; {remedy} the result finite, but the gradient is NaN"


def explain(facts: Facts, hazard: Hazard, effect: str) -> str:
    versions = facts.options.torch
    if hazard.ends_with is not None and versions.reach(hazard.ends_with):
        effect += f" with {versions.before(hazard.ends_with)}"
    return f"{subject(hazard.cause.node)} {hazard.cause.text}, so {effect}{_epsilon_remark(facts, hazard)}"


def notes(hazard: Hazard) -> tuple[Note, ...]:
    """The cause and the place where the result is masked, if they are in the operation's own file."""
    steps = [(hazard.cause.node, hazard.cause.text)]
    value, operand = hazard.point.value, hazard.operand
    if math.isfinite(value) and operand.site.statement not in (
        hazard.node.site.statement,
        hazard.cause.node.site.statement,
    ):
        steps.append((operand, f"then this is {value:g}" if value.is_integer() and abs(value) <= 1 else ""))
    if hazard.masked_by is not None and hazard.masked_by.op != "branch":
        steps.append((hazard.masked_by, MASKED_TOO_LATE))
    file = hazard.node.site.definition.file
    shown = {
        node.site.span: text
        for node, text in reversed(steps)
        if text
        and node is not hazard.node
        and node.site.definition.file is file
        and node.op not in ("branch", "after", "carried")
    }
    return tuple(Note(span, text) for span, text in reversed(shown.items()))
