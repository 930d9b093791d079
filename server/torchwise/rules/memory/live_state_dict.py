"""A `state_dict()` is kept as a snapshot while training goes on, or while other weights are loaded.

Its tensors are the model's own weights, not copies, and `dict.copy()` does not change that. The "best" weights
that are loaded or saved later are simply the latest, and so is every entry of a list of them. Loading a model's
state into another name for that model, as into a target network that was never copied, does nothing.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
best = model.state_dict()
model(torch.randn(2, 4)).sum().backward()
optimizer.step()
model.load_state_dict(best)
```

## Good

```python
import copy
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
best = copy.deepcopy(model.state_dict())
model(torch.randn(2, 4)).sum().backward()
optimizer.step()
model.load_state_dict(best)
```

## Fix

Copy it with `copy.deepcopy`. It is not marked safe, because other weights are then restored.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import AttributeStored
from torchwise.engine.heap import Path, contradict, entries, now
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Value, leaves
from torchwise.library.checkpoints.events import StateLoaded
from torchwise.library.events import Appended, SnapshotUsed
from torchwise.library.nn import members
from torchwise.library.nn.state import StateDict
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.rules import syntax
from torchwise.rules.memory.snapshots import deep_copy
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW308", "live-state-dict", __doc__)
_KEPT_FOR_LATER = re.compile(r"(?i)best|backup|cached|orig|snapshot|saved|prev|old")
_MODEL = re.compile(r"(?i)(?:model|net|network|module)$")
_BUILDS_OPTIMIZER = re.compile(r"\boptim\.\w+\(")


@RULE.on(StateLoaded)
def _note_load(event: StateLoaded, judge: Judge) -> None:
    state = event.state
    is_own = isinstance(state, StateDict) and state.is_live and state.module is event.module
    if not is_own and "assign" not in event.call.kwargs:
        _loads(judge, event.module).append((now(), event.call.at, judge.it.path))


def _loads(judge: Judge, module: Value) -> list[tuple[int, Place, Path]]:
    return judge.recall((RULE, module), list)


@RULE.on(SnapshotUsed)
def _check(event: SnapshotUsed, judge: Judge) -> Iterator[Report]:
    state, use = event.state, event.call.at
    if _is_gathered(state.at) or state.at.statement == use.statement:
        return
    loads = _loads(judge, state.module) if syntax.last_name(use) == "load_state_dict" and not state.updated_at else []
    load = next((at for time, at, path in loads if time > state.time and not contradict(path, judge.it.path)), None)
    step = _step_since(state, judge)
    if change := step or load:
        message = (
            f"This `state_dict()` holds the live weights, which the {'step' if step else 'load'} on "
            f"{judge.line(change)} changes. So {judge.line(use)} gets the latest weights, not a snapshot."
        )
        notes = [(use, "It is used as a snapshot here"), (change, "This changes the weights in it")]
        yield Report(WARNING, message, state.at, notes, [deep_copy(state.at)], raises=False, is_intrinsic=True)


@RULE.on(AttributeStored)
def _check_kept(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    """One method takes the snapshot, and another restores it."""
    state, it = event.value, judge.it
    if not isinstance(state, StateDict) or not state.is_live or event.owner is not it.frame.receiver:
        return
    owner = syntax.receiver_text(state.at) or ""
    if state.at.statement != event.at.statement or _is_gathered(state.at):
        return
    restorer = r"" if _KEPT_FOR_LATER.search(event.name) else re.escape(owner) if owner.startswith("self.") else None
    restores = rf"{restorer}\.load_state_dict\(\s*(?:state_dict=)?self\.{event.name}\s*[,)]"
    if restorer is None or re.search(restores, (syntax.function_around(state.at) or state.at).text):
        return
    is_model = members.is_module(state.module) or _MODEL.search(owner) is not None
    if is_model and (it.reads.ask(reads.file_matches, state.at.file.path, restores) or _is_best_so_far(event)):
        message = (
            f"This `state_dict()` holds the live weights, so `{event.name}` follows every later change, "
            "and loading it restores nothing."
        )
        yield Report(WARNING, message, state.at, fixes=[deep_copy(state.at)], raises=False, is_intrinsic=True)


def _is_best_so_far(event: AttributeStored) -> bool:
    """Whether a method keeps it under that name on some calls, and leaves its use to other code."""
    method = syntax.function_around(event.at)
    is_left = method is not None and not re.search(rf"\.{event.name}\b(?!{ASSIGNED})", method.text)
    return "best" in event.name.lower() and is_left and bool(syntax.tests_around(event.at))


@RULE.on(Appended)
def _check_collected(event: Appended, judge: Judge) -> Iterator[Report]:
    """A list gets the state of one model again and again, as when clients train it in turn."""
    state = event.call.get(1)
    if not isinstance(state, StateDict) or not state.is_live or _is_gathered(state.at):
        return
    for earlier in leaves(event.call.arg(0)):
        is_same = isinstance(earlier, StateDict) and earlier.is_live and earlier.module is state.module
        if is_same and isinstance(earlier, StateDict) and (step := _step_since(earlier, judge)):
            message = "This `state_dict()` holds the live weights, so every entry of the list ends up as the latest."
            notes = [(event.call.at, "It is collected here"), (step, "This changes the weights in it")]
            yield Report(WARNING, message, earlier.at, notes, [deep_copy(earlier.at)], raises=False, is_intrinsic=True)
            return


@RULE.on(StateLoaded)
def _check_own(event: StateLoaded, judge: Judge) -> Iterator[Report]:
    """Two names for one model, of which one was meant to be a copy."""
    state, at = event.state, event.call.at
    if not isinstance(state, StateDict) or state.module is not event.module or state.at.statement != at.statement:
        return
    target, source = syntax.receiver_text(at), syntax.receiver_text(state.at)
    if target and source and target != source and isinstance(state.module, Instance) and not judge.it.splits:
        message = f"`{target}` and `{source}` are one model, so this loads its weights onto themselves."
        yield Report(WARNING, message, at, [(state.module.at, "Only this one is built")], raises=False)


def _step_since(state: StateDict, judge: Judge) -> Place | None:
    if isinstance(state.module, Instance):
        storages = [weight.facts.memory.only for weight in members.parameters(state.module)]
        steps = [
            (write.time, write.at) for storage in storages if storage for write in storage.writes if write.how == "step"
        ]
    else:
        steps = [] if _trains_only_others(state.at) else list(entries(judge.it.state, "steps"))
    is_left = state.loop is not None and state.loop not in judge.it.loops
    return next(
        (at for time, at in steps if time > state.time or (is_left and state.loop and time > state.loop.mark.time)),
        None,
    )


def _is_gathered(taken: Place) -> bool:
    """FSDP assembles a full state dict from the shards, so that is a copy."""
    return any(syntax.last_name(manager) == "state_dict_type" for manager in _managers_around(taken))


def _trains_only_others(taken: Place) -> bool:
    """Whether the function builds its optimizers from other models than the one whose state it takes."""
    function, owner = syntax.function_around(taken), syntax.receiver_text(taken)
    text = function.text if function and owner and _BUILDS_OPTIMIZER.search(function.text) else ""
    trained = set(re.findall(r"(\w+)\.(?:named_)?parameters\(", text))
    return bool(trained) and trained.isdisjoint(str(owner).split("."))


def _managers_around(at: Place) -> list[Place]:
    blocks = (outer.node for outer in syntax.ancestors(at) if isinstance(outer.node, ast.With))
    return [at.to(item.context_expr) for block in blocks for item in block.items]
