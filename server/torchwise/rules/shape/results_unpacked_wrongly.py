"""A tuple of tensors is unpacked into another number of names than it has items.

`split` takes the size of each part, and `chunk` their number. A `forward` that gains a result breaks its callers in
the same way.

## Bad

```python
import torch

mean, spread = torch.zeros(4, 6).split(2, dim=1)
```

## Good

```python
import torch

mean, spread = torch.zeros(4, 6).chunk(2, dim=1)
```

## Fix

Where `split` is given the number of names, it becomes `chunk`. It is not marked safe, as the sizes may be meant.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Misfit
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW414", "results-unpacked-wrongly", __doc__)


@RULE.on(Misfit)
def _check(event: Misfit, judge: Judge) -> Iterator[Report]:
    """An option that picks this branch may pick the callee, or what it returns, too."""
    it, source = judge.it, event.target.assigned
    tensors = [item for item in event.items if isinstance(item, Tensor)]
    if not tensors or source is None or it.splits or it.is_conditional or syntax.is_probed(event.target):
        return
    size = syntax.argument(source, 0, "split_size") if syntax.last_name(source) == "split" else None
    is_count = size is not None and size.code == str(event.count) and not syntax.keyword(source, "split_size")
    fix = edits.fix("Use `chunk`", edits.rename(source, "chunk") if is_count else None, safe=False)
    name, count = sentence(quoted(source, "this")), len(event.items)
    message = f"{name} has {count} item{'s' * (count != 1)}, but is unpacked into {event.count}."
    yield Report(ERROR, message, source, [(tensors[0].at, "One of them is made here")], [fix])
