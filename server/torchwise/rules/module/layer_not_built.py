"""A layer's class is used where a built layer belongs.

`nn.ReLU(x)` or `nn.CrossEntropyLoss(scores, labels)` builds a layer with tensors for options, and computes nothing.
`nn.Sequential(nn.ReLU)`, a function such as `F.relu`, or a list that is not unpacked raises `is not a Module
subclass`, and `Net.parameters()` misses its `self`.

## Bad

```python
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.ReLU)
```

## Good

```python
from torch import nn

model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
```

## Fix

Build the layer and then call it, or unpack the list with `*`. A fix is offered where the layer needs no options.
Unpacking is safe; the others are not marked so, as the layer may have been meant to get some.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.calls import Call
from torchwise.engine.classes import AnyClass, NativeClass
from torchwise.engine.events import AttributeRead, Constructed
from torchwise.engine.functions import Function
from torchwise.engine.instances import Instance
from torchwise.engine.modules import External
from torchwise.engine.place import Place
from torchwise.engine.sequences import Ordered
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value
from torchwise.library import table
from torchwise.library.hints import hint
from torchwise.library.nn.containers import SEQUENTIAL
from torchwise.library.nn.members import MODULE
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, named
from torchwise.rules.surroundings import kind_of
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW514", "layer-not-built", __doc__, group="TW4")
_OF_INSTANCES = frozenset({"parameters", "named_parameters", "state_dict", "eval", "train", "cuda", "to"})
_NEVER_TENSORS = frozenset({"inplace", "size_average", "reduce", "approximate", "start_dim", "dim"})


@RULE.on(Constructed)
def _check(event: Constructed, judge: Judge) -> Iterator[Report]:
    layer, call = event.instance, event.call
    if not isinstance(layer, Instance) or layer.cls.api is None or not call.args or not layer.is_a(MODULE):
        return
    if layer.cls.api == SEQUENTIAL:
        for value in call.args:
            yield from _check_child(value, call.source(value), call)
    elif layer.cls.api == "torch.nn.ModuleList":
        given, source = call.args[0], syntax.argument(call.at, 0, "modules")
        written = source.node.elts if source and isinstance(source.node, ast.List) else []
        if source and isinstance(given, Ordered) and given.items.exact and len(written) == len(given.items.values):
            for value, node in zip(given.items.values, written, strict=True):
                yield from _check_child(value, source.to(node), None)
    elif any(_is_data(judge, value) for value in call.args):
        yield from _check_options(judge, layer, call)


@RULE.on(AttributeRead, named(*_OF_INSTANCES))
def _check_class(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    """`Net.parameters()`, where `Net()` was meant."""
    cls, at = event.owner, event.at
    if not isinstance(cls, AnyClass) or MODULE not in cls.natives:
        return
    call = at.file.parent(at.node)
    if not isinstance(call, ast.Call) or call.func is not at.node or not isinstance(at.node, ast.Attribute):
        return
    if judge.it.is_assuming and isinstance(at.node.value, ast.Attribute) and _is_a_default(cls, judge):
        return
    has_receiver = bool(call.args) and (event.name != "to" or len(call.args) > 1)
    if event.value.api and not has_receiver and not syntax.tests_around(at) and not syntax.is_probed(at):
        name = sentence(quoted(at.to(at.node.value), "this"))
        yield Report(ERROR, f"{name} is a class, but `{event.name}` needs a built module.", at)


def _is_a_default(cls: AnyClass, judge: Judge) -> bool:
    """Such a class may only stand for the module that callers pass."""
    return judge.it.reads.ask(reads.file_matches, judge.it.file.path, rf"(?m)\w *= *(?:\w+\.)*{cls.name}\s*[,)]")


def _is_data(judge: Judge, value: Value) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, Symbolic) and hint(judge.it, value).is_activation)


def _check_options(judge: Judge, layer: Instance, call: Call) -> Iterator[Report]:
    options = table.layer_options(layer.cls.name)
    if options is None or kind_of(layer) == "Identity" or syntax.is_probed(call.at):
        return
    listed = list(options)
    wrong = [
        value
        for position, value in enumerate(call.args)
        if _is_data(judge, value) and (position >= len(listed) or listed[position] in _NEVER_TENSORS)
    ]
    wrong += [
        value for value in call.args[:1] if listed[:1] == ["p"] and isinstance(value, Tensor) and value.shape.rank
    ]
    if not wrong or not isinstance(call.at.node, ast.Call):
        return
    kind, function = kind_of(layer), call.at.to(call.at.node.func)
    given = quoted(call.source(wrong[0]), "a tensor")
    message = f"This builds a `{kind}` with {given} as an option, and does not run it. Write `{kind}(...)(...)`."
    is_plain = not call.kwargs and ... not in options.values() and all(_is_data(judge, value) for value in call.args)
    fix = edits.fix("Build it, then call it", edits.suffix(function, "()") if is_plain else None, safe=False)
    yield Report(WARNING, message, call.at, fixes=[fix], is_intrinsic=True)


def _check_child(value: Value, source: Place | None, sequential: Call | None) -> Iterator[Report]:
    if source is None or syntax.is_probed(source):
        return
    name, fix = sentence(quoted(source, "this")), None
    if isinstance(value, AnyClass) and MODULE in value.natives:
        message = f"{name} is a class, but the container needs a built layer."
        options = table.layer_options(value.name) if isinstance(value, NativeClass) else None
        if options is not None and ... not in options.values():
            fix = edits.fix("Build it", edits.suffix(source, "()"), safe=False)
    elif isinstance(value, Function) or (isinstance(value, External) and table.rows(value.name)):
        message = f"{name} is a function, but the container takes only modules."
    elif isinstance(value, Ordered) and sequential is not None:
        message = f"{name} is a {value.kind}, but `Sequential` takes each layer as an argument of its own."
        is_atom = isinstance(source.node, ast.Name | ast.Attribute | ast.List | ast.ListComp | ast.Call)
        fix = edits.fix("Unpack it", [Edit(edits.start(source), "*")] if is_atom else None, safe=True)
    else:
        return
    yield Report(ERROR, message, source, fixes=[fix])
