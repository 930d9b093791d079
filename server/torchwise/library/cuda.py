"""`torch.cuda`, the defaults, and the environment variable that hides GPUs."""

from __future__ import annotations

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import FALSE, NONE, Const, Number, Plain, boolean, constant
from torchwise.engine.sizes import fresh
from torchwise.engine.values import Unknown, Value, is_none
from torchwise.library import process
from torchwise.library.contexts import Context
from torchwise.library.devices import SOME_GPU, DeviceValue, device_of
from torchwise.library.events import Placed, VisibleDevicesSet
from torchwise.library.facts import dtypes
from torchwise.library.facts.device import CPU, UNKNOWN, Device, How, Origin
from torchwise.library.registry import function, getter


@function("torch.cuda.is_available", "torch.accelerator.is_available")
def _is_available(it: Interpreter, call: Call) -> Value:
    process.start_cuda(it, call.at)
    return boolean(not it.switch(process.NO_GPU))


@function("torch.backends.mps.is_available", "torch.mps.is_available", "torch.xpu.is_available")
def _other_accelerator(it: Interpreter, call: Call) -> Value:
    return FALSE


@function("torch.accelerator.current_accelerator")
def _current_accelerator(it: Interpreter, call: Call) -> Value:
    return NONE if it.switch(process.NO_GPU) else DeviceValue(Device("cuda"))


@function("torch.cuda.device_count", "torch.accelerator.device_count")
def _device_count(it: Interpreter, call: Call) -> Value:
    return Const(0) if it.switch(process.NO_GPU) else it.remember("gpu count", lambda: Number(fresh(least=1)))


@function("torch.cuda.current_device", "torch.cuda.get_device_name", "torch.cuda.init", "torch.cuda.synchronize")
def _needs_driver(it: Interpreter, call: Call) -> Value:
    process.start_cuda(it, call.at)
    return Plain()


@function("torch.cuda.set_device", "torch.accelerator.set_device_index")
def _set_device(it: Interpreter, call: Call) -> Value:
    device = device_of(it, call.arg(0, "device"))
    it.emit(Placed(call, None, device if device.is_gpu else SOME_GPU))
    process.start_cuda(it, call.at)
    process.put(it, "gpu", device.index)
    return NONE


@function("torch.cuda.device")
def _with_device(it: Interpreter, call: Call) -> Value:
    return Context(gpu=device_of(it, call.arg(0, "device")).index)


def _put_default(it: Interpreter, device: Device) -> None:
    """Without a GPU, a program that makes one the default does not get any further."""
    process.put(it, "default device", process.if_present(it, device))


@function("torch.set_default_device")
def _set_default_device(it: Interpreter, call: Call) -> Value:
    value = call.arg(0, "device")
    device = CPU if is_none(value) else device_of(it, value)
    _put_default(it, CPU if device.is_cpu else device.from_(Origin(How.PLACED, call.at, "default")))
    return NONE


@function("torch.set_default_tensor_type")
def _set_default_tensor_type(it: Interpreter, call: Call) -> Value:
    kind = call.arg(0)
    name = str(constant(kind) or kind.api or "")
    gpu = Device("cuda", origin=Origin(How.PLACED, call.at, "default"))
    _put_default(it, gpu if ".cuda." in name else CPU if name else UNKNOWN)
    return _set_default_dtype(it, call)


@function("torch.set_default_dtype")
def _set_default_dtype(it: Interpreter, call: Call) -> Value:
    process.put(it, "default dtype", dtypes.named(call.arg(0)))
    return NONE


class _Environment(Value):
    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return Plain("str")

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        if constant(index) != "CUDA_VISIBLE_DEVICES":
            return
        it.emit(VisibleDevicesSet(at))
        listed = constant(value)
        if learned(it.state, "cuda started") is None:
            names = tuple(part.strip() for part in str(listed).split(",") if part.strip() not in ("", "-1"))
            process.put(it, "visible", (names, at) if isinstance(listed, str) else None)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return Builtin(lambda it, call: Unknown())


@getter("os.environ")
def _environment(it: Interpreter, at: Place) -> Value:
    return _Environment()
