"""The methods of lists, dicts and strings."""

from __future__ import annotations

from collections.abc import Callable

from torchwise.engine.calls import Call, Model
from torchwise.engine.dicts import UNKNOWN_ENTRIES, Dict, Entries, entries_of, key_of, merged_entries
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.iterators import Lazy
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, Const, Plain, Text, constant
from torchwise.engine.sequences import List, pick
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Items, Unknown, Value
from torchwise.library.events import Appended
from torchwise.library.registry import function
from torchwise.library.tensor import Tensor
from torchwise.library.unseen.results import or_default


def _on_list(name: str) -> Callable[[Callable[[Interpreter, List, Call], Value]], None]:
    def register(model: Callable[[Interpreter, List, Call], Value]) -> None:
        function(f"builtins.list.{name}")(
            lambda it, call: model(it, target, call) if isinstance(target := call.get(0), List) else Unknown()
        )

    return register


@_on_list("append")
def _append(it: Interpreter, target: List, call: Call) -> Value:
    it.emit(Appended(target, call.arg(1), call))
    target.replace(it, target.items + Items((call.arg(1),)))
    return NONE


@_on_list("extend")
def _extend(it: Interpreter, target: List, call: Call) -> Value:
    target.update(it, "add", call.arg(1), call.at)
    return NONE


@_on_list("insert")
def _insert(it: Interpreter, target: List, call: Call) -> Value:
    values, position = list(target.items.values), constant(call.arg(1))
    values.insert(position if isinstance(position, int) else 0, call.arg(2))
    target.replace(it, Items.of(values, target.items.exact and isinstance(position, int)))
    return NONE


@_on_list("pop")
def _pop(it: Interpreter, target: List, call: Call) -> Value:
    index, items = call.arg(1, default=Const(-1)), target.items
    values, position = list(items.values), constant(index)
    if items.exact and isinstance(position, int) and -len(values) <= position < len(values):
        del values[position]
        target.replace(it, Items(tuple(values)))
        return pick(it, items, index)
    if position == -1 and call.at.is_discarded and len(values) > 1 and not isinstance(values[-1], Choice):
        target.replace(it, Items(tuple(values[:-1]), exact=False))  # as for the activation after the last layer
        return Unknown()
    value = items.any(it).vague(it)
    target.replace(it, Items((Unknown() if isinstance(value, Symbolic) else value,), exact=False))
    return value


@_on_list("reverse")
def _reverse(it: Interpreter, target: List, call: Call) -> Value:
    target.replace(it, Items(target.items.values[::-1], target.items.exact))
    return NONE


def _scrambled(it: Interpreter, target: List, call: Call) -> Value:
    it.forget(target)
    return NONE


_on_list("sort")(_scrambled)
_on_list("remove")(_scrambled)
_on_list("clear")(lambda it, target, call: target.replace(it, Items(())) or NONE)  # type: ignore[func-returns-value]
_on_list("copy")(lambda it, target, call: List(target.items, call.at))
function("builtins.list.index", "builtins.list.count", "builtins.tuple.index", "builtins.tuple.count")(
    lambda it, call: Plain("int")
)


def updated(it: Interpreter, entries: Entries, call: Call) -> Entries:
    """Entries after `update(*args, **kwargs)`."""
    source = call.get(0)
    if isinstance(source, Dict | Unknown):
        entries = merged_entries(entries, source)
    elif source is not None:
        entries = merged_entries(entries, Dict(entries_of(it, source.iterate(it, call.at), call.at), call.at))
    return (
        merged_entries(entries, Dict.of(call.kwargs, call.at, call.partial)) if call.kwargs or call.partial else entries
    )


@function("builtins.dict", "collections.OrderedDict")
def _dict(it: Interpreter, call: Call) -> Value:
    source = call.get(0)
    if source is not None and not isinstance(source, Dict) and "builtins.dict" in (source.types or ()):
        return source
    return Dict(updated(it, Entries({}), call), call.at)


_COLLECTIONS = ("builtins.list", "builtins.set", "builtins.dict")


