"""Each row of a card's table is measured on real torch. Most rows are labelled with the code to run."""

import inspect
import io
import itertools
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from support.torch_state import gpus, isolated
from torch import nn
from torch.autograd import Variable
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data as torch_data
from torch.utils.checkpoint import checkpoint

from torchwise.ide.cards import cards
from torchwise.runtime.simulated.simulator import simulate

TABLES = {card.table.name: card.table for card in cards().values() if card.table}
SCOPE = {
    **vars(torch_data),
    **{helper.__name__: helper for helper in (Variable, clip_grad_norm_, clip_grad_value_, pad_sequence, checkpoint)},
    **{"torch": torch, "nn": nn, "F": F, "np": np},
}
NEEDS_REAL_GPUS = object()
"""Stands for a cell that rests on the library's documentation."""
MEASURES = {}


def measure(function):
    MEASURES[function.__name__] = function
    return function


def run(code, **values):
    return eval(code, {**SCOPE, **values})


def attempt(action, word=lambda result: "works"):
    try:
        result = action()
    except (RuntimeError, TypeError, ValueError, AssertionError, pickle.UnpicklingError):
        return "raises"
    return word(result)


def yes(truth):
    return "yes" if truth else "no"


def memory(result, source):
    return "shares" if result.untyped_storage().data_ptr() == source.untyped_storage().data_ptr() else "copies"


def shape(tensor):
    return str(tuple(tensor.shape))


def dtype(tensor):
    return str(tensor.dtype).removeprefix("torch.")


def shown(value):
    if hasattr(value, "indices") and isinstance(value, tuple):
        return f"values {shown(value.values)}, indices {shown(value.indices)}"
    value = value.tolist() if hasattr(value, "tolist") else value
    return f"[{', '.join(map(shown, value))}]" if isinstance(value, list) else f"{value:.4g}"


