"""`torchwise check`."""

from __future__ import annotations

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from torchwise.cli import machine_formats, text_formats
from torchwise.cli.batch import check_files
from torchwise.cli.cache_folder import default_folder
from torchwise.cli.checker import Outcome, log_to_stderr
from torchwise.cli.records import Record, display_path
from torchwise.cli.text_formats import count, printable
from torchwise.ide.deadline import SECONDS_PER_FILE
from torchwise.ide.fixing import Fixer
from torchwise.ide.selection import Overrides, prefixes
from torchwise.ide.stack import call_deep
from torchwise.ide.workspace import Options, Workspace
from torchwise.project.discovery import absolute, source_files
from torchwise.project.settings import SettingsError
from torchwise.source.document import split_lines
from torchwise.source.reading import UnreadableError

_MAX_SWEEPS = 4
_MACHINE_FORMATS = {
    "json": machine_formats.as_json,
    "sarif": machine_formats.as_sarif,
    "github": machine_formats.as_github,
}
_TEXT_FORMATS = {"full": text_formats.as_full, "concise": text_formats.as_concise}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files, notebooks and folders (default: the current folder)")
    add("--output-format", choices=[*_TEXT_FORMATS, *_MACHINE_FORMATS], default="full", help="default: full")
    add("--select", action="extend", type=_words, metavar="RULES", help="only these codes, names or families")
    add("--ignore", action="extend", type=_words, metavar="RULES", help="turn these off")
    add("--fix", action="store_true", help="apply safe fixes, then report what is left")
    add("--unsafe-fixes", action="store_true", help="with --fix or --diff, also use fixes that may change behaviour")
    add("--diff", action="store_true", help="print what --fix would change, and write nothing")
    add("--no-cache", action="store_true", help="neither read nor write the cache on disk")
    add("--jobs", type=_positive, metavar="N", help="worker processes (default: by the amount of code)")
    add(
        "--time-limit",
        type=_seconds,
        default=SECONDS_PER_FILE,
        metavar="SECONDS",
        help="give up on a file after this much processor time; 0 for never (default: %(default)s)",
    )
    add("--force-exclude", action="store_true", help="apply `exclude` to files that are named, too")
    parser.epilog = "Exit status: 0 no error or warning, 1 some, 2 could not run."


def run(args: argparse.Namespace) -> int:
    log_to_stderr()
    missing = [path for path in args.paths if not os.path.lexists(path)]
    for path in missing:
        _say(f"torchwise: {path}: no such file or folder")
    if missing:
        return 2
    if args.diff and args.output_format in _MACHINE_FORMATS:
        _say(f"torchwise: --diff prints a diff, so it cannot be combined with --output-format {args.output_format}")
        return 2
    try:
        paths = [absolute(path) for path in args.paths or ["."]]
        options = _options(args, paths)
        workspace = Workspace(options)
        files = [path for path in _files(paths, workspace) if not (args.force_exclude and workspace.is_excluded(path))]
    except SettingsError as error:
        _say(f"torchwise: {error}")
        return 2

    cache = None if args.no_cache else default_folder()
    outcomes = check_files(files, options, args.jobs, args.time_limit, cache)
    failed = False
    if args.fix or args.diff:
        fixer, failed = call_deep(lambda: _fix(outcomes, options, unsafe=args.unsafe_fixes))
        if args.diff:
            _print_diff(fixer, outcomes)
        elif fixer.after:
            failed |= not _write(fixer)
            outcomes = check_files(files, options, args.jobs, args.time_limit, cache)
    records = _records(outcomes)
    if not args.diff:
        _report(records, args.output_format, len(files))
    if failed or any(outcome.crashed for outcome in outcomes):
        return 2
    return int(any(record.severity.is_loud for record in records) or bool(args.diff and fixer.after))


