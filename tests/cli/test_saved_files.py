"""Files as people save them give the findings of the clean file, and keep their form after a fix.

A share of the rules' fixtures is tried in each form. `TORCHWISE_TEST_ALL_FORMS=1` tries them all.
"""

import ast
import json
import os
import re
import zlib
from pathlib import Path

import pytest
from support.command import MISMATCH, check, places
from support.fixtures import load_cases

NOT_FOR_NOTEBOOKS = ("result_discarded", "sample_requires_grad", "unpicklable_for_workers", "workers_without")
"""A cell shows its last value, and needs no main guard."""
CASES = [case for case in load_cases(Path(__file__).parents[1] / "rules" / "fixtures") if len(case.files) == 1]
CASES = [case for case in CASES if case.expected() and not case.name.startswith(NOT_FOR_NOTEBOOKS)]
if not os.environ.get("TORCHWISE_TEST_ALL_FORMS"):
    CASES = [case for case in CASES if zlib.crc32(case.name.encode()) % 16 == 0]
FIRST_LINE = "pass\n"
"""Gives way to a coding line or the like, so that no line moves."""


def with_first_line(line, encoding="utf-8"):
    return lambda text: (line + "\n" + text.removeprefix(FIRST_LINE)).encode(encoding)


def with_tabs(text):
    return re.sub(r"(?m)^(    )+", lambda indent: "\t" * (len(indent[0]) // 4), text).encode()


def as_notebook(source=lambda cell: cell.splitlines(True), **style):
    def save(text):
        cell = {"cell_type": "code", "metadata": {}, "outputs": [{"text": ["重\n"]}], "source": source(text.rstrip())}
        return json.dumps({"cells": [cell], "nbformat": 4}, **style).encode()

    return save


FORMS = {
    "crlf.py": lambda text: text.replace("\n", "\r\n").encode(),
    "cr.py": lambda text: text.replace("\n", "\r").encode(),
    "mixed ends.py": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "mark.py": lambda text: text.encode("utf-8-sig"),
    "gbk.py": with_first_line("# -*- coding: gbk -*- 训练", "gbk"),
    "latin-1.py": with_first_line("# coding: latin-1, café", "latin-1"),
    "tabs.py": with_tabs,
    "form feeds.py": lambda text: re.sub(r"(?m)^$(?!\Z)", "\f", text).encode(),
    "no final newline.py": lambda text: text.rstrip("\n").encode(),
    "mon modèle 模型 (1).py": str.encode,
    "magic.py": with_first_line("%matplotlib inline"),
    "shell.py": with_first_line("!pip install 'torch"),
    "star import.py": with_first_line("from os.path import *"),
    "lines.ipynb": as_notebook(indent=1, ensure_ascii=False),
    "one string.ipynb": as_notebook(str),
    "windows.IPYNB": lambda text: b"\xef\xbb\xbf" + as_notebook(indent=2)(text).replace(b"\n", b"\r\n"),
    "crlf in cells.ipynb": as_notebook(lambda cell: cell.replace("\n", "\r\n").splitlines(True), indent=1),
}


def check_and_fix(root, name, save):
    """By case: the findings, and the bytes after every fix."""
    paths = {case.name: root / str(index) / name for index, case in enumerate(CASES)}
    for case in CASES:
        paths[case.name].parent.mkdir()
        paths[case.name].with_name("torchwise.toml").touch()
        paths[case.name].write_bytes(save(FIRST_LINE + case.files["main.py"]))
    found = {case.name: [] for case in CASES}
    for finding in check(root, "--jobs=1").findings:
        message = finding["message"].replace("cell 1, line", "line")
        titles = [fix["title"].replace("cell 1, line", "line") for fix in finding["fixes"]]
        found[CASES[int(Path(finding["path"]).parts[0])].name].append((finding["line"], message, titles))
    assert check(root, "--jobs=1", "--fix", "--unsafe-fixes").returncode != 2
    return found, {case: path.read_bytes() for case, path in paths.items()}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    found, fixed = check_and_fix(tmp_path_factory.mktemp("clean"), "main.py", str.encode)
    assert sum(fixed[case.name].decode() != FIRST_LINE + case.files["main.py"] for case in CASES) > len(CASES) / 2
    return found, fixed


@pytest.mark.xdist_group("forms")
@pytest.mark.parametrize("name", FORMS)
def test_a_form_changes_no_finding_and_survives_every_fix(name, clean, tmp_path):
    found, fixed = check_and_fix(tmp_path, name, FORMS[name])
    assert {case: (found[case], wanted) for case, wanted in clean[0].items() if found[case] != wanted} == {}
    # A file with no indented line does not show that it wants tabs.
    cases = [case.name for case in CASES if name != "tabs.py" or "\n    " in case.files["main.py"]]
    assert {case: fixed[case] for case in cases if fixed[case] != FORMS[name](clean[1][case].decode())} == {}


def test_columns_count_characters_after_cjk_and_emoji(tmp_path):
    text = "import torch\ndef f(图: torch.Tensor):\n    return '重😀\u2028', 图 + torch.ones(3)\n"
    (tmp_path / "a.py").write_text(text, encoding="utf-8")
    [finding] = check(tmp_path).findings
    assert text.split("\n")[2][finding["column"] - 1 : finding["end_column"] - 1] == "图 + torch.ones(3)"
    check(tmp_path, "--fix")
    assert (tmp_path / "a.py").read_text(encoding="utf-8") == text.replace("(3)", "(3, device=图.device)")


def test_names_come_through_star_imports(tmp_path):
    (tmp_path / "common.py").write_text("from torch import *\nb = ones(3)\n")
    (tmp_path / "a.py").write_text("from common import *\nc = zeros(3).cuda() + b\n")
    assert places(check(tmp_path)) == [("a.py", 2, "TW101")]


NEWER_SYNTAX = [
    "type Pair[T] = tuple[T, T]",
    "def first[T: (int, str) = int](items: list[T]) -> T:\n    return items[0]",
    "class Box[T](dict):\n    size = 1",
    's = f"{d["key"]} {"#"} {"("}"',
    's = f"{", ".join([\n    "x",  # why\n    "y",\n])}"',
    's = t"{a} and {b}"',
    "try:\n    pass\nexcept* ValueError:\n    pass",
    "try:\n    pass\nexcept KeyError, ValueError:\n    pass",
    "lazy import json",
    "s = [*part for part in parts]",
    "print 'older, too'",
]


def test_syntax_that_this_python_lacks_costs_only_its_statement(tmp_path):
    wanted = []
    for index, statement in enumerate(NEWER_SYNTAX):
        text = MISMATCH.replace("c =", f"{statement}\nc =")
        (tmp_path / f"{index:02}.py").write_text(text)
        try:
            ast.parse(text)
        except SyntaxError:
            wanted.append((f"{index:02}.py", "TW002"))
        wanted.append((f"{index:02}.py", "TW101"))
    assert list(dict.fromkeys((path, code) for path, _, code in places(check(tmp_path)))) == wanted


SETTINGS = '# réglages\n[tool.torchwise]\nexclude = ["generated/"]\nseverity = { TW101 = "hint" }\n'
SETTINGS_FORMS = {
    "crlf": SETTINGS.replace("\n", "\r\n").encode(),
    "cr": SETTINGS.replace("\n", "\r").encode(),
    "mark": SETTINGS.encode("utf-8-sig"),
    "utf-16": SETTINGS.encode("utf-16"),
    "latin-1": SETTINGS.encode("latin-1"),
    "gbk": SETTINGS.replace("réglages", "设置").encode("gbk"),
    "tabs and no final newline": SETTINGS.replace(" = ", "\t=\t").rstrip().encode(),
    "capitals": SETTINGS.replace("hint", "Hint").replace("TW", "tw").encode(),
}


@pytest.mark.parametrize("name", ["pyproject.toml", "torchwise.toml"])
def test_settings_in_any_form(name, tmp_path):
    for form, data in SETTINGS_FORMS.items():
        (tmp_path / form / "generated").mkdir(parents=True)
        for encoding in ("utf-8", "utf-16-le") if name == "torchwise.toml" else ():
            data = data.replace("[tool.torchwise]".encode(encoding), b"")
        (tmp_path / form / name).write_bytes(data)
        for path in ("a.py", "generated/b.py"):
            (tmp_path / form / path).write_text(MISMATCH)
    found = [(finding["path"], finding["severity"]) for finding in check(tmp_path).findings]
    assert found == [(os.path.join(form, "a.py"), "hint") for form in sorted(SETTINGS_FORMS)]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ('exclude = ["données"]'.encode("latin-1"), "not valid UTF-8"),
        (b"[tool.torchwise]\nignore = []", "without `[tool.torchwise]`"),
        (b"a = " + b"[" * 50_000, "nested"),
        (b"#" * 1_000_001, "larger than the limit of 1 MB"),
    ],
    ids=["encoding", "table", "nesting", "size"],
)
def test_settings_that_cannot_be_understood_stop_the_run(data, reason, tmp_path):
    (tmp_path / "torchwise.toml").write_bytes(data)
    done = check(tmp_path)
    assert done.returncode == 2 and "torchwise.toml: " in done.stderr and reason in done.stderr


def test_each_unreadable_file_is_named_with_its_cause(tmp_path):
    files = {
        "gbk.py": ("a = 1\n# 训练".encode("gbk"), "on line 2 is not valid utf-8; save it as UTF-8, or name its"),
        "powershell.py": (MISMATCH.encode("utf-16"), "saved as UTF-16"),
        "binary.py": (b"\0\1\2", "null bytes"),
        "conflict.ipynb": (b'{\n<<<<<<< HEAD\n"cells": []}', "not valid JSON: Expecting property name"),
        "old.ipynb": (b'{"worksheets": [], "nbformat": 3}', "not a notebook in format 4"),
    }
    for name, (data, _) in files.items():
        (tmp_path / name).write_bytes(data)
    done = check(tmp_path, "--select=TW101", "--fix")
    assert done.returncode == 1 and places(done) == [(name, 1, "TW001") for name in sorted(files)]
    for finding in done.findings:
        data, cause = files[finding["path"]]
        assert cause in finding["message"] and (tmp_path / finding["path"]).read_bytes() == data
