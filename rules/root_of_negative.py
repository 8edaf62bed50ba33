from collections.abc import Iterator

from numlint.rule import (
    Claim,
    Editor,
    Facts,
    Fit,
    Fix,
    Hit,
    Incident,
    Node,
    Op,
    Rule,
    Why,
    consequence,
    explain,
    exponent_of,
    singularity,
)


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard and hazard.point.value < 0:
        return Hit(hazard, explain(facts, hazard, consequence(hazard, "this is the root of a negative number")))
    return None


def repairs(editor: Editor) -> Iterator[Fix | None]:
    # Under a negative power, a floor would turn a truly negative value into a huge one and hide the mistake.
    if editor.hazard.cause.why is Why.ROUNDING or (exponent_of(editor.facts, editor.node) or 0) > 0:
        yield editor.bounded(editor.node, editor.hazard.operand, editor.floor())


def is_own(incident: Incident) -> bool:
    return incident.op.takes_root and incident.is_nan and not (incident.is_backward or incident.overflowed)


RULE = Rule(
    name="root-of-negative",
    summary="Square root or fractional power of a value that is, or rounds to, below zero.",
    explanation="""
    `E[x²] - E[x]²`, an expanded squared distance and a determinant are non-negative on paper, and slightly negative
    in floating point when their terms cancel. The error grows with the inputs, so a small epsilon does not cover it.
    """,
    advice="Clamp the argument to a positive floor. A floor of 0 leaves the gradient infinite.",
    bad="""
    def f(x):
        return torch.sqrt((x**2).mean() - x.mean() ** 2)

    ARGS = (torch.full((3,), 300.7),)
    """,
    good="""
    def f(x):
        return torch.sqrt(((x**2).mean() - x.mean() ** 2).clamp(min=1e-12))
    """,
    operations=(Op.sqrt, Op.rsqrt, Op.pow),
    check=check,
    repairs=repairs,
    live=Claim(Fit.KIND, is_own),
)
