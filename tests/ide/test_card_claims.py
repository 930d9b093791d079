"""What the cards say in prose, beyond their examples and tables, checked on real torch."""

import copy
import inspect
import io
import random
import re
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from pytest import raises, warns
from support.torch_state import gpus, isolated
from torch import nn
from torch.utils import data
from torch.utils.data import DataLoader

from torchwise.ide.cards import cards, describe
from torchwise.runtime.simulated.simulator import simulate


@pytest.fixture(autouse=True)
def _isolated():
    with isolated():
        yield


def leaf(*values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def shares(first, second):
    return np.shares_memory(*(x.detach().numpy() if torch.is_tensor(x) else x for x in (first, second)))


def stated_defaults():
    """Each `name=default` in a title, with the Python callable that the title is of."""
    for card in {card.title: card for card in cards().values()}.values():
        first, *rest = card.names[0].split(".")
        target = torch if first == "torch" else None
        for part in rest:
            target = getattr(target, part, None)
        if inspect.isfunction(target) or (inspect.isclass(target) and inspect.isfunction(target.__init__)):
            yield from ((card.title, target, *pair) for pair in re.findall(r"(\w+)=([^,)]+)", card.title))


@pytest.mark.parametrize(("title", "target", "name", "default"), list(stated_defaults()))
def test_a_default_in_a_title_is_torchs(title, target, name, default):
    # These take None, or anything, and then behave as the title says.
    acts_so = {("DataLoader", "shuffle"), ("load", "weights_only"), ("LSTM", "batch_first")}
    if (target.__name__, name) not in acts_so:
        function = target.__new__ if target is nn.Parameter else target
        parameters = inspect.signature(function).parameters
        assert parameters[name].default == eval(default)
        before = title[title.index("(") + 1 : title.index(f"{name}=")]
        if "*" not in before and "..." not in before:
            assert [other for other in parameters if other not in ("self", "cls")].index(name) == before.count(",")


def test_views():
    x = torch.zeros(2, 3, 4)
    assert x.permute(2, 0, 1).view(4, 6).shape == (4, 6)
    assert all(shares(x, y) for y in (x.transpose(0, 1), x.permute(2, 0, 1), x.squeeze(), x.unsqueeze(0)))
    assert all(shares(x, part) for part in (*x.split(1), *x.chunk(2)))
    assert nn.Flatten()(x).shape == (2, 12) and x[:, None].shape == x.unsqueeze(1).shape
    raises(TypeError, lambda: x.transpose(2, 1, 0))
    raises(RuntimeError, lambda: x.expand(4, 3, 4))
    raises(RuntimeError, lambda: torch.zeros(1, 2).expand(3, -1).add_(1)).match("more than one element")
    assert torch.zeros(1, 2).expand(3, 2).clone().add_(1).sum() == 6
    pair = torch.tensor([1, 2])
    assert pair.repeat(2).tolist() == np.tile([1, 2], 2).tolist()
    assert pair.repeat_interleave(2).tolist() == np.repeat([1, 2], 2).tolist()
    assert len(np.split(np.zeros(6), 2)) == 2
    raises(RuntimeError, lambda: (leaf(1, 2) * 1).split(1)[0].add_(1))


def test_the_diagrams():
    x = torch.arange(6).view(2, 3)
    for label, tensor in (("x (2, 3)", x), ("x.t()", x.t())):
        drawn = "|".join(" ".join("abcdef"[item] for item in row) for row in tensor)
        assert re.search(f"{re.escape(label)} +{re.escape(drawn)} ", cards()["torch.Tensor.view"].diagram)
    pair = torch.zeros(2)
    assert f"strides {pair.expand(3, 2).stride()}" in cards()["torch.Tensor.expand"].diagram
    assert f"strides {pair.repeat(3, 1).stride()}" in cards()["torch.Tensor.repeat"].diagram


def test_resizing():
    assert torch.arange(4).view(2, 2).t().resize_(4).tolist() == [0, 1, 2, 3]
    raises(RuntimeError, lambda: leaf(1, 2).resize_(1))
    x = torch.zeros(4)
    x.data.resize_(2)
    assert x.shape == (4,)


def test_creation():
    double = np.zeros(2)
    assert torch.Tensor(np.arange(2)).dtype == torch.float32
    raises(ValueError, lambda: torch.from_numpy(double[::-1])).match("negative")
    raises(RuntimeError, lambda: nn.Linear(2, 2)(torch.from_numpy(double))).match("same dtype")
    assert torch.as_tensor(leaf(1), dtype=torch.float64).grad_fn is not None
    raises(NotImplementedError, lambda: torch.rand_like(torch.tensor([1])))
    assert not torch.zeros_like(leaf(1)).requires_grad
    raises(TypeError, torch.ones(1).bfloat16().numpy)
    assert [type(torch.tensor(value).item()) for value in (1.0, 1, True)] == [float, int, bool]
    labels, halves, x = torch.tensor([1]), torch.ones(1).half(), leaf(1)
    assert labels.long() is labels and halves.half() is halves and x.cpu() is x
    assert shares(x, x.numpy(force=True)) and not shares(x, x.detach().to("cpu", copy=True))
    assert x.to(torch.float32, copy=True) is not x


def test_devices():
    assert torch.device("cuda:99").index == 99
    assert "CUDA_VISIBLE_DEVICES" in torch.cuda.set_device.__doc__
    with gpus(1):
        x = torch.ones(1, device="cuda")
        assert x.cuda() is x and not shares(x.cpu(), x.cpu())
        with torch.device("cuda"):
            net = nn.Linear(1, 1)
        net.load_state_dict(nn.Linear(1, 1).double().state_dict())
        assert net.weight.is_cuda and net.weight.dtype == torch.float32 and not torch.ones(1).is_cuda
        raises(TypeError, lambda: torch.set_rng_state(torch.get_rng_state().to("meta")))
        with torch.autocast("cuda"):
            assert nn.Linear(1, 1)(torch.ones(1)).dtype == torch.float32
            raises(RuntimeError, lambda: nn.BCELoss()(x, x)).match("unsafe to autocast")
        torch.save(x, "x.pt")
    with simulate(gpus=0):
        raises(RuntimeError, lambda: torch.load("x.pt")).match("CUDA device")


def test_a_fixed_device_under_data_parallel():
    class Fixed(nn.Module):
        def forward(self, x):
            return x + torch.ones(1, device="cuda:0")

    with simulate(gpus=2):
        raises(RuntimeError, nn.DataParallel(Fixed()), torch.ones(4, 1)).match("same device")


def test_distributed_layers():
    x = torch.randn(4, 2)
    assert torch.allclose(nn.SyncBatchNorm(2)(x), nn.BatchNorm1d(2)(x))
    raises(ValueError, nn.parallel.DistributedDataParallel, nn.Linear(2, 2)).match("init_process_group")
    dist.init_process_group("gloo")

    def train(**options):
        net = nn.Linear(2, 2)
        net.unused = nn.Linear(2, 2)
        model = nn.parallel.DistributedDataParallel(net, **options)
        for _ in range(2):
            model(x).sum().backward()
        return net

    raises(RuntimeError, train).match("Expected to have finished reduction")
    assert train(find_unused_parameters=True).unused.weight.grad is None


def test_autograd():
    assert not leaf(1).clone().is_leaf and not torch.ones(2, 3).t().clone().is_contiguous()
    x = leaf(3)
    loss = x * x
    x.detach().zero_()
    raises(RuntimeError, loss.backward).match("inplace")
    raises(RuntimeError, lambda: x.copy_(torch.ones(1))).match("leaf")
    raises(RuntimeError, (leaf(1, 2) * 1).backward).match("scalar outputs")
    raises(RuntimeError, (x * 1).sum().backward, torch.ones(1)).match("Mismatch in shape")
    raises(RuntimeError, (x * 1).requires_grad_, False).match("leaf")
    raises(RuntimeError, torch.autograd.grad, x * 1, leaf(1)).match("not have been used")
    assert torch.autograd.grad(x * 1, leaf(1), allow_unused=True) == (None,)
    assert torch.autograd.grad(x * x, x, create_graph=True)[0].requires_grad
    assert shares(x, torch.autograd.Variable(x))
    warns(UserWarning, lambda: torch.autograd.Variable(x, volatile=True))
    torch.set_grad_enabled(False)
    assert not (x * 1).requires_grad


def test_inference_tensors():
    with torch.inference_mode():
        made = torch.ones(1)
    raises(RuntimeError, made.add_, 1)
    assert (made.clone() * leaf(1)).requires_grad


def test_a_function_with_too_few_gradients():
    class Short(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, scale: x * scale)
        backward = staticmethod(lambda ctx, grad: grad)

    raises(RuntimeError, Short.apply(leaf(1), 2).backward).match("incorrect number of gradients")


def test_what_a_module_holds():
    net, mask = nn.Module(), torch.ones(2)
    old_checkpoint = net.state_dict()
    net.layers = [nn.Linear(2, 2)]
    net.register_buffer("mask", mask)
    assert net.mask is mask and not list(net.parameters())
    net.to(torch.float64)
    assert (net.mask.dtype, mask.dtype, net.layers[0].weight.dtype) == (torch.float64, torch.float32, torch.float32)
    raises(RuntimeError, net.load_state_dict, old_checkpoint).match("Missing key")
    source = leaf(1)
    nn.Parameter(source).backward()
    assert source.grad is None and shares(source, nn.Parameter(source))
    for key in ("eval", "type", "a.b", 1):
        raises((KeyError, TypeError), nn.ModuleDict, {key: nn.ReLU()})
    assert list(nn.ModuleDict({"z": nn.Linear(1, 1), "a": nn.PReLU()}).state_dict()) == [
        "z.weight",
        "z.bias",
        "a.weight",
    ]
    layer = nn.Linear(1, 1)
    assert len(list(nn.Sequential(layer, layer).modules())) == 2
    assert sum(len(list(module.parameters())) for module in nn.Sequential(layer).modules()) == 4


def test_children_lose_the_steps_between_them():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.fc = nn.Conv2d(1, 2, 1), nn.Linear(18, 4)

        def forward(self, x):
            return self.fc(self.conv(x).flatten(1))

    net, x = Net(), torch.ones(1, 1, 3, 3)
    raises(RuntimeError, nn.Sequential(*net.children()), x).match("cannot be multiplied")
    net.fc = nn.Identity()
    assert net(x).shape == (1, 18)


def test_freezing():
    net, x = nn.Linear(1, 1), leaf(1)
    net.requires_grad = False
    assert net.weight.requires_grad
    before = copy.deepcopy(net.requires_grad_(False).train().state_dict())
    net(x).backward()
    torch.optim.SGD(net.parameters(), lr=1, momentum=0.9, weight_decay=0.5).step()
    assert x.grad is not None and net.weight == before["weight"]
    norm = nn.BatchNorm1d(1, momentum=0)
    assert norm(torch.tensor([[4.0], [6.0]])).mean().abs() < 1e-5 and norm.running_mean == 0
    raises(ValueError, norm, torch.ones(1, 1)).match("more than 1 value")


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_hooks():
    net, outputs = nn.Sequential(nn.Linear(1, 1), nn.ReLU(inplace=True)), []
    nn.init.constant_(net[0].bias, -9)
    handles = [net[0].register_forward_hook(lambda module, args, output: outputs.append(output)) for _ in range(2)]
    handles[0].remove()
    handles[0].remove()
    net[0].forward(leaf(0))
    net(leaf(0))
    assert outputs == [0] and outputs[0].requires_grad
    net[0].register_full_backward_hook(lambda *_: None)
    raises(RuntimeError, net, leaf(0)).match("inplace")
    net = nn.Identity()
    net.register_forward_pre_hook(lambda module, args, kwargs: outputs.append(kwargs), with_kwargs=True)
    net(input=1)
    assert outputs[-1] == {"input": 1}


def test_a_whole_model_needs_its_class():
    file = io.BytesIO()
    torch.save(nn.Linear(1, 1), file)
    assert b"torch.nn.modules.linear" in file.getvalue()


def test_optimizers():
    raises(TypeError, torch.optim.SGD, leaf(1)).match("iterable")
    net = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    optimizer = torch.optim.Adam(net.parameters())
    loss = net(torch.ones(1))
    loss.backward(retain_graph=True)
    optimizer.step()
    raises(RuntimeError, loss.backward).match("inplace")
    assert {"exp_avg", "exp_avg_sq", "step"} == set(optimizer.state[net[0].weight])
    before = net[0].weight.item()
    optimizer.zero_grad()
    optimizer.step()
    assert net[0].weight.item() == before


def test_clipping():
    trained, stale = leaf(0), leaf(0)
    trained.grad, stale.grad = torch.tensor([1.0]), torch.tensor([100.0])
    nn.utils.clip_grad_norm_([trained, stale], 1)
    assert trained.grad < 0.011
    stale.grad = torch.tensor([torch.nan])
    nn.utils.clip_grad_value_([stale], 1)
    assert stale.grad.isnan() and stale.grad.clamp(0, 1).isnan()


def test_scaling():
    w, scaler = leaf(0), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD([w], lr=1)
    scaler.scale(w).backward()
    nn.utils.clip_grad_norm_([w], 1)
    scaler.step(optimizer)
    assert w.item() == pytest.approx(-1 / 65536)
    raises(RuntimeError, scaler.step, optimizer).match("already been called")
    scaler.update()
    scaler.unscale_(optimizer)
    raises(RuntimeError, scaler.unscale_, optimizer).match("already been called")
    warns(FutureWarning, torch.cuda.amp.autocast, False)


def test_seeding():
    with mock.patch.object(torch.cuda, "manual_seed_all") as seed_gpus:
        state = random.getstate()
        torch.manual_seed(3)
    seed_gpus.assert_called_once_with(3)
    assert random.getstate() == state
    torch.use_deterministic_algorithms(True)
    raises(RuntimeError, torch.ones(2).put_, torch.tensor([0]), torch.ones(1)).match("deterministic")


class Counting(data.Dataset):
    reads = 0

    def __len__(self):
        return 5

    def __getitem__(self, index):
        self.reads += 1
        return index


def test_loaders():
    dataset = Counting()
    loader = DataLoader(dataset, batch_size=2, num_workers=1)
    assert [len(batch) for batch in loader] == [2, 2, 1] and dataset.reads == 0 and loader.prefetch_factor == 2
    assert len(DataLoader(dataset, batch_size=2, drop_last=True)) == 2
    assert 9 in iter(dataset)
    raises(RuntimeError, data.default_collate, [[1], [1, 2]]).match("equal size")
    raises(TypeError, data.default_collate, [None])
    assert data.default_collate(["a", "b"]) == ["a", "b"]
    array = np.ones(2)
    assert not shares(data.default_collate([array]), array)
    raises(ValueError, lambda: DataLoader(dataset, shuffle=True, sampler=data.WeightedRandomSampler([1], 1)))
    raises(ValueError, lambda: DataLoader(data.ChainDataset([]), sampler=[0]))
    assert sum(len(list(data.DistributedSampler(dataset, 2, rank))) for rank in (0, 1)) == 6


def test_operations():
    x = torch.tensor([[1.0, 2], [3, 4]])
    raises(RuntimeError, torch.cat, [x.sum(), x.sum()]).match("zero-dimensional")
    raises(RuntimeError, torch.matmul, x, x.double())
    assert (x * x.double()).dtype == torch.float64
    raises(RuntimeError, torch.bmm, x[None], torch.stack([x, x]))
    assert torch.max(x, x.T).tolist() == [[1, 3], [3, 4]] and torch.ones(3).argmax() == 0
    raises(TypeError, lambda: x.topk(1, dim=None))
    raises(RuntimeError, x.topk, 3)
    raises(RuntimeError, x.gather, 1, torch.tensor([1, 0]))
    assert torch.take_along_dim(x, torch.tensor([[1]]), 1).tolist() == [[2], [4]]
    raises(RuntimeError, x.masked_fill, x.byte(), 0).match("boolean")
    raises(RuntimeError, x.half().masked_fill, x > 0, -1e9).match("overflow")
    assert x.half().masked_fill(x > 0, torch.finfo(torch.float16).min).softmax(1).isfinite().all()
    zero = leaf(0)
    torch.where(zero > 0, zero.clamp(min=1e-12).log(), 0).backward()
    assert zero.grad == 0 and isinstance(torch.where(x > 0), tuple)
    assert torch.tensor([0, 5]).nonzero().squeeze().dim() == 0
    raises(AssertionError, torch.testing.assert_close, torch.ones(3, 1), torch.ones(3))
    raises(RuntimeError, torch.ones(1).add_, torch.ones(2))
    raises(RuntimeError, torch.tensor([1]).add_, 0.5)
    w = leaf(1)
    (w * 1).add_(1).mul_(2).relu_().backward()
    assert w.grad == 2


@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_layers():
    x = torch.randn(2, 3, 4)
    assert torch.equal(F.softmax(x), x.softmax(0)) and torch.sigmoid(torch.tensor(16.0)) < 1
    raises(RuntimeError, F.relu(leaf(1) * 1, inplace=True).add_(1).backward)
    assert nn.Conv1d(3, 8, 1)(x[0]).shape == (8, 4)
    raises(ValueError, lambda: nn.Conv2d(1, 1, 3, stride=2, padding="same"))
    for size, kernel, stride, padding in [(8, 3, 2, 1), (9, 4, 3, 0)]:
        image = torch.ones(1, 1, size, size)
        down = nn.Conv2d(1, 1, kernel, stride, padding)(image)
        assert down.size(3) == (size + 2 * padding - kernel) // stride + 1
        up = nn.ConvTranspose2d(1, 1, kernel, stride, padding, output_padding=1)
        assert up(image).size(3) == (size - 1) * stride - 2 * padding + kernel + 1
        assert up(down, output_size=image.shape).shape == image.shape
    raises(IndexError, nn.Embedding(5, 8), torch.tensor([-1]))
    assert F.pad(x, (-1, 0)).shape == (2, 3, 3) and not shares(x, F.pad(x, (0, 0))) and not shares(x, F.pad(x, (-1, 0)))
    assert F.interpolate(x[None], size=(5, 7)).shape == (1, 2, 5, 7)
    assert F.pixel_shuffle(torch.ones(1, 18, 2, 2), 3).shape == (1, 2, 6, 6)


def test_attention():
    x, layer = torch.randn(3, 1, 4), nn.TransformerEncoderLayer(4, 2).eval()
    assert torch.allclose(layer(x.flip(0)), layer(x).flip(0), atol=1e-5)
    masked = layer(x, src_key_padding_mask=torch.tensor([[False, False, True]]))
    assert torch.allclose(masked[:2], layer(x[:2]), atol=1e-5)
    values = torch.tensor([[0.0], [1.0]])
    assert (
        0 < F.scaled_dot_product_attention(torch.ones(1, 1), torch.ones(2, 1), values, torch.tensor([[1.0, 0.0]])) < 1
    )


def test_grids():
    image = torch.arange(12.0).view(1, 1, 3, 4)
    warns(UserWarning, F.affine_grid, torch.eye(2, 3)[None], image.shape)
    grid = F.affine_grid(2 * torch.eye(2, 3)[None], (1, 1, 4, 4), align_corners=False)
    assert F.grid_sample(torch.ones(1, 1, 4, 4), grid, align_corners=False).sum() == 4
    point = 2 * torch.tensor([[[[3.0, 1.0]]]]) / (torch.tensor([4, 3]) - 1) - 1
    assert F.grid_sample(image, point, align_corners=True) == image[0, 0, 1, 3]


def test_losses():
    logits, labels = torch.randn(2, 3), torch.tensor([1, -100])
    assert F.cross_entropy(logits, labels) == F.nll_loss(logits[:1].log_softmax(1), labels[:1])
    raises(RuntimeError, F.cross_entropy, logits, labels.float())
    assert F.cross_entropy(torch.ones(2, 5, 3).transpose(1, 2), torch.zeros(2, 5).long()) > 0
    pair = logits.log_softmax(1), torch.full((2, 3), 1 / 3)
    with warns(UserWarning, match="batchmean"):
        assert torch.isclose(F.kl_div(*pair) * 3, F.kl_div(*pair, reduction="batchmean"))
    raises(RuntimeError, nn.BCEWithLogitsLoss(), logits, logits.long())
    raises(RuntimeError, nn.BCELoss(), torch.tensor(1.5), torch.tensor(1.0))
    for loss in (F.mse_loss, F.l1_loss):
        warns(UserWarning, loss, torch.ones(2, 1), torch.ones(2))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("torch.Tensor.cuda", "a bare `x.cuda()` does nothing"),
        ("torch.cuda.set_device", "CUDA_VISIBLE_DEVICES"),
        ("torch.nn.BatchNorm2d", "even if the layer is frozen"),
        ("torch.optim.Optimizer.zero_grad", "outside the optimizer"),
        ("torch.autocast", "saves time and memory"),
        ("torch.nn.utils.clip_grad_norm_", "by one factor"),
        ("torch.backends.cudnn.benchmark", "each new input shape"),
        ("torch.from_numpy", "Later writes"),
        ("torch.nn.Module.children", "loses the steps"),
        ("torch.nn.Module.register_forward_hook", "hook(module, args, output)"),
        ("torch.Tensor.register_hook", "Hooks stack"),
        ("torch.utils.data.DataLoader", "come back transposed"),
        ("torch.utils.data.DataLoader", "0 to debug"),
        ("torch.bmm", "Expected size for first two dimensions"),
        ("torch.nn.PixelShuffle", "square of `r`"),
        ("torch.Tensor.expand", "No other dimension can grow"),
        ("torch.cat", "Sizes of tensors must match"),
        ("torch.Tensor.item", "cannot be converted to Scalar"),
        ("torch.Tensor.squeeze", "any other size is left as it is"),
        ("torch.nn.functional.affine_grid", "maps output to input"),
        ("torch.set_rng_state", "continues its sequence"),
        ("inplace_abn.InPlaceABNSync", "stalls on several GPUs"),
    ],
)
def test_pitfalls_that_a_hover_must_cover(name, words):
    assert words in describe(name)
