"""What CUDA allows and refuses, as one list that both back ends must pass.

The GPU half is `pytest -m gpu tests/runtime/test_conformance.py`. A failure there means that the expectation, and
with it the simulator, is wrong.
"""

# ruff: noqa: E501

import contextlib
import copy
import io
import pickle
import re
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import nn

from torchwise.runtime.failures import Judge
from torchwise.runtime.patches import Patches
from torchwise.runtime.simulated.simulator import simulate
from torchwise.runtime.watch import Watch

pytestmark = pytest.mark.filterwarnings("ignore")

SAME = "same device"

# c(...) is a CPU tensor, g(...) one on cuda:0 and h(...) one on cuda:1. i(...) is CPU indices.
ILLEGAL = [
    ("g(3) + c(3)", "found at least two devices, cuda:0 and cpu"),
    ("c(3) * g(3)", "found at least two devices, cuda:0 and cpu"),
    ("g(3) + c(1)", SAME),
    ("c(3) + g()", SAME),
    ("c().add_(g())", SAME),
    ("g(3) < c(3)", SAME),
    ("(g(3) > 0) & (c(3) > 0)", SAME),
    ("torch.maximum(g(3), c(3))", SAME),
    ("torch.add(g(3), g(3), out=c(3))", SAME),
    ("torch.addcmul(c(), g(3), g(3))", "CPU Scalar support|same device"),
    ("g(2, 2) @ c(2, 2)", SAME),
    ("torch.bmm(g(1, 2, 2), c(1, 2, 2))", SAME),
    ("torch.dot(g(2), c(2))", SAME),
    ("torch.einsum('ij,jk->ik', g(2, 2), c(2, 2))", SAME),
    ("torch.cat([g(2), c(2)])", SAME),
    ("torch.stack([g(), c()])", SAME),
    ("torch.meshgrid(g(2), c(2), indexing='ij')", SAME),
    ("torch.cartesian_prod(g(2), c(2))", SAME),
    ("torch.block_diag(g(2), c())", SAME),
    ("torch.sparse.mm(c(2, 2).to_sparse(), g(2, 2))", SAME),
    ("g(3).gather(0, i(0))", SAME),
    ("g(3).scatter(0, i(0), g(1))", SAME),
    ("g(3).index_select(0, i(0))", SAME),
    ("g(3).index_add(0, i(0), g(1))", SAME),
    ("g(3).clamp(min=c(3))", SAME),
    ("torch.equal(g(3), c(3))", SAME),
    ("torch.where(c(3) > 0, g(3), g(3))", SAME),
    ("g(3).masked_fill(c(3) > 0, 0)", "expected self and mask to be on the same device"),
    ("c(3)[i(0).cuda()]", "indices should be either on cpu"),
    ("c(3)[g(3) > 0]", "indices should be either on cpu"),
    ("x = g(3); x[i(0, 1)] = c(2)", SAME),
    ("nn.Linear(2, 2).cuda()(c(1, 2))", SAME),
    ("nn.Linear(2, 2)(g(1, 2))", SAME),
    ("nn.Embedding(3, 2).cuda()(i(0))", SAME),
    ("nn.Conv2d(1, 1, 1)(g(1, 1, 2, 2))", r"Input type \(torch.cuda.FloatTensor\) and weight type \(torch.Float"),
    ("nn.Conv2d(1, 1, 1).cuda()(c(1, 1, 2, 2))", "should be the same|same device"),
    ("nn.LayerNorm(2)(g(1, 2))", SAME),
    ("nn.BatchNorm1d(2)(g(3, 2))", SAME),
    ("nn.LSTM(2, 2).cuda()(g(1, 1, 2), (c(1, 1, 2), c(1, 1, 2)))", "Input and hidden tensors are not at the same"),
    ("nn.GRU(2, 2)(g(1, 1, 2))", "Input and parameter tensors are not at the same"),
    ("F.cross_entropy(g(1, 3), i(0))", SAME),
    ("F.cross_entropy(g(1, 3), i(0).cuda(), weight=c(3))", SAME),
    ("F.mse_loss(g(3), c(3))", SAME),
    ("F.binary_cross_entropy(g(3), c(3))", SAME),
    ("F.binary_cross_entropy_with_logits(g(3), c(3))", SAME),
    ("F.scaled_dot_product_attention(*[g(1, 1, 2, 8)] * 3, attn_mask=c(2, 2))", "device"),
    ("nn.utils.rnn.pack_padded_sequence(g(2, 1, 2), i(2).cuda())", "should be a 1D CPU int64 tensor"),
    ("torch._foreach_add_([g(2)], [c(2)])", SAME),
    ("g(3).numpy()", "can't convert cuda:0 device type tensor to numpy"),
    ("np.asarray(g(3))", "can't convert cuda:0 device type tensor to numpy"),
    ("np.mean([g(), g()])", "can't convert cuda:0 device type tensor to numpy"),
    ("g(3).pin_memory()", "only dense CPU tensors can be pinned"),
    ("g(3).grad = c(3)", "gradient|grad has data"),
    ("(g(3).requires_grad_() * 2).backward(c(3))", "expected device cuda:0 but got cpu"),
    ("torch.rand(2, device='cuda', generator=torch.Generator())", "Expected a 'cuda' device type for generator"),
    ("g(2).normal_(generator=torch.Generator())", "Expected a 'cuda' device type for generator"),
    ("torch.rand(2, generator=torch.Generator('cuda'))", "Expected a 'cpu' device type for generator"),
    ("x = c(3); x.cuda(); x + g(3)", SAME),
    ("m = nn.Module(); m.t = c(2); m.cuda(); m.t + g(2)", SAME),
    ("torch.zeros(i(3).cuda()[0]) + g(3)", SAME),
    ("torch.tensor([g(), g()]) + g(2)", SAME),
    ("torch.from_numpy(np.ones(2)) + g(2)", SAME),
    ("torch.FloatTensor([1, 2]) + g(2)", SAME),
    ("with torch.inference_mode(): nn.Linear(2, 2).cuda()(c(1, 2))", SAME),
    ("with torch.no_grad(): g(3) - c(3)", SAME),
    ("x = g(2).requires_grad_(); x.register_hook(lambda grad: grad * c(2)); x.sum().backward()", SAME),
    ("torch.utils.checkpoint.checkpoint(lambda x: x + c(2), g(2).requires_grad_(), use_reentrant=True)", SAME),
    ("m = nn.Linear(2, 2); o = adam(m, c(1, 2)); m.cuda(); m(g(1, 2)).sum().backward(); o.step()", SAME),
    ("g(3) // c(3)", SAME),
    ("F.mse_loss(g(), c())", SAME),
    ("torch.sparse_coo_tensor(i(0)[None], g(1), (2,))", SAME),
    ("g(2).new(c(2))", "expected TensorOptions"),
    ("g(3) + h(3)", "cuda:0 and cuda:1"),
    ("g(3) + h()", SAME),
    ("nn.Linear(2, 2).cuda()(h(1, 2))", SAME),
    ("h(3)[i(0).cuda()]", "indices should be either on cpu"),
    ("h(); nn.DataParallel(Adds(g(2)), [0, 1])(g(4, 2))", SAME),
]

