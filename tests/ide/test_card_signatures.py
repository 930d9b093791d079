"""Signatures come from the user's torch, through a process that runs none of it."""

import importlib.machinery
import importlib.util
import logging
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.fixtures import write

from torchwise.ide.cards import Signature, Signatures, signatures

PATIENCE = 120
TORCH = {
    "torch/__init__.py": '''
from torch._C import Tensor as Tensor

def greet(name: str, times: int = 2) -> None:
    """Says :attr:`name` to a :class:`~torch.Tensor`, e.g. Twice. Then stops."""
''',
    "torch/_C/__init__.pyi": '''
class Tensor:
    def greet(self, times: int = 2) -> None:
        """
        greet(times=2) -> None

        See :func:`torch.greet`
        """
''',
}


@pytest.fixture
def site(tmp_path):
    write(tmp_path / "site", TORCH)
    return tmp_path / "site"


@pytest.fixture
def service():
    made = Signatures()
    yield made
    made.close()


def look_up(service, name, *sites):
    service.get(name, sites)
    assert service.wait(PATIENCE)
    return service.get(name, sites)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def use_reader(monkeypatch, tmp_path, source):
    (tmp_path / "reader.py").write_text(source)
    monkeypatch.setattr(signatures, "READER", tmp_path / "reader.py")


def test_functions_methods_and_layers_of_the_installed_torch(service):
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    expected = {
        "torch.ge": ("torch.ge(input, other, *, out=None)", "Computes input ≥ other element-wise."),
        "torch.Tensor.narrow": ("Tensor.narrow(dim, start, length)", "Returns a new tensor that is a narrowed version"),
        "torch.nn.CELU": ("torch.nn.CELU(alpha=1.0, inplace=False)", "Applies the CELU function element-wise."),
        "torch.nn.Module.apply": ("Module.apply(fn)", "Apply fn recursively"),
        "torch.nn.functional.elu": ("torch.nn.functional.elu(input, alpha=1.0, inplace=False)", "Apply the Exp"),
        "torch.nn.functional.gelu": ("torch.nn.functional.gelu(input, approximate = 'none')", "When the approximate"),
        "torch.linalg.det": ("torch.linalg.det(A, *, out=None)", "Computes the determinant of a square matrix."),
    }
    service.load([*expected, "torch.float32", "torch.nn"], [site])
    assert service.wait(PATIENCE)
    for name, (overload, summary) in expected.items():
        found = service.get(name, [site])
        assert overload in found.overloads and found.summary.startswith(summary), found
    assert service.get("torch.float32", [site]) is service.get("torch.nn", [site]) is None


def test_the_first_folder_with_a_torch_is_read(service, site, tmp_path):
    summary = "Says name to a Tensor, e.g. Twice."
    assert look_up(service, "torch.greet", tmp_path / "none", site) == Signature(
        ("torch.greet(name, times=2)",), summary
    )
    assert look_up(service, "torch.Tensor.greet", site) == Signature(("Tensor.greet(times=2)",), summary)
    assert look_up(service, "torch.zeros", site) is None


def test_two_environments_and_an_upgrade_are_kept_apart(service, site, tmp_path):
    other = tmp_path / "other"
    write(other, {"torch/__init__.py": "def greet(old): ..."})
    assert look_up(service, "torch.greet", site).overloads == ("torch.greet(name, times=2)",)
    assert look_up(service, "torch.greet", other).overloads == ("torch.greet(old)",)
    write(other, {"torch/__init__.py": "def greet(new): ..."})
    os.utime(other / "torch" / "__init__.py", (time.time() + 60,) * 2)
    assert look_up(service, "torch.greet", other).overloads == ("torch.greet(new)",)


def test_nothing_in_the_environment_runs_even_where_jedi_is_installed_beside_torch(
    service, site, tmp_path, monkeypatch
):
    marker = tmp_path / "ran"
    leave_marker = f"import os; os.makedirs({str(marker)!r}, exist_ok=True)\n"
    compiled = f"torch/_native{importlib.machinery.EXTENSION_SUFFIXES[0]}"
    source = f"{leave_marker}from torch._native import fast\nfrom gi import slow\ndef greet(x): ...\n"
    others = dict.fromkeys(("start.pth", "sitecustomize.py", "gi.py"), leave_marker)
    write(site, {"torch/__init__.py": source, compiled: "", **others})
    for package in ("jedi", "parso"):
        (site / package).symlink_to(Path(signatures._folder_of(package), package))
    monkeypatch.setattr(signatures, "_folder_of", lambda package: str(site))
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert look_up(service, "torch.fast", site) is look_up(service, "torch.slow", site) is None
    assert look_up(service, "torch.greet", site).overloads == ("torch.greet(x)",)
    assert not marker.exists()


