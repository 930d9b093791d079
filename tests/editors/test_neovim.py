import json
import os
import sys
from pathlib import Path

from support.tools import find_tool, run

# Neovim counts columns in UTF-8 bytes, so the accents and the emoji move both the range and the edit.
SOURCE = """\
import torch


def bruité(x: torch.Tensor):
    return "🔥 déjà", x + torch.randn(x.shape)


grid = torch.zeros(2, 3).t()
"""


def test_neovim_shows_a_finding_and_a_hint_checks_the_workspace_and_applies_a_fix(tmp_path):
    file = tmp_path / "noise.py"
    file.write_text(SOURCE, encoding="utf-8")
    (tmp_path / "closed.py").write_text(SOURCE, encoding="utf-8")
    nvim = [find_tool("nvim"), "--clean", "-n", "--headless", "-l", Path(__file__).with_name("neovim.lua")]
    server = [Path(sys.executable).with_name("torchwise"), "server"]

    seen = json.loads(run(*nvim, file, *server, cwd=tmp_path, env={**os.environ, "XDG_STATE_HOME": str(tmp_path)}))

    assert "(3, 2)" in seen.pop("hint")
    assert seen == {"encoding": "utf-8", "diagnostics": [{"code": "TW101", "text": "x + torch.randn(x.shape)"}]}
    assert file.read_text(encoding="utf-8") == SOURCE.replace("(x.shape)", "(x.shape, device=x.device)")
