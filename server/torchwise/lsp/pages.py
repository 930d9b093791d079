"""Opens a rule's page in the editor. The page is written to a private folder, so no network is needed."""

from __future__ import annotations

import tempfile
from functools import cache
from pathlib import Path

from lsprotocol import types

from torchwise.ide.catalog import find_rule, titled_page
from torchwise.lsp.server import Server

EXPLAIN = "torchwise.explainRule"


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="torchwise-rules-", ignore_cleanup_errors=True)


async def explain(ls: Server, code: str) -> None:
    rule = find_rule(str(code))
    if rule is None:
        ls.window_show_message(types.ShowMessageParams(types.MessageType.Warning, "torchwise has no such rule."))
        return
    path = Path(_folder().name, f"{rule.code}-{rule.name}.md")
    path.write_text(titled_page(rule), encoding="utf-8")
    await ls.window_show_document_async(types.ShowDocumentParams(path.as_uri(), take_focus=True))
