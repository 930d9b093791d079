"""Runs the samples of torch's own operator and module databases on one simulated GPU. Nothing may be mixed."""

import itertools
import json
import subprocess
import sys

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from torchwise.runtime.simulated.simulator import simulate

SAMPLES = 3
# Their samples ask for the CPU without `device=`.
HOST_RESULTS = {"to", "cpu"}


def backward(results):
    outputs = [t for t in results if t.requires_grad and t.layout == torch.strided]
    if outputs:
        outputs[0].register_hook(lambda grad: None)  # a hook makes the simulator follow the backward pass
        sum(t.abs().sum().float() for t in outputs).backward()


def tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def run_op(op, device):
    for sample in itertools.islice(op.sample_inputs(device, torch.float32, op.supports_autograd), SAMPLES):
        results = tensors(op(sample.input, *sample.args, **sample.kwargs))
        backward(results)
        asked_for_host = str(sample.kwargs.get("device")) == "cpu" or op.name in HOST_RESULTS
        placed = "device" in sample.kwargs or tensors((sample.input, sample.args))
        yield results if placed and not asked_for_host else []


def run_module(info, device):
    options = {"device": device, "dtype": torch.float32, "requires_grad": True, "training": True}
    for sample in info.module_inputs_func(info, **options)[:SAMPLES]:
        made, given = sample.constructor_input, sample.forward_input
        if given is not None:
            module = info.module_cls(*made.args, **made.kwargs).to(device)
            args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to(device), (given.args, given.kwargs))
            results = tensors(module(*args, **kwargs))
            backward(results)
            yield results + [p.grad for p in module.parameters() if p.grad is not None]


def sweep(entries, run):
    """Returns the problems, and how many entries and samples ran. An entry that fails on the CPU is left out."""
    problems, ran, samples = [], 0, 0
    for entry in entries:
        try:
            list(run(entry, "cpu"))
        except Exception:
            continue
        ran += 1
        with simulate() as simulation:
            try:
                for results in run(entry, "cuda:0"):
                    samples += 1
                    problems += [f"{entry.name}: a result on {t.device}" for t in results if not t.is_cuda]
            except Exception as error:
                problems.append(f"{entry.name}: {error!r:.200}")
        problems += [f"{entry.name}: {text}" for text in simulation.notes]
    return {"problems": problems, "entries": ran, "samples": samples}


def main():
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    operators = [op for op in op_db if torch.float32 in op.supported_dtypes("cpu")]
    print(json.dumps({"operators": sweep(operators, run_op), "modules": sweep(module_db, run_module)}))


def test_no_sample_is_refused_or_mislabelled():
    # Importing the databases freezes `torch.backends` flags, which other tests set.
    run = subprocess.run([sys.executable, "-W", "ignore", __file__], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    operators, modules = json.loads(run.stdout.splitlines()[-1]).values()
    assert operators["problems"] + modules["problems"] == []
    assert operators["samples"] > 1400 and modules["samples"] > 200


if __name__ == "__main__":
    main()
