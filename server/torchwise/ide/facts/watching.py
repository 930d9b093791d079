"""An interpreter that shows a recorder what happens in the file under analysis, and otherwise runs as any other."""

from __future__ import annotations

import ast
import logging
from collections.abc import Callable, Sequence
from typing import Any

from torchwise.engine.calls import Call
from torchwise.engine.expressions import EXPRESSIONS
from torchwise.engine.functions import Frame, Function
from torchwise.engine.heap import now
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.registry import Registry
from torchwise.engine.values import Unknown, Value
from torchwise.ide.facts.modules import WatchedHeap
from torchwise.ide.facts.recording import Recorder
from torchwise.project.module import ModuleFile
from torchwise.project.reads import Reads

log = logging.getLogger("torchwise")
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.DictComp)


class Watcher(Interpreter):
    def __init__(self, registry: Registry, reads: Reads, file: ModuleFile, world: str | None) -> None:
        super().__init__(registry, reads, file, world)
        self.heap = self._heap = WatchedHeap()
        self.recorder = Recorder(self, self._heap, {})
        self._targets: dict[ast.AST, list[ast.expr]] = {}
        """What a loop, `with` or comprehension has just assigned when it reaches this node."""

    def restart(self) -> None:
        super().restart()
        self._heap.drop_summaries()
        self.recorder = Recorder(self, self._heap, self.recorder.stack.constructors)

    @property
    def _is_watching(self) -> bool:
        return self.recorder.stack.top.is_recorded and not self._quiet

    def _tell(self, hook: Callable[..., None], *arguments: Any) -> None:
        """A fault in the recorder must not reach the engine, where it would change the findings."""
        try:
            hook(*arguments)
        except Exception:
            if not self.recorder.has_failed:
                log.exception("Could not record the facts of %s", self.file.path)
            self.recorder.has_failed = True

    def evaluate(self, node: ast.expr) -> Value:
        handler = EXPRESSIONS.get(type(node))
        if handler is None:
            return Unknown()
        recorder = self.recorder
        if not recorder.stack.top.is_recorded or self._quiet or type(node) is ast.Constant:
            return handler(self, node)
        if node in self._targets:
            self._tell(recorder.assigned, self._targets[node])
        if isinstance(node, _COMPREHENSIONS):
            first = node.key if isinstance(node, ast.DictComp) else node.elt
            self._targets[first] = [generator.target for generator in node.generators]
            recorder.stack.comprehensions += 1
            try:
                return handler(self, node)
            finally:
                recorder.stack.comprehensions -= 1
        value = handler(self, node)
        self._tell(recorder.evaluated, node, value)
        return value

    def execute(self, body: Sequence[ast.stmt]) -> bool:
        if not self._is_watching:
            return super().execute(body)
        recorder = self.recorder
        if body and body[0] in self._targets:
            self._tell(recorder.assigned, self._targets[body[0]])
        for statement in body:
            if isinstance(statement, ast.For | ast.AsyncFor):
                self._targets[statement.body[0]] = [statement.target]
            elif isinstance(statement, ast.With | ast.AsyncWith):
                self._targets[statement.body[0]] = [
                    item.optional_vars for item in statement.items if item.optional_vars
                ]
            elif isinstance(statement, _ASSIGNMENTS):
                self._tell(recorder.assigning, statement)
            if not super().execute((statement,)):
                return False
            if isinstance(statement, _ASSIGNMENTS):
                self._tell(recorder.stored, statement)
        return True

    def emit(self, event: object) -> None:
        recorder = self.recorder
        if hook := recorder.global_hooks.get(type(event)):
            self._tell(hook, event)
        if not self._quiet:
            self.listener(self, event)
            if recorder.stack.top.is_recorded and (hook := recorder.hooks.get(type(event))):
                self._tell(hook, event)

    def skip(self, function: Function, call: Call) -> Value:
        if function.file is self.file and not self._quiet:
            self._tell(self.recorder.stack.skipped, call)
        return super().skip(function, call)

    def _contained(self, frame: Frame, contexts: dict[str, Any], run: Callable[[], Value | None]) -> Value | None:
        if self._quiet:
            start, result = now(), super()._contained(frame, contexts, run)
            if self._quiet == 1 and frame.function is None and self.is_conditional:
                self.recorder.doubts.late_globals.append(range(start, now()))
            return result

        def watched() -> Value | None:
            self._tell(self.recorder.enter)
            try:
                return run()
            finally:
                self._tell(self.recorder.leave)

        return super()._contained(frame, contexts, watched)
