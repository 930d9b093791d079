import pytest

from torchwise.dap.dependencies import later_users, needed_cells

IMPORTS = "+import os, sys, torch, numpy as np, matplotlib.pyplot as plt\nfrom torch import nn"

# The last cell is the one to run. An earlier one starts with + if it is needed, and - if not.
CASES = {
    "definitions": ["+a = 1", "-b = 2", "+c = a + 1", "print(c)"],
    "a call may change its argument": ["+def setup(m): m.cuda()", "+model = make()", "+setup(model)", "model(1)"],
    "even if its result is kept": ["+def fit(m): pass", "+model = []", "+log = fit(model)", "model"],
    "a method may change its receiver": [IMPORTS, "+m = nn.ReLU()", "+m.cuda()", "m(torch.ones(1))"],
    "looking changes nothing": [
        IMPORTS,
        "+x = torch.ones(1)",
        "-print(x.size())\nplt.plot(x)",
        "-y = torch.exp(x)",
        "x",
    ],
    "through an alias": ["+m = []", "+part = m.head", "+part.cuda()", "m"],
    "through an alias made for the target": ["+x = []", "+y = x", "+x.append(1)", "y"],
    "through a container": ["+m = []", "+all_ = []\nall_.append(m)", "+for each in all_: each.cuda()", "m"],
    "through an attribute": ["+m = []\nbox = []", "+box.m = m", "+box.move()", "m"],
    "through an optimizer": [IMPORTS, "+m = nn.ReLU()", "+o = torch.optim.SGD(m.parameters())", "+o.step()", "m"],
    "through a function's globals": ["+m = []", "+def move(): m.cuda()", "+move()", "m"],
    "a global statement": ["+def pick():\n    global d\n    d = 1", "+pick()", "d"],
    "a late binding": ["+def f(): return scale", "+scale = 2", "-other = 3", "f()"],
    "a rebinding hides the old value": ["-x = []", "-x.append(1)", "+x = []", "x"],
    "but not a conditional one": ["+x = 1", "+if 0: x = 2", "x"],
    "the target's own names": ["-x = []\nfor i in x: pass", "x = []\nfor i in x:\n    y = i\n    print(y)"],
    "a function's own names": ["-x = []", "def f(x): return [x for x in x]\nf(1)"],
    "another model's training": [
        IMPORTS,
        "+class Net(nn.Module): pass\ndevice = torch.device('cuda')\nlr = 1e-3",
        "-big = Net().to(device)\no = torch.optim.SGD(big.parameters(), lr)\nfor _ in range(9): o.step()",
        "Net().to(device)(lr)",
    ],
    "seeds": [IMPORTS, "+torch.manual_seed(0)", "+np.random.seed(0)", "-a = torch.rand(1)", "torch.rand(1)"],
    "set-up": [
        IMPORTS,
        "+os.environ['A'] = '1'",
        "+sys.path.append('.')",
        "+torch.backends.cudnn.benchmark = True",
        "1",
    ],
    "set-up in a function": [IMPORTS, "+def pick(): torch.set_default_device('cuda')", "+d = pick()", "1"],
    "an unknown library": ["+import helpers", "+handle = helpers.start()", "1"],
    "an import for its effect": ["+import patches", "-import json", "1"],
    "a star import": ["+from helpers import *", "+prepare()", "1"],
    "a patched class": ["+class A: pass", "+A.size = 2", "A()"],
    "a registry": ["+table = {}\ndef enter(f): table[0] = f", "+@enter\ndef f(): pass", "table[0]()"],
    "a file": [IMPORTS, "+torch.save(1, 'a.pt')", "torch.load('a.pt')"],
    "a file that is not read": [IMPORTS, "-torch.save(1, 'a.pt')", "torch.ones(1)"],
    "in-place functions": [IMPORTS, "+w = torch.ones(1)", "+nn.init.zeros_(w)", "+torch.add(w, 1, out=w)", "w"],
    "reflection": ["+a = 1", "+b = 2", "eval('a')"],
    "a broken cell that matters": ["+x = (", "x"],
    "a broken cell that does not": ["-y = (", "+x = 1", "x"],
    "a very long expression": ["+a = 1", "+x = a" + " + a" * 900, "x"],
    "deleting": ["+x = 1", "+del x", "x"],
}


@pytest.mark.parametrize("case", CASES)
def test_needed_cells(case):
    *earlier, target = CASES[case]
    needed = needed_cells([cell[1:] for cell in earlier] + [target], {len(earlier)})
    assert [cell for i, cell in enumerate(earlier) if (i in needed) != (cell[0] == "+")] == []


def test_later_users_of_a_method():
    cells = ["class Net:\n    def forward(self):\n        return 1", "print(2)", "net = Net()", "net.forward()"]
    assert later_users(cells, 0, 3) == [2, 3]
    assert later_users(cells, 1, 1) == []
