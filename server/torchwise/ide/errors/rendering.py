"""An explanation as terminal text, as Markdown and as JSON."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from torchwise.ide.errors.explanation import Evidence, Explanation, Location, UserFrame
from torchwise.ide.markup import code, fenced, inert, prose, wrapped

_MESSAGE_LINES = 6
_MAX_LINE = 600
_RELATIONS = {
    "frame": "on that line",
    "related": "which involves that line",
    "caller": "on a call that leads there",
    "elsewhere": "off the traceback, but it predicts this kind of error",
}
_DOCTOR = "`torchwise doctor` checks the environment for this."


def as_text(explanation: Explanation, base: Path | None = None) -> str:
    """Paths below `base` are shown relative to it."""
    blocks = [[explanation.title, *(f"  {inert(line)}" for line in _quoted(explanation))]]
    if explanation.via:
        blocks[0].append(f"  {_via(explanation)}")
    blocks.append([*(["Cause"] if explanation.status == "known" else []), wrapped(explanation.cause)])
    if explanation.fixes:
        blocks.append(["Fix", *(wrapped(fix, "  - ") for fix in _fixes(explanation))])
    for heading, frame in _frames(explanation):
        function = f", in {frame.frame.function}" if frame.frame.function else ""
        place = _name(frame.location, base) if frame.location else f"{frame.frame.path}:{frame.frame.line}"
        blocks.append([heading, f"  {inert(place + function)}{_absent(frame)}"])
        blocks[-1] += [f"    {inert(line)}" for line in _source(frame)]
    for item in explanation.findings:
        finding = item.finding
        block = [
            f"Finding, {_RELATIONS[item.relation]}",
            f"  {inert(_name(item.location, base))}: {finding.severity.value} {finding.code} [{finding.rule}]",
            f"    {inert(_cut(item.location.source))}",
            wrapped(finding.message),
        ]
        block += [wrapped(f"{_name(place, base)}: {message}", "  - ") for place, message in item.related]
        block += [wrapped(f"{'fix' if fix.safe else 'unsafe fix'}: {fix.title}") for fix in finding.fixes]
        blocks.append(block)
    if explanation.notes:
        blocks.append([wrapped(note, "") for note in explanation.notes])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def file_link(location: Location) -> str | None:
    return location.path.as_uri() + (f"#L{location.line}" if location.cell is None else "")


def as_markdown(
    explanation: Explanation, base: Path | None = None, link: Callable[[Location], str | None] = file_link
) -> str:
    """`link` gives a place's address, percent-encoded, or None to leave it unlinked. There are no other links."""

    def place(location: Location) -> str:
        label, target = code(_name(location, base)), link(location)
        return f"[{label}](<{target}>)" if target else label

    blocks = [f"# {prose(explanation.title)}"]
    if quoted := _quoted(explanation):
        blocks.append(fenced(quoted, "text"))
    if explanation.via:
        blocks.append(prose(_via(explanation)))
    general = [*(["## Cause"] if explanation.status == "known" else []), prose(explanation.cause)]
    if explanation.fixes:
        general += ["## Fix", "\n".join(f"- {prose(fix)}" for fix in _fixes(explanation))]
    # A finding on the failing line says more than the general advice, so it goes first and stands for that frame.
    on_frame = next((item.location for item in explanation.findings if item.relation == "frame"), None)
    blocks += [] if on_frame else general
    for heading, frame in _frames(explanation):
        if on_frame and frame.location and _name(frame.location, base) == _name(on_frame, base):
            continue
        where = place(frame.location) if frame.location else code(f"{frame.frame.path}:{frame.frame.line}")
        function = f", in {code(frame.frame.function)}" if frame.frame.function else ""
        blocks += [f"## {heading}", where + function + _absent(frame)]
        blocks += [fenced([line], "python") for line in _source(frame)]
    for item in explanation.findings:
        finding = item.finding
        blocks += [
            "## In your code" if item.location == on_frame else f"## Finding, {_RELATIONS[item.relation]}",
            f"{place(item.location)}: {finding.severity.value} {finding.code} {code(finding.rule)}",
            fenced([_cut(item.location.source)], "python"),
            prose(finding.message),
        ]
        items = [f"- {place(location)}: {prose(message)}" for location, message in item.related]
        items += [f"- Quick fix: {prose(fix.title)}" for fix in finding.fixes]
        blocks += ["\n".join(items)] if items else []
    blocks += general if on_frame else []
    if explanation.notes:
        blocks += ["## Notes", *map(prose, explanation.notes)]
    return "\n\n".join(blocks) + "\n"


