"""`# numlint: ignore[rule]` and `# numlint: ignore-file[rule]` comments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from numlint.model.errors import unknown
from numlint.model.finding import Finding, Span
from numlint.model.live_rules import LIVE_RULES
from numlint.model.problems import UNUSED_SUPPRESSION
from numlint.policy.selection import EVERY_RULE, catalogue, matches, matches_any_rule

if TYPE_CHECKING:
    from numlint.policy.scan import Flagged

# A malformed list must not be read as a bare `ignore`, which would silence every rule.
_DIRECTIVE = r"#\s*numlint\s*:\s*ignore(?P<file>-file)?(?:\s*\[(?P<rules>[^\]]*)\]|(?![\w-]|\s*[\[(=]))"


class Suppression(NamedTuple):
    """One rule that one comment names."""

    span: Span
    selector: str
    line: int | None  # the line whose statement it covers; None for the whole file

    def reaches(self, finding: Finding) -> bool:
        """Whether the comment stands where it can cover `finding`."""
        first, last = finding.statement if any(finding.statement) else (finding.span.line, finding.span.end_line)
        return self.line is None or first <= self.line <= last

    def covers(self, finding: Finding) -> bool:
        return self.reaches(finding) and matches([self.selector], finding.rule)


def silenced(suppressions: Sequence[Suppression], flagged: Sequence[Flagged]) -> dict[Suppression, set[int]]:
    """For each suppression, the indexes in `flagged` of what it silences.

    One whose rule has nothing to report in its statement was written for a finding that has since moved to a
    neighbouring rule, if there is such a finding. One for a whole file names a rule, and no operation.
    """
    covered = {each: {i for i, found in enumerate(flagged) if each.covers(found.finding)} for each in suppressions}
    by_name = set().union(*covered.values())
    for suppression, indexes in covered.items():
        if not indexes and suppression.line is not None:
            for index, found in enumerate(flagged):
                is_near = index not in by_name and suppression.reaches(found.finding)
                if is_near and any(matches([suppression.selector], rule) for rule in found.neighbours):
                    indexes.add(index)
    return covered


def read_suppressions(text: str) -> Iterator[Suppression]:
    """A comment on a line of its own covers the statement below it."""
    if "numlint" not in text:
        return
    from numlint.documents.lexing import TOKEN

    lines = text.split("\n")
    for token in TOKEN.finditer(text):
        for directive in re.finditer(_DIRECTIVE, token["comment"] or ""):
            start = token.start() + directive.start()
            line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
            span = Span(line, column, line, column + len(directive[0]))
            while line < len(lines) and lines[line - 1].lstrip()[:1] in ("", "#"):
                line += 1
            named = directive["rules"]
            for selector in [EVERY_RULE] if named is None else named.replace(",", " ").split():
                yield Suppression(span, selector, None if directive["file"] else line)


def unused_suppressions(path: str, idle: Iterable[Suppression], reports: Callable[[str], bool]) -> Iterator[Finding]:
    """A comment for a rule that is switched off, or that only a run can show, is left in peace."""
    for suppression in idle:
        selector = suppression.selector
        if selector == UNUSED_SUPPRESSION.name:
            continue
        if not matches_any_rule(selector):
            yield UNUSED_SUPPRESSION.at(path, unknown("rule", selector, catalogue()), suppression.span)
        elif any(reports(rule) for rule in catalogue().keys() - LIVE_RULES.keys() if matches([selector], rule)):
            kind = "" if selector == EVERY_RULE else f"`{selector}` "
            yield UNUSED_SUPPRESSION.at(path, f"there is no {kind}finding here to ignore", suppression.span)
