"""In a costly entry point, a draft runs only the edited statement."""

import ast
import textwrap
from pathlib import Path

import pytest
from support.fixtures import load_cases

from torchwise.engine.pausing import Pausing
from torchwise.ide import previews
from torchwise.ide.analysis import Analyzer
from torchwise.project.project import Project
from torchwise.source.document import Document

STEPS = """\
weights = torch.ones(3).cuda()
early = weights + torch.ones(3)
batch = make()
for step in range(100):
    if step % 2 == 0:
        total = HERE
late = torch.ones(2) @ torch.ones(5)
"""
START = "import torch\nfrom helpers import make\n\n"
PROGRAMS = {
    "top level": START + "pass\npass\n" + STEPS,
    "main block": START + "pass\nif __name__ == '__main__':\n" + textwrap.indent(STEPS, "    "),
    "function": START + "pass\ndef train():\n" + textwrap.indent(STEPS, "    "),
    "method": START + "class Trainer:\n    def train(self):\n" + textwrap.indent(STEPS, "        "),
}
FAMILIES = sorted((Path(__file__).parents[1] / "rules/fixtures").iterdir())
EARLY, HERE, LATE = 7, 11, 12
each_program = pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)


class Session:
    def __init__(self, folder):
        self.folder, self.analyzer, self.stops = folder, Analyzer(Project(folder)), 0

    def analyze(self, text, focus=None):
        self.analyzer.project.open(Document(self.folder / "main.py", text))
        return self.analyzer.analyze(self.folder / "main.py", draft=focus is not None, focus=focus)

    def lines(self, text, focus=None):
        result = self.analyze(text, focus)
        assert result.is_draft == (focus is not None)
        return [finding.span.line for finding in result.findings if finding.severity.is_loud]


@pytest.fixture
def session(tmp_path, monkeypatch):
    session, run_until = Session(tmp_path), Pausing.run_until

    def counted(*arguments):
        session.stops += 1
        return run_until(*arguments)

    monkeypatch.setattr(previews, "WORTH_STEPS", 0)
    monkeypatch.setattr(Pausing, "run_until", counted)
    (tmp_path / "helpers.py").write_text("import torch\n\ndef make():\n    return torch.ones(3)\n")
    return session


@each_program
def test_each_key_starts_from_the_same_stop_and_the_other_findings_stay(session, text):
    assert session.lines(text) == [EARLY, LATE]
    runs = session.analyzer.runs
    for code, own in [("weights + batch", [HERE]), ("weights + batch.cuda()", []), ("batch * weights", [HERE])]:
        assert session.lines(text.replace("HERE", code), HERE) == [EARLY, *own, LATE]
    assert (session.stops, session.analyzer.runs) == (1, runs)
    edited = text.replace("HERE", "batch * weights")
    assert session.analyze(edited) == Session(session.folder).analyze(edited)


@each_program
def test_what_one_key_did_is_undone_for_the_next(session, text):
    session.analyze(text)
    assert session.lines(text.replace("total = HERE", "batch = batch.cuda()"), HERE) == [EARLY, LATE]
    assert session.lines(text.replace("total = HERE", "batch.data = batch.data.cuda()"), HERE) == [EARLY, LATE]
    assert session.lines(text.replace("HERE", "weights + batch"), HERE) == [EARLY, HERE, LATE]


@each_program
def test_a_new_line_below_the_stop_uses_it_and_moves_later_findings(session, text):
    session.analyze(text)
    indent = text.partition("total")[0].rpartition("\n")[2]
    session.analyze(text.replace("HERE", "batch"), HERE)
    edited = text.replace("HERE", f"batch\n{indent}total = total + weights")
    assert (session.lines(edited, HERE + 1), session.stops) == ([EARLY, HERE + 1, LATE + 1], 1)


@each_program
def test_a_change_to_what_ran_before_makes_a_new_stop(session, text):
    session.analyze(text)
    text = text.replace("HERE", "weights + batch")
    assert HERE in session.lines(text, HERE)
    assert HERE not in session.lines(text.replace("make()\n", "make().cuda()\n"), HERE)
    assert HERE in session.lines(text, HERE)
    (session.folder / "helpers.py").write_text("import torch\n\ndef make():\n    return torch.ones(3).cuda()\n")
    assert (HERE in session.lines(text, HERE), session.stops) == (False, 4)


def test_code_that_never_runs_is_looked_for_once_and_gets_the_whole_analysis(session):
    text = START + "if False:\n    x = 0\n"
    session.analyze(text)
    assert [session.analyze(text.replace("0", digit), 5).is_draft for digit in "12"] == [False, False]
    assert session.stops == 1


def test_a_cheap_entry_point_is_simply_run(session, monkeypatch):
    monkeypatch.setattr(previews, "WORTH_STEPS", 600)
    session.analyze(PROGRAMS["top level"])
    assert not session.analyze(PROGRAMS["top level"].replace("HERE", "1"), HERE).is_draft


@pytest.mark.parametrize("family", FAMILIES, ids=lambda folder: folder.name)
def test_no_preview_of_a_sound_fixture_raises_an_alarm(session, family):
    sound = [case for case in load_cases(family) if not case.expected() and len(case.files) == 1]
    for text in (case.files["main.py"] for case in sound):
        session.analyzer, lines = Analyzer(Project(session.folder)), text.splitlines()
        session.analyze(text)
        for line in {node.lineno for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Assign | ast.Expr)}:
            for ending in (" ", "  "):
                edited = "\n".join([*lines[: line - 1], lines[line - 1] + ending, *lines[line:]])
                findings = session.analyze(edited, line).findings
                assert not [finding for finding in findings if finding.severity.is_loud], (line, text)
    assert session.stops
