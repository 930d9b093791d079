"""`CUDA_VISIBLE_DEVICES` is set after CUDA has started, when it is no longer read.

The driver reads the variable once. `torch.cuda.is_available()` and the first GPU tensor both start it; `import torch`
and `device_count()` do not. The job then runs on other GPUs than intended, without an error. Files that start
other processes are not reported, since a child reads the variable anew.

## Bad

```python
import os
import torch

x = torch.zeros(3).cuda()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
```

## Good

```python
import os
import torch

os.environ["CUDA_VISIBLE_DEVICES"] = "1"
x = torch.zeros(3).cuda()
```

## Fix

Set it first, or in the shell. It is not marked safe, because the program then runs on other GPUs.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.heap import learned
from torchwise.engine.place import Place
from torchwise.library.events import VisibleDevicesSet
from torchwise.project import reads
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW111", "visible-devices-too-late", __doc__)
_STARTS_PROCESSES = r"\bsubprocess\b|os\.(?:system|exec|spawn)|\.spawn\(|\b(?:Process|Pool|ProcessPoolExecutor)\("


@RULE.on(VisibleDevicesSet)
def _check(event: VisibleDevicesSet, judge: Judge) -> Iterator[Report]:
    started: Place | None = learned(judge.it.state, "cuda started")
    in_time = judge.recall(RULE, set[ast.AST])
    if started is None:
        in_time.add(event.at.node)
    if started is None or event.at.node in in_time or judge.it.is_conditional or _comes_first(event.at, started):
        return
    if judge.it.reads.ask(reads.file_matches, event.at.file.path, _STARTS_PROCESSES):
        return
    statement = event.at.statement
    message = f"`CUDA_VISIBLE_DEVICES` has no effect here: CUDA already started on {judge.line(started)}."
    notes = [(started, "This starts CUDA, which reads the variable once")]
    yield Report(WARNING, message, statement, notes, [_set_first(statement, started)], raises=False)


def _comes_first(setting: Place, started: Place) -> bool:
    """Whether it is above the start in one function, which then has run before."""
    return syntax.share_scope(setting, started) and setting.span.line < started.span.line


def _set_first(statement: Place, started: Place) -> Fix | None:
    first, span = started.statement, statement.span
    names = {node.id for node in ast.walk(statement.node) if isinstance(node, ast.Name)}
    lines = statement.file.document.lines
    outer = first
    while outer.parent is not None and outer.parent != statement.parent:
        outer = outer.parent
    is_movable = (
        first.file is statement.file
        and outer.parent == statement.parent
        and statements.indentation(statement) is not None
    )
    if (
        not is_movable
        or isinstance(outer.node, ast.FunctionDef)
        or span.line != span.end_line
        or outer.span.line >= span.line
    ):
        return None
    if not all(
        name in statement.file.bindings.imported or name == "str" or syntax.is_bound_at(name, outer) for name in names
    ):
        return None
    if any(
        node.lineno > outer.span.line
        for name in names
        for node in statement.file.bindings.slice(name)[:1]
        if isinstance(node, ast.Import | ast.ImportFrom)
    ):
        return None
    is_last = span.line == len(lines) and not lines[-1].endswith(("\n", "\r"))
    whole = span._replace(column=0, end_line=span.line + (not is_last), end_column=len(lines[-1]) * is_last)
    inserted = statements.insert_before(outer, lines[span.line - 1].strip())
    return edits.fix("Set it before CUDA starts", inserted and [*inserted, Edit(whole, "")], safe=False)
