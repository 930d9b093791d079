"""Finds the Python that runs the user's code, for a run and for the doctor."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys

from torchwise.dap.options import LaunchError


def find_interpreter(asked: str | None) -> str:
    """The one asked for; else the active virtual environment, ours if it has torch, Conda's, or the one on PATH."""
    if asked is not None:
        path = os.path.expanduser(asked)
        found = _python_in(path) if os.path.isdir(path) else shutil.which(path)
        if found is None:
            raise LaunchError(f"The Python interpreter {asked} was not found, or cannot be run.")
        return os.path.abspath(found)
    return (
        _python_in(os.environ.get("VIRTUAL_ENV"))
        or (sys.executable if importlib.util.find_spec("torch") else None)
        or _python_in(os.environ.get("CONDA_PREFIX"))
        or shutil.which("python")
        or shutil.which("python3")
        or sys.executable
    )


def _python_in(environment: str | None) -> str | None:
    names = ("bin/python", "Scripts/python.exe", "python.exe") if environment else ()
    return next(filter(None, (shutil.which(os.path.join(environment or "", name)) for name in names)), None)
