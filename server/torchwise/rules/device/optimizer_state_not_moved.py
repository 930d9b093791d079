"""An optimizer's state is loaded while the model is on the CPU, and the model moves to a GPU afterwards.

`load_state_dict` puts the state where the parameters are at that moment, and moving the model leaves it there.
The next `step()` raises "Expected all tensors to be on the same device". Adagrad makes its state when it is built, so
building it before the move is enough.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
model(torch.randn(2, 4)).sum().backward()
optimizer.step()
optimizer.load_state_dict(optimizer.state_dict())
model.cuda()
model(torch.randn(2, 4).cuda()).sum().backward()
optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1).cuda()
optimizer = torch.optim.Adam(model.parameters())
optimizer.load_state_dict(optimizer.state_dict())
model(torch.randn(2, 4).cuda()).sum().backward()
optimizer.step()
```

## Fix

Move the model before the state is loaded. The fix repeats the move there; it is not marked safe, because the code
in between then sees the model on the GPU.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, Called
from torchwise.engine.heap import Learned, entries, learned
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.library.optim import HELD, OPTIMIZER
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule, named

RULE = Rule("TW114", "optimizer-state-not-moved", __doc__)
_LOADED = ("state loaded on the cpu",)


@RULE.on(Called, lambda topic: topic.api.startswith("torch.optim."))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    optimizer, api = getattr(event.callee, "receiver", None), event.callee.api or ""
    if is_built := api == "torch.optim.Adagrad":
        optimizer = event.result
    if not isinstance(optimizer, Instance) or not optimizer.is_a(OPTIMIZER):
        return
    devices = [tensor.facts.device for tensor in entries(optimizer, HELD)]
    if is_built or api.endswith(".load_state_dict"):
        is_on_host = bool(devices) and all(device.is_cpu for device in devices)
        judge.it.heap.write(optimizer, _LOADED, Learned(event.call.at) if is_on_host else None)
    loaded: Place | None = learned(optimizer, _LOADED)
    moved = next((device.origin.at for device in devices if device.is_gpu and device.origin), None)
    if api.endswith(".step") and loaded is not None and moved is not None:
        message = (
            "This puts the optimizer's state on the CPU, "
            f"where it stays when the model moves on {judge.line(moved)}. The next step fails."
        )
        notes = [(moved, "This moves the model, but not the state"), (event.call.at, "It fails here")]
        yield Report(WARNING, message, loaded, notes, [_move_first(moved, loaded)])


@RULE.on(AttributeRead, named("state"))
def _moved_by_hand(event: AttributeRead, judge: Judge) -> None:
    if isinstance(event.owner, Instance) and _LOADED in event.owner.fields:
        judge.it.heap.write(event.owner, _LOADED, None)


def _move_first(moved: Place, loaded: Place) -> Fix | None:
    names = {node.id for node in ast.walk(moved.node) if isinstance(node, ast.Name)}
    is_usable = moved.file is loaded.file and all(syntax.is_bound_at(name, loaded) for name in names)
    changes = statements.insert_before(loaded.statement, moved.text) if is_usable and "\n" not in moved.text else None
    return edits.fix("Move the model first", changes, safe=False)
