"""A loader's worker processes touch the GPU: the dataset moves its samples there, or holds tensors that are there.

Workers are forked on Linux, and a forked process cannot use CUDA once its parent has: "Cannot re-initialize CUDA in
forked subprocess", or "CUDA error: initialization error". One worker is enough. A program that picks the `spawn`
start method is not reported.

## Bad

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = torch.randn(8, 4).cuda()
loader = DataLoader(TensorDataset(rows), batch_size=4, num_workers=2)
```

## Good

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

rows = torch.randn(8, 4)
loader = DataLoader(TensorDataset(rows), batch_size=4, num_workers=2)
```

## Fix

Best keep samples on the CPU, and move each batch in the loop. The automatic fix loads in the main process instead.
It is not marked safe, because loading may then be slower.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.place import Place
from torchwise.library.data import DRAWING
from torchwise.library.events import Placed
from torchwise.library.loading.events import Sampled
from torchwise.library.loading.options import Options
from torchwise.rules import edits
from torchwise.rules.data.loaders import may_spawn, on_batches, set_option, tensors_in
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW701", "gpu-in-worker", __doc__)


@RULE.on(Placed)
def _note_move(event: Placed, judge: Judge) -> None:
    options: Options | None = judge.it.contexts.get(DRAWING)
    if options is not None and event.device.kind == "cuda" and not judge.it.splits:
        judge.recall(RULE, dict[Call, Place]).setdefault(options.call, event.call.at)


@on_batches(RULE)
def _check(event: Sampled, judge: Judge) -> Iterator[Report]:
    options = event.options
    if not options.workers:
        return
    devices = [tensor.facts.device for tensor in tensors_in([*event.samples, *event.batches])]
    on_gpu = [device for device in devices if device.kind == "cuda"]
    placed_at: Place | None = judge.recall(RULE, dict[Call, Place]).get(options.call)
    if (placed_at is None and not on_gpu) or may_spawn(options):
        return
    placed_at = placed_at or next((device.origin.at for device in on_gpu if device.origin), None)
    where = f" ({judge.line(placed_at)})" if placed_at else ""
    message = f"This loader's workers use the GPU{where}, which a forked process cannot do."
    has_tied_options = options.call.kwargs.keys() & {"persistent_workers", "prefetch_factor"}
    changes = None if has_tied_options else set_option(options.call, "num_workers", "0")
    notes = [(placed_at, "The data goes to the GPU here"), (event.at, "The workers start here")]
    yield Report(WARNING, message, options.at, notes, [edits.fix("Load in the main process", changes, safe=False)])
