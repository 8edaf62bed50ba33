"""The functions of the project that a definition calls. `uses.py` has the other direction."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from numlint.project.classes import as_class, call_method, kept_values, member
from numlint.project.contents import dotted_name, last_name
from numlint.project.files import SourceFile, Symbol
from numlint.project.index import Project
from numlint.project.outline import Block, imports_in


class Callee(NamedTuple):
    function: Symbol
    name: str  # by which the code calls it
    call: ast.Call
    made_by: tuple[Symbol, ast.Call] | None = None  # the class and the call that make its object, if they are in view
    only_makes: bool = False  # the object is made here, and called elsewhere


def callees(project: Project, file: SourceFile, block: Block | None) -> Iterator[Callee]:
    """The project's functions that a definition calls by name, on `self`, or on an object that is made in view."""
    contents, imports = file.contents_of(block), local_imports(file, block)
    owner = Symbol(file, block.owner) if block and block.owner else None
    objects = _objects_made(project, file, block, imports)
    for call in contents.calls:
        dotted, name = dotted_name(call.func), last_name(call.func)
        receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
        if made := objects.get(call.func) or objects.get(dotted):
            found: object = call_method(project, made[0])
        elif receiver and (made := objects.get(receiver) or objects.get(dotted_name(receiver))):
            found = member(project, made[0], name)
        elif owner is not None and (dotted == f"self.{name}" or _is_on_super(call)):
            found = member(project, owner, name, skip=int(_is_on_super(call))) if name != "__init__" else None
        elif (made := objects.get(call)) is not None:
            if method := call_method(project, made[0]):
                yield Callee(method, name, call, made, only_makes=True)
            continue
        else:
            found = project.resolve(file, dotted, imports) if dotted[:1].isidentifier() else None
        if isinstance(found, Symbol) and found.block.kind == "function":
            yield Callee(found, name, call, made)


def _objects_made(
    project: Project, file: SourceFile, block: Block | None, imports: dict[str, str]
) -> dict[object, tuple[Symbol, ast.Call]]:
    """The project's objects that a definition can call: by the call that makes each, and by its names."""
    contents = file.contents_of(block)
    objects: dict[object, tuple[Symbol, ast.Call]] = {}
    values: list[tuple[object, ast.expr]] = [(call, call) for call in contents.calls]
    if block is not None and block.owner is not None:
        kept = kept_values(Symbol(file, block.owner))
        values += [(f"self.{name}", value) for name, value in kept if name in contents.attributes]
    for key, value in values:
        dotted = dotted_name(value.func) if isinstance(value, ast.Call) else ""
        if (
            isinstance(value, ast.Call)
            and dotted[:1].isidentifier()
            and (made := as_class(project.resolve(file, dotted, imports)))
        ):
            objects[key] = made, value
            if key is value:
                objects |= dict.fromkeys(names_given(file, block, value), (made, value))
    return objects


def _is_on_super(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and is_super(call.func.value)


def local_imports(file: SourceFile, block: Block | None) -> dict[str, str]:
    has_some = block is not None and not file.contents_of(block).kinds.isdisjoint((ast.Import, ast.ImportFrom))
    return imports_in(block.syntax) if block and has_some else {}


def names_given(file: SourceFile, block: Block | None, value: ast.expr) -> list[str]:
    """The variables and attributes that a value is assigned to."""
    assignments = [each for each in file.contents_of(block).assignments if each.value is value]
    targets = [
        target for each in assignments for target in (each.targets if isinstance(each, ast.Assign) else [each.target])
    ]
    return [name for name in map(last_name, targets) if name]


def is_super(receiver: ast.expr) -> bool:
    return isinstance(receiver, ast.Call) and last_name(receiver.func) == "super"
