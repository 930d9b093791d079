"""How the debugger shows a tensor: device, dtype and shape come before the values."""

from __future__ import annotations

import math
from typing import Any

import torch

from .records import Tensor, dtype_name, record_of, shape_of, unwatched

_VALUES_SHOWN = 6
_ROWS_SHOWN = 100


def heading(tensor: Tensor) -> str:
    return f"{tensor.device} {dtype_name(tensor)} {shape_of(tensor)}"


def summary(tensor: Tensor) -> str:
    with unwatched():
        parts = [heading(tensor), "requires_grad" if tensor.requires_grad else "", _first_values(tensor)]
    return " ".join(filter(None, parts))


def _first_values(tensor: Tensor) -> str:
    """Reads single elements, since a large or expanded tensor must not be copied to be looked at."""
    try:
        data, shape = tensor.detach(), tensor.shape
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        values = [
            data[tuple(n // stride % size for stride, size in zip(strides, shape, strict=True))].item()
            for n in range(min(tensor.numel(), _VALUES_SHOWN))
        ]
    except (RuntimeError, TypeError):  # meta and nested tensors, or a GPU that has failed
        return ""
    texts = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values]
    return "= " + ", ".join(texts + ["…"] * (tensor.numel() > _VALUES_SHOWN)) if texts else ""


class TensorText:
    """A string provider for pydevd. An answer of None leaves the value to pydevd."""

    def can_provide(self, kind: type, name: str) -> bool:
        return issubclass(kind, Tensor) or kind in (list, tuple, dict)

    def get_str(self, value: Any) -> str | None:
        if isinstance(value, Tensor):
            return summary(value)
        items = value.values() if isinstance(value, dict) else value
        if len(value) > _VALUES_SHOWN or not any(isinstance(item, Tensor) for item in items):
            return None
        texts = [f"<{heading(item)}>" if isinstance(item, Tensor) else repr(item)[:40] for item in items]
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {text}" for key, text in zip(value, texts, strict=True)) + "}"
        return ("[{}]" if isinstance(value, list) else "({})").format(", ".join(texts))

    def get_str_in_context(self, value: Any, context: str) -> str | None:
        if context == "repl" and isinstance(value, Tensor):
            return f"{heading(value)}\n{value!r}"
        return None if context in ("repl", "clipboard") else self.get_str(value)


class TensorChildren:
    """A resolver for pydevd, which would otherwise list and evaluate hundreds of attributes."""

    def can_provide(self, kind: type, name: str) -> bool:
        return issubclass(kind, Tensor)

    def get_contents_debug_adapter_protocol(self, tensor: Tensor, fmt: Any = None) -> list[tuple[str, Any, Any]]:
        """Each child's name, its value, and what to append to the tensor's expression to get it."""
        names = ["device", "dtype", "shape", "requires_grad", "grad_fn"]
        with unwatched():
            if tensor.is_leaf or tensor.retains_grad:
                names.append("grad")
            children: list[tuple[str, Any, Any]] = [
                (name, shape_of(tensor) if name == "shape" else getattr(tensor, name), f".{name}") for name in names
            ]
            origin = record_of(tensor).origin
            if origin is not None:
                children.insert(3, ("origin", str(origin), None))
            if tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta and tensor.dim():
                rows = tensor.detach()[:_ROWS_SHOWN]
                values = rows.tolist() if rows.dim() == 1 else rows.unbind()
                children += [(f"[{i}]", row, f"[{i}]") for i, row in enumerate(values)]
        return children + [(name, value, f".{name}") for name, value in vars(tensor).items()]

    def get_dictionary(self, tensor: Tensor) -> dict[str, Any]:
        return {name: value for name, value, _ in self.get_contents_debug_adapter_protocol(tensor)}

    def resolve(self, tensor: Tensor, name: str) -> Any:
        return self.get_dictionary(tensor)[name]
