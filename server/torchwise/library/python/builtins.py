"""Built-in functions."""

from __future__ import annotations

from collections.abc import Callable

from torchwise.engine.calls import Builtin, Call, Model
from torchwise.engine.classes import AnyClass, Class, Instance, Super
from torchwise.engine.conditions import condition_of, outcome_of
from torchwise.engine.containers import Dict, List, Ordered, Range, Tuple, leaves
from torchwise.engine.functions import Descriptor, Function, Partial
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.modules import external
from torchwise.engine.operators import operate, size_of
from torchwise.engine.scalars import NONE, Const, Number, Plain, Slice, boolean, constant, identity, integer
from torchwise.engine.sizes import Size, fresh
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import ABSENT, Choice, Items, Unknown, Value, is_none
from torchwise.library.devices import note_device_test
from torchwise.library.facts.device import How
from torchwise.library.facts.dtypes import DType
from torchwise.library.hints import hint
from torchwise.library.ops.op import Op
from torchwise.library.ops.scalars import check_single, scalar_of
from torchwise.library.ops.sizes import ShapeValue
from torchwise.library.registry import function
from torchwise.library.shapes.base import report
from torchwise.library.tensor import Tensor

_ABSTRACT = {
    "Mapping": {"dict"}, "MutableMapping": {"dict"}, "Sequence": {"list", "tuple", "str", "range"},
    "Iterable": {"list", "tuple", "str", "range", "dict"}, "Number": {"int", "float"}, "Real": {"int", "float"},
    "Integral": {"int"}, "List": {"list"}, "Tuple": {"tuple"}, "Dict": {"dict"},
}  # fmt: skip


def _is_instance(value: Value, cls: Value) -> bool | None:
    if isinstance(cls, Tuple):
        answers = {_is_instance(value, option) for option in cls.items.values}
        return True if True in answers else None if None in answers or not cls.items.exact else False
    if isinstance(value, Instance) and isinstance(cls, AnyClass) and cls in value.cls.mro:
        return True
    if isinstance(cls, Class):
        is_closed = value.types is not None and not cls.is_opaque or isinstance(value, Instance)
        return False if is_closed and not getattr(value, "stand_in", None) else None
    if value.types is None or cls.api is None:
        return None
    module, _, name = cls.api.rpartition(".")
    if cls.api in value.types:
        return True
    if name in _ABSTRACT and module in ("collections.abc", "collections", "typing", "numbers"):
        matches = any(f"builtins.{kind}" in value.types for kind in _ABSTRACT[name])
        return (
            matches
            if matches or isinstance(value, Plain | Ordered | Dict) or name != "Iterable" and isinstance(value, Tensor)
            else None
        )
    is_family = (
        name.startswith("_")
        or name.endswith("Base")
        or name.endswith("Tensor")
        and name != "Tensor"
        or name in ("Variable", "object", "OrderedDict", "defaultdict")
    )
    is_closed = module.partition(".")[0] in ("builtins", "torch", "numpy", "PIL", "pathlib")
    return False if is_closed and not is_family else None


def _holds_no_tensors(cls: Value) -> bool:
    classes = cls.items.values if isinstance(cls, Tuple) else (cls,)
    return all((option.api or "").startswith(("numpy.", "PIL.")) for option in classes)


@function("builtins.isinstance")
def _isinstance(it: Interpreter, call: Call) -> Value:
    value, cls = call.arg(0), call.arg(1)
    if isinstance(value, Choice):
        sides = value.then, value.otherwise
        then, otherwise = (_isinstance(it, call.with_args(side.current(it), cls)) for side in sides)
        if isinstance(then, Const) is not isinstance(otherwise, Const):
            return Choice(value.guard, then, otherwise)  # one outcome still rules a side out
        return then.join(it, otherwise, value.guard)
    known = _is_instance(value, cls)
    if isinstance(value, Symbolic) and hint(it, value).device.how is How.PLACED and _holds_no_tensors(cls):
        known = False  # it has been moved to a device
    classes = tuple(cls.items.values) if isinstance(cls, Tuple) else (cls,)
    if any((option.api or "").startswith("torch.cuda.") for option in classes):
        note_device_test(it)
    return outcome_of((("isinstance", identity(value), classes), True)) if known is None else boolean(known)


@function("builtins.type")
def _type(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, Instance) and value.stand_in is None:
        return value.cls
    if isinstance(value, Tensor) and value.types == ("torch.Tensor",):
        return external(it, "torch.Tensor", call.at)
    is_builtin = isinstance(value, Const | List | Dict) or type(value) is Tuple and not value.names
    return external(it, value.types[0], call.at) if is_builtin and value.types else Unknown()


@function("builtins.super")
def _super(it: Interpreter, call: Call) -> Value:
    frame = it.frame
    cls = call.get(0)
    if not isinstance(cls, AnyClass):
        cls = frame.function and frame.function.owner
    receiver = call.get(1) or frame.receiver
    return Super(cls, receiver) if isinstance(cls, AnyClass) and receiver else Unknown()


