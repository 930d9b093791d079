"""Notes what each call of a library does where it is written."""

from __future__ import annotations

import ast

from torchwise.engine.events import AttributeRead, Called
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.sequences import Ordered, Tuple
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.ide.facts import effects
from torchwise.ide.facts.imported import LIBRARIES
from torchwise.ide.facts.log import Log
from torchwise.ide.facts.phrases import Phrase
from torchwise.ide.facts.sightings import Sighting
from torchwise.ide.facts.stack import Stack
from torchwise.ide.facts.values import as_data, memory_of
from torchwise.library.events import Reshaped, SizeMismatch
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.rules.wording import quoted

_INPUT = "its input"


class Calls:
    def __init__(self, it: Interpreter, stack: Stack) -> None:
        self._it, self._stack = it, stack
        self.log = Log()
        self._failure: tuple[ast.AST, Phrase | None] | None = None

    def called(self, event: Called) -> None:
        call, callee, node = event.call, event.callee, event.call.at.node
        if not isinstance(node, ast.Call):
            return
        given: Value | None = getattr(callee, "receiver", None)
        api = callee.api
        if isinstance(callee, Symbolic) and callee.parent is not None:
            given, api = callee.parent, self._it.apis.get(node.func)
        if not api or not api.startswith(LIBRARIES):
            self.log.blank.add((node.func, self._stack.top.via))
            return
        if given is not None and isinstance(node.func, ast.Attribute):
            source: Place | None = call.at.to(node.func.value)
        else:
            given = call.get(0, "input", "data")
            source = call.source(given) if given else None
            if isinstance(given, Ordered):  # as for `cat`
                given = next(iter(given.items.values), None)
                source = None
        self._note(node.func, api, call.at, as_data(self._it, given), source, event.result)

    def read(self, event: AttributeRead) -> None:
        node, owner = event.at.node, event.owner
        if isinstance(node, ast.Attribute) and isinstance(owner, Tensor) and isinstance(event.value, Tensor):
            self._note(node, f"torch.Tensor.{node.attr}", event.at, owner, event.at.to(node.value), event.value)

    def reshaped(self, event: Reshaped) -> None:
        if event.is_allowed is False and event.op.name in ("view", "view_as"):
            name = quoted(event.op.call.source(event.source), _INPUT)
            self._failure = event.op.at.node, effects.strided(self._it, "raises", event.source, name)

    def mismatched(self, event: SizeMismatch) -> None:
        self._failure = event.op.at.node, None

    def _note(
        self, node: ast.AST, api: str, at: Place, given: Tensor | Array | None, source: Place | None, result: Value
    ) -> None:
        it, here = self._it, self._stack.top
        key, failure, self._failure = (node, here.via), self._failure, None
        sighting = Sighting("call")
        if failure is not None and failure[0] is at.node:
            sighting.effect = failure[1]
        elif isinstance(result, Tensor | Array):
            sighting.shape = result.shape
            sighting.effect = effects.effect(it, api, at, given, quoted(source, _INPUT), result) if given else None
        elif isinstance(result, Tuple) and given is not None and (storage := memory_of(given).only):
            parts = [as_data(it, part) for part in result.items.values]
            if parts and all(part is not None and memory_of(part).only is storage for part in parts):
                sighting.effect = Phrase(f"returns views of {quoted(source, _INPUT)}")
        if sighting.effect is None and sighting.shape is None:
            self.log.blank.add(key)
            return
        sighting.place(here.names, self._stack.time, "", None)
        self._stack.note_repeats(self.log, key)
        self.log.add(key, sighting)
