import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from torchwise.cli.main import main
from torchwise.ide.analysis import Analyzer
from torchwise.ide.catalog import ALL_RULES
from torchwise.ide.fixing import Fixer

MISMATCH = "import torch\na = torch.zeros(3).cuda()\nb = torch.ones(3)\nc = a + b\n"
FIXABLE = "import torch\n\ndef f(x: torch.Tensor):\n    return 'é', x + torch.ones(3)  # kept\n"
FIXED = FIXABLE.replace("(3)", "(3, device=x.device)")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(arguments)
        return (status, *capsys.readouterr())

    return run


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def found(run, *arguments):
    items = json.loads(run("check", "--output-format", "json", *arguments)[1])
    return [(item["path"], item["code"], item["line"]) for item in items]


def notebook(*sources):
    cells = [{"cell_type": "code", "outputs": [], "source": source.splitlines(True)} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": []}, *cells], "nbformat": 4}, indent=1) + "\n"


def test_exit_status_follows_severity(run):
    assert run("check", "--no-cache") == (0, "No findings in 0 files.\n", "")
    write("a.py", MISMATCH)
    status, out, _ = run("check")
    assert status == 1 and out.startswith("a.py:4:5: error TW101 [device-mismatch]\n") and "    ^^^^^\n" in out
    write("torchwise.toml", 'severity = { device-mismatch = "information" }')
    status, out, _ = run("check", "--output-format", "concise")
    assert status == 0 and out.startswith("a.py:4:5: information TW101") and len(out.splitlines()) == 2


def test_select_and_ignore_take_codes_names_and_families(run):
    write("a.py", MISMATCH)
    assert found(run, "--select", "TW002,device-mismatch") == [("a.py", "TW101", 4)]
    assert found(run, "--select", "autograd") == found(run, "--ignore", "TW002", "--ignore", "TW101") == []


@pytest.mark.parametrize(
    ("arguments", "settings", "named"),
    [
        (["a.py", "gone.py"], "", "gone.py: no such file"),
        (["--select", "device-missmatch"], "", "--select: unknown rule `device-missmatch` (did you mean"),
        (["a.py"], 'ignore = ["TW999"]', "torchwise.toml: `ignore`: unknown rule `TW999`"),
        ([], 'exclude = ["!"]', "torchwise.toml: `exclude`"),
        (["--diff"], "", "--diff"),
    ],
)
def test_what_stops_the_run_is_named_on_stderr(run, arguments, settings, named):
    write("a.py", MISMATCH)
    write("torchwise.toml", settings)
    status, out, err = run("check", "--output-format", "json", *arguments)
    assert (status, out) == (2, "") and named in err


def test_unreadable_and_broken_files_do_not_stop_the_rest(run):
    write("a.py", b"\xff")
    write("b.py", "x = f(\n" + MISMATCH)
    Path("c.py").symlink_to("nowhere")
    assert found(run) == [("a.py", "TW001", 1), ("b.py", "TW002", 1), ("b.py", "TW101", 5), ("c.py", "TW001", 1)]
    assert run("check", "a.py")[0] == 1


def test_a_crash_costs_one_file_and_is_not_a_clean_result(run, monkeypatch, caplog):
    analyze = Analyzer.analyze
    monkeypatch.setattr(
        Analyzer, "analyze", lambda self, path, **kw: 1 / 0 if path.name == "a.py" else analyze(self, path)
    )
    write("a.py", "")
    write("b.py", MISMATCH)
    status, out, _ = run("check")
    assert status == 2 and "b.py:4:5" in out and "a.py was not checked" in caplog.text


def test_a_named_file_is_checked_once_even_if_excluded(run):
    write("old/a.py", MISMATCH)
    write("pyproject.toml", '[tool.torchwise]\nexclude = ["old"]')
    Path("link.py").symlink_to("old/a.py")
    assert found(run, "old/a.py", "./old/../old/a.py", "link.py") == [("old/a.py", "TW101", 4)]
    Path("link.py").unlink()
    assert found(run) == []


def test_a_file_its_folder_and_worker_processes_agree(run, monkeypatch):
    write("torchwise.toml", 'extra-paths = ["vendor/lib"]')
    write("vendor/lib/helper.py", "import torch\ndef make():\n    return torch.ones(3)\n")
    write("app/main.py", "import torch\nfrom helper import make\nc = torch.zeros(3).cuda() + make()\n")
    assert found(run) == found(run, "app/main.py") == [("app/main.py", "TW101", 3)]
    assert run("check", "--jobs", "2") == run("check", "--jobs", "1")
    monkeypatch.chdir("app")
    assert found(run) == [("main.py", "TW101", 3)]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n", 2).encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n\x0c\n{text}".rstrip().encode("latin-1"),
    ],
    ids=["plain", "mark and mixed ends", "latin-1"],
)
def test_fix_changes_only_what_it_must(run, encode):
    write("a.py", encode(FIXABLE))
    assert run("check", "--fix", "--output-format", "json") == (0, "[]\n", "Applied 1 fix to 1 file.\n")
    assert Path("a.py").read_bytes() == encode(FIXED)


def test_diff_writes_nothing(run):
    write("a.py", FIXABLE)
    status, out, _ = run("check", "--fix", "--diff")
    assert status == 1 and out.startswith("--- a.py\n+++ a.py\n") and f"\n+{FIXED.splitlines()[-1]}\n" in out
    assert Path("a.py").read_bytes() == FIXABLE.encode()


