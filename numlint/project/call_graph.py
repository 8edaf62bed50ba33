"""Calls in both directions: what a definition calls, and where in the project a function is used."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from numlint.project.classes import ancestry, as_class, call_method, kept_values, member
from numlint.project.contents import add_children, dotted_name, last_name
from numlint.project.files import SourceFile, Symbol
from numlint.project.index import Project, Variable, may_be_in_project
from numlint.project.outline import Block, imports_in

MOST_MENTIONING_FILES = 60
_CALL_METHODS = ("forward", "__call__")
_NO_GRADIENT = ("no_grad", "inference_mode")
_ONLY_ASK = ("isinstance", "issubclass", "super")


class Callee(NamedTuple):
    function: Symbol
    name: str  # by which the code calls it
    call: ast.Call
    made_by: tuple[Symbol, ast.Call] | None = None  # the class and the call that make its object, if they are in view
    only_makes: bool = False  # the object is made here, and called elsewhere


class Use(NamedTuple):
    """A function, or with no block a file's top level, that calls a function or may hand it to something that does."""

    file: SourceFile
    block: Block | None
    names: frozenset[str]  # by which it refers to the function
    only_calls: bool


def callees(project: Project, file: SourceFile, block: Block | None) -> Iterator[Callee]:
    """The project's functions that a definition calls by name, on `self`, or on an object that is made in view."""
    contents, imports = file.contents_of(block), _local_imports(file, block)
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
                objects |= dict.fromkeys(_names_given(file, block, value), (made, value))
    return objects


def _is_on_super(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Attribute) and _is_super(call.func.value)


def _local_imports(file: SourceFile, block: Block | None) -> dict[str, str]:
    has_some = block is not None and not file.contents_of(block).kinds.isdisjoint((ast.Import, ast.ImportFrom))
    return imports_in(block.syntax) if block and has_some else {}


def _names_given(file: SourceFile, block: Block | None, value: ast.expr) -> list[str]:
    """The variables and attributes that a value is assigned to."""
    assignments = [each for each in file.contents_of(block).assignments if each.value is value]
    targets = [
        target for each in assignments for target in (each.targets if isinstance(each, ast.Assign) else [each.target])
    ]
    return [name for name in map(last_name, targets) if name]


def uses_of(project: Project, function: Symbol) -> list[Use] | None:
    """All the code in the project that may call a function; None if that cannot be listed.

    A method counts as used by any attribute of its name, unless that is plainly another class's.
    """
    block = function.block
    if block.owner is None:
        return _uses(project, function, block.name, _mentions_of_a_definition)
    if block.name in _CALL_METHODS:
        return _uses_of_objects(project, Symbol(function.file, block.owner))
    return None if block.name.endswith("__") else _uses(project, function, block.name, _mentions_of_a_method)


Finder = Callable[[Project, Symbol, SourceFile, Block | None, set[str]], list[ast.expr]]


def _places(project: Project, target: Symbol, word: str) -> list[tuple[SourceFile, Block | None, set[str]]] | None:
    """Each definition that has the word in it, or a name that it is imported under, with those names."""
    words, files = [word], {target.file: None}
    for each in words:  # grows with each import that renames it
        paths = project.mentioning(target.file, each)
        if paths is None or len(paths) > MOST_MENTIONING_FILES:
            return None
        for path in paths:
            if (file := project.file(path)) is None:
                return None
            files[file] = None
            renamed = [name for name, dotted in file.outline.imports.items() if dotted.rpartition(".")[2] == each]
            words += [name for name in renamed if name not in words]
    return [
        (file, block, set(words))
        for file in files
        for block in (*file.outline.functions, *file.outline.fields, None)
        if any(word in file.text_of(block) for word in words) and file.contents_of(block).mentions(*words)
    ]


def _uses(project: Project, target: Symbol, word: str, find: Finder) -> list[Use] | None:
    places = _places(project, target, word)
    if places is None:
        return None
    uses = []
    for file, block, words in places:
        if block is not target.block and (mentions := find(project, target, file, block, words)):
            uses.append(_use(file, block, mentions))
    return uses


def _use(file: SourceFile, block: Block | None, mentions: list[ast.expr]) -> Use:
    called = {call.func for call in file.contents_of(block).calls}
    is_function = block is None or block.kind == "function"
    names = frozenset(map(last_name, mentions))
    return Use(file, block if is_function else None, names, is_function and called.issuperset(mentions))


def _reads(file: SourceFile, block: Block | None, words: set[str]) -> list[ast.Name | ast.Attribute]:
    """Where a definition reads a variable or an attribute that has one of these names, other than in an annotation."""
    found: list[ast.Name | ast.Attribute] = []
    pending: list[ast.AST] = [*file.outline.script] if block is None else [block.syntax]
    for node in pending:
        if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load) and last_name(node) in words:
            found.append(node)
        is_asking = isinstance(node, ast.Call) and last_name(node.func) in _ONLY_ASK
        if not is_asking and (block is not None or not isinstance(node, (ast.FunctionDef, ast.ClassDef))):
            add_children(node, pending)
    return found