def leaf(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


@measure
def reshaping(code):
    def of(x):
        return attempt(lambda: run(code, x=x), lambda result: memory(result, x))

    return of(torch.zeros(2, 3)), of(torch.zeros(2, 3).t())


@measure
def axes(code):
    result = run(code, x=torch.zeros(2, 3, 4))
    return shape(result), yes(result.is_contiguous())


@measure
def growing(code):
    x = torch.tensor([1, 2])
    return shown(run(code, x=x)), memory(run(code, x=x), x)


@measure
def ones(code):
    return [shape(run(code, x=torch.zeros(1, 3, 1)))]


@measure
def splitting(code):
    return [", ".join(str(len(part)) for part in run(code, x=torch.zeros(6)))]


@measure
def resizing(code):
    x = torch.zeros(2, 3)
    return [attempt(lambda: run(code, x=x), lambda _: shape(x))]


@measure
def wrapping(code):
    def of(a):
        return "shares" if run(code, a=a).data_ptr() == a.ctypes.data else "copies"

    return of(np.zeros(2, np.float32)), of(np.zeros(2)), attempt(lambda: run(code, a=[1, 2]), dtype)


@measure
def factories(code):
    with gpus(1):
        result = run(code, x=torch.zeros(3, device="cuda", dtype=torch.float16))
        return result.device.type, dtype(result)


@measure
def ranges(code):
    return shown(run(code)), dtype(run(code))


@measure
def leaving(code):
    with gpus(1):
        return [attempt(lambda x=x: run(code, x=x)) for x in (leaf(1), torch.ones(1, device="cuda"))]


@measure
def casts(code):
    result = run(code, x=leaf(-1.7, 2.5))
    return shown(result), yes(result.requires_grad)


@measure
def moving(code):
    with gpus(1):
        tensor, module = torch.zeros(1), nn.Linear(1, 1)
        result = run(code, tensor=tensor, module=module, gpu="cuda")
        assert getattr(result, "weight", result).is_cuda
        has_moved = tensor.is_cuda or module.weight.is_cuda
        return "moves" if has_moved else "stays", "itself" if result is tensor or result is module else "a copy"


@measure
def choosing(code):
    with simulate(gpus=2):
        x = torch.zeros(1)
        run(code)
        return str(x.cuda().device), str(torch.zeros(1).device)


@measure
def asking(code):
    if torch.cuda.is_available():
        pytest.skip("needs a machine with no GPU")
    return [attempt(lambda: run(code), str)]


@measure
def parallel(code):
    dist.init_process_group("gloo")
    model = run(code, net=nn.Linear(1, 1), **vars(nn.parallel))
    return NEEDS_REAL_GPUS, f"`{next(iter(model.state_dict()))}`"


@measure
def synchronised(code):
    return [NEEDS_REAL_GPUS]


@measure
def copying(code):
    x = leaf(1)
    result = run(code, x=x, y=torch.zeros(1))
    (result + leaf(0)).backward()
    return memory(result, x), yes(x.grad is not None)


@measure
def recording(code):
    with run(code):
        result = leaf(1) * 2
    return yes(result.requires_grad), yes(attempt(lambda: (result * leaf(1)).backward()) == "works")


@measure
def differentiating(code):
    w = leaf(2)
    loss = w * w
    run(code, loss=loss, w=w)
    return yes(w.grad is not None), attempt(lambda: run(code, loss=loss, w=w))


@measure
def leaves(code):
    result = run(code, x=torch.ones(1))
    (result * leaf(1)).backward()
    return yes(result.is_leaf), yes(result.grad is not None)


@measure
def functions(code):
    class Fn(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: -grad)

    x = leaf(1)
    return [attempt(lambda: run(code, Fn=Fn, x=x).backward(), lambda _: "runs" if x.grad < 0 else "is skipped")]


@measure
def recomputing(code):
    block, calls = nn.Linear(1, 1), []
    block.register_forward_pre_hook(lambda *_: calls.append(None))
    run(code, block=block, x=leaf(1)).backward()
    count = {1: "once", 2: "twice"}[len(calls)]
    block.zero_grad()
    (run(code, block=block, x=torch.ones(1)) * leaf(1)).backward()
    return count, yes(block.weight.grad is not None)


@measure
def holding(code):
    net = nn.Module()
    exec(code, {**SCOPE, "self": net, "t": torch.ones(1)})
    return yes(net.double().t.dtype == torch.float64), yes(net.state_dict()), yes(list(net.parameters()))


@measure
def containers(code):
    net = nn.Module()
    net.layers = run(code, a=nn.Linear(1, 1), b=nn.Linear(1, 1))
    return yes(list(net.parameters())), yes(attempt(lambda: net.layers(torch.ones(1))) == "works")


@measure
def walking(code):
    net = nn.Sequential(nn.Sequential(nn.ReLU()))
    found = list(run(code, net=net))
    return yes(net in found), yes(net[0][0] in found)


@measure
def contents(code):
    net = nn.BatchNorm1d(1)
    result = run(code, net=net)
    places = {tensor.data_ptr() for tensor in (result.values() if isinstance(result, dict) else result)}
    return yes(net.weight.data_ptr() in places), yes(net.running_mean.data_ptr() in places), yes(list(result))


@measure
def modes(code):
    net = nn.Sequential(nn.BatchNorm1d(1), nn.Dropout(1.0))
    result = run(code, net=net)
    with torch.enable_grad() if result is net else result:
        y = net(torch.tensor([[1.0], [3.0]]))
    return yes(y.requires_grad), "off" if y.any() else "on", "update" if net[0].running_mean.any() else "fixed"


@measure
def hooks(code):
    """With y = 2x at x = 3 and an upstream gradient of 5, each value tells which argument it is."""

    def step(hook):
        net, x = nn.Linear(1, 1, bias=False), leaf(3)
        nn.init.constant_(net.weight, 2)
        run(code, net=net, x=x)(hook)
        y = net(x)
        y.backward(torch.tensor([5.0]))
        return y.item(), x.grad.item()

    def name(value):
        if isinstance(value, nn.Module):
            return "module"
        if isinstance(value, tuple):
            return {3: "args", 10: "grad_input", 5: "grad_output"}[value[0].item()]
        return {6: "output", 10: "grad"}[value.item()]

    names = []
    assert step(lambda *args: names.extend(map(name, args))) == (6, 10)
    replaced = next(found for found in ("output", "args", "grad_input", "grad") if found in names)

    def negate(*args):
        value = args[names.index(replaced)]
        return (-value[0],) if isinstance(value, tuple) else -value

    assert step(negate) == (6 if "grad" in replaced else -6, -10)
    return ", ".join(names), replaced


@measure
def loading(code):
    def of(**state):
        return attempt(lambda: run(code, net=nn.Linear(1, 1, bias=False), state=state))

    assert of() == of(weight=torch.ones(1, 1), extra=torch.ones(1))
    return of(), of(weight=torch.ones(2, 1))


@measure
def saving(code):
    file = io.BytesIO()
    run(code, net=nn.Linear(1, 1), f=file)
    options = [{}, {"weights_only": False}]
    return [attempt(lambda given=given: torch.load(io.BytesIO(file.getvalue()), **given)) for given in options]


@measure
def clearing(code):
    model = nn.Linear(1, 1)
    model(torch.ones(1)).backward()
    run(code, model=model, optimizer=torch.optim.SGD([model.weight]))
    return ["None" if p.grad is None else "kept" if p.grad.any() else "zeros" for p in model.parameters()]


@measure
def optimizers(name):
    def after(gradient, decay):
        w = leaf(2)
        w.grad = torch.tensor([gradient])
        getattr(torch.optim, name)([w], lr=0.1, weight_decay=decay).step()
        return pytest.approx(w.item())

    default = inspect.signature(getattr(torch.optim, name)).parameters["weight_decay"].default
    if after(1.0, 0.5) == after(2.0, 0).expected:
        return str(default), "added to the gradient"
    assert after(1.0, 0.5) == after(1.0, 0).expected - 2 * 0.1 * 0.5
    return str(default), "applied to the weight"


@measure
def stepping(code):
    w = leaf(1)
    w.backward()
    optimizer = torch.optim.SGD([w], lr=1)
    run(code, optimizer=optimizer, scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 1))
    return yes(w != 1), yes(optimizer.param_groups[0]["lr"] != 1), yes(w.grad is None)


