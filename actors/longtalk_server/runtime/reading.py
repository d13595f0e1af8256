"""Has the tracker read messages, for whichever of the indexer and the summariser needs them first."""

import asyncio
from collections.abc import Sequence

from longtalk_server.contracts.peers import Tracking
from longtalk_server.domain.events import Message
from longtalk_server.domain.readings import Reading
from longtalk_server.store import Store
from longtalk_server.store.sessions import Session


async def read_once(
    store: Store, tracker: Tracking, session: Session, messages: Sequence[Message]
) -> list[Reading]:
    """Returns each message's reading, and stores those that are new."""
    read = await asyncio.to_thread(store.readings.at, session.key, [message.seq for message in messages])
    if unread := [message for message in messages if message.seq not in read]:
        known: dict[int | None, Message] = {message.seq: message for message in messages}
        parents = {m.parent for m in unread if m.parent is not None and m.parent not in known}
        known.update((await asyncio.to_thread(store.log.messages_at, session.key, parents)).items())
        new = await tracker.read([(known.get(message.parent), message) for message in unread])
        await asyncio.to_thread(store.readings.save, session, new)
        read |= {reading.seq: reading for reading in new}
    return [read[message.seq] for message in messages]
