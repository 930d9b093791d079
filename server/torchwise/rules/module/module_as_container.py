"""A module that is no container of layers is indexed, or looped over.

Only `Sequential`, `ModuleList` and their kin allow that. A layer is called with parentheses, and the parts of a model
are its attributes, or come from `children()`.

## Bad

```python
import torch
from torch import nn

table = nn.Embedding(10, 4)
print(table[torch.tensor([1, 2])])
```

## Good

```python
import torch
from torch import nn

table = nn.Embedding(10, 4)
print(table(torch.tensor([1, 2])))
```

## Fix

A module that is indexed with a tensor is called instead, and a loop goes over its `children()`. Neither is marked
safe, as a weight or another part may be meant.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import NotAContainer
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.library import table
from torchwise.library.nn.members import MODULE
from torchwise.library.others.classifiers import NETWORK
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.surroundings import as_module, mentions
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW522", "module-as-container", __doc__)
_WRAPPERS = frozenset({"torch.nn.DataParallel", "torch.nn.parallel.DistributedDataParallel"})
_PATCHED = r"""\.__(?:getitem|iter)__ *=[^=]|["']__(?:getitem|iter)__["']"""


@RULE.on(NotAContainer)
def _check(event: NotAContainer, judge: Judge) -> Iterator[Report]:
    """A test that the engine cannot decide may be what tells a container from another module."""
    module, it, at = as_module(event.owner), judge.it, event.at
    if module is None or not _holds_no_items(module) or it.may_be_kept_away:
        return
    is_indexed = event.index is not None
    if not (isinstance(at.node, ast.Subscript) if is_indexed else _is_looped_over(at)):
        return
    if syntax.is_probed(at) or syntax.tests_around(at) or mentions(it, at, _PATCHED):
        return
    written = at.to(at.node.value) if is_indexed and isinstance(at.node, ast.Subscript) else at
    advice = "Its model is in `.module`." if module.cls.api in _WRAPPERS else "Its parts come from `children()`."
    fix = _called(at, written) if isinstance(event.index, Tensor) else None
    if not is_indexed and module.cls.api not in _WRAPPERS:
        fix = edits.fix("Loop over its children", edits.suffix(at, ".children()"), safe=False)
    problem = "be indexed" if is_indexed else "be looped over"
    message = f"{sentence(quoted(written, 'this'))} is a module that cannot {problem}."
    message += " Call it with parentheses." if isinstance(event.index, Tensor) else f" {advice}"
    yield Report(ERROR, message, at, [(module.at, "It is built here")], [fix])


def _holds_no_items(module: Instance) -> bool:
    cls = module.cls
    if isinstance(cls, Class):
        return set(cls.natives) == {MODULE} and not cls.is_opaque and module.stand_in is None
    return cls.api == NETWORK or cls.api in _WRAPPERS or bool(table.rows(cls.api or ""))


def _is_looped_over(at: Place) -> bool:
    outer = at.parent and at.parent.node
    return isinstance(outer, ast.For | ast.comprehension) and outer.iter is at.node


def _called(whole: Place, module: Place) -> Fix | None:
    index = whole.to(getattr(whole.node, "slice", whole.node))
    opening, closing = (
        edits.between(edits.end(module), edits.start(index)),
        edits.between(edits.end(index), edits.end(whole)),
    )
    is_plain = whole.file.text(opening) == "[" and whole.file.text(closing) == "]"
    return edits.fix("Call it", [Edit(opening, "("), Edit(closing, ")")] if is_plain else None, safe=False)
