"""A target, an index or a mask has a dtype that its role does not allow.

Class labels must be int64, indices must be integers, masks must be bool, and `mean` needs floats. `torch.Tensor([0, 2])`
gives float32, and NumPy's integers may be int32.

## Bad

```python
import torch

labels = torch.Tensor([0, 2, 1])
torch.nn.functional.cross_entropy(torch.randn(3, 4), labels)
```

## Good

```python
import torch

labels = torch.Tensor([0, 2, 1])
torch.nn.functional.cross_entropy(torch.randn(3, 4), labels.long())
```

## Fix

Cast it. It is not marked safe, because a cast can round values that were wrong to begin with.
"""

from __future__ import annotations

from collections.abc import Iterator

from torchwise.engine.events import Called
from torchwise.library.events import Applied
from torchwise.library.facts import dtypes
from torchwise.library.ops.op import Op, Operand
from torchwise.library.tensor import Tensor
from torchwise.rules import edits
from torchwise.rules.rule import ERROR, Judge, Report, Rule
from torchwise.rules.shape.casts import wrong_dtype

RULE = Rule("TW405", "wrong-role-dtype", __doc__)
_FLOATS = (*dtypes.FLOATS, dtypes.SOME_FLOAT)
_INDICES = ("int64", "int32")

ROLES: dict[tuple[str, str], tuple[tuple[str, ...], str, str]] = {
    # (op, parameter): (the dtypes allowed, what the message says, the dtype to cast to)
    **{
        (op, "target"): (("int64", "uint8"), "class labels must be int64", "int64")
        for op in ("cross_entropy", "nll_loss")
    },
    **{
        (op, "input"): (_FLOATS, "scores must be floats", "float32")
        for op in ("cross_entropy", "nll_loss", "softmax", "log_softmax")
    },
    **{
        (op, "index"): (_INDICES, "an index must be int64 or int32", "int64")
        for op in ("gather", "scatter", "scatter_add", "index_select")
    },
    **{
        (op, "input"): (_INDICES, "an embedding looks up int64 or int32 indices", "int64")
        for op in ("embedding", "embedding_bag")
    },
    **{
        (op, "index"): ((*_INDICES, "bool", "uint8"), "an index must be int64, int32 or bool", "int64")
        for op in ("getitem", "setitem")
    },
    **{
        (op, "mask"): (("bool",), "a mask must be bool", "bool")
        for op in ("masked_fill", "masked_select", "masked_scatter")
    },
    **{(op, "input"): (_FLOATS, f"`{op}` needs floats", "float32") for op in ("mean", "std", "var")},
    **{
        (op, side): (("bool", *dtypes.INTEGERS), "bitwise operators need bool or integers", "bool")
        for op in ("bitwise_and", "bitwise_or", "bitwise_not")
        for side in ("input", "other")
    },
    ("one_hot", "input"): (("int64",), "`one_hot` needs int64", "int64"),
    ("where", "condition"): (("bool", "uint8"), "a condition must be bool", "bool"),
    ("binary_cross_entropy_with_logits", "target"): (_FLOATS, "this loss needs float targets", "float32"),
    ("sub", "input"): ((*dtypes.INTEGERS, *_FLOATS), "bool cannot be subtracted; `~` inverts a mask", "float32"),
    ("sub", "other"): ((*dtypes.INTEGERS, *_FLOATS), "bool cannot be subtracted; `~` inverts a mask", "float32"),
}


@RULE.on(Applied)
def _check(event: Applied, judge: Judge) -> Iterator[Report]:
    op = event.op
    for operand in op.operands:
        role, dtype = ROLES.get((op.name, operand.name)), operand.tensor.facts.dtype
        if role is not None and dtype is not None and dtype not in role[0] and not _is_excused(op, operand):
            op.has_failed = True
            yield wrong_dtype(op, operand, *role[1:])


def _is_excused(op: Op, operand: Operand) -> bool:
    shape, dtype = operand.tensor.shape, operand.tensor.facts.dtype
    if (
        op.given("dtype") is not None
        or op.call.partial
        or shape.count == 0
        or (op.name == "where" and len(op.call.values()) == 1)
    ):
        return True
    if op.name in ("getitem", "setitem") and dtypes.is_integral(dtype):
        return not shape.has_dimensions
    if op.name == "cross_entropy" and operand.name == "target" and dtypes.is_float(dtype):  # class probabilities
        scores = op.tensor("input")
        return (
            shape.rank is None
            or (shape.rank != 1 and (scores is None or scores.shape.rank in (None, shape.rank)))
            or (scores is not None and scores.shape.rank == 1)
        )
    return False


@RULE.on(Called)
def _integer_leaf(event: Called, judge: Judge) -> Iterator[Report]:
    tensor, at = event.result, event.call.at
    if not isinstance(tensor, Tensor) or not tensor.facts.grad.is_leaf or tensor.facts.grad.at != at:
        return
    dtype, torch = tensor.facts.dtype, edits.spelling(at, "torch")
    if dtypes.is_integral(dtype):
        if tensor.is_parameter:
            changes = edits.suffix(edits.argument(at, 0, "data"), ".float()")
        else:
            is_factory = torch is not None and "requires_grad" in event.call.kwargs
            changes = edits.set_keyword(at, "dtype", f"{torch}.float32") if is_factory else None
        message, fix = (
            f"Only floats can require grad, but this tensor is {dtype}.",
            edits.fix("Make it float32", changes, safe=False),
        )
        yield Report(ERROR, message, at, [(tensor.facts.dtype_at, f"It becomes {dtype} here")], [fix])
