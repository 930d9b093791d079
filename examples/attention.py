"""A tiny causal language model. It runs on a laptop, and fails twice on a GPU."""

import torch
import torch.nn.functional as F
from torch import nn


class CausalAttention(nn.Module):
    def __init__(self, width, context):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.future = torch.ones(context, context, dtype=torch.bool).triu(1)

    def forward(self, x):
        steps, width = x.shape[1:]
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.transpose(1, 2) / width**0.5
        scores = scores.masked_fill(self.future[:steps, :steps], float("-inf"))
        return self.out(scores.softmax(dim=-1) @ v)


class TinyGPT(nn.Module):
    def __init__(self, vocabulary=100, width=32, context=16):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.attention = CausalAttention(width, context)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, ids):
        steps = torch.arange(ids.size(1))
        x = self.tokens(ids) + self.positions(steps)
        return self.head(x + self.attention(x))


if __name__ == "__main__":
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = TinyGPT().to(device)
    text = torch.randint(100, (4, 17), device=device)
    logits = model(text[:, :-1])
    print(F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten()).item())
