"""A training loop takes `next(iter(loader))` on every turn from a loader that does not shuffle.

Each `iter` starts from the beginning, so the model only ever sees the first batch. A batch that is taken once an
epoch, say for a preview, is not reported.

## Bad

```python
import torch
from torch.utils.data import DataLoader

model, loader = torch.nn.Linear(4, 1), DataLoader(torch.randn(1000, 4), batch_size=8)
for step in range(100):
    model.zero_grad()
    model(next(iter(loader))).sum().backward()
```

## Good

```python
import torch
from torch.utils.data import DataLoader

model, batches = torch.nn.Linear(4, 1), iter(DataLoader(torch.randn(1000, 4), batch_size=8))
for step in range(100):
    model.zero_grad()
    model(next(batches)).sum().backward()
```

## Fix

Take the iterator before the loop. There is no automatic fix, as the loop must then handle the end of the data.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.loops import Loop
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.values import is_none
from torchwise.library import process
from torchwise.library.events import Backward
from torchwise.library.loading.events import LoaderStarted
from torchwise.library.loading.options import Options
from torchwise.library.loading.sampling import is_iterable, on_the_side
from torchwise.rules import syntax
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW717", "first-batch-repeated", __doc__)


def _restarts(judge: Judge) -> dict[Loop, tuple[Place, Options]]:
    return judge.recall(RULE, dict)


def _has_more_batches(options: Options) -> bool:
    """Only a dataset of known length is sure to give the same sample for the same index, and to have others."""
    size = constant(options["batch_size"])
    length = on_the_side(options.it, lambda: options["dataset"].length(options.it))
    return isinstance(size, int) and isinstance(length, int) and length > size


@RULE.on(LoaderStarted)
def _note(event: LoaderStarted, judge: Judge) -> None:
    it, options, call = judge.it, event.options, syntax.handed_on(event.at).parent
    if call is None or not isinstance(call.node, ast.Call) or getattr(call.node.func, "id", "") != "next":
        return
    if not it.loops or event.loader.born > it.loops[-1].mark.time or process.grad_mode(it) is not True:
        return
    is_ordered = options.truth("shuffle") is False and is_none(options["sampler"]) and is_none(options["batch_sampler"])
    is_every_turn = isinstance(call.file.parent(call.statement.node), ast.For | ast.While | ast.FunctionDef)
    if is_ordered and is_every_turn and not is_iterable(options["dataset"]) and _has_more_batches(options):
        _restarts(judge)[it.loops[-1]] = call, options


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    restart = _restarts(judge).get(judge.it.loops[-1]) if judge.it.loops else None
    if restart is not None:
        at, options = restart
        message = "This starts the loader afresh on every turn, so the loop trains on the first batch only."
        yield Report(WARNING, message, at, [(options.at, "This loader does not shuffle")], raises=False)
