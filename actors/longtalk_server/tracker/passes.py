"""Decides which model each sentence passes through, and remembers the result for whoever needs it next.

A user's sentence passes through the reader's encoder once. That serves the turn's search, the reading and the
archive. The screener, and the reader for a reply's sentence, run only where the skimmer is in doubt.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from cachetools import LRUCache

from longtalk_server.domain.vectors import Vectors, unit
from longtalk_server.text.cues import may_ask_to_hide
from longtalk_server.tracker.context import Sentence
from longtalk_server.tracker.models.packed import PackedEncoder
from longtalk_server.tracker.screener import Screener, Screening, person, softmax
from longtalk_server.tracker.secrets import SecretsHead
from longtalk_server.tracker.skimmer import Skimmer

CACHED_SENTENCES = 4_096
SUSPECT = 0.003
"""From this probability that the screener would find something, it is asked. A miss could leak a secret."""
SOMEONE_ELSE = 0.05, 0.8
"""It is also asked if a third person's probability lies between these, since that decides on links."""
NOTABLE = 0.05
"""From this probability that a reading would keep a reply's sentence, the sentence is read."""

_T = TypeVar("_T")


class Pass(NamedTuple):
    """What one pass through the reader's encoder gives."""

    meaning: Vectors
    """The sentence's vector in the default encoder's space."""
    vector: Vectors
    """The reader's own."""
    tokens: int
    hints: Vectors
    """What `Skimmer.glance` needs of the reader's states."""
    tells_secret: bool


class _Remembering(Generic[_T]):
    """Computes in one batch what it lacks. It holds no text."""

    def __init__(self, compute: Callable[[list[str]], list[_T]]) -> None:
        self._compute, self._lock = compute, threading.Lock()
        self._held = LRUCache[bytes, _T](CACHED_SENTENCES)

    def __call__(self, texts: Sequence[str]) -> list[_T]:
        keys = [hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in texts]
        with self._lock:
            found = {key: self._held[key] for key in keys if key in self._held}
        if lacking := {key: text for key, text in zip(keys, texts, strict=True) if key not in found}:
            new = dict(zip(lacking, self._compute([*lacking.values()]), strict=True))
            found |= new
            with self._lock:
                self._held.update(new)
        return [found[key] for key in keys]


class Passes:
    """It is safe to call from several threads."""

    def __init__(
        self, reader: PackedEncoder, screener: Screener, skimmer: Skimmer, secrets: SecretsHead
    ) -> None:
        self._reader, self.screener, self._skimmer, self._secrets = reader, screener, skimmer, secrets
        self.read, self.screen = _Remembering(self._read), _Remembering(self._screen)
        self.screen_fully = _Remembering(lambda texts: [*map(screener.screen, screener.encode(texts))])
        self.skim, self._notable = _Remembering(skimmer.skim), _Remembering(self._are_notable)

    def deserve_reading(self, sentences: Sequence[Sentence]) -> list[bool]:
        notable = iter(self._notable([each.text for each in sentences if not each.by_user]))
        return [each.by_user or next(notable) for each in sentences]

    def vectors(self, sentences: Sequence[Sentence]) -> Vectors:
        """Returns the reader's vectors. Those of sentences that serve only as context are guessed."""
        texts, deserving = [each.text for each in sentences], self.deserve_reading(sentences)
        read = iter(self.read([*compress(texts, deserving)]))
        guessed = iter(self.skim([*compress(texts, np.logical_not(deserving))]))
        return np.array([next(read).vector if is_read else next(guessed).vector for is_read in deserving])

    def _read(self, texts: list[str]) -> list[Pass]:
        states = self._reader.states([*map(self._reader.lexicon.ids, texts)])
        means = np.array([each.mean(axis=0) for each in states])
        meanings, hints = self._skimmer.translate(means)
        vectors, secrets = unit(means[:, -meanings.shape[1] :]), map(self._secrets.finds_one, states)
        return [*map(Pass, meanings, vectors, map(len, states), hints, secrets)]

    def _are_notable(self, texts: list[str]) -> list[bool]:
        return [
            self._skimmer.notable(text, skim) >= NOTABLE or self.screener.looks_foreign(text)
            for text, skim in zip(texts, self.skim(texts), strict=True)
        ]

    def _screen(self, texts: list[str]) -> list[Screening]:
        plain = [*map(self._glance, texts, self.read(texts))]
        doubtful = iter(
            self.screen_fully([text for text, each in zip(texts, plain, strict=True) if not each])
        )
        return [each or next(doubtful) for each in plain]

    def _glance(self, text: str, read: Pass) -> Screening | None:
        """Returns what the screener would say, if that is plainly nothing but a person."""
        if may_ask_to_hide(text) or self.screener.looks_foreign(text):
            return None
        logits = self._skimmer.glance(read.hints, self.screener.by_wording(text))
        people = softmax(logits[1:])
        others, (possible, certain) = people[2:], SOMEONE_ELSE
        is_unclear = others.sum() >= possible and others.max() < certain
        is_suspect = logits[0] >= np.log(SUSPECT / (1 - SUSPECT))
        return None if is_suspect or is_unclear else Screening(about=person(people))
