import argparse
import json
import sys
import textwrap
import venv
from pathlib import Path

import pytest
import torch

from torchwise.cli import confirm as command

MISMATCH = "import torch\nweights = torch.ones(2).cuda()\nbatch = torch.ones(2)\nweights * batch\n"


@pytest.fixture
def confirm(tmp_path, monkeypatch, capsys):
    """Runs the command on a new file, and returns its exit status and its verdict."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run(text, *options, name="main.py", output="json"):
        Path(name).write_text(textwrap.dedent(text))
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        defaults = ["--python", sys.executable, "--device", "simulated", "--output-format", output]
        status = command.run(parser.parse_args([name, *defaults, *options]))
        printed, run.log = capsys.readouterr()
        return status, json.loads(printed) if output == "json" else printed

    return run


def customize(monkeypatch, tmp_path, code):
    """Have the user's interpreter run `code` as it starts."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(textwrap.dedent(code))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


def test_mismatch(confirm):
    status, verdict = confirm("print('noise')\n" + MISMATCH)
    common = {"shape": [2], "dtype": "float32"}
    assert status == 1
    assert verdict == {
        **{"verdict": "mismatch", "backend": "simulated", "path": "main.py", "cell": None, "line": 5},
        "message": "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!",
        "tensors": [
            {"name": "weights", "device": "cuda:0", **common, "origin": "moved to cuda:0 at main.py:3"},
            {"name": "batch", "device": "cpu", **common, "origin": "created at main.py:4"},
        ],
    }
    assert "noise" in confirm.log


def test_a_mismatch_caught_through_a_library_as_text(confirm):
    source = "import numpy, torch\ntry:\n    numpy.mean([torch.ones(1).cuda()])\nexcept TypeError:\n    pass\n"
    status, text = confirm(source, output="full")
    assert status == 1 and text.startswith("main.py:3: mismatch, reproduced on simulated CUDA\n")


def test_inplace_in_a_notebook(confirm):
    sources = ["import torch\ny = torch.ones(2, requires_grad=True).exp()", "y += 1", "y.sum().backward()"]
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": source} for source in sources]})
    status, verdict = confirm(notebook, "--cell", "3", name="n.ipynb")
    assert (status, verdict["verdict"], verdict["path"], verdict["cell"], verdict["line"]) == (
        *(1, "inplace", "n.ipynb", 2, 1),
    )
    assert "`exp` (ExpBackward0, cell 1, line 2)" in verdict["message"]


def test_a_line_in_a_function_is_followed_to_its_first_caller(confirm):
    source = """\
        # %%
        from __future__ import annotations
        import asyncio, torch
        # %%
        def keep(x: Undefined):
            torch.save(x, "best.pt")
        # %%
        await asyncio.sleep(0)
        keep(3)
        assert torch.load("best.pt") == 3
        # %%
        keep(1 / 0)
    """
    Path("best.pt").write_text("precious")
    status, verdict = confirm(source, "--line", "6")
    assert (status, verdict["verdict"], verdict["line"]) == (0, "passed", 6)
    assert Path("best.pt").read_text() == "precious" and "scratch copy" in confirm.log


def test_a_training_step_passes_in_a_fresh_process(confirm):
    """The optimizer imports `torch._dynamo`, which inspects everything that the simulator has patched."""
    source = """\
        import torch
        model = torch.nn.Linear(2, 2).cuda()
        model(torch.ones(1, 2, device="cuda")).sum().backward()
        torch.optim.Adam(model.parameters()).step()
    """
    status, verdict = confirm(source)
    assert (status, verdict["verdict"], verdict["line"]) == (0, "passed", None)


def test_not_reached(confirm):
    source = "import sys\ndef unused(x):\n    return x.cuda()\nsys.exit(sys.argv[1:] != ['--epochs', '1'])\n"
    status, verdict = confirm(source, "--line", "3", "--args", "--epochs", "1")
    assert (status, verdict["verdict"], verdict["line"]) == (2, "not-reached", 3)


def test_timeout_says_where(confirm, monkeypatch):
    tick = command.Trial.tick

    def run_out_once_asleep(trial):
        if Path("asleep").exists():
            Path("asleep").unlink()
            trial.limit(0)
        tick(trial)

    monkeypatch.setattr(command.Trial, "tick", run_out_once_asleep)
    status, verdict = confirm("import time\nopen('asleep', 'w').close(); time.sleep(600)\n")
    assert (status, verdict["verdict"], verdict["line"]) == (2, "timeout", 2)