for _kind in ("property", "staticmethod", "classmethod"):
    function(f"builtins.{_kind}")(lambda it, call, kind=_kind: Descriptor(kind, call.arg(0, "fget"), call.get(1)))  # type: ignore[misc]
function("functools.cached_property")(lambda it, call: Descriptor("cached_property", call.arg(0)))


@function("builtins.getattr")
def _getattr(it: Interpreter, call: Call) -> Value:
    owner, name, default = call.arg(0), constant(call.arg(1)), call.get(2)
    if not isinstance(name, str):
        it.forget(*([owner] if isinstance(owner, Instance) else []))
        return Unknown()
    exists = True if default is None else owner.has_attribute(it, name)
    return owner.attribute(it, name, call.at) if exists else Unknown() if exists is None or default is None else default


@function("builtins.hasattr")
def _hasattr(it: Interpreter, call: Call) -> Value:
    name = constant(call.arg(1))
    exists = call.arg(0).has_attribute(it, name) if isinstance(name, str) else None
    return outcome_of((("has", call.arg(0), identity(call.arg(1))), True)) if exists is None else boolean(exists)


@function("builtins.setattr")
def _setattr(it: Interpreter, call: Call) -> Value:
    owner, name, value = call.arg(0), constant(call.arg(1)), call.arg(2)
    if isinstance(name, str):
        owner.set_attribute(it, name, value, call.at)
    elif isinstance(owner, Instance) and isinstance(value, Instance):
        owner.set_attribute(it, f"<{len(owner.fields)}>", value, call.at)
    else:
        it.forget(owner, value)
    return NONE


@function("builtins.object.__setattr__")
def _store(it: Interpreter, call: Call) -> Value:
    """What a class's own `__setattr__` ends in."""
    owner, name, value = call.arg(0), constant(call.arg(1)), call.arg(2)
    if not isinstance(owner, Instance) or not isinstance(name, str):
        return it.unknown_call(call)
    if owner.fields.get(name) is not value:
        owner.store(it, name, value, call.at)
    return NONE


@function("builtins.callable")
def _callable(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, Function | Partial | AnyClass | Builtin) or (
        isinstance(value, Instance) and value.cls.lookup(it, "__call__")
    ):
        return boolean(True)
    return boolean(False if isinstance(value, Const | Tensor | Ordered | Dict) else None)


@function("builtins.len")
def _len(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, ShapeValue):
        return value.rank(it)
    if isinstance(value, Tensor) and value.shape.rank == 0:
        report(Op.on(it, "len", call, value), "{input} has no dimensions, and so no `len()`")
    size = value.length(it)
    return integer(fresh(least=0) if size is None else size)


def _whole(value: Value) -> Size:
    size = size_of(value)
    return fresh() if size is None else size


@function("builtins.range")
def _range(it: Interpreter, call: Call) -> Value:
    sizes = [fresh(), fresh()] if call.partial or not call.args else [_whole(value) for value in call.args[:3]]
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


def _items(it: Interpreter, call: Call, position: int = 0) -> Items:
    return call.arg(position, "iterable", default=Tuple(())).iterate(it, call.at)


function("builtins.list", "builtins.iter")(lambda it, call: List(_items(it, call), call.at))
function("builtins.tuple")(lambda it, call: Tuple(_items(it, call)))


@function("builtins.next")
def _next(it: Interpreter, call: Call) -> Value:
    source = call.arg(0)
    items = source.iterate(it, call.at)
    if not items.values:
        return call.arg(1)
    if isinstance(source, List):  # an iterator moves on; the samples of a long one stay
        source.replace(
            it,
            Items(items.values[1:]) if items.exact else Items(items.values[1:] or (Unknown(),), False, items.uniform),
        )
    return _first(it, items)


def _first(it: Interpreter, items: Items) -> Value:
    """Where the items come from one of two sequences, each has a first."""
    head, present = items.values[0], items.present()
    if isinstance(head, Choice) and head.otherwise is ABSENT:
        for other in items.values:
            if isinstance(other, Choice) and other.guard == head.guard and other.then is ABSENT:
                return present[0].join(it, other.otherwise, head.guard)
    return present[0]


@function("builtins.reversed")
def _reversed(it: Interpreter, call: Call) -> Value:
    items = _items(it, call)
    values = (
        items.values[::-1] if items.exact or not items.uniform else tuple(value.vague(it) for value in items.values)
    )
    return List(Items(values, items.exact, items.uniform, items.count), call.at)


@function("builtins.sorted")
def _sorted(it: Interpreter, call: Call) -> Value:
    items = _items(it, call)
    return List(Items((items.any(it).vague(it),), exact=False, uniform=True, count=items.size), call.at)


