"""What running an entry point gave, in a form that outlives the run and survives edits elsewhere."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from torchwise.ide.anchors import Anchor
from torchwise.ide.facts.seen import Table
from torchwise.project.reads import Question
from torchwise.rules.finding import Severity
from torchwise.rules.rule import Rule


@dataclass(frozen=True)
class Frozen:
    """A report with every position anchored."""

    rule: Rule
    severity: Severity
    message: tuple[str | Anchor, ...]
    at: Anchor
    site: Anchor
    """Where it goes wrong, which may be in another file than `at`."""
    cause: Anchor
    notes: tuple[tuple[Anchor, str], ...]
    fixes: tuple[tuple[str, tuple[tuple[Anchor, str], ...], bool], ...]
    doubt: tuple[str, Anchor] | None
    gpu_argument: str = ""

    @property
    def key(self) -> Hashable:
        return self.rule.group or self.rule.code[:3], self.cause

    @property
    def words(self) -> tuple[str, ...]:
        """The message without the lines that it names."""
        return tuple(part for part in self.message if isinstance(part, str))

    def anchors(self) -> Iterator[Anchor]:
        """Those that the user gets to see."""
        yield from (self.at, self.site, self.cause)
        yield from (part for part in self.message if isinstance(part, Anchor))
        yield from (anchor for anchor, _ in self.notes)
        yield from (anchor for _, edits, _ in self.fixes for anchor, _ in edits)


@dataclass
class Outcome:
    reports: list[Frozen] = field(default_factory=list)
    evidence: set[tuple[str, Anchor]] = field(default_factory=set)
    apis: set[tuple[Anchor, str]] = field(default_factory=set)
    facts: Table | None = None
    is_recorded: bool = False
    """Whether the run looked for facts."""
    asked: dict[Question, Hashable] = field(default_factory=dict)
    entered: Anchor | None = None
    """How others' evidence names this entry point's function."""
    steps: int = 0
    """What it cost."""
