"""Prepares a step's arrays, and runs the native step on the model's thread and its helpers."""

import copy
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longtalk_server.decode.cores import MOST_THREADS
from longtalk_server.decode.kv.pages import Layout, PageStore
from longtalk_server.decode.model.batch import AbandonedError, Segment, flattened
from longtalk_server.decode.model.fused.attention import PAGE_TOKENS
from longtalk_server.decode.model.fused.linear import Quantised
from longtalk_server.decode.model.fused.packing import aligned, packed_weights
from longtalk_server.decode.model.fused.step import COUNTERS, Scratch, StepData, compiled_step
from longtalk_server.decode.model.fused.vectors import (
    FEATURES,
    FLOAT_ROWS,
    INTEGER_ROWS,
    LANES,
)
from longtalk_server.decode.model.llama import Llama
from longtalk_server.decode.model.weights import ROTATION_WIDTH

_SPAN_TOKENS = 12
_LONG_STEP_TOKENS = 24
_LAYERS_AT_ONCE = 2
"""A long step runs so many layers at a time, and can be given up between them."""
_SHORT_SHARES, _LONG_SHARES = 2, 6
"""Tasks for each thread in a multiplication. Few keep memory busy, and many even out the work."""


class FusedLlama:
    @staticmethod
    def can_run(network: Any) -> bool:
        if not (Llama.can_run(network) and {"avx2", "fma", "f16c"} <= FEATURES):
            return False
        layer = network.model.layers[0]
        widths = (
            each.in_features for each in (layer.self_attn.o_proj, layer.mlp.up_proj, layer.mlp.down_proj)
        )
        return not (any(width % ROTATION_WIDTH for width in widths) or layer.self_attn.head_dim % LANES)

    def __init__(self, network: Any) -> None:
        config, body = network.config, network.model
        self._heads, self._kv_heads = config.num_attention_heads, config.num_key_value_heads
        self._head_dim, self._vocabulary = body.layers[0].self_attn.head_dim, network.lm_head.out_features
        self._embed = copy.deepcopy(body.embed_tokens.weight)  # A view would keep the whole file mapped.
        self._frequencies = body.rotary_emb.inv_freq.float().numpy()
        self._amplitude = body.rotary_emb.attention_scaling
        self._weights, self._layers = packed_weights(network), len(body.layers)
        self._widest = max(config.hidden_size, config.intermediate_size, self._heads * self._head_dim)
        planes = self._layers * 2 * self._kv_heads
        self.layout = Layout(planes, self._head_dim, PAGE_TOKENS, torch.float16, torch.device("cpu"))
        self.threads = 1
        self._helpers = ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="decode-helper")

    def __call__(self, store: PageStore, segments: Sequence[Segment], give_up: Callable[[], bool]) -> Tensor:
        data, step = self._data(segments), compiled_step()
        kv = store.planes.numpy().view(np.uint16).reshape(self._layers, -1, *store.planes.shape[1:])
        own, *others = (self._scratch(data) for _ in range(self.threads))
        stride = _LAYERS_AT_ONCE if len(data.positions) > _LONG_STEP_TOKENS else self._layers
        for first in range(0, self._layers, stride):
            if give_up():
                raise AbandonedError
            shared = np.zeros(COUNTERS, np.int64), first, min(first + stride, self._layers)
            for scratch in others:
                self._helpers.submit(step, self._weights, data, kv, scratch, *shared)
            step(self._weights, data, kv, own, *shared)
        return torch.from_numpy(data.products[-1])[:, : self._vocabulary]

    def _data(self, segments: Sequence[Segment]) -> StepData:
        flat = flattened(segments)
        rows, positions = len(flat.tokens), np.array(flat.positions)
        tables = np.zeros((len(segments), max(len(each.pages) for each in segments)), np.int64)
        spans, counts = list[tuple[int, int]](), [len(each.tokens) for each in segments]
        for table, segment, start, count in zip(tables, segments, flat.starts, counts, strict=False):
            table[: len(segment.pages)] = segment.pages
            spans += [(start + at, min(_SPAN_TOKENS, count - at)) for at in range(0, count, _SPAN_TOKENS)]
        angles = (positions[:, None].astype(np.float32) * self._frequencies).astype(np.float64)
        widths = [linear.scales.shape[1] for linear in self._weights.linears]
        projected, hidden, expanded = (aligned((rows, width), np.float32) for width in widths[:3])
        hidden[:] = self._embed[flat.tokens].float().numpy()
        by_head = self._kv_heads, rows * self._heads // self._kv_heads, self._head_dim
        return StepData(
            positions,
            np.repeat(np.arange(len(segments)), counts),
            tables,
            np.array(spans),
            np.array(flat.rows, np.int64),
            self.threads * (_LONG_SHARES if rows > _LONG_STEP_TOKENS else _SHORT_SHARES),
            (self._amplitude * np.hstack([np.cos(angles), np.sin(angles)])).astype(np.float32),
            Quantised(aligned((rows, self._widest + 64), np.uint8), np.empty(rows, np.float32)),
            aligned(by_head, np.float32),
            aligned(by_head, np.float32),
            (projected, hidden, expanded, hidden, aligned((len(flat.rows), widths[4]), np.float32)),
        )

    def _scratch(self, data: StepData) -> Scratch:
        longest = data.tables.shape[1] * PAGE_TOKENS + LANES
        sums = aligned((INTEGER_ROWS * LANES,), np.int32)
        return Scratch(
            aligned((2 * self._widest,), np.float32), sums, aligned((FLOAT_ROWS, longest), np.float32)
        )
