"""Where in the project a function is used.

A mention of its name is left out only if it plainly means something else. One that cannot be resolved is a use.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from typing import NamedTuple, cast

from numlint.project.call_graph import is_super, local_imports, names_given
from numlint.project.classes import ancestry, kept_values, member
from numlint.project.contents import add_children, dotted_name, last_name
from numlint.project.files import SourceFile, Symbol
from numlint.project.index import Meaning, Project, may_be_in_project
from numlint.project.outline import Block, nested_statements

MOST_MENTIONING_FILES = 60
_CALL_METHODS = ("forward", "__call__")
_NO_GRADIENT = ("no_grad", "inference_mode")
_KEEP_FOR_LATER = ("partial", "partialmethod", "MethodType")
_ONLY_ASK = ("isinstance", "issubclass", "super")
_BY_STRING = ("getattr", "attrgetter", "methodcaller", "globals", "vars", "__dict__")

Read = ast.Name | ast.Attribute


class Use(NamedTuple):
    """A function, or with no block a file's top level, that calls a function or may hand it to something that does."""

    file: SourceFile
    block: Block | None
    names: frozenset[str]  # by which it refers to the function
    only_calls: bool
    line: int


class _TooMany(Exception):
    """The files that name a function cannot all be read."""


def uses_of(project: Project, function: Symbol) -> list[Use] | None:
    """All the code in the project that may call a function; None if that cannot be listed."""
    if function not in project.uses:
        project.uses[function] = _find_uses(project, function)
    return project.uses[function]


def _find_uses(project: Project, function: Symbol) -> list[Use] | None:
    block = function.block
    try:
        if block.owner is not None and block.name in _CALL_METHODS:
            return _uses_of_objects(project, Symbol(function.file, block.owner))
        return None if block.owner and block.name.endswith("__") else _Search(project, function).uses()
    except _TooMany:
        return None


def files_naming(project: Project, near: SourceFile, word: str) -> list[SourceFile] | None:
    """`near` and the other files of its project that have `word` in them; None if they cannot all be read."""
    paths = project.mentioning(near, word)
    if paths is None or len(paths) > MOST_MENTIONING_FILES:
        return None
    notebooks = {path for path in paths if path.endswith(".ipynb") and path != str(near.path)}
    packages = project.packages_of(near)
    module = packages[-1] if packages else near.path.name.removesuffix(".py")  # a notebook is run by its whole name
    if notebooks and not notebooks.isdisjoint(project.mentioning(near, module) or ()):
        return None  # one of them may import it
    files = [project.file(path) for path in paths if path not in notebooks]
    return None if None in files else list(dict.fromkeys(filter(None, [near, *files])))


