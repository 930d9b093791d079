"""Regenerates the table of what torch does, from the installed torch, and prints how much of torch it covers."""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
from probe import catalog, rows

from torchwise.library import table


def _setup() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)


def _without_defaults(values: dict[str, Any], kind: type) -> dict[str, Any]:
    defaults = {field.name: field.default for field in dataclasses.fields(kind)}
    return {key: value for key, value in values.items() if defaults[key] != (() if value == [] else value)}


def _line(key: str, kind: str, value: Any) -> str:
    return json.dumps([key, kind, value], separators=(",", ":"))


def _is_plain(value: Any) -> bool:
    return value is None or isinstance(value, (bool, int, float, str))


def lines(name: str) -> list[str]:
    """One callable's lines of the data file."""
    entry = rows.probe(name)
    found = []
    for row in entry["rows"]:
        row["outputs"] = [_without_defaults(output, table.Output) for output in row["outputs"]]
        row["saves"] = [_without_defaults(saved, table.Saved) for saved in row["saves"]]
        found.append(_line(name, "row", _without_defaults(row, table.Row)))
    if "options" in entry:
        options = [[key, value] if _is_plain(value) else [key] for key, value in entry["options"].items()]
        found += [_line(name, "options", options), _line(name, "weights", entry["weights"])]
    return found


def _header() -> Iterator[str]:
    yield _line("torch", "version", torch.__version__.partition("+")[0])
    for space in catalog.NAMESPACES:
        yield _line(space, "attributes", catalog.attributes(space))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", help="probe the matching names, and keep the other rows")
    parser.add_argument("--jobs", type=int, default=2, help="worker processes (default: 2)")
    parser.add_argument("--missing", action="store_true", help="list the names that have no row")
    args = parser.parse_args()
    _setup()
    header = list(_header())
    public = {space: catalog.public(space) for space in catalog.NAMESPACES}
    entries: dict[str, list[str]] = {name: [] for names in public.values() for name in names}
    wanted = [name for name in entries if re.search(args.only or "", name)]
    if args.only:
        for line in table.DATA.read_text("utf-8").splitlines():
            entries.get(json.loads(line)[0], []).append(line)
    with ProcessPoolExecutor(args.jobs, initializer=_setup) as pool:
        entries.update(zip(wanted, pool.map(lines, wanted, chunksize=4), strict=True))
    body = [line for name in sorted(entries) for line in entries[name]]
    table.DATA.write_text("\n".join([*header, *body, ""]), "utf-8", newline="\n")
    for space, names in public.items():
        missing = [catalog.split(name)[1] for name in names if not entries[name]]
        covered = len(names) - len(missing)
        print(f"{space:20} {covered:4} of {len(names):4}  {covered / len(names):6.1%}")
        if args.missing and missing:
            print("    " + " ".join(missing))


if __name__ == "__main__":
    main()
