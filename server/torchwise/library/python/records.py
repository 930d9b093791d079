"""Dataclasses, named tuples and namespaces."""

from __future__ import annotations

import ast

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.classes import Class, NativeClass
from torchwise.engine.dicts import Dict
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import NONE, constant
from torchwise.engine.sequences import Tuple
from torchwise.engine.values import Unknown, Value
from torchwise.library.registry import REGISTRY, function

NAMESPACE = REGISTRY.classes["argparse.Namespace"] = NativeClass("argparse.Namespace")
REGISTRY.aliases["types.SimpleNamespace"] = "argparse.Namespace"
REGISTRY.classes["typing.NamedTuple"] = NativeClass("typing.NamedTuple")


@function("argparse.Namespace.__init__")
def _fill(it: Interpreter, call: Call) -> Value:
    for name, value in call.kwargs.items():
        call.args[0].set_attribute(it, name, value, call.at)
    return NONE


@function("builtins.vars")
def _vars(it: Interpreter, call: Call) -> Value:
    """The dict is the object's own, so unless it is only unpacked or shown, anything may be changed through it."""
    owner, use = call.arg(0), (call.at.parent or call.at).node
    if not isinstance(owner, Instance) or owner.stand_in or owner.cls.natives not in ((), (NAMESPACE.name,)):
        return it.unknown_call(call)
    if isinstance(use, ast.keyword | ast.Call | ast.FormattedValue) or getattr(use, "attr", "") in ("items", "values"):
        return Dict.of(dict(owner.attributes()), call.at, partial=len(owner.attributes()) < len(owner.fields))
    owner.expose(it)
    return Unknown()


@function("builtins.tuple._replace")
def _replace_fields(it: Interpreter, call: Call) -> Value:
    record = call.args[0]
    if not isinstance(record, Tuple) or not record.names or call.partial:
        return Unknown()
    pairs = zip(record.names, record.items.values, strict=True)
    return Tuple([call.kwargs.get(str(name), value) for name, value in pairs], record.names)


@function("builtins.tuple._asdict")
def _as_dict(it: Interpreter, call: Call) -> Value:
    record = call.args[0]
    if not isinstance(record, Tuple) or not record.names:
        return Unknown()
    return Dict.of(dict(zip(map(str, record.names), record.items.values, strict=True)), call.at)


@function("dataclasses.replace")
def _replace(it: Interpreter, call: Call) -> Value:
    old = call.arg(0)
    if not isinstance(old, Instance) or call.partial:
        return Unknown()
    return old.cls.call(it, Call(call.at, [], {**dict(old.attributes()), **call.kwargs}))


class _Field(Value):
    def __init__(self, call: Call) -> None:
        self.options = call.kwargs


function("dataclasses.field")(lambda it, call: _Field(call))


def _declared(cls: Class) -> list[str]:
    names = (
        node.target.id
        for owner in reversed(cls.mro)
        if isinstance(owner, Class)
        for node in owner.node.body
        if isinstance(node, ast.AnnAssign)
        and isinstance(node.target, ast.Name)
        and "ClassVar" not in owner.at.to(node.annotation).text
    )
    return list(dict.fromkeys(names))


def _fields(it: Interpreter, cls: Class, call: Call) -> dict[str, Value]:
    values, given = {}, list(call.args[1:])
    for name in it.remember((cls, _declared), lambda: _declared(cls)):
        default = cls.lookup(it, name) or Unknown()
        options = default.options if isinstance(default, _Field) else {"default": default}
        if given and constant(options.get("init")) is not False:
            values[name] = given.pop(0)
        elif name in call.kwargs or call.partial:
            values[name] = call.arg(None, name)
        elif "default_factory" in options:
            values[name] = options["default_factory"].call(it, Call(call.at, []))
        else:
            values[name] = options.get("default") or Unknown()
    return values


def _initialise(it: Interpreter, call: Call) -> Value:
    instance = call.args[0]
    if isinstance(instance, Instance) and isinstance(instance.cls, Class):
        for name, value in _fields(it, instance.cls, call).items():
            instance.set_attribute(it, name, value, call.at)
        instance.hook(it, "__post_init__", call.at)
    return NONE


@function("dataclasses.dataclass")
def _dataclass(it: Interpreter, call: Call) -> Value:
    cls = call.get(0)
    if cls is None:
        return Builtin(_dataclass)
    if isinstance(cls, Class) and not any(getattr(node, "name", "") == "__init__" for node in cls.node.body):
        cls.traits["__init__"] = Builtin(_initialise)
    return cls


@function("typing.NamedTuple.__new__")
def _named_tuple(it: Interpreter, call: Call) -> Value:
    cls = call.args[0]
    values = _fields(it, cls, call) if isinstance(cls, Class) else None
    return Unknown() if values is None else Tuple(values.values(), list(values))


@function("collections.namedtuple")
def _named_tuple_class(it: Interpreter, call: Call) -> Value:
    spelled = call.arg(1, "field_names")
    text = constant(spelled)
    names = (
        text.replace(",", " ").split()
        if isinstance(text, str)
        else [constant(name) for name in spelled.iterate(it, call.at).values]
    )
    if None in names:
        return Unknown()

    def make(it: Interpreter, call: Call) -> Value:
        if call.spread is not None and not call.args and all(type(value) is Tuple for value in call.spread.values):
            return Tuple([call.spread.any(it).vague(it) for _ in names], names)
        return Tuple([call.arg(position, name) for position, name in enumerate(names)], names)

    return Builtin(make)
