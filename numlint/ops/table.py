"""The operation table. Only what is listed here is understood by the analysis, or ever run by confirmation."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

from numlint.ops import scalar
from numlint.ops.dtypes import CASTS
from numlint.ops.scalar import total

NAMESPACES = frozenset({"torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.fft"})
# The other keywords by which torch's functions take the table's parameters.
_KEYWORD_ALIASES = {
    "input": "self A a x x1 logits log_probs",
    "other": "exponent b y x2 mat2 vec vec2 tensor weight",
    "target": "targets",
    "dim": "axis",
    "p": "ord",
    "keepdim": "keepdims",
    "min": "other",
    "max": "other",
}


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    family: str  # names the analysis's transfer function
    params: tuple[str, ...]
    function: Callable[..., float] | None = None  # of single elements
    low: float = -inf
    high: float = inf
    slope: int = 0  # 1 if increasing, -1 if decreasing
    domain: tuple[float, float] = (-inf, inf)
    singular: tuple[float, ...] = ()  # operand values at which the value or the gradient is not finite
    critical: int = 0  # the operand that `domain` and `singular` speak of
    dtype: str | None = None  # of the result: "bool", "int64", "float" for a floating one, None for the operands'
    allocates: bool = False  # its size arguments say how much memory it takes


OPERATIONS: dict[str, Op] = {}
_CANONICAL: dict[str, str] = {}


def _add(family: str, names: str, params: str = "input", function: Any = None, **facts: Any) -> None:
    """Each word of `names` is one operation, written `name|alias|alias`."""
    for word in names.split():
        name, *aliases = word.split("|")
        OPERATIONS[name] = Op(name, family, tuple(params.split()), function, **facts)
        _CANONICAL.update(dict.fromkeys((name, *aliases), name))


def _curve(names: str, function: Any, low: float = -inf, high: float = inf, slope: int = 1, **facts: Any) -> None:
    facts = {"params": "input", "dtype": "float", **facts}
    _add("pointwise", names, function=function, low=low, high=high, slope=slope, **facts)


def canonical(spelling: str) -> str | None:
    """The table's name for a function or method name, in-place forms included."""
    return _CANONICAL.get(spelling) or _CANONICAL.get(spelling.removesuffix("_"))


def keywords_for(param: str) -> list[str]:
    """The keywords that stand for a parameter of the table."""
    return [param, *_KEYWORD_ALIASES.get(param, "").split()]


