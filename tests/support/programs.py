"""Generates short tensor programs. Each statement is run as it is drawn, so that the next one can fit its tensors."""

import itertools
import math
import traceback
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings, strategies
from support.inference import IMPORTS, is_leaf

FILE = "<program>"
MOST_ELEMENTS = 2000


@dataclass
class Run:
    variables: dict
    error: Exception | None = None
    line: int | None = None


def run(source, variables=None):
    if variables is None:
        torch.default_generator.manual_seed(0)
        np.random.seed(0)
        variables = {}
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            exec(compile(source, FILE, "exec"), variables)
    except Exception as error:
        lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE]
        return Run(variables, error, lines[0])
    return Run(variables)


def source_of(statements):
    return IMPORTS + "".join(f"{statement}\n" for statement in statements)


def indented(header, statements):
    return "\n    ".join([header, *"\n".join(statements).splitlines()])


class Writer:
    """Draws statements. Most fit the tensors at hand; a few are wrong on purpose."""

    def __init__(self, rng):
        self.rng = rng
        self.variables = run(IMPORTS).variables
        self._count = 0

    def pick(self, *options):
        return self.rng.choice(options)

    def one_in(self, count):
        return self.rng.randrange(count) == count - 1

    def name(self, prefix="t"):
        self._count += 1
        return f"{prefix}{self._count}"

    def existing(self, kind, wanted=lambda value: True):
        """A variable, more often a recent one, and one that is `wanted` if there is such."""
        names = [name for name, value in self.variables.items() if isinstance(value, kind)]
        names = [name for name in names if wanted(self.variables[name])] or names
        return self.pick(*names, *names[-2:], names[-1]) if names else None

    def tensor(self, wanted=lambda tensor: True):
        name = self.existing(torch.Tensor, wanted)
        return name, self.variables[name]

    def size(self, right):
        return right + 1 if self.one_in(12) else right

    def axis(self, tensor, extra=0):
        rank = max(tensor.dim() + extra, 1)
        return rank if self.one_in(30) else self.rng.randrange(-rank, rank)

    def sizes(self):
        return tuple(self.pick(2, 3, 4, 1, 2, 3) for _ in range(self.pick(2, 1, 2, 3, 3, 4, 0)))

    def factory(self, sizes):
        return self.pick(
            f"torch.randn({sizes}, requires_grad=True)",
            f"torch.rand({sizes}, requires_grad=True) * 2",
            f"nn.Parameter(torch.ones({sizes}))",
            f"torch.randn({sizes}, requires_grad=True).clone()",
            f"torch.randn({sizes})",
            f"torch.{self.pick('zeros', 'ones')}({sizes}, dtype=torch.{self.pick('float32', 'float64', 'long')})",
            self.pick(f"torch.randint(0, 2, {sizes})", f"torch.full({sizes}, 2)", f"(torch.rand({sizes}) > 0.5)"),
        )

    def partner(self, tensor):
        """Something that broadcasts to the tensor, as a rule."""
        sizes = [self.pick(size, size, size, 1) for size in tensor.shape[self.pick(0, 0, 1) :]]
        if sizes:
            sizes[-1] = self.size(sizes[-1])
        same = self.tensor(lambda other: other.shape == tensor.shape)[0]
        return self.pick("2", "0.5", same, same, same, f"({self.factory(tuple(sizes))})")

    def index(self, tensor):
        parts = []
        for size in tensor.shape[: self.pick(1, 2, 2, 4)]:
            basic = [":", ":", "0", "-1", "1:", ":-1", "::2", ":1", "None", str(self.size(size) - 1)]
            picked = ["[0, 0]", "torch.tensor([0])", "torch.tensor(0)", f"torch.ones({self.size(size)}, dtype=bool)"]
            parts.append(self.pick(*picked) if self.one_in(6) else self.pick(*basic))
        if not parts or self.one_in(8):
            return self.pick("...", "None", "..., None", "..., 0", "..., 1:")
        return ", ".join(parts)

    def view(self):
        x, real = self.tensor(lambda tensor: not tensor.is_contiguous() or self.one_in(2))
        shape, count, method = list(real.shape), real.numel(), self.pick("view", "view", "reshape")
        a, b = self.axis(real), self.axis(real)
        merged = [math.prod(shape[:2]), *shape[2:]]
        grown = [self.pick(-1, size) if size != 1 else 3 for size in shape]
        return x + self.pick(
            f".{method}({self.pick(-1, self.size(count), (1, -1), (2, -1), tuple(merged), (*shape[:1], -1))})",
            f".{method}({tuple(shape[::-1])})",
            f".transpose(0, -1){self.pick('', '.contiguous()', '.clone()', '.sin()')}.{method}(-1)",
            f".transpose({a}, {b})",
            f".permute({tuple(self.rng.sample(range(real.dim()), real.dim()))})",
            self.pick(".t()", ".T", ".mT", f".movedim({a}, {b})"),
            self.pick(f".unsqueeze({self.axis(real, 1)})", f".squeeze({a})", ".squeeze()"),
            self.pick(".flatten()", f".flatten({a})", ".contiguous()", ".ravel()", f".unflatten({a}, (1, -1))"),
            f".expand({(*self.pick((), (2,)), *grown)})",
            self.pick(f".chunk(2, {a})[0]", f".split(1, {a})[-1]", f".unbind({a})[0]"),
            self.pick(f".narrow({a}, 0, 1)", f".select({a}, 0)", ".diagonal()", f".unfold({a}, 2, 1)"),
            f"[{self.index(real)}]",
            f"[{self.index(real)}]",
        )

    def cast(self):
        x, _ = self.tensor()
        return x + self.pick(
            *(".detach()", ".clone()", ".data", ".detach().clone()", ".detach().requires_grad_()", ".cpu()"),
            *(".float()", ".double()", ".long()", ".bool()", ".to(torch.float32)", f".type_as({self.tensor()[0]})"),
        )

    def elementwise(self):
        x, real = self.tensor()
        other, operator = self.partner(real), self.pick("+", "*", "-", "/", "*", "**", self.pick(">", "%", "//", "&"))
        unary = self.pick("relu", "sigmoid", "tanh", "exp", "sin", "abs", "sqrt", "neg", "square", "log1p")
        return self.pick(
            f"{x} {operator} {other}",
            f"{other} {operator} {x}",
            f"{x}.{unary}()",
            self.pick(f"torch.{unary}({x})", f"-{x}", f"+{x}", f"{x}.clamp(min=0)", f"torch.zeros_like({x})"),
            self.pick(f"torch.where({x} > 0, {x}, {other})", f"{x}.masked_fill({x} > 0, 0)", f"F.gelu({x})"),
            f"F.{self.pick('relu', 'leaky_relu', 'elu', 'silu', 'dropout')}({x}, inplace={self.pick(False, True)})",
        )

    def along(self):
        x, real = self.tensor()
        a, same = self.axis(real), self.tensor(lambda other: other.shape == real.shape)[0]
        inner = self.size(real.shape[-1] if real.dim() else 1)
        reduction = self.pick("sum", "mean", "amax", "argmax", "std", "prod", "logsumexp")
        return self.pick(
            f"{x}.{reduction}({a}, keepdim={self.pick(False, True)})",
            self.pick(f"{x}.sum()", f"{x}.mean()", f"{x}.max()", f"{x}.norm()", f"{x}.max({a})[0]"),
            self.pick(f"{x}.softmax({a})", f"F.log_softmax({x}, {a})", f"{x}.cumsum({a})", f"{x}.sort({a}).values"),
            f"torch.{self.pick('cat', 'stack')}([{x}, {same}], {a})",
            self.pick(f"{x} @ ({self.factory((inner, 2))})", f"{x} @ {same}.mT"),
            self.pick(f"{x}.flip({a})", f"{x}.roll(1, {a})", f"{x}.tril()", f"{x}.repeat({(2,) * real.dim()})"),
            self.pick(f"{x}.topk(2, {a})[0]", f"{x}.index_select({a}, torch.tensor([0]))", f"F.pad({x}, (1, 1))"),
            f"{x}.gather({a}, torch.zeros_like({same}, dtype=torch.long))",
        )

    def loss(self):
        x, real = self.tensor(lambda tensor: tensor.requires_grad)
        rows = (self.size(real.shape[0]), *real.shape[2:]) if real.dim() else ()
        return self.pick(
            f"F.mse_loss({x}, {self.tensor(lambda other: other.shape == real.shape)[0]})",
            f"nn.CrossEntropyLoss()({x}, torch.zeros({rows}, dtype=torch.{self.pick('long', 'long', 'float')}))",
            f"F.nll_loss({x}, torch.tensor({[self.pick(0, 1, 3)] * len(real) if real.dim() else 0}))",
            f"F.binary_cross_entropy_with_logits({x}, torch.ones({tuple(real.shape)}))",
        )

    def assignment(self):
        kind = self.pick(*[self.view, self.elementwise] * 3, self.along, self.along, self.cast, self.loss)
        expression = kind()
        return f"{self.tensor()[0] if self.one_in(8) else self.name()} = {expression}"

    def creation(self):
        made = self.factory(self.sizes())
        if self.one_in(6):  # the engine has only a symbol for this size
            size = self.name("n")
            return f"{size} = int(np.prod([7]))\n{self.name()} = {self.factory(f'({size}, *{self.sizes()[:2]})')}"
        return f"{self.name()} = {made}"

    def write(self):
        x, real = self.tensor(lambda tensor: tensor._base is not None or not is_leaf(tensor) or self.one_in(3))
        other, operator = self.partner(real), self.pick("+=", "*=", "-=", "/=")
        return self.pick(
            f"{x} {operator} {other}",
            f"{x}.{self.pick('add_', 'mul_', 'copy_', 'sub_', 'pow_')}({other})",
            f"{x}.{self.pick('relu_()', 'zero_()', 'fill_(1)', 'sigmoid_()', 'exp_()', 'clamp_(0, 1)', 'uniform_()')}",
            f"{x}[{self.index(real)}] {self.pick('=', '=', operator)} {self.pick('1', '0.5', other)}",
            self.pick(f"{x}[{x} > 0] = 0", f"{x}.masked_fill_({x} > 0, 0)", f"{x}.data {operator} 2"),
            self.pick(f"{x}.data.mul_(2)", f"{x}.detach().add_(1)", f"nn.init.ones_({x})", f"{x}.data = {x}.data * 2"),
            f"torch.{self.pick('add', 'mul', 'div')}({self.tensor()[0]}, {other}, out={x})",
            self.pick(f"{x}.unsqueeze_(0)", f"{x}.squeeze_()", f"{x}.transpose_(0, -1)", f"{x}.detach_()"),
        )

    def layer(self):
        x, real = self.tensor(lambda tensor: tensor.dim() > 1)
        known = self.existing(torch.nn.Module)
        if known and self.one_in(3):
            return self.pick(
                *[f"{self.name()} = {known}({x})"] * 3, f"{known}.eval()", f"{known}.requires_grad_(False)"
            )
        last, second = (self.size(real.shape[axis] if real.dim() > 1 else 2) for axis in (-1, 1))
        rank = min(max(real.dim() - 2, 1), 2)
        layer = self.pick(
            f"Linear({last}, {self.pick(last, 3)})",
            f"Linear({last}, {last}, bias=False)",
            f"Conv{rank}d({second}, 2, {self.pick('1', '2', '3, padding=1', '1, stride=2')})",
            f"{self.pick('BatchNorm', 'BatchNorm', 'InstanceNorm')}{rank}d({second})",
            self.pick(f"LayerNorm({last})", f"GroupNorm(1, {second})", "Embedding(3, 2)"),
            self.pick("ReLU()", "ReLU(inplace=True)", "Dropout(0.5)", "Dropout(0.5, inplace=True)", "Sigmoid()"),
            self.pick(f"MaxPool{rank}d(2)", f"AvgPool{rank}d(2)", f"AdaptiveAvgPool{rank}d(1)", "Flatten()"),
            f"Sequential(nn.Linear({last}, 2), nn.ReLU(inplace=True), nn.Linear({self.size(2)}, {last}))",
            f"{self.pick('GRU', 'LSTM', 'RNN')}({last}, 2)",
        )
        module, first = self.name("m"), "[0]" if layer.startswith(("GRU", "LSTM", "RNN")) else ""
        return f"{module} = nn.{layer}\n{self.name()} = {module}({x}){first}"

    def backward(self):
        x, real = self.tensor(lambda tensor: tensor.requires_grad and not is_leaf(tensor))
        if not real.requires_grad and not self.one_in(8):
            return self.assignment()
        root = x if real.numel() == 1 or self.one_in(12) else f"{x}.{self.pick('sum', 'mean')}()"
        return self.pick(
            *[f"{root}.backward()"] * 4,
            f"{root}.backward(retain_graph=True)",
            f"({root} + {self.tensor()[0]}.sum()).backward()",
            f"{x}.backward(torch.ones({self.pick(*[tuple(real.shape)] * 4, (2,))}))",
            self.gradient(root),
        )

    def gradient(self, root):
        leaf = self.tensor(lambda tensor: tensor.requires_grad)[0]
        return f"{self.name()} = torch.autograd.grad({root}, {leaf}, create_graph={self.pick(False, True)})[0]"

    def optimizer(self):
        known, module = self.existing(torch.optim.Optimizer), self.existing(torch.nn.Module)
        if known:
            return self.pick(f"{known}.step()", f"{known}.step()", f"{known}.zero_grad()")
        leaf = self.tensor(lambda tensor: tensor.requires_grad and (is_leaf(tensor) or self.one_in(8)))[0]
        held = f"{module}.parameters()" if module and not self.one_in(4) else f"[{leaf}]"
        return f"{self.name('optimizer')} = torch.optim.{self.pick('SGD', 'Adam')}({held}, lr=0.1)"

    def flag(self):
        x, _ = self.tensor()
        return self.pick(
            f"{x}.requires_grad_({self.pick(True, False)})",
            f"{x}.requires_grad = {self.pick(True, False)}",
            f"{self.name('n')} = {x}.{self.pick('sum().item()', 'item()', 'numel()', 'dim()', 'size(-1)')}",
        )

    def numpy(self):
        a = self.existing(np.ndarray)
        if a is None or self.one_in(5):
            x = self.tensor()[0]
            made = self.pick(f"np.ones({self.sizes()})", f"{x}.detach().numpy()", f"{x}.numpy()", "np.arange(4)")
            return f"{self.name('a')} = {made}"
        changed = self.pick(f"{a}[::-1]", f"{a}.T", f"np.flip({a})", f"{a}[..., 1:]", f"{a}.astype(np.float32)", a)
        converter = self.pick("from_numpy", "as_tensor", "tensor")
        made = f"{self.name()} = torch.{converter}({changed})"
        return self.pick(f"{self.name('a')} = {changed}", f"{a} += 1", *[made] * 2)

    def statement(self):
        kinds = [self.assignment] * 7 + [self.write] * 4 + [self.layer, self.backward] * 2
        kind = self.pick(*kinds, self.optimizer, self.creation, self.numpy, self.pick(self.flag, self.write))
        statement = kind()
        if kind in (self.assignment, self.write, self.layer) and self.one_in(8):
            return indented("with torch.no_grad():", [statement])
        return statement

    def is_small(self):
        return all(t.numel() <= MOST_ELEMENTS for t in self.variables.values() if isinstance(t, torch.Tensor))


