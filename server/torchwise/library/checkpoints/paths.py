"""Paths and open files, as far as it takes to see that two of them name the same file."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Sequence

from torchwise.engine.calls import Call
from torchwise.engine.heap import now
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const, constant, identity
from torchwise.engine.values import Value
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function

PathKey = tuple[Hashable, ...]


class FilePath(Foreign):
    """A path put together from parts."""

    def __init__(self, parts: PathKey) -> None:
        super().__init__("pathlib")
        self.parts = parts

    def operate(self, it: Interpreter, operator: str, other: Value, reflected: bool, at: Place) -> Value | None:
        return _joined([other, self] if reflected else [self, other]) if operator == "truediv" else None


class OpenFile(FilePath):
    """What is saved to it goes after what was saved before."""


def path_key(value: Value) -> PathKey:
    """Equal for two values that certainly name the same file."""
    if isinstance(value, FilePath):
        return value.parts
    text = constant(value)
    return tuple(posixpath.normpath(text).split("/")) if isinstance(text, str) else (identity(value),)


def _joined(values: Sequence[Value]) -> FilePath:
    return FilePath(tuple(part for value in values for part in path_key(value) if part != "."))


@function("pathlib.Path")
def _path(it: Interpreter, call: Call) -> Value:
    return Foreign("pathlib") if call.partial else _joined(call.args)


@function("os.path.join", "os.fspath")
def _join(it: Interpreter, call: Call) -> Value:
    parts = [constant(part) for part in call.args]
    is_known = parts and not call.partial and all(isinstance(part, str) for part in parts)
    return Const(posixpath.join(*parts)) if is_known else _path(it, call)


@function("builtins.open")
def _open(it: Interpreter, call: Call) -> Value:
    return OpenFile(_joined([call.arg(0, "file")]).parts)


def _temporary_name(call: Call) -> Const:
    """A made-up name, so that the paths which the program builds from it can be compared."""
    suffix = constant(call.get(None, "suffix"))
    return Const(f"/temporary-{now()}{suffix if isinstance(suffix, str) else ''}")


class _Temporary(FilePath):
    def __init__(self, call: Call, is_folder: bool) -> None:
        self._path = _temporary_name(call)
        self._is_folder = is_folder
        super().__init__(path_key(self._path))

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return self._path if name == "name" else super().attribute(it, name, at)

    def enter(self, it: Interpreter, at: Place) -> Value:
        return self._path if self._is_folder else self


function("tempfile.mkdtemp")(lambda it, call: _temporary_name(call))
function("tempfile.gettempdir")(lambda it, call: Const("/temporary"))
function("tempfile.TemporaryDirectory")(lambda it, call: _Temporary(call, is_folder=True))
function("tempfile.NamedTemporaryFile")(lambda it, call: _Temporary(call, is_folder=False))
