"""The collectives of `torch.distributed` that take tensors."""

from torchwise.engine.values import Unknown
from torchwise.library.registry import function

_NAMES = (
    "all_gather", "all_gather_into_tensor", "all_reduce", "all_to_all_single", "broadcast", "gather", "irecv", "isend",
    "recv", "reduce", "reduce_scatter", "reduce_scatter_tensor", "scatter", "send",
)  # fmt: skip
COLLECTIVES = tuple(f"torch.distributed.{name}" for name in _NAMES)

function(*COLLECTIVES)(lambda it, call: Unknown())  # they fill the tensors of a list, and leave the list as it is
