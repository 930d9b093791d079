"""A dataset draws from a random generator of its own, and the loader has workers.

Each worker gets a copy of the generator in the same state, and gets it afresh every epoch. So all workers produce the
same noise or augmentations, epoch after epoch. The global generators of torch, `random` and NumPy are seeded for each
worker, and are not reported.

## Bad

```python
import numpy as np
from torch.utils.data import DataLoader, Dataset

class Noisy(Dataset):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.rng.normal(size=4)

loader = DataLoader(Noisy(), num_workers=2)
```

## Good

```python
import torch
from torch.utils.data import DataLoader, Dataset

class Noisy(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.randn(4)

loader = DataLoader(Noisy(), num_workers=2)
```

## Fix

Use a global generator, or make a new one in a `worker_init_fn` from `get_worker_info().seed`. There is no automatic
fix.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value, is_none
from torchwise.library.loading.events import LoaderBuilt
from torchwise.project import reads
from torchwise.rules.data.loaders import method_place, source_dataset
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api

RULE = Rule("TW716", "generator-copied-to-workers", __doc__)
_GENERATORS = frozenset({"numpy.random.default_rng", "numpy.random.RandomState", "random.Random"})


def _generators(judge: Judge) -> dict[Value, Place]:
    return judge.recall(RULE, dict)


@RULE.on(Called, to_api(*_GENERATORS))
def _note(event: Called, judge: Judge) -> None:
    _generators(judge)[event.result] = event.call.at


def _draw_from(method: Place, name: str) -> Place | None:
    """A call on that attribute, unless the method seeds or replaces it."""
    nodes = [node for node in ast.walk(method.node) if isinstance(node, ast.Attribute)]
    uses = [node for node in nodes if isinstance(node.value, ast.Attribute) and node.value.attr == name]
    is_replaced = any(node.attr == name and isinstance(node.ctx, ast.Store) for node in nodes)
    is_seeded = any(node.attr in ("seed", "set_state", "setstate", "bit_generator") for node in uses)
    return method.to(uses[0]) if uses and not is_replaced and not is_seeded else None


@RULE.on(LoaderBuilt)
def _check(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options, reading = event.options, judge.it.reads
    dataset = source_dataset(options)
    if not options.workers or not isinstance(dataset, Instance) or not is_none(options["worker_init_fn"]):
        return
    method = method_place(options, "__getitem__") or method_place(options, "__iter__")
    if method is None or reading.ask(reads.file_matches, method.file.path, "get_worker_info"):
        return
    if options.workers == 1 and options.truth("persistent_workers") is not False:
        return
    for name, value in dataset.attributes():
        made_at = _generators(judge).get(value)
        if made_at is not None and (draw := _draw_from(method, name)) is not None:
            message = f"Every worker starts from a copy of the dataset's `{name}`, so its random numbers repeat."
            notes = [(made_at, "The generator is made once, here"), (draw, "Each worker draws from its copy here")]
            yield Report(WARNING, message, options.at, notes, cause=made_at, raises=False, is_intrinsic=True)