class DefaultDict(Dict):
    def __init__(self, factory: Value, at: Place) -> None:
        super().__init__(Entries({}), at)
        self._factory = factory

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        if self.contains(it, index) is False:
            value = self._factory.call(it, Call(at, []))
            self.set_item(it, index, value, at)
            return value
        found = super().item(it, index, at)
        may_be_new = self.contains(it, index) is None and self._factory.api in _COLLECTIONS
        return Unknown() if may_be_new and found.types and self._factory.api not in found.types else found


@function("collections.defaultdict")
def _default_dict(it: Interpreter, call: Call) -> Value:
    return DefaultDict(call.args[0], call.at) if len(call.values()) == len(call.args) == 1 else it.unknown_call(call)


@function("collections.deque")
def _deque(it: Interpreter, call: Call) -> Value:
    """It may drop its oldest items, so they are samples from the start."""
    given = call.get(0, "iterable")
    items = given.iterate(it, call.at) if given else Items(())
    is_bounded = call.get(1, "maxlen") is not None and len(items.values) > 1
    return List(Items((items.any(it).vague(it),) if is_bounded else items.values, exact=False), call.at)


def _on_dict(name: str) -> Callable[[Callable[[Interpreter, Dict, Call], Value]], None]:
    def register(model: Callable[[Interpreter, Dict, Call], Value]) -> None:
        function(f"builtins.dict.{name}")(
            lambda it, call: model(it, target, call) if isinstance(target := call.get(0), Dict) else Unknown()
        )

    return register


_on_dict("items")(lambda it, target, call: Lazy.over([target], call.at, lambda: target.entries.pairs()))
_on_dict("keys")(lambda it, target, call: Lazy.over([target], call.at, lambda: target.iterate(it, call.at)))
_on_dict("values")(lambda it, target, call: Lazy.over([target], call.at, target.values))
_on_dict("copy")(lambda it, target, call: Dict(target.entries, call.at))


def _lookup(it: Interpreter, target: Dict, call: Call) -> Value:
    found = target.contains(it, call.arg(1))
    default = call.arg(2, default=NONE)
    if found is None:
        is_optional = isinstance(default, Tensor) and isinstance(constant(call.arg(1)), str)
        return or_default(it, Symbolic(str(constant(call.arg(1))), call.at), default) if is_optional else Unknown()
    return target.item(it, call.arg(1), call.at) if found else default


_on_dict("get")(_lookup)


@_on_dict("pop")
def _pop_key(it: Interpreter, target: Dict, call: Call) -> Value:
    value, filed, entries = _lookup(it, target, call), key_of(call.arg(1)), target.entries
    known = {key: entry for key, entry in entries.known.items() if key != filed}
    target.replace(it, UNKNOWN_ENTRIES if filed is None else Entries(known, entries.others))
    return value


@_on_dict("setdefault")
def _setdefault(it: Interpreter, target: Dict, call: Call) -> Value:
    value = _lookup(it, target, call)
    target.set_item(it, call.arg(1), value, call.at)
    return value


@_on_dict("update")
def _update(it: Interpreter, target: Dict, call: Call) -> Value:
    target.replace(it, updated(it, target.entries, call.without_receiver()))
    return NONE


def _string_method(name: str) -> Model:
    def run(it: Interpreter, call: Call) -> Value:
        text, *arguments = map(constant, call.args or [NONE])
        if not isinstance(text, str):  # `str.format(template)`
            return Unknown()
        is_known = None not in arguments and not call.kwargs and not call.partial
        if name == "format" and not (is_known and text.count("{") == text.count("{}") == len(arguments)):
            return Text(text.partition("{")[0])
        try:
            result = getattr(text, name)(*arguments) if is_known else None
        except (TypeError, ValueError):
            result = None
        if isinstance(result, list):
            return List(Items.of(map(Const, result)), call.at)
        return Const(result) if result is not None else Unknown() if name == "split" else Plain()

    return run


for _name in ("format", "lower", "upper", "strip", "split", "startswith", "endswith"):
    function(f"builtins.str.{_name}")(_string_method(_name))
