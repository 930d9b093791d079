"""An editor runs thousands of analyses, so no rule may keep a run alive."""

import gc
import weakref
from pathlib import Path

from support.fixtures import findings, load_cases

from torchwise.engine.interpreter import Interpreter
from torchwise.ide import garbage


def test_no_interpreter_outlives_its_analysis(tmp_path, monkeypatch):
    alive, start = weakref.WeakSet(), Interpreter.__init__

    def tracked(self, *arguments):
        start(self, *arguments)
        alive.add(self)

    monkeypatch.setattr(Interpreter, "__init__", tracked)
    cases = {
        case.name.partition(":")[0]: case for case in load_cases(Path(__file__).parent / "fixtures") if case.expected()
    }
    found = sum(len(findings(tmp_path / name, case.files, case.codes)) for name, case in cases.items())
    garbage.between_files()  # as the server does once it has published
    gc.unfreeze()
    gc.collect()
    assert found >= len(cases)
    assert {it.file.path.parent.name for it in alive} == set()
