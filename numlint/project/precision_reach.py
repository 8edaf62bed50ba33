"""Which of a project's functions run in a half precision that is set somewhere else.

This follows calls and objects by their syntax, so it says where a precision *can* reach. A finding names the setting.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from numlint.model.finding import Span
from numlint.project.call_graph import callees
from numlint.project.classes import ancestry, as_class, call_method, member
from numlint.project.contents import dotted_name, last_name, names_in_annotation
from numlint.project.files import SourceFile, Symbol
from numlint.project.filesystem import FileSystem
from numlint.project.index import Project
from numlint.project.outline import Block, nested_statements
from numlint.project.precision import CodeScope
from numlint.project.uses import MOST_MENTIONING_FILES, uses_of

_SIGNS = ("autocast", ".half(", "torch.half", "float16", "fp16=", "bf16=", "precision=")
_HALVES = ("float16", "bfloat16")
_PLAIN_TYPES = ("str", "int", "float", "bool", "Optional", "Union", "torch.dtype", "torch.device")
# The methods of a module, or of a container of them, that give it or its members. Any other computes something.
_GIVE_MODULES = frozenset(
    "to cuda cpu xpu to_empty half bfloat16 float double type eval train requires_grad_ apply share_memory "
    "children modules values items get pop copy".split()
)
_MOST_FUNCTIONS = 600  # that the settings of one project are followed into
_MOST_STEPS = 6  # from a variable to the class of its object
_MOST_PROJECTS_KEPT = 16


class Setting(NamedTuple):
    precision: str  # a value of `--dtype`
    path: str
    span: Span
    source: str  # the line on which it starts


Reach = dict[str, dict[str, dict[str, Setting]]]  # by a function's path, then its qualified name, then the precision
_kept: dict[str, tuple[Reach, dict[str, int]]] = {}  # by the project's folder, with a hash of all that was read


def reach_below(root: str, is_left_out: Callable[[str], bool], files: FileSystem) -> tuple[Reach, Iterable[str]]:
    """What the settings of a project reach, and all that was read. Those in left-out paths do not count."""
    if root not in _kept or not Project(files).still_has(_kept[root][1]):
        if len(_kept) >= _MOST_PROJECTS_KEPT:
            _kept.clear()
        project = Project(files)
        _kept[root] = _reach(project, root, is_left_out), project.hashes()
    return _kept[root]


def _reach(project: Project, root: str, is_left_out: Callable[[str], bool]) -> Reach:
    answers = [project.mentioning_below(root, sign) or [] for sign in _SIGNS]
    answers = [[path for path in paths if path.endswith(".py") and not is_left_out(path)] for paths in answers]
    paths = sorted({path for paths in answers if len(paths) <= MOST_MENTIONING_FILES for path in paths})
    files = list(filter(None, map(project.file, paths)))
    if not files:
        return {}
    scope_of = CodeScope(project, files[0], None).at
    pending = [
        (function, _setting(file, syntax, precision))
        for file in files
        for block in (*file.outline.functions, None)
        if any(sign in file.text_of(block) for sign in _SIGNS) or _names_a_dtype(file, block)
        for syntax, precision, functions in _settings_in(scope_of(file, block))
        for function in functions
    ]
    settings: dict[tuple[str, str], dict[str, Setting]] = {}
    for function, setting in pending:  # grows, so the nearest setting is the one that is kept
        place = str(function.file.path), function.block.qualified_name
        if setting.precision not in settings.get(place, ()) and len(settings) < _MOST_FUNCTIONS:
            settings.setdefault(place, {})[setting.precision] = setting
            pending += [(each, setting) for each in _run_by(scope_of(*function))]
    reach: Reach = {}
    for (path, name), by_precision in settings.items():
        reach.setdefault(path, {})[name] = by_precision
    return reach


def _names_a_dtype(file: SourceFile, block: Block | None) -> bool:
    return file.contents_of(block).mentions("dtype", "torch_dtype", "to")


def _setting(file: SourceFile, syntax: ast.expr, precision: str) -> Setting:
    def column(line: int, offset: int) -> int:
        return len(file.lines[line - 1].encode()[:offset].decode(errors="ignore")) + 1

    first, last = syntax.lineno, syntax.end_lineno or syntax.lineno
    span = Span(first, column(first, syntax.col_offset), last, column(last, syntax.end_col_offset or 0))
    return Setting(precision, str(file.path), span, file.lines[first - 1])


def _settings_in(scope: CodeScope) -> Iterator[tuple[ast.expr, str, Iterable[Symbol]]]:
    """Each setting of a half precision, with the functions that it applies to at first hand."""
    for switch, precision, lines in scope.switches:
        if precision != "float32":
            yield switch, precision, _run_by(scope, lines)
    for call in scope.contents.calls:
        if chosen := scope.trainer_precision(call):
            given = [value for each in scope.contents.calls for value in _arguments(each)]
            classes = [owner for value in given for owner in _classes_of(scope, value)]
            yield call, chosen, [method for owner in classes for method in _methods(scope.project, owner)]
        elif half := next((dtype for dtype in _HALVES if dtype in scope.cast_by(call)), None):
            yield call, half, _given_a_cast(scope, call)


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _chain(expression: ast.expr) -> Iterator[ast.expr]:
    """`a.b().c()`, then `a.b()`, then `a`."""
    yield expression
    if isinstance(expression, ast.Call) and isinstance(expression.func, ast.Attribute):
        yield from _chain(expression.func.value)


def _given_a_cast(scope: CodeScope, cast: ast.Call) -> Iterator[Symbol]:
    """The `forward` of a model that is cast, and the functions that get that model, or that tensor first."""
    classes = _classes_of(scope, cast)
    yield from filter(None, (call_method(scope.project, owner) for owner in classes))
    names = {
        dotted_name(target)
        for each in scope.contents.assignments
        if isinstance(each, ast.Assign) and cast in _chain(each.value)
        for target in each.targets
    }
    if classes:  # a model is cast in place
        names.add(dotted_name([*_chain(cast)][-1]))

    def is_given(call: ast.Call) -> bool:
        given = _arguments(call) if classes else call.args[:1]
        is_later = call.lineno >= cast.lineno
        return any(cast in _chain(each) or (is_later and dotted_name(each) in names - {""}) for each in given)

    calls = list(filter(is_given, scope.contents.calls))
    for callee in callees(scope.project, scope.file, scope.block) if calls else ():
        if callee.call in calls and not callee.only_makes:
            yield callee.function
    made = (as_class(scope.resolve(call.func)) for call in calls if classes)
    yield from filter(None, (member(scope.project, owner, "__init__") for owner in made if owner))


def _methods(project: Project, owner: Symbol) -> list[Symbol]:
    """The methods that a trainer may call, if the class is a model."""
    names = dict.fromkeys(name for each in ancestry(project, owner) for name in each.block.members)
    if names.keys().isdisjoint(("forward", "training_step", "compute_loss")):
        return []
    found = (member(project, owner, name) for name in names if not name.startswith("__"))
    return [each for each in found if each and each.block.kind == "function"]


def _run_by(scope: CodeScope, lines: range | None = None) -> Iterator[Symbol]:
    """The functions that some lines of a definition, or all of it, call in their own precision."""
    inner = [other for _, _, other in scope.switches if other != lines and (not lines or other[0] in lines)]
    calls = [
        call
        for call in scope.contents.calls
        if (lines is None or call.lineno in lines)
        and not any(call.lineno in other for other in inner)
        and not (call.args and _is_widened(scope, call.args[0]))
    ]
    resolved = set()
    for callee in callees(scope.project, scope.file, scope.block):
        resolved.add(callee.call)
        if callee.call in calls and not callee.only_makes:
            yield callee.function
    for call in calls:
        if call not in resolved and not isinstance(scope.resolve(call.func), str):
            found = [call_method(scope.project, owner) for owner in _classes_of(scope, call.func, is_called=True)]
            if isinstance(call.func, ast.Attribute) and not found:
                found = [member(scope.project, each, call.func.attr) for each in _classes_of(scope, call.func.value)]
            yield from (each for each in found if each and each.block.kind == "function")


def _is_widened(scope: CodeScope, argument: ast.expr) -> bool:
    values = [argument, *(value for home, value in scope.values_of(argument) if home is scope)]
    casts = (step for value in values for step in _chain(value) if isinstance(step, ast.Call))
    return any(scope.cast_by(cast) in ({"float32"}, {"float64"}) for cast in casts)


def _classes_of(
    scope: CodeScope, value: ast.expr, steps: int = _MOST_STEPS, *, is_called: bool = False
) -> list[Symbol]:
    """The project's classes that a value may be an object of, or hold one of, as a `Sequential` does."""
    if not steps:
        return []
    if isinstance(value, (ast.Name, ast.Attribute, ast.Subscript)):
        key = dotted_name(value), steps, is_called
        if key not in scope.classes:  # or a value that many calls pass on is followed once for each chain of them
            scope.classes[key] = _classes_of_a_variable(scope, value, steps - 1, is_called)
        return scope.classes[key]
    inside: list[tuple[CodeScope, ast.expr]] = []
    if isinstance(value, ast.Call):
        meaning = scope.resolve(value.func)
        receiver = value.func.value if isinstance(value.func, ast.Attribute) else None
        if made := as_class(meaning) or (receiver and as_class(scope.resolve(receiver))):
            return [made]
        if isinstance(meaning, Symbol) and meaning.block.kind == "function":
            home = scope.at(*meaning)
            results = (node.value for node in nested_statements([meaning.block.syntax]) if isinstance(node, ast.Return))
            inside = [(home, result) for result in results if result is not None]
        elif receiver is not None and meaning is None and last_name(value.func) in _GIVE_MODULES:
            inside = [(scope, receiver)]
        else:
            inside = [(scope, each) for each in value.args]
    elif isinstance(value, (ast.List, ast.Tuple, ast.ListComp, ast.GeneratorExp, ast.Starred, ast.IfExp, ast.Dict)):
        inside = [(scope, each) for each in ast.iter_child_nodes(value) if isinstance(each, ast.expr)]
    return list(dict.fromkeys(owner for home, each in inside for owner in _classes_of(home, each, steps - 1)))


