"""Mismatches that torch's samples do not hold: each must be reported and raise, while its legal twin does neither."""

import pytest

pytest.importorskip("torch")

from support.inference import IMPORTS, infer
from support.programs import run

ENCODER = "nn.TransformerEncoderLayer(8, 2, 16)"
CASES = [
    # the program, with a wrong and a right text for its `{}`
    ("nn.BatchNorm1d(3)(torch.ones({}, 3))", "1", "2"),
    ("nn.BatchNorm1d(3){}(torch.ones(1, 3))", "", ".eval()"),
    ("nn.InstanceNorm2d(3, affine=True)(torch.ones(2, {}, 5, 5))", "4", "3"),
    ("nn.ReflectionPad2d({})(torch.ones(1, 1, 3, 3))", "3", "2"),
    ("nn.Linear(7, 1)(nn.ZeroPad2d({})(torch.ones(1, 3, 3)))", "1", "2"),
    ("nn.PixelUnshuffle(2)(torch.ones(1, 1, {}, 4))", "3", "4"),
    ("nn.Linear(9, 1)(F.unfold(torch.ones(1, 2, 4, 4), {}))", "3", "2"),
    ("F.interpolate(torch.ones({}), size=4, mode='bilinear')", "1, 2, 2", "1, 1, 2, 2"),
    (f"{ENCODER}(torch.ones(5, 2, 8), src_key_padding_mask=torch.zeros({{}}))", "5, 2", "2, 5"),
    (f"nn.TransformerEncoder({ENCODER}, 1)(torch.ones(5, 2, 8), torch.zeros({{}}))", "2, 2", "5, 5"),
    (f"{ENCODER}(torch.ones(5, 2, 8), nn.Transformer.generate_square_subsequent_mask({{}}))", "2", "5"),
    ("k = torch.ones(6, {}, 8); nn.MultiheadAttention(8, 2)(torch.ones(5, 2, 8), k, k)", "3", "2"),
    ("nn.LSTM(3, 4)(torch.ones(5, 2, 3), (torch.ones(1, 2, 4), torch.ones(1, {}, 4)))", "5", "2"),
    ("torch.cdist(torch.ones(4, 3), torch.ones(5, {}))", "2", "3"),
    ("torch.addmm(torch.ones({}), torch.ones(2, 3), torch.ones(3, 4))", "2", "4"),
    ("torch.einsum('ij,jk', torch.ones(2, 3), torch.ones({}, 2))", "4", "3"),
    ("torch.vstack([torch.ones(3), torch.ones(2, {})])", "2", "3"),
    ("torch.multinomial(torch.ones(3), {})", "4", "3"),
    ("torch.zeros(2, 5).scatter_(1, torch.zeros({}, dtype=torch.long), 1)", "2", "2, 1"),
    ("torch.ones(2, 3).topk({})", "4", "3"),
    ("torch.ones(2, 3)[torch.ones({}) > 0]", "3", "2"),
    ("torch.ones(4)[::{}]", "-1", "1"),
    ("a, b = torch.ones({}).shape", "2, 3, 4", "2, 3"),
    ("a, b = torch.ones({}, 2)", "3", "2"),
    ("torch.ones(3, requires_grad=True).backward(torch.ones({}))", "2", "3"),
    ("x = nn.Linear(2, 8)(torch.ones(eval('(3, 2)'))); x.view(*x.shape[:-1], 2, {})", "3", "4"),
    ("x = nn.Linear(2, 8)(torch.ones(eval('(3, 2)'))); x.view(x.size()[:-1] + (2, {}))", "3", "4"),
    ("F.cross_entropy(torch.ones(2, 3), torch.tensor([0, {}]))", "3", "-100"),
    ("nn.Embedding(4, 2)(torch.tensor([[0, {}]]))", "4", "3"),
    ("t = torch.tensor([1, 3]){}; F.one_hot(t, 3)", "", "; t -= 1"),
    ("torch.tensor([torch.ones({0}), torch.ones({0})])", "2", "1"),
    ("if torch.ones({}) > 0: pass", "2", "1"),
]


@pytest.mark.parametrize(("program", "wrong", "right"), CASES)
def test_the_mismatch_is_reported_and_its_twin_is_not(program, wrong, right):
    bad, good = (f"{IMPORTS}{program.format(text)}\n" for text in (wrong, right))
    assert run(bad).error is not None
    assert [error.code for error in infer(bad).errors] == ["TW401"]
    assert run(good).error is None
    assert not infer(good).errors
