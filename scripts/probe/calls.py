"""A sample call, and the ways to vary its tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

Change = Callable[[str, Tensor], Tensor]

# Options that change what a call returns, so that passing one selects another row.
SELECTORS = (
    *("dim", "inplace", "rounding_mode", "reduction", "memory_format"),
    *("return_indices", "return_inverse", "return_counts", "as_tuple", "get_infos"),
)


def is_given(value: Any) -> bool:
    return value is not None and value is not False


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def is_plain(tensor: Tensor) -> bool:
    """Whether it has strides and a storage, unlike sparse, nested and oneDNN tensors."""
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def stride_order(tensor: Tensor) -> tuple[int, ...]:
    """The axes longer than 1, outermost in memory first."""
    return tuple(sorted((i for i, n in enumerate(tensor.shape) if n > 1), key=lambda i: -tensor.stride(i)))


def laid_out(tensor: Tensor, how: str) -> Tensor:
    """The same values with the axes `reversed` in memory, the first two `swapped`, or `channels` last."""
    rank = tensor.dim()
    if rank < 2 or not is_plain(tensor):
        return tensor
    axes = list(range(rank))
    order = {"reversed": axes[::-1], "swapped": [1, 0, *axes[2:]], "channels": [0, *axes[2:], 1]}[how]
    return tensor.permute(order).contiguous().permute([order.index(axis) for axis in axes])


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    params: tuple[str, ...] = ()
    """Names for `args`. Arguments beyond them share the last name."""
    layer: torch.nn.Module | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """The constructor arguments of `layer`."""

    def named(self) -> Iterator[tuple[str, Any]]:
        for index, value in enumerate(self.args):
            yield self.params[min(index, len(self.params) - 1)], value
        yield from self.kwargs.items()

    def given(self) -> dict[str, Any]:
        return {**self.options, **dict(self.named())}

    def tensors(self) -> dict[str, list[Tensor]]:
        """The tensors of each argument. A layer's own go under `weight` and `bias`."""
        found: dict[str, list[Tensor]] = {}
        for name, value in self.named():
            if tensors := tensors_in(value):
                found.setdefault(name, []).extend(tensors)
        if self.layer is not None:
            for name, parameter in self.layer.named_parameters():
                found.setdefault("bias" if "bias" in name else "weight", []).append(parameter)
            for name, buffer in self.layer.named_buffers():
                if name == "weight":
                    found[name] = [buffer]
        return found

    def map(self, change: Change) -> Call:
        """Applies `change` to every tensor argument, and leaves the layer as it is."""

        def visit(name: str, value: Any) -> Any:
            if isinstance(value, Tensor):
                return change(name, value)
            if type(value) in (list, tuple):
                return type(value)(visit(name, item) for item in value)
            return value

        values = [visit(name, value) for name, value in self.named()]
        count = len(self.args)
        return replace(self, args=tuple(values[:count]), kwargs=dict(zip(self.kwargs, values[count:], strict=True)))

    def fresh(self) -> Call:
        return self.map(lambda _, tensor: tensor.detach().clone())

    def float_params(self) -> tuple[str, ...]:
        return tuple(
            name
            for name, tensors in self.tensors().items()
            if all(is_plain(t) and (t.is_floating_point() or t.is_complex()) for t in tensors)
        )

    def tracked(self, needing: tuple[str, ...]) -> Call:
        """A copy in which the named arguments require grad and are not leaves, so that they may be written."""
        if self.layer is not None:
            for name, parameter in self.layer.named_parameters():
                parameter.requires_grad = ("bias" if "bias" in name else "weight") in needing
        return self.map(lambda name, t: t.detach().requires_grad_(name in needing).clone())

    def run(self, function: Any) -> Any:
        return (function if self.layer is None else self.layer)(*self.args, **self.kwargs)


def call(*args: Any, **kwargs: Any) -> Call:
    return Call(args, kwargs)


def first_tensor(sample: Call) -> Tensor | None:
    """The first argument, or its first item, if that is a tensor."""
    values = [value for _, value in sample.named()]
    tensors = tensors_in(values[0]) if values else []
    return tensors[0] if tensors else None
