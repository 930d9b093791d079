"""`torch.save` and `torch.load`: a path remembers what was saved to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.classes import AnyClass
from torchwise.engine.dicts import Dict, Entries
from torchwise.engine.functions import Function, Partial
from torchwise.engine.heap import Guard, Mergeable
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, TRUE, Plain, constant
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.values import ABSENT, Choice, Unknown, Value, is_none, leaves
from torchwise.library import process
from torchwise.library.checkpoints.events import FileLoaded, FileSaved, KeyMissing, UsedAsModel
from torchwise.library.checkpoints.opaque import Loaded
from torchwise.library.checkpoints.paths import OpenFile, path_key
from torchwise.library.devices import device_of
from torchwise.library.facts import graph
from torchwise.library.facts.device import UNKNOWN, Device, How, Origin
from torchwise.library.facts.memory import Memory
from torchwise.library.nn import members
from torchwise.library.nn.state import MODULE_METHODS, StateDict, note_snapshots
from torchwise.library.numpy.array import Array
from torchwise.library.python.tools import deep_copy
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor

MAX_NESTING = 5
_HAS_SAVED = "has saved"


@dataclass(frozen=True, eq=False)
class Saved(Mergeable):
    value: Value
    """Containers and tensors as they were then. Other objects are the program's own."""
    call: Call
    is_certain: bool = True
    """False if some path has left the file as it was."""

    def join(self, it: Interpreter, other: Saved, guard: Guard) -> Saved | None:
        return self if self.call.at == other.call.at else None

    def alone(self) -> Saved:
        return replace(self, is_certain=False)

    def devices(self) -> list[Device]:
        """Where its tensors were, with an unknown device for whatever may hold more of them."""
        found = []
        for leaf in leaves(self.value):
            if isinstance(leaf, StateDict):
                found += [facts.device for facts in leaf.keys.known.values()] or [UNKNOWN]
            elif isinstance(leaf, Instance) and members.is_module(leaf):
                found += [member.tensor.facts.device for member in members.tensors(leaf)] or [UNKNOWN]
            elif isinstance(leaf, Tensor):
                found.append(leaf.facts.device)
        return found or ([] if all(isinstance(leaf, Plain | Array) for leaf in leaves(self.value)) else [UNKNOWN])


class Checkpoint(Dict):
    """A dict that came back from a file."""

    def __init__(self, entries: Entries, at: Place, saved_at: Place) -> None:
        super().__init__(entries, at)
        self.saved_at = saved_at

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name in MODULE_METHODS:
            it.emit(UsedAsModel(self, name, at))
        return super().attribute(it, name, at)

    def call(self, it: Interpreter, call: Call) -> Value:
        it.emit(UsedAsModel(self, None, call.at))
        return it.unknown_call(call)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        if isinstance(constant(index), str) and self.contains(it, index) is False:
            present = [str(constant(key)) for key, _ in self.entries.known.values()]
            it.emit(KeyMissing(constant(index), present, self.saved_at, at))
        return super().item(it, index, at)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        """Two ways of loading one file give one checkpoint."""
        if isinstance(other, Checkpoint) and (other.at, other.saved_at) == (self.at, self.saved_at):
            return Checkpoint(self.entries.join(it, other.entries, guard), self.at, self.saved_at)
        return None


def _rebuilt(
    it: Interpreter, value: Value, saved_at: Place, change: Callable[[Value], Value], depth: int = MAX_NESTING
) -> Value:
    """A copy of nested containers, with `change` applied to what they hold."""

    def inner(part: Value) -> Value:
        return _rebuilt(it, part, saved_at, change, depth - 1) if depth else Unknown()

    value = value.current(it)
    if isinstance(value, Choice):
        return Choice(value.guard, inner(value.then), inner(value.otherwise))
    if isinstance(value, Dict):
        known = {filed: (key, inner(part)) for filed, (key, part) in value.entries.known.items()}
        return Checkpoint(Entries(known, tuple(map(inner, value.entries.others))), value.at, saved_at)
    if isinstance(value, List):
        return List(replace(value.items, values=tuple(map(inner, value.items.values))), value.at)
    if type(value) is Tuple:
        return Tuple(replace(value.items, values=tuple(map(inner, value.items.values))), value.names)
    return change(value)


