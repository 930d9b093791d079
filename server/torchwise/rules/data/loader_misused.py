"""A loader or a subset is used in a way that it does not offer.

A `DataLoader` can only be iterated, so `next(loader)` raises "'DataLoader' object is not an iterator", and
`loader[0]` raises "'DataLoader' object is not subscriptable". Its iterator lost the `.next()` method in torch 1.13.
Neither a loader nor a part from `random_split` passes on its dataset's attributes, such as `targets`.

## Bad

```python
from torch.utils.data import DataLoader

batch = iter(DataLoader(range(8))).next()
```

## Good

```python
from torch.utils.data import DataLoader

batch = next(iter(DataLoader(range(8))))
```

## Fix

Write `next(batches)` for `batches.next()`, which is safe. `next(iter(loader))` for `next(loader)` is not marked safe:
it starts afresh each time, so in a loop you should keep the iterator instead.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, Called
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library.api.version import torch_version
from torchwise.library.data import LOADER, SUBSET
from torchwise.library.loading.events import LoaderIndexed
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule, named, to_api
from torchwise.rules.surroundings import kind_of
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW713", "loader-misused", __doc__)
_OF_DATASETS = ("classes", "class_to_idx", "targets", "labels", "data", "samples", "imgs", "tensors")
_OF_TENSORS = ("to", "cuda", "shape", "size")
_NEXT_REMOVED = (1, 13)


def _is_loader(value: Value | None) -> bool:
    return isinstance(value, Instance) and value.cls.name == LOADER


@RULE.on(Called, to_api("builtins.iter", "builtins.next"))
def _called(event: Called, judge: Judge) -> Iterator[Report]:
    api, call = event.callee.api, event.call
    if not _is_loader(call.get(0)):
        return
    if api == "builtins.iter":
        judge.recall(RULE, dict[Value, Place])[event.result] = call.at
        return
    source = call.source(call.args[0])
    message = f"{sentence(quoted(source, 'this'))} is a loader, not an iterator over one."
    fix = edits.fix("Take an iterator", source and edits.wrap(source, "iter(", ")"), safe=False)
    yield Report(ERROR, message, call.at, fixes=[fix])


@RULE.on(LoaderIndexed)
def _indexed(event: LoaderIndexed, judge: Judge) -> Iterator[Report]:
    if _is_loader(event.loader) and isinstance(event.at.node, ast.Subscript) and not judge.it.splits:
        name = sentence(quoted(event.at.to(event.at.node.value), "this"))
        yield Report(ERROR, f"{name} is a loader, which cannot be indexed. Iterate it, or index its dataset.", event.at)


@RULE.on(AttributeRead, named("next"))
def _read(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    at = event.at
    if not isinstance(at.node, ast.Attribute):
        return
    made_at = judge.recall(RULE, dict[Value, Place]).get(event.owner)
    if made_at is None or torch_version(judge.it) < _NEXT_REMOVED:
        return
    call, iterator = at.parent, at.to(at.node.value)
    is_called = call is not None and isinstance(call.node, ast.Call) and call.node.func is at.node
    changes = edits.replace(call, f"next({iterator.text})") if call and is_called else None
    message = "A loader's iterator has had no `.next()` since torch 1.13."
    fix = edits.fix("Use the built-in `next`", changes, safe=True)
    yield Report(ERROR, message, at, [(made_at, "The iterator is made here")], [fix], is_intrinsic=True)


@RULE.on(AttributeRead, named(*_OF_DATASETS, *_OF_TENSORS))
def _check_attribute(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    owner, name, at = event.owner, event.name, event.at
    if not isinstance(owner, Instance) or owner.cls.api not in (LOADER, SUBSET) or OPEN in owner.fields:
        return
    if name in owner.fields or judge.it.splits or judge.it.is_conditional or syntax.is_probed(at):
        return
    advice = "Its `dataset` may have, for all of its samples." if name in _OF_DATASETS else "Its tensors have."
    yield Report(ERROR, f"A `{kind_of(owner)}` has no `{name}`. {advice}", at, [(owner.at, "It is made here")])
