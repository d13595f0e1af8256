"""A step as one function that any number of threads run together.

The step is a sequence of phases, each of independent tasks, and all tasks are numbered in that order. A
thread takes the next number, waits until the tasks of all earlier phases are done, and does that task. So no
thread waits for one that has yet to start.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from longtalk_server.decode.model.fused.attention import PAGE_TOKENS, Halves, attend, place
from longtalk_server.decode.model.fused.linear import (
    Floats,
    PackedLinear,
    Quantised,
    gate,
    multiply,
    normalise,
    quantise,
)
from longtalk_server.decode.model.fused.vectors import count_now, count_up, kernel, pause

Numbers = NDArray[np.int64]

_NORM_1, _QKV, _PLACE, _ATTEND, _GATHER, _OUTPUT, _NORM_2, _GATE_UP, _GATE, _DOWN, _NORM_LAST, _HEAD = range(
    12
)
_MULTIPLYING = (_QKV, _OUTPUT, _GATE_UP, _DOWN, _HEAD)
_TASK_ROWS = 4
_SPINS = 2000
"""After polling the counter this many times, a waiting thread yields its core between polls."""
COUNTERS, _DONE = 32, 16
"""The two counters lie in different cache lines."""


class Weights(NamedTuple):
    linears: tuple[PackedLinear, ...]
    """One for each phase of `_MULTIPLYING`."""
    gains: Floats
    """[2 * layers + 1, width]: the norms before attention and the MLP in turn, and the last one."""
    head_gains: Floats
    """[layers, heads + kv_heads or 0, head_dim]."""
    windows: Numbers
    epsilon: np.float32


class StepData(NamedTuple):
    """The step's inputs, and all that it computes from them. Most have a row for each token."""

    positions: Numbers
    sequences: Numbers
    tables: Numbers
    """The pages of each sequence."""
    spans: Numbers
    """The first row and the count of each run of a sequence's tokens that attends as one task."""
    wanted: Numbers
    """The rows that need logits."""
    shares: int
    """The number of tasks that a multiplication is cut into."""
    turns: Floats
    inputs: Quantised
    queries: Floats
    mixed: Floats
    """[kv_heads, rows * group, head_dim], like `queries`."""
    products: tuple[Floats, ...]
    """The result of each linear map: queries, keys and values; the hidden state; gates and ups; the hidden
    state again; and logits."""


class Scratch(NamedTuple):
    """The working buffers of one thread."""

    row: Floats
    sums: NDArray[np.int32]
    scores: Floats


@cache
def compiled_step() -> Callable[[Weights, StepData, Halves, Scratch, Numbers, int, int], None]:
    """Returns the step. Its first call compiles it, or loads it from Numba's cache."""
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    stamp = int.from_bytes(hashlib.sha256(sources).digest()[:4])

    def step(
        weights: Weights,
        data: StepData,
        kv: Halves,
        scratch: Scratch,
        counters: Numbers,
        first: int,
        end: int,
    ) -> None:
        counters[1] = stamp  # Numba notices changes only to this file, and to the values of a closure.
        _run(weights, data, kv, scratch, counters, first, end)

    options = {"nogil": True, "_nrt": False}
    try:
        return njit(cache=True, **options)(step)  # type: ignore[no-any-return]
    except RuntimeError:  # No folder is writable, so every start compiles.
        return njit(**options)(step)  # type: ignore[no-any-return]


@kernel
def _run(
    weights: Weights, data: StepData, kv: Halves, scratch: Scratch, counters: Numbers, first: int, end: int
) -> None:
    """Runs those layers, and the head after the last. `kv` is [layers, 2 * kv_heads, pages, elements]."""
    number, before = count_up(counters), 0
    for layer in range(first, end):
        for phase in range(_HEAD + 1 if layer == len(kv) - 1 else _DOWN + 1):
            tasks = _count_tasks(data, phase)
            while number < before + tasks:
                _await(counters, before)
                _do(weights, data, kv[layer], scratch, layer, phase, number - before)
                count_up(counters[_DONE:])
                number = count_up(counters)
            before += tasks
    _await(counters, before)


@kernel
def _await(counters: Numbers, done: int) -> None:
    spins = 0
    while count_now(counters[_DONE:]) < done:
        spins += 1
        pause(spins > _SPINS)


@kernel
def _linear_of(phase: int) -> int:
    """Returns the phase's place in `_MULTIPLYING`, or -1."""
    for at in range(len(_MULTIPLYING)):
        if _MULTIPLYING[at] == phase:
            return at
    return -1


@kernel
def _count_tasks(data: StepData, phase: int) -> int:
    linear = _linear_of(phase)
    if linear >= 0:
        return data.shares if len(data.products[linear]) else 0
    if phase == _ATTEND:
        return len(data.spans) * len(data.queries)
    return int(-(-_count_rows(data, phase) // _TASK_ROWS))


@kernel
def _count_rows(data: StepData, phase: int) -> int:
    return len(data.wanted) if phase == _NORM_LAST else len(data.positions)


@kernel
def _do(
    weights: Weights, data: StepData, kv: Halves, scratch: Scratch, layer: int, phase: int, task: int
) -> None:
    linear = _linear_of(phase)
    if linear >= 0:
        own_layer, adds = 0 if phase == _HEAD else layer, phase in (_OUTPUT, _DOWN)
        multiply(
            data.inputs,
            weights.linears[linear],
            own_layer,
            task,
            data.shares,
            data.products[linear],
            adds,
            scratch.sums,
        )
    elif phase == _ATTEND:
        kv_heads, group = len(data.queries), data.queries.shape[1] // len(data.positions)
        head, span = divmod(task, len(data.spans))
        row, count = data.spans[span]
        rows = slice(row * group, (row + count) * group)
        pages, position, window = (
            data.tables[data.sequences[row]],
            data.positions[row],
            weights.windows[layer],
        )
        attend(
            data.queries[head][rows],
            kv[head],
            kv[kv_heads + head],
            pages,
            position,
            group,
            window,
            scratch.scores,
            data.mixed[head][rows],
        )
    else:
        for row in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, _count_rows(data, phase))):
            _do_row(weights, data, kv, scratch.row, layer, phase, row)


@kernel
def _do_row(
    weights: Weights, data: StepData, kv: Halves, spare: Floats, layer: int, phase: int, row: int
) -> None:
    projected, hidden, expanded, _, _ = data.products
    if phase == _PLACE:
        position = data.positions[row]
        slot = (
            data.tables[data.sequences[row], position // PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS
        )
        place(
            projected[row],
            weights.head_gains[layer],
            weights.epsilon,
            data.turns[row],
            data.queries,
            kv,
            row,
            slot,
            spare,
        )
        return
    if phase == _GATHER:
        kv_heads, rows, width = data.mixed.shape
        group = rows // len(data.positions)
        values = spare[: kv_heads * group * width]
        for head in range(kv_heads * group):
            source, target = data.mixed[head // group, row * group + head % group], values[head * width :]
            for at in range(width):
                target[at] = source[at]
    elif phase == _GATE:
        values = spare[: expanded.shape[1] // 2]
        gate(expanded[row], values)
    else:
        values = spare[: hidden.shape[1]]
        gain = weights.gains[2 * layer + (0 if phase == _NORM_1 else 1 if phase == _NORM_2 else 2)]
        normalise(hidden[data.wanted[row] if phase == _NORM_LAST else row], gain, weights.epsilon, values)
    quantise(values, spare[len(values) :], data.inputs, row)
