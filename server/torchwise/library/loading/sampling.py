"""Drawing samples from a dataset."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from torchwise.engine.dicts import Dict
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, Number, Plain
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Unknown, Value
from torchwise.library.loading.collation import fields
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor

Result = TypeVar("Result")
ITERABLE = "torch.utils.data.IterableDataset"
SAMPLE_BUDGET = 200
MAX_FIRSTS = 12


def is_iterable(dataset: Value) -> bool:
    return isinstance(dataset, Instance) and dataset.is_a(ITERABLE)


def _fetches_batches(it: Interpreter, dataset: Value) -> bool:
    return isinstance(dataset, Instance) and dataset.cls.lookup(it, "__getitems__") is not None


def draw(it: Interpreter, dataset: Value, at: Place) -> Value:
    """A sample that stands for any."""
    with it.limited(SAMPLE_BUDGET):
        if is_iterable(dataset):
            return dataset.iterate(it, at).any(it)
        if isinstance(dataset, Ordered):
            values = dataset.items.present()
            is_alike = len({type(value) for value in values}) == 1
            return values[0].join(it, values[-1], (object(), True)) if is_alike else Unknown()
        if isinstance(dataset, Symbolic) or _fetches_batches(it, dataset):
            return Unknown()
        return dataset.item(it, Number(fresh(least=0)), at).current(it)


def on_the_side(it: Interpreter, run: Callable[[], Result]) -> Result:
    """Run code that the program does not, without findings and outside the entry point's budget."""
    steps, path = it.steps, it.path
    try:
        return it.quietly(run)
    finally:
        it.steps, it.path = steps, path


def _is_settled(part: Value) -> bool:
    if isinstance(part, Tensor | Array):
        return part.shape.is_concrete
    return part.items.exact if isinstance(part, Ordered) else isinstance(part, Plain | Dict)


def first_samples(it: Interpreter, dataset: Value, sample: Value, at: Place) -> list[Value]:
    """The samples at the first indices, unless the one for an unknown index leaves nothing open."""
    if is_iterable(dataset) or _fetches_batches(it, dataset) or not isinstance(dataset, Instance | Ordered):
        return []
    if all(map(_is_settled, fields(sample).values())):
        return []

    def run() -> list[Value]:
        length = dataset.length(it)
        found: list[Value] = []
        started = it.steps
        for index in range(min(length, MAX_FIRSTS) if isinstance(length, int) else 1):
            if index > 1 and it.steps - started > SAMPLE_BUDGET:
                break
            with it.limited(SAMPLE_BUDGET):
                found.append(dataset.item(it, Const(index), at).current(it))
        return found

    return it.remember((dataset, "first samples"), lambda: on_the_side(it, run))
