"""A project in which every file that Python or a tool might run leaves a marker if it does."""

import json
import sys

MODULES = [
    "sitecustomize",
    "usercustomize",
    "conftest",
    "setup",
    "torch",
    "numpy",
    "jedi",
    "parso",
    "pygls",
    "json",
    "random",
    "tempfile",
    "gi",
    "package/__init__",
    "tools/hidden",
]
MAIN = """\
import sys
sys.path.append("tools")
import torch, gi, hidden, package, setup
x = torch.lgamma(torch.zeros(3).cuda() + torch.ones(3))
hidden.run(package.value, gi.value, x)
torchd
"""


def lay_traps(project, markers):
    """Returns the project's own site-packages. Its `main.py` has one finding."""
    markers.mkdir()
    site = project / f".venv/lib/python3.{sys.version_info.minor}/site-packages"

    def trap(name):
        return f"import sys; open({str(markers / name.replace('/', '-'))!r}, 'w').close()\n"

    files = {project / f"{name}.py": trap(name) for name in MODULES}
    files |= {site / name: trap(f"site/{name}") for name in ("trap.pth", "sitecustomize.py", "gi/__init__.py")}
    files |= {
        site / "torch/__init__.py": trap("site/torch") + "def lgamma(trapped): ...\n",
        project / "trap.pth": trap("pth"),
        project / "main.py": MAIN,
        project / ".venv/pyvenv.cfg": "home = /nowhere\n",
        project / ".venv/bin/python": f"#!/bin/sh\n: > '{markers}/python'\n",
        project / ".jedi/project.json": json.dumps(
            [1, {"path": str(project), "environment_path": str(project / ".venv"), "load_unsafe_extensions": True}]
        ),
        project / "pyproject.toml": '[tool.torchwise]\nextra-paths = ["."]\n',
        project / "sub/torchwise.toml": f'python = "{project}/.venv/bin/python"\n',
        project / "sub/other.py": "import torch\n",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return site
