"""A CPU tensor is given to `all_reduce`, `broadcast` or another collective of a process group that uses NCCL.

NCCL serves CUDA tensors only, so torch raises "No backend type associated with device type cpu". Here a tensor
without dimensions is no exception. It is reported if the project names NCCL as its backend, and no backend for the
CPU. Simulated CUDA lets Gloo stand in for NCCL, so only a real GPU can confirm it.

## Bad

```python
import torch
import torch.distributed as dist

def total(count):
    dist.init_process_group("nccl")
    summed = torch.tensor([float(count)])
    dist.all_reduce(summed)
    return summed.item()
```

## Good

```python
import torch
import torch.distributed as dist

def total(count):
    dist.init_process_group("nccl")
    summed = torch.tensor([float(count)], device="cuda")
    dist.all_reduce(summed)
    return summed.item()
```

## Fix

Make the tensor on the current GPU. It is not marked safe, because later code may count on a CPU tensor, and each
process has to have called `torch.cuda.set_device`.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.engine.values import leaves
from torchwise.library import process
from torchwise.library.collectives import COLLECTIVES, has_only_nccl
from torchwise.library.facts.device import How, Origin
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import is_under_device_option, origin_note
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import callee, quoted, sentence

RULE = Rule("TW119", "collective-on-cpu", __doc__)


def _fix(origin: Origin) -> Fix | None:
    if origin.how is How.FACTORY:
        return edits.fix('Create it with `device="cuda"`', edits.set_keyword(origin.at, "device", '"cuda"'), safe=False)
    return edits.fix("Move it to the GPU where it is made", edits.suffix(origin.at, ".cuda()"), safe=False)


@RULE.on(Called, to_api(*COLLECTIVES))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call, it = event.call, judge.it
    is_tested = is_under_device_option(call.at) or any("backend" in test for test in syntax.conditions_around(call.at))
    if is_tested or it.world == process.NO_GPU:
        return
    for given in call.values():
        for tensor in leaves(given.current(it)):
            device = tensor.facts.device if isinstance(tensor, Tensor) else None
            if device is None or device.origin is None or device.rival or not device.is_cpu:
                continue
            if device.how in (How.FACTORY, How.HOST) and it.reads.ask(has_only_nccl):
                name = quoted(call.source(tensor), "a tensor passed here")
                message = (
                    f"{sentence(name)} is on the CPU ({judge.line(device.origin.at)}), "
                    f"but {callee(call.at, 'this collective')} over NCCL takes only CUDA tensors."
                )
                notes = [origin_note(name, device.origin, device)]
                yield Report(WARNING, message, call.at, notes, [_fix(device.origin)], device.origin.at)
