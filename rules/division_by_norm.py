from numlint.rule import (
    DIVISIONS,
    Claim,
    Editor,
    Facts,
    Family,
    Fit,
    Hit,
    Incident,
    Node,
    Op,
    Rule,
    Why,
    consequence,
    explain,
    is_division,
    singularity,
)


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard and is_division(facts, hazard) and hazard.cause.why is Why.FLAT:
        return Hit(hazard, explain(facts, hazard, consequence(hazard, "this divides by zero")))
    return None


def is_own(incident: Incident) -> bool:
    return incident.op.divides and any(op is Op.sqrt or op.family is Family.NORM for op in incident.lineage)


RULE = Rule(
    name="division-by-norm",
    summary="Division by a norm, a standard deviation or a range that can be zero.",
    explanation="""
    Normalising divides by a measure of size or spread. A padded row has no length, and a constant signal has no
    spread and no range. The output of a dense layer is not reported: it is never exactly zero.
    """,
    advice="Give the divisor a floor that the dtype can hold, as `F.normalize` does.",
    bad="""
    def f(vectors):
        return vectors / vectors.norm(dim=-1, keepdim=True)

    ARGS = (torch.zeros(2, 3),)
    """,
    good="""
    def f(vectors):
        return vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-8)
    """,
    operations=DIVISIONS,
    check=check,
    repairs=Editor.floors_for_divisor,
    live=Claim(Fit.OPERAND, is_own),
)
