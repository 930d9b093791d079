import subprocess
import sys

import pytest

from torchwise.library import table


def saved(row, *, certain=True):
    return {(s.what, when) for s in row.saves if s.certain == certain for when in s.when}


def test_unknown_names_have_nothing():
    assert table.rows("torch.nope") == ()
    assert table.layer_options("torch.add") is None
    assert table.layer_weights("torch.nn.Nope") == {}


def test_reading_the_table_does_not_import_torch():
    code = "import sys, torchwise.library.table as t; assert t.rows('torch.add') and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("torch.Tensor.shape", True),
        ("torch.Tensor.cuda", True),
        ("torch.float32", True),
        ("torch.nn.Sequential", True),
        ("torch.nn.functional.relu", True),
        ("torch.Tensor.astype", False),
        ("torch.nn.Relu", False),
        ("numpy.add", False),
        ("", False),
    ],
)
def test_exists(name, expected):
    assert table.exists(name) is expected


def test_every_row_is_well_formed():
    for name in table.names():
        assert table.exists(name)
        rows = table.rows(name)
        for index, row in enumerate(rows):
            own = {"weight", "bias"} if table.layer_options(name) is not None else set()
            known = {*row.tensors, *own}
            results = {f"result{i or ''}" for i in range(len(row.outputs))}
            assert {s.what for s in row.saves} <= known | results, name
            assert {when for s in row.saves for when in s.when} <= known, name
            assert {*row.free_devices, *row.same_dtype, *row.frees_when} <= known, name
            assert not any(s.certain and s.unless for s in row.saves), name
            assert len(row.outputs) == {"tensor": 1, "list": 1, "other": 0}.get(row.returns, len(row.outputs)), name
            assert not any(set(earlier.requires) <= set(row.requires) for earlier in rows[:index]), name
            assert not name.startswith("torch.Tensor.") or row.params[0] == "input", name


def test_overloads_come_most_specific_first():
    assert [(row.requires, row.returns) for row in table.rows("torch.max")] == [
        (("dim",), "tuple"),
        (("other",), "tensor"),
        ((), "tensor"),
    ]
    assert [output.name for output in table.rows("torch.max")[0].outputs] == ["values", "indices"]


def test_a_product_saves_each_factor_for_the_other():
    assert saved(table.rows("torch.Tensor.mul")[0]) == {("input", "other"), ("other", "input")}
    assert saved(table.rows("torch.Tensor.mul_")[0]) == {("other", "input")}
    assert table.rows("torch.Tensor.add")[0].saves == ()


def test_squaring_does_not_save_its_result():
    (row,) = table.rows("torch.Tensor.pow")
    assert [s.when for s in row.saves if s.what == "result"] == [("exponent",)]


@pytest.mark.parametrize("name", ["torch.nn.ReLU", "torch.nn.functional.relu"])
def test_inplace_is_a_row_of_its_own(name):
    inplace, plain = table.rows(name)
    assert (inplace.requires, inplace.outputs[0].alias, plain.outputs[0].alias) == (("inplace",), "self", "copy")
    assert saved(inplace) == saved(plain) == {("result", "input")}


def test_paths_that_copy_are_never_certain():
    for name in ("torch.matmul", "torch.nn.LSTM", "torch.nn.functional.scaled_dot_product_attention"):
        assert not saved(table.rows(name)[0]) and saved(table.rows(name)[0], certain=False)
    (conv_input,) = (s for s in table.rows("torch.nn.Conv2d")[0].saves if s.what == "input")
    assert (conv_input.certain, conv_input.unless) == (False, ("padding", "padding_mode"))
    for name in ("torch.nn.Dropout", "torch.Tensor.reshape", "torch.Tensor.contiguous", "torch.Tensor.cpu"):
        assert table.rows(name)[-1].outputs[0].alias == "maybe"


@pytest.mark.parametrize(
    ("name", "rule", "free"),
    [
        ("torch.Tensor.add", "elementwise", ()),
        ("torch.Tensor.floor_divide", "elementwise", ()),
        ("torch.where", "elementwise", ()),
        ("torch.Tensor.index_put_", "elementwise", ("indices",)),
        ("torch.cat", "strict", ()),
        ("torch.gather", "strict", ()),
        ("torch.matmul", "strict", ()),
        ("torch.nn.Embedding", "strict", ()),
        ("torch.nn.LSTM", "strict", ()),
        ("torch.Tensor.copy_", "any", ()),
        ("torch.Tensor.type_as", "any", ()),
        ("torch.nn.functional.ctc_loss", "any", ()),
    ],
)
def test_device_rules(name, rule, free):
    row = table.rows(name)[0]
    assert (row.device, row.free_devices) == (rule, free)


def test_layer_options_and_weights():
    options = table.layer_options("torch.nn.Linear")
    assert list(options.items())[:3] == [("in_features", ...), ("out_features", ...), ("bias", True)]
    assert list(table.layer_options("torch.nn.RNN"))[:4] == ["input_size", "hidden_size", "num_layers", "nonlinearity"]
    assert table.layer_weights("torch.nn.BatchNorm2d") == {
        "weight": "parameter",
        "bias": "parameter",
        "running_mean": "buffer",
        "running_var": "buffer",
        "num_batches_tracked": "buffer",
    }
    assert table.layer_weights("torch.nn.ReLU") == {}