def _frozen(it: Interpreter, value: Value) -> Value:
    if isinstance(value, StateDict):
        return value.snapshot(it)
    return Tensor(value.facts, value.at, value.is_parameter) if isinstance(value, Tensor) else value


@function("torch.save")
def _save(it: Interpreter, call: Call) -> Value:
    value = call.arg(0, "obj")
    note_snapshots(it, value, call)
    it.emit(FileSaved(call, value))
    saved = Saved(_rebuilt(it, value, call.at, lambda leaf: _frozen(it, leaf)), call)
    target = call.arg(1, "f")
    it.heap.write(it.state, ("file", path_key(target)), None if ("written", target) in it.state.fields else saved)
    if isinstance(target, OpenFile):
        it.heap.write(it.state, ("written", target), TRUE)
    it.heap.write(it.state, _HAS_SAVED, TRUE)
    return NONE


@function("shutil.copy", "shutil.copy2", "shutil.copyfile", "shutil.move", "os.rename", "os.replace")
def _copy_file(it: Interpreter, call: Call) -> Value:
    saved = it.state.fields.get(("file", path_key(call.arg(0, "src"))))
    it.heap.write(it.state, ("file", path_key(call.arg(1, "dst"))), saved)
    return Unknown()


@function("os.chdir")
def _change_folder(it: Interpreter, call: Call) -> Value:
    for key in [key for key in it.state.fields if isinstance(key, tuple) and key[0] == "file"]:
        it.heap.write(it.state, key, None)
    return NONE


def _destination(it: Interpreter, call: Call) -> Device | None:
    """`None` leaves each tensor where it was saved from."""
    location = call.arg(1, "map_location", default=NONE)
    if is_none(location):
        return None
    device = process.resolve(it, device_of(it, location))
    if device.is_gpu and it.world == process.NO_GPU:
        return UNKNOWN
    return device.from_(Origin(How.PLACED, call.at)) if device is not UNKNOWN else device


def _restored(it: Interpreter, value: Value, load: FileLoaded, saved: Saved, device: Device | None) -> Value:
    at = load.call.at
    if isinstance(value, StateDict):
        state = value.snapshot(it, value.keys.on(device) if device else None)
        state.saved_at = saved.call.at
        return state
    if isinstance(value, Tensor):
        grad = graph.NO_GRAD if value.grad.requires is False else graph.UNKNOWN
        facts = value.facts.but(device=device or value.facts.device, memory=Memory.new(), grad=grad)
        return Tensor(facts, at, value.is_parameter)
    if isinstance(value, Instance) and members.is_module(value) and value.stand_in is None:
        model = deep_copy(it, value, {})
        assert isinstance(model, Instance)
        for member in members.tensors(model):  # the original may have moved since
            member.tensor.change(it, device=device or UNKNOWN)
        return model
    if isinstance(value, Array):
        return value.copy()
    is_kept = value is ABSENT or isinstance(value, Plain | AnyClass | Function | Partial | Builtin)
    return value if is_kept else Loaded(load)


@function("torch.load")
def _load(it: Interpreter, call: Call) -> Value:
    saved: Saved | None = it.state.fields.get(("file", path_key(call.arg(0, "f"))))
    load = FileLoaded(call, saved, _HAS_SAVED in it.state.fields)
    it.emit(load)
    if saved is None:
        return Loaded(load)
    device = _destination(it, call)
    return _rebuilt(it, saved.value, saved.call.at, lambda leaf: _restored(it, leaf, load, saved, device))
