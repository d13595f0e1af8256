"""Linear layers in int8, with a scale for each row and each output, and what comes just before them.

Inputs and weights are rotated alike, for the reason that `weights.pack_int8` gives. Here each block of 64 is
rotated, the blocks are interleaved, and they are rotated again. That spreads an outlier over the whole row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longtalk_server.decode.model.fused.vectors import (
    INTEGER_ROWS,
    LANES,
    RUN,
    add_vectors,
    integer_tile,
    kernel,
    rotate,
    scale_row,
)
from longtalk_server.decode.model.weights import INPUT_STEPS, ROTATION_WIDTH

Floats = NDArray[np.float32]

INPUT_ZERO = INPUT_STEPS + 1
_BLOCK_TILES = 8
_AHEAD_BYTES = 2048


class PackedLinear(NamedTuple):
    """One linear map of every layer."""

    values: NDArray[np.int8]
    """[layers, outputs * inputs], in the order [outputs / 16, inputs / 4, 16, 4]."""
    scales: Floats
    """[layers, outputs], like `zeros` and `bias`."""
    zeros: NDArray[np.int32]
    """What an input of zeros adds up to, since inputs are stored with an offset."""
    bias: Floats


class Quantised(NamedTuple):
    values: NDArray[np.uint8]
    """[rows, at least the widest input]."""
    scales: Floats


@kernel
def exp(value: np.float32) -> np.float32:
    """Approximates the exponential to a millionth. Unlike libm's, this one can be vectorised."""
    power = (value if value > np.float32(-50) else np.float32(-50)) * np.float32(1.442695041)
    power = power if power < np.float32(120) else np.float32(120)
    whole = np.int32(power + np.float32(127.5))
    x = (power - np.float32(np.int32(whole - 127))) * np.float32(0.693147181)
    series = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * np.float32(1 / 720))
    series = np.float32(1) + x * (
        np.float32(1) + x * (np.float32(1 / 2) + x * (np.float32(1 / 6) + x * series))
    )
    return np.float32(series * np.int32(whole << 23).view(np.float32))


@kernel
def normalise(values: Floats, gain: Floats, epsilon: np.float32, out: Floats) -> None:
    """Writes the RMS norm of `values` to `out`, which must not overlap them."""
    for at in range(len(gain)):
        out[at] = values[at] * values[at]
    scale = np.float32(1) / np.sqrt(add_vectors(out, len(gain) // LANES) / np.float32(len(gain)) + epsilon)
    for at in range(len(gain)):
        out[at] = values[at] * scale * gain[at]


@kernel
def gate(both: Floats, out: Floats) -> None:
    """SwiGLU: the first half of `both` gates the second."""
    ups = both[len(out) :]
    for at in range(len(out)):
        out[at] = both[at] * ups[at] / (np.float32(1) + exp(-both[at]))


@kernel
def quantise(given: Floats, values: Floats, inputs: Quantised, row: int) -> None:
    """Rotates what is given, and makes it that row of the inputs. It overwrites both arrays."""
    peak, blocks = np.float32(1e-12), len(given) // ROTATION_WIDTH
    for block in range(blocks):
        source, target = given[block * ROTATION_WIDTH :], values[block:]
        rotate(source)
        for at in range(ROTATION_WIDTH):
            target[at * blocks] = source[at]
    for start in range(0, len(given), ROTATION_WIDTH):
        peak = max(peak, rotate(values[start:]))
    steps, out = np.float32(INPUT_STEPS) / peak, inputs.values[row]
    for at in range(len(given)):
        out[at] = np.int32(values[at] * steps + np.float32(INPUT_ZERO + 0.5))
    inputs.scales[row] = peak / np.float32(INPUT_STEPS)


@kernel
def multiply(
    inputs: Quantised,
    linear: PackedLinear,
    layer: int,
    task: int,
    tasks: int,
    out: Floats,
    adds: bool,
    sums: NDArray[np.int32],
) -> None:
    """Computes one task's share of the columns of `out` for all of its rows, or adds to them."""
    rows, outputs = out.shape
    width = linear.values.shape[1] // outputs
    first, end = outputs // LANES * task // tasks * LANES, outputs // LANES * (task + 1) // tasks * LANES
    weights, left_step = linear.values[layer], inputs.values.shape[1]
    zeros, scales, bias = linear.zeros[layer], linear.scales[layer], linear.bias[layer]
    tiles, panel_bytes = -(-rows // INTEGER_ROWS), LANES * width
    for first_tile in range(0, tiles, _BLOCK_TILES):
        block = min(_BLOCK_TILES, tiles - first_tile)
        for column in range(first, end, LANES):
            panel = weights[column * width :]
            for tile in range(block):
                top = (first_tile + tile) * INTEGER_ROWS
                count = min(INTEGER_ROWS, rows - top)
                # The tiles share out the fetching of the next panel, so that memory is never idle.
                ahead = (
                    panel[panel_bytes + tile * panel_bytes // block :] if block > 1 else panel[_AHEAD_BYTES:]
                )
                integer_tile(
                    sums,
                    inputs.values[top],
                    left_step,
                    panel,
                    width // (4 * RUN),
                    count,
                    ahead,
                    64 * RUN // block,
                )
                for row in range(count):
                    scale_row(
                        out[top + row, column:],
                        sums[row * LANES :],
                        zeros[column:],
                        scales[column:],
                        bias[column:],
                        inputs.scales[top + row],
                        adds,
                    )
