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

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Class, Instance
from torchwise.engine.functions import Function, Partial
from torchwise.engine.place import Place
from torchwise.engine.values import Value, constant
from torchwise.library.loading.events import LoaderBuilt
from torchwise.library.loading.options import Options
from torchwise.library.loading.transforms import Transform, steps_of
from torchwise.rules import edits
from torchwise.rules.data.loaders import source_dataset
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule

RULE = Rule("TW709", "unpicklable-for-workers", __doc__)


def _local(value: Value) -> tuple[str, Place] | None:
    """What pickle cannot find by its name."""
    if isinstance(value, Partial):
        return _local(value.function)
    if isinstance(value, Transform) and value.kind == "Lambda":
        return _local(value.built.arg(0, "lambd"))
    if isinstance(value, Function):
        at = Place(value.file, value.node)
        if isinstance(value.node, ast.Lambda):
            return "a lambda", at
        is_local = edits.function_around(at) and not value.node.decorator_list  # `functools.wraps` renames it
        return (f"the local function `{value.node.name}`", at) if is_local else None
    if isinstance(value, Instance) and isinstance(value.cls, Class) and edits.function_around(value.cls.at):
        return f"the local class `{value.cls.name}`", value.cls.at
    return None


def _sent(options: Options) -> Iterator[tuple[str, Value]]:
    yield from ((f"`{name}`", options[name]) for name in ("collate_fn", "worker_init_fn"))
    dataset = source_dataset(options)
    yield "dataset", dataset
    if isinstance(dataset, Instance) and not any(
        dataset.cls.lookup(options.it, name) for name in ("__getstate__", "__reduce__")
    ):
        yield from (("dataset", step) for _, value in dataset.attributes() for step in steps_of(value))


@RULE.on(LoaderBuilt)
def _check(event: LoaderBuilt, judge: Judge) -> Iterator[Report]:
    options = event.options
    start = constant(options["multiprocessing_context"])
    if not options.workers or start == "fork":
        return
    for role, value in _sent(options):
        if (found := _local(value)) is not None:
            message = f"This loader's {role} needs {found[0]}, which cannot be pickled for spawned workers"
            message += "." if start else ", as on Windows and macOS."
            cause = options.source("num_workers")
            yield Report(
                WARNING if start else INFORMATION, message, options.at, [(found[1], "It is defined here")], cause=cause
            )
            return
