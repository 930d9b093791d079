"""Members of a library that the program has replaced, as in `torch.load = partial(torch.load, ...)`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchwise.engine.scalars import Plain
from torchwise.engine.values import Unknown, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


class UnseenPatch(Unknown):
    """Should it be called as a method, it may change its receiver."""


def patch(it: Interpreter, owner: str, name: str, original: Value, value: Value) -> None:
    """A plain value sets a flag, which is no patch."""
    if not isinstance(value, Plain):
        it.state.fields.setdefault(("patch", owner, name), original)  # what a path that skips this goes on seeing
        it.heap.write(it.state, ("patch", owner, name), UnseenPatch() if type(value) is Unknown else value)


def patched(it: Interpreter, owner: str, name: str) -> Value | None:
    value: Value | None = it.state.fields.get(("patch", owner, name))
    return value
