"""The projects behind a set of files, each with its settings and its analyzer. Every edge checks through this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchwise.ide.analysis import Analyzer, FileAnalysis
from torchwise.ide.diagnostics import diagnose
from torchwise.ide.selection import Overrides, Selection
from torchwise.project import discovery
from torchwise.project.project import Project
from torchwise.project.settings import Settings, SettingsError, find_settings
from torchwise.rules.finding import Finding
from torchwise.source.document import Document
from torchwise.source.reading import UnreadableError


@dataclass(frozen=True)
class Options:
    """What the command line or the editor adds to the settings files."""

    folders: tuple[Path, ...] = ()
    """Where a project starts if nothing on disk says so."""
    overrides: Overrides = Overrides()
    site_packages: tuple[Path, ...] = ()
    """Empty to look for them."""
    folder_packages: tuple[tuple[Path, tuple[Path, ...]], ...] = ()
    """Each folder's own site-packages, innermost first. They win over `site_packages`."""
    facts: bool = False
    """Record what hover and inlay hints show."""


@dataclass(frozen=True)
class Checked:
    analysis: FileAnalysis
    findings: Sequence[Finding]
    """After settings and suppressions."""
    others: dict[Path, Document]
    """The other files that the findings and their fixes point into, as they were analysed."""

    @property
    def reads(self) -> frozenset[Path]:
        """The other files whose change may alter it."""
        return self.analysis.reads.union(self.others)

    def document(self, path: Path) -> Document | None:
        """Also knows the files that a hover links to."""
        if path == self.analysis.document.path:
            return self.analysis.document
        facts = self.analysis.facts
        return self.others.get(path) or (facts.document(path) if facts else None)


_ProjectKey = tuple[Path, tuple[Path, ...], tuple[Path, ...], tuple[int, int] | None]


class Workspace:
    """Not thread-safe: use it from one thread, started by `ide.stack`."""

    def __init__(self, options: Options, on_bad_settings: Callable[[SettingsError], None] | None = None) -> None:
        """With `on_bad_settings`, bad settings are reported to it and replaced by defaults. Without, they raise."""
        self._options = options
        self._on_bad_settings = on_bad_settings
        self._buffers: dict[Path, Document] = {}
        self._settings: dict[Path, tuple[Settings, Selection]] = {}
        self._keys: dict[Path, _ProjectKey] = {}
        self._analyzers: dict[_ProjectKey, Analyzer] = {}

    def configure(self, options: Options) -> None:
        """Take new options and read the settings files again. Projects that stay the same keep their caches."""
        self._options = options
        self._settings.clear()
        self._keys.clear()
        wanted = {self.project_key(path) for path in self._buffers}
        self._analyzers = {key: analyzer for key, analyzer in self._analyzers.items() if key in wanted}

    def open(self, document: Document) -> None:
        """Use this text in place of the file on disk, in every project that may import it."""
        self._buffers[document.path] = document
        for analyzer in self._analyzers.values():
            analyzer.project.open(document)

    def close(self, path: Path) -> None:
        if self._buffers.pop(path, None) is not None:
            for analyzer in self._analyzers.values():
                analyzer.project.close(path)

    def refresh(self) -> None:
        """Notice files that changed, appeared or vanished on disk."""
        for analyzer in self._analyzers.values():
            analyzer.project.refresh()

    def distrust_disk(self) -> None:
        """Look at each file's time stamp on its next use: cheaper than `refresh`, but blind to new files."""
        for analyzer in self._analyzers.values():
            analyzer.project.distrust_disk()

    def changed_on_disk(self, path: Path) -> None:
        if path not in self._buffers:
            for analyzer in self._analyzers.values():
                analyzer.project.close(path)

    def settings(self, folder: Path) -> Settings:
        return self._configuration(folder)[0]

    def selection(self, path: Path) -> Selection:
        return self._configuration(path.parent)[1]

    def is_excluded(self, path: Path) -> bool:
        """Whether the settings exclude the file, or it belongs to an installed package."""
        return discovery.is_installed(path) or discovery.is_excluded(path, self.settings(path.parent))

    def check(
        self,
        path: Path,
        *,
        syntax_errors: bool = True,
        cancelled: Callable[[], bool] = lambda: False,
        focus: int | None = None,
        facts: bool | None = None,
        draft: bool = False,
    ) -> Checked:
        """Raises `UnreadableError` and `CancelledError`. See `Analyzer.analyze`; `facts` overrides the option."""
        analyzer = self._analyzer(path)
        facts = self._options.facts if facts is None else facts
        analysis = analyzer.analyze(path, cancelled=cancelled, focus=focus, facts=facts, draft=draft)
        analysis = replace(analysis, site_packages=self.project_key(path)[2])
        findings = diagnose(analysis, self.selection(path), syntax_errors=syntax_errors)
        mentioned = {finding.span.path for finding in findings}
        mentioned.update(related.span.path for finding in findings for related in finding.related)
        mentioned.update(edit.span.path for finding in findings for fix in finding.fixes for edit in fix.edits)
        others = {}
        for other in mentioned - {path}:
            try:
                others[other] = analyzer.project.document(other)
            except UnreadableError:
                continue
        return Checked(analysis, findings, others)

    def _configuration(self, folder: Path) -> tuple[Settings, Selection]:
        if folder not in self._settings:
            try:
                settings = find_settings(folder)
                discovery.is_excluded(folder / "_", settings)  # Raises for a malformed pattern.
                self._settings[folder] = settings, Selection.of(settings, self._options.overrides)
            except SettingsError as error:
                if self._on_bad_settings is None:
                    raise
                self._on_bad_settings(error)
                self._settings[folder] = Settings(), Selection.of(Settings(), self._options.overrides)
        return self._settings[folder]

    def project(self, path: Path) -> Project:
        return self._analyzer(path).project

    def project_key(self, path: Path) -> _ProjectKey:
        """The root, the extra paths, the site-packages and the chosen version of torch."""
        if path.parent not in self._keys:
            root = discovery.project_root(path, self._options.folders)
            own = next((found for folder, found in self._options.folder_packages if folder in path.parents), ())
            packages = own or self._options.site_packages or discovery.site_packages(root)
            settings = self.settings(path.parent)
            self._keys[path.parent] = root, settings.extra_paths, packages, settings.torch_version
        return self._keys[path.parent]

    def _analyzer(self, path: Path) -> Analyzer:
        key = self.project_key(path)
        if key not in self._analyzers:
            project = Project(key[0], search_paths=key[1], site_packages=key[2], torch_version=key[3])
            for document in self._buffers.values():
                project.open(document)
            self._analyzers[key] = Analyzer(project)
        return self._analyzers[key]
