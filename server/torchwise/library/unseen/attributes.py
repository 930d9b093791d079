"""What is known of a module's attributes that other code replaces, as `reset()` does, before a method uses them."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path

from torchwise.engine.classes import Class
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, Plain, constant
from torchwise.engine.scopes import Scope
from torchwise.engine.values import Choice, Unknown
from torchwise.library.distributions import Distribution
from torchwise.library.facts.device import How
from torchwise.library.facts.shape import Shape
from torchwise.library.nn.members import MOVE_METHODS, modules, stored
from torchwise.library.tensor import Tensor, unknown_tensor
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED, Assignment, assignment, assignments_in
from torchwise.project.bindings import children, dotted_name, walk
from torchwise.project.module import FunctionNode, ModuleFile
from torchwise.project.project import Project

_PLACES = re.compile(r"device|cuda|\.to\(")
_FLAG_STORE = rf"\.(?<!\bself\.)(\w+){ASSIGNED} ?(?:True|False)\b"


def replay_fresh_stores(it: Interpreter, module: Instance) -> None:
    """Methods other than constructors run once the module has been moved, so what they make stays on the CPU."""
    cls, entry = module.cls, it.entry
    if not isinstance(cls, Class):
        return
    file = cls.at.file
    for name in it.reads.ask(_freshly_stored, file.path, file.unit_at(cls.node.lineno).key):
        others = {method for method, names in cls.stores(it) if {name, "*"} & names} - it.memo["constructors"]
        others -= {"__init__", getattr(entry, "name", "")}
        methods = [node for node in cls.node.body if isinstance(node, FunctionNode) and node.name in others]
        if len(methods) != 1 or len(others) != 1 or others & MOVE_METHODS or _is_moved_by_hand(it, name):
            continue
        if (record := stored(module, name)) and record.is_buffer:  # a later move takes it along
            continue
        it.reads.unit(file, methods[0].lineno)
        made = _made_by(it, module, cls, methods[0], name)
        if made is not None:
            is_optional = it.reads.ask(reads.file_matches, file.path, rf"self\.{name}(?:{ASSIGNED}| is| is not) None")
            it.heap.write(module, name, Choice((object(), True), made, NONE) if is_optional else made)


def unsettle_flags(it: Interpreter, root: Instance) -> None:
    """Code that walks a model may have switched a flag of any layer, as in `layer.returns_maps = True`."""
    flags = it.reads.ask(_flags_set_from_outside)
    for module in modules(root) if flags else ():
        for name in flags & module.fields.keys() if isinstance(module.cls, Class) else ():
            if type(constant(module.fields[name])) is bool:
                it.heap.write(module, name, Plain("bool"))


def unsettle_placeholders(it: Interpreter, owner: Instance) -> None:
    """An attribute that its class only ever sets to `None` is there for other code to fill."""
    constructor = owner.cls.lookup(it, "__init__")
    if not isinstance(constructor, Function) or owner.stand_in is None or it.entry is None:
        return
    for name in _only_set_to_none(constructor.node):
        if owner.fields.get(name) is NONE and f"self.{name}" in Place(it.file, it.entry).text:
            it.heap.write(owner, name, owner.stand_in.attribute(it, name, owner.at))


@lru_cache(maxsize=256)
def _only_set_to_none(constructor: ast.AST) -> tuple[str, ...]:
    targets = [dotted_name(target) for store in assignments_in(constructor) for target in store.targets]
    stores = (store for store in assignments_in(constructor) if store.node in getattr(constructor, "body", ()))
    names = (dotted_name(store.target) or "" for store in stores if getattr(store.value, "value", True) is None)
    return tuple(name.removeprefix("self.") for name in names if name.startswith("self.") and targets.count(name) == 1)


def unsettle_distributions(it: Interpreter, module: Instance) -> None:
    """Another method may have moved a distribution, by assigning to its parameters."""
    for name, value in module.attributes():
        if not isinstance(value, Distribution):
            continue
        if it.reads.ask(reads.file_matches, it.file.path, rf"\.{name}(?:\.\w+)+{ASSIGNED}"):
            it.forget(value)


def _flags_set_from_outside(project: Project) -> frozenset[str]:
    texts = map(project.index.text, project.index.files_matching(_FLAG_STORE))
    return frozenset().union(*map(_flags_set_in, texts))


@lru_cache(maxsize=1024)
def _flags_set_in(text: str) -> frozenset[str]:
    """With the private names that a property may stand in front of."""
    return frozenset(prefix + name for name in re.findall(_FLAG_STORE, text) for prefix in ("", "_"))


def stays_placed(it: Interpreter, first: Tensor, name: str) -> bool:
    """Whether an attribute that `__init__` put on a chosen device is only ever replaced by values computed from it."""
    device = first.facts.device
    if not (device.follows and device.is_chosen and device.how is How.PLACED):
        return False
    own = rf"self\.{name}\b"
    replaced = rf"(?m)^[^#\n]*{own}[^=\n(]*(?<![-+*/=!<>])= *(?!=)(?:(?!.*(?:{own}|device)).+|.*(?:cpu|numpy).*)$"
    return not it.reads.ask(reads.file_matches, first.at.file.path, replaced)


def _freshly_stored(project: Project, path: Path, key: Hashable) -> tuple[str, ...]:
    """The attributes to which a method other than `__init__` seems to assign a plain factory's result."""
    file = project.readable_module(path)
    unit = file and file.by_key.get(key)
    if not file or not unit or not isinstance(unit.nodes[0], ast.ClassDef):
        return ()
    methods = (node for node in unit.nodes[0].body if isinstance(node, FunctionNode) and node.name != "__init__")
    stores = (store for node in methods for store in map(assignment, node.body) if store)
    return tuple(dict.fromkeys(name for store in stores for name in _stored_fresh(file, store)))


def _stored_fresh(file: ModuleFile, store: Assignment) -> list[str]:
    targets = (target for target in store.targets if isinstance(target, ast.Attribute))
    names = [target.attr for target in targets if dotted_name(target.value) == "self"]
    first: ast.AST = store.value
    while names and isinstance(first, ast.BinOp | ast.Call | ast.Attribute | ast.Subscript):
        if isinstance(first, ast.Call) and file.full_name(first.func).rpartition(".")[0] == "torch":
            return [] if _PLACES.search(ast.unparse(store.value)) else names
        first = children(first)[0]
    return []


def _is_moved_by_hand(it: Interpreter, name: str) -> bool:
    return it.reads.ask(reads.project_matches, rf"\.{name}(?:\.data)?{ASSIGNED}.*\.{name}\.(?:to|cuda|type_as)\(")


def _made_by(it: Interpreter, module: Instance, cls: Class, method: FunctionNode, name: str) -> Tensor | None:
    """Only its device is kept, as the method under analysis may have replaced it since."""
    stores = [store for store in assignments_in(method) if f"self.{name}" in map(dotted_name, store.targets)]
    if len(stores) != 1 or stores[0].node not in method.body:
        return None
    scope = Scope(cls.scope)
    local = (node.arg if isinstance(node, ast.arg) else _stored_name(node) for node in walk(method))
    scope.fields.update({variable: Unknown() for variable in local if variable} | {"self": module})
    value = it.evaluate_detached(cls.at.file, scope, stores[0].value)
    if not isinstance(value, Tensor) or not value.shape.has_dimensions:
        return None
    device = value.facts.device
    if not device.is_cpu or device.how is not How.FACTORY:
        return None
    return unknown_tensor(value.at, device=device, shape=Shape.unknown(has_dimensions=True))


def _stored_name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) else None
