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
    *("torch.diag(m)", "torch.diag_embed(v)", "torch.diagflat(s)", "torch.tile(s, (1,))"),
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


def sizes(rng, least, most):
    return [rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(least, most))]


def array_program(rng):
    shape, steps = sizes(rng, 2, 4), []
    for _ in range(rng.randint(1, 4)):
        axes = rng.sample(range(len(shape)), len(shape))
        others = (".T", ".astype(np.float32)", ".astype(np.float32, 'C')", " / 2", ".copy()", "[:1]", " > 0")
        steps.append(rng.choice([f".transpose({axes})", f".transpose({axes})", *others]))
    convert = rng.choice(["from_numpy", "tensor", "as_tensor"])
    return f"{IMPORTS}result = torch.{convert}({'(' * len(steps)}np.ones({shape}){')'.join(steps)}))\n"


def grid_program(rng):
    lines = ", ".join(f"torch.arange({size})" for size in sizes(rng, 2, 3))
    return f"{IMPORTS}first, second = torch.meshgrid({lines}, indexing='{rng.choice(['ij', 'xy'])}')[:2]\n"


def distribution_program(rng):
    shape = sizes(rng, 1, 3)
    given = f"torch.full({shape}, 0.5, requires_grad={rng.random() < 0.7})"
    second = rng.choice(["2.0", f"torch.full({shape[1:]}, 2.0)", f"torch.full({[2, *shape]}, 2.0, requires_grad=True)"])
    families = [f"{name}({given}, {second})" for name in ("Normal", "Laplace", "Gamma", "Beta", "Uniform", "Gumbel")]
    families += [f"{name}({given})" for name in ("Categorical", "OneHotCategorical", "Bernoulli", "Dirichlet")]
    made = f"torch.distributions.{rng.choice(families)}"
    made = f"torch.distributions.Independent({made}, 1)" if len(shape) > 1 and rng.random() < 0.2 else made
    results = "drawn = d.sample()\nscore, spread, mean = d.log_prob(drawn), d.entropy(), d.mean\n"
    return f"{IMPORTS}d = {made}\n{results}many = d.log_prob(d.sample((5,)))\n"


def sequence_program(rng):
    batch, is_first, is_sorted = rng.randint(1, 3), rng.random() < 0.5, rng.random() < 0.5
    options = f"num_layers={rng.randint(1, 2)}, bidirectional={rng.random() < 0.5}, batch_first={rng.random() < 0.5}"
    steps = f"torch.ones({[batch, 5, 4] if is_first else [5, batch, 4]})"
    return f"""{IMPORTS}rnn = nn.utils.rnn
packed = rnn.pack_padded_sequence({steps}, {[5, 3, 2][:batch]}, {is_first}, {is_sorted})
output, state = nn.{rng.choice(["GRU", "RNN"])}(4, 6, {options})(packed)
padded, lengths = rnn.pad_packed_sequence(output, {rng.random() < 0.5})
attended = nn.MultiheadAttention(4, 2, batch_first={is_first})({steps}, {steps}, {steps})[0]
convolved = nn.Conv1d(4, 3, {rng.randint(1, 2)}, padding=1)({steps}.transpose(1, 2))
"""


@pytest.mark.parametrize(
    ("program", "fact"),
    [
        (einsum_program, "strides"),
        (array_program, "strides"),
        (grid_program, "strides"),
        (distribution_program, "shape"),
        (sequence_program, "strides"),
    ],
)
def test_generated_programs_get_true_facts(program, fact):
    rng, known = random.Random(1), 0
    for source in (program(rng) for _ in range(500)):
        real = run(source)
        assert real.error is None, source
        comparison = Comparison().variables(infer(source).variables, real.variables)
        assert not comparison.wrong, f"{comparison.wrong[0]}\n{source}"
        known += comparison.known[fact]
    assert known > 80
