"""Runs functions on a real GPU, in a process that is replaced when a kernel's fault has spoiled or killed it."""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch


class Died(Exception):
    """The process crashed or hung."""


def _prepare():
    multiprocessing.set_start_method("fork", force=True)  # as in a script on Linux
    os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")


def _call(function, args):
    """The result, and whether CUDA still works."""
    result = function(*args)
    try:
        if torch.cuda.is_initialized():
            torch.ones(1, device="cuda").item()
    except RuntimeError:
        return result, False
    return result, True


class Card:
    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["torch", "torch._dynamo"])
        self._pool = None

    def call(self, function, *args, timeout=60):
        self._pool = self._pool or ProcessPoolExecutor(1, self._context, _prepare)
        try:
            result, is_usable = self._pool.submit(_call, function, args).result(timeout)
        except (BrokenProcessPool, TimeoutError) as error:
            self.close()
            raise Died(type(error).__name__) from None
        if not is_usable:
            self.close()
        return result

    def close(self):
        """The next call gets a process in which CUDA has not started."""
        if self._pool is not None:
            for process in self._pool._processes.values():
                process.kill()
            self._pool.shutdown()
            self._pool = None
