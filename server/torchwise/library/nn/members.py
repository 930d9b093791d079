"""What a module has registered, and moving it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from torchwise.engine.classes import Class, NativeClass
from torchwise.engine.dicts import Dict
from torchwise.engine.heap import Holder, Learned, Mergeable
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.engine.sequences import Ordered
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Unknown, Value, contents, leaves
from torchwise.library.devices import DeviceValue, device_of, is_spelling
from torchwise.library.distributions import Distribution
from torchwise.library.facts import dtypes
from torchwise.library.facts.device import UNKNOWN, Device, How, Origin
from torchwise.library.facts.graph import Grad, Node
from torchwise.library.facts.memory import Memory
from torchwise.library.ops.moves import SAME
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor

Held = TypeVar("Held", Instance, Tensor)
MODULE = "torch.nn.Module"
MODULE_CLASS = NativeClass(MODULE, keeps=lambda name, value: isinstance(value, Tensor) and value.is_parameter)
REGISTRY.classes[MODULE] = MODULE_CLASS
REGISTRY.implied_bases.update(dict.fromkeys(("forward", "LightningModule", "PreTrainedModel"), MODULE_CLASS))
CHILDREN = ("children",)
"""The field in which a container module keeps its items."""
MOVED, MOVED_TO = ("moved",), ("moved to",)
WEIGHTS = "the module's weights"
"""What a device follows when the owner of a module is unseen."""
ASSUMED_MODE = "assumed mode"
"""The key, in a run's memo, of the `training` flag that the unseen owner has set."""
SETTLED = "settled module"
"""The key, in a run's memo, of the module whose method is analysed without a caller."""
MODULE_TEST = "module test"
"""With a symbolic value, the key in a run's memo of the condition that it is a module."""
MOVE_METHODS = frozenset({"to", "cuda", "_apply"})


class Stored(Mergeable):
    """Where an attribute was last assigned, and whether as a buffer."""

    def __init__(self, at: Place, is_buffer: bool) -> None:
        self.at = at
        self.is_buffer = is_buffer

    def join(self, it: Interpreter, other: Stored, guard: object) -> Stored:
        return self if self.is_buffer else other


class Member(NamedTuple):
    owner: Instance
    name: str
    tensor: Tensor


def is_module(value: Value | None) -> bool:
    return isinstance(value, Instance) and value.is_a(MODULE)


def stored(module: Instance, name: str) -> Stored | None:
    record: Stored | None = module.fields.get(("stored", name))
    return record


def _options(value: Value) -> list[Value]:
    return value.options() if isinstance(value, Choice) else [value]


def _held(module: Instance, kind: type[Held]) -> list[tuple[str, Held]]:
    """A container's items come first, as those that were added by name are among them, in order."""
    found: list[tuple[str, Held]] = []
    if CHILDREN in module.fields:
        found += [("", leaf) for leaf in leaves(module.fields[CHILDREN]) if isinstance(leaf, kind)]
    for name, value in module.fields.items():
        if isinstance(value, kind):
            if isinstance(name, str):
                found.append((name, value))
        elif type(value) is Choice and isinstance(name, str):
            found += [(name, option) for option in value.options() if isinstance(option, kind)]
    return found


def children(module: Instance) -> list[Instance]:
    return [value for _, value in _held(module, Instance) if value.is_a(MODULE)]


def child_slots(module: Instance) -> list[Value]:
    """As `children`, but the layers of which only one is there stay a choice."""
    fields = (value for name, value in module.fields.items() if isinstance(name, str))
    slots = [*fields, *(contents(module.fields[CHILDREN]) if CHILDREN in module.fields else ())]
    choices = (slot for slot in slots if type(slot) is Choice and all(map(is_module, slot.options())))
    chosen: dict[Value, Value] = {option: choice for choice in choices for option in choice.options()}
    return list({chosen.get(child, child): None for child in children(module)})


def modules(root: Instance) -> list[Instance]:
    found: dict[Instance, None] = {}
    pending = [root]
    while pending:
        module = pending.pop()
        if module not in found:
            found[module] = None
            pending += reversed(children(module))
    return list(found)


def tensors(root: Instance) -> Iterator[Member]:
    for module in modules(root):
        for name, tensor in _held(module, Tensor):
            yield Member(module, name, tensor)


def is_buffer(member: Member) -> bool:
    record = stored(member.owner, member.name)
    return record is not None and record.is_buffer


def parameters(root: Instance) -> list[Tensor]:
    return list({member.tensor: None for member in tensors(root) if member.tensor.is_parameter})


def registered(root: Instance) -> list[Tensor]:
    """The parameters, or the buffers if it has none."""
    return parameters(root) or [member.tensor for member in tensors(root) if is_buffer(member)]


def is_whole(root: Instance) -> bool:
    """Whether we have seen every member."""
    return not any(OPEN in module.fields or module.cls.is_opaque for module in modules(root))


