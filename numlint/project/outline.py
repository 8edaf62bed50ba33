"""An index of a file's definitions and imports, so that libcst parses only the ones that matter."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from numlint.model.finding import SourceError


@dataclass(eq=False, slots=True)
class Block:
    """The lines of a definition or an assignment."""

    kind: str  # "function", "class" or "value"
    name: str
    first: int
    last: int
    owner: Block | None = None
    docstring: tuple[int, int] | None = None
    bases: tuple[str, ...] = ()
    wrappers: tuple[str, ...] = ()  # a class's decorators and metaclass
    members: dict[str, Block] = field(default_factory=dict)

    @property
    def qualified_name(self) -> str:
        return f"{self.owner.qualified_name}.{self.name}" if self.owner else self.name


@dataclass
class Outline:
    names: dict[str, Block] = field(default_factory=dict)
    functions: list[Block] = field(default_factory=list)  # methods too
    imports: dict[str, str] = field(default_factory=dict)  # local name to dotted name; leading dots if relative
    star_imports: list[str] = field(default_factory=list)
    rebound: set[str] = field(default_factory=set)  # top-level names with more than one value
    script: list[tuple[int, int]] = field(default_factory=list)  # the top-level statements that compute something
    imports_end: int = 0  # the last line of the opening run of imports


def outline_of(text: str) -> Outline:
    outline = Outline()
    body = statements_of(text)
    _index(body, outline, None)
    in_opening = True
    for statement in body:
        last = statement.end_lineno or statement.lineno
        if isinstance(statement, ast.Import | ast.ImportFrom) or _is_text(statement):
            outline.imports_end = last if in_opening else outline.imports_end
            continue
        in_opening = False
        if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            outline.script.append((statement.lineno, last))
    return outline


def statements_of(text: str) -> list[ast.stmt]:
    try:
        return _parse(text)
    except (RecursionError, MemoryError):
        raise SourceError("the code is nested too deeply to check") from None
    except ValueError as error:
        raise SourceError(str(error)) from None
    except SyntaxError as error:
        # The syntax may only be newer than this Python's, so libcst gets its say.
        from numlint.project.newer_syntax import skeleton

        statements = skeleton(text, _parse) if "too many" not in error.msg else None
        if statements is None:
            raise SourceError(error.msg, error.lineno or 1, error.offset or 1) from None
        return statements


def _parse(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text).body


def _is_text(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _flattened(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.Try):
            for handler in statement.handlers:
                yield from _flattened(handler.body)
            yield from _flattened([*statement.body, *statement.orelse, *statement.finalbody])
        elif isinstance(statement, ast.If | ast.For | ast.While):
            yield from _flattened([*statement.orelse, *statement.body])
        elif isinstance(statement, ast.With):
            yield from _flattened(statement.body)
        else:
            yield statement


def dotted_name(expression: ast.AST) -> str:
    """`a.b` for `a.b` and for `a[0].b`. It starts with a dot, or is empty, where the root is not a name."""
    if isinstance(expression, ast.Attribute):
        return f"{dotted_name(expression.value)}.{expression.attr}"
    if isinstance(expression, ast.Subscript):
        return dotted_name(expression.value)
    return expression.id if isinstance(expression, ast.Name) else ""


def _index(body: Sequence[ast.stmt], outline: Outline, owner: Block | None) -> None:
    names = owner.members if owner else outline.names
    for statement in _flattened(body):
        first, last = statement.lineno, statement.end_lineno or statement.lineno
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                first = min([first, *(decorator.lineno for decorator in statement.decorator_list)])
                block = Block("function", statement.name, first, last, owner)
                opening = statement.body[0]
                if _is_text(opening):
                    block.docstring = (opening.lineno, opening.end_lineno or opening.lineno)
                if isinstance(statement, ast.ClassDef):
                    block.kind, block.bases = "class", tuple(map(dotted_name, statement.bases))
                    metaclass = [keyword.value for keyword in statement.keywords if keyword.arg == "metaclass"]
                    wrappers = [getattr(wrapper, "func", wrapper) for wrapper in statement.decorator_list + metaclass]
                    block.wrappers = tuple(map(dotted_name, wrappers))
                    _index(statement.body, outline, block)
                else:
                    outline.functions.append(block)
                if not any(dotted_name(decorator).endswith(".setter") for decorator in statement.decorator_list):
                    names[statement.name] = block
            case ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target) | ast.AugAssign(target=target):
                for name in target.elts if isinstance(target, ast.Tuple) else [target]:
                    if isinstance(name, ast.Name):
                        if name.id in names and not owner:
                            outline.rebound.add(name.id)
                        names[name.id] = Block("value", name.id, first, last, owner)
            case ast.Import():
                for alias in statement.names:
                    top = alias.name.partition(".")[0]
                    outline.imports[alias.asname or top] = alias.name if alias.asname else top
            case ast.ImportFrom():
                package = "." * statement.level + (statement.module or "")
                for alias in statement.names:
                    if alias.name == "*":
                        outline.star_imports.append(package)
                    else:
                        joint = "." if statement.module else ""
                        outline.imports[alias.asname or alias.name] = package + joint + alias.name
