import json
import os

import pytest

from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.reading import UnreadableError, read_document, read_source


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"\xef\xbb\xbfa = '\xc3\xa9'\n", "a = 'é'\n"),
        (b"# caf\xe9, coding: latin-1\na = '\xe9'\n", "# café, coding: latin-1\na = 'é'\n"),
        (b"#!/bin/python\r\n# coding=cp1251\r\na = '\xe6'", "#!/bin/python\r\n# coding=cp1251\r\na = 'ж'"),
        (b"a\r\nb\nc\r\x0cd", "a\r\nb\nc\r\x0cd"),
        (b"", ""),
    ],
)
def test_text_is_decoded_and_written_back_as_it_was(tmp_path, data, text):
    path = tmp_path / "a.py"
    path.write_bytes(data)
    source = read_source(path)
    assert source.document.text == text
    assert source.encode(Document(path, text + "#")) == data + b"#"


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.py", b"a\nb\n'\xff'", "byte 0xff on line 3 is not valid utf-8"),
        ("a.py", b"# coding: nonsense\n", "unknown encoding: nonsense"),
        ("a.py", b"# coding: hex\n", "not a text encoding"),
        ("a.py", b"\xef\xbb\xbf# coding: latin-1\n", "bad coding line"),
        ("a.py", "a".encode("utf-16-le"), "null bytes"),
        ("a.ipynb", b"{", "not valid JSON"),
        ("a.ipynb", b"[]", "no list of cells"),
        ("a.ipynb", b'{"cells": [3]}', "cell 1 is not"),
        ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": [3]}]}', "source of cell 1"),
    ],
)
def test_bad_bytes_get_a_reason(tmp_path, name, data, reason):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UnreadableError, match=reason):
        read_document(tmp_path / name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.py")
    with pytest.raises(UnreadableError, match="not a regular file"):
        read_document(tmp_path / "a.py")


def test_text_that_the_encoding_cannot_hold_is_refused(tmp_path):
    path = tmp_path / "a.py"
    path.write_bytes(b"# coding: ascii\n")
    with pytest.raises(ValueError, match="cannot be written as ascii"):
        read_source(path).encode(Document(path, "é"))


CELLS = [
    {"cell_type": "markdown", "source": ["# Title"]},
    {"cell_type": "code", "outputs": [{"source": ["decoy ]"]}], "source": ["a = 'é'\n", "b = 2"]},
    {"cell_type": "code", "metadata": {"vscode": {"languageId": "sql"}}, "source": "select"},
    {"cell_type": "code", "source": "c = 3\n"},
    {"cell_type": "code", "source": ["d = 4"]},
]


def test_a_notebook_is_one_document_that_knows_its_cells(tmp_path):
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": CELLS}))
    document = read_document(tmp_path / "a.ipynb")
    code = {text.strip(): document.locate(n) for n, text in enumerate(document.lines, 1) if "=" in text}
    assert code == {"a = 'é'": (2, 1), "b = 2": (2, 2), "c = 3": (4, 1), "d = 4": (5, 1)}
    assert document.describe_line(3) == "cell 2, line 2"


def test_other_languages_and_empty_files_have_no_cells(tmp_path):
    (tmp_path / "r.ipynb").write_text(json.dumps({"cells": CELLS, "metadata": {"kernelspec": {"language": "R"}}}))
    (tmp_path / "new.ipynb").write_text("")
    assert read_document(tmp_path / "r.ipynb").cells == read_document(tmp_path / "new.ipynb").cells == ()


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("style", [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_rewriting_cells_changes_no_other_byte(tmp_path, style, ending):
    def dump(cells):
        text = json.dumps({"cells": cells, "metadata": {"n": 1.5}}, **style)
        return text.replace("1.5", "1.50E0").replace("\n", ending).encode()

    path = tmp_path / "a.ipynb"
    path.write_bytes(dump(CELLS))
    changed = NotebookDocument.join(path, [(2, "a = 'é'\nb = 'ü'"), (4, "c = 30\n"), (5, "import x\nd = 4")])
    expected = [dict(cell) for cell in CELLS]
    expected[1]["source"] = ["a = 'é'\n", "b = 'ü'"]
    expected[3]["source"] = "c = 30\n"
    expected[4]["source"] = ["import x\n", "d = 4"]
    assert read_source(path).encode(changed) == dump(expected)
