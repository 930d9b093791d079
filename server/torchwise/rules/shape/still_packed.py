"""A `PackedSequence` is used as a tensor.

A recurrent layer that gets a packed sequence returns one too. Only `pad_packed_sequence` turns that into a tensor.

## Bad

```python
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

packed = pack_padded_sequence(torch.ones(5, 2, 4), [5, 3])
output, state = nn.LSTM(4, 8)(packed)
print(nn.Linear(8, 1)(output))
```

## Good

```python
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

packed = pack_padded_sequence(torch.ones(5, 2, 4), [5, 3])
output, state = nn.LSTM(4, 8)(packed)
print(nn.Linear(8, 1)(pad_packed_sequence(output)[0]))
```

## Fix

Pad it first, with the `batch_first` that it was packed with. There is no automatic fix: the last step of a padded
sequence is padding, so code that reads it wants the final state instead.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, NotAContainer
from torchwise.engine.place import Place
from torchwise.engine.values import Value
from torchwise.library import table
from torchwise.library.events import Applied
from torchwise.library.nn.packing import PackedSequence
from torchwise.rules import syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule, about
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW416", "still-packed", __doc__)
_SHARED = frozenset({
    "data", "to", "cuda", "cpu", "double", "float", "half", "long", "int", "short", "char", "byte", "is_cuda",
    "is_pinned", "pin_memory", "index",
})  # fmt: skip
"""A packed sequence has these names of a tensor too."""


def _check(value: Value, written: Place | None, at: Place, judge: Judge) -> Iterator[Report]:
    """A test that the engine cannot decide may be what tells the two apart."""
    it = judge.it
    if isinstance(value, PackedSequence) and not (it.splits or it.is_conditional or syntax.is_probed(at)):
        message = f"{sentence(quoted(written, 'this'))} is a `PackedSequence`, and needs `pad_packed_sequence` first."
        yield Report(ERROR, message, written or at, [(value.data.at, "It is packed here")])


def _subject(use: Place) -> Place | None:
    return use.to(use.node.value) if isinstance(use.node, ast.Attribute | ast.Subscript) else None


@RULE.on(AttributeRead, about(PackedSequence))
def _check_attribute(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    if event.name not in _SHARED and not event.name.startswith("_") and table.exists(f"torch.Tensor.{event.name}"):
        yield from _check(event.owner, _subject(event.at), event.at, judge)


@RULE.on(NotAContainer)
def _check_index(event: NotAContainer, judge: Judge) -> Iterator[Report]:
    yield from _check(event.owner, _subject(event.at), event.at, judge)


@RULE.on(Applied)
def _check_operand(event: Applied, judge: Judge) -> Iterator[Report]:
    """Dropout in eval mode still needs a tensor, but `Identity` takes anything."""
    op = event.op
    for name, value in op.others if op.name != "identity" else ():
        if name == "input" and op.args.get(name) is value:
            yield from _check(value, op.call.source(value), op.at, judge)
