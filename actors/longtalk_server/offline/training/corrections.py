"""Corrects the trained reader on one act, and leaves its other answers as they were."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout, gelu

from longtalk_server.domain.readings import ACTS, Act
from longtalk_server.offline.training.episodes import Episode
from longtalk_server.offline.training.reader import LEARNING_RATE, TrainableReader, load_tokenizer, retyped

STEPS = 1500
UNITS = 32
KEPT_WEIGHT = 10
"""How much more a changed answer on the other episodes costs than a wrong one on the corrections."""


def correct_reader(
    act: Act, corrections: Sequence[Episode], others: Sequence[Episode], weights: Path, out: Path
) -> None:
    """Gives the classifier more hidden units, which learn from the corrections when a sentence has that act.

    Training anew would move every doubtful answer. These units feed only the one act's logit, so the odds
    among the other acts, the importance and the topics stay exactly as they were.
    """
    torch.manual_seed(0)
    rng, model, tokenizer, saved = random.Random(0), TrainableReader(), load_tokenizer(), load_file(weights)
    model.training = False
    alone = [[line] for episode in corrections for line in episode if line.sentence.by_user]
    corrections = [*corrections, *alone, *(retyped(episode, rng) for episode in (*corrections, *alone))]
    with torch.no_grad():
        units = len(saved["hidden.bias"])  # An earlier correction may have added some.
        model.hidden, model.output = (
            nn.Linear(model.hidden.in_features, units),
            nn.Linear(units, len(ACTS) + 1),
        )
        for name, weight in model.named_parameters():
            weight.copy_(saved.get(name.removeprefix("pooled."), weight))

        def read(episode: Episode) -> tuple[Tensor, Tensor]:
            vectors = model.vectors(model.pack(episode, tokenizer))
            return model.inputs(vectors, episode), model(vectors, episode)[:, :-1]

        taught = map(torch.cat, zip(*map(read, track(corrections, "Encoding")), strict=True))
        kept = map(torch.cat, zip(*map(read, track(others, "Encoding")), strict=True))
        (taught_inputs, taught_logits), (kept_inputs, kept_logits) = taught, kept
    labels = torch.tensor([float(line.act == act) for episode in corrections for line in episode])
    place = ACTS.index(act)
    hidden, output = nn.Linear(model.hidden.in_features, UNITS), torch.zeros(UNITS)

    def log_odds(inputs: Tensor, logits: Tensor) -> Tensor:
        """The act's odds against all others, with what the new units add."""
        rest = logits.index_fill(1, torch.tensor(place), -torch.inf).logsumexp(1)
        return logits[:, place] - rest + gelu(hidden(inputs), approximate="tanh") @ output

    before = log_odds(kept_inputs, kept_logits).sigmoid().detach()
    optimiser = torch.optim.AdamW([*hidden.parameters(), output.requires_grad_()], LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for _ in track(range(STEPS), "Correcting"):
        rows = torch.randint(len(before), (2048,))
        wrong = binary_cross_entropy_with_logits(log_odds(dropout(taught_inputs, 0.3), taught_logits), labels)
        moved = binary_cross_entropy_with_logits(
            log_odds(dropout(kept_inputs[rows], 0.1), kept_logits[rows]), before[rows]
        )
        optimiser.zero_grad()
        (wrong + KEPT_WEIGHT * moved).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        schedule.step()
    columns = torch.zeros(len(ACTS) + 1, UNITS).index_copy(0, torch.tensor(place), output[None])
    added = {
        "hidden.weight": (hidden.weight, 0),
        "hidden.bias": (hidden.bias, 0),
        "output.weight": (columns, 1),
    }
    grown = {name: torch.cat([saved[name], new.detach().half()], axis) for name, (new, axis) in added.items()}
    save_file(saved | grown, out)
