"""A call passes a keyword that torch's function, layer, optimizer or method does not take.

It raises `TypeError`, often only when a rarely used path runs. The message suggests the keyword that was most likely
meant. On another release than the one that torchwise's tables describe, only such near misses are reported.

## Bad

```python
from torch import nn

model = nn.Linear(4, 2)
model.to(deviec="cpu")
```

## Good

```python
from torch import nn

model = nn.Linear(4, 2)
model.to(device="cpu")
```

## Fix

Use the suggested keyword. It is not marked safe, because it is a guess.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.api import names
from torchwise.library.api.version import measured_version, torch_version
from torchwise.rules import edits, syntax
from torchwise.rules.api import uses
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import mentions
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW904", "unknown-keyword", __doc__)
_OTHER_WORDS = {
    "learning_rate": ("lr",), "epsilon": ("eps",), "axis": ("dim",), "dims": ("dim",), "shape": ("size",),
    "use_bias": ("bias",), "strides": ("stride",), "rate": ("p",), "workers": ("num_workers",),
    "in_channels": ("in_features",), "out_channels": ("out_features",), "in_features": ("in_channels",),
    "out_features": ("out_channels",), "filters": ("out_channels",), "units": ("out_features",),
    "kernel": ("kernel_size",), "n_layers": ("num_layers",), "type": ("dtype",), "map_device": ("map_location",),
    "retain_variables": ("retain_graph",),
}  # fmt: skip
"""What other libraries, other layers or early versions call the same thing."""
_PATCHED = r"\b(?:torch|nn|F|functional|Tensor|Module|data)\.{name} *=[^=]"


@RULE.on(Called, lambda topic: topic.has_keywords)
def _check(event: Called, judge: Judge) -> Iterator[Report]:
    call, it = event.call, judge.it
    modelled = event.callee.api or it.apis.get(getattr(call.at.node, "func", call.at.node))
    if modelled is None or not modelled.startswith("torch."):
        return
    if set(names.keywords(modelled) or ()).issuperset(call.kwargs):
        return
    api = uses.called_name(it, event)
    taken = names.keywords(api) if api else None
    if api is None or taken is None or syntax.is_probed(call.at):
        return
    is_measured = torch_version(it) == measured_version()
    is_guessed = it.is_assuming and api.startswith("torch.Tensor.")
    for name in call.kwargs:
        written = syntax.keyword(call.at, name)
        if name in taken or written is None or (name == "verbose" and ".lr_scheduler." in api):
            continue
        free = [option for option in taken if option not in call.kwargs]
        meant = next((word for word in _OTHER_WORDS.get(name, ()) if word in free), None) or names.closest(name, free)
        if meant is None and (not is_measured or is_guessed):
            continue
        if (is_guessed and syntax.tests_around(call.at)) or mentions(
            it, call.at, _PATCHED.format(name=syntax.last_name(call.at))
        ):
            continue
        message = f"{sentence(callee(call.at, 'this call'))} takes no `{name}`."
        message += f" Did you mean `{meant}`?" if meant else ""
        fix = edits.fix(f"Use `{meant}`", edits.rename_keyword(written, meant), safe=False) if meant else None
        yield Report(
            ERROR if is_measured else WARNING, message, call.at, fixes=[fix], cause=written, is_intrinsic=not is_guessed
        )
