"""The release of torch that the analysed code will run on."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from torchwise.library import table
from torchwise.project.project import Project

if TYPE_CHECKING:
    from torchwise.engine.interpreter import Interpreter

Version = tuple[int, int]


def torch_version(it: Interpreter) -> Version:
    """The one that the settings name, else the installed one, else the one that the tables were measured on."""
    return it.reads.ask(_project_version) or measured_version()


@cache
def measured_version() -> Version:
    major, minor, *_ = table.torch_version().split(".")
    return int(major), int(minor)


def spell(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _project_version(project: Project) -> Version | None:
    return project.torch_version
