"""The doctor's report as terminal text, as Markdown and as JSON."""

from __future__ import annotations

from dataclasses import asdict

from torchwise.ide.doctor.report import Check, Report
from torchwise.ide.markup import code, fenced, inert, prose, wrapped

_DETAIL_LINES = 6
_MARGIN = " " * 9


def as_text(report: Report) -> str:
    lines = [f"Checked {inert(report.python)}", ""] if report.checks else []
    for level in ("ok", "note", "problem"):  # What matters most ends up next to the prompt.
        for check in _at(report, level):
            lines.append(wrapped(check.message, level.ljust(len(_MARGIN))))
            lines += [f"{_MARGIN}| {inert(line)}" for line in _detail(check)]
            lines += [wrapped(check.remedy, f"{_MARGIN}fix: ")] if check.remedy else []
        lines += [""] if _at(report, level) else []
    return "\n".join([*lines, inert(report.summary)]) + "\n"


def as_markdown(report: Report) -> str:
    blocks = ["# torchwise doctor", f"Interpreter: {code(report.python)}", prose(report.summary)]
    for level, heading in (("problem", "Problems"), ("note", "Notes")):
        blocks += [f"## {heading}"] if _at(report, level) else []
        for check in _at(report, level):
            blocks.append(f"### {prose(check.message)}" if level == "problem" else prose(check.message))
            blocks += [fenced(_detail(check), "text")] if check.detail else []
            blocks += [f"> **Fix:** {prose(check.remedy)}"] if check.remedy else []
    if fine := _at(report, "ok"):
        blocks += ["## Fine", "\n".join(f"- {prose(check.message)}" for check in fine)]
    return "\n\n".join(blocks) + "\n"


def as_json(report: Report) -> dict[str, object]:
    checks = [asdict(check) for check in report.checks]
    return {"status": report.status, "python": report.python, "summary": report.summary, "checks": checks}


def _at(report: Report, level: str) -> list[Check]:
    return [check for check in report.checks if check.level == level]


def _detail(check: Check) -> list[str]:
    return [line for line in (check.detail or "").splitlines() if line.strip()][:_DETAIL_LINES]
