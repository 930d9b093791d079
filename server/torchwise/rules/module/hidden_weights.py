"""Finds the trainable tensors that a module holds without having registered them."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from torchwise.engine.dicts import Dict
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Choice, Value, leaves
from torchwise.library.facts import graph
from torchwise.library.nn import members
from torchwise.library.tensor import Tensor
from torchwise.rules.surroundings import as_module, kind_of


@dataclass
class Hidden:
    owner: Instance
    name: str
    holder: Value
    item: Value
    weights: list[Tensor]
    at: Place
    is_single: bool = field(init=False)
    """The holder is a list or a tuple of one item, which unseen code may obscure later."""

    def __post_init__(self) -> None:
        self.is_single = isinstance(self.holder, Ordered) and self.holder.items.size == 1


def hidden_in(it: Interpreter, module: Instance) -> list[Hidden]:
    found = []
    for name, value in module.attributes():
        record = members.stored(module, name)
        if record is None or record.is_buffer or not isinstance(record.at.node, ast.Attribute):
            continue
        for holder in value.options() if isinstance(value, Choice) else [value]:
            if isinstance(holder, Ordered | Dict):
                items = [(item, _weights_of(item)) for item in leaves(holder)]
            else:
                items = [(holder, _loose_weights(it, holder))]
            found += [Hidden(module, name, holder, item, weights, record.at) for item, weights in items if weights]
    registered = set(members.parameters(module)) if found else set()
    merged = {weight.at for weight in registered}  # what stands for several of them is made where they are
    return [
        hidden
        for hidden in found
        if not all(weight in registered or (weight.at in merged and _is_merged(weight)) for weight in hidden.weights)
    ]


def _is_merged(weight: Tensor) -> bool:
    return weight.grad.node is None or weight.grad.node.leaf is not weight


def hidden_dropout_in(module: Instance) -> list[Hidden]:
    """The dropout layers in its plain containers, which have no weights but do need its mode."""
    found = []
    for name, holder in module.attributes():
        record = members.stored(module, name) if isinstance(holder, Ordered | Dict) else None
        if record is not None and isinstance(record.at.node, ast.Attribute):
            layers = filter(None, map(as_module, leaves(holder)))
            found += [Hidden(module, name, holder, layer, [], record.at) for layer in layers if _only_drops(layer)]
    return found


def _only_drops(layer: Instance) -> bool:
    return "dropout" in kind_of(layer).lower() and OPEN not in layer.fields and not members.parameters(layer)


def _weights_of(item: Value) -> list[Tensor]:
    layer = as_module(item)
    if layer is not None and OPEN not in layer.fields:
        return [weight for weight in members.parameters(layer) if weight.grad.requires]
    is_made_here = isinstance(item, Tensor) and "Parameter" in item.at.text
    return [item] if is_made_here and isinstance(item, Tensor) and item.is_parameter and item.grad.requires else []


def _loose_weights(it: Interpreter, value: Value) -> list[Tensor]:
    """The leaves behind a plain tensor that the assigning statement itself made trainable."""
    if not isinstance(value, Tensor) or value.is_parameter or not value.grad.requires or value.grad.node is None:
        return []
    statement = value.at.statement.node
    found = [node.leaf for node, _ in graph.walk(value.grad.node, it.path) if isinstance(node.leaf, Tensor)]
    is_moved = isinstance(value.at.node, ast.Call) and getattr(value.at.node.func, "attr", "") in ("to", "cuda")
    return [leaf for leaf in found if leaf.at.statement.node is statement and not (leaf.is_parameter and is_moved)]
