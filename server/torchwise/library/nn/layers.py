"""torch's own layers, built from the table's options and weights."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from torchwise.engine.calls import Call
from torchwise.engine.classes import Class, NativeClass
from torchwise.engine.conditions import condition_of
from torchwise.engine.heap import Learned
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import NONE, Const, Number
from torchwise.engine.sequences import Tuple
from torchwise.engine.sizes import floor_divide
from torchwise.engine.values import Unknown, Value, is_none
from torchwise.library import process, table
from torchwise.library.facts import device as devices
from torchwise.library.facts import dtypes, graph, layout
from torchwise.library.facts.device import Device, How
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.hints import as_tensor
from torchwise.library.methods import method
from torchwise.library.nn.members import MODULE_CLASS, Stored, parameters
from torchwise.library.nn.packing import PackedSequence, like
from torchwise.library.ops.apply import apply_layer
from torchwise.library.ops.factories import create, device_for
from torchwise.library.ops.op import Op, Operand
from torchwise.library.ops.sizes import dimension, shape_from
from torchwise.library.registry import REGISTRY, function
from torchwise.library.shapes.base import RULES
from torchwise.library.tensor import Facts, Tensor, unknown_tensor

BUILT = ("built",)
"""The field that holds the call which configured a layer."""
_SPECIAL_NAMES = {
    "BCELoss": "binary_cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
    "CrossEntropyLoss": "cross_entropy",
}
_STEPS_OF_FORWARD = ("_conv_forward", "_check_input_dim", "_output_padding", "check_forward_args", "check_input")
"""A subclass that replaces one of these may take and give other shapes."""
_SPREAD_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "output_padding")


@cache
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
        "bilinear": ("out_features", "in1_features", "in2_features") if name == "weight" else ("out_features",),
    }.get(kind, ("num_features",) if "num_features" in op.args else None)
    if options is None and (given := op.given("normalized_shape")):
        return shape_from(op.it, given)
    return Shape.unknown(has_dimensions=True) if options is None else Shape.of(op.size(option) for option in options)


def _held(api: str) -> Mapping[str, str]:
    """The weights that the layer may have. An instance norm has none by default, and a batch norm's on request."""
    return table.layer_weights(api.replace("InstanceNorm", "BatchNorm"))


def _has_weight(op: Op, name: str, kind: str) -> bool | None:
    flags = ["track_running_stats"] if kind == "buffer" else ["affine", "elementwise_affine"]
    if kind != "buffer" and "bias" in name:
        flags.append("bias")
    truths = {op.flag(flag) for flag in flags if flag in op.args}
    return False if False in truths else None if None in truths else True


def _store_options(op: Op, layer: Instance) -> None:
    for name, value in op.args.items():
        is_one_number = isinstance(value, Const | Number) and value.kind == "int"
        if op.name.startswith("conv") and name in _SPREAD_OPTIONS and is_one_number:
            value = Tuple([value] * int(op.name[-2]))
        if name in ("weight", "pos_weight") and not is_none(value):
            value = as_tensor(op.it, value) or value
            op.it.heap.write(layer, ("stored", name), Stored(op.at, is_buffer=True))
        is_flag_of_weight = name == "bias" and name in _held(op.api)  # storing it would list the bias first
        if name not in ("device", "dtype") and not is_flag_of_weight:
            op.it.heap.write(layer, name, value)


def _placement(op: Op) -> tuple[Device, str | None]:
    """The device and dtype of new weights. An encoder or decoder copies those of the layer that it repeats."""
    model = op.given("encoder_layer", "decoder_layer", "custom_encoder", "custom_decoder")
    if model is not None:
        copied = next(iter(parameters(model)), None) if isinstance(model, Instance) else None
        return (copied.facts.device, copied.facts.dtype) if copied else (devices.UNKNOWN, None)
    given = op.given("dtype")
    dtype = process.default_dtype(op.it) if given is None else dtypes.named(given)
    return device_for(op.it, op.call, op.api, how=How.WEIGHTS), dtype


