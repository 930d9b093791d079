"""What hovers and inlay hints say. `§` marks the name under the pointer."""

import textwrap

import pytest

from torchwise.ide.analysis import Analyzer
from torchwise.ide.hints import hints
from torchwise.ide.hover import hover
from torchwise.ide.workspace import Options, Workspace
from torchwise.project.project import Project
from torchwise.source.document import Document
from torchwise.source.notebook import NotebookDocument

IMPORTS = "import numpy as np, torch; from torch import nn\n"
DEVICE = 'device = "cuda" if torch.cuda.is_available() else "cpu"\n'
NET = """\
class Net(nn.Module):
    def __init__(self, hidden, dims):
        super().__init__()
        self.fc = nn.Linear(hidden, 2 * hidden)
        self.out = nn.Linear(dims[0], int(hidden * 0.5))
        self.mask = torch.ones(3)
        self.heads = [nn.Linear(3, 3)]
        self.ordered = [self.fc, self.out]
        self.register_buffer("scale", torch.ones(3))

    def forward(self, x):
        B, T, C = x.shape
        h = self.fc(x)
        flat = h.reshape(B * T, -1)
        y = self.out(h)
        return y
"""


def analyse(root, document):
    project = Project(root)
    project.open(document)
    return Analyzer(project).analyze(document.path, facts=True)


@pytest.fixture
def shown(tmp_path, caplog):
    def show(source, link=lambda span: None):
        before, _, after = (IMPORTS + textwrap.dedent(source)).partition("§")
        analysis = analyse(tmp_path, Document(tmp_path / "main.py", before + after))
        found = hover(analysis, before.count("\n") + 1, len(before.rpartition("\n")[2]), link)
        assert not caplog.records
        return found[1] if found else ""

    return show


@pytest.fixture
def labels(tmp_path):
    def find(source):
        analysis = analyse(tmp_path, Document(tmp_path / "main.py", IMPORTS + textwrap.dedent(source)))
        return [analysis.facts.file.text(hint.span) + hint.label for hint in hints(analysis)]

    return find


def at(source, text):
    assert text in source
    return source.replace(text, "§" + text, 1)


