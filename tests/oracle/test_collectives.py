"""What TW119 claims, on a process group that serves only CUDA as NCCL's does. The fake backend opens no socket."""

import pytest
import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from torchwise.library.collectives import COLLECTIVES

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def cuda_only_group():
    dist.init_process_group("cuda:fake", store=FakeStore(), rank=0, world_size=2)
    yield
    dist.destroy_process_group()


def arguments(name, tensor):
    if name in ("gather", "scatter", "reduce_scatter"):
        return tensor, [tensor, tensor]
    if name in ("all_gather_into_tensor", "reduce_scatter_tensor", "all_to_all_single"):
        return tensor, tensor
    return {"all_gather": ([tensor, tensor], tensor), "all_reduce": (tensor,)}.get(name, (tensor, 1))


def test_nccl_serves_only_cuda():
    assert dist.Backend.backend_capability["nccl"] == ["cuda"]


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("name", [api.rpartition(".")[2] for api in COLLECTIVES])
def test_a_cpu_tensor_is_refused(cuda_only_group, name, shape):
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        getattr(dist, name)(*arguments(name, torch.ones(shape)))
