"""What CUDA does when an operator's tensors are on different devices. A rule returns if the mix is legal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ..records import CPU, C, Tensor, tensors_in
from .kernels import Check, kernel_of
from .machine import ANY, is_gpu, label

SAME_DEVICE = "Expected all tensors to be on the same device"
WRONG_OPTIONS = "expected TensorOptions(device={}) (got TensorOptions(device={}))"
"""What a legacy constructor says of a tensor on another device."""


class Operand(NamedTuple):
    name: str
    tensor: Tensor
    device: Any
    written: bool = False
    keyword: bool = False


class Mix:
    """One call of an operator. Scratch tensors fit anywhere, so they are not among its operands."""

    def __init__(self, op: Any, args: Any, kwargs: Any) -> None:
        parameters = op._schema.arguments
        self.values = {**dict(zip((parameter.name for parameter in parameters), args, strict=False)), **kwargs}
        self.operands = [
            Operand(p.name, tensor, label(tensor), bool(p.alias_info and p.alias_info.is_write), p.kwarg_only)
            for p in sorted(parameters, key=lambda p: not p.is_out)
            for tensor in tensors_in((self.values.get(p.name),))
            if label(tensor) is not ANY
        ]

    def device(self, name: str) -> Any:
        return next((operand.device for operand in self.operands if operand.name == name), None)

    def differ(self, first: str, second: str) -> bool:
        devices = self.device(first), self.device(second)
        return None not in devices and devices[0] is not devices[1]


def unnamed(tensors: Iterable[Tensor]) -> list[Operand]:
    return [Operand("", tensor, label(tensor)) for tensor in tensors if label(tensor) is not ANY]


def type_name(tensor: Tensor) -> str:
    name: str = C.TensorBase.type(tensor)
    return name.replace("torch.", "torch.cuda.", 1) if is_gpu(label(tensor)) else name


def check_wrapper(operands: list[Operand], wrapper: str) -> None:
    checked = [operand for operand in operands if operand.written or not operand.keyword]
    for operand in checked[1:]:
        if operand.device is not checked[0].device:
            raise RuntimeError(
                f"{SAME_DEVICE}, but got {operand.name} is on {operand.device}, different from other tensors on "
                f"{checked[0].device} (when checking argument in method {wrapper})"
            )


def check_iterator(operands: list[Operand], scalars_allowed: bool = True) -> None:
    outputs_first = sorted(operands, key=lambda operand: not operand.written)
    common = next((operand.device for operand in outputs_first if is_gpu(operand.device)), CPU)
    strays = [operand for operand in outputs_first if operand.device is not common]
    for stray in strays:
        if not (scalars_allowed and _is_host_scalar(stray)):
            raise RuntimeError(f"{SAME_DEVICE}, but found at least two devices, {common} and {stray.device}!")
    if len(strays) > 1:
        raise RuntimeError("Trying to pass too many CPU scalars to non-CPU kernel!")


def _is_host_scalar(operand: Operand) -> bool:
    return operand.device is CPU and not operand.written and operand.tensor.dim() == 0


def _index(mix: Mix) -> None:
    home = mix.device("self")
    for operand in mix.operands:
        if operand.name == "indices" and home is not None and operand.device not in (CPU, home):
            raise RuntimeError(f"indices should be either on cpu or on the same device as the indexed tensor ({home})")


def _index_put(mix: Mix) -> None:
    """Unlike a read, it fetches its indices from any device."""
    value = mix.values["values"]
    indices = tensors_in(mix.values["indices"])
    one_mask = len(indices) == 1 and indices[0].dtype == torch.bool and not mix.differ("self", "indices")
    fills = one_mask and value.numel() == 1 and label(value) is CPU and not mix.values.get("accumulate")
    if value.dim() and not fills:
        check_iterator([operand for operand in mix.operands if operand.name != "indices"], scalars_allowed=False)


def _masked_fill(mix: Mix) -> None:
    if mix.differ("self", "mask"):
        raise RuntimeError(
            "expected self and mask to be on the same device, "
            f"but got mask on {mix.device('mask')} and self on {mix.device('self')}"
        )
    if mix.device("self") is CPU and mix.differ("self", "value"):
        raise RuntimeError("masked_fill_: Expected inputs to be on same device")


def _index_fill(mix: Mix) -> None:
    check_iterator([operand for operand in mix.operands if operand.name != "value"], scalars_allowed=False)


def _scalar_only_as(name: str) -> Callable[[Mix], None]:
    def check(mix: Mix) -> None:
        others = [operand for operand in mix.operands if operand.name != name or not _is_host_scalar(operand)]
        check_iterator(others, scalars_allowed=False)

    return check


def _set(mix: Mix) -> None:
    if mix.differ("self", "source"):
        raise RuntimeError(
            f'Attempted to set the storage of a tensor on device "{mix.device("self")}" '
            f'to a storage on different device "{mix.device("source")}".'
        )


def _conv_tbc(mix: Mix) -> None:
    check_iterator([operand for operand in mix.operands if operand.name != "bias"])


def _where(mix: Mix) -> None:
    check_iterator([operand for operand in mix.operands if not _is_host_scalar(operand)])


def _addcmul(mix: Mix) -> None:
    check_iterator(mix.operands)
    for operand in mix.operands:
        if _is_host_scalar(operand) and operand.name != "tensor2":
            raise RuntimeError(
                f"CPU Scalar support for {operand.name} argument is not supported when calling addcmul on CUDA tensors."
            )


def _convolution(mix: Mix) -> None:
    source = mix.values["input"]
    for role in ("weight", "bias"):
        if mix.differ("input", role) and CPU in (mix.device("input"), mix.device(role)):
            message = f"Input type ({type_name(source)}) and {role} type ({type_name(mix.values[role])})"
            dense = f" or input should be a MKLDNN tensor and {role} is a dense tensor" * (label(source) is CPU)
            raise RuntimeError(f"{message} should be the same{dense}")
    check_wrapper(mix.operands, "wrapper_CUDA__cudnn_convolution")


def _no_scalars(mix: Mix) -> None:
    check_iterator(mix.operands, scalars_allowed=False)


def _foreach(mix: Mix) -> None:
    """Each row is an operation of its own. A bare tensor goes with every row, unless it is a list of scalars."""
    lists = [value for value in mix.values.values() if isinstance(value, list | tuple) and tensors_in(value[:1])]
    shared = [value for name, value in mix.values.items() if isinstance(value, Tensor) and name != "scalars"]
    in_place = any(operand.written for operand in mix.operands)
    for row in zip(*lists, strict=False):
        operands = unnamed([*row, *shared])
        if operands and in_place and operands[0].tensor is row[0]:
            operands[0] = operands[0]._replace(written=True)
        check_iterator(operands)


def _anywhere(mix: Mix) -> None:
    """Copies, and operators that read no more than a shape or a single value."""


_RULES: dict[str, Callable[[Mix], None]] = {
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    **dict.fromkeys(("copy", "_foreach_copy", "fill", "resize_as", "bernoulli"), _anywhere),
    **dict.fromkeys(("is_same_size", "is_set_to", "_has_same_storage_numel", "_pack_padded_sequence"), _anywhere),
    "masked_fill": _masked_fill,
    "index_fill": _index_fill,
    "where": _where,
    "addcmul": _addcmul,
    "conv_tbc": _conv_tbc,
    "set": _set,
    **dict.fromkeys(("addcdiv", "binomial", "mse_loss", "smooth_l1_loss"), _no_scalars),
    **dict.fromkeys(("binary_cross_entropy", "lerp"), _scalar_only_as("weight")),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), _scalar_only_as("other")),
}


def check(op: Any, args: Any, kwargs: Any) -> Check | None:
    """Raise as CUDA would. Returns `COMPOSITE` or `UNKNOWN` if this operator has no rule of its own."""
    if op.namespace != "aten":
        return Check.UNKNOWN
    full_name = op.name().partition("::")[2]
    name = full_name.partition(".")[0].removesuffix("_")
    mix = Mix(op, args, kwargs)
    rule = _RULES.get(name, _foreach if name.startswith("_foreach_") else None)
    if rule is not None:
        rule(mix)
        return None
    kernel = kernel_of(full_name)
    if kernel.check is Check.WRAPPER:
        check_wrapper(mix.operands, kernel.wrapper)
    elif kernel.check is Check.ITERATOR:
        check_iterator(mix.operands)
    else:
        return kernel.check
    return None
