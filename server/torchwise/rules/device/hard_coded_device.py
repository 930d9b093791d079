"""A device is fixed in code that otherwise follows its input, supports the CPU, or runs under `DataParallel`.

`.cuda()` fails on a machine without a GPU, and means the wrong GPU when the model is on another. Under
`DataParallel`, each replica runs on its own GPU, so a device stored on the module is right for one of them only.
Where nothing shows that the project supports another device, where ten times as many of its files ask for a GPU as
choose one, where an option guards the move, beside a call of a CUDA extension, or in a file that always imports a
library of CUDA kernels, this is information.

## Bad

```python
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(3).to(device)
y = x + torch.ones(3).cuda()
```

## Good

```python
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.randn(3).to(device)
y = x + torch.ones(3).to(device)
```

## Fix

Take the device from the tensor that it meets. This is safe: where the code ran before, the two were equal.
A tensor that a constructor makes gets no fix, as its module is moved only later.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from torchwise.engine.place import Place
from torchwise.engine.scalars import NONE
from torchwise.engine.values import is_none
from torchwise.library import process
from torchwise.library.events import DevicesMeet, Finished, Placed
from torchwise.library.facts.device import REPLICA, Device
from torchwise.project import reads
from torchwise.project.assignments import ASSIGNED
from torchwise.project.project import Project
from torchwise.rules import edits, syntax
from torchwise.rules.device.blame import device, is_under_device_option, mismatch, origin_note, where
from torchwise.rules.device.device_text import device_text, usable
from torchwise.rules.finding import Edit, Fix
from torchwise.rules.rule import INFORMATION, ON_GPU, OTHER_WORLD, WARNING, Judge, Report, Rule
from torchwise.rules.surroundings import as_module
from torchwise.rules.wording import operand_name, sentence

RULE = Rule("TW110", "hard-coded-device", __doc__)
_IF_AVAILABLE = "on gpu if available"
_CHOOSES_DEVICE = (
    r"""is_available\(\).*(?:\n\s*)?\belse\b.*cpu|["']cpu["']\s+if not .*is_available\("""
    r"""|device\(["']cpu["']\).*\bif\b|else \w+\.device\(\s*["']cpu"""
)
_IMPORTS_KERNELS = (
    r"(?m)^(?:import|from) (?:nvdiffrast|neural_renderer|soft_renderer|diff_gaussian_rasterization|simple_knn"
    r"|tinycudann|flash_attn|cupy|pycuda|pointnet2_ops|knn_cuda)\b"
)


@dataclass
class _Notes:
    fixed: list[Place] = field(default_factory=list)
    """What asks for a GPU on a machine without one."""
    fallbacks: list[Place] = field(default_factory=list)
    """What goes to the CPU there, and to a GPU elsewhere."""


@RULE.on(DevicesMeet)
def _meets_another(event: DevicesMeet, judge: Judge) -> Iterator[Report]:
    stray, other, it = device(event.stray), device(event.other), judge.it
    origin = stray.origin
    if not stray.is_gpu or origin is None:
        return
    name, line = operand_name(event.op, event.stray), judge.line(origin.at)
    notes = [origin_note(name, origin, stray), origin_note("it", origin.made, stray)]
    text = None if _is_in_constructor(origin.at, event, judge) else device_text(event.op, event.other, origin.at)
    fix = _follow(origin.at, text)
    if other.index == REPLICA:
        yield mismatch(event, f"fixed on {line}, whichever GPU `DataParallel` runs this on", notes, [fix], origin.at)
    elif other.is_gpu and origin.is_literal:
        yield mismatch(event, f"hard-coded on {line}", notes, [fix], origin.at)
    elif _follows_caller(other) and origin.is_literal and origin.made_fresh and process.NO_GPU not in it.switches:
        other_name = operand_name(event.op, event.other)
        follows = f"{other_name} can be anywhere" if other_name == other.leader else f"{other_name} {where(other)}"
        message = (
            f"{sentence(name)} is always put on a GPU, but {follows}. This fails on the CPU, and on any other GPU."
        )
        is_loud = not is_under_device_option(origin.at) and it.reads.ask(_supports_other_devices)
        severity = WARNING if is_loud and not _uses_gpu_kernel(origin.at, it.reads) else INFORMATION
        notes = [(event.op.at, "They meet here"), origin_note(other_name, other.origin, other)]
        yield Report(severity, message, origin.at, notes, [fix])


def _is_in_constructor(made: Place, event: DevicesMeet, judge: Judge) -> bool:
    """There, what it meets later has not been moved yet."""
    function = syntax.function_around(made)
    name = getattr(function and function.node, "name", "")
    is_constructor = name == "__init__" or name in judge.it.memo.get("constructors", ())
    return is_constructor and function != syntax.function_around(event.op.at)


