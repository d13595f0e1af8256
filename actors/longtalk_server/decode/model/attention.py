"""Attention over a batch in which every sequence has its own KV.

The new tokens of all sequences are laid end to end in one row, without padding. Every layer but
attention treats tokens one by one, so transformers' own model code runs unchanged and reads the
weights once for the whole batch. Attention, plugged in through `AttentionInterface`, cuts the row
back into spans.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from longtalk_server.decode.kv.tensors import KV


class AbandonedError(Exception):
    """The step was given up between two layers. The KV before each span's start is intact."""


@dataclass(frozen=True, slots=True)
class Segment:
    """Tokens that continue a sequence whose first `start` tokens are in `kv`."""

    kv: KV
    start: int
    tokens: Sequence[int]
    logits: int = 0
    """How many of its last tokens need logits."""


@dataclass(slots=True)
class Batch:
    """One forward pass, handed down through the model to each layer's attention."""

    segments: Sequence[Segment]
    give_up: Callable[[], bool] = lambda: False
    planes: list[tuple[int, int]] = field(default_factory=list)
    """Heads and head_dim of the keys and values seen so far, which also tells the layer."""
    masks: dict[tuple[int, ...], Tensor] = field(default_factory=dict)


def attend(
    module: nn.Module | None,
    query: Tensor,  # [1, heads, tokens, head_dim]
    key: Tensor,  # [1, kv_heads, tokens, head_dim]
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    longtalk_batch: Batch,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Appends each span's keys and values to its KV, and returns [1, tokens, heads, head_dim]."""
    batch = longtalk_batch
    if batch.give_up():
        raise AbandonedError
    plane = len(batch.planes)
    batch.planes += [(key.shape[1], key.shape[3]), (value.shape[1], value.shape[3])]
    if not batch.segments:  # A dry run, to learn the planes.
        return value.new_zeros(1, query.shape[2], query.shape[1], value.shape[3]), None

    lengths = [len(segment.tokens) for segment in batch.segments]
    pieces = (tensor.split_with_sizes(lengths, 2) for tensor in (query, key, value))
    outputs = []
    for segment, count, queries, new_keys, new_values in zip(batch.segments, lengths, *pieces, strict=True):
        keys, values = segment.kv.planes[plane : plane + 2]
        keys.narrow(2, segment.start, count).copy_(new_keys)
        values.narrow(2, segment.start, count).copy_(new_values)
        first = max(0, segment.start + 1 - sliding_window) if sliding_window else 0
        seen = segment.start + count - first
        keys, values = keys.narrow(2, first, seen), values.narrow(2, first, seen)
        outputs.append(_attend_segment(batch, queries, keys, values, scaling, sliding_window, softcap, s_aux))
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)).transpose(1, 2).contiguous(), None


def _attend_segment(
    batch: Batch,
    query: Tensor,  # [1, heads, count, head_dim]: the last `count` of the tokens seen
    keys: Tensor,  # [1, kv_heads, seen, head_dim]
    values: Tensor,
    scale: float | None,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    _, heads, count, width = query.shape
    _, kv_heads, seen, _ = keys.shape
    fused = softcap is None and sinks is None
    if fused and query.is_cuda and count > 1 and (not window or seen <= window):
        # Flash attention takes this kind of mask, and no other.
        bias = causal_lower_right(count, seen)
        return scaled_dot_product_attention(query, keys, values, bias, scale=scale, enable_gqa=True)

    # Heads that share keys become rows of one head, so that the keys are read once.
    group = heads // kv_heads
    rows = query.reshape(1, kv_heads, group * count, width)
    mask = None
    if count > 1:
        shape = (count, seen, window or seen, group)
        if shape not in batch.masks:
            batch.masks[shape] = _causal_mask(*shape, like=query)
        mask = batch.masks[shape]
    if fused:
        output = scaled_dot_product_attention(rows, keys, values, mask, scale=scale)
        return output.reshape(1, heads, count, -1)

    scores = (rows @ keys.mT).float() * (scale or width**-0.5)  # [1, kv_heads, group * count, seen]
    if softcap is not None:
        scores = (scores / softcap).tanh() * softcap
    if mask is not None:
        scores += mask
    if sinks is not None:
        scores = torch.cat([scores, sinks.repeat_interleave(count).view(1, kv_heads, -1, 1)], dim=-1)
    return (scores.softmax(-1)[..., :seen].to(values.dtype) @ values).reshape(1, heads, count, -1)


def _causal_mask(count: int, seen: int, window: int, group: int, *, like: Tensor) -> Tensor:
    """Added to the scores: [group * count, seen]."""
    positions = torch.arange(seen, device=like.device)
    distance = positions[-count:, None] - positions
    hidden = (distance < 0) | (distance >= window)
    return like.new_zeros(count, seen).masked_fill_(hidden, -torch.inf).repeat(group, 1)
