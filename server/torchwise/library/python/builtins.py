"""The built-in functions for numbers and sizes."""

from __future__ import annotations

from torchwise.engine.calls import Call, Model
from torchwise.engine.conditions import condition_of
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import size_of
from torchwise.engine.scalars import NONE, Const, Number, Plain, Slice, integer
from torchwise.engine.sequences import Range
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Unknown, Value
from torchwise.library.facts.dtypes import DType
from torchwise.library.ops.op import Op
from torchwise.library.ops.scalars import check_single, scalar_of
from torchwise.library.ops.sizes import ShapeValue
from torchwise.library.registry import function
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor


@function("builtins.len")
def _len(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, ShapeValue):
        return value.rank(it)
    if isinstance(value, Tensor) and value.shape.rank == 0:
        report(Op.on(it, "len", call, value), "{input} has no dimensions, and so no `len()`")
    size = value.length(it)
    return integer(fresh(least=0) if size is None else size)


def whole_number(value: Value) -> Size:
    size = size_of(value)
    return fresh() if size is None else size


@function("builtins.range")
def _range(it: Interpreter, call: Call) -> Value:
    sizes = [fresh(), fresh()] if call.partial or not call.args else [whole_number(value) for value in call.args[:3]]
    return Range(0, sizes[0], 1) if len(sizes) == 1 else Range(*[*sizes, 1][:3])


@function("builtins.slice")
def _slice(it: Interpreter, call: Call) -> Value:
    bounds = [NONE, *call.args, NONE] if len(call.args) == 1 else [*call.args, NONE][:3]
    return Slice(*bounds) if len(bounds) == 3 and not call.partial else Unknown()


def _caster(kind: type) -> Model:
    def cast(it: Interpreter, call: Call) -> Value:
        value = call.arg(0, default=Const(kind()))
        if isinstance(value, Const) and len(call.args) < 2:
            try:
                return Const(kind(value.value))
            except (TypeError, ValueError, OverflowError):
                return Unknown()
        if kind is not str and isinstance(value, Tensor):
            check_single(it, call, value, f"`{kind.__name__}()`")
        if kind is float and isinstance(value, Tensor):
            return scalar_of(value, "float", call.at)
        if kind is str and isinstance(value, DType):
            return value.text
        if kind is int:
            return value if isinstance(value, Number) else Number(fresh())
        return condition_of(it, value).as_value() if kind is bool else Plain(kind.__name__)

    return cast


for _cast in (int, float, str, bool):
    function(f"builtins.{_cast.__name__}")(_caster(_cast))


@function("builtins.abs")
def _abs(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, Tensor):
        return value.attribute(it, "abs", call.at).call(it, Call(call.at, []))
    return value.vague(it) if isinstance(value, Plain) else Unknown()


@function("builtins.round", "math.ceil", "math.floor")
def _rounded(it: Interpreter, call: Call) -> Value:
    return Number(fresh()) if len(call.values()) == 1 else Plain("float")
