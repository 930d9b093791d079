"""The members of `torch.Tensor` that name a device. They are patched on the class, to work with the modes off too."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..patches import Patches
from ..records import CPU, C, Tensor, record_of, unwatched
from ..watch import Watch, thread
from .machine import ANY, Machine, current, gpu, label
from .ops import without_ops
from .rules import type_name

_Base = C.TensorBase


class _Attribute(property):
    """Has what `torch._dynamo` asks of each attribute of a tensor when it is imported."""

    __objclass__ = _Base
    __name__ = "attribute"


def device_of(tensor: Tensor) -> Any:
    with unwatched():
        actual = _Base.device.__get__(tensor)
        if current.in_kernel or actual != CPU:
            return actual
        device = label(tensor)
    return current.latest if device is ANY else device


def _original(name: str, *args: Any, **kwargs: Any) -> Any:
    """Call torch's own method. It hands modes and subclasses the patch in its place, which must then step aside."""
    outer, current.in_original = current.in_original, True
    try:
        return getattr(_Base, name)(*args, **kwargs)
    finally:
        current.in_original = outer


def move(tensor: Tensor, device: Any, dtype: Any = None, copy: bool = False, layout: Any = None) -> Tensor:
    """`Tensor.to` for a label."""
    source = device_of(tensor)
    crosses = source != device
    outer, thread.in_call = thread.in_call, True
    try:
        form = layout or torch.preserve_format
        with without_ops():
            moved: Tensor = _original(
                "to", tensor, CPU, dtype or tensor.dtype, copy=copy or crosses, memory_format=form
            )
    finally:
        thread.in_call = outer
    with unwatched():
        record_of(moved).device = current.latest = device
        if crosses and moved.grad_fn is not None and source.type in ("cpu", "cuda"):
            back = source if source.type == "cuda" else CPU
            moved.grad_fn.register_hook(lambda grads, _: tuple(g if g is None else move(g, back) for g in grads))
    return moved


