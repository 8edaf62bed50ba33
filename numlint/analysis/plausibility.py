"""Tell the events of ordinary use from those that are only legal. `--strict` reports both."""

from __future__ import annotations

import re

from numlint.analysis.fate import onward
from numlint.analysis.purpose import is_measuring
from numlint.analysis.relations import base, family, views
from numlint.analysis.roles import Role, role_of, words_of
from numlint.analysis.values import NOTHING_SELECTED, Point, Why
from numlint.source.graph import Node, upstream

_COMPUTING = ("arithmetic", "pointwise", "power", "contraction", "sum", "mean", "extreme", "scatter", "linear_map")
_MOST_STEPS_TO_A_CAUSE, _MOST_STEPS = 7, 12
_PADDING = re.compile(
    r"(?i)(^|_|\b)(un|non)?pad|(attention|attn|pixel|src|source|tgt|input|output|encoder|decoder|seq|sequence|labels)_?mask"
    r"|(len|lens|lengths?)_to_"
)
_PASSING = ("view", "cast", "getitem", "store", "branch", "after", "carried")
_UNSCORED = re.compile(r"ignore|^valid_mask$|^(count|total)$")
_COORDINATES = frozenset("pos position positions point points pts cloud coord coords xyz verts vertices".split())


def is_near(point: Point) -> bool:
    """Whether few enough operations lie between the event and here for an author to have seen the link."""
    return len(point.trail()) <= _MOST_STEPS_TO_A_CAUSE


def is_ordinary(node: Node, point: Point) -> bool:
    """Whether ordinary use brings the operation `node` the event that `point` comes from."""
    steps = [step.node for step in point.trail()]
    return not (
        _is_far_fetched(point)
        or _needs_an_empty_batch(node, point, steps)
        or _needs_a_collapsed_shape(steps)
        or _needs_a_huge_input(node, point, steps)
        or _is_a_perfect_score(node, point)
        or _is_a_step_of_the_policy(node, steps)
    )


def is_padding(node: Node) -> bool:
    """Whether the names at a mask say that it tells real positions from padding."""
    compared = node.operands if family(node) == "comparison" else []
    called = node.data if node.op == "unknown" and node.data else ""
    names = [node.label, called, *(base(side).label for side in compared), *(side.label for side in compared)]
    return any(map(_PADDING.search, names)) or any(base(side).op == "arange" for side in compared)


def _is_far_fetched(point: Point) -> bool:
    """Each step of arithmetic may hide a relation that the analysis cannot see, so evidence wears off."""
    steps = [step for step in point.trail() if family(step.node) in _COMPUTING]
    unexplained = [step for step in steps if step.cause is None]
    is_mixed = (
        sum(step.node.op in ("matmul", "bmm", "cross", "einsum", "sub") for step in unexplained if step.parent) > 1
    )
    return is_mixed or len(unexplained) > _MOST_STEPS_TO_A_CAUSE or len(steps) > _MOST_STEPS


def _is_optional(node: Node) -> bool:
    return node.op == "input" and node.data.origin == "argument" and node.data.default is not None


def _needs_an_empty_batch(node: Node, point: Point, steps: list[Node]) -> bool:
    """One sample can be empty, and a batch can lack a class or a label. But a batch is not all padding."""
    if not any(step.cause and step.cause.why is Why.EMPTY for step in point.trail()):
        return False
    source = steps[0]
    selections = [step.node for step in point.trail() if step.cause and step.cause.text == NOTHING_SELECTED]
    totals = [step for step in steps if step.op == "sum" and _is_over_everything(step)]
    read = [source]
    if family(source) == "comparison":
        read = upstream(source, stop=lambda step: step is not source and family(step) not in _PASSING, most=16)
    is_sample = any(_is_optional(step) for step in read[:1]) and role_of(source.label) is Role.MASK
    if is_sample and any(step.op == "norm" for step in steps):
        return True  # a model's optional mask, in which each sample has something
    if is_measuring(node) and (selections or totals or len(steps) == 1):
        # A metric of no samples at all has no better value than NaN.
        if any(_UNSCORED.search(step.label) for step in read):
            return True
    if not selections and not totals:
        return False
    masks = steps[: steps.index((selections or totals)[0])]
    # Where the caller may leave a selection out, it names the part of the batch that holds data.
    is_optional = bool(selections) and any(_is_optional(step) and role_of(step.label) is not Role.REAL for step in read)
    return is_optional or any(map(is_padding, masks)) or (bool(selections) and role_of(source.label) is Role.COUNT)


def _is_a_perfect_score(node: Node, point: Point) -> bool:
    """In a metric, the logarithm of an error of 0 is infinite by definition, as with decibels."""
    is_logged = any(step.op in ("log", "log10") for step in (node, *onward(node)))
    return point.cause is not None and point.cause.why is Why.EQUAL and is_logged and is_measuring(node)


def _is_a_step_of_the_policy(node: Node, steps: list[Node]) -> bool:
    """A token's log-probability moves little in the few updates since it was sampled. A whole sequence's can."""
    differences = [step for step in steps if step.op == "sub"] if node.op == "exp" else []
    sides = [side for difference in differences[-1:] for side in difference.args]
    is_recent = any("old" in words_of(step.label) for side in sides for step in views(side))
    # Of two arguments, nothing shows how far apart they are.
    return (
        is_recent
        and "sum" not in (base(side).op for side in sides)
        and any(base(s).op != "input" or base(s).data.origin != "argument" for s in sides)
    )


def _is_over_everything(reduction: Node) -> bool:
    return reduction.get("dim") is None


def _needs_a_collapsed_shape(steps: list[Node]) -> bool:
    """Two points can coincide, but not all the points of a shape."""
    source = steps[0]
    inputs = [base(side) for side in source.operands] if source.op == "sub" else [source]
    are_points = any(not _COORDINATES.isdisjoint(words_of(step.label)) for step in inputs)
    reductions = [step for step in steps if family(step) in ("extreme", "norm", "spread", "sum", "mean")]
    is_size = any(family(step) in ("even", "norm", "power") for step in steps)
    return (
        are_points and is_size and any((dim := step.get("dim")) is None or dim.op == "sequence" for step in reductions)
    )


def _needs_a_huge_input(node: Node, point: Point, steps: list[Node]) -> bool:
    """A sigmoid is exactly 0 only below -104. A classifier's loss drives scores there, and little else does."""
    source = steps[0]
    if source.op != "sigmoid" or point.cause is None or point.cause.why is not Why.SATURATED:
        return False
    if any(step.op == "parameter" for step in views(source[0])):
        return True
    return (
        point.trail()[0].value == 0
        and not node.op.startswith(("log", "xlog", "entr"))
        and "sum" not in map(family, steps)
    )
