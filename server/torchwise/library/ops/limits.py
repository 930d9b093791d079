"""The limits of a dtype, which are plain numbers."""

from __future__ import annotations

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.engine.values import Unknown, Value
from torchwise.library.registry import function


class _Limits(Unknown):
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        return Plain(self._kind) if name in ("eps", "min", "max", "tiny") else Unknown()


function("torch.finfo", "numpy.finfo")(lambda it, call: _Limits("float"))
function("torch.iinfo")(lambda it, call: _Limits("int"))
