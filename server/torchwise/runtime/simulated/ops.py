"""The dispatch mode: checks each operator's devices and labels its results."""

from __future__ import annotations

import functools
import linecache
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..places import here
from ..records import CPU, C, Origin, Tensor, record_of, tensors_in, unwatched
from ..watch import thread
from . import rules
from .kernels import Check
from .machine import ANY, Machine, caller, current, is_gpu, label

_FOLLOW_SELF = {"index", "index_put", "index_fill", "masked_fill", "fill", "copy", "copy_", "bernoulli", "conv_tbc"}
_PLAIN_CONSTRUCTOR = re.compile(r"\bTensor\(")
_EXPLICIT = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


class _Traits(NamedTuple):
    name: str
    implicit: bool
    """Autograd takes it apart, so it arrives whole only under `inference_mode`."""
    foreach: bool
    bumps_inside: bool
    """Its kernel counts the write, by calling operators that no longer do so below a mode."""


def _has_kernel(op: Any, key: str) -> bool:
    """A kernel in C++. Calling one that is missing crashes the process."""
    try:
        return bool(C._dispatch_has_kernel_for_dispatch_key(op.name(), key))
    except RuntimeError:
        return False


@functools.cache
def _traits(op: Any) -> _Traits:
    name = op._schema.name.partition("::")[2]
    foreach = name.startswith("_foreach_")
    implicit = _has_kernel(op, "CompositeImplicitAutograd") and not _has_kernel(op, "CPU")
    return _Traits(name, implicit, foreach, foreach and name.endswith("_") and not _has_kernel(op, "ADInplaceOrView"))


class Ops(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, machine: Machine, note: Callable[[str], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._machine = machine
        self._note = note

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled, and shielding the mode from the compiler would cost a second to import it."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(op, "_op_dk"):  # `torch.cond` and its kin, which run the user's functions
            return self._run_higher_order(op, args, kwargs)
        with unwatched():
            return self._dispatch(op, args, kwargs)

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        traits = _traits(op)
        if traits.implicit:
            return self._take_apart(op, "CompositeImplicitAutograd", args, kwargs)
        in_engine = not thread.in_call and C._current_autograd_node() is not None
        inputs = tensors_in((*args, *kwargs.values()) if kwargs else args)
        if not inputs or traits.name == "lift_fresh":
            inputs, device = [], ANY if thread.in_call or in_engine else self._default()
        else:
            device, mixed = common_device(inputs, ANY if in_engine else CPU)
            if traits.name == "alias" and is_gpu(device) and not (thread.in_call or in_engine):
                _check_legacy_constructor(device)
            if mixed and not in_engine:
                key = self._check(op, args, kwargs)
                if key is not None:
                    return self._take_apart(op, key, args, kwargs)
            if mixed and traits.name in _FOLLOW_SELF and label(inputs[0]) is not ANY:
                device = label(inputs[0])
        if kwargs:
            device, kwargs = self._place(device, kwargs)
        outer, current.in_kernel = current.in_kernel, True
        try:
            result = op(*args, **kwargs)
        finally:
            current.in_kernel = outer
        if device is not ANY:
            current.latest = device
        if traits.bumps_inside:
            _count_writes(args[0])
        self._label(traits, result, device, args)
        if not inputs and device is not ANY and not thread.in_call and isinstance(result, Tensor):
            record = record_of(result)  # `torch.Tensor(...)` and its kin pass no function mode
            record.origin = record.origin or Origin("created", here(), record.device)
        return result

    def _default(self) -> Any:
        """`torch.Tensor(...)` follows the default type and `torch.FloatTensor(...)` does not. They arrive alike."""
        if not self._machine.default_to_gpu:
            return CPU
        return self._machine.resolve("cuda") if _PLAIN_CONSTRUCTOR.search(_calling_line()) else CPU

    def _place(self, device: Any, kwargs: Any) -> tuple[Any, Any]:
        """TorchScript and hooks reach here with arguments that the function mode has not seen."""
        asked = kwargs.get("device")
        if asked is not None and asked.type == "cuda":
            device, kwargs = self._machine.resolve(asked), {**kwargs, "device": CPU}
        return device, {**kwargs, "pin_memory": False} if kwargs.get("pin_memory") else kwargs

    def _check(self, op: Any, args: Any, kwargs: Any) -> str | None:
        """Raise if CUDA would. Returns a dispatch key if the operators inside this one are to decide."""
        if current.in_script:
            self._note("Devices were mixed inside TorchScript, where the simulator cannot check them.")
            return None
        outcome = rules.check(op, args, kwargs)
        key = next((key for key in _EXPLICIT if _has_kernel(op, key)), None) if outcome is Check.COMPOSITE else None
        if outcome is not None and key is None:
            self._note(f"{op.name()} was given tensors on different devices. It has no rule here, so it was allowed.")
        return key

    def _take_apart(self, op: Any, key: str, args: Any, kwargs: Any) -> Any:
        with self:
            return op._op_dk(getattr(C.DispatchKey, key), *args, **kwargs)

    def _run_higher_order(self, op: Any, args: Any, kwargs: Any) -> Any:
        with unwatched():
            inputs = tensors_in(args)
            device = common_device(inputs)[0] if inputs else CPU
        outer, current.in_kernel = current.in_kernel, True
        try:
            result = op(*args, **kwargs)
        finally:
            current.in_kernel = outer
        with unwatched():
            for tensor in tensors_in((result,)):
                record_of(tensor, device)
        return result

    def _label(self, traits: _Traits, result: Any, device: Any, args: Any) -> None:
        if traits.name == "set_" and not is_gpu(device):
            return
        for position, tensor in enumerate((result,) if type(result) is Tensor else tensors_in((result,))):
            if traits.foreach:
                device = label(args[0][position])
            elif position == 1 and traits.name == "_pack_padded_sequence":
                device = CPU
            record = record_of(tensor, device)
            if record.device is ANY:
                record.device = device


def _calling_line() -> str:
    frame = caller()
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno) if frame else ""


def _check_legacy_constructor(device: Any) -> None:
    """`torch.FloatTensor(x)` refuses a GPU tensor and `torch.Tensor(x)` takes it. Both arrive as an alias."""
    line = _calling_line()
    if re.search(r"\btorch\.[A-Z]\w+Tensor\(", line) and not _PLAIN_CONSTRUCTOR.search(line):
        raise TypeError(rules.WRONG_OPTIONS.format(CPU, device))


class without_ops:
    """Lifts the mode off, unless the user has one above it. Going through it costs some 20 µs an operator."""

    def __enter__(self) -> None:
        depth = C._len_torch_dispatch_stack()
        on_top = depth and type(C._get_dispatch_stack_at(depth - 1)) is Ops
        self._mode = C._pop_torch_dispatch_stack(None) if on_top else None

    def __exit__(self, *_: object) -> None:
        if self._mode is not None:
            C._push_on_torch_dispatch_stack(self._mode)


def common_device(inputs: list[Tensor], unknown: Any = CPU) -> tuple[Any, bool]:
    """Where an operator on `inputs` runs, and whether they are on several devices."""
    common, mixed = ANY, False
    for tensor in inputs:
        device = record_of(tensor, unknown).device
        if device is not common and device is not ANY:
            mixed = mixed or common is not ANY
            common = common if is_gpu(common) else device
    return common, mixed


def _count_writes(tensors: list[Tensor]) -> None:
    for tensor in tensors:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
