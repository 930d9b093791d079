"""Picks the findings that bear on an error."""

from __future__ import annotations

import ast
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import get_args

from torchwise.ide.analysis import CancelledError
from torchwise.ide.errors.explanation import Evidence, Location, Relation
from torchwise.ide.errors.locating import Locator, Spot
from torchwise.ide.workspace import Checked, Workspace
from torchwise.project.settings import SettingsError
from torchwise.rules.finding import Finding
from torchwise.source.document import Document
from torchwise.source.parsing import parse
from torchwise.source.reading import UnreadableError
from torchwise.source.span import Span

_MAX_FILES = 12
_MAX_SHOWN = 3
_Lines = tuple[Path, range]


class Search:
    def __init__(self, workspace: Workspace, locator: Locator, cancelled: Callable[[], bool]) -> None:
        self._workspace = workspace
        self._locator = locator
        self._cancelled = cancelled
        self.notes: list[str] = []
        """Why a file went unchecked."""

    def findings(self, own: Sequence[Spot], callers: Sequence[Spot], rules: Sequence[str]) -> tuple[Evidence, ...]:
        """`rules` predict the error. Another rule's finding counts only if it is grave, and on the user's own frame."""
        documents = list({spot.document.path: spot.document for spot in (*own, *callers)}.values())[:_MAX_FILES]
        places = [_statement(spot) for spot in own], [_statement(spot) for spot in callers]
        found = [item for document in documents for item in self._in(document.path, *places, rules)]
        if rules and not any(item.finding.code in rules and item.relation != "elsewhere" for item in found):
            for path in self._imported(documents):
                found += self._in(path, *places, rules)
        predicting = [item for item in found if item.finding.code in rules]
        tied = [item for item in predicting if item.relation != "elsewhere"]
        chosen = {(item.finding.code, item.finding.span): item for item in tied or found}.values()
        ranked = sorted(chosen, key=lambda item: (get_args(Relation).index(item.relation), item.finding.severity.rank))
        return tuple(ranked[:_MAX_SHOWN])

    def _in(self, path: Path, own: list[_Lines], callers: list[_Lines], rules: Sequence[str]) -> Iterator[Evidence]:
        checked = self._check(path)
        if checked is None:
            return
        for finding in checked.findings:
            relation = _relation(finding, own, callers)
            if finding.code in rules:
                wanted = relation != "elsewhere" or finding.severity.is_loud
            else:
                wanted = relation == "frame" or (relation == "related" and not rules)
                wanted = wanted and finding.severity.is_loud
            if wanted:
                related = tuple((_location(checked, other.span), other.message) for other in finding.related)
                yield Evidence(finding, relation, _location(checked, finding.span), related)

    def _check(self, path: Path) -> Checked | None:
        try:
            return self._workspace.check(path, syntax_errors=False, cancelled=self._cancelled)
        except CancelledError:
            note = "The search for findings was stopped before it ended. `torchwise check` makes a full one."
        except (UnreadableError, SettingsError) as error:
            note = f"`{path.name}` was not checked: {error}"
        except Exception:
            logging.getLogger("torchwise").exception("internal error while checking %s", path)
            note = f"`{path.name}` was not checked, because of an internal error."
        if note not in self.notes:
            self.notes.append(note)
        return None

    def _imported(self, documents: list[Document]) -> list[Path]:
        """The project's files that these import, nearest first. A failing `backward()` has no frame in the model."""
        by_name: dict[str, list[Path]] = {}
        for path in self._locator.files:
            if path.suffix == ".py":
                by_name.setdefault(_module(path)[-1], []).append(path)
        reached = list(documents)
        seen = {document.path for document in documents}
        for document in reached:
            for name in _imports(document):
                fitting = [path for path in by_name.get(name[-1], ()) if _module(path)[-len(name) :] == name]
                roots = {path: Path(*_module(path)[: -len(name)]) for path in fitting}
                visible = [path for path, root in roots.items() if root in document.path.parents or root.name == "src"]
                nearest = max(visible, key=lambda path: len(path.parts), default=None)
                if nearest and nearest not in seen and len(reached) < _MAX_FILES:
                    seen.add(nearest)
                    reached += filter(None, [self._locator.document(nearest)])
        return [document.path for document in reached[len(documents) :]]


def _module(path: Path) -> tuple[str, ...]:
    return path.parent.parts if path.stem == "__init__" else (*path.parent.parts, path.stem)


def _imports(document: Document) -> Iterator[tuple[str, ...]]:
    for node in ast.walk(parse(document).tree):
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = tuple(node.module.split(".")) if node.module else ()
            yield from filter(None, (package, *((*package, alias.name) for alias in node.names)))


def _statement(spot: Spot) -> _Lines:
    """Python versions differ in which line of a long statement they name."""
    for node in ast.walk(parse(spot.document).tree):
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return):
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            if spot.line in lines:
                return spot.document.path, lines
    return spot.document.path, range(spot.line, spot.line + 1)


def _relation(finding: Finding, own: list[_Lines], callers: list[_Lines]) -> Relation:
    def touches(spans: list[Span], places: list[_Lines]) -> bool:
        return any(
            span.path == path and span.line < lines.stop and lines.start <= span.end_line
            for span in spans
            for path, lines in places
        )

    related = [other.span for other in finding.related]
    if touches([finding.span], own):
        return "frame"
    if touches(related, own):
        return "related"
    return "caller" if touches([finding.span, *related], callers) else "elsewhere"


def _location(checked: Checked, span: Span) -> Location:
    return Spot(checked.document(span.path) or Document(span.path, ""), span.line).location(span.column)
