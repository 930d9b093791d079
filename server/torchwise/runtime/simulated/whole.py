"""Calls that are checked whole, as the CPU takes them apart in another way than CUDA before a mode sees them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..records import Tensor, tensors_in
from . import rules
from .machine import ANY, is_gpu, label

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
Check = Callable[[Any, list[Tensor]], None]


def _on_one_device(message: str, kind: type[Exception] = RuntimeError) -> Check:
    def check(args: Any, operands: list[Tensor]) -> None:
        devices = list(dict.fromkeys(operand.device for operand in rules.unnamed(operands)))
        if len(devices) > 1:
            raise kind(message.format(*devices))

    return check


def _second_on_host(message: str) -> Check:
    def check(args: Any, operands: list[Tensor]) -> None:
        if len(operands) > 1 and is_gpu(label(operands[1])):
            raise RuntimeError(message.format(label(operands[1])))

    return check


def without_scalars(args: Any, operands: list[Tensor]) -> None:
    rules.check_iterator(rules.unnamed(operands), scalars_allowed=False)


def _new(args: Any, operands: list[Tensor]) -> None:
    """Several arguments are sizes, which may be on any device."""
    if len(args) == 2 and isinstance(args[1], Tensor):
        _on_one_device(rules.WRONG_OPTIONS, TypeError)(args, operands)


def _product(args: Any, operands: list[Tensor]) -> None:
    if all(is_gpu(label(t)) and t.numel() and not (t.is_floating_point() or t.is_complex()) for t in operands):
        kind = rules.type_name(operands[0]).rpartition(".")[2].removesuffix("Tensor")
        raise NotImplementedError(f"\"addmm_cuda\" not implemented for '{kind}'")


def _host_only(args: Any, operands: list[Tensor]) -> None:
    if is_gpu(label(operands[0])):
        raise TypeError("apply_ is only implemented on CPU tensors")


def _is_packed(args: Any) -> bool:
    return isinstance(args[3], list | tuple)


def _uses_cudnn(args: Any) -> bool:
    return is_gpu(label(args[0])) and args[0].numel() > 0 and torch._C._get_cudnn_enabled()


def _recurrent(args: Any, operands: list[Tensor]) -> None:
    source, states = label(args[0]), tensors_in((args[1 + _is_packed(args)],))
    for role, group in (("parameter", tensors_in((args[2 + _is_packed(args)],))), ("hidden", states)):
        for other in rules.unnamed(group):
            if other.device is not source and source is not ANY:
                raise RuntimeError(
                    f"Input and {role} tensors are not at the same device, "
                    f"found input tensor at {source} and {role} tensor at {other.device}"
                )
    for name, state in zip(("hx", "cx"), states, strict=False):
        if _uses_cudnn(args) and not state.is_contiguous() and not torch.is_autocast_enabled("cuda"):  # a cast copies
            raise RuntimeError(f"rnn: {name} is not contiguous")


def _refuse_backward(grads: Any) -> NoReturn:
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


def bar_backward_in_eval_mode(args: Any, results: list[Tensor]) -> None:
    """Outside training, cuDNN keeps nothing of a recurrent layer for the backward pass."""
    if _uses_cudnn(args) and not args[6 + _is_packed(args)]:
        for tensor in results:
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(_refuse_backward)


CHECKS: dict[str, Check] = {
    **dict.fromkeys(RECURRENT, _recurrent),
    **dict.fromkeys(("matmul", "__matmul__", "mm", "bmm", "mv", "dot", "addmm", "baddbmm"), _product),
    **dict.fromkeys(("scaled_dot_product_attention", "cosine_similarity"), without_scalars),
    **dict.fromkeys(
        ("meshgrid", "cartesian_prod"), _on_one_device("meshgrid expects all tensors to have the same device")
    ),
    **dict.fromkeys(
        ("quantile", "nanquantile"),
        _on_one_device("quantile() q tensor must be on the same device as the input tensor"),
    ),
    "block_diag": _on_one_device("Input tensors must all be on the same device."),
    "inner": _on_one_device("Expected tensor to have {} DeviceType, but got tensor with {} DeviceType"),
    "searchsorted": _on_one_device(f"{rules.SAME_DEVICE}, but found at least two devices, {{}} and {{}}!"),
    "new": _new,
    "tensor_split": _second_on_host("tensor_split expected tensor_indices_or_sections to be on CPU, but it's on {}"),
    "_pack_padded_sequence": _second_on_host(
        "'lengths' argument should be a 1D CPU int64 tensor, but got 1D {} Long tensor"
    ),
    "apply_": _host_only,
}
