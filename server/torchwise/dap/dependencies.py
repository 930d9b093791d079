"""Which earlier cells a cell depends on. In doubt a cell is kept: without it, the run could fail for nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from torchwise.dap.effects import Effects, defined_around, effects_of


def needed_cells(cells: list[str], wanted: set[int]) -> set[int]:
    """`wanted`, and the cells before them that they need, as indices into `cells`."""
    effects = effects_of(cells[: max(wanted) + 1])
    constants = set().union(*(e.constants for e in effects)) - set().union(*(e.variables for e in effects))
    needed: set[int] = set()
    live: set[str] = set()
    late: set[str] = set()  # a function reads its globals when called, so any binding of them may be the one
    everything = False
    for index in reversed(range(len(effects))):
        cell = effects[index]
        holds = _merge(e.holds for e in effects[: index + 1])
        watched = live | late
        if not (
            index in wanted
            or everything
            or cell.global_effect
            or cell.binds & watched
            or _shares_state(cell, watched, holds, constants)
        ):
            continue
        needed.add(index)
        live = (live - cell.kills) | cell.reads
        late |= cell.late_reads
        everything = everything or cell.reads_anything
    # A function defined early may be called late, and read a name that a cell in between binds.
    late = set().union(*(effects[index].late_reads for index in needed))
    holds = _merge(e.holds for e in effects)
    between = {
        index
        for index, cell in enumerate(effects)
        if index not in needed and (cell.binds & late or _shares_state(cell, late, holds, constants))
    }
    return needed_cells(cells, needed | between) if between else needed


def _shares_state(cell: Effects, names: set[str], holds: Mapping[str, set[str]], constants: set[str]) -> bool:
    """Whether the cell may change an object that one of `names` leads to."""
    return bool((_reach(cell.changes, holds) & _reach(names, holds)) - constants)


def later_users(cells: list[str], index: int, line: int) -> list[int]:
    """The later cells that may run `line` of cell `index`, if that line is in a function or a class."""
    names = defined_around(cells[index], line)
    if not names:
        return []
    effects = effects_of(cells)
    holds = _merge(e.holds for e in effects)
    return [later for later in range(index + 1, len(cells)) if names & _reach(effects[later].called, holds)]


def _merge(graphs: Iterable[Mapping[str, set[str]]]) -> dict[str, set[str]]:
    merged: dict[str, set[str]] = defaultdict(set)
    for graph in graphs:
        for name, held in graph.items():
            merged[name] |= held
    return merged


def _reach(names: set[str], holds: Mapping[str, set[str]]) -> set[str]:
    found, queue = set(names), list(names)
    while queue:
        new = holds.get(queue.pop(), set()) - found
        found |= new
        queue += new
    return found
