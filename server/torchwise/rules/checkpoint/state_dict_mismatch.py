"""A state dict does not fit the model that it is loaded into.

Keys that only one side has raise "Missing key(s)" or "Unexpected key(s) in state_dict". A tensor of another shape,
such as a head for another number of classes, raises "size mismatch" even with `strict=False`. And if no key matches,
`strict=False` loads nothing without a word.

## Bad

```python
import torch
from torch import nn

donor = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 10))
model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2))
model.load_state_dict(donor.state_dict(), strict=False)
```

## Good

```python
import torch
from torch import nn

donor = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 10))
model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2))
own = model.state_dict()
fitting = {key: value for key, value in donor.state_dict().items() if key in own and value.shape == own[key].shape}
model.load_state_dict(fitting, strict=False)
```

## Fix

Build the model as it was saved, or keep only the entries whose name and shape fit. There is no automatic fix: which
weights may be left out is for you to say.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.instances import Instance
from torchwise.library.checkpoints.events import StateLoaded
from torchwise.library.checkpoints.keys import Keys, keys_of_module
from torchwise.library.facts.shape import Shape
from torchwise.library.nn.state import StateDict, keys_of
from torchwise.rules import syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Note, Report, Rule
from torchwise.rules.wording import listed, quoted

RULE = Rule("TW805", "state-dict-mismatch", __doc__)


def _differ(a: Shape, b: Shape) -> bool:
    if not a.rank or not b.rank:  # torch also takes one element for a scalar
        return False
    sizes = zip(a.dims, b.dims, strict=False)
    return a.rank != b.rank or any(isinstance(x, int) and isinstance(y, int) and x != y for x, y in sizes)


def _key_problem(given: Keys, wanted: Keys, model: str) -> str | None:
    unexpected = [key for key in given.certain() if wanted.lacks(key)]
    missing = [key for key in wanted.certain() if given.lacks(key) and not key.endswith("num_batches_tracked")]
    problems = [f"has {listed(unexpected)}, which {model} does not"] if unexpected else []
    problems += [f"lacks {listed(missing)}, which {model} needs"] if missing else []
    return f"This state dict {', and '.join(problems)}." if problems else None


@RULE.on(StateLoaded)
def _check(event: StateLoaded, judge: Judge) -> Iterator[Report]:
    state, module, at = event.state, event.module, event.call.at
    given = keys_of(state)
    if not given.known or not isinstance(module, Instance) or syntax.is_tried(at):
        return
    wanted, model = keys_of_module(judge.it, module), quoted(syntax.receiver_of(at), "the model")
    if None not in (given.prefix, wanted.prefix) and given.prefix != wanted.prefix:
        return  # TW802
    notes: list[Note] = [(module.at, "The model is built here")]
    if isinstance(state, StateDict):
        notes = [(state.updated_at, "Entries are added here"), *notes, (state.at, "The state dict is taken here")]
    own = wanted.certain()
    for key, facts in given.certain().items():
        if key in own and _differ(facts.shape, own[key].shape):
            message = f"`{key}` has the shape {facts.shape} in this state dict, but {own[key].shape} in {model}."
            yield Report(ERROR, message, at, [(own[key].dtype_at, "This layer has the other shape"), *notes])
            return
    if event.is_strict and (problem := _key_problem(given, wanted, model)):
        yield Report(ERROR, problem, at, notes)
    elif event.is_strict is False and not given.open and all(wanted.lacks(key) for key in given.known):
        message = f"None of these keys ({listed(given.known)}) is in {model}, so `strict=False` loads nothing."
        yield Report(WARNING, message, at, notes, raises=False)
