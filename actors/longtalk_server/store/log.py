"""Reading the log, masked or raw, and the one way in which events enter it."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, cast
from uuid import uuid4

import msgspec
from sqlalchemy import Connection, Engine, Executable, bindparam, insert, select, update

from longtalk_server.domain.events import (
    Correction,
    Directive,
    Draft,
    Erasure,
    Event,
    HeadMove,
    Message,
    Path,
    Pin,
    Told,
    Unpin,
)
from longtalk_server.domain.hides import masked
from longtalk_server.domain.spans import Span
from longtalk_server.errors import NotFoundError
from longtalk_server.store import jobs
from longtalk_server.store.database import in_batches
from longtalk_server.store.images import add_images, with_descriptions
from longtalk_server.store.masks import HAS_MASKS, add_spans, inherited, masks_of
from longtalk_server.store.schema import PAST_THE_END, events, sessions
from longtalk_server.store.sessions import Session

# These names, and the field names of the types, are the permanent format.
_TYPES: dict[str, type[Event]] = {
    "message": Message,
    "pin": Pin,
    "unpin": Unpin,
    "correction": Correction,
    "head_move": HeadMove,
    "erasure": Erasure,
}
_KINDS = {event_type: kind for kind, event_type in _TYPES.items()}
_MESSAGES, _DIRECTIVES = ("message",), ("pin", "unpin", "correction")
_FIRST_PAGE_EVENTS, _PAGE_EVENTS = 8, 256
"""Pages grow, since a reader that stops early may have found messages of megabytes."""

_OWN = events.c.session == bindparam("key")
_RUN = events.c.run_start, events.c.seq, events.c.run_parent
_NEWEST_RUN = select(*_RUN).where(_OWN, events.c.kind == "message").order_by(events.c.seq.desc()).limit(1)
_LAST_RUN = select(*_RUN).where(_OWN, events.c.seq == bindparam("leaf")).cte(recursive=True)
_RUNS = select(_LAST_RUN.union_all(select(*_RUN).where(_OWN, events.c.seq == _LAST_RUN.c.run_parent)))
_BY_ID = select(events.c.kind, events.c.body).where(_OWN, events.c.id == bindparam("id"))
_AT_SEQS = _OWN & events.c.seq.in_(bindparam("seqs"))
_IDS = select(events.c.seq, events.c.id).where(_AT_SEQS)
_BODIES = select(events.c.kind, events.c.body).where(_AT_SEQS)
_ADD = insert(events)
_ADVANCE = (
    update(sessions)
    .filter_by(key=bindparam("session"))
    .values(messages=sessions.c.messages + bindparam("more"))
)


def encode(value: Any) -> str:
    """Writes a dataclass as JSON, less the fields that have their defaults."""
    return msgspec.json.encode(_given(value)).decode()


def _given(value: Any) -> dict[str, object]:
    every = ((name, getattr(value, name), default) for name, default in _defaults(value.__class__))
    return {
        name: _given(held) if is_dataclass(held) else held for name, held, default in every if held != default
    }


@cache
def _defaults(kind: Any) -> list[tuple[str, object]]:
    return [
        (f.name, f.default if f.default_factory is MISSING else f.default_factory()) for f in fields(kind)
    ]


@dataclass(frozen=True, slots=True)
class Chain:
    """Messages that follow each other, placed and encoded, and not yet stored."""

    messages: list[Message]
    rows: list[dict[str, object]]

    @classmethod
    def of(cls, drafts: Sequence[Draft], first: int, parent: int | None, ids: Sequence[str] = ()) -> "Chain":
        chain = cls([], [])
        for at, draft in enumerate(drafts):
            message = draft.placed(first + at, parent, datetime.now(UTC), ids[at] if ids else uuid4().hex)
            chain.messages.append(message)
            chain.rows.append(_row(message, message.id))
            parent = message.seq
        return chain


class EventWriter:
    """Writes events to a session that the connection's transaction has locked."""

    def __init__(self, connection: Connection, session: Session) -> None:
        self._connection = connection
        self._session, self._key = session, session.key
        self.next_seq = session.version
        self.head = session.head

    def messages(
        self, drafts: Sequence[Draft], parent: int | None, ids: Sequence[str] = (), chain: Chain | None = None
    ) -> list[Message]:
        """Stores a chain of messages under `parent`, makes the last the head, and queues their indexing.

        A `chain` that was made of them before the lock was taken serves if its place still holds.
        """
        if not chain or (chain.messages[0].seq, chain.messages[0].parent) != (self.next_seq, parent):
            chain = Chain.of(drafts, self.next_seq, parent, ids)
        run = self._run_after(parent)
        if parent != self.head:
            old, new = (path_to(self._connection, self._key, leaf) for leaf in (self.head, parent))
            jobs.enqueue_profile(self._connection, self._session, first=old.last_shared(new) or 0)
        stored = chain.messages
        self.head = stored[-1].seq
        self._insert([row | run for row in chain.rows], messages=len(stored))
        uploads = {name: url for draft in drafts for name, url in draft.uploads.items()}
        add_images(self._connection, self._session, stored, uploads)
        holder = self._session.holder
        copies = (
            (row.hide, stored[at], Span(stored[at].seq, row.span_start, row.span_end))
            for at, row in inherited(self._connection, holder, drafts)
        )
        add_spans(self._connection, holder, self._key, copies)
        jobs.enqueue(self._connection, self._key, "index", stored[-1].seq)
        return stored

    def event(self, event: Directive | HeadMove | Erasure) -> None:
        if isinstance(event, HeadMove):
            self.head = event.message
        if not isinstance(event, Pin | Unpin):
            jobs.enqueue_profile(self._connection, self._session)
        self._insert([_row(event, uuid4().hex)])

    def move_head(self, seq: int) -> None:
        if seq != self.head:
            self.event(HeadMove(seq=self.next_seq, received=datetime.now(UTC), message=seq))

    def _run_after(self, parent: int | None) -> dict[str, int | None]:
        """A run goes on only from the session's newest message, so that its range holds no other."""
        newest = parent is not None and self._connection.execute(_NEWEST_RUN, {"key": self._key}).first()
        if newest and newest.seq == parent:
            return {"run_start": newest.run_start, "run_parent": newest.run_parent}
        return {"run_start": self.next_seq, "run_parent": parent}

    def _insert(self, rows: list[dict[str, object]], messages: int = 0) -> None:
        self._connection.execute(_ADD, [row | {"session": self._key} for row in rows])
        self.next_seq += len(rows)
        now = {"version": self.next_seq, "head": self.head, "updated": time.time()}
        self._connection.execute(_ADVANCE, {"session": self._key, "more": messages, **now})


