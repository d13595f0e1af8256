"""Decoding steps of fixed shapes, which a GPU replays as CUDA graphs.

A batch is padded to the next bucket's size. Padding rows use only the store's spare page.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from longtalk_server.decode.kv.pages import PageStore
from longtalk_server.decode.model.attention import (
    Batch,
    StepInputs,
    joined_numbers,
    step_inputs,
    step_numbers,
)
from longtalk_server.decode.model.batch import Segment

Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]
"""Takes a step that reads only fixed tensors, and returns a faster way to run it."""


def buckets(max_batch: int) -> list[int]:
    return sorted({size for size in (1, 2, 4, *range(8, max_batch, 8), max_batch) if size <= max_batch})


class FixedSteps:
    def __init__(
        self,
        network: Callable[[Batch], Tensor],
        store: PageStore,
        max_batch: int,
        max_tokens: int,
        capture: Capture,
    ) -> None:
        self.store, self._table_width = store, store.layout.pages_for(max_tokens)
        self._steps: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}
        for size in reversed(buckets(max_batch)):  # The largest first, so that the others reuse its memory.
            numbers = self._numbers([], size)
            joined = joined_numbers(numbers).to(store.layout.device)
            self._steps[size] = joined, capture(partial(_step, network, store, step_inputs(joined, numbers)))

    def takes(self, segments: Sequence[Segment]) -> bool:
        return len(segments) <= max(self._steps) and all(len(s.tokens) == s.logits == 1 for s in segments)

    def __call__(self, segments: Sequence[Segment]) -> Tensor:
        """Runs the step and returns its logits, which the next step overwrites."""
        size = min(size for size in self._steps if size >= len(segments))
        joined, run = self._steps[size]
        joined.copy_(joined_numbers(self._numbers(segments, size)))
        return run()[: len(segments)]

    def _numbers(self, segments: Sequence[Segment], size: int) -> list[list[int]]:
        padding = [Segment([self.store.spare_page], 0, [0], 1)] * (size - len(segments))
        return step_numbers([*segments, *padding], self.store.layout.page_tokens, self._table_width)


def _step(network: Callable[[Batch], Tensor], store: PageStore, inputs: StepInputs) -> Tensor:
    return network(Batch(store, inputs)).float()


def cuda_capture() -> Capture:
    """Returns a capture whose graphs share one pool of memory."""
    pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()  # type: ignore[no-untyped-call]

    def capture(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            # Libraries set up their workspaces, and the compiler runs, before the capture.
            for _ in range(2):
                step()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool=pool, stream=stream):
            logits = step()

        def replay() -> Tensor:
            graph.replay()
            return logits

        return replay

    return capture