# Errors for which there need be no verdict of a mismatch.
REFUSED = [
    ("nn.GRU(2, 2).cuda().eval()(g(3, 1, 2))[0].sum().backward()", "can only be called in training mode"),
    ("m = nn.LSTM(2, 2).cuda().eval(); y = m(g(3, 1, 2))[1][1]; m.train(); y.sum().backward()", "training mode"),
    ("nn.GRU(2, 4, 2).cuda()(g(3, 5, 2), g(5, 2, 4).transpose(0, 1))", "rnn: hx is not contiguous"),
    ("nn.LSTM(2, 4, 2).cuda()(g(3, 5, 2), (g(2, 5, 4), g(2, 1, 4).expand(2, 5, 4)))", "rnn: cx is not contiguous"),
    ("i(1, 2)[None].cuda() @ i(1, 2)[:, None].cuda()", "not implemented for 'Long'"),
    ("torch.set_rng_state(torch.get_rng_state().cuda())", "must be a torch.ByteTensor"),
    ("torch.cuda.set_rng_state(torch.cuda.get_rng_state().cuda())", "must be a torch.ByteTensor"),
    ("torch.cuda.set_device(torch.device('cuda'))", "with a specified index"),
    ("torch.cuda.FloatTensor(c(3))", "expected TensorOptions"),
    ("c(2).set_(g(2))", "storage on different device"),
    ("g(3).apply_(abs)", "only implemented on CPU"),
]

