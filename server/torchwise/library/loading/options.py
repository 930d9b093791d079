"""The arguments of a `DataLoader`."""

from __future__ import annotations

from dataclasses import dataclass

from torchwise.engine.calls import Call
from torchwise.engine.conditions import condition_of
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.scalars import FALSE, NONE, TRUE, Const
from torchwise.engine.sizes import least
from torchwise.engine.values import Choice, Unknown, Value, is_none
from torchwise.library.registry import getter

_DEFAULTS: dict[str, Value | None] = {
    "dataset": None, "batch_size": Const(1), "shuffle": FALSE, "sampler": NONE, "batch_sampler": NONE,
    "num_workers": Const(0), "collate_fn": NONE, "pin_memory": FALSE, "drop_last": FALSE, "timeout": Const(0),
    "worker_init_fn": NONE, "multiprocessing_context": NONE, "generator": NONE, "prefetch_factor": NONE,
    "persistent_workers": FALSE,
}  # fmt: skip
_EXTENDED = "collation extended"
POSITIONS = {name: position for position, name in enumerate(_DEFAULTS)}


@dataclass(frozen=True)
class Options:
    it: Interpreter
    call: Call
    """Without the receiver."""

    @property
    def at(self) -> Place:
        return self.call.at

    def __getitem__(self, name: str) -> Value:
        return self.call.arg(POSITIONS[name], name, default=_DEFAULTS[name]).current(self.it)

    def written(self, name: str) -> Value | None:
        """An argument that is spelled out, and is not `None`."""
        value = self.call.get(POSITIONS[name], name)
        return None if value is None or is_none(value.current(self.it)) else value.current(self.it)

    def source(self, name: str) -> Place | None:
        value = self.call.get(POSITIONS[name], name)
        return None if value is None else self.call.source(value)

    def truth(self, name: str) -> bool | None:
        return condition_of(self.it, self[name]).truth

    @property
    def workers(self) -> int:
        """How many worker processes there are at least."""
        value = self["num_workers"]
        sizes = map(size_of, value.options() if isinstance(value, Choice) else [value])
        return min(0 if size is None else least(size) or 0 for size in sizes)

    @property
    def is_batched(self) -> bool:
        return not is_none(self["batch_size"]) or self.written("batch_sampler") is not None

    @property
    def samples_many(self) -> bool:
        """Whether the dataset may be indexed with a list of indices."""
        sampler = self.written("sampler")
        is_batching = isinstance(sampler, Instance) and sampler.is_a("torch.utils.data.BatchSampler")
        return is_batching or (sampler is not None and not self.is_batched)

    @property
    def collates_by_default(self) -> bool:
        return self.is_batched and is_none(self["collate_fn"]) and _EXTENDED not in self.it.state.fields


@getter("torch.utils.data._utils.collate.default_collate_fn_map")
def _collate_map(it: Interpreter, at: Place) -> Value:
    """A program reads it to teach the default collation more types."""
    it.heap.write(it.state, _EXTENDED, TRUE)
    return Unknown()
