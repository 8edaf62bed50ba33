"""Put a hazard into words."""

from __future__ import annotations

import math

from numlint.analysis.epsilons import small_constant, vanished_epsilon
from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.fate import onward
from numlint.analysis.relations import family
from numlint.ir.kinds import After, Branch, Carried, Element, Input
from numlint.ir.node import Node
from numlint.model.finding import MASKED_TOO_LATE, Note
from numlint.ops.dtypes import HALVES
from numlint.ops.operation import Family
from numlint.ops.table import Op


def subject(node: Node) -> str:
    is_named = isinstance(node, (Input, Element)) or (node.label and len(node.site.quote) > 40)
    return f"`{node.label if is_named and node.label else node.site.quote}`"


def _epsilon_remark(facts: Facts, hazard: Hazard) -> str:
    if hazard.point.value.is_integer() and (vanished := vanished_epsilon(facts, hazard)):
        return f"; `{vanished[1].site.quote}` is lost to rounding in {facts.of(hazard.operand).dtype}"
    for user in onward(hazard.node) if hazard.node.op not in (Op.div, Op.exp) else ():
        if user.op is Op.add and (epsilon := small_constant(facts, user)) is not None:
            written = user.site.argument(user.operands.index(epsilon), user.namespace == "method")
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
    is_absorbed = family(hazard.masked_by) in (Family.ARITHMETIC, Family.POINTWISE, Family.SOFTMAX, Family.EXTREME)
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
    if hazard.masked_by is not None and not isinstance(hazard.masked_by, Branch):
        steps.append((hazard.masked_by, MASKED_TOO_LATE))
    file = hazard.node.site.definition.file
    shown = {
        node.site.span: text
        for node, text in reversed(steps)
        if text
        and node is not hazard.node
        and node.site.definition.file is file
        and not isinstance(node, (Branch, After, Carried))
    }
    return tuple(Note(span, text) for span, text in reversed(shown.items()))
