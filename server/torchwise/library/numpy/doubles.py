"""NumPy's functions of which we follow one thing: an array of doubles among the inputs gives another."""

from __future__ import annotations

from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function

_ALIKE = ("square", "log2", "log10", "nan_to_num", "linalg.inv", "random.permutation")
"""With one argument, these keep its shape."""
_BROADCASTING = ("maximum", "minimum", "power", "add", "subtract", "multiply", "divide", "where")
_DATA = {
    **dict.fromkeys((*_ALIKE, "cumsum", "sort", "delete", "diff"), slice(0, 1)),
    **dict.fromkeys((*_BROADCASTING, "append", "outer"), slice(0, 2)),
    "where": slice(1, 3),
}
"""The arguments whose values make up the result."""
_OF_THREE = ("where", "append", "delete")
"""For the others, a third argument is a dtype, or an array to write to."""
_PRODUCTS = ("dot", "matmul")


def _model(name: str, it: Interpreter, call: Call) -> Value:
    result = Foreign("numpy", f"numpy.{name}").call(it, call)
    given = [value.current(it) for value in call.args[_DATA.get(name, slice(0, 2))]]
    arrays = [value for value in given if isinstance(value, Array) and value.shape.has_dimensions]
    double = next((array for array in arrays if array.dtype == "float64"), None)
    is_plain = not call.partial and call.kwargs.keys() <= {"axis"} and len(call.args) <= (3 if name in _OF_THREE else 2)
    if double is None or not is_plain or not all(isinstance(value, Array) or value.is_scalar for value in given):
        return result
    if name in _PRODUCTS and not any(len(array.shape.dims) > 1 for array in arrays):
        return result  # two vectors give a number
    return Array("float64", _shape(name, call, double), Memory.new(), double.dtype_at, cut=double.cut)


def _shape(name: str, call: Call, double: Array) -> Shape:
    is_alike = all(value.is_scalar or getattr(value, "shape", None) == double.shape for value in call.args)
    is_kept = (name in _BROADCASTING and is_alike) or (name in _ALIKE and len(call.values()) == 1)
    return double.shape if is_kept else Shape.unknown(has_dimensions=True)


for _name in (*_DATA, *_PRODUCTS):
    function(f"numpy.{_name}")(partial(_model, _name))
for _name in ("dot", "cumsum"):
    function(f"numpy.ndarray.{_name}")(partial(_model, _name))
