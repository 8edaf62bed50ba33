"""The `torch.nn` modules that numlint knows."""

from __future__ import annotations

from typing import NamedTuple


class Layer(NamedTuple):
    params: tuple[str, ...]  # of the constructor
    operation: str | None  # the function that a call amounts to; None if the module has weights
    call: tuple[str, ...] = ("input",)


LAYERS: dict[str, Layer] = {}


def _add(names: str, params: str = "", call: str = "input") -> None:
    """Each word of `names` is `Module:function`, or just `Module` if it has weights."""
    for word in names.split():
        name, _, operation = word.partition(":")
        LAYERS[name] = Layer(tuple(params.split()), operation or None, tuple(call.split()))


_add("Sigmoid:sigmoid Tanh:tanh LogSigmoid:logsigmoid GELU:gelu Identity:contiguous")
_add("ReLU:relu ReLU6:relu6 SiLU:silu Mish:mish Hardswish:hardswish", "inplace")
_add("LeakyReLU:leaky_relu", "negative_slope inplace")
_add("ELU:elu", "alpha inplace")
_add("Softplus:softplus", "beta threshold")
_add("Softmax:softmax LogSoftmax:log_softmax", "dim")
_add("Dropout:dropout Dropout1d:dropout Dropout2d:dropout Dropout3d:dropout", "p inplace")
_add("CosineSimilarity:cosine_similarity", "dim eps")
_add(
    "AvgPool1d:avg_pool1d AvgPool2d:avg_pool2d MaxPool1d:max_pool1d MaxPool2d:max_pool2d", "kernel_size stride padding"
)
_add("AdaptiveAvgPool1d:adaptive_avg_pool1d AdaptiveAvgPool2d:adaptive_avg_pool2d", "output_size")
_add("MSELoss:mse_loss L1Loss:l1_loss SmoothL1Loss:smooth_l1_loss KLDivLoss:kl_div", "size_average reduce reduction")
_add("CrossEntropyLoss:cross_entropy NLLLoss:nll_loss", "weight size_average ignore_index reduce reduction")
_add("BCELoss:binary_cross_entropy", "weight size_average reduce reduction")
_add("BCEWithLogitsLoss:binary_cross_entropy_with_logits", "weight size_average reduce reduction pos_weight")
_add("CTCLoss:ctc_loss", "blank reduction zero_infinity")

_add("Linear", "in_features out_features bias")
_add("Conv1d Conv2d Conv3d ConvTranspose1d ConvTranspose2d", "in_channels out_channels kernel_size stride padding")
_add("Embedding", "num_embeddings embedding_dim padding_idx", "index")
_add("LayerNorm RMSNorm", "normalized_shape eps")
_add("BatchNorm1d BatchNorm2d BatchNorm3d InstanceNorm1d InstanceNorm2d", "num_features eps")
_add("GroupNorm", "num_groups num_channels eps")
_add("GRU LSTM RNN", "input_size hidden_size num_layers")
_add("MultiheadAttention", "embed_dim num_heads dropout", "query key value key_padding_mask need_weights attn_mask")
