"""The arguments of a call, and the functions that we model in Python."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torchwise.engine.place import Place
from torchwise.engine.values import Items, Unknown, Value

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter


@dataclass(eq=False, slots=True)
class Call:
    at: Place
    args: list[Value]
    kwargs: dict[str, Value] = field(default_factory=dict)
    partial: bool = False
    """Some arguments are unknown, having come from `*args` or `**kwargs`."""
    sources: Sequence[tuple[Value, ast.AST]] = ()
    """The expressions that gave the arguments."""
    spread: Items | None = None
    """All positional arguments, when their number is unknown; `args` then holds those before the gap."""

    def get(self, position: int | None, *names: str) -> Value | None:
        if position is not None and position < len(self.args):
            return self.args[position]
        for name in names:
            if name in self.kwargs:
                return self.kwargs[name]
        return None

    def arg(self, position: int | None, *names: str, default: Value | None = None) -> Value:
        """Like `get`, but an argument that `*args` or `**kwargs` may hide is unknown."""
        return self.get(position, *names) or (Unknown() if self.partial or default is None else default)

    def with_receiver(self, receiver: Value) -> Call:
        spread = self.spread and Items((receiver,)) + self.spread
        return Call(self.at, [receiver, *self.args], self.kwargs, self.partial, self.sources, spread)

    def without_receiver(self) -> Call:
        spread = self.spread and Items(self.spread.values[1:], exact=False)
        return Call(self.at, self.args[1:], self.kwargs, self.partial, self.sources, spread)

    def with_args(self, *args: Value) -> Call:
        return Call(self.at, list(args), sources=self.sources)

    def source(self, value: Value) -> Place | None:
        for known, node in self.sources:
            if known is value:
                return self.at.to(node)
        return None

    def values(self) -> list[Value]:
        return [*(self.spread.present() if self.spread else self.args), *self.kwargs.values()]


Model = Callable[["Interpreter", Call], Value]


class Builtin(Value):
    """A function that we model in Python. A method gets its receiver as the first argument."""

    def __init__(self, model: Model, api: str | None = None, receiver: Value | None = None) -> None:
        self.model = model
        self.api = api
        self.receiver = receiver

    def call(self, it: Interpreter, call: Call) -> Value:
        return self.model(it, call if self.receiver is None else call.with_receiver(self.receiver))

    def truth(self, it: Interpreter) -> bool:
        return True

    def forget(self, it: Interpreter) -> Iterable[Value]:
        return () if self.receiver is None else (self.receiver,)
