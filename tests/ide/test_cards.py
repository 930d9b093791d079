"""Every hover card's example runs against real torch, and so do the claims that its example does not show."""

import contextlib
import doctest

import numpy as np
import pytest
import torch
from torch import nn

from torchwise.ide.cards import cards
from torchwise.runtime.simulated.simulator import simulate

CARDS = {card.title: card for card in cards().values()}


@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
@pytest.mark.parametrize("title", CARDS)
def test_the_example_gives_its_stated_results(title):
    card = CARDS[title]
    test = doctest.DocTestParser().get_doctest(card.example, {"torch": torch, "nn": nn, "np": np}, title, None, 0)
    assert any(example.want for example in test.examples)
    report = []
    with simulate() if card.gpus and not torch.cuda.is_available() else contextlib.nullcontext():
        result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(test, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("name", cards())
def test_the_name_exists_in_torch(name):
    value = torch
    for part in name.split(".")[1:]:
        value = getattr(value, part)
    assert callable(value)


def shares(tensor, array):
    return tensor.data_ptr() == array.ctypes.data


def test_claims_about_views():
    assert torch.zeros(2, 3, 4).permute(2, 0, 1).view(4, 6).shape == (4, 6)
    with pytest.raises(RuntimeError, match="more than one element"):
        torch.zeros(1, 2).expand(3, -1).add_(1)
    assert torch.zeros(1, 2).expand(3, 2).clone().add_(1).sum() == 6
    assert torch.tensor([1, 2]).repeat(2).tolist() == np.tile([1, 2], 2).tolist()


def test_claims_about_numpy():
    single, double = np.zeros(2, np.float32), np.zeros(2)
    assert shares(torch.Tensor(single), single) and not shares(torch.Tensor(double), double)
    assert torch.Tensor(np.arange(2)).dtype == torch.float32
    assert not shares(torch.tensor(single), single)
    with pytest.raises(ValueError, match="negative"):
        torch.from_numpy(double[::-1])
    with pytest.raises(RuntimeError, match="same dtype"):
        nn.Linear(2, 2)(torch.from_numpy(double))


def test_claims_about_conversions():
    leaf = torch.zeros(2, requires_grad=True)
    assert leaf.to(torch.float32, copy=True) is not leaf
    assert torch.as_tensor(leaf, dtype=torch.float64).grad_fn is not None
    with pytest.raises(ValueError, match="non-leaf"):
        torch.optim.SGD([leaf.to(torch.float64)])


def test_claims_about_modules():
    net, mask = nn.Module(), torch.ones(2)
    old_checkpoint = net.state_dict()
    net.layers = [nn.Linear(2, 2)]
    net.register_buffer("mask", mask)
    assert net.mask is mask and not list(net.parameters())
    net.to(torch.float64)
    assert (net.mask.dtype, mask.dtype, net.layers[0].weight.dtype) == (torch.float64, torch.float32, torch.float32)
    with pytest.raises(RuntimeError, match="Missing key"):
        net.load_state_dict(old_checkpoint)
