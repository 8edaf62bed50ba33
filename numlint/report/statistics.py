"""How many findings each rule has."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from numlint.report import wording
from numlint.report.entries import Report
from numlint.report.plain import to_json


class _Tally(NamedTuple):
    rule: str
    findings: int
    confirmed: int
    fixable: int


def render(report: Report) -> str:
    rows = [f"{t.findings:>8} {t.confirmed:>10} {t.fixable:>8}  {t.rule}" for t in _tallies(report)]
    heading = ["findings  confirmed  fixable  rule"] if rows else []
    return "\n".join([*heading, *rows, *wording.totals(report)]) + "\n"


def render_json(report: Report) -> str:
    return to_json([tally._asdict() for tally in _tallies(report)])


def _tallies(report: Report) -> list[_Tally]:
    findings = [entry.finding for entry in report.entries]
    found = Counter(sorted(finding.rule for finding in findings))
    confirmed = Counter(finding.rule for finding in findings if finding.outcome.verdict == "confirmed")
    fixable = Counter(finding.rule for finding in findings if wording.applicable_flags(finding))
    return [_Tally(rule, count, confirmed[rule], fixable[rule]) for rule, count in found.most_common()]
