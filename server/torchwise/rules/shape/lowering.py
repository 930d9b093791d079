"""Which tensors CUDA's autocast has certainly computed in 16 bits. The engine only knows them to be floats."""

from __future__ import annotations

from torchwise.engine.place import Place
from torchwise.engine.scalars import Plain
from torchwise.library.events import Computed
from torchwise.library.facts import dtypes
from torchwise.library.tensor import Tensor
from torchwise.rules.rule import Judge
from torchwise.rules.training.autocast import gpu_autocast

LOWERING = frozenset({"matmul", "bmm", "baddbmm", "mm", "einsum", "linear", "conv1d", "conv2d", "conv3d"})
KEEPING = frozenset({
    "mul", "div", "view", "reshape", "transpose", "permute", "squeeze", "unsqueeze", "tanh", "relu", "gelu", "silu",
})  # fmt: skip
_CASTABLE = (None, dtypes.SOME_FLOAT, "float32", "float16")


def lowered(judge: Judge) -> dict[Tensor, Place]:
    """Each with its autocast."""
    return judge.recall("lowered", dict)


def note_lowered(event: Computed, judge: Judge) -> None:
    op = event.op
    if "autocast" not in op.it.contexts or any(each.tensor.facts.dtype not in _CASTABLE for each in op.operands):
        return
    known = lowered(judge)
    is_alone = len(op.operands) == 1 and all(isinstance(value, Plain) for _, value in op.others)
    is_product = op.name != "einsum" or len(op.operands) > 1
    if op.name in LOWERING and is_product and (context := gpu_autocast(op)):
        known[event.result] = context
    elif op.name in KEEPING and is_alone and op.operands[0].tensor in known:
        known[event.result] = known[op.operands[0].tensor]
