"""The calls that are open in a run, and which of them are recorded."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from torchwise.engine.calls import Call
from torchwise.engine.instances import Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.ide.facts.log import Key, Log
from torchwise.ide.facts.naming import Names
from torchwise.ide.facts.sharing import Sharing
from torchwise.ide.facts.sightings import Sighting
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class Activation:
    """One call of a function, or the top level."""

    names: Names
    sharing: Sharing
    via: ast.AST | None = None
    is_recorded: bool = False
    has_data: bool = False
    """Whether `via` passes tensors, so that the calls below it keep it."""
    depth: int = 0
    """How many calls lie between the entry point's own code and this."""
    builds: Value | None = None
    """The instance, if this is a constructor."""
    unsettled: list[tuple[Key, Value, Sighting]] = field(default_factory=list)
    """Values of which later code may show more: that they are tensors, or how many dimensions they have."""
    attributes: list[tuple[Symbolic, ast.Attribute]] = field(default_factory=list)
    previous: dict[str, Value | None] = field(default_factory=dict)
    inputs: list[Value] = field(default_factory=list)
    """For the assignment that is running: what its targets held, and the data that it has read."""


class Stack:
    """A script is recorded at every depth. A function is recorded with those that it calls itself."""

    def __init__(self, it: Interpreter, constructors: dict[Value, list[Names]]) -> None:
        self._it = it
        self.constructors = constructors
        self._open: list[Activation] = []
        self.top = Activation(Names(), Sharing())
        self.time = 0
        self.comprehensions = 0
        self.incomplete: set[ast.AST] = set()
        """The calls below which something was not followed."""

    def push(self) -> Activation:
        it, frame = self._it, self._it.frame
        function, receiver, at = frame.function, frame.receiver, frame.called_at
        built = self.constructors.get(receiver, []) if receiver else []
        names = Names([*built, *(each.names for each in reversed(self._open) if each.is_recorded)])
        here = Activation(names, Sharing(self._open[0].sharing if self._open and it.entry is None else None))
        if function is None or at is None:
            here.is_recorded = True
        elif self._open and (self.top.via or not isinstance(at.node, _DEFINITIONS)):
            here.via, here.has_data = self._route(at, frame.scope.fields.values())
            here.depth = self.top.depth + 1
            here.is_recorded = frame.file is it.file and (it.entry is None or here.depth == 1)
        else:  # it may be a decorator's wrapper or an inherited constructor, which serve others too
            here.is_recorded = frame.file is it.file and _lies_within(function.node, it.entry)
        if function and isinstance(receiver, Instance) and getattr(function.node, "name", "") == "__init__":
            here.builds, self.constructors[receiver] = receiver, [*built, names]
        if function is not None and function.node is it.entry and not any(each.is_recorded for each in self._open):
            here.via, here.has_data, here.depth, here.is_recorded = None, False, 0, True  # from within its decorator
        self._open.append(here)
        self.top = here
        return here

    def pop(self) -> Activation:
        left = self._open.pop()
        self.top = self._open[-1] if self._open else Activation(Names(), Sharing())
        return left

    def _route(self, at: Place, arguments: Iterable[Value]) -> tuple[ast.AST | None, bool]:
        """A script's `main()` says less about how a place was reached than the `model(x)` within it."""
        caller = self.top
        if caller.has_data or at.file is not self._it.file:
            return caller.via or (at.via or at).statement.node, caller.has_data
        has_data = self._it.entry is not None or any(isinstance(value, Tensor | Array) for value in arguments)
        return caller.via if caller.via and not has_data else at.statement.node, has_data

    def skipped(self, call: Call) -> None:
        via = self._route(call.at, call.values())[0]
        if via is not None and (self._it.entry is None or self.top.depth == 0):
            self.incomplete.add(via)

    def is_building(self, instance: Value) -> bool:
        return any(each.builds is instance for each in self._open)

    def note_repeats(self, log: Log, key: Key) -> None:
        it = self._it
        if self.comprehensions or (it.loops and any(loop.is_long for loop in it.loops)):
            log.repeated.add(key)
        elif it.loops and it.is_exhausted:  # its remaining turns may be left out
            log.blank.add(key)


def _lies_within(node: ast.AST, entry: ast.AST | None) -> bool:
    return isinstance(entry, ast.FunctionDef | ast.AsyncFunctionDef) and (
        entry.lineno <= getattr(node, "lineno", 0) <= (entry.end_lineno or 0)
    )