@function("builtins.enumerate")
def _enumerate(it: Interpreter, call: Call) -> Value:
    items, start = _items(it, call), _whole(call.arg(1, "start", default=Const(0)))
    later = start + 1 if isinstance(start, int) else None
    numbers = [
        integer(start + turn)
        if items.exact or (turn == 0 and not isinstance(item, Choice))
        else Number(fresh(least=later))
        for turn, item in enumerate(items.values)
    ]
    pairs = tuple(Tuple(pair) for pair in zip(numbers, items.present(), strict=True))
    return List(Items(pairs, items.exact, items.uniform, items.count), call.at)


def zipped(it: Interpreter, call: Call, sources: list[Value]) -> Items:
    columns = [source.iterate(it, call.at) for source in sources]
    if all(column.exact for column in columns):
        rows = zip(*(column.values for column in columns), strict=False)
        return Items(tuple(map(Tuple, rows)), uniform=all(column.uniform for column in columns))
    # Samples line up only at the start, so later rows get vague members from the columns of other lengths.
    count = min(max(len(column.values) for column in columns), 8)
    rows = zip(*([_sample(it, column, turn, count) for turn in range(count)] for column in columns), strict=True)
    return Items(tuple(map(Tuple, rows)), exact=False, uniform=all(column.uniform for column in columns))


def _sample(it: Interpreter, column: Items, turn: int, count: int) -> Value:
    values = column.present()
    if turn < len(values) and (turn == 0 or (len(values) == count and column.uniform)):
        return values[turn]
    if not values or (turn >= len(values) and isinstance(column.any(it), Instance | Choice)):
        return Unknown()
    if turn >= len(values) and any(isinstance(leaf, Symbolic) for leaf in leaves(values[-1])):
        return Unknown()  # it has no vague form, so a later row would get the very same object
    return values[min(turn, len(values) - 1)].vague(it)


@function("builtins.zip")
def _zip(it: Interpreter, call: Call) -> Value:
    if call.spread is None:
        return List(zipped(it, call, call.args), call.at)
    rows = [row.iterate(it, call.at) for row in call.spread.present()]
    rows = [row for row in rows if row.exact]
    if len({len(row.values) for row in rows}) != 1:
        unknown = (Tuple(Items((Unknown(), Unknown()), exact=False, uniform=True)) for _ in range(2))
        return List(Items(tuple(unknown), exact=False, uniform=True), call.at)
    columns = zip(*(row.values for row in rows), strict=True)
    return List(Items(tuple(Tuple(Items(column, exact=False)) for column in columns)), call.at)


@function("builtins.map")
def _map(it: Interpreter, call: Call) -> Value:
    mapper = call.arg(0)
    rows = zipped(it, call, call.args[1:]) if len(call.args) > 1 else Items((Tuple((Unknown(),)),), exact=False)
    return List(rows.map(lambda row: mapper.call(it, Call(call.at, list(row.iterate(it, call.at).values)))), call.at)


@function("builtins.filter")
def _filter(it: Interpreter, call: Call) -> Value:
    test, items = call.arg(0), _items(it, call, 1).present()
    verdicts = [item if is_none(test) else test.call(it, Call(call.at, [item])) for item in items]
    kept = [item for item, verdict in zip(items, verdicts, strict=True) if condition_of(it, verdict).truth is not False]
    return List(Items(tuple(kept) or (Unknown(),), exact=False), call.at)


@function("builtins.sum")
def _sum(it: Interpreter, call: Call) -> Value:
    total, items = call.arg(1, "start", default=Const(0)), _items(it, call)
    for item in items.present():
        total = operate(it, "add", total, item, call.at)
    if items.exact or isinstance(total, Tensor):
        return total
    return total.vague(it) if isinstance(total, Plain) and items.values else Unknown()


def _extreme(choose: Callable[[list[float]], float]) -> Model:
    def pick(it: Interpreter, call: Call) -> Value:
        items = Items(tuple(call.args), not call.partial) if len(call.args) > 1 else _items(it, call)
        for value in call.args if len(call.args) > 1 and not call.kwargs else ():
            if isinstance(value, Tensor):
                check_single(it, call, value, f"Python's `{choose.__name__}`")
        numbers = [constant(value) for value in items.values]
        if items.exact and numbers and not call.kwargs and all(isinstance(number, int | float) for number in numbers):
            return Const(choose(numbers))
        return (
            items.any(it).vague(it)
            if items.values and all(isinstance(value, Plain) for value in items.values)
            else Unknown()
        )

    return pick


function("builtins.max")(_extreme(max))
function("builtins.min")(_extreme(min))


@function("builtins.abs")
def _abs(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, Tensor):
        return value.attribute(it, "abs", call.at).call(it, Call(call.at, []))
    return value.vague(it) if isinstance(value, Plain) else Unknown()


@function("builtins.round", "math.ceil", "math.floor")
def _rounded(it: Interpreter, call: Call) -> Value:
    return Number(fresh()) if len(call.values()) == 1 else Plain("float")
