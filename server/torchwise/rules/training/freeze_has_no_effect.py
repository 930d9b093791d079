"""An assignment that is meant to freeze weights, or to change a module's mode, does not.

`requires_grad` belongs to tensors. Set on a module it only makes a new attribute, and so do `trainable` and the
misspelt `require_grad`. Set on `parameter.data`, or on a tensor from `state_dict()`, it changes a detached alias.
`module.training = False` leaves the module's children in training mode. Nothing raises, and the weights go on
changing. An attribute that the program reads itself is not reported. It is only information where the tensor has
the wanted flag anyway.

## Bad

```python
import torch

backbone = torch.nn.Linear(4, 6)
backbone.requires_grad = False
```

## Good

```python
import torch

backbone = torch.nn.Linear(4, 6)
backbone.requires_grad_(False)
```

## Fix

Use `requires_grad_()` or `train()` on the module, or set the flag on the parameter itself. These are not marked
safe, because they change what is trained.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import AttributeRead, AttributeStored, Called
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import constant
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Unknown, Value
from torchwise.library.events import Finished
from torchwise.library.nn import members
from torchwise.library.others.classifiers import NETWORK
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.rules import edits, syntax
from torchwise.rules.autograd.modes import is_already_so
from torchwise.rules.finding import Fix
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule, named
from torchwise.rules.training.layers import mode_dependent
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW610", "freeze-has-no-effect", __doc__)
_MISSPELT = frozenset({"require_grad", "required_grad", "requires_grads", "require_grads", "requiresgrad"})
_NAMES = _MISSPELT | {"requires_grad", "requires_grad_", "trainable", "training"}
_PARTS = frozenset({"features", "classifier", "fc", "conv1", "bn1", "layer1", "layer2", "layer3", "layer4"})
_FREEZES_NOTHING = "only sets an attribute on the module, and freezes nothing"
_HARMLESS = "harmless attribute"


def _network_parts(judge: Judge) -> set[Value]:
    """Values that are known only to be modules of a torchvision network."""
    return judge.recall((RULE, "parts"), set[Value])


def _has_own_use(judge: Judge, module: Instance, name: str) -> bool:
    """Whether the file of one of its classes reads an attribute of that name from `self`."""
    pattern = rf"\bself\.{name}\b(?!{ASSIGNED})"
    classes = (cls for cls in module.cls.mro if isinstance(cls, Class))
    return module.cls.is_opaque or any(
        judge.it.reads.ask(reads.file_matches, cls.at.file.path, pattern) for cls in classes
    )


def _is_frozen(module: Instance) -> bool:
    return all(tensor.grad.requires is False for tensor in members.parameters(module))


def _on_module(event: AttributeStored, module: Instance, judge: Judge) -> tuple[str, Fix | None] | None:
    is_own = judge.it.frame.receiver is module
    if event.name == "training":
        inner = [layer for layer in mode_dependent(judge, module) if layer is not module]
        if is_own or not inner or constant(event.value) is not False or judge.it.loops:
            return None
        return "leaves the layers inside it in training mode", edits.store_as_call(event.at, "train")
    if is_own or constant(event.value) is True or _has_own_use(judge, module, event.name):
        return None
    if _is_frozen(module):
        return None
    return _FREEZES_NOTHING, edits.store_as_call(event.at, "requires_grad_")


def _is_unseen_module(event: AttributeStored, judge: Judge) -> bool:
    """A part of a torchvision network, or what the function treats as only a module allows and freezes no other way."""
    if event.owner in _network_parts(judge):
        return True
    around, name = syntax.function_around(event.at), re.escape(event.at.text.rpartition(".")[0])
    if around is None or not isinstance(event.owner, Symbolic | Unknown) or around.text.count("requires_grad") > 1:
        return False
    return re.search(rf"(?<![\w.]){name}(?:\.(?:eval\(\)|load_state_dict\()|: [\w.]*Module\b)", around.text) is not None


def _is_from_state_dict(tensor: Tensor) -> bool:
    """The values of a state dict are placed at the expression that takes them out."""
    node = tensor.at.node
    taker = node.func if isinstance(node, ast.Call) else node
    if not isinstance(taker, ast.Attribute | ast.Subscript):
        return False
    return not tensor.is_parameter and tensor.at.to(taker.value).text.endswith(".state_dict()")


def _is_parameter(value: Value) -> bool:
    if isinstance(value, Symbolic):
        source = value.parent.parent if value.step == "unpack" and value.parent else value.parent
        return source is not None and syntax.last_name(source.at) in ("parameters", "named_parameters")
    return isinstance(value, Tensor)


def _on_tensor(event: AttributeStored, owner: Place) -> tuple[str, Fix | None] | None:
    if event.name == "requires_grad_":
        return "replaces a method instead of calling it", edits.store_as_call(event.at, "requires_grad_")
    if event.name in _MISSPELT or (event.name == "trainable" and constant(event.value) is False):
        fix = edits.fix("Set `requires_grad`", edits.rename(event.at, "requires_grad"), safe=False)
        return "sets an attribute that torch never reads", fix
    if event.name != "requires_grad" or not isinstance(event.owner, Tensor):
        return None
    if isinstance(owner.node, ast.Attribute) and owner.node.attr == "data":
        changes = edits.replace(owner, owner.to(owner.node.value).text)
        return "changes a detached alias, not the tensor itself", edits.fix("Drop `.data`", changes, safe=False)
    if _is_from_state_dict(event.owner):
        return "changes a detached tensor from `state_dict()`, not the parameter", None
    return None


@RULE.on(AttributeStored)
def _check(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    if event.name not in _NAMES or not isinstance(event.at.node, ast.Attribute):
        return
    owner, found = event.owner, None
    if isinstance(owner, Instance) and members.is_module(owner):
        found = _on_module(event, owner, judge)
    elif event.name == "requires_grad" and constant(event.value) is False and _is_unseen_module(event, judge):
        found = _FREEZES_NOTHING, edits.store_as_call(event.at, "requires_grad_")
    elif _is_parameter(owner):
        found = _on_tensor(event, event.at.to(event.at.node.value))
    if found is not None:
        judge.recall(RULE, dict[tuple[Value, str], Place])[owner, event.name] = event.at
        message = f"{sentence('assigning ' + quoted(event.at, f'`{event.name}`'))} {found[0]}."
        unless = [(_HARMLESS, event.at)]
        is_detached = isinstance(owner, Tensor) and _is_from_state_dict(owner)
        severity = INFORMATION if is_already_so(event) and not is_detached else WARNING
        yield Report(severity, message, event.at, fixes=[found[1]], raises=False, is_intrinsic=True, unless=unless)


@RULE.on(AttributeRead, named(*_PARTS, *_NAMES))
def _read(event: AttributeRead, judge: Judge) -> None:
    if event.name in _PARTS and isinstance(event.owner, Instance) and event.owner.is_a(NETWORK):
        _network_parts(judge).add(event.value)
    elif event.name in _NAMES and event.name != "training":
        store = judge.recall(RULE, dict[tuple[Value, str], Place]).get((event.owner, event.name))
        is_tested = not isinstance(event.at.statement.node, ast.Expr)
        if store is not None and is_tested and (event.name != "requires_grad" or members.is_module(event.owner)):
            judge.evidence.add((_HARMLESS, store))


@RULE.on(Called, named("eval", "train"))
def _mode_set_properly(event: Called, judge: Judge) -> None:
    module = getattr(event.callee, "receiver", None)
    if module and (store := judge.recall(RULE, dict[tuple[Value, str], Place]).get((module, "training"))):
        judge.evidence.add((_HARMLESS, store))


@RULE.on(Finished)
def _frozen_later(event: Finished, judge: Judge) -> None:
    for (owner, name), store in judge.recall(RULE, dict[tuple[Value, str], Place]).items():
        if name != "training" and isinstance(owner, Instance) and _is_frozen(owner):
            judge.evidence.add((_HARMLESS, store))
