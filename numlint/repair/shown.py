"""What the source shows of a value's type, with no help from names, defaults or habit.

Each function answers True only if it is so on every call that did not raise before.
"""

from __future__ import annotations

import re

from numlint.analysis.relations import family
from numlint.ir.control import conditions
from numlint.ir.graph import upstream
from numlint.ir.kinds import (
    IMAGINARY,
    Apply,
    Branch,
    Checked,
    Const,
    GetItem,
    Input,
    Items,
    LayerCall,
    Name,
    Parameter,
    Refilled,
    Store,
    Unknown,
)
from numlint.ir.node import Node
from numlint.ops.dtypes import DTYPES, FLOATS, INTEGERS
from numlint.ops.operation import Family
from numlint.ops.table import MAKE_COMPLEX, MAKE_REAL, SHARED_METHODS, Op
from numlint.project.bindings import bindings_of

_TENSOR = re.compile(r"""["']?(Optional\[)?(?P<name>(\w+\.)?(?P<kind>\w*)Tensor)\]?( \| None)?["']?""")
_FLOAT_KINDS = ("Float", "Double", "Half", "BFloat16")
_NOT_TENSORS = (Op.item, Op.tolist, Op.equal, Op.allclose, Op.range)
# These refuse, or never return, anything but a dense tensor of real floating-point numbers.
_MAKE_FLOATS = frozenset(
    {
        Op.softmax,
        Op.log_softmax,
        Op.gumbel_softmax,
        Op.softplus,
        Op.logsigmoid,
        Op.gelu,
        Op.elu,
        Op.cross_entropy,
        Op.nll_loss,
        Op.binary_cross_entropy,
        Op.binary_cross_entropy_with_logits,
        Op.layer_norm,
        Op.group_norm,
        Op.cdist,
    }
)
_KEEP_DTYPE = frozenset(
    {
        Family.POINTWISE,
        Family.EVEN,
        Family.VIEW,
        Family.SUM,
        Family.MEAN,
        Family.BOUND,
        Family.ARITHMETIC,
        Family.POWER,
        Family.CONTRACTION,
        Family.JOIN,
        Family.NORMALIZE,
        Family.COSINE,
        Family.NORM,
        Family.SPREAD,
    }
)


def annotated_kind(node: Node) -> str | None:
    """`Float` of an argument that is annotated `torch.FloatTensor`; None if it is not annotated as torch's tensor."""
    found = _TENSOR.fullmatch(node.annotation) if isinstance(node, Input) else None
    if found is None or found["kind"] not in ("", "Long", "Bool", "Int", *_FLOAT_KINDS):
        return None
    file, (root, dot, rest) = node.site.definition.file, found["name"].partition(".")
    is_torchs = file.outline.imports.get(root, "") + dot + rest == f"torch.{found['kind']}Tensor"
    return found["kind"] if is_torchs and bindings_of(file).is_bound_once(root) else None


def _alternatives(node: Node) -> list[Node]:
    """The values that a node only passes on; empty if it computes. A loop's variable is not followed."""
    if isinstance(node, Branch):
        return node.args[1:]
    if isinstance(node, GetItem) and family(node[0]) not in (Family.SIZE, Family.EXTREME, Family.VIEW):
        return [node[0]]
    return node.args[:1] if isinstance(node, (Checked, Store, Refilled, Parameter)) else []


def _is_torch_call(node: Node) -> bool:
    """Whether the operation is spelled in a way that only torch's tensors accept."""
    if not isinstance(node, Apply) or family(node) is Family.SIZE:
        return False
    namespace, name = node.namespace, node.spelling
    imports = node.site.definition.file.outline.imports.values()
    if namespace == "method":
        return name not in SHARED_METHODS and any(dotted.partition(".")[0] == "torch" for dotted in imports)
    return bool(namespace.startswith("torch"))


def is_tensor(node: Node) -> bool:
    if options := _alternatives(node):
        return all(map(is_tensor, options))
    if isinstance(node, (LayerCall, Parameter)) or annotated_kind(node) is not None or _is_taken_as_tensor(node):
        return True
    if not isinstance(node, Apply) or node.op in _NOT_TENSORS or family(node) is Family.SIZE:
        return False
    operands = node.args if node.namespace == "operator" else node.args[:1]
    return _is_torch_call(node) or (node.namespace not in ("math", "builtins") and any(map(is_tensor, operands)))


def _is_taken_as_tensor(node: Node) -> bool:
    """Whether torch computes with the value on every run."""
    return any(
        _is_torch_call(user)
        and family(user)
        not in (
            Family.CAST,
            Family.CREATION,
            Family.PROGRESSION,
            Family.JOIN,
            Family.CHOICE,
            Family.ARITHMETIC,
            Family.POWER,
        )
        and (user[0] is node or (user.position("target") == 1 and user[1] is node))
        and user.loop is None
        and all(link.is_check for link in conditions(user.path))
        for user in node.graph.users(node)
    )


def _dtype_named(node: Node) -> str | None:
    """The dtype that an operation is told to give: "" if it is told none, and None if that is not written out."""
    if family(node) is Family.CAST and node.traits.name in DTYPES:
        return DTYPES[node.traits.name]
    given = node.named.get("dtype") or (node[1] if node.op is Op.to and len(node.raw) > 1 else None)
    if given is None:
        return ""
    return DTYPES.get(given.dotted.removeprefix("torch.")) if isinstance(given, Name) else None