def _row(event: Event, event_id: str) -> dict[str, object]:
    return {"seq": event.seq, "id": event_id, "kind": _KINDS[type(event)], "body": encode(event)}


def lookup(connection: Connection, key: str, event_id: str, kinds: Collection[str] = _MESSAGES) -> Event:
    row = connection.execute(_BY_ID, {"key": key, "id": event_id}).first()
    if row is None or row.kind not in kinds:
        raise NotFoundError(f"The session has no {next(iter(kinds))} {event_id!r}.")
    return with_descriptions(connection, key, [_decode(row)])[0]


def events_at(connection: Connection, key: str, seqs: Collection[int]) -> list[Event]:
    rows = (
        row for some in in_batches(seqs) for row in connection.execute(_BODIES, {"key": key, "seqs": some})
    )
    return with_descriptions(connection, key, list(map(_decode, rows)))


def path_to(connection: Connection, key: str, leaf: int | None) -> Path:
    """The path down to `leaf`, at the cost of one row for each fork on it."""
    rows = connection.execute(_RUNS, {"key": key, "leaf": leaf})
    return Path(tuple(sorted((row.run_start, row.seq) for row in rows)))


def _decode(row: Any) -> Event:
    return msgspec.json.decode(row.body, type=_TYPES[row.kind])


@cache
def _page_query(kinds: tuple[str, ...], newest_first: bool) -> Executable:
    seq = events.c.seq
    query = select(seq, events.c.id, events.c.kind, events.c.body, HAS_MASKS).where(_OWN)
    query = query.where(seq > bindparam("after"), seq < bindparam("before")).limit(bindparam("most"))
    query = query.where(events.c.kind.in_(kinds)) if kinds else query
    return query.order_by(seq.desc() if newest_first else seq)