def test_timeout_while_starting(confirm):
    assert confirm("import time\ntime.sleep(600)\n", "--timeout", "0.01")[1]["verdict"] == "timeout"


WORKERS = """\
    import torch
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 2
        def __getitem__(self, index):
            return torch.ones(2).cuda()
    def first(context):
        return next(iter(torch.utils.data.DataLoader(Rows(), 2, num_workers=1, multiprocessing_context=context)))
    if __name__ == "__main__":
        assert first("fork").is_cuda
        torch.ones(1).cuda()
        assert first("spawn").is_cuda
        print("both worked")
        first("fork")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_workers_may_use_cuda_unless_forked_after_it_started(confirm):
    status, verdict = confirm(WORKERS)
    assert "both worked\n" in confirm.log
    assert (status, verdict["verdict"], verdict["line"]) == (2, "error", 6)
    assert "Cannot re-initialize CUDA in forked subprocess" in verdict["message"]


def test_a_dataset_in_a_cell_needs_no_spawned_worker(confirm):
    source = textwrap.dedent(WORKERS).partition("if __name__")[0] + "assert first('spawn').is_cuda"
    assert confirm(json.dumps({"cells": [{"cell_type": "code", "source": source}]}), name="n.ipynb")[0] == 0


def test_a_crash(confirm):
    status, verdict = confirm("import os\nos.kill(os.getpid(), 9)\n")
    assert (status, verdict["verdict"]) == (2, "error") and "before the run had finished" in verdict["message"]


def test_a_syntax_error_runs_nothing(confirm):
    status, verdict = confirm("# %%\nopen('ran', 'w')\n# %%\ndef f(:\n")
    assert (status, verdict["line"]) == (2, 4) and verdict["message"].startswith("SyntaxError")
    assert not Path("ran").exists()


def test_a_missing_interpreter(confirm):
    status, verdict = confirm("", "--python", "/no/such/python")
    assert status == 2 and "/no/such/python was not found" in verdict["message"]


def test_missing_torch(confirm, tmp_path):
    venv.create(tmp_path / "bare", symlinks=sys.platform != "win32")
    status, verdict = confirm("", "--python", str(tmp_path / "bare"))
    assert status == 2 and "torch is not installed in" in verdict["message"]


def test_a_missing_private_api(confirm, monkeypatch, tmp_path):
    customize(monkeypatch, tmp_path, "import torch; del torch.autograd._engine_run_backward")
    status, verdict = confirm(MISMATCH)
    assert status == 2 and "lacks torch.autograd._engine_run_backward" in verdict["message"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu(confirm):
    status, verdict = confirm(MISMATCH, "--device", "cuda")
    assert (status, verdict["backend"]) == (2, "cuda") and "Set it to `auto` or `simulated`" in verdict["message"]


def test_auto_takes_the_real_back_end_of_a_torch_that_claims_a_card(confirm, monkeypatch, tmp_path):
    """No GPU is involved: the mix is of the CPU and `meta`, which torch refuses by itself."""
    mock = """
        import torch
        torch.version.cuda = "12.8"
        torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
        torch.cuda.get_device_name = lambda index: "Mock Card"
    """
    customize(monkeypatch, tmp_path, mock)
    source = "import torch\na = torch.ones(2)\na.grad = a.to('meta')\n"
    status, text = confirm(source, "--device", "auto", output="full")
    assert status == 1 and text.startswith("main.py:3: mismatch, confirmed on cuda:0 (Mock Card)\n")
    assert "moved to meta at main.py:3" in text


@pytest.mark.gpu
def test_on_a_real_gpu(confirm):
    status, text = confirm(MISMATCH, "--device", "auto", output="full")
    assert status == 1 and f"confirmed on cuda:0 ({torch.cuda.get_device_name(0)})" in text
    assert "moved to cuda:0 at main.py:2" in text


@pytest.mark.parametrize("device", ["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_legacy_constructor_that_is_given_a_gpu_tensor(confirm, device):
    source = "import torch\nx = torch.Tensor(torch.ones(2).cuda())\ny = torch.FloatTensor(x)\n"
    status, verdict = confirm(source, "--device", device)
    assert (status, verdict["verdict"], verdict["line"]) == (1, "mismatch", 3)
