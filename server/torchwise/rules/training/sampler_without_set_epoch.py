"""A shuffling `DistributedSampler` is used for several epochs without `set_epoch`.

Its order depends only on its seed and on the epoch that it was told. Without the call, every epoch gives each
process the same samples in the same order. Loops that a framework runs are not reported.

## Bad

```python
import torch
from torch.utils.data import DataLoader, DistributedSampler

data, model = torch.randn(16, 4), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
sampler = DistributedSampler(data, num_replicas=2, rank=0)
loader = DataLoader(data, batch_size=4, sampler=sampler)
for epoch in range(3):
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
```

## Good

```python
import torch
from torch.utils.data import DataLoader, DistributedSampler

data, model = torch.randn(16, 4), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
sampler = DistributedSampler(data, num_replicas=2, rank=0)
loader = DataLoader(data, batch_size=4, sampler=sampler)
for epoch in range(3):
    sampler.set_epoch(epoch)
    for batch in loader:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
```

## Fix

Call `set_epoch` at the start of each epoch. It is not marked safe, because the order of the samples changes.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.conditions import condition_of
from torchwise.engine.events import Called
from torchwise.engine.loops import Loop
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE
from torchwise.library.events import Finished
from torchwise.project import reads
from torchwise.project.assignments import assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.training.timeline import Act, Kind, new_act, timeline_of

RULE = Rule("TW618", "sampler-without-set-epoch", __doc__)
_SAMPLERS = ("torch.utils.data.DistributedSampler", "torch.utils.data.distributed.DistributedSampler")
_SETS_EPOCH = r"""\.set_epoch\b(?!\(\d+\))|["']set_epoch["']|sampler\.epoch\s*\+?="""
_PREPARES = r"(?i)accel\w*\.prepare(?:_data_loader)?\(|\.setup_dataloaders\("
"""A loader that Accelerate or Fabric has prepared sets the epoch itself."""


@RULE.on(Called, to_api(*_SAMPLERS))
def _note(event: Called, judge: Judge) -> None:
    call = event.call
    is_reseeded = bool(judge.it.loops) and call.get(4, "seed") is not None
    if not is_reseeded and condition_of(judge.it, call.arg(3, "shuffle", default=TRUE)).truth:
        judge.recall(RULE, list[Act]).append(new_act(judge, Kind.HOLD, event.result, call))


def _is_told(judge: Judge, sampler: Act) -> bool:
    """Calls on a loader's `sampler` and in branches that are not followed count too, so the text is asked."""
    ask = judge.it.reads.ask
    paths = {judge.it.file.path, sampler.at.file.path}
    questions = (reads.file_matches, reads.program_matches)
    return any(ask(asked, path, text) for path in paths for asked in questions for text in (_SETS_EPOCH, _PREPARES))


def _sampler_text(sampler: Place) -> str | None:
    statement = assignment(sampler.statement.node)
    if statement is None or (name := dotted_name(statement.target)) is None:
        return None
    if statement.value is sampler.node:
        return name
    keywords = statement.value.keywords if isinstance(statement.value, ast.Call) else []
    return f"{name}.sampler" if any(item.arg == "sampler" and item.value is sampler.node for item in keywords) else None


def _tell(sampler: Act, epochs: Loop) -> Fix | None:
    node, name = epochs.node, _sampler_text(sampler.at)
    if not isinstance(node, ast.For) or not isinstance(node.target, ast.Name) or name is None or sampler.path:
        return None
    if (
        not syntax.share_scope(sampler.at, epochs.at)
        or syntax.last_name(epochs.at.to(node.iter)) != "range"
        or sampler.turns
    ):
        return None
    line = f"{name}.set_epoch({node.target.id})"
    return edits.fix(f"Add `{line}`", statements.insert_before(epochs.at.to(node.body[0]), line), safe=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    for sampler in judge.recall(RULE, list[Act]):
        steps = (act for act in timeline_of(judge).of(Kind.STEP) if act.time > sampler.time and act.goes_with(sampler))
        step = next((act for act in steps if len(act.turns) > 1 and act.loops[-2].turns > 1), None)
        if step is not None and not _is_told(judge, sampler):
            epochs = step.loops[-2]
            message = (
                f"Nothing tells this sampler the epoch with `set_epoch`, so every turn of the loop on "
                f"{judge.line(epochs.at)} sees the samples in the same order."
            )
            notes = [(epochs.at, "Each epoch starts here"), (step.loops[-1].at, "The batches are drawn here")]
            is_optional = bool(sampler.path) and judge.it.file not in (sampler.at.file, epochs.at.file)
            severity = INFORMATION if is_optional else WARNING
            yield Report(
                severity, message, sampler.at, notes, [_tell(sampler, epochs)], raises=False, is_intrinsic=True
            )
            return
