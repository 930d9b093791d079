"""Holds the simulator and the engine against what a real GPU did. `scripts/record_cuda.py` makes the record."""

import pytest
from support import trials
from support.inference import IMPORTS, infer

from torchwise.ide.errors.explaining import explain
from torchwise.runtime.failures import _MISMATCH
from torchwise.runtime.simulated.simulator import simulate

pytestmark = pytest.mark.filterwarnings("ignore")


def recorded(wanted):
    """Each program with its outcome, for the calls that the card runs with all operands on it."""
    return [
        (trial.source(placing), real)
        for trial in trials.read()[1]
        if not failed(trial.outcomes["g" * len(trial.operands)])
        for placing, real in trial.outcomes.items()
        if wanted(placing)
    ]


def failed(outcome):
    return outcome.startswith("!")


def gist(outcome):
    return "fails" if failed(outcome) else outcome


def test_the_simulator_refuses_and_allows_the_same_mixes_of_devices():
    mixes = recorded(lambda placing: "c" in placing)
    with simulate():
        ours = [trials.outcome(source) for source, _ in mixes]
    assert len(mixes) > 4000
    assert [(*mix, mine) for mix, mine in zip(mixes, ours, strict=True) if gist(mix[1]) != gist(mine)] == []
    assert [mine for mine in ours if failed(mine) and not _MISMATCH.search(mine)] == []


def test_every_refusal_of_a_mix_is_read_as_a_mismatch():
    refusals = {real for _, real in recorded(lambda placing: "c" in placing) if failed(real)}
    assert refusals and [real for real in refusals if not _MISMATCH.search(real)] == []
    explained = {explain(f"RuntimeError: {real[1:]}").id for real in refusals}
    assert explained == {"device-mismatch", "input-on-cpu", "weights-on-cpu", "legacy-constructor-device"}


def test_simulated_autocast_nearly_always_gives_the_same_dtype():
    calls = recorded(lambda placing: "@" in placing)
    with simulate():
        same = sum(gist(trials.outcome(source)) == gist(real) for source, real in calls)
    assert same >= 0.98 * len(calls) > 0


def test_what_the_card_runs_gets_no_error_and_no_wrong_fact():
    wrong = []
    for source, real in recorded(lambda placing: "@" not in placing and len(placing) > 1):
        if not failed(real):
            inference = infer(IMPORTS + source)
            wrong += [(source, error.message) for error in inference.errors]
            facts = getattr(inference.variables.get("out"), "facts", None)
            if facts and real != "other" and facts.device.kind not in ("unknown", real.split()[0]):
                wrong.append((source, facts.device.kind))
    assert wrong == []


def test_nearly_every_refused_mix_gets_an_error():
    refused = [source for source, real in recorded(lambda placing: "c" in placing) if failed(real)]
    assert sum(bool(infer(IMPORTS + source).errors) for source in refused) >= 0.95 * len(refused) > 0
