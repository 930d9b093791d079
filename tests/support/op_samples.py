"""Turns torch's sample calls into source text, and holds the engine's view of that text against the real call."""

import math
import random
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace

import torch
from probe import catalog, extra, samples
from probe.calls import is_plain, tensors_in
from support.inference import IMPORTS, Comparison, infer

from torchwise.library import table
from torchwise.library.facts import dtypes

FACTORIES = "zeros ones empty full randn randint arange eye linspace logspace normal tril_indices triu_indices"
MOST_ELEMENTS = 20_000
STYLES = ("concrete", "permuted", "cast", "resized", "symbolic", "unranked")
"""How a sample is varied. The last two hide sizes, or one tensor's whole shape, from the engine."""


class Unspellable(Exception):
    """The sample has an argument, such as a sparse tensor or a function, that a short program cannot make."""


def names():
    callable_names = {name for name in table.names() if catalog.split(name)[1] not in extra.NEVER_CALLED}
    return sorted(callable_names | {f"torch.{name}" for name in FACTORIES.split()})


class Program:
    """Source text for a call. Its tensors are made by factories, and really hold the sample's values."""

    def __init__(self, style, rng):
        self.style, self.rng = style, rng
        self.lines, self.real = [], {}
        self._has_hidden_rank = False

    def spell(self, value):
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if isinstance(value, list):
            return f"[{', '.join(map(self.spell, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(f'{self.spell(item)}, ' for item in value)})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if type(value) in (bool, int, float, str, type(None), torch.dtype, torch.memory_format, torch.layout):
            return repr(value)
        raise Unspellable

    def arguments(self, args, kwargs):
        return ", ".join([*map(self.spell, args), *(f"{key}={self.spell(value)}" for key, value in kwargs.items())])

    def _sizes(self, sizes):
        if self.style == "unranked" and sizes and not self._has_hidden_rank and self.rng.random() < 0.7:
            self._has_hidden_rank = True
            return "hidden.shape"
        spelled = []
        for size in sizes:
            is_hidden = self.style == "symbolic" and size > 1
            if is_hidden and f"n{size} = int(hidden.n{size})" not in self.lines:
                self.lines.append(f"n{size} = int(hidden.n{size})")
            spelled.append(f"n{size}, " if is_hidden else f"{size}, ")
        return f"({''.join(spelled)})"

    def _tensor(self, tensor):
        if not is_plain(tensor) or str(tensor.dtype)[6:] not in dtypes.NAMES or tensor.numel() > MOST_ELEMENTS:
            raise Unspellable
        name, order = f"t{len(self.real)}", list(range(tensor.dim()))
        if self.style == "permuted":
            self.rng.shuffle(order)
        needs_grad = tensor.is_floating_point() and self.rng.random() < 0.4
        real = tensor.detach().permute(order).clone(memory_format=torch.contiguous_format).requires_grad_(needs_grad)
        text = f"torch.empty({self._sizes(real.shape)}, dtype={tensor.dtype}, requires_grad={needs_grad})"
        if needs_grad and self.rng.random() < 0.7:
            real, text = real.clone(), f"{text}.clone()"
        if order != sorted(order):
            back = tuple(order.index(axis) for axis in range(len(order)))
            real, text = real.permute(back), f"{text}.permute{back}"
        self.lines.append(f"{name} = {text}")
        self.real[name] = real
        return name


def _varied(call, style, rng):
    """The call with one tensor cast or resized. torch may well refuse the result."""
    tensors = [tensor for tensor in tensors_in([*call.args, *call.kwargs.values()]) if is_plain(tensor)]
    if not tensors or style not in ("cast", "resized"):
        return call
    chosen = rng.choice(tensors)
    if style == "cast":
        dtype = rng.choice([torch.float64, torch.float16, torch.int64, torch.int32, torch.uint8, torch.bool])
        change_all = rng.random() < 0.3
        changed = {id(t): t.to(dtype) for t in tensors if t is chosen or (change_all and t.dtype == chosen.dtype)}
    else:
        options = [chosen[None]]
        if chosen.dim() and chosen.numel():
            axis = rng.randrange(chosen.dim())
            first = chosen.narrow(axis, 0, 1)
            options += [first, first.squeeze(axis), torch.cat([chosen, first], axis)]
        changed = {id(chosen): rng.choice(options)}
    return replace(call, params=("",)).map(lambda _, tensor: changed.get(id(tensor), tensor))


def _write(name, call, program):
    """Adds the lines that make the arguments, and gives the call's own line."""
    if call.layer is not None:
        program.lines.append(f"layer = {name}({program.arguments((), call.options)})")
        program.real["layer"] = catalog.resolve(name)(**call.options)
        if program.rng.random() < 0.3:
            program.lines.append("layer.eval()")
            program.real["layer"].eval()
        return f"result = layer({program.arguments(call.args, call.kwargs)})"
    if not name.startswith("torch.Tensor."):
        return f"result = {name}({program.arguments(call.args, call.kwargs)})"
    if not call.args or not isinstance(call.args[0], torch.Tensor):
        raise Unspellable
    receiver = program.spell(call.args[0])
    return f"result = {receiver}.{catalog.split(name)[1]}({program.arguments(call.args[1:], call.kwargs)})"


@dataclass
class Tally:
    problems: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)


def check_call(name, call, style, rng, tally):
    """Says whether torch accepted the call."""
    program = Program(style, rng)
    try:
        line = _write(name, _varied(call, style, rng), program)
    except Unspellable:
        return False
    real = {"torch": torch, **program.real}
    try:
        exec(line, real)
    except Exception:
        is_legal = False
    else:
        is_legal = True
    if not is_legal and style not in ("cast", "resized"):
        return False
    source = "\n".join([f"{IMPORTS}import hidden", *program.lines, line, ""])
    inference = infer(source)
    problems = list(inference.crashes)
    if is_legal:
        problems += [f"false error: {error.code} {error.message}" for error in inference.errors]
        if style != "unranked":  # there the engine assumes what is usual, such as a batch dimension
            problems += Comparison().variables(inference.variables, real).wrong
        if style == "concrete":
            tally.counts += Comparison().variables(inference.variables, {"result": real["result"]}).known
        tally.counts["legal"] += 1
    else:
        tally.counts.update({f"refused {style}": 1, f"predicted {style}": bool(inference.errors)})
    tally.problems += [f"{problem}\n{source.partition('import hidden')[2].strip()}" for problem in problems[:1]]
    return is_legal


def check_name(name, most, seed):
    """Checks up to `most` samples as they are, and each that is legal in every other style."""
    rng, tally = random.Random(f"{name}{seed}"), Tally()
    torch.manual_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        calls = list(samples.layer_calls(name) if catalog.is_layer(name) else samples.function_calls(name))
        rng.shuffle(calls)
        # Some kernels trust their arguments, and crash the process on wrong ones.
        styles = ("symbolic", "unranked") if extra.TRUSTING.search(name) else STYLES[1:]
        checked = 0
        for call in calls:
            if checked < most and check_call(name, call, "concrete", rng, tally):
                checked += 1
                for style in styles:
                    check_call(name, call, style, rng, tally)
    return tally
