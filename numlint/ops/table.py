"""The operation table. Only what is listed here is understood by the analysis, or ever run by confirmation."""

from __future__ import annotations

import builtins
import math
import operator
from functools import partial
from math import inf

from numlint.model.versions import ATAN2_CHANGE, CLAMP_CHANGE
from numlint.ops import scalar
from numlint.ops.autocast import Autocast
from numlint.ops.operation import Family, Kink, Operation
from numlint.ops.scalar import total

NAMESPACES = frozenset({"torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.fft"})
# The other keywords by which torch's functions take the table's parameters.
_KEYWORD_ALIASES = {
    "input": "self A a x x1 input1 logits log_probs tensor s",
    "other": "exponent b y x2 mat2 vec vec2 tensor weight",
    "target": "targets",
    "dim": "axis dims dim0 axis0 start_dim dimension source",
    "dim1": "axis1",
    "shape": "size sizes repeats dims normalized_shape num_groups window_length n row high",
    "like": "input",
    "sections": "chunks split_size split_size_or_sections",
    "n": "s n_fft",
    "index": "indices input",
    "src": "source",
    "value": "fill_value src",
    "diagonal": "offset",
    "training": "train",
    "p": "ord",
    "keepdim": "keepdims",
    "min": "other",
    "max": "other",
}
# NumPy arrays, lists or strings have these methods too, so calling one does not show that a value is a tensor.
SHARED_METHODS = frozenset(
    "sum mean std var max min any all clip round reshape transpose flatten ravel squeeze cumsum cumprod prod dot "
    "trace diagonal repeat sort split item tolist argmax argmin argsort nonzero swapaxes take fill conj real imag "
    "copy add unique median quantile".split()
)

_POOL = "input kernel_size stride padding ceil_mode count_include_pad"
_WEIGHTED_LOSS = "input target weight size_average reduce reduction"
_PAIR_LOSS = "input input2 target margin size_average reduce reduction"
_STATISTICS = "input running_mean running_var weight bias"
_REDUCTION = "input dim keepdim"
_BINARY = "input other"
_LOSS = "input target size_average reduce reduction"

_curve = partial(Operation, Family.POINTWISE, signature="input", slope=1, dtype="float")
_boolean = partial(Operation, low=0, high=1, dtype="bool")
_loss = partial(Operation, Family.OTHER, low=0, is_loss=True, autocast=Autocast.FLOAT32)
_error = partial(Operation, Family.DISTANCE, low=0, is_loss=True, autocast=Autocast.FLOAT32)
_special = partial(Operation, Family.OTHER, dtype="float")
_with_pole = partial(_special, domain=(0.0, inf), singular=(0.0,))
_polynomial = partial(_special, "input n", multiplies=True)
_matrix = partial(Operation, Family.OTHER, needs_full_rank=True, autocast=Autocast.FLOAT32_ON_CPU)


