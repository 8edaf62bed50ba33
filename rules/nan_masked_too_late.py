import math
from collections.abc import Iterator

from numlint.rule import (
    Cause,
    Claim,
    Const,
    Editor,
    Facts,
    Family,
    Fit,
    Fix,
    Hazard,
    Hint,
    Hit,
    Input,
    LayerCall,
    Node,
    Op,
    Rule,
    Unknown,
    Why,
    base,
    carries_value,
    event,
    explain,
    family,
    upstream,
)


def _is_tested(value: Node) -> bool:
    """Whether the code builds a mask from where a value is NaN, which shows that it can be."""
    tests = [user for user in value.graph.users(value) if user.op in (Op.isnan, Op.isfinite)]
    return any(user.op not in (Op.any, Op.all, Op.sum) for test in tests for user in test.graph.users(test))


def _missing(node: Node, operand: Node) -> Node | None:
    """The argument whose NaNs reach `operand` unfiltered."""
    passes = (Family.ARITHMETIC, Family.EVEN, Family.POINTWISE, Family.VIEW, Family.CAST, Family.POWER)
    sources = [operand]
    for step in sources:
        if family(step) in passes:
            sources += [each for each in step.operands if each not in sources and carries_value(step, each)]
    inputs = [source for source in sources if isinstance(source, Input)]
    # With no division or function on the way, a NaN that the code finds in the result can only come from the target.
    is_plain = all(step.op is not Op.div and family(step) is not Family.POINTWISE for step in (node, *sources))
    targets = [s for s in inputs if s.suggests(Hint.TARGET)] if is_plain and _is_tested(node) else []
    return next(iter([source for source in inputs if _is_tested(source)] + targets), None)


def check(facts: Facts, node: Node) -> Hit | None:
    """The first operation whose gradient depends on the NaN: linear ones, and `abs`, pass a zero gradient on."""
    if node.op is Op.mse_loss and node.option("reduction", "mean") != "none":
        return None
    for operand in node.args[:2]:
        argument = _missing(node, operand)
        others = [other for other in node.args[:2] if other is not operand or node.op is not Op.mul]
        if argument is None:
            continue
        fate = facts.fate(node, math.nan)
        is_times_mask = node.op is Op.mul and any(
            base(other, Family.TEST).identity() == argument.identity() and facts.of(other).high == 1 for other in others
        )
        trained = [
            other
            for other in others or [operand]
            if any(
                (not isinstance(s, Const) and s is not argument and facts.of(s).has_gradient and not s.raw)
                or isinstance(s, (LayerCall, Unknown))
                for s in upstream(other)
            )
        ]
        point, cause = (
            event(argument, math.nan),
            Cause(Why.MISSING, argument, "can hold NaN, as the code's own test shows"),
        )
        if is_times_mask and fate.escapes:
            hazard = Hazard(node, operand, point, cause, "value")
            return Hit(hazard, explain(facts, hazard, "this is NaN * 0, which is still NaN"))
        if trained and fate.masked_by is not None and not fate.escapes and facts.is_trained(node, *trained):
            hazard = Hazard(
                node,
                operand,
                point,
                cause,
                "gradient",
                fate.masked_by,
                objections=facts.gradient_objections(node, point),
            )
            return Hit(hazard, explain(facts, hazard, "the gradient is NaN although the filtered loss is finite"))
    return None


def repairs(editor: Editor) -> Iterator[Fix | None]:
    argument = editor.hazard.cause.node
    readers = [step for step in upstream(editor.node) if argument in step.operands and family(step) is not Family.TEST]
    edits = [edit for reader in readers for edit in editor.call_on(reader, argument, "nan_to_num()")]
    yield editor.fix("replace the NaNs before computing with them", edits)


RULE = Rule(
    name="nan-masked-too-late",
    summary="Missing values, marked by NaN, that are filtered only after computing with them.",
    explanation="""
    Filtering afterwards gives the dropped elements a gradient of 0, and the backward pass multiplies that 0 by the
    NaN. The loss is finite and the weights become NaN. Code that tests an argument for NaN shows that it can hold one.
    """,
    advice="Filter or replace the missing values first, then compute the loss.",
    bad="""
    def f(prediction, target):
        error = (prediction - target) ** 2
        return error[~target.isnan()].sum()

    ARGS = torch.ones(2), torch.tensor([1.5, float("nan")])
    """,
    good="""
    def f(prediction, target):
        known = ~target.isnan()
        return ((prediction[known] - target[known]) ** 2).sum()
    """,
    operations=(
        Op.pow,
        Op.square,
        Op.mul,
        Op.div,
        Op.mse_loss,
        Op.smooth_l1_loss,
        Op.huber_loss,
        Op.log,
        Op.exp,
        Op.sqrt,
    ),
    check=check,
    repairs=repairs,
    live=Claim(Fit.EARLIER, lambda incident: incident.masked_too_late),
    trigger=lambda code: code.mentions("isnan", "isfinite"),
)