@measure
def schedulers(name):
    plan = {"CosineAnnealingLR": {"T_max": 10}, "OneCycleLR": {"max_lr": 1, "total_steps": 10}}.get(name, {})
    scheduler = getattr(torch.optim.lr_scheduler, name)(torch.optim.SGD([leaf(1)], lr=1), **plan)
    takes = [1.0] if attempt(scheduler.step) == "raises" else []

    def ending(rates):
        return "rises again" if rates[-1] > min(rates) else "has no end"

    past = attempt(lambda: [scheduler.step(*takes) or scheduler.get_last_lr()[0] for _ in range(15)], ending)
    return "a metric" if takes else "nothing", past


@measure
def clipping(code):
    w = leaf(0, 0)
    w.grad = torch.tensor([3.0, -4.0])
    run(code, params=[w])
    return shown(w.grad), yes((w.grad[0] / w.grad[1]).item() == pytest.approx(-0.75))


@measure
def precisions(code):
    kind = run(code)
    return f"{torch.finfo(kind).max:.2g}", yes(torch.tensor(1e-8).to(kind) == 0), f"{torch.finfo(kind).eps:.2g}"


@measure
def scaling(code):
    w = leaf(1)
    values = {"scaler": torch.amp.GradScaler("cpu"), "loss": w * 1, "optimizer": torch.optim.SGD([w])}
    for earlier in itertools.takewhile(lambda row: row != code, TABLES["scaling"].rows):
        run(earlier, **values)
    before = w.item()
    run(code, **values)
    return "true" if w.grad == 1 else "scaled", "unchanged" if w.item() == before else "updated"


