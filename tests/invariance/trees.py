"""Syntax trees that keep their hazard markers, which `ast` alone would drop with the other comments."""

import ast

from .projects import MARKER, marked_statements

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)


def parse(text):
    """The tree of `text`, in which each marked statement has the attribute `is_hazard`."""
    tree = ast.parse(text)
    for each in marked_statements(tree, text):
        each.is_hazard = True
    return tree


def unparse(tree):
    """The text of `tree`, with a marker after each statement that has one."""
    text = ast.unparse(ast.fix_missing_locations(tree))
    lines = text.split("\n")
    for built, written in zip(nodes(tree, ast.stmt), nodes(ast.parse(text), ast.stmt), strict=True):
        if hasattr(built, "is_hazard"):
            lines[written.end_lineno - 1] += MARKER
    return "\n".join(lines) + "\n"


def statement(text):
    """The tree of one statement."""
    return parse(text).body[0]


def nodes(tree, kind):
    """Every node of that class in `tree`, outer ones first."""
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def parent(tree, child):
    """The module, definition or block whose body holds the statement `child`."""
    return next(node for node in nodes(tree, (ast.Module, ast.stmt)) if child in getattr(node, "body", []))


def hazard(tree):
    """The first marked statement in `tree`, or None."""
    return next((node for node in ast.walk(tree) if hasattr(node, "is_hazard")), None)


def hazardous_function(tree):
    """The outermost function or method that holds a marked statement."""
    return next(function for function in nodes(tree, ast.FunctionDef) if hazard(function))


def parameters(function):
    """The names of a function's parameters, without `self`."""
    return [each.arg for each in function.args.args if each.arg != "self"]


def assigned_names(tree):
    """The variables that are assigned to anywhere in `tree`."""
    return [name.id for name in nodes(tree, ast.Name) if isinstance(name.ctx, ast.Store)]


def is_own_attribute(node):
    """Whether `node` is like `self.eps`."""
    return isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self"
