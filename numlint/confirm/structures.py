"""Evaluate the graph's plain Python: containers, branches, loops' variables and harmless builtins."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from numlint.confirm.bench import Pass, Stuck
from numlint.confirm.tape import has_tensors
from numlint.evidence.roles import Role, role_of
from numlint.ir.graph import Node
from numlint.ops.dtypes import DTYPES
from numlint.ops.table import OPERATIONS

if TYPE_CHECKING:
    from numlint.confirm.replay import Replay

_TYPES = {
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "list": list,
    "tuple": tuple,
    "dict": dict,
    "torch.Tensor": Tensor,
}


_DEVICE = object()


def _name(run: Replay, node: Node, _: Pass) -> Any:
    library, _dot, name = node.data.rpartition(".")
    if library == "torch" and isinstance(getattr(torch, name, None), torch.dtype):
        return getattr(torch, name)
    if library.startswith("torch") and name.removesuffix("Tensor").lower() in DTYPES:
        return getattr(torch, name.removesuffix("Tensor").lower())
    if node.data in _TYPES or node.data == "Ellipsis":
        return _TYPES.get(node.data, ...)
    if role_of(name) is Role.EPSILON:
        return 1e-6
    raise TypeError(f"the value of `{node.data}` is unknown")


def _finfo(run: Replay, node: Node, scope: Pass) -> float:
    if node.data not in ("eps", "max", "min", "tiny", "smallest_normal", "resolution"):
        raise TypeError(f"finfo has no `{node.data}`")
    limit: float = getattr(torch.finfo(*run.arguments(node, scope)), node.data)
    return limit


def _sequence(run: Replay, node: Node, scope: Pass) -> Any:
    return node.data(run.listed(run.arguments(node, scope)))


def _mapping(run: Replay, node: Node, scope: Pass) -> Any:
    """Only the entries that carry the result are computed, if any does."""
    entries = dict(zip(node.data, node.args, strict=True))
    carrying = {key: entry for key, entry in entries.items() if entry in run.part.downstream}
    return {key: run.value(entry, scope) for key, entry in (carrying or entries).items()}


def _slice(run: Replay, node: Node, scope: Pass) -> slice:
    bounds = run.arguments(node, scope)
    run.tape.reads_values |= has_tensors(bounds)
    return slice(*(int(bound) if isinstance(bound, Tensor) else bound for bound in bounds))


def _getitem(run: Replay, node: Node, scope: Pass) -> Any:
    container, index = run.value(node.raw[0], scope), run.value(node.raw[1], scope)
    if node.data is not None and len(container) != node.data:
        raise ValueError(f"expected {node.data} values to unpack")
    if isinstance(container, Tensor):
        return run.tape.call("operator", "getitem", container, index)
    run.tape.reads_values |= isinstance(index, Tensor)
    return container[index]


def _store(run: Replay, node: Node, scope: Pass) -> Any:
    return run.tape.store(*(run.value(operand, scope) for operand in node.raw))


def _branch(run: Replay, node: Node, scope: Pass) -> Any:
    test = node[0]
    wanted = run.part.choices.get(test.identity())
    if test in run.plan.waived:
        holds = wanted if wanted is not None else node[1] in run.part.downstream or node[1] in run.part.trail
    else:
        try:
            holds = run.tape.truth(run.value(test, scope))
        except Stuck as stuck:
            stuck.guard = stuck.guard or test
            raise
        for way in (run.part.downstream, run.part.trail) if wanted is None and node.loop is None else ():
            if (node[1] in way) != (node[2] in way):
                wanted = node[1] in way
                break
        if wanted not in (None, holds) and not run.strict and not run.reads_data(test):
            unmet = Stuck(test, "a condition on the way is not met", wanted)
            unmet.guard = test
            raise unmet
    return run.value(node.raw[1 if holds else 2], scope)


def _checked(run: Replay, node: Node, scope: Pass) -> Any:
    if (reason := run.unmet(node[1], True, scope)) is not None:
        raise reason
    return run.value(node.raw[0], scope)


def _not(run: Replay, node: Node, scope: Pass) -> bool:
    return not run.tape.truth(run.value(node.raw[0], scope))


def _and(run: Replay, node: Node, scope: Pass) -> Any:
    for operand in node.raw[:-1]:
        if run.tape.truth(value := run.value(operand, scope)) == (node.op == "or"):
            return value
    return run.value(node.raw[-1], scope)


def _is(run: Replay, node: Node, scope: Pass) -> bool:
    if node[0].op in ("function", "instance", "layer_object") or (
        node[0].op in OPERATIONS and node[1].literal(...) is None
    ):
        return False
    first, second = run.arguments(node, scope)
    return first is second


def _in(run: Replay, node: Node, scope: Pass) -> bool:
    item, container = run.arguments(node, scope)
    run.tape.reads_values |= has_tensors([item, container])
    return item in container


def _element(run: Replay, node: Node, scope: Pass) -> Any:
    if scope.loop is not node.data:
        raise TypeError("a loop's variable is used outside it")
    return scope.element


def _carried(run: Replay, node: Node, scope: Pass) -> Any:
    if scope.previous is None:
        return run.value(node.raw[0], scope)
    return run.value(next(after for variable, after in node.data.carried if variable is node), scope.previous)


def _after(run: Replay, node: Node, scope: Pass) -> Any:
    passes = run.passes(node.data, scope, node)
    return run.value(node.raw[0], passes[-1]) if passes else run.value(node[1].raw[0], scope)


def _python(run: Replay, node: Node, scope: Pass) -> Any:
    name = node.data
    if name in ("format", "device"):
        return "" if name == "format" else _DEVICE
    args = run.arguments(node, scope)
    match name:
        case "dtype":
            return args[0].dtype
        case "isinstance" | "is_tensor":
            return isinstance(args[0], args[1] if name == "isinstance" else Tensor)
        case "einsum_letters":
            letters: dict[str, str] = {}
            return re.sub(r"\w+", lambda word: letters.setdefault(word[0], chr(97 + len(letters))), args[0])
        case "bool":
            return run.tape.truth(args[0])
        case "int":
            return run.tape.call("builtins", "int", args[0])
        case "sum" | "prod":
            total = args[1] if len(args) > 1 else int(name == "prod")
            for item in run.listed(args[0]):
                total = run.tape.call("operator", "add" if name == "sum" else "mul", total, item)
            return total
        case "zip":
            return list(zip(*map(run.listed, args), strict=False))
        case "enumerate":
            return list(enumerate(run.listed(args[0]), *args[1:], **run.keywords(node, scope)))
        case "list" | "tuple" | "reversed" | "Size":
            items = run.listed(args[0])[:: -1 if name == "reversed" else 1]
            return items if name in ("list", "reversed") else tuple(items)
        case "any" | "all" | "min" | "max" | "sorted":
            return run.tape.call("builtins", name, run.listed(args[0]), **run.keywords(node, scope))
    raise TypeError(f"`{name}` cannot be run")


STRUCTURES: dict[str, Callable[[Replay, Node, Pass], Any]] = {
    "name": _name,
    "finfo": _finfo,
    "sequence": _sequence,
    "mapping": _mapping,
    "slice": _slice,
    "getitem": _getitem,
    "store": _store,
    "branch": _branch,
    "checked": _checked,
    "not": _not,
    "and": _and,
    "is": _is,
    "in": _in,
    "element": _element,
    "carried": _carried,
    "after": _after,
    "python": _python,
    "or": _and,
}