def _supports_other_devices(project: Project) -> bool:
    choosing = len(project.index.files_matching(_CHOOSES_DEVICE))
    return len(project.index.files_matching(syntax.TO_GPU)) < 10 * choosing


def _uses_gpu_kernel(at: Place, asker: reads.Reads) -> bool:
    """A function that calls into a CUDA extension runs nowhere else, and nor does a file that needs one to load."""
    if asker.ask(reads.file_matches, at.file.path, _IMPORTS_KERNELS):
        return True
    function = syntax.function_around(at)
    return function is not None and re.search(r"\w_cuda\.\w+\(", function.code) is not None


def _follows_caller(other: Device) -> bool:
    """Rather than some other thing that the code itself has put on the GPU."""
    return other.follows and other.origin is not None and not isinstance(other.origin.at.node, ast.Call)


def _follow(call: Place, text: str | None, safe: bool = True) -> Fix | None:
    node = call.node
    if text is None or not isinstance(node, ast.Call):
        return None
    changes = None
    if syntax.argument(call, None, "device"):
        changes = edits.set_keyword(call, "device", text)
    elif isinstance(node.func, ast.Attribute) and node.func.attr in ("cuda", "to"):
        given = syntax.argument(call, 0, "device")
        closing = edits.end(call)._replace(column=edits.end(call).column - 1, end_column=edits.end(call).column - 1)
        placed = edits.set_keyword(call, "device", text) if node.keywords else [Edit(closing, text)]
        if given is not None:
            placed = edits.replace(given, text)
        changes = placed and [*(edits.rename(call, "to") or ()), *placed]
    return edits.fix(f"Use `{text}`", changes, safe)


@RULE.on(Placed)
def _note_gpu(event: Placed, judge: Judge) -> None:
    it, at, origin = judge.it, event.call.at, event.device.origin
    if event.device.is_cpu and (ON_GPU, at.span) in judge.baseline:
        judge.notes(_Notes).fallbacks.append(at)
    if event.device.is_gpu:
        judge.evidence.add((ON_GPU, at))
        if _asks_for_availability(judge, at):
            judge.evidence.add((_IF_AVAILABLE, at))
    if origin is not None and origin.is_literal:
        judge.evidence.add((OTHER_WORLD, at))
        if it.world == process.NO_GPU and "caught" not in it.contexts and not _has_nothing_to_move(event):
            judge.notes(_Notes).fixed.append(at)


def _has_nothing_to_move(event: Placed) -> bool:
    """Such a loss goes to a GPU even where there is none."""
    module = as_module(event.subject)
    if module is None or not (module.cls.api or "").endswith("Loss"):
        return False
    return all(is_none(module.fields.get(name, NONE)) for name in ("weight", "pos_weight"))


def _asks_for_availability(judge: Judge, at: Place) -> bool:
    """Whether a test around the place is `is_available()`, or names a variable that was set from it."""
    for test in syntax.tests_around(at):
        names = "|".join(re.findall(r"\w+", test.text))
        assigned = rf"\b(?:{names}){ASSIGNED}.*is_available\("
        if "is_available(" in test.text or judge.it.reads.ask(reads.file_matches, at.file.path, assigned):
            return True
    return False


@RULE.on(Finished)
def _runs_without_gpu(event: Finished, judge: Judge) -> Iterator[Report]:
    """The program moves less to the GPU when there is none, so it means to run there."""
    fixed: list[Place] = judge.notes(_Notes).fixed
    here = {(topic, place.span) for topic, place in judge.evidence}
    # A library that can do without a GPU does not oblige the scripts that use it.
    is_own = any(at.file is judge.it.file for at in fixed)
    fallback = next((at for at in judge.notes(_Notes).fallbacks if at.file is judge.it.file or not is_own), None)
    is_skipped = any(
        topic == _IF_AVAILABLE and (span.path == judge.it.file.path or not is_own)
        for topic, span in judge.baseline - here
    )
    if not fixed or not event.is_complete or not (fallback or is_skipped):
        return
    chosen = fallback and (syntax.argument(fallback, None, "device") or syntax.argument(fallback, 0, "device"))
    places = list(dict.fromkeys(fixed))
    for at in places if fallback else places[:1]:  # with no device to follow, the program needs one decision
        fix = _follow(at, usable(chosen, at))
        others = [(other, "This asks for one too") for other in places[1:] if not fallback]
        message = (
            "This always asks for a GPU, although the program falls back to the CPU when there is none. "
            "It fails on such a machine."
        )
        yield Report(WARNING, message, at, [(fallback, "This follows the machine"), *others], [fix])
