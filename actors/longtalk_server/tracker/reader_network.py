"""The reader's and the screener's encoders as torch modules. Only conversion and training import them.

Each is the default encoder with low-rank updates (LoRA) to its upper layers, so its own weights are small.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from longtalk_server.settings.sections import FULL
from longtalk_server.tracker.networks import MeanPooled

FROZEN_LAYERS = 3
RANK = 16


class LowRank(nn.Module):
    def __init__(self, base: nn.Linear) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Parameter(torch.randn(base.in_features, RANK) / base.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(RANK, base.out_features))

    def forward(self, states: Tensor) -> Tensor:
        output: Tensor = self.base(states) + states @ self.down @ self.up
        return output


def adaptable_encoder() -> MeanPooled:
    """Returns the default encoder with an untrained update beside each linear map of its upper layers."""
    model = MeanPooled(FULL).requires_grad_(False)
    for layer in model.encoder.encoder.layer[FROZEN_LAYERS:]:
        for name, module in list(layer.named_modules()):
            if isinstance(module, nn.Linear):
                layer.set_submodule(name, LowRank(module))
    return model


@torch.no_grad()
def adapted_encoder(weights: Path) -> MeanPooled:
    """Returns the default encoder with the saved updates added into its weights."""
    model, saved = MeanPooled(FULL), load_file(weights)
    for name in (key.removesuffix(".down") for key in saved if key.endswith(".down")):
        model.get_parameter(f"{name}.weight").add_(
            (saved[f"{name}.down"].float() @ saved[f"{name}.up"].float()).T
        )
    return model
