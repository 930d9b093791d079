"""Names that came, went or fell out of favour, with the release in which that happened."""

from __future__ import annotations

from typing import NamedTuple

from torchwise.library.api.version import Version


class Change(NamedTuple):
    since: Version
    advice: str
    """What to write instead, as it follows "Use"."""
    renamed: str | None = None
    """A name beside the old one that takes the same arguments and gives the same result."""


def _rename(since: Version, name: str) -> Change:
    return Change(since, f"`{name}`", name)


def _use(since: Version, name: str) -> Change:
    return Change(since, f"`{name}`")


_LINEAR_ALGEBRA = {
    "solve": _use((1, 12), "torch.linalg.solve(A, B)"),
    "eig": _use((1, 13), "torch.linalg.eig"),
    "lstsq": _use((1, 13), "torch.linalg.lstsq(A, B)"),
    "symeig": _use((2, 0), "torch.linalg.eigh"),
    "gesv": _use((1, 2), "torch.linalg.solve(A, B)"),
    "potrf": _use((1, 2), "torch.linalg.cholesky"),
    "potri": _use((1, 2), "torch.cholesky_inverse"),
    "potrs": _use((1, 2), "torch.cholesky_solve"),
    "trtrs": _use((1, 2), "torch.linalg.solve_triangular"),
    "btrifact": _use((1, 2), "torch.linalg.lu_factor"),
    "btrisolve": _use((1, 2), "torch.linalg.lu_solve"),
    "rfft": _use((1, 8), "torch.fft.rfft"),
    "irfft": _use((1, 8), "torch.fft.irfft"),
    "ifft": _use((1, 8), "torch.fft.ifft"),
}
REMOVED = {
    **{f"{owner}.{name}": change for name, change in _LINEAR_ALGEBRA.items() for owner in ("torch", "torch.Tensor")},
    "torch.matrix_rank": _use((1, 13), "torch.linalg.matrix_rank"),
    "torch.set_deterministic": _rename((1, 10), "use_deterministic_algorithms"),
    "torch.Tensor.creator": _rename((0, 2), "grad_fn"),
    "torch.Tensor.reinforce": _use((0, 3), "torch.distributions"),
    "torch.autograd.gradcheck.zero_gradients": _use((1, 9), "tensor.grad = None"),
    "torch.utils.ffi": Change((1, 0), "`CppExtension` or `CUDAExtension` from `torch.utils.cpp_extension`"),
    "torch.utils.serialization.load_lua": Change((1, 0), "a checkpoint converted from Lua Torch"),
    "torch.legacy": _use((1, 0), "torch.nn"),
    "torch._six": Change((2, 0), "the standard library: `str`, `math.inf` and `collections.abc`"),
    "torchvision.transforms.Scale": _rename((1, 11), "Resize"),
    "torchvision.transforms.RandomSizedCrop": _rename((1, 11), "RandomResizedCrop"),
    "torchvision.models.utils": _use((1, 11), "torch.hub.load_state_dict_from_url"),
    "torchvision.transforms.functional_tensor": _use((2, 2), "torchvision.transforms.functional"),
}
"""`since` is a release from which on it raises. For torchvision, it is the release of torch that goes with it."""

