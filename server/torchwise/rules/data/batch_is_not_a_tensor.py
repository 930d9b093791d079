"""A list or dict that a loader gives is used as if it were a tensor.

A batch has the structure of a sample: tuples come back as a list with one tensor for each field, even from a
`TensorDataset` of one tensor. Strings are not converted at all, and come back as a list of strings. So this raises
"'list' object has no attribute 'to'".

## Bad

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

for batch in DataLoader(TensorDataset(torch.randn(8, 4)), batch_size=4):
    print(batch.shape)
```

## Good

```python
import torch
from torch.utils.data import DataLoader, TensorDataset

for (batch,) in DataLoader(TensorDataset(torch.randn(8, 4)), batch_size=4):
    print(batch.shape)
```

## Fix

Take the field that you mean, and have the dataset turn names into numbers. For a batch with a single field the fix
adds `[0]`, which is safe: the code could not run before.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import NativeClass
from torchwise.engine.place import Place
from torchwise.library import table
from torchwise.library.events import ModuleRan
from torchwise.library.loading.collation import BatchDict, BatchList
from torchwise.library.loading.events import BatchAsked
from torchwise.library.nn.layers import BUILT
from torchwise.rules import edits
from torchwise.rules.data.loaders import sample_place
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW706", "batch-is-not-a-tensor", __doc__)
_PASS_THROUGH = ("torch.nn.Identity",)


def _is_doubtful(batch: BatchList | BatchDict, at: Place, judge: Judge) -> bool:
    """Whether a test that could not be decided, or a `try`, may keep a list from getting here."""
    if judge.it.splits or not batch.options.collates_by_default:
        return True
    outer = at.parent
    while outer is not None and not isinstance(outer.node, ast.FunctionDef):
        is_test = isinstance(outer.node, ast.If | ast.IfExp | ast.BoolOp) and judge.it.is_conditional
        if (
            is_test
            or isinstance(outer.node, ast.Try)
            or any(part.ifs for part in getattr(outer.node, "generators", ()))
        ):
            return True
        outer = outer.parent
    return False


def _report(batch: BatchList | BatchDict, source: Place | None, lack: str, at: Place) -> Report:
    name, changes = sentence(quoted(source, "the input")), None
    if isinstance(batch, BatchDict):
        message = f"{name} is a dict with a batch under each key, {lack}."
    elif batch.holds_strings:
        message = f"{name} is a list of strings, as a loader does not turn strings into tensors, {lack}."
    else:
        message = f"{name} is a list with a batch for each field of the samples, {lack}."
        changes = edits.suffix(source, "[0]") if batch.items.size == 1 else None
    notes = [(sample_place(batch.options), "The sample comes from here"), (batch.at, "This loader collates it")]
    return Report(ERROR, message, at, notes, [edits.fix("Take its only field", changes, safe=True)])


@RULE.on(BatchAsked)
def _attribute(event: BatchAsked, judge: Judge) -> Iterator[Report]:
    batch, at = event.batch, event.at
    if batch.has_attribute(judge.it, event.name):
        return
    if (
        isinstance(at.node, ast.Attribute)
        and table.exists(f"torch.Tensor.{event.name}")
        and not _is_doubtful(batch, at, judge)
    ):
        yield _report(batch, at.to(at.node.value), f"so it has no `{event.name}`", at)


@RULE.on(ModuleRan)
def _given_to_layer(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    layer, call = event.module, event.call
    batch = next((value for value in call.args[1:3] if isinstance(value, BatchList | BatchDict)), None)
    if batch is None or BUILT not in layer.fields or not isinstance(layer.cls, NativeClass):
        return
    is_input = batch is call.args[1] or layer.cls.name.endswith("Loss") and "CTC" not in layer.cls.name
    if is_input and layer.cls.name not in _PASS_THROUGH and not _is_doubtful(batch, call.at, judge):
        lack = f"but `{layer.cls.name.rpartition('.')[2]}` needs a tensor"
        yield _report(batch, call.source(batch), lack, call.at)
