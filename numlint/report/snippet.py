"""Rows of source with spans underlined, and of what a fix would change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from numlint.model.finding import Edit, Fix, Note, Span
from numlint.model.listing import Listing, apply_edits
from numlint.report.plain import printable
from numlint.report.style import Role

_WIDEST_LINE = 200  # generated code has lines of many thousand characters
_LEAD_IN = 40  # characters kept before the point of interest when a line is cut
_MOST_MARKED_LINES = 6


class Underline(NamedTuple):
    span: Span
    symbol: str
    role: Role
    label: str = ""


class Row(NamedTuple):
    gutter: str
    text: str
    role: Role | None = None
    bar: str = "|"


def marked_rows(listing: Listing, marks: Sequence[Underline]) -> list[Row]:
    """The lines that `marks` touch, each followed by its underlines. The first mark is the main one."""
    by_line: dict[int, list[Underline]] = {}
    for mark in marks:
        for piece in _by_line(listing, mark):
            by_line.setdefault(piece.span.line, []).append(piece)
    rows: list[Row] = []
    current_cell = listing.locate(marks[0].span.line)[0]
    for number, pieces in sorted(by_line.items()):
        cell, shown_number = listing.locate(number)
        if cell != current_cell:
            rows.append(Row("", f"cell {cell}", "gutter", ":"))
            current_cell = cell
        line = listing.line(number)
        start = _window_start(line, pieces[0].span.column - 1)
        rows.append(Row(str(shown_number), _window(line, start)))
        rows += [_underline(line, start, piece) for piece in pieces]
    return rows


def rows_elsewhere(notes: Sequence[Note]) -> list[Row]:
    """For each other file that a trail goes through, its name and then its lines with their notes."""
    by_path: dict[str, list[Note]] = {}
    for note in notes:
        by_path.setdefault(note.path, []).append(note)
    rows: list[Row] = []
    for path, inside in by_path.items():
        known = {note.span.line: note.source for note in inside}
        listing = Listing([known.get(number, "") for number in range(1, max(known) + 1)])
        first = min(note.span for note in inside)
        rows.append(Row("", printable(f"{path}:{first.line}:{first.column}"), bar=":"))
        rows += marked_rows(listing, [Underline(_on_its_source(note), "-", "note", note.text) for note in inside])
    return rows


def _on_its_source(note: Note) -> Span:
    """The part of a note's span that lies on its first line, the only one that it carries."""
    span = note.span
    if span.end_line == span.line:
        return span
    return Span(span.line, span.column, span.line, len(note.source.rstrip()) + 1)


def fix_rows(listing: Listing, fix: Fix) -> list[Row]:
    """The lines that `fix` removes and adds."""
    rows: list[Row] = []
    for edits in _hunks(fix.edits):
        first, last = edits[0].span.line, max(edit.span.end_line for edit in edits)
        old = [listing.line(number) for number in range(first, last + 1)]
        new = apply_edits([*old, ""], edits, first).split("\n")[:-2]
        while old and new and old[-1] == new[-1]:
            del old[-1], new[-1]
        while old and new and old[0] == new[0]:
            del old[0], new[0]
            first += 1
        change = edits[0].span.column - 1
        sides: tuple[tuple[list[str], Role, str], ...] = ((old, "removed", "-"), (new, "added", "+"))
        for lines, role, sign in sides:
            for number, line in enumerate(lines, listing.locate(first)[1]):
                rows.append(Row(str(number), _window(line, _window_start(line, change)), role, sign))
    return rows


def _hunks(edits: Sequence[Edit]) -> list[list[Edit]]:
    hunks: list[list[Edit]] = []
    for edit in sorted(edits, key=lambda edit: edit.span):
        if hunks and edit.span.line <= hunks[-1][-1].span.end_line:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    return hunks


def _by_line(listing: Listing, mark: Underline) -> Iterator[Underline]:
    """`mark` cut into one piece a line, with the label on the last."""
    span = mark.span
    numbers = list(range(span.line, min(span.end_line, len(listing.lines)) + 1))
    if len(numbers) > _MOST_MARKED_LINES:
        del numbers[_MOST_MARKED_LINES - 1 : -1]
    for number in numbers:
        line = listing.line(number)
        column = span.column if number == span.line else len(line) - len(line.lstrip()) + 1
        end_column = span.end_column if number == span.end_line else len(line.rstrip()) + 1
        label = mark.label if number == numbers[-1] else ""
        yield mark._replace(span=Span(number, column, number, end_column), label=label)


def _window_start(line: str, point: int) -> int:
    return max(min(point, len(line)) - _LEAD_IN, 0) if len(line) > _WIDEST_LINE else 0


def _window(line: str, start: int) -> str:
    end = start + _WIDEST_LINE
    return "..." * (start > 0) + _visible(line[start:end]) + "..." * (end < len(line))


def _underline(line: str, start: int, mark: Underline) -> Row:
    end = start + _WIDEST_LINE
    first, last = (min(max(column - 1, start), end) for column in (mark.span.column, mark.span.end_column))
    indent = _width("..." * (start > 0) + line[start:first])
    symbols = mark.symbol * max(_width(line[first:last]), 1)
    return Row("", f"{' ' * indent}{symbols} {printable(mark.label)}".rstrip(), mark.role)


def _visible(source: str) -> str:
    return printable(source.replace("\t", "    "))


def _width(source: str) -> int:
    shown = _visible(source)
    if shown.isascii():  # spares nearly every run the import
        return len(shown)
    from wcwidth import wcswidth

    return int(wcswidth(shown))
