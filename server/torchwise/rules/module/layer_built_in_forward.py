"""A layer with weights, a parameter or a dropout layer is built inside `forward`.

Each call builds it anew. Its weights are random again every time and no optimizer holds them. It also starts in
training mode, so dropout stays on after `model.eval()`.

Layers without state, such as `nn.ReLU()`, are not reported. Neither are layers whose weights the code sets itself,
nor layers that are built once on first use.

## Bad

```python
from torch import nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return nn.Linear(8, 2).to(x.device)(x)
```

## Good

```python
from torch import nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 2)

    def forward(self, x):
        return self.linear(x)
```

## Fix

Build it in `__init__`. The fix is offered where the arguments mean the same there. It is not marked safe, because
the layer starts to train and checkpoints saved before lack its keys.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, AttributeStored, Called, Constructed
from torchwise.engine.functions import Frame, Function
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import Const
from torchwise.engine.values import leaves
from torchwise.library.events import ModuleRan
from torchwise.library.nn import members
from torchwise.library.nn.stack import module_calls
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.project.assignments import assignment
from torchwise.rules import edits, statements, surroundings, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import WARNING, Judge, Report, Rule, about, to_api
from torchwise.rules.surroundings import as_module, kind_of, method_name, running_module

RULE = Rule("TW503", "layer-built-in-forward", __doc__, group="TW1")
_MOVES = frozenset({"to", "cuda", "cpu", "float", "double", "half", "type"})
_RANDOM = re.compile(r"(?:\w+\.)?(?:randn?|empty|(?:Float)?Tensor)\(")
_TRAINS_ITSELF = re.compile(r"optim|backward|\bgrad\b")
_REPEATS = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp, ast.DictComp)


def _fresh(judge: Judge) -> dict[Instance, Frame]:
    """Layers built during a `forward` that the code has not configured since, with the frame that built each."""
    return judge.recall(RULE, dict)


@RULE.on(Constructed)
def _note_layer(event: Constructed, judge: Judge) -> None:
    it, layer = judge.it, as_module(event.instance)
    if layer is None or method_name(it.frame) == "__init__":
        return
    for depth, frame in enumerate(it.frames):
        if method_name(frame) == "forward" and running_module(frame):
            if not any(method_name(inner) == "__init__" for inner in it.frames[depth:]):
                _fresh(judge)[layer] = it.frame
            return


@RULE.on(AttributeRead, about(Instance))
def _note_read(event: AttributeRead, judge: Judge) -> None:
    if isinstance(event.owner, Instance) and event.name not in _MOVES and judge.it.frame.receiver is not event.owner:
        _fresh(judge).pop(event.owner, None)


@RULE.on(AttributeStored)
def _note_store(event: AttributeStored, judge: Judge) -> None:
    fresh = _fresh(judge)
    if not fresh:
        return
    if isinstance(event.owner, Instance):
        fresh.pop(event.owner, None)
    is_first_use = syntax.tests_around(event.at) or method_name(judge.it.frame) != "forward"
    if isinstance(event.value, Instance) and is_first_use:
        for layer in members.modules(event.value):
            fresh.pop(layer, None)


@RULE.on(ModuleRan)
def _check(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    layer, it = event.module, judge.it
    frame = _fresh(judge).pop(layer, None)
    if frame is None or frame not in it.frames or OPEN in layer.fields or not surroundings.is_users(layer.at):
        return
    if layer.cls.api == "torch.nn.Sequential":
        return  # its children have been judged, and may be old ones
    if _is_built_on_first_use(layer, frame):
        return
    kind = kind_of(layer)
    if any(weight.grad.requires and weight.born > layer.born for weight in members.parameters(layer)):
        if any(keyword.arg == "_weight" for keyword in getattr(layer.at.node, "keywords", ())):
            return
        problem = "it gets new weights on every call, and they are never trained"
    elif layer.cls.api and "Dropout" in kind and _drops_in_evaluation(layer, frame):
        problem = "it is always in training mode and goes on dropping after `eval()`"
    else:
        return
    message = f"This `{kind}` is built anew by each `forward`, so {problem}."
    whole = next((outer for outer, _ in module_calls(it) if outer in _fresh(judge)), layer)
    notes = [(event.call.at, "It is used here")]
    fix = _build_once(it, whole, frame)
    yield Report(WARNING, message, layer.at, notes, [fix], whole.at, raises=False, is_intrinsic=True)


def _is_built_on_first_use(layer: Instance, frame: Frame) -> bool:
    """Whether a branch or a helper has put it into one of the module's containers."""
    if method_name(frame) == "forward" and not syntax.tests_around(layer.at):
        return False
    module = running_module(frame)
    held = [leaf for _, value in module.attributes() for leaf in leaves(value)] if module else []
    return any(isinstance(leaf, Instance) and layer in members.modules(leaf) for leaf in held)