def _extended(writer, statements, is_last):
    """The statements with one more, or with the last few in a loop, and what running them gives."""
    if len(statements) > 2 and writer.one_in(12):
        start = len(statements) - writer.rng.randint(1, min(4, len(statements) - 1))
        trial = [*statements[:start], indented("for _ in range(2):", statements[start:])]
        return trial, run(source_of(trial))
    if writer.existing(torch.Tensor) is None:
        statement = writer.creation()
    else:
        statement = writer.backward() if is_last else writer.statement()
    return [*statements, statement], run(statement, writer.variables)


def generate(rng):
    """Statements of which at most the last raises."""
    writer, statements, length = Writer(rng), [], rng.randint(4, 16)
    for position in range(1, length + 1):
        trial, outcome = _extended(writer, statements, position == length)
        writer.variables = outcome.variables
        if outcome.error is None and writer.is_small():
            statements = trial
        elif outcome.error is not None and (position == length or writer.one_in(5)):
            return trial
        else:
            writer.variables = run(source_of(statements)).variables
    return statements


def distinct_programs(count, first_seed):
    """Hypothesis repeats itself, and slows down as its history grows, so this draws in batches and drops repeats."""
    seen = set()
    for batch in itertools.count():
        for statements in _batch(f"{first_seed} {batch}"):
            if tuple(statements) not in seen:
                seen.add(tuple(statements))
                yield statements
            if len(seen) == count:
                return


def _batch(batch_seed):
    found = []

    @seed(batch_seed)
    @settings(
        max_examples=100, database=None, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
    )
    @given(strategies.randoms(use_true_random=False) | strategies.randoms(use_true_random=True))
    def draw(rng):
        found.append(generate(rng))

    draw()
    return found
