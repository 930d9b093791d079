"""The culprit finder, on the simulator and on the bare watcher that the real back end uses."""

import textwrap

import pytest
import torch

from torchwise.runtime.failures import Judge
from torchwise.runtime.patches import Patches
from torchwise.runtime.simulated.simulator import simulate
from torchwise.runtime.watch import Watch

CASES = {
    "augmented assignment": """
        y = x.exp()  # saves
        y += 1  # writes
        y += 2
        y.sum().backward()
    """,
    "an earlier write is innocent": """
        y = x * 2
        y.add_(1)
        z = y.sin()  # saves
        y.mul_(3)  # writes
        z.sum().backward()
    """,
    "item assignment": """
        y = x.sigmoid()  # saves
        y[0] = 0  # writes
        y.sum().backward()
    """,
    "through a detached view": """
        y = x.tanh()  # saves
        alias = y.detach()[1:]
        alias.zero_()  # writes
        torch.autograd.grad(y.sum(), x)
    """,
    "saved by an in-place op on a view": """
        y, scale = x * 1, torch.rand(3, device=x.device)
        y[0].mul_(scale)
        scale.add_(1)  # writes
        y.sum().backward()
    """,
    "a look-alike is not blamed": """
        y = x.exp()  # saves
        other = x * 1
        y.relu_()  # writes
        other.relu_()
        torch.autograd.backward((y + other).sum())
    """,
    "an in-place layer": """
        y = torch.nn.Sigmoid()(x)  # saves
        y = torch.nn.ReLU(inplace=True)(y)  # writes
        y.sum().backward()
    """,
    "an optimizer step": """
        layer = torch.nn.Linear(3, 3).to(x.device)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        loss = layer(x).sum()  # saves
        loss.backward(retain_graph=True)
        optimizer.step()  # writes
        loss.backward()
    """,
    "a reused buffer": """
        index = torch.zeros(1, dtype=torch.long, device=x.device)
        y = x[index]  # saves
        torch.add(index, 1, out=index)  # writes
        y.sum().backward()
    """,
    "a custom function": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return a * b
            @staticmethod
            def backward(ctx, grad):
                return tuple(grad * saved for saved in reversed(ctx.saved_tensors))
        y = x + 1
        z = Square.apply(x, y)  # saves
        y.clamp_(0, 1)  # writes
        z.sum().backward()
    """,
    "a write through .data is innocent": """
        y = x.exp()  # saves
        y.data[0].mul_(2)
        y.add_(1)  # writes
        y.sum().backward()
    """,
    "many writes later": """
        y = x.exp()  # saves
        y.add_(1)  # writes
        for _ in range(300):
            y.mul_(1)
        y.sum().backward()
    """,
}


@pytest.fixture(params=["simulated", "watched", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    if request.param == "simulated":
        with simulate() as simulation:
            yield "cuda", simulation.failures
        return
    failures = []
    with Patches() as patches:
        Watch(Judge(failures.append, print)).install(patches)
        yield ("cuda" if request.param == "cuda" else "cpu"), failures


def run(source, device, path):
    path.write_text(source)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        exec(
            compile(source, str(path), "exec"), {"torch": torch, "x": torch.rand(2, 3, device=device).requires_grad_()}
        )


@pytest.mark.parametrize("case", CASES)
def test_names_the_write_and_the_op_that_saved(backend, case, tmp_path):
    device, failures = backend
    source = textwrap.dedent(CASES[case])
    marked = {line.rpartition("# ")[2]: number for number, line in enumerate(source.splitlines(), 1)}
    run(source, device, tmp_path / "case.py")
    [failure] = failures
    assert (failure.verdict, failure.place) == ("inplace", (str(tmp_path / "case.py"), marked["writes"]))
    if "saves" in marked:
        assert f"case.py:{marked['saves']}) saved" in failure.message


def test_describes_the_tensor(backend, tmp_path):
    device, failures = backend
    run("y = x.exp()\ny.neg_()\ny.sum().backward()\n", device, tmp_path / "case.py")
    [tensor] = failures[0].tensors
    assert (tensor["name"], tensor["shape"], tensor["dtype"]) == ("y", [2, 3], "float32")
    assert "`neg_` overwrote a tensor that `exp` (ExpBackward0" in failures[0].message
