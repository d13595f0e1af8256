"""Distils the encoder into its narrow form by least squares, a layer at a time, with no gradient step.

Each narrow layer is given what the narrow layers before it produce, and is fitted to what the full
encoder has at that depth. So it makes up for their errors as well as for its own missing neurons.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from rich.progress import track
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from longtalk_server.tracker.narrow import narrow_layer
from longtalk_server.tracker.settings import TrackerSettings
from longtalk_server.training.dialogue import Dialogue

NEURONS = 512
TOKENS = {"cast": 16_000, "tiage": 16_000, "irc": 5_000, "kdconv": 8_000, "crosswoz": 5_000}
"""How much is read of each corpus."""
RIDGE = 0.01


@torch.no_grad()
def distil(dialogues: Sequence[Dialogue], out: Path) -> None:
    name = TrackerSettings().encoder
    encoder = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    full = narrowed = [
        encoder.embeddings(ids) for ids in _batches(dialogues, AutoTokenizer.from_pretrained(name))
    ]
    tensors: dict[str, Tensor] = {}
    for number, layer in enumerate(track(encoder.encoder.layer, "Distilling")):
        attended = [layer.attention(states)[0] for states in full]
        sums = [layer.output.dense(layer.intermediate(states)) + states for states in attended]
        full = [layer.output.LayerNorm(states) for states in sums]
        attended = [layer.attention(states)[0] for states in narrowed]
        kept, weight, bias = regress(
            layer.intermediate(_rows(attended)), _rows(sums) - _rows(attended), NEURONS
        )
        parts = {"kept": kept.short(), "weight": weight.half().contiguous(), "bias": bias.half()}
        narrow_layer(layer, **parts)
        narrowed = [layer.feed_forward_chunk(states) for states in attended]
        tensors |= {f"{number}.{part}": tensor for part, tensor in parts.items()}
    save_file(tensors, out)


def _batches(dialogues: Sequence[Dialogue], tokenizer: Any) -> list[Tensor]:
    """Texts of one length go together, so that nothing is padded."""
    by_length = defaultdict(list)
    for source, tokens in TOKENS.items():
        texts = sorted({line.text for d in dialogues if d.source == source for line in d.lines})
        random.Random(0).shuffle(texts)
        while texts and tokens > 0:
            ids = tokenizer(texts.pop(), truncation=True, max_length=96).input_ids
            by_length[len(ids)].append(ids)
            tokens -= len(ids)
    return [torch.tensor(batch) for batch in by_length.values()]


def _rows(batches: Sequence[Tensor]) -> Tensor:
    return torch.cat([batch.flatten(0, 1) for batch in batches])


def regress(inputs: Tensor, targets: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The columns of `inputs` that explain `targets` best, picked greedily, with weights and a bias."""
    mean, target_mean = inputs.mean(0), targets.mean(0)
    inputs = inputs - mean
    gram, cross = (inputs.T @ inputs).double(), (inputs.T @ (targets - target_mean)).double()
    gram += RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
    # What is left of each column, and of its link to the targets, once the picked ones are accounted for.
    variance, unexplained = gram.diagonal().clone(), cross.clone()
    basis = torch.zeros(count, len(gram), dtype=torch.float64)
    picked: list[int] = []
    for step in range(count):
        gains = unexplained.square().sum(1) / variance
        gains[picked] = -1
        picked.append(best := int(gains.argmax()))
        basis[step] = (gram[best] - basis[:step, best] @ basis[:step]) / variance[best].sqrt()
        unexplained -= torch.outer(basis[step], unexplained[best] / variance[best].sqrt())
        variance -= basis[step].square()
    kept = torch.tensor(sorted(picked))
    weight = torch.linalg.solve(gram[kept][:, kept], cross[kept]).float()
    return kept, weight.T, target_mean - mean[kept] @ weight