def _classes_of_a_variable(scope: CodeScope, variable: ast.expr, steps: int, is_called: bool) -> list[Symbol]:
    name, block = dotted_name(variable), scope.block
    if name == "self" and block is not None and block.owner is not None:
        return [Symbol(scope.file, block.owner)]
    values = scope.values_of(variable)
    found: list[Symbol] = []
    if block is not None and name in block.parameters:
        if not _is_plain_data(block, name):
            values += _passed_for(scope, Symbol(scope.file, block), name)
        found += _annotated(scope, block, name)
    elif block is not None and (name.startswith("self.") or (is_called and not values)):
        values += _kept_in_containers(scope, block, name)
    found += [owner for home, value in values for owner in _classes_of(home, value, steps)]
    return list(dict.fromkeys(found))


def _names_annotating(block: Block, parameter: str) -> tuple[str, ...]:
    signature = getattr(block.syntax, "args", block.syntax)
    arguments = (node for node in ast.walk(signature) if isinstance(node, ast.arg) and node.arg == parameter)
    annotation = next(arguments).annotation
    return names_in_annotation(ast.unparse(annotation)) if annotation else ()


def _is_plain_data(block: Block, parameter: str) -> bool:
    """Whether a parameter is annotated as a tensor, a number or a text, and so is no object of the project's."""
    names = _names_annotating(block, parameter)
    return bool(names) and all(name.endswith("Tensor") or name in _PLAIN_TYPES for name in names)


