import math
from collections.abc import Iterator

from numlint.rule import (
    LEGAL_MAGNITUDE,
    Claim,
    Editor,
    Facts,
    Family,
    Fit,
    Fix,
    Hint,
    Hit,
    Node,
    Op,
    Point,
    Rule,
    Why,
    base,
    consequence,
    event,
    explain,
    family,
    onward,
    rounded,
    upstream,
)

# Just short of the overflow, with some room left to compute with the result.
_CEILING, _CEILINGS = "75.0", {"float16": "10.0", "float64": "700.0"}

_EXPONENTIALS = (Op.exp, Op.exp2, Op.expm1, Op.cosh, Op.sinh)


def check(facts: Facts, node: Node) -> Hit | None:
    function, dtype = node.traits.function, facts.of(node).dtype
    assert function is not None
    facts.decide(node, node[0], is_safe=facts.of(node[0]).high <= 88)

    def result(point: Point) -> float:
        return rounded(function(point.value), dtype)

    points = facts.reaching(node, node[0], lambda point: math.isfinite(point.value) and math.isinf(result(point)))
    points += facts.unproven(node[0], [LEGAL_MAGNITUDE])
    if points and points[0].cause is None and _is_normalised(node):
        points[0] = points[0].moved(node[0]).because(Why.UNBOUNDED, "is not shifted by its maximum")
    if not points and facts.of(node[0]).high == math.inf and _is_unshifted(node[0]) and _is_normalised(node):
        points = [event(node[0], LEGAL_MAGNITUDE, Why.UNBOUNDED, "is not shifted by its maximum")]
    hazard = facts.hazard(node, node[0], points, result)
    if (
        hazard
        and hazard.masked_by
        and family(hazard.masked_by) in (Family.BOUND, Family.CAST)
        and dtype != "float16"
        and not _is_log_ratio(hazard.point)
    ):
        return None  # the author caps the result far below the overflow, and training then stops pushing it up
    return Hit(hazard, explain(facts, hazard, consequence(hazard, f"`{node.op}` overflows to inf"))) if hazard else None


def _is_unshifted(scores: Node) -> bool:
    """Whether these are a network's outputs, just as it gave them."""
    return base(scores).call_suggests(Hint.NETWORK)


def _is_log_ratio(point: Point) -> bool:
    """A log-probability is not held back by a cap on the ratio, so one rare token is enough."""
    return point.source.value < 0 and any(step.node.op is Op.sub for step in point.trail())


def _is_normalised(exp: Node) -> bool:
    """Whether this is a softmax, log-sum-exp, softplus or sigmoid by hand, which shows that it gets raw scores."""
    for user in onward(exp):
        if user.op is Op.div and user[0] is exp and any(step is exp for step in upstream(user[1], most=12)):
            return True
        if user.op is Op.sum and any(later.op is Op.div and later[0] is not user for later in onward(user)):
            return True
        is_total = family(user) is Family.SUM or (user.op is Op.add and any(side.literal() == 1 for side in user.args))
        takes_ratio = user.op is Op.add and any(
            later.op is Op.reciprocal or (later.op is Op.div and later[0] is not user) for later in onward(user)
        )
        if user.op is Op.log1p or (is_total and (takes_ratio or any(later.op is Op.log for later in onward(user)))):
            return True
    return False


def repairs(editor: Editor) -> Iterator[Fix | None]:
    exp, users = editor.node, onward(editor.node)
    for user in users if exp.op is Op.exp else ():
        logs = [later for later in onward(user) if later.op is Op.log]
        options = (
            editor.reduction_options(user) if user.op is Op.sum and user.spelling == "sum" and user.get("dim") else None
        )
        if user.op is Op.log1p:
            yield editor.rewrite([user, exp], "softplus", _softplus(editor))
        elif (
            logs
            and user.op is Op.add
            and len(user.operands) == 2
            and any(editor.spells(user, side, 1) for side in user.args)
        ):
            yield editor.rewrite([logs[0], user, exp], "softplus", _softplus(editor))
        elif logs and options:
            yield editor.rewrite(
                [logs[0], user, exp], "logsumexp", f"{{atom}}.logsumexp({options})", assumed=editor.about_axes(user)
            )
        elif user.op is Op.div and user[0] is exp and (total := user[1]).op is Op.sum:
            yield _as_softmax(editor, user, total)
    # A ceiling would distort a sum of exponentials, whose terms matter only in proportion.
    is_logged = any(later.op is Op.log for user in users for later in onward(user))
    if (
        not any(family(step) in (Family.SUM, Family.MEAN) for step in users)
        and not _is_normalised(exp)
        and not is_logged
    ):
        ceiling = _CEILINGS.get(editor.dtype, _CEILING)
        yield editor.bounded_throughout(exp[0], ceiling)
        yield editor.bounded(exp, exp[0], None, ceiling)


def _softplus(editor: Editor) -> str:
    """The template for `log(1 + exp(x))`. Past its threshold softplus is `x`, which at 20 only float64 can tell."""
    may_be_double = editor.dtype == "float64" or editor.file.contents.mentions("double", "float64", "DoubleTensor")
    return editor.functional + (".softplus({}, threshold=40)" if may_be_double else ".softplus({})")


def _as_softmax(editor: Editor, quotient: Node, total: Node) -> Fix | None:
    exp, options = editor.node, editor.reduction_options(total)
    dim = editor.repeatable(total, total.get("dim"))
    if not dim or options != f"dim={dim}, keepdim=True" or total[0].identity() != exp.identity() or "," in dim:
        return None
    if total.spelling != "sum" or len(quotient.operands) != 2:
        return None
    # Where the terms were finite and their sum was not, the old code gave zeros.
    assumed = ["no sum of finite terms overflowed", *([] if dim.lstrip("-").isdecimal() else [f"`{dim}` is one axis"])]
    return editor.rewrite([quotient, exp], "softmax", f"{{atom}}.softmax(dim={dim})", [total], assumed)


RULE = Rule(
    name="exp-overflow",
    summary="`exp` of a score or log-scale that nothing bounds.",
    explanation="""
    `exp` overflows from 88.7 in float32 and from 11.1 in float16. Logits, a learned log-variance, a difference of
    log-probabilities and a cosine over a small temperature all get there. Discarding the result with `where` still
    leaves inf * 0 in the gradient.
    """,
    advice="Use `softmax`, `logsumexp` or `softplus`, which never form the large value, or clamp the exponent.",
    bad="""
    def f(logits):
        return torch.log(torch.exp(logits).sum(dim=-1))

    ARGS = (torch.tensor([[100.0, 1.0]]),)
    """,
    good="""
    def f(logits):
        return logits.logsumexp(dim=-1)
    """,
    operations=_EXPONENTIALS,
    check=check,
    repairs=repairs,
    live=Claim(Fit.OPERATION, lambda incident: incident.op in _EXPONENTIALS),
)
