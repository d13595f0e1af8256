"""Trains the student to give the default encoder's vectors.

The corpora alone hold a few thousand distinct words. So most of the texts are corpus lines with some
words swapped for others from two vocabularies, and the full encoder says what each then means.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import torch
from rich.progress import track
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.functional import cosine_similarity

from longtalk_server.offline.training.dialogue import Dialogue
from longtalk_server.settings.sections import FULL, TrackerSettings
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import HAN, is_chinese
from longtalk_server.tracker.networks import MeanPooled, Student
from longtalk_server.tracker.tracker import Tracker

TEXTS = 60_000
EPOCHS = 2
BATCH_TOKENS = 512
MAX_TOKENS = 48
LEARNING_RATE = 1e-3
ENGLISH_VOCABULARY = "HuggingFaceTB/SmolLM2-135M-Instruct"

_ENGLISH_WORD = re.compile(r"[A-Za-z]{4,}")
_CHINESE_WORD = re.compile(f"[{HAN}]{{2}}")

TokenBatch = tuple[Tensor, Tensor]
"""Token ids [texts, tokens], and the full encoder's vectors [texts, dimensions]."""


def distil(dialogues: Sequence[Dialogue], out: Path, texts: int = TEXTS) -> None:
    rng, tokenizer = random.Random(0), Tokenizer.from_pretrained(FULL)
    tokenizer.no_padding()
    varied = {text: tokenizer.encode(text).ids for text in _varied(dialogues, tokenizer, texts, rng)}
    varied = {text: ids for text, ids in varied.items() if len(ids) <= MAX_TOKENS}
    teacher = Tracker.load(TrackerSettings())
    vectors = [torch.from_numpy(teacher.embed([text])[0]) for text in track(varied, "Encoding")]
    student, batches = Student(), list(_batches(list(varied.values()), vectors))
    rng.shuffle(batches)
    _fit_projection(student, batches[: len(batches) // 10 + 1])
    _train(student, [batch for _ in range(EPOCHS) for batch in rng.sample(batches, len(batches))])
    student.save(out)


def _varied(
    dialogues: Sequence[Dialogue], tokenizer: Tokenizer, count: int, rng: random.Random
) -> Iterator[str]:
    """Sentences of the corpora, each corpus as likely as the next, with some of their words changed."""
    by_source: defaultdict[str, list[str]] = defaultdict(list)
    for dialogue in dialogues:
        for line in dialogue.lines:
            by_source[dialogue.source] += [line.text[slice(*bounds)] for bounds in sentences(line.text)]
    english = _Vocabulary(Tokenizer.from_pretrained(ENGLISH_VOCABULARY), r"Ġ([A-Za-z]{4,})", rng)
    chinese = _Vocabulary(tokenizer, f"([{HAN}]+)", rng)
    for _ in range(count):
        said = rng.choice(list(by_source.values()))
        first = rng.randrange(len(said))
        text = " ".join(said[first : first + rng.choice((1, 1, 2))])
        vocabulary, word = (chinese, _CHINESE_WORD) if is_chinese(text) else (english, _ENGLISH_WORD)
        yield vocabulary.vary(text, word, share=rng.uniform(0, 0.7))


class _Vocabulary:
    """A tokenizer's whole words. Ids run from common to rare, and the common are drawn more often."""

    def __init__(self, tokenizer: Tokenizer, pattern: str, rng: random.Random) -> None:
        ids = tokenizer.get_vocab()
        matches = (re.fullmatch(pattern, piece) for piece in sorted(ids, key=ids.__getitem__))
        self._words = [match[1] for match in matches if match]
        self._weights = list(accumulate((rank + 500) ** -0.6 for rank in range(len(self._words))))
        self._rng = rng

    def vary(self, text: str, word: re.Pattern[str], share: float) -> str:
        def swap(found: re.Match[str]) -> str:
            kept = self._rng.random() >= share
            return found[0] if kept else self._rng.choices(self._words, cum_weights=self._weights)[0]

        return word.sub(swap, text)


def _batches(ids: Sequence[list[int]], vectors: Sequence[Tensor]) -> Iterator[TokenBatch]:
    """Texts of one length go together, so that nothing is padded."""
    by_length = defaultdict(list)
    for row, tokens in enumerate(ids):
        by_length[len(tokens)].append(row)
    for length, rows in by_length.items():
        for part in torch.split(torch.tensor(rows), BATCH_TOKENS // length):
            yield torch.tensor([ids[row] for row in part]), torch.stack([vectors[row] for row in part])


@torch.no_grad()
def _fit_projection(student: Student, batches: Sequence[TokenBatch]) -> None:
    """Ridge regression, so that the first gradients do not wreck the layers."""
    pooled = torch.cat([MeanPooled.forward(student, ids) for ids, _ in batches])
    # At the length of a layer's output, the projection learns as fast as the layers do.
    wanted = torch.cat([vectors for _, vectors in batches]) * pooled.shape[1] ** 0.5
    inputs = pooled - pooled.mean(0)
    gram = inputs.T @ inputs
    gram += 0.01 * gram.diagonal().mean() * torch.eye(len(gram))
    weight = torch.linalg.solve(gram, inputs.T @ wanted)
    student.projection.weight.copy_(weight.T)
    student.projection.bias.copy_(wanted.mean(0) - pooled.mean(0) @ weight)


def _train(student: Student, batches: Sequence[TokenBatch]) -> None:
    optimiser = torch.optim.AdamW(student.trained.values(), weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, LEARNING_RATE, len(batches), pct_start=0.08, anneal_strategy="linear", cycle_momentum=False
    )
    for ids, vectors in track(batches, "Training"):
        loss = (1 - cosine_similarity(student(ids), vectors)).sum() / 32
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
