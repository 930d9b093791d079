"""A batch is unpacked into another number of names than a sample has fields, or it is a dict.

The first raises "too many values to unpack" or "not enough values to unpack". Unpacking a dict gives its keys, which
fails a line later with "'str' object has no attribute 'to'".

## Bad

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = TensorDataset(torch.randn(8, 4), torch.ones(8), torch.zeros(8))
for inputs, labels in DataLoader(rows, batch_size=4):
    pass
```

## Good

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = TensorDataset(torch.randn(8, 4), torch.ones(8), torch.zeros(8))
for inputs, masks, labels in DataLoader(rows, batch_size=4):
    pass
```

## Fix

Name every field, or index the dict by its keys. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.loading.collation import BatchDict
from torchwise.library.loading.events import BatchUnpacked
from torchwise.rules.data.loaders import sample_place
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule

RULE = Rule("TW711", "batch-unpacked-wrongly", __doc__)


@RULE.on(BatchUnpacked)
def _check(event: BatchUnpacked, judge: Judge) -> Iterator[Report]:
    batch = event.batch
    if not batch.options.collates_by_default:  # `**options` may hide a `collate_fn`
        return
    if isinstance(batch, BatchDict):
        severity, message = WARNING, "This batch is a dict, so unpacking it gives its keys, not its tensors."
    elif batch.items.exact and len(batch.items.values) != event.count:
        count = len(batch.items.values)
        severity = ERROR
        message = f"This batch has {count} field{'s' * (count != 1)}, but it is unpacked into {event.count} names."
    else:
        return
    if judge.it.frame.nesting > len(judge.it.frame.loops):  # a flag may pick both the dataset and this branch
        return
    notes = [(sample_place(batch.options), "The sample comes from here"), (batch.at, "This loader collates it")]
    yield Report(severity, message, event.at, notes)
