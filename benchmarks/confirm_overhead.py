"""The time of a training step on simulated CUDA, against the same step on the plain CPU. One thread."""

import statistics
import time

import torch
from torch import nn

from torchwise.runtime.simulated.simulator import simulate

ROUNDS, STEPS = 9, 20


def small_cnn() -> tuple[nn.Module, torch.Tensor]:
    blocks = [nn.Sequential(nn.Conv2d(i, o, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for i, o in ((1, 16), (16, 32))]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 7 * 7, 10)), torch.rand(32, 1, 28, 28)


def tiny_mlp() -> tuple[nn.Module, torch.Tensor]:
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 10)), torch.rand(32, 16)


def step_time(model: nn.Module, batch: torch.Tensor, device: str) -> float:
    """The median, in milliseconds."""
    optimizer = torch.optim.Adam(model.to(device).parameters())
    labels = torch.randint(10, (len(batch),))
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch.to(device)), labels.to(device)).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main() -> None:
    torch.set_num_threads(1)
    for make in (small_cnn, tiny_mlp):
        plain, simulated = [], []
        for _ in range(ROUNDS):
            plain.append(step_time(*make(), "cpu"))
            with simulate():
                simulated.append(step_time(*make(), "cuda"))
        cpu, cuda = statistics.median(plain), statistics.median(simulated)
        print(f"{make.__name__}: CPU {cpu:.2f} ms; simulated {cuda:.2f} ms; {cuda / cpu:.2f}x")


if __name__ == "__main__":
    main()
