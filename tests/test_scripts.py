"""The developers' scripts, each on a small project."""

import shutil
import subprocess
import sys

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


def write_project_for_workers(folder):
    folder.mkdir(parents=True)
    (folder / "main.py").write_text(MISMATCH)
    for name in ("a.py", "b.py"):  # enough text for worker processes
        (folder / name).write_text("# padding\n" * 4000)
    return folder


def reword(server):
    rule = server / "torchwise/rules/device/device_mismatch.py"
    rule.write_text(rule.read_text().replace("without `device=`, {line}", "with no device"))


def test_workers_run_the_copy_that_started_them(tmp_path):
    copy, checkout = tmp_path / "server", write_project_for_workers(tmp_path / "project")
    shutil.copytree(primer.ROOT / "server", copy, ignore=shutil.ignore_patterns("__pycache__"))
    reword(copy)
    command = [sys.executable, "-m", "torchwise", "check", checkout, "--no-cache"]
    assert "with no device" in subprocess.run(command, cwd=copy, capture_output=True, text=True).stdout


def test_the_primer_shows_what_a_commit_changes(tmp_path, capsys, monkeypatch):
    repository, checkout = tmp_path / "torchwise", write_project_for_workers(tmp_path / "checkouts" / "project")
    shutil.copytree(primer.ROOT / "server", repository / "server", ignore=shutil.ignore_patterns("__pycache__"))
    worker = repository / "server/torchwise/cli/worker.py"  # a commit whose workers take the first copy on the path
    head, pin, tail = worker.read_text().partition('    __import__("torchwise")\n')
    assert pin
    worker.write_text(head + tail)
    for command in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m."]):
        subprocess.run(["git", "-C", repository, *command], check=True, capture_output=True)
    reword(repository / "server")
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