def test_a_tensor_shows_each_fact_with_a_link_to_its_origin(shown):
    source = "arr = np.zeros((3, 4))\nt = torch.from_numpy(arr)\nu = t.t()\nprint(§u)"
    assert shown(source, lambda span: f"file:///a (b).py#L{span.line}") == (
        "`u`: tensor from [line 4](file:///a%20%28b%29.py#L4)\n\n"
        "- **Shape:** `(4, 3)`\n"
        "- **Dtype:** `float64` ([line 2](file:///a%20%28b%29.py#L2))\n"
        "- **Device:** CPU ([line 3](file:///a%20%28b%29.py#L3))\n"
        "- **Layout:** not contiguous after [line 4](file:///a%20%28b%29.py#L4)\n"
        "- **Grad:** does not require grad\n"
        "- **Memory:** shares memory with `arr` and `t`"
    )


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (at(NET, "x):"), "`(B, T, C)`"),
        (at(NET, "h = self"), "`(B, T, 2*hidden)`"),
        (at(NET, "flat"), "`(B*T, 2*hidden)`"),
        (at(NET, "fc = nn"), "**Weight shape:** `(2*hidden, hidden)`"),
        (at(NET, "y = self"), "`(B, T, int(hidden * 0.5))`"),
        (at(NET, "self.out(h)"), "**`.to()` leaves behind:** `mask` (line 7) and `heads` (line 8)"),
        (at(NET, "h = self"), "wherever the module's weights are"),
        (NET + "        \nm = Net(3, [6]).cuda().eval()\nm.fc.train()\n§m", "eval, with some layers in training mode"),
        (NET + "m = Net(3, [6]).cuda()\nm.§mask", "`m.mask`: tensor from line 7"),
        (NET + "m = Net(3, [6]).cuda()\nm.fc.cpu()\n§m", "split over CPU and `cuda:0`"),
        ("def f(x: torch.Tensor):\n    §y = x.exp()", "wherever `x` is (line 2)"),
        ("def f(x: torch.Tensor, device):\n    §y = x.to(device)", "the one that `device` names"),
        ("def f(x: torch.Tensor, load):\n    §y = torch.zeros(3, load())", "`(3, ?)`"),
        ("def f(sizes):\n    a, b = sizes\n    §y = torch.zeros(a, b + 1)", "`(a, b + 1)`"),
        ("def f(n: int, g):\n    y = torch.zeros(n, 2)\n    n = g()\n    return §y", "`(?, 2)`"),
        (DEVICE + "§x = torch.ones(2, device=device)", "`cuda:0` if CUDA is available, else CPU"),
        (DEVICE + "§x = torch.ones(64 if device == 'cuda' else 2)", "`(64,)` if CUDA is available, else `(2,)`"),
        ("w = torch.ones(2, requires_grad=True)\n§y = w * 2", "requires grad, because of line 2"),
        ("w = torch.ones(2, requires_grad=True)\ny = w.detach()\n§y", "cut from the graph by `detach` (line 3)"),
        ("a = torch.ones(4)\n§b = a", "is the same object as `a`"),
        ("a, b = torch.ones(4).chunk(2)\n§b", "views the same storage as `a`"),
        ("a = np.zeros(4)\nb = a[::-1]\n§b", "NumPy array"),
        ("x = torch.ones(2) if input() else None\n§x", "tensor or `None`"),
        ("for n in (2, 3):\n    §x = torch.ones(n)", "`(2,)` or `(3,)`"),
        ("x = torch.ones(1, 2)\nfor _ in range(99):\n    §x = torch.cat([x, x])", "`(?, 2)`"),
        ("print([§row for row in torch.ones(9, 2)])", "`(2,)`"),
        ("def f(x):\n    §y = x.unsqueeze(0).transpose(0, 1).reshape(2, 3)", "`(2, 3)`"),
    ],
)
def test_a_variable(shown, source, said):
    assert said in shown(source)


@pytest.mark.parametrize(
    ("source", "unsaid"),
    [
        (at(NET, "x):"), "Layout"),
        (at(NET, "h = self"), "Grad"),
        ("def f(model, x: torch.Tensor):\n    §y = model(x).unsqueeze(0)", "Device"),
        ("def f(x: torch.Tensor, m):\n    if m is None:\n        m = torch.ones(2)\n    §y = m.exp()", "CPU"),
        ("def f(x):\n    if x.dim() == 3:\n        B, T, C = x.shape\n    return §x", "B, T"),
        ("def f(§x):\n    x.unsqueeze_(0)\n    B, T = x.shape", "B, T"),
        ("a = torch.ones(4)\nb = a[1:]\na = torch.ones(4)\n§b", "Memory"),
        ("m = nn.Linear(2, 2)\ndef f(flag):\n    if flag:\n        m.eval()\n    return §m", "eval"),
        ("import foreign\nfor x in (torch.ones(2), foreign.thing):\n    §x", "tensor"),
    ],
)
def test_a_guess_is_left_out(shown, source, unsaid):
    assert unsaid not in shown(source)


@pytest.mark.parametrize(
    ("source", "proviso"),
    [
        ("def f(x, w):\n    §y = torch.conv2d(x, torch.ones(4, 3, 1, 1))", "the input has a batch dimension"),
        ("def f(x):\n    a, b = x.shape\n    §y = x.permute(1, 0)", "not contiguous after this line, for contiguous"),
        ("§x = torch.ones(2).to('mps' if torch.backends.mps.is_available() else 'cpu')", "no MPS or XPU device"),
        (
            "import argparse\np = argparse.ArgumentParser()\np.add_argument('--n', type=int, default=8)\n"
            "§x = torch.ones(p.parse_args().n)",
            "the command-line options have their defaults",
        ),
        (DEVICE + "§x = torch.ones(2, device=device)\n" + "print()\n" * 3100, "This assumes that CUDA is available"),
    ],
    ids=range(5),
)
def test_an_assumption_is_stated(shown, source, proviso):
    assert proviso in shown(source)


