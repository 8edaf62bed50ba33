"""The calls that choose a precision: casts, autocast and a trainer's options."""

from __future__ import annotations

import ast
from functools import cached_property

from numlint.project.call_graph import local_imports
from numlint.project.contents import dotted_name, last_name
from numlint.project.files import SourceFile, Symbol
from numlint.project.index import Project
from numlint.project.outline import Block, nested_statements

UNKNOWN = ""  # among the dtypes that an expression may stand for
_DTYPES = {"half": "float16", "float": "float32", "double": "float64"}
_DTYPES |= {name: name for name in ("float16", "bfloat16", "float32", "float64")}
_TRAINER_LIBRARIES = frozenset(
    "lightning pytorch_lightning lightning_fabric transformers accelerate trl sentence_transformers composer".split()
)
_TRAINER_OPTIONS: dict[str, dict[object, str]] = {
    "precision": {
        **dict.fromkeys((16, "16", "16-mixed", "amp_fp16"), "autocast-float16"),
        **dict.fromkeys(("bf16", "bf16-mixed", "amp_bf16"), "autocast-bfloat16"),
        "16-true": "float16",
        "bf16-true": "bfloat16",
    },
    "mixed_precision": {"fp16": "autocast-float16", "bf16": "autocast-bfloat16"},
    "fp16": {True: "autocast-float16"},
    "bf16": {True: "autocast-bfloat16"},
}
_MOST_STEPS = 4


