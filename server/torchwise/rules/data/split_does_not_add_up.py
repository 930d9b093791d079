"""The lengths given to `random_split` do not add up to the dataset's length.

It raises "Sum of input lengths does not equal the length of the input dataset!". Rounding each share down, as in
`int(0.8 * n)` and `int(0.2 * n)`, loses a sample for most `n`.

## Bad

```python
from torch.utils.data import random_split

rows = list(range(11))
fit, held = random_split(rows, [int(0.8 * len(rows)), int(0.2 * len(rows))])
```

## Good

```python
from torch.utils.data import random_split

rows = list(range(11))
fit, held = random_split(rows, [0.8, 0.2])
```

## Fix

Pass fractions that add up to 1, or make the last length the remainder. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.scalars import constant
from torchwise.engine.sequences import Ordered
from torchwise.library.loading.events import SplitAtRandom
from torchwise.library.loading.sampling import on_the_side
from torchwise.rules.rule import ERROR, Judge, Report, Rule

RULE = Rule("TW714", "split-does-not-add-up", __doc__)


@RULE.on(SplitAtRandom)
def _check(event: SplitAtRandom, judge: Judge) -> Iterator[Report]:
    it, call = judge.it, event.call
    given = call.arg(1, "lengths")
    lengths = (
        [constant(value) for value in given.items.values] if isinstance(given, Ordered) and given.items.exact else []
    )
    if not lengths or not all(isinstance(length, int) for length in lengths) or sum(lengths) == 1:
        return
    total = on_the_side(it, lambda: call.arg(0, "dataset").length(it))
    if isinstance(total, int) and total != sum(lengths):
        yield Report(ERROR, f"These lengths add up to {sum(lengths)}, but the dataset has {total} samples.", call.at)
