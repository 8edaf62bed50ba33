"""The source lines that a finding's positions refer to."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from numlint.model.finding import Edit, Span


class CellStart(NamedTuple):
    line: int
    number: int  # from 1, counting Markdown cells too


class Listing(NamedTuple):
    """A file's lines without their ends. For a notebook, the lines of its code cells, one cell after another."""

    lines: Sequence[str] = ()
    cells: Sequence[CellStart] = ()
    margins: Sequence[int] = ()  # for each line, how much indentation or prompt was taken off its left
    in_file: Callable[[Span], Span] = lambda span: span  # where a span is in the saved file, which may be JSON

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def locate(self, line: int) -> tuple[int | None, int]:
        """The notebook cell that holds `line`, if any, and the line's number as the user sees it."""
        if not self.cells:
            return None, line
        cell = self.cells[max(bisect_right(self.cells, line, key=lambda start: start.line) - 1, 0)]
        return cell.number, line - cell.line + 1

    def margin(self, line: int) -> int:
        return self.margins[line - 1] if 0 < line <= len(self.margins) else 0

    def as_typed(self, span: Span) -> tuple[int | None, Span]:
        """The notebook cell that holds `span`, if any, and the span as the user sees it."""
        cell, line = self.locate(span.line)
        column, end_column = span.column + self.margin(span.line), span.end_column + self.margin(span.end_line)
        return cell, Span(line, column, line + span.end_line - span.line, end_column)

    def excerpt(self, span: Span) -> str:
        lines = [self.line(number) for number in range(span.line, span.end_line + 1)]
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        return "\n".join(lines)


def lines_of(span: Span) -> range:
    """The lines of which `span` covers something."""
    ends_with_its_line = span.end_column == 1 and span.end_line > span.line
    return range(span.line, span.end_line + (not ends_with_its_line))


def apply_edits(lines: Sequence[str], edits: Iterable[Edit], first_line: int = 1) -> str:
    """The text of `lines`, which start at `first_line`, after edits that do not overlap. Every line ends in LF."""
    text = "".join(f"{line}\n" for line in lines)
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    for span, replacement in sorted(edits, key=lambda edit: edit.span)[::-1]:
        start = starts[span.line - first_line] + span.column - 1
        end = starts[span.end_line - first_line] + span.end_column - 1
        text = text[:start] + replacement + text[end:]
    return text
