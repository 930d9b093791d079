"""A workspace in which whatever goes wrong with a file becomes a finding, so that it never looks clean."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

from torchwise.ide import deadline
from torchwise.ide.analysis import CancelledError, FileAnalysis
from torchwise.ide.diagnostics import not_checked, unreadable
from torchwise.ide.workspace import Checked, Workspace
from torchwise.rules.finding import Finding
from torchwise.source.document import Document
from torchwise.source.reading import TooLargeError, UnreadableError

_log = logging.getLogger("torchwise")


class GuardedWorkspace(Workspace):
    _too_slow: frozenset[tuple[Path, object]] = frozenset()
    """Each with the version that ran out of time, so that every save does not spend that time again."""

    def examine(
        self,
        path: Path,
        cancelled: Callable[[], bool],
        *,
        focus: int | None = None,
        facts: bool = False,
        draft: bool = False,
    ) -> Checked:
        """Raises `CancelledError` only."""
        seconds, reason = deadline.SECONDS_PER_FILE, ""
        try:
            if not self._too_slow or (path, self._version(path)) not in self._too_slow:
                return deadline.call_within(
                    seconds,
                    lambda: self.check(
                        path, syntax_errors=False, cancelled=cancelled, focus=focus, facts=facts, draft=draft
                    ),
                )
        except CancelledError:
            raise
        except TooLargeError as error:
            reason = str(error)
        except UnreadableError as error:
            return self._failure(unreadable(path, str(error)))
        except deadline.OutOfTime:
            self._analyzers.clear()
            self._too_slow |= {(path, self._version(path))}
        except Exception as error:
            _log.exception("internal error: %s was not checked", path)
            reason = f"torchwise failed with {type(error).__name__}; its log has the details"
        message = f"This file was not checked: {reason or f'it took more than {seconds:g} s'}."
        return self._failure(not_checked(path, message))

    def _version(self, path: Path) -> object:
        try:
            return self._buffers.get(path) or path.stat().st_mtime_ns
        except OSError:
            return None

    def _failure(self, finding: Finding) -> Checked:
        path = finding.span.path
        analysis = FileAnalysis(self._buffers.get(path) or Document(path, ""), (), (), (), frozenset())
        return Checked(analysis, self.selection(path).apply([finding]), {})
