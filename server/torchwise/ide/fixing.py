"""Applying edits and fixes to text."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from torchwise.ide.workspace import Checked, Workspace
from torchwise.rules.finding import Edit, Finding, Fix
from torchwise.source.document import Document, split_lines
from torchwise.source.newer import python_needed
from torchwise.source.notebook import NotebookDocument
from torchwise.source.parsing import parse

MAX_ROUNDS = 20
_LINE_END = re.compile(r"\r\n|\r|\n")


class EditError(ValueError):
    """The edits overlap, or do not fit the document."""


class Replacement(NamedTuple):
    """An edit between two offsets, with the document's own line ends."""

    start: int
    end: int
    text: str


def replacements(document: Document, edits: Iterable[Edit]) -> list[Replacement]:
    """In order of position; insertions at one place keep their order. An edit given twice counts once."""
    found = []
    for edit in dict.fromkeys(edits):
        span = edit.span
        start, end = document.offset(span.line, span.column), document.offset(span.end_line, span.end_column)
        text = _LINE_END.sub("\n", edit.text)
        if span.line > len(document.lines) and text and document.text[-1:] not in ("", "\n", "\r"):
            text = "\n" + text
        found.append(Replacement(start, end, text.replace("\n", _line_end(document, span.line))))
    found.sort(key=lambda replacement: replacement[:2])
    done = 0
    for start, end, _ in found:
        if not done <= start <= end:
            raise EditError("the edits overlap")
        done = end
    return found


def cell_replacements(document: NotebookDocument, edits: Iterable[Edit]) -> dict[int, list[Replacement]]:
    """The same for a notebook: by cell number, with offsets into each cell's source."""
    found: dict[int, list[Replacement]] = {}
    for replacement in replacements(document, edits):
        mapped = document.cell_edit(*replacement)
        if mapped is None:
            raise EditError("an edit reaches across cells")
        found.setdefault(mapped[0].number, []).append(Replacement(*mapped[1:]))
    return found


def apply_edits(document: Document, edits: Iterable[Edit]) -> str:
    """The document's text after `edits`, which are all taken to lie in it. Raises `EditError`."""
    return edited(document, edits).text


def edited(document: Document, edits: Iterable[Edit]) -> Document:
    if isinstance(document, NotebookDocument):
        by_cell = cell_replacements(document, edits)
        sources = ((cell.number, _splice(cell.source, by_cell.get(cell.number, ()))) for cell in document.cells)
        return NotebookDocument.join(document.path, sources)
    return Document(document.path, _splice(document.text, replacements(document, edits)))


def chosen_fix(finding: Finding, *, unsafe: bool) -> Fix | None:
    """The preferred fix, or without `unsafe` the first safe one."""
    return next((fix for fix in finding.fixes if fix.edits and (fix.safe or unsafe)), None)


@dataclass
class Fixer:
    """Fixes files in a workspace's memory. Whoever uses it writes `after` out, or puts `before` back."""

    workspace: Workspace
    unsafe: bool
    may_edit: Callable[[Path], bool]
    before: dict[Path, Document] = field(default_factory=dict)
    after: dict[Path, Document] = field(default_factory=dict)
    applied: list[Fix] = field(default_factory=list)
    refusals: dict[tuple[Path, str], None] = field(default_factory=dict)
    """Each file and reason once, in order."""

    def fix(self, path: Path) -> None:
        """Apply fixes for the findings in `path`, round after round, until none is left to apply."""
        start = dict(self.after), len(self.applied)
        for _ in range(MAX_ROUNDS):
            if not self._round(self.workspace.check(path)):
                return
        self.refusals[path, f"its fixes did not settle in {MAX_ROUNDS} rounds, so none was applied"] = None
        for changed in self.after:
            self.workspace.open(start[0].get(changed, self.before[changed]))
        self.after = start[0]
        del self.applied[start[1] :]

    def _round(self, checked: Checked) -> bool:
        taken: list[Edit] = []
        results: dict[Path, Document] = {}
        for fix in self._candidates(checked):
            fresh = [edit for edit in fix.edits if edit not in taken]
            if not fresh or any(_collide(edit, other) for edit in fresh for other in taken):
                continue  # The next round sees whether it is still needed.
            trial = self._try(checked, fix, taken + fresh)
            if trial:
                taken += fresh
                results.update(trial)
                self.applied.append(fix)
        for path, document in results.items():
            self.before.setdefault(path, checked.document(path) or document)
            self.after[path] = document
            self.workspace.open(document)
        return bool(results)

    def _candidates(self, checked: Checked) -> Iterator[Fix]:
        for finding in checked.findings:
            fix = chosen_fix(finding, unsafe=self.unsafe)
            if fix is None:
                continue
            barred = next((edit.span.path for edit in fix.edits if not self.may_edit(edit.span.path)), None)
            if barred is None:
                yield fix
            else:
                self.refusals[barred, f'"{fix.title}" was skipped, as this is not among the files to fix'] = None

    def _try(self, checked: Checked, fix: Fix, edits: Sequence[Edit]) -> dict[Path, Document] | None:
        """The files that `fix` touches after all of `edits`, if each of them still parses."""
        results = {}
        for path in {edit.span.path for edit in fix.edits}:
            document = checked.document(path)
            try:
                if document is None:
                    raise EditError("the file cannot be read")
                results[path] = edited(document, (edit for edit in edits if edit.span.path == path))
                _check_syntax(document, results[path])
            except EditError as error:
                self.refusals[path, f'"{fix.title}" was skipped, as {error}'] = None
                return None
        return results if any(result != checked.document(path) for path, result in results.items()) else None


def _check_syntax(before: Document, after: Document) -> None:
    """Statements for a newer Python may stay, as no fix touches them."""
    if problems := parse(after).problems:
        earlier = parse(before).problems
        if not all(python_needed(before, problem) for problem in earlier):
            raise EditError("the file has syntax errors")
        if len(problems) != len(earlier) or not all(python_needed(after, problem) for problem in problems):
            raise EditError("the result would not parse")


def fix_all(workspace: Workspace, path: Path, fixer_class: type[Fixer] = Fixer) -> Document | None:
    """An open file after all the safe fixes that lie within it, if there are any. The workspace is left as it was."""
    fixer = fixer_class(workspace, unsafe=False, may_edit=path.__eq__)
    try:
        fixer.fix(path)
    finally:
        for document in fixer.before.values():
            workspace.open(document)
    return fixer.after.get(path)


def differences(before: str, after: str) -> list[Replacement]:
    """Replacements of whole lines that turn one text into the other, so that an editor keeps its cursor and folds."""
    old, new = split_lines(before), split_lines(after)
    offsets = [0, *accumulate(map(len, old))]
    return [
        Replacement(offsets[start], offsets[end], "".join(new[new_start:new_end]))
        for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def _collide(one: Edit, other: Edit) -> bool:
    """Edits that merely touch collide too: both may be a cure for the same expression."""
    a, b = one.span, other.span
    return a.path == b.path and a[1:3] <= b[3:5] and b[1:3] <= a[3:5]


def _line_end(document: Document, line: int) -> str:
    """The ending of that line, or of the one before it if it has none."""
    for text in reversed(document.lines[max(min(line, len(document.lines)) - 2, 0) : line]):
        if ending := text[len(text.rstrip("\r\n")) :]:
            return ending
    return "\n"


def _splice(text: str, changes: Iterable[Replacement]) -> str:
    parts, done = [], 0
    for start, end, new in changes:
        parts += [text[done:start], new]
        done = end
    return "".join([*parts, text[done:]])
