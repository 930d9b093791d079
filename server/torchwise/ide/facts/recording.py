"""Notes what each name and call of a file holds while one entry point runs."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torchwise.engine.classes import Instance
from torchwise.engine.containers import Tuple, leaves
from torchwise.engine.events import AttributeRead, AttributeStored, Called
from torchwise.engine.functions import parameters
from torchwise.engine.heap import Holder
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.modules import External
from torchwise.engine.place import Place
from torchwise.engine.scopes import Scope
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Call, Choice, Number, Value, is_none
from torchwise.ide.facts import effects
from torchwise.ide.facts.modules import WatchedHeap
from torchwise.ide.facts.naming import Names
from torchwise.ide.facts.phrases import Phrase
from torchwise.ide.facts.sharing import Sharing
from torchwise.ide.facts.sightings import NONE, Doubts, Sighting, of_argument, of_array, of_module, of_tensor
from torchwise.ide.facts.values import as_data, memory_of, options, settled
from torchwise.library import table
from torchwise.library.events import Reshaped, SizeMismatch
from torchwise.library.loading.events import Sampled
from torchwise.library.nn.members import is_module
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.project.bindings import dotted_name
from torchwise.rules.wording import quoted

Key = tuple[ast.AST, ast.AST | None]
"""A name, and the call by way of which it was reached: `None` in the entry point's own code."""
MAX_SIGHTINGS = 32
"""Different values of one name by way of one call, past which it counts as unknown."""
Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign


@dataclass
class Log:
    found: dict[Key, dict[Hashable, Sighting]] = field(default_factory=dict)
    blank: set[Key] = field(default_factory=set)
    """Where a value was, at least once, nothing that we can describe."""
    repeated: set[Key] = field(default_factory=set)
    """Where a loop may bring more values than were seen."""

    def add(self, key: Key, sighting: Sighting) -> None:
        known = self.found.setdefault(key, {})
        known.setdefault(sighting.signature(), sighting)
        if len(known) > MAX_SIGHTINGS:
            self.blank.add(key)


@dataclass
class _Activation:
    """One call of a function, or the top level."""

    via: ast.AST | None
    names: Names
    sharing: Sharing
    is_recorded: bool = True
    is_anchored: bool = False
    """Whether `via` is a call that passes data, so that the calls below it keep it."""
    unsettled: list[tuple[Key, Value, Sighting]] = field(default_factory=list)
    """Values of which later code may show more: that they are tensors, or how many dimensions they have."""
    attributes: list[tuple[Symbolic, ast.Attribute]] = field(default_factory=list)
    previous: dict[str, Value | None] = field(default_factory=dict)
    inputs: list[Value] = field(default_factory=list)
    """For the assignment that is running: what its targets held, and the data that it has read."""


