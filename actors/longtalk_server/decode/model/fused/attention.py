"""Attention over paged KV in float16, with arithmetic in float32.

A layer's KV is [2 * kv_heads, pages, PAGE_TOKENS * head_dim]: the keys of each head, and then the values.
Within a page, keys are [tokens / 16, head_dim, 16] and values are [head_dim / 16, tokens, 16], so that both
products read their vectors in order.
"""

import numpy as np
from numpy.typing import NDArray

from longtalk_server.decode.model.fused.linear import Floats, exp, normalise
from longtalk_server.decode.model.fused.vectors import (
    FLOAT_ROWS,
    LANES,
    add_vectors,
    float_tile,
    half_bits,
    kernel,
    max_of_vectors,
)

PAGE_TOKENS = 32
Halves = NDArray[np.uint16]

_LARGEST_HALF = np.float32(65504)


@kernel
def place(
    projected: Floats,
    gains: Floats,
    epsilon: np.float32,
    turns: Floats,
    queries: Floats,
    kv: Halves,
    row: int,
    slot: int,
    spare: Floats,
) -> None:
    """Applies RoPE to a token's queries and keys, and writes its keys and values to their slot.

    `gains` are those of a norm for each head of queries and keys, if the model has one. `turns` holds the
    cosines and then the sines. `queries` is [kv_heads, rows * group, head_dim].
    """
    kv_heads, _, width = queries.shape
    heads, half = len(projected) // width - 2 * kv_heads, width // 2
    group, page, token = heads // kv_heads, slot // PAGE_TOKENS, slot % PAGE_TOKENS
    for head in range(heads + kv_heads):
        low, high, sines = projected[head * width :], projected[head * width + half :], turns[half:]
        if len(gains):
            normalise(low, gains[head], epsilon, spare)
            for at in range(width):
                low[at] = spare[at]
        for at in range(half):
            low[at], high[at] = (
                low[at] * turns[at] - high[at] * sines[at],
                high[at] * turns[at] + low[at] * sines[at],
            )
    for head in range(heads):
        query, source = queries[head // group, row * group + head % group], projected[head * width :]
        for at in range(width):
            query[at] = source[at] * np.float32(width**-0.5)
    for head in range(kv_heads):
        keys = kv[head, page, token // LANES * width * LANES + token % LANES :]
        values = kv[kv_heads + head, page, token * LANES :]
        key, value = projected[(heads + head) * width :], projected[(heads + kv_heads + head) * width :]
        for at in range(width):
            keys[at * LANES] = _half(key[at])
            values[at // LANES * PAGE_TOKENS * LANES + at % LANES] = _half(value[at])


@kernel
def attend(
    queries: Floats,
    keys: Halves,
    values: Halves,
    pages: NDArray[np.int64],
    position: int,
    group: int,
    window: int,
    scores: Floats,
    out: Floats,
) -> None:
    """Attends for one head of keys.

    `queries` and `out` have `group` rows for each token from `position` on.
    """
    rows, width = queries.shape
    step = scores.shape[1]
    for top in range(0, rows, FLOAT_ROWS):
        count = min(FLOAT_ROWS, rows - top)
        end = position + (top + count - 1) // group + 1
        first_page = max(position + top // group + 1 - window, 0) // PAGE_TOKENS
        last_page = (end - 1) // PAGE_TOKENS
        for start in range(first_page * PAGE_TOKENS, end, LANES):
            page, within = start // PAGE_TOKENS, start % PAGE_TOKENS * width
            ahead = keys[pages[page + 1], within:] if page < last_page else values[pages[first_page], within:]
            float_tile(
                scores[0, start:],
                step,
                queries[top],
                width,
                keys[pages[page], within:],
                width,
                count,
                False,
                ahead,
            )
        for row in range(count):
            own_end = position + (top + row) // group + 1
            own_start = max(own_end - window, 0)
            low, high = own_start // LANES * LANES, -(-own_end // LANES) * LANES
            scores[row, low:own_start] = scores[row, own_end:high] = -np.inf
            _softmax(scores[row, low:high])
            scores[row, first_page * PAGE_TOKENS : own_start] = scores[row, own_end:end] = 0
        for page in range(first_page, last_page + 1):
            start = page * PAGE_TOKENS
            tokens, own, ahead = (
                min(PAGE_TOKENS, end - start),
                values[pages[page]],
                values[pages[min(page + 1, last_page)]],
            )
            for column in range(0, width, LANES):
                within = column * PAGE_TOKENS
                float_tile(
                    out[top, column:],
                    width,
                    scores[0, start:],
                    step,
                    own[within:],
                    tokens,
                    count,
                    page > first_page,
                    ahead[within:],
                )


@kernel
def _softmax(scores: Floats) -> None:
    """Applies softmax in place. The number of scores must be a multiple of 16."""
    peak = max_of_vectors(scores, len(scores) // LANES)
    for at in range(len(scores)):
        scores[at] = exp(scores[at] - peak)
    share = np.float32(1) / add_vectors(scores, len(scores) // LANES)
    for at in range(len(scores)):
        scores[at] *= share


@kernel
def _half(value: np.float32) -> int:
    bits: int = half_bits(min(max(value, -_LARGEST_HALF), _LARGEST_HALF))
    return bits
