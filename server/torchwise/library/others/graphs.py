"""PyTorch Geometric's `Data`, with the datasets and the loader that give it, as far as devices go."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import Holder, Learned, learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE, Number, Slice, constant
from torchwise.engine.values import Items, Unknown, Value
from torchwise.library import process
from torchwise.library.facts.device import CPU, UNKNOWN, Device, How, Origin
from torchwise.library.hints import Hint, set_hint
from torchwise.library.ops.moves import placed, read_target
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor, unknown_tensor
from torchwise.library.unseen.results import somewhere

_FIELDS = re.compile(r"x|y|pos|batch|edge_(?:index|attr|weight)|(?:train|val|test)_mask")
_SIZES = re.compile(r"num_\w+|(?:has|is)_\w+")
_DATASETS = ("Planetoid", "TUDataset", "KarateClub", "Amazon", "Coauthor", "QM9", "ZINC", "PPI", "MoleculeNet")
_PLACE, _CHANGED = ("place",), ("changed",)


class Graph(Unknown, Holder):
    """A `Data` object or a batch of them. Unlike a tensor, it is moved in place."""

    is_mutable = True

    def __init__(self, device: Device | None) -> None:
        Holder.__init__(self)
        if device is not None:
            self.fields[_PLACE] = Learned(device)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name in ("to", "cuda", "cpu"):
            return Builtin(partial(self._move, name))
        if name in self.fields:
            stored: Value = self.fields[name]
            return stored
        if _FIELDS.fullmatch(name):
            device = learned(self, _PLACE)
            return set_hint(it, somewhere(it, at, device), Hint(device, is_array=True)) if device else Unknown()
        if not _SIZES.fullmatch(name):  # a method may change it
            it.forget(self)
        return Unknown()

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        self.fields.setdefault(name, Unknown())  # what a path that skips this store goes on seeing
        it.heap.write(self, name, value)

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        it.forget(self, value)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        it.heap.write(self, _PLACE, None)
        stored = {name: value for name, value in self.fields.items() if isinstance(name, str)}
        for name in stored:
            it.heap.write(self, name, Unknown())
        return stored.values()

    def _move(self, method: str, it: Interpreter, call: Call) -> Value:
        target = read_target(it, method, call)
        moves_all = target.device is not None and not target.is_vague and len(call.args) <= 1
        device = placed(it, call, self, target.device) if moves_all and target.device else UNKNOWN
        for name, value in [(name, value) for name, value in self.fields.items() if isinstance(name, str)]:
            is_tensor = isinstance(value, Tensor)
            moved = unknown_tensor(call.at, device=device, shape=value.shape) if is_tensor else Unknown()
            it.heap.write(self, name, moved)
        it.heap.write(self, _PLACE, None if device is UNKNOWN else Learned(device))
        return self


@function("torch_geometric.data.Data", "torch_geometric.data.data.Data")
def _build(it: Interpreter, call: Call) -> Value:
    graph = Graph(None)
    graph.fields.update({**dict(zip(("x", "edge_index", "edge_attr", "y"), call.args, strict=False)), **call.kwargs})
    return graph


class _Graphs(Unknown, Holder):
    """A ready-made dataset, whose graphs are on the CPU until code reaches into it."""

    def __init__(self, at: Place, whole: _Graphs | None = None) -> None:
        Holder.__init__(self)
        self._at, self._whole = at, whole or self

    def draw(self, origin: Origin) -> Value:
        return Unknown() if _CHANGED in self._whole.fields else Graph(CPU.from_(origin))

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        if isinstance(index, Slice):
            return _Graphs(self._at, self._whole)
        is_one = isinstance(index, Number) or type(constant(index)) is int
        return self.draw(Origin(How.HOST, self._at, "torch_geometric.datasets")) if is_one else Unknown()

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "shuffle":
            return Builtin(lambda it, call: Unknown() if call.values() else _Graphs(self._at, self._whole))
        if not _SIZES.fullmatch(name):
            self.forget(it)
        return Unknown()

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        it.forget(self, value)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        it.heap.write(self._whole, _CHANGED, TRUE)
        return ()


@function(*(f"torch_geometric.datasets.{name}" for name in _DATASETS))
def _dataset(it: Interpreter, call: Call) -> Value:
    """Of all transforms, only `NormalizeFeatures` is taken to leave the device alone."""
    given = [call.source(value) for name, value in call.kwargs.items() if name.endswith("transform")]
    is_stock = all(source and source.code.endswith("NormalizeFeatures()") for source in given)
    is_plain = is_stock and not call.partial and len(call.args) <= 2 and process.default_device(it) is CPU
    return _Graphs(call.at) if is_plain else it.unknown_call(call)


class _Loader(Unknown):
    def __init__(self, dataset: _Graphs, at: Place) -> None:
        self._dataset, self._at = dataset, at

    def iterate(self, it: Interpreter, at: Place) -> Items:
        batches = tuple(self._dataset.draw(Origin(How.BATCH, self._at)) for _ in range(2))
        return Items(batches, exact=False, uniform=True)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return (self._dataset,)


@function("torch_geometric.loader.DataLoader", "torch_geometric.data.DataLoader")
def _loader(it: Interpreter, call: Call) -> Value:
    dataset = call.arg(0, "dataset").current(it)
    return _Loader(dataset, call.at) if isinstance(dataset, _Graphs) else it.unknown_call(call)