def _add_weights(op: Op, layer: Instance) -> None:
    it, (device, dtype) = op.it, _placement(op)
    is_sized_later = "Lazy" in op.api or op.given("_weight") is not None
    for name, kind in _held(op.api).items():
        exists = _has_weight(op, name, kind)
        if exists is False:
            it.heap.write(layer, name, NONE)
            continue
        shape = Shape.unknown(has_dimensions=True) if is_sized_later else _weight_shape(op, name)
        own_dtype = "int64" if name == "num_batches_tracked" else dtype
        facts = Facts(device, own_dtype, shape, layout.CONTIGUOUS, Memory.new(), graph.NO_GRAD, op.at)
        tensor = Tensor(facts, op.at, is_parameter=kind == "parameter")
        if not tensor.is_parameter:
            it.heap.write(layer, ("stored", name), Stored(op.at, is_buffer=True))
        elif op.constant_or_none("_freeze") is not True:
            tensor.make_leaf(it, op.at)
        may_be_none = exists is None and name == "bias"
        it.heap.write(layer, name, tensor.join(it, NONE, (object(), True)) if may_be_none else tensor)


def build_layer(it: Interpreter, layer: Instance, call: Call, api: str) -> Value:
    options = {
        name: call.arg(position, name, default=Unknown() if default is ... else Const(default))
        for position, (name, default) in enumerate((table.layer_options(api) or {}).items(), 1)
    }
    it.heap.write(layer, BUILT, Learned(call))
    op = Op(it, _functional_name(api), api, call, options)
    _store_options(op, layer)
    if _held(api):
        _add_weights(op, layer)
    return NONE


def _role(name: str) -> str:
    """The table's name for one of a layer's tensors."""
    if name.startswith(("running", "pos_")):
        return name
    return "bias" if "bias" in name else "weight"


def _weights(it: Interpreter, layer: Instance, call: Call, api: str) -> Sequence[Operand]:
    if any(isinstance(layer.fields.get(name), Unknown) for name in _held(api) if "weight" in name):
        return [Operand("weight", unknown_tensor(call.at))]
    names = [name for name in dict.fromkeys([*_held(api), "weight", "pos_weight"]) if name != "num_batches_tracked"]
    found = [(name, as_tensor(it, layer.fields.get(name), is_required=False)) for name in names]
    return [Operand(_role(name), tensor) for name, tensor in found if tensor is not None]


def run_layer(it: Interpreter, layer: Instance, call: Call, api: str) -> Value:
    given, name = call.arg(1, "input"), _functional_name(api)
    if api == "torch.nn.Identity":
        return given
    if isinstance(layer.cls, Class) and any(layer.cls.lookup(it, step) for step in _STEPS_OF_FORWARD):
        return it.registry.assumptions.foreign_call(it, call.without_receiver())
    weights, call = _weights(it, layer, call, api), call.without_receiver()
    if not isinstance(given, PackedSequence) or name not in ("rnn", "gru", "lstm") or not call.args:
        return apply_layer(it, layer, api, name, call, weights)
    is_batch_first = condition_of(it, layer.fields.get("batch_first", Unknown())).truth
    padded = like(it, given.data, given.data.at, given.padded_shape(is_batch_first))
    sources = [(padded if value is given else value, node) for value, node in call.sources]
    unpacked = replace(call, args=[padded, *call.args[1:]], sources=sources)
    result = apply_layer(it, layer, api, name, unpacked, weights)
    output, state = result.unpack(it, 2, call.at)
    if not isinstance(output, Tensor):
        return result
    return Tuple((replace(given, data=output, features=output.shape.size(-1)), state))


@function("torch.nn.Transformer.generate_square_subsequent_mask")
def _causal_mask(it: Interpreter, call: Call) -> Value:
    if call.args and isinstance(call.args[0], Instance):
        call = call.without_receiver()
    named = dict(zip(("sz", "device", "dtype"), call.args, strict=False))
    call = replace(call, kwargs={**named, **call.kwargs})
    size, device = dimension(call.arg(None, "sz")), device_for(it, call, "generate_square_subsequent_mask")
    return create(it, call, device, process.default_dtype(it), Shape((size, size)))


def _layer_class(api: str) -> NativeClass | None:
    options = table.layer_options(api) if api.startswith("torch.nn.") else None
    if options is None:
        return None
    method("__init__", owner=api)(lambda it, layer, call: build_layer(it, layer, call, api))
    method("forward", owner=api)(lambda it, layer, call: run_layer(it, layer, call, api))
    return NativeClass(
        api, MODULE_CLASS, lambda name, value: value.is_parameter if isinstance(value, Tensor) else name in options
    )


REGISTRY.class_finders.append(_layer_class)
