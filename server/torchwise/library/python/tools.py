"""`functools`, `itertools`, `copy`, `math` and progress bars."""

from __future__ import annotations

import math
from dataclasses import replace

from torchwise.engine.calls import Builtin, Call, Model
from torchwise.engine.catching import catches_at_yield
from torchwise.engine.dicts import Dict, Entries
from torchwise.engine.functions import Function, Partial
from torchwise.engine.heap import Holder, Mergeable
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.operators import operate
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, Plain, identity
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.sieves import are_mixed, without_end
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Items, Unknown, Value, optional
from torchwise.library import process
from torchwise.library.events import DeepCopied
from torchwise.library.facts.memory import Memory
from torchwise.library.hints import hint, set_hint
from torchwise.library.nn.state import IS_COPY, StateDict
from torchwise.library.numpy.array import Array
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import REGISTRY, function
from torchwise.library.tensor import Tensor

REGISTRY.getters["math.pi"] = lambda it, at: Const(math.pi)
REGISTRY.getters["math.inf"] = lambda it, at: Const(math.inf)
REGISTRY.getters["typing.TYPE_CHECKING"] = lambda it, at: Const(True)
function("abc.abstractmethod", "typing.final", "typing.override", "typing.no_type_check")(lambda it, call: call.arg(0))
function("typing.cast")(lambda it, call: call.arg(1))
function("functools.wraps")(lambda it, call: Builtin(lambda it, call: call.arg(0)))
function("functools.partial")(
    lambda it, call: (
        it.unknown_call(call) if call.partial or not call.args else Partial(call.args[0], call.args[1:], call.kwargs)
    )
)
function("random.random", "random.uniform", "random.gauss")(lambda it, call: Plain("float"))
function("random.randint", "random.randrange")(lambda it, call: Plain("int").vague(it))


@function("random.sample", "random.choices")
def _sample(it: Interpreter, call: Call) -> Value:
    items = call.arg(0, "population").iterate(it, call.at)
    return List(Items(tuple(items.any(it).vague(it) for _ in range(2)), exact=False, uniform=True), call.at)


function("random.choice")(lambda it, call: call.arg(0).iterate(it, call.at).any(it).vague(it))


@function("contextlib.contextmanager")
def _context_manager(it: Interpreter, call: Call) -> Value:
    """Generators run at once here, which would undo a temporary change before the block that needs it."""
    manager = call.arg(0)

    def run(it: Interpreter, call: Call) -> Value:
        it.forget(manager)
        if isinstance(manager, Function):
            process.forget_defaults_set_in(it, Place(manager.file, manager.node))
        result = it.unknown_call(call)
        return _Catching() if isinstance(manager, Function) and catches_at_yield(manager.node) else result

    return Builtin(run)


class _Catching(Value):
    def enter(self, it: Interpreter, at: Place) -> Value:
        it.contexts["caught"] = "expected"
        return super().enter(it, at)


function("functools.singledispatch", "functools.singledispatchmethod")(
    lambda it, call: Builtin(Interpreter.unknown_call)
)


@function("functools.lru_cache", "functools.cache")
def _cache(it: Interpreter, call: Call) -> Value:
    wrapped = call.get(0)
    if not isinstance(wrapped, Function):
        return Builtin(_cache)

    def run(it: Interpreter, call: Call) -> Value:
        key = (wrapped, *call.kwargs, *map(identity, call.values()))
        if key not in it.state.fields:
            it.heap.write(it.state, key, wrapped.call(it, call))
        result: Value = it.state.fields[key]
        return result

    return Builtin(run)


@function("functools.reduce")
def _reduce(it: Interpreter, call: Call) -> Value:
    items = call.arg(1).iterate(it, call.at)
    if not items.exact or not (items.values or call.get(2)):
        return it.unknown_call(call)
    total, *rest = [*call.args[2:], *items.values]
    for item in rest:
        total = call.arg(0).call(it, Call(call.at, [total, item]))
    return total


def _operator_function(name: str) -> Model:
    return lambda it, call: operate(it, name, call.arg(0), call.arg(1), call.at)


for _operator in ("add", "mul", "sub", "matmul"):
    function(f"operator.{_operator}")(_operator_function(_operator))


@function("math.prod")
def _product(it: Interpreter, call: Call) -> Value:
    items, total = call.arg(0).iterate(it, call.at), call.arg(None, "start", default=Const(1))
    for item in items.values:
        total = operate(it, "mul", total, item, call.at)
    return total if items.exact else Plain()


@function("itertools.chain")
def _chain(it: Interpreter, call: Call) -> Value:
    items = Items((), exact=not call.partial)
    for source in call.values():
        items += source.iterate(it, call.at)
    return List(items, call.at)


