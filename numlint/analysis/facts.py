"""The questions that rules ask about a graph."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from numlint.analysis import guards
from numlint.analysis.fate import Fate, fate_of, gradient_returns, onward
from numlint.analysis.ranges import Ranges
from numlint.analysis.relations import family
from numlint.analysis.values import Cause, Kind, Origin, Point, Value, Why, event
from numlint.evidence.plausibility import is_near, is_ordinary
from numlint.evidence.purpose import is_measuring, is_outside_training
from numlint.ir.constants import truth
from numlint.ir.graph import Graph, upstream
from numlint.ir.kinds import Apply, Branch
from numlint.ir.node import Node
from numlint.ir.paths import conditions
from numlint.model.finding import Options, Phase
from numlint.model.versions import CLAMP_CHANGE, Release
from numlint.ops.dtypes import rounded
from numlint.ops.operation import Family
from numlint.ops.table import Op

_NUMPY = re.compile(r"\bnp\.|numpy|ndarray")
_TORCH = re.compile(r"torch|Tensor|tensor|\b(th|F|nn)\.|dim=")


@dataclass
class Hazard:
    """An operation that an ordinary event makes fail."""

    node: Node
    operand: Node
    point: Point  # the operand's value under the event
    cause: Cause
    phase: Phase
    masked_by: Node | None = None  # hides the bad value afterwards, but not its gradient
    ends_with: Release | None = None  # the release of torch from which it no longer fails


class Facts:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.ranges = Ranges(options.dtype)
        self.singularities: dict[Node, Hazard | None] = {}
        self._following: dict[Callable[[Node], bool], set[Node]] = {}
        self.undecided: set[Node] = set()  # operations that only a caller's arguments could break

    def of(self, node: Node) -> Value:
        return self.ranges.of(node)

    def follows(self, node: Node, is_source: Callable[[Node], bool]) -> bool:
        """Whether `node` is computed from a source. It is far cheaper than `of`, so a rule can ask this first."""
        if is_source not in self._following:
            found = self._following[is_source] = set()
            for step in self.graph.nodes:
                if is_source(step) or not (found.isdisjoint(step.raw) and found.isdisjoint(step.named.values())):
                    found.add(step)
        return node in self._following[is_source]

    def is_torch(self, node: Node) -> bool:
        """Whether the operation is torch's, and not Python's or NumPy's."""
        kind = self.of(node).kind
        definition = node.site.definition
        if kind is not Kind.UNSURE or "torch" not in definition.file.text:
            return kind is Kind.TENSOR
        if any(isinstance(user, Apply) and user.namespace == "math" for user in onward(node)):
            return False
        if _NUMPY.search(definition.text):
            return self._feeds_torch(node)
        is_numpy_file = definition.file.text.count("np.") > 1 + definition.file.text.count("torch")
        return not is_numpy_file or _TORCH.search(definition.text) is not None

    def _feeds_torch(self, node: Node, steps: int = 5) -> bool:
        """Whether plain arithmetic takes the result to an operation that would refuse a NumPy array."""
        for user in onward(node) if steps else ():
            if isinstance(user, Apply) and user.namespace.startswith("torch") and family(user) is not Family.CAST:
                return True
            if family(user) in (Family.ARITHMETIC, Branch) and self._feeds_torch(user, steps - 1):
                return True
        return False

    def is_trained(self, node: Node, *operands: Node) -> bool:
        """Whether a gradient flows through the operation to one of `operands`."""
        if (
            node.context.no_grad
            or "register_hook" in node.site.definition.text
            or not any(self.of(operand).has_gradient for operand in operands)
        ):
            return False
        return not is_measuring(node) and gradient_returns(node)

    def leave_to_callers(self, node: Node, operand: Node) -> None:
        """Note that the operation is safe or not depending on the arguments."""
        if self.of(operand).origin in (Origin.DATA, Origin.LEARNED):
            self.undecided.add(node)

    def is_ordinary(self, node: Node, point: Point) -> bool:
        return self.options.strict or is_ordinary(node, point)

    def is_reachable(self, node: Node) -> bool:
        return all(link.is_check or truth(link.test) in (None, link.holds) for link in conditions(node.path))

    def can_happen(self, node: Node, point: Point) -> bool:
        return guards.gets_past(self.ranges, node, point)

    def reaching(self, node: Node, operand: Node, accept: Callable[[Point], bool]) -> list[Point]:
        """The operand's accepted points that can happen at `node`, those with evidence first."""
        points = [point for point in self.of(operand).points if point.events and accept(point)]
        # An event that leaves the result without elements leaves nothing to go wrong.
        vanishing = self.of(node).empty if points else None
        points = [p for p in points if self.can_happen(node, p) and not (vanishing and vanishing.events <= p.events)]
        if points and (stated := guards.stated_ranges(self.ranges, node)):
            narrowed = Ranges(self.options.dtype, stated).of(operand)
            points = [point for point in points if narrowed.low <= point.value <= narrowed.high]
        return sorted(points, key=lambda point: point.cause is None)

    def fate(self, node: Node, bad: float) -> Fate:
        return fate_of(self.ranges, node, bad)

    def value_hazard(self, node: Node, operand: Node, point: Point | None, bad: float = math.nan) -> Hazard | None:
        """A hazard for an operation whose gradient is harmless, so that repairing its result is enough."""
        if point is None or point.cause is None or not self.is_torch(node) or not self.can_happen(node, point):
            return None
        if not self.is_ordinary(node, point):
            return None
        return (
            Hazard(node, operand, point, point.cause, "value")
            if (fate := self.fate(node, bad)).escapes and not fate.is_expected
            else None
        )

    def hazard(
        self,
        node: Node,
        operand: Node,
        points: Sequence[Point],
        result: Callable[[Point], float],
        trained: Iterable[Node] = (),
    ) -> Hazard | None:
        """The first of `points` that is evidence and does harm. `result` is finite where only the gradient fails."""
        if not points or not self.is_torch(node):
            return None
        trained = tuple(trained) or (operand,)
        for point in points:
            cause, bad = point.cause, result(point)
            if not self.is_ordinary(node, point):
                continue
            fate = self.fate(node, bad if not math.isfinite(bad) else math.nan)
            if cause is None:
                if not (self.options.strict or self._is_shown_by_masking(node, point, fate)):
                    continue
                cause = Cause(Why.ZERO if point.value == 0 else Why.SIGNED, operand, _describe(point.value))
            if any(self.ranges.excludes(test, kept_if, point) for test, kept_if in fate.choices):
                continue
            escapes = fate.escapes or (fate.enters_softmax and not point.partial)
            if not math.isfinite(bad) and escapes and not fate.is_expected:
                return Hazard(node, operand, point, cause, "value")
            if (
                self.is_trained(node, *trained)
                and not is_outside_training(node, point)
                and not _stops_gradient(self.ranges, point, trained)
                and (math.isfinite(bad) or fate.masked_by is not None)
            ):
                ends_with = node.traits.mended_in
                if ends_with is None and _ends_at_a_clamp(self.ranges, point, trained):
                    ends_with = CLAMP_CHANGE
                if ends_with is None or self.options.torch.oldest < ends_with:
                    masked_by = None if math.isfinite(bad) else fate.masked_by
                    return Hazard(node, operand, point, cause, "gradient", masked_by, ends_with)
        return None

    def _is_shown_by_masking(self, node: Node, point: Point, fate: Fate) -> bool:
        """Whether the author masks or repairs this very value afterwards, which shows that it happens."""
        if fate.masked_by is not None and fate.masked_by.site.depth > node.site.depth:
            return False  # a helper masks whatever it is given
        is_masked = (
            fate.mask is not None
            and not {step.node for step in point.trail()}.isdisjoint(upstream(fate.mask, most=12))
            and self.ranges.excludes(fate.mask, fate.kept_if, point)
        )
        return is_masked or (
            fate.is_expected
            and fate.masked_by is not None
            and is_near(point)
            and node in upstream(fate.masked_by, most=24)
        )

    def unproven(self, operand: Node, edges: Iterable[float]) -> list[Point]:
        """With --strict, the edges that the operand's range does not rule out."""
        value = self.of(operand)
        if not self.options.strict or value.origin is Origin.FIXED or value.kind is Kind.NUMBER:
            return []
        return [event(operand, edge) for edge in edges if value.low <= edge <= value.high]


