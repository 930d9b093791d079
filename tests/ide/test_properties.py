"""Whatever is done to a rule's fixture, nothing crashes, every range lies in the text, and the cache changes nothing.

Each seed edits every fixture. `TORCHWISE_TEST_SEEDS=100-120` runs other seeds.
"""

import os
import random
import re
from pathlib import Path

import pytest
from support.fixtures import load_cases, write
from support.mutations import mutated

from torchwise.ide.selection import Overrides
from torchwise.ide.stack import call_deep
from torchwise.ide.workspace import Options, Workspace
from torchwise.rules.registry import RULES
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument

FIXTURES = Path(__file__).parents[1] / "rules" / "fixtures"
FIRST, _, LAST = os.environ.get("TORCHWISE_TEST_SEEDS", "0").partition("-")
EDITS = 3


def document_of(path, text):
    if path.suffix == ".py":
        return Document(path, text)
    return NotebookDocument.join(path, enumerate(re.split(r"\n(?=\w)", text), 1))


def assert_inside(checked):
    spans = [problem.span for problem in checked.analysis.problems]
    for finding in checked.findings:
        spans += [finding.span, *(related.span for related in finding.related)]
        spans += [edit.span for fix in finding.fixes for edit in fix.edits]
    for span in spans:
        document = checked.document(span.path)
        assert (1, 0) <= span[1:3] <= span[3:5] <= (len(document.lines) + 1, 0), span
        assert span.column <= len(document.line_text(span.line)), span
        assert span.end_column <= len(document.line_text(span.end_line)), span


def try_edits(case, root, chance, caplog):
    original = {root / name: text for name, text in case.files.items() if name.endswith(".py")}
    if chance.random() < 0.2:
        original[root / "main.ipynb"] = original.pop(root / "main.py")
    write(root, {name: text for name, text in case.files.items() if name != "main.py"} | {"torchwise.toml": ""})
    options = Options(overrides=Overrides(select=tuple(rule.code for rule in RULES)))

    def check_all(workspace):
        for path, text in texts.items():
            workspace.open(document_of(path, text))
        return [workspace.check(path) for path in texts]

    texts, editor = dict(original), Workspace(options)
    check_all(editor)
    for _ in range(EDITS):
        path = chance.choice(list(texts))
        texts[path] = mutated(chance.choice([texts, original])[path], chance)
        try:
            for cached, fresh in zip(check_all(editor), check_all(Workspace(options)), strict=True):
                assert not caplog.records, caplog.text
                assert cached.findings == fresh.findings
                assert_inside(cached)
        except Exception as error:
            raise AssertionError(f"{case.name}, with this as {path.name}:\n{texts[path]}") from error


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
@pytest.mark.parametrize("family", sorted(folder.name for folder in FIXTURES.iterdir()))
def test_edited_fixtures(family, seed, tmp_path, caplog):
    cases = list(load_cases(FIXTURES / family))
    assert cases

    def edit_all():
        for index, case in enumerate(cases):
            try_edits(case, tmp_path / str(index), random.Random(f"{seed} {case.name}"), caplog)

    call_deep(edit_all)


def test_a_cached_fix_follows_the_spelling_of_an_import_that_its_function_never_uses(tmp_path):
    text = "import torch\ndef run(model, batches):\n    model.eval()\n    for x in batches:\n        model(x).item()\n"
    path, editor = tmp_path / "a.py", Workspace(Options())
    for imported, spelled in (("torch", "torch"), ("torch as th", "th")):
        editor.open(Document(path, text.replace("torch", imported)))
        [finding] = editor.check(path).findings
        assert f"with {spelled}.no_grad()" in "".join(edit.text for edit in finding.fixes[0].edits)


def codes_after_each_edit(path, texts):
    editor = Workspace(Options())
    for text in texts:
        editor.open(Document(path, text))
        yield [finding.code for finding in editor.check(path).findings if finding.severity.is_loud]


def test_a_cached_result_follows_the_global_that_a_test_names(tmp_path):
    text = "import torch\nimport compat\nOLD = compat.{}\ndef f(x):\n    if OLD:\n        return torch.rfft(x, 1)\n"
    edits = [text.format(name) for name in ("wanted", "version < 2", "wanted")]
    assert list(codes_after_each_edit(tmp_path / "a.py", edits)) == [["TW902"], [], ["TW902"]]


def test_what_proves_a_tensor_follows_the_import(tmp_path):
    text = (
        "import torch\nimport {} as lib\ndef spline(slopes, tails):\n    if tails:\n"
        "        padded = lib.pad(slopes, (1, 1))\n    else:\n        padded = slopes\n        padded[..., 0] = 1.0\n"
        "    return padded.exp()\n"
    )
    edits = [text.format(name) for name in ("numpy", "torch.nn.functional", "numpy")]
    assert list(codes_after_each_edit(tmp_path / "a.py", edits)) == [[], ["TW306"], []]
