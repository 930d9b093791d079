"""Each snippet is expanded, put in a program that uses it, analysed, and run on the CPU and on CUDA."""

import re
import textwrap

import pytest
import snippet_file
from support.inference import infer
from support.torch_state import gpus, isolated

from torchwise.ide.snippets import Snippet, snippets

SNIPPETS = {snippet.prefix: snippet for snippet in snippets()}

CLASSIFIER = """
torch.manual_seed(0)
features = torch.randn(40, 16)
labels = features[:, :4].argmax(dim=1)
loader = list(zip(features.split(16), labels.split(16)))
model = Net().to(device)
"""
OPTIMIZER = "optimizer = torch.optim.Adam(model.parameters(), lr=0.02)\n"

# For each snippet: the others that its program needs, and the code that uses it.
USES = {
    "torchdevice": ((), "assert torch.zeros(1, device=device).is_cuda == torch.cuda.is_available()"),
    "torchmodule": (
        ("torchdevice",),
        """
model = Net().to(device)
assert model(torch.randn(2, 16, device=device)).shape == (2, 4)
assert {"mean", "std"} == set(model.state_dict()) - set(dict(model.named_parameters()))
""",
    ),
    "torchtrain": (
        ("torchdevice", "torchmodule"),
        f"""{CLASSIFIER}{OPTIMIZER}
losses = [train_epoch(model, loader, optimizer, device) for _ in range(8)]
assert 1 < losses[0] < 2 and losses[-1] < losses[0] / 4
""",
    ),
    "torcheval": (
        ("torchdevice", "torchmodule"),
        f"""{CLASSIFIER}
loss, accuracy = evaluate(model, loader, device)
with torch.no_grad():
    logits = model(features.to(device)).cpu()
assert abs(loss - torch.nn.functional.cross_entropy(logits, labels).item()) < 1e-5
assert accuracy == (logits.argmax(dim=1) == labels).sum().item() / 40 and not model.training
""",
    ),
    "torchamp": (
        ("torchdevice", "torchmodule"),
        f"""{CLASSIFIER}{OPTIMIZER}
dtypes = set()
model.register_forward_hook(lambda module, args, output: dtypes.add(output.dtype))
for _ in range(8):
    train_epoch_amp(model, loader, optimizer, scaler, device)
assert dtypes == {{torch.float16 if device.type == "cuda" else torch.float32}}
assert 0.001 < torch.cat([p.grad.flatten() for p in model.parameters()]).norm().item() < 1.001
with torch.no_grad():
    assert (model(features.to(device)).argmax(dim=1).cpu() == labels).sum().item() > 35
""",
    ),
    "torchsave": (
        ("torchdevice", "torchmodule"),
        f"""
model = torch.nn.DataParallel(Net().to(device))
{OPTIMIZER}
save_checkpoint("last.pt", model, optimizer, 3)
assert list(torch.load("last.pt", map_location="cpu")["model"]) == list(Net().state_dict())
assert os.listdir() == ["last.pt"]
""",
    ),
    "torchload": (
        ("torchdevice", "torchmodule", "torchtrain", "torchsave"),
        f"""{CLASSIFIER}{OPTIMIZER}
train_epoch(model, loader, optimizer, device)
save_checkpoint("last.pt", model, optimizer, 0)
resumed = Net().to(device)
resumed_optimizer = torch.optim.Adam(resumed.parameters())
assert load_checkpoint("last.pt", resumed, resumed_optimizer) == 1
expected = train_epoch(model, loader, optimizer, device)
assert train_epoch(resumed, loader, resumed_optimizer, device) == expected
""",
    ),
    "torchdataset": (
        (),
        """
import numpy as np
samples = Samples(np.zeros((5, 3)), [0, 1, 2, 1, 0])
inputs, targets = torch.utils.data.default_collate([samples[index] for index in range(4)])
assert (len(samples), inputs.shape, inputs.dtype, targets.dtype) == (5, (4, 3), torch.float32, torch.int64)
""",
    ),
    "torchloader": (
        ("torchdataset",),
        """
if __name__ == "__main__":
    samples = Samples(torch.zeros(100, 3), list(range(100)))
    shuffled = torch.cat([labels for _, labels in make_loader(samples, training=True)]).tolist()
    batches = [labels for _, labels in make_loader(samples, training=False, workers=0)]
    assert shuffled != sorted(shuffled) == torch.cat(batches).tolist() == list(range(100))
    assert batches[0].is_pinned() == torch.cuda.is_available()
""",
    ),
    "torchddp": (
        (),
        'assert list(torch.load("model.pt", map_location="cpu")) == ["weight", "bias"] and not dist.is_initialized()',
    ),
    "torchfunction": (
        ("torchdevice",),
        """
x = torch.randn(3, dtype=torch.float64, device=device, requires_grad=True)
scaled_square(x, 3.0).sum().backward()
assert torch.allclose(x.grad, 6 * x)
assert torch.autograd.gradcheck(scaled_square, torch.randn(3, dtype=torch.float64, requires_grad=True))
""",
    ),
    "torchfreeze": (
        ("torchdevice", "torchtrain"),
        f"""
backbone = torch.nn.Sequential(torch.nn.Linear(16, 8, bias=False), torch.nn.BatchNorm1d(8))
model = FineTuned(backbone, 8, 4).to(device)
{OPTIMIZER}
before = {{name: tensor.clone() for name, tensor in model.state_dict().items()}}
train_epoch(model, [(torch.randn(8, 16), torch.randint(4, (8,)))], optimizer, device)
changed = [name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[name])]
assert changed == ["head.weight", "head.bias"] and model.head.training
""",
    ),
    "torchseed": (
        ("torchdevice",),
        """
def draw(seed):
    seed_everything(seed, deterministic=True)
    return random.random(), np.random.rand(), torch.rand(1, device=device).item()

assert draw(1) == draw(1) and not set(draw(1)) & set(draw(2))
assert torch.are_deterministic_algorithms_enabled()
""",
    ),
}