@measure
def seeding(code):
    state = torch.get_rng_state()

    def draw():
        run(code, state=state)
        return torch.rand(1).item(), np.random.rand()

    return [yes(first == second) for first, second in zip(draw(), draw(), strict=True)]


@measure
def determinism(name):
    flags = {
        "cudnn.benchmark": torch.backends.cudnn.benchmark,
        "cudnn.deterministic": torch.backends.cudnn.deterministic,
        "use_deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
    }
    return str(flags[name]), NEEDS_REAL_GPUS


@measure
def ordering(code):
    data = list(range(50))
    distributed = torch_data.DistributedSampler(data, num_replicas=1, rank=0)
    loader = run(code, data=data, weighted=torch_data.WeightedRandomSampler([1] * 50, 50), distributed=distributed)
    first, second = list(loader), list(loader)
    distributed.set_epoch(1)
    return yes(first != data), "yes" if first != second else "after `set_epoch`" if list(loader) != first else "no"


class Indexed(torch_data.Dataset):
    def __getitem__(self, index):
        return index

    def __len__(self):
        return 2


class Streamed(torch_data.IterableDataset):
    def __iter__(self):
        return iter([0, 1])


@measure
def datasets(name):
    kind = next(kind for kind in (Indexed, Streamed) if kind.__base__.__name__ == name)
    methods = ", ".join(f"`{name}`" for name, member in vars(kind).items() if inspect.isfunction(member))
    count = list(torch_data.DataLoader(kind(), num_workers=2)).count(0)
    return methods, attempt(lambda: torch_data.DataLoader(kind(), shuffle=True)), {1: "once", 2: "twice"}[count]


@measure
def subsets(code):
    data = list(range(100))
    first, second = run(code, data=data), run(code, data=data)
    return "shares" if first.dataset is data else "copies", "what you list" if list(first) == list(
        second
    ) else "at random"


@measure
def joining(code):
    return [attempt(lambda size=size: run(code, a=torch.ones(3), b=torch.ones(size)), shape) for size in (3, 1)]


@measure
def products(code):
    matrix, batch = torch.ones(3, 3), torch.ones(2, 3, 3)
    return [
        attempt(lambda a=a, b=b: run(code, a=a, b=b)) for a, b in [(matrix, matrix), (batch, batch), (batch, matrix)]
    ]


@measure
def extremes(code):
    return [shown(run(code, x=torch.tensor([3, 9, 5])))]


@measure
def indexing(code):
    return [shown(run(code, x=torch.tensor([[1, 2], [3, 4]]), i=torch.tensor([1, 0])))]


@measure
def masking(code):
    return [shown(run(code, x=torch.tensor([1, 2, 3]), m=torch.tensor([True, False, True])))]


@measure
def spreads(code):
    return [shown(run(code, x=torch.tensor([1.0, 3.0])))]


@measure
def comparing(code):
    a, b = torch.tensor([0.1 + 0.2, 0.3], dtype=torch.float64)
    return str(bool(run(code, a=a, b=b))), "broadcasts" if run(code, a=torch.ones(2), b=torch.ones(1)) else "False"


@measure
def writing(code):
    x = torch.zeros(1)
    exec(code, {"x": x})
    return yes(x.any()), attempt(lambda: exec(code, {"x": leaf(0)}))


@measure
def activations(code):
    def after_writing(index):
        x = leaf(1) * 1
        y = run(code)(x)
        (x, y)[index].add_(1)
        return attempt(y.backward)

    saved = {("raises", "works"): "its input", ("works", "raises"): "its result"}
    return saved[after_writing(0), after_writing(1)], after_writing(1)


@measure
def softmaxes(code):
    return [shown(run(code, x=torch.tensor([0.0, 200.0])))]


@measure
def dropouts(code):
    net = nn.ModuleDict({"dropout": nn.Dropout()})
    return ["off" if run(code, self=net.train(mode), x=torch.ones(100)).all() else "drops" for mode in (True, False)]


