"""A torchvision transform gets a kind of image that it does not take.

`Normalize`, `RandomErasing` and `ConvertImageDtype` need a tensor, so they go after `ToTensor`: "img should be Tensor
Image". `ToTensor` does not take a tensor, and the geometric transforms do not take a NumPy array. `Normalize` also
needs floats, and one mean for each channel. A transform class that is listed without being called is reported too.

## Bad

```python
from torchvision import transforms

prepare = transforms.Compose([transforms.Normalize([0.5], [0.5]), transforms.ToTensor()])
```

## Good

```python
from torchvision import transforms

prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.5], [0.5])])
```

## Fix

Swap the two steps, put the missing conversion in front, or call the class. It is not marked safe, because the
pipeline may be given other images elsewhere.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.modules import External
from torchwise.engine.place import Place
from torchwise.engine.sequences import Ordered
from torchwise.engine.values import Value
from torchwise.library.facts import dtypes
from torchwise.library.facts.shape import Shape
from torchwise.library.loading.events import Composed, Transforming
from torchwise.library.loading.pictures import Picture
from torchwise.library.loading.transforms import NEEDS_TENSOR, Transform, transform_model
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.rules import edits, statements, syntax
from torchwise.rules.finding import Fix
from torchwise.rules.rule import ERROR, Judge, Report, Rule

RULE = Rule("TW710", "transform-order", __doc__)
_CONVERT = ("ToTensor", "PILToTensor")
_REFUSE_ARRAYS = frozenset({
    "Resize", "CenterCrop", "RandomCrop", "RandomResizedCrop", "RandomHorizontalFlip", "RandomVerticalFlip",
    "RandomRotation", "Grayscale", "Pad",
})  # fmt: skip


def _prepended(step: Place, kind: str) -> Fix | None:
    """List another transform before this one, spelled from the same module."""
    node, steps = step.node, step.parent
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    if steps is None or not isinstance(steps.node, ast.List):
        return None
    text = f"{step.to(node.func.value).text}.{kind}(),"
    changes = statements.insert_before(step, text) or edits.wrap(step, f"{text} ", "")
    return edits.fix(f"Put `{kind}` in front", changes, safe=False)


@RULE.on(Composed)
def _composed(event: Composed, judge: Judge) -> Iterator[Report]:
    written = syntax.argument(event.call.at, 0, "transforms")
    elements = written.node.elts if written and isinstance(written.node, ast.List | ast.Tuple) else []
    for position, step in enumerate(event.steps):
        if isinstance(step, External) and transform_model(step.name):
            at = event.call.at.to(elements[position]) if len(elements) == len(event.steps) else None
            message = f"`{step.name.rpartition('.')[2]}` is listed as a class, so it is built rather than applied."
            changes = edits.suffix(at, "()") if step.name.endswith(_CONVERT) else None
            yield Report(ERROR, message, at or event.call.at, fixes=[edits.fix("Call it", changes, safe=False)])
    for first, second in zip(event.steps, event.steps[1:], strict=False):
        if not isinstance(first, Transform) or not isinstance(second, Transform) or not event.is_whole:
            continue
        if first.kind in NEEDS_TENSOR and second.kind in _CONVERT:
            early, late = first.built.at, second.built.at
            is_listed = early.node in elements and late.node in elements
            changes = [*edits.replace(early, late.text), *edits.replace(late, early.text)] if is_listed else None
            message = f"`{first.kind}` needs a tensor, but it comes before `{second.kind}`."
            notes = [(late, "The image becomes a tensor only here")]
            yield Report(ERROR, message, early, notes, [edits.fix("Swap them", changes, safe=False)], is_intrinsic=True)
            judge.recall(RULE, set[Transform]).update((first, second))


def _normalize_problem(step: Transform, image: Tensor) -> str | None:
    if dtypes.is_integral(image.facts.dtype):
        return f"needs floats, but gets {image.facts.dtype} values"
    means = step.built.arg(0, "mean")
    count = means.items.size if isinstance(means, Ordered) else None
    channels = image.shape.dims[-3] if len(image.shape.dims) >= 3 else None
    if isinstance(count, int) and isinstance(channels, int) and count not in (1, channels):
        return f"has {count} means, but gets images with {channels} channel{'s' * (channels != 1)}"
    return None


def _is_one_image(shape: Shape) -> bool:
    channels = shape.dims[0] if shape.rank == 3 else 1
    return shape.rank in (None, 2, 3) and not (isinstance(channels, int) and channels > 4)


def _problem(step: Transform, image: Value) -> tuple[str | None, str | None]:
    """What is wrong, and the transform that would mend it."""
    is_array = isinstance(image, Array) and image.shape.has_dimensions
    if step.kind in NEEDS_TENSOR and (is_array or isinstance(image, Picture)):
        return f"needs a tensor, but gets a {'NumPy array' if is_array else 'PIL image'}", "ToTensor"
    if step.kind in _REFUSE_ARRAYS and is_array:
        return "needs a PIL image or a tensor, but gets a NumPy array", "ToPILImage"
    if step.kind in _CONVERT and isinstance(image, Tensor) and image.types:
        return "does not take a tensor, and this image already is one", None
    if step.kind == "ToPILImage" and isinstance(image, Picture):
        return "needs a tensor or an array, but this is already a PIL image", None
    if step.kind == "ToPILImage" and isinstance(image, Tensor) and not _is_one_image(image.shape):
        return f"takes one image with up to 4 channels first, but gets shape {image.shape}", None
    return _normalize_problem(step, image) if step.kind == "Normalize" and isinstance(image, Tensor) else None, None


def _calls_loop_variable(call: Place) -> bool:
    name = getattr(getattr(call.node, "func", None), "id", None)
    loops = (outer.node for outer in syntax.ancestors(call) if isinstance(outer.node, ast.For))
    return name is not None and any(getattr(part, "id", "") == name for loop in loops for part in ast.walk(loop.target))


@RULE.on(Transforming)
def _applied(event: Transforming, judge: Judge) -> Iterator[Report]:
    step, at = event.transform, event.transform.built.at
    if getattr(event.image, "at", None) == event.at and _calls_loop_variable(event.at):
        return  # a loop over steps that we do not know exactly tries each of them twice
    problem, remedy = _problem(step, event.image)
    if problem is not None and step not in judge.recall(RULE, set[Transform]):
        notes = [(event.at, "It is applied here"), (getattr(event.image, "at", None), "The image comes from here")]
        yield Report(ERROR, f"`{step.kind}` {problem}.", at, notes, [_prepended(at, remedy) if remedy else None])
