"""The lists by which rules say that torch refuses an argument, tried on torch."""

import operator

import numpy as np
import pytest
import torch

from torchwise.library import table
from torchwise.rules.api.invalid_option import ONE_DIMENSION
from torchwise.rules.api.method_of_tensors import NOT_OF_ARRAYS
from torchwise.rules.shape.float_size import FACTORIES, METHODS, OPTIONS
from torchwise.rules.shape.wrong_argument_kind import OF_ONE_TENSOR, STRICT_LAYERS

METHOD_ARGUMENTS = {"narrow": (0, 0, 2), "chunk": (2,), "split": (2,), "topk": (2,)}
LAYERS = {
    "Linear": ({"in_features": 4, "out_features": 4}, (2, 4)),
    "Conv1d": (
        {"in_channels": 4, "out_channels": 4, "kernel_size": 1, "stride": 1, "padding": 1, "dilation": 1},
        (2, 4, 4),
    ),
    "BatchNorm1d": ({"num_features": 4}, (2, 4)),
    "Embedding": ({"num_embeddings": 4, "embedding_dim": 4}, None),
    "GRU": ({"input_size": 4, "hidden_size": 4, "num_layers": 1}, (2, 4)),
    "GroupNorm": ({"num_groups": 2, "num_channels": 4}, (2, 4)),
    "MultiheadAttention": ({"embed_dim": 4, "num_heads": 2}, None),
    "TransformerEncoderLayer": ({"d_model": 4, "nhead": 2, "dim_feedforward": 4}, (2, 4)),
    "AdaptiveAvgPool1d": ({"output_size": 2}, (2, 4)),
    "LayerNorm": ({"normalized_shape": 4}, (2, 4)),
}


@pytest.mark.parametrize("name", ONE_DIMENSION)
def test_an_op_along_one_dimension_takes_no_sequence(name):
    function = getattr(torch, name)
    function(torch.ones(2, 2), 0)
    for several in ((0, 1), [0]):
        with pytest.raises(TypeError):
            function(torch.ones(2, 2), several)


@pytest.mark.parametrize("api", OF_ONE_TENSOR)
def test_a_function_of_one_tensor_takes_nothing_else(api):
    function = operator.attrgetter(api.removeprefix("torch."))(torch)
    function(torch.ones(2))
    for other in (2, 2.0, [1.0, 2.0], [torch.ones(2)], np.ones(2)):
        with pytest.raises((TypeError, AttributeError)):
            function(other)


@pytest.mark.parametrize("name", sorted(STRICT_LAYERS))
def test_a_strict_layer_takes_no_python_data(name):
    function, scores, labels = getattr(torch.nn.functional, name), torch.ones(2, 2), torch.tensor([0, 1])
    arguments = {
        "embedding": [labels, scores],
        "conv1d": [scores, torch.ones(1, 2, 1)],
        "conv2d": [scores[None], torch.ones(1, 1, 1, 1)],
        "relu": [scores],
        "softmax": [scores, 0],
        "log_softmax": [scores, 0],
        "cross_entropy": [scores, labels],
        "nll_loss": [scores, labels],
    }.get(name, [scores, scores])
    function(*arguments)
    for position in range(2 if name.endswith("_loss") or "entropy" in name else 1):
        for other in (1, 1.0, arguments[position].tolist()):
            with pytest.raises((TypeError, AttributeError)):
                function(*arguments[:position], other, *arguments[position + 1 :])


@pytest.mark.parametrize("name", [*METHODS, *FACTORIES])
def test_no_size_may_be_a_float(name):
    function, sizes = getattr(torch.ones(4) if name in METHODS else torch, name), METHOD_ARGUMENTS.get(name, (4,))
    function(*sizes)
    for position in range(len(sizes)):
        with pytest.raises((TypeError, RuntimeError)):
            function(*(float(size) if place == position else size for place, size in enumerate(sizes)))


@pytest.mark.parametrize("option", sorted(OPTIONS - {"pad"}))
def test_no_whole_option_of_a_layer_may_be_a_float(option):
    name = next(name for name, (options, _) in LAYERS.items() if option in options)
    options, shape = LAYERS[name]

    def run(**changes):
        layer = getattr(torch.nn, name)(**{**options, **changes})
        return shape and layer(torch.ones(shape))

    run()
    assert option in table.layer_options(f"torch.nn.{name}")
    with pytest.raises(TypeError):
        run(**{option: float(options[option])})


def test_the_methods_of_tensors_are_missing_from_arrays():
    assert all(hasattr(torch.ones(1), name) for name in NOT_OF_ARRAYS)
    assert not [name for name in NOT_OF_ARRAYS if hasattr(np.ones(1), name)]
