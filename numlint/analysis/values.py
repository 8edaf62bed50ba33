"""What the analysis knows about one node.

The range proves safety: every element lies in [low, high] unless it is NaN. The sign of a zero is not followed, so
neither is that of the infinity at a pole. The points are the evidence: each is a value that an element takes when some
ordinary event happens, carried through the operations in the working dtype.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum
from math import inf
from typing import Literal, NamedTuple

from numlint.ir.node import Node

_MOST_POINTS = 8
DETERMINANT_UNDERFLOWS = "underflows to 0 for many small eigenvalues"
ALL_OVERWRITTEN = "ignores every label when the slice covers the whole sequence"
NOTHING_SELECTED = "is empty when no element is selected"

# A sum of squares; an inner product; a unit vector; and the terms of the inner product of two unit vectors.
Form = Literal["square", "product", "unit", "aligned", ""]
Event = tuple[int, float]  # a node's identity, and the value it takes


class Why(Enum):
    """The kinds of ordinary event."""

    EMPTY = "an empty mask, a zero length or count"
    SINGLE = "a count or size of one"
    FLAT = "a zero norm, spread or range"
    ZERO = "a padded, silent or black input"
    EQUAL = "two equal inputs"
    PROBABILITY = "a probability of 0 or 1"
    SATURATED = "a saturated sigmoid, softmax or tanh"
    UNBOUNDED = "a score that grows without bound"
    SIGNED = "a value of either sign"
    ROUNDING = "rounding past an edge"
    CLAMPED = "a clamp to the singular point"
    ALIGNED = "a cosine of 1 or -1"
    CONSTANT = "a caller's constant that is the singular point"
    TABLE = "the first or last entry of a table"
    SCALED = "a bounded value that is scaled past its bound"
    MISSING = "NaN for a missing value"
    UNINITIALISED = "memory that was never written"


class Cause(NamedTuple):
    why: Why
    node: Node
    text: str  # completes a sentence whose subject is the node


@dataclass(slots=True, eq=False)
class Point:
    value: float
    node: Node
    events: frozenset[Event] = frozenset()  # none for a constant, or a typical value of an unknown number
    cause: Cause | None = None  # None if the value is merely possible, which is not evidence
    partial: bool = False  # some elements, but never a whole row
    parent: Point | None = None
    choices: frozenset[tuple[Node, bool]] = frozenset()  # the branches that it came through

    def moved(self, node: Node, value: float | None = None, *, partial: bool | None = None) -> Point:
        value = self.value if value is None else float(value)
        partial = self.partial if partial is None else partial
        return Point(value, node, self.events, self.cause, partial, self, self.choices)

    def because(self, why: Why, text: str) -> Point:
        self.cause = Cause(why, self.node, text)
        return self

    def joined(self, other: Point, node: Node, value: float) -> Point | None:
        """Both events at once; None if they contradict each other."""
        events = self.events | other.events
        if self.events and other.events and len({source for source, _ in events}) < len(events):
            return None
        # The event to name is the one with evidence, and of two such, the one that decides the size of the result.
        lead = max(self, other, key=Point._weight)
        return Point(value, node, events, lead.cause, self.partial or other.partial, lead, self.choices | other.choices)

    def _weight(self) -> tuple[bool, ...]:
        is_zero_entry = self.value == 0 and self.cause is not None and self.cause.why is Why.TABLE
        size = abs(self.value) > 1, self.value < 0
        return math.isinf(self.value), bool(self.cause), bool(self.events), is_zero_entry, *size

    @property
    def source(self) -> Point:
        """Where the event starts."""
        point = self
        while point.parent is not None:
            point = point.parent
        return point

    def trail(self) -> list[Point]:
        """From the source of the event to here."""
        steps = [self]
        while steps[-1].parent is not None:
            steps.append(steps[-1].parent)
        return steps[::-1]


def event(node: Node, value: float, why: Why | None = None, text: str = "", *, partial: bool = False) -> Point:
    """A point that starts at `node`."""
    cause = Cause(why, node, text) if why else None
    return Point(float(value), node, frozenset({(node.identity(), value)}), cause, partial)


class Kind(IntEnum):
    """Ordered so that an operation's result has the greatest kind among its operands."""

    NUMBER = 0
    UNSURE = 1
    TENSOR = 2
    FOREIGN = 3  # a NumPy array, a path, a string


class Origin(IntEnum):
    FIXED = 0  # constants, shapes and settings
    OPAQUE = 1  # the result of unknown code
    LEARNED = 2  # dense, so never exactly zero
    DATA = 3


@dataclass(slots=True)
class Value:
    low: float = -inf
    high: float = inf
    points: tuple[Point, ...] = ()
    kind: Kind = Kind.UNSURE
    dtype: str | None = None  # None for a Python number
    origin: Origin = Origin.FIXED
    has_gradient: bool = False
    form: Form = ""
    empty: Point | None = None  # the event that leaves it without elements
    is_scalar: bool = False  # a tensor that is known to have no dimensions
    is_complex: bool = False  # the code shows that it is, and so it has no range

    @property
    def constant(self) -> float | None:
        return float(self.low) if self.low == self.high else None

    @property
    def typical(self) -> Point | None:
        """The value when nothing in particular happens, for constants and settings."""
        return next((point for point in self.points if not point.events and not point.partial), None)


def pruned(points: Iterable[Point | None]) -> tuple[Point, ...]:
    """The distinct points, evidence first, and few enough that pairing them stays cheap."""
    distinct: dict[object, Point] = {}
    for point in points:
        if point is not None:
            key = (point.value, point.events, point.partial)
            if key not in distinct or (point.cause and not distinct[key].cause):
                distinct[key] = point
    if len(distinct) <= _MOST_POINTS:
        return tuple(distinct.values())
    seen: dict[float, int] = {}
    ranked: list[tuple[int, int, Point]] = []
    for point in sorted(distinct.values(), key=lambda point: (point.cause is None, point.partial, len(point.events))):
        seen[point.value] = seen.get(point.value, -1) + 1
        ranked.append((seen[point.value], len(ranked), point))
    return tuple(point for _, _, point in sorted(ranked)[:_MOST_POINTS])
