"""A run that stops before a statement, and can then try any number of other statements in its place."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence

from torchwise.engine import entries
from torchwise.engine.entries import Entry
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.junction import Junction
from torchwise.project.module import ModuleFile


class _Reached(BaseException):
    """Passes every guard against crashes."""


class _Moment:
    """The interpreter's state outside the heap, which leaving the open blocks and calls would take apart."""

    def __init__(self, it: Pausing) -> None:
        self._mark = it.heap.checkpoint()
        self._frames = [copy.copy(frame) for frame in it.frames]
        self._open_loops = len(it.frame.loops)
        self._changed_in_place = it.loops.copy(), it.running.copy(), it.contexts.copy(), it.memo.copy()
        self._replaced = it.path, it.splits, it.steps, it.budget

    def restore(self, it: Pausing) -> None:
        it.heap.undo(self._mark)
        loops, running, contexts, memo = self._changed_in_place
        it.loops, it.running, it.contexts, it.memo = loops.copy(), running.copy(), contexts.copy(), memo.copy()
        it.path, it.splits, it.steps, it.budget = self._replaced
        it.frames = [copy.copy(frame) for frame in self._frames]
        it.frame = it.frames[-1]
        it.frame.loops = [(Junction(it), Junction(it)) for _ in range(self._open_loops)]
        it.frame.cleanups, it.frame.raises = (), None
        arrivals, it.frame.returns = it.frame.returns.arrivals, Junction(it)
        it.frame.returns.arrivals += arrivals


class Pausing(Interpreter):
    _block: Sequence[ast.stmt] | None = None
    _index = 0
    _moment: _Moment

    def run_until(self, entry: Entry, block: Sequence[ast.stmt], index: int) -> bool:
        """Stop where the entry point first comes to that statement of the block. Says whether it does."""
        self._block, self._index = block, index
        try:
            entries.run(self, entry)
        except _Reached:
            return True
        finally:
            self._block = None
        return False

    def execute(self, body: Sequence[ast.stmt]) -> bool:
        if body is not self._block or self._quiet:
            return super().execute(body)
        if super().execute(body[: self._index]):
            self._moment = _Moment(self)
            raise _Reached
        return False

    def rewind(self, file: ModuleFile, steps: int) -> None:
        """Go back to where the run stopped, ready for that many steps in a later version of the file.

        What has run so far keeps its own version, and so counts as another file.
        """
        self._moment.restore(self)
        self.restart()
        self.file = self.frame.file = file
        self.closures, self.budget = [], min(self.budget, self.steps + steps)
