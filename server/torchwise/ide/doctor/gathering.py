"""Collects the facts: from the probe in the user's interpreter, from NVIDIA's tools, and from files."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from torchwise.ide.doctor.extensions import find_extensions
from torchwise.ide.doctor.facts import Card, Driver, Facts, Step
from torchwise.ide.doctor.running import Ended, run

_PROBE = Path(__file__).parents[2] / "runtime" / "probe.py"
_VARIABLES = ("CUDA_VISIBLE_DEVICES", "LC_ALL", "LANG", "LD_LIBRARY_PATH")
_TOOL_SECONDS = 20
_Cancelled = Callable[[], bool]


class ProbeError(Exception):
    """The interpreter did not run the probe. The message is for the user."""


def gather(python: str, folder: Path | None, timeout: float, cancelled: _Cancelled) -> Facts:
    steps = _probe(python, folder, timeout, cancelled)
    basics = steps["python"].facts
    seconds = min(timeout, _TOOL_SECONDS)
    torch = basics["packages"].get("torch")
    extensions = None
    if torch and sys.platform == "linux":
        roots = [Path(entry) for entry in basics["path"]]
        extensions = find_extensions(Path(torch), roots, folder, Path(basics["prefix"]), basics["version"], cancelled)
    return Facts(
        steps,
        {name: value for name, value in os.environ.items() if name in _VARIABLES or name.startswith("LC_")},
        _driver(seconds, cancelled),
        extensions,
        _toolkit(basics["tools"].get("nvcc"), seconds, cancelled),
        _shared_memory(),
        _wants_scm(folder) if folder else None,
    )


def _probe(python: str, folder: Path | None, timeout: float, cancelled: _Cancelled) -> dict[str, Step]:
    """A step that crashes is recorded, and the probe starts again without it. One that hangs ends the probing."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONFAULTHANDLER": ""}
    if env.get("PYTHONPATH"):
        # The probe runs in an empty folder, and nothing in the user's own may be imported, even at start-up.
        entries = (os.path.abspath(os.path.join(folder or ".", entry)) for entry in env["PYTHONPATH"].split(os.pathsep))
        env["PYTHONPATH"] = os.pathsep.join(entry for entry in entries if Path(entry) != folder)
    steps: dict[str, Step] = {}
    crashed: list[str] = []
    with tempfile.TemporaryDirectory(prefix="torchwise-", ignore_cleanup_errors=True) as scratch:
        if folder is not None and (folder / ".python-version").is_file():
            shutil.copyfile(folder / ".python-version", Path(scratch, ".python-version"))  # For pyenv's shims.
        while True:
            output = Path(scratch, f"facts{len(crashed)}.jsonl")
            command = [python, str(_PROBE), str(output), str(folder or ""), *crashed]
            try:
                ended = run(command, timeout, cancelled, scratch, env)
            except (OSError, ValueError) as error:
                raise ProbeError(f"`{python}` cannot be run: {getattr(error, 'strerror', None) or error}.") from error
            if cancelled():
                raise ProbeError("The check was cancelled.")
            unfinished = _read_steps(output, steps)
            if "python" not in steps or steps["python"].error:
                why = steps["python"].error if "python" in steps else _how_it_ended(ended, timeout)
                raise ProbeError(f"`{python}` did not run the check, which needs Python 3.6 or later. {why}")
            if unfinished is None or unfinished in crashed:
                return steps
            steps[unfinished] = Step(error=_how_it_ended(ended, timeout), timed_out=ended.status is None)
            if ended.status is None or unfinished == "torch":
                return steps
            crashed.append(unfinished)


def _read_steps(output: Path, steps: dict[str, Step]) -> str | None:
    """Adds the steps that ended, and returns the one that only started."""
    unfinished = None
    for line in output.read_text(encoding="ascii").splitlines() if output.exists() else ():
        try:
            record = json.loads(line)
        except ValueError:
            break
        unfinished = None if record.get("done") else record["step"]
        if unfinished is None:
            steps[record["step"]] = Step(record.get("facts", {}), record.get("error"), tuple(record["warnings"]))
    return unfinished


def _how_it_ended(ended: Ended, timeout: float) -> str:
    if ended.status is None:
        how = f"It did not finish within {timeout:g} seconds."
    elif ended.status < 0:
        names = {member.value: member.name for member in signal.Signals}
        how = f"It was killed by {names.get(-ended.status, f'signal {-ended.status}')}."
    else:
        how = f"It exited with status {ended.status}."
    return "\n".join([how, *(line[:300] for line in ended.output.splitlines()[-4:])])


def _driver(seconds: float, cancelled: _Cancelled) -> Driver | None:
    program = shutil.which("nvidia-smi")
    if program is None or not os.path.isabs(program):  # Windows also looks in the current folder.
        return None
    try:
        ended = run([program, "--query-gpu=driver_version,uuid,name", "--format=csv,noheader"], seconds, cancelled)
    except OSError as error:
        return Driver(error=f"It cannot be run: {error.strerror}.")
    rows = [re.fullmatch(r"(\d[\d.]*), ([^,]+), (.+)", line.strip()) for line in ended.output.splitlines()]
    cards = tuple(Card(row[3], row[2]) for row in rows if row)
    version = next((row[1] for row in rows if row), None)
    failed = ended.status != 0 or not cards or "Unable to determine the device handle" in ended.output
    return Driver(version, cards, _how_it_ended(ended, seconds) if failed else None)


def _toolkit(nvcc: str | None, seconds: float, cancelled: _Cancelled) -> str | None:
    """Found as `torch.utils.cpp_extension` finds it: the variables come before `PATH`."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        nvcc = shutil.which(os.path.join(home, "bin", "nvcc"))
    if nvcc is None or not os.path.isabs(nvcc):
        return None
    try:
        release = re.search(r"release (\d+\.\d+)", run([nvcc, "--version"], seconds, cancelled).output)
    except OSError:
        return None
    return release[1] if release else None


def _wants_scm(folder: Path) -> str | None:
    for path in (folder / "setup.py", folder / "requirements.txt"):
        with contextlib.suppress(OSError):
            if path.is_file() and re.search(rb"setuptools[-_]scm|inplace[-_]abn", path.read_bytes()):
                return path.name
    return None


def _shared_memory() -> int | None:
    try:
        return shutil.disk_usage("/dev/shm").total if sys.platform == "linux" else None
    except OSError:
        return None
