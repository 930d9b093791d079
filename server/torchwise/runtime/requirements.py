"""The private parts of torch that a verdict rests on. Without one of them, the run is refused."""

from __future__ import annotations

import importlib.util
import os

import torch

_WATCHING = (
    "_C.TensorBase.untyped_storage",
    "_C.DisableTorchFunction",
    "_C._functorch.is_functorch_wrapped_tensor",
    "_C._get_function_stack_at",
    "_C._len_torch_function_stack",
    "UntypedStorage._cdata",
    "multiprocessing.reductions.StorageWeakRef",
    "autograd._engine_run_backward",
    "overrides.TorchFunctionMode",
)
_SIMULATING = (
    "_C._current_autograd_node",
    "_C._dispatch_has_kernel_for_dispatch_key",
    "_C._get_dispatch_stack_at",
    "_C._len_torch_dispatch_stack",
    "_C._pop_torch_dispatch_stack",
    "_C._push_on_torch_dispatch_stack",
    "_C._group_tensors_by_device_and_dtype",
    "_C._is_any_autocast_enabled",
    "_C._nn._parse_to",
    "get_autocast_dtype",
    "ops.aten.add.Tensor._op_dk",
    "serialization._package_registry",
    "utils._python_dispatch.TorchDispatchMode",
)


def operator_list() -> str:
    """The path of torch's `native_functions.yaml`."""
    spec = importlib.util.find_spec("torchgen")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else "torchgen"
    return os.path.join(folder, "packaged", "ATen", "native", "native_functions.yaml")


def missing(simulated: bool) -> list[str]:
    lacking = [f"torch.{name}" for name in _WATCHING + (_SIMULATING if simulated else ()) if not _exists(name)]
    if simulated and not os.path.isfile(operator_list()):
        lacking.append("torchgen/packaged/ATen/native/native_functions.yaml")
    return lacking


def _exists(name: str) -> bool:
    found: object = torch
    for part in name.split("."):
        found = getattr(found, part, None)
    return found is not None
