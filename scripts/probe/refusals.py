"""Which dtypes an argument cannot have, whatever those of the others."""

from __future__ import annotations

import re
from typing import Any

import torch

from probe import catalog, extra, forward, samples
from probe.calls import Call, is_plain

INTEGRAL = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
# `op_db` lists half precision for CUDA by the card that it finds, so only these are known to lack it on all.
WITHOUT_HALVES = re.compile(
    r"\.(inv|inverse|s?logdet|det|svd|svdvals|eigh?|eigvalsh?|cholesky|qr|pinv|solve|quantile)$"
)
# A card has run these with integers, which `op_db` does not declare.
_MORE_ON_CUDA = re.compile(r"(?i)unpool")
# These take a dtype with some options or layouts, and refuse it with others.
_IN_SOME_CALLS = re.compile(r"index_reduce_? (?:input|source)|(?:convolution |in_proj_)bias")
_ABOUT_TYPES = re.compile(r"(?i)not implemented for|type|floating|integ|bool|precision|long")


def refused(name: str, function: Any, group: list[Call]) -> dict[str, list[str]]:
    if extra.TRUSTING.search(name) or any(sample.layer and list(sample.layer.parameters()) for sample in group):
        return {}
    found = {}
    for parameter in dict.fromkeys(key for sample in group for key in sample.tensors()):
        having = [sample for sample in group if parameter in sample.tensors()]
        given = [tensor for sample in having for tensor in sample.tensors()[parameter]]
        if not all(is_plain(tensor) and not tensor.is_complex() for tensor in given):
            continue
        is_data = any(parameter in forward.data_params(sample) for sample in having)
        if (is_data and _MORE_ON_CUDA.search(name)) or _IN_SOME_CALLS.search(f"{name} {parameter}"):
            continue
        dtypes = [*INTEGRAL, *FLOATS] if not any(tensor.is_floating_point() for tensor in given) else [*INTEGRAL]
        dtypes += HALVES if WITHOUT_HALVES.search(name) else ()
        excused = {tensor.dtype for tensor in given} | (_declared(name) if is_data else set())
        names = [
            str(dtype).removeprefix("torch.")
            for dtype in dict.fromkeys(dtypes)
            if dtype not in excused and all(_refuses(function, sample, parameter, dtype) for sample in having)
        ]
        if names:
            found[parameter] = names
    return found


def _declared(name: str) -> set[torch.dtype]:
    """What torch's own tests say that the op takes, on the CPU or on CUDA. A layer goes by its function."""
    bare = catalog.split(name)[1].removesuffix("_")
    spelt = {key: infos for key, infos in samples.op_infos().items() if _squeezed(key) == _squeezed(bare)}
    infos = [info for listed in spelt.values() for info in listed]
    return {dtype for info in infos for device in ("cpu", "cuda") for dtype in info.supported_dtypes(device)}


def _squeezed(name: str) -> str:
    return name.lower().replace("_", "").removesuffix("loss")


def _refuses(function: Any, sample: Call, parameter: str, dtype: torch.dtype) -> bool:
    """Both alone and with the arguments of its own dtype, as an op may promote, or need them all alike."""
    tensors = sample.tensors()
    alike = [key for key, found in tensors.items() if found[0].dtype == tensors[parameter][0].dtype]
    return all(_raises(function, sample, names, dtype) for names in ([parameter], alike))


def _raises(function: Any, sample: Call, names: list[str], dtype: torch.dtype) -> bool:
    changed = sample.fresh().map(lambda key, tensor: tensor.to(dtype) if key in names else tensor)
    try:
        changed.run(function)
    except Exception as error:
        return _ABOUT_TYPES.search(str(error)) is not None
    return False
