"""Provokes errors on real torch, and explains the tracebacks that Python prints for them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from torchwise.ide.errors.explaining import explain
from torchwise.ide.stack import call_deep
from torchwise.ide.workspace import Options, Workspace

IMPORTS = """\
import os, sys, warnings
import numpy as np, torch, torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
"""
RUNNER = """
import json, os, runpy, sys, traceback, warnings
results = []
for path in sys.argv[2:]:
    os.chdir(os.path.dirname(path))
    try:
        with warnings.catch_warnings():
            runpy.run_path(path)
        results.append(["", None])
    except SystemExit as reason:
        results.append(["", str(reason)])
    except Exception as error:
        results.append(["".join(traceback.format_exception(type(error), error, error.__traceback__.tb_next)), None])
with open(sys.argv[1], "w") as file:
    json.dump(results, file)
"""


def read_cases():
    for block in Path(__file__).with_name("provoked.txt").read_text(encoding="utf-8").split("\n--- ")[1:]:
        head, _, body = block.partition("\n")
        yield *[*map(str.strip, head.split("|")), "", ""][:3], IMPORTS + body + "\n"


CASES = list(read_cases())


def explained(text, folder):
    return call_deep(lambda: explain(text, Workspace(Options((folder,))), [folder]))


def marked(source, mark="# here"):
    return next(number for number, line in enumerate(source.splitlines(), 1) if line.endswith(mark))


@pytest.fixture(scope="module")
def raised(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("case") / "main.py" for _ in CASES]
    for path, case in zip(paths, CASES, strict=True):
        path.write_text(case[-1])
    results = tmp_path_factory.mktemp("results") / "results.json"
    subprocess.run([sys.executable, "-c", RUNNER, results, *paths], check=True, timeout=600)
    return list(zip(paths, json.loads(results.read_text()), strict=True))


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_a_real_error_is_explained(raised, index):
    entry, detail, code, source = CASES[index]
    path, (traceback, skipped) = raised[index]
    if skipped:
        pytest.skip(skipped)
    explanation = explained(traceback, path.parent)
    assert explanation.id == entry, traceback
    assert detail in explanation.cause, traceback
    assert (explanation.frame.location.path, explanation.frame.location.line) == (path, marked(source))
    assert not code or code in [item.finding.code for item in explanation.findings]


def output_of(folder, source, *command, name="main.py"):
    (folder / name).write_text(source)
    run = subprocess.run([sys.executable, *command, name], cwd=folder, capture_output=True, text=True, timeout=300)
    assert run.returncode != 0
    return run.stdout + run.stderr


WORKER = f"""{IMPORTS}
class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.ones(2, 3).t().view(-1)  # here

def main(rank):
    next(iter(DataLoader(Rows(), num_workers=1, multiprocessing_context="fork")))

if __name__ == "__main__":
    torch.multiprocessing.spawn(main)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_an_error_in_a_worker_of_a_spawned_process(tmp_path):
    explanation = explained(output_of(tmp_path, WORKER), tmp_path)
    assert explanation.id == "view-of-strided"
    assert explanation.via == ("spawned process 0", "DataLoader worker 0")
    assert explanation.frame.location.line == marked(WORKER)


def test_an_error_in_a_replica(tmp_path):
    source = f"""{IMPORTS}
from torch._utils import ExceptionWrapper
try:
    open("no/such/folder")  # here
except OSError:
    wrapped = ExceptionWrapper(where="in replica 1 on device 1")
wrapped.reraise()
"""
    explanation = explained(output_of(tmp_path, source), tmp_path)
    assert (explanation.status, explanation.exception) == ("unknown", "FileNotFoundError")
    assert explanation.via == ("DataParallel replica 1 on device 1",)
    assert explanation.frame.location.line == marked(source)


def test_a_rank_prefix(tmp_path):
    source = f"""{IMPORTS}
from torch.testing._internal.distributed.fake_pg import FakeStore
torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
torch.ones(3) + torch.ones(4)  # here
"""
    explanation = explained(output_of(tmp_path, source), tmp_path)
    assert (explanation.id, explanation.via) == ("broadcast-sizes", ("rank 1",))
    assert explanation.frame.location.line == marked(source)


MODEL = """\
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        y = self.layer(x).sigmoid()  # saved
        y += x  # written
        return y
"""


def test_the_write_is_found_in_an_imported_file_and_anomaly_detection_is_read(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    source = f"""{IMPORTS}
from model import Block
torch.autograd.set_detect_anomaly(True)
loss = Block()(torch.ones(2)).sum()
loss.backward()  # here
"""
    text = output_of(tmp_path, source)
    explanation = explained(text, tmp_path)
    assert explanation.frame.location.line == marked(source)
    assert explanation.forward_frame.location.line == marked(MODEL, "# saved")
    plain = explained(text[text.rindex("Traceback (most") :], tmp_path)
    assert plain.forward_frame is None
    for one in (explanation, plain):
        assert [(item.location.path.name, item.location.line) for item in one.findings] == [
            ("model.py", marked(MODEL, "# written"))
        ]


@pytest.mark.parametrize("style", ["auto", "short", "native"])
def test_the_output_of_pytest(tmp_path, style):
    source = f"""{IMPORTS}
def project(x):
    return nn.Linear(3, 2)(x)  # here

def test_project():
    assert project(torch.ones(4, 5)).shape == (4, 2)
"""
    text = output_of(tmp_path, source, "-m", "pytest", f"--tb={style}", "--color=yes", name="test_it.py")
    explanation = explained(text, tmp_path)
    assert explanation.id == "matmul-shapes" and "5 features" in explanation.cause
    assert explanation.frame.location.line == marked(source)


def test_workers_without_a_main_guard(tmp_path):
    source = f"{IMPORTS}list(DataLoader([1], num_workers=1, multiprocessing_context='spawn'))  # here\n"
    explanation = explained(output_of(tmp_path, source), tmp_path)
    assert (explanation.id, explanation.frame.location.line) == ("missing-main-guard", marked(source))


def test_a_warning(tmp_path):
    source = f"{IMPORTS}torch.ones(2)[torch.ones(2, dtype=torch.uint8)]  # here\nsys.exit(1)\n"
    explanation = explained(output_of(tmp_path, source), tmp_path)
    assert (explanation.id, explanation.frame.location.line) == ("mask-dtype", marked(source))
