"""A GPU index is beyond those that `CUDA_VISIBLE_DEVICES` leaves.

The visible GPUs are numbered again from 0, so after `CUDA_VISIBLE_DEVICES="1"` the only one is `cuda:0`.
torch raises "invalid device ordinal".

## Bad

```python
import os
import torch

os.environ["CUDA_VISIBLE_DEVICES"] = "1"
x = torch.zeros(3, device="cuda:1")
```

## Good

```python
import os
import torch

os.environ["CUDA_VISIBLE_DEVICES"] = "1"
x = torch.zeros(3, device="cuda:0")
```

## Fix

Use the GPU's position in the list. This is safe where the index is written out: the old one always raised.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.heap import learned
from torchwise.library.events import Placed
from torchwise.rules import edits
from torchwise.rules.rule import ERROR, Judge, Report, Rule

RULE = Rule("TW112", "ordinal-not-visible", __doc__)


@RULE.on(Placed)
def _check(event: Placed, judge: Judge) -> Iterator[Report]:
    visible, device = learned(judge.it.state, "visible"), event.device
    if visible is None or device.kind != "cuda" or device.index is None or not 0 < len(visible[0]) <= device.index:
        return
    listed, at = visible
    names = "`cuda:0`" if len(listed) == 1 else f"`cuda:0` to `cuda:{len(listed) - 1}`"
    message = (
        f"There is no `cuda:{device.index}`: the GPUs made visible on {judge.line(at)} are numbered again, as {names}."
    )
    position, spelled = listed.index(str(device.index)) if str(device.index) in listed else 0, device.spelled_at
    changes = None
    if spelled is not None and isinstance(spelled.node, ast.Constant):
        changes = edits.replace(spelled, spelled.text.replace(str(device.index), str(position)))
    notes = [(at, "This hides the other GPUs"), (spelled, "The index is written here")]
    yield Report(
        ERROR,
        message,
        event.call.at,
        notes,
        [edits.fix(f"Use GPU {position}", changes, safe=True)],
        cause=spelled or at,
    )
