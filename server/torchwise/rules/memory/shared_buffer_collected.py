"""A list collects the same memory again and again, while that memory keeps being overwritten.

`from_numpy`, `as_tensor`, `.numpy()`, `.detach()` and `.data` do not copy. If the source is refilled or trained,
every item of the list shows the latest values.

## Bad

```python
import numpy as np
import torch

frame, frames = np.zeros(4), []
for step in range(3):
    frame[:] = step
    frames.append(torch.from_numpy(frame))
```

## Good

```python
import numpy as np
import torch

frame, frames = np.zeros(4), []
for step in range(3):
    frame[:] = step
    frames.append(torch.from_numpy(frame).clone())
```

## Fix

Copy each item. It is not marked safe, because the items stop following their source.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from torchwise.engine.heap import contradict, now
from torchwise.engine.values import Unknown, leaves
from torchwise.library.events import Appended
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW304", "shared-buffer-collected", __doc__)


@dataclass
class _Notes:
    appended: dict[Hashable, int] = field(default_factory=dict)
    """When each piece of memory last went into each list."""


@RULE.on(Appended)
def _check(event: Appended, judge: Judge) -> Iterator[Report]:
    for value in leaves(event.value) if judge.it.loops else ():
        if not isinstance(value, Tensor | Array) or (isinstance(value, Array) and value.memory.bridge is None):
            continue
        memory = value.facts.memory if isinstance(value, Tensor) else value.memory
        if memory.only is None:
            continue
        appended = judge.notes(_Notes).appended
        key = (event.collection, event.call.at, memory.only, memory.region)
        before, appended[key] = appended.get(key), _seen_at(value)
        writes = [
            write for write in memory.only.writes if before is not None and write.time > before and write.is_certain
        ]
        possible = (write for write in writes if not contradict(write.path, judge.it.path))
        write = next((write for write in possible if write.layer is None), None)  # the next layer need not be that one
        is_kept = not any(isinstance(item, Unknown) for item in event.collection.items.present())
        if write is not None and is_kept:
            source, copy = event.call.source(value), ".clone()" if isinstance(value, Tensor) else ".copy()"
            message = (
                f"{sentence(quoted(source, 'this item'))} is the same memory on every turn, "
                f"and {judge.line(write.at)} overwrites it. All items end up equal."
            )
            notes = [
                (write.at, "This overwrites the items already collected"),
                (memory.bridge, "This shares memory instead of copying"),
            ]
            fix = edits.fix("Collect a copy", edits.suffix(source, copy), safe=False)
            yield Report(WARNING, message, event.call.at, notes, [fix], raises=False)


def _seen_at(value: Tensor | Array) -> int:
    """A generator has run to its end before its items are collected, so a tensor counts from when it was made."""
    return value.born if isinstance(value, Tensor) and value.facts.memory.bridge == value.at else now()
