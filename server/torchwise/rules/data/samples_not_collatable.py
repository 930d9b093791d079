"""A loader without a `collate_fn` gets samples that it cannot put into a batch.

Tensors and lists of different sizes give "stack expects each tensor to be equal size" or "each element in list of
batch should be of equal size". `None`, a PIL image or an object of your own gives "default_collate: batch must contain
tensors, numpy arrays, numbers, dicts or lists".

## Bad

```python
import torch
from torch.utils.data import DataLoader

sentences = [torch.ones(5), torch.ones(3)]
batches = list(DataLoader(sentences, batch_size=2))
```

## Good

```python
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

sentences = [torch.ones(5), torch.ones(3)]
batches = list(DataLoader(sentences, batch_size=2, collate_fn=pad_sequence))
```

## Fix

Pad, crop or convert each sample, or give the loader a `collate_fn`. There is no automatic fix.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchwise.engine.classes import Class, Instance
from torchwise.engine.containers import Ordered
from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.engine.sizes import Size
from torchwise.engine.values import Number, Value, constant, is_none
from torchwise.library.loading.collation import fields
from torchwise.library.loading.events import Sampled
from torchwise.library.loading.pictures import Picture
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.rules.data.loaders import on_batches, sample_place
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule

RULE = Rule("TW705", "samples-not-collatable", __doc__)
_RANDOM = frozenset({"random.randint", "random.randrange", "numpy.random.randint", "torch.randint"})
_UNWRAPS = frozenset({"builtins.int", "torch.Tensor.item"})


@RULE.on(Called)
def _note_random(event: Called, judge: Judge) -> None:
    """Keeps each random number, and its size, with the call that drew it."""
    api = event.callee.api
    if api not in _RANDOM and api not in _UNWRAPS:
        return
    drawn: dict[object, Place] = judge.recall(RULE, dict)
    at = event.call.at if api in _RANDOM else drawn.get(getattr(event.callee, "receiver", None) or event.call.get(0))
    if at is not None:
        drawn[event.result.size if isinstance(event.result, Number) else event.result] = at


def _name(path: tuple[object, ...]) -> str:
    return f"`sample{''.join(f'[{step!r}]' for step in path)}`" if path else "The sample"


def _refused(part: Value) -> tuple[str, Place | None] | None:
    if is_none(part):
        return "`None`", None
    if isinstance(part, Picture):
        return "a PIL image", part.at
    if isinstance(part, Instance) and isinstance(part.cls, Class) and not part.cls.is_opaque and not part.cls.natives:
        return f"a `{part.cls.name}` object", part.at
    return None


def _sizes(part: Value | None) -> Sequence[Size]:
    if isinstance(part, Tensor | Array):
        return () if part.shape.rest else part.shape.dims
    return [part.items.size] if isinstance(part, Ordered) and part.items.size is not None else ()


def _unequal(samples: Sequence[Value], drawn: dict[object, Place]) -> Iterator[tuple[str, Place | None, bool]]:
    """How a field differs between the first sample and another, where it is made, and whether that is certain."""
    first, *others = map(fields, samples)
    for other in others:
        for path, part in first.items():
            for mine, theirs in zip(_sizes(part), _sizes(other.get(path)), strict=False):
                if isinstance(mine, int) and isinstance(theirs, int) and mine != theirs:
                    text = f"{_name(path)} has size {mine} in one sample and {theirs} in another"
                    yield text, getattr(part, "at", None), True
                elif mine != theirs and mine in drawn and theirs in drawn:
                    yield f"{_name(path)} has a random size", drawn[mine], False


@on_batches(RULE)
def _check(event: Sampled, judge: Judge) -> Iterator[Report]:
    options = event.options
    if not options.collates_by_default:
        return
    has_run = event.at != options.at
    notes = [(sample_place(options), "The sample comes from here"), (event.at, "It fails when this runs")]
    for path, part in fields(event.samples[0]).items():
        if (refused := _refused(part)) is not None:
            message = f"{_name(path)} is {refused[0]}, which a loader cannot collate without a `collate_fn`."
            yield Report(ERROR if has_run else WARNING, message, options.at, [*notes, (refused[1], "It is made here")])
            return
    size = constant(options["batch_size"])
    if not isinstance(size, int) or size < 2 or options.written("sampler") is not None:
        return
    is_in_order = options.truth("shuffle") is False
    for samples in (event.firsts[:size] if is_in_order else event.firsts, event.samples):
        for text, made_at, is_certain in _unequal(samples, judge.recall(RULE, dict)) if samples else ():
            message = f"{text}, so the loader cannot stack a batch without a `collate_fn`."
            severity = ERROR if is_certain and is_in_order and has_run else WARNING
            yield Report(severity, message, options.at, [(made_at, "It gets its size here"), *notes])
            return
