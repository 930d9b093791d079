"""A module's `__init__` does not call `super().__init__()`, or calls it too late.

`nn.Module.__init__` creates the tables that hold layers, parameters, buffers and hooks. Assigning a layer before it
raises `cannot assign module before Module.__init__() call`, and a module that never runs it cannot be called.

## Bad

```python
from torch import nn

class Scorer(nn.Module):
    def __init__(self):
        self.project = nn.Linear(4, 1)

scorer = Scorer()
```

## Good

```python
from torch import nn

class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(4, 1)

scorer = Scorer()
```

## Fix

Call `super().__init__()` first. It is offered where the direct base is `nn.Module` itself, as other bases may need
arguments, and is safe there.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.classes import Class
from torchwise.engine.events import AttributeStored, Called, Constructed, Invoked
from torchwise.engine.functions import Function
from torchwise.engine.instances import OPEN, Instance
from torchwise.engine.place import Place
from torchwise.engine.scalars import TRUE
from torchwise.library.events import ModuleRan
from torchwise.library.nn.members import MODULE, MODULE_CLASS
from torchwise.library.tensor import Tensor
from torchwise.project.reads import project_matches
from torchwise.rules import edits, statements
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.surroundings import as_module, kind_of, own_module

RULE = Rule("TW501", "missing-super-init", __doc__)
_ENDS = "The constructor ends"
_MIXED_IN = r"(?m)^[ \t]*class \w+\((?:[^)]*\b{0},\s*[\w.]+\s*[,)]|[^)]*,\s*(?:\w+\.)*{0}\b)"
"""A class with a second base may have run that one's constructor first."""
_READY = ("base initialised",)
_REGISTERING = frozenset(f"{MODULE}.{name}" for name in ("register_buffer", "register_parameter", "add_module"))


def _constructors(judge: Judge) -> dict[Instance, Function]:
    """The innermost `__init__` that each module has entered."""
    return judge.recall(RULE, dict)


@RULE.on(Invoked)
def _note_constructor(event: Invoked, judge: Judge) -> None:
    if getattr(event.function.node, "name", "") == "__init__" and (module := own_module(event.call.get(0))):
        _constructors(judge)[module] = event.function


@RULE.on(Called, lambda topic: topic.api.endswith(".__init__") or topic.api in _REGISTERING)
def _check_call(event: Called, judge: Judge) -> Iterator[Report]:
    api = event.callee.api or ""
    module = own_module(getattr(event.callee, "receiver", None) or event.call.get(0))
    if module is not None and api in _REGISTERING:
        yield from _report(judge, module, event.call.at, f"`{api.rpartition('.')[2]}` is called")
    elif module is not None and not _is_unbound(event.call.at):
        judge.it.heap.write(module, _READY, TRUE)


def _is_unbound(call: Place) -> bool:
    """`super(Net).__init__()`, without `self`, reaches no base."""
    owner = getattr(getattr(call.node, "func", None), "value", None)
    return isinstance(owner, ast.Call) and getattr(owner.func, "id", "") == "super" and len(owner.args) == 1


@RULE.on(AttributeStored)
def _check_store(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    is_member = as_module(event.value) or (isinstance(event.value, Tensor) and event.value.is_parameter)
    if is_member and (module := own_module(event.owner)):
        yield from _report(judge, module, event.at, f"`{event.name}` is assigned")


@RULE.on(ModuleRan)
def _check_run(event: ModuleRan, judge: Judge) -> Iterator[Report]:
    yield from _report(judge, event.module, event.call.at, "The module is called")


@RULE.on(Constructed)
def _check_built(event: Constructed, judge: Judge) -> Iterator[Report]:
    """A class that nothing here uses is judged by its constructor alone."""
    module, entry = own_module(event.instance), judge.it.entry
    if module is None or module.stand_in is None or not isinstance(entry, ast.FunctionDef):
        return
    at = Place(judge.it.file, entry)
    if all(isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in entry.body):
        return  # an outline
    if "abstractmethod" in judge.it.file.decorators(entry):
        return
    if "__init__(" not in at.text.partition("\n")[2] and isinstance(module.cls.member(judge.it, "forward"), Function):
        yield from _report(judge, module, at.to(entry.body[-1]), _ENDS)


def _report(judge: Judge, module: Instance, at: Place, what: str) -> Iterator[Report]:
    constructor = _constructors(judge).get(module)
    if constructor is None or _READY in module.fields or OPEN in module.fields or module.cls.is_opaque:
        return
    if module.cls.lookup(judge.it, "__setattr__") or judge.it.is_exhausted:
        return
    if module.stand_in is not None and judge.it.reads.ask(project_matches, _MIXED_IN.format(module.cls.name)):
        return
    del _constructors(judge)[module]
    header = Place(constructor.file, constructor.node, at.via)
    owner = constructor.owner.name if constructor.owner else kind_of(module)
    effect = "so calling the module raises" if what == _ENDS else "which raises `AttributeError`"
    message = f"{what} before `{owner}.__init__` has called `super().__init__()`, {effect}."
    notes = [(header, "This must call `super().__init__()` first")]
    yield Report(ERROR, message, at, notes, [_call_first(header, constructor.owner)], header, is_intrinsic=True)


def _call_first(header: Place, owner: Class | None) -> Fix | None:
    if owner is None or owner.mro[1:] != [MODULE_CLASS] or not isinstance(header.node, ast.FunctionDef):
        return None
    body = header.node.body[ast.get_docstring(header.node) is not None :]
    attempts = [header.to(node) for node in body if isinstance(node, ast.Expr) and "super" in header.to(node).text]
    if not body or len(attempts) > 1:
        return None
    if attempts and attempts[0].node is body[0]:
        return edits.fix("Call `super().__init__()`", edits.replace(attempts[0], "super().__init__()"), safe=True)
    changes = statements.insert_before(header.to(body[0]), "super().__init__()")
    for late in attempts:
        span = late.span
        if changes is None or late.file.document.line_text(span.line).strip() != late.text:
            return None
        above = len(late.file.document.line_text(span.line - 1))
        changes.append(Edit(span._replace(line=span.line - 1, column=above), ""))
    return edits.fix("Call `super().__init__()` first", changes, safe=True)
