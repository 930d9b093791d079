"""Finds the write that spoiled a tensor which autograd had saved.

torch's error gives only a shape and two version numbers. The graph is searched for the node whose saved tensor
raises that error, and the tensor's record says which write took it past the expected version.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .places import Place
from .records import Tensor, Write, record_of

_KEY = "torchwise"
_ERROR = re.compile(
    r"modified by an inplace operation: \[\S+ \[(?P<shape>[\d, ]*)\]\].*? "
    r"is at version (?P<now>\d+); expected version (?P<expected>\d+)"
)

Maker = tuple[str, Place | None]
"""The call that made a node, and where."""


@dataclass(frozen=True)
class Overwrite:
    write: Write | None
    tensor: Tensor | None = None
    node: str | None = None
    saver: Maker | None = None


def note_node(tensor: Tensor, op: str, place: Place | None) -> None:
    if tensor.requires_grad:
        try:
            node: Any = tensor.grad_fn
        except RuntimeError:  # a view that autograd has already given up on
            return
        if node is not None:
            node.metadata.setdefault(_KEY, (op, place))


def explain(error: BaseException, roots: Iterable[Any], recent: Iterable[Write]) -> Overwrite | None:
    """None unless `error` is autograd's complaint about a modified tensor."""
    complaint = _ERROR.search(str(error))
    if complaint is None:
        return None
    expected = int(complaint["expected"])
    # The engine runs the newest node first, so that is the one that raised.
    for node, saver in sorted(_nodes(roots), key=lambda entry: -entry[0]._sequence_nr()):
        for tensor in _spoiled(node, complaint[0], expected):
            write = next((write for write in record_of(tensor).writes or () if write.version > expected), None)
            return Overwrite(write, tensor, node.name(), saver)
    # Some nodes, such as that of an in-place op on a view, do not show what they saved.
    shape = tuple(int(size) for size in re.findall(r"\d+", complaint["shape"]))
    fitting = [write for write in recent if write.version == expected + 1 and shape in write.shapes]
    return Overwrite(fitting[-1] if fitting else None)


def _nodes(roots: Iterable[Any]) -> Iterable[tuple[Any, Maker | None]]:
    """Every node behind `roots`. One that a call made on the way to its result takes the note of that result."""
    found: dict[Any, Maker | None] = {}
    queue: list[Any] = [
        (root.grad_fn if isinstance(root, Tensor) else getattr(root, "node", None), None) for root in roots
    ]
    while queue:
        node, inherited = queue.pop()
        if node is not None and node not in found:
            found[node] = maker = node.metadata.get(_KEY, inherited)
            queue += [(earlier, maker) for earlier, _ in node.next_functions]
    return found.items()


def _spoiled(node: Any, complaint: str, expected: int) -> Iterator[Tensor]:
    for raw_name in dir(node):
        if not raw_name.startswith("_raw_saved_"):
            continue
        name = raw_name.removeprefix("_raw")
        try:
            getattr(node, name if hasattr(type(node), name) else "saved_tensors")
        except RuntimeError as error:
            if complaint not in str(error):
                continue
            raw = getattr(node, raw_name)
            for slot in raw if isinstance(raw, tuple) else (raw,):
                tensor = _content(slot, error)
                if isinstance(tensor, Tensor) and str(list(tensor.shape)) in complaint:
                    written = any(write.version > expected for write in record_of(tensor).writes or ())
                    if written or not isinstance(raw, tuple):
                        yield tensor


def _content(slot: Any, error: RuntimeError) -> Any:
    """What a slot holds, past the version check."""
    if hasattr(type(slot), "data"):
        return slot.data
    held: list[Tensor] = []  # older releases show it only to a pack hook

    def unpack(_: Any) -> None:
        raise error

    with contextlib.suppress(RuntimeError):
        slot.register_hooks(held.append, unpack)
    return held[0] if held else None
