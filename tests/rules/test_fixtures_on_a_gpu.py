"""The fixtures are judged on simulated CUDA. This holds that judge against a real card, before and after the fixes."""

import re
from pathlib import Path

import pytest
import torch
from support.card import Card
from support.fixtures import ending, load_cases, settled

pytestmark = pytest.mark.gpu

CASES = [
    case
    for case in load_cases(Path(__file__).parent / "fixtures")
    if "static" not in case.flags
    and re.search("cuda|device|accelerator|Parallel", str(case.files))
    and not re.search(r"VISIBLE_DEVICES.* = .[\d,]*[1-9]", str(case.files))  # the simulator has any GPU that is named
]
# These behave otherwise once CUDA has started, or leave state behind.
NEEDS_NEW_PROCESS = re.compile(r"num_workers|environ|multiprocessing|set_default|deterministic|cudnn")


@pytest.fixture(scope="module")
def card():
    card = Card()
    yield card
    card.close()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_program_ends_as_it_does_on_the_simulator(case, card, tmp_path):
    versions = [case.files]
    if case.expected() and "no-fix" not in case.flags:
        versions.append(settled(tmp_path, case.files, case.codes))
    for files in versions:
        if is_alone := NEEDS_NEW_PROCESS.search(str(files)):
            card.close()
        real = card.call(ending, tmp_path, files, None)
        if is_alone:
            card.close()
        simulated = ending(tmp_path, files, torch.cuda.device_count())
        assert bool(real) == bool(simulated), (real, simulated)
