"""The verdict of a confirming run, placed on the findings that it speaks about."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchwise.rules.finding import Finding, Related, Severity
from torchwise.source.document import Document
from torchwise.source.span import Span
from torchwise.source.statements import logical_lines

KINDS = ("mismatch", "inplace", "error", "passed", "not-reached", "timeout")
RUN_CODE = "confirm"
"""The code of a verdict that has no finding to sit on."""

_CODES = {"mismatch": "TW1", "inplace": "TW201"}
_FAILURES = {"mismatch": "Device mismatch", "inplace": "In-place overwrite of a tensor that backward needs"}


@dataclass(frozen=True)
class Location:
    document: Document
    line: int

    @property
    def span(self) -> Span:
        text = self.document.line_text(self.line)
        return Span(self.document.path, self.line, len(text) - len(text.lstrip()), self.line, len(text.rstrip()))

    def __str__(self) -> str:
        return f"{self.document.describe_line(self.line)} of {self.document.path.name}"


@dataclass(frozen=True)
class Verdict:
    kind: str
    backend: str | None
    """`cuda`, `simulated`, or None if the run never got that far."""
    device: str | None
    card: str | None
    message: str
    tensors: tuple[str, ...]
    launch: Location
    flagged: bool
    failure: Location | None

    @property
    def machine(self) -> str:
        if self.backend != "cuda":
            return " on simulated CUDA" if self.backend == "simulated" else ""
        return f" on {self.device or 'CUDA'}" + (f" ({self.card})" if self.card else "")

    @property
    def proof(self) -> str:
        """Only a real card confirms."""
        return ("confirmed" if self.backend == "cuda" else "reproduced") + self.machine


@dataclass(frozen=True)
class Placed:
    """A verdict as it is shown."""

    notes: Mapping[tuple[str, Span], str]
    """Text to add, by a finding's code and span."""
    own: Finding | None
    documents: tuple[Document, ...]
    """The code that it holds for."""


def is_confirmable(finding: Finding) -> bool:
    return finding.code.startswith(tuple(_CODES.values()))


def place(verdict: Verdict, findings: Mapping[Path, Sequence[Finding]]) -> Placed:
    """`findings` are those of the launch's file, and of the failing file if it is open."""
    launch, failure = verdict.launch, verdict.failure
    confirmable = [finding for found in findings.values() for finding in found if is_confirmable(finding)]
    proven = _proven(verdict, confirmable)
    # On one line with a proven finding, another may or may not have run.
    asked = [f for f in confirmable if verdict.flagged and f.span[:2] == launch.span[:2]]
    asked = [] if any(finding in proven for finding in asked) else asked
    notes = {(finding.code, finding.span): _outcome(verdict) for finding in asked}
    notes.update({(f.code, f.span): _sentences(f"This was {verdict.proof}", *verdict.tensors) for f in proven})

    own = None
    shown = failure if failure and failure.document.path in findings else launch
    related = (Related(failure.span, "The run stopped here."),) if failure and shown is not failure else ()
    if verdict.kind in _FAILURES and not proven:
        text = _sentences(f"{_FAILURES[verdict.kind]}, {verdict.proof}", verdict.message, *verdict.tensors)
        own = Finding(RUN_CODE, verdict.kind, Severity.ERROR, text, shown.span, related)
    elif verdict.kind not in _FAILURES and not asked:
        failed = verdict.kind == "error"
        severity, span = (Severity.WARNING, shown.span) if failed else (Severity.INFORMATION, launch.span)
        own = Finding(RUN_CODE, verdict.kind, severity, _outcome(verdict), span, related)
    return Placed(notes, own, (launch.document, *([failure.document] if failure else [])))


def annotate(path: Path, findings: Iterable[Finding], verdicts: Sequence[Placed]) -> list[Finding]:
    """A file's findings with the verdicts on them. Of two about one place, the later is shown."""
    notes = {key: note for placed in verdicts for key, note in placed.notes.items()}
    shown = [
        replace(finding, message=f"{finding.message}\n{note}")
        if (note := notes.get((finding.code, finding.span)))
        else finding
        for finding in findings
    ]
    own = {placed.own.span: placed.own for placed in verdicts if placed.own and placed.own.span.path == path}
    return [*shown, *own.values()]


def _proven(verdict: Verdict, findings: Sequence[Finding]) -> list[Finding]:
    """The findings on the failing statement, or else those that name it among their related places."""
    failure = verdict.failure
    if verdict.kind not in _CODES or failure is None:
        return []
    statement = next((line for line in logical_lines(failure.document) if line.last >= failure.line), None)
    whole = (statement.first, statement.last) if statement else (failure.line, failure.line)

    def touches(span: Span, first: int, last: int) -> bool:
        return span.path == failure.document.path and span.line <= last and first <= span.end_line

    candidates = [finding for finding in findings if finding.code.startswith(_CODES[verdict.kind])]
    return (
        [finding for finding in candidates if touches(finding.span, failure.line, failure.line)]
        or [finding for finding in candidates if touches(finding.span, *whole)]
        or [finding for finding in candidates if any(touches(related.span, *whole) for related in finding.related)]
    )


def _outcome(verdict: Verdict) -> str:
    """What a run says about code whose fault it did not show."""
    run = f"The run{verdict.machine}"
    where = f" at {verdict.failure}" if verdict.failure else ""
    if verdict.kind == "passed":
        what = "passed this line" if verdict.flagged else "finished"
        return f"{run} {what} with no mismatch. Other inputs or devices may still fail."
    if verdict.kind == "not-reached":
        return f"{run} never reached this line, which refutes nothing."
    if verdict.kind == "timeout":
        return f"{run} timed out, so it proves nothing either way."
    if verdict.kind == "error":
        return _sentences(f"{run} stopped with an error{where}, so it proves nothing either way", verdict.message)
    return f"{run} stopped at another fault{where}, so it proves nothing about this one."


def _sentences(*parts: str) -> str:
    return " ".join(part if part.endswith((".", "!", "?")) else f"{part}." for part in map(str.strip, parts) if part)
