"""A loader with workers gets samples that require grad.

A worker stacks its samples straight into shared memory, which autograd does not allow: "stack(): functions with
out=... arguments don't support automatic differentiation". Without workers it is legal.

## Bad

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = torch.randn(8, 4, requires_grad=True)
loader = DataLoader(TensorDataset(rows), batch_size=4, num_workers=1)
```

## Good

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = torch.randn(8, 4)
loader = DataLoader(TensorDataset(rows), batch_size=4, num_workers=1)
```

## Fix

Detach the samples, and call `requires_grad_()` on the batch if you need its gradient. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.loading.events import Sampled
from torchwise.rules.data.loaders import on_batches, tensors_in
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW703", "sample-requires-grad", __doc__)


@on_batches(RULE)
def _check(event: Sampled, judge: Judge) -> Iterator[Report]:
    options = event.options
    if not options.workers or not options.collates_by_default:
        return
    sample = next((tensor for tensor in tensors_in(event.samples) if tensor.grad.requires), None)
    if sample is not None and not sample.grad.assumed:
        message = "This loader's samples require grad, and a worker process cannot stack such tensors."
        notes = [(sample.grad.at, "This makes them require grad"), (event.at, "The workers start here")]
        yield Report(WARNING, message, options.at, notes)
