"""The generator from `parameters()` is used a second time, when it is empty.

An optimizer or a clipping function consumes it. A second optimizer then raises "optimizer got an empty parameter
list", and clipping has nothing to clip.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
weights = model.parameters()
optimizer = torch.optim.SGD(weights, lr=0.1)
model(torch.randn(8, 4)).square().mean().backward()
torch.nn.utils.clip_grad_norm_(weights, 1.0)
optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
weights = list(model.parameters())
optimizer = torch.optim.SGD(weights, lr=0.1)
model(torch.randn(8, 4)).square().mean().backward()
torch.nn.utils.clip_grad_norm_(weights, 1.0)
optimizer.step()
```

## Fix

Keep the parameters in a list. It is not marked safe, because the second use starts to take effect.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.events import Called
from torchwise.engine.heap import Learned, learned
from torchwise.engine.sequences import List
from torchwise.engine.values import Value
from torchwise.library.training.events import ParametersGiven
from torchwise.rules import edits
from torchwise.rules.rule import WARNING, Judge, Report, Rule, to_api
from torchwise.rules.training.calls import CLIPS
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW622", "parameters-exhausted", __doc__)
_IS_LAZY, _CONSUMED = ("is lazy",), ("consumed",)
_LAZY = frozenset({"torch.nn.Module.parameters", "builtins.filter", "itertools.chain"})


def _consume(given: Value | None, call: Call, outcome: str, judge: Judge) -> Iterator[Report]:
    if not isinstance(given, List) or not (_IS_LAZY in given.fields or isinstance(given.at.node, ast.GeneratorExp)):
        return
    first = learned(given, _CONSUMED)
    if first is None:
        judge.it.heap.write(given, _CONSUMED, Learned(call.at))
        return
    by = "an earlier turn" if first == call.at else judge.line(first)
    message = f"{sentence(quoted(call.source(given), 'this'))} is a generator that {by} has used up, so {outcome}."
    opening, closing = ("list", "") if isinstance(given.at.node, ast.GeneratorExp) else ("list(", ")")
    fix = edits.fix("Keep the parameters in a list", edits.wrap(given.at, opening, closing), safe=False)
    notes = [(given.at, "The generator is made here"), (first, "This consumes it")]
    yield Report(WARNING, message, call.at, notes, [fix], given.at, raises=False, is_intrinsic=True)


@RULE.on(Called, to_api(*_LAZY, *CLIPS))
def _called(event: Called, judge: Judge) -> Iterator[Report] | None:
    if event.callee.api in _LAZY and isinstance(event.result, List):
        judge.it.heap.write(event.result, _IS_LAZY, Learned(True))
    elif event.callee.api in CLIPS:
        return _consume(event.call.get(0, "parameters"), event.call, "nothing is clipped", judge)
    return None


@RULE.on(ParametersGiven)
def _given(event: ParametersGiven, judge: Judge) -> Iterator[Report]:
    return _consume(event.call.get(1, "params"), event.call, "the optimizer gets no parameters and raises", judge)
