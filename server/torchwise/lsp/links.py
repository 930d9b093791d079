"""Addresses that an editor can open without a network: pages in a private folder, and the client's own commands."""

from __future__ import annotations

import json
import logging
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import quote

from torchwise.ide.catalog import titled_page
from torchwise.rules.rule import Rule

SHOW_RULE = "torchwise.showRule"
REVEAL = "torchwise.reveal"

_log = logging.getLogger("torchwise")


def command_uri(command: str, *arguments: object) -> str:
    """VS Code decodes the query twice, so a percent sign is hidden from it as a JSON escape."""
    return f"command:{command}?" + quote(json.dumps(arguments).replace("%", "\\u0025"), safe="")


def rule_uri(rule: Rule) -> str | None:
    return page_uri(f"{rule.code}-{rule.name}", titled_page(rule))


def page_uri(name: str, markdown: str) -> str | None:
    """None if the page cannot be written. The folder goes when the server exits."""
    data = markdown.encode(errors="replace")
    try:
        path = Path(_folder().name, f"{name}.md")
        if not path.is_file() or path.read_bytes() != data:
            path.write_bytes(data)
    except OSError as error:
        _log.warning("cannot write the page %s: %s", name, error)
        _folder.cache_clear()  # A cleaner of temporary files may have removed it.
        return None
    return path.as_uri()


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="torchwise-pages-", ignore_cleanup_errors=True)
