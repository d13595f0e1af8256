"""All that a request can reach: the logs of a user's sessions, unmasked, and the reader's judgement."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from longtalk_server.domain.events import Message, Told, words_of
from longtalk_server.domain.hides import Place
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import Span

Naming = Callable[[str, Sequence[str]], list[list[tuple[int, int]]]]
"""Given a request and sentences, returns the ranges of each that the request certainly names."""


@dataclass(frozen=True, slots=True)
class Logged:
    session: str
    event: Told
    opener: int | None = None
    """The user's message that began its exchange."""

    @property
    def whole(self) -> Place:
        return Place(self.session, Span(self.event.seq, 0, len(words_of(self.event))))


@dataclass(frozen=True, slots=True)
class Past:
    sessions: Sequence[str]
    log: Callable[[str], Iterable[Told]]
    """Reads a session's events on every branch, in order."""
    at: Callable[[str, Collection[int]], Mapping[int, Told]]
    """Returns those of a session's events, by their seqs, without a scan."""
    read: Callable[[str], Iterable[Reading]]
    """Returns a session's readings, or at least those that last."""
    named: Naming

    def walk(self, *only: str) -> Iterator[Logged]:
        for session in only or self.sessions:
            openers = dict[int | None, int | None]()
            for event in self.log(session):
                if isinstance(event, Message):
                    openers[event.seq] = event.seq if event.role == "user" else openers.get(event.parent)
                yield Logged(session, event, openers.get(event.seq))
