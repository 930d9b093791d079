"""A write goes into a tensor made by `expand`, `broadcast_tensors` or `meshgrid`, whose rows are all the same memory.

Writing one element changes it in every row. An op over the whole tensor raises "more than one element of the
written-to tensor refers to a single memory location". `fill_` and `zero_` are legal. A parameter or a saved buffer that
is made by `expand` fails in the same way, in the optimizer's step or in `load_state_dict`.

## Bad

```python
import torch

table = torch.zeros(1, 4).expand(3, 4)
table += torch.randn(3, 4)
```

## Good

```python
import torch

table = torch.zeros(1, 4).expand(3, 4).clone()
table += torch.randn(3, 4)
```

## Fix

Clone the expanded tensor, or write out of place to a grid. It is not marked safe, because writes then stop reaching
the original.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE, constant
from torchwise.library.events import Written
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.autograd.writes import out_of_place
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, to_api
from torchwise.rules.wording import quoted

RULE = Rule("TW302", "write-to-expanded", __doc__)
_WEIGHTS = {"torch.nn.Parameter": 0, "torch.nn.Module.register_buffer": 1}
_GIVE_SEVERAL = ("meshgrid", "broadcast_tensors")
_RAISE = frozenset(
    {"setitem", "add", "sub", "mul", "div", "copy", "relu", "clamp", "pow", "neg", "exp", "sigmoid", "tanh", "abs"}
)


def _cloned(expanded: Place) -> Fix | None:
    is_one = not expanded.file.full_name(getattr(expanded.node, "func", expanded.node)).endswith(_GIVE_SEVERAL)
    return edits.fix("Clone it after expanding", edits.suffix(expanded, ".clone()") if is_one else None, safe=False)


@RULE.on(Called, to_api(*_WEIGHTS))
def _check_weight(event: Called, judge: Judge) -> Iterator[Report]:
    call, given = event.call, event.call.get(_WEIGHTS[event.callee.api or ""], "data", "tensor")
    expanded = given.facts.memory.expanded_at if isinstance(given, Tensor) else None
    if expanded is None or not isinstance(given, Tensor) or not given.facts.layout.repeats(given.shape):
        return
    if constant(call.arg(2, "persistent", default=TRUE)) is True:
        message = (
            f"The rows of {quoted(call.source(given), 'this tensor')} are the same memory ({judge.line(expanded)}), "
            "so training it or loading a checkpoint into it raises."
        )
        fix = _cloned(expanded) or edits.fix("Clone it", edits.suffix(call.source(given), ".clone()"), safe=False)
        yield Report(WARNING, message, call.at, [(expanded, "This repeats memory without copying it")], [fix], expanded)


@RULE.on(Written)
def _check(event: Written, judge: Judge) -> Iterator[Report]:
    target, op, write = event.target, event.op, event.write
    if not isinstance(target, Tensor) or op is None or op.name in ("fill", "zero") or not write.is_certain:
        return
    expanded = target.facts.memory.expanded_at
    if (
        expanded is None
        or event.only_reshapes
        or (op.name == "copy" and op.operands[-1].tensor is target and len(op.operands) > 1)
    ):
        return
    part = op.args.get("indexed", target)
    repeats = isinstance(part, Tensor) and part.facts.layout.repeats(part.shape)
    raises = bool(repeats) and op.name in _RAISE and target.shape.is_concrete
    if op.name == "setitem" and target.facts.device.is_gpu:  # there, a number is filled in
        value = op.tensor("value")
        raises = raises and value is not None and (value.shape.has_dimensions or value.facts.device.is_gpu)
    name, line = quoted(write.target, "this tensor"), judge.line(expanded)
    message = (
        f"The rows of {name} are the same memory ({line}), "
        f"so this write {'raises' if raises else 'lands in all of them'}."
    )
    fix = _cloned(expanded) or out_of_place(write)
    yield Report(
        ERROR if raises else WARNING,
        message,
        write.at,
        [(expanded, "This repeats memory without copying it")],
        [fix],
        expanded,
        raises,
    )