def _mentions_of_a_definition(
    project: Project, target: Symbol, file: SourceFile, block: Block | None, words: set[str]
) -> list[ast.expr]:
    imports, mentions = _local_imports(file, block), []
    for read in _reads(file, block, words):
        found = project.resolve(file, dotted_name(read), imports)
        # An import that leads nowhere may be of this very module, by a path that is set up when the program starts.
        is_lost = isinstance(found, str) and may_be_in_project(found) and target.file.path.stem in found.split(".")
        if found == target or is_lost or found == Variable(target.file, target.block.name):
            mentions.append(read)
    return list(mentions)


def _mentions_of_a_method(
    project: Project, target: Symbol, file: SourceFile, block: Block | None, words: set[str]
) -> list[ast.expr]:
    assert target.block.owner is not None
    owner, mentions = Symbol(target.file, target.block.owner), []
    for read in _reads(file, block, words):
        if not isinstance(read, ast.Attribute):
            continue
        receiver = dotted_name(read.value)
        if block and block.owner and (receiver in ("self", "cls") or _is_super(read.value)):
            other = Symbol(file, block.owner)
            finds_it = member(project, other, read.attr, skip=int(_is_super(read.value))) == target
            if finds_it or (other in ancestry(project, owner) and not _is_super(read.value)):
                mentions.append(read)
        elif (found := project.resolve(file, dotted_name(read))) is None or found == target:
            mentions.append(read)
    return list(mentions)


def _is_super(receiver: ast.expr) -> bool:
    return isinstance(receiver, ast.Call) and last_name(receiver.func) == "super"


def _uses_of_objects(project: Project, owner: Symbol) -> list[Use] | None:
    """The code that calls an object of the class: where it is made, or the methods of a class that keeps it."""
    places = _places(project, owner, owner.block.name)
    if places is None or any(_extends(project, file, owner) for file in _files_naming(project, owner)):
        return None
    uses = [Use(owner.file, each, frozenset({"self", "forward"}), True) for each in _self_callers(owner)]
    for file, block, words in places:
        for mention in _mentions_of_a_definition(project, owner, file, block, words):
            made = next((call for call in file.contents_of(block).calls if call.func is mention), None)
            names = _names_given(file, block, made) if made else []
            if (
                block
                and block.owner
                and made
                and any(value is made for _, value in kept_values(Symbol(file, block.owner)))
            ):
                holders = [(each, _reads(file, each, set(names))) for each in block.owner.members.values()]
                uses += [_use(file, each, [*reads]) for each, reads in holders if reads] or [
                    Use(file, block, frozenset(names), False)
                ]
            else:
                reads = _reads(file, block, set(names))
                use = _use(file, block, [mention, *reads])
                uses.append(use._replace(only_calls=use.only_calls and (bool(reads) or _is_called(file, block, made))))
    return uses


def _is_called(file: SourceFile, block: Block | None, value: ast.expr | None) -> bool:
    return any(call.func is value for call in file.contents_of(block).calls)


def runs_without_gradient(use: Use) -> bool:
    """Whether a caller is decorated with `no_grad` or its like, or has all its uses inside such a `with`."""
    if use.block is not None and any(wrapper.endswith(_NO_GRADIENT) for wrapper in use.block.wrappers):
        return not use.file.contents_of(use.block).mentions("enable_grad", "set_grad_enabled")
    if use.block is None or not use.file.contents_of(use.block).mentions(*_NO_GRADIENT):
        return False
    inside = [
        range(node.lineno, (node.end_lineno or 0) + 1)
        for node in ast.walk(use.block.syntax)
        if isinstance(node, ast.With)
        and any(last_name(getattr(item.context_expr, "func", item)) in _NO_GRADIENT for item in node.items)
    ]
    reads = _reads(use.file, use.block, set(use.names))
    return use.only_calls and all(any(read.lineno in lines for lines in inside) for read in reads)


def _self_callers(owner: Symbol) -> list[Block]:
    """The methods that call their own object."""
    members = [each for each in owner.block.members.values() if each.name not in _CALL_METHODS]
    calls = ((each, call) for each in members for call in owner.file.contents_of(each).calls)
    return list(dict.fromkeys(each for each, call in calls if dotted_name(call.func) in ("self", "self.forward")))


def _files_naming(project: Project, owner: Symbol) -> list[SourceFile]:
    paths = project.mentioning(owner.file, owner.block.name) or ()
    return [owner.file, *filter(None, map(project.file, paths))]


def _extends(project: Project, file: SourceFile, owner: Symbol) -> bool:
    """Whether a class of `file` inherits from `owner`."""
    bases = {base for block in file.outline.names.values() for base in block.bases}
    return any(project.resolve(file, base) == owner for base in bases if base.endswith(owner.block.name))
