"""`backward()` or `autograd.grad` is called without a gradient on a tensor that has more than one element.

torch raises "grad can be implicitly created only for scalar outputs". Often a loss was built with
`reduction="none"` and never reduced.

## Bad

```python
import torch

loss = torch.randn(3, requires_grad=True) ** 2
loss.backward()
```

## Good

```python
import torch

loss = torch.randn(3, requires_grad=True) ** 2
loss.mean().backward()
```

## Fix

Take the mean first. It is not marked safe, because the sum may be what was meant.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.place import Place
from torchwise.engine.values import is_none
from torchwise.library.events import Backward
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW204", "backward-on-non-scalar", __doc__)


def _is_grad(at: Place) -> bool:
    return syntax.last_name(at) == "grad" or at.file.full_name(getattr(at.node, "func", at.node)).endswith(".grad")


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    call, shape = event.call, event.root.shape
    is_grad = call is not None and not event.is_whole and _is_grad(call.at) and not call.partial
    if call is None or not (event.is_whole or is_grad):
        return
    seed = call.get(2, "grad_outputs") if is_grad else call.get(1, "gradient")
    if seed is not None and not is_none(seed):
        return
    if any(isinstance(size, int) and size > 1 for size in shape.dims) or any(
        str(size) == "batch" for size in shape.dims
    ):
        source = call.source(event.root)
        message = (
            f"{sentence(quoted(source, 'this loss'))} has shape {shape}, "
            f"but `{'grad' if is_grad else 'backward'}()` without a gradient needs one element."
        )
        fix = edits.fix("Take the mean first", edits.suffix(source, ".mean()"), safe=False)
        yield Report(ERROR, message, event.at, [(event.root.at, "It gets that shape here")], [fix])
