import gc
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

from torchwise.runtime import display, real, requirements
from torchwise.runtime.simulated import autocast
from torchwise.runtime.simulated.simulator import simulate


def train(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 2)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(torch.rand(4, 1, 4, 4).to(device)).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


def test_values_are_those_of_the_cpu():
    with simulate():
        simulated = train("cuda")
    assert simulated == pytest.approx(train("cpu"), rel=1e-6)


def test_torch_is_left_as_it_was():
    owners = (torch, torch.Tensor, torch.cuda, torch.UntypedStorage, torch.autograd.Function)
    train("cpu")
    before = [dict(vars(owner)) for owner in owners]
    with simulate():
        torch.set_default_device("cuda")
        assert torch.ones(1).is_cuda
    for owner, members in zip(owners, before, strict=True):
        assert [name for name, value in members.items() if vars(owner)[name] is not value] == []
    assert torch.ones(1).device.type == "cpu" and "device" not in vars(torch.Tensor)


def test_a_label_outlives_garbage_and_keeps_no_memory_alive():
    with simulate():
        tensor = torch.ones(1).cuda()
        cycle = [tensor.untyped_storage()]
        cycle.append(cycle)
        memory = StorageWeakRef(cycle[0])
        del cycle
        gc.collect()
        assert tensor.is_cuda
        del tensor
        assert memory.expired()
        assert not any(torch.from_numpy(np.ones(1)).is_cuda or not torch.ones(1).cuda().is_cuda for _ in range(600))


def test_a_machine_without_a_gpu(tmp_path):
    with simulate():
        torch.save(torch.ones(1).cuda(), tmp_path / "gpu.pt")
    with simulate(gpus=0):
        assert not torch.cuda.is_available()
        with pytest.raises(RuntimeError, match="No CUDA GPUs are available"):
            torch.ones(1).cuda()
        with pytest.raises(RuntimeError, match="Attempting to deserialize object on a CUDA device"):
            torch.load(tmp_path / "gpu.pt")
        assert torch.load(tmp_path / "gpu.pt", map_location="cpu").item() == 1


def test_visible_devices_count_until_the_driver_is_loaded(monkeypatch):
    with simulate(gpus=4):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
        torch.ones(1, device="cuda:1")
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
        with pytest.raises(RuntimeError, match="invalid device ordinal"):
            torch.ones(1, device="cuda:2")


def test_a_default_gpu_breaks_shuffling():
    with simulate(), pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        torch.set_default_device("cuda")
        list(torch.utils.data.DataLoader(range(4), shuffle=True))


@pytest.mark.filterwarnings("ignore")
def test_the_old_default_tensor_type():
    with simulate():
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        assert torch.ones(1).is_cuda and torch.Tensor([1]).is_cuda and nn.Linear(1, 1).weight.is_cuda
        assert not torch.from_numpy(np.ones(1)).is_cuda and not torch.LongTensor([1]).is_cuda


def test_a_subclass_survives_a_move():
    class Tagged(torch.Tensor):
        pass

    with simulate():
        moved = torch.ones(2).as_subclass(Tagged).cuda()
        assert type(moved) is Tagged and (moved + 1).is_cuda and moved.cuda() is moved
        with pytest.raises(RuntimeError, match="same device"):
            moved + torch.ones(2)


def test_what_a_library_catches_is_no_mismatch():
    with simulate() as simulation:
        assert not np.array_equal(torch.ones(1).cuda(), [1])
    assert simulation.failures == []


def test_a_dtype_error_is_no_mismatch():
    with simulate() as simulation, pytest.raises(RuntimeError):
        nn.Conv1d(1, 1, 1).cuda()(torch.ones(1, 1, 1).cuda().double())
    assert simulation.failures == []


def test_an_operator_without_a_rule_is_allowed_and_noted():
    @torch.library.custom_op("torchwise_tests::plus", mutates_args=())
    def plus(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b + torch.zeros(1, device=a.device)

    with simulate() as simulation:
        assert plus(torch.ones(1).cuda(), torch.ones(1)).is_cuda
    assert "torchwise_tests::plus" in simulation.notes[0]


def test_operands_are_named_and_traced(tmp_path):
    path = tmp_path / "case.py"
    path.write_text("a = torch.ones(2)\nb = {'k': a.cuda()}\nc = a * 2\nb['k'] + c\n")
    with simulate() as simulation, pytest.raises(RuntimeError):
        exec(compile(path.read_text(), str(path), "exec"), {"torch": torch})
    assert [(t["name"], t["device"], t["origin"]) for t in simulation.failures[0].tensors] == [
        ("b['k']", "cuda:0", "moved to cuda:0 at case.py:2"),
        ("c", "cpu", "computed at case.py:3 from one created at case.py:1"),
    ]


@pytest.mark.parametrize(
    ("macro", "ours"),
    [("LOWER_PRECISION_FP", "LOWER"), ("FP32", "FULL"), ("FP32_SET_OPT_DTYPE", "FULL"), ("PROMOTE", "WIDEST")],
)
def test_autocast_lists_cover_those_in_torchs_headers(macro, ours):
    header = Path(torch.__file__).parent / "include" / "ATen" / "autocast_mode.h"
    if not header.exists():
        pytest.skip("this build of torch ships no headers")
    body = re.search(rf"#define AT_FORALL_{macro}\(_\)((?:.*\\\n)+.*)", header.read_text())[1]
    assert set(re.findall(r"_\((\w+)", body)) - getattr(autocast, ours) <= {
        "_thnn_fused_lstm_cell",
        "_thnn_fused_gru_cell",
        "_scaled_dot_product_flash_attention",
    }


def test_display():
    with simulate():
        assert display.summary(torch.arange(2).cuda()) == "cuda:0 int64 [2] = 0, 1"
    assert display.summary(torch.ones(1).expand(10**6, 10**6)).endswith("= 1, 1, 1, 1, 1, 1, …")
    assert display.summary(torch.ones((), requires_grad=True)) == "cpu float32 [] requires_grad = 1"
    assert display.summary(torch.ones(2, device="meta")) == "meta float32 [2]"
    assert display.summary(torch.ones(0, 3)) == "cpu float32 [0, 3]"
    assert display.TensorText().get_str((torch.ones(2), 3)) == "(<cpu float32 [2]>, 3)"


def test_a_missing_private_api_is_named(monkeypatch):
    assert requirements.missing(simulated=True) == []
    monkeypatch.delattr(torch._C, "_current_autograd_node")
    assert requirements.missing(simulated=True) == ["torch._C._current_autograd_node"]
    assert requirements.missing(simulated=False) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="pretends to be a CUDA build")
def test_a_cuda_build_without_a_gpu_has_no_cards(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert real.find_cards() == []
