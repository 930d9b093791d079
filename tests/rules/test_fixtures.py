from collections import Counter
from pathlib import Path

import pytest
from support.fixtures import failure, findings, fixed, load_cases, settled

CASES = list(load_cases(Path(__file__).parent / "fixtures"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def relevant(case, root, files):
    return [f for f in findings(root, files, case.codes) if f.severity.is_loud or f.code in case.codes]


@each_case
def test_the_findings_are_the_expected_ones(case, tmp_path):
    found = relevant(case, tmp_path, case.files)
    places = [(f.span.path.relative_to(tmp_path).as_posix(), f.span.line, f.severity.value, f.code) for f in found]
    assert sorted(places) == sorted(entry[:4] for entry in case.expected()), [f.message for f in found]
    for *place, words in case.expected():
        assert any(words in f.message for f, at in zip(found, places, strict=True) if at == tuple(place)), found


@pytest.mark.parametrize("case", [case for case in CASES if case.expected()], ids=lambda case: case.name)
def test_every_fix_brings_nothing_new_and_the_preferred_ones_settle(case, tmp_path):
    found = relevant(case, tmp_path, case.files)
    assert all(bool(f.fixes) != ("no-fix" in case.flags) for f in found), found
    for finding in found:
        for fix in finding.fixes:
            after = relevant(case, tmp_path, fixed(tmp_path, case.files, fix))
            assert not Counter(f.code for f in after) - Counter(f.code for f in found), (fix, after)
    if "no-fix" not in case.flags:
        assert not relevant(case, tmp_path, settled(tmp_path, case.files, case.codes))


@pytest.mark.parametrize("case", [case for case in CASES if "static" not in case.flags], ids=lambda case: case.name)
def test_torch_agrees(case, tmp_path):
    severities = {severity for _, _, severity, *_ in case.expected()}
    error = failure(tmp_path, case.files)
    if "error" in severities or "raises" in case.flags:
        assert error is not None
        assert not isinstance(error, NameError | ImportError) or "raises" in case.flags, error
    elif "warning" not in severities:
        assert error is None
    if severities and "no-fix" not in case.flags:
        assert failure(tmp_path, settled(tmp_path, case.files, case.codes)) is None
