"""A Lightning module's `training_step` does not return a loss that its trainer can go backward from.

The trainer takes one number with a graph, alone or under the key `"loss"`. It skips a step that returns `None`, so a
forgotten `return` trains nothing. A Python number, a detached loss or one for each sample raises. A module that
turns `automatic_optimization` off is not reported.

## Bad

```python
import lightning
import torch


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
```

## Good

```python
import lightning
import torch


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
```

## Fix

Return the loss, or take out the `.item()`. It is not marked safe, because the weights start to change.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.dicts import Dict
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, constant
from torchwise.engine.values import Value
from torchwise.library.ops.scalars import Scalar
from torchwise.library.tensor import Tensor
from torchwise.library.training.events import StepReturned
from torchwise.project import reads
from torchwise.project.assignments import assignment
from torchwise.rules import edits, statements, syntax
from torchwise.rules.autograd.graph_cut import cut_name, mend
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import mentions

RULE = Rule("TW631", "step-without-loss", __doc__)
_LOSS = re.compile(r"(?i)(?:\w+_)?(?:loss|cost|nll|mse|elbo|objective)(?:_\w+)?")
_HAS_OPTIMIZER = r"(?s)def configure_optimizers.*(?:optim\.|\b(?:Ada[a-zA-Z]+|SGD|RMSprop)\()"
_OWN_WAY = r"automatic_optimization|backward\b|training_step_end|def optimizer_step|\.optimizers\("


def _is_left_to_trainer(judge: Judge, module: Instance, step: Place) -> bool:
    """Whether the trainer gets the result as it is, and has an optimizer to step."""
    it = judge.it
    paths = dict.fromkeys(cls.at.file.path for cls in module.cls.mro if isinstance(cls, Class))
    if any(it.reads.ask(reads.file_matches, path, _OWN_WAY) for path in paths):
        return False
    has_optimizer = any(it.reads.ask(reads.file_matches, path, _HAS_OPTIMIZER) for path in paths)
    return has_optimizer and not mentions(it, step, r"\.training_step\(")


def _forgotten(step: Place) -> Report | None:
    body = getattr(step.node, "body", [])
    if any(isinstance(node, ast.Return | ast.Raise) for node in ast.walk(step.node)):
        return None
    targets = (store.target for store in map(assignment, reversed(body)) if store)
    losses = [target for target in targets if isinstance(target, ast.Name) and _LOSS.fullmatch(target.id)]
    loss = next((target for target in losses if target.id == "loss"), losses[0] if losses else None)
    if loss is None:
        return None
    added = statements.insert_after(step.to(body[-1]), f"return {loss.id}")
    is_only = len({target.id for target in losses}) == 1 or loss.id == "loss"
    fixes = [edits.fix("Return it", added, safe=False)] if is_only else []
    message = f"`training_step` does not return `{loss.id}`, so the trainer skips every step."
    return Report(WARNING, message, step.to(loss), fixes=fixes, raises=False)


def _is_unreduced(loss: Tensor) -> bool:
    reduction = syntax.argument(loss.at, None, "reduction")
    return reduction is not None and getattr(reduction.node, "value", None) == "none" and loss.shape.count != 1


def _unusable(loss: Value) -> Report | None:
    cut = loss.grad.cut if isinstance(loss, Tensor) and loss.grad.requires is False else None
    if cut := cut or (loss.cut if isinstance(loss, Scalar) else None):
        message = f"{cut_name(cut)} cuts the graph of the loss that `training_step` returns, so the trainer raises."
        return Report(WARNING, message, cut.at, fixes=[mend(cut)])
    if isinstance(loss, Tensor) and _is_unreduced(loss):
        message = "`training_step` returns a loss for each sample, but its trainer needs one number."
        return Report(WARNING, message, loss.at)
    return None


def _judged(judge: Judge, result: Value, step: Place) -> Report | None:
    if result.is_none:
        return _forgotten(step)
    if not isinstance(result, Dict):
        return _unusable(result)
    if result.contains(judge.it, Const("loss")) is False:
        keys = ", ".join(f"`{constant(key)}`" for key, _ in result.entries.known.values())
        message = f'A dict from `training_step` needs the key `"loss"`, but this has {keys or "none"}.'
        return Report(WARNING, message, result.at)
    return _unusable(result.item(judge.it, Const("loss"), step).current(judge.it))


@RULE.on(StepReturned)
def _check(event: StepReturned, judge: Judge) -> Iterator[Report]:
    report = _judged(judge, event.result, event.step)
    if report is not None and _is_left_to_trainer(judge, event.module, event.step):
        yield report
