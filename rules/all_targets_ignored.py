from collections.abc import Iterator

from numlint.rule import (
    Branch,
    Editor,
    Facts,
    Family,
    Fix,
    GetItem,
    Hit,
    Input,
    Node,
    Op,
    Rule,
    Why,
    base,
    conditions,
    event,
    explain,
    family,
    is_padding,
    relations,
    upstream,
    views,
)

_DEFAULT = -100


def _is_tested(node: Node, targets: Node) -> bool:
    """Whether a condition on the way, or one that picks the targets, compares them with something."""
    picks = [step for step in views(targets) if isinstance(step, Branch)]
    sources = {base(option).identity() for step in picks for option in step.args[1:]} | {base(targets).identity()}
    tests = [link.test for link in conditions(node.path)] + [step[0] for step in picks]
    comparisons = [step for test in tests for step in upstream(test, most=20) if family(step) is Family.COMPARISON]
    return any(base(side).identity() in sources for comparison in comparisons for side in comparison.args)


def _are_own_inputs(targets: Node) -> bool:
    """Whether the targets are the model's input, shifted."""
    return isinstance(base(targets), Input) and base(targets).label in ("x", "seq", "input_ids", "tokens")


def check(facts: Facts, node: Node) -> Hit | None:
    targets, ignored = node.get("target"), node.get("ignore_index")
    if targets is None or not relations.takes_mean(node):
        return None
    if ignored is None:
        point = next(iter(facts.reaching(node, targets, lambda p: p.value == _DEFAULT and not p.partial)), None)
    elif base(ignored).op in (Op.size, Op.shape, Op.len):
        return None  # this marks positions that are out of range, not unlabelled data
    elif (
        ignored.literal() == _DEFAULT
        and base(targets).is_optional
        and all(not isinstance(step, GetItem) for step in views(targets))
    ):
        return None  # a model's optional labels, taken whole, in which -100 marks only the padding
    elif is_padding(ignored) or _are_own_inputs(targets):
        return None  # only padding is ignored, and a batch is not all padding
    elif facts.of(targets).empty is not None:
        return None  # the ignored targets have been filtered out already
    else:
        point = event(targets, 0.0, Why.EMPTY, "can hold only the ignored label")
    if point is None or _is_tested(node, targets):
        return None
    hazard = facts.value_hazard(node, targets, point)
    return Hit(hazard, explain(facts, hazard, "the loss is a mean over nothing, which is NaN")) if hazard else None


def repairs(editor: Editor) -> Iterator[Fix | None]:
    node = editor.node
    targets, ignored = (editor.repeatable(node, node.get(name)) for name in ("target", "ignore_index"))
    is_plain = not any(map(node.get, ("weight", "size_average", "reduce")))
    if targets and ignored and is_plain and node.site.is_whole_value:
        count = f" / ({targets} != {ignored}).sum().clamp(min=1)"
        edits = [editor.add_keyword(node, "reduction", '"sum"'), editor.append(node, count)]
        yield editor.fix("sum, then divide by a count of at least 1", edits)


RULE = Rule(
    name="all-targets-ignored",
    summary="Cross-entropy averaged over a batch in which every target can be ignored.",
    explanation="""
    With `ignore_index`, the mean is over the targets that remain. A crop of pure void, or a sequence whose answer was
    truncated away, leaves none and the loss is NaN. A loss is reported only if it names an
    `ignore_index`, or the code itself writes -100 into its targets.
    """,
    advice='Use `reduction="sum"` and divide by the number of counted targets, clamped to at least 1.',
    bad="""
    def f(logits, labels):
        return F.cross_entropy(logits, labels, ignore_index=255)

    ARGS = torch.ones(2, 3), torch.tensor([255, 255])
    """,
    good="""
    def f(logits, labels):
        total = F.cross_entropy(logits, labels, ignore_index=255, reduction="sum")
        return total / (labels != 255).sum().clamp(min=1)
    """,
    operations=(Op.cross_entropy, Op.nll_loss),
    check=check,
    repairs=repairs,
    requires=("ignore_index", "-100"),
)
