"""Outline a file whose syntax is newer than the running Python's."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from numlint.project.contents import NEWER_SYNTAX

Parser = Callable[[str], list[ast.stmt]]

_UNKNOWN = f"{NEWER_SYNTAX}()"


def skeleton(text: str, parse: Parser) -> list[ast.stmt] | None:
    """The file's statements, with shells for those that `parse` refuses. None if libcst refuses the file too."""
    try:
        module = cst.parse_module(text)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError):
        return None
    return _Converter(module, text, parse).statements(module.body)


class _Converter:
    """A shell keeps a statement's lines, the names that it binds, and all the statements inside it that do parse."""

    def __init__(self, module: cst.Module, text: str, parse: Parser) -> None:
        self._module, self._lines, self._parse = module, text.split("\n"), parse
        self._positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)

    def statements(self, body: Sequence[cst.CSTNode]) -> list[ast.stmt]:
        return [statement for node in body for statement in self._converted(node)]

    def _converted(self, node: cst.CSTNode) -> list[ast.stmt]:
        opening = next(iter(getattr(node, "decorators", ())), node)
        first, last = self._positions[opening].start.line, self._positions[node].end.line
        if isinstance(node, cst.BaseSmallStatement):  # it may share its line
            code = self._module.code_for_node(node)
        else:
            code = "\n".join(self._lines[first - 1 : last])
        try:
            if code[0] not in " \t":
                return [ast.increment_lineno(statement, first - 1) for statement in self._parse(code)]
            header: Any = self._parse(f"if 1:\n{code}")[0]
            return [ast.increment_lineno(statement, first - 2) for statement in header.body]
        except SyntaxError:
            if isinstance(node, cst.SimpleStatementLine):
                return self.statements(node.body)
            shell = self._shell(node, first)
            shell.end_lineno = last
            return [shell]

    def _shell(self, node: cst.CSTNode, line: int) -> Any:
        shell: Any = ast.increment_lineno(self._parse(self._header(node))[0], line - 1)
        if isinstance(node, cst.FunctionDef | cst.ClassDef):
            written = (self._parse(self._code(each.decorator))[0] for each in node.decorators)
            shell.decorator_list = [ast.increment_lineno(e.value, line - 1) for e in written if isinstance(e, ast.Expr)]
        if isinstance(body := getattr(node, "body", None), cst.BaseSuite):
            shell.body = self.statements(body.body)
        match getattr(node, "orelse", None):
            case cst.Else(body=suite):
                shell.orelse = self.statements(suite.body)
            case cst.If() as next_branch:
                shell.orelse = self._converted(next_branch)
        if isinstance(node, cst.Try | cst.TryStar):
            for index, handler in enumerate(shell.handlers):
                handler.body = self.statements(node.handlers[index].body.body)
            shell.finalbody = self.statements(node.finalbody.body.body) if node.finalbody else []
        return shell

    def _header(self, node: cst.CSTNode) -> str:
        """Code in old syntax for a statement of the same kind, with an empty body."""
        match node:
            case cst.FunctionDef():
                header = f"{'async ' if node.asynchronous else ''}def {node.name.value}"
                whole = f"{header}({self._module.code_for_node(node.params)}\n): pass"
                return whole if self._parses(whole) else f"{header}(_={_UNKNOWN}): pass"
            case cst.ClassDef():
                return f"class {node.name.value}({', '.join(self._code(base.value) for base in node.bases)}): pass"
            case cst.If():
                return f"if {self._code(node.test)}: pass"
            case cst.While():
                return f"while {self._code(node.test)}: pass"
            case cst.For():
                return f"for {self._target(node.target)} in {self._code(node.iter)}: pass"
            case cst.With():
                items = [(self._code(item.item), item.asname and self._target(item.asname.name)) for item in node.items]
                return f"with {', '.join(f'{code} as {name}' if name else code for code, name in items)}: pass"
            case cst.Try() | cst.TryStar():
                return "try: pass\n" + "except _: pass\n" * len(node.handlers) + "finally: pass"
            case cst.Assign():
                return "".join(f"{self._target(each.target)} = " for each in node.targets) + _UNKNOWN
            case cst.AnnAssign() | cst.AugAssign():
                return f"{self._target(node.target)} = {_UNKNOWN}"
        return _UNKNOWN

    def _code(self, expression: cst.BaseExpression) -> str:
        """An expression in brackets, or an unknown call if its syntax is new."""
        code = f"({self._module.code_for_node(expression)})"
        return code if self._parses(code) else _UNKNOWN

    def _target(self, expression: cst.BaseExpression) -> str:
        code = self._code(expression)
        return code if self._parses(f"{code} = 0") else "_"

    def _parses(self, code: str) -> bool:
        try:
            self._parse(code)
        except SyntaxError:
            return False
        return True