@measure
def norms(code):
    layer, x = run(code), torch.randn(6, 4)
    trained = layer(x)
    mixes = not torch.allclose(trained[:3], layer(x[:3]), atol=1e-5)
    return yes(mixes), yes(not torch.allclose(trained, layer.eval()(x), atol=1e-5))


@measure
def features(code):
    """A batch's dimension is one along which no sample affects another."""
    layer = run(code).eval()

    def call(x):
        result = layer(x)
        return result[0] if isinstance(result, tuple) else result

    inputs = {"last": torch.randn(5, 5, 4), "1": torch.randn(5, 4, 5)}
    ((place, x),) = [(place, x) for place, x in inputs.items() if attempt(lambda x=x: call(x)) == "works"]

    def is_batch(dim):
        changed = x.index_fill(dim, torch.tensor([0]), 9.0)
        changed.select(dim, 0).mul_(torch.randn_like(x.select(dim, 0)))
        first, second = call(x), call(changed)
        keeps_size = first.size(dim) == 5
        return keeps_size and torch.allclose(first.narrow(dim, 1, 4), second.narrow(dim, 1, 4), atol=1e-6)

    batches = [str(dim) for dim in range(3) if x.size(dim) == 5 and is_batch(dim)]
    return place, "any other" if len(batches) == 2 else batches[0]


@measure
def attention(name):
    x, mask = torch.randn(2, 8), torch.tensor([[False, True]])
    layer = nn.MultiheadAttention(8, 1, dropout=1.0).eval()

    def call(keys, dropout=0.0, **options):
        if name == "nn.MultiheadAttention":
            return layer(x[:1], keys, keys, **options)[0]
        return run(name)(x[:1], keys, keys, dropout_p=dropout, **options)

    meaning = {"ignore": x[:1], "attend": x[1:]}
    (found,) = [
        word for word, keys in meaning.items() if torch.allclose(call(x, attn_mask=mask), call(keys), atol=1e-6)
    ]
    return found, "off" if call(x, dropout=1.0).any() else "drops"


@measure
def encoding(code):
    result = run(code, ids=torch.tensor([0, 2]))
    return shape(result), dtype(result)


@measure
def scales(code):
    return [shape(run(code, x=torch.ones(1, 4, 5, 5)))]


@measure
def corners(option):
    return [shown(run(f"F.affine_grid(torch.eye(2, 3)[None], (1, 1, 2, 2), {option})")[0, 0, :, 0])]


@measure
def classifying(name):
    """Which arguments give the negative log-likelihood of class 1?"""
    logits = torch.tensor([[0.3, 1.7]])
    probabilities = logits.sigmoid() if "BCE" in name else logits.softmax(1)
    expected = (
        -(1 - probabilities[0, 0]).log() - probabilities[0, 1].log() if "BCE" in name else -probabilities[0, 1].log()
    )
    inputs = {"logits": logits, "log-probabilities": probabilities.log(), "probabilities": probabilities}
    targets = {"indices": torch.tensor([1]), "probabilities": torch.tensor([[0.0, 1.0]])}

    def fits(given, target):
        loss = getattr(nn, name)(reduction="sum")
        return (
            attempt(lambda: loss(inputs[given], targets[target]), lambda found: yes(expected.isclose(found))) == "yes"
        )

    given = next(given for given in inputs if any(fits(given, target) for target in targets))
    return given, " or ".join(target for target in targets if fits(given, target))


@measure
def regressing(name):
    return [shown(getattr(nn, name)()(torch.tensor(error), torch.tensor(0.0))) for error in (0.5, 10.0)]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("table", "row"), [(name, row) for name, table in TABLES.items() for row in table.rows])
def test_the_row_is_what_torch_does(table, row):
    with isolated():
        measured = MEASURES[table](row)
    stated = TABLES[table].rows[row]
    assert stated == [cell if found is NEEDS_REAL_GPUS else found for cell, found in zip(stated, measured, strict=True)]


def test_every_measure_has_a_table():
    assert set(MEASURES) == set(TABLES)
