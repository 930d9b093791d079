"""Facts about results that the probed table does not hold, against real torch."""

import importlib
import random

import pytest

torch = pytest.importorskip("torch")

from support.inference import IMPORTS, Comparison, infer  # noqa: E402
from support.programs import run  # noqa: E402

from torchwise.library import distributions  # noqa: E402
from torchwise.library.ops.results import GIVE_DIMENSIONS  # noqa: E402

SMALLEST = (
    *("s.unsqueeze(0)", "s.repeat(1)", "torch.cat([v])", "torch.stack([s])", "s.flatten()", "F.one_hot(s.long())"),
    *("torch.outer(v, v)", "torch.bmm(m[None], m[None])", "torch.mm(m, m)", "torch.spmm(m.to_sparse(), m)"),
    *("torch.block_diag(s)", "torch.cartesian_prod(v)", "torch.combinations(v, 1)", "torch.vander(v)"),
    *("F.affine_grid(torch.ones(1, 2, 3), (1, 1, 2, 2), True)", "torch.histc(s, 1)", "torch.linalg.qr(m)"),
    *("torch.svd(m)", "torch.linalg.eigh(m)", "torch.meshgrid(s, indexing='ij')"),
)


@pytest.mark.parametrize("name", sorted(GIVE_DIMENSIONS))
def test_the_smallest_input_gives_no_scalar(name):
    (call,) = (call for call in SMALLEST if f".{name}(" in call)
    real = run(f"{IMPORTS}s, v, m = torch.ones(()), torch.ones(1), torch.ones(1, 1)\nresult = {call}\n")
    assert real.error is None
    result = real.variables["result"]
    assert all(part.dim() for part in (result if isinstance(result, tuple) else [result]))


@pytest.mark.parametrize("name", distributions.FAMILIES)
def test_a_distribution_is_in_the_module_that_we_expect(name):
    module = importlib.import_module(f"torch.distributions.{distributions.module_of(name)}")
    assert getattr(module, name) is getattr(torch.distributions, name)


def einsum_program(rng):
    sizes = {letter: rng.choice([1, 2, 2, 3, 3, 4, 5]) for letter in "abcde"}
    terms = [rng.sample(list(sizes), rng.randint(2, 4)) for _ in range(2)]
    letters = sorted({*terms[0], *terms[1]})
    output = rng.sample(letters, rng.randint(1, len(letters)))
    operands = []
    for term in terms:
        stored = rng.sample(term, len(term))
        operands.append(f"torch.ones({[sizes[axis] for axis in stored]}).permute({list(map(stored.index, term))})")
    equation = f"{','.join(map(''.join, terms))}->{''.join(output)}"
    return f"{IMPORTS}result = torch.einsum('{equation}', {', '.join(operands)})\n"


def test_the_strides_of_einsum():
    rng, known = random.Random(1), 0
    for source in (einsum_program(rng) for _ in range(500)):
        comparison = Comparison().variables(infer(source).variables, run(source).variables)
        assert not comparison.wrong, f"{comparison.wrong[0]}\n{source}"
        known += comparison.known["strides"]
    assert known > 80
