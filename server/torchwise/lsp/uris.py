"""From the client's addresses to paths."""

from __future__ import annotations

import hashlib
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from torchwise.project.discovery import absolute


def native_path(uri: str, *, windows: bool) -> str | None:
    """None unless it is a `file:` URI that can name a file."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return None
    path, host = unquote(parts.path, errors="surrogateescape"), unquote(parts.netloc)
    if parts.scheme != "file" or not path.startswith("/") or "\0" in path:
        return None
    if windows and re.fullmatch("[A-Za-z]:", host):  # Some clients write two slashes before a drive.
        path = f"/{host}{path}"
    elif host not in ("", "localhost"):
        path = f"//{host}{path}"
    if re.match("/[A-Za-z]:", path) and windows:
        path = path[1].lower() + path[2:]
    return path.replace("/", "\\") if windows else path


def file_path(uri: str) -> Path | None:
    path = native_path(uri, windows=sys.platform == "win32")
    return absolute(path) if path else None


def stand_in_path(uri: str, folder: Path) -> Path:
    """A document with no file gets a name in `folder` that no import can reach, so that its own imports resolve."""
    name = re.sub(r"[^\w.-]", "_", re.split(r"[:/]", unquote(uri))[-1])[:60]
    digest = hashlib.sha256(unquote(uri).encode(errors="replace")).hexdigest()[:6]
    return folder / f"{name} ({digest}).py"
