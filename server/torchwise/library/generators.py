"""`torch.Generator`, which belongs to one device."""

from __future__ import annotations

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import Unknown, Value
from torchwise.library.devices import DeviceValue, device_of
from torchwise.library.facts.device import CPU, Device
from torchwise.library.registry import function


class Generator(Value):
    types = ("torch.Generator",)

    def __init__(self, device: Device, at: Place) -> None:
        self.device = device
        self.at = at

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "device":
            return DeviceValue(self.device)
        return Builtin(lambda it, call: self if name in ("manual_seed", "set_state") else Unknown())


@function("torch.Generator")
def _generator(it: Interpreter, call: Call) -> Value:
    given = call.arg(0, "device") if call.values() or call.partial else None
    return Generator(CPU if given is None else device_of(it, given), call.at)
