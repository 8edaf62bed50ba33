"""How new code at some line of a file can refer to torch."""

from __future__ import annotations

import ast
from typing import NamedTuple

from numlint.model.finding import Edit, Span
from numlint.project.bindings import Bindings, bindings_of, imported_as, names_bound_by
from numlint.project.files import SourceFile


class Spelling(NamedTuple):
    text: str
    added_import: Edit | None = None
    is_first_import: bool = False  # the file did not need torch by then, and now will


def is_shadowed(file: SourceFile, line: int, name: str) -> bool:
    """Whether the function or statement around a line binds the name anywhere."""
    scope = bindings_of(file).scope_at(line)
    return scope is None or any(name in names_bound_by(node) for node in ast.walk(scope))


def is_builtin(file: SourceFile, line: int, name: str) -> bool:
    """Whether a builtin's name still means the builtin at a line."""
    return not ({name, "*"} & bindings_of(file).at_top.keys() or is_shadowed(file, line, name))


def _imports_before(bindings: Bindings, line: int) -> list[ast.Import | ast.ImportFrom]:
    """The imports that have certainly run by the time that the code at a line does."""
    earlier = [statement for statement in bindings.body if (statement.end_lineno or 0) < line]
    return [statement for statement in earlier if isinstance(statement, ast.Import | ast.ImportFrom)]


def spelling_of(file: SourceFile, line: int, dotted: str) -> Spelling | None:
    """How to write `torch` or one of its modules at a line; None if every name for it is taken."""
    bindings = bindings_of(file)
    imports = [
        (name, imported_as(statement, name) or "", statement)
        for statement in _imports_before(bindings, line)
        for name in names_bound_by(statement)
    ]
    for name, target, _ in sorted(imports, key=lambda each: -len(each[1])):
        is_kept = bindings.is_bound_once(name) and not bindings.may_be_replaced(name)
        if f"{dotted}.".startswith(f"{target}.") and is_kept and not is_shadowed(file, line, name):
            return Spelling(name + dotted[len(target) :])
    is_free = all(imported_as(node, "torch") == "torch" for node in bindings.at_top.get("torch", ()))
    if not is_free or is_shadowed(file, line, "torch"):
        return None
    beside = [statement for _, target, statement in imports if target.partition(".")[0] == "torch"]
    row = next((statement.lineno for statement in beside if statement.col_offset == 0), None)
    first = _end_of_opening(file)
    return Spelling(dotted, Edit(Span(row or first, 1, row or first, 1), "import torch\n"), row is None)


def _end_of_opening(file: SourceFile) -> int:
    """The line after the file's opening imports, or if it has none, after its opening comments."""
    row = file.outline.imports_end + 1
    while not file.outline.imports_end and row <= len(file.lines) and file.lines[row - 1].startswith("#"):
        row += 1
    return row
