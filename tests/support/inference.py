"""Runs the engine on source text, and compares what it knows with real tensors and arrays."""

import itertools
import logging
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import Const
from torchwise.engine.sequences import Ordered
from torchwise.ide.analysis import Analyzer
from torchwise.library.facts import dtypes
from torchwise.library.numpy.array import Array
from torchwise.library.tensor import Tensor
from torchwise.project.project import Project
from torchwise.rules.finding import Severity
from torchwise.source.document import Document

IMPORTS = "import numpy as np\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


@dataclass
class Inference:
    document: Document
    findings: tuple
    variables: dict
    """What the engine holds in each global after the last line."""
    crashes: list
    assumes_rank: bool
    """The engine took a tensor of unknown rank to have the usual one, so its shapes are no longer facts."""

    @property
    def errors(self):
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]


class _Crashes(logging.Handler):
    def __init__(self):
        super().__init__()
        self.messages = []

    def emit(self, record):
        self.messages.append(self.format(record))


@cache
def _empty_folder():
    return tempfile.TemporaryDirectory()


def infer(source):
    root = Path(_empty_folder().name).resolve()
    project, document = Project(root), Document(root / "main.py", source)
    project.open(document)
    scopes, crashes, run_top_level = [], _Crashes(), Interpreter.run_top_level

    def keep_scope(it, scope, body):
        scopes.append(scope)
        return run_top_level(it, scope, body)

    guesses, assume_rank = [], Tensor.assume_rank

    def note_guess(tensor, it, rank):
        guesses.append(tensor.shape.rank is None)
        return assume_rank(tensor, it, rank)

    logging.getLogger("torchwise").addHandler(crashes)
    try:
        with (
            mock.patch.object(Interpreter, "run_top_level", keep_scope),
            mock.patch.object(Tensor, "assume_rank", note_guess),
        ):
            analysis = Analyzer(project).analyze(document.path)
    finally:
        logging.getLogger("torchwise").removeHandler(crashes)
    assert not analysis.problems, source
    return Inference(document, analysis.findings, dict(scopes[0].fields), crashes.messages, any(guesses))


@dataclass
class Comparison:
    """Holds every known fact against reality. An unknown fact is never wrong, so `known` counts the others."""

    wrong: list = field(default_factory=list)
    known: Counter = field(default_factory=Counter)
    _storages: list = field(default_factory=list)

    def variables(self, inferred, real):
        for name, value in inferred.items():
            if name in real:
                self.value(name, value, real[name])
        for (name, storage, block), (other, same, other_block) in itertools.combinations(self._storages, 2):
            if storage is same:
                self._check(
                    f"{name} and {other}", "aliasing", True, block.start in other_block or other_block.start in block
                )
        return self

    def _check(self, name, fact, inferred, real):
        if inferred is not None:
            self.known[fact] += 1
            if inferred != real:
                self.wrong.append(f"{fact}: inferred {inferred} for {name}, really {real}")

    def value(self, name, value, real):
        if isinstance(value, Tensor):
            self._check(name, "type", True, isinstance(real, torch.Tensor))
            if isinstance(real, torch.Tensor) and real.layout == torch.strided and not real.is_nested:
                self._tensor(name, value, real)
        elif isinstance(value, Array):
            self._check(name, "type", True, isinstance(real, np.ndarray | np.generic))
            if isinstance(real, np.ndarray | np.generic):
                self._array(name, value, real)
        elif isinstance(value, Const) and isinstance(value.value, int):
            self._check(name, "constant", value.value, real if isinstance(real, int) else type(real))
        elif isinstance(value, Ordered):
            self._check(name, "type", True, isinstance(real, list | tuple))
            if value.items.exact and isinstance(real, list | tuple):
                self._check(name, "length", len(value.items.values), len(real))
                for index, (item, real_item) in enumerate(zip(value.items.values, real, strict=False)):
                    self.value(f"{name}[{index}]", item, real_item)

    def _shape(self, name, shape, real):
        self.known["shape"] += shape.is_concrete
        # torch lets a tensor without dimensions pass for a vector, which the engine does not expect of an unknown one.
        rank_fits = max(len(real), 1) >= len(shape.dims) if shape.rest else len(real) == len(shape.dims)
        pairs = zip(reversed(shape.dims), reversed(real), strict=False)
        fits = rank_fits and all(size == real_size for size, real_size in pairs if isinstance(size, int))
        if not fits:
            self.wrong.append(f"shape: inferred {shape} for {name}, really {tuple(real)}")
        return fits

    def _dtype(self, name, dtype, real):
        if dtype == dtypes.SOME_FLOAT:
            self._check(name, "dtype", True, "float" in real)
        else:
            self._check(name, "dtype", dtype, real)

    def _tensor(self, name, tensor, real):
        facts, grad = tensor.facts, tensor.grad
        self.known["tensors"] += 1
        self._dtype(name, facts.dtype, str(real.dtype).removeprefix("torch."))
        if self._shape(name, facts.shape, real.shape) and real.numel():
            self._layout(name, facts, real)
        self._check(name, "requires_grad", grad.requires, real.requires_grad)
        if grad.is_leaf or grad.is_computed:
            self._check(name, "is_leaf", grad.is_leaf, is_leaf(real))
        if facts.memory.only is not None and real.numel():
            self._storages.append((name, facts.memory.only, _extent(real)))

    def _layout(self, name, facts, real):
        # A symbolic size is taken to be above 1, so only known sizes can show that a tensor is not contiguous.
        if facts.layout.is_contiguous or facts.shape.is_concrete:
            self._check(name, "contiguity", facts.layout.is_contiguous, real.is_contiguous())
        strides = facts.layout.of(facts.shape)
        if strides is not None and facts.shape.is_concrete:
            axes = [axis for axis, size in enumerate(real.shape) if size > 1]
            self._check(name, "strides", [strides[axis] for axis in axes], [real.stride(axis) for axis in axes])

    def _array(self, name, array, real):
        self.known["arrays"] += 1
        self._shape(name, array.shape, real.shape)
        self._dtype(name, array.dtype, str(real.dtype))
        if array.is_contiguous:
            self._check(name, "contiguity", True, real.flags.c_contiguous)
        if array.reversed_at is not None:
            self._check(name, "negative stride", True, any(stride < 0 for stride in real.strides))
        if array.memory.only is not None and isinstance(real, np.ndarray) and real.size:
            self._storages.append((name, array.memory.only, _extent(real)))


def is_leaf(tensor):
    try:
        return tensor.is_leaf
    except RuntimeError:  # a view whose history torch can no longer rebuild
        return False


def _extent(value):
    """The addresses of the block of memory that a tensor or array is a view of."""
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    if isinstance(value, np.ndarray):
        return range(value.ctypes.data, value.ctypes.data + value.nbytes)
    storage = value.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
