"""Making tensors from sizes, or after another tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from torchwise.engine.calls import Call, Model
from torchwise.engine.conditions import condition_of
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import FALSE, Const, Plain, constant
from torchwise.engine.sizes import fresh
from torchwise.engine.values import Unknown, Value, is_none
from torchwise.library import process
from torchwise.library.devices import device_of
from torchwise.library.facts import dtypes, graph
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.device import CPU, UNKNOWN, Device, How, Origin
from torchwise.library.facts.graph import Grad
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.hints import as_tensor
from torchwise.library.ops.apply import apply
from torchwise.library.ops.data import data_shape, note_integers
from torchwise.library.ops.moves import placed
from torchwise.library.ops.sizes import dimension, shape_from
from torchwise.library.registry import function
from torchwise.library.tensor import Facts, Tensor, unknown_facts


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
    if option(call, "dtype") is not None or _hides_options(call) or option(call, "out"):
        dtype = dtypes.named(option(call, "dtype"))
    if isinstance(out := option(call, "out"), Tensor):
        out.redefine(it, shape=shape, layout=layouts.UNKNOWN)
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


def _arange(it: Interpreter, call: Call) -> tuple[Shape, str | None]:
    names = ("end",) if len(call.args) == 1 and "end" not in call.kwargs else ("start", "end", "step")
    given = {**dict(zip(names, call.args, strict=False)), **call.kwargs}
    start, end, step = (given.get(name, default) for name, default in _ARANGE_DEFAULTS.items())
    kinds = {_filled(it, value) for value in (start, end, step)}
    dtype = next((kind for kind in kinds if dtypes.is_float(kind)), None if None in kinds else "int64")
    first, last, gap = (constant(value) for value in (start, end, step))
    if call.partial:
        return Shape.of_rank(1), None
    if all(isinstance(number, int | float) and float(number).is_integer() for number in (first, last, gap)) and gap:
        return Shape((max(0, math.ceil((last - first) / gap)),)), dtype
    return Shape((dimension(end) - dimension(start) if gap == 1 else fresh(),)), dtype


def _ends(call: Call) -> list[int]:
    """The first and the last number of an `arange` whose bounds are written as integers, by position."""
    bounds = [constant(value) for value in call.args]
    is_plain = not call.partial and call.kwargs.keys().isdisjoint(_ARANGE_DEFAULTS) and 0 not in bounds[2:]
    numbers = range(*bounds) if is_plain and 0 < len(bounds) <= 3 and set(map(type, bounds)) == {int} else ()
    return [*numbers[:1], *numbers[-1:]]


def _floats(shape: Callable[[Interpreter, Call], Shape]) -> Recipe:
    return lambda it, call: (shape(it, call), process.default_dtype(it))


def _eye(it: Interpreter, call: Call) -> Shape:
    rows = dimension(call.get(0, "n"))
    return Shape((rows, rows if call.get(1, "m") is None else dimension(call.get(1, "m"))))


def _randint(it: Interpreter, call: Call) -> tuple[Shape, str | None]:
    size = call.kwargs.get("size") or (call.args[-1] if call.args and not call.partial else Unknown())
    return shape_from(it, size), "int64"


def _drawn_from(call: Call) -> range | None:
    written = call.args if "size" in call.kwargs else call.args[:-1]
    names = ("high",) if len(written) == 1 and "high" not in call.kwargs else ("low", "high")
    given = {**dict(zip(names, written, strict=False)), **call.kwargs}
    low, high = constant(given.get("low", Const(0))), constant(given.get("high"))
    return range(low, high) if type(low) is type(high) is int and not call.partial else None


Recipe = Callable[[Interpreter, Call], tuple[Shape, str | None]]
_ARANGE_DEFAULTS: dict[str, Value] = {"start": Const(0), "end": Unknown(), "step": Const(1)}
_WINDOWS = tuple(f"{name}_window" for name in ("hann", "hamming", "blackman", "bartlett", "kaiser"))
_FROM_SIZES: dict[str, Recipe] = {
    **dict.fromkeys(("zeros", "ones", "empty", "rand", "randn"), _floats(_sizes)),
    **dict.fromkeys(("linspace", "logspace"), _floats(lambda it, call: Shape((dimension(call.get(2, "steps")),)))),
    **dict.fromkeys(("range", "fft.fftfreq", "fft.rfftfreq", *_WINDOWS), _floats(lambda it, call: Shape.of_rank(1))),
    **dict.fromkeys(("tril_indices", "triu_indices"), lambda it, call: (Shape((2, fresh())), "int64")),
    "full": lambda it, call: (shape_from(it, call.arg(0, "size")), _filled(it, call.get(1, "fill_value"))),
    "randperm": lambda it, call: (Shape((dimension(call.get(0, "n")),)), "int64"),
    "randint": _randint,
    "arange": _arange,
    "eye": _floats(_eye),
}


def _from_sizes(name: str, recipe: Recipe) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        shape, dtype = recipe(it, call)
        tensor = create(it, call, device_for(it, call, f"torch.{name}"), dtype, shape)
        if recipe is _arange:
            note_integers(it, tensor, _ends(call))
        elif recipe is _randint:
            note_integers(it, tensor, _drawn_from(call))
        return tensor

    return make


def _like(name: str) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        model = as_tensor(it, call.arg(0, "input"))
        facts = model.facts if model else unknown_facts()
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
        if name == "new":
            shape = Shape.unknown(has_dimensions=all(isinstance(value, Plain) for value in call.args[1:]))
        elif name == "new_tensor":
            shape = data_shape(it, call.arg(1, "data"))
        else:
            shape = shape_from(it, call.arg(1, "size")) if name == "new_full" else _sizes(it, call, 1)
        tensor = create(it, call, device_for(it, call, name, model.facts.device), model.facts.dtype, shape)
        if name in ("new_tensor", "new"):  # a copy of a tensor keeps its strides
            tensor.change(it, layout=layouts.UNKNOWN, grad=graph.UNKNOWN if name == "new" else tensor.grad)
        return tensor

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
        has_tensor = isinstance(call.arg(0, "mean").current(it), Tensor)
        return apply(it, "torch.normal", call) if has_tensor else Unknown()
    return create(it, call, device_for(it, call, "torch.normal"), process.default_dtype(it), shape_from(it, size))
