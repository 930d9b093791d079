"""CUDA's autocast. torch applies it by a tensor's real device, and its lists for the CPU are different ones."""

from __future__ import annotations

import functools
from typing import Any

import torch

from ..records import Tensor, record_of, tensors_in, unwatched
from .machine import is_gpu, label

LOWER = frozenset(
    """_convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution
    prelu addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
    lstm gru rnn_tanh rnn_relu affine_grid_generator cov corrcoef""".split()  # noqa: SIM905
)
FULL = frozenset(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus layer_norm
    native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss mse_loss
    margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
    binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d _upsample_nearest_exact1d
    upsample_nearest2d _upsample_nearest_exact2d upsample_nearest3d _upsample_nearest_exact3d upsample_linear1d
    upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa
    prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum norm
    cross_entropy_loss nll_loss_nd ctc_loss linalg_norm pairwise_distance trace""".split()  # noqa: SIM905
)
WIDEST = frozenset(
    "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add".split()  # noqa: SIM905
)
_ALIASES = {
    **dict.fromkeys(("__matmul__", "__rmatmul__", "linalg_matmul"), "matmul"),
    **dict.fromkeys(("__pow__", "__rpow__", "square"), "pow"),
    **{"arccos": "acos", "arcsin": "asin", "arctan2": "atan2", "inner": "tensordot"},
}


def cast_arguments(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    name = _ALIASES.get(name, name).removeprefix("special_")
    if name == "binary_cross_entropy":
        raise RuntimeError(
            "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
            "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss."
        )
    if kwargs.get("out") is not None or kwargs.get("dtype") is not None:
        return args, kwargs
    if name in LOWER:
        dtype = torch.get_autocast_dtype("cuda")
    elif name in FULL:
        dtype = torch.float32
    elif name in WIDEST:
        with unwatched():
            dtypes = [tensor.dtype for tensor in tensors_in((*args, *kwargs.values())) if _eligible(tensor)]
        dtype = functools.reduce(torch.promote_types, dtypes, torch.get_autocast_dtype("cuda"))
    else:
        return args, kwargs
    return _cast(args, dtype), {key: _cast(value, dtype) for key, value in kwargs.items()}


def _eligible(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float64 and is_gpu(label(tensor))


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(item, dtype) for item in value)
    if not isinstance(value, Tensor):
        return value
    with unwatched():
        if not _eligible(value):
            return value
    cast = torch._C.TensorBase.to(value, dtype)
    with unwatched():
        record_of(cast, label(value)).origin = record_of(value).origin
    return cast
