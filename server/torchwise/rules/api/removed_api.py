"""A function, module or keyword is not in the project's release of torch: it was removed, or came later.

The release is the installed one, or the one that the `torch-version` setting names. Code that allows for both, with
`try`, `hasattr` or a version test, is not reported. An argument can also lose its default, as `steps` of `linspace` and
`return_complex` of `stft` have.

## Bad

```python
import torch

values, vectors = torch.symeig(torch.eye(3), eigenvectors=True)
```

## Good

```python
import torch

values, vectors = torch.linalg.eigh(torch.eye(3))
```

## Fix

The message names the successor. There is a fix where only the name changed, or a keyword has to go or come. Most
successors order their arguments or results differently, and have to be ported by hand.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from torchwise.engine.events import AttributeRead, Called, ImportRun
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.place import Place
from torchwise.library.api import changes
from torchwise.library.api.spelling import imported
from torchwise.library.api.version import Version, spell, torch_version
from torchwise.rules import edits, syntax
from torchwise.rules.api import uses
from torchwise.rules.rule import ERROR, INFORMATION, WARNING, Judge, Report, Rule, named, to_api
from torchwise.rules.surroundings import mentions

RULE = Rule("TW902", "removed-api", __doc__)
_WATCHED = changes.last_names(changes.REMOVED, changes.ADDED)
_SHARED_WITH_OPERATORS = frozenset({"solve", "symeig", "eig"})
"""Classes for linear operators still have these methods."""
_OLDEST_NAMED = (1, 12)
"""The releases before this one are not told apart in messages."""


@RULE.on(AttributeRead, named(*_WATCHED))
def _check_attribute(event: AttributeRead, judge: Judge) -> Iterator[Report]:
    full = uses.read_name(judge.it, event)
    if full is not None and not (
        full.startswith("torch.Tensor.") and mentions(judge.it, event.at, rf"\.{event.name} *=[^=]")
    ):
        is_doubtful = event.name in _SHARED_WITH_OPERATORS and uses.may_be_lookalike(judge.it, event.owner)
        for report in _report(judge.it, full, event.at):
            report.severity = INFORMATION if is_doubtful else report.severity
            yield report


@RULE.on(ImportRun)
def _check_import(event: ImportRun, judge: Judge) -> Iterator[Report]:
    for full, _ in imported(event.at.node) if event.at.file is judge.it.file else ():
        parts = full.split(".")
        for count in range(2, len(parts) + 1) if parts[0] in ("torch", "torchvision") else ():
            yield from _report(judge.it, ".".join(parts[:count]), event.at)


@RULE.on(Called, lambda topic: topic.api == "torch.fft" or topic.has_keywords)
def _check_call(event: Called, judge: Judge) -> Iterator[Report]:
    at, it = event.call.at, judge.it
    if (
        event.callee.api == "torch.fft"
        and at.file is it.file
        and torch_version(it) >= (1, 8)
        and not syntax.is_probed(at)
    ):
        yield Report(ERROR, "`torch.fft` is now a module. Use `torch.fft.fft`.", at, is_intrinsic=True)
    written = syntax.keyword(at, "verbose") if "verbose" in event.call.kwargs else None
    if written is None or not (uses.called_name(it, event) or "").startswith("torch.optim.lr_scheduler."):
        return
    if torch_version(it) >= changes.SCHEDULER_VERBOSE_REMOVED and not syntax.is_probed(at):
        message = (
            f"Schedulers lost `verbose` in torch {spell(changes.SCHEDULER_VERBOSE_REMOVED)}, so this raises "
            "`TypeError`. Print `get_last_lr()` instead."
        )
        fix = edits.fix("Remove `verbose`", edits.remove_argument(at, written), safe=True)
        yield Report(ERROR, message, at, fixes=[fix], is_intrinsic=True)


@RULE.on(Called, to_api(*changes.REQUIRED))
def _check_required(event: Called, judge: Judge) -> Iterator[Report]:
    call, api = event.call, uses.called_name(judge.it, event)
    if api not in changes.REQUIRED or call.partial or call.spread:
        return
    since, position, name, old = changes.REQUIRED[api]
    if call.get(position, name) is None and torch_version(judge.it) >= since and not syntax.is_probed(call.at):
        fix = edits.fix(f"Pass `{name}={old}`", edits.set_keyword(call.at, name, old), safe=api != "torch.stft")
        severity = WARNING if api == "torch.stft" else ERROR  # a complex signal needs no flag
        message = f"`{api}` has needed `{name}` since torch {spell(since)}."
        yield Report(severity, message, call.at, fixes=[fix], is_intrinsic=True)


def _report(it: Interpreter, full: str, at: Place) -> Iterator[Report]:
    removed, added = changes.REMOVED.get(full), changes.ADDED.get(full)
    if (removed is None and added is None) or syntax.is_probed(at):
        return
    version, shown = torch_version(it), full.replace("torch.Tensor.", "Tensor.")
    if removed is not None and version >= removed.since:
        renamed = edits.rename(at, removed.renamed) if removed.renamed and isinstance(at.node, ast.expr) else None
        fix = edits.fix(f"Use `{removed.renamed}`", renamed, safe=True)
        message = f"`{shown}` was removed {_when(full, removed.since)}. Use {removed.advice}."
        yield Report(ERROR, message, at, fixes=[fix], is_intrinsic=True)
    elif added is not None and version < added and not _is_optional(it, full, at):
        message = f"`{shown}` came with torch {spell(added)}, but this project uses {spell(version)}."
        yield Report(ERROR, message, at, is_intrinsic=True)


def _when(full: str, version: Version) -> str:
    if full.startswith("torchvision."):
        return "from torchvision"
    return f"in torch {spell(version)}" if version >= _OLDEST_NAMED else "from torch"


def _is_optional(it: Interpreter, full: str, at: Place) -> bool:
    """New features are often behind a flag, which a test elsewhere sets."""
    return bool(syntax.tests_around(at)) or mentions(it, at, rf"attr\(.*[\"']{full.rpartition('.')[2]}[\"']")
