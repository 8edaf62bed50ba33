"""The interface between the engine and the rules: all that a rule file needs to import."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from numlint.analysis import relations
from numlint.analysis.fate import carries_value, mask_of, onward
from numlint.analysis.guards import size_is_tested
from numlint.analysis.pointwise import is_a_tempered_cosine
from numlint.analysis.relations import base, family, views
from numlint.analysis.supports import Extent, extent_of
from numlint.analysis.values import ALL_OVERWRITTEN, Cause, Kind, Origin, Point, Why, event
from numlint.evidence import amp, missing
from numlint.evidence.facts import Facts, Hazard, MaskOverflow
from numlint.evidence.initialisers import is_written_elsewhere
from numlint.evidence.judgement import Objection
from numlint.evidence.leaves import is_clamped_somewhere
from numlint.evidence.plausibility import is_padding
from numlint.evidence.second_order import KEEPS_GRAPH, SecondOrder, is_differentiated_twice
from numlint.evidence.singular import (
    DIVISIONS,
    RAISES,
    critical_operand,
    exponent_of,
    is_adjustable_power,
    is_division,
    singularity,
    unprovable,
)
from numlint.evidence.unwritten import reader_of
from numlint.evidence.vocabulary import suggests
from numlint.ir.control import are_exclusive, conditions
from numlint.ir.densities import Evaluation, Made, evaluations_of, is_handed_on
from numlint.ir.graph import upstream
from numlint.ir.hints import LEGAL_MAGNITUDE, Hint, Role
from numlint.ir.kinds import (
    CHANGED,
    After,
    Apply,
    Bounds,
    Branch,
    Carried,
    Const,
    Element,
    Exit,
    Finfo,
    GetItem,
    Input,
    Items,
    LayerCall,
    LayerObject,
    Name,
    Parameter,
    Refilled,
    Sink,
    Store,
    Unknown,
)
from numlint.ir.node import Node
from numlint.model.finding import Edit, Fix
from numlint.model.versions import FLOAT8_CHANGE
from numlint.ops.adaptive import ADAPTIVE, adaptive_name
from numlint.ops.distributions import SAMPLING, Method, Need
from numlint.ops.dtypes import FLOAT8S, FLOATS, SATURATING, WHOLE, casts_to_half, rounded
from numlint.ops.layers import MODEL_LOSS
from numlint.ops.namesakes import FOREACH_PREFIX
from numlint.ops.operation import Family, Kink, Operation
from numlint.ops.table import DROPOUTS, LOGARITHMS, LOSSES, OPERATIONS, Op
from numlint.project.contents import Contents, dotted_name, last_name
from numlint.repair import shown
from numlint.repair.editor import Editor
from numlint.rule.incident import Claim, Fit, Incident
from numlint.rule.masks import finite_mask, masked_entry
from numlint.rule.matrices import gram_matrix
from numlint.rule.messages import consequence, explain, logarithm_of
from numlint.rule.validating import both_outcomes, most_evident, names_a_density, out_of_range, validation

__all__ = [
    "ADAPTIVE",
    "ALL_OVERWRITTEN",
    "CHANGED",
    "DIVISIONS",
    "DROPOUTS",
    "FLOAT8S",
    "FLOAT8_CHANGE",
    "FLOATS",
    "KEEPS_GRAPH",
    "LEGAL_MAGNITUDE",
    "LOGARITHMS",
    "LOSSES",
    "MODEL_LOSS",
    "RAISES",
    "SAMPLING",
    "SATURATING",
    "WHOLE",
    "After",
    "Apply",
    "Bounds",
    "Branch",
    "Carried",
    "Cause",
    "Claim",
    "Const",
    "Contents",
    "Edit",
    "Editor",
    "Element",
    "Evaluation",
    "Exit",
    "Extent",
    "Facts",
    "Family",
    "Finfo",
    "Fit",
    "Fix",
    "GetItem",
    "Hazard",
    "Hint",
    "Hit",
    "Incident",
    "Input",
    "Items",
    "Kind",
    "Kink",
    "LayerCall",
    "LayerObject",
    "Made",
    "MaskOverflow",
    "Method",
    "Name",
    "Need",
    "Node",
    "Objection",
    "Op",
    "Origin",
    "Parameter",
    "Point",
    "Refilled",
    "Role",
    "Rule",
    "SecondOrder",
    "Sink",
    "Store",
    "Unknown",
    "Why",
    "adaptive_name",
    "amp",
    "are_exclusive",
    "base",
    "both_outcomes",
    "carries_value",
    "casts_to_half",
    "conditions",
    "consequence",
    "critical_operand",
    "dotted_name",
    "evaluations_of",
    "event",
    "explain",
    "exponent_of",
    "extent_of",
    "family",
    "finite_mask",
    "gram_matrix",
    "is_a_tempered_cosine",
    "is_adjustable_power",
    "is_clamped_somewhere",
    "is_differentiated_twice",
    "is_division",
    "is_handed_on",
    "is_padding",
    "is_written_elsewhere",
    "last_name",
    "logarithm_of",
    "mask_of",
    "masked_entry",
    "missing",
    "most_evident",
    "names_a_density",
    "onward",
    "operations_with",
    "out_of_range",
    "reader_of",
    "relations",
    "rounded",
    "shown",
    "singularity",
    "size_is_tested",
    "suggests",
    "unprovable",
    "upstream",
    "validation",
    "views",
]


def operations_with(trait: Callable[[Operation], object]) -> tuple[Operation, ...]:
    return tuple(op for op in OPERATIONS.values() if trait(op))


def _works_on_lists(hazard: Hazard) -> bool:
    steps = [hazard.node, *(step.node for step in hazard.point.trail())]
    return any(step.spelling.startswith(FOREACH_PREFIX) for step in steps)


class Hit(NamedTuple):
    hazard: Hazard
    message: str


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    summary: str
    explanation: str
    advice: str
    bad: str  # a program that defines `f` and `ARGS`, where `f(*ARGS)` gives NaN or Inf
    good: str  # a replacement for its `f`
    operations: tuple[Operation | type[Node], ...]  # the table's operations that `check` is called on
    check: Callable[[Facts, Node], Hit | None]
    repairs: Callable[[Editor], Iterable[Fix | None]] = lambda _: ()
    live: Claim | None = None  # the failures in a real run that are this rule's
    made_of: tuple[Operation, ...] = ()  # what a run sees fail inside `operations`, which other rules cover too
    calls: tuple[str, ...] = ()  # for a rule on how training is set up, its functions outside the table
    # Two shortcuts, which may be left out. They spare the work where `check` could find nothing.
    trigger: Callable[[Contents], bool] | None = None  # of a function and the helpers that are lowered into it
    heeds_helpers: bool = False  # the trigger may also be in a function of the same file that it calls
    requires: Callable[[Contents], bool] | None = None  # of the whole file

    def __post_init__(self) -> None:
        # A repair calls a tensor's methods, which the lists of `torch._foreach_*` lack.
        repairs = self.repairs
        object.__setattr__(self, "repairs", lambda editor: () if _works_on_lists(editor.hazard) else repairs(editor))

    @property
    def documentation(self) -> str:
        return (
            f"## {self.name}\n\n{self.summary}\n\n{inspect.cleandoc(self.explanation)}\n\n"
            f"```python\n{inspect.cleandoc(self.bad)}\n```\n\n{self.advice}\n\n"
            f"```python\n{inspect.cleandoc(self.good)}\n```\n"
        )
