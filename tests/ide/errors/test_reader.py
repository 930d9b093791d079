"""One error in the many forms in which it gets pasted."""

import json
import random
import textwrap

import pytest
from markdown_it import MarkdownIt

from torchwise.ide.errors import cleaning, rendering
from torchwise.ide.errors.explaining import explain

ERROR = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x5 and 3x2)"
LIBRARY = "/opt/environments/vision/lib/python3.11/site-packages/torch/nn/modules/linear.py"
PLAIN = f"""\
Traceback (most recent call last):
  File "/srv/experiments/classifier/train.py", line 9, in <module>
    model(batch)
  File "/srv/experiments/classifier/networks/model.py", line 21, in forward
    return self.head(x)
           ^^^^^^^^^^^^
  File "{LIBRARY}", line 125, in forward
    return F.linear(input, self.weight, self.bias)
{ERROR}
"""
IPYTHON = f"""\
---------------------------------------------------------------------------
RuntimeError                              Traceback (most recent call last)
Cell In[3], line 2
      1 model = Net()
----> 2 model(batch)

File ~/classifier/networks/model.py:21, in Net.forward(self, x)
     20 def forward(self, x):
---> 21     return self.head(x)

File {LIBRARY}:125, in Linear.forward(self, input)
    124 def forward(self, input: Tensor) -> Tensor:
--> 125     return F.linear(input, self.weight, self.bias)

{ERROR}
"""
COLAB = f"""\
RuntimeError                              Traceback (most recent call last)
<ipython-input-3-0a1b2c3d4e5f> in <cell line: 2>()
      1 model = Net()
----> 2 model(batch)

3 frames
/content/networks/model.py in forward(self, x)
     20     def forward(self, x):
---> 21         return self.head(x)
     22

{LIBRARY} in forward(self, input)
--> 125         return F.linear(input, self.weight, self.bias)

{ERROR}
"""
RICH = f"""\
╭──────────── Traceback (most recent call last) ────────────╮
│ /srv/networks/model.py:21 in forward                      │
│                                                           │
│   20 │   def forward(self, x):                            │
│ ❱ 21 │   │   return self.head(x)                          │
╰───────────────────────────────────────────────────────────╯
{ERROR}
"""
LAUNCHER = """\
Traceback (most recent call last):
  File "/opt/env/bin/torchrun", line 8, in <module>
    sys.exit(main())
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
"""
OTHER = 'Traceback (most recent call last):\n  File "main.py", line 3, in <module>\n    go()\nValueError: bad batch\n'
LOST = OTHER.replace("ValueError: bad batch", "RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer")


def prefixed(prefix, text=PLAIN):
    return "".join(prefix.format(number) + line for number, line in enumerate(text.splitlines(True), 8))


def chopped(width, text=PLAIN):
    return "\n".join(line[at : at + width] for line in text.splitlines() for at in range(0, len(line), width))


def filled(width):
    return "\n".join(textwrap.fill(line, width, break_long_words=False) for line in PLAIN.splitlines())


FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "colours": prefixed("\x1b[0;31m").replace("line 21", "line \x1b[35m21\x1b[0m"),
    "rank": prefixed("[rank3]: "),
    "tee": prefixed("[default0]:[rank0]: "),
    "slurm": prefixed(" 2: "),
    "ray": prefixed("\x1b[36m(Trainer pid=412)\x1b[0m "),
    "timestamps": prefixed("2024-05-01T10:00:{}.123Z "),
    "logger": prefixed("2024-05-01 10:00:{},123 - train - ERROR - "),
    "compose": prefixed("trainer-1  | [rank0]: "),
    "quoted": prefixed("> "),
    "group": prefixed("    | "),
    "indented": prefixed("      "),
    "unindented": "\n".join(map(str.strip, PLAIN.splitlines())),
    "double-spaced": PLAIN.replace("\n", "\n\n"),
    "fenced": f"It fails:\n```\n{PLAIN}```\nWhy?",
    "progress": " 10%|#  | 1/10\r 20%|## | 2/10" + PLAIN,
    "json": json.dumps({"level": "error", "exc_info": PLAIN}),
    "one-line": " ".join(PLAIN.split()),
    "no-header": PLAIN.partition("\n")[2],
    **{f"chopped-{width}": chopped(width) for width in (40, 47, 55, 60, 64, 80)},
    **{f"filled-{width}": filled(width) for width in (50, 60, 66, 80)},
    "ipython": IPYTHON,
    "colab": COLAB,
    "rich": RICH,
    "cause": f"{PLAIN}\nThe above exception was the direct cause of the following exception:\n\n{OTHER}",
    "context": f"{OTHER}\nDuring handling of the above exception, another exception occurred:\n\n{PLAIN}",
    "torchrun": prefixed("[rank1]: ") + prefixed("[rank0]: ", LOST) + LAUNCHER,
    "interleaved": "".join(f"[rank0]: {line}[rank1]: {line}" for line in PLAIN.splitlines(True)),
    "old-worker": OTHER.replace("ValueError: bad batch\n", f"RuntimeError: {PLAIN}"),
    "then-ignored": f"{PLAIN}Exception ignored in: <function f>\n{OTHER}",
    "after-a-warning": "a.py:1: UserWarning: Failed to initialize NumPy\n  import torch\n" + PLAIN,
    "in-a-long-log": "step 1 loss 0.5\n" * 100_000 + PLAIN + "\n\n" + "done\n" * 200_000,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_read(form):
    explanation = explain(FORMS[form])
    assert explanation.id == "matmul-shapes" and "`(4, 5)` and the right `(3, 2)`" in explanation.cause
    frame = explanation.frame.frame
    assert (frame.path.endswith("/networks/model.py"), frame.line, frame.source) == (True, 21, "return self.head(x)")


