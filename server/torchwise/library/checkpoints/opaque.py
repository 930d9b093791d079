"""What `torch.load` gives for a file that the run did not write. Its use shows whether it is a model."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.heap import Guard, Holder, Learned, learned
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE, Plain
from torchwise.engine.values import Unknown, Value
from torchwise.library import autograd, process, table
from torchwise.library.checkpoints.events import FileLoaded
from torchwise.library.facts.device import UNKNOWN, How, Origin
from torchwise.library.methods import method
from torchwise.library.nn import members
from torchwise.library.ops.moves import read_target
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor, unknown_facts, unknown_tensor
from torchwise.library.unseen.inputs import as_followed, meet_weights
from torchwise.library.unseen.results import somewhere

LOADED_MODULE = "torch.nn.<loaded module>"
REGISTRY.classes[LOADED_MODULE] = NativeClass(LOADED_MODULE, members.MODULE_CLASS)
_MOVES = frozenset({"to", "cuda", "cpu", "half", "float", "double"})
"""Tensors have these too."""
_PROOFS = frozenset({"eval", "parameters", "named_parameters"})
_MODEL, _ESCAPED, _DEVICE = ("model",), ("escaped",), ("device",)


class Loaded(Unknown, Holder):
    def __init__(self, load: FileLoaded, is_moved: bool = False) -> None:
        Holder.__init__(self)
        self.load = load
        self.is_moved = is_moved

    def current(self, it: Interpreter) -> Value:
        model: Value | None = learned(self, _MODEL)
        return model or self

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name in _MOVES or name == "get":
            return Builtin(
                lambda it, call: Loaded(self.load, self.is_moved) if name == "get" else self._move(it, name, call)
            )
        is_data = table.exists(f"torch.Tensor.{name}") or hasattr({}, name) or hasattr([], name)
        if name in _PROOFS or (not is_data and at.parent and getattr(at.parent.node, "func", None) is at.node):
            self.load.holds_weights = True
        if name in _PROOFS and _ESCAPED not in self.fields:
            return self._as_model(it).attribute(it, name, at)
        self.forget(it)
        return Unknown()

    def _move(self, it: Interpreter, name: str, call: Call) -> Loaded:
        """A model moves in place, and gives itself."""
        target, moved = read_target(it, name, call), Loaded(self.load, is_moved=True)
        device = learned(self, _DEVICE) if target.device is None else None
        if target.device is not None and not target.is_vague and not it.is_conditional:
            device = process.if_present(it, process.resolve(it, target.device).from_(Origin(How.PLACED, call.at)))
        for value in (self, moved) if device or _DEVICE in self.fields else ():
            it.heap.write(value, _DEVICE, Learned(device))
        return moved

    def call(self, it: Interpreter, call: Call) -> Value:
        self.load.holds_weights = True
        return it.unknown_call(call) if _ESCAPED in self.fields else self._as_model(it).call(it, call)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        """`if cuda: model = model.cuda()`."""
        is_same = isinstance(other, Loaded) and other.load is self.load and not self.fields and not other.fields
        return Loaded(self.load, is_moved=True) if is_same else super().merge(it, other, guard)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        return Loaded(self.load)

    def unpack(self, it: Interpreter, count: int, at: Place) -> Sequence[Value]:
        return [Loaded(self.load) for _ in range(count)]

    def forget(self, it: Interpreter) -> Iterable[Value]:
        it.heap.write(self, _ESCAPED, TRUE)
        return ()

    def _as_model(self, it: Interpreter) -> Instance:
        at = self.load.call.at
        model = Instance(REGISTRY.classes[LOADED_MODULE], at)
        weights = Tensor(unknown_facts().but(device=learned(self, _DEVICE) or UNKNOWN), at, is_parameter=True)
        weights.make_leaf(it, at, assumed="weights")
        model.types = None
        model.fields.update({"<weights>": weights, "training": Plain("bool"), OPEN: TRUE})
        it.heap.write(self, _MODEL, Learned(model))
        return model


@method("__getattr__", owner=LOADED_MODULE)
def _part(it: Interpreter, model: Instance, call: Call) -> Value:
    return Unknown()


@method("forward", owner=LOADED_MODULE)
def _forward(it: Interpreter, model: Instance, call: Call) -> Value:
    """The output may as well be a tuple or a dict of tensors, so only its graph and its device are claimed."""
    placed = next((weight.facts.device for weight in members.parameters(model)), UNKNOWN)
    device = as_followed(placed) if placed.how is How.PLACED and not placed.is_cpu else UNKNOWN
    named = call.at.to(call.at.node.func) if isinstance(call.at.node, ast.Call) else model.at
    meet_weights(it, call.without_receiver(), device, named)
    it.forget(*call.without_receiver().values())
    grad = autograd.derived(it, "forward", call.at, [weight.grad for weight in members.parameters(model)], True)
    if not grad.requires:
        return somewhere(it, call.at, device) if device.follows else Unknown()
    output = unknown_tensor(call.at, grad=grad, device=device)
    output.types = None
    return output
