"""The state of one run, and the operations that values need from it."""

from __future__ import annotations

import ast
import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from torchwise.engine.calls import Call
from torchwise.engine.conditions import Condition
from torchwise.engine.events import Invoked
from torchwise.engine.expressions import EXPRESSIONS
from torchwise.engine.functions import Frame, Function
from torchwise.engine.heap import Guard, Heap, Holder, Path, now, outcome_left
from torchwise.engine.junction import Junction
from torchwise.engine.loops import Loop
from torchwise.engine.place import Place
from torchwise.engine.registry import Registry
from torchwise.engine.scalars import NONE
from torchwise.engine.scopes import Scope
from torchwise.engine.sequences import List
from torchwise.engine.statements import STATEMENTS
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Choice, Guess, Items, Unknown, Value
from torchwise.project.module import ModuleFile
from torchwise.project.reads import Reads

log = logging.getLogger("torchwise")
Result = TypeVar("Result")

_new = tuple.__new__
"""Makes a named tuple without the cost of its own constructor."""

MAX_CALL_DEPTH = 40
MAX_RECURSION = 3
SIDE_BUDGET = 120
"""Steps for a call that has nothing to do with the modelled libraries."""
_BLIND = Unknown | Symbolic


class Interrupted(BaseException):
    """Raised by the caller's poll, through every guard against crashes."""


