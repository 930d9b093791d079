"""Functions that run a model on an example input."""

from __future__ import annotations

from torchwise.engine.calls import Call, Model
from torchwise.engine.dicts import Dict
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sequences import Tuple
from torchwise.engine.values import Unknown, Value
from torchwise.library.hints import as_tensor
from torchwise.library.numpy.array import Array
from torchwise.library.registry import REGISTRY, function

REGISTRY.packages["thop"] = lambda name: None


def _with_example(it: Interpreter, call: Call, inputs: Value) -> Call:
    """A tuple holds the arguments, and a dict at its end may hold keywords."""
    if isinstance(inputs, Tuple) and inputs.items.exact and not any(isinstance(v, Dict) for v in inputs.items.values):
        given = call.with_args(*inputs.items.values)
    elif isinstance(inputs, Array) or as_tensor(it, inputs, is_required=False):
        given = call.with_args(inputs)
    else:
        return Call(call.at, [], partial=True)
    given.partial = call.partial or any("kwarg" in name for name in call.kwargs)
    return given


def _running(*names: str) -> Model:
    def run(it: Interpreter, call: Call) -> Value:
        model, inputs = call.arg(0, "model", "func"), call.arg(1, *names)
        outer, it.contexts = it.contexts, {**it.contexts, "opaque": True}
        try:
            model.call(it, _with_example(it, call, inputs.current(it)))
        finally:
            it.contexts = outer
        return Unknown()

    return run


function("torch.jit.trace")(_running("example_inputs"))
function("torch.onnx.export", "torch.export.export")(_running("args"))
function("thop.profile")(_running("inputs"))
