"""A Jupyter notebook, read as one module made of its Python cells."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from numlint.finding import Edit, Span
from numlint.report.listing import CellStart, Listing
from numlint.workflow.magics import is_python, without_magics
from numlint.workflow.problems import UNREADABLE_FILE, Refusal
from numlint.workflow.script import LINE_END, splice

_GAP = re.compile(r"[\s,:]*")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Notebook:
    def __init__(self, data: bytes) -> None:
        try:
            self._json = data.decode()
            self._cells = _python_cells(json.loads(self._json.removeprefix("\ufeff") or '{"cells": []}'))
        except (ValueError, RecursionError) as error:
            raise Refusal(UNREADABLE_FILE, f"this is not a valid notebook: {error}") from None
        lines: list[str] = []
        starts, code = [], []
        for number, source in self._cells.items():
            starts.append(CellStart(len(lines) + 1, number))
            # The blank line after each cell tells an edit at its end from one at the start of the next.
            cell = LINE_END.sub("\n", source) + "\n"
            lines += cell.split("\n")
            code.append(without_magics(cell))
        self.text = "\n".join(code)
        self.listing = Listing(lines, starts)

    def patched(self, edits: Sequence[Edit]) -> bytes:
        by_cell: dict[int | None, list[Edit]] = defaultdict(list)
        for edit in edits:
            cell, local = self._within_cell(edit)
            by_cell[cell].append(local)
        text = self._json
        cells_start = _members(text, text.index("{"))["cells"][0]
        for index, (start, _) in reversed(list(enumerate(_values(text, cells_start), 1))):
            if index in by_cell:
                first, last = _members(text, start)["source"]
                text = text[:first] + self._rewritten(text[first:last], index, by_cell[index]) + text[last:]
        return text.encode()

    def _within_cell(self, edit: Edit) -> tuple[int | None, Edit]:
        span = edit.span
        if span == (span.line, 1, span.line, 1) and self.listing.line(span.line).startswith("%%"):
            span = Span(span.line + 1, 1, span.line + 1, 1)  # a cell magic must stay first
        (cell, line), (end_cell, end_line) = self.listing.locate(span.line), self.listing.locate(span.end_line)
        if cell != end_cell or self.listing.excerpt(span) != Listing(self.text.split("\n")).excerpt(span):
            raise ValueError("the change would cross a cell's end or a magic")
        return cell, Edit(Span(line, span.column, end_line, span.end_column), edit.text)

    def _rewritten(self, literal: str, cell: int, edits: Sequence[Edit]) -> str:
        """The JSON for a cell's new source, laid out as the old one was."""
        old = self._cells[cell]
        line_end = "\r\n" if "\r\n" in old else "\n"
        edited = splice((old + line_end).encode("utf-8", "surrogatepass"), edits, "utf-8")
        new = edited.decode("utf-8", "surrogatepass").removesuffix(line_end)
        escapes_unicode = self._json.isascii()
        spans = list(_values(literal, 0)) if literal.startswith("[") else []
        if not spans:
            return json.dumps(new, ensure_ascii=escapes_unicode)
        spelled = {json.loads(literal[start:end]): literal[start:end] for start, end in spans}
        # Jupyter also splits at form feeds and Unicode line separators, and other editors do not.
        lines = new.splitlines(keepends=True) if len(spans) > len(_LINE.findall(old)) else _LINE.findall(new)
        items = [spelled.get(line) or json.dumps(line, ensure_ascii=escapes_unicode) for line in lines]
        opening, closing = literal[: spans[0][0]], literal[spans[-1][1] :]
        separator = literal[spans[0][1] : spans[1][0]] if len(spans) > 1 else f",{opening[1:]}"
        return opening + separator.join(items) + closing


def _python_cells(notebook: Any) -> dict[int, str]:
    """The source of each Python cell, by the cell's number."""
    cells = notebook.get("cells") if isinstance(notebook, dict) else None
    if not isinstance(cells, list):
        raise ValueError("it has no list of cells (numlint reads format 4)")
    language = _lookup(notebook, "metadata", "language_info", "name") or _lookup(
        notebook, "metadata", "kernelspec", "language"
    )
    sources = {}
    for number, cell in enumerate(cells, 1):
        kind, source = _lookup(cell, "cell_type"), _lookup(cell, "source")
        parts = [source] if isinstance(source, str) else source
        if kind is None or not isinstance(parts, list) or not all(isinstance(part, str) for part in parts):
            raise ValueError(f"cell {number} has no type or no source")
        cell_language = _lookup(cell, "metadata", "vscode", "languageId") or language or "python"
        if kind == "code" and "python" in str(cell_language).lower() and is_python("".join(parts)):
            sources[number] = "".join(parts)
    return sources


def _lookup(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _values(text: str, opening: int) -> Iterator[tuple[int, int]]:
    """Where each item of the JSON array at `opening` starts and ends. For an object, keys and values alternate."""
    decoder, end = json.JSONDecoder(), opening + 1
    while (gap := _GAP.match(text, end)) and text[gap.end()] not in "]}":
        end = decoder.raw_decode(text, gap.end())[1]
        yield gap.end(), end


def _members(text: str, opening: int) -> dict[str, tuple[int, int]]:
    spans = list(_values(text, opening))
    return {json.loads(text[start:end]): value for (start, end), value in zip(spans[::2], spans[1::2], strict=True)}
