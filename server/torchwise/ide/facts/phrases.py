"""The words for a tensor's dtype, device, layout and grad state."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from torchwise.engine.place import Place
from torchwise.ide.facts.seen import LINK, code
from torchwise.library.facts import dtypes
from torchwise.library.facts.device import REPLICA, Device, How
from torchwise.library.facts.graph import Grad
from torchwise.library.facts.layout import Layout

IF_CONTIGUOUS = ", for contiguous inputs"
"""An unseen caller is taken to pass contiguous tensors."""


class Phrase(NamedTuple):
    """A `Fact` whose place is not yet anchored."""

    text: str
    at: Place | None = None
    short: str = ""
    is_vague: bool = False


def of_dtype(dtype: str | None, at: Place | None) -> Phrase | None:
    if dtype == dtypes.SOME_FLOAT:
        return Phrase("floating point", is_vague=True)
    return Phrase(code(dtype), at) if dtype else None


def of_device(
    device: Device, subject: str = "", is_rebound: Callable[[str], bool] = lambda name: False
) -> Phrase | None:
    """`subject` is the variable in question: that `x` is wherever `x` is goes without saying."""
    origin = device.origin
    at = origin.at if origin else None
    if device.is_cpu:
        if origin and origin.moved_at and origin.how in (How.ATTRIBUTE, How.CONTAINER):
            return Phrase(f"CPU, where `.to()` leaves {code(origin.name)} behind", at, "cpu")
        return Phrase("CPU", at, "cpu")
    if device.is_gpu:
        name = device.kind if device.index in (None, REPLICA) else f"{device.kind}:{device.index}"
        return Phrase("its replica's GPU" if device.index == REPLICA else code(name), at, name)
    if not device.follows:
        return None
    if not device.leader.startswith("`"):
        is_weights = device.leader == "the module's weights"
        return Phrase("wherever the module's weights are", is_vague=True) if is_weights else None
    name = " ".join(device.leader[1:-1].split())
    if name.lower().endswith("device") or (device.is_chosen and device.how is How.PLACED):
        return Phrase(f"the one that {code(name)} names", at, f"on {name}", is_vague=True)
    if name == subject:
        return None
    if is_rebound(name):
        return Phrase(f"wherever the argument {code(name)} is", at, is_vague=True)
    return Phrase(f"wherever {code(name)} is", at, f"on {name}.device", is_vague=True)


def device_name(device: Device) -> str | None:
    """For use within a sentence."""
    phrase = of_device(device)
    return "the CPU" if device.is_cpu else phrase.text if phrase and device.is_gpu else None


def of_layout(layout: Layout, expanded_at: Place | None, is_assumed: bool) -> Phrase | None:
    if expanded_at is not None and layout.strides and 0 in layout.strides:
        return Phrase(f"not contiguous: elements repeat in memory after {LINK}", expanded_at)
    if layout.is_contiguous is None or (layout.is_contiguous and is_assumed):
        return None
    text = "contiguous" if layout.is_contiguous else f"not contiguous after {LINK}" if layout.at else "not contiguous"
    return Phrase(text + IF_CONTIGUOUS * is_assumed, None if layout.is_contiguous else layout.at)


def of_grad(grad: Grad, has_unseen_caller: bool) -> Phrase | None:
    if grad.requires is None or grad.assumed:
        return None
    if not grad.requires:
        if grad.cut is None:
            return Phrase("does not require grad", grad.at)
        by = code(grad.cut.name) if grad.cut.name.isidentifier() else grad.cut.name
        return Phrase(f"does not require grad: cut from the graph by {by}", grad.cut.at)
    if grad.is_leaf:
        return Phrase("requires grad, as a leaf", grad.at)
    unless = ", unless the caller turns grad mode off" * has_unseen_caller
    return Phrase(f"requires grad, because of {LINK}{unless}" if grad.at else f"requires grad{unless}", grad.at)