def test_the_other_errors_of_a_chain_are_named():
    assert explain(FORMS["cause"]).notes == ("It led to `ValueError: bad batch`.",)
    assert explain(FORMS["context"]).notes == ("It followed from `ValueError: bad batch`.",)


def test_an_unknown_error_comes_before_the_launchers_report():
    explanation = explain(prefixed("[rank0]: ", OTHER) + LAUNCHER)
    assert (explanation.status, explanation.message, explanation.via) == ("unknown", "bad batch", ("rank 0",))
    assert explain(LAUNCHER).id == "child-failed"


def test_a_traceback_without_its_message_still_has_a_frame():
    explanation = explain(PLAIN.removesuffix(ERROR + "\n"))
    assert explanation.status == "unknown" and "stops before" in explanation.cause
    assert explanation.frame.frame.line == 21


@pytest.mark.parametrize("text", ["", " \n", cleaning.decode(random.Random(0).randbytes(5000)), "\0" * 100])
def test_empty_and_binary_input(text):
    assert explain(text).status == "unreadable"


@pytest.mark.parametrize(
    "unit",
    ["a", "a.", "A.", "1", " x", "\x1b[", 'File "', 'File "\n', "E   \n", "x.py in f\n", "AError: \n", "[rank0]:"],
)
def test_a_huge_repetitive_input_is_unknown(unit):
    assert explain(unit * (1_000_000 // len(unit))).status == "unknown"


def assert_inert(explanation):
    text = rendering.as_text(explanation)
    assert "\x1b" not in text and "\r" not in text
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(rendering.as_markdown(explanation))
    kinds = {token.type for block in blocks for token in (block, *(block.children or ()))}
    assert not kinds & {"html_inline", "html_block", "link_open", "image", "em_open", "strong_open", "table_open"}
    json.dumps(rendering.as_json(explanation))


MARKUP = "`` <img src=x> [a](command:b) ![c](d) **e** ``` \x1b]0;f\x07 ` <b>"


def test_the_users_text_stays_text():
    text = PLAIN.replace("4x5", f"{MARKUP}x5").replace("self.head(x)", MARKUP).replace("networks", MARKUP)
    explanation = explain(OTHER.replace("bad batch", MARKUP) + text + "~~~\n# heading")
    assert "<img" in explanation.cause and "<img" in explanation.frame.frame.path and "<img" in explanation.notes[0]
    assert_inert(explanation)


@pytest.mark.parametrize("seed", range(5))
def test_mangled_text_always_gets_an_inert_answer(seed):
    chance = random.Random(seed)
    pieces = [text for text in FORMS.values() if len(text) < 5000] + [MARKUP, "9" * 5000, "\ud800", "²", "E   ", "\0"]
    for _ in range(100):
        text = chance.choice(pieces)
        for _ in range(chance.randrange(6)):
            other, at = chance.choice(pieces), chance.randrange(len(text) + 1)
            start = chance.randrange(len(other))
            text = text[:at] + other[start : start + chance.randrange(200)] + text[at + chance.randrange(30) :]
        explanation = explain(text)
        assert explanation.cause and (explanation.id is not None) == (explanation.status == "known")
        assert_inert(explanation)
