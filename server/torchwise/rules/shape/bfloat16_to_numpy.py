"""A bfloat16 tensor is turned into a NumPy array.

NumPy has no such dtype, so torch raises "Got unsupported ScalarType BFloat16".

## Bad

```python
import torch

torch.ones(3, dtype=torch.bfloat16).numpy()
```

## Good

```python
import torch

torch.ones(3, dtype=torch.bfloat16).float().numpy()
```

## Fix

Add `.float()`. This is safe: float32 holds every bfloat16 value.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.events import ToNumpy
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW413", "bfloat16-to-numpy", __doc__)


@RULE.on(ToNumpy)
def _check(event: ToNumpy, judge: Judge) -> Iterator[Report]:
    if event.tensor.facts.dtype != "bfloat16" or judge.it.splits or syntax.is_probed(event.at):
        return
    if not any("dtype" in test for test in syntax.conditions_around(event.at)):
        message = f"{sentence(quoted(event.source, 'a tensor passed here'))} is bfloat16, which NumPy does not have."
        fix = edits.fix("Add `.float()`", edits.suffix(event.source, ".float()"), safe=True)
        yield Report(ERROR, message, event.at, fixes=[fix])