class _Search:
    """The mentions of one function, method or class."""

    def __init__(self, project: Project, target: Symbol) -> None:
        self._project, self._target = project, target
        self.words = [target.block.name]
        self._imported: dict[SourceFile, set[str]] = {}  # the names under which each file may import it
        for word in self.words:  # grows with each import that renames it
            files = files_naming(project, target.file, word)
            if files is None:
                raise _TooMany
            for file in files:
                self._imported.setdefault(file, set()).update(self._imports(file, word))
                self.words += sorted(self._imported[file].difference(self.words))

    def _imports(self, file: SourceFile, word: str) -> Iterable[str]:
        if self._target.block.owner is None:
            for local, dotted in file.every_import:
                if dotted.rpartition(".")[2] == word and not self._is_other(self._project.imported(file, dotted)):
                    yield local

    def _is_other(self, meaning: Meaning | None) -> bool:
        if isinstance(meaning, str):
            return not may_be_in_project(meaning)
        return isinstance(meaning, Symbol) and meaning != self._target and meaning.block.kind != "value"

    @property
    def files(self) -> list[SourceFile]:
        return list(self._imported)

    def places(self) -> list[tuple[SourceFile, Block | None]]:
        """The definitions whose text has one of its names."""
        return [
            (file, block)
            for file in self.files
            for block in (*file.outline.functions, *file.outline.fields, None)
            if block is not self._target.block and any(word in file.text_of(block) for word in self.words)
        ]

    def mentions(self, file: SourceFile, block: Block | None) -> list[Read]:
        return [read for read in _reads(file, block, self.words) if self.may_mean_it(file, block, read)]

    def may_mean_it(self, file: SourceFile, block: Block | None, read: ast.expr) -> bool:
        owner = self._target.block.owner
        if isinstance(read, ast.Name):
            if owner is not None:
                return block is not None and block.kind == "value" and block.owner is owner
            if read.id in self._imported[file] or file is self._target.file:
                return True
            return bool(file.outline.star_imports) and not self._is_other(self._project.resolve(file, read.id))
        if not isinstance(read, ast.Attribute):
            return False
        is_inherited = is_super(read.value)
        if block and block.owner and (dotted_name(read.value) in ("self", "cls") or is_inherited):
            around = Symbol(file, block.owner)
            if owner is None:
                return False
            is_overridden_by_it = not is_inherited and around in ancestry(
                self._project, Symbol(self._target.file, owner)
            )
            return is_overridden_by_it or not self._is_other(
                member(self._project, around, read.attr, int(is_inherited))
            )
        return not self._is_other(self._project.resolve(file, dotted_name(read), local_imports(file, block)))

    def by_string(self, file: SourceFile, block: Block | None) -> list[Use]:
        """A use, if the code looks things up by name and holds this one as a string."""
        contents = file.contents_of(block)
        is_used = contents.is_partial or (contents.mentions(*_BY_STRING) and self.words[0] in contents.constants)
        return [_unfollowed(file, block)] if is_used else []

    def uses(self) -> list[Use]:
        found = []
        for file, block in self.places():
            mentions = self.mentions(file, block)
            found += [_use(file, block, mentions)] if mentions else []
            found += self.by_string(file, block)
        return found


def _use(file: SourceFile, block: Block | None, mentions: list[Read]) -> Use:
    if block is not None and block.kind != "function":
        return _unfollowed(file, block)
    called = {call.func for call in file.contents_of(block).calls}
    line = min(mention.lineno for mention in mentions)
    return Use(file, block, frozenset(map(last_name, mentions)), called.issuperset(mentions), line)


def _unfollowed(file: SourceFile, block: Block | None) -> Use:
    is_function = block is not None and block.kind == "function"
    return Use(file, block if is_function else None, frozenset(), False, block.first if block else 1)


def _reads(file: SourceFile, block: Block | None, words: Collection[str]) -> list[Read]:
    """Where a definition reads a variable or an attribute that has one of these names, other than in an annotation."""
    key = (_reads, block, frozenset(words))
    if key not in file.derived:
        file.derived[key] = _find_reads(file, block, words)
    return cast("list[Read]", file.derived[key])


def _find_reads(file: SourceFile, block: Block | None, words: Collection[str]) -> list[Read]:
    found: list[Read] = []
    if not file.contents_of(block).mentions(*words):
        return found
    pending: list[ast.AST] = [*file.outline.script] if block is None else [block.syntax]
    for node in pending:
        if isinstance(node, ast.stmt) and not _may_hold(file, node, words):
            continue
        if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load) and last_name(node) in words:
            found.append(node)
        is_asking = isinstance(node, ast.Call) and last_name(node.func) in _ONLY_ASK
        if not is_asking and (block is not None or not isinstance(node, (ast.FunctionDef, ast.ClassDef))):
            add_children(node, pending)
    return found


def _may_hold(file: SourceFile, statement: ast.stmt, words: Collection[str]) -> bool:
    """Whether one of the words is in a statement's lines. To look there is far quicker than to walk its syntax."""
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    text = "".join(file.lines[first - 1 : statement.end_lineno])
    return not text.isascii() or any(word in text for word in words)  # Python reads some other letters as these


