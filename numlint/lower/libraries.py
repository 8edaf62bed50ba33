"""Calls into torch, einops, `math` and the builtins: the one place where spellings become table operations."""

from __future__ import annotations

import re

import libcst as cst

from numlint.ir.graph import Node
from numlint.ir.unfollowed import Scope
from numlint.lower import calls, names, statements
from numlint.lower.builder import Builder
from numlint.ops.layers import LAYERS
from numlint.ops.table import NAMESPACES, OPERATIONS, canonical, keywords_for

_BUILTIN_OPERATIONS = {"len": "len", "abs": "abs", "float": "item", "range": "range", "pow": "pow", "round": "round"}


_BUILTINS = frozenset("int bool list tuple enumerate zip reversed isinstance any all sum min max sorted".split())


_MATH = frozenset("sqrt log log2 log10 log1p exp pow floor ceil sin cos tan tanh isnan isinf isfinite".split())


# Functions that neither change nor refuse what they are given.
_ONLY_LOOK = frozenset(
    "print repr str id type warnings.warn time.time time.perf_counter torch.save torch.manual_seed "
    "torch.cuda.synchronize torch.cuda.empty_cache torch.cuda.set_device torch.nn.Module.__init__".split()
)
_TENSOR_TYPES = re.compile(r"torch(\.cuda)?\.(Float|Double|Half)?Tensor")


def is_torch_function(name: str) -> bool:
    return (canonical(name) is not None and name not in _BUILTINS and name not in _BUILTIN_OPERATIONS) or name in LAYERS


def operation(
    b: Builder, op: str, spelling: tuple[str, str], args: list[Node], named: dict[str, Node], syntax: cst.CSTNode
) -> Node:
    family = OPERATIONS[op].family
    if "**" in named and family in ("creation", "cast"):
        named = {key: value for key, value in named.items() if key != "**"}
    args, named = _operands_first(op, args, named)
    if op == "where" and len(args) == 1 and not named:
        return b.node("nonzero", syntax, args, {"as_tuple": b.const(True, syntax)}, ("torch", "nonzero"))
    is_malformed = (not args and family not in ("creation", "progression")) or (op == "einsum" and len(args) < 2)
    is_malformed |= family in ("arithmetic", "power", "comparison", "logic") and len(args) + len(named) < 2
    if is_malformed or "**" in named or "out" in named or (op == "where" and len(args) + len(named) < 3):
        return b.unknown(syntax, [*args, *named.values()], spelling[1])
    if op == "requires_grad" and any(flag.literal() is not True for flag in (*args[1:], *named.values())):
        if all(flag.op == "const" for flag in (*args[1:], *named.values())):
            return b.node("detach", syntax, args[:1], data=("method", "detach_"))
        b.gap(syntax, scope=Scope.SWITCH)
    if op in ("max", "min") and ("other" in named or (len(args) == 2 and not _is_dimension(args[1]))):
        op, args, named = f"{op}imum", [*args, *named.values()], {}
    if op == "div" and "rounding_mode" in named and named["rounding_mode"].literal(...) is not None:
        op = "floor_divide"
    return b.node(op, syntax, args, named, spelling)


def _operands_first(op: str, args: list[Node], named: dict[str, Node]) -> tuple[list[Node], dict[str, Node]]:
    """The arguments, with the one or two leading operands by position although they were passed by keyword."""
    if not named:
        return args, named
    params = OPERATIONS[op].params
    is_binary = params[1:2] in (("other",), ("target",)) or op in ("maximum", "minimum")
    args, named = list(args), dict(named)
    for param in params[len(args) : 2 if is_binary else 1]:
        keyword = next((keyword for keyword in keywords_for(param) if keyword in named), None)
        if keyword is None:
            break
        args.append(named.pop(keyword))
    return args, named


def _is_dimension(node: Node) -> bool:
    is_named_so = re.search(r"(^|_)(dim|axis|i|d)$", node.label) is not None
    return is_named_so or (node.op == "const" and isinstance(node.data, int))


