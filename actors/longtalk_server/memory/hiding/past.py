"""All that a request can reach: the logs of a user's sessions, unmasked, and the reader's judgement."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
    is_open: bool = False
    """It is a call or a result in a task that is still under way, which no hide may rewrite."""

    @property
    def whole(self) -> Place:
        return Place(self.session, Span(self.event.seq, 0, len(words_of(self.event))))


@dataclass(frozen=True, slots=True)
class Past:
    sessions: Sequence[str]
    log: Callable[[str], Iterable[Told]]
    """Reads a session's events on every branch, in order."""
    read: Callable[[str], Iterable[Reading]]
    """Returns a session's readings, or at least those that last."""
    named: Naming

    def walk(self, request: Logged | None = None) -> Iterator[Logged]:
        """Yields every event, one exchange at a time. A `request` does not close the task before it."""
        for session in self.sessions:
            openers, exchange = dict[int | None, int | None](), list[Message]()
            for event in self.log(session):
                if not isinstance(event, Message):
                    yield Logged(session, event)
                    continue
                openers[event.seq] = event.seq if event.role == "user" else openers.get(event.parent)
                if exchange and openers[event.seq] != openers[exchange[0].seq]:
                    interrupts = bool(
                        request and (request.session, request.event.seq) == (session, event.seq)
                    )
                    yield from _logged(session, exchange, openers[exchange[0].seq], may_be_open=interrupts)
                    exchange = []
                exchange.append(event)
            if exchange:
                yield from _logged(session, exchange, openers[exchange[0].seq], may_be_open=True)


def is_step(message: Message) -> bool:
    return message.role == "tool" or bool(message.tool_calls)


def _logged(
    session: str, exchange: list[Message], opener: int | None, *, may_be_open: bool
) -> Iterator[Logged]:
    is_open = may_be_open and is_step(exchange[-1])
    return (Logged(session, each, opener, is_open and is_step(each)) for each in exchange)
