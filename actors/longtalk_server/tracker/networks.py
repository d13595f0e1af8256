"""The encoders as torch modules. Only conversion and training import them."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, logging

from longtalk_server.settings.sections import FULL
from longtalk_server.tracker.encoder import SHIPPED_STUDENT

STUDENT_LAYERS = 2


class MeanPooled(nn.Module):
    def __init__(self, name: str, **config: Any) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(
            name, attn_implementation="eager", dtype=torch.float32, **config
        )
        self.eval()

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        """From [texts, tokens] to [texts, dimensions]. `mask` is 0 on padding."""
        mask = torch.ones_like(ids) if mask is None else mask
        states: Tensor = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return (states * mask[:, :, None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


class Unpooled(nn.Module):
    def __init__(self, pooled: MeanPooled) -> None:
        super().__init__()
        self.encoder = pooled.encoder
        self.eval()

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        """From [texts, tokens] to [texts, tokens, dimensions]."""
        states: Tensor = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return states


class Student(MeanPooled):
    """The default encoder's first layers, trained to put a text where the whole encoder puts it.

    Its table of token vectors is the hub's, unchanged. That keeps its own weights small, and lets it
    read words that it never saw in training.
    """

    def __init__(self) -> None:
        logging.set_verbosity_error()  # type: ignore[no-untyped-call]  # It would list the layers left out.
        super().__init__(FULL, num_hidden_layers=STUDENT_LAYERS, add_pooling_layer=False)
        self.encoder.embeddings.word_embeddings.requires_grad_(False)
        self.projection = nn.Linear(self.encoder.config.hidden_size, self.encoder.config.hidden_size)

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        vectors: Tensor = self.projection(super().forward(ids, mask))
        return vectors

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def save(self, path: Path) -> None:
        save_file({name: weight.detach().half() for name, weight in self.trained.items()}, path)

    @torch.no_grad()
    def load(self, path: Path = SHIPPED_STUDENT) -> "Student":
        saved = load_file(path)
        for name, weight in self.trained.items():
            weight.copy_(saved[name])
        return self
