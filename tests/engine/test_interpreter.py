"""The engine agrees with Python wherever it claims to know a value."""

import textwrap

import pytest

from torchwise.engine import entries
from torchwise.engine.events import Called
from torchwise.engine.interpreter import Interpreter
from torchwise.engine.scalars import Const
from torchwise.engine.sequences import Ordered
from torchwise.library import catalogue, process
from torchwise.project.project import Project
from torchwise.project.reads import Reads

UNKNOWN = object()


def plain(value):
    if isinstance(value, Ordered) and value.items.exact:
        return [plain(item) for item in value.items.values]
    return value.value if isinstance(value, Const) else UNKNOWN


def printed(source, root):
    """What the engine takes each `print` to get."""
    (root / "main.py").write_text(textwrap.dedent(source))
    project, found = Project(root), []
    it = Interpreter(catalogue.load(), Reads(project, {}), project.module(root / "main.py"), None)

    def listen(it, event):
        if isinstance(event, Called) and event.callee.api == "builtins.print":
            found.append([plain(value) for value in event.call.args])

    it.listener = listen
    process.start(it)
    entries.run_script(it)
    return found


KNOWN = {
    "closures": """
        def counter():
            count = 0
            def step(by=1):
                nonlocal count
                count += by
                return count
            return step
        step = counter()
        step(by=4)
        print(step(), [f() for f in [lambda i=i: i for i in range(3)]])
    """,
    "inheritance": """
        class A:
            size = 1
            def __init__(self): self.seen = ["a"]
            @property
            def double(self): return self.size * 2
            @classmethod
            def make(cls): return cls()
        class B(A):
            def __init__(self):
                super().__init__()
                self.seen.append("b")
        class C(A):
            size = 3
            def __init__(self):
                super(C, self).__init__()
                self.seen.append("c")
        class D(B, C): pass
        d = D.make()
        print(d.seen, d.double, isinstance(d, C))
    """,
    "records": """
        from collections import namedtuple
        from dataclasses import dataclass, field
        @dataclass
        class Base:
            width: int
            names: list = field(default_factory=list)
        @dataclass
        class Config(Base):
            depth: int = 2
            def __post_init__(self): self.total = self.width * self.depth
        pair = namedtuple("Pair", "x y")(1, y=2)
        print(Config(4).total, Config(1).names, pair.y)
    """,
    "arguments": """
        from functools import partial, wraps
        def twice(function):
            @wraps(function)
            def wrapper(*args, **kwargs): return 2 * function(*args, **kwargs)
            return wrapper
        @twice
        def add(a, b=1, *rest, c, **others): return a + b + len(rest) + c + others.get("d", 0)
        first, *middle, last = range(5)
        print(partial(add, c=3)(*[1, 2, 3], **{"d": 4}), middle, last)
    """,
    "loops": """
        found = []
        for index, (a, b) in enumerate(zip("abcd", [1, 2, 3, 4])):
            if b == 2: continue
            if a == "d": break
            found.append(f"{a}{index}")
        else:
            found.append("never")
        n = 0
        while n < 3: n += 1
        def squares():
            for i in (1, 2): yield i * i
        print(found, n, list(squares()), {k: v + 1 for k, v in {"a": 1}.items()}["a"])
    """,
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_values_are_pythons(name, tmp_path):
    real = []
    exec(textwrap.dedent(KNOWN[name]), {"print": lambda *values: real.append(list(values)), "__name__": "__main__"})
    assert printed(KNOWN[name], tmp_path) == real


def test_a_repeated_condition_has_one_outcome(tmp_path):
    source = """
        flag = input()
        name = "on" if flag else "off"
        print(name)
        if not flag:
            print(name)
    """
    assert printed(source, tmp_path) == [[UNKNOWN], ["off"]]


def test_an_early_return_keeps_its_own_effects(tmp_path):
    source = """
        def fill(box):
            if input():
                box["a"], box["b"] = 1, 5
                return
            box["a"], box["b"] = 2, 5
        box = {}
        fill(box)
        print(box["a"], box["b"])
    """
    assert printed(source, tmp_path) == [[UNKNOWN, 5]]


def test_a_long_loop_forgets_what_it_changes(tmp_path):
    source = """
        count, items, fixed = 0, [], 7
        for _ in range(1000):
            count += 1
            items.append(count)
        print(count, len(items), fixed)
    """
    assert printed(source, tmp_path) == [[UNKNOWN, UNKNOWN, 7]]


def test_an_unknown_call_forgets_what_it_can_reach(tmp_path):
    source = """
        from somewhere import change
        inner, other = [1], [2]
        change({"key": (inner,)})
        print(inner, other)
    """
    assert printed(source, tmp_path) == [[UNKNOWN, [2]]]


def test_recursion_and_runaway_growth_end(tmp_path):
    source = """
        def forever(n): return forever(n + 1) + forever(n + 2)
        print(forever(0), 10 ** 10 ** 10, "a" * 10 ** 12, len([0] * 10 ** 12))
    """
    assert printed(source, tmp_path) == [[UNKNOWN] * 4]


def test_a_global_that_is_first_needed_in_a_branch_exists_on_both_paths(tmp_path):
    options = "class Settings:\n    def __init__(self):\n        self.size = 2\nsettings = Settings()\n"
    (tmp_path / "options.py").write_text(options)
    source = "import options, outside\nif outside.flag:\n    options.settings.size = 3\nprint(options.settings.size)\n"
    assert printed(source, tmp_path) == [[UNKNOWN]]
