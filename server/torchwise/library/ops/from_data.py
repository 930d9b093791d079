"""Making tensors from Python data, from arrays and from other tensors."""

from __future__ import annotations

import ast
from dataclasses import replace

from torchwise.engine.calls import Call, Model
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import TRUE, Const, Number, Plain
from torchwise.engine.sequences import Ordered, Range
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Unknown, Value, leaves
from torchwise.library import autograd, process
from torchwise.library.events import FromNumpy
from torchwise.library.facts import dtypes, graph
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.device import CPU, UNKNOWN, Device, How, Origin
from torchwise.library.facts.graph import Cut, Grad
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor, hint
from torchwise.library.numpy.array import Array, as_array
from torchwise.library.ops.data import data_dtype, data_shape, fill_from
from torchwise.library.ops.factories import create, device_for, flagged, option
from torchwise.library.ops.moves import SAME, converted, placed
from torchwise.library.ops.scalars import Scalar
from torchwise.library.ops.sizes import ShapeValue, Sizes, shape_from
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function
from torchwise.library.tensor import Facts, Tensor, unknown_facts

_NEVER_TENSORS = (Plain, Ordered, Range, Array, Foreign, ShapeValue)


def _lost_graph(call: Call, data: Value, name: str) -> Grad:
    for leaf in leaves(data):
        if isinstance(leaf, Tensor) and leaf.grad.requires:
            return Grad(False, cut=Cut(call.at, name, is_of_list=leaf is not data))
        cut = leaf.grad.cut if isinstance(leaf, Tensor) else leaf.cut if isinstance(leaf, Scalar | Array) else None
        if cut is not None:
            return Grad(False, cut=cut)
    return graph.NO_GRAD


def _inherited_device(it: Interpreter, data: Value) -> Device | None:
    """A copy of a tensor stays on its device. `None` leaves it to the default."""
    if isinstance(data, Tensor):
        return data.facts.device
    if isinstance(data, Symbolic):
        return UNKNOWN if hint(it, data).is_array else None
    if isinstance(data, Choice):
        return UNKNOWN if any(_inherited_device(it, option) for option in data.options()) else None
    is_likely_data = isinstance(data, Unknown) and not it.is_exhausted  # torch warns of a tensor
    return None if is_likely_data or isinstance(data, _NEVER_TENSORS) else UNKNOWN


def _given_as(it: Interpreter, data: Value) -> Origin | None:
    given = data.options() if isinstance(data, Choice) else [data]
    return next((hint(it, option).device.origin for option in given if isinstance(option, Symbolic)), None)


def _copied(it: Interpreter, call: Call, name: str) -> Value:
    data = call.arg(0, "data", "obj")
    if isinstance(data, Array):
        it.emit(FromNumpy(data, call, "`torch.tensor`"))
    device = device_for(it, call, name, _inherited_device(it, data))
    if device.origin and device.how is How.FACTORY and not isinstance(data, _NEVER_TENSORS):
        device = device.from_(replace(device.origin, is_guess=True, copy_of=_given_as(it, data)))
    grad = _lost_graph(call, data, "torch.tensor")
    tensor = create(it, call, device, data_dtype(it, data), data_shape(it, data), grad)
    if not isinstance(data, Plain | Ordered | Range):
        tensor.change(it, layout=data.layout if isinstance(data, Array) else layouts.UNKNOWN)
    if isinstance(data, Array) and data.dtype is None and not call.partial and "dtype" not in call.kwargs:
        tensor.change(it, dtype_at=data.dtype_at)
    fill_from(it, call, tensor, data)
    return tensor


function("torch.tensor")(lambda it, call: _copied(it, call, "torch.tensor"))


def _sharing(it: Interpreter, call: Call, array: Array, name: str, device: Device) -> Tensor:
    it.emit(FromNumpy(array, call, f"`{name}`"))
    shape = array.shape if array.shape.rest is None or array.shape.dims else Shape.unknown(has_dimensions=True)
    memory, grad = array.memory._replace(bridge=call.at), Grad(False, cut=array.cut)
    return Tensor(Facts(device, array.dtype, shape, array.layout, memory, grad, array.dtype_at or call.at), call.at)


@function("torch.from_numpy")
def _from_numpy(it: Interpreter, call: Call) -> Value:
    device = CPU.from_(Origin(How.HOST, call.at, "torch.from_numpy", copy_of=_given_as(it, call.arg(0))))
    return _sharing(it, call, as_array(it, call.arg(0), call.at), "torch.from_numpy", device)


