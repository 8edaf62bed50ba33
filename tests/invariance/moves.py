"""Move the hazard of a case. Each function takes its text and returns a project.

The call that is left behind is marked too, since a hazard may be reported where a caller brings its cause.
"""

import ast
import zlib
from string import ascii_lowercase

from .projects import MARKER, Project, alone
from .trees import (
    IMPORTS,
    assigned_names,
    hazard,
    hazardous_function,
    is_own_attribute,
    nodes,
    parameters,
    parent,
    parse,
    statement,
    unparse,
)


def body_into_helper(text):
    """The case with the hazardous function's body in a private function, or in a private method."""
    tree = parse(text)
    function = hazardous_function(tree)
    owner = parent(tree, function)
    callee = "self._compute" if isinstance(owner, ast.ClassDef) else "_compute"
    owner.body.append(_extract_body(function, callee, parameters(function)))
    return alone(unparse(tree))


def body_into_closure(text):
    """The case with the hazardous function's body in a nested function."""
    tree = parse(text)
    function = hazardous_function(tree)
    rebound = [name for name in parameters(function) if name in assigned_names(function)]  # these cannot be captured
    closure = _extract_body(function, "compute", rebound)
    function.body.insert(-1, closure)
    return alone(unparse(tree))


def body_into_base_class(text):
    """The case with the hazardous method in a new base class. A function's body becomes an inherited method."""
    tree = parse(text)
    _add_base_class(tree)
    return alone(unparse(tree))


def body_into_base_class_elsewhere(text):
    """As `body_into_base_class`, with that class in another module.

    A subclass whose constructor brings the event is reported at that constructor, so it is marked too.
    """
    tree = parse(text)
    files = _split(tree, _add_base_class(tree)).files
    lines = [line + MARKER if "def __init__" in line else line for line in files["module.py"].split("\n")]
    return Project(files | {"module.py": "\n".join(lines)})


def body_into_module(text):
    """The case with the hazardous function's body in a function of another module, which is given `self` too."""
    tree = parse(text)
    function = hazardous_function(tree)
    helper = _extract_body(function, "compute", [each.arg for each in function.args.args])
    tree.body.append(helper)
    return _split(tree, helper)


def operation_into_helper(text):
    """The case with the hazardous expression in a private function, whose parameters' names say nothing."""
    tree = parse(text)
    tree.body.append(_extract_operation(tree, "_compute"))
    return alone(unparse(tree))


def operation_into_closure(text):
    """The case with the hazardous expression in a nested function, which captures its operands."""
    tree = parse(text)
    marked = hazard(tree)
    expression = _swap_expression(marked, "compute()")
    block = parent(tree, marked).body
    block.insert(block.index(marked), statement(f"def compute():\n    return {ast.unparse(expression)}{MARKER}"))
    return alone(unparse(tree))


def operation_into_module(text):
    """As `operation_into_helper`, with the helper in another module."""
    tree = parse(text)
    helper = _extract_operation(tree, "compute")
    tree.body.append(helper)
    return _split(tree, helper)


def _extract_body(function, callee, arguments):
    """A new definition with the body of `function`, which now calls it as `callee`. A dotted callee is a method."""
    receiver, _, name = callee.rpartition(".")
    helper = statement(f"def {name}({', '.join(['self', *arguments] if receiver else arguments)}): pass")
    # A bare `super()` works only in the method itself.
    staying = [each for each in function.body if ast.unparse(each).startswith("super()")]
    helper.body = [each for each in function.body if each not in staying]
    call = f"{callee}({', '.join(arguments)}){MARKER}"
    function.body = [*staying, statement(f"return {call}" if nodes(helper, ast.Return) else call)]
    return helper


def _add_base_class(tree):
    """The new class `Base`, which has been put in `tree` and holds the hazard."""
    function = hazardous_function(tree)
    owner = parent(tree, function)
    base = statement("class Base: pass")
    if isinstance(owner, ast.ClassDef):
        base.bases, owner.bases = owner.bases, [ast.Name("Base")]
        owner.body = [each for each in owner.body if each is not function] or [ast.Pass()]
        base.body = [function]
        tree.body.insert(tree.body.index(owner), base)
    else:
        base.body = [_extract_body(function, "Derived().compute", parameters(function))]
        tree.body += [base, statement("class Derived(Base): pass")]
    return base


def _swap_expression(marked, replacement):
    """The expression that the statement computes, which now computes the text `replacement` instead."""
    new = statement(replacement).value
    if isinstance(marked, ast.Expr):  # as in `rows.append(a / b)`
        old, marked.value.args[0] = marked.value.args[0], new
    else:
        old, marked.value = marked.value, new
    return old


class _Operands(ast.NodeTransformer):
    """Replaces an expression's variables and attributes of `self` by letters."""

    def __init__(self, variables):
        self.variables = variables
        self.letters = {}  # by the text that each replaces

    def visit(self, node):
        if is_own_attribute(node) or (isinstance(node, ast.Name) and node.id in self.variables):
            return ast.Name(self.letters.setdefault(ast.unparse(node), ascii_lowercase[len(self.letters)]))
        return self.generic_visit(node)


def _extract_operation(tree, name):
    """A new function that computes the hazardous expression, which is replaced by a call of it."""
    function, marked = hazardous_function(tree), hazard(tree)
    operands = _Operands(parameters(function) + assigned_names(function))
    expression = operands.visit(_swap_expression(marked, "None"))
    _swap_expression(marked, f"{name}({', '.join(operands.letters)})")
    return statement(f"def {name}({', '.join(operands.letters.values())}):\n return {ast.unparse(expression)}{MARKER}")


def _split(tree, definition):
    """A project in which `definition`, and the constants and helpers that it reads, are in a second module."""
    # Each case gets a module name of its own, so that an import can mean only one file.
    module = f"parts_{zlib.crc32(ast.unparse(tree).encode())}"
    read = {name.id for name in nodes(definition, ast.Name)}
    imports = [node for node in tree.body if isinstance(node, IMPORTS)]
    others = [node for node in tree.body if node not in imports]
    moved = [node for node in others if node is definition or _defined_name(node) in read]
    link = statement(f"from {module} import {', '.join(map(_defined_name, moved))}")
    first = ast.Module([*imports, link, *(node for node in others if node not in moved)], [])
    return Project({"module.py": unparse(first), f"{module}.py": unparse(ast.Module(imports + moved, []))})


def _defined_name(node):
    return node.targets[0].id if isinstance(node, ast.Assign) else node.name
