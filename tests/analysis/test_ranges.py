"""For inputs inside a range, what torch really gives lies inside the range that the analysis predicts."""

import math

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from numlint.confirm.tape import tensors_in
from numlint.engine.file_check import FileCheck
from numlint.ir.kinds import Exit, Sink
from numlint.model.finding import Options
from numlint.ops.dtypes import rounded
from numlint.ops.operation import Family
from numlint.ops.table import OPERATIONS, Op

from ..programs import PRELUDE
from ..support import NOWHERE

# `x` and `y` are 3 x 3, `keep` is a mask of that shape, and `index` holds three valid positions.
BY_FAMILY = {
    "pointwise even test view sum mean extreme norm spread determinant repair cast size": "x.{}()",
    "arithmetic power bound hypot comparison contraction distance other cosine": "torch.{}(x, y)",
    "logic": "torch.{}(x > 0, y > 0)",
    "product softmax": "x.{}(1)",
    "join": "torch.{}([x, y])",
    "padding": "x.{}()",
    "linear_map": "torch.fft.{}(x).abs()",
    "creation": "torch.{}(3)",
}
BY_NAME = {
    "softplus logsigmoid elu relu6 gelu silu mish leaky_relu hardswish normalize gumbel_softmax pdist": "F.{}(x)",
    "selu hardtanh hardsigmoid softsign": "F.{}(x)",
    "ndtr ndtri erfcx i1 bessel_y0 bessel_y1 modified_bessel_k0 modified_bessel_k1": "torch.special.{}(x)",
    "scaled_modified_bessel_k0 scaled_modified_bessel_k1": "torch.special.{}(x)",
    " ".join(name for name in OPERATIONS if "polynomial" in name): "torch.special.{}(x, 3)",
    "zeta": "torch.special.zeta(x, y.abs())",
    "polygamma": "torch.polygamma(1, x)",
    "mvlgamma matrix_power": "x.{}(2)",
    "i0 corrcoef matrix_exp": "x.{}()",
    "vander": "torch.vander(x[0])",
    "householder_product": "torch.linalg.householder_product(x, y[0])",
    "ormqr": "torch.ormqr(x, y[0], y)",
    "cond cholesky_ex inv_ex lu lu_factor_ex": "torch.linalg.{}(x)",
    "lu_factor": "torch.linalg.lu_factor(torch.eye(3))",
    "svd_lowrank pca_lowrank": "torch.{}(x, 2)",
    "solve_ex": "torch.linalg.solve_ex(x, y)",
    "solve_triangular": "torch.linalg.solve_triangular(x, y, upper=True)",
    "lu_solve ldl_solve": "torch.linalg.{}(x, torch.arange(1, 4).int(), y)",
    "renorm": "x.renorm(2, 0, 1.0)",
    "lp_pool1d": "F.lp_pool1d(x, 2, 2)",
    "lp_pool2d lp_pool3d": "F.{}(x.expand(1, 3, 3, 3), 2, 2)",
    "batch_norm": "F.batch_norm(x, None, None, training=True)",
    "instance_norm": "F.instance_norm(x[None])",
    "gaussian_nll_loss": "F.gaussian_nll_loss(x, y, y.abs())",
    "poisson_nll_loss soft_margin_loss multilabel_soft_margin_loss hinge_embedding_loss": "F.{}(x, y)",
    "multilabel_margin_loss": "F.multilabel_margin_loss(x[0], index - 1)",
    "multi_margin_loss": "F.multi_margin_loss(x, index)",
    "margin_ranking_loss triplet_margin_loss triplet_margin_with_distance_loss": "F.{}(x, y, y.flip(0))",
    "cosine_embedding_loss": "F.cosine_embedding_loss(x, y, torch.ones(3))",
    "dropout dropout1d": "F.{}(x, 0.5)",
    "dropout2d dropout3d": "F.{}(x[None, None], 0.5)",
    "logical_not": "~(x > 0)",
    "clamp": "x.clamp(min=1e-7, max=1 - 1e-7)",
    "where": "torch.where(keep, x, y)",
    "masked_fill": "x.masked_fill(keep, 2.5)",
    "masked_select": "x.masked_select(keep)",
    "cumsum argsort unsqueeze unbind roll repeat_interleave chunk split tensor_split topk kthvalue": "x.{}(1)",
    "logsumexp logcumsumexp": "x.{}(1)",
    "quantile": "x.quantile(0.3)",
    "avg_pool1d max_pool1d": "F.{}(x, 2, 1, 1)",
    "avg_pool2d max_pool2d": "F.{}(x[None], 2, 1, 1)",
    "avg_pool3d max_pool3d": "F.{}(x.expand(1, 3, 3, 3), 2, 1, 1)",
    "adaptive_avg_pool2d adaptive_avg_pool3d": "F.{}(x.expand(1, 3, 3, 3), 2)",
    "adaptive_avg_pool1d": "F.{}(x, 2)",
    "vector_norm matrix_norm svdvals pinv eigvalsh eigvals eigh eig": "torch.linalg.{}(x)",
    "mse_loss l1_loss smooth_l1_loss huber_loss linear kl_div pairwise_distance": "F.{}(x, y)",
    "binary_cross_entropy_with_logits": "F.{}(x, y.sigmoid())",
    "binary_cross_entropy": "F.{}(x.sigmoid(), y.sigmoid())",
    "cross_entropy nll_loss": "F.{}(x, index)",
    "ctc_loss": "F.ctc_loss(x.log_softmax(-1), index[:1] + 1, [3], [1])",
    "mv": "x.mv(y[0])",
    "dot outer": "x[0].{}(y[0])",
    "vecdot": "torch.linalg.vecdot(x, y)",
    "bmm": "x[None].bmm(y[None])",
    "conv1d": "F.conv1d(x, y[None])",
    "conv2d": "F.conv2d(x[None], y[None, None])",
    "conv3d": "F.conv3d(x[None, None], y[None, None, None])",
    "einsum": "torch.einsum('ij,kj->ik', x, y)",
    "addmm addcmul addcdiv": "torch.{}(x, x, y)",
    "lerp": "torch.lerp(x, y, y.sigmoid())",
    "baddbmm": "torch.baddbmm(x[None], x[None], y[None])",
    "stft": "torch.stft(x, 2, 1, return_complex=True).abs()",
    "view_as_real": "torch.view_as_real(torch.fft.fft(x))",
    "view_as_complex": "torch.view_as_complex(x[:, :2].clone()).abs()",
    "real imag": "torch.fft.fft(x).{}",
    "conj diff angle argmax argmin nonzero argwhere lgamma digamma erfinv logdet slogdet svd pinverse": "x.{}()",
    "cov": "x.cov()",
    "qr": "torch.linalg.qr(x)",
    "complex polar": "torch.{}(x, y).abs()",
    "solve lstsq": "torch.linalg.{}(torch.eye(3), y.float())",
    "entr": "torch.special.entr(x)",
    "xlog1py": "torch.special.xlog1py(x, y)",
    "var_mean std_mean atleast_1d atleast_2d": "torch.{}(x)",
    "meshgrid": "torch.meshgrid(x[0], y[0], indexing='ij')",
    "multinomial": "torch.multinomial(torch.ones(3), 1)",
    "bucketize": "torch.bucketize(x, y[0])",
    "grid_sample": "F.grid_sample(x[None, None], y[None, None, :, :2], align_corners=True)",
    "affine_grid": "F.affine_grid(x[None, :2], [1, 1, 2, 2], align_corners=True)",
    "glu": "F.glu(x[:, :2])",
    "layer_norm rms_norm": "F.{}(x, [3])",
    "group_norm": "F.group_norm(x, 1)",
    "embedding": "F.embedding(index, x)",
    "scaled_dot_product_attention": "F.scaled_dot_product_attention(x, y, y)",
    "scatter_add scatter": "x.{}(0, index[None], y)",
    "scatter_reduce": "x.scatter_reduce(0, index[None], y, 'sum')",
    "index_add index_copy": "x.{}(0, index, y)",
    "index_fill": "x.index_fill(0, index[:1], 2.5)",
    "fill_diagonal fill": "x.clone().{}_(2.5)",
    "copy": "x.clone().copy_(y)",
    "zero": "x.clone().zero_()",
    "pad": "F.pad(x, (1, 1), value=2.5)",
    "bincount": "index.bincount()",
    "histc": "x.histc(3)",
    "one_hot": "F.one_hot(index)",
    "view reshape expand repeat tile broadcast_to": "x.{}((3, 3))",
    "interpolate": "F.interpolate(x[None], 5, mode='linear')",
    "view_as reshape_as expand_as type_as": "x.{}(y)",
    "unflatten": "x.unflatten(1, (3, 1))",
    "flip": "x.flip(0)",
    "transpose permute movedim select": "x.{}(1, 0)",
    "narrow unfold": "x.{}(0, 1, 1)",
    "requires_grad": "x.clone().requires_grad_()",
    "cuda": "x.cuda() if torch.cuda.is_available() else x",
    "fftshift": "torch.fft.fftshift(x)",
    "rearrange": "einops.rearrange(x, 'a b -> b a')",
    "gather": "x.gather(0, index[None])",
    "index_select": "x.index_select(0, index)",
    "take take_along_dim": "x.{}(index)",
    "to type": "x.{}(torch.float16)",
    "tensor as_tensor scalar_tensor": "torch.{}(2.5)",
    "new_tensor": "x.new_tensor(0.1)",
    "item": "x.max().item()",
    "long int short byte char": "x.clamp(0, 100).{}()",
    "len": "len(x)",
    "shape ndim": "x.{}",
    "zeros_like ones_like empty_like rand_like randn_like": "torch.{}(x)",
    "new_zeros new_ones new_empty": "x.{}(3)",
    "full": "torch.full((3,), 0.1)",
    "full_like": "torch.full_like(x, 0.1)",
    "new_full": "x.new_full((3,), 0.1)",
    "triu_indices tril_indices": "torch.{}(3, 3)",
    "randint": "torch.randint(5, (3,))",
    "arange": "torch.arange(1, 4)",
    "range": "list(range(3))",
    "linspace": "torch.linspace(0.1, 2, 3)",
    "inverse": "torch.eye(3).inverse()",
    "inv cholesky": "torch.linalg.{}(torch.eye(3))",
}
FORMS = [
    *("x * x", "x ** 2", "x ** 3", "x ** 0.5", "x ** -1", "2 ** x", "x + 1e-7", "1 - x", "x * 0.1", "x / 3", "1 / x"),
    *("x - x.max()", "x.max() - x.min()", "x / x.norm()", "F.normalize(x) @ F.normalize(y).T", "x[keep]", "x // 2"),
    *("x - y.max()", "x.max() - y.min()", "x - x.amax(1, keepdim=True)", "x - x.topk(2)[0][:, 1:]", "x - x.max(1)[0]"),
    *("~index", "(index + 2) | 4", "index ^ 5", "x.clamp(0, 200).byte() + 100", "x.to(torch.float8_e5m2).float()"),
    *("F.softplus(x, beta=10)", "F.elu(x, alpha=3.0)", "torch.maximum(x, other=y)", "torch.float_power(x, 2)"),
    *("F.interpolate(x[None, None], 7, mode='bicubic')", "F.normalize(x, p=-1)", "torch.mm(input=x.abs(), mat2=y)"),
    *("F.avg_pool2d(x[None], 2, divisor_override=1)", "x + torch.tensor(1e-7)"),
    *("x.add(y, alpha=0.1)", "x.addcmul(y, y, value=0.1)", "x.lerp(y, 0.9)", "x.logit(1e-3)", "F.hardtanh(x, 0, 2.5)"),
    *("torch.div(x, y, rounding_mode='trunc')", "x.nan_to_num(-5.0)", "0.9 ** x", "torch._foreach_add([x, y], 1)"),
]
# For operands between 0.5 and 2, the range of these has no bound: it grows with a size, or with a matrix's condition.
UNBOUNDED = """
    cross det cov logdet slogdet svd svd_lowrank pca_lowrank eig eigh eigvals eigvalsh qr lu lu_factor lu_factor_ex
    cholesky cholesky_ex inv inv_ex inverse pinv pinverse solve solve_ex solve_triangular triangular_solve
    cholesky_solve lu_solve ldl_solve lstsq matrix_exp matrix_power vander householder_product ormqr affine_grid
    layer_norm group_norm batch_norm instance_norm empty empty_like new_empty randn randn_like
    """.split()
