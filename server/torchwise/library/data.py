"""From a dataset, through a loader, to a batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.conditions import condition_of
from torchwise.engine.heap import Learned, learned
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.scalars import FALSE, NONE, Const, Number, Plain, constant
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Items, Unknown, Value
from torchwise.library.events import Shuffled
from torchwise.library.loading.collation import collated, unseen_batch
from torchwise.library.loading.events import LoaderBuilt, LoaderIndexed, LoaderStarted, Sampled, SplitAtRandom
from torchwise.library.loading.options import POSITIONS, Options
from torchwise.library.loading.sampling import ITERABLE, draw, first_samples
from torchwise.library.methods import method
from torchwise.library.ops.op import Op
from torchwise.library.registry import REGISTRY, function
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor

DATASET, LOADER = "torch.utils.data.Dataset", "torch.utils.data.DataLoader"
TENSORS, SUBSET = "torch.utils.data.TensorDataset", "torch.utils.data.Subset"
CONFIGURED = ("configured",)
DRAWING = "drawing"
"""The context that holds a loader's options while it runs the dataset and the collate function."""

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
    it.heap.write(dataset, "tensors", Unknown() if call.partial or call.kwargs else Tuple(call.args[1:]))
    columns = [value for value in call.args[1:] if isinstance(value, Tensor) and value.shape.rank]
    for column in columns[1:]:
        first, other = columns[0].shape.dims[0], column.shape.dims[0]
        if isinstance(first, int) and isinstance(other, int) and first != other:
            problem = (
                f"a `TensorDataset` needs equally many rows in each tensor, but {{input}} has {other}, not {first}"
            )
            report(Op.on(it, "dataset", call, column), problem)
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


@method("__getitem__", owner=SUBSET)
def _subset_item(it: Interpreter, subset: Instance, call: Call) -> Value:
    """Anything but a number may select many samples at once."""
    index = Number(fresh(least=0)) if isinstance(call.args[1], Plain) else Unknown()
    return subset.attribute(it, "dataset", call.at).item(it, index, call.at)


class _Concatenated(Unknown):
    def __init__(self, datasets: Sequence[Value]) -> None:
        self._datasets = datasets

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        ends = dict.fromkeys((self._datasets[0], self._datasets[-1]))
        return Items(tuple(draw(it, dataset, at) for dataset in ends)).any(it)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return self._datasets


@function("torch.utils.data.ConcatDataset")
def _concatenate(it: Interpreter, call: Call) -> Value:
    datasets = call.arg(0, "datasets").iterate(it, call.at).present()
    return _Concatenated(datasets) if datasets else Unknown()


@function("torch.utils.data.random_split")
def _random_split(it: Interpreter, call: Call) -> Value:
    it.emit(SplitAtRandom(call))
    parts = call.arg(1, "lengths").iterate(it, call.at)
    return List(parts.map(lambda _: REGISTRY.classes[SUBSET].call(it, call.with_args(call.arg(0, "dataset")))), call.at)


@method("__init__", owner=LOADER)
def _loader(it: Interpreter, loader: Instance, call: Call) -> Value:
    it.heap.write(loader, CONFIGURED, Learned(call.without_receiver()))
    it.heap.write(loader, "dataset", call.arg(1, "dataset"))
    it.emit(LoaderBuilt(loader, Options(it, call.without_receiver())))
    return NONE


method("__getattr__", owner=LOADER)(lambda it, loader, call: Unknown())
function("os.cpu_count", "multiprocessing.cpu_count")(lambda it, call: Number(fresh(least=1)))


@method("__stored__", owner=LOADER)
def _reconfigured(it: Interpreter, loader: Instance, call: Call) -> Value:
    if constant(call.args[1]) in POSITIONS:
        it.heap.write(loader, CONFIGURED, None)
    return NONE


@method("__getitem__", owner=LOADER)
def _indexed(it: Interpreter, loader: Instance, call: Call) -> Value:
    it.emit(LoaderIndexed(loader, call.at))
    return Unknown()


def _batch_sizes(it: Interpreter, options: Call, dataset: Value) -> tuple[Size, Size]:
    """The size of the first batch, and of the last."""
    size, total = size_of(options.arg(1, "batch_size", default=Const(1))), dataset.length(it)
    if size in (None, 0) or options.get(4, "batch_sampler") is not None:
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
    configured: Call | None = learned(loader, CONFIGURED)
    if configured is None:
        return Unknown()
    options, outer = Options(it, configured), it.contexts
    it.emit(LoaderStarted(loader, options, call.at))
    if options.truth("shuffle"):
        it.emit(Shuffled(configured, call.at))
    it.contexts = {**outer, DRAWING: options}
    try:
        made = make_batches(it, options, call)
    finally:
        it.contexts = outer
    it.emit(made)
    return List(Items(tuple(made.batches), exact=False, uniform=True, has_odd_end=made.is_last_short), call.at)


def make_batches(it: Interpreter, options: Options, call: Call) -> Sampled:
    """The first batch and the last."""
    dataset, collate, at = options["dataset"], options.written("collate_fn"), options.at
    if options.samples_many:
        dataset = Unknown()
    sizes = _batch_sizes(it, options.call, dataset)
    samples = [draw(it, dataset, at) for _ in sizes]
    firsts = first_samples(it, dataset, samples[0], at) if collate is None and options.is_batched else []
    batches: list[Value] = []
    for sample, size in zip(samples, sizes, strict=True):
        if not options.is_batched:
            batches.append(Unknown())
        elif collate is None:
            batches.append(collated(it, sample, size, options, firsts[0] if firsts else None))
        else:
            given = List(Items((sample, draw(it, dataset, at)), False, True, size), at)
            batch = collate.call(it, Call(at, [given]))
            batches.append(unseen_batch(it, options) if isinstance(batch, Unknown) else batch)
    return Sampled(options, call.at, samples, firsts, batches, isinstance(sizes[1], int) and sizes[0] != sizes[1])