# The last statement's value is on the device named, or equal to the value given.
LEGAL = [
    ("g(3) + c()", "cuda:0"),
    ("c() * g(3)", "cuda:0"),
    ("g() + c()", "cuda:0"),
    ("g(3).add_(c())", "cuda:0"),
    ("g(3) > c()", "cuda:0"),
    ("2 ** g(3) - 1", "cuda:0"),
    ("torch.addcmul(g(3), g(3), c())", "cuda:0"),
    ("torch.where(g(3) > 0, g(3), c())", "cuda:0"),
    ("torch.where(g(3) > 0, 1.0, 0.0)", "cuda:0"),
    ("g(3).masked_fill(g(3) > 0, c())", "cuda:0"),
    ("g(3)[i(0, 1)]", "cuda:0"),
    ("g(3)[c(3) > 0]", "cuda:0"),
    ("g(3)[[0, 1]]", "cuda:0"),
    ("g(3)[np.array([0, 1])]", "cuda:0"),
    ("c(3)[i(1).cuda()[0]]", "cpu"),
    ("c(3)[: i(1).cuda()[0]]", "cpu"),
    ("x = g(3); x[i(0, 1)] = g(2); x", "cuda:0"),
    ("x = g(3); x[i(0, 1)] = 1.0; x", "cuda:0"),
    ("x = g(3); x[x > 0] = c(); x", "cuda:0"),
    ("x = c(3); x[i(0).cuda()] = 1.0; x", "cpu"),
    ("x = c(3); x[g(3) > 0] = c(); x", "cpu"),
    ("x = c(3); x[i(0, 1)] = g(); x", "cpu"),
    ("g(3).clamp(0, c())", "cuda:0"),
    ("g(3) // c()", "cuda:0"),
    ("torch.Tensor(g(3))", "cuda:0"),
    ("g(2).new(i(2)[0], 3)", "cuda:0"),
    ("with torch.autocast('cuda'): x = nn.GRU(2, 4).cuda()(g(3, 5, 2), g(1, 1, 4).expand(1, 5, 4))[0]\nx", "cuda:0"),
    ("torch.cuda.FloatTensor(g(3))", "cuda:0"),
    ("m = nn.GRU(2, 2).cuda(); y = m(g(3, 1, 2))[0]; m.eval(); y.sum().backward(); m.bias_hh_l0.grad", "cuda:0"),
    ("m = nn.GRU(2, 2).cuda().eval()\nwith without_cudnn(): y = m(g(3, 1, 2))[0]\ny.sum().backward(); y", "cuda:0"),
    ("with torch.autocast('cuda'): x = torch.einsum('ij->ji', g(2, 2))\nx", "cuda:0"),
    ("x = g(3); x[:2] = c(2); x", "cuda:0"),
    ("x = c(3); x[:2] = g(2); x", "cpu"),
    ("x = c(3); x[0] = g(); x", "cpu"),
    ("c(3).copy_(g(3))", "cpu"),
    ("g(3).copy_(c(3))", "cuda:0"),
    ("g(3).fill_(c())", "cuda:0"),
    ("c(4).view_as(g(2, 2))", "cpu"),
    ("c(1).expand_as(g(3))", "cpu"),
    ("F.ctc_loss(g(4, 1, 3).log_softmax(2), i(1, 2)[None], i(4), i(2))", "cuda:0"),
    ("nn.utils.rnn.pack_padded_sequence(g(2, 1, 2), i(2)).batch_sizes", "cpu"),
    ("r = nn.utils.rnn; r.pad_packed_sequence(r.pack_padded_sequence(g(2, 1, 2), [2]))[1]", "cpu"),
    ("nn.LSTM(2, 2).cuda()(nn.utils.rnn.pack_sequence([g(1, 2), g(2, 2)], False))[0].data", "cuda:0"),
    ("nn.TransformerEncoderLayer(4, 2, 4).cuda()(g(3, 1, 4))", "cuda:0"),
    ("torch.distributions.Normal(g(2), 1.0).rsample()", "cuda:0"),
    ("torch.distributions.Categorical(logits=g(2, 3)).sample()", "cuda:0"),
    ("torch.zeros(2, device=0)", "cuda:0"),
    ("torch.zeros_like(g(2))", "cuda:0"),
    ("torch.zeros_like(g(2), device='cpu')", "cpu"),
    ("g(2).new_zeros(3)", "cuda:0"),
    ("g(2).new(3)", "cuda:0"),
    ("g(2).new([1.0])", "cuda:0"),
    ("g(2).new_tensor([1.0])", "cuda:0"),
    ("g(2).new_tensor(c(2))", "cuda:0"),
    ("torch.tensor(g(2))", "cuda:0"),
    ("torch.tensor([1.0], device='cuda', requires_grad=True)", "cuda:0"),
    ("torch.as_tensor(g(2))", "cuda:0"),
    ("torch.as_tensor(c(2), device='cuda')", "cuda:0"),
    ("a = np.zeros(2); torch.as_tensor(a, device='cuda').add_(1); a.sum()", 0),
    ("torch.arange(i(3).cuda()[0])", "cpu"),
    ("torch.sparse_coo_tensor(i(0)[None].cuda(), g(1), (2,)).to_dense()", "cuda:0"),
    ("torch.sparse.mm(c(2, 2).to_sparse().cuda(), g(2, 2))", "cuda:0"),
    ("c(2).to(g(1))", "cuda:0"),
    ("c(2).to(0)", "cuda:0"),
    ("c(2).to('cuda', torch.half, True, True).dtype", torch.half),
    ("g(2).to(torch.half)", "cuda:0"),
    ("c(2).type_as(g(1))", "cuda:0"),
    ("c(2).type(torch.cuda.LongTensor).type()", "torch.cuda.LongTensor"),
    ("g(2).type(torch.LongTensor)", "cpu"),
    ("torch.cuda.FloatTensor([1, 2])", "cuda:0"),
    ("isinstance(g(2), torch.cuda.FloatTensor), isinstance(c(2), torch.cuda.FloatTensor)", (True, False)),
    ("x = g(2); x.cuda() is x, x.to('cuda:0') is x, x.cpu() is x", (True, True, False)),
    ("x = torch.zeros(2); x.cuda().add_(1); x.sum().item()", 0),
    ("g(2).is_cuda, g(2).is_cpu, g(2).get_device(), c(2).get_device()", (True, False, 0, -1)),
    ("str(g(2).untyped_storage().device), str(c(2).untyped_storage().device)", ("cuda:0", "cpu")),
    ("repr(torch.ones(1, device='cuda'))", "tensor([1.], device='cuda:0')"),
    ("f'{torch.ones((), device=0):.1f}'", "1.0"),
    ("g(2).numpy(force=True).shape, g(2).cpu().numpy().shape, len(g(2).tolist())", ((2,), (2,), 2)),
    ("c(2).pin_memory().is_pinned(), torch.empty(2, pin_memory=True).is_pinned(), c(2).is_pinned()", (True, True, False)),
    ("next(iter(torch.utils.data.DataLoader(c(4), 2, pin_memory=True))).is_pinned()", True),
    ("next(iter(torch.utils.data.DataLoader(g(4), 2, shuffle=True)))", "cuda:0"),
    ("with torch.device('cuda'): x = nn.Linear(2, 2).weight\nx", "cuda:0"),
    ("with torch.device('cuda'): x = torch.tensor([1]) + torch.ones(1, device='cpu').cuda()\nx", "cuda:0"),
    ("nn.Linear(2, 2, device='meta').to_empty(device='cuda').weight", "cuda:0"),
    ("g(2).to('meta')", "meta"),
    ("nn.Linear(2, 2).to(0).weight", "cuda:0"),
    ("nn.Linear(2, 2).to(g(1)).weight", "cuda:0"),
    ("nn.LazyLinear(2).to('cuda')(g(1, 3))", "cuda:0"),
    ("torch.from_dlpack(g(2))", "cuda:0"),
    ("torch.tensor(data=g(2))", "cuda:0"),
    ("m = nn.Linear(2, 2); w = m.weight; m.cuda(); w", "cuda:0"),
    ("copy.deepcopy(nn.BatchNorm1d(2).cuda()).running_mean", "cuda:0"),
    ("pickle.loads(pickle.dumps(g(2)))", "cuda:0"),
    ("reloaded(g(2))", "cuda:0"),
    ("reloaded(g(2), map_location='cpu')", "cpu"),
    ("reloaded(c(2), map_location=torch.device('cuda'))", "cuda:0"),
    ("reloaded(g(2), map_location=lambda storage, _: storage)", "cpu"),
    ("reloaded(c(2), map_location=lambda storage, _: storage.cuda())", "cuda:0"),
    ("m = nn.Linear(2, 2); m.load_state_dict(nn.Linear(2, 2).cuda().state_dict()); m.weight", "cpu"),
    ("x = c(2).requires_grad_(); x.cuda().is_leaf", False),
    ("x = c(2).requires_grad_(); x.cuda().sum().backward(); x.grad", "cpu"),
    ("x = c().requires_grad_(); (x * g(2)).sum().backward(); x.grad", "cpu"),
    ("x = g(2).requires_grad_(); x.cpu().sum().backward(); x.grad", "cuda:0"),
    ("x = g(2).requires_grad_(); x.grad = g(2); x.sum().backward(); x.grad", "cuda:0"),
    ("x = g(2).requires_grad_(); torch.autograd.grad(x[0] ** 2, x, create_graph=True)[0]", "cuda:0"),
    ("x = g(2).requires_grad_(); checkpoint(lambda y: y * torch.ones(2, device=y.device), x).sum().backward(); x.grad", "cuda:0"),
    ("x = g(2).requires_grad_(); seen = []; y = x * 2; y.register_hook(seen.append); y[0].backward(); seen[0]", "cuda:0"),
    ("x = g(2).requires_grad_(); seen = []; y = x * 2; y.grad_fn.register_prehook(seen.extend); y.sum().backward(); seen[0]", "cuda:0"),
    ("x = g(2).requires_grad_(); y = x * 2; y.retain_grad(); y.sum().backward(); y.grad", "cuda:0"),
    ("m = nn.Linear(2, 2).cuda(); seen = []; m.register_full_backward_hook(lambda _, i, o: seen.extend(o)); m(g(1, 2)).sum().backward(); seen[0]", "cuda:0"),
    ("x = g(2).requires_grad_(); Doubles.apply(x)[0].backward(); x.grad", "cuda:0"),
    ("x = g(2).requires_grad_()\nwith torch.autograd.graph.save_on_cpu(True): y = x.exp()\ny.sum().backward(); x.grad", "cuda:0"),
    ("torch.func.vmap(torch.func.grad(lambda x: x.sin().sum()))(g(3, 2))", "cuda:0"),
    ("m = nn.Linear(2, 2).cuda(); adam(m, g(1, 2)).state[m.weight]['exp_avg']", "cuda:0"),
    ("m = nn.Linear(2, 2).cuda(); adam(m, g(1, 2), fused=True).state[m.weight]['step']", "cuda:0"),
    ("m = nn.Linear(2, 2).cuda(); o = adam(m, g(1, 2)); o.load_state_dict(reloaded(o.state_dict(), map_location='cpu')); o.step(); m.weight", "cuda:0"),
    ("m = nn.Linear(2, 2).cuda(); m(g(1, 2)).sum().backward(); nn.utils.clip_grad_norm_(m.parameters(), 1)", "cuda:0"),
    ("m = nn.Linear(2, 2).cuda(); s = torch.amp.GradScaler(); s.scale(m(g(1, 2)).sum()).backward(); s.step(torch.optim.SGD(m.parameters())); s.update(); s.get_scale()", 65536),
    ("with torch.autocast('cuda'): x = nn.Linear(2, 2).cuda()(g(1, 2))\nx.dtype", torch.half),
    ("with torch.autocast('cuda', torch.bfloat16): x = g(2, 2) @ g(2, 2)\nx.dtype", torch.bfloat16),
    ("with torch.autocast('cuda'): x = g(2).half().softmax(0)\nx.dtype", torch.float),
    ("with torch.autocast('cuda'): x = F.mse_loss(g(2).half(), g(2))\nx.dtype", torch.float),
    ("with torch.autocast('cuda'): x = c(2, 2) @ c(2, 2)\nx.dtype", torch.float),
    ("with torch.autocast('cpu'): x = g(2, 2) @ g(2, 2)\nx.dtype", torch.float),
    ("torch.randperm(3, device='cuda', generator=torch.Generator('cuda').manual_seed(0))", "cuda:0"),
    ("isinstance(torch.Generator('cuda'), torch.Generator), isinstance(torch.default_generator, torch.Generator)", (True, True)),
    ("torch.jit.script(padded)(g(2))", "cuda:0"),
    ("torch.jit.script(Pads()).cuda()(g(2))", "cuda:0"),
    ("torch.jit.trace(nn.Linear(2, 2).cuda(), g(1, 2))(g(1, 2))", "cuda:0"),
    ("torch.compile(nn.Linear(2, 2).cuda(), fullgraph=True)(g(1, 2))", "cuda:0"),
    ("list(torch.compile(nn.Linear(2, 2, False)).state_dict())", ["_orig_mod.weight"]),
    ("with torch.cuda.stream(torch.cuda.Stream()): x = g(2)\ntorch.cuda.synchronize(); x", "cuda:0"),
    ("not hasattr(torch, 'accelerator') or torch.accelerator.current_accelerator().type == 'cuda'", True),
    ("out = []; t = threading.Thread(target=lambda: out.append(g(2) + 1)); t.start(); t.join(); out[0]", "cuda:0"),
    ("h(3) + c()", "cuda:1"),
    ("h(3).copy_(g(3))", "cuda:1"),
    ("h()\nwith torch.cuda.device(1): x = c(2).cuda()\nx", "cuda:1"),
    ("x = g(2).requires_grad_(); (x.to(1) * h(2)).sum().backward(); x.grad", "cuda:0"),
    ("h(); m = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).cuda(); nn.DataParallel(m, [0, 1])(c(4, 2)).sum().backward(); m[0].weight.grad", "cuda:0"),
]  # fmt: skip


