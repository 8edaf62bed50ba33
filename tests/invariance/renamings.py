"""Give other names to a case's file, definitions and variables. The public functions return a project."""

import ast

from .projects import Project, alone
from .trees import DEFINITIONS, assigned_names, is_own_attribute, nodes, parameters, parent, parse, unparse

_CALLED_BY_TORCH = ("__init__", "forward")
_TEST = "\n\ndef test_sum():\n    assert sum([1, 2]) == 3\n"


def with_caller(text):
    """The case, followed by a function `run` that takes the gradient of its last function's result."""
    return alone(text + _caller(text))


def _caller(text):
    """The text of that function. It is empty where the case turns gradients off, since `backward` would raise."""
    tree = parse(text)
    function = max(nodes(tree, ast.FunctionDef), key=lambda each: each.lineno)
    if any("no_grad" in ast.unparse(decorator) for decorator in function.decorator_list):
        return ""
    owner, callee, settings = parent(tree, function), function.name, []
    if isinstance(owner, ast.ClassDef):
        settings = next(_required(method) for method in owner.body if method.name == "__init__")
        callee = f"{owner.name}({', '.join(settings)})" + ("" if callee == "forward" else f".{callee}")
    returned = function.body[-1].value
    results = [f"out{number}" for number in range(len(returned.elts) if isinstance(returned, ast.Tuple) else 1)]
    return (
        f"\n\ndef run({', '.join(settings + _required(function))}):\n"
        f"    {', '.join(results)} = {callee}({', '.join(_required(function))})\n"
        f"    total = {' + '.join(f'{result}.sum()' for result in results)}\n"
        "    total.backward()\n"
    )


def _required(function):
    """The parameters that have no default."""
    names = parameters(function)
    return names[: len(names) - len(function.args.defaults)]


def in_file(text, name, with_test=False):
    """The case and its caller, in a file of that name."""
    return Project({name: text + _caller(text) + (_TEST if with_test else "")})


def with_definitions_named(text, function_prefix, class_name):
    """The case and its caller, with names like `predict_0` for the case's functions and methods."""
    names = {}
    for number, node in enumerate(_definitions(parse(text))):
        is_class = isinstance(node, ast.ClassDef)
        names[node.name] = class_name if is_class else _as_private_as(node.name, f"{function_prefix}{number}")
    return _renamed(parse(text + _caller(text)), names)


def with_neutral_names(text, caller=False):
    """The case with names like `v3` for its definitions, parameters, variables and attributes."""
    tree = parse(text + _caller(text) if caller else text)
    old = [node.name for node in _definitions(tree)] + assigned_names(tree) + _assigned_attributes(tree)
    old += [name for function in nodes(tree, ast.FunctionDef) for name in parameters(function)]
    return _renamed(tree, {name: _as_private_as(name, f"v{number}") for number, name in enumerate(dict.fromkeys(old))})


def _definitions(tree):
    return [node for node in nodes(tree, DEFINITIONS) if node.name not in _CALLED_BY_TORCH]


def _assigned_attributes(tree):
    return [node.attr for node in ast.walk(tree) if is_own_attribute(node) and isinstance(node.ctx, ast.Store)]


def _as_private_as(old, new):
    """`new`, with the leading underscore of `old`: that says who may call a function, which is more than a name."""
    return f"_{new}" if old.startswith("_") else new


def _renamed(tree, names):
    """A project of `tree` with the new names. The attributes and keywords of libraries keep theirs."""
    methods = [node.name for owner in nodes(tree, ast.ClassDef) for node in _definitions(owner)]
    attributes = _assigned_attributes(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, DEFINITIONS):
            node.name = names.get(node.name, node.name)
        elif isinstance(node, ast.Attribute) and node.attr in methods + (attributes if is_own_attribute(node) else []):
            node.attr = names.get(node.attr, node.attr)
    return Project({"module.py": unparse(tree)}, names)
