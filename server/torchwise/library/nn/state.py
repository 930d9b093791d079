"""`state_dict()`, whose tensors are the module's own."""

from __future__ import annotations

from torchwise.engine.classes import Instance
from torchwise.engine.containers import List, Tuple, leaves
from torchwise.engine.heap import now
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import NONE, Builtin, Call, Items, Plain, Unknown, Value
from torchwise.library.events import SnapshotUsed
from torchwise.library.facts import graph
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.nn import members
from torchwise.library.nn.module import method
from torchwise.library.optim import note_step
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor


class StateDict(Value):
    types = ("collections.OrderedDict", "builtins.dict")

    def __init__(self, it: Interpreter, module: Value, at: Place) -> None:
        self.module = module
        self.at = at
        self.time = now()
        self.loop = it.loops[0] if it.loops and it.is_conditional else None
        """The loop on only some of whose turns it is taken, as the best so far is."""

    def _values(self, at: Place) -> list[Value]:
        found = members.tensors(self.module) if isinstance(self.module, Instance) else ()
        kept = [member.tensor for member in found if member.tensor.is_parameter or members.is_buffer(member)]
        by_dtype = {tensor.facts.dtype: tensor for tensor in kept}
        return [
            Tensor(tensor.facts.but(shape=Shape.unknown(), memory=Memory.new(), grad=graph.NO_GRAD), at)
            for tensor in by_dtype.values()
        ] or [Unknown()]

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "copy":
            return Builtin(lambda it, call: self)
        if name not in ("items", "values"):
            return Builtin(lambda it, call: Unknown())
        values = [Tuple((Plain("str"), value)) if name == "items" else value for value in self._values(at)]
        return Builtin(lambda it, call: List(Items(tuple(values), exact=False), at))


def _use(it: Interpreter, given: Value, call: Call) -> Value:
    for leaf in leaves(given.current(it)):
        if isinstance(leaf, StateDict):
            it.emit(SnapshotUsed(leaf, call))
    return Unknown()


method("state_dict")(lambda it, module, call: StateDict(it, module, call.at))
method("load_state_dict")(lambda it, module, call: _use(it, call.arg(1, "state_dict"), call))
function("torch.save")(lambda it, call: _use(it, call.arg(0, "obj"), call))


def symbolic_module_call(it: Interpreter, receiver: Symbolic, name: str, call: Call) -> Value | None:
    """The methods that show an argument to be a module or an optimizer."""
    if name == "state_dict":
        return StateDict(it, receiver, call.at)
    if name == "load_state_dict":
        return _use(it, call.arg(0, "state_dict"), call)
    if name in ("eval", "train") and len(call.values()) <= (name == "train"):
        return receiver
    if name == "step" and not call.values():
        note_step(it, call)
    return NONE if name == "zero_grad" else None
