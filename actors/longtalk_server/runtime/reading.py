"""Has the tracker read messages, for whichever actor needs them first, and heeds their requests about memory.

A reading is stored only after its message's hides. So a message that has a reading has been heeded.
"""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from longtalk_server.contracts.peers import Tracking
from longtalk_server.domain.events import Message, Path, ends_task
from longtalk_server.domain.hides import HideKind
from longtalk_server.domain.readings import Reading
from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import ConflictError
from longtalk_server.memory.journal.hiding.past import Naming, Past
from longtalk_server.memory.journal.hiding.realms import as_note, in_realms, off_the_record
from longtalk_server.memory.journal.hiding.resolving import asked_ids, resolve
from longtalk_server.runtime.fairness import InThread
from longtalk_server.store import Store
from longtalk_server.store.schema import PAST_THE_END
from longtalk_server.store.sessions import Session

_NAMING_S = 60.0


async def read_once(
    store: Store,
    tracker: Tracking,
    session: Session,
    messages: Sequence[Message],
    in_thread: InThread = asyncio.to_thread,
) -> list[Reading]:
    """Returns each message's masked reading, and stores those that are new.

    If one of them asked for a hide, the epoch changes, and ConflictError says that the messages are stale.
    """

    def save(new: Sequence[Reading]) -> dict[int, Reading]:
        if replies := [each.seq for each in messages if ends_task(each)]:
            store.hides.end_task(session, replies[-1])
        store.readings.save(session, new)
        return store.readings.at(session.key, seqs)

    seqs = [message.seq for message in messages]
    read = await in_thread(store.readings.at, session.key, seqs)
    if unread := [seq for seq in seqs if seq not in read]:
        new = await heed(store, tracker, session, unread, in_thread=in_thread)
        read = await in_thread(save, new)
    if len(read) < len(seqs):
        raise ConflictError("A message was erased meanwhile.")
    return [read[seq] for seq in seqs]


async def heed(
    store: Store,
    tracker: Tracking,
    session: Session,
    seqs: Sequence[int],
    *,
    in_order: bool = True,
    in_thread: InThread = asyncio.to_thread,
) -> list[Reading]:
    """Reads those messages raw, and stores the hides that they ask for.

    Unless all that came before was read `in_order`, a request that finds nothing is left for that reading.
    """

    follows = dict[int, int | None]()

    def load() -> tuple[dict[int, Message], dict[int, Reading | None]]:
        own = store.raw_log.messages_at(session.key, seqs)
        parents = {each.parent for each in own.values() if each.parent is not None} - own.keys()
        # A message that was erased, or is still unread, must not end a scene or talk off the record.
        follows.update({seq: each.parent for seq, each in own.items() if each.parent in parents})
        # Nor must a client that sends only its newest messages, and so begins a new root each time.
        roots = (each for each in own.values() if each.parent is None and each.seq)
        follows.update(
            {each.seq: each.seq - 1 for each in roots if store.requests.is_history(session.key, each)}
        )
        before = {seq: store.readings.newest_through(session.key, last or 0) for seq, last in follows.items()}
        if len(own) < len(seqs):
            raise ConflictError("The session was erased meanwhile.")
        return own | store.raw_log.messages_at(session.key, parents), before

    known, before = await in_thread(load)
    messages = [known[seq] for seq in seqs]
    new = await tracker.read(
        [(None if each.parent is None else known.get(each.parent), each) for each in messages]
    )
    read = dict[int | None, Reading]()
    for at, message in enumerate(messages):
        reading = as_note(new[at]) if session.session_id == NOTES else new[at]
        last = read.get(follows.get(message.seq, message.parent), before.get(message.seq))
        read[message.seq] = new[at] = in_realms(message, reading, last)
    if any(
        each.off_record or each.confided or asked_ids(message, each)
        for message, each in zip(messages, new, strict=True)
    ):
        await in_thread(_settle, store, session, messages, new, blocking_naming(tracker), in_order)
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
    def read(key: str) -> list[Reading]:
        return [*store.readings.lasting_before(key, PAST_THE_END), *(new if key == session.key else ())]

    for message, reading in zip(messages, new, strict=True):
        if not (asked := asked_ids(message, reading)) or _is_settled(store, session, message, asked):
            continue
        reach = reach_of(store, session)
        past = Past([each.key for each in reach], store.raw_log.told, store.raw_log.told_at, read, named)
        if store.requests.is_history(session.key, message):
            # Nobody knows when it was asked, so all that surely came before it is its own path.
            path = store.log.path(session.key, message.seq)
            past = replace(past, sessions=[session.key], log=partial(_on_path, store, path))
        for resolution in resolve(session.key, message, reading, past):
            if resolution.places or in_order:
                store.hides.add(session.scope, resolution, reach)
    earlier = partial(store.raw_log.messages_at, session.key)
    for message, reading in zip(messages, new, strict=True):
        for said in off_the_record(session.key, message, reading, earlier, named):
            store.hides.note(session, said)


def _is_settled(store: Store, session: Session, message: Message, asked: Mapping[HideKind, str]) -> bool:
    """Whether the message has its hides, or is a copy of one that had them."""
    kinds = {hide.kind for hide in store.hides.of(session.holder, list(asked.values()))}
    return kinds.union(mask.kind for mask in store.hides.masks(session.key, message.seq)) >= asked.keys()


def _on_path(store: Store, path: Path, key: str) -> Iterable[Message]:
    """Also yields what follows the path's end, where the replies to its last message are."""
    return (each for each in store.raw_log.messages(key) if each.seq in path or each.seq > path.runs[-1][1])
