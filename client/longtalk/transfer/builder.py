"""Turns what a reader finds into events that the server will accept, and reports what it cannot use."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from google.protobuf.json_format import ParseError

from longtalk._images import MAX_IMAGES
from longtalk._zones import zone_names
from longtalk.errors import InvalidRequestError
from longtalk.messages import to_message
from longtalk.transfer.attachments import Attachment, LeftOutError
from longtalk.transfer.sources import Source
from longtalk.v1 import longtalk_pb2 as pb

# These are the server's limits. They are checked here so that an import does not fail halfway.
MAX_MESSAGE_BYTES = 4 << 20
MAX_NOTE_CHARS = 2_000
MAX_IMAGES_BYTES = 25 << 20
"""What the images of a message may take in base64, so that its request stays under 32 MiB."""
IDENTIFIER = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{0,256}")

_DUPLICATE_MARK = "\0"
"""Sets a second use of an id apart from the first."""

Fields = dict[str, Any]
"""A message in OpenAI's shape, whose list of parts may also hold `Attachment`s."""


class Builder:
    """Collects one conversation's events under the file's ids, with each parent before its children."""

    def __init__(self, uploads: Mapping[str, Source], report: Callable[[str], None]) -> None:
        self.uploads = uploads
        self.head = ""
        self.hides: list[pb.Hide] = []
        """A piece of a hide for each span that Longtalk's own export marks as hidden."""
        self._report = report
        self._place = ""
        self._events: list[pb.Event] = []
        self._count = 0
        self._pins: set[str] = set()
        self._stand_ins: dict[str, str] = {}
        """For each id seen: its last message, or if it gave none, its nearest ancestor that did."""

    def drain(self) -> list[pb.Event]:
        """Hands over the events since the last call, so that a long conversation is never held whole."""
        events, self._events = self._events, []
        return events

    def skip(self, place: str, cause: str) -> None:
        self._report(f"{place}: {cause}")

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """Notes the cause if the record cannot be used, and goes on."""
        self._place = place
        try:
            yield
        except (InvalidRequestError, ParseError) as error:
            self.skip(place, str(error))
        except KeyError as error:
            self.skip(place, f"{error} is missing")
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError):
            self.skip(place, "it does not have the shape of a message")

    def __contains__(self, own_id: object) -> bool:
        return own_id in self._stand_ins

    def link(self, own_id: str, parent_id: str | None) -> None:
        """Lets a record that gives no message stand for its parent, or for the head if that is None."""
        self._stand_ins[own_id] = self._known(parent_id)

    def add(self, messages: Sequence[Fields], own_id: str = "", parent_id: str | None = None) -> None:
        """Adds the chain of messages that one record gives, under the parent or else under the head."""
        parent_id = self._known(parent_id)
        own_id = own_id or f"#{self._count}"
        is_fresh = self._stand_ins.get(own_id, "").partition(_DUPLICATE_MARK)[0] != own_id
        self._stand_ins[own_id] = parent_id
        for fields in messages:
            message = self._message(fields)
            message.parent_id = parent_id
            self._count += 1
            self.head = parent_id = own_id if is_fresh else f"{own_id}{_DUPLICATE_MARK}{self._count}"
            self._events.append(pb.Event(id=self.head, message=message))
            self._stand_ins[own_id], is_fresh = self.head, False

    def move_head(self, own_id: str) -> None:
        if (target := self._known(own_id)) not in ("", self.head):
            self.head = target
            self._events.append(pb.Event(head_moved=pb.HeadMoved(message_id=target)))

    def add_event(self, event: pb.Event) -> None:
        """Adds a pin, a correction or a move of the head. An erasure's tombstone is a message of its own."""
        match event.WhichOneof("event"):
            case "pinned":
                if pinned := event.pinned.message_id:
                    event.pinned.message_id = self._known(pinned)
                    if event.pinned.message_id.partition(_DUPLICATE_MARK)[0] != pinned:
                        raise InvalidRequestError("the pinned message was skipped")
                else:
                    _check_note("the pin", event.pinned.text)
                self._pins.add(event.id)
            case "unpinned":
                if event.unpinned.pin_id not in self._pins:
                    raise InvalidRequestError("it names no earlier pin")
            case "slot_set":
                slot = event.slot_set
                slot.entity, slot.attribute = slot.entity.strip(), slot.attribute.strip()
                if not slot.attribute or not all(map(IDENTIFIER.fullmatch, (slot.entity, slot.attribute))):
                    raise InvalidRequestError("the slot's name is empty, too long or has a control character")
                if slot.HasField("value"):
                    _check_note("the slot's value", slot.value)
            case "head_moved":
                self.move_head(event.head_moved.message_id)
                return
            case _:
                return
        self._events.append(event)

    def _known(self, own_id: str | None) -> str:
        if own_id and own_id not in self._stand_ins:
            raise InvalidRequestError(f"it refers to {own_id!r}, which no earlier record has as its id")
        return self.head if own_id is None else self._stand_ins[own_id] if own_id else ""

    def _message(self, fields: Fields) -> pb.Message:
        if str(fields.get("timezone")) not in zone_names():  # Another app may mean anything by this key.
            fields = fields | {"timezone": None}
        content = fields.get("content")
        if isinstance(content, list) and any(isinstance(part, Attachment) for part in content):
            fields = fields | {"content": self._with_attachments(fields, content)}
        message = to_message(fields)
        said = message.content.strip() or any(part.image_url or part.text.strip() for part in message.parts)
        if not said and message.role in ("user", "system") and message.status != pb.MESSAGE_STATUS_ERASED:
            raise InvalidRequestError("the message is empty")
        if message.tool_calls and message.role != "assistant":
            raise InvalidRequestError("only the assistant makes tool calls")
        if not (IDENTIFIER.fullmatch(message.name) and IDENTIFIER.fullmatch(message.tool_call_id)):
            raise InvalidRequestError("its name or tool_call_id is too long, or holds a control character")
        if message.ByteSize() - sum(len(part.image_url) for part in message.parts) > MAX_MESSAGE_BYTES:
            raise InvalidRequestError(f"the message is over {MAX_MESSAGE_BYTES:,} bytes")
        return message

    def _with_attachments(self, fields: Fields, content: list[Any]) -> list[Any]:
        """The message's own text gets its room first. An attachment that is left out leaves a mark."""
        parts = [part.mark() if isinstance(part, Attachment) else part for part in content]
        room = MAX_MESSAGE_BYTES - to_message(fields | {"content": parts}).ByteSize()
        image_room, images = MAX_IMAGES_BYTES, 0
        for index, part in enumerate(content):
            if isinstance(part, Attachment):
                try:
                    parts[index], size = part.part(room, image_room * (images < MAX_IMAGES))
                    if parts[index]["type"] == "text":
                        room -= size
                    else:
                        image_room, images = image_room - size, images + 1
                except LeftOutError as error:
                    kind = "image" if part.is_image else "attachment"
                    self.skip(f"{self._place}, only the {kind} {part.name[:80]!r}", str(error))
        return parts


def _check_note(subject: str, text: str) -> None:
    if not text.strip() or len(text) > MAX_NOTE_CHARS:
        raise InvalidRequestError(f"{subject} is empty, or over {MAX_NOTE_CHARS:,} characters")
