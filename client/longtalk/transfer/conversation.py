"""A conversation read from a file, as the events that will recreate it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.json_format import ParseError

from longtalk.errors import InvalidRequestError
from longtalk.messages import to_message
from longtalk.v1 import longtalk_pb2 as pb

MAX_MESSAGE_BYTES = 4 << 20
"""The server's limit, checked here so that an import does not fail halfway."""


@dataclass(slots=True)
class Conversation:
    name: str = ""
    events: list[pb.Event] = field(default_factory=list)
    """Their ids are the file's. A parent comes before its children."""
    skipped: list[str] = field(default_factory=list)
    head: str = ""
    _stand_ins: dict[str, str] = field(default_factory=dict)
    """For each id seen: itself, or for a message that was skipped, its nearest ancestor that was not."""

    @property
    def message_count(self) -> int:
        return sum(event.HasField("message") for event in self.events)

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        """Notes the cause if the record cannot be used, and goes on."""
        try:
            yield
        except (InvalidRequestError, ParseError) as error:
            self.skipped.append(f"{place}: {error}")
        except KeyError as error:
            self.skipped.append(f"{place}: {error} is missing")
        except (TypeError, ValueError, AttributeError):
            self.skipped.append(f"{place}: it does not have the shape of a message")

    def link(self, own_id: str, parent_id: str | None) -> str:
        """Gives a record its place under the parent, or under the head for None, and returns that parent."""
        self._stand_ins[own_id] = self.head if parent_id is None else self.known(parent_id)
        return self._stand_ins[own_id]

    def add(self, fields: Mapping[str, Any], own_id: str = "", parent_id: str | None = None) -> None:
        """Adds a message in OpenAI's shape."""
        own_id = own_id or f"#{len(self._stand_ins)}"
        parent_id = self.link(own_id, parent_id)
        message = to_message(fields)
        said = message.content.strip() or any(part.image_url or part.text.strip() for part in message.parts)
        if not said and message.role in ("user", "system") and message.status != pb.MESSAGE_STATUS_ERASED:
            raise InvalidRequestError("the message is empty")
        if message.tool_calls and message.role != "assistant":
            raise InvalidRequestError("only the assistant makes tool calls")
        if message.ByteSize() > MAX_MESSAGE_BYTES:
            raise InvalidRequestError(f"the message is over {MAX_MESSAGE_BYTES:,} bytes")
        message.parent_id = parent_id
        self.head = self._stand_ins[own_id] = own_id
        self.events.append(pb.Event(id=own_id, message=message))

    def add_event(self, event: pb.Event) -> None:
        """Adds a pin, a correction or a move of the head."""
        match event.WhichOneof("event"):
            case "pinned":
                if (pinned := event.pinned.message_id) and self.known(pinned) != pinned:
                    raise InvalidRequestError("the pinned message was skipped")
                self._stand_ins[event.id] = event.id
            case "unpinned":
                self.known(event.unpinned.pin_id)
            case "head_moved":
                event.head_moved.message_id = self.known(event.head_moved.message_id)
                if event.head_moved.message_id in ("", self.head):
                    return
                self.head = event.head_moved.message_id
            case "erased":
                return  # The message's own line is its tombstone.
        self.events.append(event)

    def known(self, event_id: str) -> str:
        if event_id and event_id not in self._stand_ins:
            raise InvalidRequestError(f"it refers to {event_id!r}, which no earlier record has as its id")
        return self._stand_ins.get(event_id, "")
