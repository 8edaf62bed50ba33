from collections.abc import Iterator

from numlint.rule import Claim, Editor, Facts, Fit, Fix, Hit, Node, Op, Rule, consequence, explain, singularity

_INVERSES = (Op.acos, Op.asin, Op.atanh, Op.acosh)


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard is None:
        return None
    value = f"`{node.op}` is {'infinite' if abs(hazard.point.value) == 1 else 'NaN'}"
    return Hit(hazard, explain(facts, hazard, consequence(hazard, value, f"`{node.op}` has an infinite gradient")))


def repairs(editor: Editor) -> Iterator[Fix | None]:
    node, margin = editor.node, editor.margin
    bounds = (f"1 + {margin}", None) if node.op is Op.acosh else (f"-1 + {margin}", f"1 - {margin}")
    yield editor.bounded(node, node[0], *bounds)


RULE = Rule(
    name="inverse-trig-edge",
    summary="`acos`, `asin`, `atanh` or `acosh` at or past the edge of its domain.",
    explanation="""
    The cosine of two parallel vectors often rounds to just above 1, where `acos` is NaN. Clamping to [-1, 1] repairs
    the value, but before torch 2.14 leaves the gradient infinite at exactly 1. `atanh` is itself infinite there.
    """,
    advice="Clamp the argument to just inside the domain, by a margin that the dtype can hold.",
    bad="""
    def f(a, b):
        return torch.acos(F.cosine_similarity(a, b).clamp(-1, 1))

    ARGS = torch.tensor([[1.0, 0.0]]), torch.tensor([[2.0, 0.0]])
    """,
    good="""
    def f(a, b):
        return torch.acos(F.cosine_similarity(a, b).clamp(-1 + 1e-6, 1 - 1e-6))
    """,
    operations=_INVERSES,
    check=check,
    repairs=repairs,
    live=Claim(Fit.OPERATION, lambda incident: incident.op in _INVERSES),
)
