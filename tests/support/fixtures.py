"""Source fixtures with their expectations inline.

A fixture file holds cases. Each starts with `# case: NAME`, optionally followed by flags in brackets, and may add
files with `# file: PATH`; the first part is `main.py`. A line that should get a finding ends with

    # error: TW101 "optional part of the message"

or the same with another severity; several are separated by `;`. Every error and warning must be expected, and so
must milder findings of the rules that the fixture file mentions. `main.py` starts with the usual imports.

Cases also run on real torch, under simulated CUDA. One that expects an error must raise, and one that expects no
error or warning must not. After the preferred fixes, the program must run. Flags: `raises` asks a warning's program
to raise too; `static` is for programs that cannot run here; `no-fix` is for findings that have no fix; `bare`
leaves the imports out.
"""

import contextlib
import logging
import os
import re
import runpy
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from torchwise.ide.analysis import Analyzer
from torchwise.ide.fixing import apply_edits
from torchwise.project.project import Project
from torchwise.rules.registry import RULES

IMPORTS = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
OPT_IN = {rule.code for rule in RULES if rule.is_opt_in}
_EXPECTATION = re.compile(r'(?:# |; )(error|warning|information|hint): (TW\d+)(?: "([^"]*)")?')


@dataclass
class Case:
    name: str
    flags: frozenset
    files: dict
    codes: frozenset = frozenset()

    def expected(self):
        return [
            (path, number, *found.groups(""))
            for path, text in self.files.items()
            for number, line in enumerate(text.splitlines(), 1)
            for found in _EXPECTATION.finditer(line)
        ]


def load_cases(folder):
    for path in sorted(Path(folder).rglob("*.txt")):
        text = path.read_text(encoding="utf-8")
        codes = frozenset(found[2] for found in _EXPECTATION.finditer(text))
        for name, flags, body in re.findall(
            r"^# case: (.*?)(?: \[(.*)\])?\n((?:(?!# case: ).*\n)*)", text, re.MULTILINE
        ):
            flags = frozenset(flags.replace(",", " ").split())
            main, *others = re.split(r"^# file: (.*)\n", body, flags=re.MULTILINE)
            files = {"main.py": ("" if "bare" in flags else IMPORTS) + main}
            files.update(zip(others[::2], others[1::2], strict=True))
            yield Case(f"{path.stem}: {name}", flags, files, codes)


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


class _Crashes(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(self.format(record))


def findings(root, files, codes=frozenset()):
    """The findings in a fresh project, with those of the opt-in rules in `codes`.

    The engine contains its crashes, so one is made to fail here.
    """
    write(root, files)
    analyzer, crashes = Analyzer(Project(root)), _Crashes()
    logging.getLogger("torchwise").addHandler(crashes)
    try:
        analyses = [analyzer.analyze(root / name) for name in files if name.endswith(".py")]
    finally:
        logging.getLogger("torchwise").removeHandler(crashes)
    assert not crashes.records, crashes.records[0]
    assert not [problem for analysis in analyses for problem in analysis.problems], files
    return [finding for analysis in analyses for finding in analysis.findings if finding.code not in OPT_IN - codes]


def fixed(root, files, fix):
    write(root, files)
    project, result = Project(root), dict(files)
    for path in {edit.span.path for edit in fix.edits}:
        edits = [edit for edit in fix.edits if edit.span.path == path]
        result[path.relative_to(root).as_posix()] = apply_edits(project.document(path), edits)
    return result


def settled(root, files, codes=frozenset()):
    """The files once no preferred fix is left to apply."""
    for _ in range(10):
        fixable = [f for f in findings(root, files, codes) if f.fixes and (f.severity.is_loud or f.code in codes)]
        if not fixable:
            return files
        files = fixed(root, files, fixable[0].fixes[0])
    raise AssertionError(f"the fixes do not settle: {files}")


def failure(root, files, gpus=2):
    """What `main.py` raises, if anything, with that many simulated GPUs. None runs it on this machine's own."""
    import torch

    from torchwise.runtime.simulated.simulator import simulate

    write(root, files)
    modules, folder = set(sys.modules), Path.cwd()
    os.chdir(root)
    try:
        with (
            mock.patch.dict(os.environ),
            mock.patch.object(sys, "path", [str(root), *sys.path]),
            mock.patch.object(sys, "argv", ["main.py"]),
            mock.patch.object(sys, "dont_write_bytecode", True),
            # Importing torch's own test samples freezes the backend flags for the whole process.
            torch.backends.__allow_nonbracketed_mutation(),
            contextlib.ExitStack() as restoring,
            warnings.catch_warnings(),
            torch.enable_grad(),
            contextlib.nullcontext() if gpus is None else simulate(gpus),
        ):
            restoring.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            warnings.simplefilter("ignore")
            torch.manual_seed(0)
            runpy.run_path(str(root / "main.py"), run_name="__main__")
    except Exception as error:
        return error
    finally:
        os.chdir(folder)
        for name in set(sys.modules) - modules:
            if str(vars(sys.modules[name]).get("__file__") or vars(sys.modules[name]).get("__path__")).count(str(root)):
                del sys.modules[name]
    return None


def ending(root, files, gpus):
    """The same as text, which can pass between processes. It is empty if nothing is raised."""
    error = failure(root, files, gpus)
    return "" if error is None else f"{type(error).__name__}: {error}"
