"""Syntax that binds a name which the source does not spell out."""

from __future__ import annotations

import ast
from typing import NamedTuple

_STORES = ("update", "setdefault", "pop", "clear", "__setitem__")


class Reflection(NamedTuple):
    line: int
    through: str  # what to call it in a message
    is_on_self: bool  # it sets an attribute of a method's own object, and not a name of a module or a class
    prefix: str = ""  # how the name is known to start


def reflection_in(node: ast.AST) -> Reflection | None:
    """What this one piece of syntax binds by reflection; None if nothing."""
    match node:
        case ast.Call(func=ast.Name(id="exec"), args=[_]):
            return Reflection(node.lineno, "exec", False)
        case ast.Call(func=ast.Name(id="setattr"), args=[owner, name, _]) if not isinstance(name, ast.Constant):
            return _on(owner, "setattr", _prefix_of(name))
        case ast.Call(func=ast.Name(id="exec"), args=[_, namespace, *_]):
            return _into(namespace, "")
        case ast.Subscript(value=namespace, slice=name, ctx=ast.Store() | ast.Del()):
            return _into(namespace, _prefix_of(name))
        case ast.Call(func=ast.Attribute(value=namespace, attr=method)) if method in _STORES:
            return _into(namespace, "")
        case ast.Assign(value=ast.Call(func=ast.Name(id="globals" | "vars" | "locals")) as namespace):
            return _into(namespace, "")  # kept in a variable, through which anything may be stored
    return None


def _into(namespace: ast.expr, prefix: str) -> Reflection | None:
    match namespace:
        case ast.Call(func=ast.Name(id="globals" | "vars" | "locals" as through), args=[]):
            return Reflection(namespace.lineno, f"{through}()", False, prefix)
        case ast.Attribute(attr="f_globals" | "__globals__" as through):
            return Reflection(namespace.lineno, through, False, prefix)
        case ast.Call(func=ast.Name(id="vars"), args=[owner]):
            return _on(owner, "vars()", prefix)
        case ast.Attribute(value=owner, attr="__dict__"):
            return _on(owner, "__dict__", prefix)
    return None


def _on(owner: ast.expr, through: str, prefix: str) -> Reflection | None:
    """A store into another named object is left to the record of the names that a file alters."""
    if isinstance(owner, ast.Name) and owner.id in ("self", "cls"):
        return Reflection(owner.lineno, through, True, prefix)
    is_module = isinstance(owner, ast.Subscript) and ast.unparse(owner.value).endswith("modules")
    return Reflection(owner.lineno, through, False, prefix) if is_module else None


def _prefix_of(name: ast.expr) -> str:
    match name:
        case ast.Constant(value=str(text)) | ast.JoinedStr(values=[ast.Constant(value=str(text)), *_]):
            return text.partition("%")[0].partition("{")[0]
        case ast.BinOp(left=start) | ast.Call(func=ast.Attribute(value=start, attr="format")):
            return _prefix_of(start)
    return ""
