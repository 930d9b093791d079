"""`Sequential`, `ModuleList` and their kin."""

from __future__ import annotations

from functools import partial

from torchwise.engine.calls import Call
from torchwise.engine.classes import NativeClass
from torchwise.engine.dicts import Dict, Entries
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import NONE, TRUE, Const, Plain, Slice, constant
from torchwise.engine.sequences import UNKNOWN_ITEMS, List, Tuple
from torchwise.engine.values import ABSENT, Choice, Items, Unknown, Value, is_none, leaves, widened
from torchwise.library.events import Registering
from torchwise.library.facts.memory import Memory
from torchwise.library.methods import method
from torchwise.library.nn.members import CHILDREN, MODULE_CLASS, Stored, is_module
from torchwise.library.nn.stack import module_calls
from torchwise.library.python.containers import updated
from torchwise.library.registry import REGISTRY
from torchwise.library.tensor import Tensor

SEQUENTIAL = "torch.nn.Sequential"
_LISTS = (SEQUENTIAL, "torch.nn.ModuleList", "torch.nn.ParameterList")
_USUAL_NESTING = 4
_UNORDERED = ("unordered",)
"""Set on a `Sequential` from a dict with unknown keys, of whose layers only samples are kept."""
_RENAMED = ("renamed",)
"""Set on a container whose items may no longer be named by their positions and attributes."""
_DICTS = ("torch.nn.ModuleDict", "torch.nn.ParameterDict")


def _contents(it: Interpreter, module: Instance) -> Value:
    if CHILDREN not in module.fields:
        it.heap.write(module, CHILDREN, List(UNKNOWN_ITEMS, module.at))
    contents: Value = module.fields[CHILDREN]
    return contents.current(it)


def _announce(it: Interpreter, module: Instance, name: Value | None, value: Value, call: Call) -> None:
    """A subclass may convert what it is given."""
    if module.cls.api in (*_LISTS[:2], _DICTS[0]):
        it.emit(Registering(module, "module", name, value, call.at))


def _registered(it: Interpreter, module: Instance, value: Value) -> Value:
    """The parameter containers wrap plain tensors."""
    if isinstance(value, Tensor) and not value.is_parameter:
        return it.registry.functions["torch.nn.Parameter"](it, Call(module.at, [value]))
    return value


def _init_list(it: Interpreter, module: Instance, call: Call) -> Value:
    given = call.arg(1, "modules", "values", default=NONE)
    if not module.is_a(SEQUENTIAL):
        items = Items(()) if is_none(given) else given.iterate(it, call.at)
    elif isinstance(given, Dict):
        items = given.values()
        if given.entries.others:
            it.heap.write(module, _RENAMED, TRUE)
        if given.entries.others and len(items.values) > 1:
            it.heap.write(module, _UNORDERED, TRUE)
        for key, value in given.entries.known.values():
            it.heap.write(module, str(constant(key)), value)
            it.heap.write(module, ("stored", str(constant(key))), Stored(call.at, is_buffer=False))
    else:
        items = call.without_receiver().spread or Items.of(call.args[1:])
    for value in items.values:
        _announce(it, module, None, value, call)
    values = tuple(_registered(it, module, value) for value in items.values)
    it.heap.write(module, CHILDREN, List(Items(values, items.exact, count=items.count), call.at))
    return NONE


def _init_dict(it: Interpreter, module: Instance, call: Call) -> Value:
    given = [value for value in call.values()[1:2] if not is_none(value)]
    contents = Dict(updated(it, Entries({}), Call(call.at, given)), call.at)
    it.heap.write(module, CHILDREN, contents)
    for key, value in contents.entries.known.values():
        _announce(it, module, key, value, call)
        contents.set_item(it, key, _registered(it, module, value), call.at)
    return NONE


def _get(it: Interpreter, module: Instance, call: Call) -> Value:
    found = _contents(it, module).item(it, call.args[1], call.at)
    if not isinstance(call.args[1], Slice):
        return found
    part = Instance(next(cls for cls in module.cls.mro if cls.name in _LISTS), module.at)
    part.fields.update({CHILDREN: found, _RENAMED: TRUE, "training": module.fields["training"]})
    return part


def _set(it: Interpreter, module: Instance, call: Call) -> Value:
    _announce(it, module, call.args[1] if module.is_a(_DICTS[0]) else None, call.args[2], call)
    contents, new = _contents(it, module), _registered(it, module, call.args[2])
    named = [(name, child) for name, child in module.attributes() if child in leaves(contents)]
    contents.set_item(it, call.args[1], new, call.at)
    is_one_place = isinstance(constant(call.args[1]), int | str)
    for name, child in named:
        if child not in leaves(contents):
            it.heap.write(module, name, new if is_one_place else Unknown())
    return NONE


def _delegate(name: str, owners: tuple[str, ...]) -> None:
    def run(it: Interpreter, module: Instance, call: Call) -> Value:
        if name == "append":
            _announce(it, module, None, call.arg(1), call)
        if name in ("insert", "pop", "clear"):
            it.heap.write(module, _RENAMED, TRUE)
        inner = Call(call.at, [_registered(it, module, value) for value in call.args[1:]], call.kwargs)
        result = _contents(it, module).attribute(it, "extend" if name == "__iadd__" else name, call.at).call(it, inner)
        return module if is_none(result) else result

    for owner in owners:
        method(name, owner=owner)(run)


def _forget(it: Interpreter, module: Instance, call: Call) -> Value:
    it.forget(*leaves(_contents(it, module)))
    return NONE