def _is_host_data(it: Interpreter, data: Symbolic) -> bool:
    """A constructor's argument counts too, as modules are built before anything is moved."""
    is_option = isinstance(data.at.node, ast.arg) and getattr(data.at.statement.node, "name", "") == "__init__"
    known = hint(it, data)
    return known.is_plain or (is_option and data.parent is None and not known.device.follows and not known.is_array)


@function("torch.as_tensor", "torch.asarray")
def _as_tensor(it: Interpreter, call: Call) -> Value:
    name, data = "torch.as_tensor", call.arg(0, "data", "obj")
    call = replace(call, kwargs={**call.kwargs, **dict(zip(("dtype", "device"), call.args[1:], strict=False))})
    if isinstance(data, Array):
        data = _sharing(it, call, data, name, CPU.from_(Origin(How.FACTORY, call.at, name)))
        device = device_for(it, call, name)
    elif isinstance(data, Tensor):
        device = device_for(it, call, name, data.facts.device if process.default_device(it) is CPU else UNKNOWN)
    elif isinstance(data, _NEVER_TENSORS) or (isinstance(data, Symbolic) and _is_host_data(it, data)):
        return _copied(it, call, name)
    else:
        tensor = create(it, call, device_for(it, call, name, UNKNOWN), None, Shape.unknown(), graph.UNKNOWN)
        if not isinstance(data, Symbolic):
            tensor.change(it, layout=layouts.UNKNOWN)
        return tensor
    dtype = option(call, "dtype")
    return converted(it, data, call, device, SAME if dtype is None else dtypes.named(dtype), "copy" in call.kwargs)


def _legacy_shape(it: Interpreter, call: Call) -> Shape:
    """These constructors take sizes or data, and without either make an empty tensor."""
    if "size" in call.kwargs:
        return shape_from(it, call.kwargs["size"])
    if not call.args and not call.spread:
        return Shape.unknown(has_dimensions=True) if call.partial or call.kwargs.keys() - {"device"} else Shape((0,))
    if len(call.args) != 1 or isinstance(call.args[0], Const | Number | ShapeValue | Sizes):
        return shape_from(it, call)
    shape = data_shape(it, call.args[0])
    return shape if shape.has_dimensions else Shape.unknown(has_dimensions=True)


def _legacy(name: str, fixed_dtype: str | None) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        data, dtype = call.arg(0), fixed_dtype or process.default_dtype(it)
        if ".cuda." in name:
            device = placed(it, call, None, Device("cuda"))
        else:
            device = device_for(it, call, name, CPU if fixed_dtype else None, How.HOST)
        if isinstance(data, Tensor) and len(call.args) == 1:
            device = device if fixed_dtype else data.facts.device
            return Tensor(data.facts.but(device=device, memory=Memory.new(), grad=graph.UNKNOWN), call.at)
        if isinstance(data, Array):
            shared = _sharing(it, call, data, name, device)
            copy = shared.facts.but(dtype=dtype, dtype_at=call.at, memory=Memory.new())
            return shared if data.dtype == dtype and device.is_cpu else Tensor(copy, call.at)
        tensor = create(it, call, device, dtype, _legacy_shape(it, call), _lost_graph(call, data, name))
        if isinstance(data, Ordered) and not isinstance(data, Sizes):
            fill_from(it, call, tensor, data)
        return tensor

    return make


function("torch.Tensor")(_legacy("torch.Tensor", None))
for _name, _dtype in dtypes.LEGACY.items():
    for _api in (f"torch.{_name}", f"torch.cuda.{_name}"):
        function(_api)(_legacy(_api, _dtype))


@function("torch.nn.Parameter")
def _parameter(it: Interpreter, call: Call) -> Value:
    data = as_tensor(it, call.arg(0, "data"))
    facts = data.facts if data else unknown_facts()
    device = facts.device.from_(Origin(How.WEIGHTS, call.at)) if facts.device.is_cpu else facts.device
    parameter = Tensor(facts.but(device=device, memory=Memory.new(), grad=graph.NO_GRAD), call.at, is_parameter=True)
    wanted = call.arg(1, "requires_grad", default=TRUE)
    return flagged(it, Call(call.at, [], {"requires_grad": wanted}), parameter)


@function("torch.autograd.Variable")
def _variable(it: Interpreter, call: Call) -> Value:
    data = as_tensor(it, call.arg(0, "data"))
    if data is None:
        return Unknown()
    return flagged(it, call, Tensor(data.facts.but(grad=autograd.cut(data.grad, "Variable", call.at)), call.at))
