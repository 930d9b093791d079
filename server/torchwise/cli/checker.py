"""Checks one file at a time. Whatever goes wrong with a file becomes a finding, so that it never looks clean."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from pathlib import Path

from torchwise.cli.proofs import Proof, Prover
from torchwise.cli.records import Record, display_path, to_record
from torchwise.ide import garbage
from torchwise.ide.deadline import OutOfTime, call_within
from torchwise.ide.diagnostics import not_checked, unreadable
from torchwise.ide.workspace import Options, Workspace
from torchwise.rules.finding import Finding
from torchwise.source.reading import TooLargeError, UnreadableError

_log = logging.getLogger("torchwise")


@dataclass(frozen=True)
class Task:
    """What is the same for every file of a run."""

    options: Options
    seconds: float
    """The time limit for a file."""
    needs_proofs: bool


@dataclass(frozen=True)
class Outcome:
    path: Path
    records: tuple[Record, ...]
    crashed: bool = False
    proof: Proof | None = field(default=None, compare=False, repr=False)
    """Only if the outcome may be cached."""


def log_to_stderr() -> None:
    logging.basicConfig(format="torchwise: %(message)s", level=logging.WARNING)


class _Shortages(logging.Filter):
    """Takes note when the engine gives up a function for lack of memory or stack, in place of its traceback."""

    def __init__(self) -> None:
        super().__init__()
        self.lacking: str | None = None
        self.has_logged = False

    def filter(self, record: logging.LogRecord) -> bool:
        self.has_logged = True
        error = record.exc_info[1] if record.exc_info else None
        if not isinstance(error, MemoryError | RecursionError):
            return True
        self.lacking = "memory" if isinstance(error, MemoryError) else "stack"
        return False


class Checker:
    """Use it on a thread from `ide.stack`."""

    def __init__(self, task: Task) -> None:
        self._options, self._seconds = task.options, task.seconds
        self._workspace = Workspace(task.options)
        self._prover = Prover() if task.needs_proofs else None
        garbage.prefer_speed()

    def check(self, path: Path) -> Outcome:
        shortages = _Shortages()
        _log.addFilter(shortages)
        try:
            checked = call_within(self._seconds, lambda: self._workspace.check(path))
        except TooLargeError as error:
            return self.failure(path, str(error))
        except UnreadableError as error:
            return Outcome(path, self._shown(unreadable(path, str(error))))
        except OutOfTime:
            self._workspace = Workspace(self._options)
            return self.failure(path, f"it took more than {self._seconds:g} s, which `--time-limit` can raise")
        except (MemoryError, RecursionError) as error:
            error.__traceback__, self._workspace = None, Workspace(self._options)
            return self.failure(path, f"torchwise ran out of {'memory' if isinstance(error, MemoryError) else 'stack'}")
        except Exception as error:
            _log.exception("internal error: %s was not checked", display_path(path))
            return self.failure(path, f"torchwise failed with {type(error).__name__}, which is a bug", crashed=True)
        finally:
            _log.removeFilter(shortages)
            if shortages.has_logged:  # Other files may reuse the run that failed, and would log nothing.
                self._prover = None
        records = tuple(to_record(finding, checked.document) for finding in checked.findings)
        if shortages.lacking:
            message = f"Part of this file was not checked: torchwise ran out of {shortages.lacking}."
            records += self._shown(not_checked(path, message))
        return Outcome(path, records, proof=self._prover.proof(checked.analysis.basis) if self._prover else None)

    def failure(self, path: Path, reason: str, *, crashed: bool = False) -> Outcome:
        return Outcome(path, self._shown(not_checked(path, f"This file was not checked: {reason}.")), crashed)

    def _shown(self, finding: Finding) -> tuple[Record, ...]:
        findings = self._workspace.selection(finding.span.path).apply([finding])
        return tuple(to_record(finding, lambda path: None) for finding in findings)