class Adds(nn.Module):
    def __init__(self, plain):
        super().__init__()
        self.plain = plain

    def forward(self, x):
        return x + self.plain


class Pads(nn.Module):
    def forward(self, x):
        return torch.cat([x, torch.zeros(1, device=x.device), torch.ones(1).to(x.device)])


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * torch.full_like(ctx.saved_tensors[0], 2) + torch.zeros(2, device=grad.device)


def padded(x):
    return torch.cat([x, torch.zeros(1, device=x.device)])


def adam(model, batch, **options):
    optimizer = torch.optim.Adam(model.parameters(), **options)
    model(batch).sum().backward()
    optimizer.step()
    return optimizer


def reloaded(value, **options):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    buffer.seek(0)
    return torch.load(buffer, **options)


def evaluate(source):
    names = {
        **globals(),
        **{"copy": copy, "pickle": pickle, "threading": threading, "np": np, "F": F},
        "c": lambda *shape: torch.rand(shape),
        "g": lambda *shape: torch.rand(shape, device="cuda:0"),
        "h": lambda *shape: torch.rand(shape, device="cuda:1"),
        "without_cudnn": lambda: torch.backends.cudnn.flags(enabled=False),
        "i": lambda *values: torch.tensor(values),
        "checkpoint": lambda f, x: torch.utils.checkpoint.checkpoint(f, x, use_reentrant=False),
    }
    *first, last = re.split(r"(; |\n)", source)
    exec("".join(first).rstrip("; "), names)
    return eval(last, names) if source in dict(LEGAL) else exec(last, names)