# And these have one that numlint does not work out.
UNMODELLED = [
    *(name for name in OPERATIONS if "polynomial" in name),
    *"tan real imag conj view_as_real polygamma mvlgamma zeta lp_pool1d lp_pool2d lp_pool3d kl_div".split(),
    *"gaussian_nll_loss poisson_nll_loss multilabel_soft_margin_loss hinge_embedding_loss".split(),
]
SIMPLE = (Family.EVEN, Family.ARITHMETIC, Family.BOUND)
DTYPES = ("float32", "float16", "bfloat16")
ENDS = st.one_of(
    st.sampled_from([0.0, 1.0, -1.0, 1e-7, 17.0, -90.0, 1e4, -1e4]), st.floats(-1e4, 1e4), st.floats(-3, 3)
)
RANGES = st.tuples(ENDS, ENDS).map(sorted)


def expression_for(op):
    tables = ((BY_NAME, op.name), (BY_FAMILY, op.family.name.lower()))
    return [template for table, key in tables[::-1] for keys, template in table.items() if key in keys.split()][
        -1
    ].format(op.name)


def numbers_in(result):
    if isinstance(result, tuple | list):
        is_values_and_indices = hasattr(result, "indices")
        return [number for item in result[: 1 if is_values_and_indices else None] for number in numbers_in(item)]
    tensor = torch.as_tensor(result, dtype=None if torch.is_tensor(result) else torch.float64)
    return [] if tensor.is_complex() else tensor.detach().double().flatten().tolist()