for _owner in (*_LISTS, *_DICTS):
    REGISTRY.classes[_owner] = NativeClass(_owner, MODULE_CLASS)
    method("__init__", owner=_owner)(_init_list if _owner in _LISTS else _init_dict)
    method("__getitem__", owner=_owner)(_get)
    method("__setitem__", owner=_owner)(_set)
    method("__forget__", owner=_owner)(_forget)
    method("__iter__", owner=_owner)(lambda it, module, call: _contents(it, module))
    method("__len__", owner=_owner)(
        lambda it, module, call: it.registry.functions["builtins.len"](it, call.with_args(_contents(it, module)))
    )
for _name in ("append", "extend", "insert", "pop", "__iadd__"):
    _delegate(_name, _LISTS)
for _name in ("items", "keys", "values", "update", "pop", "clear"):
    _delegate(_name, _DICTS)


@method("__getattr__", owner="torch.nn.ModuleDict")
def _by_name(it: Interpreter, module: Instance, call: Call) -> Value:
    return _contents(it, module).item(it, call.args[1], call.at)


def _add_module(it: Interpreter, module: Instance, call: Call) -> Value:
    name, child = constant(call.arg(1, "name")), call.arg(2, "module")
    _announce(it, module, call.get(1, "name"), child, call)
    if isinstance(name, str):
        module.set_attribute(it, name, child, call.at)
    else:
        it.heap.write(module, _RENAMED, TRUE)
        _contents(it, module).update(it, "add", List(Items((child,)), call.at), call.at)
    return NONE


def _stored(it: Interpreter, module: Instance, call: Call) -> Value:
    """A child assigned by name joins the sequence. One that replaces another leaves the order unknown."""
    name, child, contents = constant(call.args[1]), call.args[2], _contents(it, module)
    if isinstance(contents, List) and not isinstance(child, Tensor) and (child.types is None or is_module(child)):
        is_position = str(name).isdecimal() and int(name) < len(contents.items.values)
        if is_module(child) and ("stored", name) not in module.fields and not is_position:
            contents.update(it, "add", List(Items((child,)), call.at), call.at)
        else:
            it.forget(contents, child)
    return it.registry.functions["torch.nn.Module.__stored__"](it, call)


def _children(it: Interpreter, module: Instance, call: Call, is_named: bool) -> Value:
    """A layer that is there twice is listed once, and an empty place not at all."""
    items = _contents(it, module).iterate(it, call.at)
    if not items.exact:
        return List(items.map(lambda child: Tuple((Plain("str"), child))) if is_named else items, call.at)
    names = {child: name for name, child in reversed(module.attributes())}
    pairs = {child: names.get(child, str(items.values.index(child))) for child in items.values if not is_none(child)}
    if not is_named:
        return List(Items(tuple(pairs)), call.at)
    is_renamed = _RENAMED in module.fields or OPEN in module.fields
    named = (Tuple((Plain("str") if is_renamed else Const(name), child)) for child, name in pairs.items())
    return List(Items(tuple(named)), call.at)


for _owner in _LISTS[:2]:
    method("add_module", "register_module", owner=_owner)(_add_module)
    method("__stored__", owner=_owner)(_stored)
    method("children", owner=_owner)(partial(_children, is_named=False))
    method("named_children", owner=_owner)(partial(_children, is_named=True))


@method("add_module", "register_module", owner=_DICTS[0])
def _add_entry(it: Interpreter, module: Instance, call: Call) -> Value:
    return _set(it, module, call.with_args(module, call.arg(1, "name"), call.arg(2, "module")))


@method("__stored__", owner=_DICTS[0])
def _stored_entry(it: Interpreter, module: Instance, call: Call) -> Value:
    """A child that is assigned as an attribute is an entry too."""
    if is_module(call.args[2]):
        _contents(it, module).set_item(it, call.args[1], call.args[2], call.at)
    return it.registry.functions["torch.nn.Module.__stored__"](it, call)


@method("forward", owner=SEQUENTIAL)
def _forward(it: Interpreter, module: Instance, call: Call) -> Value:
    items, value = module.iterate(it, call.at), call.arg(1, "input")
    if sum(outer.at == call.at for _, outer in module_calls(it)) > _USUAL_NESTING:
        it.steps += len(items.values)  # torch's own layers take no steps, and each level may double them
        if it.is_exhausted:
            return Unknown()
    if _UNORDERED in module.fields:
        return it.registry.assumptions.foreign_call(it, call.without_receiver())
    if not items.values and OPEN in module.fields:  # it was filled in some way that we did not follow
        return it.unknown_call(call.without_receiver())
    for layer in items.values:
        given = value.current(it)
        if not items.exact and isinstance(given, Tensor) and any(map(_may_overwrite, leaves(layer.current(it)))):
            given = Tensor(given.facts.but(memory=Memory.new()), given.at)  # any layer may come before this one
        result = _step(it, layer.current(it), given, call)
        value = result if items.exact else widened(it, value.current(it), result, final=True)
    return value


def _may_overwrite(layer: Value) -> bool:
    return isinstance(layer, Instance) and "inplace" in layer.fields


def _step(it: Interpreter, layer: Value, value: Value, call: Call) -> Value:
    if isinstance(layer, Choice):
        return it.split(layer, lambda side: _step(it, side, value, call))
    return value if layer is ABSENT else layer.call(it, call.with_args(value.current(it))).current(it)
