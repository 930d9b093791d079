"""A term of the loss has lost its graph, so it trains nothing.

`torch.tensor(...)`, `.item()`, NumPy and `argmax` give values that autograd cannot follow. If the rest of the loss
still has a graph, or `requires_grad` is set again afterwards, backward runs without an error, and that term has no
effect on the weights. `detach()` and `no_grad` are taken to be deliberate.

## Bad

```python
import torch

w = torch.randn(3, requires_grad=True)
penalty = torch.tensor([w.abs().sum(), w.max()]).mean()
(w.sum() + penalty).backward()
```

## Good

```python
import torch

w = torch.randn(3, requires_grad=True)
penalty = torch.stack([w.abs().sum(), w.max()]).mean()
(w.sum() + penalty).backward()
```

## Fix

Use `torch.stack`, or drop the `.item()`. It is not marked safe, because the term starts to train.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.library.events import Backward
from torchwise.library.facts.graph import Cut, Node
from torchwise.rules import edits
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule

RULE = Rule("TW206", "graph-cut", __doc__)
_BY_ACCIDENT = ("item", "tolist", "float", "torch.tensor", "torch.Tensor", "torch.FloatTensor", "Variable")


def cut_name(cut: Cut) -> str:
    return cut.name if " " in cut.name else f"`{cut.name}`"


def mend(cut: Cut) -> Fix | None:
    at, node = cut.at, cut.at.node
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    if cut.name == "item":
        removal = Edit(edits.between(edits.end(at.to(node.func.value)), edits.end(at)), "")
        return edits.fix("Keep the tensor", [removal] if at.file.text(removal.span) == ".item()" else None, safe=False)
    if cut.name.startswith("torch.") and len(node.args) == 1:
        data = at.to(node.args[0])
        text = (
            f"{at.to(node.func.value).text}.stack({data.text})"
            if cut.is_of_list
            else f"({data.text})"
            if isinstance(data.node, ast.BinOp)
            else data.text
        )
        return edits.fix(
            "Use `stack`, which keeps the graph" if cut.is_of_list else "Keep the tensor",
            edits.replace(at, text),
            safe=False,
        )
    return None


def _terms(root: Node) -> Iterator[Node]:
    """The nodes that add the loss together."""
    seen, pending = {root}, [root]
    while pending:
        node = pending.pop()
        yield node
        parents = [parent for parent in node.parents if parent not in seen] if node.is_additive else []
        seen.update(parents)
        pending += parents


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    root = event.root.grad.node
    if root is None or event.call is None or not event.is_whole:
        return
    leaves = [node for node, _ in event.nodes if not node.parents]
    restarted = (
        leaves
        if all(node.leaf and node.lost and not getattr(node.leaf, "is_parameter", False) for node in leaves)
        else []
    )
    for node in (*_terms(root), *restarted):
        cut, is_restart = node.lost, node in restarted
        if cut is None or (node.leaf and not is_restart and node.leaf.shape.count != 1):  # type: ignore[attr-defined]
            continue
        is_loss_itself = (
            is_restart
            and any(node is term for term in _terms(root))
            and event.root.shape.rank == 0 == node.leaf.shape.rank
        )  # type: ignore[union-attr]
        if (
            cut.name in _BY_ACCIDENT[:-1]
            or is_loss_itself
            or (is_restart and not cut.is_deliberate and cut.name != "Variable")
        ):
            effect = "no weight gets a gradient" if is_restart else "this term of the loss trains nothing"
            notes = [
                (node.at, "It requires grad again here, but as a new leaf" if node.leaf else "It joins the loss here"),
                (event.at, "Backward runs here"),
            ]
            yield Report(
                WARNING,
                f"{cut_name(cut)} cuts the graph on the way to the loss, so {effect}.",
                cut.at,
                notes,
                [mend(cut)],
                raises=False,
            )
