import math
import re

from numlint.ops.dtypes import rounded
from numlint.rule import (
    DIVISIONS,
    Editor,
    Facts,
    Fix,
    Hit,
    Node,
    Rule,
    Why,
    consequence,
    explain,
    is_division,
    singularity,
)

_BUILT_IN = {"normalize": 1e-12, "cosine_similarity": 1e-8}  # with their default epsilons


def _check_built_in(facts: Facts, node: Node) -> Hit | None:
    may_be_half = facts.options.dtype == "float16" or re.search("half|float16", node.site.definition.text)
    epsilon = node.option("eps", _BUILT_IN[node.op])
    if not may_be_half or not isinstance(epsilon, float) or rounded(epsilon, facts.of(node).dtype) != 0:
        return None
    zeros = facts.reaching(node, node[0], lambda point: point.value == 0 and not point.partial)
    points = [zero.moved(node[0]).because(Why.FLAT, "can be a zero vector") for zero in zeros]
    hazard = facts.hazard(node, node[0], points, lambda _: math.nan)
    return (
        Hit(hazard, explain(facts, hazard, f"this is 0/0, since an eps of {epsilon:g} rounds to 0")) if hazard else None
    )


def repairs(editor: Editor) -> list[Fix | None]:
    if editor.node.op in _BUILT_IN and editor.node.position("eps") in (None, "eps"):
        return [editor.fix(f"eps={editor.floor()}", [editor.add_keyword(editor.node, "eps", editor.floor())])]
    return [] if editor.node.op in _BUILT_IN else editor.floors_for_divisor()


def check(facts: Facts, node: Node) -> Hit | None:
    if node.op in _BUILT_IN:
        return _check_built_in(facts, node)
    hazard = singularity(facts, node)
    if hazard and is_division(facts, hazard) and hazard.cause.why is Why.FLAT:
        return Hit(hazard, explain(facts, hazard, consequence(hazard, "this divides by zero")))
    return None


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
    operations=(*DIVISIONS, *_BUILT_IN),
    check=check,
    repairs=repairs,
)
