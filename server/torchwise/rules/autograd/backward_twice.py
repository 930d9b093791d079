"""Backward runs through a part of the graph that an earlier backward has freed.

torch raises "Trying to backward through the graph a second time". The usual causes are a generated batch that the
discriminator's loss did not detach, a recurrent state carried from one step to the next, and two losses that
share a forward pass.

## Bad

```python
import torch

cell = torch.nn.GRUCell(3, 4)
state = torch.zeros(2, 4)
for step in range(3):
    state = cell(torch.randn(2, 3), state)
    state.sum().backward()
```

## Good

```python
import torch

cell = torch.nn.GRUCell(3, 4)
state = torch.zeros(2, 4)
for step in range(3):
    state = cell(torch.randn(2, 3), state.detach())
    state.sum().backward()
```

## Fix

Detach the tensor that links the two passes, or keep the graph with `retain_graph=True`. Neither is marked safe:
the first stops gradients at that tensor, and the second lets both losses add to them.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.heap import contradict, entries, implies
from torchwise.library.autograd import Freed
from torchwise.library.events import Backward
from torchwise.library.facts.graph import Node
from torchwise.rules import edits
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.wording import callee, quoted

RULE = Rule("TW203", "backward-twice", __doc__)


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    if event.call is None or not event.is_whole:
        return
    found = [
        (node, freed, implies(judge.it.path, {**conditions, **freed.path}))
        for node, conditions in event.nodes
        for freed in entries(node, "freed")
        if not contradict(freed.path, conditions)
    ]
    if not found:
        return
    node, freed, is_certain = max(found, key=lambda item: (item[2], item[0].born))
    first, is_carried = freed.call.at, freed.call.at == event.at
    by = "the previous turn's `backward()`" if is_carried else f"the `backward()` on {judge.line(first)}"
    message = (
        f"This goes back through {callee(node.at, f'`{node.name}`')} ({judge.line(node.at)}), "
        f"whose graph {by} has freed."
    )
    notes = [(None if is_carried else first, "This frees the graph"), (node.at, "Both passes go through this")]
    retain = edits.fix(
        "Keep the graph in the first pass",
        None if is_carried else edits.set_keyword(first, "retain_graph", "True"),
        safe=False,
    )
    fixes = [_detach(event, freed, node, is_carried), retain]
    yield Report(ERROR if is_certain else WARNING, message, event.at, notes, fixes)


def _detach(event: Backward, freed: Freed, shared: Node, is_carried: bool) -> Fix | None:
    """Cut the link where the old graph enters the new pass; or, in a GAN, where it entered the first."""
    later = [node for node, _ in event.nodes if node.born > freed.time]
    links = [
        (node, source)
        for node in later
        for parent, source in node.inputs
        if parent.born < freed.time and parent.leaf is None
    ]
    if not links:
        return None
    node, source = min(links, key=lambda link: link[0].born)
    if not is_carried:
        crossing = {parent for node in later for parent, _ in node.inputs if parent.born < freed.time}
        earlier = [
            place
            for old in freed.nodes
            if old not in dict(event.nodes)
            for parent, place in old.inputs
            if parent in crossing and parent.leaf is None
        ]
        source = earlier[0] if len(earlier) == 1 else None
    return edits.fix(f"Detach {quoted(source, 'it')}", edits.suffix(source, ".detach()"), safe=False)
