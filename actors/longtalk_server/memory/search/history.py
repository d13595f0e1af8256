"""The messages of a path that are held in RAM."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from longtalk_server.domain.events import Message, body
from longtalk_server.text.terms import width

OVERHEAD_CHARS = 64
"""What holding a message costs besides its text, so that tiny messages reach the cap too."""


@dataclass(slots=True)
class History:
    """A run of the newest messages, and a few older ones that the window or a pin still needs."""

    _run: list[Message] = field(default_factory=list)
    _kept: dict[int, Message] = field(default_factory=dict)
    chars: int = 0

    def __len__(self) -> int:
        return len(self._run)

    def __iter__(self) -> Iterator[Message]:
        return iter(self._run)

    def __getitem__(self, seq: int) -> Message:
        if (message := self.get(seq)) is None:
            raise LookupError(f"Message {seq} is not in RAM.")
        return message

    @property
    def newest(self) -> Message | None:
        return self._run[-1] if self._run else None

    @property
    def oldest(self) -> Message | None:
        return self._run[0] if self._run else None

    def follows(self, message: Message) -> bool:
        return not self._run or message.parent == self._run[-1].seq

    def append(self, message: Message) -> None:
        self._run.append(message)
        self.chars += held_size(message)

    def get(self, seq: int) -> Message | None:
        at = bisect_left(self._run, seq, key=_seq)
        return self._run[at] if at < len(self._run) and self._run[at].seq == seq else self._kept.get(seq)

    def after(self, seq: int, limit: int | None = None) -> list[Message]:
        """The messages past `seq`, or the newest `limit` of them."""
        start = bisect_right(self._run, seq, key=_seq)
        return self._run[max(start, 0 if limit is None else len(self._run) - limit) :]

    def following(self, seq: int) -> Message | None:
        at = bisect_right(self._run, seq, key=_seq)
        return self._run[at] if at < len(self._run) and self._run[at].parent == seq else None

    def holds_all_after(self, seq: int) -> bool:
        return not self._run or (parent := self._run[0].parent) is None or parent <= seq

    def cut_for(self, chars: int) -> int:
        """The seq from which the run fits in `chars`. The newest message always stays."""
        excess = self.chars - chars
        for message in self._run:
            if excess <= 0:
                return message.seq
            excess -= held_size(message)
        return self._run[-1].seq

    def drop_before(self, seq: int, keeping: Collection[int]) -> None:
        at = bisect_left(self._run, seq, key=_seq)
        old = (*self._kept.values(), *self._run[:at])
        self._kept = {message.seq: message for message in old if message.seq in keeping}
        self._forget(self._run[:at])
        del self._run[:at]

    def drop_after(self, seq: int) -> None:
        at = bisect_right(self._run, seq, key=_seq)
        self._forget(self._run[at:])
        del self._run[at:]

    def _forget(self, messages: Iterable[Message]) -> None:
        self.chars -= sum(map(held_size, messages))


def _seq(message: Message) -> int:
    return message.seq


def held_size(message: Message) -> int:
    return width(body(message)) + OVERHEAD_CHARS
