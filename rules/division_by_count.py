import re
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

_COUNTING = ("branch", "after", "carried", "add", "sub", "python")
_WEIGHTED = re.compile("adj|weight|soft")


def check(facts: Facts, node: Node) -> Hit | None:
    hazard = singularity(facts, node)
    if hazard and is_division(facts, hazard) and hazard.cause.why in (Why.EMPTY, Why.SINGLE):
        return Hit(hazard, explain(facts, hazard, consequence(hazard, "this divides by zero")))
    return None


def repairs(editor: Editor) -> Iterator[Fix | None]:
    count, cause, facts = editor.hazard.operand, editor.hazard.cause.node, editor.facts
    steps = [step.node for step in editor.hazard.point.trail()]
    is_count = all(_keeps_whole_numbers(step) or step.op in _COUNTING for step in steps[steps.index(cause) + 1 :])
    if is_count and not any(map(_WEIGHTED.search, (step.label for step in steps))):
        # A whole count is 0 or at least 1. A sum of soft weights can lie in between, and the clamp would change it.
        whole = [position for position, step in enumerate(steps) if facts.of(step).dtype in ("bool", "int64")]
        is_whole = bool(whole) and facts.of(count).low >= 0 and all(map(_keeps_whole_numbers, steps[whole[-1] + 1 :]))
        fix = editor.bounded(editor.node, count, "1")
        yield fix and Fix(fix.title, fix.edits, is_whole)
    yield from editor.floors_for_divisor()


def _keeps_whole_numbers(node: Node) -> bool:
    is_moved = family(node) == "view" and node.op != "interpolate" and "dropout" not in node.op
    return is_moved or family(node) in ("cast", "getitem", "sum", "size")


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
