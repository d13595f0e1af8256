"""The keys and values of one token sequence, in tensors that are allocated once and filled in place."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True)
class KV:
    planes: tuple[Tensor, ...]
    """Keys, then values, for each layer in turn: [1, heads, capacity, head_dim]."""

    @property
    def capacity(self) -> int:
        return self.planes[0].shape[2]

    def copy_to(self, target: Self, tokens: int) -> None:
        for source, plane in zip(self.planes, target.planes, strict=True):
            plane[:, :, :tokens] = source[:, :, :tokens]

    def on_host(self, tokens: int) -> Self:
        """A copy of the first tokens, without spare capacity."""
        return type(self)(
            tuple(plane[:, :, :tokens].to("cpu", copy=True).contiguous() for plane in self.planes)
        )


@dataclass(frozen=True, slots=True)
class Layout:
    """The shape of a model's KV."""

    planes: tuple[tuple[int, int], ...]
    """Heads and head_dim of each plane."""
    dtype: torch.dtype
    device: torch.device

    @property
    def token_bytes(self) -> int:
        return sum(heads * width for heads, width in self.planes) * self.dtype.itemsize

    def allocate(self, capacity: int) -> KV:
        shapes = [(1, heads, capacity, width) for heads, width in self.planes]
        return KV(tuple(torch.empty(shape, dtype=self.dtype, device=self.device) for shape in shapes))
