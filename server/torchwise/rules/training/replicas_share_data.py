"""A model is trained under `DistributedDataParallel`, but no loader divides the data between the processes.

Every process then goes through the whole dataset. With the same seed they compute the same gradients, so more GPUs
add nothing. The data may have been divided beforehand, so this is information only.

## Bad

```python
import torch
from torch.utils.data import DataLoader

def train(network, data):
    model = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in DataLoader(data, batch_size=4, shuffle=True):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
```

## Good

```python
import torch
from torch.utils.data import DataLoader, DistributedSampler

def train(network, data):
    model = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
```

## Fix

Give the loader a `DistributedSampler`, and call its `set_epoch` each epoch. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.events import Called
from torchwise.engine.instances import Instance
from torchwise.engine.values import is_none
from torchwise.library.data import LOADER, SUBSET
from torchwise.library.events import Finished
from torchwise.library.loading.sampling import ITERABLE
from torchwise.library.nn.parallel import DISTRIBUTED
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule, to_api
from torchwise.rules.training.timeline import Kind, timeline_of

RULE = Rule("TW626", "replicas-share-data", __doc__)


@RULE.on(Called, to_api(LOADER))
def _note(event: Called, judge: Judge) -> None:
    judge.recall(RULE, list[Call]).append(event.call)


def _may_divide(loader: Call) -> bool:
    samplers = (loader.get(3, "sampler"), loader.get(4, "batch_sampler"))
    dataset = loader.get(0, "dataset")
    is_part = isinstance(dataset, Instance) and (dataset.is_a(ITERABLE) or dataset.is_a(SUBSET))
    return loader.partial or is_part or any(sampler is not None and not is_none(sampler) for sampler in samplers)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    loaders = judge.recall(RULE, list[Call])
    timeline = timeline_of(judge)
    if not loaders or any(map(_may_divide, loaders)):
        return
    for run in timeline.of(Kind.RUN):
        model = run.subject
        if isinstance(model, Instance) and model.is_a(DISTRIBUTED) and run.turns and timeline.next(run, Kind.STEP):
            message = "This loader has no `DistributedSampler`, so every process trains on the whole dataset."
            yield Report(
                INFORMATION, message, loaders[0].at, [(model.at, "The model is distributed here")], raises=False
            )
            return
