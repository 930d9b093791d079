"""A module's layer, parameter or buffer is read under a name that it does not have, or without `self.`.

The message suggests the attribute that was most likely meant, and notices a misspelt `__init__`, which never runs.
A name that any file of the project assigns as an attribute is not reported.

torch's own layers have no `device`, `fit` or `predict`, and containers and activations have no `weight`. A new `fc`
on a VGG, or a new `classifier` on a ResNet, replaces nothing, and is a warning. Reading the old one raises. torch's
optimizers have no `to`, `cuda` or `cpu`.

## Bad

```python
import torch
from torch import nn

class Whiten(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, x):
        return x - centre

print(Whiten()(torch.ones(4)))
```

## Good

```python
import torch
from torch import nn

class Whiten(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, x):
        return x - self.centre

print(Whiten()(torch.ones(4)))
```

## Fix

Add `self.`, which is safe, or use the suggested name, which is a guess and so is not marked safe.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import AttributeRead, AttributeStored, NameMissing
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library.api import names
from torchwise.library.nn import members
from torchwise.library.nn.members import MODULE
from torchwise.library.optim import OPTIMIZER
from torchwise.library.others.classifiers import HEADS, design_of
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.rules import edits, surroundings, syntax
from torchwise.rules.finding import Edit
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import as_module, is_users, kind_of, mentions, own_module, running_module

RULE = Rule("TW512", "missing-member", __doc__)
_DEFINED = r"\.{name}\b[\w., ]*{assigned}|[\"']{name}[\"']|(?m:^\s*(?:def +)?{name}\b\s*[:=(])"
_OF_OTHER_LIBRARIES = {
    "device": "Ask one of its parameters.",
    "fit": "torch leaves the training loop to you.",
    "predict": "Call the module itself.",
    "summary": "Print the module.",
}
_WEIGHTLESS = re.compile(
    r"torch\.nn\.(?:Sequential|ModuleList|ReLU|Tanh|Sigmoid|Dropout|Flatten|\w*Pool\dd|LSTM|GRU|RNN)"
)
_CONVERTED = r"\b(?:script|trace|compile|symbolic_trace)\("
"""These give a module more attributes, but are analysed as if they returned it as it was."""
_DYNAMIC = r"setattr\(|\bexec\(|__dict__|_modules\[|(?:add_module|register_\w+)\(\s*(?![\"']\w+[\"']\s*,)"


@RULE.on(NameMissing)
def _check_name(event: NameMissing, judge: Judge) -> Iterator[Report]:
    it, name, at = judge.it, event.name, event.at
    module, this = running_module(it.frame), surroundings.receiver_name(it.frame)
    if module is None or name not in module.fields or it.frame.function is None or not is_users(at):
        return
    it.reads.ask(reads.global_digest, at.file.path, name)
    bindings = at.file.bindings
    is_local = any(
        isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)
        for node in ast.walk(it.frame.function.node)
    )
    is_nested = not any(getattr(it.frame.function.owner, "node", None) is node for node in at.file.tree.body)
    if (
        is_local
        or is_nested
        or bindings.slice(name)
        or bindings.stars
        or name in bindings.rebound
        or syntax.is_probed(at)
    ):
        return
    fix = edits.fix(f"Read it through `{this}`", [Edit(edits.start(at), f"{this}.")], safe=True)
    message = f"`{name}` is an attribute of the module, not a variable. Did you mean `{this}.{name}`?"
    yield Report(ERROR, message, at, fixes=[fix], is_intrinsic=True)


@RULE.on(AttributeRead, lambda topic: topic.subject is Instance and not names.has(MODULE, topic.name))
def _check_attribute(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    module, name, at, it = own_module(event.owner), event.name, event.at, judge.it
    if module is None or name in module.fields or name.startswith("_"):
        return
    cls = module.cls
    if not isinstance(cls, Class) or cls.is_opaque or cls.natives != (MODULE,) or not is_users(at):
        return
    if cls.lookup(it, name) or cls.lookup(it, "__getattr__"):
        return
    constructor = _misspelt_constructor(it, cls)
    if constructor is not None and name in at.file.stored_attributes(constructor):
        if any(name in stored for method, stored in cls.stores(it) if method != constructor.name):
            return
        if not syntax.is_probed(at) and not mentions(it, at, rf"\.{constructor.name}\(\s*(?!\))"):
            yield _never_constructed(module, at, cls.at.to(constructor))
        return
    if any(name in stored for _, stored in cls.stores(it)) or syntax.is_probed(at):
        return
    meant = names.closest(name, names.attributes(MODULE).union(known for known, _ in module.attributes()))
    is_abstract = module.stand_in is not None or OPEN in module.fields
    if meant is not None and (name == "module" or name.startswith(f"{meant}_")):
        meant = None  # a wrapper's `module`, or the `weight_g` of a reparametrisation, is no typo
    if meant is None and (is_abstract or syntax.tests_around(at) or mentions(it, at, _CONVERTED)):
        return
    if _may_be_set(it, cls, at, name):
        return
    meant = None if meant and _has_other_job(module, meant, at) else meant
    message = f"`{kind_of(module)}` has no attribute `{name}`." + (f" Did you mean `{meant}`?" if meant else "")
    fix = edits.fix(f"Use `{meant}`", edits.rename(at, meant), safe=False) if meant else None
    yield Report(ERROR, message, at, [(cls.at, "Its class never sets it")], [fix])


def _has_other_job(module: Instance, name: str, at: Place) -> bool:
    """A layer with weights that this function already uses is seldom meant a second time."""
    layer, function = as_module(module.fields.get(name)), syntax.function_around(at)
    is_used = function is not None and re.search(rf"\.{name}\b(?!{ASSIGNED})", function.text) is not None
    return layer is not None and is_used and bool(members.parameters(layer))


@RULE.on(AttributeRead, lambda topic: topic.subject is Instance and topic.name in _OF_OTHER_LIBRARIES)
def _check_stock_layer(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    module, name, at = as_module(event.owner), event.name, event.at
    if (
        module is None
        or not str(module.cls.api).startswith("torch.nn.")
        or OPEN in module.fields
        or name in module.fields
    ):
        return
    if kind_of(module).endswith("Dict") or mentions(judge.it, at, rf"\bModule\.{name}{ASSIGNED}"):
        return
    if not syntax.is_probed(at) and not judge.it.splits and not judge.it.is_conditional:
        yield Report(ERROR, f"A `{kind_of(module)}` has no `{name}`. {_OF_OTHER_LIBRARIES[name]}", at)


@RULE.on(AttributeRead, lambda topic: topic.subject is Instance and topic.name in ("to", "cuda", "cpu"))
def _check_optimizer(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    owner, it = event.owner, judge.it
    if not isinstance(owner, Instance) or not owner.cls.api or not owner.is_a(OPTIMIZER) or event.name in owner.fields:
        return
    is_sure = not (it.splits or it.is_sifting or syntax.is_probed(event.at))
    if is_sure and not mentions(it, event.at, rf"\.{event.name}{ASSIGNED}"):
        yield Report(
            ERROR, f"An optimizer has no `{event.name}`. Its state is made where its parameters are.", event.at
        )


@RULE.on(AttributeRead, lambda topic: topic.subject is Instance and topic.name == "weight")
def _check_weight(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    module, it = as_module(event.owner), judge.it
    if (
        module is None
        or OPEN in module.fields
        or "weight" in module.fields
        or not _WEIGHTLESS.fullmatch(module.cls.name)
    ):
        return
    if not (it.splits or it.is_conditional or it.is_sifting or it.is_assuming or syntax.is_probed(event.at)):
        message = f"A `{kind_of(module)}` has no `weight` of its own."
        yield Report(ERROR, message, event.at, [(module.at, "It is built here")])


def _may_be_set(it: Interpreter, cls: Class, at: Place, name: str) -> bool:
    if mentions(it, cls.at, _DEFINED.format(assigned=ASSIGNED, name=re.escape(name))):
        return True
    files = {at.file.path, *(base.at.file.path for base in cls.mro if isinstance(base, Class))}
    return any(it.reads.ask(reads.file_matches, path, _DYNAMIC) for path in files)


def _misspelt_constructor(it: Interpreter, cls: Class) -> ast.FunctionDef | None:
    methods = [node for node in cls.node.body if isinstance(node, ast.FunctionDef)]
    if any(method.name == "__init__" for method in methods):
        return None
    found = next((method for method in methods if re.fullmatch(r"_+(?i:init|int|inti|innit|nit)_*", method.name)), None)
    if found is not None:
        it.reads.unit(cls.at.file, found.lineno)
    return found if found is not None and "super" in cls.at.to(found).text else None


def _never_constructed(module: Instance, at: Place, method: Place) -> Report:
    assert isinstance(method.node, ast.FunctionDef)
    wrong = method.node.name
    message = f"`{kind_of(module)}` has no `__init__`, so the attributes that `{wrong}` sets are never made."
    fix = edits.fix("Rename it to `__init__`", edits.rename_method(method, "__init__"), safe=False)
    return Report(ERROR, message, at, [(method, "Did you mean `__init__`?")], [fix], method, is_intrinsic=True)


@RULE.on(AttributeStored)
def _check_head(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    """Assigning to a name that a classifier does not use adds a layer, and replaces none."""
    design, layer, at = design_of(event.owner), as_module(event.value), event.at
    if design is None or layer is None or event.name not in HEADS or event.name == design.head:
        return
    if judge.it.splits or syntax.tests_around(at) or syntax.is_probed(at) or not members.parameters(layer):
        return
    if not mentions(
        judge.it, at, rf"(?:(?<!\bself)\.|{re.escape(at.code.removesuffix(event.name))}){event.name}\b(?!{ASSIGNED})"
    ):
        message = f"`{design.name}` has no `{event.name}`, so this layer never runs. Its last layer is `{design.head}`."
        yield Report(WARNING, message, at, raises=False)


@RULE.on(AttributeRead, lambda topic: topic.subject is Instance and topic.name in HEADS)
def _check_head_read(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    design, network, it = design_of(event.owner), as_module(event.owner), judge.it
    if design is None or network is None or event.name in (design.head, *network.fields) or OPEN in network.fields:
        return
    if not (it.splits or it.is_conditional or it.is_dispatching or syntax.is_probed(event.at)):
        message = f"`{design.name}` has no `{event.name}`. Its last layer is `{design.head}`."
        yield Report(ERROR, message, event.at, [(network.at, "It is built here")])
