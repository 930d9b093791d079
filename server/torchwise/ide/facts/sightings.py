"""A value as it was at one moment, without what the engine only assumes about an unseen caller."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.ide.facts import phrases
from torchwise.ide.facts.doubts import Doubts
from torchwise.ide.facts.modules import Summary, mode_of
from torchwise.ide.facts.naming import Names
from torchwise.ide.facts.phrases import IF_CONTIGUOUS, Phrase
from torchwise.ide.facts.seen import LINK, code
from torchwise.ide.facts.values import memory_of, settled, stand_in
from torchwise.library.facts.device import Device
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import hint
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor


class Baseline(NamedTuple):
    """What an assignment's result is compared with."""

    shape: Shape | None = None
    device: Device | None = None


NO_BASELINE = Baseline()


@dataclass(slots=True)
class Sighting:
    """Its sizes get their names when the run is over, since the code often names them further down."""

    kind: str
    made: Place | None = None
    shape: Shape | None = None
    dtype: Phrase | None = None
    devices: tuple[Device, ...] = ()
    layout: Phrase | None = None
    grad: Phrase | None = None
    memory: Phrase | None = None
    mode: Phrase | None = None
    left_behind: tuple[Phrase, ...] = ()
    effect: Phrase | None = None
    names: Names | None = None
    time: int = 0
    subject: str = ""
    is_target: bool = False
    before: Baseline = NO_BASELINE

    def place(self, names: Names, time: int, subject: str, baseline: Baseline | None) -> None:
        """Only the target of an assignment has a baseline."""
        self.names, self.time, self.subject, self.is_target = names, time, subject, baseline is not None
        self.before = baseline or NO_BASELINE

    def signature(self) -> Hashable:
        """Equal for sightings that would read the same. The layers of a deep model give many such."""
        shape = self.shape
        return (
            self.kind,
            self.made and self.made.node,
            shape is not None and (shape.dims, shape.rest is None),
            self.before.shape == shape,
            *[(device.kind, device.index, device.leader) for device in self.devices],
            *[phrase and phrase.text for phrase in (self.dtype, self.layout, self.grad, self.memory, self.mode)],
            self.effect,
            self.left_behind,
        )

    def refined(self, tensor: Tensor) -> Sighting:
        """With the rank that the code went on to rely on, as in `B, T, C = x.shape`."""
        old, new, storage = self.shape, tensor.shape, tensor.facts.memory.only
        is_untouched = storage is not None and not storage.writes and new.rest is None
        if old is not None and is_untouched and new.dims[len(new.dims) - len(old.dims) :] == old.dims:
            if self.before.shape == old:
                self.before = self.before._replace(shape=new)
            self.shape = new
        return self


NONE = Sighting("`None`")


def _shared(text: str, value: Tensor | Array, doubts: Doubts) -> Phrase | None:
    return Phrase(text + IF_CONTIGUOUS * (memory_of(value).only in doubts.views)) if text else None


def of_tensor(it: Interpreter, tensor: Tensor, sharing: str, doubts: Doubts) -> Sighting:
    facts = tensor.facts
    storage, layout = facts.memory.only, None
    is_given = isinstance(tensor.at.node, ast.arg)
    if not is_given and facts.shape.rank != 0:
        is_assumed = it.is_assuming and not tensor.is_parameter and storage not in doubts.packed
        layout = phrases.of_layout(facts.layout, facts.memory.expanded_at, is_assumed)
    return Sighting(
        "parameter" if tensor.is_parameter else "tensor",
        None if is_given or storage is None else tensor.at,
        facts.shape,
        phrases.of_dtype(facts.dtype, facts.dtype_at),
        (doubts.device(tensor),),
        layout,
        phrases.of_grad(tensor.grad, it.entry is not None and "grad" not in it.contexts),
        _shared(sharing, tensor, doubts),
    )


def of_array(it: Interpreter, array: Array, sharing: str, doubts: Doubts) -> Sighting:
    layout = Phrase("contiguous") if array.is_contiguous and not it.is_assuming else None
    if array.reversed_at is not None:
        layout = Phrase(f"has a negative stride after {LINK}", array.reversed_at)
    return Sighting(
        "NumPy array" if array.shape.has_dimensions else "NumPy value",
        shape=array.shape,
        dtype=phrases.of_dtype(array.dtype, array.dtype_at),
        layout=layout,
        memory=_shared(sharing, array, doubts),
    )


def of_argument(it: Interpreter, value: Symbolic, sighting: Sighting, doubts: Doubts) -> Sighting | None:
    """What the rest of a function has shown of a value that was unknown where it was seen."""
    tensor = stand_in(it, value)
    is_proven = isinstance(settled(it, value), Tensor)
    if tensor is None or not (is_proven or tensor.shape.rank):
        return None
    sighting.kind, sighting.shape = "tensor" if is_proven else "tensor or array", Shape.unknown()
    sighting.devices = (doubts.trusted(hint(it, value).device),) if is_proven else ()
    return sighting.refined(tensor)


def of_module(module: Instance, summary: Summary, doubts: Doubts) -> Sighting:
    mode, weight = mode_of(module), module.fields.get("weight")
    if doubts.is_late_global(module):
        mode, summary = None, summary._replace(devices=())
    words = {True: "training", False: "eval"}
    mixed = f", with some layers in {words[not mode]} mode" if (not mode) in summary.modes else ""
    return Sighting(
        f"{code(module.cls.name.rpartition('.')[2])} module",
        None if module.stand_in else module.at,
        weight.shape if isinstance(weight, Tensor) else None,
        devices=summary.devices,
        mode=None if mode is None else Phrase(words[mode] + mixed),
        left_behind=tuple(Phrase(code(each.name.replace(".[", "[")), each.at) for each in summary.loose),
    )
