import math
from collections.abc import Iterator

from numlint.rule import (
    LEGAL_MAGNITUDE,
    Branch,
    Claim,
    Editor,
    Facts,
    Family,
    Fit,
    Fix,
    Hazard,
    Hint,
    Hit,
    Node,
    Op,
    Point,
    Role,
    Rule,
    Why,
    base,
    consequence,
    critical_operand,
    event,
    explain,
    family,
    is_a_tempered_cosine,
    onward,
    operations_with,
    relations,
    rounded,
    upstream,
)

# Just short of the overflow, with some room left to compute with the result.
_CEILING, _CEILINGS = "75.0", {"float16": "10.0", "float64": "700.0"}


_SCALED = {Op.i0: "i0e", Op.i1: "i1e"}

_EXPONENTIALS = operations_with(lambda op: op.growth)
_ELEMENTARY = tuple(op for op in _EXPONENTIALS if op.family is Family.POINTWISE)


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = facts.found_or_supposed(_overflow, node)
    if hazard is None:
        return None
    what = f"the exponential in `{node.op}`" if node.traits.is_loss else f"`{node.op}`"
    return Hit(hazard, explain(facts, hazard, consequence(hazard, f"{what} overflows to inf")) + _remedy(hazard))


def _overflow(facts: Facts, node: Node) -> Hazard | None:
    growth, operand = node.traits.growth, critical_operand(node)
    assert growth is not None
    if operand is None or (node.op is Op.poisson_nll_loss and node.option("log_input", True) is not True):
        return None
    value, dtype = facts.of(operand), facts.of(node).dtype
    is_safe = all(math.isfinite(rounded(growth(end), "float32")) for end in (value.low, value.high))
    facts.decide(node, operand, is_safe=is_safe)

    def result(point: Point) -> float:
        overflow = node.traits.function if node.op in _ELEMENTARY else None  # which has the infinity's sign
        return rounded((overflow or growth)(point.value), dtype)

    points = facts.reaching(node, operand, lambda point: math.isfinite(point.value) and math.isinf(result(point)))
    points += facts.unproven(operand, [end for end in (LEGAL_MAGNITUDE, -LEGAL_MAGNITUDE) if math.isinf(growth(end))])
    if points and points[0].cause is None and (shown := _shown_by_formula(facts, node)):
        points[0] = points[0].moved(operand).because(Why.UNBOUNDED, shown)
    if not points and value.high == math.inf and _is_unshifted(operand) and (shown := _shown_by_formula(facts, node)):
        points = [event(operand, LEGAL_MAGNITUDE, Why.UNBOUNDED, shown)]
    hazard = facts.hazard(node, operand, points, result)
    if (
        hazard
        and hazard.masked_by
        and family(hazard.masked_by) in (Family.BOUND, Family.CAST)
        and dtype != "float16"
        and not _is_log_ratio(hazard.point)
    ):
        return None  # the author caps the result far below the overflow, and training then stops pushing it up
    return hazard


def _shown_by_formula(facts: Facts, node: Node) -> str:
    """The event that the code around the operation shows; empty if there is none."""
    if _is_log_cosh(node):
        return "is an error that nothing bounds"
    is_raw = _is_normalised(node) and not _is_shifted(node[0]) and not is_a_tempered_cosine(facts.ranges, node[0])
    return "is not shifted by its maximum" if is_raw else ""


def _is_shifted(scores: Node) -> bool:
    """Whether a maximum has been subtracted, perhaps before a temperature was applied."""
    scores = base(scores)
    if isinstance(scores, Branch):
        return all(not isinstance(base(option), Branch) and _is_shifted(option) for option in scores.args[1:])
    terms = map(base, scores.args) if scores.op in (Op.mul, Op.div) else [scores]
    return any(term.op is Op.sub and relations.shift(term) == "max" for term in terms)


def _is_log_cosh(node: Node) -> bool:
    return node.op is Op.cosh and any(user.op is Op.log for user in onward(node))


def _remedy(hazard: Hazard) -> str:
    """The end of the message, where the code shows what the exponential is for."""
    node = hazard.node
    if _is_log_cosh(node):
        return "; use `logaddexp(x, -x) - log(2)`"
    if node.op in _SCALED:
        return f"; use the scaled form `{_SCALED[node.traits]}`"
    if _is_normalised(node):
        is_summed = any(family(user) is Family.SUM for twin in _twins(node) for user in onward(twin))
        return "; use `softmax` or `logsumexp`" if is_summed else "; use `sigmoid` or `softplus`"
    return "; clamp the log-scale" if hazard.cause.node.role is Role.LOG_SCALE else ""


def _is_unshifted(scores: Node) -> bool:
    """Whether these are a network's outputs, just as it gave them."""
    return base(scores).call_suggests(Hint.NETWORK)


def _is_log_ratio(point: Point) -> bool:
    """A log-probability is not held back by a cap on the ratio, so one rare token is enough."""
    return point.source.value < 0 and any(step.node.op is Op.sub for step in point.trail())


def _twins(exp: Node) -> list[Node]:
    """Each place that takes this function of this operand, since a softmax by hand often writes it twice."""
    return [user for user in exp.graph.users(exp[0]) if user.op is exp.op] or [exp]


def _is_normalised(exp: Node) -> bool:
    """Whether this is a softmax, log-sum-exp, softplus or sigmoid by hand, which shows that it gets raw scores."""
    twins = _twins(exp)
    for user in (user for twin in twins for user in onward(twin)):
        if user.op is Op.div and user[0] is exp and any(step in twins for step in upstream(user[1], most=12)):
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
    if _is_log_cosh(exp) and (error := editor.repeatable(exp, exp[0])):
        log = next(user for user in users if user.op is Op.log)
        stable = f"{editor.module('torch')}.logaddexp({error}, -{error}) - {math.log(2)}"
        yield editor.fix("logaddexp(x, -x) - log(2)", [editor.replace(log, stable, is_atom=False)])
    # A ceiling would distort a sum of exponentials, whose terms matter only in proportion.
    is_logged = any(later.op is Op.log for user in users for later in onward(user))
    if (
        not any(family(step) in (Family.SUM, Family.MEAN) for step in users)
        and not _is_normalised(exp)
        and not is_logged
        and exp.op in (Op.exp, Op.exp2, Op.expm1, Op.poisson_nll_loss)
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
    summary="`exp`, or a function that grows like it, of a score or log-scale that nothing bounds.",
    explanation="""
    `exp` overflows from 88.7 in float32 and from 11.1 in float16. Logits, a learned log-variance, a difference of
    log-probabilities and a cosine over a small temperature all get there. Discarding the result with `where` still
    leaves inf * 0 in the gradient. `cosh`, the Bessel function `i0`, `poisson_nll_loss` and `soft_margin_loss` overflow
    at about the same place. `softmax`, `logsumexp` and `softplus` never form the large value.
    """,
    advice=(
        "Where the results are summed, as in a softmax or a contrastive loss, use `logsumexp`, `softmax` or "
        "`cross_entropy`, which never form the large value. Otherwise bound the exponent."
    ),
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
