from collections.abc import Iterator

from numlint.rule import Claim, Editor, Facts, Fit, Fix, GetItem, Hit, Items, Node, Op, Point, Rule, Why, base, explain


def check(facts: Facts, node: Node) -> Hit | None:
    if len(node.raw) != 2:
        return None
    points = _both_zero(facts, node)
    hazard = facts.hazard(node, node[0], points, lambda _: 0.0, node.args)
    return Hit(hazard, explain(facts, hazard, "`atan2(0, 0)` has a NaN gradient")) if hazard else None


def _both_zero(facts: Facts, node: Node) -> list[Point]:
    """The events that take both coordinates to 0 at once."""
    rises, runs = (facts.reaching(node, side, lambda point: point.value == 0) for side in node.args)
    if runs and _are_one_vector(*node.args):
        return [rise.moved(node[0]).because(Why.ZERO, "and the other coordinate can both be 0") for rise in rises]
    return [rise for rise in rises if any(not rise.events.isdisjoint(run.events) for run in runs)]


def _are_one_vector(rise: Node, run: Node) -> bool:
    """Whether the two are a whole vector. Two columns of a wider table, such as a box's heading, are not."""
    if isinstance(rise, GetItem) and isinstance(run, GetItem):
        last = {(side[1].args[-1] if isinstance(side[1], Items) else side[1]).literal() for side in (rise, run)}
        return base(rise) is base(run) and last == {0, 1}
    return (rise.is_argument and run.is_argument) or {rise.op, run.op} in ({Op.sub}, {Op.real, Op.imag})


def repairs(editor: Editor) -> Iterator[Fix | None]:
    node = editor.node
    rise, run = (editor.repeatable(node, side) for side in node.args)
    if rise and run:
        call = f"masked_fill(({rise} == 0) & ({run} == 0), 1)"
        yield editor.fix("take the angle of a zero vector as 0", editor.call_on(node, node[1], call))


RULE = Rule(
    name="angle-at-origin",
    summary="`atan2` of two coordinates that can both be zero, before torch 2.10.",
    explanation="""
    `atan2(0, 0)` is 0, so the forward pass looks healthy. Up to torch 2.9 its gradient is 0/0: a silent frame's phase
    or the heading of a point at rest is enough. From 2.10 the gradient is 0, and nothing is reported.
    """,
    advice="Move the origin onto an axis before taking the angle, or require torch 2.10.",
    bad="""
    def f(flow):
        return torch.atan2(flow[..., 1], flow[..., 0])

    ARGS = (torch.zeros(3, 2),)
    """,
    good="""
    def f(flow):
        y, x = flow[..., 1], flow[..., 0]
        return torch.atan2(y, x.masked_fill((y == 0) & (x == 0), 1))
    """,
    operations=(Op.atan2,),
    check=check,
    repairs=repairs,
    live=Claim(Fit.OPERATION, lambda incident: incident.op is Op.atan2 and incident.is_backward),
)
