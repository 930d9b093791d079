"""The facts of a file's entry points, looked up by position. Nothing here runs the engine or reads a file."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.seen import Table, Visit
from torchwise.project.module import ModuleFile
from torchwise.source.document import Document
from torchwise.source.span import Span


@dataclass(frozen=True)
class FileFacts:
    file: ModuleFile
    tables: Sequence[Table]
    files: Mapping[Path, ModuleFile]
    """Every file that an anchor points into, as it was analysed."""

    def document(self, path: Path) -> Document | None:
        return self.files[path].document if path in self.files else None

    def span(self, anchor: Anchor) -> Span:
        return anchor.within(self.files[anchor.path])

    def describe(self, anchor: Anchor) -> str:
        """As a message names a line."""
        line = self.files[anchor.path].document.describe_line(self.span(anchor).line)
        return line if anchor.path == self.file.path else f"{anchor.path.name} {line}"

    def value_at(self, line: int, column: int) -> tuple[Span, list[Visit]] | None:
        unit = self.file.unit_at(line)
        for anchor, visits in self._values(unit.key).items():
            if anchor.line == line - unit.line and anchor.column <= column < anchor.end_column:
                return self.span(anchor), visits
        return None

    def calls_at(self, span: Span) -> list[Visit]:
        anchor = Anchor.at(span, self.file)
        return [visit for table in self.tables for visit in table.calls.get(anchor, ())]

    def values(self) -> Iterator[tuple[Anchor, list[Visit]]]:
        for unit in {unit: None for table in self.tables for unit in table.values}:
            yield from self._values(unit).items()

    def _values(self, unit: Hashable) -> dict[Anchor, list[Visit]]:
        tables = [table.values[unit] for table in self.tables if unit in table.values]
        if len(tables) == 1:
            return tables[0]
        found: dict[Anchor, list[Visit]] = {}
        for table in tables:
            for anchor, visits in table.items():
                found.setdefault(anchor, []).extend(visits)
        return found
