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

import ast
from collections.abc import Iterator, Sequence

from torchwise.engine.classes import Class
from torchwise.engine.events import Called
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import Number, constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import Size
from torchwise.engine.values import Value, is_none
from torchwise.library.loading.collation import fields
from torchwise.library.loading.events import Sampled
from torchwise.library.loading.pictures import Picture
from torchwise.library.loading.sampling import MAX_FIRSTS
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.rules.data.loaders import on_batches, sample_place
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, to_api

RULE = Rule("TW705", "samples-not-collatable", __doc__)
_RANDOM = frozenset({"random.randint", "random.randrange", "numpy.random.randint", "torch.randint"})
_FACTORIES = frozenset({
    "torch.rand", "torch.randn", "torch.randint", "torch.zeros", "torch.ones", "torch.full", "numpy.zeros",
    "numpy.ones", "numpy.random.rand", "numpy.random.randn",
})  # fmt: skip
_UNWRAPS = frozenset({"builtins.int", "torch.Tensor.item"})


def _drawn(judge: Judge) -> dict[object, Place]:
    """Each random number, and each size that one has given, with the call that drew it."""
    return judge.recall(RULE, dict)


@RULE.on(Called, to_api(*_RANDOM, *_UNWRAPS, *_FACTORIES))
def _note_random(event: Called, judge: Judge) -> None:
    api, call, result = event.callee.api, event.call, event.result
    drawn = _drawn(judge)
    if api in _FACTORIES and isinstance(result, Tensor | Array) and call.args:
        shape = next((value for value in call.args if isinstance(value, Ordered)), None)
        given = shape.items.values if shape else call.args
        if result.shape.rank == len(given):
            pairs = zip(given, result.shape.dims, strict=True)
            drawn.update({size: drawn[value] for value, size in pairs if value in drawn and not isinstance(size, int)})
    source = getattr(event.callee, "receiver", None) or call.get(0)
    at = call.at if api in _RANDOM else drawn.get(source) if api in _UNWRAPS else None
    if at is not None:
        drawn[result.size if isinstance(result, Number) else result] = at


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


def _is_filled_later(judge: Judge, dataset: Value) -> bool:
    """Whether it has a method, such as one that draws negatives for an epoch, to change what it holds."""
    cls = dataset.cls if isinstance(dataset, Instance) else None
    stores = cls.stores(judge.it) if isinstance(cls, Class) else ()
    return any(names and not method.startswith("__") for method, names in stores)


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


def _is_drawn_for_each(at: Place) -> bool:
    """Whether a call is in a comprehension, or in a loop that fills a list."""
    outer = at.parent
    while outer is not None and not isinstance(outer.node, ast.ListComp | ast.For | ast.FunctionDef):
        outer = outer.parent
    if outer is None or not isinstance(outer.node, ast.For):
        return outer is not None and isinstance(outer.node, ast.ListComp)
    inside = [node for statement in outer.node.body for node in ast.walk(statement)]
    is_flat = not any(isinstance(node, ast.For | ast.ListComp) for node in inside)
    return is_flat and any(isinstance(node, ast.Attribute) and node.attr == "append" for node in inside)


def _differences(event: Sampled, size: int, drawn: dict[object, Place]) -> Iterator[tuple[str, Place | None, bool]]:
    is_in_order = event.options.truth("shuffle") is False
    step = size if is_in_order else MAX_FIRSTS
    is_cut = event.options.truth("drop_last") is not False
    for start in range(0, len(event.firsts), step):
        batch = event.firsts[start : start + step]
        if len(batch) == step or not (is_in_order and is_cut):
            yield from ((text, at, is_certain and is_in_order) for text, at, is_certain in _unequal(batch, drawn))
    yield from _unequal(event.samples, drawn)
    general = fields(event.samples[0])
    for path, part in fields(event.firsts[0]).items() if event.firsts else ():
        for mine, usual in zip(_sizes(part), _sizes(general.get(path)), strict=False):
            if mine != usual and mine in drawn and _is_drawn_for_each(drawn[mine]):
                yield f"{_name(path)} has a random size", drawn[mine], False


@on_batches(RULE)
def _check(event: Sampled, judge: Judge) -> Iterator[Report]:
    options = event.options
    if not options.collates_by_default:
        return
    notes = [(sample_place(options), "The sample comes from here"), (event.at, "It fails when this runs")]
    takes_all = options.written("sampler") is None and options.written("batch_sampler") is None
    for sample in (event.samples[0], *(event.firsts if takes_all else ())):
        for path, part in fields(sample).items():
            is_placeholder = is_none(part) and not event.has_run and _is_filled_later(judge, options["dataset"])
            if not is_placeholder and (refused := _refused(part)) is not None:
                message = f"{_name(path)} is {refused[0]}, which a loader cannot collate without a `collate_fn`."
                severity = ERROR if event.has_run and sample is event.samples[0] else WARNING
                yield Report(severity, message, options.at, [*notes, (refused[1], "It is made here")])
                return
    size = constant(options["batch_size"])
    if not isinstance(size, int) or size < 2 or not takes_all:
        return
    for text, made_at, is_certain in _differences(event, size, _drawn(judge)):
        message = f"{text}, so the loader cannot stack a batch without a `collate_fn`."
        severity = ERROR if is_certain and event.has_run else WARNING
        yield Report(severity, message, options.at, [(made_at, "It gets its size here"), *notes])
        return
