"""The dtypes of the arrays that scikit-learn makes, scales and splits."""

from __future__ import annotations

from dataclasses import replace

from torchwise.engine.calls import Builtin, Call, Model
from torchwise.engine.dicts import Dict
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, constant
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.values import Items, Value
from torchwise.library.facts import dtypes
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.loading.tables import Table, is_wide
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign, hand_to_numpy
from torchwise.library.registry import function

SAMPLES: dict[str, tuple[int | None, str]] = {
    "make_classification": (None, "int64"), "make_blobs": (None, "int64"), "make_moons": (2, "int64"),
    "make_circles": (2, "int64"), "make_regression": (None, "float64"), "load_iris": (4, "int64"),
    "load_wine": (13, "int64"), "load_digits": (64, "int64"), "load_breast_cancer": (30, "int64"),
    "load_diabetes": (10, "float64"),
}  # fmt: skip
"""The number of features, which are float64, and the dtype of the targets."""
_OTHER_RESULTS = frozenset({"as_frame", "coef", "return_centers", "n_targets", "return_X_y"})
_SCALERS = ("StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler")


def _new(dtype: str, at: Place, *sizes: Size) -> Array:
    return Array(dtype, Shape(sizes), Memory.new(), at)


class _Bunch(Dict):
    """A dict whose items are also attributes."""

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return super().attribute(it, name, at) if hasattr({}, name) else self.item(it, Const(name), at)

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        self.set_item(it, Const(name), value, at)

    def has_attribute(self, it: Interpreter, name: str) -> bool | None:
        return None


def _samples(name: str, features: int | None, labels: str) -> Model:
    def make(it: Interpreter, call: Call) -> Value:
        is_pair = constant(call.kwargs.get("return_X_y")) is True
        if call.partial or _OTHER_RESULTS & call.kwargs.keys() - ({"return_X_y"} if is_pair else set()):
            return Foreign("sklearn")
        count = fresh(least=1)
        data, target = _new("float64", call.at, count, features or fresh(least=1)), _new(labels, call.at, count)
        if is_pair or name.startswith("make_"):
            return Tuple((data, target))
        return _Bunch(Dict.of({"data": data, "target": target}, call.at, partial=True).entries, call.at)

    return make


for _name, (_features, _labels) in SAMPLES.items():
    function(f"sklearn.datasets.{_name}")(_samples(_name, _features, _labels))
function("sklearn.utils.class_weight.compute_class_weight", "sklearn.utils.compute_class_weight")(
    lambda it, call: _new("float64", call.at, fresh(least=1))
)


class _Scaler(Foreign):
    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name not in ("fit", "transform", "fit_transform", "inverse_transform"):
            return super().attribute(it, name, at)

        def run(it: Interpreter, call: Call) -> Value:
            hand_to_numpy(it, call, call.args, f"scikit-learn's `{name}`")
            return self if name == "fit" else _scaled(it, call.arg(0, "X").current(it), call.at)

        return Builtin(run)


def _scaled(it: Interpreter, data: Value, at: Place) -> Value:
    """Floats keep their dtype, and all else becomes float64."""
    data = data.array(it, at) if isinstance(data, Table) else data
    if not isinstance(data, Array):
        return Foreign("sklearn")
    is_widened = dtypes.is_integral(data.dtype) or is_wide(it, data.dtype, data.dtype_at)
    result = data.copy(data.shape.with_rank(2) or Shape.of_rank(2))
    return replace(result, dtype="float64", dtype_at=at) if is_widened else result


function(*(f"sklearn.preprocessing.{name}" for name in _SCALERS))(lambda it, call: _Scaler("sklearn"))


@function("sklearn.model_selection.train_test_split")
def _split(it: Interpreter, call: Call) -> Value:
    if call.spread is not None:
        return Foreign("sklearn")
    counts = fresh(least=1), fresh(least=1)
    return List(Items(tuple(_rows(data.current(it), count) for data in call.args for count in counts)), call.at)


def _rows(data: Value, count: Size) -> Value:
    if isinstance(data, Array):
        return data.copy(Shape((count, *data.shape.dims[1:])) if data.shape.rank else Shape.unknown(True))
    return data if isinstance(data, Table) else Foreign("sklearn")
