"""Fits the appraiser, from templates, the reader's labelled sentences and Memora's training weeks.

Duties and lapses have networks of their own, so that new examples of them leave the other answers alone.
"""

import json
import random
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from longtalk_server.domain.readings import LASTING, Act
from longtalk_server.domain.vectors import Vectors
from longtalk_server.errors import InvalidError
from longtalk_server.offline.training.corpora import read_corpora
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.offline.training.wording import LANGUAGES, Grammar, is_personal
from longtalk_server.text.ahead import periods_ahead
from longtalk_server.text.sentences import is_negated, is_question, prose
from longtalk_server.tracker.appraiser import BUCKETS, Appraisal, wording

Taught = tuple[str, Mapping[str, int]]
"""A sentence, with the outputs that are known for it."""

DRAWS = {
    "tells": 14,
    "idle": 26,
    "passing": 40,
    "yearly": 40,
    "job": 24,
    "leans": 40,
    "commits": 20,
    "replies": 16,
}
"""How many sentences are drawn from each template of a list."""
DUTY_DRAWS = {"binds": 460, "loose": 260, "promises": 40, "declines": 70, "answers": 40}
LAPSE_DRAWS = {"ending": 110, "lasting": 100}
RUN_TOGETHER = 1_000
"""How many run-on sentences are made in each language with a rule, and how many without."""
DUTY_CONTRASTS = 7_000
"""So many sentences of the first syllabus show the second what neither binds nor declines."""
MEMORA_SENTENCES = 1_000, 4_000, 1_000
"""How many are taken of those that tell something, of the user's others, and of the assistant's."""
PROSE_SENTENCES = 2_500
HIDDEN, EPOCHS, BATCH = 32, 20, 256
MEANING_SCALE, DROPOUT = 3.0, 0.3

_PLAIN = {"leans": 0, "passing": 0, "yearly": 0, "job": 0}
_LABELS: dict[str, Mapping[str, int]] = {
    "tells": _PLAIN | {"tells": 1},
    "idle": _PLAIN | {"tells": 0},
    "passing": _PLAIN | {"tells": 1, "passing": 1},
    "yearly": _PLAIN | {"tells": 1, "yearly": 1},
    "job": _PLAIN | {"job": 1},
    "leans": _PLAIN | {"leans": 1},
    "commits": {"commits": 1},
    "replies": {"commits": 0},
    "binds": {"binds": 1},
    "loose": {"binds": 0},
    "promises": {"commits": 1, "declines": 0},
    "declines": {"commits": 0, "declines": 1},
    "answers": {"commits": 0, "declines": 0},
    "ending": {"passing": 1},
    "lasting": {"passing": 0},
}
_IMPERSONAL = {**_LABELS["idle"], "commits": 0}
_BRIDGE = re.compile(r"^(?:\w+, )?(?:speaking of|on the (?:topic|subject) of) [^,]+, ", re.IGNORECASE)


def syllabus(data: Path, labelled: Path) -> list[Taught]:
    rng = random.Random(0)
    written = (*drawn(DRAWS, rng, labelled / "appraisal"), *_by_act(labelled / "train"))
    return [*written, *_memora(data, rng), *_impersonal(data, rng)]


def duties(first: Sequence[Taught], labelled: Path) -> list[Taught]:
    """The second syllabus: what binds the assistant, and what it promises or declines."""
    rng, folder = random.Random(0), labelled / "appraisal"
    said = (
        line for episode in read_episodes(labelled / "train") for line in episode if line.sentence.by_user
    )
    acts = {each.sentence.text: each.act for each in said}
    taught = list(drawn(DUTY_DRAWS, rng, folder, folder / "duties"))
    for text, act in acts.items():
        if not (act in ("fact", "value", "revise", "paste") and is_negated(text)):
            taught.append((text, {"binds": int(act == "rule")}))
    taught += _run_together(acts, rng)
    others = [(text, known) for text, known in first if text not in acts]
    taught += ((text, {"commits": 1, "declines": 0}) for text, known in others if known.get("commits"))
    for text, known in rng.sample(others, DUTY_CONTRASTS):
        if "commits" in known:
            taught.append((text, {"commits": known["commits"], "declines": 0, "binds": 0}))
        elif not (known.get("tells") and is_negated(text)):
            taught.append((text, {"binds": 0}))
    return taught