def as_json(explanation: Explanation, base: Path | None = None) -> dict[str, object]:
    def place(location: Location) -> dict[str, object]:
        path = _shown(location.path, base)
        return {"path": path, "cell": location.cell, "line": location.line, "column": location.column}

    def frame(user: UserFrame | None) -> dict[str, object] | None:
        if user is None:
            return None
        found, said = user.location, user.frame
        return {
            "path": _shown(found.path, base) if found else said.path,
            "cell": found.cell if found else None,
            "line": found.line if found else said.line,
            "function": said.function,
            "source": found.source if found else said.source,
            "found": found is not None,
        }

    def finding(item: Evidence) -> dict[str, object]:
        return {
            "code": item.finding.code,
            "rule": item.finding.rule,
            "severity": item.finding.severity.value,
            "message": item.finding.message,
            **place(item.location),
            "relation": item.relation,
            "related": [{**place(location), "message": message} for location, message in item.related],
            "fixes": [{"title": fix.title, "safe": fix.safe} for fix in item.finding.fixes],
        }

    return {
        "status": explanation.status,
        "id": explanation.id,
        "title": explanation.title,
        "exception": explanation.exception,
        "message": explanation.message,
        "via": list(explanation.via),
        "cause": explanation.cause,
        "fixes": _fixes(explanation),
        "frame": frame(explanation.frame),
        "forward_frame": frame(explanation.forward_frame),
        "findings": [finding(item) for item in explanation.findings],
        "rules": list(explanation.rules),
        "notes": list(explanation.notes),
    }


def _quoted(explanation: Explanation) -> list[str]:
    text = ": ".join(filter(None, (explanation.exception, explanation.message)))
    lines = [_cut(line) for line in text.split("\n") if line.strip()]
    if len(lines) <= _MESSAGE_LINES:
        return lines
    return [*lines[:_MESSAGE_LINES], "..."] if explanation.exception else ["...", *lines[-_MESSAGE_LINES:]]


def _cut(line: str) -> str:
    return line if len(line) <= _MAX_LINE else f"{line[:_MAX_LINE]}..."


def _via(explanation: Explanation) -> str:
    return f"Raised in {', within '.join(reversed(explanation.via))}."


def _fixes(explanation: Explanation) -> list[str]:
    return [*explanation.fixes, *([_DOCTOR] if explanation.doctor else [])]


def _frames(explanation: Explanation) -> list[tuple[str, UserFrame]]:
    both = ("Your code", explanation.frame), ("The op whose backward failed", explanation.forward_frame)
    return [(heading, frame) for heading, frame in both if frame]


def _source(frame: UserFrame) -> list[str]:
    source = frame.location.source if frame.location else frame.frame.source
    return [_cut(source)] if source else []


def _absent(frame: UserFrame) -> str:
    return "" if frame.location else " (not found in this project, so not checked)"


def _name(location: Location, base: Path | None) -> str:
    cell = "" if location.cell is None else f":cell {location.cell}"
    return f"{_shown(location.path, base)}{cell}:{location.line}"


def _shown(path: Path, base: Path | None) -> str:
    return str(path.relative_to(base) if base is not None and base in path.parents else path)
