"""Fits the screener's head for secrets, on the int8 reader that serves. It changes no other weight."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import torch
from rich.progress import track
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout

from longtalk_server.offline.training.episodes import LabelledChat
from longtalk_server.offline.training.lessons import episode_lessons, talk_lessons
from longtalk_server.offline.training.screener import descend
from longtalk_server.offline.training.screener_heads import typed
from longtalk_server.offline.training.syllabus import Syllabus
from longtalk_server.offline.training.wording import LANGUAGES, Grammar
from longtalk_server.text.terms import HAN, is_chinese
from longtalk_server.tracker.models.packed import PackedEncoder

DRAWS = {"tells": 5_000, "resembles": 8_500}
"""So many sentences are drawn from each list, in each language."""
JOINED = 0.15
"""This share of them has other talk in its sentence."""
LESSON_BATCHES = 60
TALK = 4_000
"""So many ordinary sentences with a digit are taken, and as many without."""
CUES, EPOCHS, BATCH, RATE, DROPOUT = 128, 4, 64, 2e-3, 0.2


def labelled_secrets(folder: Path, episodes: Sequence[LabelledChat], talk: Sequence[str]) -> dict[str, bool]:
    """Returns sentences, and whether each tells a secret."""
    rng, syllabus = random.Random(0), Syllabus(folder / "wording", episodes, talk)
    said = [each for episode in episodes for each in episode_lessons(episode, 0) if each.label == ""]
    lessons = [*said, *(lesson for _ in range(LESSON_BATCHES) for lesson in syllabus.batch())]
    ordinary = dict.fromkeys(talk_lessons(talk))
    for has_digit in True, False:
        some = [each for each in ordinary if any(map(str.isdigit, each.text)) is has_digit]
        lessons += rng.sample(some, min(len(some), TALK))
    # A request about memory may quote a secret, so it teaches nothing here.
    known = [(at.text, at.label == "secret") for at in lessons if at.label in ("", "secret", "foreign")]
    drawn = _drawn(folder, [each.text for each in said], " ".join(talk), rng)
    return {typed(text, rng)[0]: is_secret for text, is_secret in (*known, *drawn)}


def _drawn(folder: Path, said: Sequence[str], prose: str, rng: random.Random) -> Iterator[tuple[str, bool]]:
    """Passwords and names are both made of any words of `prose`, so only their setting tells them apart."""
    english, chinese = (sorted({*re.findall(word, prose)}) for word in (r"\b[a-z]{3,8}\b", f"[{HAN}]{{2}}"))
    slots = {
        "noun": lambda: rng.choice(english),
        "target": lambda: rng.choice(english).title(),
        "other": lambda: rng.choice(chinese),
    }
    for language in LANGUAGES:
        files = f"wording/{language}.txt", f"secrets/{language}.txt", "secrets/values.txt"
        grammar = Grammar(rng, *(folder / file for file in files))
        others = [text.rstrip(".。") for text in said if is_chinese(text) == (language == "zh")]
        for name in chain.from_iterable([name] * count for name, count in DRAWS.items()):
            claims = [grammar.expand(f"${name}", slots)]
            if rng.random() < JOINED:
                claims.append(rng.choice([rng.choice(others), grammar.expand("$no_secret", slots)]))
                rng.shuffle(claims)
            yield grammar.expand("$joint").join(claims), name == "tells"


def train_secrets(sentences: Mapping[str, bool], reader: PackedEncoder, out: Path) -> None:
    torch.manual_seed(0)
    ids, labels = [*map(reader.lexicon.ids, sentences)], torch.tensor([*map(float, sentences.values())])
    chunks = (reader.states(ids[at : at + 512]) for at in track(range(0, len(ids), 512), "Encoding"))
    states = [torch.from_numpy(each).half() for each in chain.from_iterable(chunks)]
    spread, centre = torch.std_mean(torch.cat(states[::10]).float(), 0)
    layers = nn.ModuleDict({"cues": nn.Linear(len(centre), CUES), "secret": nn.Linear(2 * CUES, 1)})

    def loss(rows: Tensor) -> Tensor:
        own = [states[row] for row in rows.tolist()]
        scale, lengths = dropout(1 / spread, DROPOUT), torch.tensor([*map(len, own)])
        cues = layers["cues"]((torch.cat(own).float() - centre) * scale).relu()
        whole = torch.hstack([torch.segment_reduce(cues, how, lengths=lengths) for how in ("max", "mean")])
        return binary_cross_entropy_with_logits(layers["secret"](dropout(whole, DROPOUT))[:, 0], labels[rows])

    batches = [rows for _ in range(EPOCHS) for rows in torch.split(torch.randperm(len(states)), BATCH)]
    descend([([*layers.parameters()], RATE)], map(loss, batches), len(batches))
    fitted: dict[str, Tensor] = dict(layers.named_parameters())
    weight = fitted["cues.weight"] / spread
    fitted |= {"cues.weight": weight, "cues.bias": fitted["cues.bias"] - weight @ centre}
    out.write_bytes(save({name: each.detach().half() for name, each in fitted.items()}))
