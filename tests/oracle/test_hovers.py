"""What hovers say of each name and call holds when the program runs on real torch."""

from collections import Counter

import pytest

pytest.importorskip("torch")

from support.hovers import TOPICS, Audit, analyse
from support.inference import IMPORTS
from support.programs import distinct_programs, source_of

TRAINING = """\
device = "cuda" if torch.cuda.is_available() else "cpu"

class Attention(nn.Module):
    def __init__(self, hidden, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(hidden, 3 * hidden)
        self.out = nn.Linear(hidden, 2)

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        q = q.view(B, T, self.heads, C // self.heads).transpose(1, 2)
        k = k.view(B, T, self.heads, C // self.heads).transpose(1, 2)
        scores = (q @ k.transpose(-2, -1)).softmax(-1)
        mixed = (scores @ q).transpose(1, 2).contiguous().view(B * T, C)
        logits = self.out(mixed).view(B, T, 2)
        return logits.mean(1)

def step(model, x, y):
    loss = F.cross_entropy(model(x), y)
    return loss

points = np.random.rand(10, 5, 8).astype(np.float32)
inputs = torch.from_numpy(points)
data = torch.utils.data.TensorDataset(inputs, torch.zeros(10, dtype=torch.long))
model = Attention(8, 2).to(device)
history = torch.zeros(1)
for epoch in range(12):
    model.train()
    for x, y in torch.utils.data.DataLoader(data, batch_size=4):
        x, y = x.to(device), y.to(device)
        loss = step(model, x, y)
        loss.backward()
        history = torch.cat([history, loss.detach().cpu()[None]])
    model.eval()
    with torch.no_grad():
        scores = model(inputs.to(device))
"""


def test_a_training_script(tmp_path):
    audit = Audit(analyse(tmp_path, IMPORTS + TRAINING)).run()
    assert audit.error is None and not audit.wrong
    assert all(audit.checked[topic] for topic in (*TOPICS, "effect"))


def test_generated_programs(tmp_path):
    checked = Counter()
    for statements in distinct_programs(150, first_seed=7):
        audit = Audit(analyse(tmp_path, source_of(statements))).run()
        assert not audit.wrong, "\n".join([audit.wrong[0], source_of(statements)])
        checked += audit.checked
    assert min(checked[topic] for topic in (*TOPICS, "effect")) > 50, checked


def test_the_audit_notices_a_wrong_fact(tmp_path):
    source = "import torch\nexec('torch.ones = lambda *size: torch.zeros(7)', {'torch': torch})\nx = torch.ones(2)\n"
    torch = pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "ones", torch.ones)
        assert any("shape" in problem for problem in Audit(analyse(tmp_path, source)).run().wrong)
