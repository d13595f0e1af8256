"""The tree of a conversation without its text, which is all that comparing a file with a session needs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from longtalk._digest import short_digest
from longtalk.messages import erased_digest
from longtalk.transfer.marks import words_of
from longtalk.v1 import longtalk_pb2 as pb

_ONE_REQUEST_S = 0.001
"""The messages of one request are received microseconds apart."""
_OFFSET_S = 24 * 3600
"""A local time that was taken as UTC is less than this ahead."""

Key = tuple[int, float | None]


@dataclass(slots=True, eq=False)
class Node:
    id: str
    order: int
    parent: "Node | None" = field(repr=False)
    depth: int
    role: str
    erased: bool
    said: int
    """A hash of the role, the words and the tool calls. Every version of Longtalk stores these alike."""
    digest: int | None
    """The few bits that a tombstone keeps of the words. An old tombstone has none."""
    time: float | None
    received: float
    children: list["Node"] = field(default_factory=list, repr=False)

    @property
    def key(self) -> Key:
        return self.said, self.time

    @property
    def ends_request(self) -> bool:
        """Whether the request that stored this message stored nothing after it."""
        return not self.children or self.children[0].received - self.received > _ONE_REQUEST_S

    def differs(self, other: "Node") -> bool:
        """Whether the digests show that the two are different messages, even if one is a tombstone."""
        return self.digest != other.digest and None not in (self.digest, other.digest)

    def may_hide(self, other: "Node") -> bool:
        """Whether this is a tombstone that could be what is left of the other message, digests aside."""
        if not self.erased or self.role != other.role:
            return False
        # A message that was written later cannot be it. A time in the future shows nothing.
        return not self.received + _OFFSET_S < (other.time or 0) < datetime.now(UTC).timestamp()


class Outline:
    def __init__(self, events: Iterable[pb.Event] = ()) -> None:
        self.nodes: dict[str, Node] = {}
        """The messages by id, each after its parent."""
        self.roots: list[Node] = []
        self.directives: list[pb.Event] = []
        """The pins, unpins, slots and moves of the head."""
        self.head = ""
        self.length = 0
        for event in events:
            self.add(event)

    def add(self, event: pb.Event) -> None:
        self.length += 1
        if not event.HasField("message"):
            self.head = event.head_moved.message_id or self.head
            # A copy, since the event itself would keep its whole page of the log in memory.
            self.directives.append(pb.Event.FromString(event.SerializeToString()))
            return
        message = event.message
        parent = self.nodes.get(message.parent_id)
        erased = message.status == pb.MESSAGE_STATUS_ERASED
        node = Node(
            id=event.id,
            order=len(self.nodes),
            parent=parent,
            depth=parent.depth + 1 if parent else 0,
            role=message.role,
            erased=erased,
            said=hash((message.role, None)) if erased else _said(message),
            digest=erased_digest(message) if erased else _digest(message),
            time=None if erased else _seconds(message.time),
            received=_seconds(event.receive_time) or 0,
        )
        (parent.children if parent else self.roots).append(node)
        self.nodes[node.id] = node
        self.head = node.id


def _texts(message: pb.Message) -> list[str]:
    return [part.text for part in message.parts] or [message.content]


def _digest(message: pb.Message) -> int:
    return short_digest(_texts(message), (call.name for call in message.tool_calls))


def _said(message: pb.Message) -> int:
    words = words_of(_texts(message))
    return hash((message.role, *words, *((call.name, call.arguments) for call in message.tool_calls)))


def _seconds(time: str) -> float | None:
    return datetime.fromisoformat(time).timestamp() if time else None