def program_and_range(expression, first, second, dtype):
    text = (  # adding 0.0 turns a negative zero into a positive one
        f"{PRELUDE}import einops\ndef f(a, b, keep, index):\n"
        f"    x = a.to(torch.{dtype}).clamp({first[0]!r}, {first[1]!r}) + 0.0\n"
        f"    y = b.to(torch.{dtype}).clamp({second[0]!r}, {second[1]!r}) + 0.0\n"
        f"    return {expression}\n"
    )
    check = FileCheck(text, NOWHERE, Options())
    facts = check.examiner.facts_of(check.file, check.entry("f"))
    result = next(node for node in facts.graph.nodes if isinstance(node, Sink) and node.way is Exit.RESULT)
    return text, facts.of(result[0])


@pytest.mark.filterwarnings("ignore")
def test_each_operation_that_hands_back_its_operands_memory_is_known_to():
    x, y = torch.rand(2, 3, 3).unbind()
    sharing = set()
    for op in OPERATIONS.values():
        namespace = {}
        exec(f"{PRELUDE}import einops\nf = lambda x, y, keep, index: {expression_for(op)}", namespace)
        result = namespace["f"](x, y, x > 0.5, torch.tensor([1, 0, 2]))
        if any(each.untyped_storage().data_ptr() == x.untyped_storage().data_ptr() for each in tensors_in(result)):
            sharing.add(op)
    assert {Op.view, Op.float, Op.meshgrid} <= sharing
    unlisted = [op for op in sharing if op.family not in (Family.VIEW, Family.CAST) and not op.shares_memory]
    assert unlisted + [op for op in sharing if op.copies] == []


