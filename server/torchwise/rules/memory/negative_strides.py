"""A NumPy view that runs backwards is turned into a tensor.

`[::-1]` and `np.flip` give views with a negative stride, which torch cannot represent. It raises "At least one stride
in the given numpy array is negative", even from `torch.tensor`, which copies.

## Bad

```python
import numpy as np
import torch

image = np.zeros((4, 4, 3))
torch.from_numpy(image[..., ::-1])
```

## Good

```python
import numpy as np
import torch

image = np.zeros((4, 4, 3))
torch.from_numpy(image[..., ::-1].copy())
```

## Fix

Copy the array where it is reversed. It is not marked safe, because writes to it stop reaching the original.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.events import FromNumpy
from torchwise.rules import edits
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW307", "negative-strides", __doc__)


@RULE.on(FromNumpy)
def _check(event: FromNumpy, judge: Judge) -> Iterator[Report]:
    flipped = event.array.reversed_at
    if flipped is not None:
        name = sentence(quoted(event.call.source(event.array), "this array"))
        message = f"{name} runs backwards in memory ({judge.line(flipped)}), which {event.name} does not accept."
        fix = edits.fix("Copy the reversed array", edits.suffix(flipped, ".copy()"), safe=False)
        yield Report(
            ERROR, message, event.call.at, [(flipped, "This gives a view with a negative stride")], [fix], flipped
        )
