"""The default format: each finding with its source, its evidence and its repair."""

from __future__ import annotations

from collections.abc import Sequence

from numlint.model.finding import Finding, Level
from numlint.model.listing import Listing
from numlint.report import wording
from numlint.report.entries import Entry, Report
from numlint.report.plain import printable
from numlint.report.snippet import Row, Underline, fix_rows, marked_rows, rows_elsewhere
from numlint.report.style import paint


def render(report: Report) -> str:
    blocks = [render_entry(entry, colour=report.colour) for entry in report.entries]
    return "\n\n".join([*blocks, "\n".join(wording.totals(report))]) + "\n"


def render_finding(
    finding: Finding,
    lines: Sequence[str],
    *,
    colour: bool = False,
    evidence: Sequence[str] | None = None,
    level: Level | None = None,
) -> str:
    """One finding, with no final newline. `lines` is its whole file, and may be empty when that is unknown.

    `evidence` replaces the lines that describe `finding.outcome`, and `level` the one that its verdict implies.
    """
    listing = Listing([line.rstrip("\r\n") for line in lines])
    shown = wording.evidence(finding) if evidence is None else evidence
    return render_entry(Entry(finding, listing, problem=level), colour=colour, evidence=shown)


def render_entry(entry: Entry, *, colour: bool = False, evidence: Sequence[str] | None = None) -> str:
    finding, listing, fix = entry.finding, entry.listing, entry.finding.fix
    if evidence is None:
        evidence = () if entry.problem else wording.evidence(finding)

    marks = [Underline(note.span, "-", "note", note.text) for note in finding.notes if not note.path]
    rows = marked_rows(listing, [Underline(finding.span, "^", entry.level), *marks])
    rows += rows_elsewhere(entry.notes_elsewhere)
    if rows:
        rows.insert(0, Row("", ""))
    rows += [_remark(line, continues=index > 0) for index, line in enumerate(evidence)]
    if entry.repro:
        rows.append(_remark(f"repro: {entry.repro}"))
    if finding.advice:
        rows.append(_remark(f"help: {finding.advice}"))
    if fix:
        rows += [_remark(wording.fix_heading(fix)), *fix_rows(listing, fix)]

    width = max([2, *(len(row.gutter) for row in rows)])
    title = paint(f"{entry.level}[{finding.rule}]", entry.level, colour)
    heading = title + paint(f": {printable(finding.message)}", "strong", colour)
    pointer = f"{' ' * width}{paint('-->', 'gutter', colour)} {printable(wording.place(finding, listing))}"
    return "\n".join([heading, pointer, *(_render_row(row, width, colour) for row in rows)])


def _remark(text: str, continues: bool = False) -> Row:
    return Row("", printable(text), bar=" " if continues else "=")


def _render_row(row: Row, width: int, colour: bool) -> str:
    margin = paint(f"{row.gutter:>{width}} {row.bar}", row.role if row.role and row.gutter else "gutter", colour)
    return f"{margin} {paint(row.text, row.role, colour) if row.role else row.text}".rstrip()
