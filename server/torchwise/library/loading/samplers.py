"""torch's samplers. All that matters here is that they are not `None`."""

from __future__ import annotations

from torchwise.engine.classes import NativeClass
from torchwise.engine.scalars import NONE
from torchwise.engine.values import Unknown
from torchwise.library.methods import method
from torchwise.library.registry import REGISTRY

for _kind in ("Sequential", "Random", "SubsetRandom", "WeightedRandom", "Batch", "Distributed"):
    _api = f"torch.utils.data.{_kind}Sampler"
    REGISTRY.classes[_api] = NativeClass(_api)
    REGISTRY.aliases[f"torch.utils.data.sampler.{_kind}Sampler"] = _api
    method("__init__", owner=_api)(lambda it, sampler, call: NONE)
    method("__iter__", "__len__", "__getattr__", owner=_api)(lambda it, sampler, call: Unknown())
REGISTRY.aliases["torch.utils.data.distributed.DistributedSampler"] = "torch.utils.data.DistributedSampler"
