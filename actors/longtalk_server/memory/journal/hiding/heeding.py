"""Heeds requests where the logs are lists: in replay, and in the history of a request without a session."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import takewhile

from longtalk_server.domain.events import Message, ends_task, is_step
from longtalk_server.domain.hides import Mask, Resolution
from longtalk_server.domain.readings import Reading
from longtalk_server.memory.journal.hiding.past import Naming, Past
from longtalk_server.memory.journal.hiding.realms import in_realms, off_the_record
from longtalk_server.memory.journal.hiding.resolving import resolve


class ListLogs:
    """Stands in for the store's log, readings and hides of one user. It holds them raw."""

    def __init__(self) -> None:
        self.messages = defaultdict[str, list[Message]](list)
        self.readings = defaultdict[str, dict[int, Reading]](dict)
        self.hides: list[Resolution] = []
        self._masks = defaultdict[tuple[str, int], list[Mask]](list)
        self._deferred = defaultdict[str, set[int]](set)

    def masks(self, session: str, seq: int) -> Sequence[Mask]:
        held = self._masks.get((session, seq), ())
        return [Mask.deferred(each.span) for each in held] if seq in self._deferred[session] else held

    def at(self, session: str, seqs: Collection[int]) -> dict[int, Message]:
        return {each.seq: each for each in self.messages[session] if each.seq in seqs}

    def heed(self, session: str, read: Iterable[tuple[Message, Reading]], named: Naming) -> set[str]:
        """Takes in the readings of the session's next messages. Returns the sessions to mask anew."""
        own, changed = self.readings[session], set[str]()
        for message, reading in read:
            before = next(reversed(own.values()), None)
            own[message.seq] = reading = in_realms(message, reading, before)
            past = Past(list(self.messages), self.messages.__getitem__, self.at, self._read, named)
            for resolution in resolve(session, message, reading, past):
                self.add(resolution)
                changed.update(place.session for place in resolution.places)
            for said in off_the_record(session, message, reading, partial(self.at, session), named):
                self.add(said)
            if ends_task(message) and any(seq < message.seq for seq in self._deferred[session]):
                self._deferred[session].clear()
                changed.add(session)
        return changed

    def add(self, resolution: Resolution) -> None:
        self.hides.append(resolution)
        for session, span in resolution.places:
            self._masks[session, span.seq].append(Mask(span, resolution.kind))
        for session in {place.session for place in resolution.places}:
            task = takewhile(lambda each: not ends_task(each), reversed(self.messages[session]))
            self._deferred[session] |= {m.seq for m in task if is_step(m) and (session, m.seq) in self._masks}

    def _read(self, session: str) -> Iterable[Reading]:
        return self.readings[session].values()