class Recorder:
    def __init__(self, it: Interpreter, heap: WatchedHeap, constructors: dict[Value, list[Names]]) -> None:
        self._it, self._heap = it, heap
        self.constructors = constructors
        self.values, self.calls = Log(), Log()
        self.apis: set[tuple[ast.AST, str]] = set()
        """Those that the engine has no need to name, such as `x.grad`."""
        self.incomplete: set[ast.AST] = set()
        """The calls below which something was not followed."""
        self.batches: set[tuple[int, int]] = set()
        """The sizes of the first and last batch of each loader."""
        self.comprehensions = 0
        self.has_failed = False
        self.hooks: dict[type, Callable[[Any], None]] = {
            AttributeRead: self._read,
            AttributeStored: self._store,
            Called: self._called,
            Reshaped: self._reshaped,
            SizeMismatch: self._mismatched,
            Sampled: self._sampled,
        }
        self._doubts = Doubts()
        self._stack: list[_Activation] = []
        self._time = 0
        self._failure: tuple[ast.AST, Phrase | None] | None = None

    def enter(self) -> None:
        it, frame = self._it, self._it.frame
        function, caller = frame.function, self._stack[-1] if self._stack else None
        built = self.constructors.get(frame.receiver, []) if frame.receiver else []
        names = Names([*built, *(each.names for each in reversed(self._stack) if each.is_recorded)])
        top = self._stack[0].sharing if self._stack and it.entry is None else None
        here = _Activation(None, names, Sharing(top), frame.file is it.file)
        self._stack.append(here)
        if function is None or frame.called_at is None:
            return
        if caller is not None and (caller.via or isinstance(frame.called_at.node, ast.expr | ast.For | ast.With)):
            here.via, here.is_anchored = self._route(caller, frame.called_at, frame.scope.fields.values())
        elif not _lies_within(function.node, it.entry):  # a decorator's wrapper, or an inherited constructor
            here.is_recorded = False
        if frame.file is not it.file:
            return
        if isinstance(frame.receiver, Instance) and getattr(function.node, "name", "") == "__init__":
            self.constructors[frame.receiver] = [*built, names]
        for parameter, _ in parameters(function.node.args):
            self._bound(parameter, parameter.arg, frame.scope, is_target=False)

    def _route(self, caller: _Activation, at: Place, arguments: Iterable[Value]) -> tuple[ast.AST | None, bool]:
        """A script's `main()` says less about how a place was reached than the `model(x)` within it."""
        if caller.is_anchored or at.file is not self._it.file:
            return caller.via or (at.via or at).node, caller.is_anchored
        has_data = self._it.entry is not None or any(isinstance(value, Tensor | Array) for value in arguments)
        return at.node if has_data else caller.via or at.node, has_data

    def leave(self) -> None:
        it, here = self._it, self._stack.pop()
        for key, value, sighting in here.unsettled:
            if isinstance(value, Tensor):
                self.values.add(key, sighting.refined(value))
            elif isinstance(value, Symbolic) and (known := of_argument(it, value, sighting)):
                self.values.add(key, known)
            else:
                self.values.blank.add(key)
        for owner, node in here.attributes:
            if isinstance(settled(it, owner), Tensor):
                self._tensor_attribute(node)

    def skipped(self, call: Call) -> None:
        via = self._route(self._stack[-1], call.at, call.values())[0] if self._stack else None
        if via is not None:
            self.incomplete.add(via)

    def evaluated(self, node: ast.expr, value: Value) -> None:
        here = self._stack[-1]
        if isinstance(value, Number | Symbolic):
            here.names.spell(node, value.size)
        if isinstance(node, ast.Name):
            if isinstance(value, Tensor | Array | Symbolic):
                here.sharing.note(node.id, self._it.frame.scope.owner_of(node.id), node.id, value)
                here.inputs.append(value)
            self._see(node, node.id, value)
        elif isinstance(node, ast.NamedExpr):
            self.assigned([node.target])

    def assigning(self, statement: Assignment) -> None:
        here, scope = self._stack[-1], self._it.frame.scope
        here.previous = {name.id: scope.fields.get(name.id) for name in _names(_targets(statement))}
        here.inputs = []

    def stored(self, statement: Assignment) -> None:
        if statement.value is not None:
            scope = self._it.frame.scope
            targets = list(_names(_targets(statement)))
            for name in targets:
                self._note(name, name.id, scope.outer_names.get(name.id, scope))
            for name in targets:
                if not isinstance(statement, ast.AugAssign):  # its target has been seen as it was read
                    self._see_variable(name, name.id, scope.outer_names.get(name.id, scope), is_target=True)

    def assigned(self, targets: list[ast.expr]) -> None:
        """The targets of a loop, a `with` or a comprehension have their values."""
        here, scope = self._stack[-1], self._it.frame.scope
        outer, here.previous, here.inputs = (here.previous, here.inputs), {}, []
        for name in _names(targets):
            self._bound(name, name.id, scope.owner_of(name.id), is_target=not self.comprehensions)
        here.previous, here.inputs = outer

    def _bound(self, node: ast.AST, name: str, scope: Scope, is_target: bool) -> None:
        self._note(node, name, scope)
        self._see_variable(node, name, scope, is_target)

    def _note(self, node: ast.AST, name: str, scope: Scope) -> None:
        here, value = self._stack[-1], scope.fields.get(name)
        self._time += 1
        here.names.bind(name, node, value.size if isinstance(value, Number | Symbolic) else None, self._time)
        if isinstance(value, Tensor | Array | Symbolic):
            here.sharing.note(name, scope, name, value)

    def _see_variable(self, node: ast.AST, name: str, scope: Scope, is_target: bool) -> None:
        if (value := scope.fields.get(name)) is not None:
            self._see(node, name, value, self._baseline(self._stack[-1].previous.get(name)) if is_target else None)

    def _baseline(self, previous: Value | None) -> list[Tensor | Array]:
        """What an assignment's result is compared with: the target's old value, else the main input, else nothing."""
        for value in (previous, *self._stack[-1].inputs):
            data = as_data(self._it, value)
            if data is not None and (value is previous or not getattr(data, "is_parameter", False)):
                return [data]
        return []

    def _see(self, node: ast.AST, name: str, value: Value, baseline: list[Tensor | Array] | None = None) -> None:
        it, here = self._it, self._stack[-1]
        key = node, here.via
        if not here.is_recorded:
            return
        if not isinstance(value, Tensor | Array | Symbolic | Instance | Choice) and not is_none(value):
            self.values.blank.add(key)
            return
        self._note_repeats(self.values, key)
        for option in options(it, value):
            if isinstance(option, Tensor | Array):
                describe = of_tensor if isinstance(option, Tensor) else of_array
                sighting = describe(it, option, here.sharing.describe(it, name, option), self._doubts)  # type: ignore[arg-type]
            elif isinstance(option, Symbolic):
                sighting = Sighting("")
            elif isinstance(option, Instance) and is_module(option) and not self._is_being_built(option):
                sighting = of_module(option, self._heap.summary(option))
            elif is_none(option):
                sighting = NONE
            else:
                self.values.blank.add(key)
                return
            if sighting is not NONE:
                sighting.place(here.names, self._time, name, baseline)
            if isinstance(option, Symbolic) or (isinstance(option, Tensor) and option.shape.rest):
                here.unsettled.append((key, option, sighting))
            else:
                self.values.add(key, sighting)

    def _note_repeats(self, log: Log, key: Key) -> None:
        it = self._it
        if self.comprehensions or (it.loops and any(loop.is_long for loop in it.loops)):
            log.repeated.add(key)
        elif it.loops and it.is_exhausted:  # its remaining turns may be left out
            log.blank.add(key)

    def _is_being_built(self, module: Instance) -> bool:
        frames = self._it.frames
        return any(
            f.receiver is module and f.function and getattr(f.function.node, "name", "") == "__init__" for f in frames
        )

    def _read(self, event: AttributeRead) -> None:
        node, owner, value = event.at.node, event.owner, event.value
        if not isinstance(node, ast.Attribute):
            return
        if isinstance(value, Tensor | Array) and isinstance(owner, Instance):
            self._stack[-1].inputs.append(value)
        self._attribute(node, owner, value, None)
        if isinstance(owner, Tensor | Array) and isinstance(value, Tensor | Array):
            self._outcome(node, f"torch.Tensor.{node.attr}", event.at, owner, event.at.to(node.value), value)

    def _store(self, event: AttributeStored) -> None:
        node, owner = event.at.node, event.owner
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            previous = owner.fields.get(node.attr) if isinstance(owner, Instance) else None
            self._attribute(node, owner, event.value, self._baseline(previous))

    def _attribute(
        self, node: ast.Attribute, owner: Value, value: Value, baseline: list[Tensor | Array] | None
    ) -> None:
        here, name = self._stack[-1], ""
        if isinstance(owner, External):
            if value.api is None or baseline is not None:
                self.apis.add((node, f"{owner.name}.{node.attr}"))
            return
        if isinstance(owner, Tensor):
            self._tensor_attribute(node)
        elif isinstance(owner, Symbolic):
            here.attributes.append((owner, node))
        if isinstance(value, Tensor | Array | Symbolic | Choice):
            name = dotted_name(node) or ""
            if name and isinstance(owner, Holder) and not isinstance(value, Choice):
                here.sharing.note(name, owner, node.attr, value)
        self._see(node, name, value, baseline)

    def _tensor_attribute(self, node: ast.Attribute) -> None:
        if table.exists(name := f"torch.Tensor.{node.attr}"):
            self.apis.add((node, name))

    def _called(self, event: Called) -> None:
        it, call, callee, node = self._it, event.call, event.callee, event.call.at.node
        if not isinstance(node, ast.Call):
            return
        given: Value | None = getattr(callee, "receiver", None)
        api = callee.api
        if isinstance(callee, Symbolic) and callee.parent is not None:
            given, api = callee.parent, it.apis.get(node.func)
        if given is not None and isinstance(node.func, ast.Attribute):
            source: Place | None = call.at.to(node.func.value)
        else:
            given = call.get(0, "input", "data")
            source = call.source(given) if given else None
        if api and api.startswith(("torch.", "numpy.")):
            self._outcome(node.func, api, call.at, as_data(it, given), source, event.result)
        else:
            self.calls.blank.add((node.func, self._stack[-1].via))

    def _outcome(
        self, node: ast.AST, api: str, at: Place, given: Tensor | Array | None, source: Place | None, result: Value
    ) -> None:
        it, here = self._it, self._stack[-1]
        key, failure, self._failure = (node, here.via), self._failure, None
        sighting = Sighting("call")
        if failure is not None and failure[0] is at.node:
            sighting.effect = failure[1]
        elif isinstance(result, Tensor | Array):
            name = quoted(source, "its input")
            sighting.shape = result.shape
            sighting.effect = effects.effect(it, api, at, given, name, result) if given else None
            self._doubts.note(it, api.rpartition(".")[2], result)
        elif isinstance(result, Tuple) and given is not None and (storage := memory_of(given).only):
            parts = [as_data(it, part) for part in result.items.values]
            if parts and all(part is not None and memory_of(part).only is storage for part in parts):
                sighting.effect = Phrase(f"returns views of {quoted(source, 'its input')}")
        if not here.is_recorded or (sighting.effect is None and sighting.shape is None):
            self.calls.blank.add(key)
            return
        sighting.place(here.names, self._time, "", None)
        self._note_repeats(self.calls, key)
        self.calls.add(key, sighting)

    def _reshaped(self, event: Reshaped) -> None:
        if event.is_allowed is False and event.op.name in ("view", "view_as"):
            name = quoted(event.op.call.source(event.source), "its input")
            self._failure = event.op.at.node, effects.strided(self._it, "raises", event.source, name)

    def _mismatched(self, event: SizeMismatch) -> None:
        self._failure = event.op.at.node, None

    def _sampled(self, event: Sampled) -> None:
        for first, last in zip(leaves(event.batches[0]), leaves(event.batches[-1]), strict=False):
            if isinstance(first, Tensor) and isinstance(last, Tensor) and first.shape.rank and last.shape.rank:
                sizes = first.shape.dims[0], last.shape.dims[0]
                if isinstance(sizes[0], int) and isinstance(sizes[1], int):
                    self.batches.add((sizes[0], sizes[1]))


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


def _lies_within(node: ast.AST, entry: ast.AST | None) -> bool:
    return isinstance(entry, ast.FunctionDef | ast.AsyncFunctionDef) and (
        entry.lineno <= getattr(node, "lineno", 0) <= (entry.end_lineno or 0)
    )
