"""What a coordinator asks of the tracker, the summariser and the indexer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from longtalk_server.domain.readings import InContext, Reading
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Gist, Vectors


@dataclass(frozen=True, slots=True)
class EncoderInfo:
    version: str
    dimensions: int


@dataclass(frozen=True, slots=True)
class VectorQuery:
    """A search of what a coordinator does not hold: its session's far past, and the user's other sessions."""

    vector: Sequence[float]
    tenant: str
    user_id: str
    session: str
    before: int
    """The session's own messages count only below this seq."""
    across_sessions: bool
    limit: int


@dataclass(frozen=True, slots=True)
class VectorHit:
    """A lead, to be checked against the store: the index may lag behind an erasure."""

    session: str
    span: Span
    score: float


class Tracking(Protocol):
    async def track(self, text: str) -> Vectors: ...

    async def embed(self, gists: Sequence[Gist]) -> Vectors:
        """Bulk work, which gives way to `track`."""

    async def read(self, messages: Sequence[InContext]) -> list[Reading]:
        """Bulk work too."""

    async def named(self, request: str, sentences: Sequence[str]) -> list[list[tuple[int, int]]]:
        """Returns, for each sentence, the ranges of characters that a request to forget certainly names."""

    async def encoder(self) -> EncoderInfo: ...


class Summarising(Protocol):
    async def compact(self, session: str) -> None:
        """Runs the session's queued compaction now, rather than when it falls due."""

    async def profile(self, session: str, *, can_wait: bool = False) -> None:
        """Does the same for the session's part of its user's profile."""

    async def profile_all(self, sessions: list[str]) -> list[bool]:
        """Does one step of that for each, after the live replies. Says of each whether more is left."""


class Indexing(Protocol):
    async def index(self, session: str, *, can_wait: bool = False) -> None:
        """Runs the session's queued indexing now, or if it `can_wait`, after the machine's live replies."""

    async def index_all(self, sessions: list[str]) -> list[bool]:
        """Does one step of each one's indexing, after the live replies. Says of each whether more is left."""

    async def search(self, query: VectorQuery) -> list[VectorHit]: ...
