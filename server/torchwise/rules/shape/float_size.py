"""A size, a count or an index is a float, mostly because `/` stands where `//` is meant.

In Python 3, `8 / 2` is `4.0`. torch takes no float for a shape, a layer's width or an index, even a whole one. Code
from Python 2 has many of these.

## Bad

```python
import torch

width = 8
torch.nn.Linear(width, width / 2)
```

## Good

```python
import torch

width = 8
torch.nn.Linear(width, width // 2)
```

## Fix

Use `//`. It is not marked safe, because it rounds down.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.containers import Ordered, leaves
from torchwise.engine.events import Called
from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain, constant
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Unknown, Value
from torchwise.library import table
from torchwise.library.events import Applied
from torchwise.library.numpy.array import Array
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, Topic
from torchwise.rules.wording import callee, quoted, sentence

RULE = Rule("TW410", "float-size", __doc__)
METHODS = ("view", "reshape", "expand", "repeat", "narrow", "chunk", "split", "topk", "new_zeros", "new_ones")
FACTORIES = ("zeros", "ones", "empty", "rand", "randn", "eye", "randperm")
OPTIONS = frozenset({
    "in_features", "out_features", "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation",
    "num_features", "num_embeddings", "embedding_dim", "input_size", "hidden_size", "num_layers", "num_channels",
    "embed_dim", "d_model", "dim_feedforward", "output_size", "normalized_shape",
})  # fmt: skip
"""The options of layers that are whole numbers."""
_ONLY_SIZES = frozenset({*(f"torch.Tensor.{name}" for name in METHODS), *(f"torch.{name}" for name in FACTORIES)})


def _takes_sizes(topic: Topic) -> bool:
    return topic.name in METHODS or topic.api in _ONLY_SIZES or table.layer_options(topic.api) is not None


@RULE.on(Called, _takes_sizes)
def _check_call(event: Called, judge: Judge) -> Iterator[Report]:
    call = event.call
    api = event.callee.api or judge.it.apis.get(getattr(call.at.node, "func", call.at.node), "")
    for value, written in _sizes(api, call):
        division = _division(written) or _division_behind(value, written)
        if division or (type(constant(value)) is float and not judge.it.splits):
            report = _report(written, division, f"{callee(call.at, 'this call')} needs an integer")
            report.severity = ERROR if api in _ONLY_SIZES else WARNING  # some layers raise only once they run
            yield report


@RULE.on(Applied)
def _check_index(event: Applied, judge: Judge) -> Iterator[Report]:
    op = event.op
    index = getattr(op.at.node, "slice", None) if op.name in ("getitem", "setitem") else None
    for part in index.elts if isinstance(index, ast.Tuple) else filter(None, [index]):
        for bound in filter(None, (part.lower, part.upper, part.step) if isinstance(part, ast.Slice) else [part]):
            is_number = isinstance(part, ast.Slice) or (len(op.operands) == 1 and not _may_be_array(op.call.args[1]))
            if is_number and (division := _division(op.at.to(bound))):
                yield _report(op.at.to(bound), division, "an index must be an integer")


def _may_be_array(index: Value) -> bool:
    """torch does take an array of floats for an index."""
    return any(isinstance(part, Array | Unknown) for part in leaves(index))


def _sizes(api: str, call: Call) -> Iterator[tuple[Value, Place]]:
    """The arguments that must be integers, and the items of those that are written as tuples."""
    node, options = call.at.node, list(table.layer_options(api) or ())
    if not isinstance(node, ast.Call) or call.spread or len(call.args) != len(node.args):
        return
    given = list(zip(call.args, node.args, strict=True))
    if api not in _ONLY_SIZES:
        given = [pair for name, pair in zip(options, given, strict=False) if name in OPTIONS]
        named = (each for each in node.keywords if each.arg in OPTIONS and each.arg in options)
        given += [(call.kwargs[each.arg], each.value) for each in named if each.arg and each.arg in call.kwargs]
    for value, written in given:
        items = value.items.values if isinstance(value, Ordered) else ()
        if isinstance(written, ast.Tuple | ast.List) and len(items) == len(written.elts):
            yield from zip(items, map(call.at.to, written.elts), strict=True)
        else:
            yield value, call.at.to(written)


def _division(expression: Place) -> Place | None:
    """A `/` that makes the whole of an arithmetic expression a float."""
    node = expression.node
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return _division(expression.to(node.operand))
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Div | ast.Add | ast.Sub | ast.Mult):
        return None
    if isinstance(node.op, ast.Div):
        return expression
    return _division(expression.to(node.left)) or _division(expression.to(node.right))


def _division_behind(value: Value, written: Place) -> Place | None:
    """For a variable or an attribute."""
    if isinstance(value, Symbolic) and value.step == "op":
        return _division(value.at)
    is_float = isinstance(value, Plain) and value.kind == "float"
    return _division(syntax.written_as(written)) if is_float else None


def _report(written: Place, division: Place | None, need: str) -> Report:
    message = f"{sentence(quoted(written, 'this'))} is a float, but {need}."
    notes = [(division, "`/` always gives a float")]
    return Report(ERROR, message, written, notes, [division and _floored(division)], division)


def _floored(division: Place) -> Fix | None:
    assert isinstance(division.node, ast.BinOp)
    left, right = division.to(division.node.left), division.to(division.node.right)
    gap = edits.between(edits.end(left), edits.start(right))
    text = division.file.text(gap)
    is_simple = "#" not in text and not any(
        type(getattr(node, "value", 0)) is float for node in ast.walk(division.node)
    )
    return edits.fix("Use `//`", [Edit(gap, text.replace("/", "//"))] if is_simple else None, safe=False)
