"""A tensor's method is used on a NumPy array, a container or a Python number.

`.numpy()`, `.tolist()` and `.item()` leave torch, so what they give has no `.to()`, `.cpu()` or `.backward()`. A list
of tensors, or an LSTM's state, cannot be moved or detached as a whole. An array's `size` is a number, not a method.

## Bad

```python
import numpy as np

batch = np.ones((2, 3)).unsqueeze(0)
```

## Good

```python
import numpy as np
import torch

batch = torch.as_tensor(np.ones((2, 3))).unsqueeze(0)
```

## Fix

Convert an array to a tensor. It is not marked safe, because the code below may want an array.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.dicts import Dict
from torchwise.engine.events import AttributeRead
from torchwise.engine.functions import Function, parameters
from torchwise.engine.place import Place
from torchwise.engine.sequences import List, Tuple
from torchwise.engine.values import Value, is_none
from torchwise.library.api import names
from torchwise.library.numpy.array import Array
from torchwise.library.ops.scalars import Scalar
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, syntax
from torchwise.rules.rule import ERROR, Judge, Report, Rule, Topic, named
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW911", "method-of-tensors", __doc__, group="TW4")
NOT_OF_ARRAYS = frozenset({
    "to", "cuda", "cpu", "detach", "numpy", "backward", "unsqueeze", "permute", "contiguous", "dim", "float", "long",
    "clone", "numel", "type_as", "requires_grad", "requires_grad_",
})  # fmt: skip
_OWNERS = (Array, Scalar, List, Tuple, Dict)


def _kind(owner: Value, name: str, is_called: bool) -> str | None:
    """Of an owner that surely lacks the attribute."""
    if isinstance(owner, Array):
        lacks = name in NOT_OF_ARRAYS or (name == "size" and is_called)
        return "a NumPy array" if lacks and owner.shape.has_dimensions else None
    if isinstance(owner, Dict):
        return "a dict" if isinstance(owner.at.node, ast.Dict | ast.DictComp) else None
    if isinstance(owner, List):
        return "a list" if isinstance(owner.at.node, ast.List | ast.ListComp) else None
    if isinstance(owner, Tuple):
        items = owner.items.values if type(owner) is Tuple and not owner.names and owner.items.exact else ()
        return "a tuple" if items and all(isinstance(item, Tensor) for item in items) else None
    return "a Python number"


def _is_of_tensors_alone(topic: Topic) -> bool:
    is_pythons = any(hasattr(kind, topic.name) for kind in (int, float, list, tuple, dict))
    return issubclass(topic.subject, _OWNERS) and not is_pythons and names.has("torch.Tensor", topic.name)


@RULE.on(AttributeRead, _is_of_tensors_alone)
def _check(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    at, it, name = event.at, judge.it, event.name
    if not isinstance(at.node, ast.Attribute) or it.splits or it.is_dispatching or syntax.is_probed(at):
        return
    is_called = getattr(at.parent and at.parent.node, "func", None) is at.node
    kind, owner = _kind(event.owner, name, is_called), at.to(at.node.value)
    if kind is None or any(owner.code in test for test in syntax.conditions_around(at)):
        return
    if it.frame.loops and it.frame.branches:
        return  # the items of a loop may be of several kinds, which the test tells apart
    if it.is_assuming and isinstance(owner.node, ast.Attribute):
        return  # unseen code may have replaced it
    if isinstance(event.owner, Tuple) and it.frame.function and _is_argument(owner, it.frame.function):
        return  # a hook's inputs have a rule of their own
    is_array = isinstance(event.owner, Array)
    problem = "whose `size` is a number" if is_array and name == "size" else f"which has no `{name}`"
    torch = syntax.spelling(at, "torch") if is_array else None
    changes = edits.wrap(owner, f"{torch}.as_tensor(", ")") if torch else None
    fix = edits.fix("Convert it to a tensor", changes, safe=False)
    yield Report(ERROR, f"{sentence(quoted(owner, 'this'))} is {kind}, {problem}.", at, fixes=[fix])


def _is_argument(variable: Place, function: Function) -> bool:
    return any(parameter.arg == variable.code for parameter, _ in parameters(function.node.args))


@RULE.on(AttributeRead, named("data", "fill_", "zero_", "requires_grad"))
def _check_bias(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    at, it = event.at, judge.it
    is_bias = is_none(event.owner) and getattr(getattr(at.node, "value", None), "attr", "") == "bias"
    if is_bias and not it.splits and not it.is_conditional and not syntax.is_probed(at):
        yield Report(ERROR, f"This layer has no bias, and `None` has no `{event.name}`.", at)
