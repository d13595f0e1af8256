"""Plays a conversation's events into a session.

Each request id is a hash of all that the file held up to there. So an import that is run again,
or was cut off, stores only what is missing.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from longtalk.client import Session
from longtalk.transfer.conversation import Conversation
from longtalk.v1 import longtalk_pb2 as pb

_BATCH_MESSAGES = 500
_BATCH_BYTES = 2 << 20


@dataclass(frozen=True, slots=True)
class Sent:
    messages: int
    repeated: bool


def upload(conversation: Conversation, session: Session) -> Iterator[Sent]:
    ids: dict[str, str] = {}
    so_far = hashlib.sha256()
    for batch in _batches(conversation.events):
        for event in batch:
            so_far.update(event.SerializeToString(deterministic=True))
        request_id, event = f"import-{so_far.hexdigest()}", batch[0]
        match event.WhichOneof("event"):
            case "message":
                parent_id = ids.get(event.message.parent_id)
                stored = session.append(
                    [each.message for each in batch], parent_id=parent_id, request_id=request_id
                )
                ids.update(zip((each.id for each in batch), stored.message_ids, strict=True))
                ids[""] = ""  # The first root continued the session. A later one starts a branch of its own.
                yield Sent(len(batch), stored.repeated)
            case "pinned":
                message_id = ids.get(event.pinned.message_id)
                ids[event.id] = session.pin(event.pinned.text, message_id=message_id, request_id=request_id)
            case "unpinned":
                session.unpin(ids[event.unpinned.pin_id], request_id=request_id)
            case "slot_set":
                slot = event.slot_set
                value = slot.value if slot.HasField("value") else None
                session.set_slot(slot.attribute, value, entity=slot.entity, request_id=request_id)
            case "head_moved":
                session.move_head(ids[event.head_moved.message_id], request_id=request_id)


def _batches(events: list[pb.Event]) -> Iterator[list[pb.Event]]:
    """Chains of messages, each the child of the one before; any other event stands alone."""
    batch: list[pb.Event] = []
    size = 0
    for event in events:
        chained = batch and batch[-1].HasField("message") and event.message.parent_id == batch[-1].id
        if batch and not (chained and len(batch) < _BATCH_MESSAGES and size < _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += event.ByteSize()
    if batch:
        yield batch
