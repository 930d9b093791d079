"""Decides which cells run, and puts their text in files that the runtime and the debugger can both read."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torchwise.dap.dependencies import later_users, needed_cells
from torchwise.dap.magics import translate
from torchwise.dap.options import LaunchError, NotebookCell, Options
from torchwise.source import ipynb
from torchwise.source.cells import split_cells
from torchwise.source.reading import UnreadableError, read_source


@dataclass(frozen=True)
class Step:
    """A cell, or a whole script that has none. Its lines are `start` to `end` of `file`."""

    number: int | None
    file: str
    start: int
    end: int
    text: str
    skipped_commands: tuple[str, ...] = ()

    def holds(self, line: int) -> bool:
        return self.start <= line <= self.end


@dataclass
class Plan:
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each file that code is compiled under: the `path`, `cell` and `uri` that it stands for."""
    steps: list[Step] = field(default_factory=list)
    followers: list[Step] = field(default_factory=list)
    """Later cells, which run only until the flagged line has."""
    left_out: list[Step] = field(default_factory=list)
    target: Step | None = None
    script: str | None = None
    """The file with the program's whole text; None for a notebook."""
    interactive: bool = False

    def with_users_paths(self, text: str) -> str:
        """Names the file or cell that each stand-in file in `text` stands for."""
        for file, meant in self.files.items():
            text = text.replace(file, meant["path"] + (f", cell {meant['cell']}" if meant["cell"] else ""))
        return text

    def describe(self, program: Path) -> str:
        if self.target is None or self.target.number is None:
            return f"Running {program.name}."
        earlier = self.steps[:-1]
        skipped = [step for step in self.left_out if (step.number or 0) < self.target.number and step.text.strip()]
        text = f"Running cell {self.target.number} of {program.name}"
        text += f", after {_cells(earlier)}" if earlier else ""
        text += f"; skipping {_cells(skipped)}." if skipped else "."
        if self.followers:
            text += f" Then {_cells(self.followers)}, as far as it takes to reach the line."
        return text


def _cells(steps: list[Step]) -> str:
    return ("cell " if len(steps) == 1 else "cells ") + ", ".join(str(step.number) for step in steps)


def make_plan(options: Options, folder: Path) -> Plan:
    """Writes stand-in files for unsaved text and notebook cells into `folder`."""
    plan = Plan()

    def stand_in(path: Path, text: str, cell: NotebookCell | None = None) -> str:
        file = folder / str(len(plan.files)) / (f"{path.stem}-cell-{cell.number}.py" if cell else path.name)
        file.parent.mkdir(parents=True)
        text = re.sub(r"\A((?:.*\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", text)
        file.write_text(text, encoding="utf-8", errors="replace")
        plan.files[str(file)] = {"path": str(path), "cell": cell and cell.number, "uri": cell and cell.uri}
        return str(file)

    for path, unsaved in options.sources.items():
        if path != options.program and isinstance(unsaved, str):
            stand_in(path, unsaved)
    content = options.sources[options.program] if options.program in options.sources else _read(options.program)
    if isinstance(content, str) and options.program.suffix == ".ipynb":
        content = _notebook(options.program, content)
    steps = []
    if isinstance(content, list):
        plan.interactive = True
        for cell in content:
            lines, skipped = translate(_lines(_unindented(cell.text)))
            text = "\n".join(lines) + "\n"
            steps.append(Step(cell.number, stand_in(options.program, text, cell), 1, len(lines), text, (*skipped,)))
        plan.target = _notebook_target(steps, options)
    else:
        lines, ranges = _lines(content), _cell_ranges(content)
        plan.interactive = bool(ranges)
        commands = {}
        for _, start, end in ranges:
            lines[start - 1 : end], commands[start] = translate(lines[start - 1 : end])
        if options.program in options.sources or lines != _lines(content):
            plan.script = stand_in(options.program, "\n".join(lines) + "\n")
        else:
            plan.script = str(options.program)
            plan.files[plan.script] = {"path": plan.script, "cell": None, "uri": None}
        for number, start, end in ranges or [(None, 1, len(lines))]:
            text = "\n".join(lines[start - 1 : end]) + "\n"
            steps.append(Step(number, plan.script, start, end, text, (*commands.get(start, ()),)))
        plan.target = _script_target(steps, options, len(lines))
    _choose(plan, steps, options)
    return plan


