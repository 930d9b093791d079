"""Single calls of torch with their operands in different places, and the record of what a real GPU did with them.

A placing has one letter for each operand: `c` is the CPU, `g` the GPU, and `h`, `d` and `l` the GPU in half, double
and long. A leading `@` makes the call under autocast.
"""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import torch

RECORD = Path(__file__).parent.parent / "oracle" / "cuda_record.jsonl"
NAMES = "abcdefghijklmnop"
_SUFFIXES = {"c": "", "g": ".cuda()", "h": ".cuda().half()", "d": ".cuda().double()", "l": ".cuda().long()"}


@dataclass
class Trial:
    call: str
    operands: list
    """The expressions that make `a`, `b` and so on."""
    outcomes: dict = field(default_factory=dict)
    """By placing: the first result's device and dtype, or `!` and the start of the error."""

    def source(self, placing):
        letters = placing.removeprefix("@")
        lines = [f"{n} = {made}{_SUFFIXES[x]}" for n, made, x in zip(NAMES, self.operands, letters, strict=False)]
        lines.append("with torch.autocast('cuda'):\n    " * (letters != placing) + f"out = {self.call}")
        return "\n".join(lines) + "\n"


def outcome(source):
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "inf": math.inf}
    torch.default_generator.manual_seed(0)
    try:
        exec(source, names)
    except Exception as error:
        return "!" + (str(error).strip() or type(error).__name__).splitlines()[0][:200]
    out = names["out"]
    while isinstance(out, tuple | list) and out:
        out = out[0]
    return f"{out.device.type} {str(out.dtype).removeprefix('torch.')}" if torch.is_tensor(out) else "other"


def read(path=RECORD):
    """What the record was measured on, and its trials."""
    header, *rows = map(json.loads, path.read_text("utf-8").splitlines())
    return header, [
        Trial(call, operands, {placing: found for found, placings in groups.items() for placing in placings.split()})
        for call, operands, groups in rows
    ]


def _grouped(outcomes):
    return {found: " ".join(key for key in outcomes if outcomes[key] == found) for found in outcomes.values()}


def write(header, trials, path=RECORD):
    rows = [header, *([trial.call, trial.operands, _grouped(trial.outcomes)] for trial in trials)]
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows), "utf-8", newline="\n")