class Interpreter:
    def __init__(self, registry: Registry, reads: Reads, file: ModuleFile, world: str | None) -> None:
        self.registry = registry
        self.reads = reads
        self.file = file
        """The file being analysed."""
        self.world = world
        """The one switch that this run flips."""
        self.switches: set[str] = set()
        self.heap = Heap()
        self.state = Holder()
        """The process's state, as libraries model it."""
        self.path: Path = {}
        self.contexts: dict[str, Any] = {}
        """What the open `with` blocks and decorators have put in force."""
        self.memo: dict[Hashable, Any] = {}
        self.frame = Frame(file, Scope(None), Junction(self))
        self.frames = [self.frame]
        self.running: list[ast.AST] = []
        """The functions of those frames."""
        self.loops: list[Loop] = []
        self.splits = 0
        """How many of the open branches are over a choice, whose sides may not both be possible here."""
        self.steps = 0
        self.budget = 0
        self.entry: ast.AST | None = None
        self.is_assuming = False
        """Whether the arguments of the entry point are made up."""
        self.closures: list[Function] = []
        self.entered: set[Place] = set()
        self.entered_blind: set[Place] = set()
        """The functions that were given an argument about which nothing is known."""
        self.apis: dict[ast.AST, str] = {}
        self.listener: Callable[[Interpreter, object], None] = lambda it, event: None
        self.poll: Callable[[], None] = lambda: None
        self._quiet = 0
        self._follows_calls = True

    @property
    def is_exhausted(self) -> bool:
        return self.steps > self.budget or not self._follows_calls

    @property
    def is_conditional(self) -> bool:
        """Whether reaching this point depends on a test whose outcome is unknown."""
        return any(frame.branches or frame.returns.arrivals for frame in self.frames)

    @property
    def is_dispatching(self) -> bool:
        """Whether a called function is in a branch that may be meant for other callers."""
        return any(frame.branches for frame in self.frames[2:] if frame.function)

    @property
    def is_guessing(self) -> bool:
        """Whether this path has picked one of a container's items without knowing that the program would."""
        return any(isinstance(condition, Guess) for condition in self.path)

    @property
    def is_sifting(self) -> bool:
        """Whether a test that we cannot decide may keep the present item of a loop from getting here."""
        return any(sieve.may_hold_back(self.path) for frame in self.frames for sieve in frame.sieves)

    @property
    def may_be_kept_away(self) -> bool:
        """Whether any undecided choice, test or filter may keep the present values from getting here."""
        return bool(self.splits) or self.is_conditional or self.is_sifting

    def restart(self) -> None:
        """Forget what the last run noted, before another starts from the same heap."""
        self.entered, self.entered_blind, self.apis = set(), set(), {}

    def at(self, node: ast.AST) -> Place:
        frame = self.frame
        return _new(Place, (frame.file, node, frame.via))

    def switch(self, name: str) -> bool:
        """A yes-or-no fact about the machine or command line. The entry point is run with each answer."""
        self.switches.add(name)
        return self.world == name

    def emit(self, event: object) -> None:
        if not self._quiet:
            self.listener(self, event)

    def note_api(self, node: ast.AST, name: str) -> None:
        if self.frame.file is self.file:
            self.apis[node] = name

    def evaluate(self, node: ast.expr) -> Value:
        handler = EXPRESSIONS.get(type(node))
        return handler(self, node) if handler else Unknown()

    def execute(self, body: Sequence[ast.stmt]) -> bool:
        """Run statements, and say whether their end is reached."""
        for statement in body:
            self.steps += 1
            handler = STATEMENTS.get(type(statement))
            if handler and not handler(self, statement):
                return False
        return True

    def fork(
        self, test: Condition, then: Callable[[], Value | None], otherwise: Callable[[], Value | None]
    ) -> Value | None:
        """Run the arm that the test selects, or both. An arm gives `None` if its path ends."""
        if test.truth is not None:
            return then() if test.truth else otherwise()
        mark, path, frame = self.heap.checkpoint(), self.path, self.frame
        junction = Junction(self)
        frame.branches += 1
        frame.nesting += 1
        try:
            self.path = {**path, **test.if_true}
            value = then()
            if value is not None:
                junction.arrive(value)
            self.heap.undo(mark)
            since = self.heap.mark().time
            self.path = {**path, **test.if_false}
            return junction.finish(otherwise(), since)
        finally:
            frame.nesting -= 1
            frame.branches -= 1

    def branch(self, guard: Guard, then: Callable[[], bool], otherwise: Callable[[], bool]) -> bool:
        merged = self.fork(Condition.on(guard), lambda: NONE if then() else None, lambda: NONE if otherwise() else None)
        return merged is not None

    def perhaps(self, run: Callable[[], Result]) -> Result:
        """Run code whose changes to what exists already may or may not have happened afterwards."""
        self.heap.checkpoint()
        junction = Junction(self)
        junction.arrive(NONE)
        since = now()
        result = run()
        junction.finish(NONE, since)
        return result

    def split(self, choice: Choice, action: Callable[[Value], Value]) -> Value:
        self.steps += 1
        sides = (lambda: action(choice.then.current(self)), lambda: action(choice.otherwise.current(self)))
        outcome = outcome_left(self.path, choice.guard[0])
        test = Condition.on(choice.guard) if outcome is None else Condition(outcome == choice.guard[1])
        self.splits += outcome is None
        try:
            return self.fork(test, *sides) or Unknown()
        finally:
            self.splits -= outcome is None

    def invoke(self, function: Function, call: Call) -> Value:
        self.poll()
        node = function.node
        if self.is_exhausted or len(self.frames) > MAX_CALL_DEPTH or self.running.count(node) >= MAX_RECURSION:
            return self.skip(function, call)
        place = _new(Place, (function.file, node, None))
        if place not in self.entered:
            self.reads.unit(function.file, node.lineno)
        arguments = function.bind(self, call)
        if arguments is None:
            return self.unknown_call(call)
        if function.is_left_to_subclasses(call):
            return self.registry.assumptions.foreign_call(self, call.without_receiver())
        self.entered.add(place)
        if place not in self.entered_blind and any(isinstance(value, _BLIND) for value in call.args):
            self.entered_blind.add(place)
        self.emit(Invoked(function, call))
        scope = Scope(function.scope)
        scope.fields.update(arguments)
        via = None if function.file is self.file else call.at.via or call.at
        frame = Frame(function.file, scope, Junction(self), function, call.at, via, call.get(0))
        contexts = {**self.contexts, **function.contexts} if function.contexts else self.contexts
        budget = self.budget
        if not self.registry.assumptions.is_relevant(self, function.file, call):
            self.budget = min(budget, self.steps + SIDE_BUDGET)
        self.running.append(node)
        try:
            result = self._contained(frame, contexts, lambda: self._run_body(function, frame))
        finally:
            self.running.pop()
            self.budget = budget
        scope.is_dead = not scope.is_captured
        return result or self.unknown_call(call)

    def skip(self, function: Function, call: Call) -> Value:
        """A call that a limit keeps us from following."""
        return self.unknown_call(call)

    def _run_body(self, function: Function, frame: Frame) -> Value | None:
        node = function.node
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body)
        if function.file.is_generator(node):
            frame.yields = List(Items(()), self.at(node))
        result = frame.returns.finish(NONE if self.execute(node.body) else frame.result)
        return result and (frame.yields or result)

    def _contained(self, frame: Frame, contexts: dict[str, Any], run: Callable[[], Value | None]) -> Value | None:
        """Run in a new frame. If its code always raises, or our analysis of it does, nothing is known."""
        outer = self.frame, self.contexts, self.path
        self.frames.append(frame)
        self.frame, self.contexts, result = frame, contexts, None
        try:
            result = run()
        except Exception:
            line = frame.function.node.lineno if frame.function else 1
            log.exception("Could not analyse the code at %s:%d", frame.file.path, line)
        finally:
            self.frames.pop()
            self.frame, self.contexts = outer[:2]
        if result is None:
            self.path = outer[2]
        return result

    def run_top_level(self, scope: Scope, body: Sequence[ast.stmt]) -> bool:
        frame = Frame(self.file, scope, Junction(self))
        return self._contained(frame, {}, lambda: NONE if self.execute(body) else None) is not None

    def run_detached(self, file: ModuleFile, scope: Scope, body: Sequence[ast.stmt]) -> None:
        """Run code that really ran earlier, at import, and whose findings belong to another entry point."""
        self._detached(file, scope, lambda: NONE if self.execute(body) else None)

    def evaluate_detached(self, file: ModuleFile, scope: Scope, node: ast.expr) -> Value:
        return self._detached(file, scope, lambda: self.evaluate(node)) or Unknown()

    def try_out(self, file: ModuleFile, scope: Scope, body: Sequence[ast.stmt]) -> None:
        """Run statements unheard and without following a call, and then take back all that they did."""
        mark, outer = self.heap.checkpoint(), (self.path, self.steps, self.apis)
        frame = Frame(file, scope, Junction(self), via=self.via_for(file))
        self._follows_calls, self.apis = False, {}
        try:
            self.quietly(lambda: self._contained(frame, {}, lambda: NONE if self.execute(body) else None))
        finally:
            self.heap.undo(mark)
            self._follows_calls, (self.path, self.steps, self.apis) = True, outer

    def via_for(self, file: ModuleFile) -> Place | None:
        """What leads to a file's detached code from the file being analysed."""
        return None if file is self.file else self.frame.via or self.frame.called_at

    def _detached(self, file: ModuleFile, scope: Scope, run: Callable[[], Value | None]) -> Value | None:
        outer = self.path, self.loops, self._follows_calls
        via = self.via_for(file)
        self.path, self.loops, self._follows_calls = {}, [], True
        start = Junction(self)
        self._quiet += 1
        try:
            return self._contained(Frame(file, scope, start, via=via, is_detached=True), {}, run)
        finally:
            self._quiet -= 1
            self.heap.keep(start.mark)
            self.path, self.loops, self._follows_calls = outer

    @contextmanager
    def limited(self, steps: int) -> Iterator[None]:
        """Keep a side issue from using up the entry point's budget."""
        outer, self.budget = self.budget, min(self.budget, self.steps + steps)
        try:
            yield
        finally:
            self.budget = outer

    def call_within(self, settings: dict[str, Any], function: Value, call: Call) -> Value:
        """Call it as in a `with` block that puts these in force."""
        outer, self.contexts = self.contexts, {**self.contexts, **settings}
        try:
            return function.call(self, call)
        finally:
            self.contexts = outer

    def quietly(self, run: Callable[[], Result]) -> Result:
        self._quiet += 1
        try:
            return run()
        finally:
            self._quiet -= 1

    def recovering(self, run: Callable[[], Result]) -> Result:
        """Run an `except` block. It may do again what was under way, so only events that stand alone are heard."""
        outer = self.listener
        self.listener = lambda it, event: outer(it, event) if getattr(event, "stands_alone", False) else None
        try:
            return run()
        finally:
            self.listener = outer

    def remember(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """One value for the key, the same on every path."""
        if key not in self.memo:
            self.memo[key] = make()
        value: Result = self.memo[key]
        return value

    def unknown_call(self, call: Call) -> Value:
        self.forget(*call.values())
        return Unknown()

    def forget(self, *values: Value) -> None:
        if not values:
            return
        pending, seen = list(values), set()
        while pending:
            value = pending.pop().current(self)
            if value not in seen:
                seen.add(value)
                pending += value.forget(self)
        self.steps += len(seen) // 8
