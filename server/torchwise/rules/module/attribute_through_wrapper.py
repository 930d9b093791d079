"""A model's own attribute or method is looked up on its `DataParallel` or `DistributedDataParallel` wrapper.

The wrapper forwards calls, but not attributes. Reading one raises `AttributeError`, and assigning a layer adds it to
the wrapper and leaves the model as it was. If it is wrapped only on some machines, the code breaks only there.

## Bad

```python
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 2)

model = nn.DataParallel(Net())
print(model.head.weight)
```

## Good

```python
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 2)

model = nn.DataParallel(Net())
print(model.module.head.weight)
```

## Fix

Go through `.module`, or through `getattr(model, "module", model)` where the model is not always wrapped. It is not
marked safe, because a method called that way runs on one device.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, AttributeStored
from torchwise.engine.instances import Instance
from torchwise.engine.place import Place
from torchwise.engine.values import Choice, Value
from torchwise.library.api import names
from torchwise.library.nn.parallel import DISTRIBUTED, PARALLEL
from torchwise.library.others.classifiers import design_of
from torchwise.project.assignments import ASSIGNED, assignment
from torchwise.project.bindings import dotted_name
from torchwise.rules import edits, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, WARNING, Judge, Report, Rule, about
from torchwise.rules.surroundings import as_module, kind_of, mentions
from torchwise.rules.wording import quoted, sentence

RULE = Rule("TW511", "attribute-through-wrapper", __doc__)


def _wrapper(value: Value) -> Instance | None:
    if isinstance(value, Choice):
        return next(filter(None, map(_wrapper, value.options())), None)
    return value if isinstance(value, Instance) and value.cls.api in (PARALLEL, DISTRIBUTED) else None


def _asks_about(test: str, model: Place | None) -> bool:
    """Whether a test may tell if the model is wrapped: `isinstance(model, Shared)`, or `is_parallel(model)`."""
    return model is not None and re.search(rf"\w\({re.escape(model.code)}[,)]", test) is not None


def _taken_off(event: AttributeRead) -> Iterator[Instance]:
    """The wrappers that `model = model.module` removes, under a test of the model or the one that put them on."""
    statement, owner = assignment(event.at.statement.node), _owner(event.at)
    if owner is None or statement is None or dotted_name(statement.target) != owner.text:
        return
    tests = set(syntax.conditions_around(event.at))
    is_asked = any(_asks_about(test, owner) for test in tests)
    for wrapper in map(_wrapper, event.owner.options() if isinstance(event.owner, Choice) else [event.owner]):
        if wrapper is not None and (is_asked or tests.intersection(syntax.conditions_around(wrapper.at))):
            yield wrapper


def _bare_name(event: AttributeRead) -> str | None:
    """The variable in `bare = model.module`, where a test stands for whether the model is wrapped."""
    target = next(filter(None, (part.assigned_to for part in (event.at, *syntax.ancestors(event.at)))), None)
    tests, owner = syntax.conditions_around(event.at), _owner(event.at)
    is_tested = any(isinstance(event.owner, Choice) or _asks_about(test, owner) for test in tests)
    return target.code if target and is_tested and event.at.code != f"{target.code}.module" else None


def _bare_names(judge: Judge, wrapper: Instance) -> set[str | None]:
    return judge.recall((RULE, wrapper), set[str | None])


@RULE.on(AttributeRead, about(Instance, Choice))
def _check_read(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    wrapper, name = _wrapper(event.owner), event.name
    if wrapper is not None and name == "module":
        judge.recall(RULE, set[Instance]).update(_taken_off(event))
        _bare_names(judge, wrapper).add(_bare_name(event))
    if wrapper is None or wrapper in judge.recall(RULE, set[Instance]) and wrapper is not event.owner:
        return
    if wrapper is not event.owner and (owner := _owner(event.at)) and owner.code in _bare_names(judge, wrapper):
        return
    if name in wrapper.fields or name.startswith("_") or names.has(wrapper.cls.name, name):
        return
    is_set_on_wrapper = rf"(?<!\bself)\.{name}{ASSIGNED}|[\"']{name}[\"']"
    is_head = wrapper is event.owner and getattr(design_of(wrapper.fields.get("module", wrapper)), "head", "") == name
    if _is_unwrapped_nearby(event.at) or (not is_head and mentions(judge.it, event.at, is_set_on_wrapper)):
        return
    is_certain = wrapper is event.owner and not syntax.tests_around(wrapper.at)
    if (wrapper is not event.owner or judge.it.frame.loops) and syntax.tests_around(event.at):
        return
    if any(_asks_about(test, _owner(event.at)) for test in syntax.conditions_around(event.at)):
        return
    verb = "is" if is_certain else "may be"
    message = f"{_subject(event.at)} {verb} a `{kind_of(wrapper)}`, which does not pass `{name}` on to the model in it."
    notes = [(wrapper.at, "It is wrapped here")]
    yield Report(ERROR if is_certain else WARNING, message, event.at, notes, [_unwrap(event.at, is_certain)])


@RULE.on(AttributeStored)
def _check_store(event: AttributeStored, judge: Judge) -> Iterator[Report]:
    wrapper = _wrapper(event.owner)
    if wrapper is None or wrapper is not event.owner or event.name == "module" or not as_module(event.value):
        return
    inner = as_module(wrapper.fields.get("module"))
    if inner is None or event.name not in inner.fields or _is_unwrapped_nearby(event.at):
        return
    message = f"{_subject(event.at)} is a `{kind_of(wrapper)}`, so the model in it keeps its old `{event.name}`."
    fix = _unwrap(event.at, not syntax.tests_around(wrapper.at))
    yield Report(WARNING, message, event.at, [(wrapper.at, "It is wrapped here")], [fix], raises=False)


def _is_unwrapped_nearby(at: Place) -> bool:
    choices = [outer for outer in syntax.ancestors(at) if isinstance(outer.node, ast.If | ast.IfExp)]
    return syntax.is_probed(at) or any(".module" in choice.text for choice in choices[:1]) or _is_past_exit(at)


def _is_past_exit(at: Place) -> bool:
    """Whether an earlier `if` tests the model, goes through `.module` and leaves, so that this is its `else`."""
    owner = _owner(at)
    statements = (outer for outer in (at, *syntax.ancestors(at)) if isinstance(outer.node, ast.stmt))
    beside = (node for statement in statements for node in statement.block)
    above = (node for node in beside if isinstance(node, ast.If) and at.to(node).span.end_line < at.span.line)
    exits = (node for node in above if isinstance(node.body[-1], ast.Return | ast.Continue | ast.Break))
    return owner is not None and any(
        f"{owner.code}.module" in at.to(node).code
        and any(_asks_about(test.code, owner) for test in syntax.spelled_out(at.to(node.test)))
        for node in exits
    )


def _owner(at: Place) -> Place | None:
    return at.to(at.node.value) if isinstance(at.node, ast.Attribute) else None


def _subject(at: Place) -> str:
    return sentence(quoted(_owner(at), "this model"))


def _unwrap(at: Place, is_certain: bool) -> Fix | None:
    owner = _owner(at)
    if owner is None or is_certain:
        return edits.fix("Go through `.module`", edits.suffix(owner, ".module"), safe=False)
    text = f'getattr({owner.text}, "module", {owner.text})'
    return edits.fix("Unwrap it first", edits.replace(owner, text), safe=False) if dotted_name(owner.node) else None
