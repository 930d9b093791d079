"""Holds inferred facts against torch's `op_db` and `module_db` samples, written out as source text.

`SAMPLE_ORACLE=N` checks up to N samples of every name, and `all` every sample; `SAMPLE_SEED` draws others.
"""

import os
import random
import sys

import pytest

from torchwise.library import table

torch = pytest.importorskip("torch")

from support import op_samples  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.__version__.startswith(table.torch_version()), reason="another torch")

SEED = int(os.environ.get("SAMPLE_SEED", "1"))
DEPTH = os.environ.get("SAMPLE_ORACLE")
EVERYDAY = {
    "torch.Tensor": "add mul_ view reshape flatten transpose permute expand squeeze sum max split scatter_ unfold",
    "torch": "cat stack hstack vstack where matmul einsum baddbmm addmm cdist diag tril gather topk multinomial",
    "torch.nn.functional": "linear conv2d max_pool2d interpolate pad embedding cross_entropy mse_loss batch_norm",
    "torch.nn": "Linear Conv2d ConvTranspose2d BatchNorm1d InstanceNorm2d LayerNorm ReflectionPad2d Embedding LSTM "
    "MultiheadAttention TransformerEncoderLayer TransformerDecoderLayer CrossEntropyLoss",
}
EVERYDAY_NAMES = [f"{space}.{name}" for space, names in EVERYDAY.items() for name in names.split()]


def chosen_names():
    names = op_samples.names()
    return names if DEPTH else sorted({*EVERYDAY_NAMES, *random.Random(SEED).sample(names, 100)})


@pytest.mark.parametrize("name", chosen_names())
def test_known_facts_hold_and_legal_calls_get_no_error(name, record_property):
    most = sys.maxsize if DEPTH == "all" else int(DEPTH or 4)
    tally = op_samples.check_name(name, most, SEED)
    record_property("counts", dict(tally.counts))
    assert not tally.problems, min(tally.problems, key=len)
    if name in EVERYDAY_NAMES:
        assert tally.counts["shape"], "no sample of an everyday op got a known shape"
