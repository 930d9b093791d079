"""The models of NumPy and of einops' `rearrange`, against the real libraries."""

import random

import pytest

pytest.importorskip("torch")

from support.inference import IMPORTS, Comparison, infer
from support.programs import run

ARRAYS = (
    *(f"np.ones((2, 3, 4), dtype=np.{dtype})" for dtype in ("float32", "float64", "int64", "uint8", "bool_")),
    *("np.zeros((3, 1))", "np.arange(6)", "np.random.rand(2, 3)", "np.array([[1, 2], [3, 4]])", "np.array([0.5, 1])"),
    *("np.full((2, 2), 1)", "np.linspace(0, 1, 5)", "torch.ones(2, 3).numpy()", "torch.ones(2, 3).t().numpy()"),
)
STEPS = (
    *("{}[::-1]", "{}[..., ::-1]", "{}[0]", "{}[1:]", "{}[None]", "{}[[0, 1]]", "{}[:, 0]", "{}.T", "np.flip({})"),
    *("np.fliplr({})", "np.rot90({})", "{}.copy()", "np.ascontiguousarray({})", "np.asarray({})", "np.array({})"),
    *("{}.astype(np.float32)", "{}.reshape(-1)", "{}.flatten()", "np.expand_dims({}, 0)", "{}.transpose()"),
    *("{} / 255", "{} * 2", "{} * 0.5", "{} > 0", "{} + np.ones(1)", "np.sqrt({})", "{}.mean()", "np.zeros_like({})"),
    *("np.square({})", "np.maximum({}, 0)", "np.where({0} > 0, {0}, 1)", "{}.cumsum(0)", "np.sort({})", "{}.argsort()"),
    *("{0}.dot({0}.T)", "np.append({}, 1)", "np.delete({}, 0, 0)", "{} - [0.5]", "{} * (2,)", "np.power({}, 2)"),
)


def check(source):
    """Says whether the program failed with an error that we predicted, and which facts were known."""
    real, inference = run(source), infer(source)
    assert not inference.crashes, inference.crashes[0]
    assert all(error.span.line == real.line for error in inference.errors), source
    comparison = Comparison().variables(inference.variables, real.variables)
    assert not comparison.wrong, f"{comparison.wrong[0]}\n{source}"
    return bool(inference.errors), comparison.known


def numpy_programs(rng, count):
    for _ in range(count):
        lines = [f"a0 = {rng.choice(ARRAYS)}"]
        lines += [f"a{step + 1} = {rng.choice(STEPS).format(f'a{step}')}" for step in range(rng.randint(1, 3))]
        source = IMPORTS + "\n".join(lines) + "\n"
        if run(source).error is None:
            yield f"{source}t = torch.{rng.choice(['from_numpy', 'as_tensor', 'tensor'])}(a{len(lines) - 1})\n"


def test_dtypes_views_and_negative_strides_of_arrays():
    outcomes = [check(source) for source in numpy_programs(random.Random(1), 400)]
    assert sum(is_predicted for is_predicted, _ in outcomes) > 20
    assert sum(known["aliasing"] for _, known in outcomes) > 100
    assert sum(known["dtype"] for _, known in outcomes) > 800


def grouped(rng, axes):
    groups = [[]]
    for axis in axes:
        groups += [[]] if groups[-1] and rng.random() < 0.6 else []
        groups[-1].append(axis)
    return groups


def spelled(groups):
    return " ".join(f"({' '.join(group)})" if len(group) != 1 else group[0] for group in groups)


def rearrange_program(rng):
    sizes = {axis: rng.choice([1, 2, 3, 4]) for axis in "bchw"[: rng.randint(1, 4)]}
    before, after = grouped(rng, sizes), grouped(rng, rng.sample(list(sizes), len(sizes)))
    shape = [" * ".join(str(sizes[axis]) for axis in group) for group in before]
    if rng.random() < 0.2:
        shape[0] += " + 1"
    given = "".join(f", {axis}={sizes[axis]}" for group in before for axis in group[1:])
    return (
        f"{IMPORTS}from einops import rearrange\n"
        f"x = torch.ones({', '.join(shape)}, requires_grad={rng.random() < 0.5})\n"
        f"y = rearrange(x, '{spelled(before)} -> {spelled(after)}'{given})\n"
        "z = y.view(-1)\n"
    )


def test_rearrange_gives_the_real_shape_strides_and_errors():
    pytest.importorskip("einops")
    rng = random.Random(1)
    for source in (rearrange_program(rng) for _ in range(200)):
        if run(source).line == source.count("\n") - 1:  # `rearrange` itself raised
            source = source.removesuffix("z = y.view(-1)\n")
        is_predicted, known = check(source)
        assert is_predicted == (run(source).error is not None), source
        assert is_predicted or known["strides"] == 3
