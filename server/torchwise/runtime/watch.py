"""Watches every torch call, on both back ends: where tensors come from, what writes to them, and what fails."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections import deque
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from . import inplace
from .failures import Call, Judge
from .patches import Function, Patches
from .places import Place, here
from .records import C, Origin, Tensor, Write, record_of, tensors_in, unwatched

_INERT = {"__hash__", "__len__", "dim", "size", "numel", "stride", "is_floating_point", "is_complex"}
_PRINTING = {"__repr__", "__format__"}
_HOOKS = {"register_hook", "register_post_accumulate_grad_hook"}
_DATA, _GRAD_FN = C.TensorBase.data, C.TensorBase.grad_fn
_MOVES = {"to", "cuda", "cpu", "type", "type_as"}
_OVERRIDE_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
_WRITES_KEPT = 256


class _Thread(threading.local):
    in_call = False
    """Whether torch's C++ is at work on a call that is already being watched."""
    opened: Any = None


thread = _Thread()


class Watch(TorchFunctionMode):
    """The real back end as it stands. The simulator overrides `run`, `run_backward`, `device_of` and `on_thread`."""

    def __init__(self, judge: Judge) -> None:
        super().__init__()
        self.judge = judge
        self.python_in_backward = False
        """Whether the program has done anything that can make a backward pass call its code."""
        self._opened: dict[Function, Function] = {}
        self._recent_writes: deque[Write] = deque(maxlen=4096)
        self._untracked: Any = WeakIdKeyDictionary()
        """Results of `.data`. They count their own versions, so writes to them never upset autograd."""

    def install(self, patches: Patches) -> None:
        patches.wrap(torch.autograd, "_engine_run_backward", self._backward)
        patches.wrap(torch, "from_numpy", lambda real, *args: self.observe("from_numpy", real, args, {}))
        patches.wrap(torch, "compile", functools.partial(_compile_nothing, patches))
        patches.wrap(threading.Thread, "start", self._start_thread)
        apply = vars(torch.autograd.Function)["apply"].__func__

        def watched_apply(cls: type, *args: Any, **kwargs: Any) -> Any:
            self.python_in_backward = True
            return self.observe(cls.__name__, apply, (cls, *args), kwargs)

        patches.set(torch.autograd.Function, "apply", classmethod(watched_apply))
        patches.enter_context(self.on_thread())

    def on_thread(self) -> contextlib.AbstractContextManager[Any]:
        return self

    def run(self, name: str, func: Function, args: Any, kwargs: Any, operands: list[Tensor]) -> Any:
        return func(*args, **kwargs)

    def run_backward(self, engine: Function, *args: Any, **kwargs: Any) -> Any:
        return engine(*args, **kwargs)

    def device_of(self, tensor: Tensor) -> Any:
        return tensor.device

    def __torch_function__(self, func: Function, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name == "__get__":
            return self._get(func, args)
        if name in _INERT or thread.in_call:
            return func(*args, **kwargs)
        if name in _HOOKS:
            self.python_in_backward = True
        if name in _PRINTING:
            return self.run(name, func, args, kwargs, [])
        if type(func) is FunctionType and func is not thread.opened and all(kind is Tensor for kind in types):
            outer, thread.opened = thread.opened, func
            try:
                with self:
                    return self._open(func)(*args, **kwargs)
            finally:
                thread.opened = outer
        return self.observe(name, func, args, kwargs, self.run)

    def _get(self, getter: Any, args: Any) -> Any:
        value, attribute = getter(*args), getattr(getter, "__self__", None)
        if attribute is _DATA:
            self._untracked[value] = True
        elif attribute is _GRAD_FN and not thread.in_call:  # the way to a node's hooks
            self.python_in_backward = True
        return value

    def _open(self, func: Function) -> Function:
        """A copy of one of torch's Python functions that does not hand itself to the mode again.

        A mode is off while it handles a call, which would hide everything inside `F.*` and `backward()`.
        """
        copy = self._opened.get(func)
        if copy is None:
            if not func.__globals__.get("__name__", "").startswith("torch"):
                return func
            names = {**func.__globals__, **dict.fromkeys(_OVERRIDE_CHECKS, lambda *_: False)}
            copy = FunctionType(func.__code__, names, func.__name__, func.__defaults__, func.__closure__)
            copy.__kwdefaults__ = func.__kwdefaults__
            self._opened[func] = copy
        return copy

    def observe(self, name: str, func: Function, args: Any, kwargs: Any, run: Function | None = None) -> Any:
        if self.judge.pending:
            with self.resumed():
                self.judge.settle()
        operands = tensors_in((*args, *kwargs.values()) if kwargs else args)
        with unwatched():
            versions = [-1 if tensor.is_inference() else tensor._version for tensor in operands]
        try:
            result = run(name, func, args, kwargs, operands) if run else func(*args, **kwargs)
        except (RuntimeError, TypeError) as error:
            with self.resumed():
                self.judge.call_failed(error, Call(name, args, kwargs, operands), sys._getframe(1))
            raise
        with unwatched():
            self._note(name, operands, versions, result)
        return result

    def _note(self, name: str, operands: list[Tensor], versions: list[int], result: Any) -> None:
        place = here()
        for tensor, version in zip(operands, versions, strict=True):
            if version >= 0 and not tensor.is_inference() and tensor._version != version:
                self._note_write(name, tensor, place)
        for tensor in (result,) if type(result) is Tensor else tensors_in((result,)):
            inplace.note_node(tensor, name, place)
            record = record_of(tensor)
            if record.origin is None:
                record.origin = self._origin(name, tensor, operands, place)

    def _note_write(self, name: str, tensor: Tensor, place: Place | None) -> None:
        base = tensor if tensor._base is None else tensor._base
        if self._untracked and base in self._untracked:
            return
        write = Write(tensor._version, name, place, (tensor.shape, base.shape))
        self._recent_writes.append(write)
        record = record_of(tensor)
        if record.writes is None:
            record.writes = deque(maxlen=_WRITES_KEPT)
        elif record.writes[-1][1:3] == (name, place):  # a loop must not push out the write before it
            record.writes.pop()
        record.writes.append(write)
        inplace.note_node(base, name, place)

    def _origin(self, name: str, tensor: Tensor, operands: list[Tensor], place: Place | None) -> Origin:
        device = self.device_of(tensor)
        if name in _MOVES and operands and self.device_of(operands[0]) != device:
            return Origin(f"moved to {device}", place, device)
        for operand in operands:
            origin = record_of(operand).origin
            if origin is not None and origin.device == device:
                return Origin("computed", place, device, origin.source or origin)
        return Origin("created", place, device)

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Watch again from inside a call, where the user's hooks and the debug console are about to run."""
        active = any(C._get_function_stack_at(i) is self for i in range(C._len_torch_function_stack()))
        outer, thread.in_call, thread.opened = (thread.in_call, thread.opened), False, None
        try:
            with contextlib.nullcontext() if active else self:
                yield
        finally:
            thread.in_call, thread.opened = outer

    def _backward(self, engine: Function, roots: Any, *args: Any, **kwargs: Any) -> Any:
        with self.resumed():
            try:
                return self.run_backward(engine, roots, *args, **kwargs)
            except RuntimeError as error:
                with unwatched():
                    overwrite = inplace.explain(error, roots, self._recent_writes)
                call = Call("backward", (), {}, tensors_in((roots, *args[:1])))
                self.judge.call_failed(error, call, sys._getframe(1), overwrite)
                raise

    def _start_thread(self, start: Function, new: threading.Thread) -> None:
        """Modes belong to a thread, so each new one enters them for itself."""
        body = new.run

        def run() -> None:
            with self.on_thread():
                body()

        if not getattr(new, "is_pydev_daemon_thread", False):
            vars(new)["run"] = run
        start(new)


def _compile_nothing(patches: Patches, real: Function, model: Any = None, **_: Any) -> Any:
    """Compiled code has no lines to stop on. The wrapper stays, since it renames a module's state."""
    if hasattr(torch.compiler, "set_stance"):
        patches.enter_context(torch.compiler.set_stance("force_eager"))
    else:
        patches.enter_context(importlib.import_module("torch._dynamo").config.patch(disable=True))
    return real(model, backend="eager")
