import sys

import pytest

from torchwise.cli.main import main
from torchwise.source.document import Document
from torchwise.source.newer import python_needed
from torchwise.source.parsing import parse

NEWER = [
    ("try:\n    pass\nexcept* OSError:\n    pass\n", (3, 11)),
    ("shape: tuple[int, *Rest] = ()\n", (3, 11)),
    ("def first[T](items: list[T]):\n    pass\n", (3, 12)),
    ("class Box[T: int, *Ts]:\n    pass\n", (3, 12)),
    ("type Pair[T] = tuple[T, T]\n", (3, 12)),
    ('print(f"{row["loss"]:.2f}")\n', (3, 12)),
    ("print(f\"{'\\n'.join(rows)}\")\n", (3, 12)),
    ("try:\n    pass\nexcept OSError, ValueError:\n    pass\n", (3, 14)),
    ('greeting = t"Hello {name}"\n', (3, 14)),
]
BROKEN = [
    "def first[T](items:\n",
    "type Pair =\n",
    'print(f"{loss")\n',
    "try:\n    pass\nexcept OSError, error:\n    pass\n",
    "x = y[2 * n] +\n",
    'print "it\'s"\n',
]


def needs(tmp_path, text):
    document = Document(tmp_path / "a.py", text)
    return [python_needed(document, problem) for problem in parse(document).problems]


@pytest.mark.parametrize(("text", "version"), NEWER)
def test_newer_syntax_names_its_version(text, version, tmp_path):
    assert needs(tmp_path, text) == ([f"Python 3.{version[1]}"] if sys.version_info < version else [])


@pytest.mark.parametrize("text", BROKEN)
def test_broken_code_names_none(text, tmp_path):
    assert set(needs(tmp_path, text)) == {None}


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="No syntax is known to be newer")
def test_it_is_a_warning_and_the_rest_is_fixed(tmp_path, capsys):
    path = tmp_path / "a.py"
    path.write_text('import torch\nname = t"x"\ndef drop(x: torch.Tensor):\n    return x * torch.rand(3)\n')
    assert main(["check", "--no-cache", "--fix", "--output-format", "concise", str(path)]) == 1
    assert "warning TW002 [syntax-error] This needs Python 3.14" in capsys.readouterr().out
    assert path.read_text().endswith("torch.rand(3, device=x.device)\n")
