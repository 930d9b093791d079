"""torch's own layers, built from the table's options and weights."""

from __future__ import annotations

import re
from collections.abc import Sequence

from torchwise.engine.classes import Instance, NativeClass
from torchwise.engine.conditions import condition_of
from torchwise.engine.containers import Tuple
from torchwise.engine.heap import Learned
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.sizes import floor_divide
from torchwise.engine.values import NONE, Call, Const, Number, Unknown, Value, boolean, constant, is_none
from torchwise.library import process, table
from torchwise.library.facts import dtypes, graph, layout
from torchwise.library.facts.device import How
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.hints import as_tensor
from torchwise.library.nn.members import MODULE_CLASS, Stored
from torchwise.library.nn.module import method
from torchwise.library.ops.apply import apply_layer
from torchwise.library.ops.factories import device_for
from torchwise.library.ops.op import Op, Operand
from torchwise.library.ops.sizes import shape_from
from torchwise.library.registry import REGISTRY
from torchwise.library.shapes.base import RULES
from torchwise.library.tensor import Facts, Tensor, unknown_tensor

BUILT = ("built",)
"""The field that holds the call which configured a layer."""
_SPECIAL_NAMES = {
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "cross_entropy",
}
_SPREAD_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "output_padding")


def _functional_name(api: str) -> str:
    name = api.rpartition(".")[2]
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    return _SPECIAL_NAMES.get(name) or (words if words in RULES else name.lower())


def _weight_shape(op: Op, name: str) -> Shape:
    kind = op.name
    if name == "num_batches_tracked":
        return SCALAR
    if kind.startswith("conv"):
        inner, outer = op.size("in_channels"), op.size("out_channels")
        rows, columns = (inner, outer) if "transpose" in kind else (outer, inner)
        kernel = op.sizes("kernel_size", count=int(kind[-2]))
        return Shape((rows, floor_divide(columns, op.size("groups")), *kernel) if name == "weight" else (outer,))
    options = {
        "linear": ("out_features", "in_features") if name == "weight" else ("out_features",),
        "embedding": ("num_embeddings", "embedding_dim"),
        "embedding_bag": ("num_embeddings", "embedding_dim"),
        "group_norm": ("num_channels",),
    }.get(kind, ("num_features",) if "num_features" in op.args else None)
    if options is None and (given := op.given("normalized_shape")):
        return shape_from(op.it, given)
    return Shape.unknown(has_dimensions=True) if options is None else Shape.of(op.size(option) for option in options)


def _has_weight(it: Interpreter, options: dict[str, Value], name: str, kind: str) -> bool | None:
    flags = (
        ["track_running_stats"]
        if kind == "buffer"
        else ["affine", "elementwise_affine", *(["bias"] if "bias" in name else [])]
    )
    truths = {condition_of(it, options[flag]).truth for flag in flags if flag in options}
    return False if False in truths else None if None in truths else True


def build_layer(it: Interpreter, layer: Instance, call: Call, api: str) -> Value:
    defaults = table.layer_options(api) or {}
    options = {
        name: call.arg(position + 1, name, default=Unknown() if default is ... else Const(default))
        for position, (name, default) in enumerate(defaults.items())
    }
    it.heap.write(layer, BUILT, Learned(call))
    op = Op(it, _functional_name(api), api, call, options)
    for name, value in options.items():
        if (
            op.name.startswith("conv")
            and name in _SPREAD_OPTIONS
            and isinstance(value, Const | Number)
            and value.kind == "int"
        ):
            value = Tuple([value] * int(op.name[-2]))
        if name in ("weight", "pos_weight") and not is_none(value):
            value = as_tensor(it, value) or value
            it.heap.write(layer, ("stored", name), Stored(call.at, is_buffer=True))
        if name not in ("device", "dtype"):
            it.heap.write(layer, name, value)
    weights = table.layer_weights(api)
    device = device_for(it, call, api, how=How.WEIGHTS) if weights else None
    given = options.get("dtype", NONE)
    dtype = process.default_dtype(it) if is_none(given) else dtypes.named(given)
    is_lazy = "Lazy" in api or not is_none(options.get("_weight", NONE))
    for name, kind in weights.items():
        exists = _has_weight(it, options, name, kind)
        if exists is False or device is None:
            it.heap.write(layer, name, NONE)
            continue
        shape = Shape.unknown(has_dimensions=True) if is_lazy else _weight_shape(op, name)
        facts = Facts(
            device,
            "int64" if shape is SCALAR else dtype,
            shape,
            layout.CONTIGUOUS,
            Memory.new(),
            graph.NO_GRAD,
            call.at,
        )
        tensor = Tensor(facts, call.at, is_parameter=kind == "parameter")
        if tensor.is_parameter:
            tensor.make_leaf(it, call.at)
        else:
            it.heap.write(layer, ("stored", name), Stored(call.at, is_buffer=True))
        it.heap.write(layer, name, tensor if exists or name != "bias" else tensor.join(it, NONE, (object(), True)))
    return NONE


def _weights(it: Interpreter, layer: Instance, api: str) -> Sequence[Operand]:
    names = [*table.layer_weights(api), "weight", "pos_weight"]
    found = {
        name: as_tensor(it, layer.fields.get(name), is_required=False)
        for name in names
        if name != "num_batches_tracked"
    }
    roles = {
        name: name if name.startswith(("running", "pos_")) else "bias" if "bias" in name else "weight" for name in found
    }
    return [Operand(roles[name], tensor) for name, tensor in found.items() if tensor is not None]


def run_layer(it: Interpreter, layer: Instance, call: Call, api: str) -> Value:
    if api == "torch.nn.Identity":
        return call.arg(1, "input")
    weights = _weights(it, layer, api)
    if any(isinstance(layer.fields.get(name), Unknown) for name in table.layer_weights(api) if "weight" in name):
        weights = [Operand("weight", unknown_tensor(call.at))]
    return apply_layer(it, layer, api, _functional_name(api), call.without_receiver(), weights)


def _layer_class(api: str) -> NativeClass | None:
    if not api.startswith("torch.nn.") or table.layer_options(api) is None:
        return None
    method("__init__", owner=api)(lambda it, layer, call: build_layer(it, layer, call, api))
    method("forward", owner=api)(lambda it, layer, call: run_layer(it, layer, call, api))
    method("__keeps__", owner=api)(lambda it, layer, call: _keeps(layer, constant(call.args[1]), api))
    return NativeClass(api, MODULE_CLASS)


def _keeps(layer: Instance, name: str, api: str) -> Value:
    value = layer.fields[name]
    return boolean(value.is_parameter if isinstance(value, Tensor) else name in (table.layer_options(api) or ()))


REGISTRY.class_finders.append(_layer_class)
