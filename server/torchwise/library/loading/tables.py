"""The tables that pandas reads from text, whose numbers are float64 or int64 and never float32."""

from __future__ import annotations

from collections.abc import Iterable

from torchwise.engine.calls import Builtin, Call
from torchwise.engine.heap import Holder
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE, TRUE, Const, Plain, Slice, constant
from torchwise.engine.sequences import List
from torchwise.engine.values import Value
from torchwise.library.facts.memory import Memory
from torchwise.library.facts.shape import Shape
from torchwise.library.numpy.array import Array, parts_of
from torchwise.library.python.foreign import Foreign
from torchwise.library.registry import function

_WIDE = "gives wide numbers"
_CAST = "may be cast"
_KEEP_TYPES = frozenset({"drop", "dropna", "fillna", "copy", "sample", "head", "reset_index", "sort_values"})
_OTHER_RESULTS = frozenset({"dtype", "converters", "dtype_backend", "chunksize", "iterator"})


def is_wide(it: Interpreter, dtype: str | None, dtype_at: Place | None) -> bool:
    """Whether a dtype, though unknown, is still the one that a table gave."""
    return dtype is None and (dtype_at, _WIDE) in it.memo


class Table(Foreign):
    """A data frame, or a part of one."""

    def __init__(self, columns: Holder, at: Place, rank: int | None) -> None:
        super().__init__("pandas")
        self._columns = columns
        """What all the parts of one table share."""
        self.at = at
        self.rank = rank
        """2 for a frame, and 1 for a column."""

    @property
    def is_frame(self) -> bool:
        return self.rank == 2

    @property
    def is_as_read(self) -> bool:
        return _CAST not in self._columns.fields

    def part(self, at: Place, rank: int | None) -> Table:
        return Table(self._columns, at, rank)

    def array(self, it: Interpreter, at: Place) -> Value:
        if not self.is_as_read:
            return Foreign("pandas")
        it.memo[at, _WIDE] = True
        return Array(None, Shape.of_rank(self.rank) if self.rank else Shape.unknown(True), Memory.new(), at)

    def attribute(self, it: Interpreter, name: str, at: Place) -> Value:
        if name == "values":
            return self.array(it, at)
        if name == "to_numpy":
            return Builtin(lambda it, call: Foreign("pandas") if call.values() else self.array(it, call.at))
        if name in ("iloc", "loc"):
            return _Locator(self)
        if name in _KEEP_TYPES:
            return Builtin(lambda it, call: self.part(call.at, self.rank))
        if name in ("insert", "update"):
            self.forget(it)
        return super().attribute(it, name, at)

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        if not self.is_frame:
            return Foreign("pandas")  # it may be one cell
        return self.part(at, 1 if isinstance(constant(index), str) else 2 if isinstance(index, List | Slice) else None)

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        self.forget(it)

    def set_attribute(self, it: Interpreter, name: str, value: Value, at: Place) -> None:
        if name not in ("columns", "index"):
            self.forget(it)

    def forget(self, it: Interpreter) -> Iterable[Value]:
        it.heap.write(self._columns, _CAST, TRUE)
        return ()


class _Locator(Foreign):
    """`iloc` or `loc`."""

    def __init__(self, table: Table) -> None:
        super().__init__("pandas")
        self._table = table

    def item(self, it: Interpreter, index: Value, at: Place) -> Value:
        parts = parts_of(index)
        kept = sum(isinstance(part, Slice | List) for part in parts) + 2 - len(parts)
        is_plain = all(isinstance(part, Slice | List | Plain) for part in parts)
        if not self._table.is_frame or not kept:
            return Foreign("pandas")
        return self._table.part(at, kept if is_plain else None)

    def set_item(self, it: Interpreter, index: Value, value: Value, at: Place) -> None:
        self._table.forget(it)


@function("pandas.read_csv", "pandas.read_table", "pandas.read_excel")
def _read(it: Interpreter, call: Call) -> Value:
    is_plain = not call.partial and _OTHER_RESULTS.isdisjoint(call.kwargs) and len(call.args) <= 1
    is_one_sheet = "sheet_name" not in call.kwargs or isinstance(constant(call.kwargs["sheet_name"]), str | int)
    has_one_header = isinstance(call.kwargs.get("header", NONE), Const)
    return Table(Holder(), call.at, rank=2) if is_plain and is_one_sheet and has_one_header else Foreign("pandas")