def move(it: Interpreter, root: Instance, at: Place, device: Device | None, dtype: str | None = SAME) -> None:
    everything = modules(root)
    it.steps += len(everything) // 4
    for member in list(tensors(root)):
        facts = member.tensor.facts
        is_trained = member.tensor.is_parameter and facts.grad.requires is not False
        is_cast = dtype != SAME and (dtypes.is_float(facts.dtype) or (is_trained and facts.dtype is None))
        changes = {"device": device or facts.device, "dtype": dtype if is_cast else facts.dtype}
        if member.tensor.is_parameter:
            member.tensor.change(it, **changes)
        elif is_cast and not is_buffer(member) and member.owner.cls.lookup(it, "_apply"):  # it may cast its own
            member.tensor.change(it, dtype=None)
        elif is_buffer(member):
            it.heap.write(
                member.owner, member.name, Tensor(facts.but(memory=Memory.new(), **changes), member.tensor.at)
            )
    if device is not None:
        it.heap.write(root, MOVED, Learned(at))
        it.heap.write(root, MOVED_TO, Learned(device))
        for module in everything if not device.is_cpu else ():
            _leave_behind(it, module, at, device)
            grafts = (layer for _, value in module.attributes() for layer in _grafted(value))
            for member in (member for layer in grafts if layer not in everything for member in tensors(layer)):
                member.tensor.change(it, device=UNKNOWN, dtype=member.tensor.facts.dtype if dtype == SAME else None)


def _grafted(value: Value, depth: int = 3) -> Iterator[Instance]:
    """The layers that were put into a model that we cannot see: by `self.backbone.fc = ...`, or by its subclass."""
    is_unseen = isinstance(value, Symbolic) or (
        isinstance(value, Instance) and value.cls.is_opaque and not is_module(value)
    )
    for part in value.fields.values() if is_unseen and isinstance(value, Holder) and depth else ():
        if isinstance(part, Instance) and is_module(part):
            yield part
        elif isinstance(part, Value):
            yield from _grafted(part, depth - 1)


def _leave_behind(it: Interpreter, module: Instance, at: Place, device: Device) -> None:
    moves_them_itself = any(
        isinstance(cls, Class) and cls.member(it, name) for cls in module.cls.mro for name in MOVE_METHODS
    )
    if moves_them_itself:
        _doubt_what_it_moves(it, module)
    for name, value in module.attributes():
        record = stored(module, name)
        for leaf in leaves(value) if record and not record.is_buffer else ():
            is_contained = any(isinstance(option, Ordered | Dict) for option in _options(value))
            if isinstance(leaf, Tensor) and (is_contained or not leaf.is_parameter):
                missed = [leaf]
            else:
                missed = (
                    [member.tensor for member in tensors(leaf)]
                    if is_contained and isinstance(leaf, Instance) and is_module(leaf)
                    else []
                )
            how = How.ATTRIBUTE if missed == [leaf] and not missed[0].is_parameter else How.CONTAINER
            for tensor in missed:
                before = tensor.facts.device
                if before.is_cpu and record:
                    made = before.origin.made if before.origin and before.origin.moved_at else before.origin
                    origin = Origin(how, record.at, name, made, at, not is_contained, wrapper_for(value, leaf))
                    is_some_other = tensor.is_parameter and tensor.grad.requires and not tensor.grad.is_leaf
                    tensor.change(it, device=UNKNOWN if moves_them_itself or is_some_other else before.from_(origin))


def _doubt_what_it_moves(it: Interpreter, module: Instance) -> None:
    """A module's own way to move may take its distributions along, and note the new device in an attribute."""
    stores = module.cls.stores(it) if isinstance(module.cls, Class) else ()
    noted = {name for method, names in stores if method in MOVE_METHODS for name in names}
    for name, value in module.attributes():
        it.forget(*(leaf for leaf in leaves(value) if isinstance(leaf, Distribution)))
        if name in noted and (isinstance(value, DeviceValue) or is_spelling(value)) and device_of(it, value).is_cpu:
            it.heap.write(module, name, Unknown())


def wrapper_for(container: Value, item: Value) -> str:
    """Only a flat container of one kind of thing can be wrapped as it is."""
    inside = contents(container)
    if not all(isinstance(other, type(item)) for other in inside):
        return ""
    if isinstance(container, Dict) and not container.has_string_keys:
        return ""
    return ("Parameter" if isinstance(item, Tensor) else "Module") + ("Dict" if isinstance(container, Dict) else "List")


def weights_device(module: Instance) -> Device:
    return Device("follows", None, Origin(How.WEIGHTS, module.at), WEIGHTS, is_chosen=True)


def settle(it: Interpreter, module: Instance) -> None:
    """The unseen owner of a module may move it anywhere, cast it, freeze it, and put it in either mode."""
    move(it, module, module.at, weights_device(module), dtypes.SOME_FLOAT)
    mode = it.memo[ASSUMED_MODE] = Plain("bool")
    it.memo[SETTLED] = module
    for inner in modules(module):
        it.heap.write(inner, "training", mode)
    for parameter in parameters(module):
        if parameter.grad.requires:
            parameter.change(it, grad=parameter.grad._replace(assumed="weights"))
        elif parameter.grad.requires is None:  # code that we cannot follow has initialised it
            parameter.change(it, grad=Grad(True, Node("either", parameter.at), parameter.at, assumed="input"))
