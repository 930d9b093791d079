"""What `default_collate` makes of samples."""

from __future__ import annotations

from collections.abc import Sequence

from torchwise.engine.calls import Call
from torchwise.engine.classes import Class
from torchwise.engine.dicts import Dict, Entries
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain, constant
from torchwise.engine.sequences import List, Ordered, Tuple
from torchwise.engine.sizes import Size
from torchwise.engine.values import Choice, Items, Unknown, Value
from torchwise.library import autograd, process
from torchwise.library.events import FromNumpy
from torchwise.library.facts import graph, layout
from torchwise.library.facts.device import CPU, UNKNOWN, How, Origin
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import SCALAR, Rest, Shape
from torchwise.library.hints import Hint, set_hint
from torchwise.library.loading.events import BatchAsked, BatchUnpacked
from torchwise.library.loading.options import Options
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign
from torchwise.library.tensor import Facts, Tensor
from torchwise.library.unseen.results import somewhere
from torchwise.project import reads

MAX_NESTING = 4
_NUMBERS = {"int": "int64", "float": "float64", "bool": "bool"}


class BatchList(List):
    """The fields of a batch, or a field that holds one string for each sample."""

    def __init__(self, items: Items, options: Options, holds_strings: bool = False) -> None:
        super().__init__(items, options.at)
        self.options = options
        self.holds_strings = holds_strings

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        it.emit(BatchAsked(self, name, at))
        return super().attribute(it, name, at)

    def unpack(self, it: Interpreter, count: int, at: Place) -> Sequence[Value]:
        it.emit(BatchUnpacked(self, count, at))
        return super().unpack(it, count, at)


class BatchDict(Dict):
    def __init__(self, entries: Entries, options: Options) -> None:
        super().__init__(entries, options.at)
        self.options = options

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        it.emit(BatchAsked(self, name, at))
        return super().attribute(it, name, at)

    def unpack(self, it: Interpreter, count: int, at: Place) -> Sequence[Value]:
        it.emit(BatchUnpacked(self, count, at))
        return [Unknown() for _ in range(count)]


def fields(sample: Value, depth: int = MAX_NESTING) -> dict[tuple[object, ...], Value]:
    """The sample and every part of it, under the indices and keys that lead there."""
    parts: dict[object, Value] = {}
    if isinstance(sample, Ordered) and sample.items.exact:
        parts = dict(enumerate(sample.items.values))
    elif isinstance(sample, Dict):
        parts = {constant(key): part for key, part in sample.entries.known.values()}
    found: dict[tuple[object, ...], Value] = {(): sample}
    for step, part in parts.items() if depth else ():
        found.update({(step, *path): value for path, value in fields(part, depth - 1).items()})
    return found


def is_string(value: Value | None) -> bool:
    if isinstance(value, Choice):
        return all(map(is_string, value.options()))
    return isinstance(value, Plain) and value.kind == "str"


def collated(it: Interpreter, sample: Value, size: Size, options: Options, first: Value | None = None) -> Value:
    """`first` is the sample at index 0, which may show what an unknown field is."""
    examples = fields(first) if first is not None else {}

    def collate(part: Value, path: tuple[object, ...]) -> Value:
        if len(path) > MAX_NESTING:
            return Unknown()
        if isinstance(part, Choice) and all(isinstance(option, Dict | Ordered) for option in part.options()):
            return collate(_alike(it, part), path)
        if isinstance(part, Ordered) and part.items.exact:
            items = Items(tuple(collate(item, (*path, index)) for index, item in enumerate(part.items.values)))
            return Tuple(items, part.names) if isinstance(part, Tuple) and part.names else BatchList(items, options)
        if isinstance(part, Dict):
            known = {
                filed: (key, collate(item, (*path, constant(key)))) for filed, (key, item) in part.entries.known.items()
            }
            return BatchDict(Entries(known, part.entries.others and (Unknown(),)), options)
        if is_string(part) or (isinstance(part, Unknown) and is_string(examples.get(path))):
            return BatchList(Items((Plain("str"), Plain("str")), False, True, size), options, holds_strings=True)
        is_host_data = isinstance(part, Foreign | Plain) and not part.is_none
        return _stacked(it, part, size, options.at) or unseen_batch(it, options, bool(path), is_host_data)

    return collate(sample, ())


def unseen_batch(it: Interpreter, options: Options, is_field: bool = False, is_host_data: bool = False) -> Value:
    """A batch, or a field of one, of which nothing is known but that its tensors are on the CPU."""
    if process.default_device(it) is not CPU or not (is_host_data or _loads_on_host(it, options)):
        return Unknown()
    device = CPU.from_(Origin(How.BATCH, options.at, is_guess=True))
    known = Hint(device, batch_levels=1 if is_field else 2, is_collated=options.collates_by_default)
    return set_hint(it, somewhere(it, options.at, device), known)


def _loads_on_host(it: Interpreter, options: Options) -> bool:
    """Workers and pinning need samples on the CPU. Without them, the dataset's file must name no device."""
    if any(options.written(name) and options.truth(name) is not False for name in ("num_workers", "pin_memory")):
        return True
    dataset = options["dataset"]
    while isinstance(dataset, Instance) and dataset.cls.api == "torch.utils.data.Subset":
        inner = dataset.fields.get("dataset")
        dataset = inner if isinstance(inner, Instance) and inner.born < dataset.born else Unknown()
    cls = dataset.cls if isinstance(dataset, Instance) else None
    return isinstance(cls, Class) and not it.reads.ask(reads.file_matches, cls.at.file.path, "cuda|device")


def _alike(it: Interpreter, choice: Choice) -> Value:
    """One container for two that may each be the sample, if they have the same fields."""
    first, second = choice.then, choice.otherwise
    if (
        isinstance(first, Dict)
        and isinstance(second, Dict)
        and first.entries.known.keys() == second.entries.known.keys()
    ):
        return Dict(first.entries.join(it, second.entries, choice.guard), first.at)
    if isinstance(first, Ordered) and isinstance(second, Ordered) and first.items.size == second.items.size:
        return Tuple(first.items.join(it, second.items, choice.guard))
    return Unknown()


def _stacked(it: Interpreter, sample: Value, size: Size, at: Place) -> Value | None:
    device, grad, dtype_at = CPU if process.default_device(it) is CPU else UNKNOWN, graph.NO_GRAD, at
    if isinstance(sample, Tensor):
        facts = sample.facts
        device, dtype, shape, dtype_at = facts.device, facts.dtype, facts.shape, facts.dtype_at or at
        grad = autograd.derived(it, "stack", at, [sample.grad])
    elif isinstance(sample, Array):
        it.emit(FromNumpy(sample, Call(at, []), "the loader's collation"))
        dtype, shape, dtype_at = sample.dtype, sample.shape, sample.dtype_at or at
    elif isinstance(sample, Plain) and sample.kind in _NUMBERS:
        dtype, shape = _NUMBERS[sample.kind], SCALAR
    else:
        return None
    shape = Shape(shape.dims, Rest(True, (size,))) if shape.rest else Shape((size, *shape.dims))
    device = device.from_(Origin(How.BATCH, at)) if device.is_cpu else device
    return Tensor(Facts(device, dtype, shape, layout.CONTIGUOUS, Memory.new(), grad, dtype_at), at)
