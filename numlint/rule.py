"""The interface between the engine and the rules: all that a rule file needs to import."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from numlint.analysis import relations
from numlint.analysis.facts import Facts, Hazard
from numlint.analysis.fate import onward
from numlint.analysis.guards import size_is_tested
from numlint.analysis.plausibility import is_padding
from numlint.analysis.relations import base, family, views
from numlint.analysis.singular import DIVISIONS, LOGARITHMS, exponent_of, is_division, singularity
from numlint.analysis.values import Cause, Kind, Origin, Point, Why, event
from numlint.explain import consequence, explain
from numlint.finding import Edit, Fix
from numlint.repair import shown
from numlint.repair.editor import Editor
from numlint.source.graph import Node, conditions, upstream

__all__ = [
    "DIVISIONS",
    "LOGARITHMS",
    "Cause",
    "Edit",
    "Editor",
    "Facts",
    "Fix",
    "Hazard",
    "Hit",
    "Kind",
    "Node",
    "Origin",
    "Point",
    "Rule",
    "Why",
    "base",
    "conditions",
    "consequence",
    "event",
    "explain",
    "exponent_of",
    "family",
    "is_division",
    "is_padding",
    "onward",
    "relations",
    "shown",
    "singularity",
    "size_is_tested",
    "upstream",
    "views",
]


class Hit(NamedTuple):
    hazard: Hazard
    message: str


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    explanation: str
    advice: str
    bad: str  # a program that defines `f` and `ARGS`, where `f(*ARGS)` gives NaN or Inf
    good: str  # a replacement for its `f`
    operations: tuple[str, ...]  # the table's operations that `check` is called on
    check: Callable[[Facts, Node], Hit | None]
    repairs: Callable[[Editor], Iterable[Fix | None]] = lambda _: ()
    trigger: str = ""  # a pattern that the code must match; by default, it must call one of `operations`
    keywords: tuple[str, ...] = ("",)  # the code must hold one of these too, which is quicker to test
    requires: tuple[str, ...] = ("",)  # the rule is about files that contain one of these

    @property
    def documentation(self) -> str:
        return (
            f"## {self.name}\n\n{self.summary}\n\n{inspect.cleandoc(self.explanation)}\n\n"
            f"```python\n{inspect.cleandoc(self.bad)}\n```\n\n{self.advice}\n\n"
            f"```python\n{inspect.cleandoc(self.good)}\n```\n"
        )
