import json
from pathlib import Path

import pytest

from torchwise.cli import machine_formats, text_formats
from torchwise.cli.records import to_record
from torchwise.rules.finding import Finding, Fix, Related, Severity
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.span import Span


def records(document, span, message="They differ.", severity=Severity.WARNING):
    cause = Related(Span(document.path, 2, 0, 2, 1), "`a` starts here.")
    fixes = Fix("Move it", (), True), Fix("Drop it", (), False)
    finding = Finding("TW101", "device-mismatch", severity, message, Span(document.path, *span), (cause,), fixes)
    return [to_record(finding, lambda path: document)]


@pytest.fixture
def script():
    return Document(Path.cwd() / "a b.py", "if x:\na = 1\n\t重 = a + b\n")


def test_full_lines_carets_up_under_tabs_and_wide_characters(script):
    assert text_formats.as_full(records(script, (3, 5, 3, 10))).splitlines() == [
        "a b.py:3:6: warning TW101 [device-mismatch]",
        "  They differ.",
        "  3 |     重 = a + b",
        "    |          ^^^^^",
        "  a b.py:2:1: `a` starts here.",
        "  2 | a = 1",
        "    | -",
        "  fix: Move it",
        "  unsafe fix: Drop it",
        "",
    ]


def test_a_long_line_is_cut_around_the_finding(script):
    document = Document(script.path, "x" * 500 + "BAD" + "y" * 500 + "\na\n")
    source, carets = text_formats.as_full(records(document, (1, 500, 1, 503))).splitlines()[2:4]
    assert len(source) < 180 and source.index("BAD") == carets.index("^^^")


def test_the_users_text_cannot_drive_the_terminal_or_the_ci_runner(script):
    found = records(Document(script.path, "'\x1b[2J'\na\n"), (1, 0, 1, 6), "`\x1b[2J`\n::error::100%")
    assert "\x1b" not in text_formats.as_full(found)
    assert len(text_formats.as_concise(found).splitlines()) == 1
    [annotation] = machine_formats.as_github(found).splitlines()
    assert "%0A::error::100%25" in annotation


def test_json_is_the_public_interface(script):
    assert json.loads(machine_formats.as_json(records(script, (3, 5, 3, 10)))) == [
        {
            "code": "TW101",
            "rule": "device-mismatch",
            "severity": "warning",
            "message": "They differ.",
            "path": "a b.py",
            "cell": None,
            "line": 3,
            "column": 6,
            "end_line": 3,
            "end_column": 11,
            "related": [{"path": "a b.py", "cell": None, "line": 2, "column": 1, "message": "`a` starts here."}],
            "fixes": [{"title": "Move it", "safe": True}, {"title": "Drop it", "safe": False}],
        }
    ]


def test_sarif(script):
    log = json.loads(machine_formats.as_sarif(records(script, (3, 5, 3, 10), severity=Severity.HINT)))
    [run] = log["runs"]
    [result] = run["results"]
    assert (log["version"], result["level"]) == ("2.1.0", "note")
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"] == "TW101"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a%20b.py"},
        "region": {"startLine": 3, "startColumn": 6, "endLine": 3, "endColumn": 11},
    }
    assert result["relatedLocations"][0]["message"] == {"text": "`a` starts here."}


def test_github():
    found = records(Document(Path.cwd() / "a,b.py", "x\na\n"), (1, 0, 1, 1), severity=Severity.INFORMATION)
    assert machine_formats.as_github(found) == (
        "::notice title=torchwise TW101 (device-mismatch),file=a%2Cb.py,line=1,endLine=1,col=1,endColumn=2"
        "::a,b.py:1:1: They differ.%0Aa,b.py:2:1: `a` starts here.\n"
    )


def test_a_cells_lines_are_never_given_as_lines_of_the_file():
    found = records(NotebookDocument.join(Path.cwd() / "n.ipynb", [(1, "a"), (3, "\nb")]), (5, 0, 5, 1))
    assert text_formats.as_concise(found).startswith("n.ipynb:cell 3:2:1: ")
    assert ",file=n.ipynb::n.ipynb:cell 3:2:1: " in machine_formats.as_github(found)
    [result] = json.loads(machine_formats.as_sarif(found))["runs"][0]["results"]
    assert result["message"]["text"].startswith("Cell 3, line 2: ")
