"""An API with no written card gets the measured table in words."""

import re

import pytest

from torchwise.ide.cards import Signature, cards, describe
from torchwise.ide.cards.measured import facts
from torchwise.library import table


def test_a_whole_hover():
    signature = Signature(("torch.mul(input, other)",), "Multiplies input by other.")
    assert describe("torch.mul", here="Gives (2, 3).", signature=signature).split("\n\n") == [
        "```python\ntorch.mul(input, other)\n```",
        "**Here:** Gives (2, 3).",
        "Multiplies input by other.",
        "- **Result:** a new tensor that shares no memory.\n"
        "- **dtype:** promoted from the arguments.\n"
        "- **Differentiable:** yes.\n"
        "- **Saved for backward:** `other` if `input` requires grad; `input` if `other` requires grad.\n"
        "- **Devices:** all tensors must be on one device, but a 0-dim input may stay on the CPU.",
        f"*These facts are for torch {table.torch_version()}.*",
    ]


@pytest.mark.parametrize(
    ("name", "label", "text"),
    [
        ("Tensor.narrow", "Result", "a view that shares memory with this tensor."),
        ("Tensor.unbind", "Result", "several tensors, each a view that shares memory with this tensor."),
        ("Tensor.double", "Result", "a tensor that may share memory with this tensor."),
        ("Tensor.tanh_", "Result", "this tensor itself, changed in place."),
        ("sort", "Result", "a tuple `(values, indices)` in new memory."),
        (
            "nn.ELU",
            "Result",
            "With `inplace`: `input` itself, changed in place. Otherwise: a new tensor that shares no memory.",
        ),
        ("sum", "dtype", "that of `input`, but integers and bool give `int64`."),
        ("sqrt", "dtype", "that of `input`, but integers give the default float type."),
        ("nn.EmbeddingBag", "dtype", "that of `weight`."),
        ("sort", "dtype", "for `values`, that of `input`; for `indices`, `int64`."),
        (
            "unique",
            "dtype",
            "With `return_counts`, or with `return_inverse`: for result `[0]`, that of `input`; for the rest, `int64`. "
            "Otherwise: that of `input`.",
        ),
        ("nn.Linear", "One dtype for", "`input` and `weight`, outside autocast."),
        ("Tensor.eq", "Differentiable", "no."),
        ("Tensor.expand_as", "Differentiable", "yes, but not with respect to `other`."),
        ("tanh", "Saved for backward", "the result."),
        ("add", "Saved for backward", "no argument or result."),
        ("Tensor.eq", "Saved for backward", None),
        ("fft.fft", "Saved for backward", "`input` on some calls."),
        (
            "nn.Linear",
            "Saved for backward",
            "`weight` if `input` requires grad; "
            "`input` if `weight` requires grad (not always where an argument is not contiguous).",
        ),
        ("index_select", "Devices", "all tensors must be on one device."),
        ("Tensor.type_as", "Devices", "the arguments may be on different devices."),
        ("tanh", "Devices", None),
        ("nn.functional.nll_loss", "Not measured", "calls that pass `size_average` or `reduce`."),
    ],
)
def test_a_fact_in_words(name, label, text):
    assert facts(f"torch.{name}").get(label) == text


def test_a_save_that_depends_on_the_kernel_says_so():
    assert facts("torch.nn.GRU")["Saved for backward"].endswith(" on some back ends.")


def test_every_row_reads_as_a_short_hover():
    for name in table.names() - set(cards()):
        text = describe(name)
        assert (text is not None) == any(row.outputs for row in table.rows(name)), name
        assert text is None or (len(text) < 1000 and not re.search(r"None|unknown|result\d|: \.|  ", text)), name


@pytest.mark.parametrize("name", ["torch", "torch.nn", "torch.float32", "torch.nonesuch", "numpy.sum", "", "."])
def test_nothing_is_said_of_a_name_without_facts(name):
    assert describe(name) is None


def test_a_signature_or_a_sentence_alone_is_shown():
    assert describe("torch.full", signature=Signature(("torch.full(size)",))) == "```python\ntorch.full(size)\n```"
    assert describe("torch.full", here="On the CPU.") == "```python\ntorch.full\n```\n\n**Here:** On the CPU."


def test_only_the_first_overloads_are_shown():
    text = describe("torch.full", signature=Signature(tuple(f"f({letter})" for letter in "abcde")))
    assert text == "```python\nf(a)\nf(b)\nf(c)\n# and 2 more\n```"


def test_text_from_the_users_files_stays_text():
    signature = Signature(("f(x='```')",), "# A *b* [c](command:d)\n\n<img> `e` http://f $(g)")
    assert describe("torch.full", signature=signature).split("\n\n") == [
        "````python\nf(x='```')\n````",
        r"\# A \*b\* \[c\](command:d) \<img\> \`e\` http\://f \$(g)",
    ]


@pytest.mark.parametrize(("summary", "shown"), [("1. First", r"1\. First"), ("- a - b", r"\- a - b")])
def test_a_summary_does_not_become_a_list(summary, shown):
    assert describe("torch.full", signature=Signature(("f()",), summary)).endswith(f"\n\n{shown}")
