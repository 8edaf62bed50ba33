"""GitLab's Code Quality report."""

from __future__ import annotations

from numlint.report import wording
from numlint.report.contents import Entry, Report
from numlint.report.plain import printable, to_json

_SEVERITIES = {"error": "critical", "warning": "major", "note": "info"}


def render(report: Report) -> str:
    return to_json([_issue(entry, fingerprint) for entry, fingerprint in report.fingerprinted()])


def _issue(entry: Entry, fingerprint: str) -> dict[str, object]:
    span = entry.file_span
    verdict = "" if entry.problem else f" ({'; '.join(wording.evidence(entry.finding))})"
    return {
        "check_name": entry.finding.rule,
        "description": printable(wording.cell_prefix(entry) + entry.finding.message + verdict),
        "fingerprint": fingerprint,
        "severity": _SEVERITIES[entry.level],
        "location": {"path": entry.repository_path, "lines": {"begin": span.line, "end": span.end_line}},
    }
