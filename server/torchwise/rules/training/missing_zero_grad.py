"""An optimizer steps twice, and nothing clears the gradients in between.

`backward()` adds to `.grad`. Without `zero_grad()`, each step applies the gradients of all earlier steps again, and
training slows down or diverges with no error. Updates written by hand (`w -= rate * w.grad`) are checked too, and so
are gradients that another optimizer's loss leaves behind. A method that steps its object's optimizer is taken to be
called again, if nothing in the program could clear it. The closure of L-BFGS has to clear them itself, as one step
calls it many times. Accumulating several backward passes for one step is not reported, and a loop that only measures
the time or memory of one batch gets information.

## Bad

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    model(batch).square().mean().backward()
    optimizer.step()
```

## Good

```python
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.randn(10, 8, 4):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
```

## Fix

Clear the gradients once for each step. It is not marked safe, because it changes what the model learns.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.instances import Instance
from torchwise.engine.symbolic import Symbolic
from torchwise.library.events import Finished
from torchwise.library.nn import members
from torchwise.library.optim import HAS_HOOKS
from torchwise.library.tensor import Tensor
from torchwise.project import reads
from torchwise.project.bindings import walk
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import INFORMATION, WARNING, Judge, Report, Rule
from torchwise.rules.training.branches import is_periodic, tests_before
from torchwise.rules.training.clearing import may_clear_unseen
from torchwise.rules.training.measuring import is_only_measured
from torchwise.rules.training.recording import keep_timeline
from torchwise.rules.training.timeline import Act, Kind, Timeline, optimizer_text, timeline_of
from torchwise.rules.wording import named

RULE = Rule("TW601", "missing-zero-grad", __doc__)
keep_timeline(RULE)
_KNOWN_EFFECTS = frozenset({"backward", "step", "zero_grad", "clip_grad_norm_", "train", "eval", "append", "print"})
_OPTIMIZER_NAME = re.compile(r"(?i)(?<![a-z])opt(?:im(?:i[sz]er)?)?(?![a-z])")
_CLEARS = r"\.(?:zero_grad|grad\b)"


def _seems_an_optimizer(timeline: Timeline, step: Act) -> bool:
    """Of the arguments that have a `step()`, the first after a backward, unless unseen code may do the stepping."""
    for act in timeline.before(step, Kind.BACKWARD, Kind.STEP, Kind.UNSEEN):
        if act.kind is not Kind.UNSEEN or act.subject in act.call.values():
            return act.kind is Kind.BACKWARD
    return False


def _is_frameworks(backward: Act) -> bool:
    """`engine.backward(loss)` belongs to a framework, whose `step()` may clear the gradients."""
    written = getattr(backward.at.node, "args", ())
    is_modelled = backward.subject is not None and len(backward.call.args) == len(written)  # it has no receiver
    return bool(written) and not backward.tensors and not is_modelled


def _repeat(timeline: Timeline, step: Act, judge: Judge) -> Act | None:
    """The next step of the same optimizer. A step in a loop is its own, should only one turn reach it."""
    later = timeline.next_step(step)
    if later is not None or not step.turns or not step.loops[-1].is_long or timeline.of(Kind.CLEAR):
        return later
    is_first = all(act.subject is not step.subject for act in timeline.before(step, Kind.STEP))
    is_regular = any(map(is_periodic, tests_before(step))) or _is_on_every_turn(timeline, step)
    unseen = [act for act in timeline.of(Kind.UNSEEN) if act.may_touch(step)]
    is_quiet = not unseen or (all(act.subject is None for act in unseen) and _is_left_uncleared(step, judge))
    is_outside = step.subject is not None and getattr(step.subject, "born", 0) < step.loops[-1].mark.time
    return step if is_first and is_regular and is_quiet and is_outside else None


def _is_on_every_turn(timeline: Timeline, step: Act) -> bool:
    """Whether it follows a backward directly in a loop's body, below which only a test can end the loop."""
    loop, backward = step.loops[-1].node, timeline.previous(step, Kind.BACKWARD)
    if backward is None or backward.turns != step.turns:
        return False
    return step.at.statement.node in loop.body and not isinstance(loop.body[-1], ast.Break | ast.Return | ast.Raise)


def _may_step_once(timeline: Timeline, step: Act, again: Act, backward: Act) -> bool:
    """A test such as "is this the last batch" may hold on only one turn of a loop that starts with a clearing."""
    tests = tests_before(step) - tests_before(backward)
    if not tests or any(map(is_periodic, tests)) or again.loops != step.loops:
        return False
    return any(clear.may_touch(step) for clear in timeline.before(step, Kind.CLEAR))


