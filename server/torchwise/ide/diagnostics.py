"""From a file's analysis to what the user is shown: suppressions, settings, and findings about the file itself."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from torchwise.ide.analysis import FileAnalysis
from torchwise.ide.catalog import NOT_CHECKED, SYNTAX_ERROR, UNKNOWN_RULE, UNREADABLE_FILE, code_prefix, unknown_rule
from torchwise.ide.selection import Selection
from torchwise.rules.finding import Finding, Severity
from torchwise.rules.rule import Rule
from torchwise.source.newer import python_needed
from torchwise.source.span import Span
from torchwise.source.suppressions import Suppression, suppressions

_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
"""Named in a syntax error, since the code may be written for a newer one."""


def diagnose(analysis: FileAnalysis, selection: Selection, *, syntax_errors: bool) -> list[Finding]:
    is_refused = any(problem.is_limit and problem.span[1:] == (1, 0, 1, 0) for problem in analysis.problems)
    comments = [] if is_refused else suppressions(analysis.document)
    findings = list(_outside_broken_code(analysis))
    for problem in analysis.problems:
        if problem.is_limit:
            findings.append(_finding(NOT_CHECKED, Severity.WARNING, problem.message, problem.span))
        elif syntax_errors and (needed := python_needed(analysis.document, problem)):
            message = f"This needs {needed}, and torchwise runs on {_PYTHON}, so it was not checked."
            findings.append(_finding(SYNTAX_ERROR, Severity.WARNING, message, problem.span))
        elif syntax_errors:
            message = f"Not valid {_PYTHON}: {problem.message}."
            findings.append(_finding(SYNTAX_ERROR, Severity.ERROR, message, problem.span))
    findings = [finding for finding in findings if not _is_suppressed(finding, comments)]
    findings += _bad_suppressions(comments)
    return sorted(selection.apply(findings), key=lambda finding: (finding.span, finding.code))


def unreadable(path: Path, reason: str) -> Finding:
    return _finding(UNREADABLE_FILE, Severity.ERROR, f"Cannot read `{path.name}`: {reason}.", Span(path, 1, 0, 1, 0))


def not_checked(path: Path, message: str) -> Finding:
    return _finding(NOT_CHECKED, Severity.WARNING, message, Span(path, 1, 0, 1, 0))


def _finding(rule: Rule, severity: Severity, message: str, span: Span) -> Finding:
    return Finding(rule.code, rule.name, severity, message, span)


def _outside_broken_code(analysis: FileAnalysis) -> Iterator[Finding]:
    """What was analysed in place of a broken statement is not the user's code, to flag or to edit."""

    def is_broken(span: Span) -> bool:
        return any(p.span.path == span.path and p.span[1:3] < span[3:5] and span[1:3] < p.span[3:5] for p in problems)

    problems = analysis.problems
    for finding in analysis.findings:
        if not problems:
            yield finding
        elif not is_broken(finding.span):
            fixes = tuple(fix for fix in finding.fixes if not any(is_broken(edit.span) for edit in fix.edits))
            yield replace(finding, fixes=fixes)


def _is_suppressed(finding: Finding, comments: Sequence[Suppression]) -> bool:
    for comment in comments:
        if finding.span.path != comment.span.path or finding.span.line not in comment.lines:
            continue
        if comment.rules is None:
            return True
        if any(finding.code.startswith(code_prefix(word) or ()) for word, _ in comment.rules):
            return True
    return False


def _bad_suppressions(comments: Sequence[Suppression]) -> Iterator[Finding]:
    for comment in comments:
        if comment.rules == ():
            message = "This comment silences nothing. Write `# torchwise: ignore[RULE]`, or leave out the brackets."
            yield _finding(UNKNOWN_RULE, Severity.WARNING, message, comment.span)
        for word, span in comment.rules or ():
            if code_prefix(word) is None:
                yield _finding(UNKNOWN_RULE, Severity.WARNING, f"This comment names an {unknown_rule(word)}.", span)