class Log:
    """The masked reader, unless it is `raw`. That is only for what the caller stored and asks to have back,
    for matching a history, and for reading, hiding and erasing."""

    def __init__(self, engine: Engine, *, raw: bool = False, outside: bool = False) -> None:
        """From `outside`, what is off the record is masked too."""
        self._engine, self._is_raw, self._outside = engine, raw, outside

    def message(self, key: str, message_id: str) -> Message:
        return cast(Message, self.event(key, message_id, _MESSAGES))

    def event(self, key: str, event_id: str, kinds: Collection[str] = tuple(_TYPES)) -> Event:
        with self._engine.connect() as connection:
            return self._shown(connection, key, [lookup(connection, key, event_id, kinds)])[0]

    def messages_at(self, key: str, seqs: Collection[int]) -> dict[int, Message]:
        return {seq: each for seq, each in self.told_at(key, seqs).items() if isinstance(each, Message)}

    def told_at(self, key: str, seqs: Collection[int]) -> dict[int, Told]:
        if not seqs:
            return {}
        with self._engine.connect() as connection:
            found = self._shown(connection, key, events_at(connection, key, seqs))
        return {each.seq: each for each in found if isinstance(each, Told)}

    def ids(self, key: str, seqs: Collection[int]) -> dict[int, str]:
        with self._engine.connect() as connection:
            return {row.seq: row.id for row in connection.execute(_IDS, {"key": key, "seqs": list(seqs)})}

    def path(self, key: str, leaf: int | None) -> Path:
        with self._engine.connect() as connection:
            return path_to(connection, key, leaf)

    def messages(
        self, key: str, path: Path | None = None, *, after: int = -1, newest_first: bool = False
    ) -> Iterator[Message]:
        """The messages past `after`, on the path or else on every branch. Reads lazily."""
        before = PAST_THE_END if path is None else path.runs[-1][1] + 1 if path.runs else 0
        for _, message in self._scan(key, _MESSAGES, after, before, newest_first):
            if path is None or message.seq in path:
                yield cast(Message, message)

    def directives(self, key: str, *, after: int = -1) -> list[Directive]:
        """A slot whose value is hidden is left out, since its name may tell as much."""
        found = (cast(Directive, directive) for _, directive in self._scan(key, _DIRECTIVES, after))
        return [each for each in found if not (isinstance(each, Correction) and each.value == "")]

    def told(self, key: str, *, after: int = -1, newest_first: bool = False) -> Iterator[Told]:
        """The events that hold someone's words, on every branch."""
        found = self._scan(key, ("message", "pin", "correction"), after, newest_first=newest_first)
        return (cast(Told, event) for _, event in found)

    def pins(self, key: str, *, before: int = PAST_THE_END) -> dict[int, int]:
        """Returns the seq of the newest pin that held on each pinned message, before that event."""
        pins = dict[int, int | None]()
        for _, event in self._scan(key, ("pin", "unpin"), -1, before):
            if isinstance(event, Pin):
                pins[event.seq] = event.message
            elif isinstance(event, Unpin):
                pins.pop(event.pin, None)
        return {message: pin for pin, message in pins.items() if message is not None}

    def erasures(self, key: str, *, after: int = -1) -> Iterator[Erasure]:
        return (cast(Erasure, event) for _, event in self._scan(key, ("erasure",), after))

    def erasure(self, key: str, seq: int) -> Erasure | None:
        """Returns the record of that event's erasure. A message that was imported as erased has none."""
        return next((each for each in self.erasures(key, after=seq - 1) if each.message == seq), None)

    def events(self, key: str, *, after: int = -1) -> Iterator[tuple[str, Event]]:
        """Every event past `after`, with its id."""
        return self._scan(key, (), after)

    def _shown(self, connection: Connection, key: str, found: list[Event]) -> list[Event]:
        masks = {} if self._is_raw else masks_of(connection, key, [each.seq for each in found])
        return [masked(each, masks.get(each.seq, ()), outside=self._outside) for each in found]

    def _scan(
        self,
        key: str,
        kinds: tuple[str, ...],
        after: int,
        before: int = PAST_THE_END,
        newest_first: bool = False,
    ) -> Iterator[tuple[str, Event]]:
        query, most = _page_query(kinds, newest_first), _FIRST_PAGE_EVENTS
        while after + 1 < before:
            with self._engine.connect() as connection:
                rows = connection.execute(
                    query, {"key": key, "after": after, "before": before, "most": most}
                ).all()
                found = with_descriptions(connection, key, list(map(_decode, rows)))
                if rows and rows[0].has_masks:
                    found = self._shown(connection, key, found)
            yield from zip((row.id for row in rows), found, strict=True)
            if len(rows) < most:
                return
            after, before = (after, rows[-1].seq) if newest_first else (rows[-1].seq, before)
            most = min(4 * most, _PAGE_EVENTS)
