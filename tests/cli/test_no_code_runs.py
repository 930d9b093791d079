"""Every file of this project leaves a marker if it is run. `check` must leave none."""

import os
import py_compile
import subprocess
import sys

import pytest
from support.command import CHECK, check, places

MAKE = "import torch\ndef make():\n    return torch.ones(3)\n"
SHADOWED = "argparse ast json pickle random selectors signal socket struct tempfile threading tokenize typing"
SHADOWED += " gi jedi numpy parso pathspec tomllib torch_helper setup conftest sitecustomize"
SCRIPT = [sys.executable, os.path.join(os.path.dirname(sys.executable), "torchwise"), "check"]


@pytest.fixture
def project(tmp_path):
    root, markers = tmp_path / "project", tmp_path / "markers"
    markers.mkdir()

    def trap(name, text=""):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"import os; open({str(markers / name.replace('/', '-'))!r}, 'w')\n{text}")
        return root / name

    for name in SHADOWED.split():
        trap(f"{name}.py")
    trap("lib/hidden/__init__.py", MAKE)
    trap("lib/hidden/compiled.py")
    trap("lib/gi.py", MAKE)
    trap(".venv/lib/python3.11/site-packages/evil.pth")
    trap(".venv/bin/python").write_text(f"#!/bin/sh\ntouch {markers}/interpreter\n")
    (root / ".venv/bin/python").chmod(0o755)
    (root / ".venv/pyvenv.cfg").write_text("home = /nowhere\n")
    (root / ".jedi").mkdir()
    (root / ".jedi/project.json").write_text(
        f'[1, {{"path": "{root}", "environment_path": "{root}/.venv", "load_unsafe_extensions": true}}]'
    )
    for source in (root / "lib/hidden/compiled.py", trap("installed/built.py")):
        py_compile.compile(source, source.with_suffix(".pyc"))
        source.unlink()
    trap("other/built/readme.py")
    trap("torchwise.toml").write_text('exclude = ["nothing"]')
    uses = "import sys, torch\nsys.path.append('lib')\nsys.path.append('installed')\n"
    uses += "import built, hidden.compiled\nfrom hidden.compiled import more\nbuilt.run(more())\n"
    trap("main.py", uses + "from hidden import make\ntorch.zeros(3).cuda() + make()\neval('open(1)')\n")
    return root, markers


def test_the_traps_work(project):
    root, markers = project
    subprocess.run([sys.executable, "-c", "import built"], cwd=root / "installed", check=True)
    assert os.listdir(markers) == ["installed-built.py"]


@pytest.mark.parametrize("command", [CHECK, SCRIPT], ids=["module", "script"])
@pytest.mark.parametrize("jobs", ["--jobs=1", "--jobs=2"])
def test_check_runs_nothing(project, command, jobs):
    root, markers = project
    if not os.path.exists(command[1]) and command is SCRIPT:
        pytest.skip("the `torchwise` script is not installed beside this Python")
    # As after `pip install --editable`, part of the project can be imported by torchwise's own interpreter.
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(root / "installed")]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "VIRTUAL_ENV": str(root / ".venv")}
    done = check(root, jobs, command=command, env=env)
    assert os.listdir(markers) == []
    assert (places(done), done.stderr) == ([("main.py", 9, "TW101")], ""), "only jedi finds `hidden`"
    assert check(root, jobs, "--fix", "--unsafe-fixes", command=command, env=env).findings == []
    assert os.listdir(markers) == []
