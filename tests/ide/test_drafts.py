import pytest

from torchwise.ide import outcomes, session
from torchwise.ide.analysis import Analyzer
from torchwise.project.project import Project
from torchwise.source.document import Document

TEXT = """\
import torch


def make():
    return torch.ones(3)


def sound():
    return make() + torch.ones(3)


def broken():
    return make() + torch.ones(3).cuda()


def apart():
    sound()
    return torch.ones(2) + torch.ones(2).cuda()
"""


@pytest.fixture(params=[10_000, 0], ids=["small file", "large file"])
def analyze(tmp_path, monkeypatch, request):
    monkeypatch.setattr(session, "LARGE_STEPS", request.param)
    monkeypatch.setattr(session, "SPARE_STEPS", 0)
    analyzer, path = Analyzer(Project(tmp_path)), tmp_path / "main.py"

    def analyze(text, draft=False, fresh=False):
        used = Analyzer(Project(tmp_path)) if fresh else analyzer
        used.project.open(Document(path, text))
        before, result = used.runs, used.analyze(path, draft=draft, focus=1 if draft else None)
        analyze.runs = used.runs - before
        return result

    return analyze


def lines(result):
    return [finding.span.line for finding in result.findings if finding.severity.is_loud]


def test_a_draft_has_the_edited_function_and_keeps_the_rest_in_place(analyze):
    assert lines(analyze(TEXT)) == [13, 18]
    edited = TEXT.replace(
        "    return make() + torch.ones(3)\n", "    a = make().cuda()\n    return torch.ones(3) + a\n"
    )
    draft = analyze(edited, draft=True)
    assert (draft.is_draft, analyze.runs, lines(draft)) == (True, 1, [10, 14, 19])
    assert analyze(edited) == analyze(edited, fresh=True)


def test_a_caller_whose_finding_points_into_the_edit_does_not_wait(analyze):
    analyze(TEXT)
    edited = TEXT.replace("    return torch.ones(3)\n", "    size = 3\n    return torch.ones(size)\n")
    draft = analyze(edited, draft=True)
    assert (draft.is_draft, analyze.runs) == (True, 2)
    assert draft.findings == analyze(edited, fresh=True).findings


def test_the_finding_of_a_costly_caller_moves_with_its_lines(analyze, monkeypatch):
    monkeypatch.setattr(outcomes, "CHEAP_STEPS", 0)
    analyze(TEXT)
    edited = TEXT.replace("def make():\n", "def make():\n    print()\n")
    draft, fresh = analyze(edited, draft=True), analyze(edited, fresh=True)
    places = [[(f.span, f.message, f.related, [x.edits for x in f.fixes]) for f in r.findings] for r in (draft, fresh)]
    assert draft.is_draft and places[0] == places[1]
    for gone in ("return torch.ones(3)\n", "make():"):
        assert lines(analyze(TEXT.replace(gone, f"_{gone}"), draft=True))[-1:] == [18]


def test_what_a_draft_put_off_is_found_afterwards(analyze):
    analyze(TEXT)
    edited = TEXT.replace("return torch.ones(3)\n", "return torch.ones(3).cuda()\n")
    assert lines(analyze(edited, draft=True)) == [18]
    assert lines(analyze(edited)) == [9, 18]


def test_undoing_an_edit_spares_the_callers_that_waited(analyze):
    first = analyze(TEXT)
    analyze(TEXT.replace("return make() + torch.ones(3)\n", "return 1\n"), draft=True)
    assert analyze(TEXT) == first and analyze.runs <= 1


def test_a_refuted_finding_keeps_its_level_in_a_draft(analyze):
    text = "import torch\n\ndef shift(x: torch.Tensor):\n    return x + torch.ones(3)\n\nshift(torch.ones(3))\n"
    (settled,) = analyze(text).findings
    draft = analyze(text.replace("ones(3)\n", "ones(3)  # edited\n"), draft=True)
    assert draft.is_draft and not settled.severity.is_loud
    assert draft.findings == (settled,)


def test_what_a_draft_ran_is_not_run_again(analyze):
    analyze(TEXT)
    edited = TEXT.replace("ones(2) +", "ones(4) +")
    for text, draft, runs in [(edited, True, 1), (edited + "\n", True, 0), (edited, False, 0)]:
        analyze(text, draft=draft)
        assert analyze.runs == runs


def test_what_a_draft_ran_is_not_kept_if_its_callee_has_changed_since(analyze):
    analyze(TEXT)
    edited = TEXT.replace("make() + torch.ones(3)\n", "torch.ones(3) + make()\n")
    analyze(edited, draft=True)
    edited = edited.replace("return torch.ones(3)\n", "return torch.ones(3).cuda()\n")
    assert analyze(edited) == analyze(edited, fresh=True)
    assert lines(analyze(edited)) == [9, 18]


def test_a_draft_forgets_a_function_that_has_gone(analyze):
    analyze(TEXT)
    edited = TEXT.replace("def broken():\n    return make() + torch.ones(3).cuda()\n", "")
    assert lines(analyze(edited, draft=True)) == [16]


def test_little_work_is_not_put_off(analyze, monkeypatch):
    monkeypatch.setattr(session, "LARGE_STEPS", 10_000)
    monkeypatch.setattr(session, "SPARE_STEPS", 600)
    analyze(TEXT)
    edited = TEXT.replace("return torch.ones(3)\n", "return torch.ones(3).cuda()\n")
    assert analyze(edited, draft=True) == analyze(edited, fresh=True)


def test_a_long_session_stays_equal_to_a_fresh_one(analyze):
    for number in range(80):
        edited = TEXT.replace("return torch.ones(3)\n", f"return torch.ones(3){'.cuda()' * (number % 2)}  # {number}\n")
        result = analyze(edited, draft=number % 3 == 1)
        assert result.is_draft or lines(result) == [(13, 9)[number % 2], 18]
    assert analyze(edited) == analyze(edited, fresh=True)
