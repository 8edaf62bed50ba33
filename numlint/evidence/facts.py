"""The questions that rules ask about a graph."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from numlint.analysis import guards
from numlint.analysis.assumptions import Assumptions
from numlint.analysis.fate import Fate, fate_of, gradient_returns, onward, reaches_backward
from numlint.analysis.ranges import Ranges
from numlint.analysis.relations import family
from numlint.analysis.values import Cause, Kind, Origin, Point, Value, Why, event
from numlint.evidence.judgement import BY_NAME_ALONE, Objection
from numlint.evidence.leaves import AuthorsHints
from numlint.evidence.plausibility import is_near, objections_to
from numlint.evidence.purpose import is_a_statistic, is_named_as_measuring, is_outside_training
from numlint.evidence.suppositions import Suppositions
from numlint.evidence.vocabulary import role_of
from numlint.ir.constants import truth
from numlint.ir.control import conditions
from numlint.ir.graph import Graph, upstream
from numlint.ir.hints import Role
from numlint.ir.kinds import Apply, Branch
from numlint.ir.node import Node
from numlint.model.finding import Options, Phase
from numlint.model.versions import CLAMP_CHANGE, Release
from numlint.ops.dtypes import rounded
from numlint.ops.operation import Family
from numlint.ops.table import Op
from numlint.project.files import SourceFile
from numlint.project.index import Project
from numlint.project.outline import Block

LARGEST_EPSILON = 1e-4
_SIGNS_OF_TORCH = ("torch", "th", "F", "nn", "dim", "Tensor", "tensor")


@dataclass
class Hazard:
    """An operation that an event can make fail. With its objections, it is a candidate for a finding."""

    node: Node
    operand: Node
    point: Point  # the operand's value under the event
    cause: Cause
    phase: Phase
    masked_by: Node | None = None  # hides the bad value afterwards, but not its gradient
    ends_with: Release | None = None  # the release of torch from which it no longer fails
    objections: tuple[Objection, ...] = ()
    trained: tuple[Node, ...] = ()  # the operands whose gradient fails

    @property
    def doubtfulness(self) -> tuple[bool, ...]:
        """A key that sorts the hazards of one operation, so that the one to name comes first."""
        is_objected_to = not set(self.objections).issubset(BY_NAME_ALONE)
        return Objection.NO_EVENT in self.objections, is_objected_to, bool(self.objections)


@dataclass
class MaskOverflow(Hazard):
    """A softmax over masked entries that became -inf by overflowing, which is then the event and not another fault."""

    needs_half: bool = False  # the code leaves its dtype open, and fails in float16


class Facts:
    def __init__(self, graph: Graph, options: Options, project: Project) -> None:
        self.graph, self.options, self.project = graph, options, project
        self.ranges = Ranges(options.dtype, AuthorsHints(options.weights_dtype))
        self.proofs = Ranges(options.dtype, Assumptions())  # which rest on no name and no default
        self.singularities: dict[Node, Hazard | None] = {}
        self._following: dict[Callable[[Node], bool], set[Node]] = {}
        self.decided: set[Node] = set()  # operations that no caller's arguments could break
        self._safe: set[Node] = set()  # those whose operand's range holds no singular point

    def of(self, node: Node) -> Value:
        return self.ranges.of(node)

    @cached_property
    def _supposing(self) -> Facts:
        other = copy.copy(self)
        other.ranges, other.decided, other._safe = Ranges(self.options.dtype, Suppositions()), set(), set()
        return other

    def found_or_supposed(self, find: Callable[[Facts, Node], Hazard | None], node: Node) -> Hazard | None:
        """The hazard that `find` gives, or where that has no event, the one that it gives with `Suppositions`."""
        hazard = find(self, node)
        has_event = hazard is not None and Objection.NO_EVENT not in hazard.objections
        if has_event or node in self._safe:
            return hazard
        supposed = find(self._supposing, node)
        if supposed is None or Objection.NO_EVENT in supposed.objections:
            return hazard
        return replace(supposed, objections=(Objection.SUPPOSED, *supposed.objections))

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
        file = node.site.definition.file
        if kind is not Kind.UNSURE:
            return kind is Kind.TENSOR
        if not any(site.definition.file.imports_library("torch") for site in (node.site, *node.site.calls())):
            return False
        if any(user.namespace == "math" for user in onward(node)):
            return False
        if _uses_numpy(file, node.site.definition.block):
            return self._feeds_torch(node)
        return node.site.contents.mentions(*_SIGNS_OF_TORCH) or not _is_mostly_numpy(file)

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
        if node.context.no_grad or "register_hook" in node.site.contents.called:
            return False
        return any(self.of(operand).has_gradient for operand in operands) and gradient_returns(node)

    def decide(self, node: Node, operand: Node, *, is_safe: bool) -> None:
        """Note whether the operand's range settles the matter, whatever arguments a caller passes."""
        if is_safe:
            self._safe.add(node)
        if is_safe or self.of(operand).origin not in (Origin.DATA, Origin.LEARNED):
            self.decided.add(node)

    def _measures(self, node: Node) -> bool:
        """Whether names say that no loss is built on the operation, and the code does not show otherwise."""
        return self._is_named_as_measuring and not self.shows_gradient(node)

    @cached_property
    def _is_named_as_measuring(self) -> bool:
        entry = self.graph.nodes[0].site.definition
        return is_named_as_measuring(self.project, entry.file, entry.block)

    def shows_gradient(self, node: Node) -> bool:
        """Whether the code in view takes a gradient of something that is computed from the node."""
        may_take_one = self.graph.nodes[0].site.definition.file.contents.mentions("backward", "grad")
        return may_take_one and not node.context.no_grad and reaches_backward(node)

    def objections(self, node: Node, point: Point) -> tuple[Objection, ...]:
        """The reasons why ordinary use may not bring the point's event to `node`."""
        objections = objections_to(node, point, measures=self._measures(node))
        entry = self.graph.nodes[0].site.definition
        imported = [link for link in conditions(node.path) if link.test.site.definition.file is not entry.file]
        if any(truth(link.test, defaults=True) == (not link.holds) for link in imported if not link.is_check):
            return (*objections, Objection.OTHER_SETTING)
        return objections

    def gradient_objections(self, node: Node, point: Point) -> tuple[Objection, ...]:
        """The reasons to think that nobody takes the gradient, where the code leaves that open."""
        is_doubted = self._measures(node) or (is_a_statistic(node, point) and not self.shows_gradient(node))
        return (Objection.MEASURES,) if is_doubted else ()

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
            narrowed = Ranges(self.options.dtype, self.ranges.assumptions, stated).of(operand)
            points = [point for point in points if narrowed.low <= point.value <= narrowed.high]
        return sorted(points, key=lambda point: point.cause is None)

    def fate(self, node: Node, bad: float, point: Point | None = None) -> Fate:
        return fate_of(self.ranges, node, bad, point)

    def value_hazard(self, node: Node, operand: Node, point: Point | None, *objections: Objection) -> Hazard | None:
        """A hazard for an operation that gives NaN and whose gradient is harmless, so that repairing it is enough."""
        if point is None or point.cause is None or not self.is_torch(node) or not self.can_happen(node, point):
            return None
        fate = self.fate(node, math.nan, point)
        if not fate.escapes or fate.is_expected:
            return None
        return Hazard(node, operand, point, point.cause, "value", objections=objections + self.objections(node, point))

    def hazard(
        self,
        node: Node,
        operand: Node,
        points: Sequence[Point],
        result: Callable[[Point], float],
        trained: Iterable[Node] = (),
    ) -> Hazard | None:
        """The first of `points` that does harm and meets no objection, or else the least doubtful.

        `result` is what the operation gives at a point. It is finite where only the gradient fails.
        """
        if not points or not self.is_torch(node):
            return None
        found = []
        for point in points:
            if hazard := self._harm(node, operand, point, result(point), tuple(trained) or (operand,)):
                if not hazard.objections:
                    return hazard
                found.append(hazard)
        return min(found, key=lambda hazard: hazard.doubtfulness, default=None)

    def _harm(self, node: Node, operand: Node, point: Point, bad: float, trained: tuple[Node, ...]) -> Hazard | None:
        objections = self.objections(node, point)
        fate = self.fate(node, bad if not math.isfinite(bad) else math.nan, point)
        if fate.is_dropped:
            return None
        cause = point.cause or Cause(Why.ZERO if point.value == 0 else Why.SIGNED, operand, _describe(point.value))
        if point.cause is None and not self._is_shown_by_masking(node, point, fate):
            objections = (Objection.NO_EVENT,)
        escapes = fate.escapes or (fate.enters_softmax and not point.partial)
        if not math.isfinite(bad) and escapes and not fate.is_expected:
            return Hazard(node, operand, point, cause, "value", objections=objections)
        if not (math.isfinite(bad) or fate.masked_by is not None) or not self.is_trained(node, *trained):
            return None
        if is_outside_training(node, point) or _stops_gradient(self.ranges, point, trained):
            return None
        ends_with = node.traits.mended_in
        if ends_with is None and _ends_at_a_clamp(self.ranges, point, trained):
            ends_with = CLAMP_CHANGE
        if ends_with is not None and self.options.torch.oldest >= ends_with:
            return None
        masked_by = None if math.isfinite(bad) else fate.masked_by
        objections += self.gradient_objections(node, point)
        return Hazard(node, operand, point, cause, "gradient", masked_by, ends_with, objections, trained)

    def _is_shown_by_masking(self, node: Node, point: Point, fate: Fate) -> bool:
        """Whether the author masks or repairs this very value afterwards, which shows that it happens."""
        if fate.masked_by is not None and fate.masked_by.site.depth > node.site.depth:
            return False  # a helper masks whatever it is given
        if point.value == 0 and self.adds_an_epsilon(point.source.node):
            return False  # only one negative value gives that, so the mask is there for something else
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

    def adds_an_epsilon(self, total: Node) -> bool:
        """Whether it is a sum with a small positive number, or with a number that is named as one."""
        return total.op is Op.add and any(
            (role_of(term.label) is Role.EPSILON and self.of(term).kind is Kind.NUMBER)
            or 0 < (self.of(term).constant or 0) <= LARGEST_EPSILON
            for term in total.args
        )

    def unproven(self, operand: Node, edges: Iterable[float]) -> list[Point]:
        """The edges that the operand's range does not rule out."""
        value = self.of(operand)
        if value.origin is Origin.FIXED or value.kind is Kind.NUMBER:
            return []
        return [event(operand, edge) for edge in edges if value.low <= edge <= value.high]


def _is_mostly_numpy(file: SourceFile) -> bool:
    functions = [file.contents_of(block) for block in file.outline.functions]
    with_numpy = sum(each.mentions("np", "numpy") for each in functions)
    return with_numpy > 1 and with_numpy > 1 + sum(each.mentions(*_SIGNS_OF_TORCH) for each in functions)


def _uses_numpy(file: SourceFile, block: Block | None) -> bool:
    """Whether a definition calls NumPy, converts to it, or is annotated with its arrays."""
    aliases = [name for name, dotted in file.outline.imports.items() if dotted.partition(".")[0] == "numpy"]
    if not file.contents_of(block).words.isdisjoint((*aliases, "np", "numpy", "from_numpy", "ndarray")):
        return True
    return bool(aliases) and block is not None and not block.annotation_words.isdisjoint((*aliases, "ndarray"))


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
