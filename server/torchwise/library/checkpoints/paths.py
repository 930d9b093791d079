"""Paths and open files, as far as it takes to see that two of them name the same file."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Sequence

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import Call, Value, constant, identity
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function

PathKey = tuple[Hashable, ...]


class FilePath(Foreign):
    """A path put together from parts, or a file opened at one."""

    def __init__(self, parts: PathKey) -> None:
        super().__init__("pathlib")
        self.parts = parts

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        return _joined([other, self] if reflected else [self, other]) if operator == "truediv" else None


def path_key(value: Value) -> PathKey:
    """Equal for two values that certainly name the same file."""
    if isinstance(value, FilePath):
        return value.parts
    text = constant(value)
    return tuple(posixpath.normpath(text).split("/")) if isinstance(text, str) else (identity(value),)


def _joined(values: Sequence[Value]) -> FilePath:
    return FilePath(tuple(part for value in values for part in path_key(value) if part != "."))


@function("os.path.join", "pathlib.Path", "os.fspath")
def _join(it: Interpreter, call: Call) -> Value:
    return Foreign("pathlib") if call.partial else _joined(call.args)


@function("builtins.open")
def _open(it: Interpreter, call: Call) -> Value:
    return _joined([call.arg(0, "file")])
