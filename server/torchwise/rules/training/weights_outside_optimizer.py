"""A layer gets gradients on every turn, but no optimizer holds it and nothing clears them.

Either it was meant to be trained and is not, or it was meant to be frozen. In the second case its gradients cost
time and memory, and as they pile up they inflate a norm that is clipped over the whole model.

## Bad

```python
import torch

encoder, decoder = torch.nn.Linear(4, 6), torch.nn.Linear(6, 1)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    decoder(encoder(batch)).square().mean().backward()
    optimizer.step()
```

## Good

```python
import torch

encoder, decoder = torch.nn.Linear(4, 6), torch.nn.Linear(6, 1)
optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
for batch in torch.randn(10, 8, 4):
    optimizer.zero_grad()
    decoder(encoder(batch)).square().mean().backward()
    optimizer.step()
```

## Fix

Give the layer to the optimizer, or freeze it with `requires_grad_(False)`. There is no automatic fix, because only
you know which was meant.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.events import Finished
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule
from torchwise.rules.training.stale_parameters import explained
from torchwise.rules.training.timeline import Kind, timeline_of
from torchwise.rules.wording import quoted

RULE = Rule("TW609", "weights-outside-optimizer", __doc__)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline = timeline_of(judge)
    held, clears = timeline.held(), timeline.of(Kind.CLEAR)
    if not held or not clears or not all(clear.is_whole for clear in clears) or timeline.is_handed_over(None):
        return
    tended = held | explained(judge) | {act.subject for act in timeline.of(Kind.READ)}
    tended |= {tensor for act in (*clears, *timeline.of(Kind.UNSEEN)) for tensor in act.tensors}
    for backward in timeline.of(Kind.BACKWARD):
        step = timeline.next(backward, Kind.STEP)
        built = step and next((act for act in timeline.of(Kind.HOLD) if act.subject is step.subject), None)
        if built is None or not backward.turns:
            continue
        started = backward.loops[-1].mark.time
        left_out = [tensor for tensor in backward.tensors - tended if tensor.is_parameter and tensor.born < started]
        if left_out:
            first = min(left_out, key=lambda tensor: tensor.born)
            message = (
                f"No optimizer holds the weights of {quoted(first.at, 'the layer')} ({judge.line(first.at)}), and "
                "they are not frozen: they are never trained, and their gradients pile up."
            )
            notes = [(first.at, "These weights are left out"), (backward.at, "They get gradients here")]
            yield Report(INFORMATION, message, built.at, notes, raises=False)
            return