def test_each_caller_is_named_and_none_stands_for_all(shown):
    text = shown("def f(§x):\n    return x + 1\nf(torch.ones(2))\nf(torch.ones(3, 3))\n")
    general, _, callers = text.partition("When this file runs, via line 4 and line 5: tensor")
    assert general.strip() == "`x`"
    assert "**Shape:** via line 4, `(2,)`; via line 5, `(3, 3)`" in callers
    assert "**Device:** CPU" in callers


def test_two_calls_in_one_statement_are_alternatives(shown):
    source = "import foreign\ndef f(§x):\n    return x\nf(torch.ones(2)) + f({})\n"
    assert "`(2,)` or `(3,)`" in shown(source.format("torch.ones(3)"))
    assert shown(source.format("foreign.thing")) == ""


def test_a_loaders_short_last_batch_is_called_batch(shown):
    data = "data = torch.utils.data.TensorDataset(torch.ones(100, 3))\n"
    assert "`(batch, 3)`" in shown(data + "for (§x,) in torch.utils.data.DataLoader(data, batch_size=32):\n    pass")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("t.§reshape(-1)", "It copies: `t` is not contiguous after line 3. The result has shape `(6,)`."),
        ("t.§view(-1)", "It raises: `t` is not contiguous after line 3."),
        ("x.§reshape(-1)", "It returns a view of `x`."),
        ("x.§contiguous()", "It returns `x` itself: already contiguous."),
        ("x.§cpu()", "It returns `x` itself: already on the CPU."),
        ("x.§double()", "It copies `x` from `float32` to `float64`."),
        ("x.§to(device)", "to `cuda:0` if CUDA is available, else it returns `x` itself"),
        ("x.§add_(1)", "It changes `x` in place"),
        ("x.§data", "shares memory with `t` and `x`"),
        ("x.§split(1)", "It returns views of `x`."),
        ("torch.§cat([x, x])", "It makes a new tensor. The result has shape `(4, 3)`."),
        ("torch.§from_numpy(arr)", "It shares memory with `arr`."),
        ("torch.§tensor(arr)", "It copies `arr`."),
    ],
)
def test_a_card_says_what_the_call_does_here(shown, call, said):
    assert said in shown(f"x, arr = torch.ones(2, 3), np.ones(2)\nt = x.t()\n{DEVICE}y = {call}")


class _Named:
    """Stands in for the reader of signatures, and notes what it is asked for."""

    def __init__(self):
        self.asked = []

    def get(self, name, site_packages):
        self.asked.append(name)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("nn.§Conv2d(1, 1, 1)", "torch.nn.Conv2d"),
        ("torch.optim.§Adam([]).step()", "torch.optim.Adam"),
        ("torch.optim.Adam([]).§step()", "torch.optim.Optimizer.step"),
        ("from torch.utils.data import §DataLoader", "torch.utils.data.DataLoader"),
        ("from torch.utils.data import DataLoader as Loader\n§Loader([])", "torch.utils.data.DataLoader"),
        ("torch.ones(1).§grad", "torch.Tensor.grad"),
        ("torch.ones(1).§requires_grad = True", "torch.Tensor.requires_grad"),
        ("def f(x):\n    x.§data.add_(1)\n    return x.unsqueeze(0)", "torch.Tensor.data"),
        ("torch.backends.cudnn.§benchmark = True", "torch.backends.cudnn.benchmark"),
        ("@torch.§no_grad()\ndef f(): pass", "torch.no_grad"),
        ("def f(x: torch.§Tensor): pass", "torch.Tensor"),
        ("if False:\n    torch.§cat([])", "torch.cat"),
        ("class F(torch.autograd.Function): pass\nF.§apply(1)", "torch.autograd.Function.apply"),
        ("def f(torch):\n    torch.§cat([])", None),
        ("def f(act=torch.relu):\n    §act(1)", None),
        ("def f(table):\n    return table.§data", None),
        ("np.ones(2).§reshape(2)", None),
        ("from . import nn as layers\nlayers.§Linear(1, 1)", None),
        ("# torch.§cat\n", None),
        ("'torch.§cat'", None),
    ],
)
def test_the_api_under_the_pointer(tmp_path, monkeypatch, source, name):
    monkeypatch.setattr("torchwise.ide.cards.describe", lambda name, **_: f"<{name}>")
    before, _, after = (IMPORTS + source).partition("§")
    analysis = analyse(tmp_path, Document(tmp_path / "main.py", before + after))
    found = hover(analysis, before.count("\n") + 1, len(before.rpartition("\n")[2]))
    assert found[1].endswith(f"<{name}>") if name else found is None