def _unindented(cell: str) -> str:
    """IPython takes away an indent that the whole cell shares."""
    return textwrap.dedent(cell) if cell[:1].isspace() else cell


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", re.sub(r"(\r\n|\r|\n)\Z", "", text.removeprefix("\ufeff")))


def _read(path: Path) -> str:
    try:
        source = read_source(path)
    except UnreadableError as error:
        raise LaunchError(f"Cannot read {path}: {error}.") from error
    return source.data.decode(source.encoding)


def _notebook(path: Path, text: str) -> list[NotebookCell]:
    try:
        return [NotebookCell(number, source) for number, source in ipynb.python_cells(text)]
    except ValueError as error:
        raise LaunchError(f"Cannot read {path}: {error}.") from error


def _cell_ranges(text: str) -> list[tuple[int | None, int, int]]:
    """Each cell's number and lines. One that goes on inside a block joins the cell that opened the block."""
    lines = _lines(text)
    ranges: list[tuple[int | None, int, int]] = []
    for number, cell in enumerate(split_cells(text), 1):
        code = (line for line in lines[cell.start - 1 :] if line.strip() and not line.lstrip().startswith("#"))
        if ranges and re.match(r"\s|(else|elif|except|finally)\b|[)\]}]", next(code, "")):
            ranges[-1] = (*ranges[-1][:2], cell.end)
        else:
            ranges.append((number, cell.start, cell.end))
    return ranges


def _notebook_target(steps: list[Step], options: Options) -> Step | None:
    if options.cell is None:
        if options.line is not None:
            raise LaunchError("In a notebook a line counts within its cell, so give the cell too.")
        return None
    target = next((step for step in steps if step.number == options.cell), None)
    if target is None:
        raise LaunchError(f"Cell {options.cell} of {options.program.name} is not a cell of Python code.")
    if options.line is not None and not target.holds(options.line):
        raise LaunchError(f"Cell {options.cell} has no line {options.line}: it ends at line {target.end}.")
    return target


def _script_target(steps: list[Step], options: Options, length: int) -> Step | None:
    if options.line is not None and options.line > length:
        raise LaunchError(f"{options.program.name} has no line {options.line}: it ends at line {length}.")
    if options.cell is not None:
        count = max(len(split_cells("".join(step.text for step in steps))), 1)
        if options.cell > count:
            raise LaunchError(f"{options.program.name} has no cell {options.cell}: it has {count}.")
        return [step for step in steps if (step.number or 1) <= options.cell][-1]
    line = options.cell_at or options.line
    return None if line is None else next((step for step in steps if line <= step.end), steps[-1])


def _choose(plan: Plan, steps: list[Step], options: Options) -> None:
    if plan.target is None:
        plan.steps = steps
        return
    texts, index = [step.text for step in steps], steps.index(plan.target)
    wanted = {index}
    if options.line is not None and plan.target.holds(options.line) and options.earlier_cells != "none":
        wanted.update(later_users(texts, index, options.line - plan.target.start + 1))
    if options.line is not None and plan.script is not None:
        wanted.update(i for i, step in enumerate(steps[:index]) if step.holds(options.line))
    if options.earlier_cells == "all":
        wanted.update(range(max(wanted)))
    elif options.earlier_cells == "needed":
        wanted = needed_cells(texts, wanted)
    for i, step in enumerate(steps):
        if i not in wanted:
            plan.left_out.append(step)
        else:
            (plan.steps if i <= index else plan.followers).append(step)
