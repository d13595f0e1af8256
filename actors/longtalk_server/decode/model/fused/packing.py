"""Takes the weights out of transformers' model, into the layout that the kernels read."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from longtalk_server.decode.model.fused.linear import INPUT_ZERO, PackedLinear
from longtalk_server.decode.model.fused.step import Weights
from longtalk_server.decode.model.fused.vectors import LANES, RUN
from longtalk_server.decode.model.llama import head_gains, window_of
from longtalk_server.decode.model.weights import PACKING_THREADS, ROTATION_WIDTH, rotated, take_together

_NO_WINDOW = 2**40
_MOST_SUMMED = 32767 // 127 - RUN
"""The largest sum of weights that cannot overflow 16 bits, even if each is rounded up by a half."""
_SLICE_OUTPUTS = 1024
"""Weights are packed in slices, which stay in the CPU's cache."""


def aligned(shape: Sequence[int], dtype: type[Any]) -> NDArray[Any]:
    """Returns an array that begins on a cache line. NumPy's come in huge pages, which torch's do not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.ndarray(shape, dtype, memory, start)


def packed_weights(network: Any) -> Weights:
    config, layers = network.config, network.model.layers
    attentions, mlps = [layer.self_attn for layer in layers], [layer.mlp for layer in layers]
    norms = [norm for layer in layers for norm in (layer.input_layernorm, layer.post_attention_layernorm)]
    no_gains = torch.empty(0, attentions[0].head_dim)
    gains = [no_gains if (own := head_gains(each, config)) is None else own for each in attentions]
    linears = (
        _pack([[each.q_proj, each.k_proj, each.v_proj] for each in attentions]),
        _pack([[each.o_proj] for each in attentions]),
        _pack([[each.gate_proj, each.up_proj] for each in mlps]),
        _pack([[each.down_proj] for each in mlps]),
        _pack([[network.lm_head]]),
    )
    return Weights(
        linears,
        torch.stack([norm.weight for norm in (*norms, network.model.norm)]).float().numpy(),
        torch.stack(gains).float().numpy(),
        np.array([window_of(each, config) or _NO_WINDOW for each in attentions]),
        np.float32(config.rms_norm_eps),
    )


def _pack(layers: Sequence[Sequence[nn.Linear]]) -> PackedLinear:
    width = layers[0][0].in_features
    outputs = -(-sum(part.out_features for part in layers[0]) // LANES) * LANES
    each = len(layers), outputs
    packed = PackedLinear(
        aligned((len(layers), outputs * width), np.int8),
        np.zeros(each, np.float32),
        np.zeros(each, np.int32),
        np.zeros(each, np.float32),
    )

    def pack_layer(layer: int) -> None:
        weight, bias = take_together(layers[layer])
        if bias is not None:
            packed.bias[layer, : len(bias)] = bias.float().numpy()
        for first in range(0, outputs, _SLICE_OUTPUTS):
            _pack_slice(weight[first : first + _SLICE_OUTPUTS], packed, layer, first)

    with ThreadPoolExecutor(PACKING_THREADS) as packing:
        list(packing.map(pack_layer, range(len(layers))))
    return packed


def _pack_slice(weight: Tensor, packed: PackedLinear, layer: int, first: int) -> None:
    weight = rotated(nn.functional.pad(weight.float(), (0, 0, 0, -len(weight) % LANES)))
    count, width = weight.shape
    weight = rotated(weight.view(count, -1, ROTATION_WIDTH).mT.reshape(count, width))
    # In a run, each 16-bit sum takes two weights of every step, and no inputs may make it overflow.
    runs, halves = weight.view(-1, 4 * RUN), torch.eye(2).repeat_interleave(2, 0).repeat(RUN, 1)
    one_signed = (runs.abs() @ halves + (runs @ halves).abs()).view(count, -1).amax(1) / 2
    scales = torch.maximum(weight.abs().amax(1) / 127, one_signed / _MOST_SUMMED).clamp_(min=1e-12)
    integers = weight.div_(scales[:, None]).round_()
    packed.scales[layer, first : first + count] = scales.numpy()
    packed.zeros[layer, first : first + count] = INPUT_ZERO * integers.sum(1).int().numpy()
    fours = integers.to(torch.int8).view(torch.int32).view(-1, LANES, width // 4).transpose(1, 2)
    packed.values[layer, first * width : (first + count) * width] = (
        fours.contiguous().numpy().view(np.int8).ravel()
    )
