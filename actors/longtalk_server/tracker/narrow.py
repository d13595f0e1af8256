"""The fast encoder: the default one, with a third of each feed-forward layer's neurons.

Those layers are two thirds of its arithmetic. The file that ships names the neurons that stay, and
holds new output weights through which they stand in for the rest.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

SHIPPED_LAYERS = Path(__file__).with_name("narrow.safetensors")


def narrow_layer(layer: Any, kept: Tensor, weight: Tensor, bias: Tensor) -> None:
    """Changes a BERT layer in place. `weight` is [dimensions, kept]."""
    wide = layer.intermediate.dense
    layer.intermediate.dense = _linear(wide.weight[kept.long()], wide.bias[kept.long()])
    layer.output.dense = _linear(weight, bias)


def narrow(encoder: Any, path: Path = SHIPPED_LAYERS) -> None:
    tensors = load_file(path)
    for number, layer in enumerate(encoder.encoder.layer):
        narrow_layer(layer, *(tensors[f"{number}.{part}"] for part in ("kept", "weight", "bias")))


def _linear(weight: Tensor, bias: Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0])
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear
