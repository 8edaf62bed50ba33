"""Which operations autocast runs in which dtype. The rest keep their operands' dtype, as all in-place forms do."""

from __future__ import annotations

_LOSSES = (
    "mse_loss l1_loss smooth_l1_loss huber_loss cross_entropy nll_loss kl_div binary_cross_entropy_with_logits "
    "cdist prod"
)
_PRODUCTS = (
    "matmul mm bmm einsum linear vecdot conv1d conv2d conv3d addmm baddbmm scaled_dot_product_attention "
    "Linear Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d MultiheadAttention"
)
# By device type: the table's operations and the layers.
_IN_FLOAT32 = {
    "cuda": frozenset(
        f"{_LOSSES} exp expm1 log log2 log10 log1p pow square reciprocal rsqrt acos asin cosh sinh tan erfinv softplus "
        "softmax log_softmax gumbel_softmax logsumexp sum cumsum cumprod norm vector_norm matrix_norm dist pdist "
        "pairwise_distance layer_norm group_norm rms_norm cosine_similarity normalize interpolate "
        "LayerNorm GroupNorm RMSNorm".split()
    ),
    "cpu": frozenset(
        f"{_LOSSES} binary_cross_entropy ctc_loss trace quantile polar view_as_complex grid_sample stft "
        "avg_pool3d adaptive_avg_pool3d max_pool3d cholesky inverse inv pinverse qr solve lstsq svd svdvals "
        "eig eigh eigvals eigvalsh rfft irfft fft ifft rfft2 irfft2 fft2 ifft2 fftn ifftn rfftn irfftn".split()
    ),
}
_IN_HALF = {"cuda": frozenset(f"{_PRODUCTS} mv GRU LSTM RNN".split()), "cpu": frozenset(_PRODUCTS.split())}


def autocast_dtype(operation: str, device: str, half: str) -> str | None:
    """The dtype in which autocast runs an operation or a layer; None if it leaves that to the operands."""
    if operation in _IN_HALF[device]:
        return half
    return "float32" if operation in _IN_FLOAT32[device] else None
