"""Functions that run a model on an example input."""

from __future__ import annotations

from torchwise.engine.calls import Call, Model
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sequences import Tuple
from torchwise.engine.values import Unknown, Value
from torchwise.library.registry import REGISTRY, function

REGISTRY.packages["thop"] = lambda name: None


def _running(*names: str) -> Model:
    def run(it: Interpreter, call: Call) -> Value:
        model, inputs = call.arg(0, "model", "func"), call.arg(1, *names)
        items = inputs.items if isinstance(inputs, Tuple) else None
        outer, it.contexts = it.contexts, {**it.contexts, "opaque": True}
        try:
            model.call(it, call.with_args(*items.values) if items and items.exact else call.with_args(inputs))
        finally:
            it.contexts = outer
        return Unknown()

    return run


function("torch.jit.trace")(_running("example_inputs"))
function("torch.onnx.export", "torch.export.export")(_running("args"))
function("thop.profile")(_running("inputs"))