def program(prefix):
    needed, use = USES[prefix]
    return "\n\n".join(["import torch", *(SNIPPETS[name].text for name in (*needed, prefix)), use]) + "\n"


@pytest.mark.parametrize("count", [0, 1], ids=["as-installed", "cuda"])
@pytest.mark.parametrize("prefix", SNIPPETS)
def test_it_runs_and_does_its_job(prefix, count):
    with isolated(), gpus(count):
        exec(compile(program(prefix), prefix, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("prefix", SNIPPETS)
def test_it_has_no_finding_alone_or_in_use(prefix):
    text = SNIPPETS[prefix].text
    nested = f"import torch\n\n\ndef build():\n{textwrap.indent(text, '    ')}"
    for source in (f"import torch\n\n{text}", nested, program(prefix)):
        result = infer(source)
        assert [(finding.code, finding.span.line, finding.message) for finding in result.findings] == []
        assert not result.crashes


def test_the_analysis_would_see_a_mistake_in_a_snippet():
    source = program("torchamp").replace("        scaler.unscale_(optimizer)\n", "")
    assert infer(source).findings


@pytest.mark.parametrize("prefix", SNIPPETS)
def test_its_placeholders_suit_every_editor(prefix):
    """Numbered from 1 in reading order, each with one default, and with nothing that needs an escape."""
    snippet = SNIPPETS[prefix]
    defined = re.findall(r"\$\{(\d+):", snippet.body)
    assert defined == [str(number + 1) for number in range(len(defined))] != []
    assert not set(snippet.text) & set("$\\\t") and prefix.isidentifier()


def test_expansion_repeats_a_default_and_keeps_other_braces():
    assert Snippet("p", "t", "d", '${1:a} = {"k": ${2:f(1)}}; ${1}').text == 'a = {"k": f(1)}; a'


def test_prefixes_and_titles_are_unique():
    assert len(SNIPPETS) == len({snippet.title for snippet in snippets()}) == len(snippets())


def test_the_file_for_vs_code_is_current():
    assert snippet_file.FILE.read_text(encoding="utf-8") == snippet_file.render(), "run scripts/snippet_file.py"


def test_the_manual_lists_every_snippet():
    manual = (snippet_file.FILE.parents[1] / "docs" / "snippets.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w+)` \|", manual, re.MULTILINE) == list(SNIPPETS)
