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


@pytest.mark.parametrize("name", sorted(file.name for file in EXAMPLES.iterdir() if file.suffix in (".py", ".ipynb")))
def test_an_example_fails_only_on_a_gpu_and_only_until_it_is_fixed(name, tmp_path):
    file = shutil.copy(EXAMPLES / name, tmp_path)
    confirm = ["confirm", file, "--device=simulated", "--python", sys.executable]
    assert torchwise(*confirm, "--gpus=0", expect=0)["verdict"] == "passed"

    verdict = torchwise(*confirm, expect=1)
    findings = torchwise("check", file, expect=1)
    places = {(place["cell"], place["line"]) for finding in findings for place in (finding, *finding["related"])}
    assert verdict["verdict"] == "mismatch" and (verdict["cell"], verdict["line"]) in places

    assert torchwise("check", file, "--fix", "--unsafe-fixes", expect=0) == []
    assert torchwise(*confirm, expect=0)["verdict"] == "passed"
