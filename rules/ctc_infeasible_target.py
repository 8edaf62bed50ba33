import math
from collections.abc import Iterator

from numlint.rule import (
    Claim,
    Editor,
    Facts,
    Fit,
    Fix,
    Hit,
    LayerObject,
    Node,
    Op,
    Rule,
    Why,
    conditions,
    event,
    explain,
    upstream,
)


def check(facts: Facts, node: Node) -> Hit | None:
    lengths = node.get("target_lengths")
    if lengths is None or node.option("zero_infinity", False) not in (False, None):
        return None
    if (choice := node.get("zero_infinity")) is not None and choice.is_argument:
        return None  # a thin wrapper, whose callers choose
    tests = [step for link in conditions(node.path) for step in upstream(link.test, most=12)]
    if any(
        test.op in (Op.lt, Op.le, Op.gt, Op.ge) and {lengths, node.get("input_lengths")} <= {*upstream(test, most=8)}
        for test in tests
    ):
        return None  # the code compares the two lengths itself
    point = event(
        lengths, math.inf, Why.UNBOUNDED, "can exceed the number of frames, counting one more for each repeat"
    )
    hazard = facts.hazard(node, lengths, [point], lambda _: math.inf, [node[0]])
    return (
        Hit(hazard, explain(facts, hazard, "the loss is inf and the gradient NaN; `zero_infinity` is off"))
        if hazard
        else None
    )


def repairs(editor: Editor) -> Iterator[Fix | None]:
    node = editor.node
    is_functional = "ctc_loss(" in editor.text(node).partition("(")[0] + "(" and not editor.text(node).startswith(
        "self."
    )
    layers = [step for step in node.graph.nodes if isinstance(step, LayerObject) and step.layer == "CTCLoss"]
    call = node if is_functional else layers[0] if len(layers) == 1 else None
    if call is not None and call.position("zero_infinity") in (None, "zero_infinity"):
        yield editor.fix("zero_infinity=True", [editor.add_keyword(call, "zero_infinity", "True")])


RULE = Rule(
    name="ctc-infeasible-target",
    summary="CTC loss without `zero_infinity`.",
    explanation="""
    CTC needs one frame for each label, and one more for each repeated label. After subsampling, a fast or mislabelled
    utterance has too few; its loss is inf and the whole batch's gradient is NaN.
    """,
    advice="Pass `zero_infinity=True`, and filter out samples whose targets are too long.",
    bad="""
    def f(logits, labels, frames, lengths):
        return F.ctc_loss(logits.log_softmax(-1), labels, frames, lengths)

    ARGS = torch.ones(2, 1, 3), torch.tensor([[1, 1]]), torch.tensor([2]), torch.tensor([2])
    """,
    good="""
    def f(logits, labels, frames, lengths):
        return F.ctc_loss(logits.log_softmax(-1), labels, frames, lengths, zero_infinity=True)
    """,
    operations=(Op.ctc_loss,),
    check=check,
    repairs=repairs,
    live=Claim(Fit.OPERATION, lambda incident: incident.name in ("ctc_loss", "cudnn_ctc_loss")),
)