def test_a_range_has_a_bound_unless_the_operation_is_listed():
    ranges = {
        op.name: program_and_range(expression_for(op), (0.5, 2), (0.5, 2), "float32")[1] for op in OPERATIONS.values()
    }
    without = {name for name, value in ranges.items() if (value.low, value.high) == (-math.inf, math.inf)}
    assert without == {*UNBOUNDED, *UNMODELLED}


@pytest.mark.parametrize(
    "op", [op for op in OPERATIONS.values() if op.slope or op.turns or op.family in SIMPLE], ids=repr
)
def test_the_range_of_an_elementwise_operation_is_tight(op):
    low, high = (1.25, 1.75) if op in (Op.acosh, Op.lgamma) else (0.25, 0.75)
    text, predicted = program_and_range(expression_for(op), (low, high), (0.5, 2), "float32")
    namespace = {}
    exec(text, namespace)
    results = namespace["f"](torch.linspace(low, high, 200)[:, None], torch.tensor([0.5, 2.0]), None, None)
    assert [predicted.low, predicted.high] == pytest.approx([results.min().item(), results.max().item()], abs=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("expression", [*dict.fromkeys(map(expression_for, OPERATIONS.values())), *FORMS])
@settings(max_examples=3)
@given(first=RANGES, second=RANGES, seed=st.integers(0, 99), dtypes=st.tuples(st.sampled_from(DTYPES)))
@example(first=[-1e4, 1e4], second=[-1e4, 1e4], seed=0, dtypes=DTYPES)
@example(first=[0.0, 1.0], second=[1e-7, 1.0], seed=1, dtypes=["float16"])
def test_torch_stays_inside_the_predicted_range(expression, first, second, seed, dtypes):
    for dtype in dtypes:
        text, predicted = program_and_range(expression, first, second, dtype)
        torch.manual_seed(seed)
        # A fifth of the values fall outside, so that the clamps put some exactly on each end.
        a, b = (low + (high - low) * (1.25 * torch.rand(3, 3) - 0.125) for low, high in (first, second))
        namespace = {}
        exec(text, namespace)
        try:
            result = namespace["f"](a, b, torch.rand(3, 3) > 0.5, torch.tensor([1, 0, 2]))
        except RuntimeError:
            if dtype == "float32":
                raise
            continue  # the CPU has no half-precision kernel for it
        outside = [n for n in numbers_in(result) if not math.isnan(n) and not predicted.low <= n <= predicted.high]
        assert not outside, (dtype, predicted.low, predicted.high)


@pytest.mark.parametrize(("step", "is_proved"), [("x = x - 5", False), ("x = x + a.abs()", True)])
def test_a_loop_keeps_a_sign_only_if_each_pass_does(step, is_proved):
    check = FileCheck(
        f"{PRELUDE}def f(a):\n    x = a.abs()\n    for _ in range(3):\n        y = x.log1p()\n        {step}\n",
        NOWHERE,
        Options(),
    )
    facts = check.examine(check.entry("f")).facts
    operand = next(node for node in facts.graph.nodes if node.op is Op.log1p and not node.discarded)[0]
    assert (facts.of(operand).low >= 0) == is_proved


@given(st.floats(allow_nan=False, width=32), st.sampled_from(DTYPES))
def test_rounding_is_torchs(value, dtype):
    assert rounded(value, dtype) == torch.tensor(value).to(getattr(torch, dtype)).item()


LOWERS = "class Base:\n    def lower(self):\n        self.level = self.level - 2\n        return 1\n"


@pytest.mark.parametrize(
    "step",
    [
        "for _ in range(n): held['k'] = a.abs()",
        "for _ in range(n): self.other = a.abs()\n        held['k'] = self.other",
        "self.lower(); held['k'] = self.level",
        "n = self.lower(); held['k'] = self.level",
    ],
)
def test_no_range_outlasts_a_store_that_may_or_may_not_happen(step):
    body = f"held, self.level = dict(k=a), a.abs()\n        {step}\n        return held['k'].log1p()"
    text = f"{PRELUDE}{LOWERS}class Model(Base):\n    def f(self, a, n):\n        {body}\n"
    check = FileCheck(text, NOWHERE, Options())
    facts = check.examine(check.entry("Model.f")).facts
    operand = next(node for node in facts.graph.nodes if node.op is Op.log1p and not node.discarded)[0]
    assert facts.of(operand).low < 0


@pytest.mark.parametrize(
    ("patch", "is_proved"), [("", True), ("Model.size = wrap(Model.size)", False), ("Model.floor = -5", False)]
)
def test_a_member_that_the_file_replaces_proves_no_range(patch, is_proved):
    model = "class Model:\n    floor = 1\n    def size(self, a):\n        return a.abs() + self.floor\n"
    check = FileCheck(f"{PRELUDE}{model}{patch}\ndef f(a):\n    return Model().size(a).log()\n", NOWHERE, Options())
    facts = check.examine(check.entry("f")).facts
    operand = next(node for node in facts.graph.nodes if node.op is Op.log and not node.discarded)[0]
    assert (facts.of(operand).low > 0) == is_proved


REBINDS = "def mend():\n        nonlocal x\n        x = {}\n    mend()"


@pytest.mark.parametrize(
    "change",
    [
        "x.view(-1)[0] = 1",
        "y = x[0]; y.mul_(2)",
        "x.apply_(abs)",
        REBINDS.format("x.nan_to_num()"),
        REBINDS.format("x.float()"),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_change_that_is_not_followed_keeps_the_precision(change, dtype):
    text = f"{PRELUDE}def f(a):\n    x = a.to(torch.{dtype}) * 2\n    {change}\n    return x.sigmoid().log()\n"
    check, namespace = FileCheck(text, NOWHERE, Options()), {}
    exec(text, namespace)
    facts = check.examine(check.entry("f")).facts
    result = next(node for node in facts.graph.nodes if node.op is Op.log and not node.discarded)
    assert getattr(torch, facts.of(result).dtype) is namespace["f"](torch.ones(2, 2)).dtype


@pytest.mark.parametrize(
    "alias",
    [
        *("+x", "copy.copy(x)", "torch.einsum('ij->ji', x)", "nn.Parameter(x).data", "torch.from_dlpack(x)"),
        *("next(iter([x]))", "max([x], key=id)", "x.as_subclass(torch.Tensor)", "torch.as_strided(x, (4,), (1,))"),
    ],
)
@pytest.mark.parametrize("write", ["({}).sub_(9)", "y = {}; y -= 9"])
def test_no_range_outlasts_a_write_through_another_tensor_on_the_same_memory(alias, write):
    assert_sees_the_change(write.format(alias))


@pytest.mark.parametrize("mapped", ["torch.neg_, [x]", "torch.Tensor.neg_, [x]", "x.sub_, [9]", "torch.neg_, x"])
def test_no_range_outlasts_a_write_by_a_mapped_function(mapped):
    assert_sees_the_change(f"list(map({mapped}))")


def assert_sees_the_change(step):
    text = f"{PRELUDE}import copy\ndef f(a):\n    x = a.abs() + 1\n    {step}\n    return x.log1p()\n"
    check, namespace = FileCheck(text, NOWHERE, Options()), {}
    exec(text, namespace)
    assert namespace["f"](torch.ones(2, 2)).isnan().any()
    facts = check.examine(check.entry("f")).facts
    operand = next(node for node in facts.graph.nodes if node.op is Op.log1p and not node.discarded)[0]
    assert facts.of(operand).low < 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "made", ["a * (1 + 0.5j)", "torch.fft.fft(a)", "torch.polar(a.abs(), a)", "torch.complex(a, a * 2)[1:].T"]
)
@pytest.mark.parametrize(
    "use", ["z.sigmoid().abs()", "z.sigmoid().log().float()", "(z**2).sum(0).double()", "z.cos().abs()"]
)
def test_a_complex_value_does_not_get_the_range_of_a_real_one(made, use):
    text = f"{PRELUDE}def f(a):\n    z = {made}\n    return {use}\n"
    check, namespace = FileCheck(text, NOWHERE, Options()), {}
    exec(text, namespace)
    facts = check.examiner.facts_of(check.file, check.entry("f"))
    predicted = facts.of(next(node for node in facts.graph.nodes if isinstance(node, Sink))[0])
    results = namespace["f"](torch.linspace(-6, 7, 64).view(8, 8))
    assert predicted.low <= results.min() <= results.max() <= predicted.high
    assert predicted.low == 0 or "abs" not in use


@pytest.mark.parametrize(("decorator", "is_proved"), [("@torch.no_grad()", True), ("@flipped", False)])
def test_a_decorator_from_another_file_may_change_the_result(decorator, is_proved, tmp_path):
    (tmp_path / "wrap.py").write_text("def flipped(f):\n    return lambda x: -f(x)\n")
    body = f"from wrap import *\n{decorator}\ndef size(a):\n    return a.abs()\ndef f(a):\n    return size(a).log1p()\n"
    check = FileCheck(PRELUDE + body, tmp_path / "main.py", Options())
    facts = check.examine(check.entry("f")).facts
    operand = next(node for node in facts.graph.nodes if node.op is Op.log1p and not node.discarded)[0]
    assert (facts.of(operand).low >= 0) == is_proved
