"""How a whole file binds, changes and mentions its names. Proofs and fixes ask; the search for hazards does not."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from numlint.project.contents import CONTAINER_WRITES, dotted_name
from numlint.project.files import SourceFile
from numlint.project.reflection import Reflection, reflection_in

Function = ast.FunctionDef | ast.AsyncFunctionDef


def names_bound_by(node: ast.AST) -> list[str]:
    """The names that this one piece of syntax binds or unbinds, not counting the pieces inside it."""
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return [name]
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
        case ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.Global(names=names) | ast.Nonlocal(names=names):
            return names
    return []


def imported_as(node: ast.AST, name: str) -> str | None:
    """The dotted name that an import statement binds to `name`; None for any other syntax."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias, bound in zip(node.names, names_bound_by(node), strict=True):
            if bound == name and isinstance(node, ast.ImportFrom):
                return f"{'.' * node.level}{node.module or ''}.{alias.name}"
            if bound == name:
                return alias.name if alias.asname else bound
    return None


def _outside_definitions(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, Function | ast.ClassDef | ast.Lambda | ast.comprehension):
            yield from _outside_definitions(ast.iter_child_nodes(node))


class Bindings:
    def __init__(self, file: SourceFile) -> None:
        self.body = file.outline.body

    @cached_property
    def _everything(self) -> list[ast.AST]:
        return [node for statement in self.body for node in ast.walk(statement)]

    @cached_property
    def at_top(self) -> dict[str, list[ast.AST]]:
        """For each name of the module, the syntax that binds it. A `global` statement counts. `*` is a star import."""
        found = defaultdict(list)
        declared = [node for node in self._everything if isinstance(node, ast.Global)]
        for node in (*_outside_definitions(self.body), *declared):
            for name in names_bound_by(node):
                found[name].append(node)
        return dict(found)

    def is_bound_once(self, name: str) -> bool:
        """Whether the name has one meaning throughout. Importing the same thing twice, or an overload, is no change."""
        meanings = {
            imported_as(node, name) or node
            for node in self.at_top.get(name, ())
            if not any(dotted_name(each).endswith("overload") for each in getattr(node, "decorator_list", ()))
        }
        return len(meanings) <= 1

    def may_be_replaced(self, name: str) -> bool:
        """Whether a star import follows the name's binding. It is taken to leave a module's own name to that module."""
        last = max((getattr(node, "lineno", 0) for node in self.at_top.get("*", ())), default=0)
        return any(
            getattr(node, "lineno", 0) < last and imported_as(node, name) != name for node in self.at_top.get(name, ())
        )

    @cached_property
    def altered(self) -> set[str]:
        """The dotted names that the file stores into, or changes in place."""
        found = set()
        for node in self._everything:
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    found.add(dotted_name(node))
                case ast.Call(func=ast.Name(id="setattr"), args=[owner, ast.Constant(value=str(name)), *_]):
                    found.add(f"{dotted_name(owner)}.{name}")
                case ast.Call(func=ast.Name(id="setattr" | "vars"), args=[owner, *_]):
                    found.add(dotted_name(owner))
                case ast.Call(func=ast.Attribute(value=receiver, attr=method), args=args):
                    if method in CONTAINER_WRITES or (method.endswith("_") and not method.endswith("__")):
                        found.update(map(dotted_name, [receiver, *args[: method.endswith("_")]]))
        return found

    @cached_property
    def calls_at_top(self) -> list[ast.Call]:
        """The calls that the top level makes only for their effect."""
        statements = (node for node in _outside_definitions(self.body) if isinstance(node, ast.Expr))
        return [node.value for node in statements if isinstance(node.value, ast.Call)]

    @cached_property
    def _mentions(self) -> dict[str, list[ast.expr]]:
        found: dict[str, list[ast.expr]] = defaultdict(list)
        for node in self._everything:
            match node:
                case ast.Name(id=name, ctx=ast.Load()) | ast.Attribute(attr=name, ctx=ast.Load()):
                    found[name].append(node)
        return found

    def mentions(self, name: str) -> list[ast.expr]:
        """Each place that reads a variable or an attribute of this name."""
        return self._mentions.get(name, [])

    @cached_property
    def _called(self) -> set[ast.expr]:
        return {node.func for node in self._everything if isinstance(node, ast.Call)}

    @cached_property
    def mentions_hooks(self) -> bool:
        return any(name.startswith("register_") and name.endswith("hook") for name in self._mentions)

    def attributes_read(self, first: int, last: int) -> list[ast.Attribute]:
        """The attributes that a range of lines reads and does not call."""
        found = (node for nodes in self._mentions.values() for node in nodes if first <= node.lineno <= last)
        return [node for node in found if isinstance(node, ast.Attribute) and node not in self._called]

    @cached_property
    def reflections(self) -> list[Reflection]:
        """The places that bind a name which is worked out while the program runs."""
        return [found for node in self._everything if (found := reflection_in(node))]

    def takes_interest_in(self, operation: str) -> bool:
        """Whether the file does more with one of torch's operations than call it: defines, patches or looks for it."""
        if any(isinstance(each, ast.Attribute) and each not in self._called for each in self.mentions(operation)):
            return True
        return not self._defined_or_quoted.isdisjoint((operation, "__torch_function__", "__torch_dispatch__"))

    @cached_property
    def _defined_or_quoted(self) -> set[str]:
        """The names of the file's functions, and the last part of each string such as "torch.sigmoid"."""
        texts = [node.value for node in self._everything if isinstance(node, ast.Constant)]
        quoted = {text.rpartition(".")[2] for text in texts if isinstance(text, str) and "." in text}
        return quoted | {node.name for node in self._everything if isinstance(node, Function)}

    def is_only_called(self, name: str) -> bool:
        """Whether each mention of the name is a call of it, so that no other code gets hold of the function."""
        return self._called.issuperset(self.mentions(name))

    def statement_at(self, line: int) -> ast.stmt | None:
        """The top-level statement that holds a line."""
        return next((statement for statement in self.body if line <= (statement.end_lineno or 0)), None)

    def scope_at(self, line: int) -> ast.stmt | None:
        """The outermost function that holds a line, or outside any function the top-level statement."""
        statement = self.statement_at(line)
        for node in ast.walk(statement) if statement else ():
            if isinstance(node, Function) and node.lineno <= line <= (node.end_lineno or 0):
                return node
        return statement


@lru_cache(maxsize=8)
def bindings_of(file: SourceFile) -> Bindings:
    return Bindings(file)
