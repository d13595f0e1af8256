"""Runs a step through torch: on a GPU, and on a CPU wherever the fused step does not serve."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from longtalk_server.decode.kv.pages import Layout, PageStore
from longtalk_server.decode.model import attention
from longtalk_server.decode.model.attention import Batch, joined_numbers, step_inputs, step_numbers
from longtalk_server.decode.model.batch import Segment
from longtalk_server.decode.model.graphs import Capture, FixedSteps
from longtalk_server.decode.model.llama import Llama
from longtalk_server.decode.model.reading import first_line
from longtalk_server.decode.model.stock import Stock
from longtalk_server.decode.model.weights import Pack, pack_plain

log = logging.getLogger(__name__)

PAGE_TOKENS = {"cpu": 32, "cuda": 256}
"""The tokens in a page of KV, by device. On a GPU, flash attention takes no smaller page."""
_ROUNDING = 0.1
"""Two ways to compute the same logits in 16 bits differ by less than this share of their size."""


class TorchNetwork:
    def __init__(self, source: Any, pack: Pack, dtype: torch.dtype, device: torch.device) -> None:
        self.layers = (Llama if Llama.can_run(source) else Stock)(source, pack, dtype)
        numbers = step_numbers([Segment([0], 0, [0], 1)], 1, 1)
        with torch.inference_mode():
            self.layers(dry_run := Batch(None, step_inputs(joined_numbers(numbers).to(device), numbers)))
        width = max(heads * head_dim for heads, head_dim in dry_run.shapes)
        kv_dtype = dtype if pack is pack_plain else torch.float16
        self.layout = Layout(len(dry_run.shapes), width, PAGE_TOKENS[device.type], kv_dtype, device)
        self.uses_varlen = False
        self._fixed: FixedSteps | None = None
        if device.type == "cuda":
            torch.backends.cuda.enable_cudnn_sdp(False)  # It builds a plan for each new length.
            if attention.varlen_attn and dtype != torch.float32 and not dry_run.needs_reference:
                self.try_varlen()

    def __call__(
        self, store: PageStore, segments: Sequence[Segment], give_up: Callable[[], bool] | None
    ) -> Tensor:
        with torch.inference_mode():
            if self._fixed and self._fixed.store is store and self._fixed.takes(segments):
                return self._fixed(segments)
            table_width = self.layout.pages_for(max(each.end for each in segments))
            numbers = step_numbers(segments, self.layout.page_tokens, table_width)
            inputs = step_inputs(joined_numbers(numbers).to(self.layout.device), numbers)
            most_queries = max(len(each.tokens) for each in segments)
            return self.layers(
                Batch(store, inputs, most_queries, () if self.uses_varlen else segments, give_up)
            ).float()

    def try_varlen(self) -> None:
        """Takes up the varlen kernel if it runs on this device and agrees with the reference."""
        length = self.layout.page_tokens + 3
        store, tokens = PageStore(self.layout, 3), [11 + at % 50 for at in range(length)]
        steps = [
            [Segment([2, 0], 0, tokens[:-3], 1)],
            [Segment([1], 0, tokens[:2], 1), Segment([2, 0], length - 3, tokens[-3:-1], 2)],
            [Segment([2, 0], length - 1, tokens[-1:], 1), Segment([1], 2, tokens[2:3], 1)],
        ]
        expected = torch.cat([self(store, step, None) for step in steps])
        self.uses_varlen = True
        try:
            found = torch.cat([self(store, step, None) for step in steps])
            self.uses_varlen, cause = (
                bool((found - expected).norm() < _ROUNDING * expected.norm()),
                "its results differ",
            )
        except (RuntimeError, ValueError) as error:
            self.uses_varlen, cause = False, first_line(error)
        if not self.uses_varlen:
            log.warning("Flash attention cannot be used (%s), so each sequence attends on its own.", cause)

    def fix_steps(self, store: PageStore, max_batch: int, max_tokens: int, capture: Capture) -> None:
        """From now on, steps that only decode into that store have fixed shapes."""
        with torch.inference_mode():
            self._fixed = FixedSteps(self.layers, store, max_batch, max_tokens, capture)
