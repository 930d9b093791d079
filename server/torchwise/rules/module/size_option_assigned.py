"""A size such as `out_features` is assigned on a layer that is already built.

A layer reads its sizes once, to make its weights. Afterwards they are only labels: `print(model)` shows the new
number, and the layer computes what it did before. Code that also replaces a `weight`, as pruning does, is left alone.

## Bad

```python
import torch

head = torch.nn.Linear(8, 1000)
head.out_features = 10
print(head(torch.ones(8)).shape)
```

## Good

```python
import torch

head = torch.nn.Linear(8, 10)
print(head(torch.ones(8)).shape)
```

## Fix

Replace the layer with a new one of the right size. There is no automatic fix, as that loses its weights.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import AttributeStored
from torchwise.engine.scalars import constant
from torchwise.library.others.classifiers import Part
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import as_module
from torchwise.rules.wording import quoted

RULE = Rule("TW521", "size-option-assigned", __doc__)
SIZES = frozenset({"in_features", "out_features", "in_channels", "out_channels", "num_embeddings", "embedding_dim"})
_BUILT_AT_ONCE = re.compile(r"torch\.nn\.(?!Lazy)")
_BACKBONE = re.compile(r"\w+|[\w.]+\.(?:features|backbone)")
"""torchvision's detectors ask a whole stack of layers for its `out_channels`."""
_REPLACES_WEIGHTS = rf"""\.weight(?:\.data)?{ASSIGNED}|["']weight["']|\.(?:set|resize)_\(|\w\.__init__\(\s*\w+\."""


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    if event.name not in SIZES or not isinstance(event.at.node, ast.Attribute):
        return
    layer, at = as_module(event.owner), event.at
    old = layer.fields.get(event.name) if layer and _BUILT_AT_ONCE.match(layer.cls.api or "") else None
    is_same = old is event.value or (constant(old) is not None and constant(old) == constant(event.value))
    is_backbone = event.name == "out_channels" and _BACKBONE.fullmatch(at.to(event.at.node.value).code)
    is_built = (isinstance(event.owner, Part) and not is_backbone) or (old is not None and not is_same)
    is_copied = getattr(at.assigned and at.assigned.node, "attr", "") == event.name
    if is_built and not is_copied and not judge.it.reads.ask(reads.file_matches, at.file.path, _REPLACES_WEIGHTS):
        name = quoted(at.to(event.at.node.value), "the layer")
        message = f"Assigning `{event.name}` does not resize the weights of {name}. Replace it with a new layer."
        yield Report(WARNING, message, at, raises=False)
