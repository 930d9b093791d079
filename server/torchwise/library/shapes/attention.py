"""Attention, the Transformer layers and their masks."""

from __future__ import annotations

from typing import NamedTuple

from torchwise.engine.classes import NativeClass
from torchwise.engine.instances import Instance
from torchwise.engine.sizes import Size, differ
from torchwise.engine.values import Unknown
from torchwise.library.facts import layout as layouts
from torchwise.library.facts.shape import Shape
from torchwise.library.ops.op import Op, Undecided
from torchwise.library.shapes.base import (
    Parts,
    View,
    broadcast,
    check_fits,
    described,
    fail,
    rule,
    shape_of,
    tensor,
    trailing,
    unequal,
)


@rule("scaled_dot_product_attention")
def _scaled_dot_product(op: Op) -> Shape:
    query, key, value = (trailing(op, 2, name) for name in ("query", "key", "value"))
    if 0 in (query.count, key.count, value.count):
        raise Undecided
    if differ(query.dims[-1], key.dims[-1]):
        fail(op, f"{{query}} has {query.dims[-1]} features a head, but {{key}} has {key.dims[-1]}")
    batch = query.replacing(query.dims[:-2])
    if op.flag("enable_gqa") is False:
        batch = broadcast(batch, key.replacing(key.dims[:-2])) or batch
    if mask := op.operand("attn_mask"):
        check_fits(op, mask, batch.replacing([*batch.dims, query.dims[-2], key.dims[-2]]))
    if op.flag("enable_gqa") is False:
        batch = broadcast(batch, value.replacing(value.dims[:-2])) or batch
    return batch.replacing([*batch.dims, query.dims[-2], value.dims[-1]])


class _Sequence(NamedTuple):
    """An operand of an attention layer."""

    name: str
    batch: tuple[Size, ...]
    """Empty for a single sequence."""
    length: Size


def _sequence(op: Op, name: str, *width_options: str) -> _Sequence | None:
    """Checks an operand's rank and features. Gives `None` where its batch size and length are not known."""
    shape = shape_of(op, name)
    option = next((option for option in width_options if op.given(option) is not None), None)
    if option and shape.dims and differ(shape.dims[-1], op.size(option)):
        problem = f"{described(op, name)}, but {{layer}} expects {op.size(option)} features in the last dimension"
        fail(op, problem, option, shape.dims[-1])
    if shape.rank not in (2, 3, None):
        fail(op, f"{{layer}} expects 2 or 3 dimensions, but {described(op, name)}")
    is_batch_first = op.flag("batch_first")
    if shape.rank == 2:
        return _Sequence(name, (), shape.dims[0])
    if shape.rank is None or is_batch_first is None:
        return None
    batch, length = shape.dims[:2] if is_batch_first else shape.dims[1::-1]
    return _Sequence(name, (batch,), length)


def _layout_hint(op: Op) -> str:
    return "" if op.flag("batch_first") else ". Without `batch_first=True`, the batch is dimension 1"


def _check_attention(op: Op, query: _Sequence | None, key: _Sequence | None, masks: tuple[str, str, str]) -> None:
    """`masks` names the attention mask, the padding mask, and the flag with which the first may go unread."""
    if query is None or key is None or 0 in (*query.batch, query.length, key.length):
        return
    hint = _layout_hint(op) if query.batch else ""
    if unequal(Shape(query.batch), Shape(key.batch)):
        fail(op, f"{described(op, query.name, key.name)}, so their batch sizes differ{hint}")
    mask, padding, is_causal = masks
    given, wanted = shape_of(op, padding), Shape((*key.batch, key.length))
    if unequal(given, wanted):
        fail(op, f"{described(op, key.name)}, so {{{padding}}} must have shape {wanted}, not {given}{hint}")
    given, wanted = shape_of(op, mask), Shape((query.length, key.length))
    is_read = given.rank is not None and op.flag(is_causal) is False
    if is_read and (given.rank not in (2, 3) or unequal(Shape(given.dims[-2:]), wanted)):
        lengths = f"{query.length} queries and {key.length} keys"
        fail(op, f"{described(op, mask)}, but there are {lengths}, so it must end in {wanted}{hint}")


@rule("multiheadattention")
def _multihead(op: Op) -> Parts:
    query = _sequence(op, "query", "embed_dim")
    key, value = _sequence(op, "key", "kdim", "embed_dim"), _sequence(op, "value", "vdim", "embed_dim")
    if key and value and unequal(Shape((*key.batch, key.length)), Shape((*value.batch, value.length))):
        fail(op, f"{described(op, 'key', 'value')}, but each key needs one value")
    _check_attention(op, query, key, ("attn_mask", "key_padding_mask", "is_causal"))
    shape = tensor(op, "query").shape
    is_training = op.is_training or (op.is_training is None and op.it.is_assuming)  # else a fused kernel may run
    if shape.rank is None and op.it.is_assuming and op.flag("batch_first"):  # that means nothing without a batch
        shape = shape.with_rank(3) or shape
    is_transposed = op.flag("batch_first") and is_training and shape.rank == 3
    return Parts([View(shape, layouts.time_major(shape, op.at)) if is_transposed else shape, None])


def _is_stock(layer: object) -> bool:
    """A subclass may read its masks in its own way."""
    return isinstance(layer, Instance) and isinstance(layer.cls, NativeClass)


def _takes_options(op: Op, option: str) -> bool:
    """Gives an encoder or decoder the options of the layer that it repeats. False if those are not known."""
    layer = op.args.get(option, op.layer)
    if not isinstance(layer, Instance) or not _is_stock(layer) or not _is_stock(op.layer):
        return False
    op.args.update({name: layer.fields.get(name, Unknown()).current(op.it) for name in ("d_model", "batch_first")})
    return True


@rule("transformerencoderlayer", "transformerencoder")
def _encoder(op: Op) -> Shape:
    if _takes_options(op, "encoder_layer"):
        source, mask = _sequence(op, "src", "d_model"), "mask" if op.tensor("mask") else "src_mask"
        _check_attention(op, source, source, (mask, "src_key_padding_mask", "is_causal"))
    return tensor(op, "src").shape


def _check_decoder(op: Op, memory: _Sequence | None) -> None:
    target = _sequence(op, "tgt", "d_model")
    _check_attention(op, target, target, ("tgt_mask", "tgt_key_padding_mask", "tgt_is_causal"))
    _check_attention(op, target, memory, ("memory_mask", "memory_key_padding_mask", "memory_is_causal"))


@rule("transformerdecoderlayer", "transformerdecoder")
def _decoder(op: Op) -> Shape:
    if _takes_options(op, "decoder_layer"):
        _check_decoder(op, _sequence(op, "memory", "d_model"))
    return tensor(op, "tgt").shape


@rule("transformer")
def _transformer(op: Op) -> Shape:
    if op.given("custom_encoder") is not None or op.given("custom_decoder") is not None:
        raise Undecided
    source = _sequence(op, "src", "d_model")
    _check_attention(op, source, source, ("src_mask", "src_key_padding_mask", "src_is_causal"))
    _check_decoder(op, source)
    return tensor(op, "tgt").shape
