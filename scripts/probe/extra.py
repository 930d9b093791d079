"""Samples for what `op_db` and `module_db` leave out."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from probe.calls import Call, call

# They write files, or need a device or a process group.
NEVER_CALLED = {"save", "load", "cuda", "xpu", "ipu", "mtia", "record_stream", "pin_memory"}
# Kernels that trust their arguments, and corrupt memory on arbitrary ones: their samples are never varied.
TRUSTING = re.compile(
    r"\.(set_|slice_inverse|as_strided\w*|native_batch_norm|batch_norm_\w+|(lstm|gru|rnn_tanh|rnn_relu)(_cell)?"
    r"|lu_unpack|l(u|dl)_solve|(mkldnn|quantized|fbgemm|sparse)_\w+|segment_reduce|fused_\w+)$"
    r"|^torch\.(embedding_bag|batch_norm|instance_norm|ctc_loss)$"
)

OPTION_VALUES = {
    "reduction": ("none", "mean", "sum"),
    "memory_format": (torch.contiguous_format, torch.channels_last, torch.preserve_format),
    "rounding_mode": ("floor", "trunc"),
    "padding": ("same", 0, 1),
    "padding_mode": ("zeros", "reflect", "circular"),
    "dtype": (torch.float64,),
    "dim": (0, -1),
    "stride": (2,),
    "dilation": (1, 2),
    "groups": (1,),
    "scale": (0.5,),
    "size": (4,),
    **dict.fromkeys(("align_corners", "recompute_scale_factor", "is_causal"), (False, True)),
    "p": (1, 2, 3),
    "ignore_index": (0,),
    **dict.fromkeys(("margin", "delta", "negative_slope", "lambd", "tau", "value"), (0.5,)),
    "dropout": (0.0, 0.5),
    "dropout_p": (0.0, 0.5),
    "max_norm": (1.0,),
    "padding_idx": (0,),
    "label_smoothing": (0.1,),
    "num_layers": (2,),
    "approximate": ("tanh",),
    "alpha": (2,),
    "beta": (0, 2),
}


def r(*shape: int) -> Tensor:
    return torch.rand(shape) * 0.8 + 0.1


def ints(high: int, *shape: int) -> Tensor:
    return torch.randint(high, shape)


def generic_calls() -> Iterator[Call]:
    """Argument patterns that suit most operations."""
    for shape in ((2, 3, 4, 5), (2, 3, 4), (4, 4), (5,), ()):
        yield call(r(*shape))
        yield call(r(*shape), r(*shape))
        yield call(ints(3, *shape) + 1, ints(3, *shape) + 1)
    yield call(ints(3, 2, 3, 4))
    yield call(r(2, 3, 4), r(4))
    yield call(r(2, 3, 4), r(2, 3, 4), r(2, 3, 4))
    yield call([r(2, 3, 4, 5), r(2, 3, 4, 5)])
    for number in (0, 1, 2, 0.5):
        yield call(r(2, 3, 4, 5), number)
        yield call(r(2, 3, 4), number)
    yield call(r(2, 3, 4, 6, 4), 2)
    yield call(r(2, 3, 4), 0, 1)
    yield call(r(2, 3, 4), 0.25, 0.75)


def function_calls(name: str) -> list[Call]:
    """Samples filed under the full name, or under the bare one without its in-place underscore."""
    keys = {name, name.rpartition(".")[2].removesuffix("_")}
    return [sample for names, make in _FUNCTIONS.items() if keys.intersection(names.split()) for sample in make()]


def layer_calls(name: str) -> Iterator[tuple[Call, Call]]:
    """Pairs of constructor and `forward` arguments."""
    yield from next((make() for names, make in _LAYERS.items() if name in names.split()), [])
    if name[-2:] in ("1d", "2d", "3d"):
        shape = (2, 3, 4, 6, 4)[: 2 + int(name[-2])]
        for constructor in (
            call(),
            call(3),
            call(2),
            call(1),
            call(3, 2),
            call(3, 4, 3),
            call(3, 4, 2, padding="same"),
        ):
            yield constructor, call(r(*shape))
    else:
        for shape in ((2, 3, 4, 5), (2, 3, 4), (3, 4)):
            yield call(), call(r(*shape))
            yield call(), call(r(*shape), r(*shape))


def _sparse() -> Tensor:
    return r(3, 3).to_sparse()


def _quantized(*shape: int) -> Tensor:
    return torch.quantize_per_tensor(r(*shape), 0.1, 0, torch.quint8)


def _per_channel() -> Tensor:
    return torch.quantize_per_channel(r(2, 3), r(2), ints(2, 2), 0, torch.quint8)


def _recurrent(layer: type[nn.RNNBase]) -> list[Call]:
    state = (r(1, 2, 4), r(1, 2, 4)) if layer is nn.LSTM else r(1, 2, 4)
    weights = [weight.detach() for weight in layer(3, 4).parameters()]
    return [call(r(5, 2, 3), state, weights, True, 1, 0.0, True, False, False)]


def _cell(gates: int) -> list[Call]:
    state = (r(2, 4), r(2, 4)) if gates == 4 else r(2, 4)
    return [call(r(2, 3), state, r(4 * gates, 3), r(4 * gates, 4), r(4 * gates), r(4 * gates))]


def _unpool(rank: int) -> list[tuple[Call, Call]]:
    pool = getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)
    return [(call(2), call(*pool(r(2, 3, *[4] * rank))))]


def _images() -> list[Tensor]:
    return [r(2, 3, 4), r(2, 3, 4, 6), r(2, 3, 4, 6, 4)]


def _classified() -> list[Call]:
    return [call(r(2, 3, *rest), ints(3, 2, *rest)) for rest in ((), (4,), (4, 5), (4, 5, 2))]


def _attention() -> list[Call]:
    weights = (r(12, 4), r(12), None, None, False, 0.0, r(4, 4), r(4))
    return [call(r(3, 2, 4), r(5, 2, 4), r(5, 2, 4), 4, 2, *weights)]


_FUNCTIONS: dict[str, Callable[[], list[Call]]] = {
    "matmul": lambda: [
        call(r(*a), r(*b))
        for a, b in (((3, 4), (4, 5)), ((2, 3, 4), (4, 5)), ((2, 3, 4), (2, 4, 5)), ((2, 1, 3, 4), (3, 4, 5)))
    ],
    "linear": lambda: [call(r(*s), r(5, 4), *b) for s in ((3, 4), (2, 3, 4), (2, 3, 2, 4)) for b in ((), (r(5),))],
    "where": lambda: [
        call(r(2, 3, 4) > 0.5, r(2, 3, 4), r(2, 3, 4)),
        call(r(2, 3, 4) > 0.5, r(4), r(3, 1)),
        call(r(2, 3, 4) > 0.5, 1.0, 0.0),
        call(r(2, 3, 4), r(2, 3, 4) > 0.5, r(2, 3, 4)),
        call(r(2, 1, 4), r(3, 4) > 0.5, r(2, 3, 4)),
    ],
    "einsum": lambda: [
        call("ij,jk->ik", r(3, 4), r(4, 5)),
        call("bij,bkj->bik", r(2, 3, 4), r(2, 5, 4)),
        call("ij,ij->ij", r(3, 4), r(3, 4)),
        call("i,j->", r(3), r(4)),
        call("ij->ji", r(3, 4)),
        call("ij->i", r(3, 4)),
    ],
    "conv1d conv2d conv3d": lambda: [call(x, r(4, 3, *[2] * (x.dim() - 2)), r(4), padding="same") for x in _images()],
    "nll_loss cross_entropy": _classified,
    "mm": lambda: [call(r(2, 3), r(3, 4))],
    "grid_sample": lambda: [call(r(2, 3, 4, 5), r(2, 3, 3, 2))],
    "scaled_dot_product_attention": lambda: [
        call(r(2, 2, 3, 4), r(2, 2, 5, 4), r(2, 2, 5, width), mask)
        for width in (4, 6)
        for mask in (None, r(3, 5), r(3, 5) > 0)
    ],
    "fill_diagonal": lambda: [call(r(4, 4), 1.0)],
    "float_power": lambda: [call(r(2, 3).double(), r(2, 3).double()), call(r(2, 3).double(), 2)],
    "cosine_embedding_loss": lambda: [call(r(3, 4), r(3, 4), torch.ones(3))],
    "lu_unpack": lambda: [call(*torch.linalg.lu_factor(r(2, 3, 3)))],
    "sparse_compressed_tensor": lambda: [call(torch.tensor([0, 1, 2]), ints(2, 2), r(2), layout=torch.sparse_csr)],
    "polygamma": lambda: [call(1, r(2, 3, 4))],
    "to": lambda: [call(r(2, 3), torch.float32), call(r(2, 3), torch.float64), call(r(2, 3), "cpu")],
    "type": lambda: [call(r(2, 3), torch.float32), call(r(2, 3), torch.float64), call(r(2, 3), torch.int64)],
    "new_tensor new": lambda: [call(r(2, 3), [1.0, 2.0])],
    "apply": lambda: [call(r(2, 3), abs)],
    "map": lambda: [call(r(2, 3), r(2, 3), max)],
    "resize": lambda: [call(r(2, 3), (3, 2)), call(r(2, 3), 3, 2)],
    "set": lambda: [call(r(2, 3), r(4, 2))],
    "index": lambda: [call(r(4, 3), [ints(4, 2)])],
    "select_copy": lambda: [call(r(2, 3, 4), 1, 0)],
    "slice_copy": lambda: [call(r(2, 3, 4), 1, 0, 2)],
    "unsafe_split_with_sizes": lambda: [call(r(3, 4), [1, 2])],
    "chain_matmul": lambda: [call(r(2, 3), r(3, 4), r(4, 2))],
    "frobenius_norm": lambda: [call(r(2, 3, 4), [0, 1])],
    "dropout dropout1d feature_dropout alpha_dropout feature_alpha_dropout native_dropout": lambda: [
        call(x, p, train) for x in _images() for p in (0.5, 0.0) for train in (True, False)
    ],
    "batch_norm instance_norm": lambda: [
        call(x, r(3), r(3), r(3), r(3), train, 0.1, 1e-5, False) for x in _images() for train in (True, False)
    ],
    "batch_norm_update_stats": lambda: [call(r(2, 3, 4), r(3), r(3), 0.1)],
    "convolution": lambda: [call(r(2, 3, 5, 5), r(4, 3, 2, 2), r(4), [1, 1], [0, 0], [1, 1], False, [0, 0], 1)],
    "mkldnn_convolution": lambda: [call(r(2, 3, 5, 5), r(4, 3, 2, 2), r(4), [0, 0], [1, 1], [1, 1], 1)],
    "mkldnn_max_pool2d mkldnn_adaptive_avg_pool2d": lambda: [call(r(2, 3, 4, 4).to_mkldnn(), [2, 2])],
    "mkldnn_max_pool3d": lambda: [call(r(2, 3, 4, 4, 4).to_mkldnn(), [2, 2, 2])],
    "conv_tbc": lambda: [call(r(5, 2, 3), r(2, 3, 4), r(4))],
    "embedding": lambda: [call(r(5, 3), ints(5, 2, 4)), call(ints(5, 2, 4), r(5, 3))],
    "torch.embedding_bag": lambda: [call(r(5, 3), ints(5, 4), torch.tensor([0, 2]))],
    "embedding_renorm": lambda: [call(r(5, 3), ints(5, 4), 1.0, 2.0)],
    "affine_grid affine_grid_generator": lambda: [call(r(2, 2, 3), [2, 3, 4, 5], False)],
    "grid_sampler": lambda: [call(r(2, 3, 4, 5), r(2, 3, 3, 2), 0, 0, False)],
    "fold": lambda: [call(r(2, 12, 12), (4, 5), 2), call(r(12, 12), (4, 5), 2)],
    "lp_pool1d lp_pool2d lp_pool3d": lambda: [call(x, p, 2) for x in _images() for p in (1.0, 2.0)],
    "upsample": lambda: [call(x, scale_factor=2) for x in _images()],
    "native_channel_shuffle": lambda: [call(r(2, 4, 3, 3), 2)],
    "poisson_nll_loss": lambda: [call(r(2, 3), r(2, 3), True, False, 1e-8, mode) for mode in (0, 1)],
    "ctc_loss": lambda: [call(r(6, 2, 4).log_softmax(2), ints(3, 2, 3) + 1, [6, 6], [3, 2])],
    "multi_head_attention_forward": _attention,
    "lstm": lambda: _recurrent(nn.LSTM),
    "gru": lambda: _recurrent(nn.GRU),
    "rnn_tanh rnn_relu": lambda: _recurrent(nn.RNN),
    "lstm_cell": lambda: _cell(4),
    "gru_cell": lambda: _cell(3),
    "rnn_tanh_cell rnn_relu_cell": lambda: _cell(1),
    "segment_reduce": lambda: [call(r(5, 2), how, lengths=torch.tensor([2, 3])) for how in ("sum", "max")],
    "lobpcg": lambda: [call(torch.diag(r(6) + torch.arange(6)), k=1)],
    "fake_quantize_per_tensor_affine": lambda: [call(r(2, 3, 4), 0.1, 0, 0, 255)],
    "fake_quantize_per_channel_affine": lambda: [call(r(2, 3, 4), r(3), ints(2, 3).int(), 1, 0, 255)],
    "choose_qparams_optimized": lambda: [call(r(8), 8, 4, 0.5, 8)],
    "quantize_per_tensor": lambda: [call(r(2, 3), 0.1, 0, torch.quint8)],
    "quantize_per_tensor_dynamic": lambda: [call(r(2, 3), torch.quint8, False)],
    "quantize_per_channel": lambda: [call(r(2, 3), r(2), ints(2, 2), 0, torch.quint8)],
    "dequantize int_repr q_scale q_zero_point qscheme": lambda: [call(_quantized(2, 3))],
    "q_per_channel_axis q_per_channel_scales q_per_channel_zero_points": lambda: [call(_per_channel())],
    "quantized_max_pool1d": lambda: [call(_quantized(2, 3, 4), [2])],
    "quantized_max_pool2d": lambda: [call(_quantized(2, 3, 4, 4), [2, 2])],
    "quantized_max_pool3d": lambda: [call(_quantized(2, 3, 4, 4, 4), [2, 2, 2])],
    "quantized_batch_norm": lambda: [call(_quantized(2, 3, 4, 4), r(3), r(3), r(3), r(3), 1e-5, 0.1, 0)],
    "sparse_dim coalesce is_coalesced indices values indices_copy values_copy to_dense native_norm": lambda: [
        call(_sparse())
    ],
    "crow_indices col_indices crow_indices_copy col_indices_copy": lambda: [call(r(3, 3).to_sparse_csr())],
    "ccol_indices row_indices ccol_indices_copy row_indices_copy": lambda: [call(r(3, 3).to_sparse_csc())],
    "to_sparse_bsr to_sparse_bsc": lambda: [call(r(4, 4), (2, 2))],
    "sparse_mask": lambda: [call(r(3, 3), _sparse())],
    "sparse_resize sparse_resize_and_clear": lambda: [call(_sparse(), (4, 4), 2, 0)],
    "resize_as_sparse": lambda: [call(_sparse(), _sparse())],
    "smm hspmm hsmm spmm dsmm": lambda: [call(_sparse(), r(3, 3))],
    "sspaddmm saddmm": lambda: [call(_sparse(), _sparse(), r(3, 3))],
    "sparse_coo_tensor": lambda: [call(ints(3, 2, 4), r(4), (3, 3))],
    "sparse_csr_tensor sparse_csc_tensor": lambda: [call(torch.tensor([0, 1, 2]), ints(2, 2), r(2), (2, 2))],
    "sparse_bsr_tensor sparse_bsc_tensor": lambda: [call(torch.tensor([0, 1, 2]), ints(2, 2), r(2, 1, 1), (2, 2))],
    "view_as_real_copy imag": lambda: [call(torch.complex(r(2, 3), r(2, 3)))],
}

_LAYERS: dict[str, Callable[[], list[tuple[Call, Call]]]] = {
    "Linear": lambda: [(call(4, 5), call(r(*shape))) for shape in ((3, 4), (2, 3, 4), (2, 3, 2, 4))],
    "NLLLoss CrossEntropyLoss": lambda: [(call(), forward) for forward in _classified()],
    "BCEWithLogitsLoss": lambda: [(call(pos_weight=r(4)), call(r(3, 4), r(3, 4)))],
    "Transformer": lambda: [(call(4, 2, 1, 1, 8), call(r(5, 2, 4), r(3, 2, 4)))],
    "FractionalMaxPool3d": lambda: [(call(2, 2), call(r(2, 3, 5, 5, 5)))],
    "LazyLinear": lambda: [(call(5), call(r(*shape))) for shape in ((3, 4), (2, 3, 4), (2, 3, 2, 4))],
    "AdaptiveLogSoftmaxWithLoss": lambda: [(call(16, 6, [2, 4]), call(r(6, 16), torch.arange(6)))],
    "ChannelShuffle PixelShuffle PixelUnshuffle CrossMapLRN2d": lambda: [(call(2), call(r(2, 8, 4, 6)))],
    "EmbeddingBag": lambda: [
        (call(5, 3, mode=mode), forward)
        for mode in ("sum", "mean", "max")
        for forward in (call(ints(5, 2, 4)), call(ints(5, 4), torch.tensor([0, 2])), call(ints(5, 2, 4), None, r(2, 4)))
    ],
    "Flatten": lambda: [(call(1, 2), call(r(2, 3, 4, 5)))],
    "Unflatten": lambda: [(call(1, (2, 3)), call(r(2, 6, 4)))],
    "Fold": lambda: [(call((4, 5), 2), call(r(2, 12, 12)))],
    "Unfold": lambda: [(call(size), call(r(2, 3, 4, 5))) for size in (1, 2)],
    "MaxUnpool1d": lambda: _unpool(1),
    "MaxUnpool2d": lambda: _unpool(2),
    "MaxUnpool3d": lambda: _unpool(3),
    "NLLLoss2d": lambda: [(call(), call(r(2, 3, 4, 5), ints(3, 2, 4, 5)))],
    "SyncBatchNorm": lambda: [(call(3), call(x)) for x in _images()],
    "TripletMarginLoss TripletMarginWithDistanceLoss": lambda: [(call(), call(r(3, 4), r(3, 4), r(3, 4)))],
    "TransformerDecoder": lambda: [(call(nn.TransformerDecoderLayer(4, 2, 8), 1), call(r(3, 2, 4), r(5, 2, 4)))],
    "Upsample": lambda: [
        (call(mode=mode, **size), call(x))
        for x in _images()
        for size in ({"scale_factor": 1}, {"scale_factor": 2}, {"size": 5})
        for mode in ("nearest", "linear", "bilinear", "bicubic", "trilinear", "area")
    ],
    "UpsamplingBilinear2d UpsamplingNearest2d": lambda: [(call(scale_factor=2), call(r(2, 3, 4, 5)))],
}
