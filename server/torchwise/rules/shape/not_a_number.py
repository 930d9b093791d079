"""A tensor is used where Python needs a plain number: in a format, in `round`, as JSON, or as a key or an index.

A format such as `:.2f` works for a tensor without dimensions, but not for any other, even one of shape `(1,)`.
`round` and `json` take no tensor at all, and `range` only one integer. A dict, a set and a `Counter` tell tensors apart
by identity, so a look-up raises `KeyError`, and equal labels are counted one by one.

## Bad

```python
import torch

loss = torch.zeros(1)
print(f"{loss:.3f}")
```

## Good

```python
import torch

loss = torch.zeros(1)
print(f"{loss.item():.3f}")
```

## Fix

Add `.item()`, where the tensor has one element. This is safe, because the code could only raise before.
"""

from __future__ import annotations

import string
from collections.abc import Iterator

from torchwise.engine.dicts import Dict
from torchwise.engine.events import Called, Formatted, LookedUp
from torchwise.engine.place import Place
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Value, contents
from torchwise.library.facts import dtypes
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, named, to_api
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW412", "not-a-number", __doc__)
_MAX_NESTING = 3


def _as_item(tensor: Tensor, written: Place | None) -> Fix | None:
    changes = edits.suffix(written, ".item()") if tensor.shape.count == 1 else None
    return edits.fix("Use `.item()`", changes, safe=True)


def _is_sure(at: Place, written: Place | None, judge: Judge) -> bool:
    """A test around the use may tell tensors from numbers, or those with dimensions from those without."""
    is_tested = written is not None and any(written.code in test for test in syntax.conditions_around(at))
    return not (judge.it.splits or judge.it.is_dispatching or is_tested or syntax.is_probed(at))


def _check_format(value: Value | None, at: Place, written: Place | None, judge: Judge) -> Iterator[Report]:
    if isinstance(value, Tensor) and value.shape.rank and _is_sure(at, written, judge):
        message = f"{sentence(quoted(written, 'this'))} has shape {value.shape}, but a format needs a single number."
        yield Report(ERROR, message, written or at, [(value.at, "It is made here")], [_as_item(value, written)])


@RULE.on(Formatted)
def _check_field(event: Formatted, judge: Judge) -> Iterator[Report]:
    yield from _check_format(event.value, event.at, event.at, judge)


@RULE.on(Called, named("format"))
def _check_template(event: Called, judge: Judge) -> Iterator[Report]:
    call = event.call
    if call.partial or not any(isinstance(value, Tensor) for value in call.values()):
        return
    template = syntax.receiver_of(call.at)
    for field in _formatted_fields(getattr(template and template.node, "value", None)):
        position, name = (int(field), "") if field.isdecimal() else (None, field)
        yield from _check_format(call.get(position, name), call.at, syntax.argument(call.at, position, name), judge)


def _formatted_fields(template: object) -> list[str]:
    """The names or positions of those that have a format of their own."""
    try:
        parts = list(string.Formatter().parse(template)) if isinstance(template, str) else []
    except ValueError:
        return []
    found, position = [], 0
    for _, field, spec, conversion in parts:
        if spec and "{" in spec:
            return []
        if spec and not conversion:
            found.append(field or str(position))
        position += field == ""
    return found


@RULE.on(Called, to_api("builtins.round"))
def _check_round(event: Called, judge: Judge) -> Iterator[Report]:
    at, given = event.call.at, event.call.get(0)
    written = syntax.argument(at, 0, "number") if isinstance(given, Tensor) else None
    if isinstance(given, Tensor) and given.shape.rank is not None and _is_sure(at, written, judge):
        message = f"{sentence(quoted(written, 'this'))} is a tensor, which Python's `round` does not take."
        yield Report(ERROR, message, at, fixes=[_as_item(given, written)])


@RULE.on(Called, to_api("builtins.range"))
def _check_range(event: Called, judge: Judge) -> Iterator[Report]:
    at = event.call.at
    for position, given in enumerate(event.call.args):
        written = syntax.argument(at, position, "") if isinstance(given, Tensor) else None
        if not isinstance(given, Tensor) or written is None or not _is_sure(at, written, judge):
            continue
        name = sentence(quoted(written, "this"))
        if any(isinstance(size, int) and size > 1 for size in given.shape.dims):
            yield Report(ERROR, f"{name} has shape {given.shape}, but `range` needs a single number.", written)
        elif dtypes.is_float(given.facts.dtype) and given.shape.rank == 0:
            fix = edits.fix("Make it an integer", edits.wrap(written, "int(", ")"), safe=False)
            yield Report(ERROR, f"{name} is a tensor of floats, but `range` needs an integer.", written, fixes=[fix])


@RULE.on(LookedUp)
def _check_key(event: LookedUp, judge: Judge) -> Iterator[Report]:
    key, written = event.key, event.at.to(getattr(event.at.node, "slice", event.at.node))
    if not isinstance(key, Tensor) or key.shape.rank is None or not _is_sure(event.at, written, judge):
        return
    name, notes = sentence(quoted(written, "this")), [(key.at, "This is a tensor")]
    if not event.is_position:
        message = f"{name} is a tensor, which a dict finds by identity and not by value."
        yield Report(ERROR, message, written, notes, [_as_item(key, written)])
    elif any(isinstance(size, int) and size > 1 for size in key.shape.dims):
        yield Report(ERROR, f"{name} has shape {key.shape}, but a list or a tuple takes one index.", written, notes)


@RULE.on(Called, to_api("builtins.set", "collections.Counter"))
def _check_distinct(event: Called, judge: Judge) -> Iterator[Report]:
    given, written = event.call.get(0), syntax.argument(event.call.at, 0, "iterable")
    if isinstance(given, Tensor) and given.shape.rank == 1 and _is_sure(event.call.at, written, judge):
        message = f"Each item of {quoted(written, 'this tensor')} is a tensor of its own, so no two count as equal."
        fix = edits.fix("Use `.tolist()`", edits.suffix(written, ".tolist()"), safe=False)
        yield Report(WARNING, message, event.call.at, fixes=[fix], raises=False)


@RULE.on(Called, to_api("json.dump", "json.dumps"))
def _check_json(event: Called, judge: Judge) -> Iterator[Report]:
    call = event.call
    is_plain = not call.partial and call.kwargs.keys().isdisjoint({"default", "cls"})
    tensor = _tensor_in(call.get(0, "obj"), _MAX_NESTING) if is_plain else None
    if tensor is not None and _is_sure(call.at, None, judge):
        message = "JSON cannot hold the tensor in this. `.item()` or `.tolist()` gives what it can."
        yield Report(ERROR, message, call.at, [(tensor.at, "This is a tensor")])


def _tensor_in(value: Value | None, depth: int) -> Tensor | None:
    if isinstance(value, Tensor):
        return value if value.shape.rank is not None else None
    inner = contents(value) if isinstance(value, Ordered | Dict) and depth else ()
    return next(filter(None, (_tensor_in(item, depth - 1) for item in inner)), None)
