"""A loader's dataset lacks a method that the loader needs.

A `Dataset` needs `__getitem__`, and `__len__` too unless a sampler supplies the indices. One that only has `__iter__`
must derive from `IterableDataset`, and `len(loader)` then needs a `__len__` as well. Also reported: a `__len__` that
gives a float, and a dataset class passed in place of an instance.

## Bad

```python
import torch
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __getitem__(self, index):
        return torch.zeros(4)

batches = list(DataLoader(Rows(), batch_size=4))
```

## Good

```python
import torch
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.zeros(4)

batches = list(DataLoader(Rows(), batch_size=4))
```

## Fix

Define the method. If the class has one with nearly that name, the fix renames it; this is not marked safe, because
other code may call it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import Called
from torchwise.engine.heap import learned
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.engine.values import is_none
from torchwise.library.data import CONFIGURED, DATASET
from torchwise.library.loading.events import LoaderBuilt, LoaderStarted
from torchwise.library.loading.options import Options
from torchwise.library.loading.sampling import ITERABLE, is_iterable, on_the_side
from torchwise.rules import edits
from torchwise.rules.data.loaders import method_place, own_classes
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, Judge, Report, Rule, to_api

RULE = Rule("TW704", "incomplete-dataset", __doc__)


def _own_dataset(options: Options) -> Instance | None:
    """The dataset, if all its methods are in sight."""
    dataset = options["dataset"]
    if not isinstance(dataset, Instance) or not isinstance(dataset.cls, Class) or dataset.stand_in is not None:
        return None
    is_plain = set(dataset.cls.natives) <= {DATASET, ITERABLE} and not dataset.cls.is_opaque
    return dataset if is_plain and not any(cls.node.decorator_list for cls in own_classes(dataset)) else None


def _misspelt(dataset: Instance, name: str) -> Place | None:
    methods = (cls.at.to(node) for cls in own_classes(dataset) for node in cls.node.body)
    for method in methods:
        spelling = method.node.name if isinstance(method.node, ast.FunctionDef) else ""
        if spelling.startswith("_") and spelling.lower().replace("_", "") == name.strip("_"):
            return method
    return None


def _renamed(method: Place, name: str) -> Fix | None:
    assert isinstance(method.node, ast.FunctionDef)
    return edits.fix(f"Rename `{method.node.name}` to `{name}`", edits.rename_method(method, name), safe=False)


def _lacks(dataset: Instance, name: str, options: Options, used_at: Place, why: str) -> Report:
    cls, alike = own_classes(dataset)[0], _misspelt(dataset, name)
    notes = [(alike, "This is misspelt"), (cls.at, f"It has no `{name}`"), (used_at, "It fails here")]
    fixes = [_renamed(alike, name)] if alike else []
    return Report(ERROR, f"`{cls.name}` has no `{name}`, {why}.", options.at, notes, fixes, is_intrinsic=True)


def _check_methods(options: Options, at: Place, judge: Judge) -> Iterator[Report]:
    it, dataset = judge.it, _own_dataset(options)
    if dataset is None:
        return
    has = {name for name in ("__getitem__", "__getitems__", "__len__", "__iter__") if dataset.cls.lookup(it, name)}
    counts = is_none(options["sampler"]) and is_none(options["batch_sampler"])
    if is_iterable(dataset):
        if "__iter__" not in has:
            yield _lacks(dataset, "__iter__", options, at, "which an `IterableDataset` needs")
    elif not has & {"__getitem__", "__getitems__"}:
        why = "so it must derive from `IterableDataset`" if "__iter__" in has else "which gives the loader its samples"
        yield _lacks(dataset, "__getitem__", options, at, why)
    elif counts and "__len__" not in has:
        yield _lacks(dataset, "__len__", options, at, "which the loader's sampler needs")
    elif counts:
        length = on_the_side(it, lambda: dataset.hook(it, "__len__", at))
        if isinstance(length, Plain) and length.kind == "float":
            message = f"The `__len__` of `{dataset.cls.name}` gives a float, but a length must be an integer."
            yield Report(ERROR, message, options.at, [(method_place(options, "__len__"), "This gives a float")])


@RULE.on(LoaderStarted)
def _started(event: LoaderStarted, judge: Judge) -> Iterator[Report]:
    yield from _check_methods(event.options, event.at, judge)


@RULE.on(LoaderBuilt)
def _built(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options, dataset = event.options, event.options["dataset"]
    if isinstance(dataset, Class) and DATASET in dataset.natives and not dataset.node.keywords:
        yield Report(ERROR, f"This passes the class `{dataset.name}`, not an instance of it.", options.at)
    elif options.truth("shuffle"):  # the sampler asks for the length at once
        yield from _check_methods(options, options.at, judge)


@RULE.on(Called, to_api("builtins.len"))
def _length_taken(event: Called, judge: Judge) -> Iterator[Report]:
    loader = event.call.get(0)
    configured = learned(loader, CONFIGURED) if isinstance(loader, Instance) else None
    options = configured and Options(judge.it, configured)
    dataset = options and _own_dataset(options)
    if dataset and is_iterable(dataset) and not dataset.cls.lookup(judge.it, "__len__"):
        message = f"`{dataset.cls.name}` has no `__len__`, so its loader has no length."
        yield Report(ERROR, message, event.call.at, [(own_classes(dataset)[0].at, "It has no `__len__`")])