@function("itertools.cycle")
def _cycle(it: Interpreter, call: Call) -> Value:
    items = without_end(it, call.arg(0).iterate(it, call.at))
    return List(Items(items.values, exact=False, uniform=items.uniform), call.at)


@function("itertools.islice")
def _some_of(it: Interpreter, call: Call) -> Value:
    items = without_end(it, call.arg(0).iterate(it, call.at))
    values = tuple(map(optional, items.present())) if are_mixed(items) else items.values
    return List(Items(values, exact=False, uniform=items.uniform), call.at)


@function("itertools.repeat")
def _repeat(it: Interpreter, call: Call) -> Value:
    return List(Items((call.arg(0),)), call.at).operate(it, "mul", call.arg(1), False, call.at) or Unknown()


class _Progress(Value):
    def __init__(self, source: Value) -> None:
        self._source = source

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return Foreign("tqdm")

    def iterate(self, it: Interpreter, at: Place) -> Items:
        return self._source.iterate(it, at)

    def enter(self, it: Interpreter, at: Place) -> Value:
        return self


for _module in ("tqdm", "tqdm.auto", "tqdm.notebook", "tqdm.autonotebook"):
    function(f"{_module}.tqdm")(lambda it, call: _Progress(call.arg(0, "iterable")))
    function(f"{_module}.trange")(lambda it, call: _Progress(it.registry.functions["builtins.range"](it, call)))


@function("copy.copy")
def _copy(it: Interpreter, call: Call) -> Value:
    value = call.arg(0)
    if isinstance(value, List | Dict):
        return value.attribute(it, "copy", call.at).call(it, Call(call.at, []))
    if isinstance(value, StateDict):
        return value.copy(it)
    return value if isinstance(value, Plain | Tuple) else it.unknown_call(call)


@function("copy.deepcopy")
def _deepcopy(it: Interpreter, call: Call) -> Value:
    copies: dict[Value, Value] = {}
    result = deep_copy(it, call.arg(0), copies)
    for original in copies:
        if isinstance(original, Tensor):
            it.emit(DeepCopied(original, call))
    return result


def deep_copy(it: Interpreter, value: Value, copies: dict[Value, Value]) -> Value:
    value = value.current(it)
    if value in copies:
        return copies[value]
    it.steps += isinstance(value, Instance)
    if isinstance(value, Tensor):
        twin = copies[value] = Tensor(value.facts.but(memory=Memory.new()), value.at, value.is_parameter)
        if value.grad.is_leaf:
            twin.make_leaf(it, value.at, value.grad.assumed)
        return twin
    if isinstance(value, Instance) and isinstance(value.cls.lookup(it, "__deepcopy__"), Function):
        return Unknown()
    if isinstance(value, Instance | List | Dict):
        shell = copies[value] = _empty_like(value)
        shell.fields.update({key: _copy_field(it, field, copies) for key, field in value.fields.items()})
        return shell
    if isinstance(value, Choice):
        return Choice(value.guard, deep_copy(it, value.then, copies), deep_copy(it, value.otherwise, copies))
    if type(value) is Tuple:
        return Tuple(_copy_items(it, value.items, copies), value.names)
    if isinstance(value, Array):
        return value.copy()
    if isinstance(value, StateDict):
        return value.snapshot(it)
    if isinstance(value, Symbolic):
        unseen = set_hint(it, value.derive("()", value.at), hint(it, value))
        it.memo[unseen, IS_COPY] = True
        return unseen
    is_other = type(value) is Unknown or (isinstance(value, Holder) and not hasattr(value, "mro"))
    return copies.setdefault(value, Unknown()) if is_other else value


def _empty_like(value: Instance | List | Dict) -> Instance | List | Dict:
    if isinstance(value, Instance):
        return Instance(value.cls, value.at)
    return List(Items(()), value.at) if isinstance(value, List) else Dict(Entries({}), value.at)


def _copy_items(it: Interpreter, items: Items, copies: dict[Value, Value]) -> Items:
    return replace(items, values=tuple(deep_copy(it, value, copies) for value in items.values))


def _copy_field(it: Interpreter, field: Mergeable, copies: dict[Value, Value]) -> Mergeable:
    if isinstance(field, Items):
        return _copy_items(it, field, copies)
    if isinstance(field, Entries):
        known = {filed: (key, deep_copy(it, value, copies)) for filed, (key, value) in field.known.items()}
        return Entries(known, tuple(deep_copy(it, value, copies) for value in field.others))
    return deep_copy(it, field, copies) if isinstance(field, Value) else field