@pytest.fixture(params=["simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def failures(request, source):
    """Enters a back end, and yields the list of failures that it reports."""
    with contextlib.ExitStack() as stack:
        if request.param == "simulated":
            yield stack.enter_context(simulate(gpus=2)).failures
            return
        needed = 2 if re.search(r"\bh\(", source) else 1
        if torch.cuda.device_count() < needed:
            pytest.skip(f"needs {needed} GPU(s)")
        found = []
        Watch(Judge(found.append, print)).install(stack.enter_context(Patches()))
        yield found


@pytest.mark.parametrize(("source", "message"), ILLEGAL, ids=[source for source, _ in ILLEGAL])
def test_illegal_mix(failures, source, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        evaluate(source)
    torch.zeros(1)  # settles what was raised under NumPy
    assert failures and {failure.verdict for failure in failures} == {"mismatch"}


@pytest.mark.parametrize(("source", "message"), REFUSED, ids=[source for source, _ in REFUSED])
def test_refused_use(failures, source, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        evaluate(source)


@pytest.mark.parametrize(("source", "expected"), LEGAL, ids=[source for source, _ in LEGAL])
def test_legal_use(failures, source, expected):
    value = evaluate(source)
    assert (str(value.device) if isinstance(value, torch.Tensor) else value) == expected
    assert not failures
