"""`load_state_dict` gets something other than a state dict: a whole checkpoint, a model, or a path.

A checkpoint that holds the weights next to the epoch and the optimizer gives "Unexpected key(s) in state_dict", and
with `strict=False` nothing is loaded at all. The others give "Expected state_dict to be dict-like".

## Bad

```python
import torch

model = torch.nn.Linear(4, 2)
torch.save({"epoch": 3, "model": model.state_dict()}, "last.pt")
model.load_state_dict(torch.load("last.pt", map_location="cpu"))
```

## Good

```python
import torch

model = torch.nn.Linear(4, 2)
torch.save({"epoch": 3, "model": model.state_dict()}, "last.pt")
model.load_state_dict(torch.load("last.pt", map_location="cpu")["model"])
```

## Fix

Pass the state dict itself. It is not marked safe, because weights are then loaded where none were.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.calls import Builtin
from torchwise.engine.dicts import Dict
from torchwise.engine.instances import Instance
from torchwise.engine.scalars import Plain, constant
from torchwise.engine.values import Value
from torchwise.library.checkpoints.events import StateLoaded
from torchwise.library.checkpoints.files import Checkpoint
from torchwise.library.checkpoints.paths import FilePath
from torchwise.library.nn.members import is_module
from torchwise.library.nn.state import StateDict
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import listed, quoted, sentence

RULE = Rule("TW803", "not-a-state-dict", __doc__)


def _entry_for(module: Value, entries: dict[str, Value]) -> str | None:
    """The one key under which this module's weights are."""
    states = {key: value for key, value in entries.items() if isinstance(value, StateDict)}
    if len(states) > 1 and isinstance(module, Instance):
        states = {key: state for key, state in states.items() if getattr(state.module, "cls", None) is module.cls}
    return next(iter(states)) if len(states) == 1 else None


def _whole_checkpoint(event: StateLoaded, bundle: Dict, name: str) -> Iterator[Report]:
    entries = {str(constant(key)): value for key, value in bundle.entries.known.values()}
    entries = {key: value for key, value in entries.items() if not key.endswith("_extra_state")}
    has_weights = any(isinstance(value, StateDict) or is_module(value) for value in entries.values())
    if not has_weights and not (event.is_strict and any(isinstance(value, Plain) for value in entries.values())):
        return
    key = _entry_for(event.module, entries)
    message = f"{name} is a whole checkpoint, with the keys {listed(entries)}, not a state dict."
    message += "" if event.is_strict else " With `strict=False`, nothing is loaded."
    changes = edits.suffix(event.source, f'["{key}"]') if key and key.isidentifier() else None
    saved_at = bundle.saved_at if isinstance(bundle, Checkpoint) else None
    notes = [(saved_at, "It is saved here"), (bundle.at, "It is put together here")]
    fix = edits.fix(f"Load its `{key}` entry", changes, safe=False)
    yield Report(ERROR if event.is_strict else WARNING, message, event.call.at, notes, [fix])


@RULE.on(StateLoaded)
def _check(event: StateLoaded, judge: Judge) -> Iterator[Report]:
    state, source, at = event.state, event.source, event.call.at
    if not isinstance(event.module, Instance) or syntax.is_tried(at):
        return
    name = sentence(quoted(source, "the argument"))
    if isinstance(state, Dict):
        yield from _whole_checkpoint(event, state, name)
    elif isinstance(state, Instance) and is_module(state):
        fix = edits.fix("Pass its state dict", edits.suffix(source, ".state_dict()"), safe=False)
        notes = [(state.at, "It is built here")]
        yield Report(ERROR, f"{name} is a whole model, not a state dict.", at, notes, [fix])
    elif isinstance(state, Builtin) and (state.api or "").endswith(".state_dict"):
        changes = edits.suffix(source, "()") if source and source.text.endswith(".state_dict") else None
        fix = edits.fix("Call it", changes, safe=False)
        yield Report(ERROR, f"{name} is the `state_dict` method, not its result.", at, fixes=[fix])
    elif isinstance(state, FilePath) or state.types == ("builtins.str",):
        torch = syntax.spelling(at, "torch")
        changes = edits.wrap(source, f"{torch}.load(", ', map_location="cpu")') if source and torch else None
        fix = edits.fix("Read the file with `torch.load`", changes, safe=False)
        yield Report(ERROR, f"{name} is a path, not the state dict in that file.", at, fixes=[fix])
