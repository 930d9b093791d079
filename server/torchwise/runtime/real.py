"""The real back end: finding a GPU without disturbing the program that is about to use it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import warnings

import torch

_PROBE = (
    "import json, torch; "
    "print(json.dumps([torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]"
    " if torch.cuda.is_available() else []))"
)


def built_for_gpus() -> bool:
    return bool(torch.version.cuda or torch.version.hip)


def find_cards() -> list[str]:
    """The names of the usable GPUs.

    Another process asks. Asking here would start the driver, after which `CUDA_VISIBLE_DEVICES` has no effect and
    forked workers cannot use CUDA.
    """
    if not built_for_gpus():
        return []
    answer = _ask_a_fork() if sys.platform == "linux" else _ask_a_new_interpreter()
    try:
        return [str(name) for name in json.loads(answer.splitlines()[-1])]
    except (IndexError, ValueError):
        return []


def _ask_a_fork() -> bytes:
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
        child = os.fork()
    if child == 0:
        try:
            with os.fdopen(writing, "w") as sys.stdout:
                exec(_PROBE, {})
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return answer


def _ask_a_new_interpreter() -> bytes:
    return subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, check=False).stdout


def card_of(device: str, cards: list[str]) -> str:
    """The program may have chosen other visible devices since the probe, so torch is asked again if it can be."""
    index = torch.device(device).index or 0
    try:
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return torch.cuda.get_device_name(index)
    except (RuntimeError, AssertionError):  # after a device-side assert, every CUDA call fails
        pass
    return cards[min(index, len(cards) - 1)]


def wait_for_kernels() -> None:
    """An error in the last kernel must not be lost when the program ends."""
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
