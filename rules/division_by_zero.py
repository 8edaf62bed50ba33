from numlint.rule import (
    DIVISIONS,
    Claim,
    Editor,
    Facts,
    Fit,
    Hit,
    Incident,
    Node,
    Rule,
    Why,
    consequence,
    explain,
    is_division,
    singularity,
)


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard and is_division(facts, hazard) and hazard.cause.why not in (Why.EMPTY, Why.SINGLE, Why.FLAT):
        return Hit(hazard, explain(facts, hazard, consequence(hazard, "this divides by zero")))
    return None


def is_own(incident: Incident) -> bool:
    is_negative_power = incident.op.takes_root and not (incident.is_nan or incident.is_backward or incident.overflowed)
    return incident.op.divides or is_negative_power


RULE = Rule(
    name="division-by-zero",
    summary="Division by an energy, a sum or a difference that can be zero.",
    explanation="""
    A sum of non-negative terms is zero for a silent or empty input, and a difference is zero for equal inputs.
    Dropping the NaNs afterwards repairs the loss but not the gradient: the backward pass still divides 0 by 0.
    An epsilon helps only if it survives rounding, and `1e-8` does not in float16.
    """,
    advice="Make the divisor safe before dividing, with a floor that the dtype can hold.",
    bad="""
    def f(forecast, actual):
        error = (forecast - actual).abs() / (forecast.abs() + actual.abs())
        return error[~error.isnan()].sum()

    ARGS = torch.tensor([0.0, 2.0]), torch.tensor([0.0, 1.0])
    """,
    good="""
    def f(forecast, actual):
        error = (forecast - actual).abs() / (forecast.abs() + actual.abs()).clamp(min=1e-8)
        return error.sum()
    """,
    operations=DIVISIONS,
    check=check,
    repairs=Editor.floors_for_divisor,
    live=Claim(Fit.KIND, is_own),
)
