import math
from collections.abc import Iterator

from numlint.rule import Claim, Editor, Facts, Fit, Fix, Hit, LayerCall, Node, Op, Rule, Store, consequence, explain


def check(facts: Facts, node: Node) -> Hit | None:
    if isinstance(node, LayerCall):
        return _check_attention(facts, node)
    facts.decide(node, node[0], is_safe=False)
    points = facts.reaching(node, node[0], lambda point: point.value == -math.inf and not point.partial)
    is_filled = bool(points) and all(step.node.op is not Op.add for step in points[0].trail())
    if is_filled and (node.op is Op.logsumexp or not facts.fate(node, math.nan).escapes):
        return None  # `masked_fill` sends no gradient back, so repairing the result is enough
    hazard = facts.hazard(node, node[0], points, lambda _: 0.0 if node.op is Op.logsumexp else math.nan)
    effect = f"a whole row is -inf and `{node.op}` gives {'a NaN gradient' if node.op is Op.logsumexp else 'NaN'}"
    return Hit(hazard, explain(facts, hazard, consequence(hazard, effect))) if hazard else None


def _check_attention(facts: Facts, node: LayerCall) -> Hit | None:
    padding = node.get("key_padding_mask") if node.layer == "MultiheadAttention" else None
    is_fused = node.option("need_weights", True) is False
    if padding is None or (is_fused and not _may_take_fast_path(node)):
        return None
    points = facts.reaching(node, padding, lambda point: point.value == 1 and not point.partial)
    hazard = facts.hazard(node, padding, points, lambda _: math.nan, [node])
    effect = "every key is masked and attention gives NaN" + (" in eval mode" if is_fused else "")
    return Hit(hazard, explain(facts, hazard, consequence(hazard, effect))) if hazard else None


def _may_take_fast_path(attention: Node) -> bool:
    """Whether this is self-attention without gradients, which in eval mode has a kernel that gives NaN."""
    is_on_itself = attention.get("query") is attention.get("key") is attention.get("value")
    return attention.context.no_grad and is_on_itself and attention[0].option("batch_first", False) is True


def repairs(editor: Editor) -> Iterator[Fix | None]:
    for step in editor.hazard.point.trail():
        fill = step.node
        if step.value == -math.inf and fill.op in (Op.masked_fill, Op.where, Store):
            infinity = next((operand for operand in fill.operands if operand.literal() == -math.inf), None)
            scores = next(
                (
                    name
                    for other in fill.operands
                    if other is not infinity
                    and editor.facts.of(other).has_gradient
                    and (name := editor.repeatable(fill, other))
                ),
                None,
            )
            if infinity is not None and scores and infinity.site.statement is fill.site.statement:
                lowest = f"{editor.module('torch')}.finfo({scores}.dtype).min"
                yield editor.fix("mask with the dtype's lowest finite value", [editor.replace(infinity, lowest)])
            return


RULE = Rule(
    name="fully-masked-softmax",
    summary="Softmax or attention over a row in which every entry can be masked to -inf.",
    explanation="""
    Masking with -inf is sound while one entry survives. A sequence of pure padding or a state with no legal move
    leaves none, and softmax computes 0/0. A causal mask alone is not reported, since it keeps the diagonal.
    """,
    advice="Mask with `torch.finfo(scores.dtype).min`, or make sure that each row keeps an entry.",
    bad="""
    def f(scores, is_padding):
        return scores.masked_fill(is_padding, float("-inf")).softmax(dim=-1)

    ARGS = torch.ones(1, 3), torch.ones(1, 3, dtype=torch.bool)
    """,
    good="""
    def f(scores, is_padding):
        return scores.masked_fill(is_padding, torch.finfo(scores.dtype).min).softmax(dim=-1)
    """,
    operations=(Op.softmax, Op.log_softmax, Op.gumbel_softmax, Op.logsumexp, LayerCall),
    check=check,
    repairs=repairs,
    live=Claim(Fit.EARLIER, lambda incident: incident.took_only_masks and not incident.masked_too_late),
    requires=lambda file: file.has_infinity or file.mentions("MultiheadAttention"),
)
