"""An `IterableDataset` is loaded by several workers, and does not divide its samples among them.

Each worker gets its own copy of the dataset and runs all of it, so an epoch holds every sample once for each worker.
A stream that is random, or that comes from an object we cannot see into, is not reported.

## Bad

```python
from torch.utils.data import DataLoader, IterableDataset

class Numbers(IterableDataset):
    def __iter__(self):
        yield from range(8)

loader = DataLoader(Numbers(), num_workers=2)
```

## Good

```python
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

class Numbers(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        yield from range(worker.id, 8, worker.num_workers) if worker else range(8)

loader = DataLoader(Numbers(), num_workers=2)
```

## Fix

Best give each worker its share, using `get_worker_info()`. The automatic fix uses one worker. It is not marked safe,
because an epoch gets shorter and loading slower.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.dicts import Dict
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.scalars import Plain
from torchwise.engine.sequences import Ordered, Range
from torchwise.engine.values import Value, is_none
from torchwise.library.checkpoints.paths import FilePath
from torchwise.library.loading.events import LoaderBuilt
from torchwise.library.loading.sampling import is_iterable
from torchwise.library.loading.transforms import Pipeline, Transform
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules import edits
from torchwise.rules.data.loaders import method_place, own_classes, set_option
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW708", "stream-repeated-by-workers", __doc__)
_SHARDS = r"get_worker_info|split_by_worker|sharding_filter"
_VARIES = re.compile(r"^(?:rand(?!perm)|normal|uniform|gauss|choice|sample$|multinomial|integers|getpid|load_dataset)")
"""The library functions with which each worker's stream differs. Shuffling alone still repeats every sample."""
_INERT = Plain | Ordered | Dict | Range | Tensor | Array | FilePath | Function | Transform | Pipeline


def _may_differ(dataset: Instance, judge: Judge) -> bool:
    reading = judge.it.reads
    held: list[Value] = [value for _, value in dataset.attributes()]
    if dataset.cls.is_opaque or not all(isinstance(value, _INERT) for value in held):
        return True
    for cls in own_classes(dataset):
        for method in cls.node.body:
            reading.unit(cls.at.file, method.lineno)
            calls = [node.func for node in ast.walk(method) if isinstance(node, ast.Call)]
            names = [getattr(callee, "attr", None) or getattr(callee, "id", "") for callee in calls]
            if getattr(method, "name", "") != "__init__" and any(map(_VARIES.match, names)):
                return True
    files = {judge.it.file.path, *(cls.at.file.path for cls in own_classes(dataset))}
    return any(
        reading.ask(question, path, _SHARDS)
        for path in files
        for question in (reads.file_matches, reads.program_matches)
    )


@RULE.on(LoaderBuilt)
def _check(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options, dataset = event.options, event.options["dataset"]
    if options.workers < 2 or not isinstance(dataset, Instance) or not is_iterable(dataset):
        return
    stream = method_place(options, "__iter__")
    if stream is None or not is_none(options["worker_init_fn"]) or _may_differ(dataset, judge):
        return
    message = f"Each worker runs all of `{dataset.cls.name}`, so every sample comes {options.workers} times an epoch."
    fix = edits.fix("Use one worker", set_option(options.call, "num_workers", "1"), safe=False)
    yield Report(WARNING, message, options.at, [(stream, "This ignores `get_worker_info()`")], [fix], raises=False)
