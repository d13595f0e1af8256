"""Encodes the messages that users are waiting on, and embeds and reads those that are kept."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from longtalk_server.domain.vectors import Gist, Vectors, unit
from longtalk_server.settings.sections import FAST, FULL, TrackerSettings
from longtalk_server.text.sentences import is_question, sentences
from longtalk_server.text.terms import width
from longtalk_server.tracker.encoder import prepare, version_of
from longtalk_server.tracker.meanings import Meanings
from longtalk_server.tracker.models import files
from longtalk_server.tracker.models.packed import Lexicon, PackedEncoder
from longtalk_server.tracker.models.traced import TracedEncoder
from longtalk_server.tracker.passes import Passes
from longtalk_server.tracker.reader import Reader
from longtalk_server.tracker.screener import Screener
from longtalk_server.tracker.secrets import SecretsHead
from longtalk_server.tracker.skimmer import Skimmer

SHORT_WIDTH = 200
OPENING_CHARS, ENDING_CHARS = 256, 512

Encode = Callable[[Sequence[Gist]], Vectors]


class Tracker:
    """Holds the encoders and the reader. It is safe to call from several threads."""

    def __init__(self, live: Encode, archive: Encode, reader: Reader, version: str) -> None:
        """`live` reads the message that a user is waiting on, and `archive` all that is kept."""
        self._live, self._archive = live, archive
        self.reader = reader
        self.version = version
        """The archive encoder's version."""
        self.dimensions = len(archive([Gist(("",))])[0])

    @classmethod
    def load(cls, settings: TrackerSettings) -> Self:
        name, folders = settings.archive_encoder, prepare(settings)
        lexicon = Lexicon(folders[FULL])
        default, reading, screening = (
            PackedEncoder(folders[FULL] / file, lexicon, settings.threads)
            for file in (files.MODEL_FILE, files.READER_FILE, files.SCREENER_FILE)
        )
        passes = Passes(reading, Screener(screening), Skimmer(lexicon), SecretsHead())
        meanings = Meanings(passes, default)
        live: Encode = meanings.skimmed if settings.encoder == FAST else meanings.sought
        archive: Encode = meanings
        if name != FULL:
            live = archive = _whole(TracedEncoder(folders[name], settings.threads))
        return cls(live, archive, Reader(passes), version_of(name))

    def track(self, text: str) -> Vectors:
        return self.track_all([text])[0]

    def track_all(self, texts: Sequence[str]) -> list[Vectors]:
        """Encodes the messages in one batch. They may belong to different sessions."""
        cuts = [_pieces(text) for text in texts]
        vectors = iter(self._live([piece for pieces in cuts for piece, _ in pieces]))
        return [unit(reduce(add, (next(vectors) * weight for _, weight in pieces))) for pieces in cuts]

    def embed(self, gists: Sequence[Gist]) -> Vectors:
        """Returns a unit vector for each, as rows."""
        return self._archive(gists) if gists else np.empty((0, self.dimensions), np.float32)


def _whole(encode: Callable[[Sequence[str]], Vectors]) -> Encode:
    return lambda gists: unit(encode([each.text for each in gists]))


def _pieces(text: str) -> list[tuple[Gist, int]]:
    """Returns the pieces to encode, with weights. A long message gives its opening and last sentence.

    They are whole sentences where that is cheap, since the reader will want those.
    """
    start, ending = text[:ENDING_CHARS], text[-ENDING_CHARS:]
    opening = Gist(tuple(start[first:end] for first, end in sentences(start) if first < OPENING_CHARS))
    bounds = list(sentences(ending)) if width(text) > SHORT_WIDTH else []
    if not bounds or (last := ending[slice(*bounds[-1])]) == text.strip():
        return [(opening, 1)]
    return [(opening, 1), (Gist((last,)), 1 + is_question(last))]