def _is_left_uncleared(step: Act, judge: Judge) -> bool:
    """Whether it is an optimizer of torch's, or is named as one, and no call that was not followed can clear."""
    is_stock = isinstance(step.subject, Instance) and step.subject.cls.api is not None
    is_named = isinstance(step.subject, Symbolic) and _OPTIMIZER_NAME.search(step.subject.label) is not None
    return (is_stock or is_named) and not may_clear_unseen(judge.it, step.at)


def _stale_backward(timeline: Timeline, step: Act, again: Act, judge: Judge) -> Act | None:
    first = timeline.previous(step, Kind.BACKWARD)
    if first is None or _is_frameworks(first) or not first.goes_with(again):
        return None
    if again is step:
        return first
    if _may_step_once(timeline, step, again, first):
        return None
    clears = [act for act in timeline.between(step, again, Kind.CLEAR, Kind.UNSEEN) if act.may_touch(step)]
    if any(act.kind is Kind.UNSEEN for act in clears) and _is_left_uncleared(step, judge):
        clears = [act for act in clears if act.kind is Kind.CLEAR or act.subject is step.subject]
    passes = timeline.between(step, again, Kind.BACKWARD)
    if clears:
        if not all(act.is_whole and act.kind is Kind.CLEAR and members.is_module(act.subject) for act in clears):
            return None
        missed = (step.tensors & first.tensors).difference(*(act.tensors for act in clears))
        return next((act for act in passes if act.tensors & missed), None)
    if isinstance(step.subject, Tensor):
        passes = [act for act in passes if step.subject in act.tensors]
    return next((act for act in passes if act.tensors & step.tensors), passes[-1] if passes else None)


def _clear(step: Act, backward: Act) -> Fix | None:
    name = optimizer_text(step)
    if name is None or isinstance(step.subject, Tensor):
        return None
    line = f"{name}.zero_grad()"
    if step.call.values() and step.scaler is None:  # a closure may run many times in one step
        is_visible = backward.at.file is step.at.file
        changes = statements.insert_before(backward.at.statement, line) if is_visible else None
    else:
        changes = statements.insert_after(step.at.statement, line)
    return edits.fix(f"Add `{line}`", changes, safe=False)


def _left_by_another(timeline: Timeline, step: Act, own: Act) -> tuple[Act, Act] | None:
    """An earlier backward whose gradients are still on this optimizer's weights, and the other step it was for."""
    for act in timeline.before(own, Kind.BACKWARD, Kind.CLEAR, Kind.STEP, Kind.UNSEEN):
        if act.kind is not Kind.BACKWARD:
            if act.may_touch(step):
                return None
            continue
        user = timeline.next(act, Kind.STEP)
        if user is None or user.position > own.position or user.turns != act.turns or act.loops != step.loops:
            return None
        return (act, user) if act.tensors & step.tensors & own.tensors else None
    return None


def _is_adversarial(timeline: Timeline, foreign: Act, own: Act) -> bool:
    """A trunk that collects the gradients of its heads runs once, and each backward reaches another head."""
    runs = [act.subject for act in timeline.before(own, Kind.RUN) if act.turns == own.turns]
    return own.tensors <= foreign.tensors and len(set(runs)) < len(runs)


def _polluted(timeline: Timeline, step: Act, judge: Judge) -> Report | None:
    """The gradients are cleared, but another optimizer's loss then leaves some behind."""
    own = timeline.previous(step, Kind.BACKWARD)
    if own is None or not step.turns or not step.is_whole or own.turns != step.turns:
        return None
    found = _left_by_another(timeline, step, own) if tests_before(step) <= tests_before(own) else None
    if found is None or not timeline.of(Kind.CLEAR):
        return None
    foreign, user = found
    if any(act.may_touch(step) for act in timeline.between(own, step, Kind.CLEAR, Kind.UNSEEN)):
        return None
    if foreign.turns == step.turns and not _is_adversarial(timeline, foreign, own):
        return None
    name = optimizer_text(step)
    message = (
        f"The `backward()` on {judge.line(foreign.at)} is for another optimizer, but also leaves gradients on the "
        f"weights of {named(name, 'this one')}. Nothing clears them, so this step applies them too."
    )
    line, is_visible = f"{name}.zero_grad()", name and syntax.share_scope(user.at, step.at)
    fix = edits.fix(
        f"Add `{line}`", statements.insert_after(user.at.statement, line) if is_visible else None, safe=False
    )
    notes = [(foreign.at, "This leaves the gradients behind"), (own.at, "This adds to them")]
    return Report(WARNING, message, step.at, notes, [fix], raises=False)


