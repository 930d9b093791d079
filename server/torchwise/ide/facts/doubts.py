"""What the engine holds more firmly than a hover may: its guesses about callers, machines and the command line."""

from __future__ import annotations

from torchwise.engine.events import Called
from torchwise.engine.heap import Holder
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sizes import Size
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import leaves
from torchwise.ide.facts.effects import BY_LAYOUT
from torchwise.ide.facts.seen import DEFAULT_OPTIONS, NO_OTHER_GPU
from torchwise.ide.facts.values import as_data, memory_of
from torchwise.library.events import Applied, Computed
from torchwise.library.facts.device import UNKNOWN, Device
from torchwise.library.facts.memory import Storage
from torchwise.library.hints import hint
from torchwise.library.loading.events import Sampled
from torchwise.library.tensor import Tensor

_PROVISOS = {
    "torch.backends.mps.is_available": NO_OTHER_GPU,
    "torch.mps.is_available": NO_OTHER_GPU,
    "torch.xpu.is_available": NO_OTHER_GPU,
    "argparse.ArgumentParser.parse_args": DEFAULT_OPTIONS,
    "argparse.ArgumentParser.parse_known_args": DEFAULT_OPTIONS,
}
_TAKE_ONE_SAMPLE = ("conv", "pool", "instance_norm", "fold")
"""Ops that also take an input without a batch dimension."""
_MEMO = ("provisos",)


class Doubts:
    """Hears the events of every file, and of the code that computes a global."""

    def __init__(self, it: Interpreter) -> None:
        self._it = it
        self.provisos: tuple[str, ...] = it.memo.get(_MEMO, ())
        """They are kept in the memo too, which is what a method inherits from the run of its constructor."""
        self.views: set[Storage] = set()
        """Storages that are shared only if the unseen caller passes contiguous tensors."""
        self.packed: set[Storage] = set()
        """Storages whose layout owes nothing to the caller."""
        self.guessed_batches: set[Size] = set()
        """The first size of each input of unknown rank that was taken to have a batch dimension."""
        self.loader_batches: set[tuple[int, int]] = set()
        """The sizes of the first and last batch of each loader."""
        self.late_globals: list[range] = []
        """The times at which globals were first computed within a branch."""
        self._devices: dict[int, object] = {}
        """Devices and origins that are guesses, by identity."""
        self._unranked: Tensor | None = None

    def called(self, event: Called) -> None:
        it, callee, result = self._it, event.callee, event.result
        proviso = _PROVISOS.get(callee.api or "")
        if proviso and proviso not in self.provisos:
            self.provisos = it.memo[_MEMO] = (*self.provisos, proviso)
        if not it.is_assuming:
            return
        if isinstance(result, Symbolic) and result.label.endswith("(…)"):  # an unknown layer may put it anywhere
            self._distrust(hint(it, result).device)
        elif isinstance(result, Tensor) and (storage := result.facts.memory.only):
            op = getattr(getattr(event.call.at.node, "func", None), "attr", "")
            given = as_data(
                it, getattr(callee, "receiver", None) or getattr(callee, "parent", None) or event.call.get(0)
            )
            is_new = given is None or memory_of(given).only is not storage
            if op in BY_LAYOUT and not is_new and storage not in self.packed:
                self.views.add(storage)
            elif callee.api and is_new and result.at == event.call.at and (op == "contiguous" or _is_made(result)):
                self.packed.add(storage)

    def applied(self, event: Applied) -> None:
        given = event.op.input
        is_open = given is not None and given.shape.rest is not None
        self._unranked = given if is_open and any(word in event.op.name for word in _TAKE_ONE_SAMPLE) else None

    def computed(self, event: Computed) -> None:
        if self._unranked is not None and self._unranked.shape.rank:
            self.guessed_batches.add(self._unranked.shape.dims[0])

    def sampled(self, event: Sampled) -> None:
        for first, last in zip(leaves(event.batches[0]), leaves(event.batches[-1]), strict=False):
            if isinstance(first, Tensor) and isinstance(last, Tensor) and first.shape.rank and last.shape.rank:
                sizes = first.shape.dims[0], last.shape.dims[0]
                if isinstance(sizes[0], int) and isinstance(sizes[1], int):
                    self.loader_batches.add((sizes[0], sizes[1]))

    def device(self, tensor: Tensor) -> Device:
        """Where an argument meets another tensor after a branch, the engine keeps one side's device."""
        device, storages = tensor.facts.device, tensor.facts.memory.storages
        if len(storages) > 1 and not device.is_gpu and any(storage.owner for storage, _ in storages):
            if device.is_cpu and device.origin:
                self._distrust(device.origin)
            return UNKNOWN
        return self.trusted(device)

    def is_late_global(self, holder: Holder) -> bool:
        """It seems to exist only in that branch, so what the branch did to it seems to hold afterwards."""
        return any(holder.born in times for times in self.late_globals)

    def trusted(self, device: Device) -> Device:
        is_guess = device.rival is not None or id(device) in self._devices or id(device.origin) in self._devices
        return UNKNOWN if is_guess else device

    def _distrust(self, guess: object) -> None:
        self._devices[id(guess)] = guess


def _is_made(tensor: Tensor) -> bool:
    """By a factory such as `torch.zeros`. One such as `zeros_like` keeps its model's strides."""
    origin, name = tensor.facts.device.origin, getattr(getattr(tensor.at.node, "func", None), "attr", "")
    return origin is not None and origin.at == tensor.at and origin.made is None and not name.endswith(("_like", "to"))
