"""A gradient scaler steps an optimizer whose weights are float16.

Mixed precision keeps the weights in float32, and lets autocast lower single ops. With `model.half()` the gradients are
float16 too, so the scaler raises "Attempting to unscale FP16 gradients".

## Bad

```python
import torch

model = torch.nn.Linear(4, 1).cuda().half()
optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler()
with torch.autocast("cuda"):
    loss = model(torch.randn(2, 4).cuda()).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1).cuda()
optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler()
with torch.autocast("cuda"):
    loss = model(torch.randn(2, 4).cuda()).sum()
scaler.scale(loss).backward()
scaler.step(optimizer)
```

## Fix

There is no automatic fix. Keep the weights that train in float32. Frozen ones may be float16.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.engine.heap import entries
from torchwise.engine.instances import Instance
from torchwise.library.optim import HELD, SCALER
from torchwise.library.tensor import HAS_GRAD
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.training.scaling import is_enabled

RULE = Rule("TW628", "scaler-with-half-weights", __doc__)


@RULE.on(Called, to_api(f"{SCALER}.step", f"{SCALER}.unscale_"))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    scaler, optimizer = getattr(event.callee, "receiver", None), event.call.get(0, "optimizer")
    if not isinstance(scaler, Instance) or not isinstance(optimizer, Instance) or is_enabled(scaler) is False:
        return
    trained = [tensor.facts for tensor in entries(optimizer, HELD) if HAS_GRAD in tensor.fields]
    if trained and all(facts.dtype == "float16" and facts.device.is_gpu for facts in trained):
        message = "The weights of this optimizer are float16, and a scaler refuses to unscale their gradients."
        yield Report(WARNING, message, event.call.at, [(trained[0].dtype_at, "They become float16 here")])
