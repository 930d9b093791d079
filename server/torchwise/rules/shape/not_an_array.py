"""A tensor is given to a function that takes only NumPy arrays.

`np.sum`, `np.mean`, `np.max` and their kin call the tensor's method of that name with NumPy's keywords, which raises a
`TypeError`. `torch.from_numpy` raises "expected np.ndarray (got Tensor)". `Image.fromarray` and OpenCV take no tensor
either.

## Bad

```python
import numpy as np
import torch

correct = torch.rand(8) > 0.5
print(np.sum(correct))
```

## Good

```python
import numpy as np
import torch

correct = torch.rand(8) > 0.5
print(np.sum(correct.numpy(force=True)))
```

## Fix

Convert the tensor, from whatever device. This is not marked safe, as it cuts the graph: for a loss, use torch's
function. `torch.from_numpy` becomes `torch.as_tensor`, which takes both.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.facts.device import How
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule, to_api
from torchwise.rules.wording import callee, quoted, sentence

RULE = Rule("TW409", "not-an-array", __doc__)
_REDUCTIONS = ("sum", "mean", "std", "var", "max", "min", "amax", "amin", "prod", "any", "all")
_OF_PICTURES = ("PIL.Image.fromarray", "cv2.imwrite", "cv2.resize", "cv2.cvtColor")


@RULE.on(Called, to_api("torch.from_numpy", *_OF_PICTURES, *(f"numpy.{name}" for name in _REDUCTIONS)))
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call, given = event.call, event.call.get(int(event.callee.api == "cv2.imwrite"))
    if not isinstance(given, Tensor):
        return
    device = given.facts.device
    if device.kind == "unknown" or device.how is How.ARGUMENT:
        return  # only the way that it is used says that it is a tensor
    if any("type(" in test for test in syntax.conditions_around(call.at)):
        return
    source = call.source(given)
    if event.callee.api == "torch.from_numpy":
        fix = edits.fix("Use `as_tensor`", edits.rename(call.at, "as_tensor"), safe=False)
    else:
        fix = edits.fix("Convert it to an array", edits.suffix(source, ".numpy(force=True)"), safe=False)
    name = sentence(quoted(source, "its argument"))
    message = f"{name} is a tensor, but {callee(call.at, 'this function')} needs a NumPy array."
    yield Report(ERROR, message, call.at, [(given.at, "This gives a tensor")], [fix])
