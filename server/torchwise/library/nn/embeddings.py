"""An embedding that is made from vectors at hand, and keeps their device and dtype."""

from __future__ import annotations

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.conditions import condition_of
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import TRUE, integer
from torchwise.engine.values import Value
from torchwise.library.facts import graph
from torchwise.library.hints import as_tensor
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor

_FROM_PRETRAINED = "torch.nn.Embedding.from_pretrained"
REGISTRY.class_methods.add(_FROM_PRETRAINED)


@function(_FROM_PRETRAINED)
def _from_vectors(it: Interpreter, call: Call) -> Value:
    cls, vectors = call.arg(0), as_tensor(it, call.get(1, "embeddings"))
    shape = vectors.shape.with_rank(2) if vectors else None
    if not isinstance(cls, NativeClass) or vectors is None or shape is None or call.partial or len(call.args) > 3:
        return it.unknown_call(call)
    options = {name: value for name, value in call.kwargs.items() if name not in ("embeddings", "freeze")}
    layer = cls.call(it, Call(call.at, [integer(size) for size in shape.dims], options))
    is_frozen = condition_of(it, call.arg(2, "freeze", default=TRUE)).truth
    facts = vectors.facts.but(shape=shape, grad=graph.UNKNOWN if is_frozen is None else graph.NO_GRAD)
    weight = Tensor(facts, call.at, is_parameter=True)
    if is_frozen is False:
        weight.make_leaf(it, call.at)
    if isinstance(layer, Instance):
        it.heap.write(layer, "weight", weight)
    return layer
