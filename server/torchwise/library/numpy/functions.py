"""NumPy's functions and array methods, as far as they decide what torch gets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from torchwise.engine.calls import Builtin, Call, Model
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, Plain, constant
from torchwise.engine.sequences import Ordered
from torchwise.engine.sizes import divide, fresh, product
from torchwise.engine.values import Unknown, Value, is_none, leaves
from torchwise.library import autograd
from torchwise.library.facts import dtypes
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import SCALAR, Shape
from torchwise.library.loading.pictures import Picture
from torchwise.library.loading.tables import Table
from torchwise.library.numpy.array import Array
from torchwise.library.ops.attributes import array_of
from torchwise.library.ops.data import data_dtype, data_shape
from torchwise.library.ops.sizes import shape_from
from torchwise.library.python.foreign import Foreign, hand_to_numpy
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor

_SPELLINGS = {
    **{name: name for name in ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)},
    "float": "float64",
    "double": "float64",
    "single": "float32",
    "f4": "float32",
    "f8": "float64",
    "bool_": "bool",
}
_NOT_NUMBERS = {"object": "objects", "O": "objects", "str": "strings"}


def _dtype(value: Value | None, default: str | None) -> str | None:
    if value is None or is_none(value):
        return default
    return _SPELLINGS.get(str(constant(value) or value.api).rpartition(".")[2])


def _held(dtype: Value | None, data: Value | None = None) -> str:
    """What an array has in place of numbers."""
    if dtype is None:
        items = data.items.values if isinstance(data, Ordered) and data.items.exact else ()
        return "strings" if any(isinstance(constant(item), str) for item in items) else ""
    return _NOT_NUMBERS.get(str(constant(dtype) or dtype.api).rpartition(".")[2].rstrip("_"), "")


def _new(call: Call, dtype: str | None, shape: Shape, position: int | None = None) -> Array:
    dtype = None if call.partial and call.spread is None else _dtype(call.get(position, "dtype"), dtype)
    return Array(dtype, shape, Memory.new(), call.at, is_contiguous="order" not in call.kwargs)


def _sized(dtype: str | None, size_position: int, dtype_position: int | None = None) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        size = call.get(size_position, "shape", "size")
        if size is None or is_none(size):
            is_number = not call.partial and all(isinstance(value, Plain) for value in call.values())
            return Plain("float" if dtype == "float64" else None) if is_number else Foreign("numpy")
        return _new(call, dtype, shape_from(it, size), dtype_position)

    return make


for _name in ("zeros", "ones", "empty"):
    function(f"numpy.{_name}")(_sized("float64", 0, 1))
for _owner in ("numpy.random", "numpy.random.Generator"):
    for _name, _position in (
        ("random", 0),
        ("random_sample", 0),
        ("standard_normal", 0),
        ("normal", 2),
        ("uniform", 2),
        ("exponential", 1),
        ("beta", 2),
        ("laplace", 2),
    ):
        function(f"{_owner}.{_name}")(_sized("float64", _position))
    function(f"{_owner}.integers")(_sized("int64", 2, 3))
    function(f"{_owner}.randint")(_sized("int64", 2, 3))


@function("numpy.random.rand", "numpy.random.randn", "numpy.random.Generator.rand", "numpy.random.Generator.randn")
def _random(it: Interpreter, call: Call) -> Value:
    return _new(call, "float64", shape_from(it, call)) if call.values() else Plain("float")


class _Generator(Value):
    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        model = it.registry.functions.get(f"numpy.random.Generator.{name}")
        return Builtin(model) if model else Foreign("numpy")


function("numpy.random.default_rng", "numpy.random.RandomState")(lambda it, call: _Generator())
function("numpy.full")(
    lambda it, call: _new(
        call, data_dtype(it, call.arg(1, "fill_value"), "float64"), shape_from(it, call.arg(0, "shape")), 2
    )
)
function("numpy.eye", "numpy.identity")(
    lambda it, call: _new(call, "float64" if len(call.args) < 4 else None, Shape.of_rank(2))
)


@function("numpy.arange")
def _arange(it: Interpreter, call: Call) -> Value:
    size = size_of(call.get(0)) if len(call.args) == 1 and set(call.kwargs) <= {"dtype"} else None
    kinds = {data_dtype(it, value, "float64") for value in call.args[:3]}
    dtype = "float64" if "float64" in kinds else "int64" if kinds == {"int64"} else None
    return _new(call, dtype, Shape((fresh() if size is None else size,)), 3)


@function("numpy.bincount")
def _bincount(it: Interpreter, call: Call) -> Value:
    hand_to_numpy(it, call, call.args, "`np.bincount`")
    return _new(call, "int64" if call.get(1, "weights") is None else "float64", Shape.of_rank(1))


@function("numpy.loadtxt", "numpy.genfromtxt")
def _read_table(it: Interpreter, call: Call) -> Value:
    return _new(call, "float64" if "names" not in call.kwargs else None, Shape.unknown(has_dimensions=True), 1)


@function("numpy.linspace")
def _linspace(it: Interpreter, call: Call) -> Value:
    if "retstep" in call.kwargs or not all(isinstance(value, Plain) for value in call.args):
        return Foreign("numpy")
    return _new(call, "float64", Shape((size_of(call.get(2, "num")) or fresh(),)))


def _converter(name: str) -> Model:
    def convert(it: Interpreter, call: Call) -> Value:
        data, dtype = call.arg(0, "a", "object"), call.get(1, "dtype")
        hand_to_numpy(it, call, [data], f"`np.{name}`")
        data = array_of(data, call) if isinstance(data, Tensor) else data
        data = data.array(it, call.at) if isinstance(data, Picture | Table) else data
        if isinstance(data, Array) and name == "asarray" and dtype is None:
            return data
        shape = Shape.unknown() if "ndmin" in call.kwargs else _nested_shape(it, data)
        shape = Shape((1,)) if name == "ascontiguousarray" and shape.rank == 0 else shape
        result = _new(call, data_dtype(it, data, "float64") if not isinstance(data, Unknown) else None, shape, 1)
        cut = next((leaf.cut for leaf in leaves(data) if getattr(leaf, "cut", None)), None)  # type: ignore[attr-defined]
        origin = data.dtype_at if isinstance(data, Array) and data.dtype is None and dtype is None else call.at
        is_kept = isinstance(data, Array) and data.is_contiguous
        is_contiguous = name == "ascontiguousarray" or (result.is_contiguous and (is_kept or isinstance(data, Ordered)))
        holds = "" if call.partial else _held(dtype, data)
        return replace(result, cut=cut, is_contiguous=is_contiguous, dtype_at=origin, holds=holds)

    return convert


def _nested_shape(it: Interpreter, data: Value) -> Shape:
    has_tensors = any(isinstance(leaf, Tensor) for leaf in leaves(data))
    return Shape.unknown(has_dimensions=True) if has_tensors else data_shape(it, data)


for _name in ("array", "asarray", "ascontiguousarray"):
    function(f"numpy.{_name}")(_converter(_name))

ArrayModel = Callable[[Interpreter, Array, Call], Value]


def on_array(*names: str) -> Callable[[ArrayModel], ArrayModel]:
    """Register both `np.name(array, ...)` and `array.name(...)`."""

    def register(model: ArrayModel) -> ArrayModel:
        for name in names:

            def run(it: Interpreter, call: Call, name: str = name) -> Value:
                array = call.arg(0).current(it)
                if isinstance(array, Array) and not call.partial:
                    return model(it, array, call)
                if name.startswith("flip") or name == "rot90":
                    hand_to_numpy(it, call, [array], f"`np.{name}`") if name == "rot90" else None
                    return (
                        model(it, Array(None, Shape.unknown(True), Memory.new()), call)
                        if not isinstance(array, Tensor)
                        else Unknown()
                    )
                return Foreign("numpy", f"numpy.{name}").call(it, call)

            function(f"numpy.{name}", f"numpy.ndarray.{name}")(run)
        return model

    return register


on_array("copy")(lambda it, array, call: array.copy())
on_array("flatten")(lambda it, array, call: array.copy(Shape((array.shape.count or fresh(),))))
on_array("squeeze", "swapaxes", "moveaxis")(lambda it, array, call: array.view(Shape.unknown()))
on_array("tile", "repeat", "pad", "roll")(lambda it, array, call: array.copy(Shape.unknown(True)))
on_array("abs", "clip", "round")(
    lambda it, array, call: replace(array.copy(), dtype=array.dtype if dtypes.is_float(array.dtype) else None)
)
on_array("tolist", "item")(lambda it, array, call: Unknown())


@on_array("zeros_like", "ones_like", "empty_like")
def _like(it: Interpreter, array: Array, call: Call) -> Value:
    dtype = _dtype(call.get(1, "dtype"), array.dtype)
    return _in_order_of(array, Array(dtype, array.shape, Memory.new(), call.at), call)


def _in_order_of(array: Array, copy: Array, call: Call) -> Array:
    """For a call whose third argument is `order`, which by default keeps the one that the array has."""
    is_reordered = "order" in call.kwargs or len(call.args) > 2
    return copy if is_reordered else replace(copy, is_contiguous=array.is_contiguous, order=array.order)


@on_array("argsort")
def _ranks(it: Interpreter, array: Array, call: Call) -> Value:
    shape = array.shape if len(call.values()) == 1 and array.shape.has_dimensions else Shape.unknown(True)
    return Array("int64", shape, Memory.new(), call.at)


@on_array("astype")
def _astype(it: Interpreter, array: Array, call: Call) -> Value:
    asked = call.arg(1, "dtype")
    copy = replace(array.copy(), dtype=_dtype(asked, None), dtype_at=call.at, holds=_held(asked))
    return _in_order_of(array, copy, call)


@on_array("sin", "cos", "tanh", "exp", "log", "log1p", "sqrt")
def _floating(it: Interpreter, array: Array, call: Call) -> Value:
    dtype = array.dtype if dtypes.is_float(array.dtype) else "float64" if array.dtype in ("int32", "int64") else None
    return replace(array.copy(), dtype=dtype)


@on_array("mean", "std", "sum", "min", "max")
def _reduced(it: Interpreter, array: Array, call: Call) -> Value:
    dtype = array.dtype if dtypes.is_float(array.dtype) and "dtype" not in call.kwargs else None
    return replace(array.copy(SCALAR if len(call.values()) == 1 else Shape.unknown()), dtype=dtype)


@on_array("flip", "fliplr", "flipud", "rot90")
def _flip(it: Interpreter, array: Array, call: Call) -> Value:
    if array.shape.rank == 0:
        return array.copy()
    is_rotation = "rot90" in call.at.text.partition("(")[0]
    turns = call.get(1, "k") if is_rotation else None
    is_plain = (isinstance(constant(turns), int) and constant(turns) % 4 == 0) or 1 in array.shape.dims
    shape = Shape.unknown(True) if is_rotation else array.shape
    return replace(array.view(shape), reversed_at=None if is_plain or array.reversed_at else call.at)


@on_array("transpose")
def _transpose(it: Interpreter, array: Array, call: Call) -> Value:
    order = shape_from(it, call.kwargs["axes"]) if "axes" in call.kwargs else shape_from(it, call, 1)
    axes = [axis for axis in order.dims if isinstance(axis, int)] or list(range(len(array.shape.dims)))[::-1]
    shape = array.shape.with_rank(len(axes)) if order.is_concrete and (order.dims or array.shape.rank) else None
    if shape is None or any(not -len(axes) <= axis < len(axes) for axis in axes):
        return array.view(Shape.unknown(True))
    return array.transposed(shape, axes, call.at)


@on_array("expand_dims")
def _expand_dims(it: Interpreter, array: Array, call: Call) -> Value:
    axis, dims = constant(call.get(1, "axis")), list(array.shape.dims)
    if not isinstance(axis, int) or array.shape.rest:
        return array.view(Shape.unknown(True))
    dims.insert(axis % (len(dims) + 1), 1)
    return array.view(Shape.of(dims))


@on_array("reshape")
def _reshape(it: Interpreter, array: Array, call: Call) -> Value:
    shape, count = shape_from(it, call, 1) if len(call.args) > 1 else Shape.unknown(), array.shape.count
    missing = None if count is None else divide(count, product(size for size in shape.dims if size != -1))
    shape = shape.replacing([(missing or fresh()) if size == -1 else size for size in shape.dims])
    return replace(array.view(shape), is_contiguous=True) if array.is_contiguous else array.copy(shape)


@on_array("fill")
def _fill(it: Interpreter, array: Array, call: Call) -> Value:
    autograd.write(it, array, array.memory, "item", call.at, call.source(array))
    return NONE


@function("numpy.stack", "numpy.concatenate", "numpy.vstack", "numpy.hstack", "numpy.column_stack")
def _join(it: Interpreter, call: Call) -> Value:
    hand_to_numpy(it, call, call.args[:1], f"`{call.at.text.partition('(')[0]}`")
    kinds = {leaf.dtype if isinstance(leaf, Array) else None for leaf in leaves(call.arg(0))}
    return _new(call, kinds.pop() if len(kinds) == 1 else None, Shape.unknown(has_dimensions=True))


REGISTRY.getters["numpy.pi"] = REGISTRY.getters["numpy.inf"] = lambda it, at: Plain("float")
REGISTRY.getters["numpy.newaxis"] = lambda it, at: NONE
