"""A tensor that requires grad is turned into a NumPy array.

torch raises "Can't call numpy() on Tensor that requires grad". `model.eval()` does not turn grad off, and `.cpu()`
does not detach. Where no caller is visible, a model's output counts if the function itself calls `eval()` or
`backward()`.

## Bad

```python
import torch

model = torch.nn.Linear(4, 2).eval()
model(torch.randn(3, 4)).numpy()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 2).eval()
model(torch.randn(3, 4)).detach().numpy()
```

## Fix

Add `.detach()`. This is safe: an array has no graph either way.

In `tensor * array`, make a tensor of the array instead, which keeps the graph. That is not marked safe, as its values
take the tensor's dtype.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library import process
from torchwise.library.events import ToNumpy
from torchwise.library.unseen.models import sets_up_inference
from torchwise.rules import edits
from torchwise.rules.autograd.modes import is_grad_on
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW209", "numpy-with-grad", __doc__)
_WITHOUT_GRAD = "without grad"
"""Evidence that a caller gets here with grad mode off, or with frozen weights."""


@RULE.on(ToNumpy)
def _check(event: ToNumpy, judge: Judge) -> Iterator[Report]:
    tensor, it = event.tensor, judge.it
    if tensor.grad.requires is False or process.grad_mode(it) is False:
        judge.evidence.add((_WITHOUT_GRAD, event.at))
    is_evaluated = tensor.grad.assumed == "weights" and process.grad_mode(it) is True and sets_up_inference(it)
    if not is_grad_on(judge, tensor.grad) and not is_evaluated:
        return
    message = (
        f"{sentence(quoted(event.source, 'a tensor passed here'))} requires grad, "
        f"which {event.consumer} does not allow."
    )
    notes = [(tensor.at, "It is computed here with grad mode on"), (tensor.grad.at, "This requires grad")]
    fix = edits.fix("Detach it first", edits.suffix(event.source, ".detach()"), safe=True)
    fix = edits.as_tensor_like(event.array, event.source) if event.array else fix
    severity, doubt = WARNING if tensor.grad.assumed else ERROR, (_WITHOUT_GRAD, event.at) if is_evaluated else None
    yield Report(severity, message, event.at, notes, [fix], event.source, doubt=doubt)
