"""Calls into torch, einops, `math` and the builtins: the one place where spellings become table operations."""

from __future__ import annotations

import re

import libcst as cst

from numlint.ir.hints import Hint
from numlint.ir.kinds import (
    Apply,
    Builtin,
    Const,
    Entries,
    Input,
    Items,
    LayerObject,
    Name,
    Parameter,
    Partial,
    Py,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ir.unfollowed import Scope
from numlint.lower import calls, effects, expressions, mappings, names, probabilistic, statements
from numlint.lower.builder import Builder
from numlint.ops.dtypes import DTYPES
from numlint.ops.layers import LAYERS
from numlint.ops.namesakes import NAMESAKES, ONLY_FUNCTIONS
from numlint.ops.operation import Family, Operation
from numlint.ops.table import NAMESPACES, Op, canonical, keywords_for
from numlint.project.contents import last_name, names_in_annotation

_BUILTIN_OPERATIONS = {
    "len": Op.len,
    "abs": Op.abs,
    "float": Op.item,
    "range": Op.range,
    "pow": Op.pow,
    "round": Op.round,
}


_BUILTINS = frozenset("int bool list tuple enumerate zip reversed isinstance any all sum min max sorted".split())


_MATH = frozenset("sqrt log log2 log10 log1p exp pow floor ceil sin cos tan tanh isnan isinf isfinite".split())


# Functions that neither change nor refuse what they are given.
_ONLY_LOOK = frozenset(
    "print repr str id type warnings.warn time.time time.perf_counter torch.save torch.manual_seed "
    "torch.cuda.synchronize torch.cuda.empty_cache torch.cuda.set_device torch.nn.Module.__init__".split()
)
_HOLDERS = ("list", "tuple", "sequence", "tensor", "array")
_TENSOR_TYPES = re.compile(r"torch(\.cuda)?\.(Float|Double|Half)?Tensor")


def is_torch_function(name: str) -> bool:
    return (canonical(name) is not None and name not in _BUILTINS and name not in _BUILTIN_OPERATIONS) or name in LAYERS


def operation(
    b: Builder, op: Operation, spelling: tuple[str, str], args: list[Node], named: dict[str, Node], syntax: cst.CSTNode
) -> Node:
    family = op.family
    if spelling[0] == "method" and not _is_a_tensors_method(op, spelling[1], len(args) - 1):
        return _other_method(b, spelling[1], args, named, syntax)
    if "**" in named and family in (Family.CREATION, Family.CAST):
        named = {key: value for key, value in named.items() if key != "**"}
    args, named = _operands_first(op, args, named)
    if op is Op.where and len(args) == 1 and not named:
        return b.add(
            Apply(args, {"as_tuple": b.const(True, syntax)}, op=Op.nonzero, namespace="torch", spelling="nonzero"),
            syntax,
        )
    is_malformed = (not args and family not in (Family.CREATION, Family.PROGRESSION)) or (
        op is Op.einsum and len(args) < 2
    )
    is_malformed |= len(args) + len(named) <= op.critical and op.critical > 0
    is_malformed |= (
        family in (Family.ARITHMETIC, Family.POWER, Family.COMPARISON, Family.LOGIC) and len(args) + len(named) < 2
    )
    is_malformed |= op is Op.addcdiv and len(args) > 3  # an old signature, in which the factor comes first
    if is_malformed or "**" in named or "out" in named or (op is Op.where and len(args) + len(named) < 3):
        return b.unknown(syntax, [*args, *named.values()], spelling[1])
    if op is Op.view and any(isinstance(arg, Name) and arg.dotted.removeprefix("torch.") in DTYPES for arg in args):
        return b.unknown(syntax, args, "view")  # the same bits, read as other numbers
    if op is Op.requires_grad and any(flag.literal() is not True for flag in (*args[1:], *named.values())):
        if all(isinstance(flag, Const) for flag in (*args[1:], *named.values())):
            return b.add(Apply(args[:1], op=Op.detach, spelling="detach_"), syntax)
        b.gap(syntax, scope=Scope.SWITCH)
    if op in (Op.max, Op.min) and ("other" in named or (len(args) == 2 and not _is_dimension(args[1]))):
        op, args, named = Op.maximum if op is Op.max else Op.minimum, [*args, *named.values()], {}
    if op is Op.div and "rounding_mode" in named and named["rounding_mode"].literal(...) is not None:
        op = Op.floor_divide
    return b.add(Apply(args, named, op=op, namespace=spelling[0], spelling=spelling[1]), syntax)


def _is_a_tensors_method(op: Operation, name: str, argument_count: int) -> bool:
    """False where no tensor has a method of this name, or its method takes no argument, as with `flow.inverse(z)`."""
    if name in ONLY_FUNCTIONS or f"torch.Tensor.{name}" in NAMESAKES:
        return False
    return not (argument_count and op.takes_only_its_operand)


def _other_method(b: Builder, name: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    """A call of a method that only has the name of an operation, as in `self.block.layer_norm(x)`."""
    method = b.defer(syntax, args[:1], lambda: names.attribute(b, args[0].settled(), name, syntax))
    return calls.call(b, method, args[1:], named, syntax, name)


def _operands_first(op: Operation, args: list[Node], named: dict[str, Node]) -> tuple[list[Node], dict[str, Node]]:
    """The arguments, with the one or two leading operands by position although they were passed by keyword."""
    if not named:
        return args, named
    params = op.params
    is_binary = params[1:2] in (("other",), ("target",)) or op in (Op.maximum, Op.minimum)
    args, named = list(args), dict(named)
    for param in params[len(args) : 2 if is_binary else 1]:
        keyword = next((keyword for keyword in keywords_for(param) if keyword in named), None)
        if keyword is None:
            break
        args.append(named.pop(keyword))
    return args, named


def _is_dimension(node: Node) -> bool:
    is_named_so = node.suggests(Hint.AXIS)
    return is_named_so or (isinstance(node, Const) and isinstance(node.value, int))


def library_call(b: Builder, dotted: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    namespace, _, name = dotted.rpartition(".")
    op = canonical(name) if dotted not in NAMESAKES else None
    if op and (namespace in NAMESPACES or (namespace == "math" and name in _MATH)) and op is not Op.range:
        return operation(b, op, (namespace, name), args, named, syntax)
    if op and namespace == "torch.Tensor" and args:
        return operation(b, op, ("method", name), args, named, syntax)
    if namespace.startswith("torch.nn") and (name in LAYERS or name == "Sequential") and "**" not in named:
        return b.add(LayerObject(args, named, layer=name), syntax)
    if namespace.startswith("torch") and name in ("Parameter", "Variable", "Buffer") and (args or "data" in named):
        return _parameter(b, name, args, named, syntax)
    if _TENSOR_TYPES.fullmatch(dotted) and not args and not named:
        return b.add(Apply([b.const(0, syntax)], op=Op.zeros, namespace="torch", spelling="zeros"), syntax)
    if _TENSOR_TYPES.fullmatch(dotted) and args:
        return _legacy_constructor(b, args, syntax)
    if namespace == "einops" and name in ("rearrange", "repeat", "reduce", "einsum") and len(args) > 1:
        return _einops(b, name, args, named, syntax)
    if dotted == "dict" and not args and "**" not in named:
        return b.add(Entries(list(named.values()), keys=list(named)), syntax)
    if name == "pack_padded_sequence" and (lengths := named.get("lengths") or next(iter(args[1:]), None)):
        positive = b.add(Apply([lengths, b.const(0, syntax)], op=Op.gt, namespace="operator", spelling="gt"), syntax)
        statements.require(b, b.add(Apply([positive], op=Op.all, spelling="all"), syntax))
    if not namespace and args:
        return _builtin_call(b, name, args, named, syntax)
    if dotted in ("torch.finfo", "numpy.finfo", "torch.is_tensor", "torch.Size", "math.prod"):
        return b.add(Builtin(args, function=Py(name)), syntax)
    if dotted == "functools.partial" and args:
        return b.add(Partial(args, named), syntax)
    if dotted == "dataclasses.field" and "default" in named:
        return named["default"]
    if dotted == "typing.cast" and len(args) == 2:
        return args[1]
    return probabilistic.package_call(b, dotted, args, named, syntax) or _unknown_call(b, dotted, args, named, syntax)


def _parameter(b: Builder, name: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    """`nn.Parameter(x)`, or just `x` where it is not trained."""
    initial = given = args[0] if args else named["data"]
    if name == "Variable" and "requires_grad" in named and named["requires_grad"].written_value() is True:
        initial = b.add(Apply([initial], op=Op.requires_grad, spelling="requires_grad"), syntax)
    frozen = name != "Parameter" or any(flag.literal() is False for flag in (*args[1:], *named.values()))
    if any(not isinstance(flag, Const) for flag in (*args[1:], *named.values()) if flag is not given):
        b.gap(syntax, [initial])  # whether it is trained is a setting
    elif frozen and isinstance(initial, Input):
        b.gap(syntax, scope=Scope.SWITCH)  # the graph would let a gradient through to the caller's tensor
    return initial if frozen else b.add(Parameter([initial]), syntax)


def _unknown_call(b: Builder, dotted: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    if dotted in ("locals", "vars", "eval", "exec", "globals"):
        b.gap(syntax, list(b.frame.variables.values()))
    if dotted in _ONLY_LOOK or dotted.startswith("logging."):
        return b.add(Unknown([*args, *named.values()], called=dotted), syntax)
    return b.unknown(syntax, [*args, *named.values()], dotted, callee=b.add(Name(dotted=dotted), syntax))


def _is_used_as_a_size(parameter: Input) -> bool:
    """Whether its function passes it, among others, to a call that takes nothing but sizes."""
    calls = [
        call for call in parameter.site.contents.calls if last_name(call.func).endswith(("Tensor", "empty", "Linear"))
    ]
    return any(len(call.args) > 1 and parameter.name in map(last_name, call.args) for call in calls)


def _legacy_constructor(b: Builder, args: list[Node], syntax: cst.CSTNode) -> Node:
    """`torch.Tensor(3)` allocates, and `torch.Tensor([3])` copies."""
    first = args[0]
    is_size = (
        first.op in (Op.size, Op.len)
        or (first.op is Op.mul and isinstance(first[0], (Const, Input)))
        or (isinstance(first, Const) and isinstance(first.value, int))
    )
    annotation = names_in_annotation(first.annotation) if isinstance(first, Input) else ()
    is_size |= annotation == ("int",) or (isinstance(first, Input) and _is_used_as_a_size(first))
    holds_values = isinstance(first, Items) or any(word in name.lower() for name in annotation for word in _HOLDERS)
    # `out_size` is as often a tuple of sides, which is copied, unless a layer's weights are being made.
    makes_weights = "Parameter" in first.site.contents.called or b.is_constructing
    is_named_as_size = first.suggests(Hint.WIDTH) and (makes_weights or not first.label.endswith("size"))
    if len(args) > 1 or ((is_size or is_named_as_size) and not holds_values):
        return b.add(Apply(args, op=Op.empty, namespace="torch", spelling="empty"), syntax)
    dtype = b.add(Name(dotted="torch.float32"), syntax)
    return b.add(Apply(args, {"dtype": dtype}, op=Op.tensor, namespace="torch", spelling="as_tensor"), syntax)


def _einops(b: Builder, name: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    if name == "einsum":
        equation = b.add(Builtin(args[-1:], function=Py.EINSUM_LETTERS), syntax)
        return b.add(Apply([equation, *args[:-1]], op=Op.einsum, namespace="torch", spelling="einsum"), syntax)
    if name != "reduce":
        return b.add(Apply(args[:2], named, op=Op.rearrange, namespace="einops", spelling=name), syntax)
    reduction = named.pop("reduction", None) or args[-1]
    op = {"sum": Op.sum, "mean": Op.mean, "max": Op.amax, "min": Op.amin}.get(str(reduction.literal()))
    if op is None:
        return b.unknown(syntax, args, "einops.reduce")
    # The axes to reduce are moved to the end and merged, which leaves an ordinary reduction.
    gathered = b.add(Apply(args[:2], named, op=Op.rearrange, namespace="einops", spelling=name), syntax)
    return b.add(Apply([gathered, b.const(-1, syntax)], op=op, spelling=op.name), syntax)


def _builtin_call(b: Builder, name: str, args: list[Node], named: dict[str, Node], syntax: cst.CSTNode) -> Node:
    first = args[0]
    if name == "float" and isinstance(first, Const) and first.value is not None:
        try:
            return b.const(float(first.value), syntax)
        except (ValueError, OverflowError):
            return b.unknown(syntax)
    if name in ("min", "max") and len(args) > 1 and not named:
        for other in args[1:]:
            op = Op.maximum if name == "max" else Op.minimum
            first = b.add(Apply([first, other], op=op, namespace="builtins", spelling=name), syntax)
        return first
    if name in _BUILTIN_OPERATIONS:
        return b.add(Apply(args, op=_BUILTIN_OPERATIONS[name], namespace="builtins", spelling=name), syntax)
    if name in ("list", "tuple") and isinstance(first, Items):
        return first
    if name == "setattr" and len(args) == 3 and isinstance(attribute := args[1].literal(), str):
        statements.store_attribute(b, first, attribute, args[2], syntax)
        return b.const(None, syntax)
    if name == "getattr" and len(args) > 1 and isinstance(attribute := args[1].literal(), str):
        found = names.attribute(b, first, attribute, syntax)
        if len(args) > 2:  # the attribute may be missing
            b.gap(syntax, [found, args[2]])
        return found
    if name == "map":
        effects.note_callback(b, args, syntax)
    if name == "map" and len(args) == 2 and isinstance(args[1], Items):
        return b.add(Items([calls.call(b, first, [item], {}, syntax, "") for item in args[1].raw]), syntax)
    if name == "map" and len(args) == 2 and (count := b.site(syntax).unpacked_into):
        items = [expressions.element(b, args[1], b.const(index, syntax), syntax, count) for index in range(count)]
        return b.add(Items([calls.call(b, first, [item], {}, syntax, "") for item in items]), syntax)
    if name == "dict":
        keyed = [(None if key == "**" else b.const(key, syntax), value) for key, value in named.items()]
        mappings.note_overrides(b, [(None, first), *keyed], syntax)
    if name in _BUILTINS and "key" not in named:
        return b.add(Builtin(args, named, function=Py(name)), syntax)
    return _unknown_call(b, name, args, named, syntax)
