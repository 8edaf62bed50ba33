"""Calls that are not in the operation table, but that are known only to compute a result."""

from __future__ import annotations

import torch

from numlint.ir.kinds import CHANGED, FunctionRef, Name, Object, Partial, Unknown
from numlint.ir.node import Node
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
    if isinstance(node, Unknown) and node.called in _ONLY_KEEP:
        return True
    if (
        not isinstance(node, Unknown)
        or node.called == CHANGED
        or node.site.is_discarded
        or node.site.has_keyword("out", "inplace")
    ):
        return False
    if any(isinstance(operand, (FunctionRef, Partial, Object)) for operand in node.operands):
        return False
    namespace, _, name = node.called.rpartition(".")
    if callee is None:
        return is_container(node)
    if callee in node.args[:1]:
        is_of_tensors_alone = hasattr(torch.Tensor, name) and not hasattr(list, name)
        return name in _METHODS or (is_of_tensors_alone and _is_passive(name))
    if not isinstance(callee, Name):
        return False
    return name in _BUILTINS if not namespace else namespace in _NAMESPACES and _is_passive(name)


def is_container(node: Node) -> bool:
    """Whether an unknown node is only a dict whose keys are not constants."""
    return node.called == "dict"


def _is_passive(name: str) -> bool:
    return name == name.strip("_") and not any(word in name for word in _ACTIVE)
