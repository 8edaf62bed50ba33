"""Put an origin into words, and match it to the rule that explains it."""

from __future__ import annotations

import linecache
import re

import torch
from torch import Tensor

from numlint.evidence.names import role_of
from numlint.ir.hints import Role
from numlint.live.aten import NORMALISES
from numlint.live.origins import HarmSink, NanOrigin, OriginKind
from numlint.live.sites import source_span
from numlint.live.tracker import Harm
from numlint.ops.table import OPERATIONS

_HALF = (torch.float16, torch.bfloat16)
_LOGS = ("log", "log2", "log10", "log1p", "logit", "xlogy", "entr")
_FAMILIES = {
    "inverse-trig-edge": "acos asin atanh acosh",
    "exp-overflow": "exp exp2 expm1 sinh cosh",
    "all-targets-ignored": "nll_loss",
    "std-of-one": "std var std_mean var_mean",
    "ctc-infeasible-target": "ctc_loss cudnn_ctc_loss",
    "degenerate-matrix": "logdet slogdet det svd eigh eig cholesky inv pinv solve qr lstsq",
}
_RULE_OF_OPERATION = {name: rule for rule, names in _FAMILIES.items() for name in names.split()}

_ARRIVALS: dict[OriginKind, tuple[str, str]] = {
    "written": ("nan-in-data", "{value} is written into the data here"),
    "data": ("nan-in-data", "{value} arrives in the data: an input already holds it when it is first used here"),
    "earlier": ("nan-in-data", "{value} arrives in the data, which was last written here, before this step"),
    "parameter": ("nan-in-parameter", "a parameter already holds {value} when it is first used here"),
    "optimizer": ("nan-in-parameter", "a parameter holds {value} after this optimizer step"),
    "uninitialised": ("uninitialised-tensor", "{value} comes from uninitialised memory, which is allocated here"),
    "remote": ("nan-from-another-rank", "{value} arrives from another rank"),
    "untraced": ("untraced-nan", "{value} gets here, and no operation that numlint can see made it"),
}
# For what can be seen only in a run, and so has no rule in `numlint check`.
ADVICE = {
    "nan-in-data": "Clean or drop such samples where they are loaded. Where NaN marks a missing value, replace it "
    "before any arithmetic.",
    "nan-in-parameter": "Check that it is initialised, that its checkpoint is sound, and that the optimizer's eps "
    "and state fit its dtype.",
    "nan-from-another-rank": "Read that rank's report.",
    "untraced-nan": "Look at custom kernels, NumPy code and other threads. Under `numlint run`, try --every-operation.",
    "overflow": "The operands have grown too large. Normalise them, lower the learning rate or clip the gradients.",
    "non-finite-result": "Keep the operands inside this operation's domain.",
}
EFFECTS: dict[HarmSink, str] = {
    "loss": "reaches the loss",
    "gradient": "reaches a gradient",
    "result": "reaches a result",
    "number": "is read as a Python number",
    "state": "is stored in a parameter, a buffer or an argument",
    "error": "is in a variable when the code raises an error",
    "zero": "silently turns a later result into 0",
}


def operation_of(origin: NanOrigin) -> str:
    """The forward operation, also when it is its gradient that failed."""
    node = origin.site.node
    if node and "Backward" in node and not node[-1].isdigit():
        return node.removesuffix("Backward")  # a custom Function
    operator = origin.site.operator or origin.operator
    return operator.name if operator else node or ""


def rule_and_message(harm: Harm) -> tuple[str, str]:
    origin = harm.origin
    value = "NaN" if origin.nan else "Inf"
    if origin.kind == "written" and not origin.nan:
        return "infinite-arithmetic", "the Inf that is written here is never masked away"
    if origin.kind != "computed":
        rule, message = _ARRIVALS[origin.kind]
        return rule, message.format(value=value)
    name = operation_of(origin)
    if harm.masked_too_late:
        return "nan-masked-too-late", f"the result of `{name}` is masked afterwards, but its gradient is still {value}"
    subject = f"the gradient of `{name}`" if origin.site.node else f"`{name}`"
    source = "Inf" if origin.causes else "finite values"
    return _rule(origin, name), f"{subject} turns {source} into {value}"


def _rule(origin: NanOrigin, name: str) -> str:
    if origin.causes:
        masks = all(cause.intended for cause in origin.causes)
        return "fully-masked-softmax" if NORMALISES.search(name) and masks else "infinite-arithmetic"
    if name in _RULE_OF_OPERATION and (origin.nan or name not in ("std", "var", "nll_loss")):
        return _RULE_OF_OPERATION[name]
    operands = [value for value in origin.arguments.values() if isinstance(value, Tensor)]
    if any(not operand.numel() for operand in operands):
        return "empty-mean"
    if origin.overflowed and origin.dtype in _HALF:
        return "half-overflow"
    backward = origin.site.node is not None
    lineage = () if backward else _critical_lineage(origin, name)
    if name in _LOGS:
        if "sigmoid" in lineage:
            return "log-of-sigmoid"
        return "log-of-probability" if "softmax" in lineage or _is_probability(operands) else "log-of-nonpositive"
    if name in ("sqrt", "rsqrt", "pow", "hypot", "vector_norm", "norm") and not origin.overflowed:
        return "root-at-zero" if backward else "root-of-negative" if origin.nan else "division-by-zero"
    if name in ("div", "reciprocal", "addcdiv", "remainder", "fmod"):
        if "vector_norm" in lineage or "norm" in lineage or "sqrt" in lineage:
            return "division-by-norm"
        return "division-by-count" if "sum" in lineage and _counts(origin, operands[-1]) else "division-by-zero"
    return "overflow" if origin.overflowed else "non-finite-result"


def _critical_lineage(origin: NanOrigin, name: str) -> tuple[str, ...]:
    if origin.operator is None or name not in OPERATIONS:
        return ()
    return origin.lineage.get(origin.operator.parameters[OPERATIONS[name].critical], ())


def _counts(origin: NanOrigin, divisor: Tensor) -> bool:
    """A float sum that is 0 does not show what it summed, but the names on its line may."""
    path, span = source_span(origin.site.position)
    names = re.findall(r"\w+", linecache.getline(path, span.line))
    return not divisor.is_floating_point() or any(role_of(name) in (Role.MASK, Role.COUNT) for name in names)


def _is_probability(operands: list[Tensor]) -> bool:
    values = operands[-1]
    return not values.is_complex() and bool(((values >= 0) & (values <= 1)).all())
