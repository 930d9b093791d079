"""Checks the committed rows on calls drawn at random, with real writes where the probe only bumps versions.

`TABLE_ORACLE=all` checks every name; `TABLE_SEED` draws other calls.
"""

import copy
import itertools
import os
import random
import re
from dataclasses import replace
from functools import partial

import pytest

from torchwise.library import table

torch = pytest.importorskip("torch")

from probe import backward, catalog, extra, forward, rows, samples  # noqa: E402
from probe.calls import first_tensor, is_plain, stride_order, tensors_in  # noqa: E402

EVERY_NAME = os.environ.get("TABLE_ORACLE") == "all"
IS_MEASURED = torch.__version__.startswith(table.torch_version())
pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not IS_MEASURED and not EVERY_NAME, reason="measured on another torch"),
]

SEED = int(os.environ.get("TABLE_SEED", "1"))
CALLS = 30
NOT_ON_CUDA = "mkldnn|qparams|fractional"
OPERATORS = "add sub mul div floor_divide remainder pow neg bitwise_and bitwise_or bitwise_xor bitwise_not eq lt"
EVERYDAY = {
    "torch.Tensor": f"{OPERATORS} {OPERATORS.replace(' ', '_ ')}_ matmul view reshape sum max clamp masked_fill_",
    "torch": "cat stack where einsum mm bmm sigmoid softmax gather",
    "torch.nn.functional": "relu linear conv2d dropout cross_entropy mse_loss layer_norm",
    "torch.nn": "ReLU Linear Conv2d BatchNorm2d Dropout MaxPool2d Embedding LSTM CrossEntropyLoss",
}


def chosen_names():
    names = sorted(table.names())
    if EVERY_NAME:
        return names
    everyday = {f"{space}.{name}" for space, listed in EVERYDAY.items() for name in listed.split()}
    return sorted(everyday.union(random.Random(SEED).sample(names, 200)))


def attempt(name, sample):
    function = catalog.resolve(name)
    return forward.attempt(function, sample) or forward.attempt(function, sample, grad=True)


def fresh_calls(name, rng):
    """Calls with their rows: any sample at all, resized or not, in a random memory order and dtype."""
    raw = samples.layer_calls(name) if catalog.is_layer(name) else samples.function_calls(name)
    usable = [found[1] for found in (samples.usable(name, sample) for sample in raw) if found]
    working = [sample for sample in usable if attempt(name, sample)]
    for index in range(CALLS):
        sample = rng.choice(working)
        if index and not extra.TRUSTING.search(name):
            sample = disturbed(sample, rng)
        for row in table.rows(name):
            if bound := rows.bind(row.params, row.tensors, row.requires, sample):
                yield row, bound
                break


def disturbed(sample, rng):
    def shuffle(_, tensor):
        if not is_plain(tensor) or rng.random() < 0.5:
            return tensor
        order = rng.sample(range(tensor.dim()), tensor.dim())
        return tensor.permute(order).contiguous().permute([order.index(axis) for axis in range(tensor.dim())])

    def grow(_, tensor):
        for axis in range(tensor.dim()) if is_plain(tensor) and tensor.is_floating_point() else ():
            if tensor.shape[axis] == size:
                tensor = torch.cat([tensor, tensor.narrow(axis, 0, 1)], axis)
        return tensor

    size = rng.randrange(1, 12)
    sample = sample.map(grow)
    if sample.layer is not None:
        sample = replace(sample, layer=copy.deepcopy(sample.layer).train(rng.random() < 0.7))
    if rng.random() < 0.4:
        names = forward.data_params(sample)
        names = rng.choice([names, rng.sample(names, min(1, len(names)))])
        sample = forward.cast(sample, names, rng.choice([torch.float64, torch.float16, torch.int16, torch.int64]))
    return sample.map(shuffle)


def check_output(row, output, run, out):
    sample, first = run.sample, first_tensor(run.used)
    if output.shape != "unknown":
        assert out.shape == forward.expected_shape(output.shape, sample)
    if output.dtype != "unknown" and forward.has_real_dtypes(sample):
        assert out.dtype == forward.expected_dtype(output.dtype, sample, row.tensors)
    if output.dtype_of and forward.has_real_dtypes(sample):
        assert out.dtype == sample.tensors()[output.dtype_of][0].dtype
    if output.alias == "self":
        assert out is first and (run.wrote or not output.always_writes)
    elif output.alias != "maybe" and first is not None and is_plain(first):
        shares = out.untyped_storage().data_ptr() == first.untyped_storage().data_ptr()
        assert shares == (output.alias == "view") or not out.numel()
    if output.layout == "contiguous" or (output.keeps_contiguous and not forward.is_strided(sample)):
        assert out.is_contiguous()
    if output.layout == "preserve" and (order := forward.common_order(sample, out)) is not None:
        assert stride_order(out) == order


def check_forward(row, run):
    for index, output in enumerate(row.outputs):
        assert isinstance(run.result, torch.Tensor) == (row.returns == "tensor")
        for out in tensors_in(run.result[index] if row.returns == "tuple" else run.result):
            check_output(row, output, run, out)
    tensors = run.sample.tensors()
    assert len({t.dtype for name in row.same_dtype for t in tensors.get(name, ())}) <= 1
    for name, *refused in row.refuses:
        assert {str(t.dtype).removeprefix("torch.") for t in tensors.get(name, ())}.isdisjoint(refused)


