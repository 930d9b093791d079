"""A transform is assigned to one part of a split dataset.

`random_split` and `Subset` do not copy the dataset. Assigning `part.dataset.transform` changes every part, so
validation images get augmented or training images do not. Assigning `part.transform` changes nothing at all.

## Bad

```python
import torch
from torch.utils.data import Dataset, random_split

class Rows(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.transform(torch.ones(4))

fit, held = random_split(Rows(torch.nn.Dropout()), [8, 2])
held.dataset.transform = torch.nn.Identity()
```

## Good

```python
import torch
from torch.utils.data import Dataset, Subset

class Rows(Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.transform(torch.ones(4))

order = torch.randperm(10).tolist()
fit, held = Subset(Rows(torch.nn.Dropout()), order[:8]), Subset(Rows(torch.nn.Identity()), order[8:])
```

## Fix

Build the dataset once for each transform, and take a `Subset` of each. There is no automatic fix.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, AttributeStored, Constructed
from torchwise.engine.instances import Instance
from torchwise.engine.values import Value
from torchwise.library.data import SUBSET
from torchwise.rules.rule import WARNING, Judge, Report, Rule, named
from torchwise.rules.wording import quoted

RULE = Rule("TW715", "subsets-share-transform", __doc__)
_TRANSFORMS = frozenset({"transform", "transforms", "target_transform"})
"""torchvision's names, which other datasets follow."""


class _Splits:
    def __init__(self) -> None:
        self.parts: dict[Value, list[Instance]] = {}
        self.last_read: tuple[ast.AST, Instance] | None = None
        """The latest `part.dataset`."""


def _is_subset(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.name == SUBSET


@RULE.on(Constructed)
def _note_part(event: Constructed, judge: Judge) -> None:
    part = event.instance
    if isinstance(part, Instance) and _is_subset(part) and not judge.it.loops:
        judge.notes(_Splits).parts.setdefault(part.fields["dataset"], []).append(part)


@RULE.on(AttributeRead, named("dataset"))
def _note_read(event: AttributeRead, judge: Judge) -> None:
    if isinstance(event.owner, Instance) and _is_subset(event.owner):
        judge.notes(_Splits).last_read = event.at.node, event.owner


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    at, owner = event.at, event.owner
    if event.name not in _TRANSFORMS or not isinstance(at.node, ast.Attribute):
        return
    splits = judge.notes(_Splits)
    if isinstance(owner, Instance) and _is_subset(owner):
        message = f"A `Subset` never reads its `{event.name}`, so this has no effect."
        yield Report(WARNING, message, at, [(owner.at, "It is a `Subset`")], raises=False, is_intrinsic=True)
    elif splits.last_read and splits.last_read[0] is at.node.value and not judge.it.loops:  # a loop may take turns
        part = splits.last_read[1]
        siblings = [other for other in splits.parts.get(owner, ()) if other.fields.get("dataset") is owner]
        if len(siblings) > 1:
            name = quoted(at.to(at.node.value), "this dataset")
            message = f"All parts of the split share {name}, so this changes the `{event.name}` of each."
            notes = [(part.at, "The parts are made here")]
            yield Report(WARNING, message, at, notes, cause=part.at, raises=False, is_intrinsic=True)