def lapses(first: Sequence[Taught], labelled: Path) -> list[Taught]:
    """The third syllabus: what passes, even in matters of health, and what only seems to."""
    folder = labelled / "appraisal"
    taught = drawn(LAPSE_DRAWS, random.Random(0), folder, folder / "lapses")
    return [*taught, *((text, {"passing": known["passing"]}) for text, known in first if "passing" in known)]


def _run_together(acts: Mapping[str, Act | None], rng: random.Random) -> Iterator[Taught]:
    """Joins two or three labelled sentences as people do. One rule among them makes the whole bind."""
    for joint, is_ascii in ((", ", True), ("，", False)):
        own = {text.rstrip(".。!！"): act for text, act in acts.items() if text.isascii() == is_ascii}
        remarks = [text for text, act in own.items() if act in ("fact", "past", "else", "chat", "result")]
        for wanted in ("rule",), ("task", "goal", "refuse", "agree", "end", "chat"):
            cores = [text for text, act in own.items() if act in wanted]
            for _ in range(RUN_TOGETHER):
                parts = [rng.choice(cores), *rng.sample(remarks, rng.choice((1, 1, 2)))]
                yield joint.join(rng.sample(parts, len(parts))), {"binds": int("rule" in wanted)}


class _Network(torch.nn.Module):
    def __init__(self, dimensions: int, outputs: int) -> None:
        super().__init__()
        self.meaning = torch.nn.Linear(dimensions, HIDDEN)
        self.wording = torch.nn.Embedding(BUCKETS, HIDDEN)
        self.output = torch.nn.Linear(HIDDEN, outputs)
        torch.nn.init.zeros_(self.wording.weight)

    def forward(self, meanings: torch.Tensor, buckets: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        """Either input is dropped at times, so that neither can learn the templates alone."""
        drop = partial(torch.nn.functional.dropout, p=DROPOUT)
        by_meaning = self.meaning(drop(meanings * MEANING_SCALE) * drop(torch.ones(len(meanings), 1)))
        by_wording = (
            self.wording(buckets) * torch.where(shares < 1, drop(shares), shares).unsqueeze(-1)
        ).sum(1)
        logits: torch.Tensor = self.output(torch.relu(by_meaning + by_wording))
        return logits


def train_appraiser(
    syllabuses: Sequence[Sequence[Taught]], vector: Callable[[str], Vectors], out: Path
) -> None:
    """Saves a network for each, side by side. A logit is the mean of the networks that learnt it."""
    fields, parts = Appraisal._fields, list[dict[str, torch.Tensor]]()
    learnt = [[name for name in fields if any(name in known for _, known in each)] for each in syllabuses]
    voters = torch.tensor([max(sum(name in names for names in learnt), 1) for name in fields])
    for seed, (taught, names) in enumerate(zip(syllabuses, learnt, strict=True)):
        torch.manual_seed(seed)
        network = _fitted(taught, names, vector)
        shares = torch.tensor([[each == name for each in fields] for name in names]) / voters
        parts.append(
            {
                "meaning": network.meaning.weight.T * MEANING_SCALE,
                "wording": network.wording.weight,
                "hidden_bias": network.meaning.bias,
                "output": network.output.weight.T @ shares,
                "output_bias": network.output.bias @ shares,
            }
        )
    fitted = {name: torch.hstack([each[name] for each in parts]) for name in parts[0]}
    fitted["output"] = torch.vstack([each["output"] for each in parts])
    fitted["output_bias"] = torch.vstack([each["output_bias"] for each in parts]).sum(0)
    save_file({name: each.detach().half().contiguous().numpy() for name, each in fitted.items()}, out)


def _fitted(taught: Sequence[Taught], outputs: Sequence[str], vector: Callable[[str], Vectors]) -> _Network:
    meanings = torch.tensor(np.array([vector(text) for text, _ in taught]))
    worded = [torch.tensor(list(wording(text).items())) for text, _ in taught]
    labels = torch.tensor([[float(known.get(name, -1)) for name in outputs] for _, known in taught])
    network, steps = _Network(meanings.shape[1], len(outputs)), EPOCHS * len(taught) // BATCH
    optimiser = torch.optim.AdamW(network.parameters(), 6e-3, weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        rows = torch.randint(len(taught), (BATCH,))
        buckets, shares = torch.nn.utils.rnn.pad_sequence([worded[row] for row in rows], True).unbind(-1)
        logits, known = network(meanings[rows], buckets.long(), shares), labels[rows] >= 0
        torch.nn.functional.binary_cross_entropy_with_logits(logits[known], labels[rows][known]).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return network


def drawn(counts: Mapping[str, int], rng: random.Random, *folders: Path) -> Iterator[Taught]:
    """Half of the English sentences are written with a capital and a full stop, whatever their list."""
    for language in LANGUAGES:
        grammar = Grammar(rng, *(folder / f"{language}.txt" for folder in folders))
        for name, draws in counts.items():
            texts = (grammar.expand(line).strip() for line in grammar.lists[name] for _ in range(draws))
            for text in filter(None, texts):
                bare = text.rstrip(".。")
                neat = bare[0].upper() + bare[1:] + ("." if language == "en" else "。") * bare[-1].isalnum()
                yield rng.choice((bare, neat)), _LABELS[name]


def _by_act(folder: Path) -> Iterator[Taught]:
    """An act settles only some of the outputs. A task may or may not tell of the user, for one."""
    for each in (line for episode in read_episodes(folder) for line in episode):
        text, act = each.sentence.text, each.act
        if not each.sentence.by_user:
            if act == "offer":
                yield text, {"commits": 0}
        elif act in (*LASTING, "end", "past"):
            stands_alone = {"leans": 0} if act in ("fact", "rule", "goal", "result") else {}
            is_timeless = not periods_ahead(text, date(2020, 1, 1), looks_ahead=True)
            yield text, {"tells": 1} | stands_alone | ({"passing": 0, "yearly": 0} if is_timeless else {})
        elif act == "agree":
            yield text, _LABELS["leans"]
        elif act in ("ask", "forget"):
            yield text, _LABELS["idle"]


def _memora(data: Path, rng: random.Random) -> Iterator[Taught]:
    """Nearly every telling there opens with "speaking of…", which is mostly cut off so that it is no cue."""
    told, idle, replies = list[str](), list[str](), list[str]()
    for session in memora_sessions(data / "train/memora.tar.gz"):
        for turn in session["conversation"]:
            said = [turn["message"][start:end] for start, end in prose(turn["message"])]
            if turn["speaker"] != "user_agent":
                replies += said
            elif turn["share_memory"] and len(said) == 1:
                told += (text if rng.random() < 0.3 else _BRIDGE.sub("", text) for text in said)
            elif session["session_type"] == "no_memory" or (not turn["share_memory"] and len(said) > 1):
                idle += (text for text in said if session["session_type"] == "no_memory" or is_question(text))
    labels = {"tells": 1, "leans": 0, "yearly": 0, "job": 0}, _LABELS["idle"], _IMPERSONAL
    for texts, count, known in zip((told, idle, replies), MEMORA_SENTENCES, labels, strict=True):
        yield from ((text, known) for text in rng.sample(sorted(set(texts)), count))


def _impersonal(data: Path, rng: random.Random) -> Iterator[Taught]:
    """Yields searches and the passages that answer them, some cut short as the lines of a pasted page are."""
    texts = (
        line.text for each in read_corpora(data) if each.source in ("cast", "kdconv") for line in each.lines
    )
    said = sorted({text[start:end] for text in texts for start, end in prose(text)})
    for text in rng.sample([each for each in said if not is_personal(each)], PROSE_SENTENCES):
        words, first = text.split(), rng.randrange(3)
        fragment = " ".join(words[first : first + rng.randrange(1, 10)]).rstrip("?")
        yield fragment if fragment and rng.random() < 0.3 else text, _IMPERSONAL


def memora_sessions(file: Path) -> list[Any]:
    try:
        with tarfile.open(file) as archive:
            held = (archive.extractfile(each) for each in archive if "/conversations/" in each.name)
            return [json.load(each) for each in held if each]
    except OSError as error:
        raise InvalidError(f"{file} cannot be read: {error.strerror}.") from error
