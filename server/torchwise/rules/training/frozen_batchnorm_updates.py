"""A BatchNorm layer's weights are frozen, but it runs in training mode.

Its running statistics are buffers, which `requires_grad` does not govern. They follow the new data, so the "frozen"
network computes something else after training. Adapting the statistics on purpose is a known technique, so this is
information only.

## Bad

```python
import torch

backbone = torch.nn.Sequential(torch.nn.Linear(4, 6, bias=False), torch.nn.BatchNorm1d(6))
backbone.requires_grad_(False)
head = torch.nn.Linear(6, 1)
head(backbone(torch.randn(8, 4))).square().mean().backward()
```

## Good

```python
import torch

backbone = torch.nn.Sequential(torch.nn.Linear(4, 6, bias=False), torch.nn.BatchNorm1d(6))
backbone.requires_grad_(False).eval()
head = torch.nn.Linear(6, 1)
head(backbone(torch.randn(8, 4))).square().mean().backward()
```

## Fix

Call `eval()` on the frozen part, again after each `train()` of a module that contains it. There is no automatic
fix, because the right place depends on where the modes are set.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.library.events import Finished, ModuleRan
from torchwise.library.nn import members
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule
from torchwise.rules.training.layers import keeps_statistics
from torchwise.rules.training.timeline import Act, Kind, timeline_of
from torchwise.rules.training.train_undoes_eval import woken_layers

RULE = Rule("TW611", "frozen-batchnorm-updates", __doc__)


def _frozen_at(layer: Instance) -> Place | None:
    own = [value for value in members.parameters(layer) if value in layer.fields.values()]
    return own[0].grad.at if own and all(tensor.grad.requires is False for tensor in own) else None


@RULE.on(ModuleRan)
def _note(event: ModuleRan, judge: Judge) -> None:
    runs = timeline_of(judge).of(Kind.RUN)
    for layer in runs[-1].layers if runs and runs[-1].call is event.call else ():
        if keeps_statistics(layer) and (place := _frozen_at(layer)):
            judge.recall(RULE, dict[Place, tuple[Instance, Act]]).setdefault(place, (layer, runs[-1]))


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    for place, (layer, run) in judge.recall(RULE, dict[Place, tuple[Instance, Act]]).items():
        backward = timeline.next(run, Kind.BACKWARD)
        if backward is None or backward.turns != run.turns or layer in woken_layers(judge):
            continue
        if any(act.subject is layer for act in timeline.of(Kind.TRAIN)) or _frozen_at(layer) is None:
            continue
        message = (
            f"This freezes the weights of a BatchNorm layer, but it runs in training mode on {judge.line(run.at)}, "
            "so its running statistics still change."
        )
        notes = [(run.at, "The statistics are updated here"), (layer.at, "The layer is made here")]
        yield Report(INFORMATION, message, place, notes, raises=False)
