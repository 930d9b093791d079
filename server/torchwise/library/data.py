"""From a dataset, through a loader, to a batch."""

from __future__ import annotations

from torchwise.engine.classes import Instance, NativeClass
from torchwise.engine.conditions import condition_of
from torchwise.engine.containers import Dict, Entries, List, Ordered, Tuple
from torchwise.engine.heap import Learned, learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import (
    FALSE,
    NONE,
    Call,
    Const,
    Items,
    Number,
    Plain,
    Unknown,
    Value,
    is_none,
)
from torchwise.library import process
from torchwise.library.events import Shuffled
from torchwise.library.facts import graph, layout
from torchwise.library.facts.device import CPU, UNKNOWN, How, Origin
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import SCALAR, Rest, Shape
from torchwise.library.nn.module import method
from torchwise.library.numpy.array import Array
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Facts, Tensor

DATASET, LOADER = "torch.utils.data.Dataset", "torch.utils.data.DataLoader"
ITERABLE, TENSORS, SUBSET = (f"torch.utils.data.{name}" for name in ("IterableDataset", "TensorDataset", "Subset"))
SAMPLE_BUDGET = 200
CONFIGURED = ("configured",)

DATASET_CLASS = REGISTRY.classes[DATASET] = NativeClass(DATASET)
REGISTRY.classes[LOADER] = NativeClass(LOADER)
for _name in (ITERABLE, TENSORS, SUBSET):
    REGISTRY.classes[_name] = NativeClass(_name, DATASET_CLASS)
for _name in (DATASET, ITERABLE, TENSORS, SUBSET):
    REGISTRY.aliases[_name.replace(".data.", ".data.dataset.")] = _name
REGISTRY.aliases["torch.utils.data.dataloader.DataLoader"] = LOADER


def _length(it: Interpreter, value: Value, call: Call) -> Value:
    return it.registry.functions["builtins.len"](it, call.with_args(value))


@method("__init__", owner=TENSORS)
def _tensor_dataset(it: Interpreter, dataset: Instance, call: Call) -> Value:
    it.heap.write(dataset, "tensors", Unknown() if call.partial else Tuple(call.args[1:]))
    return NONE


@method("__getitem__", owner=TENSORS)
def _rows(it: Interpreter, dataset: Instance, call: Call) -> Value:
    columns = dataset.attribute(it, "tensors", call.at).iterate(it, call.at)
    return Tuple(columns.map(lambda column: column.item(it, call.args[1], call.at))) if columns.exact else Unknown()


method("__len__", owner=TENSORS)(
    lambda it, dataset, call: _length(it, dataset.attribute(it, "tensors", call.at).item(it, Const(0), call.at), call)
)


@method("__init__", owner=SUBSET)
def _subset(it: Interpreter, subset: Instance, call: Call) -> Value:
    it.heap.write(subset, "dataset", call.arg(1, "dataset"))
    return NONE


method("__getitem__", owner=SUBSET)(
    lambda it, subset, call: subset.attribute(it, "dataset", call.at).item(it, Number(fresh(least=0)), call.at)
)


@function("torch.utils.data.random_split")
def _random_split(it: Interpreter, call: Call) -> Value:
    parts = call.arg(1, "lengths").iterate(it, call.at)
    return List(parts.map(lambda _: REGISTRY.classes[SUBSET].call(it, call.with_args(call.arg(0, "dataset")))), call.at)


@method("__init__", owner=LOADER)
def _loader(it: Interpreter, loader: Instance, call: Call) -> Value:
    it.heap.write(loader, CONFIGURED, Learned(call.without_receiver()))
    it.heap.write(loader, "dataset", call.arg(1, "dataset"))
    return NONE


method("__getattr__", owner=LOADER)(lambda it, loader, call: Unknown())


