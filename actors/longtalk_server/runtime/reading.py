"""Has the tracker read messages, for whichever actor needs them first, and heeds their requests about memory.

A reading is stored only after its message's hides. So a message that has a reading has been heeded.
"""

import asyncio
from collections.abc import Collection, Iterable, Sequence

from longtalk_server.contracts.peers import Tracking
from longtalk_server.domain.events import Message
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import ConflictError
from longtalk_server.memory.hiding.past import Naming, Past
from longtalk_server.memory.hiding.realms import as_note, in_realms, off_the_record
from longtalk_server.memory.hiding.resolving import asked_ids, resolve
from longtalk_server.store import Store
from longtalk_server.store.schema import PAST_THE_END
from longtalk_server.store.sessions import Session

_NAMING_S = 60.0


async def read_once(
    store: Store, tracker: Tracking, session: Session, messages: Sequence[Message]
) -> list[Reading]:
    """Returns each message's masked reading, and stores those that are new.

    If one of them asked for a hide, the epoch changes, and ConflictError says that the messages are stale.
    """
    seqs = [message.seq for message in messages]
    read = await asyncio.to_thread(store.readings.at, session.key, seqs)
    if unread := [seq for seq in seqs if seq not in read]:
        new = await heed(store, tracker, session, unread)
        await asyncio.to_thread(store.readings.save, session, new)
        read = await asyncio.to_thread(store.readings.at, session.key, seqs)
    if len(read) < len(seqs):
        raise ConflictError("A message was erased meanwhile.")
    return [read[seq] for seq in seqs]


async def heed(
    store: Store, tracker: Tracking, session: Session, seqs: Sequence[int], *, in_order: bool = True
) -> list[Reading]:
    """Reads those messages raw, and stores the hides that they ask for.

    Unless all that came before was read `in_order`, a request that finds nothing is left for that reading.
    """

    def load() -> tuple[dict[int, Message], dict[int, Reading]]:
        own = store.raw_log.messages_at(session.key, seqs)
        parents = {each.parent for each in own.values() if each.parent is not None} - own.keys()
        # A message that was erased, or is still unread, must not end a scene or talk off the record.
        before = {seq: found for seq in parents if (found := store.readings.newest_through(session.key, seq))}
        if len(own) < len(seqs):
            raise ConflictError("The session was erased meanwhile.")
        return own | store.raw_log.messages_at(session.key, parents), before

    known, read = await asyncio.to_thread(load)
    messages = [known[seq] for seq in seqs]
    new = await tracker.read(
        [(None if each.parent is None else known.get(each.parent), each) for each in messages]
    )
    for at, message in enumerate(messages):
        reading = as_note(new[at]) if session.session_id == NOTES else new[at]
        before = None if message.parent is None else read.get(message.parent)
        read[message.seq] = new[at] = in_realms(message, reading, before)
    if any(
        each.off_record or each.confided or asked_ids(message, each)
        for message, each in zip(messages, new, strict=True)
    ):
        await asyncio.to_thread(_settle, store, session, messages, new, blocking_naming(tracker), in_order)
    return new


def blocking_naming(tracker: Tracking) -> Naming:
    """Lets a thread ask the tracker, through the running event loop."""
    loop = asyncio.get_running_loop()
    return lambda *given: asyncio.run_coroutine_threadsafe(tracker.named(*given), loop).result(_NAMING_S)


def reach_of(store: Store, session: Session) -> list[Session]:
    """Returns the sessions that this one's requests reach. A private one keeps to itself, both ways."""
    if session.private or not session.user_id:
        return [store.sessions.by_key(session.key)]
    others = store.sessions.of_user(session.tenant, session.user_id, everything=True)
    return [each for each in others if not (each.private or each.erased)]


def _settle(
    store: Store,
    session: Session,
    messages: Sequence[Message],
    new: Sequence[Reading],
    named: Naming,
    in_order: bool,
) -> None:
    def earlier(seqs: Collection[int]) -> Iterable[Message]:
        return store.raw_log.messages_at(session.key, seqs).values()

    def read(key: str) -> list[Reading]:
        return [*store.readings.lasting_before(key, PAST_THE_END), *(new if key == session.key else ())]

    for message, reading in zip(messages, new, strict=True):
        for said in off_the_record(session.key, message, reading, earlier, named):
            store.hides.note(session, said)
    for message, reading in zip(messages, new, strict=True):
        if (asked := asked_ids(message, reading)) and len(store.hides.of(session.holder, asked)) < len(asked):
            reach = reach_of(store, session)
            past = Past([each.key for each in reach], store.raw_log.told, read, named)
            for resolution in resolve(session.key, message, reading, past):
                if resolution.places or in_order:
                    store.hides.add(session.scope, resolution, reach)