def _has_other_effects(function: ast.AST) -> bool:
    """Whether it calls something for its effect that could clear gradients."""
    calls = (node.value for node in walk(function) if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
    names = (ast.unparse(call.func).rpartition(".")[2] for call in calls)
    return any(name not in _KNOWN_EFFECTS for name in names)


def _is_never_cleared(timeline: Timeline, step: Act, judge: Judge) -> bool:
    """Whether a method steps an optimizer that its object built, and no code that could run between calls clears it."""
    it = judge.it
    if it.entry is None or not isinstance(step.subject, Instance) or step.at.file is not it.file or step.call.values():
        return False
    may_be_cleared = _has_other_effects(it.entry) or any(act.may_touch(step) for act in timeline.of(Kind.UNSEEN))
    if may_be_cleared or not re.fullmatch(r"self\.\w+", optimizer_text(step) or ""):
        return False
    stepped = {optimizer_text(act) for act in timeline.of(Kind.STEP) if act.subject is not step.subject}
    others = "".join(rf"(?<!{re.escape(other)})" for other in sorted(filter(None, stepped)))
    if it.reads.ask(reads.file_matches, it.file.path, others + _CLEARS):
        return False
    return not it.reads.ask(reads.program_matches, it.file.path, _CLEARS)


def _closure_never_clears(timeline: Timeline, step: Act, judge: Judge) -> Report | None:
    """L-BFGS calls its closure again within one step, so clearing between steps is not enough."""
    optimizer, backward = step.subject, timeline.previous(step, Kind.BACKWARD)
    if not isinstance(optimizer, Instance) or optimizer.cls.api != "torch.optim.LBFGS" or backward is None:
        return None
    if step.at not in backward.callers or re.search(r"max_iter ?= ?1\b", optimizer.at.text):
        return None
    inside = (act for act in timeline.before(step, Kind.CLEAR, Kind.UNSEEN, Kind.READ) if step.at in act.callers)
    if any(
        not isinstance(act.subject, Symbolic) or act.kind is not Kind.UNSEEN or act.at.is_discarded for act in inside
    ):
        return None  # an unseen function that is called for its result is taken not to clear
    message = (
        f"L-BFGS runs its closure many times in one step, and nothing in it clears the gradients, so the "
        f"`backward()` on {judge.line(backward.at)} adds to those of the call before."
    )
    notes = [(backward.at, "This adds to the old gradients")]
    return Report(WARNING, message, step.at, notes, [_clear(step, backward)], raises=False)


@RULE.on(Finished)
def _check(event: Finished, judge: Judge) -> Iterator[Report]:
    timeline, reported = timeline_of(judge), set()
    for step in timeline.of(Kind.STEP):
        if step.subject is None or step.at in reported or HAS_HOOKS in getattr(step.subject, "fields", ()):
            continue
        if isinstance(step.subject, Symbolic) and not _seems_an_optimizer(timeline, step):
            continue
        again = _repeat(timeline, step, judge) or (step if _is_never_cleared(timeline, step, judge) else None)
        backward = again and _stale_backward(timeline, step, again, judge)
        if backward is None and (
            report := _closure_never_clears(timeline, step, judge) or _polluted(timeline, step, judge)
        ):
            reported.add(step.at)
            yield report
        if again is None or backward is None:
            continue
        reported.add(step.at)
        by_hand = isinstance(step.subject, Tensor)
        whose = "this tensor" if by_hand else named(optimizer_text(step), "this optimizer")
        if any(act.tensors & step.tensors for act in timeline.between(step, again, Kind.CLEAR)):
            whose = f"the tensors that {whose} holds outside the cleared module"
        message = (
            f"Nothing clears the gradients of {whose} after this {'update' if by_hand else 'step'}, so the "
            f"`backward()` on {judge.line(backward.at)} adds to them and the next one applies them again."
        )
        elsewhere = next((act.at for act in timeline.of(Kind.CLEAR) if act.subject is step.subject), None)
        notes = [
            (backward.at, "This adds to the old gradients"),
            (elsewhere, "This does not run between the two steps"),
            (step.loops[-1].at if step.turns else None, "The loop that repeats it"),
        ]
        cause = backward.at if by_hand else step.at
        severity = INFORMATION if is_only_measured(again, backward) else WARNING
        yield Report(severity, message, step.at, notes, [_clear(step, backward)], cause, raises=False)
