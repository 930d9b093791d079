"""What the lightbulb and the code lenses offer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchwise.ide.calling_cell import calling_cell
from torchwise.ide.fixing import Fixer, fix_all
from torchwise.ide.verdicts import is_confirmable
from torchwise.ide.workspace import Checked, Workspace
from torchwise.rules.finding import Edit, Finding, Fix
from torchwise.source.cells import split_cells
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument
from torchwise.source.span import Span
from torchwise.source.suppressions import suppression_edit


@dataclass(frozen=True)
class Confirm:
    """Run the cell at `line`. If `flagged`, that line is the one in question."""

    line: int
    flagged: bool


@dataclass(frozen=True)
class InsertCell:
    """Add a notebook cell after the one that holds `line`."""

    line: int
    text: str


@dataclass(frozen=True)
class Explain:
    """Open the page of the rule with this code."""

    code: str


@dataclass(frozen=True)
class Action:
    title: str
    effect: tuple[Edit, ...] | Confirm | InsertCell | Explain
    preferred: bool = False


def actions(document: Document, finding: Finding, *, confirm: bool, explain: bool = False) -> Iterator[Action]:
    """The fixes, best first; then, with `confirm`, the ways to run the code; the page; last, the suppression."""
    for index, fix in enumerate(finding.fixes):
        if fix.edits:
            yield Action(fix.title, fix.edits, preferred=index == 0)
    line = finding.span.line
    if confirm and is_confirmable(finding):
        yield Action("Confirm by running this code", Confirm(line, flagged=True))
        if cell := calling_cell(document, line):
            yield Action(f"Insert a cell that calls `{cell.name}` with GPU tensors", _insertion(document, cell.text))
    if explain:
        yield Action(f"Explain {finding.code} ({finding.rule})", Explain(finding.code))
    if not finding.code.startswith("TW0") and (edit := suppression_edit(document, line, finding.code)):
        yield Action(f"Ignore {finding.code} ({finding.rule}) on this line", (Edit(*edit),))


def lenses(document: Document) -> list[tuple[str, Confirm]]:
    """A title and a run for each `# %%` code cell of a script."""
    cells = split_cells(document.text)
    return [
        ("Run Cell and Confirm", Confirm(cell.start, flagged=False))
        for cell in cells
        if cell.marked and not cell.markdown
    ]


def fix_cell(workspace: Workspace, path: Path, cell: int) -> Document | None:
    """An open notebook after the safe fixes that lie wholly within one cell. The workspace is left as it was."""

    class CellFixer(Fixer):
        def _candidates(self, checked: Checked) -> Iterator[Fix]:
            return (fix for fix in super()._candidates(checked) if lies_in(fix, checked.analysis.document, cell))

    return fix_all(workspace, path, CellFixer)


def lies_in(fix: Fix, document: Document, cell: int) -> bool:
    return all(document.locate(edit.span.line)[0] == cell for edit in fix.edits)


def _insertion(document: Document, text: str) -> tuple[Edit, ...] | InsertCell:
    """The cell goes last, where everything that the function needs has been defined."""
    if isinstance(document, NotebookDocument):
        return InsertCell(len(document.lines), text)
    end = len(document.lines) + 1
    return (Edit(Span(document.path, end, 0, end, 0), f"\n\n# %%\n{text}\n"),)
