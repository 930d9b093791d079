"""A tensor that backward needs is overwritten in place.

Many ops keep an input or their result for backward: ReLU, sigmoid and softmax keep the result; a product, a
convolution and a linear layer keep inputs. Writing to that memory through any alias (`+=`, `op_()`, slice
assignment, `inplace=True`, `out=`, an optimizer step) raises "modified by an inplace operation" later, in backward.

BatchNorm, then `+=`, then ReLU is legal, since BatchNorm keeps its input and not its result.

## Bad

```python
import torch

x = torch.randn(4, requires_grad=True)
out = torch.relu(x)
out += 1
out.sum().backward()
```

## Good

```python
import torch

x = torch.randn(4, requires_grad=True)
out = torch.relu(x)
out = out + 1
out.sum().backward()
```

## Fix

Use the out-of-place form, or clone before the write. Neither is marked safe, since other aliases stop seeing the
write. Ruff's opt-in rule PLR6104 rewrites `x = x + y` to `x += y`, and so undoes this fix: leave it off.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchwise.engine.events import Invoked
from torchwise.engine.heap import Path, contradict, implies
from torchwise.engine.place import Place
from torchwise.library import process
from torchwise.library.events import Backward
from torchwise.library.facts import graph
from torchwise.library.facts.graph import Kept, Node
from torchwise.library.facts.memory import Write
from torchwise.library.nn.members import ASSUMED_MODE, SETTLED, parameters
from torchwise.project import reads
from torchwise.project.project import Project
from torchwise.rules import edits, syntax
from torchwise.rules.autograd.modes import is_for_evaluation
from torchwise.rules.autograd.writes import flag_note, out_of_place
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, EXCUSED, INFORMATION, WARNING, Judge, Report, Rule
from torchwise.rules.wording import callee, quoted

RULE = Rule("TW201", "saved-tensor-modified", __doc__)
_AS_PART = r"(?m)(?:self\.\w+ *=.*|(?:append|add_module|Sequential)\(.*|^[ \t\[]*)\b{0}\(|= *{0} *[,)]"
_FOR_EXPORT = re.compile(r"(?i:onnx|tensorrt)|TRT")
_FOR_INFERENCE = "for inference"


@RULE.on(Backward)
def _check(event: Backward, judge: Judge) -> Iterator[Report]:
    for node, conditions in event.nodes if event.is_whole else ():
        for kept in node.kept:
            for write, path in _later_writes(node, kept, conditions):
                is_sure_path = implies({**judge.it.path, judge.it.memo.get(ASSUMED_MODE): True}, path)
                if kept.role == "result" and write.at == node.at and not is_sure_path:
                    break  # a loop picks one step in each turn, and we cannot tell that it never picks this one twice
                is_certain = kept.is_certain and is_sure_path and event.call is not None
                yield _report(event, judge, node, kept, write, is_certain)
                break


def _later_writes(node: Node, kept: Kept, conditions: Path) -> Iterator[tuple[Write, Path]]:
    for storage, choice in kept.memory.storages if kept.memory.is_versioned else ():
        for write in storage.writes:
            is_possible = not contradict(choice, conditions) and not contradict(write.path, {**conditions, **choice})
            shares_counter = write.bridge == kept.memory.bridge  # each `from_numpy` starts a counter of its own
            if write.time > node.born and write.is_versioned and write.is_certain and is_possible and shares_counter:
                yield write, {**conditions, **choice, **write.path}


def _report(event: Backward, judge: Judge, node: Node, kept: Kept, write: Write, is_certain: bool) -> Report:
    saver, target = callee(node.at, f"`{node.name}`"), quoted(write.target, "a tensor")
    if node.name not in saver.lower().replace("_", "") and node.name not in saver:
        saver = f"`{node.name}`" if saver.strip("`") == node.name else f"the `{node.name}` in {saver}"
    action = "This step changes weights" if write.how == "step" else f"This overwrites {target}"
    role = "" if write.how == "step" else f" as its {kept.role}"
    message = f"{action}, which {saver} ({judge.line(node.at)}) keeps{role} for backward. `backward()` will raise"
    message += "." if kept.is_certain else " with some of torch's kernels."
    notes = [(node.at, "This keeps the tensor for backward"), (event.at if event.call else None, "Backward fails here")]
    notes.append(flag_note(write))
    fixes, receiver = [_clone_operand(write, node) or out_of_place(write)], _first_parameter(event.at)
    doubt = (_FOR_INFERENCE, receiver) if receiver and event.root.grad.assumed == "input" else None
    severity = ERROR if is_certain else INFORMATION if _is_on_data(event, judge, node) else WARNING
    if event.call is None and _FOR_EXPORT.search(event.at.class_name or ""):
        severity = INFORMATION
    writer = syntax.function_around(write.at)
    if severity is INFORMATION and writer and (first := _first_parameter(writer)):
        judge.evidence.add((EXCUSED, first))
    return Report(severity, message, write.at, notes, fixes, doubt=doubt)


def _is_on_data(event: Backward, judge: Judge, node: Node) -> bool:
    """Whether no weights lie behind the op, in a whole model, whose input needs no gradient."""
    it = judge.it
    owner, module = event.at.class_name, it.memo.get(SETTLED)
    if event.call is not None or not owner or module is None or not parameters(module):
        return False  # a module without weights, such as a loss, is given a model's output
    if any(before.leaf is not None for before, _ in graph.walk(node, it.path)):
        return False
    is_trained_here = it.reads.ask(reads.project_matches, r"\.backward\(")
    return is_trained_here and not it.reads.ask(_is_part_of_model, owner)


def _is_part_of_model(project: Project, name: str) -> bool:
    """Whether anything builds the class as a layer. A trainer, which has no `forward`, holds it whole."""
    pattern = _AS_PART.format(name)
    texts = map(project.index.text, project.index.files_matching(pattern))
    definitions = (part for text in texts for part in re.split(r"(?m)^(?=class |def )", text))
    return any(re.search(pattern, part) and not _is_trainer(part) for part in definitions)


def _is_trainer(definition: str) -> bool:
    return definition.startswith("class ") and "def forward" not in definition and ".backward(" in definition


def _first_parameter(function: Place) -> Place | None:
    """Stands for the function in evidence."""
    parameters = function.node.args.args if isinstance(function.node, ast.FunctionDef) else []
    return function.to(parameters[0]) if parameters else None


@RULE.on(Invoked)
def _note_inference(event: Invoked, judge: Judge) -> None:
    """A module without weights, such as one that clips boxes, may never be part of training."""
    it, function = judge.it, event.function
    if getattr(function.node, "name", "") != "forward":
        return
    is_inference = is_for_evaluation(it) or process.grad_mode(it) is False
    if is_inference and (receiver := _first_parameter(Place(function.file, function.node))):
        judge.evidence.add((_FOR_INFERENCE, receiver))


def _clone_operand(write: Write, node: Node) -> Fix | None:
    """In `x[:, 0] *= x[:, 1]`, the product keeps the very memory that it writes to."""
    if write.how == "item" and node.at.statement == write.at.statement and len(node.inputs) == 1:
        return edits.fix("Clone what is read", edits.suffix(node.inputs[0][1], ".clone()"), safe=True)
    if node.at != write.at or not isinstance(write.at.node, ast.AugAssign):
        return None
    return edits.fix("Clone the right side", edits.suffix(write.at.to(write.at.node.value), ".clone()"), safe=True)