def error_of(root):
    try:
        root.backward(torch.ones_like(root))
    except RuntimeError as error:
        return str(error)
    return ""


def start(row, sample, needing):
    """Runs the call, and gives its tensors by name and a result to go backward from."""
    used = sample.tracked(needing)
    results = backward.result_names(used.run(catalog.resolve(row.name)), row.returns)
    roots = [t for tensors in results.values() for t in tensors if t.requires_grad and is_plain(t)]
    return used.tensors() | results, next(iter(roots), None)


def check_backward(row, sample, rng):
    floats = sample.float_params()
    needing = tuple(rng.sample(floats, rng.randint(1, len(floats))))
    try:
        tensors, root = start(row, sample, needing)
    except (RuntimeError, TypeError, ValueError):
        return  # Some arguments may not require grad.
    first = tensors["result"][:1]
    if first and first[0].is_floating_point() and row.outputs[0].differentiable is not None:
        flowing = [name for name in floats if name not in row.no_grad_from and row.outputs[0].differentiable]
        if set(flowing).isdisjoint(needing):
            assert not first[0].requires_grad
        elif flowing[0] in needing:
            assert first[0].requires_grad
    if root is None or error_of(root):
        return
    frees = True if set(needing) & set(row.frees_when) else row.frees
    if frees is not None:
        assert ("a second time" in error_of(root)) == frees
    defaults = catalog.signatures(row.name)[0].defaults | (table.layer_options(row.name) or {})
    circumstances = backward.conditions(sample, defaults)
    for what in tensors:
        saves = [s for s in row.saves if s.what == what and set(s.when) & set(needing)]
        certain = any(s.certain or (s.unless and circumstances.isdisjoint(s.unless)) for s in saves)
        if certain and tensors[what]:
            again, root = start(row, sample, needing)
            with torch.no_grad():
                for tensor in again[what]:
                    tensor.detach().copy_(tensor.clone())
            assert "modified" in error_of(root), what


def moved(sample, device):
    layer = None if sample.layer is None else copy.deepcopy(sample.layer).to(device)
    return replace(sample, layer=layer).map(lambda _, tensor: tensor.to(device))


def check_rows(name, device):
    """Returns how many calls ran."""
    rng = random.Random(f"{name}{SEED}")
    torch.manual_seed(SEED)
    checked = 0
    for row, sample in fresh_calls(name, rng):
        run = attempt(name, sample)
        if run is not None and device != "cpu":  # a call that the CPU refuses can leave CUDA unusable
            sample = moved(sample, device)
            run = attempt(name, sample)
        if run is not None:
            checked += 1
            check_forward(row, run)
            if row.outputs and sample.float_params():
                check_backward(row, sample, rng)
    return checked


@pytest.mark.parametrize("name", chosen_names())
def test_rows_hold(name):
    assert check_rows(name, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("name", chosen_names())
def test_rows_hold_on_a_gpu(name):
    if re.search(NOT_ON_CUDA, name):
        pytest.skip("on CUDA, its samples raise or crash")
    try:
        check_rows(name, "cpu")
    except (AssertionError, AttributeError, IndexError):
        pytest.skip("this torch differs from the table's even on the CPU")
    checked = check_rows(name, "cuda")
    torch.cuda.synchronize()
    if not checked:
        pytest.skip("CUDA takes none of its samples")


def taken_after_all(name, device):
    """The dtypes that a row says are refused, and with which one of its calls runs."""
    taken = set()
    for row, sample in fresh_calls(name, random.Random(f"{name}{SEED}")):
        if attempt(name, sample) is None:
            continue
        placed = moved(sample, device)
        given = placed.tensors() if all(t.numel() for found in sample.tensors().values() for t in found) else {}
        for parameter, *refused in (entry for entry in row.refuses if entry[0] in given):
            alike = [key for key, found in given.items() if found[0].dtype == given[parameter][0].dtype]
            for dtype, names in itertools.product(refused, ([parameter], alike)):
                if attempt(name, placed.map(partial(cast_if_named, names, getattr(torch, dtype)))):
                    taken.add((parameter, dtype))
    return taken


def cast_if_named(names, dtype, name, tensor):
    return tensor.to(dtype) if name in names else tensor


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", [name for name in chosen_names() if any(row.refuses for row in table.rows(name))])
def test_refused_dtypes_raise(name, device):
    if device == "cuda" and re.search(NOT_ON_CUDA, name):
        pytest.skip("on CUDA, its samples raise or crash")
    assert not taken_after_all(name, device)


@pytest.mark.parametrize("space", catalog.NAMESPACES)
def test_nine_in_ten_names_have_rows(space):
    public = catalog.public(space)
    assert len(table.names().intersection(public)) >= 0.9 * len(public)


@pytest.mark.parametrize("name", ["torch.Tensor.mul_", "torch.max", "torch.nn.functional.dropout", "torch.nn.Conv2d"])
def test_the_probe_reproduces_the_committed_lines(name):
    import probe_torch

    committed = [line for line in table.DATA.read_text("utf-8").splitlines() if line.startswith(f'["{name}",')]
    assert probe_torch.lines(name) == committed
