"""The examples show real faults: ones that a CPU hides, that torchwise flags, and that its fixes cure."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from support.tools import EXAMPLES, run

TORCHWISE = Path(sys.executable).with_name("torchwise")


def torchwise(*arguments, expect):
    return json.loads(run(TORCHWISE, *arguments, "--output-format=json", expect=expect))


def confirm(file, *options, expect):
    return torchwise("confirm", file, "--device=simulated", "--python", sys.executable, *options, expect=expect)


@pytest.mark.parametrize("name", sorted(file.name for file in EXAMPLES.iterdir() if file.suffix in (".py", ".ipynb")))
def test_an_example_fails_only_on_a_gpu_and_at_a_flagged_line(name):
    assert confirm(EXAMPLES / name, "--gpus=0", expect=0)["verdict"] == "passed"
    verdict = confirm(EXAMPLES / name, expect=1)
    flagged = {(finding["cell"], finding["line"]) for finding in torchwise("check", EXAMPLES / name, expect=1)}
    assert verdict["verdict"] == "mismatch" and (verdict["cell"], verdict["line"]) in flagged


@pytest.mark.parametrize("name", ["attention.py", "denoise_cells.py", "forecast.ipynb", "train_classifier.py"])
def test_a_fixed_example_passes_on_a_gpu(name, tmp_path):
    file = shutil.copy(EXAMPLES / name, tmp_path)
    assert torchwise("check", file, "--fix", "--unsafe-fixes", expect=0) == []
    assert confirm(file, expect=0)["verdict"] == "passed"
