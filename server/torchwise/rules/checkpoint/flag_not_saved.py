"""A plain attribute records that `forward` has initialised the module's weights from data.

Only parameters and buffers go into a state dict. A restored module has its trained weights but a fresh flag, so its
next batch initialises them again, and the checkpoint is lost.

## Bad

```python
import torch

class Centre(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(4))
        self.ready = False

    def forward(self, x):
        if not self.ready:
            self.shift.data = -x.mean(0)
            self.ready = True
        return x + self.shift
```

## Good

```python
import torch

class Centre(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(4))
        self.register_buffer("ready", torch.tensor(False))

    def forward(self, x):
        if not self.ready:
            self.shift.data = -x.mean(0)
            self.ready.fill_(True)
        return x + self.shift
```

## Fix

Keep the flag in a buffer. There is no automatic fix, since older checkpoints lack the new key.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import AttributeStored
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.library.checkpoints.keys import manages_its_state
from torchwise.library.events import Written
from torchwise.library.nn import members
from torchwise.library.tensor import Tensor
from torchwise.rules import syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW810", "flag-not-saved", __doc__)
_OVERWRITES = frozenset({"copy_", "fill_", "set_"})


def _guards(judge: Judge, at: Place) -> set[str]:
    """The attributes that the conditions around a statement, and around the calls that led to it, test."""
    places = [at, *(frame.called_at for frame in judge.it.frames if frame.called_at)]
    around = (outer for place in places for outer in syntax.ancestors(place))
    tests = (outer.to(outer.node.test) for outer in around if isinstance(outer.node, ast.If))
    parts = (part.node for test in tests for part in syntax.spelled_out(test))
    return {node.attr for part in parts for node in ast.walk(part) if isinstance(node, ast.Attribute)}


def _is_in_forward(judge: Judge) -> bool:
    return any(frame.function and getattr(frame.function.node, "name", "") == "forward" for frame in judge.it.frames)


def _note_overwrite(judge: Judge, storage: object, at: Place) -> None:
    owner = judge.it.frame.receiver
    if not isinstance(owner, Instance) or not members.is_module(owner) or not _is_in_forward(judge):
        return
    if any(weight.facts.memory.only is storage for weight in members.parameters(owner)):
        for name in _guards(judge, at):
            judge.recall(RULE, dict[tuple[Instance, str], Place])[owner, name] = at


@RULE.on(Written)
def _written(event: Written, judge: Judge) -> None:
    if event.op is not None and f"{event.op.name.rstrip('_')}_" in _OVERWRITES and event.memory.only is not None:
        _note_overwrite(judge, event.memory.only, event.op.at)


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    owner = event.owner
    if event.name == "data" and isinstance(owner, Tensor) and owner.is_parameter:
        _note_overwrite(judge, owner.facts.memory.only, event.at)
    if not isinstance(constant(event.value), bool) or not isinstance(owner, Instance):
        return
    overwrite = judge.recall(RULE, dict[tuple[Instance, str], Place]).get((owner, event.name))
    record = members.stored(owner, event.name)
    if overwrite is None or record is None or record.is_buffer or record.at == event.at:
        return
    if isinstance(owner.cls, Class) and not manages_its_state(judge.it, owner):
        message = (
            f"`{event.name}` is not in the state dict, so after loading a checkpoint, "
            f"{judge.line(overwrite)} initialises the trained weights again."
        )
        notes = [(event.at, "It is set once the weights are initialised"), (overwrite, "This overwrites a parameter")]
        yield Report(WARNING, message, record.at, notes, raises=False, is_intrinsic=True)
