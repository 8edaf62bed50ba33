"""Which rules are switched on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from numlint.model.errors import UsageError, unknown
from numlint.model.live_rules import LIVE_RULES
from numlint.model.problems import FAILURES, INTERNAL_ERROR, PROBLEMS, UNUSED_SUPPRESSION

if TYPE_CHECKING:
    from numlint.report.sarif import Described

EVERY_RULE = "ALL"
_NO_MATCH = -1


def catalogue() -> dict[str, Described]:
    """Every name that a finding can carry, the numerical rules first."""
    from numlint.rule.registry import all_rules

    return {**all_rules(), **LIVE_RULES, **PROBLEMS}


def validate_selectors(selectors: Iterable[str]) -> None:
    for selector in selectors:
        if selector != EVERY_RULE and not matches_any_rule(selector):
            raise UsageError(unknown("rule", selector, catalogue()))


def matches_any_rule(selector: str) -> bool:
    return any(matches([selector], rule) for rule in catalogue())


def matches(selectors: Sequence[str], rule: str) -> bool:
    return _specificity(selectors, rule) != _NO_MATCH


def is_selected(rule: str, select: Sequence[str] | None, extend_select: Sequence[str], ignore: Sequence[str]) -> bool:
    """The more specific selector wins, and `ignore` wins a tie."""
    if rule == INTERNAL_ERROR.name:
        return True
    if rule in FAILURES:
        return rule not in ignore  # only its full name hides the fact that a file went unchecked
    if select is None:
        select = () if rule == UNUSED_SUPPRESSION.name else (EVERY_RULE,)
    return _specificity([*select, *extend_select], rule) > _specificity(ignore, rule)


def _specificity(selectors: Sequence[str], rule: str) -> int:
    """How closely the best selector names `rule`. A selector is ALL, a name, or a name's first words."""
    lengths = [len(selector) for selector in selectors if f"{rule}-".startswith(f"{selector}-")]
    return max(lengths, default=0 if EVERY_RULE in selectors else _NO_MATCH)