def _annotated(scope: CodeScope, block: Block, parameter: str) -> list[Symbol]:
    names = _names_annotating(block, parameter)
    return list(filter(None, (as_class(scope.project.resolve(scope.file, name)) for name in names)))


def _kept_in_containers(scope: CodeScope, method: Block, name: str) -> list[tuple[CodeScope, ast.expr]]:
    """What the constructor appends to an attribute, or for a loop's variable, what the loop goes over."""
    if not name.startswith("self."):
        return [(scope, iterable) for bound, iterable in scope.loops if name in bound]
    if method.owner is None or "__init__" not in method.owner.members:
        return []
    home = scope.at(scope.file, method.owner.members["__init__"])
    adding = [f"{name}.{verb}" for verb in ("append", "extend", "add_module")]
    return [(home, each) for call in home.contents.calls if dotted_name(call.func) in adding for each in call.args]


def _passed_for(home: CodeScope, function: Symbol, parameter: str) -> list[tuple[CodeScope, ast.expr]]:
    """The arguments that the project's calls pass for a parameter of a function or a constructor."""
    block = function.block
    if block.name == "forward" or parameter in ("self", "cls"):
        return []  # it takes tensors
    called = Symbol(function.file, block.owner) if block.owner and block.name == "__init__" else function
    position = [name for name in block.parameters if name not in ("self", "cls")].index(parameter)
    found: list[tuple[CodeScope, ast.expr]] = []
    for use in uses_of(home.project, called) or ():
        scope = home.at(use.file, use.block)
        for call in (call for name in sorted(use.names) for call in scope.calls_by_name.get(name, ())):
            named = [each.value for each in call.keywords if each.arg == parameter]
            found += [(scope, each) for each in named or call.args[position : position + 1]]
    return found
