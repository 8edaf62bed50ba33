"""What `numlint why` says of one operation."""

from __future__ import annotations

from typing import NamedTuple

from numlint.model.finding import Span


class Account(NamedTuple):
    span: Span
    code: str
    entry: str  # the function from which it was looked at; empty at the top level
    facts: tuple[tuple[str, str], ...]  # a heading and a sentence each: its range, events, guards and callers
    rule: str  # empty if no rule finds a hazard
    conclusion: str  # the finding's message, or why there is no hazard
    objections: tuple[str, ...]
    is_shown: bool
