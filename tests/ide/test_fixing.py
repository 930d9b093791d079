import re
from pathlib import Path

import pytest

from torchwise.ide.analysis import FileAnalysis
from torchwise.ide.fixing import EditError, Fixer, apply_edits, edited, fix_all
from torchwise.ide.workspace import Checked
from torchwise.rules.finding import Edit, Finding, Fix, Severity
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.span import Span

A, B = Path("a.py"), Path("b.py")


def edit(line, column, end_line, end_column, text, path=A):
    return Edit(Span(path, line, column, end_line, end_column), text)


@pytest.mark.parametrize(
    ("text", "edits", "expected"),
    [
        ("é😀 = a\n", [edit(1, 5, 1, 6, "b"), edit(1, 0, 1, 1, "x")], "x😀 = b\n"),
        ("a\nb\r\nc", [edit(n, 0, n, 0, "x\n") for n in (1, 2, 3)], "x\na\nx\r\nb\r\nx\r\nc"),
        ("a\r\nb\r\n", [edit(1, 0, 2, 0, "")], "b\r\n"),
        ("a", [edit(2, 0, 2, 0, "b\n")], "a\nb\n"),
        ("a", [edit(1, 0, 1, 0, "g("), edit(1, 0, 1, 0, "f("), edit(1, 1, 1, 1, "))")], "g(f(a))"),
        ("", [edit(1, 0, 1, 0, "a\n")], "a\n"),
    ],
)
def test_apply_edits(text, edits, expected):
    assert apply_edits(Document(A, text), edits) == expected


def test_overlapping_edits_are_refused():
    with pytest.raises(EditError):
        apply_edits(Document(A, "abcd"), [edit(1, 0, 1, 2, ""), edit(1, 1, 1, 3, "")])


NOTEBOOK = NotebookDocument.join(A, [(1, "a\nb"), (3, "c")])


@pytest.mark.parametrize(
    ("change", "sources"),
    [
        (edit(5, 0, 5, 1, "x"), ["a\nb", "x"]),
        (edit(1, 0, 1, 0, "import x\n"), ["import x\na\nb", "c"]),
        (edit(4, 0, 4, 0, "x\n"), ["a\nb\nx", "c"]),
        (edit(5, 0, 5, 0, "x\n"), ["a\nb", "x\nc"]),
        (edit(6, 0, 6, 0, "x\n"), ["a\nb", "c\nx"]),
        (edit(3, 0, 4, 0, "x\n"), ["a\nx", "c"]),
    ],
)
def test_edits_land_in_the_right_cell(change, sources):
    assert [cell.source for cell in edited(NOTEBOOK, [change]).cells] == sources


def test_an_edit_across_cells_is_refused():
    with pytest.raises(EditError):
        edited(NOTEBOOK, [edit(3, 0, 5, 1, "")])


class Rewrites:
    """A workspace whose findings are regular expressions, to make the fixes that no real rule should."""

    def __init__(self, text, *rules, extra=()):
        self.documents = {A: Document(A, text), B: Document(B, "b\n")}
        self.rules, self.extra = rules, extra

    def open(self, document):
        self.documents[document.path] = document

    def check(self, path):
        document, findings = self.documents[path], []
        for number, line in enumerate(document.lines, 1):
            for pattern, text, safe in self.rules:
                for match in re.finditer(pattern, line):
                    change = edit(number, match.start(), number, match.end(), text)
                    fix = Fix(text, (change, *self.extra), safe)
                    findings.append(Finding("TW101", "", Severity.ERROR, "", change.span, fixes=(fix,)))
        return Checked(FileAnalysis(document, (), (), (), frozenset()), findings, {B: self.documents[B]})


def fixed(workspace, unsafe=False, may_edit=lambda path: True):
    fixer = Fixer(workspace, unsafe, may_edit)
    fixer.fix(A)
    return workspace.documents[A].text, [reason for _, reason in fixer.refusals]


def test_fixes_repeat_until_stable_and_unsafe_ones_wait_to_be_asked():
    rules = ("a", "b", True), ("b", "c", True), ("c", "d", False)
    assert fixed(Rewrites("a + a\n", *rules)) == ("c + c\n", [])
    assert fixed(Rewrites("a + a\n", *rules), unsafe=True) == ("d + d\n", [])


def test_of_two_overlapping_fixes_only_the_first_is_applied():
    assert fixed(Rewrites("abc\n", ("ab", "x", True), ("bc", "y", True))) == ("xc\n", [])


def test_an_edit_that_two_fixes_share_is_made_once():
    workspace = Rewrites("z\na\na\n", ("^a", "b", True), extra=[edit(1, 0, 1, 0, "import x\n")])
    assert fixed(workspace) == ("import x\nz\nb\nb\n", [])


def test_a_fix_that_breaks_the_syntax_is_skipped_and_the_others_are_not():
    text, [reason] = fixed(Rewrites("a\nb\n", ("a", "(", True), ("b", "c", True)))
    assert text == "a\nc\n" and "would not parse" in reason


def test_a_file_with_syntax_errors_is_left_alone():
    text, [reason] = fixed(Rewrites("a\n(\n", ("a", "b", True)))
    assert text == "a\n(\n" and "has syntax errors" in reason


def test_fixes_that_never_settle_are_undone():
    text, [reason] = fixed(Rewrites("a\n", ("^a", "ax", True)))
    assert text == "a\n" and "did not settle" in reason


def test_a_fix_in_two_files_is_applied_whole_or_not_at_all():
    workspace = Rewrites("a\n", ("a", "x", True), extra=[edit(1, 0, 1, 1, "y", B)])
    assert fixed(workspace, may_edit=A.__eq__)[0] == "a\n"
    assert (fixed(workspace)[0], workspace.documents[B].text) == ("x\n", "y\n")


def test_fix_all_leaves_the_workspace_as_it_was():
    workspace = Rewrites("a\n", ("a", "b", True))
    assert (fix_all(workspace, A).text, workspace.documents[A].text) == ("b\n", "a\n")
