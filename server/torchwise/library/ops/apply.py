"""Runs any op that the table describes, with a shape rule where there is one."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from torchwise.engine.classes import Instance
from torchwise.engine.conditions import condition_of
from torchwise.engine.containers import List, Ordered, Tuple
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Call, Choice, Const, Items, Plain, Unknown, Value, is_none
from torchwise.library import table
from torchwise.library.hints import as_tensor
from torchwise.library.ops.op import Op, Operand
from torchwise.library.ops.results import run
from torchwise.library.table import Row
from torchwise.library.tensor import Tensor

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "self": "input"}
_LISTS = frozenset({"tensors", "operands", "sequences", "hx"})


def short_name(api: str) -> str:
    name = api.rpartition(".")[2]
    return name[:-1] if name.endswith("_") and not name.endswith("__") else name


def _bind(row: Row, call: Call) -> dict[str, Value] | None:
    args = dict(zip(row.params, call.args, strict=False))
    last = len(row.params) - 1
    takes_rest = row.variadic or (last >= 0 and row.params[last] in ("size", "shape", "dims", "sizes", "repeats"))
    if takes_rest and call.spread is not None:
        args[row.params[last]] = Tuple(Items(call.spread.values[last:], exact=False))
    elif takes_rest and len(call.args) > len(row.params):
        args[row.params[last]] = Tuple(call.args[last:])
    elif len(call.args) > len(row.params):
        return None
    for name, value in call.kwargs.items():
        args[name if name in row.params else _SYNONYMS.get(name, name)] = value
    return args


def _is_given(it: Interpreter, row: Row, name: str, value: Value | None) -> bool | None:
    if value is None or is_none(value) or (isinstance(value, Const) and value.value is False):
        return False
    if name == "inplace":
        return condition_of(it, value).truth
    if name == "dim" and isinstance(value, Tensor | Symbolic):  # `torch.max(a, b)` is another overload
        overloaded = any("other" in other.requires for other in table.rows(row.name))
        return True if not overloaded else False if isinstance(value, Tensor) or as_tensor(it, value, False) else None
    is_open = (
        isinstance(value, Unknown | Choice | Symbolic)
        or (value.types or ("",))[0] == "builtins.bool"
        and value.truth(it) is None
    )
    return None if is_open and name not in row.tensors and name not in ("dim", "reduction", "keepdim") else True


def select(it: Interpreter, api: str, call: Call, options: dict[str, Value]) -> tuple[Row, dict[str, Value]] | None:
    """The overload that a call uses. An `inplace` flag that may be off is taken to be off."""
    for row in table.rows(api):
        args = _bind(row, call)
        if args is None:
            continue
        if any(isinstance(value, Tensor) and name == "dim" for name, value in args.items()):
            continue
        args = {**options, **args}
        given = [_is_given(it, row, name, args.get(name)) for name in row.requires]
        if None in given and row.requires != ("inplace",) and False not in given:
            return None
        if all(given):
            return row, args
    return None


def gather(op: Op, name: str, value: Value, is_required: bool) -> None:
    """File an argument under the op's operands, or under its others."""
    it, value = op.it, value.current(op.it)
    source = op.call.source(value) or op.call.source(op.args.get(name, value))
    if isinstance(value, Symbolic) and name in _LISTS:
        value = Tuple(value.iterate(it, op.at))
        op.args[name] = value
    if isinstance(value, Ordered) and (name in _LISTS or any(isinstance(item, Tensor) for item in value.items.values)):
        nodes = source.node.elts if source and isinstance(source.node, ast.List | ast.Tuple) else []
        written = len(nodes) == len(value.items.values) and not any(isinstance(node, ast.Starred) for node in nodes)
        for position, item in enumerate(value.items.present()):
            _gather_one(op, name, item, source.to(nodes[position]) if source and written else None, True)
    elif not is_none(value):
        _gather_one(op, name, value, source, is_required)


def _gather_one(op: Op, name: str, value: Value, source: Place | None, is_required: bool) -> None:
    tensor = as_tensor(op.it, value, is_required)
    if tensor is None:
        op.others.append((name, value))
    else:
        op.operands.append(Operand(name, tensor, source))


def apply(it: Interpreter, api: str, call: Call, is_operator: bool = False) -> Value:
    found = select(it, api, call, {})
    if found is None:
        return unmodelled(it, api, call)
    row, args = found
    op = Op(it, short_name(api), api, call, args, row)
    for position, name in enumerate(row.tensors):
        if name in args and name != "out":
            gather(op, name, args[name], not is_operator and (position == 0 or row.device == "strict" or "loss" in api))
    return run(op)


def apply_layer(it: Interpreter, layer: Instance, api: str, name: str, call: Call, weights: Sequence[Operand]) -> Value:
    options = {option: value for option in table.layer_options(api) or () if (value := layer.fields.get(option))}
    found = select(it, api, call, {option: value.current(it) for option, value in options.items()})
    if found is None:
        return unmodelled(it, api, call)
    row, args = found
    op = Op(it, name, api, call, args, row, layer)
    for parameter in row.tensors:
        if parameter in args and all(weight.name != parameter for weight in weights):
            gather(op, parameter, args[parameter], True)
    op.operands += weights
    return run(op)


def unmodelled(it: Interpreter, api: str, call: Call) -> Value:
    """torch does not move its arguments, but a function of it may hook or reparametrise a module."""
    is_in_place = api.endswith("_")
    for position, value in enumerate(call.values()):
        if isinstance(value, Instance | List) or (is_in_place and position == 0 and not isinstance(value, Plain)):
            it.forget(value)
    return Unknown()
