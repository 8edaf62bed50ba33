"""What the source shows of a value's type, with no help from names, defaults or habit.

Each function answers True only if it is so on every call that did not raise before.
"""

from __future__ import annotations

import re

from numlint.analysis.relations import family
from numlint.ir.graph import Node, conditions, upstream
from numlint.ops.dtypes import DTYPES, FLOATS, INTEGERS
from numlint.ops.table import OPERATIONS, SHARED_METHODS
from numlint.project.bindings import bindings_of

_TENSOR = re.compile(r"""["']?(Optional\[)?(?P<name>(\w+\.)?(?P<kind>\w*)Tensor)\]?( \| None)?["']?""")
_FLOAT_KINDS = ("Float", "Double", "Half", "BFloat16")
_NOT_TENSORS = ("item", "tolist", "equal", "allclose", "range")
# These refuse, or never return, anything but a dense tensor of real floating-point numbers.
_MAKE_FLOATS = frozenset(
    "softmax log_softmax gumbel_softmax softplus logsigmoid gelu elu cross_entropy nll_loss binary_cross_entropy "
    "binary_cross_entropy_with_logits layer_norm group_norm cdist".split()
)
_KEEP_DTYPE = frozenset(
    "pointwise even view sum mean bound arithmetic power contraction join normalize cosine norm spread".split()
)
_MAKE_COMPLEX = re.compile(r"i?r?fft[2n]?|stft|complex|polar|view_as_complex|eig|eigvals")
_MAKE_REAL = ("abs", "real", "imag", "angle", "view_as_real", "norm", "vector_norm", "irfft", "irfft2", "irfftn")


def annotated_kind(node: Node) -> str | None:
    """`Float` of an argument that is annotated `torch.FloatTensor`; None if it is not annotated as torch's tensor."""
    found = _TENSOR.fullmatch(node.data.annotation) if node.op == "input" else None
    if found is None or found["kind"] not in ("", "Long", "Bool", "Int", *_FLOAT_KINDS):
        return None
    file, (root, dot, rest) = node.site.definition.file, found["name"].partition(".")
    is_torchs = file.outline.imports.get(root, "") + dot + rest == f"torch.{found['kind']}Tensor"
    return found["kind"] if is_torchs and bindings_of(file).is_bound_once(root) else None


def _alternatives(node: Node) -> list[Node]:
    """The values that a node only passes on; empty if it computes. A loop's variable is not followed."""
    if node.op == "branch":
        return node.args[1:]
    if node.op == "getitem" and family(node[0]) not in ("size", "extreme", "view"):
        return [node[0]]
    return node.args[:1] if node.op in ("checked", "store", "refilled", "parameter") else []


def _is_torch_call(node: Node) -> bool:
    """Whether the operation is spelled in a way that only torch's tensors accept."""
    if node.op not in OPERATIONS or family(node) == "size":
        return False
    namespace, name = node.data
    imports = node.site.definition.file.outline.imports.values()
    if namespace == "method":
        return name not in SHARED_METHODS and any(dotted.partition(".")[0] == "torch" for dotted in imports)
    return bool(namespace.startswith("torch"))


def is_tensor(node: Node) -> bool:
    if options := _alternatives(node):
        return all(map(is_tensor, options))
    if node.op in ("layer", "parameter") or annotated_kind(node) is not None or _is_taken_as_tensor(node):
        return True
    if node.op not in OPERATIONS or node.op in _NOT_TENSORS or family(node) == "size":
        return False
    operands = node.args if node.data[0] == "operator" else node.args[:1]
    return _is_torch_call(node) or (node.data[0] not in ("math", "builtins") and any(map(is_tensor, operands)))


def _is_taken_as_tensor(node: Node) -> bool:
    """Whether torch computes with the value on every run."""
    return any(
        _is_torch_call(user)
        and family(user) not in ("cast", "creation", "progression", "join", "choice", "arithmetic", "power")
        and (user[0] is node or (user.position("target") == 1 and user[1] is node))
        and user.loop is None
        and all(link.is_check for link in conditions(user.path))
        for user in node.graph.users(node)
    )


def _dtype_named(node: Node) -> str | None:
    """The dtype that an operation is told to give: "" if it is told none, and None if that is not written out."""
    if family(node) == "cast" and node.op in DTYPES:
        return DTYPES[node.op]
    given = node.named.get("dtype") or (node[1] if node.op == "to" and len(node.raw) > 1 else None)
    if given is None:
        return ""
    return DTYPES.get(given.data.removeprefix("torch.")) if given.op == "name" else None


def is_float_tensor(node: Node, *, dense: bool = False) -> bool:
    """Whether it is a tensor of real floating-point numbers, and with `dense`, not a sparse one."""
    if options := _alternatives(node):
        return all(is_float_tensor(option, dense=dense) for option in options)
    if node.op == "layer":
        return node.data.startswith(("Linear", "Conv")) and "dtype" not in node[0].named and _is_as_built(node)
    if node.op == "sequence":
        return bool(node.raw) and all(is_float_tensor(item, dense=dense) for item in node.args)
    if node.op not in OPERATIONS:
        return annotated_kind(node) in _FLOAT_KINDS
    dtype = _dtype_named(node)
    if dtype is None or not is_tensor(node):
        return False
    if dtype:
        return dtype in FLOATS and (not dense or family(node) == "creation" or is_float_tensor(node[0], dense=True))
    if node.op in _MAKE_FLOATS or node.op in ("zeros", "ones", "rand", "randn"):
        return True
    if family(node) not in _KEEP_DTYPE or node.op in ("view", "unique", "sort", "median", "count_nonzero"):
        return node.op == "view" and _is_reshaped_float(node, dense)
    operands = node.args[1:] if node.op == "einsum" else node.operands
    if family(node) not in ("arithmetic", "power", "bound", "contraction", "cosine"):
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
    is_shape = len(view.raw) > 2 or any(size.op in ("const", "sequence") for size in view.args[1:])
    return is_shape and is_float_tensor(view[0], dense=dense)


def _is_real(node: Node) -> bool:
    if node.op == "const":
        return node.data is None or isinstance(node.data, int | float)
    if node.op == "input" and node.data.annotation in ("int", "float"):
        return True
    return is_count(node) or family(node) in ("comparison", "size") or is_float_tensor(node)


def _is_flags(node: Node) -> bool:
    """Whether it is a tensor of noughts and ones."""
    if node.op in ("logical_not", "logical_and", "logical_or"):
        return all(map(_is_boolean, node.args))
    if options := _alternatives(node):
        return node.op != "store" and all(map(_is_flags, options))
    return _is_boolean(node) or (_only_moves(node) and _is_flags(node[0]))


def _is_boolean(node: Node) -> bool:
    if node.op in ("logical_not", "logical_and", "logical_or"):
        return all(map(_is_boolean, node.args))
    is_test = family(node) in ("comparison", "test") or node.op == "bool"
    return (is_test and is_tensor(node)) or annotated_kind(node) == "Bool"


def _only_moves(node: Node) -> bool:
    """Whether the operation keeps each whole number whole, and its sign."""
    if node.op not in OPERATIONS:
        return False
    if family(node) == "cast":
        return node.op in ("float", "double", "long", "int") or _dtype_named(node) in ("float32", "float64", "int64")
    return node.op in ("unsqueeze", "squeeze", "reshape", "flatten", "expand", "expand_as", "detach", "contiguous")


def is_count(node: Node) -> bool:
    """Whether it is a whole number that is not negative: a size, or a sum of noughts and ones."""
    if node.op in ("len", "numel") or (node.op == "size" and node.get("dim") is not None):
        return node.op == "len" or is_tensor(node[0])
    if node.op == "branch":
        return all(map(is_count, node.args[1:]))
    if node.op == "sum":
        return "dtype" not in node.named and (_is_flags(node[0]) or is_count(node[0]))
    return (node.op == "item" or _only_moves(node)) and is_count(node[0])


def may_be_complex(node: Node) -> bool:
    """Whether the code plainly makes complex numbers on the way to this value."""
    for step in upstream(node, stop=lambda step: step.op in _MAKE_REAL or step.op == "unknown", most=40):
        is_named = step.op == "name" and step.data.startswith(("torch.complex", "torch.cfloat", "torch.cdouble"))
        if is_named or (step.op not in _MAKE_REAL and _MAKE_COMPLEX.fullmatch(step.op)):
            return True
    return False


def may_be_integer(node: Node) -> bool:
    """Whether the code plainly makes integers on the way to this value, and does not plainly turn them into floats."""

    def makes_floats(step: Node) -> bool:
        return step.op not in ("sequence", "getitem") and (
            step.op not in OPERATIONS or OPERATIONS[step.op].dtype == "float" or _dtype_named(step) in FLOATS
        )

    def is_integer(step: Node) -> bool:
        if step.op not in OPERATIONS:
            return annotated_kind(step) in ("Long", "Int", "Bool")
        return OPERATIONS[step.op].dtype == "int64" or _dtype_named(step) in INTEGERS

    order = [node]
    for step in order:
        if step.op == "getitem":
            order.append(step[0])
        elif not makes_floats(step) and not is_integer(step) and family(step) != "size":
            order += [operand for operand in step.args if operand not in order]
    return not is_float_tensor(node) and any(map(is_integer, order))
