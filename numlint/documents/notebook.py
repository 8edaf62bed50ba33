"""A Jupyter notebook: one module made of its Python cells, and one for each file that a cell writes."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from numlint.documents import json_text
from numlint.documents.cells import Cell, read_cell
from numlint.documents.modules import Module
from numlint.documents.script import LINE_END, splice
from numlint.model.finding import Edit, Span
from numlint.model.listing import CellStart, Listing, lines_of
from numlint.model.problems import UNREADABLE_FILE, Refusal

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class Notebook:
    def __init__(self, data: bytes) -> None:
        try:
            self._json = data.decode()
            self._sources = _code_cells(json.loads(self._json.removeprefix("\ufeff") or '{"cells": []}'))
            # The blank line after each cell tells an edit at its end from one at the start of the next.
            typed = {number: [*LINE_END.split(source), ""] for number, source in self._sources.items()}
            cells = {number: cell for number, lines in typed.items() if (cell := read_cell(lines))}
        except (ValueError, RecursionError) as error:
            raise Refusal(UNREADABLE_FILE, f"this is not a valid notebook: {error}") from None
        lines: list[str] = []
        self._code: list[str] = []
        starts, margins = [], []
        for number, cell in cells.items():
            starts.append(CellStart(len(lines) + 1, number))
            margins += [len(whole) - len(line) for whole, line in zip(typed[number], cell.lines, strict=True)]
            lines += cell.lines
            self._code += cell.code
        self.listing = Listing(lines, starts, margins, self._in_json)
        self.modules: Sequence[Module] = list(self._modules(cells))
        self._characters: dict[int, list[json_text.Extent]] = {}

    def _modules(self, cells: dict[int, Cell]) -> Iterator[Module]:
        own: list[range] = []
        separate: list[tuple[str, list[range]]] = []
        latest: dict[str, list[range]] = {}
        for line, number in self.listing.cells:
            cell = cells[number]
            lines = range(line, line + len(cell.lines))
            if not cell.is_separate:
                own.append(lines)
            elif cell.appends and cell.file_name in latest:
                latest[cell.file_name].append(lines)
            else:
                latest[cell.file_name] = [lines]
                separate.append((cell.file_name, latest[cell.file_name]))
        if own:
            yield Module(self._text_of(own), [[lines] for lines in own])
        for file_name, runs in separate:  # what is appended to a file need not be Python by itself
            yield Module(self._text_of(runs), [runs], file_name)

    def _text_of(self, runs: Sequence[range]) -> str:
        lines = [""] * (runs[-1].stop - 1)
        for run in runs:
            lines[run.start - 1 : run.stop - 1] = self._code[run.start - 1 : run.stop - 1]
        return "\n".join(lines)

    def placed(self, edits: tuple[Edit, ...], module: Module) -> tuple[Edit, ...] | None:
        """No fix may touch a magic's line or cross a cell's end. One that adds or removes lines needs a plain cell."""
        moved = tuple(self._moved_to_code(edit, module) for edit in edits)
        return moved if all(self._takes(edit, module) for edit in moved) else None

    def _moved_to_code(self, edit: Edit, module: Module) -> Edit:
        """New lines go below a top-level magic, which may have to stay first or alone, and into the module's cells."""
        line = edit.span.line
        is_under_header = self._is_magic(line) and not self.listing.line(line)[0].isspace()
        if not _adds_lines(edit) or (module.part_at(line) and not is_under_header):
            return edit
        below = (number for number in module.lines() if number >= line and not self._is_magic(number))
        line = next((number for number in below if self.listing.line(number).strip()), line)
        return Edit(Span(line, 1, line, 1), edit.text)

    def _takes(self, edit: Edit, module: Module) -> bool:
        span = edit.span
        part = module.part_at(span.line)
        if part is None or self.listing.locate(span.line)[0] != self.listing.locate(span.end_line)[0]:
            return False
        if not _adds_lines(edit) and any(map(self._is_magic, lines_of(span))):
            return False
        is_within_line = span.line == span.end_line and "\n" not in edit.text
        return is_within_line or not any(self.listing.margin(line) for run in part for line in run)

    def _is_magic(self, line: int) -> bool:
        return line <= len(self._code) and self._code[line - 1] != self.listing.line(line)

    def patched(self, edits: Sequence[Edit]) -> bytes:
        by_cell: dict[int | None, list[Edit]] = defaultdict(list)
        for span, replacement in edits:
            cell, local = self.listing.as_typed(span)
            by_cell[cell].append(Edit(local, replacement))
        text = self._json
        for number, (first, last) in reversed(self._source_extents.items()):
            if number in by_cell:
                text = text[:first] + self._rewritten(text[first:last], number, by_cell[number]) + text[last:]
        return text.encode()

    @cached_property
    def _source_extents(self) -> dict[int, json_text.Extent]:
        """Where the source of each code cell stands in the JSON, by the cell's number."""
        text = self._json
        cells = enumerate(json_text.values(text, json_text.members(text, text.index("{"))["cells"][0]), 1)
        return {n: json_text.members(text, start)["source"] for n, (start, _) in cells if n in self._sources}

    @cached_property
    def _row_starts(self) -> list[int]:
        return [int(self._json.startswith("\ufeff")), *(end.end() for end in LINE_END.finditer(self._json))]

    def _in_json(self, span: Span) -> Span:
        """Where the code at `span` stands in the file as it is saved."""
        cell, typed = self.listing.as_typed(span)
        assert cell is not None
        source, extent = self._sources[cell], self._source_extents[cell]
        if cell not in self._characters:
            self._characters[cell] = json_text.characters(self._json, extent) or [extent]
        characters = self._characters[cell]
        starts = [0, *(end.end() for end in LINE_END.finditer(source))]

        def character(line: int, column: int) -> json_text.Extent:
            index = starts[line - 1] + column - 1 if line <= len(starts) else len(source)
            return characters[min(max(index, 0), len(characters) - 1)]

        def position(offset: int) -> tuple[int, int]:
            row = bisect_right(self._row_starts, offset)
            return row, offset - self._row_starts[row - 1] + 1

        first, last = character(typed.line, typed.column), character(typed.end_line, typed.end_column - 1)
        return Span(*position(first[0]), *position(max(first, last)[1]))

    def _rewritten(self, literal: str, cell: int, edits: Sequence[Edit]) -> str:
        """The JSON for a cell's new source, laid out as the old one was."""
        old = self._sources[cell]
        line_end = "\r\n" if "\r\n" in old else "\n"
        edited = splice((old + line_end).encode("utf-8", "surrogatepass"), edits, "utf-8")
        new = edited.decode("utf-8", "surrogatepass").removesuffix(line_end)
        escapes_unicode = self._json.isascii()
        spans = list(json_text.values(literal, 0)) if literal.startswith("[") else []
        if not spans:
            return json.dumps(new, ensure_ascii=escapes_unicode)
        spelled = {json.loads(literal[start:end]): literal[start:end] for start, end in spans}
        # Jupyter also splits at form feeds and Unicode line separators, and other editors do not.
        lines = new.splitlines(keepends=True) if len(spans) > len(_LINE.findall(old)) else _LINE.findall(new)
        items = [spelled.get(line) or json.dumps(line, ensure_ascii=escapes_unicode) for line in lines]
        opening, closing = literal[: spans[0][0]], literal[spans[-1][1] :]
        separator = literal[spans[0][1] : spans[1][0]] if len(spans) > 1 else f",{opening[1:]}"
        return opening + separator.join(items) + closing


def _adds_lines(edit: Edit) -> bool:
    """Whether it only inserts whole lines."""
    return edit.span == (edit.span.line, 1, edit.span.line, 1) and edit.text.endswith("\n")


def _code_cells(notebook: Any) -> dict[int, str]:
    """The source of each cell that IPython runs, by the cell's number."""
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
        if kind == "code" and "python" in str(cell_language).lower():
            sources[number] = "".join(parts)
    return sources


def _lookup(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