_INITIALISERS = (
    "uniform", "normal", "constant", "eye", "dirac", "xavier_uniform", "xavier_normal", "kaiming_uniform",
    "kaiming_normal", "orthogonal", "sparse",
)  # fmt: skip
DEPRECATED = {
    **{f"torch.nn.init.{name}": _rename((0, 4), f"{name}_") for name in _INITIALISERS},
    "torch.nn.utils.clip_grad_norm": _rename((0, 4), "clip_grad_norm_"),
    "torch.nn.utils.weight_norm": _use((2, 1), "torch.nn.utils.parametrizations.weight_norm"),
    "torch.nn.functional.upsample": _rename((1, 0), "interpolate"),
    "torch.nn.functional.upsample_nearest": _use((1, 0), 'interpolate(..., mode="nearest")'),
    "torch.nn.functional.upsample_bilinear": _use((1, 0), 'interpolate(..., mode="bilinear", align_corners=True)'),
    "torch.nn.NLLLoss2d": _rename((0, 4), "NLLLoss"),
    "torch.nn.Module.register_backward_hook": _use((1, 8), "register_full_backward_hook"),
    "torch.range": Change((0, 4), "`torch.arange`, which leaves out the end"),
    "torch.cholesky": _use((1, 9), "torch.linalg.cholesky"),
    "torch.qr": _use((1, 9), "torch.linalg.qr"),
    "torch.chain_matmul": _use((1, 9), "torch.linalg.multi_dot"),
    "torch.lu": _use((1, 13), "torch.linalg.lu_factor"),
    "torch.triangular_solve": _use((1, 11), "torch.linalg.solve_triangular"),
    "torch.set_default_tensor_type": Change((2, 1), "`torch.set_default_dtype` and `torch.set_default_device`"),
    "torch.testing.assert_allclose": _use((1, 12), "torch.testing.assert_close"),
    "torch.cuda.memory_cached": _rename((1, 4), "memory_reserved"),
    "torch.cuda.max_memory_cached": _rename((1, 4), "max_memory_reserved"),
    "torch.backends.cuda.sdp_kernel": _use((2, 4), "torch.nn.attention.sdpa_kernel"),
    "torch.cuda.amp.autocast": _use((2, 4), 'torch.amp.autocast("cuda")'),
    "torch.cuda.amp.GradScaler": _use((2, 4), 'torch.amp.GradScaler("cuda")'),
    "torch.cuda.amp.custom_fwd": _use((2, 4), 'torch.amp.custom_fwd(device_type="cuda")'),
    "torch.cuda.amp.custom_bwd": _use((2, 4), 'torch.amp.custom_bwd(device_type="cuda")'),
    "torch.cpu.amp.autocast": _use((2, 4), 'torch.amp.autocast("cpu")'),
    "torchvision.transforms.v2.ToTensor": Change((2, 1), "`ToImage()`, then `ToDtype(torch.float32, scale=True)`"),
}

ADDED: dict[str, Version] = {
    "torch.amp.autocast": (1, 12),
    "torch.set_float32_matmul_precision": (1, 12),
    "torch.backends.mps": (1, 12),
    "torch.nn.functional.dropout1d": (1, 12),
    "torch.compile": (2, 0),
    "torch.func": (2, 0),
    "torch.set_default_device": (2, 0),
    "torch.nn.functional.scaled_dot_product_attention": (2, 0),
    "torch.nn.utils.parametrizations.weight_norm": (2, 1),
    "torch.amp.GradScaler": (2, 3),
    "torch.get_default_device": (2, 3),
    "torch.nn.attention.sdpa_kernel": (2, 3),
    "torch.amp.custom_fwd": (2, 4),
    "torch.amp.custom_bwd": (2, 4),
    "torch.nn.RMSNorm": (2, 4),
    "torch.serialization.add_safe_globals": (2, 4),
    "torch.nn.Buffer": (2, 5),
    "torch.accelerator": (2, 6),
}

REQUIRED: dict[str, tuple[Version, int, str, str]] = {
    "torch.linspace": ((1, 11), 2, "steps", "100"),
    "torch.logspace": ((1, 11), 2, "steps", "100"),
    "torch.stft": ((2, 0), 9, "return_complex", "False"),
}
"""Arguments that lost their default: the release, the position, the name, and the value that keeps the old result."""

FLOAT_BETAS = (2, 6)
SCHEDULER_VERBOSE_DEPRECATED, SCHEDULER_VERBOSE_REMOVED = (2, 2), (2, 7)


def last_names(*tables: dict[str, Change] | dict[str, Version]) -> frozenset[str]:
    """For a first, cheap look at a name."""
    return frozenset(name.rpartition(".")[2] for table in tables for name in table)