def name_device(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Spell out the device in the arguments of `to`. torch would take a tensor's real one, or look for a real GPU."""
    if args and isinstance(args[0], Tensor):
        args = (device_of(args[0]), args[0].dtype, *args[1:])
    elif args and type(args[0]) is int:
        args = (gpu(args[0]), *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs = {**kwargs, "device": gpu(kwargs["device"])}
    return args, kwargs


def entry_point(watch: Watch, name: str, func: Callable[..., Any]) -> Callable[..., Any]:
    """Have one of our functions watched as if it were torch's C++."""

    def inside(*args: Any, **kwargs: Any) -> Any:
        thread.in_call = True
        try:
            return func(*args, **kwargs)
        finally:
            thread.in_call = False

    @functools.wraps(func)
    def entry(*args: Any, **kwargs: Any) -> Any:
        if current.in_original and callable(getattr(_Base, name, None)):
            return getattr(_Base, name)(*args, **kwargs)
        return func(*args, **kwargs) if thread.in_call else watch.observe(name, inside, args, kwargs)

    entry.__name__ = name
    return entry


class Members:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine

    def install(self, patches: Patches, watch: Watch) -> None:
        for name in ("to", "cuda", "cpu", "type", "type_as", "numpy", "pin_memory"):
            patches.set(Tensor, name, entry_point(watch, name, getattr(self, name)))
        lazy: Any = torch.nn.parameter.UninitializedTensorMixin  # type: ignore[attr-defined]
        patches.set(lazy, "_allowed_methods", [*lazy._allowed_methods, Tensor.to])
        patches.set(Tensor, "device", _Attribute(device_of))
        patches.set(Tensor, "is_cuda", _Attribute(lambda tensor: device_of(tensor).type == "cuda"))
        patches.set(Tensor, "is_cpu", _Attribute(lambda tensor: device_of(tensor).type == "cpu"))
        patches.set(Tensor, "grad", _Attribute(_get_grad, entry_point(watch, "grad", _set_grad), _Base.grad.__delete__))
        patches.set(Tensor, "get_device", lambda tensor: tensor.device.index if tensor.is_cuda else -1)
        patches.set(Tensor, "is_pinned", _is_pinned)
        patches.set(Tensor, "record_stream", lambda tensor, stream: None)
        patches.wrap(Tensor, "as_subclass", _as_subclass)
        for owner in (torch, torch.utils.dlpack):
            patches.wrap(owner, "from_dlpack", _from_dlpack)

    def to(self, tensor: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
        like = kwargs.pop("other", kwargs.pop("tensor", None))
        args, kwargs = name_device(args if like is None else (like, *args), kwargs)
        if len(args) > 2 and isinstance(args[-1], bool) and isinstance(args[-2], bool):
            args, copy = args[:-1], args[-1]
        device, dtype, _, layout = C._nn._parse_to(*args, **kwargs)
        target = None if device is None or current.in_kernel else self._machine.resolve(device)
        if target is None:
            return _original("to", tensor, *args, copy=copy, **kwargs)
        return move(tensor, target, dtype, copy, layout)

    def cuda(self, tensor: Tensor, device: Any = None, non_blocking: bool = False, memory_format: Any = None) -> Any:
        target = self._machine.resolve("cuda" if device is None else device)
        if target is None or target is CPU:
            raise RuntimeError("Invalid device, must be cuda device")
        return move(tensor, target, layout=memory_format)

    def cpu(self, tensor: Tensor, memory_format: Any = None) -> Any:
        if tensor.is_cuda:
            self._machine.start()  # raises in a fork
        return tensor if current.in_kernel else move(tensor, CPU, layout=memory_format)

    def type(self, tensor: Tensor, dtype: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
        if dtype is None:
            with unwatched():
                return type_name(tensor)
        if isinstance(dtype, torch.dtype):
            return _original("type", tensor, dtype, **kwargs)
        name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
        if ".cuda." not in name:
            return _original("type", move(tensor, CPU), dtype, **kwargs)
        target = device_of(tensor) if tensor.is_cuda else self._machine.resolve("cuda")
        return move(_original("type", tensor, name.replace(".cuda.", "."), **kwargs), target)

    def type_as(self, tensor: Tensor, other: Tensor) -> Any:
        return self.to(tensor, other)

    def numpy(self, tensor: Tensor, *, force: bool = False) -> Any:
        if not tensor.is_cuda:
            return _original("numpy", tensor, force=force)
        if force:
            return _original("numpy", move(tensor.detach(), CPU), force=True)
        raise TypeError(
            f"can't convert {tensor.device} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )

    def pin_memory(self, tensor: Tensor, device: Any = None) -> Any:
        if tensor.is_cuda:
            raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
        self._machine.start()
        pinned = tensor if _is_pinned(tensor) else tensor.clone()
        with unwatched():
            record_of(pinned).pinned = True
        return pinned


def _as_subclass(real: Callable[..., Any], tensor: Tensor, cls: type) -> Any:
    with without_ops():  # older releases cannot retype what a mode has handed back
        return real(tensor, cls)


def _from_dlpack(real: Callable[..., Any], source: Any, **kwargs: Any) -> Any:
    return source.detach() if isinstance(source, Tensor) and source.is_cuda else real(source, **kwargs)


def _is_pinned(tensor: Tensor, device: Any = None) -> bool:
    with unwatched():
        return record_of(tensor).pinned


def _get_grad(tensor: Tensor) -> Any:
    """The engine puts a gradient where its tensor is, whatever it was computed from."""
    with unwatched():
        grad = _Base.grad.__get__(tensor)
        if grad is not None:
            record, owner = record_of(grad), record_of(tensor)
            if record.origin is None:
                record.device, record.origin = owner.device, owner.origin
        return grad


def _set_grad(tensor: Tensor, grad: Any) -> None:
    if isinstance(grad, Tensor) and (device := device_of(grad)) != (home := device_of(tensor)):
        if device.type == home.type:
            raise RuntimeError("attempting to assign a gradient to a tensor that has data on a different device")
        raise RuntimeError(
            f"attempting to assign a gradient with device type '{device.type}' to a tensor with device type "
            f"'{home.type}'. Please ensure that the gradient and the tensor are on the same device"
        )
    with unwatched():
        _Base.grad.__set__(tensor, grad)
