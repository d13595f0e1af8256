"""Encodes the messages that users are waiting on, and embeds and reads those that are kept."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from longtalk_server.domain.vectors import Vectors
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.text.sentences import is_question, sentences
from longtalk_server.text.terms import width
from longtalk_server.tracker.encoder import (
    MAX_CHARS,
    READER,
    SCREENER,
    Int8Encoder,
    TokenEncoder,
    prepare,
    version_of,
)
from longtalk_server.tracker.reader import Reader
from longtalk_server.tracker.screener import Screener

SHORT_WIDTH = 200

Encode = Callable[[tuple[str, ...]], Vectors]


class Tracker:
    """Holds the encoders and the reader. It is safe to call from several threads."""

    def __init__(self, live: Encode, archive: Encode, reader: Reader, version: str) -> None:
        """`live` reads the message that a user is waiting on, and `archive` all that is kept."""
        self._live, self._archive = live, archive
        self.reader = reader
        self.version = version
        """The archive encoder's version. Vectors of different versions cannot be compared."""
        self.dimensions = len(archive(("",))[0])

    @classmethod
    def load(
        cls, settings: TrackerSettings, wrap: Callable[[Encode], Encode] = lambda encode: encode
    ) -> Self:
        """`wrap` can put a cache around each encoder."""
        archive, folders = settings.archive_encoder, prepare(settings)
        screener = Screener(TokenEncoder(folders.pop(SCREENER), settings.threads))
        encoders = {name: wrap(Int8Encoder(folder, settings.threads)) for name, folder in folders.items()}
        reader = Reader(encoders[READER], screener)
        return cls(encoders[settings.encoder], encoders[archive], reader, version_of(archive))

    def track(self, text: str) -> Vectors:
        return self.track_all([text])[0]

    def track_all(self, texts: Sequence[str]) -> list[Vectors]:
        """Encodes the messages in one batch. They may belong to different sessions."""
        cuts = [_pieces(text) for text in texts]
        vectors = iter(self._live(tuple(piece for pieces in cuts for piece, _ in pieces)))
        sums = (reduce(add, (next(vectors) * weight for _, weight in pieces)) for pieces in cuts)
        return [each / np.linalg.norm(each) for each in sums]

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit vector a text, as rows. Each is encoded alone, so that a rebuild gives the same."""
        return np.array([self._archive((text,)) for text in texts], np.float32).reshape(-1, self.dimensions)


def _pieces(text: str) -> list[tuple[str, int]]:
    """Returns the pieces to encode, with weights. A long message gives its opening and last sentence."""
    ending = text[-MAX_CHARS // 2 :]
    bounds = list(sentences(ending)) if width(text) > SHORT_WIDTH else []
    if not bounds or (last := ending[slice(*bounds[-1])]) == text.strip():
        return [(text, 1)]
    return [(text[: MAX_CHARS // 4], 1), (last, 1 + is_question(last))]
