"""Past a limit, and when something around `check` fails, it ends with a message and checks the other files."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
from support.command import CHECK, MISMATCH, check, places
from support.processes import children, eventually, have_ended

from torchwise.source.limits import MAX_CODE, MAX_DEPTH, MAX_NOTEBOOK, MAX_SYNTAX_ERRORS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses resource limits, devices and /proc")

SLOW = "import torch\nx = torch.ones(3)\n" + "".join(f"def f{i}(x):\n    return x.view(-1)\n" for i in range(20_000))


def capped(folder, *arguments):
    """With 1 GB of address space and 60 s of processor time."""
    return check(folder, *arguments, command=["bash", "-c", 'ulimit -v 1000000 -t 60; exec "$@"', "-", *CHECK])


def messages(done):
    return {finding["path"]: finding["message"] for finding in done.findings}


def test_huge_files_are_refused_unread(tmp_path):
    for name, size in {"a.py": MAX_CODE + 1, "b.py": 10**11, "c.ipynb": MAX_NOTEBOOK + 1}.items():
        with open(tmp_path / name, "wb") as file:
            file.truncate(size)
    (tmp_path / "d.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": "#" * MAX_CODE}]}))
    (tmp_path / "main.py").write_text("import a, b\nb.setup()\n" + MISMATCH)
    done = capped(tmp_path)
    assert [code for _, _, code in places(done)] == ["TW004"] * 4 + ["TW101"]
    assert messages(done)["a.py"] == "This file was not checked: it is larger than the limit of 5 MB."
    assert "200 MB" in messages(done)["c.ipynb"] and "5 MB" in messages(done)["d.ipynb"]


DEEP = {
    "sum": lambda depth: "y = " + " + ".join(["b"] * depth),
    "calls": lambda depth: "y = b" + ".relu()" * (depth // 2),
    "signs": lambda depth: "y = " + "-" * depth + "b",
    "elif": lambda depth: "if u: y = 0\n" + "elif u(): y = b\n" * depth,
    "else": lambda depth: "y = " + "b if u() else " * depth + "0",
    "lambdas": lambda depth: "y = " + "lambda: " * depth + "0",
}


@pytest.mark.parametrize("depth", [MAX_DEPTH - 10, MAX_DEPTH + 10, 4_000, 50_000])
def test_a_statement_that_is_too_deep_costs_only_itself(depth, tmp_path):
    for name, make in DEEP.items():
        (tmp_path / f"{name}.py").write_text(MISMATCH.replace("c =", f"{make(depth)}\nc ="))
    done = capped(tmp_path, "--jobs=1")
    codes = ["TW101"] if depth < MAX_DEPTH else ["TW004", "TW101"]
    assert [(path, code) for path, _, code in places(done)] == [(f"{n}.py", c) for n in sorted(DEEP) for c in codes]
    assert done.stderr == ""


def test_what_a_skipped_statement_may_change_is_unknown(tmp_path):
    chain = "if u(): b = b.cuda()\n" + "elif u(): pass\n" * MAX_DEPTH
    (tmp_path / "a.py").write_text(MISMATCH.replace("c =", chain + "c ="))
    body = "".join(f"    {line}\n" for line in chain.replace("b = b.cuda()", "return a").splitlines())
    (tmp_path / "b.py").write_text(MISMATCH.replace("c = a + b", f"def f():\n{body}    return b\na + f()\na + b"))
    assert places(check(tmp_path)) == [("a.py", 4, "TW004"), ("b.py", 5, "TW004"), ("b.py", MAX_DEPTH + 8, "TW101")]


LARGE = {
    "string": "s = '" + "é" * 1_000_000 + "'",
    "list": "s = torch.tensor([" + "1.5, " * 50_000 + "])",
    "line": "s = 'é'" + "; s = torch.relu(s)" * 5_000,
    "numbers": "s = 9**9**9, 1 << 10**10, 'a' * 10**11, [0] * 10**11, list(range(10**12)), torch.ones(10**30)",
    "branches": "".join(f"if u({i}): s = [s, s]\nelse: s = s.cuda()\n" for i in range(200)),
    "call tree": "def f0(x): return x.relu()\n"
    + "".join(f"def f{i + 1}(x): return f{i}(x) + f{i}(x)\n" for i in range(12))
    + "f12(b)",
    "recursion": "def f(x): return g(x) + f(x)\ndef g(x): return f(x) + g(x)\nf(torch.ones(1))",
    "cycle": "import cycle\nfrom cycle import *\nfrom cycle import s\ns()",
}


def test_large_and_explosive_code_is_checked_to_its_end(tmp_path):
    for name, text in LARGE.items():
        (tmp_path / f"{name}.py").write_text(f"import torch\n{text}\n{MISMATCH}", encoding="utf-8")
    done = capped(tmp_path, "--jobs=1")
    assert [(path, code) for path, _, code in places(done)] == [(f"{name}.py", "TW101") for name in sorted(LARGE)]
    assert done.stderr == ""


def test_text_that_is_hardly_python_gets_one_message(tmp_path):
    for name, line in {"a.py": "x = = 1\n", "b.py": "x = f(\n", "c.py": "@a\n"}.items():
        (tmp_path / name).write_text(line * MAX_SYNTAX_ERRORS * 10)
    done = capped(tmp_path)
    assert len(done.findings) == 3
    assert set(messages(done).values()) == {"This file was not checked: it has more than 2,000 syntax errors."}


def test_pipes_devices_and_loops_of_links_are_named_and_not_read(tmp_path):
    for name in ("pipe.py", ".gitignore", "pyproject.toml"):
        os.mkfifo(tmp_path / name)
    links = {"zero.py": "/dev/zero", "loop.py": "loop.py", "gone.py": "nowhere", "up": ".", "round": "round"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    (tmp_path / "main.py").write_text("import pipe, zero, loop, up.up.pipe, round\npipe.f(zero.g(loop.h))\n" + MISMATCH)
    done = capped(tmp_path)
    assert {path: message.partition(": ")[2] for path, message in messages(done).items() if path != "main.py"} == {
        "pipe.py": "not a regular file.",
        "zero.py": "not a regular file.",
        "loop.py": "Too many levels of symbolic links.",
        "gone.py": "it is a link to nothing.",
    }
    assert ("main.py", 6, "TW101") in places(done) and done.stderr == ""


@pytest.mark.parametrize("jobs", ["--jobs=1", "--jobs=2"])
def test_the_time_limit_costs_one_file(jobs, tmp_path):
    for name, text in {"a/slow.py": SLOW, "b/main.py": MISMATCH}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
        (tmp_path / name).with_name("torchwise.toml").touch()
    done = check(tmp_path, jobs, "--time-limit=2")
    assert done.returncode == 1 and places(done) == [("a/slow.py", 1, "TW004"), ("b/main.py", 4, "TW101")]
    assert "more than 2 s" in done.findings[0]["message"]


def test_lack_of_memory_is_a_finding(tmp_path):
    (tmp_path / "a.ipynb").write_text('{"cells": [], "metadata": [' + "[]," * 20_000_000 + "0]}")
    (tmp_path / "b.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": MISMATCH}]}))
    done = capped(tmp_path, "--jobs=1")
    assert messages(done)["a.ipynb"] == "This file was not checked: torchwise ran out of memory."


@contextlib.contextmanager
def running(folder, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    with subprocess.Popen([*CHECK, *arguments], cwd=folder, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def many(tmp_path):
    for index in range(6):
        (tmp_path / f"{index}.py").write_text(MISMATCH)
    return tmp_path


def test_a_worker_that_dies_is_replaced(many):
    with running(many, "--jobs=2", "--output-format=json") as process:
        os.kill(eventually(lambda: children(process.pid))[0], signal.SIGKILL)
        out, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (1, b"") and json.loads(out) == check(many, "--jobs=1").findings


def test_a_file_whose_workers_keep_dying_is_not_counted_clean(many):
    def kill_workers():
        for pid in children(process.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return process.poll() is not None

    with running(many, "--jobs=2", "--output-format=json") as process:
        assert eventually(kill_workers)
        findings = json.loads(process.stdout.read())
    assert process.returncode == 2 and len(findings) == 6
    assert any("its worker process was ended by signal 9" in finding["message"] for finding in findings)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_no_worker_outlives_the_command(number, many):
    (many / "0.py").write_text(SLOW)
    with running(many, "--jobs=2", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        workers = eventually(lambda: children(process.pid))
        process.send_signal(number)
        assert process.communicate(timeout=120) == (b"", b"") and have_ended(workers)


def test_a_long_run_shows_progress_on_a_terminal_and_wipes_it(tmp_path):
    (tmp_path / "a.py").write_text(SLOW)
    terminal, other_end = os.openpty()
    arguments = "--time-limit=2", "--output-format=json"
    with running(tmp_path, *arguments, stderr=other_end, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(other_end)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(terminal, 4096):
                shown += data
        os.close(terminal)
        assert json.loads(process.stdout.read())
    *bars, wiped, rest = shown.decode().split("\r")
    assert bars[0].startswith("Checking [") and "0/1 files" in bars[0]
    assert (wiped, rest) == (" " * len(bars[-1]), "")
