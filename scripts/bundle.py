"""Fills bundled/libs with torchwise and its dependencies, in a form that runs on any platform and Python 3.10+."""

from __future__ import annotations

import hashlib
import py_compile
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parent.parent
LIBS = ROOT / "bundled" / "libs"
PINS = ROOT / "scripts" / "bundle-pins.txt"
STAMP = ROOT / "build" / "bundle.stamp"
OLDEST_PYTHON = "3.10"

NATIVE_SUFFIXES = {".so", ".dylib", ".dll", ".pyd", ".exe", ".pdb", ".c", ".cpp", ".h", ".hpp", ".pyx", ".pxd"}
UNUSED = [
    "bin",
    "*.dist-info/RECORD",
    # Thousands of stub files for libraries that have no bearing on torch code.
    "jedi/third_party/typeshed/stubs",
    "jedi/third_party/django-stubs/django-stubs",
]
LOADED_LATER = {"debugpy", "jedi", "parso"}


def main() -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = on_any_platform(project["dependencies"])
    recipe = repr(requirements).encode() + PINS.read_bytes() + Path(__file__).read_bytes()
    stamp = hashlib.sha256(recipe).hexdigest()
    if not (LIBS.is_dir() and STAMP.is_file() and STAMP.read_text() == stamp):
        STAMP.unlink(missing_ok=True)
        shutil.rmtree(LIBS, ignore_errors=True)
        install_with_dependencies(requirements)
        prune()
        STAMP.parent.mkdir(exist_ok=True)
        STAMP.write_text(stamp)
    shutil.rmtree(LIBS / "torchwise", ignore_errors=True)
    shutil.copytree(ROOT / "server" / "torchwise", LIBS / "torchwise")
    for cache in list(LIBS.rglob("__pycache__")):
        shutil.rmtree(cache)
    precompile()


def precompile() -> None:
    """Spares the first start on this version of Python. Installing changes time stamps, so a hash checks each file."""
    for path in LIBS.rglob("*.py"):
        inside = path.relative_to(LIBS)
        if inside.parts[0] not in LOADED_LATER:
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(str(path), dfile=inside.as_posix(), doraise=True, optimize=0, invalidation_mode=mode)


def on_any_platform(requirements: Iterable[str]) -> list[str]:
    """The requirements that are no extras, without their environment markers.

    pip judges markers by the Python that runs it, whatever `--python-version` says. On 3.11 it would leave out
    what only 3.10 needs.
    """
    split = (requirement.partition(";") for requirement in requirements)
    return sorted({requirement.strip() for requirement, _, marker in split if "extra" not in marker})


def install_with_dependencies(requirements: list[str]) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--no-deps", "--upgrade"]
    pure = ["--only-binary=:all:", "--implementation=py", "--platform=any", f"--python-version={OLDEST_PYTHON}"]
    installed: set[str] = set()
    while requirements:
        subprocess.run([*pip, *pure, "--target", str(LIBS), "--constraint", str(PINS), *requirements], check=True)
        installed.update(map(name_of, requirements))
        needed = on_any_platform(r for dist in distributions(path=[str(LIBS)]) for r in dist.requires or ())
        requirements = [requirement for requirement in needed if name_of(requirement) not in installed]


def name_of(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def prune() -> None:
    # Even debugpy's universal wheel holds native helpers. They speed up tracing and attach to running processes.
    native = [path for path in LIBS.rglob("*") if path.suffix in NATIVE_SUFFIXES]
    for path in native + [path for pattern in UNUSED for path in LIBS.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError:
        sys.exit("pip could not install the dependencies. Each must have a pure-Python wheel for Python 3.10.")
