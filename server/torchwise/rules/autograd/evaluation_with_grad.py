"""A model in eval mode runs with grad mode on, and nothing ever goes back through its graph.

`eval()` changes dropout and BatchNorm only. The graph is still recorded, which costs memory and time. Runs whose
result reaches a backward, or code that we cannot see, are not reported. A function that evaluates a model passed to
it, batch after batch, is reported unless something calls it under `no_grad()`.

## Bad

```python
import torch

model = torch.nn.Linear(4, 3).eval()
print(model(torch.randn(5, 4)).argmax(1))
```

## Good

```python
import torch

model = torch.nn.Linear(4, 3).eval()
with torch.no_grad():
    print(model(torch.randn(5, 4)).argmax(1))
```

## Fix

Put the call under `torch.no_grad()`. It is not marked safe, because code that we cannot see may want the graph.
There is no fix inside a function that does not call `eval()` itself, as training may use it too.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchwise.engine.events import Called
from torchwise.engine.heap import implies
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.engine.scalars import FALSE
from torchwise.engine.symbolic import Symbolic
from torchwise.engine.values import Value, leaves
from torchwise.library import process
from torchwise.library.events import Finished, ModuleRan
from torchwise.library.facts.graph import Node
from torchwise.library.nn.stack import module_calls
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.project.project import Project
from torchwise.rules import edits, statements, syntax
from torchwise.rules.autograd.uses import track_uses, used_nodes
from torchwise.rules.rule import INFORMATION, Judge, Report, Rule
from torchwise.rules.surroundings import mentions
from torchwise.rules.training.timeline import Kind, timeline_of
from torchwise.rules.wording import callee, sentence

RULE = Rule("TW212", "evaluation-with-grad", __doc__)
track_uses(RULE)
_GRAD_OFF = "(?:no_grad|inference_mode|set_grad_enabled)"
_HOOKS = r"\.register_forward_(?:pre_)?hook\("


@dataclass
class _Notes:
    outputs: dict[Place, list[Node]] = field(default_factory=dict)
    unseen: dict[Value, Place] = field(default_factory=dict)
    """The first run in a loop of each model that was passed in."""


@RULE.on(Called, lambda topic: not topic.api)
def _note_unseen(event: Called, judge: Judge) -> None:
    it, model, call = judge.it, event.callee, event.call
    if not isinstance(model, Symbolic) or not it.loops or not call.values() or call.at.file is not it.file:
        return
    for switch in timeline_of(judge).of(Kind.EVAL):
        is_method = switch.subject is model.parent and model.step.startswith(".")
        is_run = switch.subject is model or (is_method and _is_plain_method(it, model.step[1:]))
        if is_run and switch.subject and implies(it.path, switch.path) and process.grad_mode(it):
            judge.notes(_Notes).unseen.setdefault(switch.subject, call.at)


def _is_plain_method(it: Interpreter, name: str) -> bool:
    """The project defines it, and does not turn grad off for it."""
    guarded = rf"{_GRAD_OFF}.*\s+def {name}\(|def {name}\((?:.*\n){{1,20}}?.*with .*{_GRAD_OFF}"
    ask = it.reads.ask
    return ask(reads.project_matches, rf"def {name}\(\s*self") and not ask(reads.project_matches, guarded)


def _may_run_without_grad(project: Project, name: str) -> bool:
    """Whether a function that mentions this one, or the top level of such a file, also turns grad off."""
    for path in project.index.files_naming(name):
        file = project.readable_module(path)
        if file is not None and project.index.matches(path, _GRAD_OFF):
            for unit in file.units:
                text = "".join(file.document.lines[unit.line - 1 : unit.end_line])
                if name in text and re.search(_GRAD_OFF, text):
                    return True
    return False


def _unseen_runs(judge: Judge) -> list[Place]:
    it, runs = judge.it, list(judge.notes(_Notes).unseen.values())
    if not runs or not isinstance(it.entry, ast.FunctionDef) or timeline_of(judge).of(Kind.BACKWARD):
        return []
    if timeline_of(judge).of(Kind.STEP) or re.search("grad|volatile", it.at(it.entry).text):
        return []
    return [] if it.reads.ask(_may_run_without_grad, it.entry.name) else runs


@RULE.on(ModuleRan)
def _note(event: ModuleRan, judge: Judge) -> None:
    if event.module.fields.get("training") is FALSE and not judge.it.is_assuming and not module_calls(judge.it):
        nodes = [leaf.grad.node for leaf in leaves(event.result) if isinstance(leaf, Tensor) and leaf.grad.is_computed]
        if nodes:
            judge.notes(_Notes).outputs.setdefault(event.call.at, []).extend(filter(None, nodes))


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    unused = [at for at, nodes in judge.notes(_Notes).outputs.items() if used_nodes(judge).isdisjoint(nodes)]
    if unused and timeline_of(judge).of(Kind.BACKWARD) and mentions(judge.it, unused[0], _HOOKS):
        return  # the backward may start from what a hook has kept
    for at in (*unused, *_unseen_runs(judge)):
        statement, torch = at.statement, syntax.spelling(at, "torch")
        is_simple = torch and not hasattr(statement.node, "body")
        switches = timeline_of(judge).of(Kind.EVAL)
        is_own = syntax.function_around(at) is None or any(syntax.share_scope(at, act.at) for act in switches)
        changes = statements.enclose(statement, f"with {torch}.no_grad():") if is_simple and is_own else None
        message = (
            f"{sentence(callee(at, 'this model'))} runs in eval mode, but still records a graph that is never used."
        )
        notes = [(act.at, "Eval mode does not turn grad off") for act in switches[-1:]]
        fix = edits.fix("Run it under `no_grad()`", changes, safe=False)
        yield Report(INFORMATION, message, at, notes, [fix], raises=False)
