"""The lengths given to `pack_padded_sequence` are on a GPU.

They must be on the CPU, wherever the sequences are. Moving a whole batch, or counting tokens on the GPU, breaks this.

## Bad

```python
import torch
from torch.nn.utils.rnn import pack_padded_sequence

steps = torch.randn(3, 2, 4).cuda()
lengths = torch.tensor([3, 2]).cuda()
pack_padded_sequence(steps, lengths)
```

## Good

```python
import torch
from torch.nn.utils.rnn import pack_padded_sequence

steps = torch.randn(3, 2, 4).cuda()
lengths = torch.tensor([3, 2]).cuda()
pack_padded_sequence(steps, lengths.cpu())
```

## Fix

Add `.cpu()`. This is safe: on the CPU it returns the same tensor.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.events import Packed
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import is_meant_for_gpus, origin_note, where
from torchwise.rules.rule import AGREED, ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW109", "lengths-on-gpu", __doc__)


@RULE.on(Packed)
def _check(event: Packed, judge: Judge) -> Iterator[Report]:
    device, at = event.lengths.facts.device, event.call.at
    if device.is_cpu:
        judge.evidence.add((AGREED, at))
    is_computed = event.lengths.facts.memory.only is not None and event.lengths.facts.memory.only.owner is None
    data = event.data.facts.device if event.data else None
    with_data = device.follows and is_computed and data is not None and is_meant_for_gpus(data, judge.it)
    if not device.is_gpu and not (device.follows and is_meant_for_gpus(device, judge.it)) and not with_data:
        return
    source = syntax.argument(at, 1, "lengths")
    name = quoted(source, "the lengths tensor")
    message = f"{sentence(name)} {where(device)}, but `pack_padded_sequence` needs its lengths on the CPU."
    fix = edits.fix("Copy the lengths to the CPU", edits.suffix(source, ".cpu()"), safe=True)
    yield Report(
        ERROR if device.is_gpu else WARNING,
        message,
        at,
        [origin_note(name, device.origin, device)],
        [fix],
        doubt=(AGREED, at),
    )
