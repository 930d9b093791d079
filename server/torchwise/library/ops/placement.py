"""Which operands of an op must share a device, and where its result lives."""

from __future__ import annotations

from torchwise.engine.scalars import Plain
from torchwise.engine.values import contents
from torchwise.library.facts.device import UNKNOWN, Device
from torchwise.library.ops.meeting import meet
from torchwise.library.ops.op import Op, Operand
from torchwise.library.table import Row
from torchwise.library.tensor import Tensor

_MASKS = {
    # an attention mask: the padding mask that it is merged with, and the flag that lets torch skip it
    "attn_mask": ("key_padding_mask", "is_causal"),
    "mask": ("src_key_padding_mask", "is_causal"),
    "src_mask": ("src_key_padding_mask", "is_causal"),
    "tgt_mask": ("tgt_key_padding_mask", "tgt_is_causal"),
    "memory_mask": ("memory_key_padding_mask", "memory_is_causal"),
}
_SINGLE_LAYERS = ("multiheadattention", "transformerencoderlayer", "transformerdecoderlayer")
_STACKS = ("transformerencoder", "transformerdecoder", "transformer")
"""These recognise a causal mask by its values, and then leave it unread."""


_NUMBERS = {"index_put": "values", "binary_cross_entropy": "weight", "cosine_embedding_loss": "target"}
"""Operands that may be on any device if they have no dimensions."""


def _is_read_as_number(op: Op, operand: Operand) -> bool:
    """Beside a bound that is a number, `clamp` takes the other for one too."""
    if op.name in ("clamp", "clip") and operand.name in ("min", "max"):
        other = "max" if operand.name == "min" else "min"
        return op.given(other) is not None and op.tensor(other) is None and not operand.tensor.shape.has_dimensions
    shape = operand.tensor.shape
    fills = op.name == "index_put" and shape.count == 1
    return _NUMBERS.get(op.name) == operand.name and (fills or not shape.has_dimensions)


def _is_read_mask(op: Op, name: str) -> bool:
    if op.name not in (*_SINGLE_LAYERS, *_STACKS):
        return False
    if name not in _MASKS:
        return name.endswith("key_padding_mask")
    padding, is_causal = _MASKS[name]
    return op.tensor(padding) is not None or (op.name in _SINGLE_LAYERS and op.flag(is_causal) is False)


def _shared_device(op: Op) -> Device:
    devices = [operand.tensor.facts.device for operand in op.operands]
    if not devices or (len(devices) > 1 and any(not isinstance(value, Plain) for _, value in op.others)):
        return UNKNOWN
    return devices[0] if all(device.kind == devices[0].kind for device in devices) else UNKNOWN


def several_outs(op: Op) -> list[Tensor]:
    """Those of `out=(values, indices)`."""
    return [each for each in contents(op.args["out"]) if isinstance(each, Tensor)] if "out" in op.args else []


def result_device(op: Op, row: Row, out: Tensor | None) -> Device:
    if op.given("device") is not None and op.layer is None:
        return UNKNOWN
    if row.device == "any" and not several_outs(op):
        return op.input.facts.device if op.input else UNKNOWN
    if row.device == "unknown" and op.name not in (*_SINGLE_LAYERS, *_STACKS):
        return _shared_device(op)
    bound = [each for each in op.operands if each.name not in row.free_devices or _is_read_mask(op, each.name)]
    if op.name in _NUMBERS or op.name in ("clamp", "clip"):
        numbers = [each for each in bound if _is_read_as_number(op, each)]
        bound = [each for each in bound if each not in numbers]
        if op.name == "cosine_embedding_loss" and any(each.tensor.facts.device.is_gpu for each in numbers):
            return UNKNOWN  # it can draw a result without dimensions to its device
    if op.name in _STACKS:
        bound = [each for each in bound if each.name not in _MASKS or _is_read_mask(op, each.name)]
    written = bound[0] if op.is_in_place and bound and bound[0].tensor is op.input else None
    if out is not None:
        written = Operand("out", out, op.call.source(out))
        bound.append(written)
    bound += [Operand("out", each) for each in several_outs(op)]
    return meet(op, bound, row.device == "elementwise", written)
