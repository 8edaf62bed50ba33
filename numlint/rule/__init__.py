"""The interface between the engine and the rules: all that a rule file needs to import."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from numlint.analysis import relations
from numlint.analysis.fate import carries_value, mask_of, onward
from numlint.analysis.guards import size_is_tested
from numlint.analysis.relations import base, family, views
from numlint.analysis.values import Cause, Kind, Origin, Point, Why, event
from numlint.evidence.facts import Facts, Hazard
from numlint.evidence.initialisers import is_written_elsewhere
from numlint.evidence.judgement import Objection
from numlint.evidence.plausibility import is_padding
from numlint.evidence.singular import DIVISIONS, exponent_of, is_division, singularity
from numlint.evidence.vocabulary import suggests
from numlint.ir.control import conditions
from numlint.ir.graph import upstream
from numlint.ir.hints import LEGAL_MAGNITUDE, Hint, Role
from numlint.ir.kinds import (
    CHANGED,
    Apply,
    Bounds,
    Branch,
    Carried,
    Const,
    Element,
    Exit,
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
from numlint.ops.dtypes import FLOATS, WHOLE, casts_to_half, rounded
from numlint.ops.operation import Family, Operation
from numlint.ops.table import DROPOUTS, LOGARITHMS, Op
from numlint.project.contents import Contents
from numlint.repair import shown
from numlint.repair.editor import Editor
from numlint.rule.incident import Claim, Fit, Incident
from numlint.rule.messages import consequence, explain

__all__ = [
    "CHANGED",
    "DIVISIONS",
    "DROPOUTS",
    "FLOATS",
    "LEGAL_MAGNITUDE",
    "LOGARITHMS",
    "WHOLE",
    "Apply",
    "Bounds",
    "Branch",
    "Carried",
    "Cause",
    "Claim",
    "Const",
    "Edit",
    "Editor",
    "Element",
    "Exit",
    "Facts",
    "Family",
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
    "LayerCall",
    "LayerObject",
    "Name",
    "Node",
    "Objection",
    "Op",
    "Origin",
    "Parameter",
    "Point",
    "Refilled",
    "Role",
    "Rule",
    "Sink",
    "Store",
    "Unknown",
    "Why",
    "base",
    "carries_value",
    "casts_to_half",
    "conditions",
    "consequence",
    "event",
    "explain",
    "exponent_of",
    "family",
    "is_division",
    "is_padding",
    "is_written_elsewhere",
    "mask_of",
    "onward",
    "relations",
    "rounded",
    "shown",
    "singularity",
    "size_is_tested",
    "suggests",
    "upstream",
    "views",
]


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
    # Two shortcuts, which may be left out. They spare the work where `check` could find nothing.
    trigger: Callable[[Contents], bool] | None = None  # of a function and the helpers that are lowered into it
    requires: Callable[[Contents], bool] | None = None  # of the whole file

    @property
    def documentation(self) -> str:
        return (
            f"## {self.name}\n\n{self.summary}\n\n{inspect.cleandoc(self.explanation)}\n\n"
            f"```python\n{inspect.cleandoc(self.bad)}\n```\n\n{self.advice}\n\n"
            f"```python\n{inspect.cleandoc(self.good)}\n```\n"
        )
