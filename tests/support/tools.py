"""Finds the programs that the editor and packaging tests drive, and builds the .vsix for them."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"

# Tests that use the .vsix share a worker, so that it is built once and never by two at a time.
uses_vsix = pytest.mark.xdist_group("vsix")


def unavailable(reason):
    if os.environ.get("TORCHWISE_REQUIRE_EDITORS"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def find_tool(name):
    """From TORCHWISE_TEST_NAME, else from .editors/, else from PATH."""
    variable = "TORCHWISE_TEST_" + name.upper().replace("-", "_").replace(".", "")
    found = os.environ.get(variable) or shutil.which(name, path=ROOT / ".editors" / name / "bin") or shutil.which(name)
    if not found or not _starts(found):
        unavailable(f"{name} was not found: run `bash scripts/install-editors.sh`, or set {variable}")
    return Path(found)


@functools.cache
def _starts(program):
    # A version manager leaves shims on PATH for programs that it will not run.
    env = {**os.environ, "PATH": os.pathsep.join([os.path.dirname(program), os.environ["PATH"]])}
    return shutil.which(program) and subprocess.run([program, "--help"], capture_output=True, env=env).returncode == 0


def run(*command, expect=0, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done.stdout


@functools.cache
def built_vsix():
    if not (ROOT / "node_modules").is_dir():
        unavailable("node_modules is missing: run `bash scripts/setup.sh`")
    vsix = ROOT / "build" / "tested.vsix"
    run("npm", "run", "package", "--", vsix, cwd=ROOT, env={**os.environ, "PYTHON": sys.executable})
    return vsix
