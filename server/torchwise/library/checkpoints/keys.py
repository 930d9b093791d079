"""The keys of a state dict, as far as a module's members are known."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from torchwise.engine.calls import Call
from torchwise.engine.classes import Class
from torchwise.engine.dicts import Dict
from torchwise.engine.heap import Guard, Mergeable
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import TRUE, Plain, constant
from torchwise.engine.sequences import List
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Unknown, Value
from torchwise.library.facts import graph
from torchwise.library.facts.device import Device
from torchwise.library.methods import method
from torchwise.library.nn import members
from torchwise.library.nn.parallel import DISTRIBUTED, PARALLEL
from torchwise.library.tensor import Facts, Tensor

WRAPPED = "module."
MAX_KEYS = 5000
MAX_DEPTH = 12
_HAS_HOOKS = ("has state hooks",)
_PARTLY_MODELLED = re.compile(r"RNN|LSTM|GRU|Attention|Transformer|Softmax.*Loss|Lazy|InstanceNorm|torchvision|<")
_OVERRIDES = ("state_dict", "load_state_dict", "_save_to_state_dict", "_load_from_state_dict", "get_extra_state")


@dataclass(frozen=True, eq=False)
class Keys(Mergeable):
    known: dict[str, Facts] = field(default_factory=dict)
    open: frozenset[str] = frozenset()
    """Members under which anything may or may not be. The empty name stands for the whole module."""
    prefix: str | None = None
    """What a wrapper has put in front of every key, if that is known: `module.` or nothing."""

    def is_open(self, key: str) -> bool:
        parts = key.split(".")
        return any(".".join(parts[:length]) in self.open for length in range(len(parts) + 1))

    def certain(self) -> dict[str, Facts]:
        return {key: facts for key, facts in self.known.items() if not self.is_open(key)}

    def lacks(self, key: str) -> bool:
        return key not in self.known and not self.is_open(key)

    def on(self, device: Device) -> Keys:
        return replace(self, known={key: facts.but(device=device) for key, facts in self.known.items()})

    def join(self, it: Interpreter, other: Keys, guard: Guard) -> Keys:
        shared = {key: facts for key, facts in self.known.items() if key in other.known}
        known = {key: facts.join(it, other.known[key], guard) for key, facts in shared.items()}
        optional = self.known.keys() ^ other.known.keys()
        return Keys(known, self.open | other.open | optional, self.prefix if self.prefix == other.prefix else None)


UNKNOWN_KEYS = Keys(open=frozenset({""}))


def is_wrapper(module: Instance) -> bool:
    return module.is_a(PARALLEL) or module.is_a(DISTRIBUTED)


def keys_of_module(it: Interpreter, module: Value) -> Keys:
    if not isinstance(module, Instance):
        return UNKNOWN_KEYS
    found = dict(islice(_walk(it, module, ()), MAX_KEYS))
    if len(found) == MAX_KEYS:
        return UNKNOWN_KEYS
    it.steps += len(found) // 16
    known = {key: tensor.facts.but(grad=graph.NO_GRAD) for key, tensor in found.items() if tensor is not None}
    if manages_its_state(it, module) or module.stand_in is not None:
        prefix = None
    else:
        prefix = WRAPPED if is_wrapper(module) else None if "module" in module.fields else ""
    return Keys(known, frozenset(found.keys() - known.keys()), prefix)


def keys_of_dict(mapping: Dict) -> Keys:
    """The keys of a dict that the program has put together itself."""
    known, unsure = {}, {""} if mapping.entries.others else set()
    for key, value in mapping.entries.known.values():
        name = constant(key)
        if isinstance(name, str) and isinstance(value, Tensor):
            known[name] = value.facts
        else:
            unsure.add(name if isinstance(name, str) else "")
    is_wrapped = known and not unsure and all(name.startswith(WRAPPED) for name in known)
    return Keys(known, frozenset(unsure), WRAPPED if is_wrapped else None)


@method("register_load_state_dict_pre_hook", "register_load_state_dict_post_hook", "register_state_dict_post_hook")
@method("_register_load_state_dict_pre_hook", "_register_state_dict_hook")
def _add_hook(it: Interpreter, module: Instance, call: Call) -> Value:
    it.heap.write(module, _HAS_HOOKS, TRUE)
    return it.unknown_call(call.without_receiver())


def manages_its_state(it: Interpreter, module: Instance) -> bool:
    if _HAS_HOOKS in module.fields:
        return True
    return any(isinstance(cls, Class) and cls.member(it, name) for cls in module.cls.mro for name in _OVERRIDES)


def _walk(it: Interpreter, module: Instance, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor | None]]:
    """Each key with its tensor, and with `None` each member that may hold more."""
    held = dict(_named_members(module))
    is_vague = OPEN in module.fields or module.cls.is_opaque or len(path) >= MAX_DEPTH
    if is_vague or _PARTLY_MODELLED.search(" ".join(module.cls.natives)) or manages_its_state(it, module):
        yield ".".join(path), None
    for name, value in held.items() if len(path) < MAX_DEPTH else ():
        key = ".".join((*path, name))
        if name.startswith("<"):
            yield ".".join(path), None
        if isinstance(value, Instance) and members.is_module(value):
            yield from _walk(it, value, (*path, name)) if value is not module else ()
        elif isinstance(value, Tensor):
            is_kept = value.is_parameter or _is_persistent(module, name)
            if is_kept is not False:
                yield key, value if is_kept else None
        elif _may_be_member(value) or members.stored(module, name) and _is_persistent(module, name):
            yield key, None


def _may_be_member(value: Value) -> bool:
    if isinstance(value, Choice):
        return not all(isinstance(option, Plain) for option in value.options())
    return isinstance(value, Unknown | Symbolic) or (isinstance(value, Instance) and value.cls.is_opaque)


def _named_members(module: Instance) -> Iterator[tuple[str, Value]]:
    attributes = sorted(module.attributes(), key=lambda attribute: attribute[0] != "weight")  # as torch lists them
    yield from attributes
    children = module.fields.get(members.CHILDREN)
    if isinstance(children, List):
        named = {value for _, value in attributes}
        is_slice = isinstance(children.at.node, ast.Subscript)  # which keeps the numbers of the whole
        for position, child in enumerate(children.items.present()):
            if child not in named:
                yield str(position) if children.items.exact and not is_slice else f"<{position}>", child
    elif isinstance(children, Dict):
        yield from ((str(constant(key)), child) for key, child in children.entries.known.values())
    is_listed = isinstance(children, List) or (isinstance(children, Dict) and not children.entries.others)
    if children is not None and not is_listed:
        yield "<others>", Unknown()


def _is_persistent(module: Instance, name: str) -> bool | None:
    """Whether an attribute is a buffer that goes into the state dict."""
    record = members.stored(module, name)
    if record is None or not record.is_buffer:
        return False
    node = record.at.node
    if not isinstance(node, ast.Call):  # assigned anew, or made by `nn.Buffer`
        return None
    flags = [keyword.value for keyword in node.keywords if keyword.arg == "persistent"]
    if getattr(node.func, "attr", "") == "register_buffer":
        flags += node.args[2:]
    if not flags:
        return True
    return bool(flags[0].value) if isinstance(flags[0], ast.Constant) else None
