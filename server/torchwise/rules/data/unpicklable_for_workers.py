"""A loader with workers is given a lambda, or a function or class defined inside a function.

Workers that are spawned get the dataset, `collate_fn` and `worker_init_fn` by pickle, which raises "Can't pickle
local object". They are spawned on Windows and macOS, and Python 3.14 pickles on Linux too. It is a warning where the
loader itself asks for that, and information elsewhere.

## Bad

```python
from torch.utils.data import DataLoader

loader = DataLoader(range(8), num_workers=2, collate_fn=lambda samples: samples[0])
```

## Good

```python
from torch.utils.data import DataLoader

def first(samples):
    return samples[0]

loader = DataLoader(range(8), num_workers=2, collate_fn=first)
```

## Fix

Define it at the top level of a module, with `functools.partial` for any settings. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.scalars import constant
from torchwise.library.loading.events import LoaderBuilt
from torchwise.library.loading.pickling import local_part
from torchwise.rules.data.loaders import source_dataset
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule

RULE = Rule("TW709", "unpicklable-for-workers", __doc__)


@RULE.on(LoaderBuilt)
def _check(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options = event.options
    start = constant(options["multiprocessing_context"])
    if not options.workers or start == "fork":
        return
    sent = {"`collate_fn`": options["collate_fn"], "`worker_init_fn`": options["worker_init_fn"]}
    for role, value in {**sent, "dataset": source_dataset(options)}.items():
        if (found := local_part(judge.it, value)) is not None:
            what, defined_at = found
            message = f"This loader's {role} needs {what}, which cannot be pickled for spawned workers"
            message += "." if start else ", as on Windows and macOS."
            notes = [(defined_at, "It is defined here")]
            yield Report(WARNING if start else INFORMATION, message, options.at, notes, cause=defined_at)
            return