def _stops_gradient(ranges: Ranges, point: Point, trained: Iterable[Node]) -> bool:
    """Whether each gradient goes back through a `relu` or `cdist` at its zero, where torch writes 0 over it."""
    source, *steps = (step.node for step in point.trail())
    return source.op in (Op.relu, Op.relu6, Op.cdist) and _all_go_through(ranges, source, steps, trained)


def _ends_at_a_clamp(ranges: Ranges, point: Point, trained: Iterable[Node]) -> bool:
    """Whether each gradient goes back through a `clamp` at a bound that is a Python number."""
    trail = point.trail()
    for position, step in enumerate(trail):
        bounds = [ranges.of(bound) for bound in step.node.operands[1:] if step.node.traits.mended_in == CLAMP_CHANGE]
        edges = [bound.constant for bound in bounds if bound.kind is Kind.NUMBER and bound.constant is not None]
        is_at_bound = step.value in [rounded(edge, ranges.of(step.node).dtype) for edge in edges]
        if is_at_bound and _all_go_through(ranges, step.node, [later.node for later in trail[position + 1 :]], trained):
            return True
    return False


def _all_go_through(ranges: Ranges, source: Node, steps: list[Node], trained: Iterable[Node]) -> bool:
    """Whether all that joins the `steps` after `source` and takes a gradient comes from it, or from its like."""
    if any(family(step) in (Family.CONTRACTION, Family.LINEAR_MAP) for step in steps):
        return False
    joining = [side for step in steps if family(step) is Family.ARITHMETIC for side in step.operands]
    return all(
        source in upstream(side, most=120) or any(step.op == source.op for step in upstream(side, most=4))
        for side in (*trained, *joining)
        if ranges.of(side).has_gradient
    )


def _describe(value: float) -> str:
    if value == 0 or abs(value) == 1:
        return f"can be {value:g}"
    return "can be negative" if value < 0 else "can be large"
