"""GitHub Actions: annotations for the diff view, and the whole report for the job summary."""

from __future__ import annotations

import re

from numlint.report import wording
from numlint.report.entries import Entry, Report
from numlint.report.plain import counted, printable
from numlint.report.text import render_entry

SUMMARY_LIMIT = 1024 * 1024  # bytes; GitHub drops a longer summary whole
_MESSAGE_LIMIT = 4096
_CLOSING_ROOM = 200
_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}


def render(report: Report) -> str:
    """The worst come first, because GitHub keeps only ten annotations of each level."""
    return "\n".join([*map(_annotation, report.worst_first()), *wording.totals(report)]) + "\n"


def job_summary(report: Report, room: int = SUMMARY_LIMIT) -> str:
    """Markdown of at most `room` bytes. Users' text appears only inside code blocks, where markup has no effect."""
    parts = ["## numlint\n\n", *(f"{line}\n\n" for line in wording.totals(report))]
    room -= sum(map(len, parts)) + _CLOSING_ROOM
    for shown, entry in enumerate(report.worst_first()):
        block = _code_block(render_entry(entry))
        room -= len(block.encode())
        if room < 0:
            parts.append(f"{counted(len(report.entries) - shown, 'more finding')} did not fit. See the job's log.\n")
            break
        parts.append(block)
    return "".join(parts)


def _annotation(entry: Entry) -> str:
    span = entry.file_span
    properties = {"file": entry.repository_path, "line": span.line, "endLine": span.end_line}
    if span.line == span.end_line:
        properties |= {"col": span.column, "endColumn": span.end_column}
    properties["title"] = f"numlint ({entry.finding.rule})"
    listed = ",".join(f"{key}={_escape_property(str(value))}" for key, value in properties.items())
    # The log shows the message without the properties, so the message repeats the place.
    first, *rest = wording.explanation(entry)
    message = "\n".join(map(printable, [f"{wording.place(entry.finding, entry.listing)}: {first}", *rest]))
    return f"::{_COMMANDS[entry.level]} {listed}::{_escape(message[:_MESSAGE_LIMIT])}"


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return printable(_escape(text)).replace(":", "%3A").replace(",", "%2C")


def _code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n\n"
