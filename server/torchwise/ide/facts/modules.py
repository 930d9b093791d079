"""Sums up a module: where its weights are, its mode, and what `.to()` would leave behind."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from torchwise.engine.classes import Class
from torchwise.engine.dicts import Dict
from torchwise.engine.heap import Heap, Holder, Mark, Mergeable
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain, constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Choice, Value, leaves
from torchwise.library.facts.device import Device
from torchwise.library.nn import members
from torchwise.library.tensor import Tensor

MAX_LEFT = 12


class Loose(NamedTuple):
    """An attribute that holds tensors, and that the module has not registered."""

    name: str
    at: Place
    tensors: tuple[Tensor, ...]


class Summary(NamedTuple):
    devices: tuple[Device, ...] = ()
    """One for each place where a parameter or buffer is."""
    modes: frozenset[bool | None] = frozenset()
    """The `training` flags of the module and all within it."""
    loose: tuple[Loose, ...] = ()


class WatchedHeap(Heap):
    """Keeps summaries until something that they rest on is written. A model is named far more often than changed."""

    def __init__(self) -> None:
        super().__init__()
        self._summaries: dict[Instance, Summary] = {}
        self._watched: set[object] = set()

    def write(self, holder: Holder, key: Hashable, value: Mergeable | None) -> None:
        if holder in self._watched and _matters(holder, key):
            self.drop_summaries()
        super().write(holder, key, value)

    def undo(self, mark: Mark) -> None:
        watched = self._watched
        if watched and any(
            holder in watched and _matters(holder, key) for holder, key, _ in self._trail[mark.length :]
        ):
            self.drop_summaries()
        super().undo(mark)

    def drop_summaries(self) -> None:
        self._summaries, self._watched = {}, set()

    def summary(self, module: Instance) -> Summary:
        if module not in self._summaries:
            self._summaries[module] = Summary()  # for a module that holds its parent
            self._summaries[module] = self._summarise(module)
        return self._summaries[module]

    def _summarise(self, module: Instance) -> Summary:
        devices: list[Device] = []
        modes, loose = {mode_of(module)}, []
        self._watched.add(module)
        for name, value, is_registered in self._contents(module):
            record = members.stored(module, name)
            if isinstance(value, Tensor):
                self._watched.add(value)
                if is_registered and (value.is_parameter or (record and record.is_buffer)):
                    devices.append(value.facts.device)
                elif record:
                    loose.append(Loose(name, record.at, (value,)))
            elif isinstance(value, Instance) and members.is_module(value):
                inner = self.summary(value)
                if is_registered:
                    devices += inner.devices
                    modes |= inner.modes
                    loose += [each._replace(name=f"{name}.{each.name}") for each in inner.loose]
                elif record and inner.devices:
                    loose.append(Loose(name, record.at, tuple(member.tensor for member in members.tensors(value))))
        if loose:
            loose = [] if _moves_by_itself(module) else _unregistered(module, loose)
        distinct = {(device.kind, device.index, device.leader): device for device in reversed(devices)}
        return Summary(tuple(distinct.values())[::-1], frozenset(modes), tuple(loose))

    def _contents(self, module: Instance) -> list[tuple[str, Value, bool]]:
        found = []
        for name, value in module.attributes():
            for option in () if isinstance(value, Plain) else value.options() if isinstance(value, Choice) else [value]:
                if isinstance(option, Ordered | Dict):
                    self._watched.add(option)
                    found += [(name, leaf, False) for leaf in leaves(option)]
                else:
                    found.append((name, option, True))
        if (children := module.fields.get(members.CHILDREN)) is not None:
            self._watched.add(children)
            found += [("[…]", leaf, True) for leaf in leaves(children)]
        return found


def _matters(holder: Holder, key: Hashable) -> bool:
    return key == "facts" or not isinstance(holder, Tensor)


def mode_of(module: Instance) -> bool | None:
    mode = constant(module.fields.get("training"))
    return mode if isinstance(mode, bool) else None


def _moves_by_itself(module: Instance) -> bool:
    bodies = (cls.node.body for cls in module.cls.mro if isinstance(cls, Class))
    return any(getattr(node, "name", "") in members.MOVE_METHODS for body in bodies for node in body)


def _unregistered(module: Instance, loose: list[Loose]) -> list[Loose]:
    """A list of layers that are attributes too is moved after all."""
    moved = {member.tensor for member in members.tensors(module) if member.tensor.is_parameter}
    held = {member.tensor for member in members.tensors(module) if members.is_buffer(member)}
    found: dict[str, Loose] = {}
    for each in loose:
        is_layer = len(each.tensors) > 1
        if any(tensor not in moved and not (is_layer and tensor in held) for tensor in each.tensors):
            found.setdefault(each.name, each)
    return list(found.values())[:MAX_LEFT]
