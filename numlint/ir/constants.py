"""Decide conditions that do not depend on any tensor's values."""

from __future__ import annotations

import operator
from typing import Any

from numlint.ir.graph import Node
from numlint.ops.table import OPERATIONS

_COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
_NEVER_NONE = frozenset({"sequence", "mapping", "store", "parameter", "function", "instance", "layer_object", "layer"})


def constant(node: Node, *, force: bool = True, defaults: bool = False) -> Any:
    """The Python value of `node`, or `...`. With `defaults`, arguments are taken to be left out."""
    if node.op in ("lazy", "alias") and not force:
        return ...
    node = node.settled()
    op = node.op
    if op == "const":
        return node.data
    if op == "input":
        use_default = defaults and node.data.default is not None
        return constant(node.data.default, force=force, defaults=True) if use_default else ...
    if op == "python" and node.data == "isinstance" and len(node.raw) == 2:
        return _is_instance(constant(node.raw[0], force=force, defaults=defaults), node.raw[1])
    if op not in _COMPARISONS and op not in ("not", "and", "or", "is", "in", "branch", "sequence"):
        return ...
    first = constant(node.raw[0], force=force, defaults=defaults) if node.raw else ()
    if first is ... and op not in ("and", "or", "is"):
        return ...
    if op == "branch":
        return constant(node.raw[1 if first else 2], force=force, defaults=defaults)
    values = [first, *(constant(operand, force=force, defaults=defaults) for operand in node.raw[1:])]
    if op in ("and", "or"):
        decisive = [value for value in values if value is not ... and bool(value) == (op == "or")]
        return decisive[0] if decisive else ... if ... in values else values[-1]
    if op == "is" and first is ... and values[1] is None and (force or node.raw[0].op not in ("lazy", "alias")):
        return False if node[0].op in _NEVER_NONE or node[0].op in OPERATIONS else ...
    if ... in values:
        return ...
    try:
        match op:
            case "sequence":
                return tuple(values[: len(node.raw)])
            case "not":
                return not first
            case "is":
                return first == values[1] and type(first) is type(values[1])
            case "in":
                return first in values[1]
        return getattr(operator, op)(*values)
    except TypeError:
        return ...


def _is_instance(value: Any, classes: Node) -> Any:
    listed = classes.raw if classes.op == "sequence" else [classes]
    is_listed = value is not ... and any(one.op == "name" and one.data == type(value).__name__ for one in listed)
    return True if is_listed else ...


def truth(node: Node, *, force: bool = True, defaults: bool = False) -> bool | None:
    value = constant(node, force=force, defaults=defaults)
    return None if value is ... else bool(value)
