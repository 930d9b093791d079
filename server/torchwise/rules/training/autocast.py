"""Which autocast an op runs under."""

from __future__ import annotations

import ast

from torchwise.engine.place import Place
from torchwise.library.ops.op import Op
from torchwise.rules import syntax


def _innermost_autocast(op: Op) -> Place | None:
    for call in (op.at, *(frame.called_at for frame in reversed(op.it.frames))):
        place = call
        while place is not None:
            items = [item.context_expr for item in place.node.items] if isinstance(place.node, ast.With) else []
            for node in (*items, *getattr(place.node, "decorator_list", ())):
                if syntax.last_name(place.to(node)) in ("autocast", "custom_fwd"):
                    return place.to(node)
            place = None if isinstance(place.node, ast.FunctionDef) else place.parent
    return None


def _is_cuda_form(context: Place) -> bool:
    """`torch.cuda.amp.autocast` takes no device type, so its other arguments stand in other places."""
    return ".cuda." in context.text or syntax.argument(context, 0, "device_type") is None


def lowers_to_half(context: Place) -> bool:
    dtype = syntax.argument(context, None if _is_cuda_form(context) else 1, "dtype")
    return dtype is None or dtype.code.endswith((".float16", ".half"))


def _is_on_for_gpu(context: Place) -> bool:
    """An `enabled` that is computed may never be true."""
    position = 0 if _is_cuda_form(context) else 2
    given = [syntax.argument(context, None, "enabled"), syntax.argument(context, position, "enabled")]
    if any(flag is not None and flag.text != "True" for flag in given):
        return False
    return not any(word in context.text for word in ("False", "cpu", "custom_fwd"))


def gpu_autocast(op: Op) -> Place | None:
    """The context that certainly makes CUDA's autocast apply to this op."""
    if not op.it.contexts.get("autocast") or not any(each.tensor.facts.device.is_gpu for each in op.operands):
        return None
    context = _innermost_autocast(op)
    return context if context is not None and _is_on_for_gpu(context) else None