def _batch_sizes(it: Interpreter, options: Call, dataset: Value) -> tuple[Size, Size]:
    """The size of the first batch, and of the last."""
    size, total = size_of(options.arg(1, "batch_size", default=Const(1))), dataset.length(it)
    if size is None or options.get(4, "batch_sampler") is not None:
        return fresh("batch", least=1), fresh("batch", least=1)
    if condition_of(it, options.arg(8, "drop_last", default=FALSE)).truth:
        return size, size
    if (
        isinstance(size, int)
        and isinstance(total, int)
        and size > 0
        and total > 0
        and options.get(3, "sampler") is None
    ):
        is_kept = condition_of(it, options.arg(8, "drop_last", default=FALSE)).truth is False
        return min(size, total), total % size or size if is_kept else size
    return size, size if size == 1 else fresh("batch", least=1)


@method("__iter__", owner=LOADER)
def _batches(it: Interpreter, loader: Instance, call: Call) -> Value:
    options: Call | None = learned(loader, CONFIGURED)
    if options is None:
        return Unknown()
    if condition_of(it, options.arg(2, "shuffle", default=FALSE)).truth:
        it.emit(Shuffled(options, call.at))
    dataset, collate = options.arg(0, "dataset").current(it), options.get(6, "collate_fn")
    batches = []
    for size in _batch_sizes(it, options, dataset):
        if is_none(options.get(1, "batch_size")):
            batches.append(Unknown())
        elif collate is None or is_none(collate):
            batches.append(_collated(it, _sample(it, dataset, options.at), size, options.at))
        else:
            samples = Items(tuple(_sample(it, dataset, options.at) for _ in range(2)), False, True, size)
            batches.append(collate.call(it, Call(options.at, [List(samples, options.at)])))
    return List(Items(tuple(batches), exact=False, uniform=True), call.at)


def _sample(it: Interpreter, dataset: Value, at: Place) -> Value:
    with it.limited(SAMPLE_BUDGET):
        return _draw(it, dataset, at)


def _draw(it: Interpreter, dataset: Value, at: Place) -> Value:
    if isinstance(dataset, Instance) and dataset.is_a(ITERABLE):
        return dataset.iterate(it, at).any(it)
    if isinstance(dataset, Ordered):
        values = dataset.items.present()
        return (
            values[0].join(it, values[-1], (object(), True))
            if values and len({type(value) for value in values}) == 1
            else Unknown()
        )
    return Unknown() if isinstance(dataset, Symbolic) else dataset.item(it, Number(fresh(least=0)), at).current(it)


def _collated(it: Interpreter, sample: Value, size: Size, at: Place) -> Value:
    if isinstance(sample, Ordered) and sample.items.exact:
        parts = sample.items.map(lambda part: _collated(it, part, size, at))
        return Tuple(parts, sample.names) if isinstance(sample, Tuple) and sample.names else List(parts, at)
    if isinstance(sample, Dict):
        known = {filed: (key, _collated(it, part, size, at)) for filed, (key, part) in sample.entries.known.items()}
        return Dict(Entries(known, sample.entries.others and (Unknown(),)), at)
    device, grad, dtype_at = CPU if process.default_device(it) is CPU else UNKNOWN, graph.NO_GRAD, at
    if isinstance(sample, Tensor):
        device, dtype, shape, dtype_at = (
            sample.facts.device,
            sample.facts.dtype,
            sample.shape,
            sample.facts.dtype_at or at,
        )
        grad = grad if sample.grad.requires is False else graph.UNKNOWN
    elif isinstance(sample, Array):
        dtype, shape, dtype_at = sample.dtype, sample.shape, sample.dtype_at or at
    elif isinstance(sample, Plain) and sample.kind in ("int", "float", "bool"):
        dtype, shape = {"int": "int64", "float": "float64", "bool": "bool"}[sample.kind], SCALAR
    else:
        return Unknown()
    shape = Shape(shape.dims, Rest(True, size)) if shape.rest else Shape((size, *shape.dims))
    device = device.from_(Origin(How.BATCH, at)) if device.is_cpu else device
    return Tensor(Facts(device, dtype, shape, layout.CONTIGUOUS, Memory.new(), grad, dtype_at), at)
