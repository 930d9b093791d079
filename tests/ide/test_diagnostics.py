from pathlib import Path

import pytest

from torchwise.ide.analysis import FileAnalysis
from torchwise.ide.diagnostics import diagnose
from torchwise.ide.fixing import apply_edits
from torchwise.ide.selection import Overrides, Selection
from torchwise.project.settings import Settings
from torchwise.rules.finding import Edit, Finding, Severity
from torchwise.source.document import Document
from torchwise.source.parsing import parse
from torchwise.source.span import Span
from torchwise.source.suppressions import suppression_edit

PATH = Path("a.py")


def shown(text, selection=None, syntax_errors=True):
    """What is left when each `BAD` in the text is a TW101."""
    document = Document(PATH, text)
    spans = [
        Span(PATH, n, s.index("BAD"), n, s.index("BAD") + 3) for n, s in enumerate(document.lines, 1) if "BAD" in s
    ]
    findings = tuple(Finding("TW101", "device-mismatch", Severity.WARNING, "", span) for span in spans)
    analysis = FileAnalysis(document, findings, parse(document).problems, (), frozenset())
    return diagnose(analysis, selection or Selection(), syntax_errors=syntax_errors)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("BAD  # torchwise: ignore[TW101]\nBAD", [2]),
        ("BAD  # torchwise: ignore[device-mismatch] known", []),
        ("BAD  #torchwise:ignore[ TW002,tw101 ]", []),
        ("BAD  # torchwise: ignore[device]", []),
        ("BAD  # torchwise: ignore", []),
        ("BAD  # noqa: E501  # torchwise: ignore[TW101]", []),
        ("BAD  # torchwise: ignore[TW002]", [1]),
        ("BAD  # torchwise: ignored", [1]),
        ("BAD + '# torchwise: ignore'", [1]),
        ("f(BAD,\n  BAD,\n)  # torchwise: ignore[TW101]\nBAD", [4]),
        ("f(  # torchwise: ignore[TW101]\n  BAD)", []),
        ("if BAD:  # torchwise: ignore\n    BAD", [2]),
        ("# torchwise: ignore[TW101]\n# because\nBAD\nBAD", [4]),
        ("# torchwise: ignore\n\nBAD", [3]),
    ],
)
def test_suppressions(text, left):
    assert [(finding.code, finding.span.line) for finding in shown(text)] == [("TW101", line) for line in left]


def test_an_unknown_rule_is_underlined_and_silences_nothing():
    kept, unknown = shown("BAD  # torchwise: ignore[TW002, device-missmatch]")
    assert (kept.code, unknown.code, unknown.span[1:]) == ("TW101", "TW003", (1, 32, 1, 48))
    assert "did you mean `device-mismatch`" in unknown.message


@pytest.mark.parametrize("comment", ["ignore[TW101", "ignore[]"])
def test_a_malformed_comment_is_not_a_bare_one(comment):
    assert [finding.code for finding in shown(f"BAD  # torchwise: {comment}")] == ["TW101", "TW003"]


def test_suppressions_work_below_a_broken_statement_which_itself_is_never_flagged():
    text = "x = f(BAD,\nBAD  # torchwise: ignore\nBAD\n"
    assert [(finding.code, finding.span.line) for finding in shown(text)] == [("TW002", 1), ("TW101", 3)]
    assert [finding.span.line for finding in shown(text, syntax_errors=False)] == [3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BAD  \r\n", "BAD  # torchwise: ignore[TW101]\r\n"),
        ("BAD  # why\n", "BAD  # why  # torchwise: ignore[TW101]\n"),
        ("BAD  # torchwise: ignore[TW002] why", "BAD  # torchwise: ignore[TW002, TW101] why"),
        ("BAD + \\\n  1\n", "BAD + \\\n  1  # torchwise: ignore[TW101]\n"),
        ('f(BAD, """a\nb""")\n', 'f(BAD, """a\nb""")  # torchwise: ignore[TW101]\n'),
    ],
)
def test_the_inserted_comment_silences_the_finding(text, expected):
    document = Document(PATH, text)
    assert apply_edits(document, [Edit(*suppression_edit(document, 1, "TW101"))]) == expected
    assert shown(expected) == []


@pytest.mark.parametrize(
    ("settings", "overrides", "on"),
    [
        (Settings(select=("autograd",)), Overrides(), False),
        (Settings(select=("TW1xx",)), Overrides(), True),
        (Settings(select=("device",), ignore=("TW101",)), Overrides(), False),
        (Settings(select=("TW101",), ignore=("device",)), Overrides(), True),
        (Settings(select=("TW101",)), Overrides(ignore=("TW1",)), False),
        (Settings(ignore=("TW101",)), Overrides(select=("TW1",)), True),
        (Settings(), Overrides(select=("TW101",), ignore=("TW1",)), True),
    ],
)
def test_selection(settings, overrides, on):
    selection = Selection.of(settings, overrides)
    assert bool(shown("BAD", selection)) == on
    assert selection.is_on("TW001")


def test_the_most_specific_severity_wins():
    selection = Selection.of(Settings(severity=(("TW101", "hint"), ("device", "error"))), Overrides())
    assert shown("BAD", selection)[0].severity == Severity.HINT
