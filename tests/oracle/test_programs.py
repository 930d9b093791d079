"""Generated programs on real torch: our errors are raised, our facts hold, and our fixes cure."""

from collections import Counter

import pytest

pytest.importorskip("torch")

from support.programs import distinct_programs
from support.verdicts import judge, minimised

PROGRAMS = 500


def test_generated_programs_bear_out_what_we_say(record_property):
    counts = Counter()
    for statements in distinct_programs(PROGRAMS, first_seed=1):
        verdict = judge(statements)
        assert not verdict.problems, "\n".join([verdict.problems[0], *minimised(statements, verdict.problems[0])])
        counts += verdict.counts
    record_property("predicted", f"{counts['predicted']} of {counts['failures']}")
    # An engine that knows nothing is never wrong.
    assert counts["predicted"] > 0.7 * counts["failures"] > 0.2 * PROGRAMS
    assert min(counts["shape"], counts["dtype"], counts["requires_grad"]) > 0.75 * counts["tensors"]
