import math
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
    casts_to_half,
    explain,
    rounded,
)

_DEFAULT_EPSILONS = {Op.normalize: 1e-12, Op.cosine_similarity: 1e-8}


def check(facts: Facts, node: Node) -> Hit | None:
    epsilon = node.option("eps", _DEFAULT_EPSILONS[node.traits])
    if not isinstance(epsilon, float) or rounded(epsilon, facts.of(node).dtype) != 0:
        return None
    zeros = facts.reaching(node, node[0], lambda point: point.value == 0 and not point.partial)
    points = [zero.moved(node[0]).because(Why.FLAT, "can be a zero vector") for zero in zeros]
    if hazard := facts.hazard(node, node[0], points, lambda _: math.nan):
        return Hit(hazard, explain(facts, hazard, f"this is 0/0, since an eps of {epsilon:g} rounds to 0"))
    return None


def repairs(editor: Editor) -> Iterator[Fix | None]:
    if editor.node.position("eps") in (None, "eps"):
        yield editor.fix(f"eps={editor.floor()}", [editor.add_keyword(editor.node, "eps", editor.floor())])


def is_own(incident: Incident) -> bool:
    """A run sees only the division inside these functions, so the statement has to name one."""
    is_named = any(op.name in incident.names for op in _DEFAULT_EPSILONS)
    return is_named and incident.op.divides and incident.dtype == "float16" and Op.vector_norm in incident.lineage


RULE = Rule(
    name="vanishing-epsilon",
    summary="`F.normalize` or `cosine_similarity` in float16, where their own epsilon is zero.",
    explanation="""
    These guard a zero vector with an epsilon of 1e-12 and 1e-8. The smallest float16 is 6e-8, so both round to 0 and
    a padded row gives NaN. An epsilon of your own that rounds away is reported under the operation it fails to guard.
    """,
    advice="Normalise in float32, or pass an `eps` of at least 1e-4.",
    bad="""
    def f(vectors):
        return F.normalize(vectors.half(), dim=-1)

    ARGS = (torch.zeros(2, 3),)
    """,
    good="""
    def f(vectors):
        return F.normalize(vectors.half(), dim=-1, eps=1e-4)
    """,
    operations=tuple(_DEFAULT_EPSILONS),
    check=check,
    repairs=repairs,
    live=Claim(Fit.CIRCUMSTANCE, is_own),
    trigger=lambda code: casts_to_half(code.attributes | code.called),
)