@RULE.on(Called, to_api("torch.nn.Parameter"))
def _check_parameter(event: Called, judge: Judge) -> Iterator[Report]:
    frame, at = judge.it.frame, event.call.at
    if method_name(frame) != "forward" or not running_module(frame):
        return
    if not isinstance(event.result, Tensor) or not event.result.grad.requires or not surroundings.is_users(at):
        return
    data = syntax.argument(at, 0, "data")
    if (
        data is None
        or not _RANDOM.match(syntax.written_as(data).code)
        or syntax.tests_around(at)
        or frame.function is None
    ):
        return
    if not _TRAINS_ITSELF.search(ast.unparse(frame.function.node)):
        message = "This `Parameter` is made anew by each `forward`, so it is random on every call and never trained."
        yield Report(WARNING, message, at, raises=False, is_intrinsic=True)


def _drops_in_evaluation(layer: Instance, frame: Frame) -> bool:
    rate = layer.fields.get("p")
    if isinstance(rate, Const) and not rate.value:
        return False
    return frame.function is not None and "train" not in ast.unparse(frame.function.node)


def _build_once(it: Interpreter, layer: Instance, frame: Frame) -> Fix | None:
    module, this = running_module(frame), surroundings.receiver_name(frame)
    owner = frame.function.owner if frame.function else None
    constructor = owner.member(it, "__init__") if owner else None
    if module is None or this is None or not isinstance(constructor, Function):
        return None
    body = constructor.node.body
    if not isinstance(body, list) or [parameter.arg for parameter in constructor.node.args.args[:1]] != [this]:
        return None
    it.reads.unit(constructor.file, constructor.node.lineno)
    last = Place(constructor.file, body[-1])
    built = layer.at
    local = {*frame.scope.fields, *(parameter.arg for parameter in constructor.node.args.args)} - {this}
    settled = (
        constructor.file.stored_attributes(constructor.node) if isinstance(constructor.node, ast.FunctionDef) else ()
    )
    for node in ast.walk(built.node):
        if isinstance(node, ast.Name) and node.id in local:
            return None
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == this and node.attr not in settled:
            return None
    is_repeated = any(isinstance(outer.node, _REPEATS) for outer in syntax.ancestors(built))
    store = assignment(built.statement.node)
    is_stored = store is not None and any(isinstance(node, ast.Attribute) for node in store.targets)
    if "\n" in built.text or is_repeated or is_stored:
        return None
    name = _free_name(it, layer, module)
    moved = statements.insert_after(last, f"{this}.{name} = {built.text}")
    return edits.fix("Build it in `__init__`", moved and [*moved, *edits.replace(built, f"{this}.{name}")], safe=False)


def _free_name(it: Interpreter, layer: Instance, module: Instance) -> str:
    stem = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind_of(layer)).lower()
    name, count = stem, 1
    while name in module.fields or it.reads.ask(reads.file_matches, layer.at.file.path, rf"self\.{name}\b"):
        count += 1
        name = f"{stem}_{count}"
    return name
