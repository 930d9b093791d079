"""Notes what each name of a file holds while one entry point runs."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torchwise.engine.classes import Class
from torchwise.engine.events import AttributeRead, AttributeStored, Called
from torchwise.engine.functions import parameters
from torchwise.engine.heap import Holder
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.modules import External
from torchwise.engine.scalars import Number
from torchwise.engine.scopes import Scope
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Value, is_none
from torchwise.ide.facts.calls import Calls
from torchwise.ide.facts.doubts import Doubts
from torchwise.ide.facts.log import Log
from torchwise.ide.facts.modules import WatchedHeap
from torchwise.ide.facts.naming import Names
from torchwise.ide.facts.sightings import (
    NO_BASELINE,
    NONE,
    Baseline,
    Sighting,
    of_argument,
    of_array,
    of_module,
    of_tensor,
)
from torchwise.ide.facts.stack import Stack
from torchwise.ide.facts.values import as_data, options, settled
from torchwise.library import table
from torchwise.library.events import Applied, Computed, Reshaped, SizeMismatch
from torchwise.library.facts.device import How
from torchwise.library.hints import hint
from torchwise.library.loading.events import Sampled
from torchwise.library.nn.functions import FUNCTION
from torchwise.library.nn.members import is_module
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name

Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign
Hooks = dict[type, Callable[[Any], None]]
_DATA = (Tensor, Array, Symbolic)
_DESCRIBED = (*_DATA, Instance, Choice)


class Recorder:
    def __init__(self, it: Interpreter, heap: WatchedHeap, constructors: dict[Value, list[Names]]) -> None:
        self._it, self._heap = it, heap
        self.stack = Stack(it, constructors)
        self.doubts = Doubts(it)
        self.values = Log()
        self.calls = Calls(it, self.stack)
        self.apis: set[tuple[ast.AST, str]] = set()
        """Those that the engine has no need to name, such as `x.grad`."""
        self.has_failed = False
        self.hooks: Hooks = {
            AttributeRead: self._read,
            AttributeStored: self._store,
            Called: self.calls.called,
            Reshaped: self.calls.reshaped,
            SizeMismatch: self.calls.mismatched,
        }
        self.global_hooks: Hooks = {
            Called: self.doubts.called,
            Applied: self.doubts.applied,
            Computed: self.doubts.computed,
            Sampled: self.doubts.sampled,
        }
        """For events anywhere, and not only in the code that is recorded."""

    def enter(self) -> None:
        frame = self._it.frame
        if self.stack.push().is_recorded and frame.function is not None:
            for parameter, _ in parameters(frame.function.node.args):
                self._bind(parameter, parameter.arg, frame.scope)
                self._see_variable(parameter, parameter.arg, frame.scope, is_target=False)

    def leave(self) -> None:
        it, here = self._it, self.stack.pop()
        for key, value, sighting in here.unsettled:
            if isinstance(value, Tensor):
                self.values.add(key, sighting.refined(value))
            elif isinstance(value, Symbolic) and (known := of_argument(it, value, sighting, self.doubts)):
                self.values.add(key, known)
            else:
                self.values.blank.add(key)
        for owner, node in here.attributes:
            if isinstance(settled(it, owner), Tensor):
                self._tensor_attribute(node)

    def evaluated(self, node: ast.expr, value: Value) -> None:
        here = self.stack.top
        if isinstance(value, (Number, Symbolic)):
            here.names.spell(node, value.size)
        if isinstance(node, ast.Name):
            if isinstance(value, _DATA):
                here.sharing.note(node.id, self._it.frame.scope.owner_of(node.id), node.id, value)
                here.inputs.append(value)
            self._see(node, node.id, value)
        elif isinstance(node, ast.NamedExpr):
            self.assigned([node.target])

    def assigning(self, statement: Assignment) -> None:
        here, scope = self.stack.top, self._it.frame.scope
        here.previous = {name.id: scope.fields.get(name.id) for name in _names(_targets(statement))}
        here.inputs = []

    def stored(self, statement: Assignment) -> None:
        scope = self._it.frame.scope
        names = [] if statement.value is None else list(_names(_targets(statement)))
        for name in names:
            self._bind(name, name.id, scope.outer_names.get(name.id, scope))
        for name in () if isinstance(statement, ast.AugAssign) else names:  # its target was seen as it was read
            self._see_variable(name, name.id, scope.outer_names.get(name.id, scope), is_target=True)

    def assigned(self, targets: list[ast.expr]) -> None:
        """The targets of a loop, a `with` or a comprehension have their values."""
        here, scope = self.stack.top, self._it.frame.scope
        outer, here.previous, here.inputs = (here.previous, here.inputs), {}, []
        for name in _names(targets):
            self._bind(name, name.id, scope.owner_of(name.id))
            self._see_variable(name, name.id, scope.owner_of(name.id), is_target=not self.stack.comprehensions)
        here.previous, here.inputs = outer

    def _bind(self, node: ast.AST, name: str, scope: Scope) -> None:
        here, value = self.stack.top, scope.fields.get(name)
        self.stack.time += 1
        here.names.bind(name, node, value.size if isinstance(value, (Number, Symbolic)) else None, self.stack.time)
        if isinstance(value, _DATA):
            here.sharing.note(name, scope, name, value)

    def _see_variable(self, node: ast.AST, name: str, scope: Scope, is_target: bool) -> None:
        if (value := scope.fields.get(name)) is not None:
            self._see(node, name, value, self._baseline(self.stack.top.previous.get(name)) if is_target else None)

    def _baseline(self, previous: Value | None) -> Baseline:
        """The target's old value, else the first tensor that the statement read and that is no weight."""
        for value in (previous, *self.stack.top.inputs):
            data = as_data(self._it, value)
            if isinstance(data, Array):
                return Baseline(data.shape)
            if data is not None and (value is previous or not data.is_parameter):
                return Baseline(data.shape, data.facts.device)
            if isinstance(value, Symbolic) and (device := hint(self._it, value).device).how is How.PLACED:
                return Baseline(None, device)
        return NO_BASELINE

    def _see(self, node: ast.AST, name: str, value: Value, baseline: Baseline | None = None) -> None:
        here = self.stack.top
        key = node, here.via
        if not isinstance(value, _DESCRIBED) and not is_none(value):
            self.values.blank.add(key)
            return
        if key in self.values.blank:
            return
        self.stack.note_repeats(self.values, key)
        for option in options(self._it, value):
            sighting = self._describe(name, option)
            if sighting is None:
                self.values.blank.add(key)
                return
            if sighting is not NONE:
                sighting.place(here.names, self.stack.time, name, baseline)
            if isinstance(option, Symbolic) or (isinstance(option, Tensor) and option.shape.rest):
                here.unsettled.append((key, option, sighting))
            else:
                self.values.add(key, sighting)

    def _describe(self, name: str, value: Value) -> Sighting | None:
        it, sharing = self._it, self.stack.top.sharing
        if isinstance(value, Tensor):
            return of_tensor(it, value, sharing.describe(it, name, value), self.doubts)
        if isinstance(value, Symbolic):
            return Sighting("")
        if isinstance(value, Instance):
            is_whole = is_module(value) and not self.stack.is_building(value)
            return of_module(value, self._heap.summary(value), self.doubts) if is_whole else None
        if isinstance(value, Array):
            return of_array(it, value, sharing.describe(it, name, value), self.doubts)
        return NONE if is_none(value) else None

    def _read(self, event: AttributeRead) -> None:
        if isinstance(event.at.node, ast.Attribute):
            if isinstance(event.value, (Tensor, Array)) and isinstance(event.owner, Instance):
                self.stack.top.inputs.append(event.value)
            self._attribute(event.at.node, event.owner, event.value, None)
            self.calls.read(event)

    def _store(self, event: AttributeStored) -> None:
        node, owner = event.at.node, event.owner
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            previous = owner.fields.get(node.attr) if isinstance(owner, Instance) else None
            self._attribute(node, owner, event.value, self._baseline(previous))

    def _attribute(self, node: ast.Attribute, owner: Value, value: Value, baseline: Baseline | None) -> None:
        here, name = self.stack.top, ""
        if isinstance(owner, External):
            if value.api is None or baseline is not None:
                self.apis.add((node, f"{owner.name}.{node.attr}"))
            return
        if isinstance(owner, Tensor):
            self._tensor_attribute(node)
        elif isinstance(owner, Class) and node.attr == "apply" and FUNCTION in owner.natives:
            self.apis.add((node, f"{FUNCTION}.apply"))
        elif isinstance(owner, Symbolic):
            here.attributes.append((owner, node))
        if isinstance(value, (*_DATA, Choice)):
            name = dotted_name(node) or ""
            if name and isinstance(owner, Holder) and isinstance(value, _DATA):
                here.sharing.note(name, owner, node.attr, value)
        self._see(node, name, value, baseline)

    def _tensor_attribute(self, node: ast.Attribute) -> None:
        if table.exists(name := f"torch.Tensor.{node.attr}"):
            self.apis.add((node, name))


def _targets(statement: Assignment) -> list[ast.expr]:
    return statement.targets if isinstance(statement, ast.Assign) else [statement.target]


def _names(targets: Iterable[ast.expr]) -> Iterator[ast.Name]:
    for target in targets:
        if isinstance(target, ast.Name):
            yield target
        elif isinstance(target, ast.Tuple | ast.List):
            yield from _names(target.elts)
        elif isinstance(target, ast.Starred):
            yield from _names([target.value])
