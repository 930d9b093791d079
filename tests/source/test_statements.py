import ast
import random
from pathlib import Path

import pytest

from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.statements import logical_lines, logical_lines_at, parse_lines

LINES = [
    *("", "# c", "x = 1", "    y = 2  # c", "def f():", "    return x", "class C:", "else:", "@d", "import a"),
    *("z = (", "    1,", ")", "w = 1 + \\", "\\", "s = 'a\\", "# \\", '"""', 't = """a', 'b"""', '"""d"""', "'''"),
    *("u = \"'''\"", '# """', "%%bash", "%%time", "# %%", "%time v = (", "!ls \\", 'o = !echo """', "pip install \\"),
]


@pytest.mark.parametrize("seed", range(4))
def test_splitting_at_some_lines_gives_what_splitting_everything_does(seed):
    chance, path = random.Random(seed), Path("main.py")
    for _ in range(1000):
        cells = ["\n".join(chance.choices(LINES, k=chance.randint(1, 9))) for _ in range(2)]
        script, notebook = Document(path, "\n".join(cells)), NotebookDocument.join(path, enumerate(cells, 1))
        for document in (script, notebook):
            whole = list(logical_lines(document))
            lines = [n for n, text in enumerate(document.lines, 1) if text != "# %%\n"]
            numbers = sorted(chance.sample(lines, min(len(lines), 2)))
            part = list(logical_lines_at(document, numbers))
            assert part == [line for line in whole if line in part], document.text
            assert all(any(line.first <= n <= line.last for line in part) for n in numbers), document.text


def test_only_the_text_near_a_line_is_split():
    document = Document(Path("main.py"), 'def f():\n    """\n    def g():\n    """\n' * 3 + "# c\nx = 1\ny = 2\n")
    assert [line.first for line in logical_lines_at(document, [4, 13])] == [1, 2, 9, 10, 13, 14]


@pytest.mark.parametrize("above", [0, 3, 5000])
def test_a_section_is_numbered_as_in_its_document(above):
    text = "pass\n" * above + "def f(x):\n    return f'{x}' + (\n        x)\n"
    section = parse_lines(Document(Path("main.py"), text), range(above + 1, above + 4))
    assert ast.dump(section.body[0], include_attributes=True) == ast.dump(
        ast.parse(text).body[-1], include_attributes=True
    )
