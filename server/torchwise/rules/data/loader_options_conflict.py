"""A `DataLoader` gets options that exclude each other, and raises `ValueError`.

| With | You cannot have |
|---|---|
| `sampler` | `shuffle=True` |
| `batch_sampler` | `batch_size`, `shuffle`, `sampler`, `drop_last` |
| an `IterableDataset` | `shuffle`, `sampler`, `batch_sampler` |
| `num_workers=0` | `prefetch_factor`, `persistent_workers` |
| `batch_size=None` | `drop_last` |

## Bad

```python
from torch.utils.data import DataLoader, SubsetRandomSampler

loader = DataLoader(range(8), shuffle=True, sampler=SubsetRandomSampler([0, 1, 2]))
```

## Good

```python
from torch.utils.data import DataLoader, SubsetRandomSampler

loader = DataLoader(range(8), sampler=SubsetRandomSampler([0, 1, 2]))
```

## Fix

Put the excluded option back to its default, or shuffle only when there is no sampler. It is not marked safe, because
the option may have been the one you wanted.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchwise.engine.instances import Instance
from torchwise.engine.scalars import Const, constant
from torchwise.engine.sequences import Ordered, Range
from torchwise.engine.values import Choice, Value, is_none
from torchwise.library.api.version import torch_version
from torchwise.library.loading.events import LoaderBuilt
from torchwise.library.loading.options import Options
from torchwise.library.loading.sampling import is_iterable
from torchwise.rules import edits
from torchwise.rules.data.loaders import set_option
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule

RULE = Rule("TW707", "loader-options-conflict", __doc__)
_NEUTRAL = {
    "shuffle": "False", "sampler": "None", "batch_sampler": "None", "batch_size": "1", "drop_last": "False",
    "prefetch_factor": "None", "persistent_workers": "False",
}  # fmt: skip


class _Conflict(NamedTuple):
    excluded: str
    by: str
    """The option that excludes it."""
    described: str


def _is_object(value: Value) -> bool:
    options = value.options() if isinstance(value, Choice) else [value]
    return any(isinstance(option, Instance | Ordered | Range) for option in options)


def _is_set(options: Options, name: str) -> bool:
    value = options[name]
    if name in ("sampler", "batch_sampler"):
        return _is_object(value)
    if name == "batch_size":
        return isinstance(value, Const) and value.value != 1
    if name == "prefetch_factor":  # 2 was the default before torch 2.0
        return isinstance(constant(value), int) and (constant(value) != 2 or torch_version(options.it) >= (2, 0))
    return options.truth(name) is True


def _conflicts(options: Options) -> Iterator[_Conflict]:
    exclusions = [
        (is_iterable(options["dataset"]), "dataset", "an `IterableDataset`", ("shuffle", "sampler", "batch_sampler")),
        (
            _is_set(options, "batch_sampler"),
            "batch_sampler",
            "a `batch_sampler`",
            ("batch_size", "shuffle", "sampler", "drop_last"),
        ),
        (_is_set(options, "sampler"), "sampler", "a `sampler`", ("shuffle",)),
        (
            constant(options["num_workers"]) == 0,
            "num_workers",
            "`num_workers=0`",
            ("prefetch_factor", "persistent_workers"),
        ),
        (is_none(options["batch_size"]), "batch_size", "`batch_size=None`", ("drop_last",)),
    ]
    for holds, option, described, excluded in exclusions:
        yield from (_Conflict(name, option, described) for name in excluded if holds and _is_set(options, name))


@RULE.on(LoaderBuilt)
def _check(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options = event.options
    for conflict in _conflicts(options):
        sides = [options[conflict.excluded], options[conflict.by]]
        choices = [side for side in sides if isinstance(side, Choice)]
        if len(choices) == 2:  # they may never be set together
            continue
        text, source = _NEUTRAL[conflict.excluded], options.source(conflict.by)
        if choices and (conflict.excluded, conflict.by) == ("shuffle", "sampler"):
            text = f"{source.text} is None" if source and isinstance(source.node, ast.Name | ast.Attribute) else text
        message = f"`{conflict.excluded}` cannot be used with {conflict.described}"
        message += ", which some paths pass." if choices else "."
        changes = set_option(options.call, conflict.excluded, text)
        fix = edits.fix(f"Pass `{conflict.excluded}={text}`", changes, safe=False)
        notes = [(options.source(conflict.excluded), "This is excluded"), (source, "This excludes it")]
        yield Report(WARNING if choices else ERROR, message, options.at, notes, [fix])
        return
