"""A tensor is written from a shifted or transposed view of itself.

The write changes elements that it has yet to read. Where torch can tell, it raises "some elements of the input
tensor and the written-to tensor refer to a single memory location"; elsewhere the result depends on the order in
which the kernel happens to work.

## Bad

```python
import torch

frames = torch.arange(6.0)
frames[1:] = frames[:-1]
```

## Good

```python
import torch

frames = torch.arange(6.0)
frames[1:] = frames[:-1].clone()
```

## Fix

Clone the source. This is safe: it gives the result that the statement reads as.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from torchwise.engine.sizes import Poly
from torchwise.library.events import Written
from torchwise.library.facts.shape import Shape
from torchwise.library.shapes.indexing import WHOLE, Span
from torchwise.library.shapes.views import REORDERED
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.rule import WARNING, Judge, Report, Rule
from torchwise.rules.wording import operand_name, sentence

RULE = Rule("TW303", "overlapping-copy", __doc__)


@RULE.on(Written)
def _check(event: Written, judge: Judge) -> Iterator[Report]:
    op, value = event.op, event.value
    if op is None or not isinstance(value, Tensor) or op.name not in ("setitem", "copy", "add", "sub", "mul", "div"):
        return
    source, part = value.facts.memory, op.args.get("indexed", event.target)
    if (
        source.only is None
        or source.only is not event.memory.only
        or not isinstance(part, Tensor)
        or part.shape.count == 1
    ):
        return
    written, read = _steps(event.memory.region), _steps(source.region)
    is_transposed = read == [*written, REORDERED] and value.facts.layout.is_contiguous is not True
    are_siblings = bool(read and written) and read[:-1] == written[:-1]
    if is_transposed or (are_siblings and _is_shifted(written[-1], read[-1], part.shape)):
        operand = next(operand for operand in op.operands if operand.tensor is value)
        message = (
            f"{sentence(operand_name(op, operand))} overlaps the memory that it is written to, "
            "so this raises or gives wrong values."
        )
        fix = edits.fix("Clone the source", edits.suffix(operand.source, ".clone()"), safe=True)
        yield Report(
            WARNING, message, event.write.at, [(value.at, "This is a view, not a copy")], [fix], is_intrinsic=True
        )


def _steps(region: tuple[Hashable, ...]) -> list[Hashable]:
    """Without the steps that take everything."""
    return [
        step for step in region if not (type(step) is tuple and all(part in (WHOLE, ("const", ...)) for part in step))
    ]


def _is_shifted(written: Hashable, read: Hashable, shape: Shape) -> bool:
    """`[k:]` against `[:-k]`, with all other parts equal."""
    if type(written) is not tuple or type(read) is not tuple or len(written) != len(read):
        return False
    different = [(position, a, b) for position, (a, b) in enumerate(zip(written, read, strict=True)) if a != b]
    if len(different) != 1 or not all(isinstance(part, Span) and part.step is None for part in different[0][1:]):
        return False
    position, a, b = different[0]
    tail, head = (a, b) if a.stop is None else (b, a)
    shift = tail.start
    if tail.stop is not None or head.start not in (None, 0) or not isinstance(shift, int | Poly) or head.stop != -shift:
        return False
    is_plain = all(isinstance(part, Span) for part in written[:position]) and shape.rank is not None
    length = shape.dims[position] if is_plain and position < len(shape.dims) else None
    return not isinstance(shift, int) or (shift > 0 and (not isinstance(length, int) or length > shift))
