import json
import os
import sys
import zlib
from pathlib import Path

import pytest

from torchwise.cli import cache, cache_folder
from torchwise.cli.checker import Checker
from torchwise.cli.main import main
from torchwise.ide.running import Runner

HELPERS = "import torch\n\n\ndef noise():\n    return torch.ones(3)\n"
TRAIN = "import torch\nfrom helpers import noise\n\ntotal = torch.zeros(3).cuda() + noise()\n"
SHIFT = "import torch\n\n\ndef shift(x: torch.Tensor):\n    return x + torch.ones(3)\n"
CALLER = "import torch\nfrom shift import shift\n\nshift(torch.ones(3))\n"
LOAD = "import torch\n\ntorch.symeig(torch.eye(2))\n"
FILES = {"helpers.py": HELPERS, "train.py": TRAIN, "shift.py": SHIFT, "old.py": LOAD, "pyproject.toml": ""}


def notebook(*kinds):
    code = {"cell_type": "code", "outputs": [], "source": [TRAIN]}
    return json.dumps({"cells": [*({"cell_type": kind, "source": []} for kind in kinds), code], "nbformat": 4})


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).unlink() if text is None else Path(name).write_text(text)


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Gives the output, and leaves in `analysed` the names of the files that were not found in the cache."""
    monkeypatch.chdir(tmp_path)
    write({**FILES, "book.ipynb": notebook()})
    real = Checker.check
    monkeypatch.setattr(Checker, "check", lambda self, path: check.analysed.add(path.name) or real(self, path))

    def check(*arguments):
        check.analysed = set()
        return main(["check", *arguments]), *capsys.readouterr()

    return check


@pytest.fixture
def entries(cache_folder):
    return lambda: sorted(Path(cache_folder).glob("*/*"))


@pytest.mark.parametrize("output_format", ["full", "json", "sarif"])
def test_a_second_run_analyses_nothing_and_prints_the_same(check, output_format):
    first = check("--output-format", output_format)
    assert first[0] == 1 and len(check.analysed) == 5
    assert check("--output-format", output_format) == first
    assert check.analysed == set()
    assert sorted(os.listdir()) == sorted([*FILES, "book.ipynb"])


def test_workers_fill_the_cache_for_another_process(check):
    first = check("--jobs", "2")
    assert (check(), check.analysed) == (first, set())


def test_only_the_changed_file_and_its_readers_are_analysed(check):
    check()
    write({"helpers.py": f"# moved\n{HELPERS}"})
    check()
    assert check.analysed == {"helpers.py", "train.py", "book.ipynb"}


def test_a_reader_is_analysed_only_if_what_it_ran_has_changed(check):
    helpers = HELPERS.replace("(3)", "(3, device='cuda')") + "\n\ndef other():\n    return 1\n"
    write({"helpers.py": helpers, "book.ipynb": None})
    clean = check("--jobs", "2", "train.py", "helpers.py")
    write({"helpers.py": "# moved\n" + helpers.replace("return 1", "return 2")})
    assert (check("train.py", "helpers.py"), check.analysed) == (clean, {"helpers.py"})
    write({"helpers.py": helpers.replace("cuda", "cpu")})
    assert check("train.py", "helpers.py") == check("train.py", "helpers.py", "--no-cache") != clean


CHANGES = {
    "an edit to an imported file": {"helpers.py": HELPERS.replace("(3)", "(3).cuda()")},
    "a moved cause": {"helpers.py": f"\n\n{HELPERS}"},
    "a deleted import": {"helpers.py": None},
    "a package that shadows a module": {"helpers/__init__.py": "def noise():\n    return 1\n"},
    "a new caller": {"caller.py": CALLER, "train.py": None, "book.ipynb": None},
    "a suppression": {"train.py": TRAIN.replace("noise()\n", "noise()  # torchwise: ignore\n")},
    "a Markdown cell": {"book.ipynb": notebook("markdown")},
    "settings": {"pyproject.toml": "[tool.torchwise]\nignore = ['TW1']\n"},
    "the chosen torch": {"pyproject.toml": "[tool.torchwise]\ntorch-version = '1.8'\n"},
}


@pytest.mark.parametrize("change", CHANGES)
def test_cached_equals_fresh_after(check, change):
    before = check()
    write(CHANGES[change])
    assert check() == check("--no-cache") != before


def test_a_caller_that_comes_and_goes_changes_an_untouched_file(check):
    write({"train.py": None, "book.ipynb": None})
    alone = check("shift.py")
    write({"caller.py": CALLER})
    assert check("shift.py") == check("shift.py", "--no-cache") != alone
    write({"caller.py": None})
    assert check("shift.py") == alone


def test_cached_equals_fresh_after_torch_is_upgraded(check, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    installed = Path(".venv/lib/python3.11/site-packages/torch-1.8.0.dist-info")
    installed.mkdir(parents=True)
    before = check("old.py")
    installed.rename(installed.with_name("torch-2.6.0.dist-info"))
    assert check("old.py") == check("old.py", "--no-cache") != before


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(check):
    before, status = check(), os.stat("helpers.py")
    write({"helpers.py": HELPERS.replace("torch.ones(3)", "1234567890123")})
    os.utime("helpers.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert check() == check("--no-cache") != before


def test_options_and_the_program_are_part_of_the_key(check, monkeypatch):
    check()
    assert check("--ignore", "TW1") == check("--ignore", "TW1", "--no-cache")
    monkeypatch.setattr(cache, "_program_digest", lambda: "another")
    check()
    assert len(check.analysed) == 5


def test_no_cache_neither_writes_nor_reads(check, entries):
    check("--no-cache")
    assert entries() == []
    check()
    check("--no-cache")
    assert len(check.analysed) == len(entries()) == 5


def rewritten(change):
    def damage(data):
        key, value = json.loads(zlib.decompress(data))
        return zlib.compress(json.dumps([key, change(value)]).encode())

    return damage


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:-2],
    "flipped": lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:],
    "not JSON": lambda data: zlib.compress(b"{"),
    "another file's": lambda data: zlib.compress(json.dumps(["0" * 40, [[{}, {}], []]]).encode()),
    "a number": rewritten(lambda value: 1),
    "no proof": rewritten(lambda value: [[{}, value[0][1]], []]),
    "bad records": rewritten(lambda value: [value[0], [[1]]]),
    "a foreign function": rewritten(lambda value: [[value[0][0], ['["os:mkdir", ["made"]]', ""]], []]),
    "not a question": rewritten(lambda value: [[value[0][0], ['["torchwise.project.reads:wide", []]', ""]], []]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(check, entries, damage):
    first = check()
    for entry in entries():
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert (check(), len(check.analysed)) == (first, 5)
    assert (check(), check.analysed) == (first, set())


def test_a_folder_that_cannot_be_made_is_passed_over_in_silence(check, monkeypatch):
    monkeypatch.setenv("TORCHWISE_CACHE_DIR", os.path.abspath("train.py"))
    assert check() == check("--no-cache")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_folder_that_others_can_write_is_not_trusted(check, entries):
    check()
    entries()[0].parent.chmod(0o777)
    check()
    assert len(check.analysed) == 5


def test_a_relative_folder_is_never_used(monkeypatch):
    monkeypatch.setenv("TORCHWISE_CACHE_DIR", ".cache")
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_folder.default_folder().is_absolute()


def test_the_oldest_entries_go_and_other_files_stay(check, entries, monkeypatch):
    check("train.py")
    (old,) = entries()
    foreign = old.with_name("notes.txt")
    foreign.touch()
    for path in (old, foreign):
        os.utime(path, (1, 1))
    monkeypatch.setattr(cache_folder, "MAX_BYTES", 2 * 4096)
    check("helpers.py", "shift.py")
    assert len(entries()) == 3 and foreign.exists() and not old.exists()


def test_a_result_with_an_internal_error_is_not_kept(check, entries, monkeypatch):
    monkeypatch.setattr(Runner, "_run_worlds", lambda *_: 1 / 0)
    check()
    assert entries() == []