class Op:
    """Each attribute is one operation, under its name in torch."""

    log = _curve(
        function=total(math.log, {0: -inf}),
        domain=(0.0, inf),
        singular=(0.0,),
        is_logarithm=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    log2 = _curve(
        function=total(math.log2, {0: -inf}),
        domain=(0.0, inf),
        singular=(0.0,),
        is_logarithm=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    log10 = _curve(
        function=total(math.log10, {0: -inf}),
        domain=(0.0, inf),
        singular=(0.0,),
        is_logarithm=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    log1p = _curve(
        function=total(math.log1p, {-1: -inf}),
        domain=(-1.0, inf),
        singular=(-1.0,),
        is_logarithm=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    logit = _curve(
        function=scalar.logit, signature="input eps", domain=(0.0, 1.0), singular=(0.0, 1.0), is_logarithm=True
    )
    sqrt = _curve(function=total(math.sqrt), low=0, domain=(0.0, inf), singular=(0.0,), takes_root=True)
    rsqrt = _curve(
        function=total(lambda x: 1 / math.sqrt(x), {0: inf}),
        low=0,
        slope=-1,
        domain=(0.0, inf),
        singular=(0.0,),
        takes_root=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    reciprocal = _curve(
        function=lambda x: scalar.divide(1, x),
        slope=0,
        singular=(0.0,),
        divides=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    exp = _curve(function=scalar.exp, growth=scalar.exp, low=0, autocast=Autocast.FLOAT32_ON_CUDA)
    exp2 = _curve(function=total(math.exp2), growth=total(math.exp2), low=0)
    expm1 = _curve(function=total(math.expm1), growth=scalar.exp, low=-1, autocast=Autocast.FLOAT32_ON_CUDA)
    acos = _curve(
        function=total(math.acos),
        low=0,
        high=math.pi,
        slope=-1,
        domain=(-1.0, 1.0),
        singular=(-1.0, 1.0),
        autocast=Autocast.FLOAT32_ON_CUDA,
        aliases="arccos",
    )
    asin = _curve(
        function=total(math.asin),
        low=-math.pi / 2,
        high=math.pi / 2,
        domain=(-1.0, 1.0),
        singular=(-1.0, 1.0),
        autocast=Autocast.FLOAT32_ON_CUDA,
        aliases="arcsin",
    )
    atanh = _curve(
        function=total(math.atanh, {-1: -inf, 1: inf}), domain=(-1.0, 1.0), singular=(-1.0, 1.0), aliases="arctanh"
    )
    acosh = _curve(function=total(math.acosh), low=0, domain=(1.0, inf), singular=(1.0,), aliases="arccosh")
    asinh = _curve(function=math.asinh, aliases="arcsinh")
    atan = _curve(function=math.atan, low=-math.pi / 2, high=math.pi / 2, aliases="arctan")
    sin = _curve(function=total(math.sin), low=-1, high=1, slope=0)
    cos = _curve(function=total(math.cos), low=-1, high=1, slope=0)
    tan = _curve(function=total(math.tan), slope=0, autocast=Autocast.FLOAT32_ON_CUDA)
    sinh = _curve(
        function=lambda x: math.copysign(total(math.sinh)(x), x), growth=scalar.cosh, autocast=Autocast.FLOAT32_ON_CUDA
    )
    cosh = _curve(
        function=scalar.cosh, growth=scalar.cosh, low=1, slope=0, turns=(0.0,), autocast=Autocast.FLOAT32_ON_CUDA
    )
    erf = _curve(function=math.erf, low=-1, high=1)
    erfc = _curve(function=math.erfc, low=0, high=2, slope=-1)
    erfinv = _curve(
        function=scalar.erfinv,
        domain=(-1.0, 1.0),
        singular=(-1.0, 1.0),
        is_rough=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    ndtr = _curve(function=scalar.ndtr, low=0, high=1, is_rough=True, saturates=True)
    ndtri = _curve(function=scalar.ndtri, domain=(0.0, 1.0), singular=(0.0, 1.0), is_rough=True)
    # These two have a pole at every negative whole number too. `slope` and `turns` hold above 0.
    lgamma = _curve(
        function=scalar.lgamma, slope=0, turns=(1.4616321449683623,), singular=(0.0,), is_rough=True, aliases="gammaln"
    )
    digamma = _curve(function=scalar.digamma, singular=(0.0,), is_rough=True, aliases="psi")
    sinc = _curve(function=scalar.sinc, low=-0.22, high=1, slope=0, is_rough=True, kink=Kink.ZERO)
    tanh = _curve(function=math.tanh, low=-1, high=1, saturates=True)
    sigmoid = _curve(function=scalar.sigmoid, low=0, high=1, saturates=True, aliases="expit")
    softplus = _curve(
        function=scalar.softplus,
        signature="input beta threshold",
        low=0,
        saturates=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    logsigmoid = _curve(function=lambda x: -scalar.softplus(-x), high=0)
    elu = _curve(function=scalar.elu, signature="input alpha inplace", low=-1, saturates=True)
    selu = _curve(function=scalar.selu, signature="input inplace")
    hardtanh = _curve(function=scalar.hardtanh, signature="input min_val max_val inplace", dtype=None, is_exact=True)
    hardsigmoid = _curve(
        function=lambda x: scalar.hardtanh(x / 6 + 0.5, 0, 1),
        signature="input inplace",
        low=0,
        high=1,
        is_rough=True,
        saturates=True,
    )
    softsign = _curve(function=scalar.softsign, low=-1, high=1)
    rad2deg = _curve(function=math.degrees)
    deg2rad = _curve(function=math.radians)
    neg = _curve(function=operator.neg, dtype=None, slope=-1, is_exact=True, aliases="negative")
    sign = _curve(function=scalar.sign, low=-1, high=1, dtype=None, is_exact=True, stops_gradient=True, aliases="sgn")
    floor = _curve(function=scalar.floor, dtype=None, is_exact=True, stops_gradient=True)
    ceil = _curve(function=lambda x: -scalar.floor(-x), dtype=None, is_exact=True, stops_gradient=True)
    trunc = _curve(function=scalar.trunc, dtype=None, is_exact=True, stops_gradient=True, aliases="fix")
    frac = _curve(function=lambda x: x - scalar.trunc(x), low=-1, high=1, slope=0, is_exact=True)
    round = _curve(
        function=lambda x: float(round(x)) if math.isfinite(x) else x, dtype=None, is_exact=True, stops_gradient=True
    )
    relu = _curve(function=lambda x: max(x, 0.0), signature="input inplace", low=0, dtype=None, is_exact=True)
    relu6 = _curve(function=lambda x: min(max(x, 0.0), 6.0), signature="input inplace", low=0, high=6, is_exact=True)

    abs = Operation(Family.EVEN, function=builtins.abs, low=0, is_exact=True, aliases="absolute")
    square = Operation(Family.EVEN, function=lambda x: x * x, low=0, is_exact=True, autocast=Autocast.FLOAT32_ON_CUDA)

    add = Operation(Family.ARITHMETIC, _BINARY, operator.add)
    sub = Operation(Family.ARITHMETIC, _BINARY, operator.sub, aliases="subtract")
    mul = Operation(Family.ARITHMETIC, _BINARY, operator.mul, aliases="multiply")
    div = Operation(
        Family.ARITHMETIC,
        _BINARY,
        scalar.divide,
        dtype="float",
        singular=(0.0,),
        critical=1,
        divides=True,
        aliases="divide true_divide",
    )
    floor_divide = Operation(
        Family.ARITHMETIC,
        _BINARY,
        lambda a, b: scalar.floor(scalar.divide(a, b)),
        singular=(0.0,),
        critical=1,
        divides=True,
    )

    pow = Operation(
        Family.POWER,
        _BINARY,
        scalar.power,
        singular=(0.0,),
        kink=Kink.ZERO,  # for an exponent between 1 and 2
        takes_root=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
        aliases="float_power",
    )

    maximum = Operation(Family.BOUND, "input min", aliases="fmax")
    minimum = Operation(Family.BOUND, "input max", aliases="fmin")
    clamp = Operation(Family.BOUND, "input min max", mended_in=CLAMP_CHANGE, aliases="clip")
    clamp_min = Operation(Family.BOUND, "input min", mended_in=CLAMP_CHANGE)
    clamp_max = Operation(Family.BOUND, "input max", mended_in=CLAMP_CHANGE)

    hypot = Operation(Family.HYPOT, _BINARY, math.hypot, low=0, singular=(0.0,), takes_root=True)

    eq = _boolean(Family.COMPARISON, _BINARY, operator.eq)
    ne = _boolean(Family.COMPARISON, _BINARY, operator.ne, aliases="not_equal")
    lt = _boolean(Family.COMPARISON, _BINARY, operator.lt, aliases="less")
    le = _boolean(Family.COMPARISON, _BINARY, operator.le, aliases="less_equal")
    gt = _boolean(Family.COMPARISON, _BINARY, operator.gt, aliases="greater")
    ge = _boolean(Family.COMPARISON, _BINARY, operator.ge, aliases="greater_equal")
    isclose = _boolean(Family.COMPARISON, _BINARY, operator.eq)
    allclose = _boolean(Family.COMPARISON, _BINARY, operator.eq)
    equal = _boolean(Family.COMPARISON, _BINARY, operator.eq)

    isnan = _boolean(Family.TEST, function=math.isnan)
    isinf = _boolean(Family.TEST, function=math.isinf)
    isneginf = _boolean(Family.TEST, function=math.isinf)
    isposinf = _boolean(Family.TEST, function=math.isinf)
    isfinite = _boolean(Family.TEST, function=math.isfinite)
    logical_not = _boolean(Family.TEST, function=operator.not_, aliases="bitwise_not")

    logical_and = _boolean(Family.LOGIC, _BINARY, builtins.min, aliases="bitwise_and")
    logical_or = _boolean(Family.LOGIC, _BINARY, builtins.max, aliases="bitwise_or")
    logical_xor = _boolean(Family.LOGIC, _BINARY, aliases="bitwise_xor")

    where = Operation(Family.CHOICE, "condition input other")
    masked_fill = Operation(Family.CHOICE, "input mask value")

    nan_to_num = Operation(Family.REPAIR, "input nan posinf neginf")

    sum = Operation(Family.SUM, _REDUCTION, autocast=Autocast.FLOAT32_ON_CUDA, aliases="nansum")
    cumsum = Operation(Family.SUM, "input dim", autocast=Autocast.FLOAT32_ON_CUDA)
    count_nonzero = Operation(Family.SUM, "input dim")
    trace = Operation(Family.SUM, autocast=Autocast.FLOAT32_ON_CPU)

    mean = Operation(Family.MEAN, _REDUCTION, aliases="nanmean")
    median = Operation(Family.MEAN, _REDUCTION, aliases="nanmedian")
    quantile = Operation(Family.MEAN, "input q dim keepdim", autocast=Autocast.FLOAT32_ON_CPU)
    avg_pool1d = Operation(Family.MEAN, _POOL)
    avg_pool2d = Operation(Family.MEAN, f"{_POOL} divisor_override")
    avg_pool3d = Operation(Family.MEAN, f"{_POOL} divisor_override", autocast=Autocast.FLOAT32_ON_CPU)
    adaptive_avg_pool1d = Operation(Family.MEAN, "input output_size", allocates=True)
    adaptive_avg_pool2d = Operation(Family.MEAN, "input output_size", allocates=True)
    adaptive_avg_pool3d = Operation(Family.MEAN, "input output_size", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)

    max = Operation(Family.EXTREME, _REDUCTION)
    amax = Operation(Family.EXTREME, _REDUCTION)
    min = Operation(Family.EXTREME, _REDUCTION)
    amin = Operation(Family.EXTREME, _REDUCTION)
    aminmax = Operation(Family.EXTREME)
    any = _boolean(Family.EXTREME, _REDUCTION, gives_positions=True)
    all = _boolean(Family.EXTREME, _REDUCTION, gives_positions=True)
    topk = Operation(Family.EXTREME, "input k dim")
    kthvalue = Operation(Family.EXTREME, "input k dim")
    max_pool1d = Operation(Family.EXTREME, "input kernel_size stride padding")
    max_pool2d = Operation(Family.EXTREME, "input kernel_size stride padding")
    max_pool3d = Operation(Family.EXTREME, "input kernel_size stride padding", autocast=Autocast.FLOAT32_ON_CPU)

    prod = Operation(Family.PRODUCT, "input dim", multiplies=True, autocast=Autocast.FLOAT32)
    cumprod = Operation(Family.PRODUCT, "input dim", multiplies=True, autocast=Autocast.FLOAT32_ON_CUDA)

    norm = Operation(
        Family.NORM,
        "input p dim keepdim",
        low=0,
        dtype="float",
        kink=Kink.ZERO,
        takes_root=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    vector_norm = Operation(
        Family.NORM,
        "input p dim keepdim",
        low=0,
        dtype="float",
        kink=Kink.ZERO,
        takes_root=True,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )
    matrix_norm = Operation(
        Family.NORM, "input p dim keepdim", low=0, dtype="float", kink=Kink.ZERO, autocast=Autocast.FLOAT32_ON_CUDA
    )

    var = Operation(Family.SPREAD, "input dim unbiased keepdim", low=0, dtype="float")
    std = Operation(Family.SPREAD, "input dim unbiased keepdim", low=0, dtype="float", kink=Kink.ZERO)

    cdist = Operation(Family.DISTANCE, "input other p", low=0, dtype="float", autocast=Autocast.FLOAT32)
    dist = Operation(
        Family.DISTANCE, "input other p", low=0, dtype="float", kink=Kink.ZERO, autocast=Autocast.FLOAT32_ON_CUDA
    )
    pdist = Operation(Family.DISTANCE, "input p", low=0, dtype="float", autocast=Autocast.FLOAT32_ON_CUDA)
    huber_loss = _error("input target reduction delta")
    mse_loss = _error(_LOSS)
    l1_loss = _error(_LOSS)
    smooth_l1_loss = _error(_LOSS)

    softmax = Operation(Family.SOFTMAX, "input dim", low=0, high=1, dtype="float", autocast=Autocast.FLOAT32_ON_CUDA)
    log_softmax = Operation(Family.SOFTMAX, "input dim", high=0, dtype="float", autocast=Autocast.FLOAT32_ON_CUDA)
    gumbel_softmax = Operation(
        Family.SOFTMAX, "input tau hard eps dim", low=0, high=1, dtype="float", autocast=Autocast.FLOAT32_ON_CUDA
    )

    normalize = Operation(
        Family.NORMALIZE,
        "input p dim eps",
        low=-1,
        high=1,
        dtype="float",
        kink=Kink.ZERO,
        autocast=Autocast.FLOAT32_ON_CUDA,
    )

    cosine_similarity = Operation(
        Family.COSINE, "input other dim eps", dtype="float", kink=Kink.ZERO, autocast=Autocast.FLOAT32_ON_CUDA
    )

    matmul = Operation(Family.CONTRACTION, _BINARY, autocast=Autocast.HALF)
    mm = Operation(Family.CONTRACTION, _BINARY, autocast=Autocast.HALF)
    bmm = Operation(Family.CONTRACTION, _BINARY, autocast=Autocast.HALF)
    mv = Operation(Family.CONTRACTION, _BINARY, autocast=Autocast.HALF_ON_CUDA)
    dot = Operation(Family.CONTRACTION, _BINARY)
    inner = Operation(Family.CONTRACTION, _BINARY)
    outer = Operation(Family.CONTRACTION, _BINARY, aliases="ger")
    tensordot = Operation(Family.CONTRACTION, _BINARY)
    vecdot = Operation(Family.CONTRACTION, _BINARY, autocast=Autocast.HALF)
    cross = Operation(Family.CONTRACTION, _BINARY)
    linear = Operation(Family.CONTRACTION, "input other bias", autocast=Autocast.HALF)
    conv1d = Operation(Family.CONTRACTION, "input other bias stride padding", allocates=True, autocast=Autocast.HALF)
    conv2d = Operation(Family.CONTRACTION, "input other bias stride padding", allocates=True, autocast=Autocast.HALF)
    conv3d = Operation(Family.CONTRACTION, "input other bias stride padding", allocates=True, autocast=Autocast.HALF)
    einsum = Operation(Family.CONTRACTION, "equation", autocast=Autocast.HALF)

    addmm = Operation(Family.ACCUMULATED_PRODUCT, "input mat1 mat2", autocast=Autocast.HALF)
    baddbmm = Operation(Family.ACCUMULATED_PRODUCT, "input batch1 batch2", autocast=Autocast.HALF)

    det = Operation(Family.DETERMINANT, kink=Kink.LOW_RANK)

    rfft = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    irfft = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    fft = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    ifft = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    rfft2 = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    irfft2 = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    fft2 = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    ifft2 = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    fftn = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    ifftn = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    rfftn = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    irfftn = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    stft = Operation(Family.LINEAR_MAP, "input n", allocates=True, autocast=Autocast.FLOAT32_ON_CPU)
    view_as_real = Operation(Family.LINEAR_MAP, shares_memory=True)
    view_as_complex = Operation(Family.LINEAR_MAP, autocast=Autocast.FLOAT32_ON_CPU, shares_memory=True)
    real = Operation(Family.LINEAR_MAP)
    imag = Operation(Family.LINEAR_MAP)
    conj = Operation(Family.LINEAR_MAP, shares_memory=True)
    complex = Operation(Family.LINEAR_MAP, "real imag")
    diff = Operation(Family.LINEAR_MAP)
    gelu = Operation(Family.LINEAR_MAP, low=-0.18)
    silu = Operation(Family.LINEAR_MAP, low=-0.29)
    mish = Operation(Family.LINEAR_MAP, low=-0.32, kink=Kink.LARGE)
    leaky_relu = Operation(Family.LINEAR_MAP, "input negative_slope inplace")
    hardswish = Operation(Family.LINEAR_MAP, low=-0.38)

    scatter_add = Operation(Family.SCATTER, "input dim index src")
    index_add = Operation(Family.SCATTER, "input dim index src")
    scatter = Operation(Family.SCATTER, "input dim index src")
    index_copy = Operation(Family.SCATTER, "input dim index src")
    scatter_reduce = Operation(Family.SCATTER, "input dim index src")

    bincount = Operation(Family.COUNTS, "input weights minlength", low=0, dtype="int64", allocates=True)
    histc = Operation(Family.COUNTS, "input bins", low=0, allocates=True)
    one_hot = Operation(Family.COUNTS, "input num_classes", low=0, high=1, dtype="int64", allocates=True)

    view = Operation(Family.VIEW, "input shape", allocates=True)
    reshape = Operation(Family.VIEW, "input shape", allocates=True)
    expand = Operation(Family.VIEW, "input shape", allocates=True)
    repeat = Operation(Family.VIEW, "input shape", copies=True, allocates=True)
    tile = Operation(Family.VIEW, "input shape", copies=True, allocates=True)
    broadcast_to = Operation(Family.VIEW, "input shape", allocates=True)
    repeat_interleave = Operation(Family.VIEW, "input repeats dim", copies=True, allocates=True)
    interpolate = Operation(
        Family.VIEW, "input size scale_factor mode", copies=True, allocates=True, autocast=Autocast.FLOAT32_ON_CUDA
    )
    view_as = Operation(Family.VIEW, _BINARY)
    reshape_as = Operation(Family.VIEW, _BINARY)
    expand_as = Operation(Family.VIEW, _BINARY)
    squeeze = Operation(Family.VIEW, "input dim")
    unsqueeze = Operation(Family.VIEW, "input dim")
    flatten = Operation(Family.VIEW, "input dim")
    unflatten = Operation(Family.VIEW, "input dim")
    unbind = Operation(Family.VIEW, "input dim")
    sort = Operation(Family.VIEW, "input dim", copies=True)
    flip = Operation(Family.VIEW, "input dim", copies=True)
    transpose = Operation(Family.VIEW, "input dim dim1", aliases="swapaxes swapdims")
    permute = Operation(Family.VIEW, "input dim")
    movedim = Operation(Family.VIEW, "input dim", aliases="moveaxis")
    t = Operation(Family.VIEW)
    contiguous = Operation(Family.VIEW)
    clone = Operation(Family.VIEW, copies=True)
    ravel = Operation(Family.VIEW)
    detach = Operation(Family.VIEW, stops_gradient=True)
    cpu = Operation(Family.VIEW)
    cuda = Operation(Family.VIEW)
    requires_grad = Operation(Family.VIEW)
    atleast_1d = Operation(Family.VIEW)
    atleast_2d = Operation(Family.VIEW)
    roll = Operation(Family.VIEW, copies=True)
    unique = Operation(Family.VIEW, copies=True, takes_part=True)
    unique_consecutive = Operation(Family.VIEW, copies=True, takes_part=True)
    fftshift = Operation(Family.VIEW, copies=True)
    dropout = Operation(Family.VIEW, "input p training")
    dropout1d = Operation(Family.VIEW, "input p training")
    dropout2d = Operation(Family.VIEW, "input p training")
    dropout3d = Operation(Family.VIEW, "input p training")
    rearrange = Operation(Family.VIEW, "input pattern", allocates=True)
    chunk = Operation(Family.VIEW, "input sections dim")
    split = Operation(Family.VIEW, "input sections dim")
    tensor_split = Operation(Family.VIEW, "input sections dim")
    narrow = Operation(Family.VIEW, "input dim start length", takes_part=True)
    select = Operation(Family.VIEW, "input dim", takes_part=True)
    unfold = Operation(Family.VIEW, "input dim size step", takes_part=True)
    diagonal = Operation(Family.VIEW, takes_part=True)
    diag = Operation(Family.VIEW, copies=True, takes_part=True)
    gather = Operation(Family.VIEW, "input dim index", copies=True, takes_part=True)
    index_select = Operation(Family.VIEW, "input dim index", copies=True, takes_part=True)
    take_along_dim = Operation(Family.VIEW, "input index dim", copies=True, takes_part=True)
    take = Operation(Family.VIEW, "input index", copies=True, takes_part=True)

    masked_select = Operation(Family.SELECTION, "input mask")

    cat = Operation(Family.JOIN, "tensors dim", aliases="concat concatenate")
    stack = Operation(Family.JOIN, "tensors dim")
    hstack = Operation(Family.JOIN, "tensors")
    vstack = Operation(Family.JOIN, "tensors", aliases="row_stack")

    pad = Operation(Family.PADDING, "input pad mode value", allocates=True)
    tril = Operation(Family.PADDING, "input diagonal")
    triu = Operation(Family.PADDING, "input diagonal")
    diag_embed = Operation(Family.PADDING, "input diagonal")
    fill_diagonal = Operation(Family.PADDING, "input value")
    index_fill = Operation(Family.PADDING, "input dim index value")

    fill = Operation(Family.OVERWRITE, "input value")
    copy = Operation(Family.OVERWRITE, "input value")
    zero = Operation(Family.OVERWRITE)

    to = Operation(Family.CAST, "input dtype")
    type = Operation(Family.CAST, "input dtype")
    type_as = Operation(Family.CAST, _BINARY)
    bool = Operation(Family.CAST, stops_gradient=True)
    byte = Operation(Family.CAST)
    char = Operation(Family.CAST)
    short = Operation(Family.CAST)
    int = Operation(Family.CAST, stops_gradient=True)
    long = Operation(Family.CAST, stops_gradient=True)
    half = Operation(Family.CAST)
    bfloat16 = Operation(Family.CAST)
    float = Operation(Family.CAST)
    double = Operation(Family.CAST)
    tensor = Operation(Family.CAST, "input dtype", stops_gradient=True)
    as_tensor = Operation(Family.CAST, "input dtype")
    scalar_tensor = Operation(Family.CAST, "input dtype")
    new_tensor = Operation(Family.CAST, "like input")
    item = Operation(Family.CAST, stops_gradient=True)
    tolist = Operation(Family.CAST, stops_gradient=True)

    size = Operation(Family.SIZE, "input dim", low=0)
    numel = Operation(Family.SIZE, low=0, aliases="nelement")
    len = Operation(Family.SIZE, low=0)
    dim = Operation(Family.SIZE, low=0, aliases="ndimension")
    shape = Operation(Family.SIZE, low=0)
    ndim = Operation(Family.SIZE, low=0)

    zeros = Operation(Family.CREATION, "shape", low=0, high=0, allocates=True)
    zeros_like = Operation(Family.CREATION, "like", low=0, high=0)
    new_zeros = Operation(Family.CREATION, "like shape", low=0, high=0, allocates=True)
    ones = Operation(Family.CREATION, "shape", low=1, high=1, allocates=True)
    ones_like = Operation(Family.CREATION, "like", low=1, high=1)
    new_ones = Operation(Family.CREATION, "like shape", low=1, high=1, allocates=True)
    empty = Operation(Family.CREATION, "shape", allocates=True)
    empty_like = Operation(Family.CREATION, "like")
    new_empty = Operation(Family.CREATION, "like shape", allocates=True)
    rand = Operation(Family.CREATION, "shape", low=0, high=1, allocates=True)
    rand_like = Operation(Family.CREATION, "like", low=0, high=1)
    randn = Operation(Family.CREATION, "shape", allocates=True)
    randn_like = Operation(Family.CREATION, "like")
    full = Operation(Family.CREATION, "shape fill_value", allocates=True)
    full_like = Operation(Family.CREATION, "like fill_value")
    new_full = Operation(Family.CREATION, "like shape fill_value", allocates=True)
    eye = Operation(Family.CREATION, "shape", low=0, high=1, allocates=True)
    hann_window = Operation(Family.CREATION, "shape", low=0, high=1, allocates=True)
    hamming_window = Operation(Family.CREATION, "shape", low=0, high=1, allocates=True)
    randperm = Operation(Family.CREATION, "shape", low=0, dtype="int64", allocates=True)
    triu_indices = Operation(Family.CREATION, "shape", low=0, dtype="int64", allocates=True)
    tril_indices = Operation(Family.CREATION, "shape", low=0, dtype="int64", allocates=True)
    randint = Operation(Family.CREATION, "shape", dtype="int64", allocates=True)

    arange = Operation(Family.PROGRESSION, "start end step", allocates=True)
    range = Operation(Family.PROGRESSION, "start end step", allocates=True)
    linspace = Operation(Family.PROGRESSION, "start end steps", allocates=True)

    xlogy = _with_pole(_BINARY, critical=1, is_logarithm=True)
    xlog1py = _special(_BINARY, domain=(-1.0, inf), singular=(-1.0,), critical=1, is_logarithm=True)
    entr = _with_pole(high=0.37, is_logarithm=True)
    atan2 = _special(_BINARY, low=-math.pi, high=math.pi, kink=Kink.ZERO, mended_in=ATAN2_CHANGE, aliases="arctan2")
    angle = _special(low=-math.pi, high=math.pi, kink=Kink.ZERO)
    remainder = Operation(Family.OTHER, _BINARY, singular=(0.0,), critical=1, divides=True)
    fmod = Operation(Family.OTHER, _BINARY, singular=(0.0,), critical=1, divides=True)
    logaddexp = Operation(Family.OTHER, _BINARY, kink=Kink.LARGE)
    logaddexp2 = Operation(Family.OTHER, _BINARY, kink=Kink.LARGE)
    lerp = Operation(Family.OTHER, "input end weight")
    addcmul = Operation(Family.OTHER, "input tensor1 tensor2 value")
    addcdiv = Operation(Family.OTHER, "input tensor1 tensor2 value", singular=(0.0,), critical=2, divides=True)
    copysign = Operation(Family.OTHER, _BINARY, kink=Kink.ZERO)
    ldexp = _special(_BINARY, critical=1, growth=total(math.exp2))

    polygamma = _special("n input", singular=(0.0,), critical=1)
    mvlgamma = _with_pole("input p", aliases="multigammaln")
    igamma = _special(_BINARY, low=0, high=1, domain=(0.0, inf), aliases="gammainc")
    igammac = _special(_BINARY, low=0, high=1, domain=(0.0, inf), aliases="gammaincc")
    zeta = _special(_BINARY, domain=(1.0, inf), singular=(1.0,))
    bessel_y0 = _with_pole(high=0.53)
    bessel_y1 = _with_pole(high=0.42)
    modified_bessel_k0 = _with_pole(low=0)
    modified_bessel_k1 = _with_pole(low=0)
    scaled_modified_bessel_k0 = _with_pole(low=0)
    scaled_modified_bessel_k1 = _with_pole(low=0)
    i0 = _special(low=0.99, growth=scalar.cosh, aliases="modified_bessel_i0")
    i1 = _special(growth=scalar.cosh, aliases="modified_bessel_i1")
    erfcx = _special(low=0, growth=lambda x: scalar.exp(x * x) if x < 0 else 1.0)

    chebyshev_polynomial_t = _polynomial()
    chebyshev_polynomial_u = _polynomial()
    chebyshev_polynomial_v = _polynomial()
    chebyshev_polynomial_w = _polynomial()
    shifted_chebyshev_polynomial_t = _polynomial()
    shifted_chebyshev_polynomial_u = _polynomial()
    shifted_chebyshev_polynomial_v = _polynomial()
    shifted_chebyshev_polynomial_w = _polynomial()
    hermite_polynomial_h = _polynomial()
    hermite_polynomial_he = _polynomial()
    laguerre_polynomial_l = _polynomial()
    legendre_polynomial_p = _polynomial()
    matrix_power = Operation(Family.OTHER, "input n", multiplies=True)
    vander = Operation(Family.OTHER, multiplies=True, allocates=True)
    householder_product = Operation(Family.OTHER, multiplies=True, aliases="orgqr")
    ormqr = Operation(Family.OTHER, multiplies=True)
    matrix_exp = Operation(Family.OTHER, growth=scalar.exp)

    isin = _boolean(Family.OTHER, "elements test_elements")
    argmax = Operation(Family.OTHER, low=0, dtype="int64", gives_positions=True)
    argmin = Operation(Family.OTHER, low=0, dtype="int64", gives_positions=True)
    argsort = Operation(Family.OTHER, low=0, dtype="int64", gives_positions=True)
    nonzero = Operation(Family.OTHER, low=0, dtype="int64", gives_positions=True)
    argwhere = Operation(Family.OTHER, low=0, dtype="int64")
    multinomial = Operation(Family.OTHER, "input num_samples replacement", low=0, dtype="int64", refuses=True)
    bucketize = Operation(Family.OTHER, low=0, dtype="int64", gives_positions=True)
    searchsorted = Operation(Family.OTHER, "sorted_sequence input", low=0, dtype="int64", gives_positions=True)
    logsumexp = _special(_REDUCTION, autocast=Autocast.FLOAT32_ON_CUDA)
    logcumsumexp = _special("input dim")
    var_mean = Operation(Family.OTHER, "input dim unbiased keepdim")
    std_mean = Operation(Family.OTHER, "input dim unbiased keepdim", kink=Kink.ZERO)
    cov = Operation(Family.OTHER)
    corrcoef = Operation(Family.OTHER, low=-1, high=1)

    logdet = Operation(Family.OTHER, needs_full_rank=True)
    slogdet = Operation(Family.OTHER, needs_full_rank=True)
    cond = _matrix(low=0)
    svd = _matrix()
    svd_lowrank = _matrix()
    pca_lowrank = _matrix()
    eigh = _matrix()
    eig = _matrix()
    qr = _matrix()
    lu = _matrix()
    lu_factor = _matrix(refuses=True)
    lu_factor_ex = _matrix()
    cholesky = _matrix("input upper", refuses=True)
    cholesky_ex = _matrix()
    inverse = _matrix(refuses=True)
    inv = _matrix(refuses=True)
    inv_ex = _matrix()
    solve = _matrix(refuses=True)
    solve_ex = _matrix()
    solve_triangular = _matrix()
    triangular_solve = _matrix("input A", critical=1)
    cholesky_solve = _matrix("input input2", critical=1)
    lu_solve = _matrix("LU")
    ldl_solve = _matrix("LD")
    eigvalsh = Operation(Family.OTHER, kink=Kink.LOW_RANK, autocast=Autocast.FLOAT32_ON_CPU)
    eigvals = Operation(Family.OTHER, kink=Kink.LOW_RANK, autocast=Autocast.FLOAT32_ON_CPU)
    svdvals = Operation(Family.OTHER, low=0, kink=Kink.LOW_RANK, autocast=Autocast.FLOAT32_ON_CPU)
    pinv = Operation(Family.OTHER)
    pinverse = Operation(Family.OTHER, autocast=Autocast.FLOAT32_ON_CPU)
    lstsq = Operation(Family.OTHER, autocast=Autocast.FLOAT32_ON_CPU)

    pairwise_distance = Operation(Family.OTHER, low=0, autocast=Autocast.FLOAT32_ON_CUDA)
    renorm = Operation(Family.OTHER, "input p dim maxnorm", kink=Kink.ZERO, autocast=Autocast.FLOAT32_ON_CUDA)
    lp_pool1d = Operation(Family.OTHER, "input norm_type kernel_size stride", kink=Kink.ZERO)
    lp_pool2d = Operation(Family.OTHER, "input norm_type kernel_size stride", kink=Kink.ZERO)
    lp_pool3d = Operation(Family.OTHER, "input norm_type kernel_size stride", kink=Kink.ZERO)
    meshgrid = Operation(Family.OTHER, "tensors", shares_memory=True)
    broadcast_tensors = Operation(Family.OTHER, "tensors", shares_memory=True)
    grid_sample = Operation(Family.OTHER, "input grid mode", autocast=Autocast.FLOAT32_ON_CPU)
    affine_grid = Operation(Family.OTHER, "theta")
    glu = Operation(Family.OTHER)
    polar = Operation(Family.OTHER, "abs angle", autocast=Autocast.FLOAT32_ON_CPU)
    layer_norm = Operation(Family.OTHER, "input shape weight bias eps", autocast=Autocast.FLOAT32_ON_CUDA)
    group_norm = Operation(Family.OTHER, "input shape weight bias eps", autocast=Autocast.FLOAT32_ON_CUDA)
    rms_norm = Operation(Family.OTHER, "input shape weight eps", autocast=Autocast.FLOAT32_ON_CUDA)
    batch_norm = Operation(Family.OTHER, f"{_STATISTICS} training momentum eps", refuses=True)
    instance_norm = Operation(Family.OTHER, f"{_STATISTICS} use_input_stats momentum eps", refuses=True)
    embedding = Operation(Family.OTHER, "index weight")
    scaled_dot_product_attention = Operation(
        Family.OTHER, "query key value attn_mask dropout_p", autocast=Autocast.HALF
    )

    kl_div = _loss(f"{_LOSS} log_target", low=-inf)
    cross_entropy = _loss("input target weight size_average ignore_index reduce reduction label_smoothing")
    nll_loss = _loss("input target weight size_average ignore_index reduce reduction", low=-inf)
    binary_cross_entropy = _loss(_WEIGHTED_LOSS, autocast=Autocast.FLOAT32_ON_CPU)
    binary_cross_entropy_with_logits = _loss(f"{_WEIGHTED_LOSS} pos_weight")
    ctc_loss = _loss(
        "input target input_lengths target_lengths blank reduction zero_infinity", autocast=Autocast.FLOAT32_ON_CPU
    )
    gaussian_nll_loss = _loss(
        "input target var full eps reduction", low=-inf, refuses=True, autocast=Autocast.UNCHANGED
    )
    poisson_nll_loss = _loss(
        "input target log_input full size_average eps reduce reduction", low=-inf, growth=scalar.exp
    )
    soft_margin_loss = _loss(_LOSS, growth=scalar.cosh)
    multilabel_margin_loss = _loss(_LOSS)
    multilabel_soft_margin_loss = _loss(_WEIGHTED_LOSS, low=-inf, autocast=Autocast.UNCHANGED)
    multi_margin_loss = _loss("input target p margin weight size_average reduce reduction")
    hinge_embedding_loss = _loss("input target margin size_average reduce reduction", low=-inf)
    margin_ranking_loss = _loss(_PAIR_LOSS)
    cosine_embedding_loss = _loss(_PAIR_LOSS, low=-0.1)
    triplet_margin_loss = _loss("anchor positive negative margin p eps swap size_average reduce reduction")
    triplet_margin_with_distance_loss = _loss("anchor positive negative", autocast=Autocast.UNCHANGED)


OPERATIONS = {name: entry for name, entry in vars(Op).items() if isinstance(entry, Operation)}


def _named(*words: str) -> frozenset[Operation]:
    return frozenset(entry for name, entry in OPERATIONS.items() if any(word in name for word in words))


CONVOLUTIONS, DROPOUTS, POOLS = _named("conv"), _named("dropout"), _named("avg_pool", "max_pool")
FILLED, RANDOM, UNWRITTEN = _named("full"), _named("rand"), _named("empty")  # ways to make a tensor
LOGARITHMS = tuple(entry for entry in OPERATIONS.values() if entry.is_logarithm)
LOSSES = tuple(entry for entry in OPERATIONS.values() if entry.is_loss)
WITH_POSITIONS = (Op.max, Op.min, Op.sort, Op.topk, Op.median, Op.kthvalue)  # they can give indices too
MAKE_COMPLEX = frozenset(
    {Op.fft, Op.fft2, Op.fftn, Op.ifft, Op.ifft2, Op.ifftn, Op.rfft, Op.rfft2, Op.rfftn, Op.stft}
    | {Op.complex, Op.polar, Op.view_as_complex, Op.eig, Op.eigvals}
)
MAKE_REAL = frozenset(  # of complex operands
    {Op.abs, Op.real, Op.imag, Op.angle, Op.view_as_real, Op.irfft, Op.irfft2, Op.irfftn}
    | {Op.norm, Op.vector_norm, Op.matrix_norm, Op.dist, Op.var, Op.std, Op.svdvals, Op.eigvalsh}
    | {Op.half, Op.bfloat16, Op.float, Op.double}
)
ACTIVATIONS = (Op.gelu, Op.silu, Op.mish, Op.leaky_relu, Op.hardswish)  # those that are near `relu`
_BY_SPELLING = {spelling: entry for entry in OPERATIONS.values() for spelling in entry.spellings}


def canonical(spelling: str) -> Operation | None:
    """The operation that a function's or method's name stands for, in-place forms included."""
    return _BY_SPELLING.get(spelling) or _BY_SPELLING.get(spelling.removesuffix("_"))


def keywords_for(param: str) -> list[str]:
    """The keywords that stand for a parameter of the table."""
    return [param, *_KEYWORD_ALIASES.get(param, "").split()]
