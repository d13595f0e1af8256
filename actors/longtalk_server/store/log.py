"""Reading the log, and the one way in which events enter it."""

import time
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from typing import cast
from uuid import uuid4

import msgspec
from sqlalchemy import ColumnElement, Connection, Engine, insert, select, update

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
    Unpin,
)
from longtalk_server.errors import NotFoundError
from longtalk_server.store import jobs
from longtalk_server.store.schema import events, sessions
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
_PAGE_EVENTS = 256


def encode(value: object) -> str:
    return msgspec.json.encode(value).decode()


class EventWriter:
    """Writes events to a session that the connection's transaction has locked."""

    def __init__(self, connection: Connection, session: Session) -> None:
        self._connection = connection
        self._session, self._key = session, session.key
        self.next_seq = session.version
        self.head = session.head

    def messages(self, drafts: Sequence[Draft], parent: int | None, ids: Sequence[str] = ()) -> list[Message]:
        """Stores a chain of messages under `parent`, makes the last the head, and queues their indexing."""
        run = self._run_after(parent)
        if parent != self.head:
            jobs.enqueue_profile(self._connection, self._session)
        stored: list[Message] = []
        for draft, message_id in zip(drafts, ids or [uuid4().hex for _ in drafts], strict=True):
            stored.append(draft.placed(self.next_seq + len(stored), parent, datetime.now(UTC), message_id))
            parent = stored[-1].seq
        self.head = parent
        self._insert([{**_row(message, message.id), **run} for message in stored], messages=len(stored))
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
        newest = self._connection.execute(
            select(events.c.seq, events.c.run_start, events.c.run_parent)
            .filter_by(session=self._key, kind="message")
            .order_by(events.c.seq.desc())
            .limit(1)
        ).first()
        if newest and newest.seq == parent:
            return {"run_start": newest.run_start, "run_parent": newest.run_parent}
        return {"run_start": self.next_seq, "run_parent": parent}

    def _insert(self, rows: list[dict[str, object]], messages: int = 0) -> None:
        self._connection.execute(insert(events).values(session=self._key), rows)
        self.next_seq += len(rows)
        self._connection.execute(
            update(sessions)
            .filter_by(key=self._key)
            .values(version=self.next_seq, head=self.head, updated=time.time())
            .values(messages=sessions.c.messages + messages)
        )


def _row(event: Event, event_id: str) -> dict[str, object]:
    return {"seq": event.seq, "id": event_id, "kind": _KINDS[type(event)], "body": encode(event)}


def lookup(connection: Connection, key: str, event_id: str, kind: str = "message") -> Event:
    body = connection.scalar(select(events.c.body).filter_by(session=key, id=event_id, kind=kind))
    if body is None:
        raise NotFoundError(f"The session has no {kind} {event_id!r}.")
    return msgspec.json.decode(body, type=_TYPES[kind])


class Log:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def message(self, key: str, message_id: str) -> Message:
        with self._engine.connect() as connection:
            return cast(Message, lookup(connection, key, message_id))

    def messages_at(self, key: str, seqs: Collection[int]) -> dict[int, Message]:
        found = self._scan(key, events.c.kind == "message", events.c.seq.in_(seqs)) if seqs else ()
        return {message.seq: cast(Message, message) for _, message in found}

    def ids(self, key: str, seqs: Collection[int]) -> dict[int, str]:
        query = select(events.c.seq, events.c.id).filter_by(session=key).where(events.c.seq.in_(seqs))
        with self._engine.connect() as connection:
            return {row.seq: row.id for row in connection.execute(query)}

    def path(self, key: str, leaf: int | None) -> Path:
        """The path down to `leaf`, at the cost of one row for each fork on it."""
        columns = events.c.run_start, events.c.seq, events.c.run_parent
        runs = select(*columns).filter_by(session=key, seq=leaf).cte(recursive=True)
        runs = runs.union_all(
            select(*columns).where(events.c.session == key, events.c.seq == runs.c.run_parent)
        )
        with self._engine.connect() as connection:
            return Path(tuple(sorted((row.run_start, row.seq) for row in connection.execute(select(runs)))))

    def messages(
        self, key: str, path: Path | None = None, *, after: int = -1, newest_first: bool = False
    ) -> Iterator[Message]:
        """The messages past `after`, on the path or else on every branch. Reads lazily."""
        wanted = [events.c.kind == "message", events.c.seq > after]
        if path is not None:
            wanted.append(events.c.seq <= (path.runs[-1][1] if path.runs else -1))
        for _, message in self._scan(key, *wanted, newest_first=newest_first):
            if path is None or message.seq in path:
                yield cast(Message, message)

    def directives(self, key: str, *, after: int = -1) -> list[Directive]:
        found = self._scan(key, events.c.kind.in_(["pin", "unpin", "correction"]), events.c.seq > after)
        return [cast(Directive, directive) for _, directive in found]

    def echoes(self, key: str, seq: int) -> tuple[str, ...]:
        """The ids on the receipt for that message's erasure."""
        erasures = (cast(Erasure, event) for _, event in self._scan(key, events.c.kind == "erasure"))
        return next((erasure.echoes for erasure in erasures if erasure.message == seq), ())

    def events(self, key: str, *, after: int = -1) -> Iterator[tuple[str, Event]]:
        """Every event past `after`, with its id."""
        return self._scan(key, events.c.seq > after)

    def _scan(
        self, key: str, *wanted: ColumnElement[bool], newest_first: bool = False
    ) -> Iterator[tuple[str, Event]]:
        seq = events.c.seq
        first = select(seq, events.c.id, events.c.kind, events.c.body).filter_by(session=key).where(*wanted)
        page = first = first.order_by(seq.desc() if newest_first else seq).limit(_PAGE_EVENTS)
        while True:
            with self._engine.connect() as connection:
                rows = connection.execute(page).all()
            for row in rows:
                yield row.id, msgspec.json.decode(row.body, type=_TYPES[row.kind])
            if len(rows) < _PAGE_EVENTS:
                return
            page = first.where(seq < rows[-1].seq if newest_first else seq > rows[-1].seq)