def is_float_tensor(node: Node, *, dense: bool = False) -> bool:
    """Whether it is a tensor of real floating-point numbers, and with `dense`, not a sparse one."""
    if options := _alternatives(node):
        return all(is_float_tensor(option, dense=dense) for option in options)
    if isinstance(node, LayerCall):
        return node.layer.startswith(("Linear", "Conv")) and "dtype" not in node[0].named and _is_as_built(node)
    if isinstance(node, Items):
        return bool(node.raw) and all(is_float_tensor(item, dense=dense) for item in node.args)
    if not isinstance(node, Apply):
        return annotated_kind(node) in _FLOAT_KINDS
    dtype = _dtype_named(node)
    if dtype is None or not is_tensor(node):
        return False
    if dtype:
        return dtype in FLOATS and (
            not dense or family(node) is Family.CREATION or is_float_tensor(node[0], dense=True)
        )
    if node.op in _MAKE_FLOATS or node.op in (Op.zeros, Op.ones, Op.rand, Op.randn):
        return True
    if family(node) not in _KEEP_DTYPE or node.op in (Op.view, Op.unique, Op.sort, Op.median, Op.count_nonzero):
        return node.op is Op.view and _is_reshaped_float(node, dense)
    operands = node.args[1:] if node.op is Op.einsum else node.operands
    if family(node) not in (Family.ARITHMETIC, Family.POWER, Family.BOUND, Family.CONTRACTION, Family.COSINE):
        operands = operands[:1]
    leaders = operands[:1] if node.is_in_place else operands
    return any(is_float_tensor(operand, dense=dense) for operand in leaders) and all(map(_is_real, operands))


def _is_as_built(call: Node) -> bool:
    """Whether the file leaves the layer that is called as its constructor made it."""
    bindings = bindings_of(call.site.definition.file)
    name = (call.site.callee or "").rpartition(".")[2]
    is_replaced = call[0] in call.graph.unfollowed.stateful
    return not is_replaced and bindings.is_only_called(name) and not bindings.mentions_hooks


def _is_reshaped_float(view: Node, dense: bool) -> bool:
    """`x.view(torch.int32)` changes the dtype, so the shape must be written as one."""
    is_shape = len(view.raw) > 2 or any(isinstance(size, (Const, Items)) for size in view.args[1:])
    return is_shape and is_float_tensor(view[0], dense=dense)


def _is_real(node: Node) -> bool:
    if isinstance(node, Const):
        return node.value is None or isinstance(node.value, int | float)
    if isinstance(node, Input) and node.annotation in ("int", "float"):
        return True
    return is_count(node) or family(node) in (Family.COMPARISON, Family.SIZE) or is_float_tensor(node)


def _is_flags(node: Node) -> bool:
    """Whether it is a tensor of noughts and ones."""
    if node.op in (Op.logical_not, Op.logical_and, Op.logical_or):
        return all(map(_is_boolean, node.args))
    if options := _alternatives(node):
        return not isinstance(node, Store) and all(map(_is_flags, options))
    return _is_boolean(node) or (_only_moves(node) and _is_flags(node[0]))


def _is_boolean(node: Node) -> bool:
    if node.op in (Op.logical_not, Op.logical_and, Op.logical_or):
        return all(map(_is_boolean, node.args))
    is_test = family(node) in (Family.COMPARISON, Family.TEST) or node.op is Op.bool
    return (is_test and is_tensor(node)) or annotated_kind(node) == "Bool"


def _only_moves(node: Node) -> bool:
    """Whether the operation keeps each whole number whole, and its sign."""
    if not isinstance(node, Apply):
        return False
    if family(node) is Family.CAST:
        return node.op in (Op.float, Op.double, Op.long, Op.int) or _dtype_named(node) in (
            "float32",
            "float64",
            "int64",
        )
    return node.op in (
        Op.unsqueeze,
        Op.squeeze,
        Op.reshape,
        Op.flatten,
        Op.expand,
        Op.expand_as,
        Op.detach,
        Op.contiguous,
    )


def is_count(node: Node) -> bool:
    """Whether it is a whole number that is not negative: a size, or a sum of noughts and ones."""
    if node.op in (Op.len, Op.numel) or (node.op is Op.size and node.get("dim") is not None):
        return node.op is Op.len or is_tensor(node[0])
    if isinstance(node, Branch):
        return all(map(is_count, node.args[1:]))
    if node.op is Op.sum:
        return "dtype" not in node.named and (_is_flags(node[0]) or is_count(node[0]))
    return (node.op is Op.item or _only_moves(node)) and is_count(node[0])


def may_be_complex(node: Node) -> bool:
    """Whether the code plainly makes complex numbers on the way to this value."""
    for step in upstream(node, stop=lambda step: step.op in MAKE_REAL or isinstance(step, Unknown), most=40):
        is_named = isinstance(step, Name) and step.dotted.startswith(("torch.complex", "torch.cfloat", "torch.cdouble"))
        if is_named or step.op in MAKE_COMPLEX or step.called == IMAGINARY:
            return True
    return False


def may_be_integer(node: Node) -> bool:
    """Whether the code plainly makes integers on the way to this value, and does not plainly turn them into floats."""

    def makes_floats(step: Node) -> bool:
        return not isinstance(step, (Items, GetItem)) and (
            not isinstance(step, Apply) or step.op.dtype == "float" or _dtype_named(step) in FLOATS
        )

    def is_integer(step: Node) -> bool:
        if not isinstance(step, Apply):
            return annotated_kind(step) in ("Long", "Int", "Bool")
        return step.op.dtype == "int64" or _dtype_named(step) in INTEGERS

    order = [node]
    for step in order:
        if isinstance(step, GetItem):
            order.append(step[0])
        elif not makes_floats(step) and not is_integer(step) and family(step) is not Family.SIZE:
            order += [operand for operand in step.args if operand not in order]
    return not is_float_tensor(node) and any(map(is_integer, order))
