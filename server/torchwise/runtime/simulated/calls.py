"""Runs one call of torch's C++ API for the user: takes the GPU out of its arguments, and labels what comes back."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device as default_device

from ..records import CPU, Tensor, record_of, tensors_in, unwatched
from . import autocast, whole
from .machine import ANY, Machine, current, is_gpu, label
from .ops import common_device, without_ops
from .tensors import move, name_device

_CONVERTERS = {"as_tensor", "asarray", "tensor"}
_MAY_SHARE = {"as_tensor", "asarray"}
_HOST_SECOND_RESULT = {"_pack_padded_sequence", "_pad_packed_sequence"}
_BUILT_IN = {types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType}
_PLAIN = {Tensor, torch.nn.Parameter}


class Calls:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._factories = default_device._device_constructors() - {torch.fill}  # listed there by mistake in 2.5

    def run(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        with unwatched():
            home, mixed = common_device(operands)
            home = CPU if home is ANY else home
            if name in whole.CHECKS and home is not CPU:
                whole.CHECKS[name](args, operands)
            if name == "sparse_coo_tensor" and mixed and kwargs.get("device") is None:
                whole.without_scalars(args, operands)
        if name == "_parse_to":
            args, kwargs = name_device(args, kwargs)
            return func(*args, **kwargs)
        if home is not CPU and self._machine.in_bad_fork:
            raise RuntimeError("CUDA error: initialization error")
        target = self._target(name, func, args, kwargs)
        if target is not None:
            if name in _MAY_SHARE and args and isinstance(args[0], Tensor):
                return move(func(*args, **{**kwargs, "device": CPU}), target)
            kwargs = {**kwargs, "device": CPU}
        pinned = False
        if kwargs:
            _check_generator(kwargs.get("generator"), home if target is None else target)
            if pinned := bool(kwargs.get("pin_memory")):
                kwargs = {**kwargs, "pin_memory": False}
        if name == "ctc_loss":
            args = _gather_ctc(args)
        # With one device there is nothing to check, unless Python code may run inside the call.
        plain = (
            not mixed and type(func) in _BUILT_IN and not current.saving_hooks and set(map(type, operands)) <= _PLAIN
        )
        with without_ops() if plain else contextlib.nullcontext():
            if home is not CPU and torch._C._is_any_autocast_enabled():
                result = _run_in_autocast(name, func, args, kwargs)
            else:
                result = func(*args, **kwargs)
        if operands:
            current.latest = home
        with unwatched():
            if name in whole.RECURRENT:
                whole.bar_backward_in_eval_mode(args, tensors_in((result,)))
            if name in _MAY_SHARE and target is not None and is_gpu(target):  # a GPU cannot share NumPy's memory
                result = result.detach().clone().requires_grad_(result.requires_grad)
            for position, tensor in enumerate(tensors_in((result,))):
                record = record_of(tensor, ANY if plain else CPU)
                if target is not None and not any(tensor is operand for operand in operands):
                    record.device = target
                elif record.device is ANY:
                    record.device = CPU if position == 1 and name in _HOST_SECOND_RESULT else home
                record.pinned = record.pinned or pinned
        return result

    def _target(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The device that the call was asked for, or None if its operands decide."""
        asked = kwargs.get("device")
        if asked is None and func in self._factories:
            asked = default_device.CURRENT_DEVICE
            inherits = name.startswith(("sparse_", "nested_")) or (
                name in _CONVERTERS and isinstance(args[0] if args else kwargs.get("data"), Tensor)
            )
            if asked is None and not inherits and kwargs.get("out") is None:
                asked = "cuda" if self._machine.default_to_gpu else CPU
        elif asked is None and name == "new_tensor":
            with unwatched():
                return label(args[0]) if is_gpu(label(args[0])) or args[0].is_cpu else None
        return None if asked is None else self._machine.resolve(asked)


def _run_in_autocast(name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if torch.is_autocast_enabled("cuda"):
        args, kwargs = autocast.cast_arguments(name, args, kwargs)
    on_host = torch.is_autocast_enabled("cpu")
    with torch.autocast("cpu", enabled=False) if on_host else contextlib.nullcontext():
        return func(*args, **kwargs)


def _check_generator(generator: Any, device: Any) -> None:
    if generator is not None and generator.device.type != device.type:
        raise RuntimeError(f"Expected a '{device.type}' device type for generator but found '{generator.device.type}'")


def _gather_ctc(args: Any) -> Any:
    """`ctc_loss` fetches its targets and lengths from wherever they are."""
    with unwatched():
        home = label(args[0])
    return [move(value, home) if isinstance(value, Tensor) and i else value for i, value in enumerate(args)]
