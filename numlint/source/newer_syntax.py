"""Outline a file whose syntax is newer than the running Python's."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Callable, Sequence

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider


def skeleton(text: str, parse: Callable[[str], list[ast.stmt]]) -> list[ast.stmt] | None:
    """The file's statements, with empty shells for those that `parse` refuses. None if libcst refuses the file too."""
    try:
        module = cst.parse_module(text)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError):
        return None
    positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    lines = text.split("\n")

    def convert(body: Sequence[cst.CSTNode]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for node in body:
            opening = next(iter(getattr(node, "decorators", ())), node)
            first, last = positions[opening].start.line, positions[node].end.line
            try:
                parsed = parse(textwrap.dedent("\n".join(lines[first - 1 : last])))
                statements += [ast.increment_lineno(statement, first - 1) for statement in parsed]
                continue
            except SyntaxError:
                pass
            if isinstance(node, cst.FunctionDef):
                shell = parse(f"def {node.name.value}(): pass")[0]
            elif isinstance(node, cst.ClassDef):
                bases = ", ".join(module.code_for_node(base.value) for base in node.bases)
                shell = parse(f"class {node.name.value}({bases}): pass")[0]
                assert isinstance(shell, ast.ClassDef)
                shell.body += convert(node.body.body)
            else:
                shell = parse("_()")[0]
            shell.lineno, shell.end_lineno = first, last
            statements.append(shell)
        return statements

    return convert(module.body)
