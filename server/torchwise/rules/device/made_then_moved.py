"""A tensor is made on the CPU only to be copied to a GPU.

With `device=` it is made there at once, without the copy. That rarely matters outside a loop, so this hint is off
unless you select it by code or name.

## Bad

```python
import torch

state = torch.zeros(64, 512).to("cuda")
```

## Good

```python
import torch

state = torch.zeros(64, 512, device="cuda")
```

## Fix

Pass `device=` instead. It is not marked safe, because a GPU draws other random numbers than the CPU.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.events import Placed
from torchwise.library.facts.device import How
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit, Severity
from torchwise.rules.rule import Judge, Report, Rule

RULE = Rule("TW115", "made-then-moved", __doc__, group="speed", is_opt_in=True)


@RULE.on(Placed)
def _check(event: Placed, judge: Judge) -> Iterator[Report]:
    made, at = event.source.origin if event.source else None, event.call.at
    receiver = getattr(getattr(at.node, "func", None), "value", None)
    if made is None or made.how is not How.FACTORY or made.at.node is not receiver or not event.device.is_gpu:
        return
    given, move = syntax.argument(at, 0, "device"), edits.between(edits.end(made.at), edits.end(at))
    is_plain = len(event.call.values()) <= 2 and at.file.text(move).startswith(".")
    placed = edits.set_keyword(made.at, "device", given.text if given else '"cuda"') if is_plain else None
    fix = edits.fix("Make it on the device", placed and [*placed, Edit(move, "")], safe=False)
    yield Report(
        Severity.HINT, f"`{made.name}` makes this on the CPU, and it is then copied.", at, fixes=[fix], raises=False
    )
