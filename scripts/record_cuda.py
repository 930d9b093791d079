"""Records what a real GPU does with calls of torch whose operands differ in device or dtype.

`draw` chooses the calls from torch's samples, needs no GPU and empties the outcomes. `run` fills them in.
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import torch
from probe import catalog, extra, samples
from probe.calls import Call, is_plain, tensors_in
from support import trials
from support.card import Card, Died
from support.trials import Trial

from torchwise.library import table

MOST_CALLS = 5
MOST_OPERANDS = 6


class _Speller:
    """Writes a sample as source, with a variable for each tensor and for the layer."""

    def __init__(self, filler: str) -> None:
        self.filler = filler
        self.operands: list[str] = []

    def made(self, tensor: torch.Tensor) -> str:
        if not is_plain(tensor):
            raise ValueError("no short spelling")
        shape = list(tensor.shape)
        if tensor.is_floating_point() or tensor.is_complex():
            return f"torch.rand({shape}{'' if tensor.dtype == torch.float32 else f', dtype={tensor.dtype}'})"
        if tensor.numel() <= 8:
            return f"torch.tensor({tensor.tolist()}, dtype={tensor.dtype})"
        return f"torch.{self.filler}({shape}, dtype={tensor.dtype})"

    def variable(self, made: str) -> str:
        self.operands.append(made)
        return trials.NAMES[len(self.operands) - 1]

    def value(self, value: Any, inline: bool = False) -> str:
        if isinstance(value, torch.Tensor):
            return self.made(value) if inline else self.variable(self.made(value))
        if isinstance(value, list | tuple):
            items = ", ".join(self.value(item, inline) for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        return repr(value)

    def trial(self, name: str, sample: Call) -> Trial:
        space, attribute = catalog.split(name)
        callee, args = name.replace("torch.nn.functional", "F"), sample.args
        if sample.layer is not None:
            options = ", ".join(f"{key}={self.value(value, inline=True)}" for key, value in sample.options.items())
            callee = self.variable(f"nn.{attribute}({options}){'' if sample.layer.training else '.eval()'}")
        elif space == catalog.METHODS:
            callee, args = f"{self.value(args[0])}.{attribute}", args[1:]
        given = [*map(self.value, args), *(f"{key}={self.value(value)}" for key, value in sample.kwargs.items())]
        return Trial(f"{callee}({', '.join(given)})", self.operands)


def _spelt(name: str, sample: Call) -> Trial | None:
    for filler in ("zeros", "ones"):
        try:
            trial = _Speller(filler).trial(name, sample)
        except (ValueError, IndexError):
            return None
        if len(trial.operands) <= MOST_OPERANDS and trials.outcome(trial.source("c" * MOST_OPERANDS))[0] != "!":
            return trial
    return None


def _plainness(sample: Call) -> tuple[int, ...]:
    """Sizes of 1 take short cuts in torch, and large samples are slow."""
    tensors = [t for _, value in sample.named() for t in tensors_in(value) if is_plain(t)]
    return (
        sum(not t.dim() for t in tensors),
        sum(t.numel() == 1 for t in tensors),
        len(sample.options) + len(sample.kwargs),
        sum(t.numel() for t in tensors),
    )


def draw(name: str) -> Iterator[Trial]:
    """One call for each set of tensor arguments, and for each choice of 0-dim ones among them."""
    chosen: dict[object, Trial] = {}
    for sample in sorted((sample for _, sample in samples.samples(name)), key=_plainness):
        given = [(key, tensors_in(value)[:2]) for key, value in sample.named() if tensors_in(value)]
        kind = tuple((key, *(not t.dim() for t in tensors)) for key, tensors in given)
        is_alone = sample.layer is None and sum(len(tensors) for _, tensors in given) == 1
        if (kind := None if is_alone else kind) not in chosen and (trial := _spelt(name, sample)):
            chosen[kind] = trial
    for trial in list(chosen.values())[:MOST_CALLS]:
        trial.outcomes = dict.fromkeys(_placings(trial), "")
        yield trial


def _placings(trial: Trial) -> Iterator[str]:
    count = len(trial.operands)

    def one(index: int, odd: str, rest: str) -> str:
        return rest * index + odd + rest * (count - index - 1)

    yield "g" * count
    for index in range(count) if count > 1 else ():
        yield from (one(index, "c", "g"), one(index, "g", "c"))
    floats = [i for i, made in enumerate(trial.operands) if made.startswith("nn.") or "dtype" not in made]
    halves = "".join("h" if index in floats else "g" for index in range(count))
    yield from (halves, "@" + halves, "@" + "g" * count)
    for index in floats:
        yield from (one(index, "h", "g"), "@" + one(index, "h", "g"), one(index, "d", "g"))
        if not trial.operands[index].startswith("nn."):
            yield one(index, "l", "g")


def _run_share(share: list[Trial]) -> None:
    card = Card()
    for trial in share:
        for placing in trial.outcomes:
            try:
                trial.outcomes[placing] = card.call(trials.outcome, trial.source(placing))
            except Died:
                trial.outcomes[placing] = "!the process died"
    card.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("draw", "run"))
    parser.add_argument("--jobs", type=int, default=min(8, os.cpu_count() or 1), help="processes that share the GPU")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.step == "draw":
        names = [name for name in sorted(table.names()) if not extra.TRUSTING.search(name)]
        trials.write({}, [trial for name in names for trial in draw(name)])
        return
    if not torch.cuda.is_available():
        parser.error("`run` needs a GPU")
    _, found = trials.read()
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(_run_share, (found[start :: options.jobs] for start in range(options.jobs))))
    trials.write({"torch": torch.__version__, "card": torch.cuda.get_device_name(0)}, found)


if __name__ == "__main__":
    main()
