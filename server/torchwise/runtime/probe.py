"""Gathers facts for the doctor: `python probe.py OUTPUT FOLDER [STEP_TO_SKIP ...]`. It judges nothing.

Each step writes a line of JSON as it starts and another as it ends, so a crash or a hang loses only that step.
This file stands alone, and runs on Python 3.6 and on any torch: hence the quoted annotations.
"""

import os
import sys

_GUARDED = ("torch", "torchvision", "torchaudio", "numpy")


def _leave_users_code_out(folder: str) -> "list[str]":
    """Take off `sys.path` whatever would hide a real package, and return the files that would."""
    own = os.path.dirname(os.path.realpath(__file__))
    folder = os.path.realpath(folder) if folder else ""
    hiding, kept = [], []
    for entry in [folder, *sys.path]:
        real = os.path.realpath(entry) if entry else own
        packages = [os.path.join(real, name) for name in _GUARDED]
        # In one folder, a package comes before a module of its name.
        files = [package + ".py" for package in packages if not os.path.isfile(os.path.join(package, "__init__.py"))]
        installed = os.path.basename(real) in ("site-packages", "dist-packages")
        if real == folder and not installed:
            built = [package for package in packages if os.path.isfile(os.path.join(package, "version.py"))]
            files += [os.path.join(package, "__init__.py") for package in packages if package not in built]
            installed = bool(built)  # A checkout that was built in place.
        found = [file for file in files if os.path.isfile(file)]
        hiding += found
        if real != own and not found and (real != folder or installed) and entry in sys.path:
            kept.append(entry)
    sys.path[:] = kept
    return sorted(set(hiding))


_HIDING = _leave_users_code_out(sys.argv[2]) if __name__ == "__main__" else []

import importlib  # noqa: E402
import importlib.util  # noqa: E402
import json  # noqa: E402
import locale  # noqa: E402
import platform  # noqa: E402
import shutil  # noqa: E402
import warnings  # noqa: E402
from typing import Any  # noqa: E402

_PACKAGES = (*_GUARDED, "graphviz", "torchviz", "IPython", "tensorboard", "setuptools", "setuptools_scm")
_TOOLS = ("ninja", "dot", "nvcc", "c++", "cl")


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:2000]


def _distributions() -> "dict[str, list[dict[str, Any]]]":
    """Every copy of each guarded package, from its metadata, in the order of `sys.path`."""
    found: dict[str, list[dict[str, Any]]] = {}
    for entry in dict.fromkeys(map(os.path.realpath, sys.path)):
        try:
            names = sorted(os.listdir(entry))
        except OSError:
            continue
        for name in names:
            stem, kind = os.path.splitext(name)
            package = stem.partition("-")[0].lower()
            if package not in _GUARDED or kind not in (".dist-info", ".egg-info"):
                continue
            try:
                with open(os.path.join(entry, name, "METADATA" if kind == ".dist-info" else "PKG-INFO"), "rb") as file:
                    head = file.read(200000).decode("utf-8", "replace").splitlines()
            except OSError:
                continue
            versions = [line[8:].strip() for line in head if line.startswith("Version:")]
            requires = [line[14:].strip() for line in head if line.startswith("Requires-Dist:")]
            if versions:
                found.setdefault(package, []).append({"version": versions[0], "requires": requires, "folder": entry})
    return found


def _folder_of(package: str) -> "str | None":
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return os.path.dirname(spec.origin) if spec and spec.origin and spec.origin != "namespace" else None


def _python() -> "dict[str, Any]":
    try:
        locale.setlocale(locale.LC_ALL, "")
        locale.setlocale(locale.LC_ALL, "C")
        locale_error = None
    except locale.Error as error:
        locale_error = str(error)
    # An editor starts the interpreter without activating its environment.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    return {
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "platform": sys.platform,
        "path": [entry for entry in sys.path if os.path.isdir(entry)],
        "hiding": _HIDING,
        "packages": {name: folder for name, folder in zip(_PACKAGES, map(_folder_of, _PACKAGES)) if folder},  # noqa: B905
        "distributions": _distributions(),
        "tools": {name: shutil.which(name, path=path) for name in _TOOLS},
        "locale_error": locale_error,
    }


def _torch() -> "dict[str, Any]":
    torch = importlib.import_module("torch")
    version = getattr(torch, "version", None)
    mps = getattr(getattr(torch, "backends", None), "mps", None)
    xpu = getattr(torch, "xpu", None)
    torch.ones(2).add(1)
    return {
        "version": str(torch.__version__),
        "cuda": getattr(version, "cuda", None),
        "hip": getattr(version, "hip", None),
        "accelerator": "mps" if mps and mps.is_available() else "xpu" if xpu and xpu.is_available() else None,
    }


def _numpy() -> "dict[str, Any]":
    numpy = importlib.import_module("numpy")
    sys.modules["torch"].from_numpy(numpy.zeros(2)).numpy()
    return {"version": numpy.__version__}


def _cuda() -> "dict[str, Any]":
    cuda = sys.modules["torch"].cuda
    if not cuda.is_available():
        return {"devices": []}
    devices = [
        {"name": cuda.get_device_name(index), "capability": list(cuda.get_device_capability(index))}
        for index in range(cuda.device_count())
    ]
    return {"devices": devices, "architectures": cuda.get_arch_list() if hasattr(cuda, "get_arch_list") else []}


def _kernels() -> "dict[str, Any]":
    torch = sys.modules["torch"]
    errors: list[str | None] = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        try:
            torch.ones(2).cuda(index).add(1).cpu()
            errors.append(None)
        except Exception as error:
            errors.append(_describe(error))
    return {"errors": errors}


def _torchvision() -> "dict[str, Any]":
    torch, vision = sys.modules["torch"], importlib.import_module("torchvision")
    if hasattr(vision, "ops"):  # It imports without its compiled ops, and fails only when one is used.
        vision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
    return {"version": str(vision.__version__)}


def _torchaudio() -> "dict[str, Any]":
    return {"version": str(importlib.import_module("torchaudio").__version__)}


def main(output: str, skipped: "list[str]") -> None:
    def write(record: "dict[str, Any]") -> None:
        with open(output, "a", encoding="ascii") as file:
            file.write(json.dumps(record, default=str) + "\n")

    for step in (_python, _torch, _numpy, _cuda, _kernels, _torchvision, _torchaudio):
        name = step.__name__[1:]
        if name in skipped or (name in _GUARDED and not _folder_of(name)):
            if name == "torch":
                return
            continue
        write({"step": name})
        record: dict[str, Any] = {"step": name, "done": True}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                record["facts"] = step()
            except BaseException as error:
                record["error"] = _describe(error)
        record["warnings"] = [str(warning.message)[:2000] for warning in caught[:20]]
        write(record)
        if name == "torch" and "error" in record:
            return


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[3:])
    os._exit(0)  # A broken library may hang or crash while Python shuts down.
