"""Programs whose cost doubles with each line end within the step budget, and what follows them is still checked."""

import pytest

from torchwise.engine import entries, expressions, loops
from torchwise.engine.interpreter import Interpreter
from torchwise.ide.analysis import Analyzer
from torchwise.ide.stack import call_deep
from torchwise.library import catalogue, process
from torchwise.project.project import Project
from torchwise.project.reads import Reads


def nested(header, depth):
    return "x = 0\n" + "".join(" " * level + header + "\n" for level in range(depth)) + " " * depth + "x = x + 1\n"


PROGRAMS = {
    "loops": nested("for i in u:", 19),
    "comprehensions": "x = " + "[" * 30 + "1" + " for _ in u]" * 30 + "\n",
    "tuples": "x = (1,)\n" + "x = (x, x)\n" * 60 + "y = x if u else (x, x)\n",
    "modules": "x = torch.nn.Linear(1, 1)\n" + "x = torch.nn.Sequential(x, x, x)\n" * 50 + "x.state_dict()\n",
    "layers": "x = torch.nn.ReLU()\n" + "x = torch.nn.Sequential(x, x)\n" * 50 + "x(torch.ones(1))\n",
    "strings": "s = 'ab'\n" + "s = f'{s}{s}'\n" * 60,
    "conjunction": "x = " + " and ".join(f"u{number}" for number in range(5000)) + "\n",
    "globals": "v0 = 1\n" + "".join(f"v{n + 1} = v{n} + 1\n" for n in range(3000)) + "def f():\n    return v3000\n",
    "integer": "torch.ones(0x" + "f" * 20000 + ") + torch.ones(3)\n",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_ends_and_the_rest_is_checked(name, tmp_path, caplog, monkeypatch):
    for module in (loops, expressions):
        monkeypatch.setattr(module, "RUNAWAY_STEPS", 3000)
    monkeypatch.setattr(entries, "SCRIPT_BUDGET", 3000)
    path = tmp_path / "main.py"
    path.write_text(f"import torch\n{PROGRAMS[name]}torch.zeros(3).cuda() + torch.ones(3)\n")
    project = Project(tmp_path)
    findings = call_deep(lambda: Analyzer(project).analyze(path).findings)
    assert "TW101" in [finding.code for finding in findings]
    assert not caplog.records

    it = Interpreter(catalogue.load(), Reads(project, {}), project.module(path), None)
    process.start(it)
    call_deep(lambda: entries.run_script(it))
    assert it.steps < 25_000