_POSITIVE: dict[str, Any] = {"domain": (0.0, inf), "singular": (0.0,)}
_UNIT: dict[str, Any] = {"domain": (-1.0, 1.0), "singular": (-1.0, 1.0)}
_curve("log", total(math.log, {0: -inf}), **_POSITIVE)
_curve("log2", total(math.log2, {0: -inf}), **_POSITIVE)
_curve("log10", total(math.log10, {0: -inf}), **_POSITIVE)
_curve("log1p", total(math.log1p, {-1: -inf}), domain=(-1.0, inf), singular=(-1.0,))
_curve("logit", scalar.logit, params="input eps", domain=(0.0, 1.0), singular=(0.0, 1.0))
_curve("sqrt", total(math.sqrt), 0, **_POSITIVE)
_curve("rsqrt", total(lambda x: 1 / math.sqrt(x), {0: inf}), 0, slope=-1, **_POSITIVE)
_curve("reciprocal", lambda x: scalar.divide(1, x), slope=0, singular=(0.0,))
_curve("exp", scalar.exp, 0)
_curve("exp2", total(math.exp2), 0)
_curve("expm1", total(math.expm1), -1)
_curve("acos|arccos", total(math.acos), 0, math.pi, -1, **_UNIT)
_curve("asin|arcsin", total(math.asin), -math.pi / 2, math.pi / 2, **_UNIT)
_curve("atanh|arctanh", total(math.atanh, {-1: -inf, 1: inf}), **_UNIT)
_curve("acosh|arccosh", total(math.acosh), 0, domain=(1.0, inf), singular=(1.0,))
_curve("asinh|arcsinh", math.asinh)
_curve("atan|arctan", math.atan, -math.pi / 2, math.pi / 2)
_curve("sin", total(math.sin), -1, 1, 0)
_curve("cos", total(math.cos), -1, 1, 0)
_curve("tan", total(math.tan), slope=0)
_curve("sinh", lambda x: math.copysign(total(math.sinh)(x), x))
_curve("cosh", total(math.cosh), 1, slope=0)
_curve("erf", math.erf, -1, 1)
_curve("erfc", math.erfc, 0, 2, -1)
_curve("tanh", math.tanh, -1, 1)
_curve("sigmoid|expit", scalar.sigmoid, 0, 1)
_curve("softplus", scalar.softplus, 0, params="input beta threshold")
_curve("logsigmoid", lambda x: -scalar.softplus(-x), high=0)
_curve("elu", scalar.elu, -1, params="input alpha inplace")
_curve("rad2deg", math.degrees)
_curve("deg2rad", math.radians)
_curve("neg|negative", operator.neg, slope=-1, dtype=None)
_curve("sign|sgn", scalar.sign, -1, 1, dtype=None)
_curve("floor", scalar.floor, dtype=None)
_curve("ceil", lambda x: -scalar.floor(-x), dtype=None)
_curve("round", lambda x: float(round(x)) if math.isfinite(x) else x, dtype=None)
_curve("relu", lambda x: max(x, 0.0), 0, dtype=None, params="input inplace")
_curve("relu6", lambda x: min(max(x, 0.0), 6.0), 0, 6, params="input inplace")
_add("even", "abs|absolute", function=abs, low=0)
_add("even", "square", function=lambda x: x * x, low=0)

_add("arithmetic", "add", "input other", operator.add)
_add("arithmetic", "sub|subtract", "input other", operator.sub)
_add("arithmetic", "mul|multiply", "input other", operator.mul)
_add("arithmetic", "div|divide|true_divide", "input other", scalar.divide, dtype="float", singular=(0.0,), critical=1)
_add("arithmetic", "floor_divide", "input other", lambda a, b: scalar.floor(scalar.divide(a, b)))
_add("power", "pow|float_power", "input other", scalar.power, singular=(0.0,))
_add("bound", "maximum|fmax", "input min")
_add("bound", "minimum|fmin", "input max")
_add("bound", "clamp|clip", "input min max")
_add("bound", "clamp_min", "input min")
_add("bound", "clamp_max", "input max")
_add("hypot", "hypot", "input other", math.hypot, low=0, singular=(0.0,))
_add("other", "xlogy", "input other", singular=(0.0,), critical=1, domain=(0.0, inf))
_add("other", "entr", singular=(0.0,), domain=(0.0, inf))
_add("other", "atan2|arctan2 angle", "input other", low=-math.pi, high=math.pi, dtype="float")
_add("other", "remainder fmod logaddexp lerp addcmul addcdiv copysign", "input other")

_BOOLEAN: dict[str, Any] = {"low": 0, "high": 1, "dtype": "bool"}
for _names in ("eq", "ne|not_equal", "lt|less", "le|less_equal", "gt|greater", "ge|greater_equal"):
    _add("comparison", _names, "input other", getattr(operator, _names[:2]), **_BOOLEAN)
_add("comparison", "isclose allclose equal", "input other", operator.eq, **_BOOLEAN)
_add("test", "isnan", function=math.isnan, **_BOOLEAN)
_add("test", "isinf isneginf isposinf", function=math.isinf, **_BOOLEAN)
_add("test", "isfinite", function=math.isfinite, **_BOOLEAN)
_add("test", "logical_not|bitwise_not", function=operator.not_, **_BOOLEAN)
_add("logic", "logical_and|bitwise_and", "input other", min, **_BOOLEAN)
_add("logic", "logical_or|bitwise_or", "input other", max, **_BOOLEAN)
_add("logic", "logical_xor|bitwise_xor", "input other", **_BOOLEAN)
_add("other", "isin", "input other", **_BOOLEAN)

