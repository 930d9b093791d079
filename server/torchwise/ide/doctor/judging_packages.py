"""Judges torch, the packages that must match it, and compiled extensions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from torchwise.ide.doctor.facts import Extension, Facts, Step
from torchwise.ide.doctor.report import Check

_COMPANIONS = ("torchvision", "torchaudio")
_REQUIREMENT = re.compile(r"torch ?\(?(==|>=) ?(\d[\w.]*)")
_REINSTALL = "Reinstall it with this interpreter's pip: `python -m pip install --force-reinstall torch`."
_IMPORT_REMEDIES = (
    ("SIGILL", "This build uses instructions that this CPU or emulator lacks. Install another, or build torch here."),
    ("OMP: Error #15", "Two OpenMP runtimes are loaded. Install torch and NumPy with one package manager."),
    ("iJIT_NotifyEvent", "This torch needs an older MKL. Install `mkl<2024.1`, or a newer torch."),
    ("WinError 126|DLL load failed", "Install Microsoft's Visual C++ Redistributable, then reinstall torch."),
    ("GLIBC", "The system's C or C++ library is older than this build needs. Use a newer system, or an older torch."),
    (r"lib(?:cu|nccl|nv)\w*\.so", f"A CUDA library that torch needs is absent, or is another version. {_REINSTALL}"),
    (
        "ModuleNotFoundError: No module named '(?!torch)",
        "Install the missing package; `python -m pip check` lists all.",
    ),
)


def judge_packages(facts: Facts) -> Iterator[Check]:
    for path in facts.of("python")["hiding"]:
        message = f"`{path}` hides the installed package of that name from the scripts that can import it."
        yield Check("shadowed", "problem", message, "Rename it. It was left out of this check, and was not run.")
    yield from _torch(facts)
    yield from _numpy(facts)
    for name in _COMPANIONS:
        yield from _companion(facts, name)
    yield from _extensions(facts)


def _torch(facts: Facts) -> Iterator[Check]:
    step = facts.steps.get("torch")
    if step is None:
        remedy = "Choose the interpreter that has it, or install it with `python -m pip install torch`."
        yield Check("torch-missing", "problem", "torch is not installed for this interpreter.", remedy)
    elif step.timed_out:
        remedy = "Try again with a longer timeout: a first import from a network drive can take minutes."
        yield Check("torch-import", "problem", "`import torch` hangs.", remedy, step.error)
    elif step.error:
        remedy = next((text for pattern, text in _IMPORT_REMEDIES if re.search(pattern, step.error)), _REINSTALL)
        if facts.variables.get("LD_LIBRARY_PATH") and ".so" in step.error:
            remedy = f"First try without `LD_LIBRARY_PATH`, which can put other libraries before torch's own. {remedy}"
        yield Check("torch-import", "problem", "`import torch` fails.", remedy, step.error)
    else:
        cuda, hip = step.facts["cuda"], step.facts["hip"]
        build = f"for CUDA {cuda}" if cuda else f"for ROCm {hip}" if hip else "without CUDA"
        yield Check("torch", "ok", f"torch {step.facts['version']}, built {build}.")
    copies = facts.of("python")["distributions"].get("torch", [])
    if len({copy["version"] for copy in copies}) > 1:
        listed = "\n".join(f"{copy['version']} in {copy['folder']}" for copy in copies)
        remedy = "If the one in use is not the one you meant, uninstall torch until none is left, and install it once."
        yield Check("torch-twice", "note", "More than one torch is installed.", remedy, listed)


def _numpy(facts: Facts) -> Iterator[Check]:
    step = facts.steps.get("numpy")
    if step is None:
        if facts.of("torch") and "numpy" not in facts.of("python")["packages"]:
            yield Check("numpy-missing", "note", "NumPy is not installed, so `.numpy()` fails.", "Install `numpy`.")
    elif step.error:
        too_new = _release(_version(facts, "numpy")) >= (2,) and _release(_version(facts, "torch")) < (2, 3)
        remedy = "Install `numpy<2`, or torch 2.3 or later." if too_new else "Reinstall NumPy, and update torch."
        yield Check("numpy-mismatch", "problem", "torch cannot exchange arrays with this NumPy.", remedy, step.error)
    else:
        yield Check("numpy", "ok", f"NumPy {step.facts['version']} works with torch.")


def _companion(facts: Facts, name: str) -> Iterator[Check]:
    torch, own = _version(facts, "torch"), _version(facts, name)
    if name not in facts.of("python")["packages"] or torch is None:
        return
    step = facts.steps.get(name, Step())
    label = f"{name} {own}" if own else name
    reason = _other_release(facts, name, torch) or _other_flavour(facts, name, torch, own)
    remedy = (
        f"Uninstall both, then install torch and {name} in one command and from one index, "
        "so that the release and the CPU or CUDA build agree."
    )
    if absent := re.match(r"ModuleNotFoundError: No module named '(?!torch)([\w.]+)'", step.error or ""):
        message = f"{label} needs the module `{absent[1]}`, which is not installed."
        yield Check(f"{name}-import", "problem", message, "Install it; `python -m pip check` names its package.")
    elif step.error:
        message = f"{label} does not work with torch {torch}{f': {reason}' if reason else ''}."
        yield Check(f"{name}-mismatch", "problem", message, remedy, step.error)
    elif reason:
        level: Literal["note", "problem"] = "note" if step.facts else "problem"
        works = "loads, but" if step.facts else "does not fit:"
        yield Check(f"{name}-mismatch", level, f"{label} {works} {reason}.", remedy)
    elif step.facts:
        yield Check(name, "ok", f"{label} works with torch.")


def _other_release(facts: Facts, name: str, torch: str) -> str | None:
    for copy in facts.of("python")["distributions"].get(name, [])[:1]:
        for found in filter(None, map(_REQUIREMENT.match, copy["requires"])):
            wanted, has = _release(found[2]), _release(torch)
            if has < wanted or (found[1] == "==" and has != wanted):
                return f"it requires `torch{found[1]}{found[2]}`"
    return None


def _other_flavour(facts: Facts, name: str, torch: str, own: str | None) -> str | None:
    cuda = facts.of("torch").get("cuda")
    ours = f"cu{cuda.replace('.', '')}" if cuda else _flavour(torch)
    theirs = _flavour(own or "")
    if ours and theirs and ours != theirs:
        return f"it is a `{theirs}` build, and torch is a `{ours}` build"
    needs = (need for item in facts.extensions or () if item.package == name for need in item.missing_libraries)
    missing = next(needs, None)
    return f"it needs `{missing}`, which this torch does not bring" if missing else None


def _extensions(facts: Facts) -> Iterator[Check]:
    if facts.extensions is None:
        return
    packages: dict[str, list[Extension]] = {}
    for extension in facts.extensions:
        if extension.package not in _COMPANIONS:
            packages.setdefault(extension.package, []).append(extension)
    checks = [check for name, own in packages.items() for check in _package(facts, name, own)]
    yield from checks
    if packages and not checks:
        names = ", ".join(f"`{name}`" for name in packages)
        yield Check("extensions", "ok", f"The compiled extensions find what they need from torch: {names}.")


def _package(facts: Facts, name: str, extensions: list[Extension]) -> Iterator[Check]:
    broken = [extension for extension in extensions if extension.missing_symbols or extension.missing_libraries]
    if not broken:
        return
    # Some packages ship a library for each set-up, and load the one that fits.
    level: Literal["note", "problem"] = "problem" if len(broken) == len(extensions) else "note"
    subject = f"`{name}`" if level == "problem" else f"Part of `{name}`"
    detail = "\n".join(
        f"{item.path} needs {(*item.missing_libraries, *item.missing_symbols)[0]}" for item in broken[:5]
    )
    rebuild = (
        "Delete its `build` folder and compiled files, and reinstall it with "
        "`python -m pip install --force-reinstall --no-deps --no-cache-dir --no-build-isolation`, or take a wheel made "
        "for this torch."
    )
    libraries = [library for extension in broken for library in extension.missing_libraries]
    if runtime := next((library for library in libraries if library.startswith("libcudart")), None):
        cuda = facts.of("torch").get("cuda")
        ours = f"torch uses CUDA {cuda}" if cuda else "torch does not bring one"
        message = f"{subject} needs the CUDA runtime `{runtime}`, which was not found; {ours}."
        yield Check("cuda-runtime-missing", level, message, f"{rebuild} Or install that runtime.", detail)
    else:
        other = " `torch.nn.CTCLoss` replaces it." if "warpctc" in name.replace("_", "") else ""
        yield Check("stale-extension", level, f"{subject} was compiled against another torch.", rebuild + other, detail)


def _version(facts: Facts, name: str) -> str | None:
    copies = facts.of("python")["distributions"].get(name)
    version: str | None = facts.of(name).get("version") or (copies[0]["version"] if copies else None)
    return version


def _release(version: str | None) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", version or "")
    return tuple(int(part or 0) for part in found.groups()) if found else ()


def _flavour(version: str) -> str | None:
    found = re.search(r"\+(cpu|cu\d+|rocm[\d.]+|xpu)", version)
    return found[1] if found else None
