"""Recording facts: it is cached like findings, changes none of them, and keeps nothing of a run alive."""

import gc
import random
import re
from pathlib import Path

import pytest
from support.fixtures import load_cases, write

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.values import Value
from torchwise.ide import running
from torchwise.ide.analysis import Analyzer
from torchwise.ide.facts.recording import Recorder
from torchwise.ide.hints import hints
from torchwise.ide.hover import hover
from torchwise.project.module import ModuleFile
from torchwise.project.project import Project
from torchwise.source.document import Document

CASES = list(load_cases(Path(__file__).parents[1] / "rules" / "fixtures"))
EXAMPLE = (Path(__file__).parents[2] / "examples" / "attention.py").read_text(encoding="utf-8")


def everything(analysis):
    """Each hint, and the hover of each word."""
    words = [
        (n, word.start()) for n, line in enumerate(analysis.document.lines, 1) for word in re.finditer(r"\w+", line)
    ]
    return [hover(analysis, *word, lambda span: f"{span.path.name}#{span[1:]}") for word in words], hints(analysis)


def opened(root, texts):
    project = Project(root)
    for name, text in texts.items():
        project.open(Document(root / name, text))
    return Analyzer(project)


@pytest.mark.parametrize("seed", range(10))
def test_facts_after_a_run_of_edits_are_those_of_a_fresh_open(seed, tmp_path, caplog):
    chance, files = random.Random(seed), {"model.py": EXAMPLE}
    for case in chance.sample(CASES, 3):
        files.update({**case.files, "main.py": files.get("main.py", "import model\n") + case.files["main.py"]})
    write(tmp_path, files)
    texts = {name: text for name, text in files.items() if name.endswith(".py")}
    analyzer = opened(tmp_path, texts)
    for _ in range(6):
        name = chance.choice(list(texts))
        rows = texts[name].splitlines(keepends=True) or ["\n"]
        at = chance.randrange(len(rows))
        rows[at : at + 1] = chance.choice(([], ["\n", rows[at]], [rows[at]] * 2, [rows[at].replace("3", "4")]))
        texts[name] = "".join(rows)
        analyzer.project.open(Document(tmp_path / name, texts[name]))
        path = tmp_path / chance.choice(list(texts))
        if chance.random() < 0.3:
            analyzer.analyze(path)
        fresh = opened(tmp_path, texts).analyze(path, facts=True)
        assert everything(analyzer.analyze(path, facts=True)) == everything(fresh)
    assert not caplog.records


def test_recording_changes_no_finding_and_no_step_count(tmp_path, monkeypatch, caplog):
    steps, execute = [], running.Runner._execute

    def counted(runner, *arguments):
        run = execute(runner, *arguments)
        steps.extend([run.it.steps] * runner._has_rules)
        return run

    monkeypatch.setattr(running.Runner, "_execute", counted)
    for number, case in enumerate(CASES[::5]):
        root, results = tmp_path / str(number), []
        write(root, case.files)
        for facts in (False, True):
            steps.clear()
            results.append((Analyzer(Project(root)).analyze(root / "main.py", facts=facts).findings, list(steps)))
        assert results[0] == results[1], case.name
    assert not caplog.records


def test_moved_code_keeps_its_facts_without_running_again(tmp_path):
    analyzer, path = opened(tmp_path, {"a.py": EXAMPLE}), tmp_path / "a.py"
    before, runs = hints(analyzer.analyze(path, facts=True)), analyzer.runs
    analyzer.project.open(Document(path, "\n\n" + EXAMPLE))
    after = hints(analyzer.analyze(path, facts=True))
    assert analyzer.runs == runs
    assert (
        [(hint.span.line + 2, hint.label) for hint in before] == [(hint.span.line, hint.label) for hint in after] != []
    )


def test_nothing_is_recorded_unless_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(Recorder, "__init__", None)
    analysis = opened(tmp_path, {"a.py": EXAMPLE}).analyze(tmp_path / "a.py")
    assert analysis.findings and analysis.facts is None and hints(analysis) == []


def test_a_fault_in_the_recorder_costs_only_the_facts(tmp_path, monkeypatch, caplog):
    expected = opened(tmp_path, {"a.py": EXAMPLE}).analyze(tmp_path / "a.py").findings
    monkeypatch.setattr(Recorder, "evaluated", lambda *arguments: 1 / 0)
    analysis = opened(tmp_path, {"a.py": EXAMPLE}).analyze(tmp_path / "a.py", facts=True)
    assert analysis.findings == expected and hints(analysis) == []
    assert "Could not record the facts" in caplog.text


def test_edits_keep_no_run_and_no_old_syntax_tree_alive(tmp_path):
    def alive():
        gc.collect()
        objects = gc.get_objects()
        return [sum(issubclass(type(each), kind) for each in objects) for kind in (Interpreter, Value, ModuleFile)]

    analyzer, path, counts = opened(tmp_path, {}), tmp_path / "a.py", []
    for edit in range(6):
        analyzer.project.open(Document(path, EXAMPLE.replace("0.5", f"0.{edit}")))
        analysis = analyzer.analyze(path, facts=True)
        counts += [alive()] if edit in (1, 5) else []
    assert hints(analysis) and counts[0] == counts[1]
