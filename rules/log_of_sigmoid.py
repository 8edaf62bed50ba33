from collections.abc import Iterator

from numlint.rule import (
    LOGARITHMS,
    Claim,
    Editor,
    Facts,
    Fit,
    Fix,
    Hit,
    Node,
    Op,
    Rule,
    Why,
    consequence,
    explain,
    singularity,
)

_STABLE = {Op.sigmoid: Op.logsigmoid, Op.softmax: Op.log_softmax}


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard is None or hazard.cause.why is not Why.SATURATED:
        return None
    message = explain(facts, hazard, consequence(hazard, "this is log(0) = -inf"))
    stable = _STABLE.get(hazard.cause.node.traits)
    is_direct = hazard.cause.node.op is Op.sigmoid or hazard.point.source.value == 0
    return Hit(hazard, f"{message}; use `{stable}`" if stable and is_direct else message)


def repairs(editor: Editor) -> Iterator[Fix | None]:
    log = editor.node
    inner = log[0]
    complement = (
        inner.op is Op.sub and editor.spells(inner, inner[0], 1) and log.op is Op.log and len(inner.operands) == 2
    )
    if log.op is Op.log and inner.op is Op.sigmoid:
        yield editor.rewrite([log, inner], "logsigmoid", editor.functional + ".logsigmoid({})")
    elif (complement or (log.op, inner.op) == (Op.log1p, Op.neg)) and inner[-1].op is Op.sigmoid:
        chain = [log, inner, inner[-1]]
        yield editor.rewrite(chain, "logsigmoid(-x)", editor.functional + ".logsigmoid(-{atom})")
    elif (log.op, inner.op) == (Op.log, Op.softmax) and (options := editor.reduction_options(inner)):
        yield editor.rewrite([log, inner], "log_softmax", f"{{atom}}.log_softmax({options})")
    yield from editor.floors_for_logarithm()


RULE = Rule(
    name="log-of-sigmoid",
    summary="Logarithm of a sigmoid, or of another function that saturates: softmax, softplus, tanh, exp.",
    explanation="""
    In float32, `sigmoid(x)` is exactly 1 from x = 17 and exactly 0 below -89; in float16 those are 8 and -17. Softmax
    and tanh saturate alike. An epsilon added after the logarithm guards nothing.
    """,
    advice="Take the logarithm and the activation in one step: `F.logsigmoid(x)`, `F.logsigmoid(-x)` or `log_softmax`.",
    bad="""
    def f(margin):
        return -torch.log(torch.sigmoid(margin)).mean()

    ARGS = (torch.tensor([-120.0, 1.0]),)
    """,
    good="""
    def f(margin):
        return -F.logsigmoid(margin).mean()
    """,
    operations=LOGARITHMS,
    check=check,
    repairs=repairs,
    live=Claim(Fit.OPERAND, lambda incident: incident.op.is_logarithm and Op.sigmoid in incident.lineage),
)
