"""Trains a classifier on made-up points. One tensor never reaches the GPU, and another never leaves it."""

import argparse

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Quadrants(Dataset):
    def __init__(self, size):
        self.points = torch.randn(size, 2)
        self.labels = 2 * (self.points[:, 0] > 0).long() + (self.points[:, 1] > 0).long()

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        return self.points[index], self.labels[index]


def train(model, loader, optimizer, device):
    criterion = nn.CrossEntropyLoss()
    model.train()
    for points, labels in loader:
        points = points.to(device)
        optimizer.zero_grad()
        loss = criterion(model(points), labels)
        loss.backward()
        optimizer.step()


@torch.no_grad()
def accuracy(model, data, device):
    model.eval()
    predicted = model(data.points.to(device)).argmax(dim=1)
    return np.mean(predicted.numpy() == data.labels.numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()

    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 4)).to(args.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    loader = DataLoader(Quadrants(512), batch_size=64, shuffle=True)
    for epoch in range(args.epochs):
        train(model, loader, optimizer, args.device)
        print(f"epoch {epoch}: accuracy {accuracy(model, Quadrants(256), args.device):.2f}")


if __name__ == "__main__":
    main()
