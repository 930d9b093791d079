import re

import pytest

from torchwise.project.patterns import Pattern
from torchwise.project.project import Project
from torchwise.source.document import Document

TEXTS = ["", "x.cuda()", "X.CUDA()", "self.bias = 1", "set_device", "set_epoch", "no_grad", "abd", "cpu", "a.to(gpu)"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (r"\.cuda\b", (".cuda",)),
        (r"\bself\.(bias|weight) *=", ("bias", "weight")),
        (r"set_device|no_grad", ("set_device", "no_grad")),
        (r"set_(?:device|epoch)", ("device", "epoch")),
        (r"cuda|\w", ()),
        (r"(?:cuda)?cpu", ("cpu",)),
        (r"abc?d", ()),
        (r"(?!cuda)gpu", ("gpu",)),
        (r"(?i)cuda", ()),
        (r"(?i:cuda)", ()),
    ],
)
def test_a_pattern_finds_what_re_finds(source, words):
    pattern = Pattern(source)
    assert pattern.words == words
    assert [pattern.occurs_in(text) for text in TEXTS] == [re.search(source, text) is not None for text in TEXTS]


def test_the_index_follows_edits_and_the_disk(tmp_path):
    a, b, c = (tmp_path / f"{name}.py" for name in "abc")
    a.write_text("x = 1\n")
    b.write_text("x.cuda()\n")
    project = Project(tmp_path)
    index = project.index
    assert (index.files_matching("cuda"), index.reaches(a, b)) == ((b,), False)
    project.open(Document(a, "import b\nx.cuda()\n"))
    assert (index.files_matching("cuda"), index.reaches(a, b)) == ((a, b), True)
    project.close(a)
    assert (index.files_matching("cuda"), index.reaches(a, b)) == ((b,), False)
    b.write_text("pass\n")
    project.refresh()
    assert index.files_matching("cuda") == ()
    c.write_text("cuda\n")
    project.refresh()
    assert index.files_matching("cuda") == (c,)
    c.unlink()
    project.refresh()
    assert index.files_matching("cuda") == ()
