"""Plays a conversation's events into a session, leaving out those that the session already holds."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from longtalk import _calls as calls
from longtalk.client import Session
from longtalk.errors import NotFoundError
from longtalk.transfer.hides import Arriving
from longtalk.transfer.matching import Match, match
from longtalk.transfer.outline import Outline
from longtalk.v1 import longtalk_pb2 as pb

T = TypeVar("T")

_BATCH_MESSAGES = 500
_BATCH_BYTES = 2 << 20


@dataclass(slots=True)
class Tally:
    """What became of a file's messages."""

    stored: int = 0
    known: int = 0
    erased: int = 0
    withheld: dict[str, list[int]] = field(default_factory=dict)
    """For each session, the file's numbers of the messages that were taken for erased ones."""


def read_session(session: Session) -> Outline:
    try:
        return Outline(session.events())
    except NotFoundError:
        return Outline()


class Upload:
    """One conversation on its way into one session."""

    def __init__(
        self,
        events: Callable[[], Iterator[pb.Event]],
        session: Session,
        stored: Outline,
        tally: Tally,
        hidden: Arriving,
    ) -> None:
        """`events` is called twice if the session has messages."""
        self._hidden = hidden
        self._events, self._session, self._stored, self._tally = events, session, stored, tally
        self._file = Outline(events() if stored.nodes else ())
        self._match: Match = match(self._file, stored)
        self._ids = {own_id: twin.id for own_id, twin in self._match.placed.items()}
        """The session's id for each message of the file."""
        self._directive_ids: dict[str, str] = {}
        self._file_head = ""
        self._head, self._position = stored.head, stored.length
        self._follows_file = stored.head in self._ids.values()
        """The head is the file's to move only while no chat has gone on past it, or once it adds messages."""
        self._has_added = False
        self._changed_slots: set[tuple[str, str]] = set()
        self._directives: dict[tuple[str, bytes], list[str]] = {}
        for event in stored.directives:
            self._directives.setdefault(_directive_key(event), []).append(event.id)

    def run(self) -> Iterator[int]:
        """Yields the number of messages that each step dealt with."""
        yield from self.play(self._events())
        self.finish()

    def play(self, events: Iterable[pb.Event]) -> Iterator[int]:
        """As `run`, for the file's next events alone. Call `finish` after the last."""
        for batch in self._batches(events):
            event = batch[0]
            if not event.HasField("message"):
                self._file_head = event.head_moved.message_id or self._file_head
                self._apply_directive(event)
                continue
            self._file_head = batch[-1].id
            if twin := self._match.placed.get(event.id):
                if twin.erased and event.message.status != pb.MESSAGE_STATUS_ERASED:
                    self._withhold([event])
                else:
                    self._tally.known += 1
            else:
                self._append(batch)
            yield len(batch)

    def finish(self) -> None:
        if self._has_added:
            self._move_head(self._ids[self._file_head])

    def stored_id(self, own_id: str) -> str:
        """The session's id for a message, a pin or a slot's event that was played, or "" for any other."""
        return self._ids.get(own_id) or self._directive_ids.get(own_id, "")

    def left_behind(self) -> int:
        """After the run, how many messages of the session's former branch are not on its current one."""
        if not self._has_added or self._match.anchor is None:
            return 0
        node = self._file.nodes.get(self._file.head)
        while node and node.parent and node.id not in self._match.placed:
            node = node.parent
        fork = node and self._match.placed.get(node.id)
        if not fork and node is self._file.roots[0]:
            fork = self._stored.nodes.get(self._match.anchor)
        former, count = self._stored.nodes.get(self._stored.head), 0
        while former and former is not fork:
            if fork and fork.depth >= former.depth:
                fork = fork.parent
            else:
                former, count = former.parent, count + 1
        return count

    def _batches(self, events: Iterable[pb.Event]) -> Iterator[list[pb.Event]]:
        """Chains of new messages, each the child of the one before. Any other event stands alone."""
        batch: list[pb.Event] = []
        size = 0
        for event in events:
            is_new = event.HasField("message") and event.id not in self._match.placed
            has_room = len(batch) < _BATCH_MESSAGES and size < _BATCH_BYTES
            if batch and not (is_new and has_room and event.message.parent_id == batch[-1].id):
                yield batch
                batch, size = [], 0
            if is_new:
                batch.append(event)
                size += event.ByteSize()
            else:
                yield [event]
        if batch:
            yield batch

    def _append(self, batch: list[pb.Event]) -> None:
        erased = self._match.erased
        messages = [_to_send(event, erased) for event in batch]
        parent_id: str | None = self._ids.get(batch[0].message.parent_id, "")
        if not parent_id and not self._has_added and self._opens_file(batch[0]):
            parent_id = self._match.anchor  # A later root starts a branch of its own.
        request_id = self._request_id(f"{len(batch)}-{sum(message.ByteSize() for message in messages)}")
        if parent_id is None:
            # No match finds a file whose every message was erased, but the server knows this id again.
            content = b"".join(event.SerializeToString(deterministic=True) for event in batch)
            request_id = f"import-{hashlib.sha256(content).hexdigest()}"
        call = calls.append(self._session._scope, messages, parent_id=parent_id, request_id=request_id)
        receipt = self._store(call, batch)
        self._ids.update(zip((event.id for event in batch), receipt.message_ids, strict=True))
        self._position += len(batch) - 1
        if receipt.repeated and receipt.message_ids[0] in self._stored.nodes:
            self._tally.known += len(batch)
            return
        self._withhold(held_back := [event for event in batch if event.id in erased])
        self._tally.stored += len(batch) - len(held_back)
        self._head, self._has_added = receipt.message_ids[-1], True

    def _store(self, call: calls.Call[T], events: Iterable[pb.Event]) -> T:
        """Makes the call that stores these events, with what is hidden of them."""
        for index, event in enumerate(events):
            for span in self._hidden.get(event.id, ()):
                call.request.hidden.append(span)
                call.request.hidden[-1].index = index
        return self._session._client._call(call)

    def _withhold(self, events: Iterable[pb.Event]) -> None:
        for event in events:
            self._tally.erased += 1
            self._tally.withheld.setdefault(self._session.id, []).append(self._file.nodes[event.id].order + 1)

    def _opens_file(self, event: pb.Event) -> bool:
        return not self._file.roots or event.id == self._file.roots[0].id

    def _apply_directive(self, given: pb.Event) -> None:
        event = pb.Event()
        event.CopyFrom(given)
        if event.pinned.message_id:
            event.pinned.message_id = self._ids[event.pinned.message_id]
        elif event.HasField("unpinned"):
            event.unpinned.pin_id = self._directive_ids[event.unpinned.pin_id]
        elif event.HasField("head_moved"):
            event.head_moved.message_id = self._ids[event.head_moved.message_id]
        slot, scope = event.slot_set, self._session._scope
        twins = self._directives.get(_directive_key(event))
        is_comparable = self._match.anchor is not None or not self._has_added
        # Once a slot is set anew, its later values must follow, or the last one would not hold.
        if twins and is_comparable and (slot.entity, slot.attribute) not in self._changed_slots:
            self._directive_ids[event.id] = twins.pop(0)
            return
        match event.WhichOneof("event"):
            case "pinned":
                message_id = event.pinned.message_id or None
                pin = calls.pin(
                    scope, event.pinned.text, message_id=message_id, request_id=self._request_id("pin")
                )
                self._directive_ids[event.id] = self._store(pin, [event])
            case "unpinned":
                self._session.unpin(event.unpinned.pin_id, request_id=self._request_id("unpin"))
            case "slot_set":
                self._changed_slots.add((slot.entity, slot.attribute))
                value = slot.value if slot.HasField("value") else None
                request_id = self._request_id("slot")
                call = calls.set_slot(
                    scope, slot.attribute, value, entity=slot.entity, request_id=request_id, restored=True
                )
                self._directive_ids[event.id] = self._store(call, [event])
            case "head_moved" if self._follows_file or self._has_added:
                self._move_head(event.head_moved.message_id)

    def _move_head(self, message_id: str) -> None:
        if message_id != self._head:
            self._session.move_head(message_id, request_id=self._request_id("head"))
            self._head = message_id

    def _request_id(self, shape: str) -> str:
        """Names the place in the log, so a request that a killed import left under way is stored once."""
        self._position += 1
        return f"import-{self._position}-{shape}"


def _to_send(event: pb.Event, erased: Mapping[str, int | None]) -> pb.Message:
    if event.id in erased:
        return pb.Message(
            role=event.message.role, status=pb.MESSAGE_STATUS_ERASED, erased_digest=erased[event.id]
        )
    sent = pb.Message()
    sent.CopyFrom(event.message)
    sent.ClearField("parent_id")  # The server ignores it, but counts it toward the message's size.
    return sent


def _directive_key(event: pb.Event) -> tuple[str, bytes]:
    kind = event.WhichOneof("event") or ""
    return kind, getattr(event, kind).SerializeToString(deterministic=True)
