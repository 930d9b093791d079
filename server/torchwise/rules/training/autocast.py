"""Which autocast an op runs under."""

from __future__ import annotations

from torchwise.engine.place import Place
from torchwise.library.ops.op import Op
from torchwise.rules import syntax


def _full_name(context: Place) -> str:
    return context.file.full_name(getattr(context.node, "func", context.node))


def _is_cuda_form(context: Place) -> bool:
    """`torch.cuda.amp.autocast` takes no device type, so its other arguments stand in other places."""
    return ".cuda." in _full_name(context) or syntax.argument(context, 0, "device_type") is None


def lowers_to_half(context: Place) -> bool:
    dtype = syntax.argument(context, None if _is_cuda_form(context) else 1, "dtype")
    return dtype is None or dtype.code.endswith((".float16", ".half"))


def _is_on_for_gpu(context: Place) -> bool:
    """An `enabled` that is computed may never be true."""
    position = 0 if _is_cuda_form(context) else 2
    given = [syntax.argument(context, None, "enabled"), syntax.argument(context, position, "enabled")]
    if any(flag is not None and flag.text != "True" for flag in given):
        return False
    return not any(word in f"{_full_name(context)} {context.text}" for word in ("False", "cpu"))


def gpu_autocast(op: Op) -> Place | None:
    """The context that certainly makes CUDA's autocast apply to this op."""
    context = op.it.contexts.get("autocast")
    is_on_gpu = any(each.tensor.facts.device.is_gpu for each in op.operands)
    return context if isinstance(context, Place) and is_on_gpu and _is_on_for_gpu(context) else None