def test_unsafe_fixes_wait_to_be_asked_for(run):
    text = "import torch\nx = torch.zeros(3)\nx.cuda()\nprint(x)\n"
    write("a.py", text)
    assert "1 can be fixed with --fix --unsafe-fixes" in run("check", "--fix")[1]
    assert Path("a.py").read_text() == text
    run("check", "--fix", "--unsafe-fixes")
    assert "x = x.cuda()" in Path("a.py").read_text()


def test_a_fix_that_a_later_file_brings_to_light_is_applied_too(run):
    write("a.py", "import torch\nfrom b import make\nprint(torch.ones(2).sum()[0])\nprint(make().sum()[0])\n")
    write("b.py", "import torch\ndef make():\n    return torch.zeroes(3)\n")
    assert run("check", "--fix", "--unsafe-fixes")[0] == 0
    assert Path("a.py").read_text().count(".sum().item()") == 2


def test_a_suppressed_finding_is_not_fixed(run):
    text = FIXABLE.replace("kept", "torchwise: ignore")
    write("a.py", text)
    assert run("check", "--fix", "--unsafe-fixes")[0] == 0
    assert Path("a.py").read_bytes() == text.encode()


def test_notebook_findings_name_cells(run):
    write("n.ipynb", notebook("!pip install torch\n" + MISMATCH.removesuffix("c = a + b\n"), "\nc = a + b"))
    [item] = json.loads(run("check", "--output-format", "json")[1])
    assert (item["cell"], item["line"], item["column"], item["end_line"], item["end_column"]) == (3, 2, 5, 2, 10)
    assert {(related["cell"], related["line"]) for related in item["related"]} == {(2, 3), (2, 4)}


def test_notebook_fixes(run):
    write("n.ipynb", notebook("%matplotlib inline", FIXABLE))
    assert run("check", "--diff")[1].startswith("--- n.ipynb:cell 3\n")
    assert run("check", "--fix")[0] == 0
    assert Path("n.ipynb").read_text() == notebook("%matplotlib inline", FIXED)


def test_explain(run):
    assert run("explain", "TW101") == run("explain", "device-mismatch")
    assert all(rule.page.strip() in run("explain", rule.name)[1] for rule in ALL_RULES)
    assert len(run("explain")[1].splitlines()) == len(ALL_RULES)
    status, _, err = run("explain", "syntax-eror")
    assert status == 2 and "did you mean `syntax-error`" in err


def test_check_imports_neither_torch_nor_the_protocols_and_runs_no_user_code(tmp_path):
    (tmp_path / "helper.py").write_text("open('ran', 'w')\n")
    (tmp_path / "a.py").write_text("import helper\n" + MISMATCH)
    command = [sys.executable, "-X", "importtime", "-m", "torchwise", "check"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 1 and "torchwise.ide.workspace" in imported
    assert imported.isdisjoint({"torch", "pygls", "lsprotocol", "debugpy"})
    assert not (tmp_path / "ran").exists()


def test_gitignore_is_obeyed_in_folders_only(run):
    write(".gitignore", "\ufeffruns/\r\n*_old.py\r\n!keep_old.py\r\n")
    write(".git/info/exclude", "scratch.py\n")
    write("src/.gitignore", "/generated.py\n")
    for name in ("runs/a.py", "a_old.py", "keep_old.py", "scratch.py", "src/generated.py", "src/b_old.py", "src/c.py"):
        write(name, MISMATCH)
    assert [path for path, _, _ in found(run)] == ["keep_old.py", "src/c.py"]
    assert [path for path, _, _ in found(run, "src", "runs", "a_old.py")] == ["a_old.py", "runs/a.py", "src/c.py"]


def test_the_pre_commit_hook_obeys_exclude(run):
    [hook] = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = hook["entry"].split()
    write("old/a.py", MISMATCH)
    write("new/a.py", MISMATCH)
    write("torchwise.toml", 'exclude = ["old/"]')
    assert program == "torchwise" and run(*arguments, "old/a.py")[0] == 0
    status, out, _ = run(*arguments, "old/a.py", "new/a.py")
    assert status == 1 and "new/a.py:4:5" in out and "old/" not in out


def test_fixing_keeps_the_mode_and_the_link(run):
    write("real/a.txt", FIXABLE)
    Path("real/a.txt").chmod(0o751)
    Path("a.py").symlink_to("real/a.txt")
    assert run("check", "--fix")[0] == 0
    assert Path("a.py").is_symlink() and Path("real/a.txt").read_bytes() == FIXED.encode()
    assert Path("a.py").stat().st_mode & 0o777 == 0o751 and os.listdir("real") == ["a.txt"]


def test_an_edit_made_while_fixing_is_not_lost(run, monkeypatch):
    fix = Fixer.fix
    monkeypatch.setattr(Fixer, "fix", lambda self, path: (fix(self, path), write("a.py", FIXABLE + "mine = 1\n")))
    write("a.py", FIXABLE)
    status, _, err = run("check", "--fix")
    assert status == 2 and "a.py was not fixed: it changed after it was read" in err
    assert Path("a.py").read_bytes() == (FIXABLE + "mine = 1\n").encode()
