"""The `torchwise/verdict` notification, by which the client passes on the result of a confirming run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from torchwise.ide.verdicts import KINDS, Location, Verdict, place
from torchwise.lsp.server import Server
from torchwise.lsp.uris import file_path
from torchwise.rules.finding import Finding
from torchwise.source.reading import UnreadableError, read_document

VERDICT = "torchwise/verdict"
_MAX_TEXT = 400

_log = logging.getLogger("torchwise")


async def on_verdict(ls: Server, params: object) -> None:
    """pygls gives the JSON objects of a custom message as named tuples."""
    body = getattr(params, "verdict", None)
    kind, backend = _text(body, "verdict"), _text(body, "backend")
    launch = _open_location(ls, params) or _notebook_start(ls, params)
    if kind not in KINDS or (kind in ("mismatch", "inplace") and backend not in ("cuda", "simulated")):
        _log.warning("ignored a malformed %s notification", VERDICT)
        return
    if launch is None:
        return  # The document was closed during the run.
    tensors = getattr(body, "tensors", None)
    verdict = Verdict(
        kind=kind,
        backend=backend or None,
        device=_text(body, "device") or None,
        card=_text(body, "card") or None,
        message=_text(body, "message"),
        tensors=tuple(filter(None, map(_describe, tensors if isinstance(tensors, list) else ()))),
        launch=launch,
        flagged=getattr(params, "flagged", False) is True,
        failure=_open_location(ls, body) or _disk_location(body),
    )
    paths = {location.document.path for location in (launch, verdict.failure) if location}
    buffers = {path: ls.scheduler.buffers[path] for path in paths if path in ls.scheduler.buffers}
    findings: dict[Path, Sequence[Finding]] = {}
    for path, buffer in buffers.items():
        checked = await ls.scheduler.current(buffer)
        findings[path] = checked.findings if checked else ()
    if any(ls.scheduler.buffers.get(path) is not buffer for path, buffer in buffers.items()):
        return
    key = launch.document.path, launch.line
    replaced = ls.verdicts.pop(key, None)
    ls.verdicts[key] = place(verdict, findings)
    paths.update(document.path for document in (replaced.documents if replaced else ()))
    ls.scheduler.invalidate(paths & ls.scheduler.buffers.keys())


def _text(source: object, field: str) -> str:
    value = getattr(source, field, None)
    text = " ".join(value.split()) if isinstance(value, str) else ""
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "..."


def _describe(tensor: object) -> str:
    name, device, origin = (_text(tensor, field) for field in ("name", "device", "origin"))
    return f"`{name}` was on {device}" + (f" ({origin})" if origin else "") if name and device else ""


def _address(source: object) -> tuple[str, int] | None:
    uri, line = getattr(source, "uri", None), getattr(source, "line", None)
    return (uri, line) if isinstance(uri, str) and isinstance(line, int) and line >= 1 else None


def _open_location(ls: Server, source: object) -> Location | None:
    address = _address(source)
    found = ls.find(address[0]) if address else None
    if address is None or found is None or address[1] > max(len(found[1].document.lines), 1):
        return None
    return Location(found[0].document, found[1].first_line + address[1] - 1)


def _notebook_start(ls: Server, source: object) -> Location | None:
    """A run of a whole notebook is addressed to the notebook, and shown on its first cell."""
    address = _address(source)
    buffer = ls.scheduler.buffers.get(ls.path_of(address[0])) if address else None
    if buffer is None or not buffer.parts or None in buffer.parts:
        return None
    return Location(buffer.document, min(part.first_line for part in buffer.parts.values()))


def _disk_location(source: object) -> Location | None:
    address = _address(source)
    path = file_path(address[0]) if address else None
    if address is None or path is None or path.suffix == ".ipynb":
        return None
    try:
        document = read_document(path)
    except UnreadableError:
        return None
    return Location(document, address[1]) if address[1] <= len(document.lines) else None