def test_a_signature_is_asked_for_only_where_there_is_no_written_card(tmp_path):
    analysis = analyse(tmp_path, Document(tmp_path / "main.py", "import torch\ntorch.from_numpy\ntorch.erfinv\n"))
    signatures = _Named()
    for line in (2, 3):
        hover(analysis, line, 7, signatures=signatures)
    assert signatures.asked == ["torch.erfinv"]


def test_a_notebooks_links_name_the_cell(tmp_path):
    cells = [(1, "import torch\nx = torch.ones(2, 3)"), (3, "%time\ny = x.t()"), (4, "y")]
    document = NotebookDocument.join(tmp_path / "a.ipynb", cells)
    _, text = hover(analyse(tmp_path, document), document.cells[2].first_line, 0, lambda span: f"cell:{span.line}")
    assert f"not contiguous after [cell 3, line 2](cell:{document.cells[1].last_line})" in text


def test_an_origin_in_another_file_is_linked_and_its_text_is_at_hand(tmp_path):
    (tmp_path / "my_lib.py").write_text("import torch\n\ndef make():\n    return torch.ones(2)\n")
    (tmp_path / "main.py").write_text("from my_lib import make\nx = make()\n")
    checked = Workspace(Options(folders=(tmp_path,), facts=True)).check(tmp_path / "main.py")
    _, text = hover(checked.analysis, 2, 0, lambda span: checked.document(span.path).path.name)
    assert r"tensor from [my\_lib\.py line 4](my_lib.py)" in text


def test_a_stand_in_for_an_empty_input_does_not_decide_the_device(shown):
    source = "def pad(x, device):\n    x = x.to(device).clone()\n    y = x + 1 if x.numel() else torch.zeros(2)\n"
    assert "cpu" not in shown(source + "    return §y\n").lower()
    assert "cpu" in shown("y = torch.zeros(2)\n§y\n").lower()


def test_the_users_text_stays_text(shown):
    flag = "--cuda`[a](b)`"
    source = (
        f"import argparse\np = argparse.ArgumentParser()\np.add_argument('{flag}', dest='on', action='store_true')\n"
    )
    assert f"`` {flag} ``" in shown(source + "§x = torch.ones(2, device='cuda' if p.parse_args().on else 'cpu')")


def test_hints_show_only_what_changes(labels):
    source = """\
        x = torch.ones(2, 3)
        x = x.relu()
        same = x * 2
        x = x.to(device)
        y = x.t()
        loss = y.sum()
        unknown = foreign(x)
        layer = nn.Linear(2, 2).to(device)
    """
    assert labels(DEVICE + textwrap.dedent(source)) == ["x: (2, 3)", "x: cuda:0|cpu", "y: (3, 2)", "loss: ()"]


def test_hints_use_the_codes_names_and_mark_a_callers_numbers(labels):
    assert labels(NET)[-3:] == ["h: (B, T, 2*hidden)", "flat: (B*T, 2*hidden)", "y: (B, T, int(hidden*0.5))"]
    source = "def f(x):\n    y = x.sum(0)\nf(torch.ones(2, 3))\n"
    assert labels(source) == ["y: e.g. (3,)"]
    assert labels(source + "f(torch.ones(2, 4))\n") == []


def test_a_hints_tooltip_is_the_hover(tmp_path):
    analysis = analyse(tmp_path, Document(tmp_path / "main.py", IMPORTS + "x = torch.ones(2)\n"))
    assert [hint.tooltip for hint in hints(analysis)] == [hover(analysis, 2, 0)[1]]
