"""Layers or parameters are kept in a plain list or dict, so moving the module leaves them on the CPU.

A module finds its children among its attributes, and does not look inside Python containers. The optimizer and
the state dict miss them too.

## Bad

```python
from torch import nn

class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = [nn.Linear(8, 2) for _ in range(3)]

    def forward(self, x):
        return [head(x) for head in self.heads]
```

## Good

```python
from torch import nn

class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList([nn.Linear(8, 2) for _ in range(3)])

    def forward(self, x):
        return [head(x) for head in self.heads]
```

## Fix

Wrap the container in `nn.ModuleList`, `nn.ModuleDict` or their `Parameter` twins. It is not marked safe: the layers
start to train, and checkpoints saved before lack their keys.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.library.events import DevicesMeet
from torchwise.library.facts.device import How, Origin
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import host_origin, mismatch
from torchwise.rules.finding import Fix
from torchwise.rules.rule import Judge, Report, Rule

RULE = Rule("TW103", "layers-not-moved", __doc__)


@RULE.on(DevicesMeet)
def _check(event: DevicesMeet, judge: Judge) -> Iterator[Report]:
    origin = host_origin(event, judge, How.CONTAINER)
    if origin is None:
        return
    notes = [
        (origin.at, f"`{origin.name}` is a plain container, so what it holds is not registered"),
        (origin.made.at if origin.made else None, "The weights are made on the CPU here"),
        (
            origin.moved_at if origin.moved_at and isinstance(origin.moved_at.node, ast.Call) else None,
            f"This moves the module, but not `{origin.name}`",
        ),
    ]
    why = f"`.to()` skips the plain container `{origin.name}`, {judge.line(origin.at)}"
    yield mismatch(event, why, notes, [_register(origin)], origin.at)


def _register(origin: Origin) -> Fix | None:
    value, nn = origin.at.assigned, syntax.spelling(origin.at, "torch.nn")
    return edits.as_container(value, f"{nn}.{origin.wrapper}") if value and nn and origin.wrapper else None
