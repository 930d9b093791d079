"""`torch.cuda`, `torch.accelerator`, generators and the old tensor types, as a machine with GPUs has them."""

from __future__ import annotations

import abc
import collections
import contextlib
import time
import types
from typing import Any

import torch

from ..patches import Function, Patches
from ..records import CPU, C, Tensor
from .machine import Machine, asked_by_torch, current, gpu, is_gpu
from .rules import WRONG_OPTIONS

_MEMORY = 16 << 30
_PROPERTIES = types.SimpleNamespace(
    name="Simulated CUDA", major=8, minor=0, total_memory=_MEMORY, multi_processor_count=1, warp_size=32
)
_WITHOUT_EFFECT = """synchronize empty_cache ipc_collect manual_seed manual_seed_all seed seed_all
    set_stream reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached
    reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode"""
_COUNTERS = """memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached
    max_memory_cached utilization"""
_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")


class Event:
    """Work is done as soon as it is asked for, so there is never anything to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._recorded = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end: Event) -> float:
        return (end._recorded - self._recorded) * 1000

    def query(self) -> bool:
        return True

    def synchronize(self, *args: Any, **kwargs: Any) -> None:
        pass

    wait = synchronize


class Stream(contextlib.nullcontext[None]):
    cuda_stream = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.device = gpu(current.index)

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    query = Event.query
    synchronize = wait_stream = wait_event = Event.synchronize


def _constant(value: Any) -> Function:
    return lambda *args, **kwargs: value


def _named(name: str, function: Function) -> Function:
    """A function of its own for each name: `torch._dynamo` refuses to load if two are the same object."""

    def member(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    member.__name__ = member.__qualname__ = name
    return member


def _check_rng_states(*states: Any) -> None:
    if any(isinstance(state, Tensor) and state.is_cuda for state in states):
        raise TypeError("RNG state must be a torch.ByteTensor")


def install(patches: Patches, machine: Machine) -> None:
    def is_available() -> bool:
        if machine.count() and not asked_by_torch():
            machine.load_driver()
        return machine.count() > 0

    def current_device() -> int:
        machine.start()
        return current.index

    def set_device(device: Any) -> None:
        if device is not None and not (isinstance(device, int) and device < 0):
            target = machine.resolve(device)
            if target is None or not is_gpu(target):
                raise ValueError(f"Expected a cuda device, but got: {device}")
            current.index = target.index

    def set_indexed_device(device: Any) -> None:
        if isinstance(device, str | torch.device) and str(device) == "cuda":
            raise ValueError("Expected a torch.device with a specified index or an integer, but got:cuda")
        set_device(device)

    def set_rng_state(real: Function, new_state: Any) -> None:
        _check_rng_states(new_state)
        real(new_state)

    def about_card(answer: Any) -> Function:
        def ask(device: Any = None, *args: Any, **kwargs: Any) -> Any:
            machine.resolve("cuda" if device is None else device)
            return answer

        return ask

    class UseDevice:
        def __init__(self, device: Any) -> None:
            self._device = device

        def __enter__(self) -> None:
            self._outer = current.index
            set_device(self._device)

        def __exit__(self, *_: object) -> None:
            current.index = self._outer

    members: dict[str, Any] = {
        **dict.fromkeys(_WITHOUT_EFFECT.split(), _constant(None)),
        **dict.fromkeys(_COUNTERS.split(), _constant(0)),
        **dict.fromkeys(("Stream", "stream", "current_stream", "default_stream"), Stream),
        "Event": Event,
        "is_available": is_available,
        "device_count": machine.count,
        "is_initialized": lambda: machine.started and not asked_by_torch(),
        "init": machine.start,
        "_lazy_init": machine.start,
        "current_device": current_device,
        "set_device": set_indexed_device,
        "set_rng_state": lambda new_state, device="cuda": _check_rng_states(new_state),
        "set_rng_state_all": lambda new_states: _check_rng_states(*new_states),
        "device": UseDevice,
        "device_of": lambda tensor: UseDevice(tensor.device if tensor.is_cuda else None),
        "is_bf16_supported": _constant(True),
        "is_current_stream_capturing": _constant(False),
        "get_device_name": about_card(_PROPERTIES.name),
        "get_device_capability": about_card((_PROPERTIES.major, _PROPERTIES.minor)),
        "get_device_properties": about_card(_PROPERTIES),
        "mem_get_info": about_card((_MEMORY, _MEMORY)),
        "memory_stats": lambda device=None: collections.defaultdict(int),
        "memory_summary": _constant("Simulated CUDA does not count memory."),
        "initial_seed": torch.initial_seed,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state() for _ in range(machine.count())],
    }
    for real, ours in ((torch.cuda.Stream, Stream), (torch.cuda.Event, Event)):
        for base in real.__mro__[1:]:
            if isinstance(base, abc.ABCMeta):  # older releases of `torch._dynamo` check for it
                base.register(ours)
    for name, member in members.items():
        member = member if name in ("Stream", "Event", "device") else _named(name, member)
        patches.set(torch.cuda, name, member)
        for part in (torch.cuda.memory, torch.cuda.random):
            if name in part.__all__:
                patches.set(part, name, member)
    for owner in (torch, torch.random):
        patches.wrap(owner, "set_rng_state", set_rng_state)
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, _constant(0))
    patches.set(torch.backends.cudnn.m, "is_acceptable", _constant(False))  # type: ignore[attr-defined]
    _install_accelerator(patches, machine, members)
    _install_generator(patches, machine)
    _install_types(patches, machine)


def _install_accelerator(patches: Patches, machine: Machine, cuda: dict[str, Any]) -> None:
    accelerator = getattr(torch, "accelerator", None)
    members = {
        **{name: member for name, member in cuda.items() if hasattr(accelerator, name)},
        **dict.fromkeys(("current_device_index", "current_device_idx"), cuda["current_device"]),
        **dict.fromkeys(("set_device_index", "set_device_idx"), cuda["set_device"]),
        "device_index": cuda["device"],
        "current_accelerator": lambda check_available=False: torch.device("cuda") if machine.count() else None,
    }

    def for_users(member: Function) -> Function:
        return lambda real, *args, **kwargs: (real if asked_by_torch() else member)(*args, **kwargs)

    for name, member in members.items():
        patches.wrap(accelerator, name, for_users(member))


def _install_generator(patches: Patches, machine: Machine) -> None:
    class AnyGenerator(type(C.Generator)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, C.Generator)

    class Generator(C.Generator, metaclass=AnyGenerator):  # type: ignore[misc]
        def __new__(cls, device: Any = "cpu") -> Any:
            target = machine.resolve(device)
            if target is None or target is CPU:
                return C.Generator(device)
            generator = super().__new__(cls)
            generator._device = target
            return generator

        def __deepcopy__(self, memo: Any) -> Any:
            return Generator(self._device).set_state(self.get_state())

        @property
        def device(self) -> Any:
            return self._device

    Generator.__module__, Generator.__qualname__ = "torch", "Generator"
    patches.set(torch, "Generator", Generator)


def _install_types(patches: Patches, machine: Machine) -> None:
    class TensorType(type):
        dtype: torch.dtype

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, Tensor) and value.is_cuda and value.dtype == cls.dtype

        def __call__(cls, *args: Any, device: Any = None) -> Any:
            if len(args) != 1 or not isinstance(args[0], Tensor):
                return getattr(torch, cls.__name__)(*args).cuda(device)
            if not isinstance(args[0], cls):
                raise TypeError(WRONG_OPTIONS.format("cuda", args[0].device))
            return args[0][...]

    for name in (f"{prefix}Tensor" for prefix in _TYPES):
        traits = {"__module__": "torch.cuda", "dtype": getattr(torch, name).dtype, "is_cuda": True, "is_sparse": False}
        patches.set(torch.cuda, name, TensorType(name, (), traits))

    def set_default_tensor_type(real: Function, kind: Any) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        real(name.replace(".cuda.", "."))
        machine.default_to_gpu = ".cuda." in name

    patches.wrap(torch, "set_default_tensor_type", set_default_tensor_type)
