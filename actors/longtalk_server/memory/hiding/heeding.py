"""Heeds requests where the logs are lists: in replay, and in the history of a request without a session."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import Mask, Resolution
from longtalk_server.domain.readings import Reading
from longtalk_server.memory.hiding.past import Naming, Past
from longtalk_server.memory.hiding.realms import in_realms, off_the_record
from longtalk_server.memory.hiding.resolving import resolve


class ListLogs:
    """Stands in for the store's log, readings and hides of one user. It holds them raw."""

    def __init__(self) -> None:
        self.messages = defaultdict[str, list[Message]](list)
        self.readings = defaultdict[str, dict[int, Reading]](dict)
        self.hides: list[Resolution] = []
        self._masks = defaultdict[tuple[str, int], list[Mask]](list)

    def masks(self, session: str, seq: int) -> Sequence[Mask]:
        return self._masks.get((session, seq), ())

    def at(self, session: str, seqs: Collection[int]) -> list[Message]:
        return [each for each in self.messages[session] if each.seq in seqs]

    def heed(self, session: str, read: Iterable[tuple[Message, Reading]], named: Naming) -> list[Resolution]:
        """Takes in the readings of the session's next messages. Returns the hides of earlier words."""
        own, asked = self.readings[session], list[Resolution]()
        for message, reading in read:
            before = next(reversed(own.values()), None)
            own[message.seq] = reading = in_realms(message, reading, before)
            past = Past(list(self.messages), self.messages.__getitem__, self._read, named)
            for resolution in resolve(session, message, reading, past):
                self.add(resolution)
                asked.append(resolution)
            for said in off_the_record(session, message, reading, partial(self.at, session), named):
                self.add(said)
        return asked

    def add(self, resolution: Resolution) -> None:
        self.hides.append(resolution)
        for session, span in resolution.places:
            self._masks[session, span.seq].append(Mask(span, resolution.kind))

    def _read(self, session: str) -> Iterable[Reading]:
        return self.readings[session].values()
