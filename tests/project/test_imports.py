"""Every way to import reaches the same function."""

import pytest
from support.fixtures import findings, write

from torchwise.ide.analysis import Analyzer
from torchwise.project.project import Project

MAKE = "import torch\n\ndef make():\n    return torch.ones(2)\n"
USE = "\nimport torch\ntorch.ones(2, device=0) + {}()\n"
PACKAGE = {"pkg/__init__.py": "from .inner.tools import make\nfrom . import inner\n", "pkg/inner/tools.py": MAKE}


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("import pkg.inner.tools", "pkg.inner.tools.make"),
        ("import pkg.inner.tools as tools", "tools.make"),
        ("from pkg.inner import tools", "tools.make"),
        ("from pkg.inner.tools import make as build", "build"),
        ("from pkg import make", "make"),
        ("from pkg import *", "make"),
        ("try:\n    from pkg import make\nexcept ImportError:\n    make = None", "make"),
        ("import sys\nsys.path.append('pkg/inner')\nfrom tools import make", "make"),
    ],
)
def test_a_function_is_followed(statement, name, tmp_path):
    found = findings(tmp_path, {**PACKAGE, "main.py": statement + USE.format(name)})
    assert [(finding.code, finding.related[0].span.path.name) for finding in found] == [("TW101", "tools.py")]


def test_a_relative_import_goes_up(tmp_path):
    files = {**PACKAGE, "pkg/other/run.py": "from ..inner.tools import make" + USE.format("make")}
    assert [finding.span.path.name for finding in findings(tmp_path, files)] == ["run.py"]


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("import torch as th", "th.ones"),
        ("from torch import ones as filled", "filled"),
        ("from torch import *", "ones"),
    ],
)
def test_torch_is_recognised(statement, name, tmp_path):
    assert len(findings(tmp_path, {"main.py": f"{statement}\n{name}(2).cuda() + {name}(2)\n"})) == 1


def test_an_import_cycle_ends(tmp_path):
    files = {
        "a.py": "from b import x\ny = x\n",
        "b.py": "from a import y\nx = y\n",
        "main.py": "from a import y\ny()\n",
    }
    assert findings(tmp_path, files) == []


def test_an_installed_package_is_followed_only_if_it_builds_on_torch(tmp_path):
    site, root = tmp_path / "site-packages", tmp_path / "project"
    write(root, {"main.py": "from layers import make" + USE.format("make")})
    for requirement, count in (("numpy", 0), ("torch>=2", 1)):
        write(site, {"layers/__init__.py": MAKE, "layers-1.0.dist-info/METADATA": f"Requires-Dist: {requirement}\n"})
        found = Analyzer(Project(root, site_packages=[site])).analyze(root / "main.py").findings
        assert len(found) == count
    assert {edit.span.path.name for fix in found[0].fixes for edit in fix.edits} == {"main.py"}


def test_a_model_of_an_installed_function_wins_over_its_source(tmp_path):
    site, root = tmp_path / "site-packages", tmp_path / "project"
    source = "def create_model(name):\n    return globals()[name]()\n"
    write(site, {"timm/__init__.py": source, "timm-1.0.dist-info/METADATA": "Requires-Dist: torch\n"})
    write(root, {"main.py": "import timm, torch\ntimm.create_model('a')(torch.ones(1, 3).cuda())\n"})
    found = Analyzer(Project(root, site_packages=[site])).analyze(root / "main.py").findings
    assert [finding.code for finding in found if finding.severity.is_loud] == ["TW104"]


def test_resolving_runs_none_of_the_project(tmp_path):
    marker = tmp_path / "ran"
    trap = f"open({str(marker)!r}, 'w')\n"
    files = {
        "lib/gi.py": trap + MAKE,
        "main.py": "import sys\nsys.path.append('lib')\nfrom gi import make" + USE.format("make"),
    }
    assert len(findings(tmp_path, files)) == 1
    assert not marker.exists()


def test_a_module_that_appears_is_found_after_a_refresh(tmp_path):
    write(tmp_path, {"app/main.py": "from tools import make" + USE.format("make")})
    analyzer = Analyzer(Project(tmp_path))
    assert not analyzer.analyze(tmp_path / "app/main.py").findings
    write(tmp_path, {"tools.py": MAKE})
    analyzer.project.refresh()
    assert analyzer.analyze(tmp_path / "app/main.py").findings