def _uses_of_objects(project: Project, owner: Symbol) -> list[Use] | None:
    """The code that calls an object of the class: where it is made, or the methods of a class that keeps it."""
    search = _Search(project, owner)
    for file in search.files:
        bases = [base for node in file.classes for base in node.bases if last_name(base) in search.words]
        if any(search.may_mean_it(file, None, base) for base in bases):
            return None  # a subclass's objects run the method too
    uses = [Use(owner.file, each, frozenset({"self", "forward"}), True, each.first) for each in _self_callers(owner)]
    for file, block in search.places():
        uses += search.by_string(file, block)
        if block is not None and not block.annotation_words.isdisjoint(search.words):
            uses.append(_unfollowed(file, block))
        for mention in search.mentions(file, block):
            uses += _uses_of_one_object(project, file, block, mention)
    return uses


def _uses_of_one_object(project: Project, file: SourceFile, block: Block | None, mention: Read) -> list[Use]:
    calls = file.contents_of(block).calls
    made = next((call for call in calls if call.func is mention), None)
    if made is None:
        return [_unfollowed(file, block)]
    names = names_given(file, block, made)
    if block and block.owner and any(value is made for _, value in kept_values(Symbol(file, block.owner))):
        return _uses_of_an_attribute(project, Symbol(file, block.owner), names) or [_unfollowed(file, block)]
    reads = _reads(file, block, names)
    is_called = bool(reads) or any(call.func is made for call in calls)
    return [_use(file, block, [mention, *reads]) if is_called else _unfollowed(file, block)]


def _uses_of_an_attribute(project: Project, holder: Symbol, names: list[str]) -> list[Use]:
    """The code that reads an attribute of a class: its methods, and those that could have one of its objects."""
    files = files_naming(project, holder.file, holder.block.name)
    if files is None:
        raise _TooMany
    uses = []
    for file in files:
        for block in (*file.outline.functions, None) if any(name in file.text for name in names) else ():
            reads: list[Read] = [read for read in _reads(file, block, names) if isinstance(read, ast.Attribute)]
            if reads and block and block.owner and holder not in ancestry(project, Symbol(file, block.owner)):
                reads = [read for read in reads if dotted_name(read) != f"self.{last_name(read)}"]
            uses += [_use(file, block, reads)] if reads else []
    return uses


def _self_callers(owner: Symbol) -> list[Block]:
    """The methods that call their own object."""
    members = [each for each in owner.block.members.values() if each.name not in _CALL_METHODS]
    return [each for each in members if "forward" in owner.file.contents_of(each).used_on_self]


def runs_without_gradient(use: Use) -> bool:
    """Whether a caller is decorated with `no_grad` or its like, or has all its calls inside such a `with`."""
    if use.block is None or not calls_at_once(use):
        return False
    if any(wrapper.endswith(_NO_GRADIENT) for wrapper in use.block.wrappers):
        return True
    inside = [
        range(node.lineno, (node.end_lineno or 0) + 1)
        for node in nested_statements([use.block.syntax])
        if isinstance(node, ast.With)
        and any(last_name(getattr(item.context_expr, "func", item)) in _NO_GRADIENT for item in node.items)
    ]
    return bool(inside) and all(
        any(read.lineno in lines for lines in inside) for read in _reads(use.file, use.block, use.names)
    )


def calls_at_once(use: Use) -> bool:
    """Whether a function makes its calls while it runs, and in the gradient mode that it is run in."""
    if (
        use.block is None
        or not (use.only_calls or _only_maps(use))
        or use.file.contents_of(use.block).mentions("enable_grad", "set_grad_enabled")
    ):
        return False
    later = [node for node in ast.walk(use.block.syntax) if isinstance(node, (ast.Lambda, ast.FunctionDef))]
    inner = use.file.contents_in(node for node in later if node is not use.block.syntax)
    return not inner.mentions(*use.names)


def _only_maps(use: Use) -> bool:
    """Whether each mention is a call, or comes first among several arguments, as in `apply(function, items)`."""
    calls = use.file.contents_of(use.block).calls
    applied = {call.args[0] for call in calls if len(call.args) > 1 and last_name(call.func) not in _KEEP_FOR_LATER}
    reads = _reads(use.file, use.block, use.names)
    return bool(reads) and applied.union(call.func for call in calls).issuperset(reads)
