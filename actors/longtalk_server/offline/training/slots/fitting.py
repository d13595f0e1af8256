"""Plays labelled dialogues through the slot filler, and fits the reader on what it was asked."""

import random
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save_file

from longtalk_server.domain.events import Draft, Part
from longtalk_server.domain.readings import Reading
from longtalk_server.memory.facts.filling import SlotFiller, SlotState
from longtalk_server.memory.facts.stances import STANCES, Stance, feature_id
from longtalk_server.memory.facts.wording import Contender, StanceFeatures
from longtalk_server.offline.training.ranking.histories import ROLES
from longtalk_server.offline.training.slots.dialogues import (
    CROSSWOZ_TRAINED,
    Playwright,
    SlotDialogue,
    crosswoz,
)
from longtalk_server.offline.training.slots.frames import Phrasebook, Worded
from longtalk_server.text.concepts import Concepts

DIALOGUES = 3_000
"""For each language."""
NETWORKS, UNITS, EPOCHS, BATCH = 3, 12, 4, 256
MOST_FEATURES = 24_000
LEAST_SEEN = 20
"""A feature that fewer examples have is left out."""
_FAR_MISSES, _NEAR_MISSES = 0.015, 0.2
"""These shares are kept of the stretches of free text that share no end with a value, and one."""
_NOW = datetime(2031, 3, 4, 12, tzinfo=UTC)


class SlotExample(NamedTuple):
    ids: NDArray[np.uint32]
    shares: NDArray[np.float32]
    is_lexical: NDArray[np.bool_]
    stance: int
    is_free: bool

    @classmethod
    def of(cls, contender: Contender, features: StanceFeatures, stance: Stance) -> "SlotExample":
        ids, shares = (
            np.fromiter(map(feature_id, features), np.uint32),
            np.fromiter(features.values(), np.float32),
        )
        is_lexical = np.array([":" in name for name in features])
        return cls(ids, shares, is_lexical, STANCES.index(stance), contender.is_free)


def curriculum(data: Path, frames: Path) -> Iterator[SlotDialogue]:
    yield from islice(crosswoz(data / "slots/crosswoz/val.json.zip"), CROSSWOZ_TRAINED)
    for book in map(Phrasebook.read, sorted(frames.glob("*.txt"))):
        yield from (Playwright(book, random.Random(seed)).write() for seed in range(DIALOGUES))


def examples(dialogue: SlotDialogue, concepts: Concepts) -> list[SlotExample]:
    """The filler is told the right stances, so each message meets the state that it should."""
    found, rng = list[SlotExample](), random.Random(0)

    def judge(contender: Contender, features: Callable[[], StanceFeatures]) -> dict[Stance, float]:
        stance = _stance(contender, said)
        if stance != "misses" or rng.random() < _share_kept(contender, said):
            found.append(SlotExample.of(contender, features(), stance))
        return {each: float(each == stance) for each in STANCES}

    filler, state = SlotFiller(dialogue.schema, concepts, judge), SlotState()
    for seq, said in enumerate(dialogue.messages):
        message = Draft(role=ROLES[seq % 2], parts=(Part("text", said.text),), time=_NOW).placed(
            seq, None, _NOW
        )
        state, _ = filler.step(state, message, Reading(seq, None))
    return found


def _stance(contender: Contender, said: Worded) -> Stance:
    own = [each for each in said.labels if each.slot == contender.spec.name]
    if contender.is_free:
        exact = (each for each in own if (each.start, each.end) == (contender.start, contender.end))
        return next((each.stance for each in exact if not each.is_whole), "misses")
    if contender.kind == "answer":
        return "sets" if any(each.is_whole and each.stance == "sets" for each in own) else "mentions"
    within = (each for each in own if each.start < contender.end and contender.start < each.end)
    return next(
        (each.stance for each in within if each.is_whole == (contender.kind == "sentence")), "mentions"
    )


def _share_kept(contender: Contender, said: Worded) -> float:
    """Most stretches of free text are plainly wrong. Whole clauses and near misses teach more."""
    opens = contender.start == 0 or not said.text[contender.start - 1 : contender.start].isalnum()
    if opens and not said.text[contender.end :].strip()[:1].isalnum():
        return _NEAR_MISSES
    is_near = any(each.start == contender.start or each.end == contender.end for each in said.labels)
    return _NEAR_MISSES if is_near else _FAR_MISSES


def train_stances(found: Sequence[SlotExample], out: Path) -> None:
    """Saves several networks side by side, as one whose logits are the mean of theirs."""
    seen, counts = np.unique(np.concatenate([each.ids for each in found]), return_counts=True)
    known = seen[counts >= LEAST_SEEN]
    torch.manual_seed(0)
    wordings, biases, outputs = zip(*(_fitted(found, known, seed) for seed in range(NETWORKS)), strict=True)
    wording = torch.hstack(wordings)
    strongest = wording.norm(dim=1).argsort(descending=True)[:MOST_FEATURES].numpy()
    weights = {
        "wording": wording[strongest],
        "hidden_bias": torch.hstack(biases),
        "output": torch.vstack([each.weight.T for each in outputs]) / NETWORKS,
        "output_bias": torch.vstack([each.bias for each in outputs]).mean(0),
    }
    halves = {name: each.detach().contiguous().half().numpy() for name, each in weights.items()}
    save_file({"features": known[strongest], **halves}, out)


def _fitted(
    found: Sequence[SlotExample], known: NDArray[np.uint32], seed: int
) -> tuple[torch.Tensor, torch.Tensor, torch.nn.Linear]:
    """Each example loses a random share of its words, up to all, so that the network copes with new ones."""
    rng = np.random.default_rng(seed)
    rows = [np.searchsorted(known, each.ids).clip(max=len(known) - 1) for each in found]
    wording = torch.nn.EmbeddingBag(len(known), UNITS, mode="sum", sparse=True)
    bias, output = torch.nn.Parameter(torch.zeros(UNITS)), torch.nn.Linear(UNITS, len(STANCES))
    torch.nn.init.normal_(wording.weight, std=0.01)
    sparse = torch.optim.Adagrad(wording.parameters(), 0.05, initial_accumulator_value=1e-4)
    dense = torch.optim.Adam([bias, *output.parameters()], 0.003)
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(found)), len(found) // BATCH):
            ids, shares, is_lexical, stances, is_free = zip(*(found[at] for at in batch), strict=True)
            sizes, places = np.array(list(map(len, ids))), np.concatenate([rows[at] for at in batch])
            dropout = np.where(np.concatenate(is_lexical), rng.random(len(batch)).repeat(sizes), 0.1)
            is_kept = (rng.random(len(places)) > dropout) & (known[places] == np.concatenate(ids))
            inputs = places, sizes.cumsum() - sizes, np.concatenate(shares) * is_kept
            logits = output((wording(*map(torch.from_numpy, inputs)) + bias).relu())
            logits[:, -1] -= 100 * ~torch.tensor(is_free)
            torch.nn.functional.cross_entropy(logits, torch.tensor(stances)).backward()  # type: ignore[no-untyped-call]
            for optimiser in sparse, dense:
                optimiser.step()
                optimiser.zero_grad()
    return wording.weight, bias, output