def test_no_cache_file_is_written(service, site, tmp_path, monkeypatch):
    for variable in ("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    assert look_up(service, "torch.greet", site)
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", ["numpy.sum", "torch", "torch.", "torch.a\nb", "torch.nn.<loaded module>.forward"])
def test_no_process_starts_for_other_names(service, site, name):
    service.load([name], [site])
    assert service.get(name, [site]) is None and service.wait(0) and service.pid is None


def test_no_process_starts_without_torch(service, tmp_path):
    assert service.get("torch.zeros", [tmp_path]) is service.get("torch.zeros", []) is None
    assert service.wait(0) and service.pid is None


def test_a_hovered_name_goes_ahead_of_those_loaded_in_advance(service, site, tmp_path, monkeypatch):
    gate = tmp_path / "gate"
    reader = f"""
import json, os, sys, time
while not os.path.exists({str(gate)!r}):
    time.sleep(0.01)
for turn, line in enumerate(sys.stdin):
    print(json.dumps([[str(turn)], ""]), flush=True)
"""
    use_reader(monkeypatch, tmp_path, reader)
    names = ["torch.a", "torch.b", "torch.c"]
    service.load(names, [site])
    until(lambda: service.pid)
    assert service.get("torch.c", [site]) is None and not service.wait(0)
    gate.touch()
    assert service.wait(PATIENCE)
    assert [service.get(name, [site]).overloads[0] for name in names] == ["0", "2", "1"]


@pytest.mark.parametrize(
    "reader", ["import time; time.sleep(600)", "raise SystemExit(1)", "input(); print('not JSON')"]
)
def test_a_reader_that_fails_is_reported_once_and_not_started_again(site, tmp_path, monkeypatch, caplog, reader):
    use_reader(monkeypatch, tmp_path, reader)
    service = Signatures(timeout_seconds=1)
    with caplog.at_level(logging.WARNING, "torchwise"):
        assert look_up(service, "torch.greet", site) is look_up(service, "torch.other", site) is None
    assert len(caplog.records) == 1 and str(site) in caplog.text and service.pid is None
    service.close()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
class TestLifetime:
    def test_an_idle_process_ends_and_its_answers_stay(self, site):
        service = Signatures(idle_seconds=0.5)
        service.load(["torch.greet"], [site])
        until(lambda: service.pid)
        pid = service.pid
        until(lambda: not is_running(pid))
        assert service.get("torch.greet", [site]) and service.pid is None
        assert look_up(service, "torch.Tensor.greet", site)
        service.close()

    def test_a_process_killed_while_idle_is_replaced(self, service, site):
        look_up(service, "torch.greet", site)
        pid = service.pid
        os.kill(pid, 9)
        until(lambda: not is_running(pid))
        assert look_up(service, "torch.Tensor.greet", site)

    def test_closing_ends_a_busy_process_quietly(self, service, site, tmp_path, monkeypatch, caplog):
        use_reader(monkeypatch, tmp_path, "import time; time.sleep(600)")
        service.get("torch.greet", [site])
        until(lambda: service.pid)
        pid = service.pid
        service.close()
        until(lambda: not is_running(pid) and service.pid is None)
        assert look_up(service, "torch.other", site) is None and service.pid is None and not caplog.records

    def test_it_ends_with_a_server_that_dies(self, site):
        server = f"""
import os, pathlib, sys
from torchwise.ide.cards import Signatures
service = Signatures()
service.get("torch.greet", [pathlib.Path({str(site)!r})])
service.wait({PATIENCE})
print(service.pid, "jedi" in sys.modules, "torch" in sys.modules, flush=True)
os._exit(1)
"""
        pid, *imported = subprocess.run([sys.executable, "-c", server], capture_output=True, text=True).stdout.split()
        assert imported == ["False", "False"]
        until(lambda: not is_running(int(pid)))
