"""The parts of a training loop that ask C++ about devices: optimizers, loaders, data parallelism and TorchScript."""

from __future__ import annotations

import sys
import types
from typing import Any

import torch
from torch.nn.parallel import _functions, comm
from torch.utils.data import dataloader

from ..patches import Function, Patches
from ..records import CPU, C, Tensor, record_of, tensors_in, unwatched
from ..watch import Watch, thread
from .machine import ANY, Machine, current, is_gpu, label
from .tensors import entry_point


def install(patches: Patches, machine: Machine, watch: Watch) -> None:
    group = C._group_tensors_by_device_and_dtype
    regroup = entry_point(watch, "step", lambda lists, with_indices=False: _group(group, lists, with_indices))
    patches.set(C, "_group_tensors_by_device_and_dtype", regroup)
    _install_pinning(patches, machine)
    _install_data_parallel(patches)
    _install_distributed(patches)
    _install_scripts(patches)


def _group(real: Function, lists: Any, with_indices: bool) -> Any:
    """Split torch's groups, which it makes by dtype alone here, by label too."""
    groups: dict[Any, Any] = {}
    for (_, dtype), (columns, indices) in real(lists, True).items():
        for position, index in enumerate(indices):
            row: list[Any] = [column[position] if column else None for column in columns]
            device = row[0].device
            if any(other.device != device and (other.is_cuda or other.dim()) for other in tensors_in(row)):
                raise RuntimeError(
                    "Tensors of the same index must be on the same device and the same dtype "
                    "except `step` tensors that can be CPU and float32/64 notwithstanding"
                )
            new_columns, new_indices = groups.setdefault((device, dtype), ([[] for _ in columns], []))
            for new, old, item in zip(new_columns, columns, row, strict=True):
                new += [item] if old else []
            new_indices += [index] if with_indices else []
    return groups


def _install_pinning(patches: Patches, machine: Machine) -> None:
    """The loader's pinning thread needs a real accelerator, so batches are pinned as they are taken."""

    def start(real: Function, iterator: Any, loader: Any) -> None:
        iterator._simulated_pinning = loader.pin_memory and machine.count() > 0
        with Patches() as unpinned:
            unpinned.set(loader, "pin_memory", False)
            real(iterator, loader)

    def take(real: Function, iterator: Any) -> Any:
        batch = real(iterator)
        pin = sys.modules["torch.utils.data._utils.pin_memory"].pin_memory
        return pin(batch) if getattr(iterator, "_simulated_pinning", False) else batch

    patches.wrap(dataloader._BaseDataLoaderIter, "__init__", start)
    patches.wrap(dataloader._BaseDataLoaderIter, "__next__", take)


def _install_data_parallel(patches: Patches) -> None:
    """Moves are differentiable already, and replicas run one after another."""

    def scatter(devices: Any, sizes: Any, dim: int, tensor: Any) -> Any:
        chunks = tensor.split(sizes, dim) if sizes else tensor.chunk(len(devices), dim)
        return tuple(chunk.to(device) for chunk, device in zip(chunks, devices, strict=False))

    def gather(device: Any, dim: int, *tensors: Tensor) -> Tensor:
        assert all(tensor.is_cuda for tensor in tensors), "Gather function not implemented for CPU tensors"
        return torch.cat([(tensor if tensor.dim() else tensor.view(1)).to(device) for tensor in tensors], dim)

    def broadcast(devices: Any, *tensors: Tensor) -> Any:
        return tuple(tensor.to(device).view_as(tensor) for device in devices for tensor in tensors)

    def copies(tensors: Any, devices: Any, buffer_size: int = 0) -> Any:
        return [[tensor.detach().to(device) for tensor in tensors] for device in devices]

    def apply_in_turn(modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> Any:
        results = []
        for i, (module, args) in enumerate(zip(modules, inputs, strict=True)):
            args = args if isinstance(args, list | tuple) else (args,)
            with torch.cuda.device(devices[i] if devices else tensors_in(args)[0].device):
                results.append(module(*args, **(kwargs_tup[i] if kwargs_tup else {})))
        return results

    patches.set(_functions.Scatter, "apply", staticmethod(scatter))
    patches.set(_functions.Gather, "apply", staticmethod(gather))
    patches.set(_functions.Broadcast, "apply", staticmethod(broadcast))
    patches.set(comm, "broadcast_coalesced", copies)
    for module in (torch.nn.parallel, sys.modules["torch.nn.parallel.data_parallel"]):
        patches.set(module, "parallel_apply", apply_in_turn)


def _install_distributed(patches: Patches) -> None:
    """Gloo stands in for NCCL."""

    def init_process_group(real: Function, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("device_id", None)
        return real("gloo" if backend is None or "nccl" in str(backend).lower() else backend, *args, **kwargs)

    def to_devices(real: Function, args: Any, kwargs: Any, device: Any, use_side_stream: bool) -> Any:
        return real(args, kwargs, device, False)

    if torch.distributed.is_available():
        patches.wrap(torch.distributed, "init_process_group", init_process_group)
        patches.wrap(sys.modules["torch.nn.parallel.distributed"], "_to_kwargs", to_devices)


def _install_scripts(patches: Patches) -> None:
    """TorchScript sees the real device. So a scripted function runs as the Python that it was written in, and
    other TorchScript runs unchecked."""
    written_as: dict[int, tuple[Any, Function]] = {}

    def script(real: Function, obj: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(obj, type):  # torch resolves a class's names in its caller's frame
            kwargs["_frames_up"] = kwargs.get("_frames_up", 0) + 2
        scripted = real(obj, *args, **kwargs)
        if isinstance(obj, types.FunctionType) and scripted is not obj:
            written_as[id(scripted)] = scripted, obj
        return scripted

    def call(real: Function, scripted: Any, *args: Any, **kwargs: Any) -> Any:
        if id(scripted) in written_as:
            return written_as[id(scripted)][1](*args, **kwargs)
        outer, thread.in_call, current.in_script = (thread.in_call, current.in_script), True, True
        try:
            result = real(scripted, *args, **kwargs)
        finally:
            thread.in_call, current.in_script = outer
        with unwatched():
            home = next(filter(is_gpu, map(label, tensors_in((*args, *kwargs.values())))), CPU)
            for record in map(record_of, tensors_in((result,))):
                record.device = home if record.device is ANY else record.device
        return result

    def load(real: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        to_gpu = map_location is not None and torch.device(map_location).type == "cuda"
        module = real(f, CPU if to_gpu or map_location is None else map_location, *args, **kwargs)
        return module.to(map_location) if to_gpu else module

    patches.wrap(torch.jit, "script", script)
    patches.wrap(torch.jit, "load", load)
    patches.wrap(C.ScriptFunction, "__call__", call)
    patches.wrap(C.ScriptMethod, "__call__", call)
