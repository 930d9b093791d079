"""Which parts of the graph a run has put to use, for the rules about graphs that are kept in vain."""

from __future__ import annotations

from torchwise.library.events import Backward, Escaped
from torchwise.library.facts.graph import Node
from torchwise.rules.rule import Judge, Rule


def used_nodes(judge: Judge) -> set[Node]:
    """Those that a backward reached, or that code we cannot see may reach."""
    return judge.recall("used nodes", set)


def _use(node: Node | None, judge: Judge) -> None:
    used, pending = used_nodes(judge), [node] if node else []
    while pending:
        node = pending.pop()
        if node not in used:
            used.add(node)
            pending += node.parents


def track_uses(rule: Rule) -> None:
    rule.on(Backward)(lambda event, judge: _use(event.root.grad.node, judge))
    rule.on(Escaped)(lambda event, judge: _use(event.tensor.grad.node, judge))
