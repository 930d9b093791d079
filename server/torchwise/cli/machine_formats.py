"""Output for programs: JSON, SARIF and GitHub's workflow commands."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from torchwise import __version__
from torchwise.cli.records import Place, Record, display_path
from torchwise.ide.catalog import find_rule


def as_json(records: Sequence[Record]) -> str:
    def start(place: Place) -> dict[str, object]:
        return {"path": display_path(place.path), "cell": place.cell, "line": place.line, "column": place.column}

    items = [
        {
            "code": record.code,
            "rule": record.rule,
            "severity": record.severity.value,
            "message": record.message,
            **start(record.place),
            "end_line": record.place.end_line,
            "end_column": record.place.end_column,
            "related": [{**start(place), "message": message} for place, message in record.related],
            "fixes": [{"title": title, "safe": safe} for title, safe in record.fixes],
        }
        for record in records
    ]
    return json.dumps(items, indent=2) + "\n"


def as_sarif(records: Sequence[Record]) -> str:
    names = dict(sorted({(record.code, record.rule) for record in records}))
    results = [
        {
            "ruleId": record.code,
            "ruleIndex": list(names).index(record.code),
            "level": record.severity.value if record.severity.is_loud else "note",
            "message": _sarif_message(record.place, record.message),
            "locations": [_sarif_location(record.place)],
            "relatedLocations": [
                {"id": index, **_sarif_location(place), "message": _sarif_message(place, message)}
                for index, (place, message) in enumerate(record.related)
            ],
        }
        for record in records
    ]
    driver = {"name": "torchwise", "version": __version__, "rules": [_sarif_rule(*entry) for entry in names.items()]}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2) + "\n"


def as_github(records: Sequence[Record]) -> str:
    lines = []
    for record in records:
        place = record.place
        properties: dict[str, object] = {
            "title": f"torchwise {record.code} ({record.rule})",
            "file": Path(display_path(place.path)).as_posix(),
        }
        if place.cell is None:
            properties.update(line=place.line, endLine=place.end_line)
            if place.line == place.end_line:  # GitHub refuses columns on a range of lines.
                properties.update(col=place.column, endColumn=place.end_column)
        listed = ",".join(
            f"{key}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
        )
        text = "\n".join(f"{where}: {message}" for where, message in ((place, record.message), *record.related))
        lines.append(f"::{record.severity.value if record.severity.is_loud else 'notice'} {listed}::{_escape(text)}\n")
    return "".join(lines)


def _escape(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _sarif_rule(code: str, name: str) -> dict[str, object]:
    rule = find_rule(code)
    page = rule.page if rule else name
    return {"id": code, "name": name, "shortDescription": {"text": name}, "help": {"text": page, "markdown": page}}


def _sarif_message(place: Place, message: str) -> dict[str, str]:
    # SARIF reads `[text](target)` as a link, and `fs[0](x)` is ordinary Python.
    text = message.replace("](", "\\](")
    return {"text": text if place.cell is None else f"Cell {place.cell}, line {place.line}: {text}"}


def _sarif_location(place: Place) -> dict[str, object]:
    shown = Path(display_path(place.path))
    uri = shown.as_uri() if shown.is_absolute() else quote(shown.as_posix(), errors="surrogateescape")
    region = {
        "startLine": place.line,
        "startColumn": place.column,
        "endLine": place.end_line,
        "endColumn": place.end_column,
    }
    # A cell's lines are not lines of the file.
    location = {"artifactLocation": {"uri": uri}, "region": region if place.cell is None else {"startLine": 1}}
    return {"physicalLocation": location}