def _words(text: str) -> list[str]:
    words = text.replace(",", " ").split()
    if not words:
        raise argparse.ArgumentTypeError("expected a rule's code or name")
    return words


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a number from 1 up, not {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of seconds, not {text!r}")
    return float(text)


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _options(args: argparse.Namespace, paths: Sequence[Path]) -> Options:
    select = None if args.select is None else prefixes(args.select, "--select")
    folders = (absolute("."), *(path for path in paths if os.path.isdir(path)))
    return Options(folders, Overrides(select, prefixes(args.ignore or (), "--ignore")))


def _files(paths: Sequence[Path], workspace: Workspace) -> list[Path]:
    """A file that is named is checked even if it is excluded. A folder that cannot be listed counts as a file."""
    found: list[Path] = []
    for path in paths:
        found += list(source_files(path, workspace.settings, found.append)) if os.path.isdir(path) else [path]
    by_target: dict[str, Path] = {}
    for path in sorted(found, key=os.path.islink):
        workspace.settings(path.parent)  # Bad settings stop the run before it starts.
        by_target.setdefault(os.path.realpath(path), path)
    return sorted(by_target.values())


def _records(outcomes: Sequence[Outcome]) -> list[Record]:
    unique = {record.order: record for outcome in outcomes for record in outcome.records}
    return [unique[order] for order in sorted(unique)]


def _fix(outcomes: Sequence[Outcome], options: Options, *, unsafe: bool) -> tuple[Fixer, bool]:
    """Fix in memory. Also says whether that crashed."""
    fixer = Fixer(Workspace(options), unsafe, {outcome.path for outcome in outcomes}.__contains__)
    fixable = (each for each in outcomes if any(safe or unsafe for record in each.records for _, safe in record.fixes))
    paths = pending = [outcome.path for outcome in fixable]
    for _ in range(_MAX_SWEEPS):  # a fix in one file can bring another to light in a file that was fixed before it
        applied = len(fixer.applied)
        pending = [path for path in pending if _fix_file(fixer, path)]
        if len(fixer.applied) == applied or len(pending) < 2:
            break
    for path, reason in fixer.refusals:
        _say(f"torchwise: {display_path(path)}: {reason}")
    return fixer, pending != paths


def _fix_file(fixer: Fixer, path: Path) -> bool:
    """False if that crashed."""
    try:
        fixer.fix(path)
    except UnreadableError as error:
        _say(f"torchwise: {display_path(path)} was not fixed: {error}")
    except Exception:
        logging.getLogger("torchwise").exception("internal error while fixing %s", display_path(path))
    else:
        return True
    return False


def _write(fixer: Fixer) -> bool:
    from torchwise.cli.writing import WriteError, linked_files, write_together

    fixes = files = 0
    for paths, number in linked_files(fixer.applied):
        try:
            write_together(paths, fixer.before, fixer.after)
        except WriteError as error:
            _say(f"torchwise: {error}")
        else:
            fixes, files = fixes + number, files + len(paths)
    _say(f"Applied {count(fixes, 'fix')} to {count(files, 'file')}.")
    return fixes == len(fixer.applied)


def _print_diff(fixer: Fixer, outcomes: Sequence[Outcome]) -> None:
    for path in sorted(fixer.after):
        text = text_formats.diff(fixer.before[path], fixer.after[path])
        if sys.stdout.isatty():
            text = "".join(printable(line.rstrip("\r\n")) + "\n" for line in split_lines(text))
        sys.stdout.write(text)
    sys.stdout.flush()
    _say(f"Would apply {count(len(fixer.applied), 'fix')} to {count(len(fixer.after), 'file')}.")
    _say(text_formats.summary(_records(outcomes), len(outcomes)))


def _report(records: Sequence[Record], output_format: str, files: int) -> None:
    if output_format in _MACHINE_FORMATS:
        sys.stdout.write(_MACHINE_FORMATS[output_format](records))
        return
    color = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    sys.stdout.write(_TEXT_FORMATS[output_format](records, color=color))
    print(text_formats.summary(records, files))
