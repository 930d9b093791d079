"""The outcome of a run, as JSON and as text."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any

_PUBLIC = ("verdict", "backend", "path", "cell", "line", "message", "tensors")


@dataclass(frozen=True)
class Verdict:
    verdict: str
    backend: str
    path: str
    message: str
    cell: int | None = None
    line: int | None = None
    tensors: list[dict[str, Any]] = field(default_factory=list)
    device: str | None = None
    card: str | None = None
    uri: str | None = None
    related: list[dict[str, Any]] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return {"passed": 0, "mismatch": 1, "inplace": 1}.get(self.verdict, 2)

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _PUBLIC}

    def to_event(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def to_text(self, path: str) -> str:
        """`path` is how to spell this verdict's path."""
        place = path + (f":cell {self.cell}" if self.cell else "") + (f":{self.line}" if self.line else "")
        machine = f"{self.device} ({self.card})" if self.backend == "cuda" else "simulated CUDA"
        if self.exit_status == 1:
            how = f", {'confirmed' if self.backend == 'cuda' else 'reproduced'} on {machine}"
        else:
            how = f" on {machine}" if self.device else ""
        lines = [f"{place}: {self.verdict}{how}", f"  {self.message}"]
        for tensor in self.tensors:
            origin = f", {tensor['origin']}" if tensor["origin"] else ""
            lines.append(f"  {tensor['name']}: {tensor['device']} {tensor['dtype']} {tensor['shape']}{origin}")
        return "\n".join(lines)
