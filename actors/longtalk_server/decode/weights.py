"""Faster forms of a model's linear layers, swapped into transformers' modules."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

Multiply = Callable[[Tensor], Tensor]
Pack = Callable[[Tensor, Tensor | None], Multiply]
"""Takes a weight [outputs, inputs] and its bias."""

# Layers that transformers calls in this order, on the same input.
_SIBLINGS = [("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")]
_ROUTERS = {"gate", "router"}


def can_pack_half() -> bool:
    return "fbgemm" in torch.backends.quantized.supported_engines


def pack_half(weight: Tensor, bias: Tensor | None) -> Multiply:
    """Keeps float16 weights and computes in float32, on the CPU.

    Decoding is bound by reading the weights, so half the bytes is about twice the speed.
    """
    packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda inputs: multiply(inputs, packed)


def pack_plain(weight: Tensor, bias: Tensor | None) -> Multiply:
    return partial(nn.functional.linear, weight=weight, bias=bias)


def repack(model: nn.Module, pack: Pack) -> None:
    """Replaces every linear layer, and joins siblings into one multiplication."""
    for parent in list(model.modules()):
        names = {name for name, child in parent.named_children() if type(child) is nn.Linear} - _ROUTERS
        groups = [group for group in _SIBLINGS if names.issuperset(group)]
        for group in [*groups, *((name,) for name in names.difference(*groups))]:
            layers = [getattr(parent, name) for name in group]
            joint = _Joint(layers, pack)
            for index, name in enumerate(group):
                setattr(parent, name, _Share(joint, index, layers[index].weight))
                layers[index].weight = None  # Frees it now, not when the whole model is done.


class _Joint:
    """Linear layers that have one input, and so need only one multiplication."""

    def __init__(self, layers: Sequence[nn.Linear], pack: Pack) -> None:
        self._widths = [layer.out_features for layer in layers]
        weight = torch.cat([layer.weight for layer in layers]) if len(layers) > 1 else layers[0].weight
        bias = None
        if any(layer.bias is not None for layer in layers):
            zeros = weight.new_zeros
            bias = torch.cat(
                [zeros(each.out_features) if each.bias is None else each.bias for each in layers]
            )
        self._multiply = pack(weight, bias)
        self._inputs: Tensor | None = None
        self._outputs: Sequence[Tensor] = ()

    def output(self, inputs: Tensor, index: int) -> Tensor:
        if len(self._widths) == 1:
            return self._multiply(inputs)
        if inputs is not self._inputs:
            self._inputs, self._outputs = inputs, self._multiply(inputs).split_with_sizes(self._widths, -1)
        output = self._outputs[index]
        if index == len(self._widths) - 1:
            self._inputs, self._outputs = None, ()
        return output


class _Share(nn.Module):
    """Stands where one of a joint's layers stood."""

    def __init__(self, joint: _Joint, index: int, weight: Tensor) -> None:
        super().__init__()
        self._joint, self._index = joint, index
        # Some models ask a layer's weight for its type and device.
        self.weight = nn.Buffer(weight.new_empty(0))

    def __call__(self, inputs: Tensor) -> Tensor:  # Skips the cost of nn.Module's hooks.
        return self._joint.output(inputs, self._index)
