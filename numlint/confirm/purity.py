"""Calls that are not in the operation table, but that are known only to compute a result."""

from __future__ import annotations

import torch

from numlint.ir.graph import CHANGED, Node
from numlint.ir.unfollowed import Gap

_NAMESPACES = ("torch", "torch.nn.functional", "torch.special", "torch.fft", "numpy")
_BUILTINS = ("dict", "set", "format", "slice")
_ONLY_KEEP = ("hasattr", "callable", "retain_grad", "save_for_backward")  # these do not look at values at all
_METHODS = ("get", "keys", "values", "items", "format", "join", "astype", "startswith", "endswith")
# torch's functions that raise on some values, run a callback or change how a tensor is differentiated.
_ACTIVE = (
    "assert check cond loop vmap compile hook grad backward normal bernoulli poisson binomial cholesky solve lu_ "
    "quantile mode loss is_nonzero chkfinite copyto put place"
).split()


def only_computes(gap: Gap) -> bool:
    """Whether the call neither changes what it is given nor, at a given shape, raises on any of its values."""
    node, callee = gap.node, gap.callee and gap.callee.settled()
    if node.op == "unknown" and node.data in _ONLY_KEEP:
        return True
    if (
        node.op != "unknown"
        or node.data == CHANGED
        or node.site.is_discarded
        or node.site.has_keyword("out", "inplace")
    ):
        return False
    if any(operand.op in ("function", "partial", "instance") for operand in node.operands):
        return False
    namespace, _, name = str(node.data).rpartition(".")
    if callee is None:
        return is_container(node)
    if callee in node.args[:1]:
        is_of_tensors_alone = hasattr(torch.Tensor, name) and not hasattr(list, name)
        return name in _METHODS or (is_of_tensors_alone and _is_passive(name))
    if callee.op != "name":
        return False
    return name in _BUILTINS if not namespace else namespace in _NAMESPACES and _is_passive(name)


def is_container(node: Node) -> bool:
    """Whether an unknown node is only a dict whose keys are not constants."""
    return bool(node.data == "dict")


def _is_passive(name: str) -> bool:
    return name == name.strip("_") and not any(word in name for word in _ACTIVE)