class CodeScope:
    """A function, or with no block a file's top level, and what its names may stand for."""

    def __init__(self, project: Project, file: SourceFile, block: Block | None) -> None:
        self.project, self.file, self.block = project, file, block
        self.contents = file.contents_of(block)
        self._imports = local_imports(file, block)
        self.classes: dict[tuple[str, int, bool], list[Symbol]] = {}  # of its variables, as far as they were followed
        self._relatives = {(file, block): self}

    def at(self, file: SourceFile, block: Block | None) -> CodeScope:
        """The scope of another definition. Scopes that are reached in this way share one for each."""
        if (file, block) not in self._relatives:
            other = self._relatives[file, block] = CodeScope(self.project, file, block)
            other._relatives = self._relatives
        return self._relatives[file, block]

    def resolve(self, expression: ast.expr) -> object:
        dotted = dotted_name(expression)
        return self.project.resolve(self.file, dotted, self._imports) if dotted[:1].isidentifier() else None

    def library_of(self, call: ast.Call) -> str:
        """The package that a called function is imported from; empty if it is the project's own or is not known."""
        meaning = self.resolve(call.func)
        return meaning.partition(".")[0] if isinstance(meaning, str) else ""

    @cached_property
    def _assigned(self) -> dict[str, list[ast.expr]]:
        """The values in its assignments, by the dotted name of their target."""
        assigned: dict[str, list[ast.expr]] = {}
        for each in self.contents.assignments:
            for target in each.targets if isinstance(each, ast.Assign) else [each.target]:
                if each.value is not None:
                    assigned.setdefault(dotted_name(target), []).append(each.value)
        return assigned

    @cached_property
    def calls_by_name(self) -> dict[str, list[ast.Call]]:
        """Its calls, by the last name of what is called."""
        calls: dict[str, list[ast.Call]] = {}
        for call in self.contents.calls:
            calls.setdefault(dotted_name(call.func).rpartition(".")[2], []).append(call)
        return calls

    @cached_property
    def loops(self) -> list[tuple[set[str], ast.expr]]:
        """For each `for` statement of the function, the names that it binds and what it goes over."""
        nodes = nested_statements([self.block.syntax]) if self.block else ()
        return [
            (set(map(dotted_name, ast.walk(node.target))), node.iter) for node in nodes if isinstance(node, ast.For)
        ]

    def values_of(self, expression: ast.expr) -> list[tuple[CodeScope, ast.expr]]:
        """What is assigned to a variable or an attribute: here, by default, in the constructor or at the top level."""
        name, block = dotted_name(expression), self.block
        found = [(self, value) for value in self._assigned.get(name, ())] if name else []
        if block is not None and name in block.parameters:
            return found + [(self, default) for default in [block.default_of(name)] if default is not None]
        if found:
            return found
        constructor = block.owner.members.get("__init__") if block and block.owner else None
        if name.startswith("self.") and constructor not in (None, block):
            return self.at(self.file, constructor).values_of(expression)
        meaning = self.resolve(expression)
        if isinstance(meaning, Symbol) and meaning.block.value is not None:
            return [(self.at(meaning.file, None), meaning.block.value)]
        return self.at(self.file, None).values_of(expression) if block else []

    def constants_of(self, expression: ast.expr, steps: int = _MOST_STEPS) -> list[object]:
        """The literals and the dotted names of torch's that an expression may be, and `...` for anything else."""
        if isinstance(expression, ast.Constant):
            return [expression.value]
        if isinstance(expression, ast.IfExp):
            return self.constants_of(expression.body, steps) + self.constants_of(expression.orelse, steps)
        if not isinstance(expression, (ast.Name, ast.Attribute)) or not steps:
            return [...]
        if isinstance(meaning := self.resolve(expression), str):
            return [meaning]
        values = [each for scope, value in self.values_of(expression) for each in scope.constants_of(value, steps - 1)]
        is_parameter = self.block is not None and dotted_name(expression) in self.block.parameters
        return [*values, ...] if is_parameter or not values else values

    def dtypes_of(self, expression: ast.expr) -> set[str]:
        """The floating dtypes that an expression may name."""
        names = (each if isinstance(each, str) else "" for each in self.constants_of(expression))
        return {_DTYPES.get(name.removeprefix("torch."), UNKNOWN) for name in names}

    def cast_by(self, call: ast.Call) -> set[str]:
        """The dtypes that a call may give a model or a tensor; none if it is no cast."""
        name = last_name(call.func)
        if name == "autocast":
            return set()
        if name in _DTYPES and isinstance(call.func, ast.Attribute) and not call.args:
            return {_DTYPES[name]}
        if named := [each.value for each in call.keywords if each.arg in ("dtype", "torch_dtype")]:
            return self.dtypes_of(named[0])
        # One without a name may be a device.
        given = [self.dtypes_of(each) for each in call.args] if name in ("to", "type") else []
        return next((dtypes for dtypes in given if dtypes != {UNKNOWN}), set())

    def autocast_by(self, wrapper: ast.expr) -> str | None:
        """The precision that a `with` item or a decorator switches to, "float32" for off; None if it is no switch."""
        if not isinstance(wrapper, ast.Call) or self.library_of(wrapper) != "torch":
            return None
        dotted = str(self.resolve(wrapper.func))
        given = {each.arg: each.value for each in wrapper.keywords}
        if dotted.endswith(".custom_fwd") and "cast_inputs" in given:
            return "float32"
        if not dotted.endswith(".autocast"):
            return None
        is_legacy = ".cuda." in dotted or ".cpu." in dotted
        params = ("enabled", "dtype") if is_legacy else ("device_type", "dtype", "enabled")
        given |= dict(zip(params, wrapper.args, strict=False))
        if "enabled" in given and self.constants_of(given["enabled"]) == [False]:
            return "float32"
        is_cpu = ".cpu." in dotted or ("device_type" in given and self.constants_of(given["device_type"]) == ["cpu"])
        dtypes = self.dtypes_of(given["dtype"]) if "dtype" in given else {"bfloat16" if is_cpu else "float16"}
        if dtypes == {"float32"}:
            return "float32"
        return "autocast-float16" if "float16" in dtypes else "autocast-bfloat16"

    def trainer_precision(self, call: ast.Call) -> str | None:
        """The precision that a call asks a training library for; None if it asks for none."""
        options = [each for each in call.keywords if each.arg in _TRAINER_OPTIONS]
        if not options or self.library_of(call) not in _TRAINER_LIBRARIES:
            return None
        chosen = (_TRAINER_OPTIONS[str(each.arg)].get(v) for each in options for v in self.constants_of(each.value))
        return next(filter(None, chosen), None)

    @cached_property
    def switches(self) -> list[tuple[ast.expr, str, range]]:
        """Each autocast, with its precision and the lines that it covers, the outermost first."""
        if not any(word in self.file.text for word in ("autocast", "custom_fwd")):
            return []
        syntax = [self.block.syntax] if self.block else self.file.outline.script
        found = []
        for node in (node for statement in syntax for node in nested_statements([statement])):
            items = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
            for wrapper in items or getattr(node, "decorator_list", []):
                if isinstance(node, ast.stmt) and (precision := self.autocast_by(wrapper)):
                    found.append((wrapper, precision, range(node.lineno, (node.end_lineno or 0) + 1)))
        return found