_add("choice", "where", "condition input other")
_add("choice", "masked_fill", "input mask value")
_add("repair", "nan_to_num", "input nan posinf neginf")

_add("sum", "sum|nansum", "input dim keepdim")
_add("sum", "cumsum count_nonzero", "input dim")
_add("sum", "trace")
_add("mean", "mean|nanmean median|nanmedian", "input dim keepdim")
_add("mean", "quantile", "input q dim keepdim")
_AVERAGE_POOL = "input kernel_size stride padding ceil_mode count_include_pad divisor_override"
_add("mean", "avg_pool1d avg_pool2d avg_pool3d", _AVERAGE_POOL)
_add("mean", "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d", "input output_size", allocates=True)
_add("extreme", "max amax min amin", "input dim keepdim")
_add("extreme", "aminmax")
_add("extreme", "any all", "input dim keepdim", **_BOOLEAN)
_add("extreme", "topk kthvalue", "input k dim")
_add("extreme", "max_pool1d max_pool2d max_pool3d", "input kernel_size stride padding")
_add("product", "prod cumprod", "input dim")
_add("norm", "norm vector_norm matrix_norm", "input p dim keepdim", low=0, dtype="float")
_add("spread", "var std", "input dim unbiased keepdim", low=0, dtype="float")
_add("distance", "cdist dist", "input other p", low=0, dtype="float")
_add("distance", "pdist", "input p", low=0, dtype="float")
_add("distance", "huber_loss", "input target reduction delta", low=0)
_add("distance", "mse_loss l1_loss smooth_l1_loss", "input target size_average reduce reduction", low=0)
_add("softmax", "softmax", "input dim", low=0, high=1, dtype="float")
_add("softmax", "log_softmax", "input dim", high=0, dtype="float")
_add("softmax", "gumbel_softmax", "input tau hard eps dim", low=0, high=1, dtype="float")
_add("normalize", "normalize", "input p dim eps", low=-1, high=1, dtype="float")
_add("cosine", "cosine_similarity", "input other dim eps", dtype="float")
_add("contraction", "matmul mm bmm mv dot inner outer tensordot vecdot cross", "input other")
_add("contraction", "linear", "input other bias")
_add("contraction", "conv1d conv2d conv3d", "input other bias stride padding", allocates=True)
_add("contraction", "einsum", "equation")
_add("accumulated_product", "addmm baddbmm", "input mat1 mat2")
_add("determinant", "det")
_add(
    "linear_map", "rfft irfft fft ifft rfft2 irfft2 fft2 ifft2 fftn ifftn rfftn irfftn stft", "input n", allocates=True
)
_add("linear_map", "view_as_real view_as_complex real imag conj complex diff gelu silu mish leaky_relu hardswish")
_add("scatter", "scatter_add index_add scatter index_copy scatter_reduce", "input dim index src")
_add("counts", "bincount", "input weights minlength", low=0, dtype="int64", allocates=True)
_add("counts", "histc", "input bins", low=0, allocates=True)
_add("counts", "one_hot", "input num_classes", low=0, high=1, dtype="int64", allocates=True)
_add("other", "argmax argmin argsort nonzero argwhere multinomial bucketize searchsorted", low=0, dtype="int64")
_add("other", "logsumexp logcumsumexp", "input dim keepdim", dtype="float")
_add("other", "var_mean std_mean", "input dim unbiased keepdim")
_add("other", "logdet slogdet svd eigh eig eigvalsh eigvals cholesky inverse inv pinv pinverse qr solve lstsq cov")
_add("other", "svdvals pairwise_distance", low=0)
_add("other", "lgamma digamma erfinv meshgrid broadcast_tensors grid_sample affine_grid glu polar")
_add("other", "layer_norm group_norm", "input shape weight bias eps")
_add("other", "rms_norm", "input shape weight eps")
_add("other", "embedding", "index weight")
_add("other", "scaled_dot_product_attention", "query key value attn_mask")
_add("other", "kl_div", "input target size_average reduce reduction log_target")
_add("other", "cross_entropy", "input target weight size_average ignore_index reduce reduction label_smoothing", low=0)
_add("other", "nll_loss", "input target weight size_average ignore_index reduce reduction")
_BCE = "input target weight size_average reduce reduction pos_weight"
_add("other", "binary_cross_entropy binary_cross_entropy_with_logits", _BCE, low=0)
_add("other", "ctc_loss", "input target input_lengths target_lengths blank reduction zero_infinity", low=0)

