"""A `DataLoader` prepares its batches in the training process, so the GPU waits for each one.

Workers prepare the next batches meanwhile. They do not pay for data that is already in memory, so this hint is off
unless you select it by code or name.

## Bad

```python
from torch.utils.data import DataLoader

loader = DataLoader(range(64), batch_size=8)
```

## Good

```python
from torch.utils.data import DataLoader

loader = DataLoader(range(64), batch_size=8, num_workers=2)
```

## Fix

Give it two workers, then measure. It is not marked safe: workers need a dataset that they can copy.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.library.loading.events import LoaderBuilt
from torchwise.rules import edits
from torchwise.rules.finding import Severity
from torchwise.rules.rule import Judge, Report, Rule

RULE = Rule("TW718", "loader-without-workers", __doc__, is_opt_in=True)


@RULE.on(LoaderBuilt)
def _check(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options = event.options
    if options.written("num_workers") is None and not options.call.partial:
        fix = edits.fix("Use two workers", edits.set_keyword(options.at, "num_workers", "2"), safe=False)
        yield Report(
            Severity.HINT,
            "This loader has no workers, so training waits for each batch.",
            options.at,
            fixes=[fix],
            raises=False,
        )
