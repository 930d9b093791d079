"""Lets a test run code that is written for users, and that therefore changes torch's global state or writes files."""

import contextlib
import functools
import os
import random
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist

from torchwise.runtime.simulated.simulator import simulate


@contextlib.contextmanager
def isolated():
    """An empty working folder, and global state put back. A process group has one member and meets in a file."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "run").mkdir()
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder / "run")

        alone = functools.partial(
            dist.init_process_group, init_method=(folder / "store").as_uri(), rank=0, world_size=1
        )
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        stack.enter_context(mock.patch.object(dist, "init_process_group", alone))
        stack.enter_context(mock.patch.dict(os.environ, LOCAL_RANK="0", GLOO_SOCKET_IFNAME=loopback))
        stack.callback(lambda: dist.is_initialized() and dist.destroy_process_group())

        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        torch.manual_seed(0)
        yield


@contextlib.contextmanager
def gpus(count):
    """Real ones if there are enough, and otherwise simulated ones. 0 asks for nothing."""
    if torch.cuda.device_count() < count:
        with simulate(gpus=count):
            yield
    else:
        with torch.cuda.device(0) if count else contextlib.nullcontext():
            yield