_add("view", "view reshape expand repeat tile broadcast_to", "input shape", allocates=True)
_add("view", "repeat_interleave", "input repeats dim", allocates=True)
_add("view", "interpolate", "input size scale_factor mode", allocates=True)
_add("view", "view_as reshape_as expand_as", "input other")
_add("view", "squeeze unsqueeze flatten unflatten unbind sort flip", "input dim")
_add("view", "transpose|swapaxes|swapdims permute movedim|moveaxis", "input dim dim1")
_add("view", "t contiguous clone ravel detach cpu cuda requires_grad atleast_1d atleast_2d roll unique fftshift")
_add("view", "dropout dropout1d dropout2d dropout3d", "input p training")
_add("view", "rearrange", "input pattern", allocates=True)
_add("view", "chunk split tensor_split", "input sections dim")
_add("view", "narrow select unfold", "input dim start length")
_add("view", "diagonal diag")
_add("view", "gather index_select", "input dim index")
_add("view", "take_along_dim take", "input index dim")
_add("selection", "masked_select", "input mask")
_add("join", "cat|concat|concatenate stack hstack vstack", "tensors dim")
_add("padding", "pad", "input pad mode value", allocates=True)
_add("padding", "tril triu diag_embed", "input diagonal")
_add("padding", "fill_diagonal", "input value")
_add("padding", "index_fill", "input dim index value")
_add("overwrite", "fill copy", "input value")
_add("overwrite", "zero")

_add("cast", "to type type_as", "input dtype")
_add("cast", " ".join(CASTS))
_add("cast", "tensor as_tensor scalar_tensor", "input dtype")
_add("cast", "new_tensor", "like input")
_add("cast", "item tolist")
_add("size", "size", "input dim", low=0)
_add("size", "numel|nelement len dim|ndimension shape ndim", low=0)

for _stem, _low, _high in (("zeros", 0, 0), ("ones", 1, 1), ("empty", -inf, inf), ("rand", 0, 1), ("randn", -inf, inf)):
    _add("creation", _stem, "shape", low=_low, high=_high, allocates=True)
    _add("creation", f"{_stem}_like", "like", low=_low, high=_high)
    if "rand" not in _stem:
        _add("creation", f"new_{_stem}", "like shape", low=_low, high=_high, allocates=True)
_add("creation", "full", "shape fill_value", allocates=True)
_add("creation", "full_like", "like fill_value")
_add("creation", "new_full", "like shape fill_value", allocates=True)
_add("creation", "eye hann_window hamming_window", "shape", low=0, high=1, allocates=True)
_add("creation", "randperm triu_indices tril_indices", "shape", low=0, dtype="int64", allocates=True)
_add("creation", "randint", "shape", dtype="int64", allocates=True)
_add("progression", "arange range", "start end step", allocates=True)
_add("progression", "linspace", "start end steps", allocates=True)

# Of the family "view", those whose result never shares its operand's memory.
COPYING_VIEWS = frozenset(
    "clone repeat tile repeat_interleave interpolate gather index_select take take_along_dim sort flip roll unique "
    "fftshift diag".split()
)
# NumPy arrays, lists or strings have these methods too, so calling one does not show that a value is a tensor.
SHARED_METHODS = frozenset(
    "sum mean std var max min any all clip round reshape transpose flatten ravel squeeze cumsum cumprod prod dot "
    "trace diagonal repeat sort split item tolist argmax argmin argsort nonzero swapaxes take fill conj real imag "
    "copy add unique median quantile".split()
)


def spellings(name: str) -> list[str]:
    return [spelling for spelling, op in _CANONICAL.items() if op == name]
