"""A convolution keeps its default bias although batch normalisation follows directly.

The normalisation subtracts each channel's mean, which cancels the bias, and then adds a shift of its own. The bias
costs time and memory and learns nothing. A `bias=` that is written out is left alone.

## Bad

```python
from torch import nn

stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
```

## Good

```python
from torch import nn

stem = nn.Sequential(nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU())
```

## Fix

Pass `bias=False`. It is not marked safe: checkpoints saved before hold the bias, and their running means include it.
There is no fix in a file that loads weights.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

from torchwise.engine.events import Constructed
from torchwise.engine.heap import learned
from torchwise.engine.instances import Instance
from torchwise.engine.sequences import List
from torchwise.engine.values import Value
from torchwise.library.events import ModuleRan
from torchwise.library.nn.containers import SEQUENTIAL
from torchwise.library.nn.layers import BUILT
from torchwise.library.nn.members import CHILDREN
from torchwise.project import reads
from torchwise.project.assignments import assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Severity
from torchwise.rules.rule import Judge, Report, Rule
from torchwise.rules.surroundings import kind_of

RULE = Rule("TW510", "bias-before-batch-norm", __doc__)
_CONVOLUTIONS = frozenset(f"torch.nn.Conv{kind}{axes}d" for kind in ("", "Transpose") for axes in "123")
_NORMS = frozenset({"torch.nn.SyncBatchNorm", *(f"torch.nn.BatchNorm{axes}d" for axes in "123")})
_BIAS_POSITION = 8


def _is(value: Value, kinds: frozenset[str]) -> bool:
    return isinstance(value, Instance) and value.cls.api in kinds


@RULE.on(Constructed)
def _check_sequence(event: Constructed, judge: Judge) -> Iterator[Report]:
    sequence = event.instance
    children = sequence.fields.get(CHILDREN) if isinstance(sequence, Instance) and sequence.is_a(SEQUENTIAL) else None
    if not isinstance(children, List) or not children.items.exact:
        return
    for first, second in pairwise(children.items.values):
        if isinstance(first, Instance) and isinstance(second, Instance) and _is(second, _NORMS):
            yield from _report(judge, first, second)


@RULE.on(ModuleRan)
def _check_forward(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    results: dict[Value, ModuleRan] = judge.recall(RULE, dict)
    if _is(event.module, _CONVOLUTIONS):
        results[event.result] = event
    elif _is(event.module, _NORMS) and (before := results.get(event.call.arg(1))) and _feeds_only(before, event):
        name = dotted_name(getattr(before.call.at.node, "func", before.call.at.node))
        called_twice = rf"(?s){re.escape(name or '')}\((?:(?!\nclass ).)*{re.escape(name or '')}\("
        if name and not judge.it.reads.ask(reads.file_matches, before.call.at.file.path, called_twice):
            yield from _report(judge, before.module, event.module)


def _feeds_only(convolution: ModuleRan, norm: ModuleRan) -> bool:
    """`norm(conv(x))`, or `x = conv(x)` and then `x = norm(x)`."""
    made, used = convolution.call.at, norm.call.at
    if made.file.parent(made.node) is used.node:
        return True
    first, second = assignment(made.statement.node), assignment(used.statement.node)
    if first is None or second is None or first.value is not made.node:
        return False
    name = dotted_name(first.target)
    mentioned = sum(dotted_name(node) == name for node in ast.walk(second.value))
    is_next = (first.node, second.node) in pairwise(made.block)
    return is_next and mentioned == 1 and name == dotted_name(second.target)


def _report(judge: Judge, convolution: Instance, norm: Instance) -> Iterator[Report]:
    built = learned(convolution, BUILT) if _is(convolution, _CONVOLUTIONS) else None
    if built is None or built.partial or built.get(_BIAS_POSITION, "bias") is not None:
        return
    is_optional = syntax.tests_around(norm.at) != syntax.tests_around(convolution.at)
    if convolution.at.file is not judge.it.file or is_optional:
        return
    message = f"The `{kind_of(norm)}` that follows cancels this layer's bias."
    is_loaded = judge.it.reads.ask(reads.file_matches, convolution.at.file.path, r"\.load_state_dict\(")
    changes = None if is_loaded else edits.set_keyword(convolution.at, "bias", "False")
    fix = edits.fix("Pass `bias=False`", changes, safe=False)
    notes = [(norm.at, "This subtracts each channel's mean")]
    yield Report(Severity.HINT, message, convolution.at, notes, [fix], raises=False, is_intrinsic=True)
