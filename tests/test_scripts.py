"""The developers' scripts, each on a small project."""

import shutil
import subprocess

import analysis_stats
import check_fixes
import primer
import pytest
import seeded_bugs

MISMATCH = "import torch\nx = torch.ones(2).cuda() + torch.ones(2)\n"


def test_the_statistics_count_known_facts_and_name_the_calls_that_lose_them(tmp_path, capsys):
    source = "import torch\nimport other\nx = torch.ones(2) + 1\ny = other.scramble(x)\nz = torch.as_tensor(y).exp()\n"
    (tmp_path / "main.py").write_text(source)
    analysis_stats.main([str(tmp_path)])
    printed = capsys.readouterr().out
    assert "2 tensor operations" in printed
    assert "known device: 50.0%" in printed
    assert "1  other.scramble" in printed


def test_the_primer_shows_what_a_commit_changes(tmp_path, capsys, monkeypatch):
    repository, checkout = tmp_path / "torchwise", tmp_path / "checkouts" / "project"
    shutil.copytree(primer.ROOT / "server", repository / "server", ignore=shutil.ignore_patterns("__pycache__"))
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m."]):
        subprocess.run(["git", "-C", repository, *command], check=True, capture_output=True)
    rule = repository / "server/torchwise/rules/device/device_mismatch.py"
    rule.write_text(rule.read_text().replace("without `device=`, {line}", "with no device"))
    checkout.mkdir(parents=True)
    (checkout / "main.py").write_text(MISMATCH)
    for name in ("a.py", "b.py"):  # enough text for worker processes, which must run the same commit
        (checkout / name).write_text("# padding\n" * 4000)
    monkeypatch.setattr(primer, "ROOT", repository)

    assert primer.main(["HEAD", ".", str(checkout.parent)]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert sorted(line[:26] for line in lines[:2]) == ["+ project/main.py:2:5 erro", "- project/main.py:2:5 erro"]
    assert lines[2] == "1 findings gone, 1 new"
    with pytest.raises(SystemExit, match="git rev-parse failed"):
        primer.main(["nowhere", ".", str(checkout.parent)])


def test_fixes_are_checked_on_a_copy(tmp_path, capsys):
    (tmp_path / "main.py").write_text(MISMATCH)
    assert check_fixes.main([str(tmp_path)]) == 0
    assert "1 files changed; 1 findings before, 0 after" in capsys.readouterr().out
    assert (tmp_path / "main.py").read_text() == MISMATCH


def test_seeded_bugs_are_counted_by_kind_and_leave_the_files_alone(tmp_path, capsys):
    source = (
        "import torch\n"
        "x = torch.ones(2).cuda() + torch.tensor([1, 2], device='cuda')\n"
        "y = torch.ones(2).contiguous().view(-1)\n"
    )
    (tmp_path / "main.py").write_text(source)
    seeded_bugs.main([str(tmp_path)])
    totals = capsys.readouterr().out.splitlines()[-3:]
    assert totals == ["move of a new tensor: 1 of 1", "contiguous before view: 0 of 1", "all: 1 of 2"]
    assert (tmp_path / "main.py").read_text() == source
