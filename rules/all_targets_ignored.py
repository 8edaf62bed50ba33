from collections.abc import Iterator

from numlint.rule import Editor, Facts, Fix, Hit, Node, Rule, Why, base, conditions, event, explain, upstream


def check(facts: Facts, node: Node) -> Hit | None:
    targets, ignored = node.get("target"), node.get("ignore_index")
    if targets is None or ignored is None or node.option("reduction", "mean") != "mean":
        return None
    # An ignored index that is a tensor's size marks positions out of range, not unlabelled data.
    if node.get("size_average") or node.get("reduce") or base(ignored).op in ("size", "shape", "len"):
        return None
    source = base(targets)
    tests = [
        step
        for link in conditions(node.path)
        for step in upstream(link.test, most=20)
        if step.op in ("eq", "ne", "lt", "ge", "gt")
    ]
    if any(base(side).identity() == source.identity() for test in tests for side in test.args):
        return None
    if any(part.op == "getitem" and facts.of(part).empty for part in upstream(targets, most=4)):
        return None  # the ignored targets have been filtered out already
    point = event(targets, 0.0, Why.EMPTY, "can hold only the ignored label")
    hazard = facts.value_hazard(node, targets, point)
    return hazard and Hit(hazard, explain(facts, hazard, "the loss is a mean over nothing, which is NaN"))


def repairs(editor: Editor) -> Iterator[Fix | None]:
    node = editor.node
    targets, ignored = (editor.repeatable(node, node.get(name)) for name in ("target", "ignore_index"))
    if targets and ignored and node.get("weight") is None and node.site.is_whole_value:
        count = f" / ({targets} != {ignored}).sum().clamp(min=1)"
        edits = [editor.add_keyword(node, "reduction", '"sum"'), editor.append(node, count)]
        yield editor.fix("sum, then divide by a count of at least 1", edits)


RULE = Rule(
    name="all-targets-ignored",
    summary="Cross-entropy averaged over a batch in which every target can be ignored.",
    explanation="""
    With `ignore_index`, the mean is over the targets that remain. A crop of pure void, or a sequence whose answer was
    truncated away, leaves none and the loss is NaN. Only losses that name an `ignore_index` are reported.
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
    operations=("cross_entropy", "nll_loss"),
    check=check,
    repairs=repairs,
    requires=("ignore_index",),
)
