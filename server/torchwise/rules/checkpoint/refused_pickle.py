"""A checkpoint holds an object that `torch.load` refuses to unpickle.

With `weights_only=True`, the default since torch 2.6, only tensors, numbers, strings and plain containers load. A
whole model, an `argparse.Namespace`, a NumPy value or any object of your own gives "Weights only load failed".
A program that calls `add_safe_globals` or `safe_globals` is not reported.

## Bad

```python
import torch

torch.save(torch.nn.Linear(4, 2), "model.pt")
model = torch.load("model.pt", map_location="cpu")
```

## Good

```python
import torch

torch.save(torch.nn.Linear(4, 2).state_dict(), "model.pt")
model = torch.nn.Linear(4, 2)
model.load_state_dict(torch.load("model.pt", map_location="cpu"))
```

## Fix

Best save a `state_dict()`, `vars(args)` and Python numbers. The automatic fix passes `weights_only=False`. It is
not marked safe, because loading can then run any code in the file, which must be one that you trust.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.conditions import condition_of
from torchwise.engine.events import Called
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Value, is_none, leaves
from torchwise.library.api.version import torch_version
from torchwise.library.checkpoints.events import FileLoaded
from torchwise.library.nn.members import is_module
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign
from torchwise.project import reads
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule

RULE = Rule("TW806", "refused-pickle", __doc__)
SAFE_BY_DEFAULT = (2, 6)
_NUMPY_SCALARS = frozenset(f"numpy.{name}" for name in ("mean", "average", "median", "std", "sum", "min", "max"))
_OBJECTS = frozenset({"numpy.random.get_state", "pathlib.Path", "datetime.datetime.now", "pandas.DataFrame"})
_ALLOWS_MORE = r"safe_globals|TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


def _foreign(judge: Judge) -> dict[Value, tuple[str, Place]]:
    return judge.recall(RULE, dict)


@RULE.on(Called, lambda topic: bool(topic.api) and not topic.api.startswith("torch."))
def _note_foreign(event: Called, judge: Judge) -> None:
    """Objects of libraries that are not modelled."""
    api, result = event.callee.api, event.result
    if api is None or not isinstance(result, Foreign):
        return
    if api in _NUMPY_SCALARS and isinstance(event.call.get(0), Ordered):
        _foreign(judge)[result] = "a NumPy value", event.call.at
    elif api in _OBJECTS or (api.startswith("sklearn.") and api.rpartition(".")[2][0].isupper()):
        _foreign(judge)[result] = f"the result of `{api}`", event.call.at


def _refused(value: Value, judge: Judge) -> tuple[str, Place | None] | None:
    if value in _foreign(judge):
        return _foreign(judge)[value]
    if isinstance(value, Array):
        return "a NumPy value", value.dtype_at
    if not isinstance(value, Instance) or (
        isinstance(value.cls, Class) and value.cls.is_opaque and not value.cls.natives
    ):
        return None
    return "a whole model" if is_module(value) else f"a `{value.cls.name.rpartition('.')[2]}` object", value.at


@RULE.on(FileLoaded)
def _check(event: FileLoaded, judge: Judge) -> Iterator[Report]:
    it, call, saved = judge.it, event.call, event.saved
    found = next(filter(None, (_refused(leaf, judge) for leaf in leaves(saved.value))), None) if saved else None
    if saved is None or found is None or call.get(2, "pickle_module") is not None or syntax.is_tried(call.at):
        return
    option = call.arg(None, "weights_only", default=NONE)
    is_restricted = torch_version(it) >= SAFE_BY_DEFAULT if is_none(option) else condition_of(it, option).truth
    if not is_restricted or it.reads.ask(reads.project_matches, _ALLOWS_MORE):
        return
    what, made_at = found
    why = "by default since torch 2.6" if is_none(option) else "with `weights_only=True`"
    message = f"This file holds {what} (saved on {judge.line(saved.call.at)}), which `torch.load` refuses {why}."
    fix = edits.fix(
        "Allow any pickle, for a file you trust", edits.set_keyword(call.at, "weights_only", "False"), False
    )
    notes = [(saved.call.at, "It is saved here"), (made_at, "It is made here")]
    # Its own cause, since a missing `map_location` on the same call is another mistake.
    cause = call.at.to(getattr(call.at.node, "func", call.at.node))
    yield Report(ERROR if saved.is_certain else WARNING, message, call.at, notes, [fix], cause, is_intrinsic=True)
