"""Which rules are on, and how grave each is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from torchwise.ide.catalog import code_prefix, find_rule, unknown_rule
from torchwise.project.settings import Settings, SettingsError
from torchwise.rules.finding import Finding, Severity


def prefixes(selectors: Iterable[str], where: str) -> tuple[str, ...]:
    """Raises `SettingsError`, starting with `where`, for a selector that means nothing."""
    found = []
    for selector in selectors:
        prefix = code_prefix(selector)
        if prefix is None:
            raise SettingsError(f"{where}: {unknown_rule(selector)}")
        found.append(prefix)
    return tuple(found)


@dataclass(frozen=True)
class Overrides:
    """Code prefixes from the command line or the editor."""

    select: tuple[str, ...] | None = None
    """Replaces the file's `select` and `ignore`."""
    ignore: tuple[str, ...] = ()
    """Turns rules off, whatever the file says."""


@dataclass(frozen=True)
class Selection:
    select: tuple[str, ...] = ("TW",)
    ignore: tuple[str, ...] = ()
    severity: tuple[tuple[str, Severity], ...] = ()

    @classmethod
    def of(cls, settings: Settings, overrides: Overrides) -> Selection:
        select = ("TW",) if settings.select is None else prefixes(settings.select, f"{settings.path}: `select`")
        ignore = prefixes(settings.ignore, f"{settings.path}: `ignore`")
        if overrides.select is not None:
            select, ignore = overrides.select, ()
        else:
            select = tuple(prefix for prefix in select if not prefix.startswith(overrides.ignore))
        graded = prefixes((rule for rule, _ in settings.severity), f"{settings.path}: `severity`")
        levels = (Severity(level) for _, level in settings.severity)
        # A narrow `select` must not turn a file that was never checked into a clean one.
        return cls((*select, "TW0"), ignore + overrides.ignore, tuple(zip(graded, levels, strict=True)))

    def is_on(self, code: str) -> bool:
        """The more specific selector wins, and `ignore` wins a tie."""
        rule = find_rule(code)
        if rule is not None and rule.is_opt_in and code not in self.select:
            return False
        return _longest(self.select, code) > _longest(self.ignore, code)

    def apply(self, findings: Iterable[Finding]) -> list[Finding]:
        return [self._graded(finding) for finding in findings if self.is_on(finding.code)]

    def _graded(self, finding: Finding) -> Finding:
        matches = [entry for entry in self.severity if finding.code.startswith(entry[0])]
        return replace(finding, severity=max(matches, key=lambda entry: len(entry[0]))[1]) if matches else finding


def _longest(candidates: Iterable[str], code: str) -> int:
    return max((len(prefix) for prefix in candidates if code.startswith(prefix)), default=0)