def library_call(b: Builder, dotted: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    namespace, _, name = dotted.rpartition(".")
    op = canonical(name)
    if op and (namespace in NAMESPACES or (namespace == "math" and name in _MATH)) and op != "range":
        return operation(b, op, (namespace, name), args, named, syntax)
    if op and namespace == "torch.Tensor":
        return operation(b, op, ("method", name), args, named, syntax)
    if namespace.startswith("torch.nn") and (name in LAYERS or name == "Sequential") and "**" not in named:
        return b.node("layer_object", syntax, args, named, name)
    if namespace.startswith("torch") and name in ("Parameter", "Variable", "Buffer") and (args or "data" in named):
        initial = args[0] if args else named["data"]
        frozen = name != "Parameter" or any(flag.literal() is False for flag in (*args[1:], *named.values()))
        if any(flag.op != "const" for flag in (*args[1:], *named.values()) if flag is not initial):
            b.gap(syntax, [initial])  # whether it is trained is a setting
        elif frozen and initial.op == "input":
            b.gap(syntax, scope=Scope.SWITCH)  # the graph would let a gradient through to the caller's tensor
        return initial if frozen else b.node("parameter", syntax, [initial])
    if _TENSOR_TYPES.fullmatch(dotted) and not args and not named:
        return b.node("zeros", syntax, [b.const(0, syntax)], data=("torch", "zeros"))
    if _TENSOR_TYPES.fullmatch(dotted) and args:
        return _legacy_constructor(b, args, syntax)
    if namespace == "einops" and name in ("rearrange", "repeat", "reduce", "einsum") and len(args) > 1:
        return _einops(b, name, args, named, syntax)
    if dotted == "dict" and not args and "**" not in named:
        return b.node("mapping", syntax, list(named.values()), data=list(named))
    if name == "pack_padded_sequence" and (lengths := named.get("lengths") or next(iter(args[1:]), None)):
        positive = b.node("gt", syntax, [lengths, b.const(0, syntax)], data=("operator", "gt"))
        statements.require(b, b.node("all", syntax, [positive], data=("method", "all")))
    if not namespace and args:
        return _builtin_call(b, name, args, named, syntax)
    if dotted in ("torch.finfo", "numpy.finfo", "torch.is_tensor", "torch.Size", "math.prod"):
        return b.node("python", syntax, args, data=name)
    if dotted == "functools.partial" and args:
        return b.node("partial", syntax, args, named)
    if dotted == "dataclasses.field" and "default" in named:
        return named["default"]
    if dotted == "typing.cast" and len(args) == 2:
        return args[1]
    return _unknown_call(b, dotted, args, named, syntax)


def _unknown_call(b: Builder, dotted: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    if dotted in ("locals", "vars", "eval", "exec", "globals"):
        b.gap(syntax, list(b.frame.variables.values()))
    if dotted in _ONLY_LOOK or dotted.startswith("logging."):
        return b.node("unknown", syntax, [*args, *named.values()], data=dotted)
    return b.unknown(syntax, [*args, *named.values()], dotted, callee=b.node("name", syntax, data=dotted))


def _legacy_constructor(b: Builder, args: list[Node], syntax: cst.CSTNode) -> Node:
    """`torch.Tensor(3)` allocates, and `torch.Tensor([3])` copies."""
    first = args[0]
    is_size = (
        first.op in ("size", "len")
        or (first.op == "mul" and first[0].op in ("const", "input"))
        or (first.op == "const" and isinstance(first.data, int))
    )
    is_size |= first.op == "input" and (
        first.data.annotation == "int"
        or re.search(
            rf"(Tensor|empty|Linear)\((\w+, )+{first.label}\)|(Tensor|empty|Linear)\({first.label},",
            first.site.definition.text,
        )
        is not None
    )
    holds_values = first.op == "sequence" or (
        first.op == "input" and re.search(r"(?i)list|tuple|sequence|tensor|array", first.data.annotation) is not None
    )
    is_named_as_size = re.search(r"dim|size|channels|features|^(num|n|d)(_|$)|width", first.label) is not None
    # `out_size` is as often a tuple of sides, which is copied, unless a layer's weights are being made.
    is_named_as_size &= (
        not first.label.endswith("size") or "Parameter" in first.site.definition.text or b.is_constructing
    )
    if len(args) > 1 or ((is_size or is_named_as_size) and not holds_values):
        return b.node("empty", syntax, args, data=("torch", "empty"))
    dtype = b.node("name", syntax, data="torch.float32")
    return b.node("tensor", syntax, args, {"dtype": dtype}, ("torch", "as_tensor"))


def _einops(b: Builder, name: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    if name == "einsum":
        equation = b.node("python", syntax, args[-1:], data="einsum_letters")
        return b.node("einsum", syntax, [equation, *args[:-1]], data=("torch", "einsum"))
    if name != "reduce":
        return b.node("rearrange", syntax, args[:2], named, ("einops", name))
    reduction = named.pop("reduction", None) or args[-1]
    op = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}.get(reduction.literal(""))
    if op is None:
        return b.unknown(syntax, args, "einops.reduce")
    # The axes to reduce are moved to the end and merged, which leaves an ordinary reduction.
    gathered = b.node("rearrange", syntax, args[:2], named, ("einops", name))
    return b.node(op, syntax, [gathered, b.const(-1, syntax)], data=("method", op))


def _builtin_call(b: Builder, name: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    first = args[0]
    if name == "float" and first.op == "const":
        try:
            return b.const(float(first.data), syntax)
        except (TypeError, ValueError, OverflowError):
            return b.unknown(syntax)
    if name in ("min", "max") and len(args) > 1 and not named:
        for other in args[1:]:
            first = b.node(f"{name}imum", syntax, [first, other], data=("builtins", name))
        return first
    if name in _BUILTIN_OPERATIONS:
        return b.node(_BUILTIN_OPERATIONS[name], syntax, args, data=("builtins", name))
    if name in ("list", "tuple") and first.op == "sequence":
        return first
    if name == "setattr" and len(args) == 3 and isinstance(args[1].literal(), str):
        statements.store_attribute(b, first, args[1].literal(), args[2], syntax)
        return b.const(None, syntax)
    if name == "getattr" and len(args) > 1 and isinstance(args[1].literal(), str):
        found = names.attribute(b, first, args[1].literal(), syntax)
        if len(args) > 2:  # the attribute may be missing
            b.gap(syntax, [found, args[2]])
        return found
    if name == "map" and len(args) == 2 and args[1].op == "sequence":
        return b.node(
            "sequence", syntax, [calls.call(b, first, [item], {}, syntax, "") for item in args[1].raw], data=list
        )
    if name in _BUILTINS and "key" not in named:
        return b.node("python", syntax, args, {key: named[key] for key in named if key != "strict"}, name)
    return _unknown_call(b, name, args, named, syntax)
