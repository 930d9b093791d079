"""Element types by name, and torch's rules for mixing them. `None` is an unknown type."""

from __future__ import annotations

from collections.abc import Iterable

from torchwise.engine.calls import Builtin
from torchwise.engine.heap import Guard
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, Plain, boolean
from torchwise.engine.values import Unknown, Value

SOME_FLOAT = "floating"
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
FLOATS = ("float16", "bfloat16", "float32", "float64")
NAMES = {name: name for name in ("bool", *INTEGERS, *FLOATS)} | {
    "half": "float16", "float": "float32", "double": "float64", "short": "int16", "int": "int32", "long": "int64",
}  # fmt: skip
CASTS = {
    "bool": "bool", "byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64",
    "half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64",
}  # fmt: skip
"""The method that casts to each type."""
LEGACY = {f"{'BFloat16' if cast == 'bfloat16' else cast.title()}Tensor": dtype for cast, dtype in CASTS.items()}
SCALARS = {"bool": "bool", "int": "int64", "float": SOME_FLOAT}


def is_float(dtype: str | None) -> bool:
    return dtype == SOME_FLOAT or dtype in FLOATS


def is_integral(dtype: str | None) -> bool:
    return dtype == "bool" or dtype in INTEGERS


def is_exact(dtype: str | None) -> bool:
    return dtype is not None and dtype != SOME_FLOAT


def category(dtype: str) -> int:
    return 0 if dtype == "bool" else 1 if dtype in INTEGERS else 2


def join(a: str | None, b: str | None) -> str | None:
    return a if a == b else SOME_FLOAT if is_float(a) and is_float(b) else None


def _promote_pair(a: str, b: str) -> str:
    if category(a) != category(b):
        return max(a, b, key=category)
    if SOME_FLOAT in (a, b):
        return "float64" if "float64" in (a, b) else SOME_FLOAT
    special = {frozenset(("uint8", "int8")): "int16", frozenset(("float16", "bfloat16")): "float32"}
    return special.get(frozenset((a, b))) or max(a, b, key=("bool", *INTEGERS, *FLOATS).index)


def promote(operands: Iterable[tuple[str | None, int | None]], default: str) -> str | None:
    """Operands with their weight: 2 has dimensions, 1 has none, 0 is a Python number, `None` is 1 or 2."""
    operands = list(operands)
    known = [(dtype, weight) for dtype, weight in operands if dtype is not None]
    if len(known) < len(operands) or not known:
        return None
    top = max(category(dtype) for dtype, _ in known)
    leaders = [(dtype, weight) for dtype, weight in known if category(dtype) == top]
    tensors = [(dtype, weight) for dtype, weight in leaders if weight != 0]
    if not tensors:
        return ("bool", "int64", default)[top]
    if len({dtype for dtype, _ in tensors}) > 1 and any(weight is None for _, weight in tensors):
        return SOME_FLOAT if top == 2 else None
    heaviest = max(weight or 2 for _, weight in tensors)
    result, *rest = (dtype for dtype, weight in tensors if (weight or 2) == heaviest)
    for dtype in rest:
        result = _promote_pair(result, dtype)
    return result


class DType(Plain):
    """`torch.float32`, or the `dtype` of a tensor."""

    def __init__(self, dtype: str | None) -> None:
        super().__init__("dtype")
        self.types = ("torch.dtype",)
        self.dtype = dtype

    @property
    def text(self) -> Value:
        """What `str` makes of it, which code for several versions of torch compares."""
        return Const(f"torch.{self.dtype}") if is_exact(self.dtype) else Plain("str")

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "__str__":
            return Builtin(lambda it, call: self.text)
        return boolean(is_float(self.dtype)) if name == "is_floating_point" and self.dtype else Unknown()

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        same = self._equals(other) if operator in ("eq", "ne") else None
        return None if same is None else boolean(same == (operator == "eq"))

    def _equals(self, other: Value) -> bool | None:
        if not isinstance(other, DType) or self.dtype is None or other.dtype is None:
            return None
        if is_exact(self.dtype) and is_exact(other.dtype):
            return self.dtype == other.dtype
        return None if category(self.dtype) == category(other.dtype) else False

    def truth(self, it: Interpreter) -> bool:
        return True

    def vague(self, it: Interpreter) -> Value:
        return DType(None)

    def merge(self, it: Interpreter, other: Value, guard: Guard) -> Value | None:
        return DType(join(self.dtype, other.dtype)) if isinstance(other, DType) else None


def named(value: Value | None) -> str | None:
    """The type that a `dtype=` argument of torch asks for."""
    if isinstance(value, DType):
        return value.dtype
    python_types = {"builtins.float": "float64", "builtins.int": "int64", "builtins.bool": "bool"}
    name = value.value if isinstance(value, Const) else value.api if value else None
    if not isinstance(name, str):
        return None
    return python_types.get(name) or LEGACY.get(name.rpartition(".")[2])
