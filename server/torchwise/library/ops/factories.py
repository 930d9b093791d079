"""Making tensors from sizes, from data, or after another tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from torchwise.engine.conditions import condition_of
from torchwise.engine.containers import Ordered, Range, leaves
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import FALSE, Call, Const, Model, Number, Plain, Unknown, Value, constant, is_none
from torchwise.library import autograd, process
from torchwise.library.devices import device_of
from torchwise.library.events import FromNumpy
from torchwise.library.facts import dtypes, graph
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.device import CPU, UNKNOWN, Device, How, Origin
from torchwise.library.facts.graph import Cut, Grad
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor, hint
from torchwise.library.numpy.array import Array, as_array
from torchwise.library.ops.data import data_dtype, data_shape
from torchwise.library.ops.moves import SAME, converted, placed
from torchwise.library.ops.scalars import Scalar
from torchwise.library.ops.sizes import ShapeValue, shape_from
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function
from torchwise.library.tensor import Facts, Tensor


def option(call: Call, name: str) -> Value | None:
    value = call.kwargs.get(name)
    return None if is_none(value) else value


def _hides_options(call: Call) -> bool:
    return call.partial and (
        call.spread is None or any(keyword.arg is None for keyword in getattr(call.at.node, "keywords", ()))
    )


def device_for(
    it: Interpreter, call: Call, name: str, inherited: Device | None = None, how: How = How.FACTORY
) -> Device:
    asked = option(call, "device")
    if asked is not None:
        return placed(it, call, None, device_of(it, asked, call.source(asked)))
    if _hides_options(call) or option(call, "out"):
        return UNKNOWN
    default = inherited or process.default_device(it)
    return default.from_(Origin(how, call.at, name)) if default is CPU else process.resolve(it, default)


def create(
    it: Interpreter, call: Call, device: Device, dtype: str | None, shape: Shape, grad: Grad = graph.NO_GRAD
) -> Tensor:
    if option(call, "dtype") is not None or _hides_options(call):
        dtype = dtypes.named(option(call, "dtype"))
    layout = layouts.UNKNOWN if "memory_format" in call.kwargs else layouts.CONTIGUOUS
    return flagged(it, call, Tensor(Facts(device, dtype, shape, layout, Memory.new(), grad, call.at), call.at))


def flagged(it: Interpreter, call: Call, tensor: Tensor) -> Tensor:
    requires = None if _hides_options(call) else condition_of(it, call.kwargs.get("requires_grad", FALSE)).truth
    if requires:
        tensor.make_leaf(it, call.at)
    elif requires is None:
        tensor.change(it, grad=graph.UNKNOWN)
    return tensor


def _filled(it: Interpreter, value: Value | None) -> str | None:
    kind = dtypes.SCALARS.get(value.kind or "") if isinstance(value, Plain) else None
    return process.default_dtype(it) if kind == dtypes.SOME_FLOAT else kind


def _sizes(it: Interpreter, call: Call, skip: int = 0) -> Shape:
    return shape_from(it, call.kwargs["size"]) if "size" in call.kwargs else shape_from(it, call, skip)


def _length(value: Value | None) -> Size:
    size = size_of(value)
    return fresh() if size is None else size


def _arange(it: Interpreter, call: Call) -> tuple[Shape, str | None]:
    bounds = [value for value in (*call.args, *(call.kwargs.get(name) for name in ("start", "end", "step"))) if value]
    kinds = {_filled(it, value) for value in bounds}
    dtype = next((kind for kind in kinds if dtypes.is_float(kind)), None if None in kinds else "int64")
    numbers = [constant(value) for value in bounds]
    if call.partial or "step" in call.kwargs and len(bounds) < 3:
        return Shape.of_rank(1), dtype
    if (
        bounds
        and all(isinstance(number, int | float) and float(number).is_integer() for number in numbers)
        and numbers[2:] != [0]
    ):
        start, end, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
        return Shape((max(0, math.ceil((end - start) / step)),)), dtype
    return Shape(
        (_length(bounds[-1]) - (_length(bounds[0]) if len(bounds) == 2 else 0) if len(bounds) in (1, 2) else fresh(),)
    ), dtype


Recipe = Callable[[Interpreter, Call], tuple[Shape, str | None]]
_FROM_SIZES: dict[str, Recipe] = {
    **dict.fromkeys(
        ("zeros", "ones", "empty", "rand", "randn"), lambda it, call: (_sizes(it, call), process.default_dtype(it))
    ),
    "full": lambda it, call: (shape_from(it, call.arg(0, "size")), _filled(it, call.get(1, "fill_value"))),
    "randint": lambda it, call: (
        shape_from(it, call.kwargs.get("size") or call.arg(len(call.args) - 1 if call.args else None)),
        "int64",
    ),
    "randperm": lambda it, call: (Shape((_length(call.get(0, "n")),)), "int64"),
    "arange": _arange,
    "eye": lambda it, call: (
        Shape((_length(call.get(0, "n")), _length(call.get(1, "m") or call.get(0, "n")))),
        process.default_dtype(it),
    ),
    **dict.fromkeys(
        ("linspace", "logspace"), lambda it, call: (Shape((_length(call.get(2, "steps")),)), process.default_dtype(it))
    ),
    **dict.fromkeys(("tril_indices", "triu_indices"), lambda it, call: (Shape((2, fresh())), "int64")),
    **dict.fromkeys(
        (
            "range",
            "hann_window",
            "hamming_window",
            "blackman_window",
            "bartlett_window",
            "kaiser_window",
            "fft.fftfreq",
            "fft.rfftfreq",
        ),
        lambda it, call: (Shape.of_rank(1), process.default_dtype(it)),
    ),
}


def _from_sizes(name: str, recipe: Recipe) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        shape, dtype = recipe(it, call)
        return create(it, call, device_for(it, call, f"torch.{name}"), dtype, shape)

    return make


def _like(name: str) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        model = as_tensor(it, call.arg(0, "input"))
        if model is None:
            return Unknown()
        facts = model.facts
        tensor = create(it, call, device_for(it, call, name, facts.device), facts.dtype, facts.shape)
        if tensor.facts.layout.is_contiguous:
            tensor.change(it, layout=layouts.elementwise(facts.shape, [(facts.shape, facts.layout)]))
        return tensor

    return make


def _new(name: str) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        model = as_tensor(it, call.arg(0))
        if model is None:
            return Unknown()
        if name in ("new_tensor", "new"):
            shape = data_shape(it, call.arg(1, "data")) if name == "new_tensor" else Shape.unknown()
        else:
            shape = shape_from(it, call.arg(1, "size")) if name == "new_full" else _sizes(it, call, 1)
        return create(it, call, device_for(it, call, name, model.facts.device), model.facts.dtype, shape)

    return make


for _name, _recipe in _FROM_SIZES.items():
    function(f"torch.{_name}")(_from_sizes(_name, _recipe))
for _name in ("zeros", "ones", "empty", "full", "rand", "randn", "randint"):
    function(f"torch.{_name}_like")(_like(f"torch.{_name}_like"))
for _name in ("new_zeros", "new_ones", "new_empty", "new_full", "new_tensor", "new"):
    function(f"torch.Tensor.{_name}")(_new(_name))


@function("torch.normal")
def _normal(it: Interpreter, call: Call) -> Value:
    size = call.get(2, "size")
    if size is None:
        return Unknown()
    return create(it, call, device_for(it, call, "torch.normal"), process.default_dtype(it), shape_from(it, size))


def _lost_graph(call: Call, data: Value, name: str) -> Grad:
    for leaf in leaves(data):
        if isinstance(leaf, Tensor) and (leaf.grad.requires or leaf.grad.cut):
            return Grad(
                False, cut=Cut(call.at, name, is_of_list=leaf is not data) if leaf.grad.requires else leaf.grad.cut
            )
        if isinstance(leaf, Scalar | Array) and leaf.cut:
            return Grad(False, cut=leaf.cut)
    return graph.NO_GRAD


def _may_be_tensor(it: Interpreter, data: Value) -> bool:
    if isinstance(data, Symbolic):
        return not hint(it, data).is_plain
    return not isinstance(data, Plain | Ordered | Range | Array | Foreign | ShapeValue)


@function("torch.tensor")
def _tensor(it: Interpreter, call: Call) -> Value:
    data = call.arg(0, "data")
    if isinstance(data, Array):
        it.emit(FromNumpy(data, call, "`torch.tensor`"))
    inherited = (
        data.facts.device
        if isinstance(data, Tensor)
        else UNKNOWN
        if isinstance(data, Unknown) and not isinstance(data, Foreign)
        else None
    )
    if isinstance(data, Symbolic) and hint(it, data).is_array:
        inherited = UNKNOWN
    device = device_for(it, call, "torch.tensor", inherited)
    tensor = create(
        it, call, device, data_dtype(it, data), data_shape(it, data), _lost_graph(call, data, "torch.tensor")
    )
    if not isinstance(data, Plain | Ordered | Range):
        tensor.change(it, layout=layouts.UNKNOWN)
    return tensor


def _sharing(it: Interpreter, call: Call, array: Array, name: str, device: Device) -> Tensor:
    it.emit(FromNumpy(array, call, f"`{name}`"))
    layout = layouts.CONTIGUOUS if array.is_contiguous else layouts.UNKNOWN
    shape = array.shape if array.shape.rest is None or array.shape.dims else Shape.unknown(has_dimensions=True)
    memory = array.memory._replace(bridge=call.at)
    return Tensor(
        Facts(device, array.dtype, shape, layout, memory, Grad(False, cut=array.cut), array.dtype_at or call.at),
        call.at,
    )


@function("torch.from_numpy")
def _from_numpy(it: Interpreter, call: Call) -> Value:
    device = CPU.from_(Origin(How.HOST, call.at, "torch.from_numpy"))
    return _sharing(it, call, as_array(it, call.arg(0), call.at), "torch.from_numpy", device)


@function("torch.as_tensor", "torch.asarray")
def _as_tensor(it: Interpreter, call: Call) -> Value:
    data, dtype, asked = call.arg(0, "data", "obj"), call.get(1, "dtype"), call.get(2, "device")
    call = Call(
        call.at,
        call.args,
        {**call.kwargs, **({"dtype": dtype} if dtype else {}), **({"device": asked} if asked else {})},
        call.partial,
        call.sources,
    )
    if isinstance(data, Array):
        data = _sharing(it, call, data, "torch.as_tensor", CPU.from_(Origin(How.FACTORY, call.at, "torch.as_tensor")))
        device = device_for(it, call, "torch.as_tensor")
    elif isinstance(data, Tensor):
        device = device_for(
            it, call, "torch.as_tensor", data.facts.device if process.default_device(it) is CPU else UNKNOWN
        )
    elif _may_be_tensor(it, data):
        return create(it, call, device_for(it, call, "", UNKNOWN), None, Shape.unknown(), graph.UNKNOWN)
    else:
        return _tensor(it, call)
    return converted(
        it, data, call, device, SAME if option(call, "dtype") is None else dtypes.named(dtype), "copy" in call.kwargs
    )


def _legacy(name: str, dtype: str | None) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        data = call.get(0)
        if ".cuda." in name:
            device = placed(it, call, None, Device("cuda"))
        else:
            device = device_for(it, call, name, CPU if dtype else None, How.HOST)
        kind = dtype or process.default_dtype(it)
        if isinstance(data, Tensor):
            return Tensor(
                data.facts.but(
                    device=data.facts.device if dtype is None else device, memory=Memory.new(), grad=graph.UNKNOWN
                ),
                call.at,
            )
        if isinstance(data, Array):
            shared = _sharing(it, call, data, name, device)
            return (
                shared
                if data.dtype == kind and device.is_cpu
                else Tensor(shared.facts.but(dtype=kind, dtype_at=call.at, memory=Memory.new()), call.at)
            )
        if data is None and not call.partial:
            shape = Shape((0,))
        elif len(call.args) == 1 and not isinstance(data, Const | Number | ShapeValue):
            shape = data_shape(it, call.args[0])
            shape = shape if shape.has_dimensions else Shape.unknown(has_dimensions=True)
        else:
            shape = shape_from(it, call)
        return create(it, call, device, kind, shape, _lost_graph(call, data or Unknown(), name))

    return make


function("torch.Tensor")(_legacy("torch.Tensor", None))
for _name, _dtype in dtypes.LEGACY.items():
    for _api in (f"torch.{_name}", f"torch.cuda.{_name}"):
        function(_api)(_legacy(_api, _dtype))


@function("torch.nn.Parameter")
def _parameter(it: Interpreter, call: Call) -> Value:
    data = as_tensor(it, call.arg(0, "data"))
    facts = data.facts if data else Facts(UNKNOWN, None, Shape.unknown(), layouts.UNKNOWN, Memory.new(), graph.UNKNOWN)
    device = facts.device.from_(Origin(How.WEIGHTS, call.at)) if facts.device.is_cpu else facts.device
    parameter = Tensor(facts.but(device=device, memory=Memory.new(), grad=graph.NO_GRAD), call.at, is_parameter=True)
    wanted = call.arg(1, "requires_grad", default=Const(True))
    return flagged(it, Call(call.at, [], {"requires_grad": wanted}), parameter)


@function("torch.autograd.Variable")
def _variable(it: Interpreter, call: Call) -> Value:
    data = as_tensor(it, call.arg(0, "data"))
    if data is None:
        return Unknown()
    return flagged(it, call, Tensor(data.facts.but(grad=autograd.cut(data.grad, "Variable", call.at)), call.at))
