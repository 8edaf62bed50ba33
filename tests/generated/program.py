"""A generated program, and what the checks have to say about one."""

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

MAIN, SIBLING, CALLER = "program.py", "support.py", "caller.py"


class Parameter(NamedTuple):
    name: str
    annotation: str
    has_default: bool


@dataclass(frozen=True)
class Program:
    text: str
    sibling: str = ""  # the text of a module beside it
    targets: tuple[str, ...] = ("f",)  # what its users would call, such as "f" or "Loss.forward"
    packed: str = ""  # the input that a parameter `batch` holds
    choices: dict[str, str] = field(default_factory=dict)
    name: str = ""  # "seed/index"
    caller: str = ""  # the text of a module that imports the program, and holds the target "outer"

    @property
    def files(self):
        """The text of each file, by name."""
        others = {SIBLING: self.sibling, CALLER: self.caller}
        return {MAIN: self.text} | {name: text for name, text in others.items() if text}

    def definition(self, target):
        """The `ast` node of a function or method, which may be inherited. None if there is none."""
        owner, _, name = target.rpartition(".")
        scope = ast.parse(self.text).body + ast.parse(self.caller).body
        if owner:
            classes = {node.name: node for node in scope if isinstance(node, ast.ClassDef)}
            lineage = [owner, *map(ast.unparse, classes[owner].bases)] if owner in classes else []
            scope = [node for each in lineage if each in classes for node in classes[each].body]
        return next((node for node in scope if isinstance(node, ast.FunctionDef) and node.name == name), None)

    def parameters(self, target):
        """The parameters of a function or method, without `self`."""
        arguments = self.definition(target).args
        first_default = len(arguments.args) - len(arguments.defaults)
        return [
            Parameter(each.arg, ast.unparse(each.annotation) if each.annotation else "", position >= first_default)
            for position, each in enumerate(arguments.args)
            if each.arg != "self"
        ]


class Violation(NamedTuple):
    """A claim of numlint's that a real run contradicts."""

    kind: str
    detail: str


class Unchecked(NamedTuple):
    """A confirmed finding that the harness can neither uphold nor contradict."""

    kind: str
    detail: str


def write_files(folder, files):
    """Write texts to paths relative to `folder`."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8", newline="\n")
