"""A tensor is resized or reshaped in place through `.data`, which changes only a temporary.

Each read of `.data` makes a new tensor over the same memory. Writing values through it reaches the original, but a
change of shape does not. Code from before torch 1.1 relied on it, and now goes on with the old shape.

## Bad

```python
import torch

holder, batch = torch.zeros(1), torch.ones(2, 3)
holder.data.resize_(batch.size()).copy_(batch)
```

## Good

```python
import torch

holder, batch = torch.zeros(1), torch.ones(2, 3)
holder.resize_(batch.size()).copy_(batch)
```

## Fix

Resize the tensor itself. That raises if it requires grad, so the fix is not offered where it is known to, and is not
marked safe. There, assign a new tensor to `.data`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead
from torchwise.engine.place import Place
from torchwise.engine.symbolic import Symbolic
from torchwise.library.api.version import torch_version
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import WARNING, Judge, Report, Rule, named
from torchwise.rules.wording import quoted

RULE = Rule("TW908", "data-resized", __doc__)
_RESIZES = frozenset({"resize_", "resize_as_", "set_"})
_RESHAPES = _RESIZES | frozenset({"squeeze_", "unsqueeze_", "t_", "transpose_", "as_strided_"})


@RULE.on(AttributeRead, named("data"))
def _check(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    at, owner = event.at, event.owner
    if not isinstance(owner, Tensor | Symbolic) or not isinstance(at.node, ast.Attribute):
        return
    method = at.parent
    name = method.node.attr if method and isinstance(method.node, ast.Attribute) else ""
    if method is None or name not in _RESHAPES or at.file is not judge.it.file or torch_version(judge.it) < (1, 1):
        return
    is_temporary_view = name not in _RESIZES and not (method.parent and method.parent.is_discarded)
    if is_temporary_view or not _is_statement(at) or syntax.is_probed(at):
        return
    tensor = at.to(at.node.value)
    subject = quoted(tensor, "the tensor")
    message = f"`{name}` changes the temporary that `.data` makes, and {subject} keeps its old shape."
    dropped = [Edit(edits.between(edits.end(tensor), edits.end(at)), "")] if at.text.startswith(tensor.text) else None
    requires_grad = isinstance(owner, Tensor) and owner.grad.requires
    fix = edits.fix("Drop `.data`", None if requires_grad else dropped, safe=False)
    yield Report(WARNING, message, method, fixes=[fix], raises=False, is_intrinsic=True)


def _is_statement(at: Place) -> bool:
    """Whether it starts a chain of in-place calls whose result is not kept."""
    while (outer := (at := syntax.handed_on(at)).parent) is not None:
        node = outer.node
        is_link = node.attr.endswith("_") if isinstance(node, ast.Attribute) else getattr(node, "func", None) is at.node
        if not is_link:
            return isinstance(node, ast.Expr)
        at = outer
    return False
