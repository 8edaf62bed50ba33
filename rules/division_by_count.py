from collections.abc import Iterator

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
    family,
    is_division,
    singularity,
)


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard and is_division(facts, hazard) and hazard.cause.why in (Why.EMPTY, Why.SINGLE):
        return Hit(hazard, explain(facts, hazard, consequence(hazard, "this divides by zero")))
    return None


def repairs(editor: Editor) -> Iterator[Fix | None]:
    count, facts = editor.hazard.operand, editor.facts
    steps = [step.node for step in editor.hazard.point.trail()]
    counted = steps[steps.index(editor.hazard.cause.node) :]
    if all(
        step.op in ("sum", "sub", "input", "numel", "len", "size", "shape") or is_rearranged(step) for step in counted
    ):
        fix = editor.bounded(editor.node, count, "1")
        # A whole count is 0 or at least 1. A sum of soft weights can lie in between, and the clamp would change it.
        is_whole = facts.of(count).low >= 0 and any(facts.of(step).dtype in ("bool", "int64") for step in steps)
        yield fix and Fix(fix.title, fix.edits, is_whole and all(step.op != "mul" for step in steps))
    yield from editor.floors_for_divisor()


def is_rearranged(node: Node) -> bool:
    return family(node) in (
        "view",
        "cast",
        "getitem",
        "branch",
        "after",
        "carried",
        "add",
        "python",
        "counts",
        "unknown",
    )


RULE = Rule(
    name="division-by-count",
    summary="Division by a count that can be zero.",
    explanation="""
    A masked mean divides by the number of elements that were kept. One batch of pure padding, one sample with no
    positive or one node with no neighbour makes that 0/0, and the NaN spreads to every weight on the next step.
    """,
    advice="Clamp the count to at least 1, or return early when it is zero.",
    bad="""
    def f(loss, mask):
        return (loss * mask).sum() / mask.sum()

    ARGS = torch.ones(2, 3), torch.zeros(2, 3)
    """,
    good="""
    def f(loss, mask):
        return (loss * mask).sum() / mask.sum().clamp(min=1)
    """,
    operations=DIVISIONS,
    check=check,
    repairs=repairs,
)
