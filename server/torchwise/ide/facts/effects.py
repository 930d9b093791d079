"""What one call did with its input: a view, a copy, the same object or a write in place."""

from __future__ import annotations

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.ide.facts.phrases import IF_CONTIGUOUS, Phrase, device_name
from torchwise.ide.facts.seen import LINK, code
from torchwise.ide.facts.values import is_same, memory_of
from torchwise.library import table
from torchwise.library.facts import dtypes
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor

BY_LAYOUT = frozenset({"reshape", "reshape_as", "flatten", "ravel", "contiguous"})
"""Whether these copy depends on the strides."""
_MOVES = frozenset({"to", "cuda", "cpu"})
_CONVERSIONS = _MOVES | {"type", "type_as", "as_tensor", *dtypes.CASTS}
_COPIES = frozenset({"torch.tensor", "torch.clone", "torch.Tensor.clone", "torch.Tensor.repeat", "numpy.ndarray.copy"})
_BRIDGES = frozenset({"from_numpy", "numpy", "as_tensor", "asarray", "detach", "data", "Parameter"})


def effect(it: Interpreter, api: str, at: Place, given: Tensor | Array, name: str, result: Value) -> Phrase | None:
    """`name` is how the sentence calls the input."""
    if not isinstance(result, Tensor | Array):
        return None
    op, storage = api.rpartition(".")[2], memory_of(given).only
    assumed = IF_CONTIGUOUS * (it.is_assuming and op in BY_LAYOUT)
    if is_same(given, result):
        if op.endswith("_") or (storage and storage.writes and storage.writes[-1].at == at):
            return Phrase(f"changes {name} in place, and returns it")
        return Phrase(f"returns {name} itself{_already(op, given)}{assumed}")
    if memory_of(given).storages == memory_of(result).storages:
        return Phrase(f"shares memory with {name}" if op in _BRIDGES else f"returns a view of {name}{assumed}")
    if api in _COPIES:
        return Phrase(f"copies {name}")
    if op in _CONVERSIONS:
        return _converted(given, name, result)
    if not isinstance(given, Tensor) or not isinstance(result, Tensor):
        return None
    if op in BY_LAYOUT:
        is_sure = op == "contiguous" or given.original not in result.possible_aliases()
        return strided(it, "copies", given, name) if is_sure else None
    outputs = [output for row in table.rows(api) if "inplace" not in row.requires for output in row.outputs]
    is_new = bool(outputs) and all(output.alias == "copy" for output in outputs) and result.at == at
    return Phrase("makes a new tensor") if is_new else None


def strided(it: Interpreter, verb: str, given: Tensor, name: str) -> Phrase | None:
    layout = given.facts.layout
    if layout.is_contiguous is not False:
        return None
    after = f" after {LINK}" if layout.at else ""
    return Phrase(f"{verb}: {name} is not contiguous{after}{IF_CONTIGUOUS * it.is_assuming}", layout.at)


def _already(op: str, given: Tensor | Array) -> str:
    if op == "contiguous":
        return ": already contiguous"
    if op not in _CONVERSIONS or not isinstance(given, Tensor):
        return ""
    where, dtype = device_name(given.facts.device), given.facts.dtype
    parts = [code(dtype)] if op not in ("cuda", "cpu") and dtype and dtypes.is_exact(dtype) else []
    parts += [f"on {where}"] if where and op in _MOVES else []
    return f": already {' '.join(parts)}" if parts else ""


def _converted(given: Tensor | Array, name: str, result: Tensor | Array) -> Phrase | None:
    if not isinstance(result, Tensor):
        return None
    changes, after = [], result.facts
    before = given.facts.dtype if isinstance(given, Tensor) else given.dtype
    if before and after.dtype and before != after.dtype and dtypes.is_exact(before) and dtypes.is_exact(after.dtype):
        changes.append(f"from {code(before)} to {code(after.dtype)}")
    if isinstance(given, Tensor) and given.facts.device.same(after.device) is False:
        changes.append(f"from {device_name(given.facts.device)} to {device_name(after.device)}")
    elif isinstance(given, Array) and after.device.is_gpu:
        changes.append(f"to {device_name(after.device)}")
    return Phrase(f"copies {name} {' and '.join(changes)}") if changes else None
