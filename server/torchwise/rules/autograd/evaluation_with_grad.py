"""A model in eval mode runs with grad mode on, and nothing ever goes back through its graph.

`eval()` changes dropout and BatchNorm only. The graph is still recorded, which costs memory and time. Runs whose
result reaches a backward, or code that we cannot see, are not reported.

## Bad

```python
import torch

model = torch.nn.Linear(4, 3).eval()
print(model(torch.randn(5, 4)).argmax(1))
```

## Good

```python
import torch

model = torch.nn.Linear(4, 3).eval()
with torch.no_grad():
    print(model(torch.randn(5, 4)).argmax(1))
```

## Fix

Put the call under `torch.no_grad()`. It is not marked safe, because code that we cannot see may want the graph.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from torchwise.engine.containers import leaves
from torchwise.engine.place import Place
from torchwise.engine.values import FALSE
from torchwise.library.events import Finished, ModuleRan
from torchwise.library.facts.graph import Node
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.autograd.uses import track_uses, used_nodes
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW212", "evaluation-with-grad", __doc__)
track_uses(RULE)


@dataclass
class _Notes:
    outputs: dict[Place, list[Node]] = field(default_factory=dict)


@RULE.on(ModuleRan)
def _note(event: ModuleRan, judge: Judge) -> None:
    if event.module.fields.get("training") is FALSE and not judge.it.is_assuming and "modules" not in judge.it.contexts:
        nodes = [leaf.grad.node for leaf in leaves(event.result) if isinstance(leaf, Tensor) and leaf.grad.is_computed]
        if nodes:
            judge.notes(_Notes).outputs.setdefault(event.call.at, []).extend(filter(None, nodes))


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    at: Place
    for at, nodes in judge.notes(_Notes).outputs.items():
        if used_nodes(judge).isdisjoint(nodes):
            statement, torch = at.statement, edits.spelling(at, "torch")
            is_simple = torch and not hasattr(statement.node, "body")
            fix = edits.fix(
                "Run it under `no_grad()`",
                edits.enclose(statement, f"with {torch}.no_grad():") if is_simple else None,
                safe=False,
            )
            message = (
                f"{sentence(callee(at, 'this model'))} is in eval mode, but still records a graph that is never used."
            )
            yield Report(INFORMATION, message, at, fixes=[fix], raises=False)
